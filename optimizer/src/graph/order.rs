//! Orders the joins of a graph: exactly, over its connected subsets, or greedily when there are too many.

use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::quality::FixedState;
use itertools::Itertools;

use super::{Graph, Set, equality, members};
use crate::estimate::{Estimate, combined_universe, joined_rows, matching};
use crate::knowledge::Knowledge;

/// The exact search visits up to 3^n pairs of sets, which at this size takes under a millisecond.
const MOST_LEAVES_SEARCHED: usize = 11;

/// A column is matched against so many of the equal columns that have fewer values; the rest seldom say more.
const SHARPEST_KEYS: usize = 4;

// Relative cost of a row that is put in a hash table, looked up in one, and given out.
const BUILD: f64 = 4.0;
const PROBE: f64 = 1.0;
const EMIT: f64 = 2.0;
/// For each join that has to wait for a stalled source.
const STALLED: f64 = 1e15;

#[derive(Debug)]
pub struct Tree {
    pub set: Set,
    pub rows: f64,
    pub sides: Option<Box<[Tree; 2]>>,
}

/// The best split of each set of leaves searched so far, under a key made of all that its cost depends on. A replan finds
/// here every set that its new facts do not touch.
#[derive(Debug, Default)]
pub struct Memo(HashMap<u64, Best<u64>>);

#[derive(Debug, Clone, Copy)]
struct Best<Side> {
    cost: f64,
    rows: f64,
    left: Side,
}

pub struct Search<'a> {
    graph: &'a Graph,
    knowledge: &'a Knowledge,
    stalled: Set,
    signatures: Vec<usize>,
    rows: Vec<f64>,
    neighbours: Vec<Set>,
    classes: Vec<Class>,
    /// Factors on the rows of any set that includes these leaves.
    factors: Vec<(Set, f64)>,
}

/// Its members by rising number of distinct values, each with the universe that it shares with each earlier one.
type Class = Vec<(usize, Vec<f64>)>;

impl<'a> Search<'a> {
    pub fn new(graph: &'a Graph, knowledge: &'a Knowledge, stalled: Set) -> Self {
        let mut estimates = graph.leaves.iter().map(|leaf| knowledge.estimate(&leaf.rel)).collect_vec();
        members(graph.all() & !graph.core()).for_each(|leaf| estimates[leaf].pad_with_nulls());
        let together = |set: Set| Estimate {
            rows: members(set).map(|leaf| estimates[leaf].rows).fold(1.0, f64::max),
            guessed: false,
            columns: members(set).flat_map(|leaf| estimates[leaf].columns.clone()).collect(),
        };
        let mut neighbours = vec![0; graph.leaves.len()];
        let mut connect = |set: Set| members(set).for_each(|leaf| neighbours[leaf] |= set);
        let mut rows = estimates.iter().map(|estimate| estimate.rows).collect_vec();
        let (mut classes, mut factors) = (vec![], vec![]);

        let mut pairs: HashMap<(usize, usize), Vec<f64>> = HashMap::default();
        for class in &graph.classes {
            connect(class.iter().fold(0, |set, (leaf, _)| set | 1 << leaf));
            let spreads = class.iter().map(|(leaf, column)| (*leaf, &estimates[*leaf].columns[column]));
            let spreads = spreads.sorted_by(|one, other| one.1.distinct.total_cmp(&other.1.distinct)).collect_vec();
            let mut ranked = vec![];
            for (at, (leaf, spread)) in spreads.iter().enumerate() {
                let universes = spreads[..at].iter().map(|(_, earlier)| spread.universe(earlier)).collect_vec();
                for ((earlier, _), universe) in spreads.iter().zip(&universes) {
                    pairs.entry((*leaf.min(earlier), *leaf.max(earlier))).or_default().push(*universe);
                }
                ranked.push((*leaf, universes));
            }
            classes.push(ranked);
        }
        for ((one, other), universes) in
            pairs.into_iter().filter(|(_, universes)| universes.len() > 1).sorted_by_key(|(pair, _)| *pair)
        {
            let combined = combined_universe(&universes, rows[one], rows[other]);
            factors.push((1 << one | 1 << other, universes.iter().product::<f64>() / combined));
        }
        for (predicate, set) in &graph.predicates {
            if equality(predicate).is_some() {
                connect(*set);
            }
            factors.push((*set, together(*set).selectivity(predicate)));
        }
        for leaf in 0..graph.leaves.len() {
            let Some(attachment) = &graph.leaves[leaf].attachment else { continue };
            connect(if attachment.needs == 0 { graph.all() } else { attachment.needs | 1 << leaf });
            let (matches, matched) = matching(&attachment.on, &together(attachment.needs), &estimates[leaf]);
            let both = together(attachment.needs | 1 << leaf);
            let matches =
                matches * attachment.residual.iter().map(|residual| both.selectivity(residual)).product::<f64>();
            factors.push((1 << leaf, joined_rows(&attachment.kind, 1.0, matches, matched.min(matches)) / rows[leaf]));
        }
        rows.iter_mut().for_each(|rows| *rows = rows.max(1.0));
        let signatures = graph.leaves.iter().map(|leaf| knowledge.signature(&leaf.rel)).collect();
        Self { graph, knowledge, stalled, signatures, rows, neighbours, classes, factors }
    }

    pub fn best(&self, memo: &mut Memo) -> Tree {
        (self.rows.len() <= MOST_LEAVES_SEARCHED).then(|| self.exact(memo)).flatten().unwrap_or_else(|| self.greedy())
    }

    fn rows(&self, set: Set) -> f64 {
        if set.count_ones() == 1 {
            return self.rows[set.trailing_zeros() as usize];
        }
        // In logarithms, since the product of a hundred tables overflows.
        let mut rows: f64 = members(set).map(|leaf| self.rows[leaf].ln()).sum();
        for class in &self.classes {
            for (_, universes) in class.iter().filter(|(leaf, _)| set >> leaf & 1 == 1) {
                let earlier = class.iter().zip(universes).filter(|((leaf, _), _)| set >> leaf & 1 == 1);
                rows -=
                    earlier.take(SHARPEST_KEYS).map(|(_, universe)| *universe).reduce(f64::min).map_or(0.0, f64::ln);
            }
        }
        rows += self.factors.iter().filter(|(needs, _)| needs & !set == 0).map(|(_, factor)| factor.ln()).sum::<f64>();
        let signature = members(set).map(|leaf| self.signatures[leaf]).fold(0, usize::wrapping_add);
        rows.exp().clamp(1.0, 1e30).max(self.knowledge.least_rows.get(&signature).copied().unwrap_or(0.0))
    }

    fn cost(&self, set: Set, rows: f64, left_rows: f64, right_rows: f64) -> f64 {
        let waits = if set & self.stalled != 0 { STALLED } else { 0.0 };
        BUILD * left_rows.min(right_rows) + PROBE * left_rows.max(right_rows) + EMIT * rows + waits
    }

    fn reach(&self, set: Set) -> Set {
        members(set).fold(0, |reach, leaf| reach | self.neighbours[leaf])
    }

    /// `None` if the graph needs a cross product.
    fn exact(&self, memo: &mut Memo) -> Option<Tree> {
        let size = 1 << self.rows.len();
        let (mut best, mut keys, mut reach) = (vec![None::<Best<usize>>; size], vec![0u64; size], vec![0; size]);
        let mut sets: HashMap<u64, usize> = HashMap::default();
        let leaf_keys = (0..self.rows.len()).map(|leaf| self.key(leaf)).collect_vec();
        for set in 1..size {
            let (first, rest) = (set.trailing_zeros() as usize, set & (set - 1));
            keys[set] = keys[rest].wrapping_add(leaf_keys[first]);
            reach[set] = reach[rest] | self.neighbours[first] as usize;
            if rest == 0 {
                best[set] = Some(Best { cost: 0.0, rows: self.rows[first], left: 0 });
            } else if let Some(known) = memo.0.get(&keys[set])
                && let Some(&left) = sets.get(&known.left)
                && left & !set == 0
                && self.is_split(&best, left, set ^ left)
            {
                best[set] = Some(Best { cost: known.cost, rows: known.rows, left });
            } else if members(set as Set).all(|leaf| self.neighbours[leaf] as usize & set & !(1 << leaf) != 0) {
                let mut rows = None;
                let mut left = set;
                while {
                    left = (left - 1) & set;
                    left != 0
                } {
                    let right = set ^ left;
                    let (Some(one), Some(other)) = (best[left], best[right]) else { continue };
                    if reach[left] & right != 0 && self.graph.can_join(left as Set, right as Set) {
                        let rows = *rows.get_or_insert_with(|| self.rows(set as Set));
                        let cost = one.cost + other.cost + self.cost(set as Set, rows, one.rows, other.rows);
                        if best[set].is_none_or(|best| cost < best.cost) {
                            best[set] = Some(Best { cost, rows, left });
                        }
                    }
                }
                memo.0.extend(
                    best[set].map(|Best { cost, rows, left }| (keys[set], Best { cost, rows, left: keys[left] })),
                );
            }
            sets.extend(best[set].map(|_| (keys[set], set)));
        }
        Self::tree(&best, size - 1)
    }

    fn is_split(&self, best: &[Option<Best<usize>>], left: usize, right: usize) -> bool {
        best[left].is_some() && best[right].is_some() && self.graph.can_join(left as Set, right as Set)
    }

    /// Changes whenever something is learnt about the leaf or about a join.
    fn key(&self, leaf: usize) -> u64 {
        let universes =
            self.classes.iter().flatten().filter(|(member, _)| *member == leaf).flat_map(|(_, universes)| universes);
        let facts = (
            self.signatures[leaf],
            self.rows[leaf].to_bits(),
            universes.sum::<f64>().to_bits(),
            self.stalled >> leaf & 1,
        );
        FixedState::default().hash_one((facts, self.knowledge.least_rows.len()))
    }

    fn tree(best: &[Option<Best<usize>>], set: usize) -> Option<Tree> {
        let Best { rows, left, .. } = best[set]?;
        let sides =
            if left == 0 { None } else { Some(Box::new([Self::tree(best, left)?, Self::tree(best, set ^ left)?])) };
        Some(Tree { set: set as Set, rows, sides })
    }

    /// Joins the two trees that give the fewest rows, again and again; unconnected ones only when there are no others.
    fn greedy(&self) -> Tree {
        let mut trees =
            (0..self.rows.len()).map(|leaf| Tree { set: 1 << leaf, rows: self.rows[leaf], sides: None }).collect_vec();
        let mut known: HashMap<Set, f64> = HashMap::default();
        while trees.len() > 1 {
            let reach = trees.iter().map(|tree| self.reach(tree.set)).collect_vec();
            let pairs = (0..trees.len()).array_combinations().filter_map(|[one, other]| {
                [(one, other), (other, one)]
                    .into_iter()
                    .find(|&(left, right)| self.graph.can_join(trees[left].set, trees[right].set))
            });
            let (connected, apart): (Vec<_>, Vec<_>) =
                pairs.partition(|&(left, right)| reach[left] & trees[right].set != 0);
            let costs = if connected.is_empty() { apart } else { connected }.into_iter().map(|(left, right)| {
                let set = trees[left].set | trees[right].set;
                let rows = *known.entry(set).or_insert_with(|| self.rows(set));
                (self.cost(set, rows, 0.0, 0.0), rows, left, right)
            });
            let (_, rows, left, right) = costs
                .min_by(|one, other| one.0.total_cmp(&other.0))
                .expect("the core can be joined, and then the rest");
            let later = trees.swap_remove(left.max(right));
            let earlier = trees.swap_remove(left.min(right));
            let sides = if left < right { [earlier, later] } else { [later, earlier] };
            trees.push(Tree { set: sides[0].set | sides[1].set, rows, sides: Some(Box::new(sides)) });
        }
        trees.pop().expect("a graph has a leaf")
    }
}
