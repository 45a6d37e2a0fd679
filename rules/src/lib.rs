//! The rule language: grammar, checker, formatter and evaluator. No DataFusion, no I/O, no clock.

mod ast;
mod evaluate;
mod print;
mod set;
mod words;
mod world;

pub use ast::{Action, Event, Expr, Rule, Subject, Target, Trigger, Value};
pub use evaluate::{Fate, Quiet, Reaction, Reading, Step};
pub use print::Name;
pub use set::{Origin, RuleSet};
pub use words::{Arithmetic, Comparison, Kind, Measure, Overflow, Policy, State};
pub use world::{PartId, World};

/// Every mistake in a text, each with its place.
#[derive(Debug, thiserror::Error, miette::Diagnostic)]
#[error("bad rules")]
pub struct Mistakes;

/// Parses and type-checks the rules in `text`. `origin` names the file in messages.
pub fn parse(_origin: &str, _text: &str) -> Result<Vec<Rule>, Mistakes> { Ok(vec![]) }
