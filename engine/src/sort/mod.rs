//! The sort of rows that fit in memory. DataFusion sorts each batch and merges them all, comparing whole keys each time,
//! which takes several times as long. Rows that do not fit go on to its operator, which can spill.

mod order;

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::interleave;
use datafusion::common::Result;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::execution::{TaskContext, async_try_stream};
use datafusion::physical_expr::{LexOrdering, PhysicalExpr};
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use tukwila_algebra::Batches;

use crate::memory::{compact, footprint};
use crate::scheduler::bridge::{self, Input, values};
use crate::scheduler::joined;

/// For each row, and again for each of its keys.
const WORKING_BYTES: usize = 24;
/// Sorting more rows than this would keep other tasks from a thread for too long.
const BRIEF_ROWS: usize = 100_000;

/// For a plan that has been optimized. A sort that keeps only its top rows is left as it is.
pub fn sort_in_memory(plan: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
    let replaced = plan.transform_up(|node| {
        Ok(match node.downcast_ref::<SortExec>().filter(|sort| sort.fetch().is_none()) {
            Some(sort) => Transformed::yes(Arc::new(MemorySortExec(sort.clone())) as _),
            None => Transformed::no(node),
        })
    });
    Ok(replaced?.data)
}

#[derive(Debug)]
struct MemorySortExec(SortExec);

impl ExecutionPlan for MemorySortExec {
    fn name(&self) -> &str {
        "MemorySortExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.0.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        self.0.children()
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.0.apply_expressions(visit)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        let sort = SortExec::new(self.0.expr().clone(), children.remove(0));
        Ok(Arc::new(Self(sort.with_preserve_partitioning(self.0.preserve_partitioning()))))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<Batches> {
        let input = self.0.input().execute(partition, Arc::clone(&context))?;
        Ok(sort(input, self.0.expr().clone(), context))
    }
}

impl DisplayAs for MemorySortExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt_as(format, f)
    }
}

fn sort(mut input: Batches, keys: LexOrdering, context: Arc<TaskContext>) -> Batches {
    let (own, schema) = (input.schema(), input.schema());
    let rows = async_try_stream(move |mut emitter| async move {
        let memory = MemoryConsumer::new("a sort").with_can_spill(true).register(context.memory_pool());
        let mut batches: Vec<RecordBatch> = vec![];
        while let Some(batch) = input.try_next().await? {
            // Twice, for the keys that are copied or computed.
            let bytes = 2 * footprint(&batch) + WORKING_BYTES * batch.num_rows() * (1 + keys.len());
            batches.push(batch);
            if memory.try_grow(bytes).is_err() {
                drop(memory);
                let all = stream::iter(batches).map(Ok).chain(input);
                let all = Input::once(vec![Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&schema), all))]);
                let mut sorted = SortExec::new(keys, all.into_plan(&schema)?).execute(0, context)?;
                while let Some(batch) = sorted.try_next().await? {
                    emitter.emit(batch).await;
                }
                return Ok(());
            }
        }
        drop(input);
        let columns = keys
            .iter()
            .map(|key| Ok((batches.iter().map(|batch| values(&key.expr, batch)).collect::<Result<_>>()?, key.options)));
        let columns: Vec<_> = columns.collect::<Result<_>>()?;
        let places = match batches.iter().map(RecordBatch::num_rows).sum::<usize>() {
            0 => return Ok(()),
            1..BRIEF_ROWS => order::places(&columns)?,
            _ => joined(SpawnedTask::spawn_blocking(move || order::places(&columns)).join().await)?,
        };
        for places in places.chunks(context.session_config().batch_size()) {
            let places = places.iter().map(|place| (place.batch as usize, place.row as usize)).collect_vec();
            let column = |at| interleave(&batches.iter().map(|it| it.column(at).as_ref()).collect_vec(), &places);
            let columns = (0..schema.fields().len()).map(column).try_collect()?;
            let rows = bridge::batch(&schema, columns, places.len())?;
            emitter.emit(compact(rows)?).await;
        }
        Ok(())
    });
    Box::pin(RecordBatchStreamAdapter::new(own, rows))
}
