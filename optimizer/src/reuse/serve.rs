//! Finds the subtrees that saved results can stand for.
//!
//! A result serves a node of the same core if it has all the node's rows and enough columns to sift them by. One that
//! keys have narrowed has only some rows, and serves only where the query's joins would drop the others again.

use std::sync::Arc;

use datafusion::logical_expr::Expr;
use itertools::Itertools;
use tukwila_algebra::{Col, Rel, Scan};

use super::recipe::{Meaning, Meanings, Recipe};
use super::term::{Condition, term};
use super::{Contents, Recall};
use crate::exprs::names;
use crate::graph::{Graph, Set};
use crate::pushdown::{database_of, descend};

/// A saved result, and the node that it can stand for.
pub(super) struct Fit {
    pub contents: Arc<Contents>,
    /// The positions of the inputs that lead to the node.
    pub path: Vec<usize>,
    /// The node, as far as the result holds it already, giving the columns to be read.
    pub skipped: Rel,
    /// The node's filters that the saved rows have still to pass.
    pub residual: Vec<Expr>,
    pub output: Vec<Col>,
    pub support: Support,
}

/// The leaves whose joins make up for a result's narrowings.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Support {
    pub leaves: Set,
    /// The length of the longest chain of givers.
    pub depth: usize,
}

/// Rows of a node have no effect unless their `target` is among the values of `column` in a leaf.
#[derive(Clone)]
struct Way {
    leaf: usize,
    column: Col,
    target: Expr,
}

pub(super) struct Search<'a> {
    recall: &'a Recall,
    /// For each leaf of the graph, if there is one: its meanings, and the ways by which keys can reach it.
    leaves: Vec<(Meanings, Vec<Way>)>,
    /// The root is that of the output, so no other part of the query must agree with it.
    is_output: bool,
}

impl<'a> Search<'a> {
    pub fn in_fragment(recall: &'a Recall, root: &Rel, is_output: bool) -> Vec<Fit> {
        let (search, mut fits) = (Self { recall, leaves: vec![], is_output }, vec![]);
        search.find(root, &recall.meanings(root), root.columns(), &[], vec![], &mut fits);
        fits
    }

    /// Each with its leaf. `output` is what the joins are to give.
    pub fn in_graph(recall: &'a Recall, graph: &Graph, output: &[Col]) -> Vec<(usize, Fit)> {
        let mut leaves = graph.leaves.iter().map(|leaf| (recall.meanings(&leaf.rel), vec![])).collect_vec();
        for passage in graph.passages() {
            leaves[passage.to].1.push(Way {
                leaf: passage.from,
                column: passage.column,
                target: passage.target.expr(),
            });
        }
        let attachments = graph.leaves.iter().filter_map(|leaf| leaf.attachment.as_ref());
        let conditions = attachments
            .flat_map(|terms| terms.on.iter().flat_map(|(left, right)| [left, right]).chain(&terms.residual))
            .chain(graph.predicates.iter().map(|(predicate, _)| predicate));
        let keys = graph.classes.iter().flatten().map(|(_, column)| column);
        let used = conditions.flat_map(names).chain(keys.chain(output).map(Col::name)).collect_vec();

        let (search, mut all) = (Self { recall, leaves, is_output: false }, vec![]);
        for (at, (leaf, (meanings, ways))) in graph.leaves.iter().zip(&search.leaves).enumerate() {
            let wanted = leaf.rel.columns().into_iter().filter(|column| used.contains(&column.name())).collect();
            let mut fits = vec![];
            search.find(&leaf.rel, meanings, wanted, ways, vec![], &mut fits);
            all.extend(fits.into_iter().map(|fit| (at, fit)));
        }
        // Two narrowed results must not vouch for each other, so a leaf that has vouched takes none any more.
        all.sort_by_key(|(_, fit)| fit.support.depth);
        let mut vouching: Set = 0;
        all.retain(|(leaf, fit)| {
            let is_sound = fit.support.depth == 0 || (vouching | fit.support.leaves) >> leaf & 1 == 0;
            vouching |= if is_sound { fit.support.leaves } else { 0 };
            is_sound
        });
        all
    }

    /// Adds the topmost fits in `rel`, and says whether they leave it nothing to scan. The leaves of a graph are left
    /// until it is known which of them one database will join.
    fn find(
        &self,
        rel: &Rel,
        meanings: &Meanings,
        wanted: Vec<Col>,
        ways: &[Way],
        path: Vec<usize>,
        fits: &mut Vec<Fit>,
    ) -> bool {
        let meaning = meanings.own.as_ref().filter(|own| !own.recipe.is_entangled || self.is_output && path.is_empty());
        let is_worth_it = !matches!(rel, Rel::Stored(_)) && !rel.is_empty();
        if let Some(fit) =
            meaning.filter(|_| is_worth_it).and_then(|meaning| self.best(rel, meaning, meanings, &wanted, ways))
        {
            fits.push(Fit { path, ..fit });
            return true;
        }
        let is_one_request = database_of(rel).is_some();
        if matches!(rel, Rel::Scan(_)) || Graph::starts_at(rel) && !is_one_request {
            return false;
        }
        let (before, mut is_covered) = (fits.len(), true);
        for (at, (input, meanings)) in rel.inputs().into_iter().zip(&meanings.inputs).enumerate() {
            let below = |way: &Way| Some(Way { target: descend(rel, &way.target).get(at)?.clone()?, ..way.clone() });
            let ways = ways.iter().filter_map(below).collect_vec();
            is_covered &= self.find(input, meanings, input.columns(), &ways, [&path[..], &[at]].concat(), fits);
        }
        // A database that must be asked anyway does its joins better than they can be done on what it sends.
        if is_one_request && !is_covered {
            fits.truncate(before);
        }
        is_covered
    }

    fn best(&self, rel: &Rel, meaning: &Meaning, meanings: &Meanings, wanted: &[Col], ways: &[Way]) -> Option<Fit> {
        let past = self.recall.past.as_ref()?;
        let offers = Some(past.offers(meaning.recipe.core)).filter(|offers| !offers.is_empty())?;
        // A filter may test a column that a projection above it drops.
        let mut meaning = meaning.clone();
        let below = std::iter::successors(Some(meanings), |node| node.inputs.first()).take(chain(rel).count());
        meaning.terms.extend(below.filter_map(|node| node.own.as_ref()).flat_map(|own| own.terms.clone()));
        let fits = offers.into_iter().filter_map(|contents| {
            let fit = self.fit(&contents, rel, &meaning, wanted, ways);
            past.pass_over(&contents, fit.as_ref().err().map_or("another saved result serves better", String::as_str));
            fit.ok()
        });
        fits.min_by_key(|fit| fit.contents.rows)
    }

    fn fit(
        &self,
        contents: &Arc<Contents>,
        rel: &Rel,
        meaning: &Meaning,
        wanted: &[Col],
        ways: &[Way],
    ) -> Result<Fit, String> {
        let saved = &contents.recipe;
        if !saved.filters.iter().all(|filter| meaning.recipe.ensures(filter)) {
            return Err("its filter drops rows that the query may need".into());
        }
        let support = self.support(saved, meaning, ways).ok_or("it was narrowed by keys that the query lacks")?;

        let sifting = chain(rel).filter(|node| matches!(node, Rel::Scan(_) | Rel::Filter { .. })).collect_vec();
        let condition = |filter: &Expr| self.recall.within(meaning, |leaves| Condition::of(filter, leaves));
        let is_held = |filter: &Expr| condition(filter).is_some_and(|filter| saved.ensures(&filter));
        // The innermost first, as they would have been tested.
        let filters = sifting.into_iter().rev().flat_map(Rel::exprs);
        let residual = filters.filter(|filter| !is_held(filter)).cloned().collect_vec();
        let tests = residual.iter().filter_map(condition).collect_vec();
        let is_met = |filter| saved.ensures(filter) || tests.iter().any(|test| test.implies(filter));
        if !meaning.recipe.filters.iter().all(is_met) {
            return Err("it has rows that the query's filter drops".into());
        }

        let offered = chain(rel).flat_map(|node| match node {
            Rel::Scan(scan) => scan.reads.iter().map(|(column, _)| column.clone()).collect(),
            node => node.columns(),
        });
        let tested = residual.iter().flat_map(names).collect_vec();
        let tested = offered.filter(|column| tested.contains(&column.name())).unique().collect_vec();
        let read = wanted.iter().chain(&tested).unique().cloned().collect_vec();
        let is_saved = |column: &Col| meaning.term(column).is_some_and(|term| contents.columns.contains(&term));
        if let Some(lacking) = read.iter().find(|column| !is_saved(column)) {
            return Err(format!("it lacks the column {}", lacking.label()));
        }
        let skipped = unsifted(rel.clone(), &residual, &tested).select(&read);
        Ok(Fit { contents: Arc::clone(contents), path: vec![], skipped, residual, output: wanted.to_vec(), support })
    }

    /// Shows that each row of a node that has any effect passes the narrowings of `saved`: for each there is a leaf
    /// that it must match, and whose rows of any effect are among those of the giver.
    fn support(&self, saved: &Recipe, meaning: &Meaning, ways: &[Way]) -> Option<Support> {
        let mut support = Support::default();
        for narrowing in saved.narrowings.iter().filter(|narrowing| !meaning.recipe.narrowings.contains(narrowing)) {
            let vouches = |leaf: usize| {
                let (Meanings { own, .. }, further) = &self.leaves[leaf];
                let giver = own.as_ref().filter(|own| own.recipe.core == narrowing.giver.core)?;
                let pair = |way: &Way| {
                    self.recall.within(meaning, |leaves| term(&way.target, leaves)).zip(giver.term(&way.column))
                };
                let pairs = ways.iter().filter(|way| way.leaf == leaf).filter_map(pair).collect_vec();
                let is_it = narrowing.pairs.iter().all(|pair| pairs.contains(pair))
                    && narrowing.giver.filters.iter().all(|filter| giver.recipe.ensures(filter));
                let further = is_it.then(|| self.support(&narrowing.giver, giver, further))??;
                Some(Support { leaves: further.leaves | 1 << leaf, depth: further.depth + 1 })
            };
            let found = ways.iter().map(|way| way.leaf).unique().find_map(vouches)?;
            support = Support { leaves: support.leaves | found.leaves, depth: support.depth.max(found.depth) };
        }
        Some(support)
    }
}

/// `rel`, and what lies under its filters and projections, down to its core.
fn chain(rel: &Rel) -> impl Iterator<Item = &Rel> {
    std::iter::successors(Some(rel), |node| match node {
        Rel::Filter { input, .. } | Rel::Project { input, .. } => Some(input.as_ref()),
        _ => None,
    })
}

/// `rel` without these filters of its chain, and giving the columns that they test.
fn unsifted(rel: Rel, filters: &[Expr], tested: &[Col]) -> Rel {
    let kept = |own: Vec<Expr>| own.into_iter().filter(|filter| !filters.contains(filter)).collect();
    match rel {
        Rel::Scan(scan) => {
            let output = scan.reads.iter().map(|(column, _)| column.clone()).collect();
            Rel::Scan(Scan { filters: kept(scan.filters), output, ..scan })
        }
        Rel::Filter { input, predicates } => unsifted(*input, filters, tested).filter(kept(predicates)),
        Rel::Project { input, mut columns } => {
            let input = unsifted(*input, filters, tested);
            let is_dropped = |column: &Col| tested.contains(column) && columns.iter().all(|(own, _)| own != column);
            let dropped = input.columns().into_iter().filter(is_dropped).collect_vec();
            columns.extend(dropped.into_iter().map(|column| (column.clone(), column.expr())));
            Rel::Project { input: Box::new(input), columns }
        }
        rel => rel,
    }
}
