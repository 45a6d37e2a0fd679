//! Checks conditions. Every value has a type, so rows are never compared with seconds.

use std::fmt::{self, Display};

use super::target::Fit;
use super::{Checker, children, source};
use crate::syntax::{Node, Syntax};
use crate::{Arithmetic, Comparison, Expr, MAX_NESTING, Measure, Mistake, Policy, Role, State, Term, Value};

#[derive(Debug, Clone, Copy, PartialEq)]
enum Type {
    Truth,
    Number,
    Duration,
    Size,
    Text,
    State,
    Policy,
}

type Typed = (Expr, Type);

impl Checker<'_> {
    pub(super) fn condition(&mut self, node: &Node, depth: usize) -> Option<Expr> {
        match self.expr(node, depth)? {
            (expr, Type::Truth) => Some(expr),
            (_, other) => self.refuse(self.at(node, format!("expected a condition, but this is {other}"))),
        }
    }

    /// `depth` counts the operators above `node`. A chain such as `1 + 1 + 1` nests, though it has no parentheses.
    fn expr(&mut self, node: &Node, depth: usize) -> Option<Typed> {
        let mut pieces: Vec<_> = children(node).collect();
        let mut node = node.clone();
        while pieces.len() == 1 && node.as_rule() != Syntax::call {
            node = pieces.remove(0);
            pieces.extend(children(&node));
        }
        let depth = depth
            + match node.as_rule() {
                Syntax::any | Syntax::all | Syntax::comparison => 1,
                Syntax::sum | Syntax::product => pieces.len() / 2,
                Syntax::negation | Syntax::factor => pieces.len() - 1,
                _ => 0,
            };
        if depth > MAX_NESTING {
            return self.refuse(Mistake::too_deep(self.span(&node)));
        }
        match node.as_rule() {
            Syntax::any => Some((Expr::Or(self.conditions(&pieces, depth)?), Type::Truth)),
            Syntax::all => Some((Expr::And(self.conditions(&pieces, depth)?), Type::Truth)),
            Syntax::negation => {
                let inner = self.condition(&pieces.pop()?, depth)?;
                Some((pieces.iter().fold(inner, |inner, _| Expr::Not(Box::new(inner))), Type::Truth))
            }
            Syntax::factor => match self.expr(&pieces.pop()?, depth)? {
                (inner, of) if of.is_amount() => {
                    Some((pieces.iter().fold(inner, |inner, _| Expr::Negate(Box::new(inner))), of))
                }
                (_, other) => self.refuse(self.at(&node, format!("cannot negate {other}"))),
            },
            Syntax::comparison | Syntax::sum | Syntax::product => {
                let first = self.expr(&pieces[0], depth);
                pieces[1..].chunks(2).fold(first, |left, next| {
                    let right = self.expr(&next[1], depth);
                    self.operation(left?, &next[0], right?, &node)
                })
            }
            Syntax::quantity => self.quantity(&node).map(literal),
            Syntax::text => self.text(&node).map(Value::Text).map(literal),
            _ => self.value(&node),
        }
    }

    fn conditions(&mut self, nodes: &[Node], depth: usize) -> Option<Vec<Expr>> {
        let checked: Vec<_> = nodes.iter().map(|node| self.condition(node, depth)).collect();
        checked.into_iter().collect()
    }

    fn operation(&mut self, (left, a): Typed, sign: &Node, (right, b): Typed, whole: &Node) -> Option<Typed> {
        let (left, right) = (Box::new(left), Box::new(right));
        if let Some(operator) = Arithmetic::from_word(sign.as_str()) {
            return match a.combined(operator, b) {
                Some(of) => Some((Expr::Calculate(left, operator, right), of)),
                None => self.refuse(self.at(whole, format!("cannot apply `{operator}` to {a} and {b}"))),
            };
        }
        let comparison = Comparison::from_word(match sign.as_str() {
            "==" => "=",
            "!=" => "<>",
            other => other,
        })?;
        if a != b {
            let mistake = self.at(whole, format!("cannot compare {a} with {b}"));
            return self.refuse(match (a, b) {
                (Type::Duration | Type::Size, Type::Number) => {
                    mistake.help("give the number a unit, as in 5s or 64MiB")
                }
                (Type::State | Type::Policy, Type::Text) => mistake.help("leave out the quotes"),
                _ => mistake,
            });
        }
        if !a.is_amount() && a != Type::Text && !matches!(comparison, Comparison::Equal | Comparison::Unequal) {
            return self.refuse(self.at(whole, format!("{a} has no order")).help("use `=` or `<>`"));
        }
        Some((Expr::Compare(left, comparison, right), Type::Truth))
    }

    fn value(&mut self, node: &Node) -> Option<Typed> {
        let word = source(node);
        if !word.ends_with(')') && Term::find(Role::Value, word).is_none() {
            let constant = |word: &str| {
                let truth = word.to_lowercase().parse().ok().map(Value::Truth);
                truth.or(State::from_word(word).map(Value::State)).or(Policy::from_word(word).map(Value::Policy))
            };
            let words = [State::WORDS, Policy::WORDS, &["true", "false", "a text in double quotes"]].concat();
            return self.choice(node, "a value", &words, constant).map(literal);
        }
        let call = self.call(node, Role::Value)?;
        match (Measure::from_word(call.term.word()), &call.arguments[..]) {
            (None, []) => Some((Expr::User, Type::Text)),
            (Some(measure), [part]) => {
                let (fit, of) = signature(measure);
                Some((Expr::Measure(measure, self.target(part, fit)?), of))
            }
            _ => self.misused(&call),
        }
    }
}

fn signature(measure: Measure) -> (Fit, Type) {
    match measure {
        Measure::State => (Fit::ANY, Type::State),
        Measure::Card | Measure::EstCard | Measure::Rate | Measure::Attempts => (Fit::ANY, Type::Number),
        Measure::Time | Measure::Age => (Fit::ANY, Type::Duration),
        Measure::Memory | Measure::Bytes => (Fit::ANY, Type::Size),
        Measure::Name | Measure::Cause => (Fit::ANY, Type::Text),
        Measure::Transient => (Fit::ANY, Type::Truth),
        Measure::Healthy | Measure::BestRate | Measure::Copies => (Fit::COLLECTOR, Type::Number),
        Measure::Policy => (Fit::COLLECTOR, Type::Policy),
    }
}

fn literal(value: Value) -> Typed {
    let of = match value {
        Value::Truth(_) => Type::Truth,
        Value::Number(_) => Type::Number,
        Value::Duration(_) => Type::Duration,
        Value::Size(_) => Type::Size,
        Value::Text(_) => Type::Text,
        Value::State(_) => Type::State,
        Value::Policy(_) => Type::Policy,
    };
    (Expr::Literal(value), of)
}

impl Type {
    fn is_amount(self) -> bool {
        matches!(self, Self::Number | Self::Duration | Self::Size)
    }

    fn combined(self, operator: Arithmetic, right: Self) -> Option<Self> {
        match operator {
            _ if !self.is_amount() || !right.is_amount() => None,
            Arithmetic::Add | Arithmetic::Subtract => (self == right).then_some(self),
            _ if right == Self::Number => Some(self),
            Arithmetic::Multiply => (self == Self::Number).then_some(right),
            Arithmetic::Divide => (self == right).then_some(Self::Number),
        }
    }
}

impl Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Truth => "a condition",
            Self::Number => "a number",
            Self::Duration => "a duration",
            Self::Size => "a size",
            Self::Text => "a text",
            Self::State => "a state",
            Self::Policy => "a policy",
        })
    }
}
