//! The memory and the files of one join.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use datafusion::execution::SessionState;
use parking_lot::Mutex;
use tukwila_monitor::Part;

use super::index::BYTES_PER_ROW;
use crate::memory::{Lease, SpillFile};

pub struct Room {
    pub part: Part,
    pub workers: usize,
    lease: Mutex<Lease>,
    /// Below this a join would spend its time on splitting buckets of a few rows.
    least_block: usize,
    /// Several, because writes to one file take turns.
    files: [SpillFile; 4],
    turn: AtomicUsize,
}

/// Split 64 ways this makes pages of a few thousand rows, and it is gathered from the processor's cache.
const LARGEST_HEAP: usize = 12 << 20;
/// Rows of a table are numbered in 32 bits.
const LARGEST_TABLE: usize = (u32::MAX as usize / 2).saturating_mul(BYTES_PER_ROW);

impl Room {
    pub fn new(part: Part, session: &SessionState) -> Arc<Self> {
        Arc::new(Self {
            part,
            workers: session.config().target_partitions(),
            lease: Lease::new("a join", &session.runtime_env().memory_pool).into(),
            least_block: 4 * session.config().batch_size() * BYTES_PER_ROW,
            files: Default::default(),
            turn: 0.into(),
        })
    }

    /// The most that the join may hold now: what the budget leaves, or less if a rule has said so.
    pub fn ceiling(&self) -> usize {
        let allotment = self.part.allotment().unwrap_or(usize::MAX);
        self.lease.lock().table_ceiling().min(allotment).min(LARGEST_TABLE)
    }

    /// The cost of the pages that one worker may make a table of. It holds some of them twice while it does.
    pub fn block(&self) -> usize {
        (self.ceiling() / self.workers / 2).max(self.least_block)
    }

    /// The cost of the pages that one worker may collect before it splits them.
    pub fn heap(&self) -> usize {
        (self.block() / 2).min(LARGEST_HEAP)
    }

    pub fn file(&self) -> &SpillFile {
        &self.files[self.turn.fetch_add(1, Relaxed) % self.files.len()]
    }

    pub fn hold(self: &Arc<Self>, bytes: usize) -> Held {
        let mut held = Held { room: Arc::clone(self), bytes: 0 };
        held.resize(bytes);
        held
    }
}

/// Memory that counts against the budget until this is dropped.
pub struct Held {
    room: Arc<Room>,
    bytes: usize,
}

impl Held {
    pub fn resize(&mut self, bytes: usize) {
        let mut lease = self.room.lease.lock();
        let total = lease.size() - self.bytes + bytes;
        lease.resize(total);
        self.room.part.set_memory(total);
        self.bytes = bytes;
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.resize(0);
    }
}
