//! One saved result.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use datafusion::arrow::array::RecordBatch;
use serde::{Deserialize, Serialize};
use tukwila_algebra::{Digest, Version};
use tukwila_optimizer::Contents;

pub struct Entry {
    pub header: Arc<Header>,
    pub batches: Vec<RecordBatch>,
}

/// All that it takes to decide whether a result can be used, and whether it is worth keeping.
#[derive(Debug, Serialize, Deserialize)]
pub struct Header {
    pub contents: Arc<Contents>,
    /// By identity: the tables that its rows are made from, and those whose keys narrowed it.
    pub tables: BTreeMap<Digest, Basis>,
    /// How long its query had run when it was complete.
    pub took: Duration,
    /// In memory.
    pub bytes: usize,
}

/// The state of a table that a result rests on.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Basis {
    pub name: String,
    pub version: Option<Version>,
    /// When the table was last known to be in that state.
    pub as_of: SystemTime,
}

/// A result that has lain idle for this long is worth half as much.
const HALVING: Duration = Duration::from_secs(600);

/// What decides which result makes room: the time that it saves for each byte, and how likely it is to be wanted again.
pub fn worth(took: Duration, bytes: u64, last_used: SystemTime) -> f64 {
    took.as_secs_f64() / bytes.max(1) as f64 / (1.0 + age(last_used).div_duration_f64(HALVING))
}

/// A time that lies ahead, as after the clock was set back, is as old as can be.
pub fn age(time: SystemTime) -> Duration {
    time.elapsed().unwrap_or(Duration::MAX)
}
