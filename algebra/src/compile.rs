//! The one place where an expression becomes executable.

use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::Expr;
use datafusion::physical_expr::PhysicalExpr;

use crate::{Col, schema_of};

/// Compiles `expr` for batches that hold `columns`, in that order.
pub fn compile(expr: &Expr, columns: &[Col], session: &dyn Session) -> Result<Arc<dyn PhysicalExpr>> {
    session.create_physical_expr(expr.clone(), &DFSchema::try_from(schema_of(columns))?)
}
