//! Keeps the third truth value of `IN (subquery)`.
//!
//! DataFusion turns the test into a join that says only "matched" or "not matched". That is right where NULL and false
//! have the same effect, and for an uncorrelated `NOT IN` that is a conjunct of its own, which gets a null-aware join.
//! Everywhere else the test is spelled out here with EXISTS.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, Result, ScalarValue};
use datafusion::logical_expr::expr::{Exists, InSubquery};
use datafusion::logical_expr::{
    BinaryExpr, Expr, ExprSchemable, Filter, LogicalPlan, LogicalPlanBuilder, Operator, Projection, Subquery, lit, when,
};

const VALUE: &str = "__in_value";

pub fn respect_nulls(plan: LogicalPlan) -> Result<LogicalPlan> {
    let rewritten = plan.transform_up_with_subqueries(|node| match node {
        LogicalPlan::Filter(Filter { predicate, input, .. })
            if predicate.exists(|expr| Ok(matches!(expr, Expr::InSubquery(_))))? =>
        {
            let predicate = condition(predicate.transform_up(name_value)?.data, true, input.schema())?;
            Ok(Transformed::yes(LogicalPlan::Filter(Filter::try_new(predicate, input)?)))
        }
        node => Ok(Transformed::no(node)),
    })?;
    Ok(rewritten.data)
}

/// A cast column keeps its name, which would clash with the column itself if a correlation needs that too.
fn name_value(expr: Expr) -> Result<Transformed<Expr>> {
    let Expr::InSubquery(mut test) = expr else { return Ok(Transformed::no(expr)) };
    if let LogicalPlan::Projection(Projection { expr, input, .. }) = test.subquery.subquery.as_ref()
        && let [value] = &expr[..]
    {
        let named = Projection::try_new(vec![value.clone().unalias().alias(VALUE)], Arc::clone(input))?;
        test.subquery.subquery = Arc::new(LogicalPlan::Projection(named));
    }
    Ok(Transformed::yes(Expr::InSubquery(test)))
}

/// Rewrites an expression of which it only matters whether it is true.
fn condition(expr: Expr, conjunct: bool, schema: &DFSchema) -> Result<Expr> {
    match expr {
        Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::And | Operator::Or), right }) => {
            let side = |side: Box<Expr>| condition(*side, conjunct && op == Operator::And, schema).map(Box::new);
            Ok(Expr::BinaryExpr(BinaryExpr::new(side(left)?, op, side(right)?)))
        }
        Expr::InSubquery(test) if !test.negated => Ok(Expr::InSubquery(test)),
        Expr::InSubquery(test)
            if conjunct && test.subquery.outer_ref_columns.is_empty() && test.expr.any_column_refs() =>
        {
            Ok(Expr::InSubquery(test))
        }
        expr => Ok(expr
            .transform_up(|expr| match expr {
                Expr::InSubquery(test) => three_valued(test, schema).map(Transformed::yes),
                expr => Ok(Transformed::no(expr)),
            })?
            .data),
    }
}

fn three_valued(InSubquery { expr, subquery, negated }: InSubquery, schema: &DFSchema) -> Result<Expr> {
    let mut outer_columns = subquery.outer_ref_columns.clone();
    let outer = expr.clone().transform(|expr| match &expr {
        Expr::Column(column) => {
            let outer = Expr::OuterReferenceColumn(expr.to_field(schema)?.1, column.clone());
            outer_columns.push(outer.clone());
            Ok(Transformed::yes(outer))
        }
        _ => Ok(Transformed::no(expr)),
    })?;
    let first = Expr::Column(Column::from(subquery.subquery.schema().qualified_field(0)));
    let values = LogicalPlanBuilder::from(Arc::clone(&subquery.subquery)).project([first.alias(VALUE)])?;
    let value = Expr::Column(Column::new_unqualified(VALUE));
    let any = |test: Expr, outer_ref_columns: &[Expr]| -> Result<Expr> {
        let plan = Arc::new(values.clone().filter(test)?.build()?);
        let subquery =
            Subquery { subquery: plan, outer_ref_columns: outer_ref_columns.to_vec(), spans: <_>::default() };
        Ok(Expr::Exists(Exists::new(subquery, false)))
    };
    let found = any(value.clone().eq(outer.data), &outer_columns)?;
    let own = &subquery.outer_ref_columns;
    let unknown = any(value.is_null(), own)?.or(expr.is_null().and(any(lit(true), own)?));
    when(found, lit(!negated)).when(unknown, lit(ScalarValue::Boolean(None))).otherwise(lit(negated))
}
