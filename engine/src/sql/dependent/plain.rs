//! Which subqueries DataFusion turns into joins itself, and rightly. Its joins are the cheaper ones.

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema};
use datafusion::logical_expr::expr::{Exists, InSubquery, SetComparison};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, Join, LogicalPlan, Operator, Subquery};

/// The kind of node that holds a subquery.
#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    Filter,
    Projection,
    Other,
}

impl Place {
    pub fn of(node: &LogicalPlan) -> Self {
        // What is looked for in a subquery becomes the key of a join, where no other subquery can stay.
        let is_nested = |expr: &Expr| match expr {
            Expr::InSubquery(InSubquery { expr, .. }) => Ok(is_dependent(expr)),
            _ => Ok(false),
        };
        let found = node.apply_expressions(|expr| {
            Ok(if expr.exists(is_nested)? { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
        });
        match node {
            _ if matches!(found, Ok(TreeNodeRecursion::Stop)) => Self::Other,
            LogicalPlan::Filter(_) => Self::Filter,
            LogicalPlan::Projection(_) => Self::Projection,
            _ => Self::Other,
        }
    }
}

/// Whether `expr` is a subquery that is not plain, and can be joined with rows that have the columns `outer`.
pub fn needs_join(expr: &Expr, place: Place, outer: &DFSchema) -> bool {
    let (subquery, is_plain) = match expr {
        Expr::ScalarSubquery(subquery) => (
            subquery,
            !is_correlated(&subquery.subquery) || place != Place::Other && is_plain_total(&subquery.subquery),
        ),
        Expr::Exists(Exists { subquery, .. }) | Expr::InSubquery(InSubquery { subquery, .. }) => {
            (subquery, place == Place::Filter && pulls_up(&subquery.subquery, false))
        }
        Expr::SetComparison(SetComparison { subquery, .. }) => (subquery, false),
        _ => return false,
    };
    let holds_another = || subquery.subquery.exists(|node| Ok(!subqueries(node).is_empty())).unwrap_or(true);
    (!is_plain || is_correlated(&subquery.subquery) && holds_another()) && depends_only_on(subquery, outer)
}

/// Whether it holds a subquery that takes a join. An uncorrelated value does not.
pub fn is_dependent(condition: &Expr) -> bool {
    let found = condition.exists(|expr| {
        Ok(match expr {
            Expr::ScalarSubquery(subquery) => is_correlated(&subquery.subquery),
            _ => matches!(expr, Expr::Exists(_) | Expr::InSubquery(_) | Expr::SetComparison(_)),
        })
    });
    found.unwrap_or(false)
}

fn depends_only_on(subquery: &Subquery, outer: &DFSchema) -> bool {
    outer_columns(&subquery.subquery).iter().all(|column| outer.has_column(column))
}

pub fn is_correlated(plan: &LogicalPlan) -> bool {
    !outer_columns(plan).is_empty()
}

/// What `plan` reads of the queries around it, also from within its own subqueries.
pub fn outer_columns(plan: &LogicalPlan) -> Vec<Column> {
    let mut columns = vec![];
    _ = plan.apply_expressions(|expr| {
        expr.apply(|expr| {
            if let Expr::OuterReferenceColumn(_, column) = expr {
                columns.push(column.clone());
            }
            Ok(TreeNodeRecursion::Continue)
        })
    });
    columns.extend(subqueries(plan).iter().flat_map(outer_columns).filter(|column| !offers(plan, column)));
    match plan {
        LogicalPlan::Join(join) => {
            columns.extend(outer_columns(&join.left));
            columns.extend(outer_columns(&join.right).into_iter().filter(|column| !is_beside(join, column)));
        }
        _ => columns.extend(plan.inputs().into_iter().flat_map(outer_columns)),
    }
    columns
}

/// Whether the right side reads the left.
pub fn is_lateral(join: &Join) -> bool {
    outer_columns(&join.right).iter().any(|column| is_beside(join, column))
}

/// Whether an outer column of the right side is one of the left. DataFusion marks a lateral subquery with a node, unless
/// only subqueries within it read outer columns.
fn is_beside(join: &Join, column: &Column) -> bool {
    let is_marked = || join.right.exists(|node| Ok(matches!(node, LogicalPlan::Subquery(_)))).unwrap_or(false);
    let is_it = |expr: &Expr| matches!(expr, Expr::OuterReferenceColumn(_, own) if own == column);
    join.left.schema().has_column(column) && (is_marked() || !join.right.all_out_ref_exprs().iter().any(is_it))
}

/// Whether a subquery of `node` finds this column there, and looks no further out.
pub fn offers(node: &LogicalPlan, column: &Column) -> bool {
    node.inputs().iter().any(|input| input.schema().has_column(column))
}

pub fn subqueries(node: &LogicalPlan) -> Vec<LogicalPlan> {
    let mut found = vec![];
    _ = node.apply_subqueries(|subquery| {
        found.extend(subquery.inputs().into_iter().cloned());
        Ok(TreeNodeRecursion::Continue)
    });
    found
}

/// Aggregates with no GROUP BY, over rows that are correlated by equalities.
fn is_plain_total(plan: &LogicalPlan) -> bool {
    !plan.contains_outer_reference()
        && match plan {
            LogicalPlan::Projection(projection) => is_plain_total(&projection.input),
            LogicalPlan::Aggregate(total) => total.group_expr.is_empty() && pulls_up(&total.input, true),
            _ => false,
        }
}

/// Whether only the WHERE of a plain SELECT is correlated. DataFusion loses columns when it lifts a condition further.
fn pulls_up(plan: &LogicalPlan, is_aggregated: bool) -> bool {
    match plan {
        _ if !is_correlated(plan) => true,
        LogicalPlan::Filter(filter) => {
            let mut correlated = split_conjunction(&filter.predicate).into_iter().filter(|part| part.contains_outer());
            (!is_aggregated || correlated.all(is_equality)) && !is_correlated(&filter.input)
        }
        _ if plan.contains_outer_reference() => false,
        LogicalPlan::Projection(projection) => pulls_up(&projection.input, is_aggregated),
        _ => false,
    }
}

/// A column of the subquery equals something that is fixed for each outer row.
fn is_equality(condition: &Expr) -> bool {
    let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) = condition else { return false };
    matches!((&**left, &**right), (Expr::Column(_), fixed) | (fixed, Expr::Column(_)) if !fixed.any_column_refs())
}
