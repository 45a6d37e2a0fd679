//! The rules in force for one query, indexed by what they listen to, so that an event meets only its own rules.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;

use crate::evaluate::{Reaction, react};
use crate::{Comparison, Expr, Kind, Measure, PartId, Rule, Subject, Target, Trigger, Value, World};

/// Among more rules than this, one whose condition begins `name(s) = "x"` is triggered by x alone. That only keeps
/// from the trace why it did not fire on each other part, which for so many rules nobody could read.
const FEW: usize = 100;

/// Built once for a session. A query takes a clone, which shares those rules, and adds what its optimizer emits.
#[derive(Debug, Clone, Default)]
pub struct RuleSet {
    standing: Arc<Index>,
    emitted: Index,
    owned: HashMap<PartId, Vec<Arc<Entry>>>,
    added: usize,
}

/// Who wrote a rule. At equal priority, actions run in this order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    User,
    Builtin,
    Emitted,
}

impl RuleSet {
    /// A user's rule replaces the built-in rule of its name.
    pub fn new(builtin: &[Rule], user: &[Rule]) -> Self {
        let replaced = |rule: &Rule| rule.name.is_some() && user.iter().any(|other| other.name == rule.name);
        let builtin = builtin.iter().filter(|rule| !replaced(rule)).map(|rule| (rule, Origin::Builtin));
        let (mut set, mut standing) = (Self::default(), Index::default());
        for (rule, origin) in user.iter().map(|rule| (rule, Origin::User)).chain(builtin) {
            standing.insert(&set.enter(rule.clone(), origin), picked_name(rule).filter(|_| user.len() > FEW));
        }
        Self { standing: Arc::new(standing), ..set }
    }

    /// Adds rules that last until `owner` is [retracted](Self::retract).
    pub fn emit(&mut self, rules: Vec<Rule>, owner: PartId) {
        for rule in rules {
            let entry = self.enter(rule, Origin::Emitted);
            self.emitted.insert(&entry, None);
            self.owned.entry(owner).or_default().push(entry);
        }
    }

    pub fn retract(&mut self, owner: PartId) {
        for entry in self.owned.remove(&owner).unwrap_or_default() {
            self.emitted.remove(&entry);
        }
    }

    /// All that some rule listens for on `part`, once each and sorted: timeouts, elapsed times and thresholds ascend.
    pub fn watched(&self, part: PartId, world: &dyn World) -> Vec<Trigger> {
        let mut triggers: Vec<_> = self.listeners(part, world).flat_map(BTreeMap::keys).copied().collect();
        triggers.sort_unstable();
        triggers.dedup();
        triggers
    }

    /// What each rule that listens for this event makes of it, in the order in which their actions are to run.
    pub fn react(&self, trigger: Trigger, part: PartId, world: &dyn World) -> Vec<Reaction> {
        let mut entries: Vec<_> = self.listeners(part, world).filter_map(|by| by.get(&trigger)).flatten().collect();
        entries.sort_by_key(|entry| (Reverse(entry.rule.priority), entry.origin, entry.position));
        entries.dedup_by_key(|entry| entry.position);
        react(entries.into_iter().map(|entry| (&entry.rule, entry.origin)), part, world)
    }

    fn enter(&mut self, rule: Rule, origin: Origin) -> Arc<Entry> {
        self.added += 1;
        Arc::new(Entry { rule: Arc::new(rule), origin, position: self.added })
    }

    fn listeners<'a>(&'a self, part: PartId, world: &'a dyn World) -> impl Iterator<Item = &'a Listeners> {
        [&*self.standing, &self.emitted].into_iter().flat_map(move |index| {
            let by_kind = index.by_kind.iter().filter(move |(kind, _)| world.is(part, **kind));
            let by_name = world.names(part).iter().filter_map(|name| index.by_name.get(name));
            let picked = index.picked.iter().filter(move |(kind, _)| world.is(part, **kind));
            let picked = picked.filter_map(move |(_, by_name)| match world.measure(Measure::Name, part)? {
                Value::Text(name) => by_name.get(&name),
                _ => None,
            });
            by_kind.map(|(_, listeners)| listeners).chain(by_name).chain(picked)
        })
    }
}

#[derive(Debug)]
struct Entry {
    rule: Arc<Rule>,
    origin: Origin,
    position: usize,
}

type Listeners = BTreeMap<Trigger, Vec<Arc<Entry>>>;

#[derive(Debug, Clone, Default)]
struct Index {
    by_kind: BTreeMap<Kind, Listeners>,
    by_name: HashMap<String, Listeners>,
    /// Rules on any part of a kind, by the name that their condition asks for.
    picked: BTreeMap<Kind, HashMap<String, Listeners>>,
}

impl Index {
    fn insert(&mut self, entry: &Arc<Entry>, picked: Option<&str>) {
        for event in &entry.rule.events {
            let listeners = match (&event.subject, picked) {
                (Subject::Any(kind, _), Some(name)) => {
                    self.picked.entry(*kind).or_default().entry(name.into()).or_default()
                }
                (subject, _) => self.of(subject),
            };
            listeners.entry(event.trigger).or_default().push(entry.clone());
        }
    }

    fn remove(&mut self, entry: &Arc<Entry>) {
        for event in &entry.rule.events {
            self.of(&event.subject).retain(|_, entries| {
                entries.retain(|other| other.position != entry.position);
                !entries.is_empty()
            });
        }
    }

    fn of(&mut self, subject: &Subject) -> &mut Listeners {
        match subject {
            Subject::Query => self.by_kind.entry(Kind::Query).or_default(),
            Subject::Any(kind, _) => self.by_kind.entry(*kind).or_default(),
            Subject::Named(name) => self.by_name.entry(name.clone()).or_default(),
        }
    }
}

fn picked_name(rule: &Rule) -> Option<&str> {
    let first = match rule.condition.as_ref()? {
        Expr::And(terms) => terms.first()?,
        only => only,
    };
    let Expr::Compare(left, Comparison::Equal, right) = first else { return None };
    match (&**left, &**right) {
        (Expr::Measure(Measure::Name, Target::Variable(_)), Expr::Literal(Value::Text(name))) => Some(name),
        _ => None,
    }
}
