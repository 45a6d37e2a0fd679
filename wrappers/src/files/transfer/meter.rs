//! Measures the link to a source, and keeps enough requested to fill it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tukwila_algebra::Link;
use tukwila_monitor::Collector;

use super::traffic::{Flight, Traffic};
use crate::catalog::Hints;
use crate::files::flow::{Allowance, Share};

#[derive(Debug)]
pub struct Meter {
    collector: Collector,
    hints: Hints,
    round_trip: Mutex<Option<Duration>>,
    /// The bytes that may be in flight. More would only make all ranges arrive together, and late.
    window: AtomicUsize,
    in_flight: Arc<Allowance>,
    pub(super) traffic: Arc<Traffic>,
}

/// Twice what a gigabit link holds at an object store's 50 ms.
const FIRST_WINDOW: usize = 12 << 20;
/// With mirrors, what a slow one was given holds up the end, so each starts with little.
const FIRST_WINDOW_PER_MIRROR: usize = 1 << 20;
pub(super) const UNITS_PER_MIRROR: usize = 4;
const MAX_WINDOW: usize = 64 << 20;
const UNITS_PER_WINDOW: usize = 12;

impl Meter {
    pub fn new(collector: Collector, site: String, striped: bool, hints: Hints) -> Self {
        let window = if striped { FIRST_WINDOW_PER_MIRROR } else { FIRST_WINDOW };
        let (traffic, (round_trip, in_flight)) = (Traffic::of(site), Default::default());
        Self { collector, hints, round_trip, window: window.into(), in_flight, traffic }
    }

    pub fn link(&self) -> Link {
        Link { round_trip: self.round_trip(), bytes_per_second: self.collector.bandwidth().or(self.hints.bandwidth) }
    }

    /// A reply began this long after its request. The first also waited for `handshakes` round trips.
    pub fn answered(&self, after: Duration, handshakes: u32) {
        let mut least = self.round_trip.lock();
        *least = Some(least.map_or(after / (1 + handshakes), |least| least.min(after)));
    }

    /// One more copy takes a share of the work.
    pub fn widen(&self) {
        self.window.fetch_add(FIRST_WINDOW_PER_MIRROR, Relaxed);
        self.in_flight.reconsider();
    }

    /// The most that one request should ask for.
    pub fn unit(&self) -> u64 {
        (self.window.load(Relaxed) / UNITS_PER_WINDOW).max(FIRST_WINDOW_PER_MIRROR / UNITS_PER_MIRROR) as u64
    }

    /// Waits until the link has room for a request of this size.
    pub async fn admit(&self, bytes: u64) -> (Share, Flight) {
        let room = self.in_flight.take(bytes as usize, |total| {
            let needed = (self.traffic.capacity(self.round_trip()) as usize).min(MAX_WINDOW);
            total <= self.window.fetch_max(needed, Relaxed).max(needed)
        });
        (room.await, self.traffic.request(bytes))
    }

    /// Waits until no table keeps the link busy.
    pub async fn lull(&self) {
        self.traffic.lull(self.round_trip()).await;
    }

    fn round_trip(&self) -> Duration {
        self.round_trip.lock().or(self.hints.latency).unwrap_or_default()
    }
}
