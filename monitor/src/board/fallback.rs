//! Decides when a table that has a fallback is down. The query is then recast, as for a change of members.

use std::time::Duration;

use tukwila_rules::{PartId, Trigger};

use super::Board;
use crate::Kind;

/// A table that has a fallback.
pub(super) struct Guard {
    name: String,
    after: Option<Duration>,
    /// Why it counts as down.
    down: Option<String>,
}

impl Board {
    /// Why a table counts as down, if it does. From the first call on it is watched for that.
    pub fn guard(&mut self, name: &str, after: Option<Duration>) -> Option<String> {
        if let Some(guard) = self.guards.iter().find(|guard| guard.name == name) {
            return guard.down.clone();
        }
        self.guards.push(Guard { name: name.to_owned(), after, down: None });
        None
    }

    /// A table's source has failed it for good. Other members may stand for it, or else a fallback.
    pub(super) fn lose_table(&mut self, table: PartId, cause: &str) {
        if self.given_up(table).is_none() && !self.drop_member(table) {
            self.fall_back(table, cause, |_| true);
        }
    }

    /// The silences after which this part counts as down.
    pub(super) fn patience(&self, id: PartId) -> impl Iterator<Item = Trigger> {
        let guards = self.guards.iter().filter(move |guard| self.is_table_of(id, &guard.name));
        guards.filter_map(|guard| guard.after.map(Trigger::Timeout))
    }

    /// A part has sent nothing for this long. That is not down if it is a database that is seen to be busy.
    pub(super) fn fall_silent(&mut self, id: PartId, silence: Duration) {
        let Some(source) = self[id].source.filter(|_| self[id].kind == Kind::Table) else { return };
        let (link, mirrors) = (&self[source].gauge, &self.sources[&source].mirrors);
        let lately = link.heard_at().max(self.now.saturating_sub(silence * 3 / 4));
        if self.given_up(id).is_none() && mirrors.iter().all(|mirror| self[*mirror].gauge.heard_at() <= lately) {
            self.fall_back(id, &format!("silent for {silence:?}"), |guard| guard.after == Some(silence));
        }
    }

    /// The innermost table, which was guarded last, falls back first.
    fn fall_back(&mut self, table: PartId, cause: &str, applies: impl Fn(&Guard) -> bool) {
        let is_due = |guard: &Guard| guard.down.is_none() && self.is_table_of(table, &guard.name) && applies(guard);
        if let Some(at) = self.guards.iter().rposition(is_due) {
            self.guards[at].down = Some(cause.to_owned());
            (self.recast, self.decided) = (true, true);
        }
    }
}
