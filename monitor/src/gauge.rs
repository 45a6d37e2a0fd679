//! What is counted of one part. Any thread may count; a lock is taken only to note a long wait or to roll a window.
//!
//! Every time is a `Duration` since the query began.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use parking_lot::Mutex;

/// A shorter wait for an answer to begin is too short to draw.
const SHORTEST_WAIT: Duration = Duration::from_millis(5);
/// Once an answer is coming, a shorter silence is the pause between two pieces on a slow link, and counts as transfer.
const SHORTEST_STALL: Duration = Duration::from_millis(200);

/// A stretch of time since the query began.
pub type Span = Range<Duration>;

#[derive(Debug)]
pub(crate) struct Gauge {
    /// Metered against the time of day.
    pub rows: Meter,
    /// Metered against `awaited`, so that a link is not thought slow for having been idle.
    pub bytes: Meter,
    pub memory: AtomicU64,
    /// Whether memory has been freed or granted since the last `out_of_memory`.
    pub relieved: AtomicBool,
    /// The next count of rows that a rule listens for.
    pub threshold: AtomicU64,
    pub awaited: Stopwatch,
    /// How many signs of life there have been; and the time and the reading of `awaited` at the last.
    signs: AtomicU64,
    heard_at: AtomicU64,
    heard_after: AtomicU64,
    waits: Mutex<Spans>,
}

impl Default for Gauge {
    fn default() -> Self {
        Self {
            rows: Meter::new(Duration::from_millis(500)),
            // A few round trips: short enough to notice a slow copy within a transfer of one second.
            bytes: Meter::new(Duration::from_millis(150)),
            memory: 0.into(),
            relieved: true.into(),
            threshold: u64::MAX.into(),
            awaited: Stopwatch::default(),
            signs: 0.into(),
            heard_at: 0.into(),
            heard_after: 0.into(),
            waits: Mutex::default(),
        }
    }
}

impl Gauge {
    /// A sign of life: ends the silence.
    pub fn hear(&self, now: Duration) {
        self.end_silence(now, SHORTEST_WAIT);
    }

    /// As `hear`, for a further piece of an answer.
    pub fn hear_more(&self, now: Duration) {
        self.end_silence(now, SHORTEST_STALL);
    }

    fn end_silence(&self, now: Duration, worth_noting: Duration) {
        let awaited = micros(self.awaited.read(now));
        let silence = Duration::from_micros(awaited.saturating_sub(self.heard_after.fetch_max(awaited, Relaxed)));
        self.heard_at.fetch_max(micros(now), Relaxed);
        self.signs.fetch_add(1, Relaxed);
        if silence >= worth_noting {
            self.note_wait(now.saturating_sub(silence)..now);
        }
    }

    pub fn signs(&self) -> u64 {
        self.signs.load(Relaxed)
    }

    pub fn heard_at(&self) -> Duration {
        Duration::from_micros(self.heard_at.load(Relaxed))
    }

    /// For how long it has been waited on since its last sign of life.
    pub fn silence(&self, now: Duration) -> Duration {
        self.awaited.read(now).saturating_sub(Duration::from_micros(self.heard_after.load(Relaxed)))
    }

    pub fn add_bytes(&self, bytes: u64, now: Duration) {
        self.bytes.add(bytes, self.awaited.read(now));
    }

    /// Bytes for each second of being waited on, lately; `None` until a whole window has been seen.
    pub fn speed(&self, now: Duration) -> Option<f64> {
        let awaited = self.awaited.read(now);
        self.bytes.rate(awaited).filter(|_| awaited >= self.bytes.window)
    }

    pub fn note_wait(&self, span: Span) {
        self.waits.lock().add(span);
    }

    /// When it was waited on in vain, up to `now`.
    pub fn waits(&self, now: Duration) -> Vec<Span> {
        let (mut waits, silence) = (self.waits.lock().clone(), self.silence(now));
        if silence >= SHORTEST_WAIT && self.awaited.holders() > 0 {
            waits.add(now.saturating_sub(silence)..now);
        }
        waits.spans
    }
}

/// A count, and how fast it has grown over the last one or two windows of some clock.
#[derive(Debug)]
pub(crate) struct Meter {
    count: AtomicU64,
    window: Duration,
    rolls_at: AtomicU64,
    /// The clock and the count at the start of the previous window and of this one.
    marks: Mutex<[(Duration, u64); 2]>,
}

impl Meter {
    fn new(window: Duration) -> Self {
        Self { count: 0.into(), window, rolls_at: micros(window).into(), marks: Mutex::default() }
    }

    pub fn count(&self) -> u64 {
        self.count.load(Relaxed)
    }

    /// Forgets the time before `clock`.
    pub fn begin(&self, clock: Duration) {
        *self.marks.lock() = [(clock, self.count()); 2];
        self.rolls_at.store(micros(clock + self.window), Relaxed);
    }

    /// Returns the new count.
    pub fn add(&self, amount: u64, clock: Duration) -> u64 {
        self.roll(clock);
        self.count.fetch_add(amount, Relaxed) + amount
    }

    pub fn rate(&self, clock: Duration) -> Option<f64> {
        self.roll(clock);
        let (since, before) = self.marks.lock()[0];
        (clock > since).then(|| self.count().saturating_sub(before) as f64 / (clock - since).as_secs_f64())
    }

    fn roll(&self, clock: Duration) {
        let next = |due| (micros(clock) >= due).then(|| micros(clock + self.window));
        if self.rolls_at.try_update(Relaxed, Relaxed, next).is_ok() {
            let mut marks = self.marks.lock();
            *marks = [marks[1], (clock, self.count())];
        }
    }
}

/// Runs while at least one holder has started it.
///
/// One word holds both the number of holders and a time: the total while it stands, and `now` less the total while it
/// runs. Either turns into the other by the same subtraction.
#[derive(Debug, Default)]
pub(crate) struct Stopwatch(AtomicU64);

impl Stopwatch {
    /// Room for a million holders and for 200 days of microseconds.
    const HOLDER_BITS: u32 = 20;

    pub fn start(&self, now: Duration) {
        self.change(now, |holders| holders + 1);
    }

    pub fn stop(&self, now: Duration) {
        self.change(now, |holders| holders - 1);
    }

    pub fn holders(&self) -> u64 {
        Self::unpack(self.0.load(Relaxed)).0
    }

    pub fn read(&self, now: Duration) -> Duration {
        let (holders, time) = Self::unpack(self.0.load(Relaxed));
        Duration::from_micros(if holders == 0 { time } else { micros(now).saturating_sub(time) })
    }

    fn change(&self, now: Duration, change: fn(u64) -> u64) {
        let _always_ok = self.0.try_update(Relaxed, Relaxed, |word| {
            let (before, time) = Self::unpack(word);
            let after = change(before);
            let time = if before == 0 || after == 0 { micros(now).saturating_sub(time) } else { time };
            Some(time << Self::HOLDER_BITS | after)
        });
    }

    fn unpack(word: u64) -> (u64, u64) {
        (word & ((1 << Self::HOLDER_BITS) - 1), word >> Self::HOLDER_BITS)
    }
}

/// How many jobs are running on a source or a copy, and when there were any.
#[derive(Debug, Default)]
pub(crate) struct Load {
    pub jobs: usize,
    since: Duration,
    past: Spans,
}

impl Load {
    pub fn add(&mut self, now: Duration) {
        if self.jobs == 0 {
            self.since = now;
        }
        self.jobs += 1;
    }

    /// If the last job ends unanswered, no sign of life will come to note that wait on `gauge`, so it is noted here.
    pub fn remove(&mut self, gauge: &Gauge, now: Duration) {
        self.jobs -= 1;
        if self.jobs == 0 {
            self.past.add(self.since..now);
            let silence = gauge.silence(now).min(now - self.since);
            if silence >= SHORTEST_WAIT {
                gauge.note_wait(now - silence..now);
            }
        }
    }

    pub fn spans(&self, now: Duration) -> Vec<Span> {
        self.past.spans.iter().cloned().chain((self.jobs > 0).then_some(self.since..now)).collect()
    }
}

/// Disjoint spans in order of time. When there are too many they are joined in pairs that keep their total length.
#[derive(Debug, Clone, Default)]
struct Spans {
    spans: Vec<Span>,
}

impl Spans {
    /// Finer than any timeline is drawn.
    const MOST: usize = 512;

    fn add(&mut self, mut span: Span) {
        while let Some(last) = self.spans.pop_if(|last| last.end >= span.start) {
            span = last.start.min(span.start)..last.end.max(span.end);
        }
        if self.spans.len() == Self::MOST {
            let joined = |[first, second]: &[Span; 2]| first.start..first.end + (second.end - second.start);
            self.spans = self.spans.as_chunks().0.iter().map(joined).collect();
        }
        self.spans.push(span);
    }
}

fn micros(time: Duration) -> u64 {
    time.as_micros() as u64
}
