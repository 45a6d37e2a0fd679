//! Watches one running query: keeps a gauge on each of its parts, raises their events, fires the rules, and steers the
//! collectors. It knows neither DataFusion nor any source.
//!
//! Every decision is made by the `board`, a state machine that does no I/O and is told the time. [`Monitor`], [`Part`]
//! and [`Collector`] are thin handles on it. Counting goes to a `gauge` and takes no lock.

mod board;
mod collector;
mod fault;
mod gauge;
mod monitor;
mod part;
mod redaction;
mod rulebook;
mod staleness;
#[cfg(test)]
mod tests;
mod trace;

pub use board::{Member, Order, Reading};
pub use collector::{Attempt, Collector};
pub use fault::{Fault, FaultKind};
pub use gauge::Span;
pub use monitor::{Monitor, Options};
pub use part::{Awaited, Part};
pub use redaction::{conceal, redact};
pub use rulebook::{BUILTIN, Rulebook};
pub use staleness::Staleness;
pub use trace::{Entry, Record, milliseconds};
pub use tukwila_rules::{Kind, Overflow, Policy, Rule, State};
