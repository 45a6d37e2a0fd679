//! GROUP BY with the common functions, on keys that are numbers, dates or text. DataFusion runs all others, and its
//! accumulators do the arithmetic here too.
//!
//! ```text
//!  gather ──────────────────────────────────────────► finish
//!  each partition has a table of its own, and moves    small tables are merged into one; else each bucket
//!  it to the buckets when keeping it stops paying      is merged alone, and split again if it does not fit
//! ```

mod buckets;
mod groups;
mod keys;
mod plan;
mod table;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::async_try_stream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{FutureExt, TryFutureExt, TryStreamExt};
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tukwila_algebra::Batches;

use crate::scheduler::joined;
use buckets::{Bucket, Buckets};
pub use plan::Plan;
use table::Table;

/// About as many groups as a core's cache holds.
const CACHED_GROUPS: usize = 1 << 15;

/// What is left once the input has ended. Any output partition can do any of it.
enum Work {
    Send(RecordBatch),
    Merge(Bucket),
}

/// Nothing is read before an output partition is polled.
pub fn aggregate(plan: Plan, input: Vec<Batches>) -> Vec<Batches> {
    let plan = Arc::new(plan);
    let gathered = gather(Arc::clone(&plan), input).map_ok(|work| Arc::new(Mutex::new(work)));
    let gathered = gathered.map_err(Arc::new).boxed().shared();
    let partition = |_| -> Batches {
        let (schema, plan, gathered) = (Arc::clone(&plan.output), Arc::clone(&plan), gathered.clone());
        let rows = async_try_stream(|mut emitter| async move {
            let work = gathered.await.map_err(DataFusionError::Shared)?;
            let take = || work.lock().pop();
            while let Some(next) = take() {
                match next {
                    Work::Send(batch) => emitter.emit(batch).await,
                    Work::Merge(bucket) => {
                        let more = merge(&plan, bucket).await?;
                        work.lock().extend(more);
                    }
                }
            }
            Ok(())
        });
        Box::pin(RecordBatchStreamAdapter::new(schema, rows))
    };
    (0..plan.session.config().target_partitions()).map(partition).collect()
}

async fn gather(plan: Arc<Plan>, input: Vec<Batches>) -> Result<Vec<Work>> {
    let buckets = Arc::new(Buckets::new(&plan, 0));
    let mut tasks: JoinSet<_> =
        input.into_iter().map(|rows| reduce(Arc::clone(&plan), rows, Arc::clone(&buckets))).collect();
    let mut tables = vec![];
    while let Some(ended) = tasks.join_next().await {
        tables.push(joined(ended)?);
    }
    tables.sort_by_key(Table::len);
    let Some(mut largest) = tables.pop() else { return Ok(vec![]) };
    for table in tables.iter_mut().filter(|table| table.len() > 0) {
        if buckets.is_empty() { largest.merge(&table.states()?)? } else { buckets.push(&table.states()?)? }
    }
    conclude(largest, Arc::into_inner(buckets).expect("the tasks have ended"))
}

/// Groups one partition, and gives what it has not moved to the buckets.
///
/// A table that has outgrown the cache is kept only while rows keep finding old groups in it. If they do not, the input is
/// clustered or nearly unique, and a fresh table does as well; if it is unique, none does as well for a while. The bound
/// grows with what has been moved, so that keys which come round in a long cycle are kept in the end.
async fn reduce(plan: Arc<Plan>, mut input: Batches, buckets: Arc<Buckets>) -> Result<Table> {
    let mut table = Table::new(&plan)?;
    let (mut rows, mut moved, mut to_pass) = (0, 0, 0usize);
    while let Some(batch) = input.try_next().await? {
        if to_pass > 0 {
            buckets.push(&table.pass(&batch)?)?;
            (moved, to_pass) = (moved + batch.num_rows(), to_pass.saturating_sub(batch.num_rows()));
            continue;
        }
        let (known, groups) = (table.len(), table.update(&batch)?);
        rows += groups.len();
        let is_idle = || 20 * groups.iter().filter(|group| **group < known).count() < groups.len();
        if table.is_full() || (known > CACHED_GROUPS.max(moved / 32) && is_idle()) {
            to_pass = if 10 * table.len() > 9 * rows { 8 * rows } else { 0 };
            (moved, rows) = (moved + table.len(), 0);
            buckets.push(&table.states()?)?;
        }
    }
    if table.len() > CACHED_GROUPS {
        buckets.push(&table.states()?)?;
    }
    Ok(table)
}

async fn merge(plan: &Arc<Plan>, Bucket { states, depth }: Bucket) -> Result<Vec<Work>> {
    let (mut table, buckets, mut batches) = (Table::new(plan)?, Buckets::new(plan, depth), states.read(1).remove(0));
    // The last reader frees the buffer as it goes.
    drop(states);
    while let Some(batch) = batches.try_next().await? {
        table.merge(&batch)?;
        if table.is_full() {
            buckets.push(&table.states()?)?;
        }
    }
    conclude(table, buckets)
}

/// A table's groups are final unless some of their rows may be in the buckets.
fn conclude(mut table: Table, buckets: Buckets) -> Result<Vec<Work>> {
    if buckets.is_empty() {
        return Ok(table.finish()?.into_iter().rev().map(Work::Send).collect());
    }
    if table.len() > 0 {
        buckets.push(&table.states()?)?;
    }
    Ok(buckets.close().map(Work::Merge).collect())
}
