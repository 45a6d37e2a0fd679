//! One call of the optimizer: cuts what has not started into fragments, and gives each its rules.

use datafusion::common::Result;
use itertools::Itertools;
use tukwila_algebra::{Col, FragmentId, Join, JoinKind, KeyFilter, Namer, Reading, Rel, Side, Stored};

use crate::fragment::{Fragment, Role, reads};
use crate::graph::order::{Memo, Search, Tree};
use crate::graph::schedule::{Goals, Keys, Step, gives_keys, schedule};
use crate::graph::{Graph, Set};
use crate::knowledge::{Facts, Knowledge, Progress};
use crate::pushdown::{push_keys, push_limit, request};
use crate::reuse::Recall;
use crate::{Adaptive, early, rules};

/// An input of more rows than this streams into its join. A smaller one is worth holding for its exact size.
const STREAMING_ROWS: f64 = 300_000.0;
/// A build side of more bytes than this goes straight to its join, which would otherwise spill it a second time.
const LARGE_BUILD_BYTES: f64 = 32e6;

/// Up to so many, a replan takes a few milliseconds.
const MANY_JOINS: usize = 40;

pub struct Planner<'a> {
    pub adaptive: Adaptive,
    pub facts: &'a dyn Facts,
    /// How many are left to plan.
    pub joins: usize,
    pub kept: &'a mut SearchState,
    /// Each after its inputs.
    pub fragments: Vec<Fragment>,
}

/// What lasts from one call to the next.
#[derive(Debug, Default)]
pub struct SearchState {
    pub knowledge: Knowledge,
    pub namer: Namer,
    pub recall: Recall,
    memo: Memo,
    /// Names of parts are never reused.
    pub fragments: usize,
    pub joins: usize,
    pub scans: usize,
}

/// What is known of a subtree's place in the plan.
#[derive(Debug, Clone, Copy, Default)]
pub struct Place {
    /// Its rows go on to the client as they come.
    pub first_rows: bool,
}

impl Planner<'_> {
    /// Chooses how to compute `rel`, and leaves what cannot be pipelined with it in fragments of its own.
    pub fn plan(&mut self, mut rel: Rel, place: Place) -> Result<Rel> {
        let knowledge = &self.kept.knowledge;
        if let Rel::Scan(scan) = rel {
            return Ok(knowledge.send_scan(scan));
        }
        if knowledge.is_sendable(&rel) && knowledge.is_worth_sending(&rel) {
            return Ok(request(rel));
        }
        if Graph::starts_at(&rel) {
            return self.plan_joins(rel, place);
        }
        let pipelined = matches!(rel, Rel::Filter { .. } | Rel::Project { .. } | Rel::Limit { .. } | Rel::Union { .. });
        let rereads = matches!(&rel, Rel::Opaque(opaque) if opaque.rereads);
        for input in rel.inputs_mut() {
            *input = self.plan(input.take(), Place { first_rows: place.first_rows && pipelined })?;
            if rereads {
                *input = self.cut(input.take());
            }
        }
        if let Rel::Limit { input, skip, fetch: Some(fetch) } = &mut rel {
            push_limit(input, skip.saturating_add(*fetch));
        }
        Ok(rel)
    }

    /// Adds a fragment, with the rule that watches its size.
    pub fn add(&mut self, root: Rel, role: Role) -> &mut Fragment {
        self.kept.fragments += 1;
        let mut fragment = Fragment::new(FragmentId(self.kept.fragments), root, role);
        fragment.estimated_rows = self.kept.knowledge.expect(fragment.id, &fragment.root);
        fragment.estimated_rows = self.kept.observed_rows(&fragment).unwrap_or(fragment.estimated_rows);
        let guessed = self.kept.knowledge.result(fragment.id).estimate.guessed;
        match (role, self.adaptive) {
            (Role::Output | Role::Scalar, _) | (_, Adaptive::Off) => {}
            // Nothing can be learned from it, and a replan would only make it again.
            _ if fragment.root.nodes().filter(|node| node.inputs().is_empty()).all(Rel::is_empty) => {}
            (_, Adaptive::On) if !guessed && self.joins > MANY_JOINS => {
                fragment.rules.push(rules::replan_if_far_off(fragment.id))
            }
            (_, Adaptive::On) if !guessed => fragment.rules.push(rules::replan_if_surprised(fragment.id)),
            _ => fragment.rules.push(rules::replan_when_closed(fragment.id)),
        }
        self.fragments.push(fragment);
        self.fragments.last_mut().expect("it was just added")
    }

    /// Makes a planned relation a fragment, and returns a read of its result.
    pub fn cut(&mut self, rel: Rel) -> Rel {
        let columns = rel.columns().into_iter().map(|column| (column.clone(), column)).collect();
        Rel::Stored(Stored { fragment: self.add(rel, Role::Step).id, columns, keys: vec![] })
    }

    fn plan_joins(&mut self, rel: Rel, place: Place) -> Result<Rel> {
        let output = rel.columns();
        let mut graph = Graph::lift(rel, &mut self.kept.namer)?;
        graph.cluster(&self.kept.knowledge);
        early::drop_repeated_keys(&mut graph, &self.kept.knowledge);
        self.serve_leaves(&mut graph, &output);
        // Counting takes a pass over a result, and cannot change the plan for two that are both at hand.
        let is_settled = graph.leaves.len() <= 2 && graph.leaves.iter().all(|leaf| matches!(leaf.rel, Rel::Stored(_)));
        for passage in graph.passages().iter().filter(|_| !is_settled).unique_by(|passage| &passage.column) {
            if let Some((fragment, column)) = stored_column(&graph.leaves[passage.from].rel, passage.column.name()) {
                self.kept.knowledge.count(fragment, &column, self.facts);
            }
        }
        let goals = Goals { ships_keys: self.adaptive != Adaptive::Off, first_rows: place.first_rows };
        let steps = schedule(&graph, &self.kept.knowledge, goals);
        self.read_leaves(&mut graph, &steps, place)?;

        let knowledge = &self.kept.knowledge;
        let is_stalled = |rel: &Rel| reads(rel).any(|id| knowledge.result(id).is_held_up);
        let stalled =
            graph.leaves.iter().positions(|leaf| is_stalled(&leaf.rel)).fold(0, |set: Set, leaf| set | 1 << leaf);
        let tree = Search::new(&graph, knowledge, stalled).best(&mut self.kept.memo);
        Ok(self.join(&mut graph, tree, stalled, place).select(&output))
    }

    /// Plans each leaf with its keys, and cuts those that give keys, are fetched ahead or are worth counting.
    fn read_leaves(&mut self, graph: &mut Graph, steps: &[Step], place: Place) -> Result<()> {
        let is_pair = graph.leaves.len() <= 2;
        let mut results: Vec<Rel> = vec![];
        let mut fetches = vec![];
        for (at, step) in steps.iter().enumerate() {
            let slot = &mut graph.leaves[step.leaf].rel;
            if !step.is_given {
                let giver = |keys: &Keys| {
                    stored_column(&results[keys.step], keys.column.name()).expect("a step that gives keys is cut")
                };
                let whole = slot.take();
                let mut rel = whole.clone();
                for keys in &step.keys {
                    let (from, column) = giver(keys);
                    let filter = KeyFilter { expr: keys.target.expr(), from, column, set: None };
                    push_keys(&mut rel, &filter, &self.kept.knowledge.result(from).private);
                }
                let is_fetch =
                    rel.scans().any(|scan| matches!(scan.table.source.reading(), Reading::Query | Reading::Pages));
                let is_download = rel.scans().any(|scan| scan.table.source.link().is_some());
                let is_small = step.estimate.rows < STREAMING_ROWS;
                let is_cut = gives_keys(steps, at)
                    || (is_fetch && !(is_pair && step.estimate.rows > 10.0 * STREAMING_ROWS))
                    || (!is_pair && is_small && (is_download || !place.first_rows));
                *slot = self.plan(rel, if is_cut { Place::default() } else { place })?;
                if is_cut && !matches!(slot, Rel::Stored(Stored { keys, .. }) if keys.is_empty()) {
                    *slot = self.cut(slot.take());
                    let fragment = self.fragments.last_mut().expect("it was just cut");
                    fragment.followed = (is_fetch || is_download) && (is_pair || place.first_rows || !is_small);
                    if is_fetch && step.keys.is_empty() {
                        fetches.push((step.leaf, fragment.id));
                    }
                    if let Some(most_keys) = step.break_even.filter(|_| is_pair && self.adaptive == Adaptive::On) {
                        self.add_rival(whole, most_keys, giver(&step.keys[0]))?;
                    }
                }
            }
            results.push(slot.clone());
        }
        if self.adaptive != Adaptive::Off {
            self.watch_fetches(graph, &fetches);
        }
        Ok(())
    }

    /// Makes the keyed fetch that was just cut one half of a contingent plan, whose other half reads `whole`.
    fn add_rival(&mut self, whole: Rel, most_keys: f64, (giver, column): (FragmentId, Col)) -> Result<()> {
        let keyed = self.fragments.len() - 1;
        let given = self.kept.knowledge.result(giver);
        let is_new =
            |fragment: &Fragment| fragment.id == giver && fragment.role == Role::Step && fragment.rival.is_none();
        let planned = self.fragments.iter().position(is_new).filter(|_| given.progress == Progress::Planned);
        let Some(planned) = planned.filter(|_| matches!(self.fragments[keyed].root, Rel::Request(_))) else {
            return Ok(());
        };
        let most_rows = most_keys * given.estimate.rows / given.estimate.columns[&column].distinct;

        let root = self.plan(whole, Place::default())?;
        let keyed_id = self.fragments[keyed].id;
        let rival = self.add(root, Role::Step);
        let [with_keys, without] = rules::choose(giver, most_rows, keyed_id, rival.id);
        (rival.rival, rival.followed) = (Some(keyed_id), true);
        rival.rules.push(without);
        self.fragments[keyed].rival = Some(self.fragments[self.fragments.len() - 1].id);
        self.fragments[keyed].rules.push(with_keys);
        self.fragments[planned].rules = vec![rules::replan_if_empty(giver)];
        Ok(())
    }

    /// Gives each fetch that starts without keys the rules that replace it by a keyed one if it turns out large.
    fn watch_fetches(&mut self, graph: &Graph, fetches: &[(usize, FragmentId)]) {
        for passage in graph.passages().iter().unique_by(|passage| (passage.from, passage.to)) {
            let Some((_, fetch)) = fetches.iter().find(|(leaf, _)| *leaf == passage.to) else { continue };
            let Some((giver, _)) = stored_column(&graph.leaves[passage.from].rel, passage.column.name()) else {
                continue;
            };
            let guessed = self.kept.knowledge.result(*fetch).estimate.guessed;
            if let Some(fragment) = self.fragments.iter_mut().find(|fragment| fragment.id == *fetch) {
                fragment.rules.push(rules::refetch_if_large(
                    *fetch,
                    if guessed { 0.0 } else { fragment.estimated_rows },
                    giver,
                ));
            }
        }
    }

    fn join(&mut self, graph: &mut Graph, tree: Tree, stalled: Set, place: Place) -> Rel {
        let Some(sides) = tree.sides else { return graph.leaves[tree.set.trailing_zeros() as usize].rel.take() };
        let (sets, rows) = ([sides[0].set, sides[1].set], [sides[0].rows, sides[1].rows]);
        let [left, right] = sides.map(|side| self.join(graph, side, stalled, place));
        let (mut join, after) = graph.join((sets[0], left), (sets[1], right));
        join.estimated_rows = Some(tree.rows);
        join.build = match sets.map(|set| set & stalled != 0) {
            [true, false] => Some(Side::Right),
            [false, true] => Some(Side::Left),
            _ => self.build_side(&join, rows, place),
        };
        if let Some(side) = join.build {
            let (built, rows) = if side == Side::Left { (&mut join.left, rows[0]) } else { (&mut join.right, rows[1]) };
            let is_large = || rows * self.kept.knowledge.estimate(built).width() > LARGE_BUILD_BYTES;
            if !matches!(built, Rel::Stored(_)) && (stalled != 0 || !is_large()) {
                *built = self.cut(built.take());
            }
        }
        let joined = Rel::Join(Box::new(join)).filter(after);
        if self.adaptive == Adaptive::Materialize { self.cut(joined) } else { joined }
    }

    /// The smaller side; or neither, where what arrives first should decide.
    fn build_side(&self, join: &Join, [left_rows, right_rows]: [f64; 2], place: Place) -> Option<Side> {
        // A semi or anti join keeps only keys of a right side, but whole rows of a left one.
        let keeps_keys =
            join.residual.is_empty() && !matches!(join.kind, JoinKind::Inner | JoinKind::Left | JoinKind::Full);
        let (side, built, probed) = if left_rows * (if keeps_keys { 4.0 } else { 1.0 }) < right_rows {
            (Side::Left, &join.left, &join.right)
        } else {
            (Side::Right, &join.right, &join.left)
        };
        let knowledge = &self.kept.knowledge;
        let is_arriving = |rel: &Rel| {
            rel.scans().any(|scan| scan.table.source.link().is_some())
                || reads(rel).any(|id| knowledge.result(id).ready > 0.0)
        };
        let is_doubtful = || knowledge.estimate(built).guessed || knowledge.estimate(probed).guessed;
        (!(is_arriving(built) && (place.first_rows || is_doubtful()))).then_some(side)
    }
}

/// The fragment that `rel` merely reads, and its name for a column.
fn stored_column(rel: &Rel, name: &str) -> Option<(FragmentId, Col)> {
    let Rel::Stored(stored) = rel else { return None };
    let (_, there) = stored.columns.iter().find(|(here, _)| here.name() == name)?;
    Some((stored.fragment, there.clone()))
}
