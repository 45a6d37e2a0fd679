//! The ranges in flight from one host, for all tables, which tells when the link has room to fetch on a guess.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Notify;

#[derive(Debug, Default)]
pub struct Traffic {
    state: Mutex<State>,
    landed: Notify,
}

#[derive(Debug, Default)]
struct State {
    in_flight: u64,
    received: u64,
    /// The most bytes a second that have arrived over the course of any one range or body.
    best_rate: f64,
}

/// Counts as in flight until it is dropped.
pub struct Flight(Arc<Traffic>, u64, Mark);

/// A moment from which a rate is measured.
pub struct Mark(Instant, u64);

/// Bytes that waited in a socket's buffer seem to arrive all at once, so no rate is taken over less time than this.
const SHORTEST: Duration = Duration::from_millis(2);

impl Traffic {
    /// It lasts while any query reads from `host`.
    pub fn of(host: String) -> Arc<Self> {
        static HOSTS: LazyLock<Mutex<HashMap<String, Weak<Traffic>>>> = LazyLock::new(Mutex::default);
        let mut hosts = HOSTS.lock();
        hosts.get(&host).and_then(Weak::upgrade).unwrap_or_else(|| {
            let traffic = Arc::default();
            hosts.insert(host, Arc::downgrade(&traffic));
            traffic
        })
    }

    pub fn request(self: &Arc<Self>, bytes: u64) -> Flight {
        self.state.lock().in_flight += bytes;
        Flight(Arc::clone(self), bytes, self.mark())
    }

    pub fn receive(&self, bytes: usize) {
        self.state.lock().received += bytes as u64;
    }

    pub fn mark(&self) -> Mark {
        Mark(Instant::now(), self.state.lock().received)
    }

    pub fn measure(&self, Mark(since, received): &Mark) {
        let mut state = self.state.lock();
        let rate = (state.received - received) as f64 / since.elapsed().max(SHORTEST).as_secs_f64();
        state.best_rate = state.best_rate.max(rate);
    }

    /// The bytes in flight that keep the link busy. A link held back by this much carries it once in a round trip, so
    /// twice that lets it grow.
    pub fn capacity(&self, round_trip: Duration) -> u64 {
        (2.0 * round_trip.as_secs_f64() * self.state.lock().best_rate) as u64
    }

    /// Waits until the link would fall idle without another request.
    pub async fn lull(&self, round_trip: Duration) {
        loop {
            let landed = self.landed.notified();
            let capacity = self.capacity(round_trip);
            if self.state.lock().in_flight <= capacity {
                return;
            }
            landed.await;
        }
    }
}

impl Drop for Flight {
    fn drop(&mut self) {
        let Self(traffic, bytes, mark) = self;
        traffic.measure(mark);
        traffic.state.lock().in_flight -= *bytes;
        traffic.landed.notify_waiters();
    }
}
