//! Databases: PostgreSQL, MySQL and MariaDB, SQLite.
//!
//! A query takes a [`Lease`], which reads at one [`Snapshot`](snapshot::Snapshot) over connections from a [`Pool`]. Its
//! requests are written as SQL by [`sql`], and run by [`scan`], which resumes them when a connection is lost. Each kind
//! of database adds only a [`Driver`] and a [`Dialect`](sql::Dialect).

mod decode;
mod driver;
mod history;
mod lease;
mod loan;
mod mysql;
pub mod parse;
mod pool;
mod postgres;
mod retype;
mod scan;
mod sink;
mod snapshot;
mod split;
mod sql;
mod sqlite;
mod statement;
mod stripe;
mod url;
mod watch;

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::task::TaskTracker;
use tukwila_monitor::{Attempt, Collector, Fault};

use self::driver::Driver;
use self::lease::Lease;
use self::loan::Borrowed;
pub(crate) use self::loan::Pin;
use self::pool::Pool;
use self::retype::Retyping;
use crate::catalog::{DatabaseKind, DatabaseSpec};
use crate::{Error, Relation, Result, Source, Wrapper};

/// A database and its replicas. Cheap to clone.
#[derive(Clone)]
pub struct Database {
    spec: Arc<DatabaseSpec>,
    /// One for each copy.
    pools: Arc<[Arc<Pool>]>,
    admissions: Arc<Semaphore>,
    retyping: Arc<Retyping>,
    /// Counts the statements that have neither ended nor been told to.
    running: TaskTracker,
    borrowed: Option<Arc<Borrowed>>,
}

impl Database {
    pub fn new(spec: &DatabaseSpec) -> Result<Self> {
        let admissions = Arc::new(Semaphore::new(spec.concurrency));
        let pools = spec.copies.iter().map(|copy| {
            let url = copy.at.expose();
            let driver = match spec.kind {
                DatabaseKind::Postgres => postgres::driver(url, &spec.session),
                DatabaseKind::Mysql => mysql::driver(url, &spec.session),
                DatabaseKind::Sqlite => sqlite::driver(url, &spec.session),
            };
            let driver: Box<dyn Driver> =
                driver.map_err(|cause| Fault::permanent(format!("{}: {cause}", copy.name)))?;
            Ok(Pool::new(driver, spec.concurrency, Arc::clone(&admissions)))
        });
        let running = TaskTracker::new();
        running.close();
        Ok(Self {
            pools: pools.collect::<Result<_>>()?,
            spec: Arc::new(spec.clone()),
            admissions,
            retyping: Arc::new(Retyping::new(spec.columns.clone())),
            running,
            borrowed: None,
        })
    }

    async fn list_on(&self, attempt: Attempt) -> Result<Vec<Relation>> {
        let slot = self.pools[attempt.copy()].slot(&attempt).await;
        let listed = slot.connect(|mut connection| async {
            let relations = connection.list().await?;
            Ok((connection, relations))
        });
        let (held, relations) = listed.await?;
        held.release();
        Ok(relations)
    }
}

#[async_trait]
impl Wrapper for Database {
    fn copies(&self) -> Vec<String> {
        self.spec.copies.iter().map(|copy| copy.name.clone()).collect()
    }

    async fn admit(&self) -> Option<OwnedSemaphorePermit> {
        Arc::clone(&self.admissions).acquire_owned().await.ok()
    }

    async fn open(&self, relations: &[Relation], collector: Collector) -> Result<Arc<dyn Source>> {
        Ok(Arc::new(Lease::open(self.clone(), relations, collector).await?))
    }

    async fn list(&self, collector: Collector) -> Result<Vec<Relation>> {
        collector.run(|attempt| async { for_collector(self.list_on(attempt).await) }).await?
    }

    async fn shutdown(&self) {
        self.running.wait().await;
    }
}

impl fmt::Debug for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.spec.name)
    }
}

/// Shows a collector the faults, which it may find a way around, and carries every other error past it.
fn for_collector<T>(outcome: Result<T>) -> Result<Result<T>, Fault> {
    match outcome {
        Err(Error::Fault(fault)) => Err(fault),
        outcome => Ok(outcome),
    }
}
