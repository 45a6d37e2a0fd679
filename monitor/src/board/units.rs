//! The life of a unit of work: it begins, asks for its next move whenever something has changed, and ends. Its faults
//! become events here.

use std::time::Duration;

use tukwila_rules::{PartId, Trigger};

use super::copies::{ATTEMPTS, Manner, Move, Try};
use super::sources::Source;
use super::{Board, QUERY};
use crate::{Fault, FaultKind, State};

/// The longest pause that a source may ask for. It covers quotas by the minute; nobody waits for one by the hour.
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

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
