//! Runs a wrapper's units of work, making the moves that the board chooses.

mod attempt;

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

pub use self::attempt::Attempt;
use crate::board::{Manner, Move, Try};
use crate::{Awaited, Fault, Part, Policy};

/// Less than this mostly measures round trips and TCP's slow start.
const BYTES_TO_TELL_BANDWIDTH: u64 = 256 << 10;

/// Chooses which copies of one source do a query's work. Cheap to clone.
///
/// A wrapper cuts its I/O into units that can be tried again (a description, a byte range, a page, a statement) and runs
/// each through [`Collector::run`] or [`Collector::run_alone`].
#[derive(Debug, Clone)]
pub struct Collector {
    pub(crate) source: Part,
    /// Bytes a second, as earlier queries have found.
    usual_bandwidth: Option<f64>,
}

impl Collector {
    pub(crate) fn new(source: Part) -> Self {
        Self { source, usual_bandwidth: None }
    }

    /// Takes in what earlier queries have found: the link's speed, and a copy that has done better than the first. That
    /// one is asked at once as well, where it would otherwise have to wait for a hedge.
    pub fn briefed(self, usual_bandwidth: Option<f64>, better_copy: Option<usize>) -> Self {
        better_copy.inspect(|copy| self.source.monitor.with(|board| board.copies(self.source.id()).challenge(*copy)));
        Self { usual_bandwidth, ..self }
    }

    /// Runs a unit on the copy that the policy picks. A failure raises `error` on that copy, and the rules decide
    /// between another try, another copy and the end. While one attempt stalls, another may run beside it: the first to
    /// finish wins, and the others are dropped.
    pub fn run<T, F: Future<Output = Result<T, Fault>>>(
        &self,
        unit: impl Fn(Attempt) -> F,
    ) -> impl Future<Output = Result<T, Fault>> {
        self.drive(Manner::Hedged, unit)
    }

    /// As `run`, for a unit that hands rows on as it goes: an attempt is dropped before the next one starts. It stays
    /// on the copy that last succeeded for as long as that copy is healthy.
    pub fn run_alone<T, F: Future<Output = Result<T, Fault>>>(
        &self,
        unit: impl Fn(Attempt) -> F,
    ) -> impl Future<Output = Result<T, Fault>> {
        self.drive(Manner::Alone, unit)
    }

    /// Tries a unit once on this copy, as a probe: no event is raised, nothing is retried and the copy stays as it was.
    pub async fn run_on<T, F: Future<Output = Result<T, Fault>>>(
        &self,
        copy: usize,
        unit: impl FnOnce(Attempt) -> F,
    ) -> Result<T, Fault> {
        if !self.healthy().contains(&copy) {
            return Err(Fault::permanent("this copy is out of use"));
        }
        unit(Attempt::probe(&self.source, copy)).await
    }

    /// Opens these tables of the source for the rules. They count as waited on until the guard is dropped.
    pub fn opening(&self, tables: &[String]) -> Awaited {
        let gauges = self.source.monitor.with(|board| {
            let tables = board.describe(self.source.id(), tables);
            tables.into_iter().map(|table| (table, board[table].gauge.clone())).collect()
        });
        Awaited::new(&self.source.monitor, gauges)
    }

    /// Says that `copy` is proved to hold the same bytes as the others so marked, which lets work be striped over it.
    pub fn proved_equal(&self, copy: usize) {
        self.source.monitor.with(|board| board.copies(self.source.id()).prove_equal(copy));
    }

    /// Whether work is to be shared among equal copies.
    pub fn is_striping(&self) -> bool {
        self.source.monitor.with(|board| board.copies(self.source.id()).policy == Policy::Stripe)
    }

    /// The copies that have not failed.
    pub fn healthy(&self) -> Vec<usize> {
        self.source.monitor.with(|board| board.copies(self.source.id()).healthy().collect())
    }

    /// Bytes a second lately, over all copies, once enough has arrived to tell.
    pub fn bandwidth(&self) -> Option<f64> {
        let gauge = self.source.gauge();
        let speed = gauge.bytes.rate(gauge.awaited.read(self.source.monitor.now()));
        speed.filter(|speed| *speed > 0.0 && gauge.bytes.count() >= BYTES_TO_TELL_BANDWIDTH).or(self.usual_bandwidth)
    }

    /// The source as rules see it.
    pub fn part(&self) -> &Part {
        &self.source
    }

    pub fn warn(&self, text: String) {
        self.source.warn(text);
    }

    async fn drive<T, F: Future<Output = Result<T, Fault>>>(
        &self,
        manner: Manner,
        work: impl Fn(Attempt) -> F,
    ) -> Result<T, Fault> {
        let monitor = &self.source.monitor;
        let mut unit = Unit::begin(&self.source, manner);
        let mut running = vec![];
        loop {
            let decision = monitor.next_decision();
            let until = loop {
                match unit.next_step()? {
                    Step::Start(attempt) => running.push(Box::pin(work(attempt))),
                    Step::Drop(at) => drop(running.remove(at)),
                    Step::Wait(until) => break until,
                }
            };
            tokio::select! {
                biased;
                (at, outcome) = std::future::poll_fn(|context| poll_any(&mut running, context)) => {
                    drop(running.remove(at));
                    match outcome {
                        Ok(value) => {
                            unit.succeeded(at);
                            return Ok(value);
                        }
                        Err(fault) => unit.failed(at, fault)?,
                    }
                }
                () = decision => {}
                () = monitor.reach(until) => {}
            }
        }
    }
}

fn poll_any<F: Future>(futures: &mut [Pin<Box<F>>], context: &mut Context<'_>) -> Poll<(usize, F::Output)> {
    let mut polls =
        futures.iter_mut().enumerate().map(|(at, future)| future.as_mut().poll(context).map(|output| (at, output)));
    polls.find(Poll::is_ready).unwrap_or(Poll::Pending)
}

/// The books of one unit. `tries` and `attempts` go in step with the futures that are running.
struct Unit<'a> {
    source: &'a Part,
    manner: Manner,
    tries: Vec<Try>,
    attempts: Vec<Attempt>,
    /// Between two attempts the source is still being waited on.
    backing_off: Option<Awaited>,
}

enum Step {
    Start(Attempt),
    Drop(usize),
    Wait(Duration),
}

impl<'a> Unit<'a> {
    fn begin(source: &'a Part, manner: Manner) -> Self {
        source.monitor.with(|board| board.begin_unit(source.id()));
        Self { source, manner, tries: vec![], attempts: vec![], backing_off: None }
    }

    fn next_step(&mut self) -> Result<Step, Fault> {
        let (source, id) = (self.source, self.source.id());
        self.backing_off = None;
        source.monitor.with(|board| {
            Ok(match board.next_move(id, &self.tries, self.manner)? {
                Move::Start(copy) => {
                    let now = board.now;
                    let record = board.copies(id).start(copy, now);
                    let attempt = Attempt::new(source, copy, board.mirror_gauge(id, copy), record.progress.clone());
                    self.tries.push(record);
                    self.attempts.push(attempt.clone());
                    Step::Start(attempt)
                }
                Move::Drop(at) => {
                    board.release(id, &self.remove(at));
                    Step::Drop(at)
                }
                Move::Wait { until, excused } => {
                    self.backing_off = (self.tries.is_empty() && !excused).then(|| source.awaited());
                    Step::Wait(until)
                }
            })
        })
    }

    fn succeeded(&self, at: usize) {
        self.source.monitor.with(|board| board.succeeded(self.source.id(), &self.tries[at]));
    }

    fn failed(&mut self, at: usize, fault: Fault) -> Result<(), Fault> {
        let (record, id) = (self.remove(at), self.source.id());
        self.source.monitor.with(|board| {
            board.release(id, &record);
            board.failed(id, &record, fault)
        })
    }

    fn remove(&mut self, at: usize) -> Try {
        self.attempts.remove(at).end();
        self.tries.remove(at)
    }
}

impl Drop for Unit<'_> {
    fn drop(&mut self) {
        self.attempts.iter().for_each(Attempt::end);
        self.source.monitor.with(|board| board.end_unit(self.source.id(), &self.tries));
    }
}
