//! What earlier queries have left for this one: results, which stand for subtrees, and sizes, which correct estimates.
//!
//! Both are found by [`recipe`], which is built of [`term`]s. [`serve`] matches results before the first plan is costed,
//! so a plan need not resemble the one that saved them. Each becomes a fragment that counts as closed from the start.

mod recipe;
mod serve;
mod term;

use std::fmt::Debug;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use itertools::Itertools;
pub use recipe::{Meaning, Recipe};
use serde::{Deserialize, Serialize};
use tukwila_algebra::{Col, Digest, FragmentId, Rel, Stored, Table};

use self::serve::{Fit, Search};
use crate::fragment::{Fragment, Role};
use crate::graph::{Graph, members};
use crate::knowledge::Progress;
use crate::planner::{Planner, SearchState};

/// The engine's memory, as one query sees it.
pub trait Past: Debug + Send + Sync {
    /// The same in every query that reads this table as the same user.
    fn identity(&self, table: &Table) -> Option<Digest>;

    /// Whether a filter can bring out rows that the table does not list without it, as where it replaces a default.
    fn is_steered(&self, table: &Table) -> bool;

    /// How many rows such a relation had lately.
    fn rows(&self, recipe: &Recipe) -> Option<f64>;

    /// False if there is no saved result to look for.
    fn has_results(&self) -> bool;

    /// The saved results of this core whose sources allow their use.
    fn offers(&self, core: Digest) -> Vec<Arc<Contents>>;

    /// Why an offer is not used, unless it is taken after all.
    fn pass_over(&self, offer: &Contents, reason: &str);

    /// Gets the rows of an offer ready. False if they are lost.
    fn take(&self, offer: &Contents) -> bool;
}

/// What a saved result holds.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Contents {
    pub recipe: Recipe,
    /// The term of each.
    pub columns: Vec<Digest>,
    pub rows: usize,
}

impl Contents {
    /// Shared by the results that differ only in when they were computed.
    pub fn id(&self) -> Digest {
        Digest::of((&self.recipe, &self.columns))
    }
}

/// The rows of a fragment that is not computed.
#[derive(Debug, Clone)]
pub struct Saved {
    pub contents: Arc<Contents>,
    /// What would have computed them, for showing.
    pub skipped: Rel,
}

impl Saved {
    /// A short result keeps the order that it came in, even where that means nothing: it is what was seen last time.
    pub(crate) fn is_ordered(&self) -> bool {
        self.contents.recipe.is_ordered || self.contents.rows < 50_000
    }
}

#[derive(Debug, Default)]
pub struct Recall {
    past: Option<Arc<dyn Past>>,
    /// Of the fragments of every plan so far, where they have one.
    meanings: HashMap<FragmentId, Meaning>,
    /// The fragments that may have several readers.
    shared: HashSet<FragmentId>,
    /// The roots of those, as they were before any planning, while results are looked for.
    roots: HashMap<FragmentId, Rel>,
    /// The first plan is still to be made, and there are results to look for.
    pub(crate) is_looking: bool,
    /// The fragments whose estimates are sizes that were observed.
    pub(crate) learned: HashSet<FragmentId>,
}

impl Recall {
    pub fn new(past: Option<Arc<dyn Past>>) -> Self {
        Self { is_looking: past.as_ref().is_some_and(|past| past.has_results()), past, ..Self::default() }
    }

    pub fn of_fragment(&self, fragment: FragmentId) -> Option<&Meaning> {
        self.meanings.get(&fragment)
    }

    pub fn of(&self, rel: &Rel) -> Option<Meaning> {
        self.past.as_ref().and_then(|_| self.meanings(rel).own)
    }

    /// `rel` with the fragments that it reads written out.
    fn spelled_out(&self, mut rel: Rel) -> Rel {
        match &rel {
            Rel::Stored(stored) => self.roots.get(&stored.fragment).map_or(rel, |root| self.spelled_out(root.clone())),
            _ => {
                rel.inputs_mut().into_iter().for_each(|input| *input = self.spelled_out(input.take()));
                rel
            }
        }
    }
}

impl SearchState {
    /// Notes what the fragments of an unplanned query mean, before anything that depends on estimates is done to them.
    pub fn recall(&mut self, fragments: &mut Vec<Fragment>) {
        let Some(past) = self.recall.past.clone() else { return };
        for Fragment { id, root, .. } in fragments.iter() {
            for scan in root.scans().filter(|scan| !scan.filters.is_empty()) {
                let rows = self.recall.of(&Rel::Scan(scan.clone())).and_then(|scan| past.rows(&scan.recipe));
                self.knowledge.passed.extend(rows.map(|rows| (scan.filters.clone(), rows)));
            }
            let meaning = self.recall.of(root);
            self.recall.meanings.extend(meaning.map(|meaning| (*id, meaning)));
            self.recall.shared.insert(*id);
            if self.recall.is_looking {
                self.knowledge.expect(*id, root);
                self.recall.roots.insert(*id, root.clone());
            }
        }
        self.serve(fragments);
    }

    /// Puts saved results in the place of what they can stand for outside the graphs of joins.
    pub fn serve(&mut self, fragments: &mut Vec<Fragment>) {
        let (mut needed, mut saved) = (HashSet::default(), vec![]);
        for fragment in fragments.iter_mut().rev() {
            let is_output = fragment.role == Role::Output;
            if self.recall.is_looking && (is_output || needed.contains(&fragment.id)) {
                for fit in Search::in_fragment(&self.recall, &fragment.root, is_output) {
                    saved.extend(self.stand_in(&mut fragment.root, fit));
                }
                needed.extend(fragment.inputs());
            }
        }
        fragments.splice(..0, saved);
    }

    /// Makes `rel` read the result that fits it, and returns the fragment that holds that.
    fn stand_in(
        &mut self,
        rel: &mut Rel,
        Fit { contents, path, skipped, residual, output, .. }: Fit,
    ) -> Option<Fragment> {
        let columns = skipped.columns();
        let terms = self.recall.of(&skipped)?.terms(&columns)?;
        self.recall.past.as_ref()?.take(&contents).then_some(())?;
        self.fragments += 1;
        let id = FragmentId(self.fragments);
        self.knowledge.expect(id, &skipped);
        self.knowledge.observe(id, Progress::Closed { rows: contents.rows });
        self.recall.meanings.insert(id, Meaning::new(contents.recipe.clone(), &columns, terms));

        let same = columns.iter().map(|column| (column.clone(), column.clone())).collect();
        let node = path.iter().fold(rel, |node, input| node.inputs_mut().swap_remove(*input));
        *node = Rel::Stored(Stored { fragment: id, columns: same, keys: vec![] }).filter(residual).select(&output);
        let (estimated_rows, skipped) = (contents.rows as f64, self.recall.spelled_out(skipped));
        let fragment = Fragment::new(id, Rel::empty(columns), Role::Step);
        Some(Fragment { estimated_rows, saved: Some(Saved { contents, skipped }), ..fragment })
    }

    /// Notes what a new fragment means, and returns its size if that has been observed.
    fn learn(&mut self, id: FragmentId, meaning: Option<Meaning>) -> Option<f64> {
        let meaning = self.recall.meanings.entry(id).insert_entry(meaning?).into_mut();
        let rows = self.recall.past.as_ref()?.rows(&meaning.recipe)?.max(1.0);
        let estimate = &mut self.knowledge.result_mut(id).estimate;
        estimate.correct(rows);
        estimate.store(id);
        self.recall.learned.insert(id);
        Some(rows)
    }

    /// The size that a cut had in an earlier query.
    pub fn observed_rows(&mut self, fragment: &Fragment) -> Option<f64> {
        let meaning = (fragment.role == Role::Step).then(|| self.recall.of(&fragment.root)).flatten();
        self.learn(fragment.id, meaning)
    }
}

impl Planner<'_> {
    /// Says that the fragment just added has the rows of `earlier`, which it was planned from.
    pub fn succeed(&mut self, earlier: FragmentId) {
        let Some(fragment) = self.fragments.last_mut().filter(|_| self.kept.recall.past.is_some()) else { return };
        let recall = &mut self.kept.recall;
        recall.shared.insert(fragment.id);
        let (root, meaning) = (recall.roots.get(&earlier).cloned(), recall.meanings.get(&earlier).cloned());
        recall.roots.extend(root.map(|root| (fragment.id, root)));
        fragment.estimated_rows = self.kept.learn(fragment.id, meaning).unwrap_or(fragment.estimated_rows);
    }

    /// Puts saved results in the place of leaves of a graph that is to give `output`, or of parts of them.
    pub fn serve_leaves(&mut self, graph: &mut Graph, output: &[Col]) {
        if !self.kept.recall.is_looking {
            return;
        }
        for (leaf, fit) in Search::in_graph(&self.kept.recall, graph, output) {
            // Which rows it has tells of the leaves that gave it keys.
            let givers = members(fit.support.leaves).map(|giver| &graph.leaves[giver].rel);
            let private = givers.flat_map(|giver| self.kept.knowledge.private(giver)).collect_vec();
            if let Some(fragment) = self.kept.stand_in(&mut graph.leaves[leaf].rel, fit) {
                self.kept.knowledge.result_mut(fragment.id).private.extend(private);
                self.fragments.push(fragment);
            }
        }
    }
}
