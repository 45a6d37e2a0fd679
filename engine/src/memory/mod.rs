//! One memory budget, the files that take what does not fit, and the buffer that a fragment's result lives in.

mod budget;
mod footprint;
mod materialization;
mod spill;

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::disk_manager::DiskManagerBuilder;
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};

pub(crate) use budget::Lease;
pub use footprint::compact;
pub(crate) use footprint::footprint;
pub use materialization::Materialization;
pub(crate) use spill::{Kept, SpillFile};

/// The pool and the spill files of a session. With no limit, a share of the machine's or the container's memory.
pub fn runtime(limit: Option<usize>) -> Result<Arc<RuntimeEnv>> {
    RuntimeEnvBuilder::new()
        .with_memory_pool(Arc::new(budget::Budget::new(limit)))
        .with_disk_manager_builder(DiskManagerBuilder::default().with_temp_file_factory(Arc::new(spill::Factory)))
        .build_arc()
}
