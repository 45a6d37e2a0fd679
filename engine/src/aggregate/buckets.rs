//! States set aside by their hash, so that all of one group are in one bucket.

use std::sync::{Arc, OnceLock};

use datafusion::arrow::array::{AsArray, RecordBatch, UInt32Array};
use datafusion::arrow::compute::take_record_batch;
use datafusion::arrow::datatypes::UInt64Type;
use datafusion::common::Result;

use super::keys::mix;
use super::plan::Plan;
use crate::memory::Materialization;

/// A million groups then give tables that fit a core's cache.
const BUCKETS: usize = 32;

pub struct Buckets {
    plan: Arc<Plan>,
    /// How often these states have been split before.
    depth: u64,
    /// Made by the first states: most aggregates need none.
    buffers: OnceLock<Vec<Arc<Materialization>>>,
}

pub struct Bucket {
    pub states: Arc<Materialization>,
    pub depth: u64,
}

impl Buckets {
    pub fn new(plan: &Arc<Plan>, depth: u64) -> Self {
        Self { plan: Arc::clone(plan), depth, buffers: OnceLock::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.buffers.get().is_none()
    }

    pub fn push(&self, states: &RecordBatch) -> Result<()> {
        let Plan { session, key_types, .. } = &*self.plan;
        let count = BUCKETS.max(2 * session.config().target_partitions());
        let buffers =
            self.buffers.get_or_init(|| (0..count).map(|_| Materialization::new(states.schema(), session)).collect());
        let mut rows: Vec<Vec<u32>> =
            (0..count).map(|_| Vec::with_capacity(states.num_rows() / count * 5 / 4)).collect();
        for (hash, row) in states.column(key_types.len()).as_primitive::<UInt64Type>().values().iter().zip(0..) {
            // A table finds its groups by other bits.
            let bits = mix(hash.rotate_left(32), self.depth) >> 32;
            rows[((bits * count as u64) >> 32) as usize].push(row);
        }
        for (rows, buffer) in rows.into_iter().zip(buffers) {
            buffer.push(take_record_batch(states, &UInt32Array::from(rows))?)?;
        }
        Ok(())
    }

    pub fn close(self) -> impl Iterator<Item = Bucket> {
        let buffers = self.buffers.into_inner().into_iter().flatten();
        buffers.inspect(|states| states.close()).map(move |states| Bucket { states, depth: self.depth + 1 })
    }
}
