//! The language that the optimizer, the wrappers and the engine share: relational expressions, descriptions of tables,
//! and the key sets that one part of a query sends to another.

mod arithmetic;
mod bitmap;
mod column;
mod compile;
mod digest;
mod holds;
mod keys;
mod rel;
mod sieve;
mod table;

pub use arithmetic::{CheckConstants, checked, checked_aggregate};
pub use column::{Col, Namer, schema_of};
pub use compile::compile;
pub use digest::{Digest, Version};
pub use holds::disjoint;
pub use keys::{KeyFilter, KeySet};
pub use rel::{FragmentId, Hole, Join, JoinKind, Opaque, Rel, Request, Scan, Side, Stored};
pub use sieve::Sieve;
pub use table::{Abilities, ColumnStatistics, Description, Link, Reading, Table};

/// One partition of a relation. The partitions of one operator may be polled from different tasks.
pub type Batches = datafusion::execution::SendableRecordBatchStream;
