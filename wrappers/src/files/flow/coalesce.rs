//! Makes full batches of small ones, for as long as more rows are at hand.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::Poll;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::BatchCoalescer;
use datafusion::common::Result;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use tukwila_algebra::{Batches, Scan, schema_of};

/// The partitions of `scan`. Together they end once they have its `limit`.
pub fn coalesce(partitions: Vec<BoxStream<'static, Result<RecordBatch>>>, scan: &Scan, rows: usize) -> Vec<Batches> {
    let (schema, limit, given) = (schema_of(&scan.output), scan.limit, Arc::new(AtomicUsize::new(0)));
    let partition = |input: BoxStream<'static, Result<RecordBatch>>| {
        let (mut input, given) = (input.fuse(), Arc::clone(&given));
        let mut gathered = BatchCoalescer::new(Arc::clone(&schema), rows);
        let batches = stream::poll_fn(move |context| {
            loop {
                if let Some(batch) = gathered.next_completed_batch() {
                    return Poll::Ready(Some(Ok(batch)));
                }
                let enough = limit.is_some_and(|limit| given.load(Relaxed) >= limit);
                match if enough { Poll::Ready(None) } else { input.poll_next_unpin(context)? } {
                    Poll::Ready(Some(batch)) => {
                        given.fetch_add(batch.num_rows(), Relaxed);
                        // Copying a batch of this size would cost more than handing it on as it is.
                        if gathered.is_empty() && batch.num_rows() >= rows / 4 || batch.num_columns() == 0 {
                            return Poll::Ready(Some(Ok(batch)));
                        }
                        gathered.push_batch(batch)?;
                        if gathered.get_buffered_rows() >= rows / 2 {
                            gathered.finish_buffered_batch()?;
                        }
                    }
                    _ if !gathered.is_empty() => gathered.finish_buffered_batch()?,
                    idle => return idle.map(|_| None),
                }
            }
        });
        Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&schema), batches)) as Batches
    };
    partitions.into_iter().map(partition).collect()
}
