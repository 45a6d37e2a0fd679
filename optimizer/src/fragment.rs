//! A pipelined tree of operators that ends at a materialization point.

use tukwila_algebra::{FragmentId, Rel, Request, Side};

use crate::exprs::scalars_in;
use crate::knowledge::Progress;
use crate::reuse::Saved;

#[derive(Debug, Clone)]
pub struct Fragment {
    pub id: FragmentId,
    pub root: Rel,
    pub role: Role,
    pub estimated_rows: f64,
    /// Its readers may follow it while it fills, rather than wait for its size.
    pub followed: bool,
    /// The other half of a contingent plan. Neither starts until a rule activates one.
    pub rival: Option<FragmentId>,
    /// It had a rival, and a rule chose it.
    pub was_chosen: bool,
    /// It comes after a fragment whose size is a guess, so it will be planned again before it runs.
    pub provisional: bool,
    /// In the rule language. They end with the fragment.
    pub rules: Vec<String>,
    /// Its rows are these, and its root only names their columns.
    pub saved: Option<Saved>,
    pub(crate) wager: Option<Wager>,
}

/// The fragment has only some of the rows that it stands for. They will do if there are enough of them.
#[derive(Debug, Clone)]
pub(crate) struct Wager {
    pub least_rows: usize,
    /// All the rows, not planned.
    pub otherwise: Rel,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// It streams to the client.
    Output,
    /// A subplan with several readers.
    Shared,
    /// A scalar subquery.
    Scalar,
    /// A cut that the optimizer chose. It has one reader, and a replan may undo it.
    Step,
}

impl Fragment {
    pub(crate) fn new(id: FragmentId, root: Rel, role: Role) -> Self {
        Self {
            id,
            root,
            role,
            estimated_rows: 1.0,
            followed: false,
            rival: None,
            was_chosen: false,
            provisional: false,
            rules: vec![],
            saved: None,
            wager: None,
        }
    }

    /// The fragments whose rows it reads.
    pub fn reads(&self) -> impl Iterator<Item = FragmentId> {
        reads(&self.root)
    }

    /// The fragments that must have closed, even if they can be followed: they give it keys, values or a hash table.
    pub fn awaits(&self) -> Vec<FragmentId> {
        let mut awaited = vec![];
        for node in self.root.nodes() {
            awaited.extend(node.keys().iter().map(|keys| keys.from));
            awaited.extend(node.exprs().into_iter().flat_map(scalars_in));
            match node {
                Rel::Join(join) if join.build == Some(Side::Left) => awaited.extend(reads(&join.left)),
                Rel::Join(join) if join.build == Some(Side::Right) => awaited.extend(reads(&join.right)),
                Rel::Opaque(opaque) if opaque.rereads => awaited.extend(reads(node)),
                _ => {}
            }
        }
        awaited
    }

    /// Every fragment that it cannot do without.
    pub fn inputs(&self) -> impl Iterator<Item = FragmentId> {
        self.reads().chain(self.awaits())
    }

    pub fn requests(&self) -> impl Iterator<Item = &Request> {
        self.root.nodes().filter_map(|node| if let Rel::Request(request) = node { Some(request) } else { None })
    }

    /// Whether it is a wager that has closed with too few rows.
    pub(crate) fn is_lost(&self, progress: Progress) -> bool {
        matches!((&self.wager, progress), (Some(wager), Progress::Closed { rows }) if rows < wager.least_rows)
    }

    /// Whether the order of its rows means something.
    pub fn is_ordered(&self) -> bool {
        let mut node = &self.root;
        while let Rel::Project { input, .. }
        | Rel::Filter { input, .. }
        | Rel::Limit { input, .. }
        | Rel::Request(Request { input, .. }) = node
        {
            node = input;
        }
        matches!(node, Rel::Sort { .. }) || self.saved.as_ref().is_some_and(Saved::is_ordered)
    }
}

/// The name of the `n`th fragment of a query that has no plan yet. Plans number theirs from one, and never meet these.
pub(crate) fn unplanned(n: usize) -> FragmentId {
    FragmentId(u32::MAX as usize + n)
}

pub(crate) fn reads(rel: &Rel) -> impl Iterator<Item = FragmentId> {
    rel.nodes().filter_map(|node| if let Rel::Stored(stored) = node { Some(stored.fragment) } else { None })
}
