//! Keeps a client's expressions away from the rows that a view hides from it.
//!
//! Filters sink, so `where cast(name as int) = 1` may meet a row that the view's own filter would have dropped, and
//! its error would quote that row. A query that could fail like this reads the view through a limit that limits nothing,
//! below which nothing is moved. A query that only compares keeps its pushdown.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result};
use datafusion::execution::SessionState;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, ExprSchemable, FetchType, LogicalPlan, LogicalPlanBuilder, Operator};

const NO_LIMIT: usize = i64::MAX as usize;

/// Functions that fail on no value.
const TOTAL: [&str; 14] = [
    "avg",
    "btrim",
    "character_length",
    "coalesce",
    "concat",
    "count",
    "date_part",
    "get_field",
    "lower",
    "max",
    "min",
    "starts_with",
    "sum",
    "upper",
];

/// `view` behind a barrier, if it hides any rows.
pub fn shield(view: LogicalPlan) -> Result<LogicalPlan> {
    use LogicalPlan::*;
    let hides =
        view.exists(|node| Ok(!matches!(node, Projection(_) | SubqueryAlias(_) | TableScan(_) | Union(_) | Sort(_))))?;
    if hides { LogicalPlanBuilder::from(view).limit(0, Some(NO_LIMIT))?.build() } else { Ok(view) }
}

/// Whether a query over [shielded](shield) views could do without their barriers.
pub fn is_harmless(query: &LogicalPlan, session: &SessionState) -> Result<bool> {
    let coerced = session.analyzer().execute_and_check(query.clone(), session.config_options(), |_, _| {})?;
    // What is computed last sees only the rows of the result.
    let mut top = &coerced;
    while let LogicalPlan::Projection(_) | LogicalPlan::Sort(_) | LogicalPlan::Limit(_) = top
        && !is_barrier(top)
        && !top.expressions().iter().any(|expr| expr.exists(|expr| Ok(is_subquery(expr))).unwrap_or(true))
    {
        top = top.inputs()[0];
    }
    let walk = top.apply_with_subqueries(|node| {
        if is_barrier(node) {
            return Ok(TreeNodeRecursion::Jump);
        }
        let schema = merge_schema(&node.inputs());
        node.apply_expressions(|expr| {
            let can_fail = expr.exists(|expr| Ok(!is_total(expr, &schema)))?;
            Ok(if can_fail { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
        })
    });
    Ok(walk? != TreeNodeRecursion::Stop)
}

fn is_barrier(node: &LogicalPlan) -> bool {
    matches!(node, LogicalPlan::Limit(limit) if matches!(limit.get_fetch_type(), Ok(FetchType::Literal(Some(NO_LIMIT)))))
}

fn is_subquery(expr: &Expr) -> bool {
    matches!(expr, Expr::ScalarSubquery(_) | Expr::Exists(_) | Expr::InSubquery(_) | Expr::SetComparison(_))
}

/// Whether this step gives a value for whatever a row holds.
fn is_total(expr: &Expr, schema: &DFSchema) -> bool {
    use Expr::*;
    let is_constant = |expr: &Expr| {
        let varies = |expr: &Expr| {
            matches!(expr, Column(_) | OuterReferenceColumn(..)) || is_subquery(expr) || expr.is_volatile_node()
        };
        !expr.exists(|expr| Ok(varies(expr))).unwrap_or(true)
    };
    match expr {
        Alias(_)
        | Column(_)
        | OuterReferenceColumn(..)
        | Not(_)
        | IsNull(_)
        | IsNotNull(_)
        | IsTrue(_)
        | IsFalse(_) => true,
        Between(_) | InList(_) | Case(_) | Exists(_) | InSubquery(_) => true,
        BinaryExpr(binary) if binary.op.negate().is_some() || matches!(binary.op, Operator::And | Operator::Or) => {
            !matches!(
                binary.op,
                Operator::LikeMatch | Operator::ILikeMatch | Operator::NotLikeMatch | Operator::NotILikeMatch
            )
        }
        Like(like) => is_constant(&like.pattern),
        Cast(cast) if cast.expr.get_type(schema).is_ok_and(|from| widens(&from, cast.field.data_type())) => true,
        ScalarFunction(call) if TOTAL.contains(&call.name()) => true,
        AggregateFunction(call) => TOTAL.contains(&call.func.name()),
        _ => is_constant(expr),
    }
}

fn widens(from: &DataType, to: &DataType) -> bool {
    match (from, to) {
        (DataType::Decimal128(p, s), DataType::Decimal128(q, t)) => t >= s && *q as i8 - t >= *p as i8 - s,
        (_, DataType::Decimal128(precision, scale)) => from.is_integer() && *precision as i8 - scale >= 20,
        (_, DataType::Int64) => from.is_signed_integer(),
        (_, DataType::Float64) => from.is_numeric(),
        _ => from.is_string() && to.is_string(),
    }
}
