//! The one place where an expression becomes executable.

use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::Expr;
use datafusion::optimizer::analyzer::type_coercion::TypeCoercionRewriter;
use datafusion::physical_expr::PhysicalExpr;

use crate::{Col, arithmetic, schema_of};

/// Compiles `expr` for batches that hold `columns`, in that order. Its arithmetic is exact or an error.
pub fn compile(expr: &Expr, columns: &[Col], session: &dyn Session) -> Result<Arc<dyn PhysicalExpr>> {
    let schema = DFSchema::try_from(schema_of(columns))?;
    let coerced = expr.clone().rewrite(&mut TypeCoercionRewriter::new(&schema))?.data;
    session.create_physical_expr(arithmetic::check(coerced, &schema)?.data, &schema)
}
