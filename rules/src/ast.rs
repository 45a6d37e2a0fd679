//! A checked rule. `print` writes each of these types as text that parses back.

use std::time::Duration;

use crate::{Arithmetic, Comparison, Kind, Measure, Overflow, Policy, State};

#[derive(Debug, Clone, PartialEq)]
pub struct Rule {
    pub name: Option<String>,
    /// Higher goes first.
    pub priority: i32,
    pub events: Vec<Event>,
    pub condition: Option<Expr>,
    pub actions: Vec<Action>,
}

impl Rule {
    /// What a trace calls this rule: its name, or else its text.
    pub fn label(&self) -> String {
        self.name.clone().unwrap_or_else(|| self.to_string())
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Event {
    pub trigger: Trigger,
    pub subject: Subject,
}

/// What happens to a part.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Trigger {
    Opened,
    Closed,
    Error,
    Timeout(Duration),
    Elapsed(Duration),
    Threshold(u64),
    OutOfMemory,
}

/// The parts that an event listens to.
#[derive(Debug, Clone, PartialEq)]
pub enum Subject {
    Query,
    Named(String),
    /// Any part of a kind, bound to a variable.
    Any(Kind, String),
}

/// The part that a condition reads or an action acts on.
#[derive(Debug, Clone, PartialEq)]
pub enum Target {
    Query,
    Named(String),
    /// Always the part whose event triggered the rule.
    Variable(String),
    CollectorOf(Box<Target>),
    Next(Box<Target>),
}

#[derive(Debug, Clone, PartialEq)]
pub enum Expr {
    Literal(Value),
    Measure(Measure, Target),
    User,
    Not(Box<Expr>),
    Negate(Box<Expr>),
    And(Vec<Expr>),
    Or(Vec<Expr>),
    Compare(Box<Expr>, Comparison, Box<Expr>),
    Calculate(Box<Expr>, Arithmetic, Box<Expr>),
}

#[derive(Debug, Clone, PartialEq)]
pub enum Value {
    Truth(bool),
    Number(f64),
    Duration(Duration),
    Size(u64),
    Text(String),
    State(State),
    Policy(Policy),
}

/// As written it acts on a [`Target`]; once fired, on a [`PartId`](crate::PartId).
#[derive(Debug, Clone, PartialEq)]
pub enum Action<T = Target> {
    Replan(Vec<T>),
    Reschedule,
    Activate(T),
    Deactivate(T),
    Retry(T),
    SetPolicy(T, Policy),
    SetOverflow(T, Overflow),
    SetMemory(T, u64),
    GiveUp(T),
    Warn(String),
    Fail(String),
}

impl<T> Action<T> {
    pub fn targets(&self) -> &[T] {
        match self {
            Self::Replan(fragments) => fragments,
            Self::Reschedule | Self::Warn(_) | Self::Fail(_) => &[],
            Self::Activate(target)
            | Self::Deactivate(target)
            | Self::Retry(target)
            | Self::GiveUp(target)
            | Self::SetPolicy(target, _)
            | Self::SetOverflow(target, _)
            | Self::SetMemory(target, _) => std::slice::from_ref(target),
        }
    }

    /// The same action on other targets, such as the parts' names for a trace.
    pub fn map<U>(&self, mut to: impl FnMut(&T) -> U) -> Action<U> {
        match self {
            Self::Replan(fragments) => Action::Replan(fragments.iter().map(to).collect()),
            Self::Reschedule => Action::Reschedule,
            Self::Activate(target) => Action::Activate(to(target)),
            Self::Deactivate(target) => Action::Deactivate(to(target)),
            Self::Retry(target) => Action::Retry(to(target)),
            Self::SetPolicy(target, policy) => Action::SetPolicy(to(target), *policy),
            Self::SetOverflow(target, method) => Action::SetOverflow(to(target), *method),
            Self::SetMemory(target, size) => Action::SetMemory(to(target), *size),
            Self::GiveUp(target) => Action::GiveUp(to(target)),
            Self::Warn(text) => Action::Warn(text.clone()),
            Self::Fail(text) => Action::Fail(text.clone()),
        }
    }

    /// Whether at most one of the two can hold.
    pub fn contradicts(&self, other: &Self) -> bool
    where
        T: PartialEq,
    {
        use Action::*;
        let undoes = |one: &Self, other: &Self| match (one, other) {
            (Activate(a) | Retry(a), Deactivate(b) | GiveUp(b)) => a == b,
            (SetPolicy(a, _), SetPolicy(b, _))
            | (SetOverflow(a, _), SetOverflow(b, _))
            | (SetMemory(a, _), SetMemory(b, _)) => a == b && one != other,
            (Fail(a), Fail(b)) => a != b,
            // Both say that the query goes on.
            (Retry(_) | GiveUp(_), Fail(_)) => true,
            _ => false,
        };
        undoes(self, other) || undoes(other, self)
    }
}
