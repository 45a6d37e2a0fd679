//! So many queries run at once, so many more wait in order of arrival, and the rest are refused.

use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{Error, ErrorKind, Limits, Result};

pub struct Admission {
    slots: Arc<Semaphore>,
    queue: Arc<Semaphore>,
    limits: Limits,
}

pub enum Turn {
    Waiting(BoxFuture<'static, Option<OwnedSemaphorePermit>>),
    /// Without a slot if it needs none, or has given it up.
    Taken {
        _slot: Option<OwnedSemaphorePermit>,
    },
}

impl Admission {
    pub fn new(limits: &Limits) -> Self {
        let (slots, queue) = (Semaphore::new(limits.running).into(), Semaphore::new(limits.queued).into());
        Self { slots, queue, limits: limits.clone() }
    }

    pub fn enter(&self) -> Result<Turn> {
        // A freed slot goes to the first who waits, so this never jumps the queue.
        if let Ok(slot) = Arc::clone(&self.slots).try_acquire_owned() {
            return Ok(Turn::Taken { _slot: Some(slot) });
        }
        let place = Arc::clone(&self.queue).try_acquire_owned().map_err(|_| {
            let Limits { running, queued, .. } = self.limits;
            let message =
                format!("the server is busy: {running} running and {queued} waiting are its limits; try again");
            Error::new(ErrorKind::Busy, message)
        })?;
        let slot = Arc::clone(&self.slots).acquire_owned();
        Ok(Turn::Waiting(slot.map(move |slot| (slot.ok(), place).0).boxed()))
    }

    pub fn running(&self) -> usize {
        self.limits.running - self.slots.available_permits()
    }

    pub fn queued(&self) -> usize {
        self.limits.queued - self.queue.available_permits()
    }
}

impl Turn {
    pub const FREE: Self = Self::Taken { _slot: None };

    pub fn poll(&mut self, context: &mut Context) -> Poll<()> {
        if let Self::Waiting(slot) = self {
            *self = Self::Taken { _slot: ready!(slot.poll_unpin(context)) };
        }
        Poll::Ready(())
    }
}
