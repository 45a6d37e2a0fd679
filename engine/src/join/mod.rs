//! The double pipelined join.
#![allow(unused_variables)]

use datafusion::common::Result;
use datafusion::execution::SessionState;
use tukwila_algebra::{Batches, Join};
use tukwila_monitor::Part;

/// Joins the partitions of `join.left` and `join.right`, which are partitioned in no particular way. Nothing is read
/// before an output partition is polled. The caller opens and closes `part` and counts its rows.
pub fn join(join: &Join, left: Vec<Batches>, right: Vec<Batches>, part: Part, session: &SessionState) -> Result<Vec<Batches>> {
    todo!()
}
