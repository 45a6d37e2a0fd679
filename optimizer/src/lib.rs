//! Plans a query as fragments and rules, and plans it again as facts come in. No I/O.

use std::sync::Arc;

use datafusion::logical_expr::TableSource;
use tukwila_algebra::Table;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Adaptive {
    #[default]
    On,
    /// One static plan with pushdown, but no replanning and no optional key shipping.
    Off,
    /// As `On`, but it stops and plans again after every join.
    Materialize,
}

/// A table as DataFusion's SQL planner takes it.
pub fn table_source(_table: Arc<Table>) -> Arc<dyn TableSource> { todo!() }
