//! All that is known of a running query, and every decision about it. No I/O and no clock: it is told the time.
//!
//! ```text
//! query ─┬─ fragment ─┬─ join, operator
//!        │            └─ scan ·······╮ feeds one table part for each table that it reads, and their source
//!        ├─ source ───┬─ table ◄·····╯ open from the table's description to the end of its scan
//!        │            └─ mirror        one for each copy, the first too
//!        └─ collector ── member        of an overlapping table; the events of a member are those of its tables
//! ```

mod actions;
mod copies;
mod events;
mod fallback;
mod members;
mod snapshot;
mod sources;
mod units;
mod world;

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::ops::{Index, IndexMut};
use std::sync::Arc;
use std::time::Duration;

use tukwila_rules::{PartId, RuleSet, Trigger};

pub use self::actions::Order;
pub(crate) use self::copies::{Manner, Move, Progress, Try};
use self::events::Watch;
use self::fallback::Guard;
pub use self::members::Member;
use self::members::Union;
pub use self::snapshot::Reading;
use self::sources::Source;
use crate::gauge::Gauge;
use crate::trace::{Stream, Trace};
use crate::{Entry, Fault, FaultKind, Kind, Options, Overflow, Rule, Staleness, State};

pub(crate) const QUERY: PartId = PartId(0);

pub(crate) struct Board {
    /// Since the query began.
    pub now: Duration,
    /// Whether something has been decided that others may be waiting for.
    pub decided: bool,
    pub orders: Vec<Order>,
    /// Whether the query should start again over other tables.
    pub recast: bool,
    /// Why the query must end.
    pub fault: Option<Fault>,
    pub warnings: Vec<String>,
    pub labels: Vec<String>,
    pub staleness: Option<Staleness>,
    pub trace: Trace,
    pub options: Options,
    rules: RuleSet,
    nodes: Vec<Node>,
    sources: HashMap<PartId, Source>,
    unions: Vec<Union>,
    guards: Vec<Guard>,
    named: HashMap<String, Vec<PartId>>,
    /// For each table, the views and other tables that are made of it.
    readers: HashMap<String, Vec<String>>,
    /// For each table that was given up, the rule that did so. This outlasts a restart.
    abandoned: HashMap<String, String>,
    /// When to review which part. An entry that is not that part's `Watch::alarm` is stale.
    alarms: BinaryHeap<Reverse<(Duration, PartId)>>,
    announced: bool,
    replans: usize,
    recasts: usize,
}

/// One part.
pub(crate) struct Node {
    pub kind: Kind,
    pub gauge: Arc<Gauge>,
    /// Of a scan, table or mirror, its source; of a source, itself.
    pub source: Option<PartId>,
    /// Of a scan, the tables that live and end with it.
    pub tables: Vec<PartId>,
    /// Of a fragment, those whose results it reads.
    pub inputs: Vec<PartId>,
    pub estimate: Option<f64>,
    pub overflow: Overflow,
    pub allotment: Option<usize>,
    /// Traces show the first.
    names: Vec<String>,
    parent: Option<PartId>,
    children: Vec<PartId>,
    state: State,
    ready: Option<Duration>,
    opened: Option<Duration>,
    ended: Option<Duration>,
    discarded: bool,
    failure: Option<Fault>,
    /// The rule that gave it up.
    given_up: Option<String>,
    watch: Watch,
}

impl Board {
    pub fn new(rules: RuleSet, options: Options) -> Self {
        let mut board = Self {
            now: Duration::ZERO,
            decided: false,
            orders: vec![],
            recast: false,
            fault: None,
            warnings: vec![],
            labels: vec![],
            staleness: None,
            trace: Trace::default(),
            options,
            rules,
            nodes: vec![],
            sources: HashMap::new(),
            unions: vec![],
            guards: vec![],
            named: HashMap::new(),
            readers: HashMap::new(),
            abandoned: HashMap::new(),
            alarms: BinaryHeap::new(),
            announced: false,
            replans: 0,
            recasts: 0,
        };
        board.add(Kind::Query, "query", None);
        board.run(QUERY);
        board.arm(QUERY);
        board
    }

    pub fn add(&mut self, kind: Kind, name: &str, parent: Option<PartId>) -> PartId {
        let id = PartId(self.nodes.len());
        self.nodes.push(Node {
            kind,
            gauge: Arc::default(),
            source: None,
            tables: vec![],
            inputs: vec![],
            estimate: None,
            overflow: Overflow::LeftFlush,
            allotment: None,
            names: vec![name.to_owned()],
            parent,
            children: vec![],
            state: State::Inactive,
            ready: None,
            opened: None,
            ended: None,
            discarded: false,
            failure: None,
            given_up: None,
            watch: Watch::default(),
        });
        if let Some(parent) = parent {
            self[parent].children.push(id);
            self.named.entry(name.to_owned()).or_default().push(id);
        }
        id
    }

    pub fn wait(&mut self, id: PartId) {
        if self[id].state == State::Inactive && self[id].ended.is_none() {
            self[id].state = State::Waiting;
            self[id].ready = Some(self.now);
        }
    }

    pub fn open(&mut self, id: PartId) {
        if self[id].opened.is_some() || self[id].ended.is_some() {
            return;
        }
        if let Some(source) = self[id].source.filter(|source| *source != id) {
            self.open_source(source);
        }
        self.run(id);
        self.raise(Trigger::Opened, id);
        self.arm(id);
        self[id].tables.clone().into_iter().for_each(|table| self.open(table));
    }

    pub fn close(&mut self, id: PartId) {
        self.finish(id, State::Closed, Trigger::Closed);
    }

    pub fn fail(&mut self, id: PartId, cause: &str) {
        for part in [vec![id], self[id].tables.clone()].concat() {
            // The failure of its source has raised a table's error already.
            if self[part].failure.replace(Fault::permanent(cause)).is_some() && part != id {
                self.end(part, State::Failed);
            }
        }
        self.finish(id, State::Failed, Trigger::Error);
    }

    pub fn discard(&mut self, id: PartId) {
        for part in [&self[id].tables[..], &self[id].children].concat() {
            self.discard(part);
        }
        if self.end(id, State::Inactive) {
            self[id].discarded = true;
            self.unname(id);
            self.leave(id, false);
        }
    }

    /// The rule that gave up this part, something that it is inside, or something that it reads.
    pub fn given_up(&self, id: PartId) -> Option<&String> {
        let node = &self[id];
        let mut others = node.parent.iter().chain(&node.tables).chain(&node.source).filter(|other| **other != id);
        node.given_up.as_ref().or_else(|| others.find_map(|other| self.given_up(*other)))
    }

    pub fn emit(&mut self, rules: Vec<Rule>, owner: PartId) {
        if self[owner].ended.is_some() {
            return;
        }
        let counts = |trigger| matches!(trigger, Trigger::Timeout(_) | Trigger::Elapsed(_) | Trigger::Threshold(_));
        let watches = rules.iter().flat_map(|rule| &rule.events).any(|event| counts(event.trigger));
        self.rules.emit(rules, owner);
        if watches {
            self.ids().for_each(|id| self.arm(id));
        }
    }

    pub fn planned(&mut self, reason: &str, before: String, text: String, took: Duration) {
        self.announce();
        self.trace.add(self.now, Stream::Decisions, || Entry::Plan { reason: reason.to_owned(), before, text, took });
    }

    /// Makes `name` bind the scans of these tables too.
    pub fn bind(&mut self, name: &str, tables: &[String]) {
        for table in tables.iter().filter(|table| *table != name) {
            add_once(self.readers.entry(table.clone()).or_default(), name.to_owned());
        }
    }

    /// Ends what a run has left, and frees its names, so that another can begin.
    pub fn restart(&mut self) {
        let mut parts: Vec<_> =
            self[QUERY].children.iter().copied().filter(|part| self[*part].kind != Kind::Collector).collect();
        while let Some(part) = parts.pop() {
            self.discard(part);
            self.unname(part);
            parts.extend(&self[part].children);
        }
        (self.orders, self.labels, self.staleness, self.recast) = Default::default();
    }

    pub fn stop(&mut self, cause: &str) {
        self.fault.get_or_insert_with(|| Fault::new(cause, FaultKind::Stopped));
        self.decided = true;
    }

    pub fn warn(&mut self, text: String) {
        add_once(&mut self.warnings, text);
    }

    pub fn label(&mut self, text: String) {
        if self.options.allow_partial {
            add_once(&mut self.labels, text);
        } else {
            self.refuse_partial(&text);
        }
    }

    pub fn stale(&mut self, table: &str, age: Duration) {
        let staleness = self.staleness.get_or_insert_default();
        staleness.age = staleness.age.max(age);
        add_once(&mut staleness.tables, if self.trace.is_veiled { "its tables" } else { table }.to_owned());
    }

    fn refuse_partial(&mut self, why: &str) {
        self.stop(&format!("{why}; a partial result is not allowed here (see the setting `partial`)"));
    }

    fn run(&mut self, id: PartId) {
        // A table has been open since its source was asked to describe it, however late it is scanned.
        let described = self[id].source.filter(|_| self[id].kind == Kind::Table).and_then(|source| self[source].opened);
        let (now, node) = (self.now, &mut self.nodes[id.0]);
        (node.state, node.ended) = (State::Running, None);
        node.opened.get_or_insert(described.unwrap_or(now));
        node.gauge.rows.begin(now);
    }

    /// The rules that a part owns still hear the event that ends it.
    fn finish(&mut self, id: PartId, state: State, trigger: Trigger) {
        if self.end(id, state) {
            self.raise(trigger, id);
            self[id].tables.clone().into_iter().for_each(|table| self.finish(table, state, trigger));
            self.leave(id, state == State::Closed);
        }
    }

    /// Whether it had not ended before.
    fn end(&mut self, id: PartId, state: State) -> bool {
        let live = self[id].ended.is_none();
        if live {
            (self[id].state, self[id].ended) = (state, Some(self.now));
        }
        live
    }

    /// Clears up after a part that has ended.
    fn leave(&mut self, id: PartId, complete: bool) {
        self.rules.retract(id);
        match (self[id].kind, self[id].source) {
            (Kind::Scan, Some(source)) => self.close_source(source, complete),
            (Kind::Query, _) => {
                for part in self.ids() {
                    self.end(part, if self[part].opened.is_some() { State::Closed } else { State::Inactive });
                }
                self.trace.end();
                self.decided = true;
            }
            _ => {}
        }
    }

    fn add_name(&mut self, id: PartId, name: String) {
        self.named.entry(name.clone()).or_default().push(id);
        self[id].names.push(name);
    }

    /// Its names no longer lead to it.
    fn unname(&mut self, id: PartId) {
        for name in &self.nodes[id.0].names {
            self.named.get_mut(name).into_iter().for_each(|parts| parts.retain(|part| *part != id));
        }
    }

    /// Whether this part is the table of that name, or one that it is made of.
    fn is_table_of(&self, id: PartId, name: &str) -> bool {
        self[id].kind == Kind::Table && self[id].names.iter().any(|own| own == name)
    }

    fn name(&self, id: PartId) -> &str {
        &self[id].names[0]
    }

    fn ids(&self) -> impl Iterator<Item = PartId> + use<> {
        (0..self.nodes.len()).map(PartId)
    }
}

impl Index<PartId> for Board {
    type Output = Node;

    fn index(&self, id: PartId) -> &Node {
        &self.nodes[id.0]
    }
}

impl IndexMut<PartId> for Board {
    fn index_mut(&mut self, id: PartId) -> &mut Node {
        &mut self.nodes[id.0]
    }
}

/// More notes than this would go unread, and a source could cause any number.
const MOST_NOTES: usize = 1_000;

fn add_once(notes: &mut Vec<String>, note: String) {
    if notes.len() < MOST_NOTES && !notes.contains(&note) {
        notes.push(note);
    }
}
