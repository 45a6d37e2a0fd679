//! Buckets, and why no match is lost or repeated however often the join overflows.
//!
//! Rows are dealt into buckets by a hash of their keys, so two rows that match are in one bucket. A bucket has a list
//! of pages for each side. A page is *old* or *new*, and this always holds:
//!
//! > The pairs of rows that have been tested are exactly those with both rows on old pages.
//!
//! ```text
//!              right: old   new
//!    left: old       done    2       A round tests 1 and 2, and then calls every page old.
//!          new        1      1       The last pass over a bucket tests all but "done".
//! ```
//!
//! - A page arrives new, which adds no tested pair.
//! - Writing a page to disk changes where it is and nothing else. So `left_flush` and `symmetric_flush`, which only
//!   choose pages to write, cannot change the result, in whatever order they are used.
//! - Splitting a bucket moves each row to a page of its own age, and parts no two rows that match.
//! - A round and the last pass each test every remaining pair once: one side is cut into blocks that fit in memory,
//!   and each block meets each page of the other. That needs no hash to spread the rows, so a single key that is
//!   larger than memory finishes too.
//!
//! Each row also has a bit that says whether it has had a match. It stays in memory and follows the row through splits.
//! A semi join gives a row when its bit turns on. Outer, anti and mark joins read the bit once, when the other side
//! has ended and the row has met the last block of it.

use std::sync::Arc;

use datafusion::common::Result;
use parking_lot::Mutex;
use tokio::task::coop::consume_budget;
use tukwila_algebra::Side;

use super::output::Output;
use super::page::{Heap, Page};
use super::plan::{BOTH, Plan, Sides};
use super::room::Room;
use super::table::Table;
use crate::memory::SpillFile;

#[derive(Default)]
pub struct Bucket {
    pub pages: Sides<Vec<Page>>,
    /// The pages of this side are on disk, and those to come go there.
    pub flushed: Sides<bool>,
    /// It has been given pages since its last round.
    pub grown: bool,
}

/// How many buckets one is split into at most. One split then serves an input of about twenty times the memory.
pub const FANOUT: usize = 64;

impl Bucket {
    pub fn held(&self) -> usize {
        self.pages.iter().flatten().map(Page::held).sum()
    }

    pub fn is_resident(&self) -> bool {
        !self.flushed.0 && !self.flushed.1
    }

    /// Whether a round would test any pair.
    pub fn is_behind(&self) -> bool {
        self.pages.iter().all(|pages| !pages.is_empty()) && self.grown
    }

    pub async fn flush(&mut self, side: Side, room: &Room) -> Result<()> {
        self.flushed[side] = true;
        for page in &mut self.pages[side] {
            consume_budget().await;
            page.spill(room.file())?;
        }
        Ok(())
    }

    /// Tests the pairs that have a new row, while more may come on both sides.
    pub async fn round(&mut self, plan: &Arc<Plan>, room: &Arc<Room>, out: &mut Output) -> Result<()> {
        let Sides(left, right) = &mut self.pages;
        let [old_left, old_right] = [&mut *left, &mut *right].map(|pages| {
            pages.sort_by_key(|page| !page.old);
            pages.partition_point(|page| page.old)
        });
        join(Sides(&mut left[old_left..], right), false, plan, room, out).await?;
        join(Sides(&mut left[..old_left], &mut right[old_right..]), false, plan, room, out).await?;
        left.iter_mut().chain(right).for_each(|page| page.old = true);
        self.grown = false;
        Ok(())
    }

    /// Splits it, on disk, into buckets that should each fit a block.
    async fn split(mut self, depth: u64, plan: &Plan, room: &Arc<Room>) -> Result<Vec<Bucket>> {
        let fanout = (2 * self.smaller(Page::cost) / room.block()).clamp(4, FANOUT);
        let mut parts: Vec<_> = (0..fanout).map(|_| Bucket::default()).collect();
        let (file, heap_cost) = (SpillFile::default(), room.heap());
        let _held = room.hold(heap_cost);
        for side in BOTH {
            let mut pages = std::mem::take(&mut self.pages[side]);
            pages.sort_by_key(|page| page.old);
            while !pages.is_empty() {
                consume_budget().await;
                let mut heap = Heap::default();
                while heap.cost < heap_cost
                    && let Some(page) = pages.pop()
                {
                    heap.push(page);
                }
                for (part, page) in heap.split(plan, side, depth, &vec![true; fanout], &file)? {
                    parts[part].pages[side].push(page);
                }
            }
        }
        Ok(parts)
    }

    fn smaller(&self, measure: fn(&Page) -> usize) -> usize {
        self.pages.iter().map(|pages| pages.iter().map(measure).sum()).min().unwrap_or(0)
    }
}

/// Tests every pair of these pages but for old with old, with tables over blocks of the smaller side.
async fn join(
    pages: Sides<&mut [Page]>,
    last: bool,
    plan: &Arc<Plan>,
    room: &Arc<Room>,
    out: &mut Output,
) -> Result<()> {
    let cost = |side| pages[side].iter().map(Page::cost).sum::<usize>();
    let side = if cost(Side::Left) < cost(Side::Right) { Side::Left } else { Side::Right };
    let (mut build, probe) = pages.starting_with(side);
    if build.is_empty() && (!last || plan.needs(side)) {
        return Ok(());
    }
    loop {
        let (most, mut cost, mut count) = (room.block(), 0, 0);
        while count < build.len() && cost < most {
            cost += build[count].cost();
            count += 1;
        }
        let (block, rest) = build.split_at_mut(count);
        let _held = room.hold(cost);
        block.sort_by_key(|page| !page.old);
        let table = Table::build(plan, side, block.to_vec()).await?;
        for page in probe.iter_mut() {
            table.probe(page, last && rest.is_empty(), out).await?;
        }
        let (matched, mut start) = (table.conclude(last, out).await?, 0);
        for page in block.iter_mut().filter(|_| plan.tracks(side)) {
            page.matched = Some(matched.slice(start, page.rows()));
            start += page.rows();
        }
        if rest.is_empty() {
            return Ok(());
        }
        build = rest;
    }
}

/// The buckets that are left on disk when both sides have ended.
pub struct Backlog {
    plan: Arc<Plan>,
    room: Arc<Room>,
    /// Each with the depth of its next split, unless the last showed that its rows share a key.
    buckets: Mutex<Vec<(Bucket, Option<u64>)>>,
}

impl Backlog {
    pub fn new(plan: Arc<Plan>, room: Arc<Room>, buckets: Vec<Bucket>) -> Self {
        Self { plan, room, buckets: Mutex::new(buckets.into_iter().map(|bucket| (bucket, Some(1))).collect()) }
    }

    /// Makes the last pass over buckets until none is left.
    pub async fn work(&self, out: &mut Output) -> Result<()> {
        while let Some((mut bucket, depth)) = self.take() {
            match depth.filter(|_| bucket.smaller(Page::cost) > self.room.block()) {
                Some(depth) => {
                    let rows = bucket.smaller(Page::rows);
                    let parts = bucket.split(depth, &self.plan, &self.room).await?;
                    self.buckets.lock().extend(parts.into_iter().map(|part| {
                        let shrank = part.smaller(Page::rows) < rows - rows / 10;
                        (part, shrank.then_some(depth + 1))
                    }));
                }
                None => {
                    let Sides(left, right) = &mut bucket.pages;
                    join(Sides(left, right), true, &self.plan, &self.room, out).await?;
                }
            }
        }
        Ok(())
    }

    fn take(&self) -> Option<(Bucket, Option<u64>)> {
        self.buckets.lock().pop()
    }
}
