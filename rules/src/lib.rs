//! The rule language: grammar, checker, formatter and evaluator. No DataFusion, no I/O, no clock.

#[derive(Debug, Clone, PartialEq)]
pub struct Rule;

impl std::fmt::Display for Rule {
    fn fmt(&self, _: &mut std::fmt::Formatter<'_>) -> std::fmt::Result { Ok(()) }
}

/// Every mistake in a text, each with its place.
#[derive(Debug, thiserror::Error, miette::Diagnostic)]
#[error("bad rules")]
pub struct Mistakes;

/// Parses and type-checks the rules in `text`. `origin` names the file in messages.
pub fn parse(_origin: &str, _text: &str) -> Result<Vec<Rule>, Mistakes> { Ok(vec![]) }

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Kind { Query, Fragment, Operator, Join, Scan, Collector, Source, Table, Mirror, Member }

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Policy { Failover, Race, Stripe, All, Cover }

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Overflow { LeftFlush, SymmetricFlush }
