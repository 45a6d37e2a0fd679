//! Watches one running query: keeps a gauge on each of its parts, raises their events, fires the rules, and steers the
//! collectors. It knows neither DataFusion nor any source.
#![allow(unused_variables, dead_code)]

use std::time::Duration;

pub use tukwila_rules::{Kind, Overflow, Policy, Rule};

/// The rules of a session: the built-in ones and the user's. Cheap to clone.
#[derive(Debug, Clone, Default)]
pub struct Rulebook;

impl Rulebook {
    pub fn builtin() -> Self { Self }
    /// With these user rules added; one replaces the built-in rule of its name.
    pub fn with(&self, rules: Vec<Rule>) -> Self { todo!() }
}

#[derive(Debug, Clone, Default)]
pub struct Options {
    /// Off: no replanning, hedging or striping. Retries and failover stay.
    pub adaptive: bool,
    pub allow_partial: bool,
    pub timeout: Option<Duration>,
    pub user: Option<String>,
}

/// One query's monitor. Cheap to clone.
#[derive(Debug, Clone)]
pub struct Monitor;

impl Monitor {
    /// Opens the part `query`. Timers run until that part ends or the monitor is dropped.
    pub fn start(rules: &Rulebook, options: Options) -> Self { Self }
    pub fn query(&self) -> Part { Part }
    /// The parts of one source: itself, its collector and a mirror for each of `copies`.
    pub fn collector(&self, copies: &[String], policy: Option<Policy>) -> Collector { Collector }
    /// Adds rules that the optimizer emitted. They end with `owner`.
    pub fn emit(&self, rules: Vec<Rule>, owner: &Part) {}
    /// Traces one call of the optimizer. `reason` is empty for the first.
    pub fn planned(&self, reason: &str, text: String, took: Duration) {}
    /// What rules have asked of the scheduler, oldest first. Events are handled as they are raised, so the orders that
    /// `Part::close` causes are here when it returns.
    pub fn take_orders(&self) -> Vec<Order> { vec![] }
    /// Resolves when there are orders to take. Cancel-safe.
    pub async fn ordered(&self) { std::future::pending().await }
    /// Resolves when the query must end: `fail`, the `timeout` setting, or `cancel`. Cancel-safe.
    pub async fn stopped(&self) -> Fault { std::future::pending().await }
    pub fn cancel(&self) {}
    /// Why the query must end, if it must. To be asked once more when the last row has gone.
    pub fn fault(&self) -> Option<Fault> { None }
    pub fn warn(&self, text: String) {}
    /// Marks the result as partial or as coming from a fallback.
    pub fn label(&self, text: String) {}
    pub fn warnings(&self) -> Vec<String> { vec![] }
    pub fn labels(&self) -> Vec<String> { vec![] }
    /// Every record from the start of the query on. The channel closes when the query has ended.
    pub fn follow(&self) -> tokio::sync::mpsc::UnboundedReceiver<Record> { todo!() }
}

/// One line of the trace.
#[derive(Debug, Clone, serde::Serialize)]
pub struct Record;

#[derive(Debug, Clone, PartialEq)]
pub enum Order {
    /// With fragments named, those are stopped and planned again too.
    Replan { rule: String, fragments: Vec<String> },
    /// `stalled` names the source or table whose event fired the rule.
    Reschedule { rule: String, stalled: String },
    Activate { rule: String, fragment: String },
    Deactivate { rule: String, fragment: String },
}

/// Anything that rules can name, with its gauge. Cheap to clone; counting takes no lock.
#[derive(Debug, Clone)]
pub struct Part;

impl Part {
    /// A new part, `inactive` until opened.
    pub fn child(&self, kind: Kind, name: &str) -> Part { Part }
    /// A scan of these tables through `collector`. The tables' names bind it, and its rows count for the source.
    pub fn scan(&self, name: &str, tables: &[String], collector: &Collector) -> Part { Part }
    pub fn estimate(&self, rows: f64) {}
    /// Active, but not able to start yet.
    pub fn wait(&self) {}
    pub fn open(&self) {}
    pub fn add_rows(&self, rows: usize) {}
    pub fn set_memory(&self, bytes: usize) {}
    /// Its reader is waiting on it until the guard is dropped. Only such time counts towards `timeout`.
    pub fn awaited(&self) -> Awaited { Awaited }
    pub fn close(&self) {}
    pub fn fail(&self, cause: &str) {}
    /// It is no longer needed: ends it and its children with no event, and drops the rules that they own.
    pub fn discard(&self) {}
    /// Raises `out_of_memory` on a join; the two methods below then tell what the rules chose.
    pub fn out_of_memory(&self) {}
    pub fn overflow(&self) -> Overflow { Overflow::LeftFlush }
    /// The allotment that `set_memory` gave, if any.
    pub fn allotment(&self) -> Option<usize> { None }
    /// Resolves, with the rule's name, when a rule gives up this part or its source. Cancel-safe.
    pub async fn given_up(&self) -> String { std::future::pending().await }
    pub fn warn(&self, text: String) {}
}

pub struct Awaited;

/// Chooses which copies of one source do a query's work. Cheap to clone.
///
/// A wrapper cuts its I/O into units that can be tried again (a description, a byte range, a page, a statement) and runs
/// each through [`Collector::run`] or [`Collector::run_alone`].
#[derive(Debug, Clone)]
pub struct Collector;

impl Collector {
    /// Runs a unit on the copy that the policy picks. A failure raises `error` on that copy, and the rules decide
    /// between another try, another copy and the end. While one attempt stalls, another may run beside it: the first to
    /// finish wins, and the others are dropped.
    pub async fn run<T, F: Future<Output = Result<T, Fault>>>(&self, unit: impl Fn(Attempt) -> F) -> Result<T, Fault> {
        unit(Attempt).await
    }

    /// As `run`, for a unit that hands rows on as it goes: an attempt is dropped before the next one starts. It stays
    /// on the copy that last succeeded for as long as that copy is healthy.
    pub async fn run_alone<T, F: Future<Output = Result<T, Fault>>>(&self, unit: impl Fn(Attempt) -> F) -> Result<T, Fault> {
        unit(Attempt).await
    }

    /// Tries a unit once on this copy, as a probe: no event is raised, nothing is retried and the copy stays as it was.
    pub async fn run_on<T, F: Future<Output = Result<T, Fault>>>(&self, copy: usize, unit: impl FnOnce(Attempt) -> F) -> Result<T, Fault> {
        unit(Attempt).await
    }

    /// Opens these tables of the source for the rules. They count as waited on until the guard is dropped.
    pub fn opening(&self, tables: &[String]) -> Awaited { Awaited }

    /// Says that `copy` is proved to hold the same bytes as the others so marked, which lets work be striped over it.
    pub fn proved_equal(&self, copy: usize) {}
    /// The copies that have not failed.
    pub fn healthy(&self) -> Vec<usize> { vec![0] }
    /// Bytes a second lately, over all copies, once enough has arrived to tell.
    pub fn bandwidth(&self) -> Option<f64> { None }
    pub fn warn(&self, text: String) {}
}

/// One try of a unit on one copy. The copy counts as waited on while the attempt lives. Cheap to clone.
#[derive(Debug, Clone)]
pub struct Attempt;

impl Attempt {
    pub fn copy(&self) -> usize { 0 }
    /// Traces what is being sent. `text` must hold no secret.
    pub fn request(&self, text: &str) {}
    /// Bytes have arrived; zero is a mere sign of life, as from a database that is seen to be busy.
    pub fn received(&self, bytes: usize) {}
    /// How many bytes the unit will take, so that it can be hedged if another copy would deliver them sooner.
    pub fn expect(&self, bytes: usize) {}
    /// Some of the unit is done for good and no later attempt will redo it, so the count of attempts starts afresh.
    pub fn advanced(&self) {}
    /// Awaits something that is not the copy's doing (back-pressure, a quota, a free connection), so it is not silence.
    pub async fn excused<T>(&self, wait: impl Future<Output = T>) -> T { wait.await }
}

/// Why an attempt or a query failed. The collector puts the copy's name in front of the cause.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{cause}")]
pub struct Fault {
    pub cause: String,
    pub kind: FaultKind,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FaultKind {
    /// Trying again may help: a reset, a refused connection, a 503.
    Transient,
    /// The source said when to come back.
    Throttled(Duration),
    /// This copy will say the same again (401, 404, bad SQL); another may not.
    Permanent,
    /// A rule gave the source up.
    GivenUp,
    /// The query was ended by a rule, its deadline or its user.
    Stopped,
}

impl Fault {
    pub fn transient(cause: impl ToString) -> Self { Self { cause: cause.to_string(), kind: FaultKind::Transient } }
    pub fn permanent(cause: impl ToString) -> Self { Self { cause: cause.to_string(), kind: FaultKind::Permanent } }
    pub fn throttled(cause: impl ToString, wait: Duration) -> Self { Self { cause: cause.to_string(), kind: FaultKind::Throttled(wait) } }
}
