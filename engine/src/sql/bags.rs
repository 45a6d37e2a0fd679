//! `INTERSECT ALL` and `EXCEPT ALL`. DataFusion plans them as a semi and an anti join, which ignores how often a row
//! occurs. With the copies of each row numbered, and the number among the keys, those joins are right.

use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::common::{JoinType, NullEquality, Result};
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::{Distinct, Expr, ExprFunctionExt, Join, LogicalPlan, LogicalPlanBuilder, ident};

pub fn count_duplicates(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let mut join = match plan {
        // No other SQL gives a join in which NULLs are equal, before it is optimized.
        // One that comes from a view is numbered already.
        LogicalPlan::Join(
            join @ Join {
                join_type: JoinType::LeftSemi | JoinType::LeftAnti,
                null_equality: NullEquality::NullEqualsNull,
                ..
            },
        ) if !matches!(*join.left, LogicalPlan::Distinct(Distinct::All(_)) | LogicalPlan::Window(_)) => join,
        plan => return Ok(Transformed::no(plan)),
    };
    let columns = join.schema.columns();
    for (side, name) in [(&mut join.left, "__left_copy"), (&mut join.right, "__right_copy")] {
        let all = side.schema().columns().into_iter().map(Expr::Column).collect();
        let copy = row_number().partition_by(all).build()?.alias(name);
        *side = Arc::new(LogicalPlanBuilder::from(Arc::clone(side)).window([copy])?.build()?);
    }
    join.on.push((ident("__left_copy"), ident("__right_copy")));
    let join = LogicalPlan::Join(join).recompute_schema()?;
    LogicalPlanBuilder::from(join).project(columns)?.build().map(Transformed::yes)
}
