//! What a query has read from a database, so that all of it is known to hold at one snapshot.
//!
//! Each snapshot has a version, which it shares with those that provably hold the same rows. When a query moves to a
//! new version, its finished scans are read again and compared, and the scan that was cut checks itself as it resumes.
//! If any other scan has handed on rows, the query must start again.

use std::collections::HashMap;
use std::sync::Arc;

use super::statement::Statement;
use crate::ledger::Digest;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Version(usize);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct ScanId(usize);

#[derive(Debug, Default)]
pub struct History {
    current: Version,
    last_number: usize,
    /// The scans that have handed on rows, or the news that there are no more.
    scans: HashMap<ScanId, (Version, Option<Finished>)>,
}

#[derive(Debug, Clone)]
pub struct Finished {
    pub statements: Vec<Arc<Statement>>,
    pub digest: Digest,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Objection {
    /// The query has moved on from this version.
    Outdated,
    /// Another scan's rows are not known to hold at this version.
    Mixed,
}

impl History {
    pub fn new_scan(&mut self) -> ScanId {
        self.last_number += 1;
        ScanId(self.last_number)
    }

    /// Moves to the version that a new snapshot is the same as, or else to a new one.
    pub fn move_to(&mut self, same_as: Option<Version>) -> Version {
        self.last_number += 1;
        self.current = same_as.unwrap_or(Version(self.last_number));
        self.current
    }

    /// Whether every snapshot so far has held the same rows as the first.
    pub fn is_at_first(&self) -> bool {
        self.current == Version::default()
    }

    /// The finished scans that are not known to hold at the current version.
    pub fn doubtful(&self) -> Vec<(ScanId, Finished)> {
        let older = self.scans.iter().filter(|(_, (version, _))| *version != self.current);
        older.filter_map(|(scan, (_, finished))| Some((*scan, finished.clone()?))).collect()
    }

    /// A finished scan gave the same rows at the current version.
    pub fn confirm(&mut self, scan: ScanId) {
        self.scans.entry(scan).and_modify(|(version, _)| *version = self.current);
    }

    /// Asks leave to hand on rows, or to end, for a scan whose rows so far all hold at `version`.
    pub fn admit(&mut self, scan: ScanId, version: Version, finished: Option<Finished>) -> Result<(), Objection> {
        if version != self.current {
            return Err(Objection::Outdated);
        }
        if self.scans.iter().any(|(other, (read_at, _))| *other != scan && *read_at != version) {
            return Err(Objection::Mixed);
        }
        self.scans.insert(scan, (version, finished));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_finished_scan_must_be_confirmed_before_another_goes_on() {
        let mut history = History::default();
        let (done, cut, first) = (history.new_scan(), history.new_scan(), Version::default());
        history.admit(done, first, Some(Finished { statements: vec![], digest: Digest::default() })).unwrap();
        history.admit(cut, first, None).unwrap();

        let second = history.move_to(None);
        assert_eq!(history.admit(cut, first, None), Err(Objection::Outdated));
        assert_eq!(history.admit(cut, second, None), Err(Objection::Mixed));
        assert_eq!(history.doubtful().iter().map(|(scan, _)| *scan).collect::<Vec<_>>(), [done]);
        history.confirm(done);
        assert_eq!(history.admit(cut, second, None), Ok(()));
    }

    #[test]
    fn two_cut_scans_go_on_only_at_the_same_version() {
        let mut history = History::default();
        let (a, b, first) = (history.new_scan(), history.new_scan(), Version::default());
        history.admit(a, first, None).unwrap();
        history.admit(b, first, None).unwrap();

        let same = history.move_to(Some(first));
        assert_eq!(history.admit(a, same, None), Ok(()));
        let other = history.move_to(None);
        assert_eq!(history.admit(a, other, None), Err(Objection::Mixed));
    }
}
