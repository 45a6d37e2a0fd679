//! Where a worker puts the rows of the result.

use std::sync::Arc;

use datafusion::arrow::array::{BooleanArray, RecordBatch, new_null_array};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::{BatchCoalescer, FilterBuilder};
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::TryEmitter;
use tukwila_algebra::{JoinKind, Side};

use super::plan::{Origin, Plan};

pub struct Output {
    plan: Arc<Plan>,
    emitter: TryEmitter<RecordBatch, DataFusionError>,
    small: BatchCoalescer,
}

/// From an eighth of a full batch up, copying rows costs more than the operators above spend on one more batch.
const SMALL_PART: usize = 8;

impl Output {
    pub fn new(plan: &Arc<Plan>, emitter: TryEmitter<RecordBatch, DataFusionError>) -> Self {
        Self { plan: Arc::clone(plan), emitter, small: BatchCoalescer::new(plan.output.schema(), plan.batch_rows) }
    }

    /// Hands a batch on now.
    pub async fn send(&mut self, batch: RecordBatch) {
        self.emitter.emit(batch).await;
    }

    /// Hands a batch on, or keeps it until more have come if it is small.
    pub async fn push(&mut self, batch: RecordBatch) -> Result<()> {
        if batch.num_rows() * SMALL_PART >= self.plan.batch_rows {
            self.send(batch).await;
        } else {
            self.small.push_batch(batch)?;
            self.send_completed().await;
        }
        Ok(())
    }

    /// Hands on what is kept. A worker does so before it waits for anything.
    pub async fn flush(&mut self) -> Result<()> {
        self.small.finish_buffered_batch()?;
        self.send_completed().await;
        Ok(())
    }

    async fn send_completed(&mut self) {
        while let Some(batch) = self.small.next_completed_batch() {
            self.send(batch).await;
        }
    }

    /// Gives the rows of `batch` that are in the result without a partner, from which had a match `before` its latest
    /// probe and which have one `now`. That there is no match is known only after the `last`.
    pub async fn singles(
        &mut self,
        side: Side,
        batch: &RecordBatch,
        before: &BooleanBuffer,
        now: &BooleanBuffer,
        last: bool,
    ) -> Result<()> {
        let due = match self.plan.kind {
            JoinKind::Semi => now ^ before,
            _ if !last => return Ok(()),
            JoinKind::Mark(_) => BooleanBuffer::new_set(now.len()),
            _ => !now,
        };
        let due = FilterBuilder::new(&BooleanArray::new(due, None)).optimize().build();
        let rows = self.plan.output.fill(due.count(), |origin, data_type| match origin {
            Origin::Column(of, column) if of == side => Ok(due.filter(batch.column(column))?),
            Origin::Column(..) => Ok(new_null_array(data_type, due.count())),
            Origin::Mark => Ok(Arc::new(BooleanArray::new(now.clone(), None))),
        })?;
        self.push(rows).await
    }
}
