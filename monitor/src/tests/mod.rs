//! Tests in simulated time, against copies whose speed and faults are scripted.

mod builtin;
mod language;
mod members;
mod simulation;

use std::cell::{Cell, RefCell};
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use tokio::time::sleep;

use crate::*;

const UNIT: usize = 500_000;
const CHUNK: usize = 50_000;
const ROUND_TRIP: Duration = Duration::from_millis(30);

fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

fn options() -> Options {
    Options { adaptive: true, allow_partial: true, ..Options::default() }
}

fn start_with(rules: &str, options: Options) -> Monitor {
    Monitor::start(&Rulebook::builtin().with(tukwila_rules::parse("test", rules).unwrap()), options)
}

fn start(rules: &str) -> Monitor {
    start_with(rules, options())
}

/// How often a rule has fired.
fn fired(monitor: &Monitor, name: &str) -> usize {
    monitor.records().iter().filter(|record| matches!(&record.entry, Entry::Rule { rule, .. } if rule == name)).count()
}

/// What triggered rules did or did not do, as the trace puts it.
fn decisions(monitor: &Monitor) -> Vec<String> {
    let entries = monitor.records().into_iter().map(|record| record.entry);
    entries
        .filter(|entry| matches!(entry, Entry::Rule { .. } | Entry::Skipped { .. }))
        .map(|entry| entry.to_string())
        .collect()
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Mishap {
    /// Resets one connection.
    Cut,
    /// Holds up the whole copy for this long.
    Pause(Duration),
    /// Answers one request with a `Retry-After`.
    Throttle(Duration),
    /// These last: it resets every connection, it says nothing, it says 404.
    Die,
    Hang,
    Refuse,
}

/// One copy behind a link that all its connections share.
#[derive(Debug)]
struct Server {
    bytes_per_second: f64,
    /// Each with the count of bytes sent at which it strikes, ascending.
    mishaps: RefCell<Vec<(usize, Mishap)>>,
    sent: Cell<usize>,
    requests: Cell<usize>,
    free_at: Cell<Duration>,
}

fn server(mishaps: &[(usize, Mishap)]) -> Server {
    let mishaps = mishaps.to_vec().into();
    Server { bytes_per_second: 12.5e6, mishaps, sent: 0.into(), requests: 0.into(), free_at: Cell::default() }
}

impl Server {
    async fn send_chunk(&self, monitor: &Monitor) -> Result<(), Fault> {
        let due =
            self.mishaps.borrow().first().filter(|(after, _)| *after <= self.sent.get()).map(|(_, mishap)| *mishap);
        if matches!(due, Some(Mishap::Cut | Mishap::Pause(_) | Mishap::Throttle(_))) {
            self.mishaps.borrow_mut().remove(0);
        }
        let pause = match due {
            Some(Mishap::Cut | Mishap::Die) => return Err(Fault::transient("connection reset")),
            Some(Mishap::Refuse) => return Err(Fault::permanent("404 Not Found")),
            Some(Mishap::Throttle(pause)) => return Err(Fault::throttled("429 Too Many Requests", pause)),
            Some(Mishap::Hang) => std::future::pending().await,
            Some(Mishap::Pause(pause)) => pause,
            None => Duration::ZERO,
        };
        let transfer = Duration::from_secs_f64(CHUNK as f64 / self.bytes_per_second);
        self.sent.set(self.sent.get() + CHUNK);
        self.free_at.set(self.free_at.get().max(monitor.now()) + pause + transfer);
        monitor.reach(self.free_at.get()).await;
        Ok(())
    }
}

/// The source `ups`, with a table of that name, read as a wrapper would read it.
struct Site {
    monitor: Monitor,
    collector: Collector,
    servers: Vec<Server>,
}

impl Site {
    fn new(monitor: &Monitor, servers: impl IntoIterator<Item = Server>) -> Self {
        let servers = Vec::from_iter(servers);
        let name = |copy| if copy == 1 { "ups".to_owned() } else { format!("ups#{copy}") };
        let collector = monitor.collector(&(1..=servers.len()).map(name).collect::<Vec<_>>(), None);
        drop(collector.opening(&["ups".into()]));
        Self { monitor: monitor.clone(), collector, servers }
    }

    fn proved_equal(self) -> Self {
        (0..self.servers.len()).for_each(|copy| self.collector.proved_equal(copy));
        self
    }

    async fn contact(&self, attempt: &Attempt) -> &Server {
        let server = &self.servers[attempt.copy()];
        server.requests.set(server.requests.get() + 1);
        sleep(ROUND_TRIP).await;
        server
    }

    /// Fetches byte ranges, twelve at a time and in order. Returns their numbers.
    async fn fetch(&self, units: usize) -> Result<Vec<usize>, Fault> {
        let range = |number| {
            self.collector.run(move |attempt| async move {
                attempt.expect(UNIT);
                let server = self.contact(&attempt).await;
                for _ in 0..UNIT / CHUNK {
                    server.send_chunk(&self.monitor).await?;
                    attempt.received(CHUNK);
                }
                Ok(number)
            })
        };
        stream::iter(0..units).map(range).buffered(12).try_collect().await
    }

    /// Reads one resumable stream, which two attempts at once would garble. Returns the numbers of its chunks.
    async fn stream(&self, chunks: usize) -> Result<Vec<usize>, Fault> {
        let delivered = RefCell::new(vec![]);
        let read = async |attempt: Attempt| {
            let from = delivered.borrow().len();
            let server = self.contact(&attempt).await;
            for number in from..chunks {
                server.send_chunk(&self.monitor).await?;
                delivered.borrow_mut().push(number);
                attempt.received(CHUNK);
                attempt.advanced();
            }
            Ok(())
        };
        self.collector.run_alone(read).await?;
        Ok(delivered.take())
    }

    fn requests(&self) -> Vec<usize> {
        self.servers.iter().map(|server| server.requests.get()).collect()
    }
}
