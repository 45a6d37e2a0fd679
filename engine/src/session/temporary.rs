//! Temporary tables. Their rows count against the memory limit, and spill like any other result.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::internal_err;
use datafusion::execution::SessionState;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{StreamExt, TryStreamExt};
use tukwila_algebra::{Abilities, Batches, Description, Link, Reading, Rel, schema_of};
use tukwila_monitor::Collector;
use tukwila_wrappers::{Relation, ScanContext, Source, Wrapper};

use super::Result;
use crate::memory::Materialization;

/// A source of one table, which never changes.
#[derive(Debug, Clone)]
pub struct Temporary {
    name: String,
    schema: SchemaRef,
    rows: Arc<Materialization>,
    /// False if it was made from a source with `share_keys = false`.
    pub share_keys: bool,
}

impl Temporary {
    pub async fn keep(name: &str, mut batches: Batches, share_keys: bool, session: &SessionState) -> Result<Self> {
        let schema = batches.schema();
        let rows = Materialization::new(Arc::clone(&schema), session);
        while let Some(batch) = batches.try_next().await? {
            rows.push(batch)?;
        }
        rows.close();
        Ok(Self { name: name.into(), schema, rows, share_keys })
    }

    pub fn count(&self) -> usize {
        self.rows.rows()
    }
}

#[async_trait]
impl Wrapper for Temporary {
    fn copies(&self) -> Vec<String> {
        vec![self.name.clone()]
    }

    async fn open(&self, _: &[Relation], _: Collector) -> tukwila_wrappers::Result<Arc<dyn Source>> {
        Ok(Arc::new(self.clone()))
    }
}

impl Abilities for Temporary {
    fn name(&self) -> &str {
        &self.name
    }

    fn reading(&self) -> Reading {
        Reading::Whole
    }

    fn link(&self) -> Option<Link> {
        None
    }

    fn accepts(&self, request: &Rel) -> bool {
        matches!(request, Rel::Scan(scan) if scan.filters.is_empty())
    }

    fn explain(&self, _: &Rel) -> String {
        "a temporary table".to_owned()
    }
}

impl Source for Temporary {
    fn describe(&self, _: usize) -> Description {
        Description { rows: Some(self.rows.rows() as f64), ..Description::new(Arc::clone(&self.schema)) }
    }

    /// One partition, so that the rows come in the order in which they were kept.
    fn scan(self: Arc<Self>, request: Rel, _: ScanContext) -> datafusion::common::Result<Vec<Batches>> {
        let Rel::Scan(scan) = request else { return internal_err!("a temporary table was asked for more than a scan") };
        let positions: Vec<_> = scan.output.iter().filter_map(|column| scan.position(column.name())).collect();
        let schema = schema_of(&scan.output);
        let own = Arc::clone(&schema);
        let batches = self.rows.read(1).remove(0).map(move |batch| {
            let (_, columns, rows) = batch?.project(&positions)?.into_parts();
            let options = RecordBatchOptions::new().with_row_count(Some(rows));
            Ok(RecordBatch::try_new_with_options(Arc::clone(&own), columns, &options)?)
        });
        Ok(vec![Box::pin(RecordBatchStreamAdapter::new(schema, batches))])
    }
}
