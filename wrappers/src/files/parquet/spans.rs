//! The ranges of one remote file that a query holds or is fetching, so that none is fetched twice.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::execution::memory_pool::MemoryReservation;
use futures::FutureExt;
use futures::future::{BoxFuture, Shared, WeakShared};
use parking_lot::Mutex;

use crate::Result;
use crate::files::transfer::Object;

pub struct Spans {
    object: Object,
    known: Mutex<Vec<(Range<u64>, Span)>>,
}

enum Span {
    Held {
        bytes: Bytes,
        _memory: Option<MemoryReservation>,
    },
    /// It stops when the last scan that waits for it is dropped.
    Coming(WeakShared<BoxFuture<'static, Result<Bytes>>>),
}

/// Bytes, once they are there, and their offset in the file.
pub type Arrival = (u64, Shared<BoxFuture<'static, Result<Bytes>>>);

/// Ranges this close share a request, whose headers and turn cost about as much.
pub const GAP: u64 = 16 << 10;

impl Spans {
    /// `tail` came with the footer. It is all of a small file.
    pub fn new(object: Object, length: u64, tail: Bytes) -> Arc<Self> {
        let held = (length - tail.len() as u64..length, Span::Held { bytes: tail, _memory: None });
        Arc::new(Self { object, known: Mutex::new(vec![held]) })
    }

    /// Spans that cover the ascending `ranges`. With `keep`, those that are new stay for other scans, counted there.
    pub fn cover(self: &Arc<Self>, ranges: &[Range<u64>], keep: Option<&MemoryReservation>) -> Vec<Arrival> {
        let (mut arrivals, mut missing) = (vec![], Vec::<Range<u64>>::new());
        for range in ranges {
            match (self.find(range), missing.last_mut()) {
                (Some(arrival), _) => arrivals.push(arrival),
                (None, Some(last)) if range.start <= last.end + GAP => last.end = last.end.max(range.end),
                (None, _) => missing.push(range.clone()),
            }
        }
        arrivals.extend(missing.into_iter().map(|range| self.request(range, keep.map(MemoryReservation::new_empty))));
        arrivals
    }

    pub fn release(&self) {
        self.known.lock().clear();
    }

    fn find(&self, wanted: &Range<u64>) -> Option<Arrival> {
        let known = self.known.lock();
        let mut covering = known.iter().filter(|(range, _)| range.start <= wanted.start && wanted.end <= range.end);
        covering.find_map(|(range, span)| match span {
            Span::Held { bytes, .. } => Some((range.start, std::future::ready(Ok(bytes.clone())).boxed().shared())),
            Span::Coming(arrival) => Some((range.start, arrival.upgrade()?)),
        })
    }

    fn request(self: &Arc<Self>, range: Range<u64>, keep: Option<MemoryReservation>) -> Arrival {
        let (spans, wanted) = (Arc::clone(self), range.clone());
        let arrival = async move {
            let bytes = spans.object.read(wanted.clone()).await?;
            let mut known = spans.known.lock();
            known.retain(|(range, _)| *range != wanted);
            if let Some(memory) = keep.filter(|memory| memory.try_grow(bytes.len()).is_ok()) {
                known.push((wanted, Span::Held { bytes: bytes.clone(), _memory: Some(memory) }));
            }
            Ok(bytes)
        };
        let arrival = arrival.boxed().shared();
        self.known.lock().extend(arrival.downgrade().map(|coming| (range.clone(), Span::Coming(coming))));
        (range.start, arrival)
    }
}
