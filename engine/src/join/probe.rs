//! The second stage: one side has ended and become a table, and the other streams past it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::Poll;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;
use futures::channel::oneshot;
use futures::stream::{Fuse, SelectAll};
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use tokio::time::timeout;
use tukwila_algebra::Side;

use super::bucket::{Backlog, Bucket};
use super::gather::{Admitted, Gathered, STALL};
use super::output::Output;
use super::page::{Heap, Page};
use super::plan::Plan;
use super::room::{Held, Room};
use super::table::Table;

pub struct Probe {
    plan: Arc<Plan>,
    room: Arc<Room>,
    /// The side that streams.
    side: Side,
    /// The buckets whose build side is in memory.
    table: Table,
    held: Held,
    /// What those buckets had gathered of the streaming side, and the memory that it takes.
    stored: Mutex<(Vec<Page>, Option<Held>)>,
    /// A worker starts on an input of its own, if there are enough, and then helps with the others.
    inputs: Vec<tokio::sync::Mutex<Fuse<SelectAll<Admitted>>>>,
    started: AtomicUsize,
    finished: AtomicUsize,
    spilled: Option<Spilled>,
}

/// The buckets whose build side is on disk. Their share of the streaming side goes there too.
struct Spilled {
    to_disk: Vec<bool>,
    buckets: Mutex<Vec<Bucket>>,
    publish: oneshot::Sender<Arc<Backlog>>,
}

impl Probe {
    pub async fn new(
        plan: Arc<Plan>,
        room: Arc<Room>,
        Gathered { build, mut buckets, mut held, rest }: Gathered,
        publish: oneshot::Sender<Arc<Backlog>>,
    ) -> Result<Self> {
        let side = build.other();
        let (mut pages, mut stored) = (vec![], vec![]);
        for bucket in &mut buckets {
            if bucket.flushed[build] {
                bucket.flush(side, &room).await?;
            } else {
                pages.append(&mut bucket.pages[build]);
                stored.append(&mut bucket.pages[side]);
            }
        }
        let table = Table::build(&plan, build, pages).await?;
        held.resize(table.bytes());
        let stored_held = room.hold(stored.iter().map(Page::held).sum());

        let mut inputs: Vec<_> = (0..rest.len().min(room.workers)).map(|_| SelectAll::new()).collect();
        for (at, partition) in rest.into_iter().enumerate() {
            inputs[at % room.workers].push(partition);
        }
        let inputs = inputs.into_iter().map(|input| input.fuse().into()).collect();
        let to_disk: Vec<_> = buckets.iter().map(|bucket| bucket.flushed[build]).collect();
        let spilled = to_disk.contains(&true).then(|| Spilled { to_disk, buckets: buckets.into(), publish });
        let (stored, started, finished) = (Mutex::new((stored, Some(stored_held))), 0.into(), 0.into());
        Ok(Self { plan, room, side, table, held, stored, inputs, started, finished, spilled })
    }

    /// Returns once the streaming side has ended.
    pub async fn work(&self, out: &mut Output) -> Result<()> {
        let worker = self.started.fetch_add(1, Relaxed);
        while let Some(mut page) = self.take_stored() {
            self.table.probe(&mut page, true, out).await?;
        }
        let heap_cost = if self.spilled.is_some() { self.room.heap() } else { 0 };
        let (mut heap, _held) = (Heap::default(), self.room.hold(heap_cost));
        for turn in 0..self.inputs.len() {
            while let Some(batch) = self.next((worker + turn) % self.inputs.len(), &mut heap, out).await? {
                if self.spilled.is_none() {
                    self.table.probe(&mut Page::new(batch), true, out).await?;
                    continue;
                }
                heap.push(Page::new(batch));
                if heap.cost >= heap_cost {
                    self.split(&mut heap, out).await?;
                }
            }
        }
        self.split(&mut heap, out).await?;
        self.finished.fetch_add(1, Relaxed);
        Ok(())
    }

    /// The last worker's part: gives the table's own rows, and hands the buckets on disk to all workers.
    pub async fn conclude(self, out: &mut Output) -> Result<()> {
        // A worker that was dropped, by a LIMIT above it, may have taken rows with it that had matches.
        if self.started.into_inner() != self.finished.into_inner() {
            return Ok(());
        }
        self.table.conclude(true, out).await?;
        drop((self.table, self.held));
        if let Some(Spilled { buckets, publish, .. }) = self.spilled {
            _ = publish.send(Arc::new(Backlog::new(self.plan, self.room, buckets.into_inner())));
        }
        Ok(())
    }

    fn take_stored(&self) -> Option<Page> {
        let (pages, held) = &mut *self.stored.lock();
        held.take_if(|_| pages.is_empty());
        pages.pop()
    }

    /// The next batch of an input. Rows that could be given are not kept back while it is awaited.
    async fn next(&self, input: usize, heap: &mut Heap, out: &mut Output) -> Result<Option<RecordBatch>> {
        // Dropping this lets go of the input, so another worker can read it while this one hands rows on.
        let pull = || async { self.inputs[input].lock().await.try_next().await };
        let ready = futures::poll!(std::pin::pin!(pull()));
        if let Poll::Ready(batch) = ready {
            return batch;
        }
        out.flush().await?;
        if !heap.is_empty() {
            let patiently = timeout(STALL, pull()).await;
            if let Ok(batch) = patiently {
                return batch;
            }
            self.split(heap, out).await?;
            out.flush().await?;
        }
        pull().await
    }

    /// Probes with the rows of `heap` whose buckets are in the table, and writes the others to disk.
    async fn split(&self, heap: &mut Heap, out: &mut Output) -> Result<()> {
        let Some(Spilled { to_disk, buckets, .. }) = &self.spilled else { return Ok(()) };
        for (bucket, mut page) in std::mem::take(heap).split(&self.plan, self.side, 0, to_disk, self.room.file())? {
            if to_disk[bucket] {
                buckets.lock()[bucket].pages[self.side].push(page);
            } else {
                self.table.probe(&mut page, true, out).await?;
            }
        }
        Ok(())
    }
}
