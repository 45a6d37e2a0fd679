//! Lets DataFusion's operators read our streams, and gives theirs our schemas.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, internal_datafusion_err};
use datafusion::datasource::provider_as_source;
use datafusion::execution::{SessionState, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{ExecutionPlan, InputOrderMode, execute_stream_partitioned};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use parking_lot::Mutex;
use tukwila_algebra::{Batches, Col, Hole, checked, schema_of};

use crate::sort::sort_in_memory;
use crate::window;

type Open = Arc<dyn Fn() -> Result<BoxStream<'static, Result<RecordBatch>>> + Send + Sync>;

/// What fills a hole: a way to open each partition.
pub struct Input(Vec<Open>);

impl Input {
    pub fn once(partitions: Vec<Batches>) -> Self {
        let once = |batches: Batches| {
            let unread = Mutex::new(Some(batches.boxed()));
            Arc::new(move || unread.lock().take().ok_or_else(|| internal_datafusion_err!("a stream was read twice")))
                as Open
        };
        Self(partitions.into_iter().map(once).collect())
    }

    pub fn repeatable(
        open: impl Fn() -> Result<BoxStream<'static, Result<RecordBatch>>> + Send + Sync + 'static,
    ) -> Self {
        Self(vec![Arc::new(open)])
    }

    pub fn into_plan(self, schema: &SchemaRef) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(StreamingTableExec::try_new(Arc::clone(schema), self.partitions(schema), None, [], false, None)?))
    }

    fn partitions(&self, schema: &SchemaRef) -> Vec<Arc<dyn PartitionStream>> {
        self.0
            .iter()
            .map(|open| Arc::new(Partition { schema: Arc::clone(schema), open: Arc::clone(open) }) as _)
            .collect()
    }
}

/// The first input of a plan for [`run`].
pub fn hole(columns: &[Col]) -> Result<LogicalPlan> {
    Ok(Hole::scan(0, &Arc::new(DFSchema::try_from(schema_of(columns))?)))
}

/// Runs `plan` as it is, with no logical optimization.
pub async fn run(
    plan: LogicalPlan,
    inputs: Vec<Input>,
    schema: SchemaRef,
    session: &Arc<SessionState>,
) -> Result<Vec<Batches>> {
    let filled = plan.transform_up_with_subqueries(|mut node| {
        if let LogicalPlan::TableScan(scan) = &mut node
            && let Some(Hole { input, schema }) = (scan.source.as_ref() as &dyn Any).downcast_ref()
        {
            let partitions = inputs[*input].partitions(schema);
            scan.source = provider_as_source(Arc::new(StreamingTable::try_new(Arc::clone(schema), partitions)?));
        }
        Ok(Transformed::yes(node))
    })?;
    let logical = checked(filled.data)?;
    let plan = sort_in_memory(session.query_planner().create_physical_plan(&logical, session.as_ref()).await?)?;
    let partitions = if let (LogicalPlan::Window(window), Some(sorted)) = (&logical, sorted_for_window(&plan))
        && let Some(own) = window::Plan::new(window, session)?.map(Arc::new)
    {
        let sorted = execute_stream_partitioned(sorted, session.task_ctx())?;
        sorted.into_iter().map(|rows| own.run(rows, session)).collect()
    } else {
        execute_stream_partitioned(window::count_partitions(plan)?, session.task_ctx())?
    };
    Ok(partitions.into_iter().map(|batches| relabel(batches, Arc::clone(&schema))).collect())
}

/// The input of a window's plan, if it has the rows of each partition together and in order.
fn sorted_for_window(plan: &Arc<dyn ExecutionPlan>) -> Option<Arc<dyn ExecutionPlan>> {
    let bounded = plan.downcast_ref::<BoundedWindowAggExec>();
    let is_sorted =
        plan.is::<WindowAggExec>() || bounded.is_some_and(|it| it.input_order_mode == InputOrderMode::Sorted);
    plan.children().pop().filter(|_| is_sorted).cloned()
}

struct Partition {
    schema: SchemaRef,
    open: Open,
}

impl PartitionStream for Partition {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> Batches {
        let batches = stream::iter([(self.open)()]).try_flatten();
        relabel(Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.schema), batches)), Arc::clone(&self.schema))
    }
}

impl fmt::Debug for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Partition")
    }
}

/// The first columns, by position, under another schema.
pub fn relabel(batches: Batches, schema: SchemaRef) -> Batches {
    let own = Arc::clone(&schema);
    let relabelled = batches.map(move |read| {
        read.and_then(|read| batch(&own, read.columns()[..own.fields().len()].to_vec(), read.num_rows()))
    });
    Box::pin(RecordBatchStreamAdapter::new(schema, relabelled))
}

/// A batch of `schema`. The nested fields of a computed value may differ from the planned ones in their nullability.
pub fn batch(schema: &SchemaRef, mut values: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    for (array, field) in
        values.iter_mut().zip(schema.fields()).filter(|(array, field)| array.data_type() != field.data_type())
    {
        *array = cast_with_options(array, field.data_type(), &CastOptions { safe: false, ..CastOptions::default() })?;
    }
    Ok(RecordBatch::try_new_with_options(
        Arc::clone(schema),
        values,
        &RecordBatchOptions::new().with_row_count(Some(rows)),
    )?)
}

/// Applies `change` to each batch of each partition.
pub fn map(
    partitions: Vec<Batches>,
    columns: &[Col],
    change: impl Fn(RecordBatch) -> Result<RecordBatch> + Send + Sync + 'static,
) -> Vec<Batches> {
    let (schema, change): (_, Arc<dyn Fn(_) -> _ + Send + Sync>) = (schema_of(columns), Arc::new(change));
    let changed = partitions.into_iter().map(|batches| {
        let change = Arc::clone(&change);
        Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&schema), batches.map(move |batch| change(batch?))))
            as Batches
    });
    changed.collect_vec()
}

/// The value of `expr` for each row.
pub fn values(expr: &Arc<dyn PhysicalExpr>, rows: &RecordBatch) -> Result<ArrayRef> {
    expr.evaluate(rows)?.into_array(rows.num_rows())
}
