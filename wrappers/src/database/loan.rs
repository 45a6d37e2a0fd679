//! A table on workers: each reads a range of its pages, at the snapshot that the coordinator has exported.

use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tukwila_algebra::Rel;
use tukwila_monitor::Collector;
use twox_hash::XxHash64;

use super::Database;
use super::driver::Opened;
use super::lease::Lease;
use super::split::{slice, whole_pass};
use crate::catalog::DatabaseSpec;
use crate::loan::{Pinned, unlike};
use crate::{Loan, Relation, Result, Share, Source};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Pin {
    pub export: String,
    identity: String,
    schema: Option<String>,
    table: String,
    /// The coordinator's, since a table may have grown before a worker looks.
    extent: (i64, i64),
    view: u64,
}

/// What a [`Database`] on a worker is held to.
pub struct Borrowed {
    pub pin: Pin,
    share: Share,
}

impl Lease {
    /// On a worker, the condition for its rows.
    pub(super) fn share(&self) -> Option<String> {
        let Borrowed { pin, share } = self.database.borrowed.as_deref()?;
        (share.count > 1).then(|| slice(self, pin.extent, *share))
    }

    /// Each share takes one of the connections that the source has free, so `concurrency` holds for all workers together.
    pub(super) async fn loan(&self, request: &Rel, workers: usize) -> Option<Loan> {
        let scan = whole_pass(request)?;
        let extent = self.opened.tables[scan.table.relation].extent?;
        let (snapshot, version) = self.first_snapshot().await?;
        let Relation { schema, name: table, .. } = self.relations[scan.table.relation].clone();
        let (export, identity) = self.opened.export.clone().zip(self.opened.identity.clone())?;
        let pin = Pin { export, identity, schema, table, extent, view: view(&self.database.spec) };
        let slots: Vec<_> = (0..workers).map_while(|_| snapshot.slot_beside()).collect();
        (!slots.is_empty()).then_some(())?;
        // As a scan that never finishes: its rows cannot be checked at another snapshot.
        let id = self.history.lock().new_scan();
        self.admit(id, version, None).ok()?;
        Some(Loan {
            pin: crate::Pin(Pinned::Database(pin)),
            shares: slots.len(),
            _held: Box::new((snapshot, Mutex::new(slots))),
        })
    }
}

impl Pin {
    pub async fn open(&self, spec: &DatabaseSpec, share: Share, collector: Collector) -> Result<Arc<dyn Source>> {
        if view(spec) != self.view {
            return Err(unlike(&spec.name, "has another user or other `session` settings"));
        }
        let mut database = Database::new(&DatabaseSpec { concurrency: 1, identical: false, ..spec.clone() })?;
        database.borrowed = Some(Arc::new(Borrowed { pin: self.clone(), share }));
        let relation = Relation { schema: self.schema.clone(), name: self.table.clone(), uses: 1, examples: vec![] };
        Ok(Arc::new(Lease::open(database, &[relation], collector).await?))
    }

    pub fn check(&self, name: &str, opened: &Opened) -> Result<()> {
        if opened.identity.as_ref() == Some(&self.identity) { Ok(()) } else { Err(unlike(name, "is another database")) }
    }
}

/// A hash of what decides, at one snapshot, which table a name means and which of its rows can be seen.
fn view(spec: &DatabaseSpec) -> u64 {
    let url = spec.copies[0].at.expose();
    let options: Vec<_> = url.query_pairs().filter(|(key, _)| key == "options" || key == "user").collect();
    XxHash64::oneshot(0, format!("{:?}", (url.username(), options, &spec.session)).as_bytes())
}
