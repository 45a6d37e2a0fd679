//! The first stage: keeps what arrives until one side ends.
//!
//! With a build side named, only that side is read. Otherwise the join is double pipelined: it reads whichever input
//! is ready, and joins the new rows of each side with all rows of the other in *rounds*. A round hashes only the smaller
//! of the two, and the pause after it grows with what is kept. So rows come out as they arrive from slow sources, and
//! fast ones do not pay for two full tables of which one would be thrown away.

use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{DataFusionError, Result};
use futures::stream::{self, BoxStream, FuturesUnordered};
use futures::{FutureExt, StreamExt, TryStreamExt};
use tokio::task::JoinError;
use tokio::time::{Instant, sleep, sleep_until};
use tukwila_algebra::{Batches, Side};
use tukwila_monitor::Overflow;

use super::bucket::{Bucket, FANOUT};
use super::output::Output;
use super::page::{Heap, Page};
use super::plan::{BOTH, Plan, Sides};
use super::room::{Held, Room};
use crate::memory::compact;

/// One partition of a side, with the columns that the join keeps.
pub type Admitted = BoxStream<'static, Result<RecordBatch>>;

pub struct Gathered {
    /// The side that has ended.
    pub build: Side,
    pub buckets: Vec<Bucket>,
    pub held: Held,
    /// What is still to come of the other side.
    pub rest: Vec<Admitted>,
}

/// Inputs that are silent for this long have stalled. It is longer than the gaps in a healthy transfer.
pub const STALL: Duration = Duration::from_millis(100);
/// A round takes under half a nanosecond for each byte that is kept, so rounds get about a tenth of one core.
const PAUSE_PER_BYTE: Duration = Duration::from_nanos(4);

/// Returns `None` if the result is complete already.
pub async fn gather(
    plan: &Arc<Plan>,
    room: &Arc<Room>,
    mut inputs: Sides<Vec<Batches>>,
    out: &mut Output,
) -> Result<Option<Gathered>> {
    let [left, right] = BOTH.map(|side| Reader::new(plan, side, std::mem::take(&mut inputs[side])));
    let mut readers = Sides(left, right);
    let mut store = Store::new(plan, room);
    let build = match plan.build {
        Some(side) => {
            while let Some(batch) = readers[side].next().await? {
                store.add(side, batch).await?;
            }
            side
        }
        None => pipeline(&mut readers, &mut store, out).await?,
    };
    store.settle().await?;
    if plan.needs(build) && store.buckets.iter().all(|bucket| bucket.pages[build].is_empty()) {
        return Ok(None);
    }
    let rest = readers.starting_with(build).1.into_rest();
    Ok(Some(Gathered { build, buckets: store.buckets, held: store.held, rest }))
}

/// Reads both sides, and returns the one that ends first.
async fn pipeline(Sides(left, right): &mut Sides<Reader>, store: &mut Store, out: &mut Output) -> Result<Side> {
    let mut next_round = Instant::now();
    loop {
        let paused = store.has_overflowed() && store.room.part.overflow() == Overflow::LeftFlush;
        let due = |bucket: &Bucket| bucket.is_resident() && bucket.is_behind();
        let (side, arrival) = tokio::select! {
            arrival = left.next(), if !paused => (Side::Left, arrival?),
            arrival = right.next() => (Side::Right, arrival?),
            () = sleep_until(next_round), if store.buckets.iter().any(due) => {
                for bucket in store.buckets.iter_mut().filter(|bucket| due(bucket)) {
                    bucket.round(&store.plan, &store.room, out).await?;
                }
                out.flush().await?;
                next_round = Instant::now() + PAUSE_PER_BYTE * u32::try_from(store.resident).unwrap_or(u32::MAX);
                continue;
            }
            () = sleep(STALL), if store.has_overflowed() => {
                // Time that nobody else wants goes to the buckets on disk, until an input speaks again.
                store.settle().await?;
                for bucket in store.buckets.iter_mut().filter(|bucket| bucket.is_behind()) {
                    bucket.round(&store.plan, &store.room, out).await?;
                    out.flush().await?;
                    if right.is_ready() || !paused && left.is_ready() {
                        break;
                    }
                }
                continue;
            }
        };
        match arrival {
            Some(batch) => store.add(side, batch).await?,
            None => return Ok(side),
        }
    }
}

/// The pages of both sides: in one bucket while they fit, and in [`FANOUT`] once the side that stays does not.
struct Store {
    plan: Arc<Plan>,
    room: Arc<Room>,
    buckets: Vec<Bucket>,
    /// The cost of the pages of `buckets` that are in memory.
    resident: usize,
    held: Held,
    /// New pages on their way into buckets.
    heaps: Sides<Heap>,
    splits: FuturesUnordered<SpawnedTask<Result<Split>>>,
}

type Split = (Side, Vec<(usize, Page)>);

impl Store {
    fn new(plan: &Arc<Plan>, room: &Arc<Room>) -> Self {
        Self {
            plan: Arc::clone(plan),
            room: Arc::clone(room),
            buckets: vec![Bucket::default()],
            resident: 0,
            held: room.hold(0),
            heaps: Sides::default(),
            splits: FuturesUnordered::new(),
        }
    }

    fn has_overflowed(&self) -> bool {
        !self.buckets.iter().all(Bucket::is_resident)
    }

    async fn add(&mut self, side: Side, batch: RecordBatch) -> Result<()> {
        self.route(side, Page::new(batch)).await?;
        let fits = |store: &Self| store.resident == 0 || store.resident + store.in_transit() <= store.room.ceiling();
        if !fits(self) {
            self.room.part.out_of_memory();
            // A rule may have granted more.
            if !fits(self) {
                self.overflow().await?;
            }
        }
        self.held.resize(self.resident + self.in_transit());
        Ok(())
    }

    fn in_transit(&self) -> usize {
        if self.buckets.len() == 1 { 0 } else { self.room.heap() * self.room.workers }
    }

    /// Writes pages to disk until half the room is free.
    async fn overflow(&mut self) -> Result<()> {
        let target = self.room.ceiling() / 2;
        if self.plan.build.is_none() && self.room.part.overflow() == Overflow::LeftFlush {
            for bucket in &mut self.buckets {
                bucket.flush(Side::Left, &self.room).await?;
            }
            self.resident = self.buckets.iter().map(Bucket::held).sum();
            // Left is paused now. If that made any room, right may yet end within it.
            if self.resident + self.in_transit() <= 2 * target {
                return Ok(());
            }
        }
        if self.buckets.len() == 1 {
            self.fan_out().await?;
        }
        while self.resident > target
            && let Some(largest) = self.buckets.iter_mut().max_by_key(|bucket| bucket.held())
        {
            self.resident -= largest.held();
            for side in BOTH {
                largest.flush(side, &self.room).await?;
            }
        }
        Ok(())
    }

    /// Splits the only bucket, and sends half of the parts to disk at once.
    async fn fan_out(&mut self) -> Result<()> {
        let Bucket { mut pages, flushed, .. } = std::mem::take(&mut self.buckets[0]);
        let flushed = |part| if part < FANOUT / 2 { flushed } else { Sides(true, true) };
        self.buckets = (0..FANOUT).map(|part| Bucket { flushed: flushed(part), ..Bucket::default() }).collect();
        self.resident = 0;
        for side in BOTH {
            for page in std::mem::take(&mut pages[side]) {
                self.route(side, page).await?;
            }
        }
        // Old pages must be in their buckets before the next round makes others old.
        self.settle().await
    }

    async fn route(&mut self, side: Side, page: Page) -> Result<()> {
        if self.buckets.len() == 1 {
            return self.place((side, vec![(0, page)]));
        }
        self.heaps[side].push(page);
        if self.heaps[side].cost >= self.room.heap() {
            self.start_split(side);
            self.await_splits(self.room.workers - 1).await?;
        }
        Ok(())
    }

    /// Puts every page that has arrived in its bucket.
    async fn settle(&mut self) -> Result<()> {
        BOTH.into_iter().for_each(|side| self.start_split(side));
        self.await_splits(0).await
    }

    fn start_split(&mut self, side: Side) {
        let heap = std::mem::take(&mut self.heaps[side]);
        if !heap.is_empty() {
            let (plan, file) = (Arc::clone(&self.plan), self.room.file().clone());
            let to_disk: Vec<_> = self.buckets.iter().map(|bucket| bucket.flushed[side]).collect();
            self.splits
                .push(SpawnedTask::spawn(async move { Ok((side, heap.split(&plan, side, 0, &to_disk, &file)?)) }));
        }
    }

    async fn await_splits(&mut self, left_running: usize) -> Result<()> {
        while self.splits.len() > left_running
            && let Some(split) = self.splits.next().await
        {
            self.place(split.map_err(task_failed)??)?;
        }
        Ok(())
    }

    fn place(&mut self, (side, pages): Split) -> Result<()> {
        for (bucket, mut page) in pages {
            let bucket = &mut self.buckets[bucket];
            if bucket.flushed[side] {
                page.spill(self.room.file())?;
            }
            self.resident += page.held();
            bucket.pages[side].push(page);
            bucket.grown = true;
        }
        Ok(())
    }
}

/// Gives a partition back with its batch.
type NextBatch = SpawnedTask<Result<Option<(RecordBatch, Admitted)>>>;

/// Reads the partitions of one side in parallel, each one batch ahead, and can hand them on unfinished.
struct Reader {
    unstarted: Vec<Admitted>,
    reading: FuturesUnordered<NextBatch>,
    /// What [`Reader::is_ready`] has found.
    peeked: Option<Result<Option<RecordBatch>>>,
}

impl Reader {
    fn new(plan: &Arc<Plan>, side: Side, partitions: Vec<Batches>) -> Self {
        let admit = |partition: Batches| {
            let plan = Arc::clone(plan);
            let batches = partition.try_filter(|batch| std::future::ready(batch.num_rows() > 0));
            batches.map(move |batch| plan.inputs[side].admit(&batch?)).boxed()
        };
        Self { unstarted: partitions.into_iter().map(admit).collect(), reading: FuturesUnordered::new(), peeked: None }
    }

    /// Cancel-safe.
    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        if let Some(peeked) = self.peeked.take() {
            return peeked;
        }
        std::mem::take(&mut self.unstarted).into_iter().for_each(|partition| self.read(partition));
        while let Some(read) = self.reading.next().await {
            if let Some((batch, partition)) = read.map_err(task_failed)?? {
                self.read(partition);
                return Ok(Some(batch));
            }
        }
        Ok(None)
    }

    fn is_ready(&mut self) -> bool {
        self.peeked = self.next().now_or_never();
        self.peeked.is_some()
    }

    fn read(&mut self, mut partition: Admitted) {
        self.reading.push(SpawnedTask::spawn(async move {
            partition.try_next().await?.map(|batch| Ok((compact(batch)?, partition))).transpose()
        }));
    }

    fn into_rest(self) -> Vec<Admitted> {
        let resumed = self.reading.into_iter().map(|task| {
            let rest = task.map(|read| match read.map_err(task_failed).flatten() {
                Ok(Some((batch, partition))) => stream::iter([Ok(batch)]).chain(partition).boxed(),
                Ok(None) => stream::empty().boxed(),
                Err(error) => stream::iter([Err(error)]).boxed(),
            });
            rest.flatten_stream().boxed()
        });
        let peeked = self.peeked.and_then(Result::transpose).map(|batch| stream::iter([batch]).boxed());
        self.unstarted.into_iter().chain(resumed).chain(peeked).collect()
    }
}

pub fn task_failed(error: JoinError) -> DataFusionError {
    DataFusionError::ExecutionJoin(Box::new(error))
}
