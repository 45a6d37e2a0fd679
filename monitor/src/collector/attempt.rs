//! The handle through which a wrapper reports on one try of a unit.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use crate::Part;
use crate::board::Progress;
use crate::gauge::Gauge;

/// One try of a unit on one copy. The copy counts as waited on until the try ends. Cheap to clone.
#[derive(Debug, Clone)]
pub struct Attempt(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    source: Part,
    copy: usize,
    /// A probe has none: it is not waited on, and says nothing of its copy's speed or health.
    mirror: Option<Arc<Gauge>>,
    progress: Arc<Progress>,
    /// The stopwatches run while this is zero.
    excuses: Mutex<usize>,
}

impl Attempt {
    pub(super) fn new(source: &Part, copy: usize, mirror: Arc<Gauge>, progress: Arc<Progress>) -> Self {
        let attempt =
            Self(Arc::new(Inner { source: source.clone(), copy, mirror: Some(mirror), progress, excuses: 1.into() }));
        drop(Excuse(&attempt.0));
        attempt
    }

    pub(super) fn probe(source: &Part, copy: usize) -> Self {
        Self(Arc::new(Inner {
            source: source.clone(),
            copy,
            mirror: None,
            progress: Arc::default(),
            excuses: 1.into(),
        }))
    }

    pub fn copy(&self) -> usize {
        self.0.copy
    }

    /// Traces what is being sent. `text` must hold no secret.
    pub fn request(&self, text: &str) {
        let Inner { source, copy, .. } = &*self.0;
        source.monitor.with(|board| board.requested(source.id(), *copy, text));
    }

    /// Bytes have arrived. Zero is a mere sign of life, as from a database that is seen to be busy: the copy is not
    /// silent then, but the source is, since it has still sent nothing.
    pub fn received(&self, bytes: usize) {
        let Inner { source, mirror, progress, .. } = &*self.0;
        let now = source.monitor.now();
        let hear = if progress.received.fetch_add(bytes as u64, Relaxed) == 0 { Gauge::hear } else { Gauge::hear_more };
        source.gauge().add_bytes(bytes as u64, now);
        if let Some(mirror) = mirror {
            mirror.add_bytes(bytes as u64, now);
            hear(mirror, now);
            if bytes > 0 {
                hear(source.gauge(), now);
            }
        }
    }

    /// How many bytes the unit will take, so that it can be hedged if another copy would deliver them sooner.
    pub fn expect(&self, bytes: usize) {
        self.0.progress.expected.store(bytes as u64, Relaxed);
    }

    /// Some of the unit is done for good and no later attempt will redo it, so the count of attempts starts afresh.
    pub fn advanced(&self) {
        let Inner { source, copy, .. } = &*self.0;
        source.monitor.with(|board| board.copies(source.id()).advance(*copy));
    }

    /// Awaits something that is not the copy's doing (back-pressure, a quota, a free connection), so it is not silence.
    pub async fn excused<T>(&self, wait: impl Future<Output = T>) -> T {
        let _excuse = Excuse::new(&self.0);
        wait.await
    }

    /// Excuses it for good, since a wrapper may keep a clone.
    pub(super) fn end(&self) {
        std::mem::forget(Excuse::new(&self.0));
    }
}

struct Excuse<'a>(&'a Inner);

impl<'a> Excuse<'a> {
    fn new(attempt: &'a Inner) -> Self {
        let mut excuses = attempt.excuses.lock();
        if *excuses == 0 {
            let now = attempt.source.monitor.now();
            attempt.gauges().for_each(|gauge| gauge.awaited.stop(now));
        }
        *excuses += 1;
        Self(attempt)
    }
}

impl Drop for Excuse<'_> {
    fn drop(&mut self) {
        let mut excuses = self.0.excuses.lock();
        *excuses -= 1;
        if *excuses == 0 {
            let now = self.0.source.monitor.now();
            self.0.gauges().for_each(|gauge| gauge.awaited.start(now));
        }
    }
}

impl Inner {
    fn gauges(&self) -> impl Iterator<Item = &Gauge> {
        self.mirror.as_deref().into_iter().chain([self.source.gauge()])
    }
}
