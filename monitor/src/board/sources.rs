//! A source's parts: itself, its mirrors and its tables.

use std::sync::Arc;

use tukwila_rules::{PartId, Trigger};

use super::copies::Copies;
use super::{Board, QUERY};
use crate::gauge::{Gauge, Load};
use crate::trace::Stream;
use crate::{Entry, Fault, Kind, Policy, State, redact};

pub(super) struct Source {
    pub copies: Copies,
    pub mirrors: Vec<PartId>,
    pub tables: Vec<PartId>,
    /// Whether the catalog or a rule has named a policy.
    pub policy_chosen: bool,
    /// The copy that failed last, unless a unit has succeeded since.
    pub troubled: Option<usize>,
    /// The tables that are described and that no scan has taken over yet.
    unscanned: Vec<PartId>,
    pub scanned: bool,
    /// Set once no copy is left.
    pub ruin: Option<Fault>,
    /// The units that are running.
    pub load: Load,
}

impl Board {
    pub fn add_source(&mut self, copies: &[String], policy: Option<Policy>) -> PartId {
        let id = self.add(Kind::Source, &copies[0], Some(QUERY));
        self[id].source = Some(id);
        let mirrors: Vec<_> = copies.iter().map(|name| self.add_to_source(Kind::Mirror, name, id)).collect();
        // The first copy has the source's name, and one of its own besides.
        self.unname(mirrors[0]);
        self.add_name(mirrors[0], format!("{}#1", copies[0]));

        let gauges = mirrors.iter().map(|mirror| self[*mirror].gauge.clone());
        let source = Source {
            copies: Copies::new(gauges, policy.filter(|_| self.options.adaptive).unwrap_or(Policy::Failover)),
            mirrors,
            tables: vec![],
            policy_chosen: policy.is_some(),
            troubled: None,
            unscanned: vec![],
            scanned: false,
            ruin: None,
            load: Load::default(),
        };
        self.sources.insert(id, source);
        id
    }

    /// Opens a part for each table that is about to be described.
    pub fn describe(&mut self, source: PartId, names: &[String]) -> Vec<PartId> {
        let tables: Vec<_> = names.iter().map(|name| self.add_table(name, source)).collect();
        self.source(source).unscanned.extend(&tables);
        self.give_up_if_unused(source);
        tables.iter().for_each(|table| self.open(*table));
        tables
    }

    /// A table's first scan takes over the part that was opened to describe it; a later scan gets a new one.
    pub fn add_scan(&mut self, name: &str, parent: PartId, tables: &[String], source: PartId) -> PartId {
        let scan = self.add(Kind::Scan, name, Some(parent));
        self[scan].source = Some(source);
        self.source(source).scanned = true;
        for name in tables {
            let table = match self.sources[&source].unscanned.iter().position(|table| self.name(*table) == name) {
                Some(at) => self.source(source).unscanned.swap_remove(at),
                None => self.add_table(name, source),
            };
            self[scan].tables.push(table);
        }
        scan
    }

    /// The table takes over its name from its source, and from a member that had no table open.
    fn add_table(&mut self, name: &str, source: PartId) -> PartId {
        let table = self.add_to_source(Kind::Table, name, source);
        self[table].given_up = self.abandoned.get(name).cloned();
        self.source(source).tables.push(table);
        self.readers.get(name).cloned().into_iter().flatten().for_each(|reader| self.add_name(table, reader));
        for name in &self.nodes[table.0].names {
            let keeps_it = |part: &PartId| !matches!(self.nodes[part.0].kind, Kind::Source | Kind::Member);
            self.named.get_mut(name).into_iter().for_each(|parts| parts.retain(keeps_it));
        }
        table
    }

    fn add_to_source(&mut self, kind: Kind, name: &str, source: PartId) -> PartId {
        let id = self.add(kind, name, Some(source));
        self[id].source = Some(source);
        id
    }

    /// Gives up every scan of a table, now and later.
    pub(super) fn give_up_table(&mut self, source: PartId, table: PartId, rule: &str) {
        let name = self.name(table).to_owned();
        for other in self.sources[&source].tables.clone() {
            if self.name(other) == name {
                self[other].given_up.get_or_insert_with(|| rule.to_owned());
            }
        }
        self.abandoned.entry(name).or_insert_with(|| rule.to_owned());
        self.give_up_if_unused(source);
        self.drop_member(table);
    }

    fn give_up_if_unused(&mut self, source: PartId) {
        let rules: Option<Vec<_>> =
            self.sources[&source].tables.iter().map(|table| self[*table].given_up.clone()).collect();
        self[source].given_up = self[source].given_up.take().or(rules.and_then(|mut rules| rules.pop()));
    }

    /// A source is open while the query has a use for it. A replan may find a new use for one that has closed.
    pub(super) fn open_source(&mut self, source: PartId) {
        if self[source].state == State::Closed && self[QUERY].ended.is_none() {
            self.run(source);
            self.arm(source);
        }
        self.open(source);
    }

    pub(super) fn close_source(&mut self, source: PartId, complete: bool) {
        let Source { tables, mirrors, .. } = &self.sources[&source];
        if self[source].state != State::Running || tables.iter().any(|table| self[*table].ended.is_none()) {
            return;
        }
        let running = mirrors.iter().copied().filter(|mirror| self[*mirror].state == State::Running);
        for part in running.chain([source]).collect::<Vec<_>>() {
            self.rest(part, State::Closed);
            if complete {
                self.raise(Trigger::Closed, part);
            }
        }
    }

    /// Ends a source or a mirror, which unlike other parts may run again.
    pub(super) fn rest(&mut self, id: PartId, state: State) {
        (self[id].state, self[id].ended) = (state, self[id].opened.map(|_| self.now));
    }

    pub(super) fn open_tables(&self, source: PartId) -> Vec<PartId> {
        self.sources[&source].tables.iter().copied().filter(|table| self[*table].ended.is_none()).collect()
    }

    /// Which copy a part stands for: a mirror for itself, any other part of a source for the first.
    pub(super) fn copy_of(&self, id: PartId) -> Option<usize> {
        Some(self.sources[&self[id].source?].mirrors.iter().position(|mirror| *mirror == id).unwrap_or(0))
    }

    pub(super) fn source(&mut self, id: PartId) -> &mut Source {
        self.sources.get_mut(&id).expect("a part's source is on the board")
    }

    pub fn copies(&mut self, source: PartId) -> &mut Copies {
        &mut self.source(source).copies
    }

    pub fn mirror_gauge(&self, source: PartId, copy: usize) -> Arc<Gauge> {
        self[self.sources[&source].mirrors[copy]].gauge.clone()
    }

    pub fn mirror_name(&self, source: PartId, copy: usize) -> &str {
        self.name(self.sources[&source].mirrors[copy])
    }

    pub fn requested(&mut self, source: PartId, copy: usize, text: &str) {
        let name = &self.nodes[self.sources[&source].mirrors[copy].0].names[0];
        self.trace.add(self.now, Stream::Requests, || Entry::Request {
            source: name.clone(),
            text: redact(text).into(),
            worker: None,
        });
    }
}
