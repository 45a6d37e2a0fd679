//! The subqueries of a join: a lateral right side, and those in ON.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{JoinType, Result, not_impl_err};
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{Expr, ExprSchemable, Join, LogicalPlan, LogicalPlanBuilder as Builder, lit};

use super::domain::{self, Domain, marked};
use super::plain::{is_dependent, is_lateral};
use super::{Names, shared, unmarked, visit, visit_inputs};

pub(super) fn visit_join(join: Join, names: &mut Names) -> Result<LogicalPlan> {
    if join.filter.as_ref().is_some_and(is_dependent) {
        return Ok(visit(without_subqueries(join)?, names)?.data);
    }
    let LogicalPlan::Join(join) = LogicalPlan::Join(join).map_subqueries(|subquery| visit(subquery, names))?.data
    else {
        unreachable!("a node keeps its kind")
    };
    if !is_lateral(&join) {
        return visit_inputs(LogicalPlan::Join(join), names);
    }
    if !matches!(join.join_type, JoinType::Inner | JoinType::Left) {
        return not_impl_err!("LATERAL in a {} join", join.join_type);
    }
    let left = visit(unmarked(LogicalPlan::clone(&join.left)), names)?.data;
    if join.join_type == JoinType::Inner && reads_no_table(&join.right) {
        let rows = extend(left, &join.right, names)?;
        return rows.filter(join.filter.unwrap_or_else(|| lit(true)))?.build();
    }
    let rows = shared(left, names)?;
    let domain = Domain::new(&rows, &join.right, names)?;
    let mut right = visit(domain.spread(&join.right, names)?, names)?.data;
    if let LogicalPlan::Join(_) = right {
        // DataFusion would reorder the two joins as one, and does not see the domain's keys.
        right = shared(right, names)?;
    }
    let keys = domain.keys(&right)?;
    Builder::from(domain::join(rows, right, join.join_type, keys, join.filter)?).project(join.schema.columns())?.build()
}

/// Whether it only computes and unnests.
fn reads_no_table(plan: &LogicalPlan) -> bool {
    use LogicalPlan::{EmptyRelation, Filter, Projection, Subquery, SubqueryAlias, Unnest};
    match plan {
        EmptyRelation(one) => one.produce_one_row,
        Projection(_) | Filter(_) | Unnest(_) | SubqueryAlias(_) | Subquery(_) => reads_no_table(plan.inputs()[0]),
        _ => false,
    }
}

/// Each row of `left` with the rows that `right` makes of it, which takes no join.
fn extend(left: LogicalPlan, right: &LogicalPlan, names: &mut Names) -> Result<Builder> {
    let columns = left.schema().columns();
    let domain = Domain::of(&left, columns.clone(), names)?;
    let rows = visit(domain.spread(right, names)?, names)?.data;
    let carried = domain.columns(&rows)?.into_iter().zip(columns);
    let restored = carried.map(|(value, column)| value.alias_qualified(column.relation, column.name));
    Builder::from(rows).project(restored.chain(domain::columns(right)))
}

/// Moves the subqueries of ON into a filter: above an inner join, or on the optional side, which makes that lateral.
fn without_subqueries(mut join: Join) -> Result<LogicalPlan> {
    let (condition, output) = (join.filter.take().unwrap_or_else(|| lit(true)), join.schema.columns());
    let (kept, optional) = match join.join_type {
        JoinType::Inner => {
            let (late, early): (Vec<_>, Vec<_>) =
                split_conjunction_owned(condition).into_iter().partition(is_dependent);
            let join = LogicalPlan::Join(Join { filter: conjunction(early), ..join });
            return Builder::from(join).filter(conjunction(late).unwrap_or_else(|| lit(true)))?.build();
        }
        JoinType::Left => (join.left, join.right),
        JoinType::Right => (join.right, join.left),
        kind => return not_impl_err!("a correlated subquery, EXISTS or IN in the condition of a {kind} join"),
    };
    let condition = condition.transform_up(|expr| match &expr {
        Expr::Column(column) if kept.schema().has_column(column) => {
            Ok(Transformed::yes(Expr::OuterReferenceColumn(expr.to_field(kept.schema())?.1, column.clone())))
        }
        _ => Ok(Transformed::no(expr)),
    })?;
    let matches = marked(Builder::from(optional).filter(condition.data)?.build()?);
    let join = domain::join(Arc::unwrap_or_clone(kept), matches, JoinType::Left, vec![], None)?;
    Builder::from(join).project(output)?.build()
}
