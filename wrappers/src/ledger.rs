//! The rows that a scan or a query has handed on, by their hashes, so that it can be run again and give each row once.
//!
//! A second run may be at another snapshot and in another order. Nothing of it is handed on until every row of the
//! first has come again. What the reader gets in all is then exactly the result of the second run, whether or not the
//! SQL is repeatable.

use std::sync::Arc;

use datafusion::arrow::array::{BooleanArray, RecordBatch};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::common::Result;
use datafusion::common::hash_utils::{RandomState, create_hashes};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation};
use hashbrown::HashMap;

/// Row hashes take at most this many bytes a ledger, and at most a sixteenth of the memory limit.
const LEDGER_BYTES: usize = 128 << 20;

pub struct Ledger {
    digest: Digest,
    /// Without them, a second run must give the same rows first.
    hashes: Option<Vec<u64>>,
    most_hashes: usize,
    /// It only counts rows, so no second run can catch up with one that has given any.
    is_blind: bool,
    memory: MemoryReservation,
}

/// Of a collection of rows, in any order.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Digest {
    rows: usize,
    sum: u64,
}

/// A second run, until it has caught up with the first.
pub struct Replay {
    goal: Digest,
    seen: Digest,
    /// How often each row is still to come.
    missing: Option<HashMap<u64, usize>>,
    held_back: Vec<RecordBatch>,
    memory: MemoryReservation,
}

impl Ledger {
    /// For the rows of `name`. If they are `sorted`, they must come again first.
    pub fn within(pool: &Arc<dyn MemoryPool>, name: &str, sorted: bool) -> Self {
        let bytes = match pool.memory_limit() {
            _ if sorted => 0,
            MemoryLimit::Finite(limit) => LEDGER_BYTES.min(limit / 16),
            _ => LEDGER_BYTES,
        };
        Self::new(bytes / size_of::<u64>(), MemoryConsumer::new(format!("row hashes of {name}")).register(pool))
    }

    fn new(most_hashes: usize, memory: MemoryReservation) -> Self {
        Self { digest: Digest::default(), hashes: Some(vec![]), most_hashes, is_blind: false, memory }
    }

    /// For rows that come over no link, where hashing would be a tenth of the work and there is no cut to resume.
    pub fn blind(self) -> Self {
        Self { is_blind: true, hashes: None, ..self }
    }

    pub fn digest(&self) -> Digest {
        self.digest
    }

    pub fn record(&mut self, batch: &RecordBatch) -> Result<()> {
        if self.is_blind {
            self.digest.rows += batch.num_rows();
            return Ok(());
        }
        let hashes = row_hashes(batch)?;
        self.digest.extend(&hashes);
        if let Some(kept) = &mut self.hashes {
            if self.digest.rows <= self.most_hashes && self.memory.try_grow(size_of_val(&hashes[..])).is_ok() {
                kept.extend(hashes);
            } else {
                self.hashes = None;
                self.memory.free();
            }
        }
        Ok(())
    }

    pub fn replay(&self) -> Replay {
        let memory = self.memory.new_empty();
        let affordable = |hashes: &&Vec<u64>| memory.try_grow(2 * size_of::<(u64, usize)>() * hashes.len()).is_ok();
        let missing = self.hashes.as_ref().filter(affordable).map(|hashes| {
            let mut missing = HashMap::with_capacity(hashes.len());
            hashes.iter().for_each(|hash| *missing.entry(*hash).or_default() += 1);
            missing
        });
        Replay { goal: self.digest, seen: Digest::default(), missing, held_back: vec![], memory }
    }
}

impl Replay {
    pub fn has_caught_up(&self) -> bool {
        self.seen == self.goal
    }

    /// The rows that may be handed on now that `batch` has come. `None` if this run cannot catch up.
    pub fn sift(&mut self, batch: RecordBatch) -> Result<Option<Vec<RecordBatch>>> {
        if self.has_caught_up() {
            return Ok(Some(vec![batch]));
        }
        let is_new = row_hashes(&batch)?.into_iter().map(|hash| {
            let again = match &mut self.missing {
                Some(missing) => missing.get_mut(&hash).filter(|count| **count > 0).map(|count| *count -= 1).is_some(),
                None => self.seen.rows < self.goal.rows,
            };
            if again {
                self.seen.extend(&[hash]);
            }
            !again
        });
        let new = filter_record_batch(&batch, &BooleanArray::from(is_new.collect::<Vec<_>>()))?;
        let size = if new.num_rows() > 0 { new.get_array_memory_size() } else { 0 };
        self.held_back.extend(Some(new).filter(|new| new.num_rows() > 0));
        if self.has_caught_up() {
            self.missing = None;
            self.memory.free();
            return Ok(Some(std::mem::take(&mut self.held_back)));
        }
        Ok((self.seen.rows < self.goal.rows && self.memory.try_grow(size).is_ok()).then(Vec::new))
    }
}

impl Digest {
    pub fn add(&mut self, batch: &RecordBatch) -> Result<()> {
        self.extend(&row_hashes(batch)?);
        Ok(())
    }

    fn extend(&mut self, hashes: &[u64]) {
        self.rows += hashes.len();
        self.sum = hashes.iter().fold(self.sum, |sum, hash| sum.wrapping_add(*hash));
    }
}

/// Columns are mixed here, since `create_hashes` passes over NULLs and so cannot tell which column one was in.
fn row_hashes(batch: &RecordBatch) -> Result<Vec<u64>> {
    let (mut rows, mut values) = (vec![1u64; batch.num_rows()], vec![0; batch.num_rows()]);
    for column in batch.columns() {
        values.fill(0);
        create_hashes([column], &RandomState::with_seed(1), &mut values)?;
        for (row, value) in rows.iter_mut().zip(&values) {
            let product = (*row ^ value).wrapping_mul(0x9E37_79B9_7F4A_7C15);
            *row = product ^ (product >> 32);
        }
    }
    Ok(rows)
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::array::{ArrayRef, AsArray, Int32Array};
    use datafusion::arrow::datatypes::Int32Type;
    use datafusion::execution::memory_pool::UnboundedMemoryPool;

    use super::*;

    fn column(values: &[Option<i32>]) -> ArrayRef {
        Arc::new(Int32Array::from(values.to_vec()))
    }

    /// What a second run hands on, if it catches up.
    fn resume(most_hashes: usize, first: &[i32], second: &[i32]) -> Option<Vec<i32>> {
        let batch = |rows: &[i32]| {
            RecordBatch::try_from_iter([("n", column(&rows.iter().copied().map(Some).collect::<Vec<_>>()))]).unwrap()
        };
        let pool: Arc<dyn MemoryPool> = Arc::new(UnboundedMemoryPool::default());
        let mut ledger = Ledger::new(most_hashes, MemoryConsumer::new("ledger").register(&pool));
        ledger.record(&batch(first)).unwrap();
        let (mut replay, mut rest) = (ledger.replay(), vec![]);
        for rows in second.chunks(2) {
            for new in replay.sift(batch(rows)).unwrap()? {
                assert!(replay.has_caught_up());
                rest.extend(new.column(0).as_primitive::<Int32Type>().values());
            }
        }
        replay.has_caught_up().then_some(rest)
    }

    #[test]
    fn rows_come_once_in_any_order() {
        assert_eq!(resume(9, &[1, 1, 2], &[3, 1, 2, 4, 1, 1, 5]), Some(vec![3, 4, 1, 5]));
        assert_eq!(resume(9, &[1, 1, 2], &[3, 1, 2, 4, 5]), None);
    }

    #[test]
    fn without_hashes_the_same_rows_must_come_first() {
        assert_eq!(resume(0, &[1, 2, 3], &[2, 1, 3, 4, 5]), Some(vec![4, 5]));
        assert_eq!(resume(0, &[1, 2, 3], &[1, 2, 4, 3, 5]), None);
    }

    #[test]
    fn the_place_of_a_null_counts() {
        let columns = [("a", column(&[None, Some(7)])), ("b", column(&[Some(7), None]))];
        let hashes = row_hashes(&RecordBatch::try_from_iter(columns).unwrap()).unwrap();
        assert_ne!(hashes[0], hashes[1]);
    }
}
