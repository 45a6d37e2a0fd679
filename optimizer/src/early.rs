//! Shrinks a database's reply before it is joined or united with rows from elsewhere: by aggregating it in part, by
//! keeping its top rows, and by dropping repeated keys. Any input is aggregated in part if its joins would multiply it.

use datafusion::common::Result;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::{Expr, Operator, SortExpr};
use itertools::Itertools;
use tukwila_algebra::{Col, JoinKind, Namer, Rel};

use crate::exprs::{inline, names, replace_columns};
use crate::graph::Graph;
use crate::knowledge::Knowledge;
use crate::prune::narrowed;
use crate::split::{Definitions, Split};

/// Grouping costs a database about as much as sending, so it must at least halve the rows.
const WORTHWHILE_SHARE: f64 = 0.5;
/// Here, grouping a row costs about as much as giving out this many from a join.
const WORTHWHILE_GROWTH: f64 = 5.0;
/// So many are joined in a few milliseconds.
const FEW_ROWS: f64 = 1e6;

pub struct Early<'a> {
    pub knowledge: &'a Knowledge,
    pub namer: &'a mut Namer,
}

impl Early<'_> {
    /// Rewrites `rel` once, before its first plan.
    pub fn rewrite(&mut self, rel: &mut Rel) -> Result<()> {
        if self.knowledge.is_sendable(rel) {
            return Ok(());
        }
        match rel {
            Rel::Aggregate { .. } => {
                if let Some(split) = self.split_aggregate(rel.clone())? {
                    *rel = split;
                }
            }
            Rel::Sort { input, order, fetch: Some(fetch) } => self.top_of_each(input, order, *fetch),
            _ => {}
        }
        rel.inputs_mut().into_iter().try_for_each(|input| self.rewrite(input))
    }

    fn top_of_each(&self, rel: &mut Rel, order: &[SortExpr], fetch: usize) {
        let Rel::Union { inputs, columns } = rel else { return };
        for input in inputs {
            let order = order.iter().map(|key| key.with_expr(in_branch(key.expr.clone(), columns, input))).collect();
            let top = Rel::Sort { input: Box::new(input.clone()), order, fetch: Some(fetch) };
            if !matches!(input, Rel::Sort { .. }) && self.knowledge.is_sendable(&top) {
                *input = top;
            }
        }
    }

    fn split_aggregate(&mut self, rel: Rel) -> Result<Option<Rel>> {
        let Rel::Aggregate { mut input, mut groups, mut aggregates } = rel else { return Ok(None) };
        while let Rel::Project { input: below, columns } = *input {
            if columns.iter().any(|(_, expr)| expr.is_volatile()) {
                return Ok(None);
            }
            groups.iter_mut().chain(&mut aggregates).for_each(|(_, expr)| *expr = inline(expr.clone(), &columns));
            input = below;
        }
        if groups.iter().chain(&aggregates).any(|(_, expr)| expr.is_volatile()) {
            return Ok(None);
        }
        let has_database = || input.scans().any(|scan| self.knowledge.is_sendable(&Rel::Scan(scan.clone())));
        if matches!(*input, Rel::Union { .. }) && !has_database() {
            return Ok(None);
        }
        match *input {
            // It is split already.
            Rel::Union { inputs, .. } if inputs.iter().all(|input| matches!(input, Rel::Aggregate { .. })) => Ok(None),
            Rel::Union { inputs, columns } => self.below_union(inputs, &columns, groups, aggregates),
            input if Graph::starts_at(&input) => self.below_join(input, groups, aggregates),
            _ => Ok(None),
        }
    }

    fn below_union(
        &mut self,
        inputs: Vec<Rel>,
        columns: &[Col],
        groups: Definitions,
        aggregates: Definitions,
    ) -> Result<Option<Rel>> {
        let Some(split) = Split::new(&aggregates, |_| true, columns, self.namer)?.filter(|split| !split.keeps_inputs)
        else {
            return Ok(None);
        };
        let keys = groups.iter().map(|(column, expr)| (self.namer.like(column), expr.clone())).collect_vec();
        let mut branch = |input: Rel| {
            let mut own = |definitions: &Definitions| {
                definitions
                    .iter()
                    .map(|(column, expr)| (self.namer.like(column), in_branch(expr.clone(), columns, &input)))
                    .collect()
            };
            Rel::Aggregate { groups: own(&keys), aggregates: own(&split.partial), input: Box::new(input) }
        };
        let inputs = inputs.into_iter().map(&mut branch).collect();
        let columns = keys.iter().chain(&split.partial).map(|(column, _)| column.clone()).collect();
        let groups = groups.into_iter().zip(&keys).map(|((column, _), (key, _))| (column, key.expr())).collect();
        Ok(Some(split.finish(Rel::Union { inputs, columns }, groups)))
    }

    /// Groups the one input that gains most by the columns that the joins and the groups need of it.
    fn below_join(&mut self, mut joins: Rel, groups: Definitions, aggregates: Definitions) -> Result<Option<Rel>> {
        let mut paths = vec![];
        self.inputs_of_joins(&joins, &mut vec![], &mut paths);
        let mut best: Option<(f64, Vec<usize>, Rel, Split)> = None;
        let joined = self.knowledge.estimate(&joins);
        for path in paths {
            let input = descend(&mut joins, &path, |_| {});
            let before = self.knowledge.estimate(input);
            let is_multiplied = !joined.guessed && joined.rows > WORTHWHILE_GROWTH * before.rows + FEW_ROWS;
            if !is_multiplied && !self.knowledge.is_sendable(input) {
                continue;
            }
            let input = input.clone();
            let own = input.columns();
            let is_own = |name: &str| own.iter().any(|column| column.name() == name);
            let is_below = |expr: &Expr| names(expr).into_iter().all(is_own) && !divides_by_column(expr);
            let Some(split) = Split::new(&aggregates, is_below, &own, self.namer)? else {
                continue;
            };
            let mut needed: Vec<String> =
                groups.iter().chain(&split.total).flat_map(|(_, expr)| names(expr)).map(str::to_owned).collect();
            descend(&mut joins, &path, |node| {
                needed.extend(node.exprs().into_iter().flat_map(names).map(str::to_owned))
            });
            let keys = own
                .iter()
                .filter(|column| needed.iter().any(|name| name == column.name()))
                .map(|column| (column.clone(), column.expr()))
                .collect_vec();
            // With no groups it would give a row even for no input.
            if keys.is_empty() {
                continue;
            }
            let grouped = Rel::Aggregate { input: Box::new(input), groups: keys, aggregates: split.partial.clone() };
            let after = self.knowledge.estimate(&grouped);
            let gain = before.bytes() - after.bytes();
            let is_better = best.as_ref().is_none_or(|(most, ..)| gain > *most);
            if after.rows < WORTHWHILE_SHARE * before.rows
                && gain > 0.0
                && is_better
                && (is_multiplied || self.knowledge.is_sendable(&grouped))
            {
                best = Some((gain, path, grouped, split));
            }
        }
        let Some((_, path, grouped, split)) = best else { return Ok(None) };
        let (kept, own) = (grouped.columns(), descend(&mut joins, &path, |_| {}).columns());
        let widen = |node: &mut Rel| {
            if let Rel::Join(join) = node {
                join.output.retain(|column| !own.contains(column) || kept.contains(column));
                join.output.extend(split.partial.iter().map(|(column, _)| column.clone()));
            }
        };
        *descend(&mut joins, &path, widen) = grouped;
        Ok(Some(split.finish(joins, groups)))
    }

    /// The paths to the subtrees each of whose rows the joins above treat on its own. A sendable one is kept whole.
    fn inputs_of_joins(&self, rel: &Rel, path: &mut Vec<usize>, paths: &mut Vec<Vec<usize>>) {
        let sides = match rel {
            _ if self.knowledge.is_sendable(rel) => return paths.push(path.clone()),
            _ if rel.exprs().into_iter().any(Expr::is_volatile) => 0,
            Rel::Filter { .. } => 1,
            Rel::Join(join) if join.kind == JoinKind::Inner => 2,
            Rel::Join(join) if join.kind != JoinKind::Full => 1,
            _ => 0,
        };
        if sides == 0 && !path.is_empty() {
            paths.push(path.clone());
        }
        for (side, input) in rel.inputs().into_iter().enumerate().take(sides) {
            path.push(side);
            self.inputs_of_joins(input, path, paths);
            path.pop();
        }
    }
}

/// Whether it divides by a column, which a query may count on its joins to do only for the rows that allow it.
fn divides_by_column(expr: &Expr) -> bool {
    let found = expr.exists(|expr| {
        Ok(match expr {
            Expr::BinaryExpr(binary) => {
                matches!(binary.op, Operator::Divide | Operator::Modulo) && binary.right.any_column_refs()
            }
            _ => false,
        })
    });
    !matches!(found, Ok(false))
}

/// The node at the end of `path`, after a visit to each node above it.
fn descend<'a>(mut rel: &'a mut Rel, path: &[usize], mut visit: impl FnMut(&mut Rel)) -> &'a mut Rel {
    for side in path {
        visit(rel);
        rel = rel.inputs_mut().swap_remove(*side);
    }
    rel
}

/// `expr`, which is over the `columns` of a union, over one of its inputs.
fn in_branch(expr: Expr, columns: &[Col], input: &Rel) -> Expr {
    let own = input.columns();
    replace_columns(expr, |name| Some(own[columns.iter().position(|column| column.name() == name)?].expr()))
}

/// Asks only for distinct rows on the right of a join that merely tests for a match.
pub fn drop_repeated_keys(graph: &mut Graph, knowledge: &Knowledge) {
    for leaf in &mut graph.leaves {
        let Some(attachment) = leaf
            .attachment
            .as_ref()
            .filter(|attachment| !matches!(attachment.kind, JoinKind::Inner | JoinKind::Left | JoinKind::Full))
        else {
            continue;
        };
        let used =
            attachment.on.iter().map(|(_, right)| right).chain(&attachment.residual).flat_map(names).collect_vec();
        let keys = leaf.rel.columns().into_iter().filter(|column| used.contains(&column.name())).collect_vec();
        if keys.is_empty() || !knowledge.is_sendable(&leaf.rel) {
            continue;
        }
        let groups = keys.iter().map(|column| (column.clone(), column.expr())).collect();
        let distinct =
            Rel::Aggregate { input: Box::new(narrowed(leaf.rel.clone(), &keys)), groups, aggregates: vec![] };
        if knowledge.estimate(&distinct).rows < WORTHWHILE_SHARE * knowledge.estimate(&leaf.rel).rows
            && knowledge.is_sendable(&distinct)
        {
            leaf.rel = distinct;
        }
    }
}
