//! Evaluates the rules that one event has triggered, and settles the conflicts between their actions.

use std::sync::Arc;

use crate::{Action, Arithmetic, Comparison, Expr, Measure, Origin, PartId, Rule, Target, Value, World};

/// What one triggered rule made of an event.
#[derive(Debug, Clone)]
pub struct Reaction {
    pub rule: Arc<Rule>,
    pub origin: Origin,
    /// What its condition read, once each.
    pub seen: Vec<Reading>,
    /// Its actions in order, less those whose target this query lacks; or why it did not fire.
    pub outcome: Result<Vec<Step>, Quiet>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Reading {
    pub measure: Measure,
    pub part: PartId,
    pub value: Value,
}

/// Why a triggered rule did not fire.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum Quiet {
    #[error("its condition is false")]
    False,
    #[error("{0} is missing")]
    Missing(Box<Expr>),
    #[error("division by zero")]
    DivisionByZero,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Step {
    pub action: Action<PartId>,
    pub fate: Fate,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Fate {
    Run,
    /// An earlier step does the very same.
    Repeated,
    /// An earlier step, of this rule, contradicts it.
    Overruled(Arc<Rule>),
}

pub(crate) fn react<'a>(
    rules: impl Iterator<Item = (&'a Arc<Rule>, Origin)>,
    subject: PartId,
    world: &dyn World,
) -> Vec<Reaction> {
    let mut agenda = Agenda::default();
    let react = |(rule, origin): (&'a Arc<Rule>, Origin)| {
        let mut scope = Scope { world, subject, seen: vec![] };
        let outcome = match rule.condition.as_ref().map_or(Ok(true), |condition| scope.holds(condition)) {
            Ok(true) => {
                let actions = rule.actions.iter().flat_map(|action| scope.resolve(action));
                Ok(actions.map(|action| agenda.admit(action, rule)).collect())
            }
            Ok(false) => Err(Quiet::False),
            Err(quiet) => Err(quiet),
        };
        Reaction { rule: rule.clone(), origin, seen: scope.seen, outcome }
    };
    rules.map(react).collect()
}

/// The actions that will run for one event.
#[derive(Default)]
struct Agenda<'a>(Vec<(Action<PartId>, &'a Arc<Rule>)>);

impl<'a> Agenda<'a> {
    fn admit(&mut self, action: Action<PartId>, rule: &'a Arc<Rule>) -> Step {
        let fate = match self.0.iter().find(|(earlier, _)| *earlier == action || earlier.contradicts(&action)) {
            Some((earlier, _)) if *earlier == action => Fate::Repeated,
            Some((_, by)) => Fate::Overruled(Arc::clone(by)),
            None => {
                self.0.push((action.clone(), rule));
                Fate::Run
            }
        };
        Step { action, fate }
    }
}

/// One rule's view of the world while it handles an event on `subject`.
struct Scope<'a> {
    world: &'a dyn World,
    subject: PartId,
    seen: Vec<Reading>,
}

impl Scope<'_> {
    fn holds(&mut self, condition: &Expr) -> Result<bool, Quiet> {
        Ok(self.value(condition)? == Value::Truth(true))
    }

    /// Reads left to right and no further than needed, so that `n > 0 and m / n > 2` is safe.
    fn value(&mut self, expr: &Expr) -> Result<Value, Quiet> {
        let missing = || Quiet::Missing(Box::new(expr.clone()));
        Ok(match expr {
            Expr::Literal(value) => value.clone(),
            Expr::User => Value::Text(self.world.user().ok_or_else(missing)?.to_owned()),
            Expr::Measure(measure, target) => self.read(*measure, target).ok_or_else(missing)?,
            Expr::Not(inner) => Value::Truth(!self.holds(inner)?),
            Expr::Negate(inner) => Value::Number(-self.magnitude(inner)?),
            Expr::And(terms) | Expr::Or(terms) => {
                let decisive = matches!(expr, Expr::Or(_));
                for term in terms {
                    if self.holds(term)? == decisive {
                        return Ok(Value::Truth(decisive));
                    }
                }
                Value::Truth(!decisive)
            }
            Expr::Compare(left, comparison, right) => {
                Value::Truth(comparison.holds(&self.value(left)?, &self.value(right)?))
            }
            Expr::Calculate(left, operator, right) => {
                let (left, right) = (self.magnitude(left)?, self.magnitude(right)?);
                Value::Number(operator.apply(left, right).ok_or(Quiet::DivisionByZero)?)
            }
        })
    }

    fn magnitude(&mut self, expr: &Expr) -> Result<f64, Quiet> {
        self.value(expr)?.magnitude().ok_or_else(|| Quiet::Missing(Box::new(expr.clone())))
    }

    /// A gauge may move while it is looked at; a rule that reads it twice gets the same value.
    fn read(&mut self, measure: Measure, target: &Target) -> Option<Value> {
        let part = if let Target::Variable(_) = target { self.subject } else { *self.parts(target).first()? };
        if let Some(reading) = self.seen.iter().find(|seen| (seen.measure, seen.part) == (measure, part)) {
            return Some(reading.value.clone());
        }
        let value = self.world.measure(measure, part)?;
        self.seen.push(Reading { measure, part, value: value.clone() });
        Some(value)
    }

    fn parts(&self, target: &Target) -> Vec<PartId> {
        let world = self.world;
        match target {
            Target::Query => vec![world.query()],
            Target::Named(name) if !world.names(self.subject).contains(name) => world.named(name).to_vec(),
            Target::Named(_) | Target::Variable(_) => vec![self.subject],
            Target::CollectorOf(of) => self.parts(of).into_iter().filter_map(|part| world.collector_of(part)).collect(),
            Target::Next(of) => self.parts(of).into_iter().filter_map(|part| world.next(part)).collect(),
        }
    }

    /// The action once for each part that its target binds.
    fn resolve(&self, action: &Action) -> Vec<Action<PartId>> {
        let parts: Vec<_> = action.targets().iter().flat_map(|target| self.parts(target)).collect();
        match action {
            _ if action.targets().is_empty() => vec![action.map(|_| self.subject)],
            Action::Replan(_) if !parts.is_empty() => vec![Action::Replan(parts)],
            _ => parts.into_iter().map(|part| action.map(|_| part)).collect(),
        }
    }
}

impl Value {
    /// The checker has matched the units, so arithmetic needs only the amounts: nanoseconds and bytes.
    pub(crate) fn magnitude(&self) -> Option<f64> {
        match self {
            Self::Number(number) => Some(*number),
            Self::Duration(duration) => Some(duration.as_nanos() as f64),
            Self::Size(bytes) => Some(*bytes as f64),
            _ => None,
        }
    }
}

impl Arithmetic {
    /// `None` for a division by zero.
    pub(crate) fn apply(self, left: f64, right: f64) -> Option<f64> {
        match self {
            Self::Add => Some(left + right),
            Self::Subtract => Some(left - right),
            Self::Multiply => Some(left * right),
            Self::Divide => (right != 0.0).then(|| left / right),
        }
    }
}

impl Comparison {
    pub(crate) fn holds(self, left: &Value, right: &Value) -> bool {
        let order = match (left, right) {
            (Value::Text(left), Value::Text(right)) => Some(left.cmp(right)),
            _ if left == right => Some(std::cmp::Ordering::Equal),
            _ => left.magnitude().zip(right.magnitude()).and_then(|(left, right)| left.partial_cmp(&right)),
        };
        order.map_or(self == Self::Unequal, |order| match self {
            Self::Equal => order.is_eq(),
            Self::Unequal => order.is_ne(),
            Self::Less => order.is_lt(),
            Self::AtMost => order.is_le(),
            Self::Greater => order.is_gt(),
            Self::AtLeast => order.is_ge(),
        })
    }
}
