//! Shares a large request among identical copies.
//!
//! It is [`split`] into parts that are small enough to be held until they are whole. So a part can be asked of two copies
//! at once, like a range of a file, and the collector places and hedges both alike.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::ScalarValue;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use futures::{StreamExt, TryStreamExt, stream};
use tukwila_algebra::{Abilities, Rel};
use tukwila_monitor::Attempt;

use super::lease::Lease;
use super::scan::{Output, Scan};
use super::statement::{self, Statement};
use super::{for_collector, split};
use crate::{Result, ScanContext};

/// One part arrives while the next is being started.
const PARTS_PER_COPY: usize = 2;
/// A part that turns out larger than this is read again as a stream, from one copy.
const MOST_HELD: usize = 64 << 20;

/// The parts of a request, if it is worth sharing.
pub async fn parts(lease: &Lease, request: &Rel, context: &ScanContext) -> Result<Option<Vec<Rel>>> {
    let Some(ranges) = split::ranges(lease, request, split::reply_bytes(request, context)) else { return Ok(None) };
    let ends = match (&ranges.ends, ranges.ends_sql(lease)) {
        (None, Some(sql)) => ask_ends(lease, sql, context).await?,
        (ends, _) => ends.clone(),
    };
    Ok(ends.and_then(|ends| ranges.between(lease, &ends)))
}

/// Reads `parts`, which together make a reply of about `bytes`.
pub async fn run(lease: &Lease, parts: Vec<Rel>, bytes: f64, context: &ScanContext, output: &Output) -> Result<()> {
    let (copies, expected) = (lease.database.spec.copies.len(), bytes as usize / parts.len());
    (0..copies).for_each(|copy| lease.collector.proved_equal(copy));
    let read = |part: Rel| async move {
        let statement = Statement::of(lease, &part, None, context)?;
        let Some((batches, _memory)) = whole(lease, &statement, expected, context).await? else {
            return Scan::new(lease, vec![statement], false, context, output).run().await;
        };
        for batch in batches {
            output.send(Ok(batch)).await.ok();
        }
        Ok(())
    };
    stream::iter(parts).map(read).buffer_unordered(PARTS_PER_COPY * copies).try_collect().await
}

/// All rows of a statement, from whichever copy has them first. `None` if there is no room for them.
async fn whole(
    lease: &Lease,
    statement: &Arc<Statement>,
    expected: usize,
    context: &ScanContext,
) -> Result<Option<(Vec<RecordBatch>, MemoryReservation)>> {
    let gather = |attempt: Attempt| async move {
        attempt.expect(expected);
        let (snapshot, _) = lease.snapshot(&attempt).await?;
        let consumer = MemoryConsumer::new(format!("a stripe of {}", lease.name()));
        let (mut held, memory) = (vec![], consumer.register(&context.session.runtime_env().memory_pool));
        let mut batches = statement::read(std::slice::from_ref(statement), &snapshot, &attempt);
        while let Some(batch) = batches.try_next().await? {
            if memory.size() > MOST_HELD || memory.try_grow(batch.get_array_memory_size()).is_err() {
                return Ok(None);
            }
            held.push(batch);
        }
        Ok(Some((held, memory)))
    };
    lease.collector.run(|attempt| async { for_collector(gather(attempt).await) }).await?
}

async fn ask_ends(lease: &Lease, sql: String, context: &ScanContext) -> Result<Option<(ScalarValue, ScalarValue)>> {
    let schema = Schema::new(["min", "max"].map(|name| Field::new(name, DataType::Int64, true)).to_vec());
    let statement =
        Statement { shown: sql.clone(), sql, schema: Arc::new(schema), place: lease.name().into(), batch_rows: 1 };
    let reply = whole(lease, &Arc::new(statement), 0, context).await?;
    let end = |column| ScalarValue::try_from_array(reply.as_ref()?.0.first()?.column(column), 0).ok();
    Ok(end(0).zip(end(1)))
}
