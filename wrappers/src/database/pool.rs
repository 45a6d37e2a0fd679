//! The connections to one copy of a database, of which there are never more than its `concurrency`, but for a
//! moment to cancel a statement or to look for it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tukwila_monitor::{Attempt, Fault, FaultKind};

use super::driver::{Connection, Driver};
use crate::{Error, Result};

/// Firewalls forget a quiet connection after a few minutes, without telling either end.
const IDLE_LIMIT: Duration = Duration::from_secs(60);

/// A connection is made only by the holder of a slot who finds none idle, so slots bound the idle ones too.
pub struct Pool {
    pub driver: Box<dyn Driver>,
    slots: Arc<Semaphore>,
    /// Shared by the copies. Each query has one for its anchor, so a slot taken for anything else must not be owed to one.
    admissions: Arc<Semaphore>,
    idle: Mutex<Vec<(Instant, Box<dyn Connection>)>>,
    intruder: tokio::sync::Mutex<()>,
}

/// The right to one connection.
pub struct Slot {
    pool: Arc<Pool>,
    _permit: OwnedSemaphorePermit,
    _admission: Option<OwnedSemaphorePermit>,
}

/// A connection in use. Dropping it closes it.
pub struct Held {
    pub connection: Box<dyn Connection>,
    /// It began the snapshot, which others can import only while it lasts.
    pub is_anchor: bool,
    slot: Slot,
}

impl Pool {
    pub fn new(driver: Box<dyn Driver>, concurrency: usize, admissions: Arc<Semaphore>) -> Arc<Self> {
        let (slots, (idle, intruder)) = (Arc::new(Semaphore::new(concurrency)), Default::default());
        Arc::new(Self { driver, slots, admissions, idle, intruder })
    }

    pub async fn slot(self: &Arc<Self>, attempt: &Attempt) -> Slot {
        let permit = attempt.excused(Arc::clone(&self.slots).acquire_owned()).await;
        Slot { pool: Arc::clone(self), _permit: permit.expect("the slots are never closed"), _admission: None }
    }

    pub fn free_slot(self: &Arc<Self>) -> Option<Slot> {
        let admission = Arc::clone(&self.admissions).try_acquire_owned().ok()?;
        let permit = Arc::clone(&self.slots).try_acquire_owned().ok()?;
        Some(Slot { pool: Arc::clone(self), _permit: permit, _admission: Some(admission) })
    }

    /// Does one step on a connection that has no slot. There is one such at a time.
    pub async fn intrude<T, F>(&self, step: impl FnOnce(Box<dyn Connection>) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let _alone = self.intruder.lock().await;
        step(self.driver.connect().await?).await
    }

    fn take_idle(&self) -> Option<Box<dyn Connection>> {
        let mut idle = self.idle.lock();
        idle.retain(|(since, _)| since.elapsed() < IDLE_LIMIT);
        idle.pop().map(|(_, connection)| connection)
    }
}

impl Slot {
    /// Takes or makes a connection and does a first step with it. An idle one that proves dead counts as no failure.
    pub async fn connect<T, F>(self, first: impl Fn(Box<dyn Connection>) -> F) -> Result<(Held, T)>
    where
        F: Future<Output = Result<(Box<dyn Connection>, T)>>,
    {
        let (connection, outcome) = loop {
            let Some(idle) = self.pool.take_idle() else { break first(self.pool.driver.connect().await?).await? };
            match first(idle).await {
                Err(Error::Fault(Fault { kind: FaultKind::Transient, .. })) => {}
                outcome => break outcome?,
            }
        };
        Ok((Held { connection, is_anchor: false, slot: self }, outcome))
    }
}

impl Held {
    /// Gives back a connection that is in no transaction.
    pub fn release(self) {
        self.slot.pool.idle.lock().push((Instant::now(), self.connection));
    }

    /// Closes the connection.
    pub fn into_slot(self) -> Slot {
        self.slot
    }

    pub async fn end(mut self) {
        if self.connection.end().await.is_ok() {
            self.release();
        }
    }
}
