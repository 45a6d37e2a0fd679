//! What the optimizer keeps between calls: what it expects of each fragment, and what has been observed.

use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Duration;

use datafusion::logical_expr::Expr;
use foldhash::HashMap;
use foldhash::quality::FixedState;
use tukwila_algebra::{Col, FragmentId, KeySet, Rel};

use crate::estimate::Estimate;
use crate::exprs::scalars_in;
use crate::fragment::reads;

/// What the scheduler knows of the fragments of the last plan.
pub trait Facts {
    fn progress(&self, fragment: FragmentId) -> Progress;

    /// The values of a column of a closed fragment, if they are at hand.
    fn keys(&self, fragment: FragmentId, column: &Col) -> Option<Arc<KeySet>>;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    /// Not started, or stopped so as to be planned again.
    Planned,
    Running,
    /// Running, but a rule has asked for other work to go first.
    Stalled {
        age: Duration,
    },
    Closed {
        rows: usize,
    },
}

/// Before anything has run.
pub struct NoFacts;

impl Facts for NoFacts {
    fn progress(&self, _: FragmentId) -> Progress {
        Progress::Planned
    }

    fn keys(&self, _: FragmentId, _: &Col) -> Option<Arc<KeySet>> {
        None
    }
}

#[derive(Debug, Default)]
pub struct Knowledge {
    results: HashMap<FragmentId, Expected>,
    /// Lower bounds from work that was stopped: of tables by their address, and of joins by their signature.
    pub least_rows: HashMap<usize, f64>,
    /// The rows that passed the filters of a scan in an earlier query.
    pub passed: HashMap<Vec<Expr>, f64>,
}

/// A fragment's result.
#[derive(Debug, Clone)]
pub struct Expected {
    pub estimate: Estimate,
    pub progress: Progress,
    /// Seconds of waiting on sources until it closes. Local work is left out: it takes the same cores in any order.
    pub ready: f64,
    /// It is stalled, or waits for a fragment that is.
    pub is_held_up: bool,
    /// For so many seconds a source that sends nothing is taken to be at work.
    silence: f64,
    pub signature: usize,
    /// The sources with `share_keys = false` that its values tell of.
    pub private: BTreeSet<usize>,
    /// The columns whose spread has been read off the closed result.
    counted: Vec<Col>,
}

impl Knowledge {
    pub fn result(&self, fragment: FragmentId) -> &Expected {
        &self.results[&fragment]
    }

    pub fn result_mut(&mut self, fragment: FragmentId) -> &mut Expected {
        self.results.get_mut(&fragment).expect("a fragment is noted when it is made")
    }

    /// Notes a new fragment, and returns how many rows are expected of it.
    pub fn expect(&mut self, id: FragmentId, root: &Rel) -> f64 {
        let mut estimate = self.estimate(root);
        let cost = self.cost(root, &estimate);
        let givers = root.nodes().flat_map(Rel::keys).map(|keys| keys.from).collect::<Vec<_>>();
        let is_held_up = reads(root).chain(givers.iter().copied()).any(|input| self.result(input).is_held_up);
        let ready = (givers.iter().map(|giver| self.result(*giver).ready).fold(0.0, f64::max) + cost.fetch(&[]))
            .max(cost.background);
        estimate.store(id);
        let (rows, signature, private) = (estimate.rows, self.signature(root), self.private(root));
        self.results.insert(
            id,
            Expected {
                estimate,
                progress: Progress::Planned,
                ready,
                is_held_up,
                silence: cost.silence,
                signature,
                private,
                counted: vec![],
            },
        );
        rows
    }

    /// Takes in how far a fragment has come.
    pub fn observe(&mut self, id: FragmentId, progress: Progress) {
        let Some(result) = self.results.get_mut(&id).filter(|result| result.progress != progress) else { return };
        result.progress = progress;
        result.is_held_up = matches!(progress, Progress::Stalled { age } if age.as_secs_f64() > result.silence);
        match progress {
            Progress::Planned => {}
            // A wait is expected to go on for about as long as it has lasted.
            Progress::Stalled { age } if result.is_held_up => result.ready = age.as_secs_f64(),
            // On average it is half done.
            Progress::Running | Progress::Stalled { .. } => result.ready /= 2.0,
            Progress::Closed { rows } => {
                result.estimate.correct(rows as f64);
                result.estimate.store(id);
                result.ready = 0.0;
            }
        }
    }

    /// Replaces the estimate of a join key of a closed fragment by a count.
    pub fn count(&mut self, id: FragmentId, column: &Col, facts: &dyn Facts) {
        let Some(result) = self.results.get_mut(&id) else { return };
        if !matches!(result.progress, Progress::Closed { .. }) || result.counted.contains(column) {
            return;
        }
        result.counted.push(column.clone());
        if let Some((spread, keys)) = result.estimate.columns.get_mut(column).zip(facts.keys(id, column)) {
            spread.distinct = keys.len().max(1) as f64;
            spread.domain = spread.domain.max(spread.distinct);
            result.estimate.store(id);
        }
    }

    /// Identifies the tables under `rel` however they are joined or cut: the signature of a join is the sum of its sides'.
    pub fn signature(&self, rel: &Rel) -> usize {
        let leaves = rel.nodes().map(|node| match node {
            Rel::Scan(scan) => FixedState::default().hash_one(scan.reads.first().map(|(column, _)| column)) as usize,
            Rel::Stored(stored) => self.result(stored.fragment).signature,
            _ => 0,
        });
        leaves.fold(0, usize::wrapping_add)
    }

    /// The sources with `share_keys = false` that the rows of `rel` tell of.
    pub fn private(&self, rel: &Rel) -> BTreeSet<usize> {
        let mut private: BTreeSet<usize> =
            rel.scans().filter(|scan| !scan.table.share_keys).map(|scan| scan.table.source_id).collect();
        let keys = rel.nodes().flat_map(Rel::keys).map(|keys| keys.from);
        let scalars = rel.nodes().flat_map(Rel::exprs).flat_map(scalars_in);
        for fragment in reads(rel).chain(keys).chain(scalars) {
            private.extend(&self.result(fragment).private);
        }
        private
    }
}
