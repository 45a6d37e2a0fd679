//! Keeps requests that share a connection from holding each other up.

use foldhash::HashSet;
use itertools::Itertools;
use tukwila_algebra::{FragmentId, Reading, Rel};

use crate::fragment::{Fragment, Role};
use crate::planner::Planner;

impl Planner<'_> {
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
