//! An adaptive federated SQL engine: one query over slow, overlapping and unreliable sources.
//!
//! A [`Session`] holds a catalog, rules and settings. A [`Query`] is a stream of Arrow batches, and its
//! [`Monitor`](monitor::Monitor) lets you follow and cancel it.
//!
//! ```no_run
//! use futures::TryStreamExt;
//! use tukwila::{Parameters, Session};
//!
//! # async fn example() -> tukwila::Result<()> {
//! let session = Session::open(Some("tukwila.toml".as_ref()), None)?;
//! let parameters = Parameters::from([("day".into(), "2025-03-01".into())]);
//! let mut query = session.query("select * from orders where placed >= $day", &parameters)?;
//! while let Some(batch) = query.try_next().await? {
//!     println!("{} rows", batch.num_rows());
//! }
//! # Ok(())
//! # }
//! ```

pub use datafusion::{self, arrow};
pub use tukwila_engine::analyze::Analysis;
pub use tukwila_engine::session::{
    Error, Grants, Listed, Names, Output, Parameters, Prepared, Query, Result, SavedResult, Session, Shape,
    SourceHealth, SqlError, User, is_complete, split,
};
pub use tukwila_wrappers::catalog::{Catalog, CatalogError};

/// Workers, for [`Session::use_workers`], and being one.
pub mod cluster {
    pub use tukwila_cluster::{Access, Cluster, Error, serve};
}

/// Following a query: its trace, and a reading of each of its parts.
pub mod monitor {
    pub use tukwila_monitor::{Entry, Kind, Monitor, Reading, Record, Rule, Staleness, State};
}

/// What it takes to write a kind of source of one's own, for [`Session::register`].
pub mod wrapper {
    pub use async_trait::async_trait;
    pub use tukwila_algebra::{
        Abilities, Batches, Col, ColumnStatistics, Description, KeyFilter, KeySet, Link, Reading, Rel, Scan, Sieve,
        schema_of,
    };
    pub use tukwila_monitor::{Attempt, Collector, Fault};
    pub use tukwila_wrappers::{Error, Relation, Result, ScanContext, Source, Wrapper};
}
