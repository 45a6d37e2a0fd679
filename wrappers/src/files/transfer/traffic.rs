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
    /// The most bytes a second that have arrived over the course of any one range, from its request to its end.
    best_rate: f64,
    /// The same for the body of a footer. It is rough, but known before any range is requested.
    first_rate: f64,
}

/// Counts as in flight until it is dropped.
pub struct Flight(Arc<Traffic>, u64, Mark);

/// A moment from which a rate is measured.
pub struct Mark(Instant, u64);

/// Bytes that waited in a socket's buffer seem to arrive all at once, so no rate is taken over less time than this.
const SHORTEST: Duration = Duration::from_millis(2);
/// A gigabit a second. One small body cannot show more.
const FASTEST_GUESS: f64 = 125e6;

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

    /// A footer whose first byte came at `mark` has arrived.
    pub fn measure_first(&self, mark: &Mark) {
        let mut state = self.state.lock();
        state.first_rate = state.first_rate.max(state.rate_since(mark)).min(FASTEST_GUESS);
    }

    /// The bytes in flight that keep the link busy. A link held back by this much carries it once in a round trip, so
    /// twice that lets it grow.
    pub fn capacity(&self, round_trip: Duration) -> u64 {
        let state = self.state.lock();
        (2.0 * round_trip.as_secs_f64() * state.best_rate.max(state.first_rate)) as u64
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

impl State {
    fn rate_since(&self, Mark(moment, received): &Mark) -> f64 {
        (self.received - received) as f64 / moment.elapsed().max(SHORTEST).as_secs_f64()
    }
}

impl Drop for Flight {
    fn drop(&mut self) {
        let Self(traffic, bytes, mark) = self;
        let mut state = traffic.state.lock();
        state.best_rate = state.best_rate.max(state.rate_since(mark));
        state.in_flight -= *bytes;
        traffic.landed.notify_waiters();
    }
}
