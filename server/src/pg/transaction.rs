//! A transaction block. Nothing is written, so all that one holds is settings to undo, and whether it has failed.

use super::failure::{Failure, LIMIT_EXCEEDED, Result};
use super::settings::{Changes, Settings};

const MOST_SAVEPOINTS: usize = 1000;

pub struct Transaction {
    /// If so, it takes only a rollback.
    pub has_failed: bool,
    began: Changes,
    /// The settings as a commit leaves them, which is without those of `SET LOCAL`.
    lasting: Changes,
    savepoints: Vec<Savepoint>,
}

struct Savepoint {
    name: String,
    settings: Changes,
    lasting: Changes,
}

impl Transaction {
    pub fn begin(settings: &Settings) -> Self {
        let began = settings.changes().clone();
        Self { has_failed: false, lasting: began.clone(), began, savepoints: vec![] }
    }

    /// Makes a setting outlast the transaction, as it is now.
    pub fn keep(&mut self, key: &str, settings: &Settings) -> Result {
        let (key, _) = Settings::in_own_terms(key, None)?;
        self.lasting.remove(&key);
        self.lasting.extend(settings.changes().get(&key).map(|value| (key, value.clone())));
        Ok(())
    }

    pub fn keep_all(&mut self, settings: &Settings) {
        self.lasting = settings.changes().clone();
    }

    /// Whether it was committed.
    pub fn end(self, commits: bool, settings: &mut Settings) -> Result<bool> {
        let commits = commits && !self.has_failed;
        settings.restore(Some(if commits { &self.lasting } else { &self.began })).map(|()| commits)
    }

    pub fn save(&mut self, name: &str, settings: &Settings) -> Result {
        if self.savepoints.len() >= MOST_SAVEPOINTS {
            return Err(Failure::new(
                LIMIT_EXCEEDED,
                format!("a transaction has at most {MOST_SAVEPOINTS} savepoints"),
            ));
        }
        self.savepoints.push(Savepoint {
            name: name.into(),
            settings: settings.changes().clone(),
            lasting: self.lasting.clone(),
        });
        Ok(())
    }

    pub fn release(&mut self, name: &str) -> Result {
        self.savepoints.truncate(self.find(name)?);
        Ok(())
    }

    pub fn roll_back_to(&mut self, name: &str, settings: &mut Settings) -> Result {
        let at = self.find(name)?;
        self.savepoints.truncate(at + 1);
        (self.has_failed, self.lasting) = (false, self.savepoints[at].lasting.clone());
        settings.restore(Some(&self.savepoints[at].settings))
    }

    fn find(&self, name: &str) -> Result<usize> {
        let at = self.savepoints.iter().rposition(|savepoint| savepoint.name == name);
        at.ok_or_else(|| Failure::new("3B001", format!("there is no savepoint `{name}`")))
    }
}
