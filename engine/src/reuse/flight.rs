//! Lets the first of several queries that want the same result compute it, while the others wait.
//!
//! A follower takes nothing from the leader but the news that it has ended. It then looks for a saved result like any
//! query, and computes its own if there is none, so a leader that fails or is cancelled costs the others only time.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tukwila_algebra::Digest;

/// Each channel says whether the leader has begun to send rows to its client.
#[derive(Default)]
pub struct Flights(Mutex<HashMap<Digest, watch::Receiver<bool>>>);

/// Dropping it ends the flight.
pub struct Lead {
    flights: Arc<Flights>,
    key: Digest,
    is_streaming: watch::Sender<bool>,
}

pub struct Follow(watch::Receiver<bool>);

/// From its first row on, a leader goes at the pace of its client, which may have stopped reading.
const CLIENT_PATIENCE: Duration = Duration::from_secs(1);

impl Flights {
    pub fn join(self: &Arc<Self>, key: Digest) -> Result<Lead, Follow> {
        let mut flights = self.0.lock();
        if let Some(leader) = flights.get(&key) {
            return Err(Follow(leader.clone()));
        }
        let (is_streaming, followers) = watch::channel(false);
        flights.insert(key, followers);
        Ok(Lead { flights: Arc::clone(self), key, is_streaming })
    }
}

impl Lead {
    pub fn stream(&self) {
        self.is_streaming.send_if_modified(|is_streaming| !std::mem::replace(is_streaming, true));
    }
}

impl Drop for Lead {
    fn drop(&mut self) {
        self.flights.0.lock().remove(&self.key);
    }
}

impl Follow {
    pub async fn wait(mut self) {
        if self.0.wait_for(|is_streaming| *is_streaming).await.is_ok() {
            tokio::time::timeout(CLIENT_PATIENCE, self.0.wait_for(|_| false)).await.ok();
        }
    }
}
