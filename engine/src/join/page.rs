//! A batch of one side that the join keeps, with what is known of its rows, and how pages are split by key.

use datafusion::arrow::array::{BooleanBufferBuilder, RecordBatch};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::interleave_record_batch;
use datafusion::common::Result;
use tukwila_algebra::Side;

use super::index::BYTES_PER_ROW;
use super::keys::{each_null, hashes};
use super::plan::{Plan, batch_of};
use crate::memory::{Kept, SpillFile, compact};

#[derive(Clone)]
pub struct Page {
    kept: Kept,
    /// It has been joined with every other old page of the other side.
    pub old: bool,
    /// Which rows have had a match. `None` if none has.
    pub matched: Option<BooleanBuffer>,
}

/// About what Arrow's structures take for each batch, which matters when rows trickle in one at a time.
const OVERHEAD_BYTES: usize = 512;

impl Page {
    pub fn new(batch: RecordBatch) -> Self {
        Self { kept: Kept::Memory(batch), old: false, matched: None }
    }

    pub fn rows(&self) -> usize {
        self.kept.rows()
    }

    /// The memory that it takes as part of a table.
    pub fn cost(&self) -> usize {
        self.kept.bytes() + self.rows() * BYTES_PER_ROW + OVERHEAD_BYTES
    }

    /// The memory that is set aside for it now.
    pub fn held(&self) -> usize {
        if self.kept.resident().is_some() { self.cost() } else { 0 }
    }

    pub fn load(&self) -> Result<RecordBatch> {
        self.kept.load()
    }

    pub fn spill(&mut self, file: &SpillFile) -> Result<()> {
        self.kept.spill(file)
    }

    /// Which rows of `pages`, end to end, have had a match.
    pub fn matches_of(pages: &[Page]) -> BooleanBuffer {
        let mut all = BooleanBufferBuilder::new(pages.iter().map(Page::rows).sum());
        for page in pages {
            match &page.matched {
                Some(matched) => all.append_buffer(matched),
                None => all.append_n(page.rows(), false),
            }
        }
        all.finish()
    }
}

/// Pages of one side, collected until there are enough to split into pages that are worth a write.
#[derive(Default)]
pub struct Heap {
    pages: Vec<Page>,
    pub cost: usize,
}

impl Heap {
    pub fn push(&mut self, page: Page) {
        self.cost += page.cost();
        self.pages.push(page);
    }

    pub fn is_empty(&self) -> bool {
        self.pages.is_empty()
    }

    /// Deals the rows among as many buckets as `to_disk` has entries, by a hash that differs with `depth`, and writes
    /// those of the buckets that it names to `file`. Every row keeps its age and its match.
    pub fn split(
        self,
        plan: &Plan,
        side: Side,
        depth: u64,
        to_disk: &[bool],
        file: &SpillFile,
    ) -> Result<Vec<(usize, Page)>> {
        let (input, fanout) = (&plan.inputs[side], to_disk.len());
        let mut pieces = vec![];
        for pages in self.pages.chunk_by(|one, next| one.old == next.old) {
            let batches = pages.iter().map(Page::load).collect::<Result<Vec<_>>>()?;
            let share = pages.iter().map(Page::rows).sum::<usize>() / fanout;
            let mut buckets: Vec<_> = (0..fanout).map(|_| Vec::with_capacity(share + share / 4)).collect();
            for (page, batch) in batches.iter().enumerate() {
                let keys = input.keys(batch.columns());
                let mut hashes = hashes(&keys, batch.num_rows(), depth + 1)?;
                if !plan.null_equal {
                    // These match nothing, so any bucket will do, and one should not get them all.
                    each_null(&keys, |row| hashes[row] = row as u64);
                }
                for (row, hash) in hashes.into_iter().enumerate() {
                    let mixed = hash.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32;
                    buckets[((mixed * fanout as u64) >> 32) as usize].push((page, row));
                }
            }

            let (batches, any_matched) = (Vec::from_iter(&batches), pages.iter().any(|page| page.matched.is_some()));
            let is_matched = |(page, row): (usize, usize)| pages[page].matched.as_ref().is_some_and(|m| m.value(row));
            for (bucket, rows) in buckets.iter().enumerate() {
                for rows in rows.chunks(plan.batch_rows) {
                    let batch = match input.schema.fields().is_empty() {
                        true => batch_of(&input.schema, vec![], rows.len())?,
                        false => interleave_record_batch(&batches, rows)?,
                    };
                    let mut kept = Kept::Memory(if to_disk[bucket] { batch } else { compact(batch)? });
                    if to_disk[bucket] {
                        kept.spill(file)?;
                    }
                    let matched =
                        any_matched.then(|| BooleanBuffer::collect_bool(rows.len(), |at| is_matched(rows[at])));
                    pieces.push((bucket, Page { kept, old: pages[0].old, matched }));
                }
            }
        }
        Ok(pieces)
    }
}
