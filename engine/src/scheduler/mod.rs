//! Runs a query's fragments, and calls the optimizer again when rules say so.
#![allow(unused_variables)]

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use tukwila_algebra::Batches;
use tukwila_monitor::{Collector, Monitor};
pub use tukwila_optimizer::{Adaptive, table_source};
use tukwila_wrappers::Source;

/// A query whose tables are described.
pub struct Job {
    /// Not yet optimized, with parameters bound. Its table scans read [`table_source`]s.
    pub plan: LogicalPlan,
    /// By `Table::source_id`.
    pub sources: Vec<(Arc<dyn Source>, Collector)>,
    pub session: Arc<SessionState>,
    pub monitor: Monitor,
    pub adaptive: Adaptive,
}

impl Job {
    /// The first plan, as `EXPLAIN` prints it.
    pub fn explain(self) -> Result<String> { todo!() }

    /// Plans and starts the query. The batches have the column names of `plan`; dropping them stops all work. The caller
    /// watches `Monitor::stopped` and ends the part `query`.
    pub fn run(self) -> Result<Batches> { todo!() }
}
