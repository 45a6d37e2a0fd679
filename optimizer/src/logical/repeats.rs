//! What a query names twice is computed once: a CTE or view, and a table that can only be read whole.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, Result, TableReference};
use datafusion::logical_expr::utils::{conjunction, disjunction, split_conjunction};
use datafusion::logical_expr::{
    Expr, LogicalPlan, LogicalPlanBuilder, SubqueryAlias, TableProviderFilterPushDown, TableSource,
};
use itertools::Itertools;
use tukwila_algebra::{Namer, Reading, Rel, Scan, Stored};

use super::source_of;
use crate::exprs::{replace_columns, scalars_in};
use crate::fragment::{Fragment, Role, unplanned};

/// Stands for the body at this index.
pub struct Repeat {
    pub body: usize,
    schema: SchemaRef,
}

impl TableSource for Repeat {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    /// Each reader keeps its filters, and shows them to [`narrow`].
    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }
}

/// `plan` with scans of [`Repeat`]s, and their bodies, each after those that it reads.
pub fn share_subplans(plan: LogicalPlan) -> Result<(LogicalPlan, Vec<LogicalPlan>)> {
    let mut seen: Vec<(SubqueryAlias, usize)> = vec![];
    plan.apply_with_subqueries(|node| {
        match node {
            LogicalPlan::RecursiveQuery(_) => return Ok(TreeNodeRecursion::Jump),
            LogicalPlan::SubqueryAlias(alias) if !is_table(&alias.input) => {
                if let Some((_, uses)) = seen.iter_mut().find(|(other, _)| same(alias, other)) {
                    *uses += 1;
                    return Ok(TreeNodeRecursion::Jump);
                }
                seen.push((alias.clone(), 1));
            }
            _ => {}
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    let repeated = seen.into_iter().filter(|(alias, uses)| *uses > 1 && alias.input.all_out_ref_exprs().is_empty());
    let mut sharing = Sharing { repeated: repeated.map(|(alias, _)| (alias, None)).collect(), bodies: vec![] };
    let plan = if sharing.repeated.is_empty() { plan } else { sharing.replace(plan)? };
    Ok((plan, sharing.bodies))
}

fn same(one: &SubqueryAlias, other: &SubqueryAlias) -> bool {
    one.alias == other.alias && one.input == other.input
}

/// Another name for a table or a subplan: each use is better off with its own filters and keys.
fn is_table(plan: &LogicalPlan) -> bool {
    matches!(plan, LogicalPlan::TableScan(_) | LogicalPlan::SubqueryAlias(_))
}

struct Sharing {
    /// With its index among the bodies, once it has one.
    repeated: Vec<(SubqueryAlias, Option<usize>)>,
    bodies: Vec<LogicalPlan>,
}

impl Sharing {
    fn replace(&mut self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let replaced = plan.transform_down_with_subqueries(|node| {
            if let LogicalPlan::SubqueryAlias(alias) = &node
                && let Some(at) = self.repeated.iter().position(|(other, _)| same(alias, other))
            {
                let body = match self.repeated[at].1 {
                    Some(body) => body,
                    None => {
                        let input = Arc::new(self.replace(alias.input.as_ref().clone())?);
                        self.bodies
                            .push(LogicalPlan::SubqueryAlias(SubqueryAlias::try_new(input, alias.alias.clone())?));
                        *self.repeated[at].1.insert(self.bodies.len() - 1)
                    }
                };
                let source = Arc::new(Repeat { body, schema: Arc::clone(alias.schema.inner()) });
                // Scans are compared by name, so two bodies must not share one.
                let scan = LogicalPlanBuilder::scan(TableReference::bare(format!("repeat {body}")), source, None)?;
                return Ok(Transformed::new(scan.alias(alias.alias.clone())?.build()?, true, TreeNodeRecursion::Jump));
            }
            let inside = if matches!(node, LogicalPlan::RecursiveQuery(_)) {
                TreeNodeRecursion::Jump
            } else {
                TreeNodeRecursion::Continue
            };
            Ok(Transformed::new(node, false, inside))
        })?;
        Ok(replaced.data)
    }
}

/// The body at `index`, with only the rows and columns that some one of `readers` uses.
pub fn narrow(body: LogicalPlan, index: usize, readers: &[LogicalPlan]) -> Result<LogicalPlan> {
    let columns = body.schema().columns();
    let in_body = |name: &str| columns.iter().find(|column| column.name == name).cloned().map(Expr::Column);
    let (mut used, mut filters) = (BTreeSet::new(), vec![]);
    for reader in readers {
        reader.apply_with_subqueries(|node| {
            if let LogicalPlan::TableScan(scan) = node
                && source_of::<Repeat>(scan).is_some_and(|repeat| repeat.body == index)
            {
                used.extend(scan.projection.clone().unwrap_or_else(|| (0..columns.len()).collect()));
                filters.push(scan.filters.iter().map(|filter| replace_columns(filter.clone(), in_body)).collect());
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
    }
    let used: Vec<Column> = used.into_iter().map(|position| columns[position].clone()).collect();
    let mut body = LogicalPlanBuilder::from(body);
    if let Some(filter) = conjunction(implied_by_each(&filters)) {
        body = body.filter(filter)?;
    }
    body.project(used.into_iter().map(Expr::Column))?.build()
}

/// Filters that pass every row that some reader's filters pass. Each is on one column, so that it can sink on its own.
fn implied_by_each(readers: &[Vec<Expr>]) -> Vec<Expr> {
    let on = |filters: &[Expr], column: &Column| {
        let conjuncts = filters.iter().flat_map(split_conjunction);
        conjunction(
            conjuncts.filter(|filter| cannot_fail(filter) && filter.column_refs().into_iter().eq([column])).cloned(),
        )
    };
    let columns = readers.iter().take(1).flatten().flat_map(|filter| filter.column_refs()).sorted().dedup();
    columns
        .filter_map(|column| {
            let each: Option<Vec<Expr>> = readers.iter().map(|filters| on(filters, column)).collect();
            disjunction(each?.into_iter().unique())
        })
        .collect()
}

/// A filter that is moved away from the others must not depend on them to keep a bad value from it.
fn cannot_fail(filter: &Expr) -> bool {
    use Expr::*;
    let doubtful = filter.exists(|expr| {
        Ok(match expr {
            BinaryExpr(binary) => !(binary.op.is_logic_operator() || binary.op.negate().is_some()),
            expr => !matches!(expr, Column(_) | Literal(..) | InList(_) | Like(_) | Not(_) | IsNull(_) | IsNotNull(_)),
        })
    });
    matches!(doubtful, Ok(false))
}

/// Gives each table that is scanned several times, and costs as much each time, a fragment that reads it once.
pub fn share_scans(fragments: &mut Vec<Fragment>, namer: &mut Namer) -> Result<()> {
    let identity = |scan: &Scan| (scan.table.source_id, scan.table.relation);
    let mut tables: BTreeMap<_, Vec<Scan>> = BTreeMap::new();
    for scan in fragments.iter().flat_map(|fragment| fragment.root.scans()) {
        if scan.table.source.reading() == Reading::Whole {
            tables.entry(identity(scan)).or_default().push(scan.clone());
        }
    }
    for (table, scans) in tables.into_iter().filter(|(_, scans)| scans.len() > 1) {
        let mut once = Scan::whole(Arc::clone(&scans[0].table), namer);
        let all = once.output.clone();
        let filters = scans.iter().map(|scan| {
            let early = scan.filters.iter().filter(|filter| scalars_in(filter).is_empty());
            early.map(|filter| replace_columns(filter.clone(), |name| Some(all[scan.position(name)?].expr()))).collect()
        });
        once.filters = implied_by_each(&filters.collect_vec());
        let id = unplanned(fragments.len());
        for fragment in fragments.iter_mut() {
            fragment.root.edit(&mut |node| {
                if let Rel::Scan(scan) = node
                    && identity(scan) == table
                {
                    let columns = scan.reads.iter().map(|(column, at)| (column.clone(), all[*at].clone())).collect();
                    let stored = Rel::Stored(Stored { fragment: id, columns, keys: vec![] });
                    *node = stored.filter(std::mem::take(&mut scan.filters)).select(&scan.output);
                }
                Ok(())
            })?;
        }
        fragments.insert(0, Fragment::new(id, Rel::Scan(once), Role::Shared));
    }
    Ok(())
}
