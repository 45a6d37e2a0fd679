//! The handle through which the engine reports on one part of a query.

use std::fmt::{self, Debug, Formatter};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tukwila_rules::{PartId, Trigger};

use crate::board::Board;
use crate::gauge::Gauge;
use crate::{Collector, Kind, Monitor, Overflow};

/// Anything that rules can name, with its gauge. Cheap to clone; counting takes no lock.
#[derive(Clone)]
pub struct Part {
    pub(crate) monitor: Monitor,
    /// Its own gauge, then those of the tables that it scans.
    gauges: Arc<[(PartId, Arc<Gauge>)]>,
    /// That of the source that it scans, which counts the rows too but is waited on by its collector.
    source: Option<(PartId, Arc<Gauge>)>,
}

impl Part {
    pub(crate) fn new(monitor: &Monitor, board: &Board, id: PartId) -> Self {
        let gauge = |id: PartId| (id, board[id].gauge.clone());
        let gauges = [id].iter().chain(&board[id].tables).copied().map(gauge).collect();
        let source = board[id].source.filter(|_| board[id].kind == Kind::Scan).map(gauge);
        Self { monitor: monitor.clone(), gauges, source }
    }

    /// A new part, `inactive` until opened.
    pub fn child(&self, kind: Kind, name: &str) -> Part {
        self.monitor.with(|board| {
            let child = board.add(kind, name, Some(self.id()));
            Part::new(&self.monitor, board, child)
        })
    }

    /// A scan of these tables through `collector`. The tables' names bind it, and its rows count for the source.
    pub fn scan(&self, name: &str, tables: &[String], collector: &Collector) -> Part {
        self.monitor.with(|board| {
            let scan = board.add_scan(name, self.id(), tables, collector.source.id());
            Part::new(&self.monitor, board, scan)
        })
    }

    /// Says that this fragment reads the result of another, and so waits for whatever that waits for.
    pub fn reads(&self, input: &Part) {
        self.monitor.with(|board| board[self.id()].inputs.push(input.id()));
    }

    pub fn estimate(&self, rows: f64) {
        self.monitor.with(|board| self.gauges.iter().for_each(|(id, _)| board[*id].estimate = Some(rows)));
    }

    /// Active, but not able to start yet.
    pub fn wait(&self) {
        self.monitor.with(|board| board.wait(self.id()));
    }

    pub fn open(&self) {
        self.monitor.with(|board| board.open(self.id()));
    }

    pub fn add_rows(&self, rows: usize) {
        let now = self.monitor.now();
        for (id, gauge) in self.gauges.iter().chain(&self.source) {
            gauge.hear_more(now);
            if gauge.rows.add(rows as u64, now) >= gauge.threshold.load(Relaxed) {
                self.monitor.with(|board| board.review(*id));
            }
        }
    }

    /// Bytes that a worker has received from this source.
    pub fn add_bytes(&self, bytes: u64) {
        let now = self.monitor.now();
        self.gauge().add_bytes(bytes, now);
        self.gauge().hear_more(now);
    }

    pub fn rows(&self) -> usize {
        self.gauge().rows.count() as usize
    }

    pub fn set_memory(&self, bytes: usize) {
        if self.gauge().memory.swap(bytes as u64, Relaxed) > bytes as u64 {
            self.gauge().relieved.store(true, Relaxed);
        }
    }

    /// Its reader is waiting on it until the guard is dropped. Only such time counts towards `timeout`.
    pub fn awaited(&self) -> Awaited {
        Awaited::new(&self.monitor, self.gauges.clone())
    }

    pub fn close(&self) {
        self.monitor.with(|board| board.close(self.id()));
    }

    /// Raises `error`. A rule may answer by giving the part up, so ask [`Part::given_up_by`] afterwards.
    pub fn fail(&self, cause: &str) {
        self.monitor.with(|board| board.fail(self.id(), cause));
    }

    /// Raises `timeout`, for a part whose silence is measured by other means.
    pub fn time_out(&self, silence: Duration) {
        self.monitor.with(|board| board.raise(Trigger::Timeout(silence), self.id()));
    }

    /// It is no longer needed: ends it and its children with no event, and drops the rules that they own.
    pub fn discard(&self) {
        self.monitor.with(|board| board.discard(self.id()));
    }

    /// Raises `out_of_memory` on a join; the two methods below then tell what the rules chose.
    pub fn out_of_memory(&self) {
        if self.gauge().relieved.swap(false, Relaxed) {
            self.monitor.with(|board| board.raise(Trigger::OutOfMemory, self.id()));
        }
    }

    pub fn overflow(&self) -> Overflow {
        self.monitor.with(|board| board[self.id()].overflow)
    }

    /// The allotment that `set_memory` gave, if any.
    pub fn allotment(&self) -> Option<usize> {
        self.monitor.with(|board| board[self.id()].allotment)
    }

    /// Resolves, with the rule's name, when a rule gives up this part or its source. Cancel-safe.
    pub async fn given_up(&self) -> String {
        self.monitor.until(|board| board.given_up(self.id()).cloned()).await
    }

    /// The rule that has given up this part or its source, if one has.
    pub fn given_up_by(&self) -> Option<String> {
        self.monitor.with(|board| board.given_up(self.id()).cloned())
    }

    pub fn warn(&self, text: String) {
        self.monitor.warn(text);
    }

    pub(crate) fn id(&self) -> PartId {
        self.gauges[0].0
    }

    pub(crate) fn gauge(&self) -> &Gauge {
        &self.gauges[0].1
    }
}

impl Debug for Part {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.id().fmt(f)
    }
}

/// Some parts count as waited on until this is dropped.
#[derive(Debug)]
pub struct Awaited {
    monitor: Monitor,
    gauges: Arc<[(PartId, Arc<Gauge>)]>,
}

impl Awaited {
    pub(crate) fn new(monitor: &Monitor, gauges: Arc<[(PartId, Arc<Gauge>)]>) -> Self {
        let now = monitor.now();
        gauges.iter().for_each(|(_, gauge)| gauge.awaited.start(now));
        Self { monitor: monitor.clone(), gauges }
    }
}

impl Drop for Awaited {
    fn drop(&mut self) {
        let now = self.monitor.now();
        self.gauges.iter().for_each(|(_, gauge)| gauge.awaited.stop(now));
    }
}
