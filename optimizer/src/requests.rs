//! What a plan's requests to one database have to do with each other.

use datafusion::common::Result;
use foldhash::{HashMap, HashSet};
use itertools::Itertools;
use tukwila_algebra::{FragmentId, Reading, Rel, Stored};

use crate::fragment::{Fragment, Role};
use crate::planner::Planner;

impl Planner<'_> {
    /// Gives a fragment of its own to each scan that several are about to send in the same words.
    pub fn send_once(&mut self, started: &HashSet<FragmentId>) -> Result<()> {
        let is_due = |it: &Fragment| !started.contains(&it.id) && it.rival.is_none() && it.awaits().is_empty();
        let due = self.fragments.iter().filter(|fragment| is_due(fragment));
        let counts = due.flat_map(|fragment| fragment.root.nodes()).filter_map(wording).counts();
        if counts.values().all(|count| *count == 1) {
            return Ok(());
        }
        let mut sent = HashMap::default();
        for mut fragment in std::mem::take(&mut self.fragments) {
            if is_due(&fragment) {
                fragment.root.edit(&mut |node| {
                    let Some(words) = wording(node).filter(|words| counts[words] > 1) else { return Ok(()) };
                    let here = node.columns();
                    let (fragment, there) = sent.entry(words).or_insert_with(|| {
                        let shared = self.add(node.take(), Role::Shared);
                        (shared.followed, shared.rules) = (true, vec![]);
                        (shared.id, here.clone())
                    });
                    let columns = here.into_iter().zip(there.clone()).collect();
                    *node = Rel::Stored(Stored { fragment: *fragment, columns, keys: vec![] });
                    Ok(())
                })?;
            }
            self.fragments.push(fragment);
        }
        Ok(())
    }

    /// Requests to one database may share a connection, where one that is not being read would hold up the next for
    /// good. So if there are several, each that a join or the client could pause goes into a buffer.
    pub fn drain_shared_connections(&mut self, started: &HashSet<FragmentId>) {
        let requests = self.fragments.iter().flat_map(Fragment::requests).map(|request| request.table());
        let counts =
            requests.filter(|table| table.source.reading() == Reading::Query).counts_by(|table| table.source_id);
        for mut fragment in std::mem::take(&mut self.fragments) {
            if !started.contains(&fragment.id) {
                self.drain(&mut fragment.root, fragment.role == Role::Output, &|source| {
                    counts.get(&source).is_some_and(|count| *count > 1)
                });
            }
            self.fragments.push(fragment);
        }
    }

    fn drain(&mut self, rel: &mut Rel, may_pause: bool, is_shared: &dyn Fn(usize) -> bool) {
        let may_pause = match rel {
            Rel::Request(request) => {
                if may_pause && is_shared(request.table().source_id) {
                    *rel = self.cut(rel.take());
                    let fragment = self.fragments.last_mut().expect("it was just cut");
                    (fragment.followed, fragment.rules) = (true, vec![]);
                }
                return;
            }
            Rel::Join(_) | Rel::Opaque(_) => true,
            Rel::Aggregate { .. } | Rel::Sort { .. } => false,
            _ => may_pause,
        };
        rel.inputs_mut().into_iter().for_each(|input| self.drain(input, may_pause, is_shared));
    }
}

/// The table and the SQL of a request for a scan. One of unknown size is left out: it may yet be sent again with keys.
fn wording(node: &Rel) -> Option<(String, String)> {
    let Rel::Request(request) = node else { return None };
    let Rel::Scan(scan) = request.input.as_ref() else { return None };
    let table = &scan.table;
    (table.source.reading() == Reading::Query && table.description.rows.is_some())
        .then(|| (table.name.clone(), table.source.explain(&request.input)))
}
