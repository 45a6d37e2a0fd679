//! Warns of rules that can never fire, and of rules that contradict each other.
//!
//! A condition is taken as facts of the form `subject < constant`. Facts about different subjects are held to be
//! independent, so a rule is called dead only when it certainly is.

use std::collections::HashMap;
use std::ops::Range;

use crate::{Action, Arithmetic, Comparison, Event, Expr, Measure, Mistake, Policy, Rule, State, Subject, Target};
use crate::{Trigger, Value};

/// Only so many facts of a condition, and so many rules before a rule, are weighed: both are compared in pairs.
const MOST: usize = 64;

pub(crate) fn lint(text: &str, rules: &[(Rule, Range<usize>)]) -> Vec<Mistake> {
    let mut warnings = vec![];
    let mut ranked: Vec<_> = rules.iter().collect();
    ranked.sort_by_key(|(rule, _)| std::cmp::Reverse(rule.priority));
    let mut earlier: HashMap<_, Vec<Case>> = HashMap::new();
    for (rule, span) in ranked {
        let cases = rule.events.iter().take(MOST).map(|event| Case::new(rule, span, event));
        let cases: Vec<_> = cases.filter(|case| possible(case.condition.iter().collect(), vec![])).collect();
        if cases.is_empty() && rule.events.len() <= MOST {
            let warning = Mistake::warning(span.clone(), "this rule can never fire");
            warnings.push(warning.help("its condition cannot hold when its event occurs"));
        }
        let mut clash = None;
        for case in cases {
            let rivals = earlier.entry((case.event.trigger, listened(&case.event.subject))).or_default();
            rivals.push(case);
            let case = &rivals[rivals.len() - 1];
            clash = clash.or_else(|| rivals.iter().rev().take(MOST).find_map(|rival| rival.overrules(case, text)));
        }
        warnings.extend(clash);
    }
    warnings
}

fn listened(subject: &Subject) -> String {
    match subject {
        Subject::Any(kind, _) => format!("any {kind}"),
        other => other.to_string(),
    }
}

/// A rule as triggered by one of its events, with that event's part spelt alike in all rules.
struct Case<'a> {
    rule: &'a Rule,
    span: &'a Range<usize>,
    event: &'a Event,
    /// The rule's condition, and what the event implies.
    condition: Vec<Expr>,
    actions: Vec<Action>,
}

const IT: Target = Target::Variable(String::new());

impl<'a> Case<'a> {
    fn new(rule: &'a Rule, span: &'a Range<usize>, event: &'a Event) -> Self {
        let fact = |measure, comparison, value| {
            Expr::Compare(Box::new(Expr::Measure(measure, IT)), comparison, Box::new(Expr::Literal(value)))
        };
        let implied = match event.trigger {
            Trigger::Closed => Some(fact(Measure::State, Comparison::Equal, Value::State(State::Closed))),
            Trigger::Error => None,
            Trigger::Elapsed(age) => Some(fact(Measure::Age, Comparison::AtLeast, Value::Duration(age))),
            Trigger::Threshold(rows) => Some(fact(Measure::Card, Comparison::AtLeast, Value::Number(rows as f64))),
            _ => Some(fact(Measure::State, Comparison::Unequal, Value::State(State::Closed))),
        };
        let it = |target: &Target| respelt(target, &event.subject);
        let condition = rule.condition.iter().map(|expr| plain(expr, false, &it)).chain(implied).collect();
        let actions = rule.actions.iter().take(MOST).map(|action| action.map(it)).collect();
        Self { rule, span, event, condition, actions }
    }

    /// A priority says that the author has thought of the conflict, unless the lower rule can then never act.
    fn overrules(&self, later: &Self, text: &str) -> Option<Mistake> {
        let same = self.span == later.span;
        let (first, second) = later.actions.iter().enumerate().find_map(|(second, action)| {
            let before = if same { &later.actions[..second] } else { &self.actions };
            Some((before.iter().position(|first| first.contradicts(action))?, second))
        })?;
        let meant = self.rule.priority != later.rule.priority && self.rule.condition.is_some();
        if meant || !possible(self.condition.iter().chain(&later.condition).collect(), vec![]) {
            return None;
        }
        let (first, second) = (&self.rule.actions[first], &later.rule.actions[second]);
        let line = text[..self.span.start].matches('\n').count() + 1;
        let place = if same { "in the same rule".to_owned() } else { format!("in the rule on line {line}") };
        let warning = Mistake::warning(later.span.clone(), format!("`{second}` contradicts `{first}` {place}"));
        Some(warning.help(format!("on {}, `{second}` is overruled", later.event)))
    }
}

fn respelt(target: &Target, subject: &Subject) -> Target {
    match (target, subject) {
        (Target::Variable(_), _) | (Target::Query, Subject::Query) => IT,
        (Target::Named(name), Subject::Named(subject)) if name == subject => IT,
        (Target::CollectorOf(inner), _) => Target::CollectorOf(Box::new(respelt(inner, subject))),
        (Target::Next(inner), _) => Target::Next(Box::new(respelt(inner, subject))),
        _ => target.clone(),
    }
}

/// The condition, or its opposite, as `and` and `or` over comparisons that have a constant on the right.
fn plain(expr: &Expr, negated: bool, it: &dyn Fn(&Target) -> Target) -> Expr {
    let each = |terms: &[Expr]| terms.iter().map(|term| plain(term, negated, it)).collect();
    let (left, comparison, right) = match expr {
        Expr::Not(inner) => return plain(inner, !negated, it),
        Expr::And(terms) | Expr::Or(terms) if matches!(expr, Expr::And(_)) != negated => return Expr::And(each(terms)),
        Expr::And(terms) | Expr::Or(terms) => return Expr::Or(each(terms)),
        Expr::Compare(left, comparison, right) => (folded(left, it), *comparison, folded(right, it)),
        other => (folded(other, it), Comparison::Equal, Expr::Literal(Value::Truth(true))),
    };
    let comparison = if negated { comparison.opposite() } else { comparison };
    let (left, comparison, right) = match (left, right) {
        (left, right @ Expr::Literal(_)) => (left, comparison, right),
        (left @ Expr::Literal(_), right) => (right, comparison.mirrored(), left),
        (left, right) => {
            let difference = Expr::Calculate(Box::new(left), Arithmetic::Subtract, Box::new(right));
            (difference, comparison, Expr::Literal(Value::Number(0.0)))
        }
    };
    Expr::Compare(Box::new(left), comparison, Box::new(right))
}

fn folded(expr: &Expr, it: &dyn Fn(&Target) -> Target) -> Expr {
    let (left, operator, right) = match expr {
        Expr::Measure(measure, target) => return Expr::Measure(*measure, it(target)),
        Expr::Negate(inner) => (Expr::Literal(Value::Number(0.0)), Arithmetic::Subtract, folded(inner, it)),
        Expr::Calculate(left, operator, right) => (folded(left, it), *operator, folded(right, it)),
        other => return other.clone(),
    };
    let amount = |expr: &Expr| if let Expr::Literal(value) = expr { value.magnitude() } else { None };
    match amount(&left).zip(amount(&right)).and_then(|(left, right)| operator.apply(left, right)) {
        Some(amount) => Expr::Literal(Value::Number(amount)),
        None => Expr::Calculate(Box::new(left), operator, Box::new(right)),
    }
}

type Fact<'a> = (&'a Expr, Comparison, &'a Value);

/// Whether these `plain` conditions and `facts` may hold together. Each `or` is weighed apart from the others.
fn possible<'a>(mut conditions: Vec<&'a Expr>, mut facts: Vec<Fact<'a>>) -> bool {
    let (known, mut choices) = (facts.len(), vec![]);
    while let Some(condition) = conditions.pop() {
        match condition {
            Expr::And(terms) => conditions.extend(terms),
            Expr::Or(terms) => choices.push(terms),
            Expr::Compare(subject, comparison, right) if facts.len() < MOST => {
                if let Expr::Literal(value) = &**right {
                    facts.push((subject, *comparison, value));
                }
            }
            _ => {}
        }
    }
    facts[known..].iter().all(|(subject, ..)| satisfiable(subject, &facts))
        && choices.iter().all(|terms| terms.iter().any(|term| possible(vec![term], facts.clone())))
}

/// Tries every value of `subject` that could make a difference to the facts about it.
fn satisfiable(subject: &Expr, facts: &[Fact]) -> bool {
    let facts: Vec<_> = facts.iter().filter(|(other, ..)| *other == subject).collect();
    let around = |value: &Value| match (value, value.magnitude()) {
        (_, Some(amount)) => [amount.next_down(), amount, amount.next_up()].map(Value::Number).to_vec(),
        (Value::State(_), _) => State::ALL.iter().copied().map(Value::State).collect(),
        (Value::Policy(_), _) => Policy::ALL.iter().copied().map(Value::Policy).collect(),
        (Value::Text(text), _) => [String::new(), text.clone(), format!("{text}\0")].map(Value::Text).to_vec(),
        _ => vec![Value::Truth(true), Value::Truth(false)],
    };
    let mut candidates = match subject {
        Expr::Literal(value) => vec![value.clone()],
        _ => facts.iter().flat_map(|(.., value)| around(value)).chain([Value::Number(0.0)]).collect(),
    };
    if let (Expr::Measure(..) | Expr::User, Some((.., value))) = (subject, facts.first()) {
        // No gauge is negative, and zero is no candidate for what is not an amount.
        candidates.retain(|it| it.magnitude().is_none_or(|amount| amount >= 0.0 && value.magnitude().is_some()));
    }
    candidates.iter().any(|it| facts.iter().all(|(_, comparison, value)| comparison.holds(it, value)))
}

impl Comparison {
    fn opposite(self) -> Self {
        match self {
            Self::Equal => Self::Unequal,
            Self::Unequal => Self::Equal,
            Self::Less => Self::AtLeast,
            Self::AtMost => Self::Greater,
            Self::Greater => Self::AtMost,
            Self::AtLeast => Self::Less,
        }
    }

    fn mirrored(self) -> Self {
        match self {
            Self::Less => Self::Greater,
            Self::AtMost => Self::AtLeast,
            Self::Greater => Self::Less,
            Self::AtLeast => Self::AtMost,
            Self::Equal | Self::Unequal => self,
        }
    }
}
