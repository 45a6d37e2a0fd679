//! `DISTINCT ON`, as the first row of each group by a window. DataFusion would find the first value of each column on its
//! own, in memory, and a correlated subquery needs the window anyway.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::{Distinct, DistinctOn, ExprFunctionExt, LogicalPlan, LogicalPlanBuilder, ident, lit};
use itertools::Itertools;

const PLACE: &str = "__place";

pub fn number_rows(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Distinct(Distinct::On(DistinctOn { on_expr, select_expr, sort_expr, input, schema })) = plan
    else {
        return Ok(Transformed::no(plan));
    };
    // DataFusion has checked that the order starts with the keys.
    let mut by_keys = sort_expr.unwrap_or_default();
    let within = by_keys.split_off(on_expr.len().min(by_keys.len()));
    let number = row_number().partition_by(on_expr.into_iter().unique().collect());
    let number = if within.is_empty() { number } else { number.order_by(within) };
    let mut rows = LogicalPlanBuilder::from(Arc::clone(&input))
        .window([number.build()?.alias(PLACE)])?
        .filter(ident(PLACE).eq(lit(1u64)))?;
    if !by_keys.is_empty() {
        rows = rows.sort(by_keys)?;
    }
    let items = select_expr.into_iter().zip(schema.iter());
    let items = items.map(|(item, (table, field))| item.unalias().alias_qualified(table.cloned(), field.name()));
    rows.project(items)?.build().map(Transformed::yes)
}
