//! Temporary tables. Their rows count against the memory limit, and spill like any other result.

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::execution::{SessionState, TaskContext};
use datafusion::physical_plan::streaming::PartitionStream;
use futures::TryStreamExt;
use tukwila_algebra::Batches;

use super::Result;
use crate::memory::Materialization;

pub async fn keep(mut batches: Batches, session: &SessionState) -> Result<Arc<dyn TableProvider>> {
    let schema = batches.schema();
    let rows = Materialization::new(Arc::clone(&schema), session);
    while let Some(batch) = batches.try_next().await? {
        rows.push(batch)?;
    }
    rows.close();
    Ok(Arc::new(StreamingTable::try_new(Arc::clone(&schema), vec![Arc::new(Kept { schema, rows })])?))
}

#[derive(Debug)]
struct Kept {
    schema: SchemaRef,
    rows: Arc<Materialization>,
}

impl PartitionStream for Kept {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> Batches {
        self.rows.read(1).remove(0)
    }
}
