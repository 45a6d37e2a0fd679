//! A database as one query sees it.

use std::fmt;
use std::sync::Arc;

use datafusion::execution::SessionState;
use futures::future::BoxFuture;
use futures::{FutureExt, TryStreamExt};
use parking_lot::Mutex;
use tukwila_algebra::{Abilities, Batches, Description, Link, Reading, Rel};
use tukwila_monitor::{Attempt, Collector, Fault};

use super::driver::Opened;
use super::history::{Finished, History, Objection, ScanId, Version};
use super::snapshot::Snapshot;
use super::sql::{self, Purpose};
use super::{Database, for_collector, scan, statement};
use crate::ledger::Digest;
use crate::{Error, Loan, Relation, Result, ScanContext, Source};

pub struct Lease {
    pub database: Database,
    pub collector: Collector,
    pub history: Mutex<History>,
    /// What the first snapshot told, which the query was planned on.
    pub opened: Opened,
    pub relations: Vec<Relation>,
    /// One for each of several identical copies, which are read side by side. Otherwise one in all.
    current: Vec<tokio::sync::Mutex<Current>>,
}

struct Current {
    snapshot: Option<Arc<Snapshot>>,
    identity: Option<String>,
    version: Version,
}

impl Lease {
    pub async fn open(database: Database, relations: &[Relation], collector: Collector) -> Result<Self> {
        let unit = |attempt| {
            let database = &database;
            async move { for_collector(Snapshot::take(database, relations, &attempt).await) }
        };
        let (snapshot, opened) = collector.run(unit).await??;
        let places = if database.spec.identical { database.spec.copies.len() } else { 1 };
        let current = |place| Current {
            snapshot: (place == snapshot.copy % places).then(|| Arc::clone(&snapshot)),
            identity: opened.identity.clone(),
            version: Version::default(),
        };
        let current = (0..places).map(|place| current(place).into()).collect();
        let relations = relations.iter().map(|relation| Relation { uses: 0, ..relation.clone() }).collect();
        Ok(Self { database, collector, history: Mutex::default(), opened, relations, current })
    }

    /// Whether it has several copies that are promised to hold the same rows.
    pub fn has_equals(&self) -> bool {
        self.current.len() > 1
    }

    /// The snapshot to read at on the attempt's copy. If that must be a new one, the finished scans are checked on it.
    pub async fn snapshot(&self, attempt: &Attempt) -> Result<(Arc<Snapshot>, Version)> {
        let mut current = attempt.excused(self.current[attempt.copy() % self.current.len()].lock()).await;
        match &current.snapshot {
            Some(held) if held.copy == attempt.copy() && !held.is_lost() => {
                return Ok((Arc::clone(held), current.version));
            }
            held => held.iter().for_each(|held| held.lose()),
        }
        let (snapshot, opened) = Snapshot::take(&self.database, &self.relations, attempt).await?;
        if !opened.tables.iter().zip(&self.opened.tables).all(|(new, old)| new.is_like(old)) {
            return Err(self.restart("a table's columns are no longer those that the query began with"));
        }
        let same = self.has_equals() || opened.identity.is_some() && opened.identity == current.identity;
        let version = self.history.lock().move_to(same.then_some(current.version));
        let doubtful = self.history.lock().doubtful();
        for (scan, finished) in doubtful {
            self.check(&finished, &snapshot, attempt).await?;
            self.history.lock().confirm(scan);
        }
        *current = Current { snapshot: Some(Arc::clone(&snapshot)), identity: opened.identity, version };
        Ok((snapshot, version))
    }

    /// The snapshot that the query was planned on, if it is still open.
    pub async fn first_snapshot(&self) -> Option<(Arc<Snapshot>, Version)> {
        for current in &self.current {
            if let Current { snapshot: Some(snapshot), version, .. } = &*current.lock().await
                && !snapshot.is_lost()
                && snapshot.export() == self.opened.export.as_ref()
            {
                return Some((Arc::clone(snapshot), *version));
            }
        }
        None
    }

    /// See [`History::admit`].
    pub fn admit(&self, scan: ScanId, version: Version, finished: Option<Finished>) -> Result<()> {
        self.history.lock().admit(scan, version, finished).map_err(|objection| match objection {
            Objection::Outdated => Fault::transient("the query has moved to another snapshot").into(),
            Objection::Mixed => self.restart("the snapshot was lost while several scans were reading at it"),
        })
    }

    pub fn changed(&self) -> Error {
        self.restart("the connection was lost, and the rows that had been read did not all come again")
    }

    pub fn render(&self, request: &Rel, purpose: Purpose, slice: Option<&str>) -> Option<String> {
        // Every statement of a worker keeps to its share, however the request is cut up further.
        let slice =
            slice.map(str::to_owned).into_iter().chain(self.share()).reduce(|one, other| one + " AND " + &other);
        sql::render(request, self.opened.dialect.as_ref(), &self.opened.tables, purpose, slice.as_deref())
    }

    async fn check(&self, finished: &Finished, snapshot: &Arc<Snapshot>, attempt: &Attempt) -> Result<()> {
        let (mut batches, mut digest) = (statement::read(&finished.statements, snapshot, attempt), Digest::default());
        while let Some(batch) = batches.try_next().await? {
            digest.add(&batch).map_err(Fault::permanent)?;
        }
        if digest == finished.digest { Ok(()) } else { Err(self.changed()) }
    }

    fn restart(&self, cause: &str) -> Error {
        Error::Restart { name: self.name().to_owned(), cause: cause.to_owned() }
    }
}

impl Abilities for Lease {
    fn name(&self) -> &str {
        &self.database.spec.name
    }

    fn reading(&self) -> Reading {
        Reading::Query
    }

    fn link(&self) -> Option<Link> {
        let bytes_per_second = self.collector.bandwidth().or(self.database.spec.hints.bandwidth);
        self.opened.round_trip.map(|round_trip| Link { round_trip, bytes_per_second })
    }

    fn accepts(&self, request: &Rel) -> bool {
        self.render(request, Purpose::Accept, None).is_some()
    }

    fn explain(&self, request: &Rel) -> String {
        self.render(request, Purpose::Show, None).unwrap_or_default()
    }
}

impl Source for Lease {
    fn describe(&self, relation: usize) -> Description {
        self.opened.tables[relation].describe()
    }

    fn version(&self, relation: usize) -> Result<tukwila_algebra::Version, &'static str> {
        let table = self.opened.tables[relation].plain.as_ref();
        let table = table.ok_or("it is not a plain table of PostgreSQL or SQLite")?;
        let identity = self.opened.identity.as_ref().filter(|_| self.history.lock().is_at_first());
        Ok(tukwila_algebra::Version::whole((identity.ok_or("its database is being written to")?, table)))
    }

    fn scan(self: Arc<Self>, request: Rel, context: ScanContext) -> datafusion::common::Result<Vec<Batches>> {
        Ok(vec![scan::scan(self, request, context)])
    }

    fn lend<'a>(&'a self, request: &'a Rel, workers: usize, _: &'a SessionState) -> BoxFuture<'a, Option<Loan>> {
        self.loan(request, workers).boxed()
    }
}

impl fmt::Debug for Lease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
