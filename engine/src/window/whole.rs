//! The other window functions that need a whole partition, such as `ntile`.
//!
//! DataFusion's operator gathers all of its input, and does not count it. That input is sorted by partition, so this one
//! keeps only the partition that is still arriving, within the memory limit.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, RecordBatch};
use datafusion::arrow::compute::{concat, concat_batches, partition};
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::utils::get_row_at_idx;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::execution::{TaskContext, async_try_stream};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::windows::WindowAggExec;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::TryStreamExt;
use itertools::Itertools;
use tukwila_algebra::Batches;

use crate::memory::{compact, footprint};

/// For a plan that has been optimized.
pub fn count_partitions(plan: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
    let counted = plan.transform_up(|node| {
        Ok(match node.downcast_ref::<WindowAggExec>() {
            Some(window) => Transformed::yes(Arc::new(WindowExec(window.clone())) as _),
            None => Transformed::no(node),
        })
    });
    Ok(counted?.data)
}

#[derive(Debug, Clone)]
struct WindowExec(WindowAggExec);

impl WindowExec {
    /// The keys of these rows, and where each of their partitions starts.
    fn partitions(&self, rows: &RecordBatch) -> Result<(Vec<ArrayRef>, Vec<usize>)> {
        let keys = self.0.partition_by_sort_keys()?;
        let keys: Vec<_> =
            keys.iter().map(|key| key.evaluate_to_sort_column(rows).map(|it| it.values)).try_collect()?;
        let starts =
            if keys.is_empty() { vec![0] } else { partition(&keys)?.ranges().iter().map(|it| it.start).collect() };
        Ok((keys, starts))
    }

    /// Whole partitions with the values of the functions, in batches of `size` rows.
    fn evaluate(&self, batches: Vec<RecordBatch>, size: usize) -> Result<Vec<RecordBatch>> {
        let rows = concat_batches(&self.0.input().schema(), &batches)?;
        drop(batches);
        let count = rows.num_rows();
        if count == 0 {
            return Ok(vec![]);
        }
        let bounds = self.partitions(&rows)?.1.into_iter().chain([count]).tuple_windows();
        let partitions = bounds.map(|(start, end)| rows.slice(start, end - start)).collect_vec();
        let mut columns = rows.columns().to_vec();
        for function in self.0.window_expr() {
            let values: Vec<_> = partitions.iter().map(|rows| function.evaluate(rows)).try_collect()?;
            columns.push(concat(&values.iter().map(|values| values as &dyn Array).collect_vec())?);
        }
        let rows = RecordBatch::try_new(self.schema(), columns)?;
        Ok((0..count).step_by(size).map(|start| rows.slice(start, size.min(count - start))).collect())
    }
}

impl ExecutionPlan for WindowExec {
    fn name(&self) -> &str {
        "WindowExec"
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
        Ok(Arc::new(Self(WindowAggExec::try_new(self.0.window_expr().to_vec(), children.remove(0), true)?)))
    }

    fn execute(&self, share: usize, context: Arc<TaskContext>) -> Result<Batches> {
        let memory = MemoryConsumer::new("a partition of a window function").register(context.memory_pool());
        let (window, size) = (self.clone(), context.session_config().batch_size());
        let mut input = self.0.input().execute(share, context)?;
        let rows = async_try_stream(move |mut emitter| async move {
            let (mut open, mut open_key) = (vec![], vec![]);
            while let Some(mut batch) = input.try_next().await? {
                if batch.num_rows() == 0 {
                    continue;
                }
                let (keys, starts) = window.partitions(&batch)?;
                let last = starts[starts.len() - 1];
                let key = get_row_at_idx(&keys, last)?;
                if key != open_key {
                    open.push(batch.slice(0, last));
                    for rows in window.evaluate(std::mem::take(&mut open), size)? {
                        emitter.emit(rows).await;
                    }
                    (batch, open_key) = (batch.slice(last, batch.num_rows() - last), key);
                    memory.free();
                }
                let batch = compact(batch)?;
                // It is copied once more, into one piece.
                memory.try_grow(2 * footprint(&batch))?;
                open.push(batch);
            }
            for rows in window.evaluate(open, size)? {
                emitter.emit(rows).await;
            }
            Ok(())
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), rows)))
    }
}

impl DisplayAs for WindowExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt_as(format, f)
    }
}
