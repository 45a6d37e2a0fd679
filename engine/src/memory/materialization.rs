//! The buffer that a fragment's result lives in.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::common::utils::memory::RecordBatchMemoryCounter;
use datafusion::execution::SessionState;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::stream;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::coop::consume_budget;
use tukwila_algebra::Batches;

use super::{Kept, Lease, SpillFile, compact};

/// An append-only, spillable buffer. It is freed when its last handle and reader are dropped.
#[derive(Debug)]
pub struct Materialization {
    schema: SchemaRef,
    batch_rows: usize,
    file: SpillFile,
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Debug)]
struct State {
    /// Each with the bytes of the lease that it accounts for. `None` once its last reader has taken it.
    batches: Vec<Option<(Kept, usize)>>,
    rows: usize,
    bytes: usize,
    buffers: RecordBatchMemoryCounter,
    lease: Lease,
    /// Once a batch has gone to disk all later ones do, since they may share buffers that were not paid for.
    spilling: bool,
    closed: bool,
}

/// A pass over the buffer, shared by the partitions of one reader.
struct Cursor {
    buffer: Arc<Materialization>,
    next: AtomicUsize,
}

impl Materialization {
    pub fn new(schema: SchemaRef, session: &SessionState) -> Arc<Self> {
        let state = State {
            batches: vec![],
            rows: 0,
            bytes: 0,
            buffers: RecordBatchMemoryCounter::new(),
            lease: Lease::new("a fragment's result", &session.runtime_env().memory_pool),
            spilling: false,
            closed: false,
        };
        let batch_rows = session.config().batch_size();
        Arc::new(Self { schema, batch_rows, file: SpillFile::default(), state: state.into(), changed: Notify::new() })
    }

    /// Any number of tasks may append.
    pub fn push(&self, batch: RecordBatch) -> Result<()> {
        for start in (0..batch.num_rows()).step_by(self.batch_rows) {
            let batch = compact(batch.slice(start, self.batch_rows.min(batch.num_rows() - start)))?;
            let charge = self.state.lock().admit(&batch);
            let mut kept = Kept::Memory(batch);
            if charge.is_none() {
                kept.spill(&self.file)?;
            }
            let mut state = self.state.lock();
            state.rows += kept.rows();
            state.bytes += charge.unwrap_or_else(|| kept.bytes());
            state.batches.push(Some((kept, charge.unwrap_or(0))));
        }
        self.changed.notify_waiters();
        Ok(())
    }

    pub fn close(&self) {
        self.state.lock().closed = true;
        self.changed.notify_waiters();
    }

    pub fn is_closed(&self) -> bool {
        self.state.lock().closed
    }

    pub async fn closed(&self) {
        loop {
            let changed = self.changed.notified();
            if self.is_closed() {
                return;
            }
            changed.await;
        }
    }

    pub fn rows(&self) -> usize {
        self.state.lock().rows
    }

    /// Its size if it were all in memory.
    pub fn bytes(&self) -> usize {
        self.state.lock().bytes
    }

    /// Every row once, shared among `partitions` streams that follow the buffer while it fills. With one partition, in
    /// the order of `push`. If these streams are all that is left of the buffer, they free it as they go.
    pub fn read(self: &Arc<Self>, partitions: usize) -> Vec<Batches> {
        let cursor = Arc::new(Cursor { buffer: Arc::clone(self), next: 0.into() });
        let partition = |_| -> Batches {
            let batches = stream::try_unfold(Arc::clone(&cursor), |cursor| async move {
                Ok(cursor.next().await?.map(|batch| (batch, cursor)))
            });
            Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.schema), batches))
        };
        (0..partitions).map(partition).collect()
    }

    /// One column of a closed buffer, unless some of it has spilled.
    pub fn column(&self, index: usize) -> Option<Vec<ArrayRef>> {
        let state = self.state.lock();
        state.batches.iter().map(|entry| Some(Arc::clone(entry.as_ref()?.0.resident()?.column(index)))).collect()
    }
}

impl State {
    /// Pays for those buffers of `batch` that no earlier batch shares, if there is room.
    fn admit(&mut self, batch: &RecordBatch) -> Option<usize> {
        if self.spilling {
            return None;
        }
        let charge = self.buffers.count_batch(batch);
        self.spilling = self.lease.size() + charge > self.lease.buffer_ceiling();
        (!self.spilling).then(|| {
            self.lease.resize(self.lease.size() + charge);
            charge
        })
    }
}

impl Cursor {
    async fn next(&self) -> Result<Option<RecordBatch>> {
        consume_budget().await;
        loop {
            let changed = self.buffer.changed.notified();
            let (run, closed) = self.claim();
            match run.as_slice() {
                [] if closed => return Ok(None),
                [] => changed.await,
                [one] => return one.load().map(Some),
                many => {
                    let batches = many.iter().map(Kept::load).collect::<Result<Vec<_>>>()?;
                    return Ok(Some(concat_batches(&self.buffer.schema, &batches)?));
                }
            }
        }
    }

    /// The next batch and, while that makes less than half a full one, those that have arrived after it.
    fn claim(&self) -> (Vec<Kept>, bool) {
        let state = &mut *self.buffer.state.lock();
        let last_reader = Arc::strong_count(&self.buffer) == 1;
        let (mut run, mut rows) = (vec![], 0);
        while let Some(entry) = state.batches.get_mut(self.next.load(Relaxed))
            && let Some((kept, charge)) = entry
            && 2 * rows < self.buffer.batch_rows
            && rows + kept.rows() <= self.buffer.batch_rows
        {
            rows += kept.rows();
            run.push(kept.clone());
            if last_reader {
                state.lease.resize(state.lease.size() - *charge);
                *entry = None;
            }
            self.next.fetch_add(1, Relaxed);
        }
        (run, state.closed)
    }
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::array::{AsArray, StringViewArray};
    use datafusion::execution::SessionStateBuilder;
    use futures::{FutureExt, StreamExt, TryStreamExt};

    use super::*;

    fn text(rows: usize) -> RecordBatch {
        let values = StringViewArray::from_iter_values((0..rows).map(|row| format!("a long enough value {row}")));
        RecordBatch::try_from_iter([("text", Arc::new(values) as ArrayRef)]).unwrap()
    }

    fn buffer(limit: usize) -> (Arc<Materialization>, SessionState) {
        let session = SessionStateBuilder::new().with_runtime_env(crate::memory::runtime(Some(limit)).unwrap()).build();
        (Materialization::new(text(0).schema(), &session), session)
    }

    #[tokio::test]
    async fn rows_keep_their_order_across_a_spill_and_the_last_reader_frees_them() {
        let (buffer, session) = buffer(300_000);
        let all = text(20_000);
        (0..200).for_each(|part| buffer.push(all.slice(part * 100, 100)).unwrap());
        buffer.close();
        let pool = &session.runtime_env().memory_pool;
        assert!(pool.reserved() <= 100_000 && buffer.column(0).is_none());
        for _ in 0..2 {
            let batches: Vec<_> = buffer.read(1).remove(0).try_collect().await.unwrap();
            assert_eq!(batches.len(), 5);
            assert_eq!(concat_batches(&all.schema(), &batches).unwrap(), all);
        }
        drop(buffer);
        assert_eq!(pool.reserved(), 0);
    }

    #[tokio::test]
    async fn a_reader_gets_what_has_arrived_without_waiting_for_more() {
        let (buffer, _) = buffer(1 << 30);
        let mut reader = buffer.read(2).remove(0);
        assert!(reader.next().now_or_never().is_none());
        buffer.push(text(3)).unwrap();
        assert_eq!(reader.next().await.unwrap().unwrap().num_rows(), 3);
        buffer.close();
        assert!(reader.next().await.is_none());
    }

    #[test]
    fn garbage_is_dropped_and_a_shared_buffer_counts_once() {
        let (buffer, _) = buffer(1 << 30);
        let all = text(8_000);
        buffer.push(all.clone()).unwrap();
        let once = buffer.bytes();
        buffer.push(all.clone()).unwrap();
        assert_eq!(buffer.bytes(), once);
        buffer.push(all.slice(0, 10)).unwrap();
        let kept = buffer.column(0).unwrap().remove(2);
        assert!(kept.as_string_view().data_buffers()[0].len() < 1_000);
    }
}
