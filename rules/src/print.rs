//! Writes a rule, on one line, as text that parses back to the same rule.

use std::fmt::{self, Display, Formatter};
use std::time::Duration;

use crate::{Action, Arithmetic, Event, Expr, Rule, Subject, Target, Trigger, Value};

/// Words that cannot be a name unless quoted.
pub(crate) const RESERVED: &[&str] = &["rule", "when", "if", "then", "and", "or", "not", "query"];

impl Display for Rule {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        if let Some(name) = &self.name {
            write!(f, "rule {} ", Name(name))?;
            if self.priority != 0 {
                write!(f, "priority {} ", self.priority)?;
            }
        }
        write!(f, "when {}", joined(&self.events, " or "))?;
        if let Some(condition) = &self.condition {
            write!(f, " if {condition}")?;
        }
        write!(f, " then {}", joined(&self.actions, ", "))
    }
}

impl Display for Event {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        f.write_str(&self.trigger.on(&self.subject))
    }
}

impl Trigger {
    pub fn word(self) -> &'static str {
        match self {
            Self::Opened => "opened",
            Self::Closed => "closed",
            Self::Error => "error",
            Self::Timeout(_) => "timeout",
            Self::Elapsed(_) => "elapsed",
            Self::Threshold(_) => "threshold",
            Self::OutOfMemory => "out_of_memory",
        }
    }

    /// The event as a rule would write it, such as `timeout(ups, 500ms)`.
    pub fn on(self, subject: &dyn Display) -> String {
        let word = self.word();
        match self {
            Self::Timeout(after) | Self::Elapsed(after) => format!("{word}({subject}, {})", Value::Duration(after)),
            Self::Threshold(rows) => format!("{word}({subject}, {rows})"),
            _ => format!("{word}({subject})"),
        }
    }
}

impl Display for Subject {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self {
            Self::Query => f.write_str("query"),
            Self::Named(name) => Name(name).fmt(f),
            Self::Any(kind, variable) => write!(f, "{kind} {variable}"),
        }
    }
}

impl Display for Target {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self {
            Self::Query => f.write_str("query"),
            Self::Named(name) | Self::Variable(name) => Name(name).fmt(f),
            Self::CollectorOf(part) => write!(f, "collector_of({part})"),
            Self::Next(collector) => write!(f, "next({collector})"),
        }
    }
}

impl<T: Display> Display for Action<T> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self {
            Self::Replan(fragments) if fragments.is_empty() => f.write_str("replan"),
            Self::Replan(fragments) => write!(f, "replan({})", joined(fragments, ", ")),
            Self::Reschedule => f.write_str("reschedule"),
            Self::Activate(target) => write!(f, "activate({target})"),
            Self::Deactivate(target) => write!(f, "deactivate({target})"),
            Self::Retry(target) => write!(f, "retry({target})"),
            Self::SetPolicy(target, policy) => write!(f, "set_policy({target}, {policy})"),
            Self::SetOverflow(target, method) => write!(f, "set_overflow({target}, {method})"),
            Self::SetMemory(target, size) => write!(f, "set_memory({target}, {})", Value::Size(*size)),
            Self::GiveUp(target) => write!(f, "give_up({target})"),
            Self::Warn(text) => write!(f, "warn({})", quoted(text)),
            Self::Fail(text) => write!(f, "fail({})", quoted(text)),
        }
    }
}

impl Display for Expr {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let own = self.tightness();
        let within = |inner: &Expr, least: u8| match inner.tightness() >= least {
            true => inner.to_string(),
            false => format!("({inner})"),
        };
        let terms = |terms: &[Expr], between| joined(terms.iter().map(|term| within(term, own + 1)), between);
        match self {
            Self::Literal(value) => value.fmt(f),
            Self::Measure(measure, target) => write!(f, "{measure}({target})"),
            Self::User => f.write_str("user()"),
            Self::Not(inner) => write!(f, "not {}", within(inner, own)),
            Self::Negate(inner) => write!(f, "-{}", within(inner, own)),
            Self::And(all) => f.write_str(&terms(all, " and ")),
            Self::Or(any) => f.write_str(&terms(any, " or ")),
            Self::Compare(left, sign, right) => {
                write!(f, "{} {sign} {}", within(left, own + 1), within(right, own + 1))
            }
            Self::Calculate(left, sign, right) => write!(f, "{} {sign} {}", within(left, own), within(right, own + 1)),
        }
    }
}

impl Expr {
    fn tightness(&self) -> u8 {
        match self {
            Self::Or(_) => 0,
            Self::And(_) => 1,
            Self::Not(_) => 2,
            Self::Compare(..) => 3,
            Self::Calculate(_, Arithmetic::Add | Arithmetic::Subtract, _) => 4,
            Self::Calculate(..) => 5,
            _ => 6,
        }
    }
}

impl Display for Value {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        const SECOND: u128 = Duration::from_secs(1).as_nanos();
        const TIMES: &[(&str, u128)] =
            &[("h", 3600 * SECOND), ("m", 60 * SECOND), ("s", SECOND), ("ms", 1_000_000), ("us", 1000), ("ns", 1)];
        const SIZES: &[(&str, u128)] = &[("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10), ("B", 1)];
        match self {
            Self::Truth(truth) => truth.fmt(f),
            Self::Number(number) => number.fmt(f),
            Self::Duration(Duration::ZERO) => f.write_str("0s"),
            Self::Duration(duration) => exactly(f, duration.as_nanos(), TIMES),
            Self::Size(0) => f.write_str("0B"),
            Self::Size(bytes) => exactly(f, u128::from(*bytes), SIZES),
            Self::Text(text) => f.write_str(&quoted(text)),
            Self::State(state) => state.fmt(f),
            Self::Policy(policy) => policy.fmt(f),
        }
    }
}

/// Writes an amount in the largest unit that loses nothing.
fn exactly(f: &mut Formatter, amount: u128, units: &[(&str, u128)]) -> fmt::Result {
    let (unit, size) = units.iter().find(|(_, size)| amount.is_multiple_of(*size)).ok_or(fmt::Error)?;
    write!(f, "{}{unit}", amount / size)
}

/// A name as a rule must spell it: quoted unless it is a plain word.
pub struct Name<'a>(pub &'a str);

impl Display for Name<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let plain = self.0.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
            && self.0.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '.')
            && !RESERVED.iter().any(|word| word.eq_ignore_ascii_case(self.0));
        if plain { f.write_str(self.0) } else { f.write_str(&quoted(self.0)) }
    }
}

/// Texts are written, and read, as JSON strings.
fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

fn joined(items: impl IntoIterator<Item = impl Display>, between: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(between)
}
