//! Batches that wait on disk for a reader who has fallen behind.

use std::collections::VecDeque;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;

use super::{Kept, SpillFile};

#[derive(Default)]
pub struct Spool {
    file: SpillFile,
    batches: VecDeque<Kept>,
    /// Of all that has passed through, since its file never shrinks.
    pub bytes: usize,
}

impl Spool {
    pub fn push(&mut self, batch: RecordBatch) -> Result<()> {
        let mut kept = Kept::Memory(batch);
        kept.spill(&self.file)?;
        self.bytes += kept.bytes();
        self.batches.push_back(kept);
        Ok(())
    }

    pub fn pop(&mut self) -> Option<Result<RecordBatch>> {
        self.batches.pop_front().map(|kept| kept.load())
    }
}
