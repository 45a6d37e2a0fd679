//! What every kind of source has in common.

use std::fmt::Debug;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::execution::SessionState;
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::OwnedSemaphorePermit;
use tukwila_algebra::{Abilities, Batches, Description, Rel, Scan, Version};
use tukwila_monitor::{Collector, Part};

use crate::{Loan, Result};

/// A source and its mirrors. It outlives queries and owns what they share: connections, quotas, credentials.
#[async_trait]
pub trait Wrapper: Debug + Send + Sync {
    /// The names of the source and of its mirrors, in the order in which a [`Collector`] numbers them.
    fn copies(&self) -> Vec<String>;

    /// Waits until one more query may open the source, which it may for as long as it keeps the permit. A query is
    /// admitted to all its sources, in the order of their names, before it opens any, so no two wait for each other.
    async fn admit(&self) -> Option<OwnedSemaphorePermit> {
        None
    }

    /// Connects and describes `relations` for one query, with all I/O going through `collector`.
    async fn open(&self, relations: &[Relation], collector: Collector) -> Result<Arc<dyn Source>>;

    /// The tables that the source offers beyond those that the catalog names.
    async fn list(&self, _collector: Collector) -> Result<Vec<Relation>> {
        Ok(vec![])
    }

    /// Whether a source that is a single table still has a [`Source::version`], found without opening it.
    async fn is_at(&self, _version: &Version, _collector: Collector) -> bool {
        false
    }

    /// Resolves once the cancels of dropped scans have been sent. The caller sets the deadline.
    async fn shutdown(&self) {}
}

/// A table as its source knows it. A source that is a single table ignores the name.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Relation {
    pub schema: Option<String>,
    pub name: String,
    /// How often the query names it, so that connections can be made ahead.
    pub uses: usize,
    /// Names of columns, each with a constant that the query equates it with. An API that lists nothing without a
    /// value is described by its reply to these.
    pub examples: Vec<(String, String)>,
}

/// A source as one query sees it: one snapshot of a database, one version of each file. Dropping it ends the lease.
pub trait Source: Abilities {
    /// The table at this position among the relations that it was opened with.
    fn describe(&self, relation: usize) -> Description;

    /// Proof of what that table holds, good for all that this query has read of it so far; or why there is none.
    fn version(&self, _relation: usize) -> Result<Version, &'static str> {
        Err("its kind of source names no versions")
    }

    /// The rows of an accepted request, with the schema of its columns, in one or more partitions.
    ///
    /// Nothing is sent before a partition is polled, and dropping them all stops the work at the source. Partitions
    /// share the work, so one that is not polled holds up no other. Rows that have arrived are handed on when the
    /// source pauses, without waiting for a full batch. A cut is resumed here: each row comes exactly once, or there is
    /// an error. A request whose top is a `Sort`, or a `Limit` or `Project` over one, has one partition.
    fn scan(self: Arc<Self>, request: Rel, context: ScanContext) -> datafusion::common::Result<Vec<Batches>>;

    /// Says that this scan is planned and only waits for keys, so that an idle link can fetch ahead. May be repeated.
    fn prefetch(&self, _scan: &Scan, _session: &SessionState) {}

    /// Lets up to so many workers read an accepted request in shares, if they can be held to the version that it has here.
    fn lend<'a>(&'a self, _request: &'a Rel, _workers: usize, _: &'a SessionState) -> BoxFuture<'a, Option<Loan>> {
        async { None }.boxed()
    }
}

#[derive(Clone)]
pub struct ScanContext {
    /// The scan as rules see it. The engine opens and closes it and counts its rows.
    pub part: Part,
    /// For compiling expressions, and for the batch size, the number of partitions, the time zone and the memory pool.
    pub session: Arc<SessionState>,
    /// The optimizer's guess, for deciding whether to split the read.
    pub estimated_rows: Option<f64>,
}
