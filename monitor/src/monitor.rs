//! The handle on one query's board, and the task that tells the board the time.

use std::fmt::{self, Debug, Formatter};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{Instant, sleep_until};

use crate::board::{Board, QUERY};
use crate::trace::Stream;
use crate::{Collector, Entry, Fault, Member, Order, Part, Policy, Reading, Record, Rule, Rulebook, Staleness, redact};

/// One query's monitor. Cheap to clone.
#[derive(Clone)]
pub struct Monitor(Arc<Shared>);

#[derive(Debug, Clone, Default)]
pub struct Options {
    /// Off: no replanning, hedging or striping. Retries and failover stay.
    pub adaptive: bool,
    pub allow_partial: bool,
    pub timeout: Option<Duration>,
    pub user: Option<String>,
}

struct Shared {
    began: Instant,
    board: Mutex<Board>,
    /// Wakes all who wait for a decision. Decisions are rare, so one signal serves them all.
    decided: Notify,
    /// Wakes the timer task when it must set its alarm earlier, or end.
    alarm: Arc<Notify>,
}

impl Monitor {
    /// Opens the part `query`. Timers run on the current tokio runtime until that part ends or the monitor is dropped.
    pub fn start(rules: &Rulebook, options: Options) -> Self {
        let board = Mutex::new(Board::new(rules.for_query(options.adaptive), options));
        let shared = Arc::new(Shared { began: Instant::now(), board, decided: Notify::new(), alarm: Arc::default() });
        if let Ok(runtime) = Handle::try_current() {
            runtime.spawn(keep_time(Arc::downgrade(&shared), shared.alarm.clone()));
        }
        Self(shared)
    }

    pub fn query(&self) -> Part {
        self.with(|board| Part::new(self, board, QUERY))
    }

    /// The parts of one source: itself, which is also its collector, and a mirror for each of `copies`.
    pub fn collector(&self, copies: &[String], policy: Option<Policy>) -> Collector {
        self.with(|board| {
            let source = board.add_source(copies, policy);
            Collector::new(Part::new(self, board, source))
        })
    }

    /// Makes the name of a view, or of a table that is made of others, bind the scans of these tables.
    pub fn bind(&self, name: &str, tables: &[String]) {
        self.with(|board| board.bind(name, tables));
    }

    /// Which members of an overlapping table to read, as its policy and the rules have it now.
    pub fn cast(&self, table: &str, members: Vec<Member>, policy: Policy) -> Vec<bool> {
        self.with(|board| board.cast(table, members, policy))
    }

    /// Why a table that has a fallback counts as down, if it does. `after` is the silence that makes it so.
    pub fn guard(&self, table: &str, after: Option<Duration>) -> Option<String> {
        self.with(|board| board.guard(table, after))
    }

    /// Whether some table that has been cast or guarded has another that could stand in for it.
    pub fn has_stand_ins(&self) -> bool {
        self.with(|board| board.has_stand_ins())
    }

    /// Resolves when `cast` or `guard` would answer otherwise than before. Cancel-safe.
    pub async fn recast(&self) {
        self.until(|board| board.recast.then_some(())).await
    }

    /// Forgets the sources, fragments and labels of a run, so that another can begin.
    pub fn restart(&self) {
        self.with(Board::restart);
    }

    /// Adds rules that the optimizer emitted. They end with `owner`.
    pub fn emit(&self, rules: Vec<Rule>, owner: &Part) {
        self.with(|board| board.emit(rules, owner.id()));
    }

    /// Traces one call of the optimizer. `text` takes the place of `before`. For the first, that and `reason` are empty.
    pub fn planned(&self, reason: &str, before: String, text: String, took: Duration) {
        self.with(|board| board.planned(reason, redact(&before).into(), redact(&text).into(), took));
    }

    /// Traces what has happened on a worker, where the rules have dealt with it.
    pub fn relay(&self, entry: Entry) {
        let stream = if matches!(entry, Entry::Request { .. }) { Stream::Requests } else { Stream::Events };
        self.with(|board| board.trace.add(board.now, stream, || entry));
    }

    /// What rules have asked of the scheduler, oldest first. Events are handled as they are raised, so the orders that
    /// `Part::close` causes are here when it returns.
    pub fn take_orders(&self) -> Vec<Order> {
        self.with(|board| std::mem::take(&mut board.orders))
    }

    /// Resolves when there are orders to take. Cancel-safe.
    pub async fn ordered(&self) {
        self.until(|board| (!board.orders.is_empty()).then_some(())).await
    }

    /// Resolves when the query must end: `fail`, the `timeout` setting, or `cancel`. Cancel-safe.
    pub async fn stopped(&self) -> Fault {
        self.until(|board| board.fault.clone()).await
    }

    /// Why the query must end, if it must. To be asked once more when the last row has gone.
    pub fn fault(&self) -> Option<Fault> {
        self.with(|board| board.fault.clone())
    }

    pub fn cancel(&self) {
        self.stop("the query was cancelled");
    }

    /// As `cancel`, for a reason of one's own.
    pub fn stop(&self, cause: &str) {
        self.with(|board| board.stop(cause));
    }

    /// Whether the query's `timeout` has passed.
    pub fn is_overdue(&self) -> bool {
        self.with(|board| board.options.timeout.is_some_and(|timeout| board.now >= timeout))
    }

    /// From now on the trace leaves out the text of plans and requests, which can hold values from any table.
    pub fn veil(&self) {
        self.with(|board| board.trace.is_veiled = true);
    }

    pub fn is_veiled(&self) -> bool {
        self.with(|board| board.trace.is_veiled)
    }

    pub fn warn(&self, text: String) {
        self.with(|board| board.warn(redact(&text).into()));
    }

    /// Marks the result as partial or as coming from a fallback; or stops the query, if that is not allowed.
    pub fn label(&self, text: String) {
        self.with(|board| board.label(text));
    }

    /// Traces what became of a saved result. `used` holds its number of rows, if it was.
    pub fn considered(&self, tables: Vec<String>, used: Option<usize>, reason: String) {
        let entry = || Entry::Reuse { used: used.is_some(), reason, tables, rows: used };
        self.with(|board| board.trace.add(board.now, Stream::Decisions, entry));
    }

    /// Says that the result rests on rows of `table` that are this old.
    pub fn stale(&self, table: &str, age: Duration) {
        self.with(|board| board.stale(table, age));
    }

    pub fn staleness(&self) -> Option<Staleness> {
        self.with(|board| board.staleness.clone())
    }

    pub fn warnings(&self) -> Vec<String> {
        self.with(|board| board.warnings.clone())
    }

    pub fn labels(&self) -> Vec<String> {
        self.with(|board| board.labels.clone())
    }

    /// Every record from the start of the query on. The channel closes when the query has ended.
    pub fn follow(&self) -> UnboundedReceiver<Record> {
        self.with(|board| board.trace.follow())
    }

    /// The trace so far. Of a very long one only the first few thousand records of each kind are kept.
    pub fn records(&self) -> Vec<Record> {
        self.with(|board| board.trace.kept.clone())
    }

    /// Every part as it is now, parents before their children. The first is the query.
    pub fn snapshot(&self) -> Vec<Reading> {
        self.with(|board| board.snapshot())
    }

    /// The time since the query began.
    pub fn now(&self) -> Duration {
        self.0.began.elapsed()
    }

    /// Lets `step` change the board, then wakes those whom the change concerns.
    pub(crate) fn with<T>(&self, step: impl FnOnce(&mut Board) -> T) -> T {
        let mut board = self.0.board.lock();
        board.now = self.now();
        let alarm = board.next_alarm();
        let outcome = step(&mut board);
        let (decided, earlier) = (std::mem::take(&mut board.decided), board.next_alarm() < alarm);
        drop(board);
        if decided {
            self.0.decided.notify_waiters();
        }
        if earlier {
            self.0.alarm.notify_one();
        }
        outcome
    }

    /// Resolves once the board gives an answer.
    pub(crate) async fn until<T>(&self, answer: impl Fn(&mut Board) -> Option<T>) -> T {
        loop {
            let decision = self.next_decision();
            if let Some(answer) = self.with(&answer) {
                return answer;
            }
            decision.await;
        }
    }

    /// Resolves at the first decision after this call, even one made before it is polled.
    pub(crate) fn next_decision(&self) -> impl Future<Output = ()> {
        self.0.decided.notified()
    }

    /// Resolves at a time since the query began; for `Duration::MAX`, never.
    pub(crate) fn reach(&self, time: Duration) -> impl Future<Output = ()> + use<> {
        let instant = self.0.began.checked_add(time);
        async move {
            match instant {
                Some(instant) => sleep_until(instant).await,
                None => std::future::pending().await,
            }
        }
    }
}

/// Holds the monitor only while it rings, so that dropping the query's last handle ends it.
async fn keep_time(shared: Weak<Shared>, alarm: Arc<Notify>) {
    let ring = |monitor: Monitor| monitor.reach(monitor.with(Board::ring));
    while let Some(next) = shared.upgrade().map(Monitor).map(ring) {
        tokio::select! {
            () = next => {}
            () = alarm.notified() => {}
        }
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.alarm.notify_one();
    }
}

impl Debug for Monitor {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str("Monitor")
    }
}
