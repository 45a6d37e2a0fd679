//! Finds overflow among constants, before DataFusion's simplifier would fold them into a wrong one.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchemaRef, Result};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{BinaryExpr, ColumnarValue, Expr, LogicalPlan};
use datafusion::optimizer::simplify_expressions::{ExprSimplifier, SimplifyExpressions};
use datafusion::optimizer::{ApplyOrder, Optimizer, OptimizerConfig, OptimizerRule};

use super::{Operation, input_schema};

/// An optimizer rule that changes nothing.
#[derive(Debug)]
pub struct CheckConstants;

impl CheckConstants {
    /// Puts it directly before the simplifier, since other rules bring constants together.
    pub fn add_to(optimizer: &mut Optimizer) {
        if let Some(at) = optimizer.rules.iter().position(|rule| rule.name() == SimplifyExpressions::new().name()) {
            optimizer.rules.insert(at, Arc::new(Self));
        }
    }
}

impl OptimizerRule for CheckConstants {
    fn name(&self) -> &str {
        "check_constants"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(&self, node: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let mut schema = None;
        node.apply_expressions(|expr| {
            expr.apply(|expr| {
                if let Expr::BinaryExpr(BinaryExpr { left, op, right }) = expr
                    && op.is_numerical_operators()
                    && !varies(right)
                    && !varies(left)
                {
                    let schema = match &schema {
                        Some(schema) => schema,
                        None => schema.insert(Arc::new(input_schema(&node)?)),
                    };
                    if let Some(operation) = Operation::of(expr, schema)?
                        && let Some(right) = fold(right, schema, config)
                        && let Some(left) = fold(left, schema, config)
                    {
                        operation.evaluate(&left, &right)?;
                    }
                }
                Ok(TreeNodeRecursion::Continue)
            })
        })?;
        Ok(Transformed::no(node))
    }
}

/// Whether `expr` is plainly not going to become a constant, which spares most arithmetic the simplifier.
fn varies(mut expr: &Expr) -> bool {
    while let Expr::Cast(cast) = expr {
        expr = &cast.expr;
    }
    matches!(expr, Expr::Column(_) | Expr::OuterReferenceColumn(..))
}

/// The constant that the simplifier will make of `expr`. It reports its own errors when its turn comes.
fn fold(expr: &Expr, schema: &DFSchemaRef, config: &dyn OptimizerConfig) -> Option<ColumnarValue> {
    let context = SimplifyContext::builder()
        .with_schema(Arc::clone(schema))
        .with_config_options(config.options())
        .with_query_execution_start_time(config.query_execution_start_time());
    let folded = ExprSimplifier::new(context.build()).simplify(expr.clone()).ok()?;
    folded.as_literal().cloned().map(ColumnarValue::Scalar)
}
