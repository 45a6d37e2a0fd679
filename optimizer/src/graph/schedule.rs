//! Decides which leaves of a graph are read now, and which wait for the keys of others.
//!
//! As in a shortest-path search, the leaf that is cheapest to read next, with the best choice of keys from the leaves
//! before it, is fixed first and offers its own keys to the rest. A leaf that is fixed may come again, reduced by a later
//! one, where that sharpens the keys that it has yet to give.

use std::collections::BTreeSet;

use itertools::Itertools;
use tukwila_algebra::{Col, FragmentId, Reading, Rel};

use super::{Graph, Passage};
use crate::estimate::Estimate;
use crate::estimate::cost::{Cost, Shipment, share};
use crate::knowledge::{Knowledge, Progress};
use crate::pushdown::{key_targets, may_see};

/// Keys that keep more of the rows than this are not worth making.
const USEFUL_SHARE: f64 = 0.75;
/// So few keys cost nothing, and insure against a wrong estimate.
const FEW_KEYS: f64 = 1000.0;
/// More rows than this make a key set that takes longer to build than most scans.
const MOST_KEYS: f64 = 8e6;
/// Of the leaves that could give keys for one column, only so many are considered: a hundred would make the search cubic.
const MOST_GIVERS: usize = 6;
/// A wait that is felt before a first row.
const FELT_SECONDS: f64 = 0.5;

/// One reading of a leaf.
#[derive(Debug, Clone)]
pub struct Step {
    pub leaf: usize,
    pub keys: Vec<Keys>,
    pub estimate: Estimate,
    /// The leaf is a stored result, and this step only stands for it.
    pub is_given: bool,
    /// Above so many keys the leaf is better read whole, if it has one set and a source that does the work.
    pub break_even: Option<f64>,
    ready: f64,
    /// It waits for a stalled source, itself or through its keys.
    is_held_up: bool,
}

#[derive(Debug, Clone)]
pub struct Keys {
    /// The step that gives them.
    pub step: usize,
    pub column: Col,
    pub target: Col,
    pub is_required: bool,
    shipment: Shipment,
}

#[derive(Debug, Clone, Copy)]
pub struct Goals {
    /// Keys may be shipped where they are not required.
    pub ships_keys: bool,
    pub first_rows: bool,
}

/// Steps in order, each after those whose keys it takes. The last step of a leaf is the one to join.
pub fn schedule(graph: &Graph, knowledge: &Knowledge, goals: Goals) -> Vec<Step> {
    let mut scheduler = Scheduler::new(graph, knowledge, goals);
    scheduler.run(false);
    scheduler.reconsider();
    scheduler.run(true);
    scheduler.retain(|steps, at| {
        steps[at].is_given || gives_keys(steps, at) || !steps[..at].iter().any(|step| step.leaf == steps[at].leaf)
    });
    scheduler.steps
}

pub fn gives_keys(steps: &[Step], at: usize) -> bool {
    steps.iter().flat_map(|step| &step.keys).any(|keys| keys.step == at)
}

struct Scheduler {
    inputs: Vec<Input>,
    steps: Vec<Step>,
    goals: Goals,
}

struct Input {
    estimate: Estimate,
    cost: Cost,
    entries: Vec<Entry>,
    is_closed: bool,
}

/// A passage into a leaf, and what keys meet there.
struct Entry {
    passage: Passage,
    indexed: bool,
    required: bool,
}

struct Choice {
    score: f64,
    ready: f64,
    keys: Vec<Keys>,
}

impl Scheduler {
    fn new(graph: &Graph, knowledge: &Knowledge, goals: Goals) -> Self {
        let private: Vec<BTreeSet<usize>> = graph.leaves.iter().map(|leaf| knowledge.private(&leaf.rel)).collect();
        // Keys travel on, so what one leaf may not tell a source, no leaf of its graph may.
        let private = private.into_iter().flatten().collect();
        let mut passages = graph.passages().into_iter().into_group_map_by(|passage| passage.to);
        let estimates = graph.leaves.iter().map(|leaf| knowledge.estimate(&leaf.rel)).collect_vec();
        let (mut inputs, mut steps) = (vec![], vec![]);
        for (leaf, rel) in graph.leaves.iter().map(|leaf| &leaf.rel).enumerate() {
            let entry = |passage: Passage| {
                let mut targets = key_targets(rel, &passage.target.expr());
                targets.retain(|target| target.is_none_or(|(table, _)| may_see(table, &private)));
                let indexed = targets
                    .iter()
                    .flatten()
                    .any(|(table, column)| column.indexed && table.source.reading() != Reading::Whole);
                let required = targets.iter().flatten().any(|(_, column)| column.required);
                (!targets.is_empty()).then_some(Entry { passage, indexed: indexed || required, required })
            };
            let mut incoming = passages.remove(&leaf).unwrap_or_default();
            incoming.sort_by(|one, other| estimates[one.from].rows.total_cmp(&estimates[other.from].rows));
            let by_target = incoming.into_iter().into_group_map_by(|passage| passage.target.name().to_owned());
            let smallest = by_target
                .into_iter()
                .sorted_by(|one, other| one.0.cmp(&other.0))
                .flat_map(|(_, passages)| passages.into_iter().take(MOST_GIVERS));
            let entries = smallest.filter_map(entry).collect();
            let estimate = estimates[leaf].clone();
            let cost = knowledge.cost(rel, &estimate);
            let mut is_closed = false;
            if let Rel::Stored(stored) = rel
                && stored.keys.is_empty()
            {
                is_closed = matches!(knowledge.result(stored.fragment).progress, Progress::Closed { .. });
                steps.push(Step {
                    leaf,
                    keys: vec![],
                    estimate: estimate.clone(),
                    is_given: true,
                    break_even: None,
                    ready: cost.background,
                    is_held_up: knowledge.result(stored.fragment).is_held_up,
                });
            }
            inputs.push(Input { estimate, cost, entries, is_closed });
        }
        Self { inputs, steps, goals }
    }

    fn latest(&self, leaf: usize) -> Option<&Step> {
        self.steps.iter().rfind(|step| step.leaf == leaf)
    }

    /// Adds steps until every leaf has one. A `patient` leaf loses nothing by waiting.
    fn run(&mut self, patient: bool) {
        let mut choices: Vec<Option<Option<Choice>>> = self.inputs.iter().map(|_| None).collect();
        loop {
            let is_read = (0..self.inputs.len()).map(|leaf| self.latest(leaf).is_some()).collect_vec();
            if is_read.iter().all(|read| *read) {
                return;
            }
            for (leaf, choice) in choices.iter_mut().enumerate().filter(|(_, choice)| choice.is_none()) {
                *choice = Some(if is_read[leaf] {
                    self.reduction(leaf, &is_read)
                } else {
                    Some(self.reading(leaf, patient))
                });
            }
            let scores =
                choices.iter().enumerate().filter_map(|(leaf, choice)| Some((leaf, choice.as_ref()?.as_ref()?.score)));
            let (leaf, _) = scores.min_by(|one, other| one.1.total_cmp(&other.1)).expect("an unread leaf has a choice");
            self.add(leaf, choices[leaf].take().flatten().expect("it was the best"));
            for (input, choice) in self.inputs.iter().zip(&mut choices) {
                choice.take_if(|_| input.entries.iter().any(|entry| entry.passage.from == leaf));
            }
        }
    }

    /// Takes back the leaves that are read here and give no keys: nothing waits for them, so they can wait for all keys.
    fn reconsider(&mut self) {
        let is_remote = self.inputs.iter().map(|input| input.cost.is_remote()).collect_vec();
        self.retain(|steps, at| steps[at].is_given || is_remote[steps[at].leaf] || gives_keys(steps, at));
    }

    fn retain(&mut self, keep: impl Fn(&[Step], usize) -> bool) {
        for at in (0..self.steps.len()).rev() {
            if !keep(&self.steps, at) {
                self.steps.remove(at);
                self.steps
                    .iter_mut()
                    .flat_map(|step| &mut step.keys)
                    .filter(|keys| keys.step > at)
                    .for_each(|keys| keys.step -= 1);
            }
        }
    }

    fn add(&mut self, leaf: usize, Choice { ready, keys, .. }: Choice) {
        let (input, earlier) = (&self.inputs[leaf], self.latest(leaf));
        let break_even = match &keys[..] {
            [only] if earlier.is_none() && input.cost.is_remote() && !only.is_required => {
                Some(break_even(&input.cost, only.shipment))
            }
            _ => None,
        };
        let mut estimate = earlier.map_or(&input.estimate, |step| &step.estimate).clone();
        for keys in &keys {
            estimate.reduce(keys.target.name(), &self.steps[keys.step].estimate.columns[&keys.column]);
        }
        // It has no fragment yet; any number that no fragment has will do.
        estimate.store(FragmentId(usize::MAX - leaf - self.inputs.len() * self.steps.len()));
        let is_held_up =
            earlier.into_iter().chain(keys.iter().map(|keys| &self.steps[keys.step])).any(|it| it.is_held_up);
        self.steps.push(Step { leaf, keys, estimate, is_given: false, break_even, ready, is_held_up });
    }

    /// The keys on offer for `leaf`, whose rows are now estimated as `estimate`, the sharpest first.
    fn offers(&self, leaf: usize, estimate: &Estimate) -> Vec<Keys> {
        let mut offers = vec![];
        for entry in self.inputs[leaf].entries.iter().filter(|entry| self.goals.ships_keys || entry.required) {
            let Passage { from, column, target, .. } = &entry.passage;
            for (at, step) in self.steps.iter().enumerate().filter(|(_, step)| step.leaf == *from) {
                let values = &step.estimate.columns[column];
                if !entry.required && estimate.columns[target].is_within(values) {
                    continue;
                }
                let shipment = Shipment {
                    keys: values.distinct,
                    share: estimate.columns[target].share_among(values),
                    indexed: entry.indexed,
                };
                let is_insurance = self.inputs[*from].is_closed && values.distinct <= FEW_KEYS && estimate.guessed;
                if entry.required || is_insurance || (shipment.share < USEFUL_SHARE && step.estimate.rows < MOST_KEYS) {
                    offers.push(Keys {
                        step: at,
                        column: column.clone(),
                        target: target.clone(),
                        is_required: entry.required,
                        shipment,
                    });
                }
            }
        }
        offers.sort_by(|one, other| one.shipment.share.total_cmp(&other.shipment.share));
        offers
    }

    /// The best way to read `leaf` for the first time.
    fn reading(&self, leaf: usize, patient: bool) -> Choice {
        let Input { estimate, cost, entries, .. } = &self.inputs[leaf];
        let offers = self.offers(leaf, estimate);
        let choice = |keys: Vec<Keys>| {
            let start = keys.iter().map(|keys| self.steps[keys.step].ready).fold(0.0, f64::max);
            let shipments = keys.iter().map(|keys| keys.shipment).collect_vec();
            let fetch = cost.fetch(&shipments);
            let delay = match (patient, self.goals.first_rows) {
                (true, true) if start > FELT_SECONDS => start,
                // The leaf could be joined during the stall.
                (true, _) if keys.iter().any(|keys| self.steps[keys.step].is_held_up) => start,
                (true, _) => 0.0,
                (false, _) => start.max(cost.background),
            };
            let lacks = |entry: &Entry| entry.required && !keys.iter().any(|keys| keys.target == entry.passage.target);
            // A fetch counts twice: it delays this leaf, and takes the link and the source from others.
            let score =
                if entries.iter().any(lacks) { f64::MAX } else { delay + 2.0 * fetch + cost.local * share(&shipments) };
            Choice { score, ready: (start + fetch).max(cost.background), keys }
        };
        let deadlines = offers.iter().map(|keys| self.steps[keys.step].ready).sorted_by(f64::total_cmp).dedup();
        let by = |deadline: f64| {
            let mut taken: Vec<Keys> = vec![];
            for offer in offers.iter().filter(|keys| self.steps[keys.step].ready <= deadline) {
                let mut shipments = taken.iter().map(|keys| keys.shipment).collect_vec();
                let without = cost.fetch(&shipments);
                shipments.push(offer.shipment);
                let pays = offer.is_required || offer.shipment.keys <= FEW_KEYS || cost.fetch(&shipments) <= without;
                if pays && !taken.iter().any(|keys| keys.target == offer.target) {
                    taken.push(offer.clone());
                }
            }
            choice(taken)
        };
        let best = deadlines.map(by).min_by(|one, other| one.score.total_cmp(&other.score));
        let alone = choice(vec![]);
        best.filter(|best| best.score <= alone.score * 1.001 + 0.002).unwrap_or(alone)
    }

    /// A reduction of a leaf that has been read, if it would sharpen the keys of a column that some unread leaf takes.
    fn reduction(&self, leaf: usize, is_read: &[bool]) -> Option<Choice> {
        let step = self.latest(leaf).filter(|_| self.goals.ships_keys)?;
        let unread = self.inputs.iter().zip(is_read).filter(|(_, read)| !**read);
        let wanted = unread
            .flat_map(|(input, _)| &input.entries)
            .filter(|entry| entry.passage.from == leaf)
            .map(|entry| &entry.passage.column)
            .collect_vec();
        let mut keys = self.offers(leaf, &step.estimate);
        keys.retain(|keys| !self.steps[keys.step].is_held_up);
        keys.retain(|keys| keys.shipment.share < 0.5 && wanted.iter().any(|column| **column != keys.target));
        let best = keys.into_iter().next().filter(|_| step.estimate.rows > 2.0)?;
        let ready = step.ready.max(self.steps[best.step].ready);
        Some(Choice { score: ready + self.inputs[leaf].cost.local * best.shipment.share, ready, keys: vec![best] })
    }
}

/// The number of keys, each as selective as these, at which a keyed fetch takes as long as a whole one.
fn break_even(cost: &Cost, keys: Shipment) -> f64 {
    let times = |factor: f64| Shipment { keys: keys.keys * factor, share: (keys.share * factor).min(1.0), ..keys };
    let factors = std::iter::successors(Some(1.0), |factor| Some(factor * 1.25)).take(100);
    keys.keys * factors.take_while(|factor| cost.fetch(&[times(*factor)]) < cost.fetch(&[])).last().unwrap_or(1.0)
}
