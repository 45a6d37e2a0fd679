//! What going on without the rest of a table would do to the answer.

use foldhash::HashMap;
use tukwila_algebra::{FragmentId, JoinKind, Rel};

use crate::exprs::scalars_in;
use crate::fragment::Fragment;

/// From the least harm to the most.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exposure {
    RowsMissing,
    WrongValues,
    InventedRows,
}

/// By table name: the worst over all its uses.
pub fn exposures(fragments: &[Fragment]) -> HashMap<String, Exposure> {
    let mut walk = Walk::default();
    for fragment in fragments.iter().rev() {
        walk.visit(&fragment.root, walk.fragments.get(&fragment.id).copied().unwrap_or(Exposure::RowsMissing));
    }
    walk.tables
}

#[derive(Default)]
struct Walk {
    tables: HashMap<String, Exposure>,
    fragments: HashMap<FragmentId, Exposure>,
}

impl Walk {
    fn visit(&mut self, rel: &Rel, above: Exposure) {
        use Exposure::*;
        let raise = |known: &mut Exposure, to: Exposure| *known = to.max(*known);
        for scalar in rel.exprs().into_iter().flat_map(scalars_in) {
            raise(self.fragments.entry(scalar).or_insert(WrongValues), above);
        }
        let (left, right) = match rel {
            Rel::Scan(scan) => return raise(self.tables.entry(scan.table.name.clone()).or_insert(above), above),
            Rel::Stored(stored) => return raise(self.fragments.entry(stored.fragment).or_insert(above), above),
            Rel::Join(join) => match join.kind {
                JoinKind::Inner | JoinKind::Semi => (RowsMissing, RowsMissing),
                JoinKind::Full => (InventedRows, InventedRows),
                JoinKind::Left | JoinKind::Anti | JoinKind::NotIn | JoinKind::Mark(_) => (RowsMissing, InventedRows),
            },
            Rel::Aggregate { aggregates, .. } if !aggregates.is_empty() => (WrongValues, WrongValues),
            Rel::Limit { input, .. } if input.nodes().any(|node| matches!(node, Rel::Sort { .. })) => {
                (WrongValues, WrongValues)
            }
            Rel::Sort { fetch: Some(_), .. } => (WrongValues, WrongValues),
            // The joins inside a recursive query are hidden, and any of them may be an anti join.
            Rel::Opaque(opaque) if opaque.rereads => (InventedRows, InventedRows),
            Rel::Opaque(_) => (WrongValues, WrongValues),
            _ => (RowsMissing, RowsMissing),
        };
        for (at, input) in rel.inputs().into_iter().enumerate() {
            self.visit(input, above.max(if at == 0 { left } else { right }));
        }
    }
}
