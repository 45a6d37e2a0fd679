//! One memory budget, the private spill directory, and the buffer that a fragment's result lives in.
#![allow(unused_variables)]

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::execution::SessionState;
use datafusion::execution::runtime_env::RuntimeEnv;
use tukwila_algebra::Batches;

/// The pool and the spill directory of a session. With no limit, a share of the machine's or the container's memory.
pub fn runtime(limit: Option<usize>) -> Result<Arc<RuntimeEnv>> {
    Ok(Arc::new(RuntimeEnv::default()))
}

/// An append-only, spillable buffer. It is freed when its last handle and reader are dropped.
#[derive(Debug)]
pub struct Materialization;

impl Materialization {
    pub fn new(schema: SchemaRef, session: &SessionState) -> Arc<Self> { todo!() }
    /// Any number of tasks may append.
    pub fn push(&self, batch: RecordBatch) -> Result<()> { todo!() }
    pub fn close(&self) { todo!() }
    pub fn rows(&self) -> usize { todo!() }
    pub fn bytes(&self) -> usize { todo!() }
    /// Every row once, shared among `partitions` streams that follow the buffer while it fills. With one partition, in
    /// the order of `push`.
    pub fn read(self: &Arc<Self>, partitions: usize) -> Vec<Batches> { todo!() }
    /// One column of a closed buffer, unless some of it has spilled.
    pub fn column(&self, index: usize) -> Option<Vec<ArrayRef>> { todo!() }
}
