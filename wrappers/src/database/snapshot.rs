//! One state of one copy of a database, and the connections that read at it.
//!
//! The first connection, the anchor, is enough to finish a query: statements queue for it. Spares join only if they are
//! free and ready, and a spare that fails to is not missed.

use std::pin::pin;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use futures::poll;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, SetOnce};
use tokio_util::sync::CancellationToken;
use tukwila_monitor::{Attempt, Fault};

use super::Database;
use super::driver::Opened;
use super::pool::{Held, Pool, Slot};
use crate::{Relation, Result};

/// How long a spare waits for the anchor. Behind a pooler it may hold the one server connection that the anchor needs.
const SPARE_PATIENCE: Duration = Duration::from_millis(250);

pub struct Snapshot {
    pub database: Database,
    pub copy: usize,
    /// See [`Opened::server`].
    pub server: OnceLock<String>,
    export: SetOnce<Option<String>>,
    idle: Mutex<Vec<Held>>,
    /// One permit for each idle connection. Closed once the snapshot is lost.
    ready: Semaphore,
    /// Spares that are on their way, less the statements that count on one.
    unclaimed: AtomicUsize,
    takes_spares: AtomicBool,
    ended: CancellationToken,
    runtime: Handle,
}

impl Snapshot {
    /// Connects, with as many spares as `relations` may keep busy, and describes them.
    pub async fn take(database: &Database, relations: &[Relation], attempt: &Attempt) -> Result<(Arc<Self>, Opened)> {
        let pool = &database.pools[attempt.copy()];
        let slot = pool.slot(attempt).await;
        let snapshot = Arc::new(Self {
            database: database.clone(),
            copy: attempt.copy(),
            server: OnceLock::new(),
            export: SetOnce::new(),
            idle: Mutex::default(),
            ready: Semaphore::new(0),
            unclaimed: AtomicUsize::new(0),
            takes_spares: AtomicBool::new(pool.driver.shares_snapshots()),
            ended: CancellationToken::new(),
            runtime: Handle::current(),
        });
        let uses: usize = relations.iter().map(|relation| relation.uses).sum();
        snapshot.unclaimed.store((1..uses).take_while(|_| snapshot.call_spare()).count(), Relaxed);

        let opening = slot.connect(|mut connection| async {
            let pin = database.borrowed.as_ref().map(|borrowed| &borrowed.pin);
            pin.inspect(|pin| connection.import(&pin.export));
            let opened = connection.open(&database.spec.name, relations).await?;
            pin.map_or(Ok(()), |pin| pin.check(&database.spec.name, &opened))?;
            Ok((connection, opened))
        });
        let (mut anchor, mut opened) = opening.await?;
        anchor.is_anchor = true;
        attempt.received(0);
        snapshot.give_back(anchor);
        snapshot.takes_spares.store(opened.export.is_some(), Relaxed);
        snapshot.server.set(opened.server.clone()).ok();
        snapshot.export.set(opened.export.clone()).ok();
        for (relation, table) in relations.iter().zip(&mut opened.tables) {
            database.retyping.apply(relation, table)?;
        }
        Ok((snapshot, opened))
    }

    pub fn export(&self) -> Option<&String> {
        self.export.get()?.as_ref()
    }

    pub fn pool(&self) -> &Arc<Pool> {
        &self.database.pools[self.copy]
    }

    /// Whichever connection is free first.
    pub async fn connection(self: &Arc<Self>) -> Result<Held, Fault> {
        if self.ready.available_permits() == 0
            && self.unclaimed.try_update(Relaxed, Relaxed, |n| n.checked_sub(1)).is_err()
        {
            self.call_spare();
        }
        let lost = || Fault::transient("the connection that held the snapshot was lost");
        self.ready.acquire().await.map_err(|_| lost())?.forget();
        let mut idle = self.idle.lock();
        // One that has read before has warm caches, and no snapshot to import.
        let best = idle.iter().position(|held| held.connection.in_snapshot()).unwrap_or(0);
        (best < idle.len()).then(|| idle.remove(best)).ok_or_else(lost)
    }

    pub fn give_back(&self, held: Held) {
        let mut idle = self.idle.lock();
        if !self.is_lost() {
            idle.push(held);
            self.ready.add_permits(1);
        }
    }

    /// A slot for a connection outside the snapshot: a free one, or else that of an idle spare.
    pub fn slot_beside(&self) -> Option<Slot> {
        self.pool().free_slot().or_else(|| {
            let mut idle = self.idle.lock();
            let spare = idle.iter().position(|held| !held.is_anchor)?;
            self.ready.try_acquire().ok()?.forget();
            Some(idle.remove(spare).into_slot())
        })
    }

    /// A spare could not read at this snapshot, and so the next one would not either.
    pub fn refuse_spares(&self) {
        self.takes_spares.store(false, Relaxed);
    }

    /// Closes its connections: now if they are idle, else when their statements end.
    pub fn lose(&self) {
        self.ready.close();
        self.ended.cancel();
        self.idle.lock().clear();
    }

    pub fn is_lost(&self) -> bool {
        self.ready.is_closed()
    }

    fn call_spare(self: &Arc<Self>) -> bool {
        let slot = self.takes_spares.load(Relaxed).then(|| self.pool().free_slot()).flatten();
        let Some(slot) = slot else { return false };
        tokio::spawn(self.ended.clone().run_until_cancelled_owned(Self::add_spare(Arc::downgrade(self), slot)));
        true
    }

    async fn add_spare(snapshot: Weak<Self>, slot: Slot) -> Option<()> {
        let standing_by = slot.connect(|mut connection| async {
            connection.stand_by().await?;
            Ok((connection, ()))
        });
        let (mut spare, ()) = standing_by.await.ok()?;
        let snapshot = snapshot.upgrade()?;
        let export = tokio::time::timeout(SPARE_PATIENCE, snapshot.export.wait()).await.ok()?.as_ref()?;
        spare.connection.adopt(export);
        snapshot.unclaimed.try_update(Relaxed, Relaxed, |n| n.checked_sub(1)).ok();
        snapshot.give_back(spare);
        Some(())
    }
}

impl Drop for Snapshot {
    fn drop(&mut self) {
        self.ended.cancel();
        for held in self.idle.get_mut().drain(..) {
            let running = self.database.running.token();
            self.runtime.spawn(async move {
                // A process that is about to exit says goodbye, but waits for no answer.
                let mut ended = pin!(held.end());
                if poll!(&mut ended).is_pending() {
                    drop(running);
                    ended.await;
                }
            });
        }
    }
}
