//! One memory budget, the files that take what does not fit, and the buffer that a fragment's result lives in.

mod budget;
mod footprint;
mod materialization;
mod spill;
mod spool;

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::utils::get_available_parallelism;
use datafusion::execution::disk_manager::DiskManagerBuilder;
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};

pub(crate) use budget::Lease;
pub use footprint::compact;
pub(crate) use footprint::{footprint, without_repeated_buffers};
pub use materialization::Materialization;
pub(crate) use spill::{Kept, SpillFile};
pub(crate) use spool::Spool;

/// About what a merge sets aside for each sorted run. With no bound on the runs, the first core to merge takes it all.
const BYTES_PER_RUN: usize = 4 << 20;

/// The pool and the spill files of a session. With no limit, a share of the machine's or the container's memory.
pub fn runtime(limit: Option<usize>) -> Result<Arc<RuntimeEnv>> {
    let cores = limit.map_or(1, |_| get_available_parallelism());
    let runs = (limit.unwrap_or(usize::MAX) / cores / BYTES_PER_RUN).clamp(8, 128);
    let files = DiskManagerBuilder::default().with_temp_file_factory(Arc::new(spill::Factory));
    RuntimeEnvBuilder::new()
        .with_memory_pool(Arc::new(budget::Budget::new(limit)))
        .with_disk_manager_builder(files.with_max_spill_merge_fan_in(runs))
        .build_arc()
}
