//! A source's parts, and what becomes of the units of work that its wrapper runs.

use std::sync::Arc;
use std::time::Duration;

use tukwila_rules::{PartId, Trigger};

use super::copies::{ATTEMPTS, Copies, Manner, Move, Try};
use super::{Board, QUERY};
use crate::gauge::{Gauge, Load};
use crate::trace::Stream;
use crate::{Entry, Fault, FaultKind, Kind, Policy, State};

/// The longest pause that a source may ask for. It covers quotas by the minute; nobody waits for one by the hour.
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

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
    scanned: bool,
    /// Set once no copy is left.
    ruin: Option<Fault>,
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
        self.trace.add(self.now, Stream::Requests, || Entry::Request { source: name.clone(), text: text.to_owned() });
    }
}

/// The life of a unit: it begins, asks for its next move whenever something has changed, and ends.
impl Board {
    pub fn begin_unit(&mut self, source: PartId) {
        self.open_source(source);
        let now = self.now;
        self.source(source).load.add(now);
    }

    pub fn end_unit(&mut self, source: PartId, tries: &[Try]) {
        tries.iter().for_each(|attempt| self.release(source, attempt));
        let (now, gauge) = (self.now, self[source].gauge.clone());
        self.source(source).load.remove(&gauge, now);
    }

    pub fn release(&mut self, source: PartId, attempt: &Try) {
        let now = self.now;
        self.copies(source).release(attempt, now);
    }

    pub fn next_move(&mut self, source: PartId, tries: &[Try], manner: Manner) -> Result<Move, Fault> {
        loop {
            self.may_go_on(source)?;
            let now = self.now;
            let Some(next) = self.copies(source).next_move(tries, manner, now) else {
                self.lose_source(source);
                continue;
            };
            let Move::Start(copy) = next else { return Ok(next) };
            let mirror = self.sources[&source].mirrors[copy];
            if self[mirror].state == State::Running {
                if !tries.is_empty() {
                    self.note("hedged", mirror, format!("beside {}", self.mirror_name(source, tries[0].copy)));
                }
                return Ok(next);
            }
            // The rules that hear of this may have other plans for the copy, so the move is chosen anew.
            let first = self[mirror].opened.is_none();
            self.run(mirror);
            if first {
                self.raise(Trigger::Opened, mirror);
            }
            self.arm(mirror);
        }
    }

    pub fn succeeded(&mut self, source: PartId, attempt: &Try) {
        let now = self.now;
        self.source(source).troubled = None;
        self.copies(source).succeed(attempt, now);
        self[source].gauge.hear(now);
    }

    /// `Ok` if the unit is to go on.
    pub fn failed(&mut self, source: PartId, attempt: &Try, mut fault: Fault) -> Result<(), Fault> {
        let (now, copy) = (self.now, attempt.copy);
        let mirror = self.sources[&source].mirrors[copy];
        let echo = self.copies(source).is_echo(attempt);
        match fault.kind {
            FaultKind::GivenUp | FaultKind::Stopped => return Err(fault),
            FaultKind::Throttled(pause) if pause > LONGEST_PAUSE => {
                fault = Fault::permanent(format!("{fault}; it asks for a pause of {}s", pause.as_secs()));
            }
            FaultKind::Throttled(_) if !echo && self.copies(source).attempts(copy) >= ATTEMPTS => {
                fault = Fault::permanent(format!("{fault}, {ATTEMPTS} times in a row"));
            }
            FaultKind::Throttled(pause) => {
                let until = self.copies(source).throttle(attempt, pause, now);
                self[source].gauge.note_wait(now..until);
                self.note("throttled", mirror, format!("{fault}; pausing for {:.1?}", until - now));
                return Ok(());
            }
            FaultKind::Transient if echo => return Ok(()),
            FaultKind::Transient | FaultKind::Permanent => {}
        }
        if !self.copies(source).fail(copy) {
            return Ok(());
        }
        let permanent = fault.kind == FaultKind::Permanent;
        self[mirror].failure = Some(fault);
        self.source(source).troubled = Some(copy);
        self.rest(mirror, State::Failed);
        self.decided = true;
        self.raise(Trigger::Error, mirror);
        if self.copies(source).is_active(copy) {
            self.run(mirror);
            self.arm(mirror);
        } else if permanent && !self.copies(source).has_active() {
            return self.refuse_unit(source, copy);
        }
        Ok(())
    }

    /// The last copy will not do one unit. That ends the unit, but the copy may well do others.
    fn refuse_unit(&mut self, source: PartId, copy: usize) -> Result<(), Fault> {
        let fault = self.obituary(source);
        // Which of several tables the unit read is not known here; its scan will fail and raise the error.
        let Source { tables, scanned, .. } = &self.sources[&source];
        let all_tables = !scanned || tables.iter().all(|table| self.name(*table) == self.name(tables[0]));
        let tables = if all_tables { self.open_tables(source) } else { vec![] };
        self.raise_error(source, &tables, &fault);
        if self.copies(source).has_active() {
            return Ok(());
        }
        tables.into_iter().for_each(|table| self.lose_table(table, &fault.cause));
        self.copies(source).revive(copy);
        let mirror = self.sources[&source].mirrors[copy];
        self.run(mirror);
        self.arm(mirror);
        self.may_go_on(source).and(Err(fault))
    }

    /// No copy is active. Unless a rule on the source's error finds one, that is the end of it.
    fn lose_source(&mut self, source: PartId) {
        let fault = self.obituary(source);
        let tables = self.open_tables(source);
        self.raise_error(source, &tables, &fault);
        if !self.copies(source).has_active() || self.copies(source).lost_too_often() {
            tables.into_iter().for_each(|table| self.lose_table(table, &fault.cause));
            self.source(source).ruin = Some(fault);
            self.rest(source, State::Failed);
            self.decided = true;
        }
    }

    pub(super) fn open_tables(&self, source: PartId) -> Vec<PartId> {
        self.sources[&source].tables.iter().copied().filter(|table| self[*table].ended.is_none()).collect()
    }

    fn raise_error(&mut self, source: PartId, tables: &[PartId], fault: &Fault) {
        for &part in [source].iter().chain(tables) {
            self[part].failure = Some(fault.clone());
            let before = std::mem::replace(&mut self[part].state, State::Failed);
            self.raise(Trigger::Error, part);
            self[part].state = before;
        }
    }

    /// One message that says what became of each copy.
    fn obituary(&self, source: PartId) -> Fault {
        let Source { mirrors, copies, troubled, .. } = &self.sources[&source];
        let cause = |(copy, mirror): (usize, &PartId)| {
            let fault = self[*mirror].failure.as_ref()?;
            Some(match copies.attempts(copy) {
                attempts @ 2.. if fault.kind == FaultKind::Transient => {
                    format!("{}: {fault} ({attempts} attempts)", self.name(*mirror))
                }
                _ => format!("{}: {fault}", self.name(*mirror)),
            })
        };
        let causes: Vec<_> = mirrors.iter().enumerate().filter_map(cause).collect();
        let last = troubled.and_then(|copy| self[mirrors[copy]].failure.as_ref());
        Fault::new(causes.join("; "), last.map_or(FaultKind::Permanent, |fault| fault.kind))
    }

    pub fn may_go_on(&self, source: PartId) -> Result<(), Fault> {
        if let Some(fault) = &self.fault {
            return Err(fault.clone());
        }
        if self[QUERY].ended.is_some() {
            return Err(Fault::new("the query has ended", FaultKind::Stopped));
        }
        if let Some(rule) = &self[source].given_up {
            return Err(Fault::new(format!("rule {rule} gave up {}", self.name(source)), FaultKind::GivenUp));
        }
        self.sources[&source].ruin.clone().map_or(Ok(()), Err)
    }
}
