//! Chooses among the copies of one source. Rules say which copies are in use and by what policy; this works out where
//! each unit goes, and when it is worth a second try beside the first.
//!
//! ```text
//!              activate, stripe, race            an error
//!    Standby ──────────────────────► Active ─────────────► Failed
//!                                     ▲  │  ◄───────────── retry
//!                            activate │  ▼ deactivate
//!                                    Stopped
//! ```

use std::cmp::Ordering;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::Policy;
use crate::gauge::{Gauge, Load, Span};

/// How often one copy may be tried with no progress, whatever the rules say: 45 seconds of back-off at most.
pub(super) const ATTEMPTS: u32 = 16;
const FIRST_BACKOFF: Duration = Duration::from_millis(50);
const LONGEST_BACKOFF: Duration = Duration::from_secs(5);
/// How often a striped unit looks for a faster copy: about a round trip.
const STRAGGLER_CHECK: Duration = Duration::from_millis(40);
/// A second try costs bandwidth and speeds are noisy, so it must promise to take half the time.
const STRAGGLER_FACTOR: f64 = 2.0;
/// How long a stalled copy is left out of a stripe before it is offered one unit again.
const STALL_REST: Duration = Duration::from_secs(2);

pub(crate) struct Copies {
    pub policy: Policy,
    copies: Vec<Copy>,
    /// Where units go unless there is a reason to send them elsewhere.
    home: usize,
    /// How often a rule has moved `home`. A try from before the move cannot move it back.
    moves: u32,
    /// Under `race`, until the first unit is won.
    racing: bool,
    /// Another copy races the first for the first unit, whatever the policy.
    challenged: bool,
    /// How often all copies were lost, with no progress since.
    losses: u32,
}

struct Copy {
    gauge: Arc<Gauge>,
    standing: Standing,
    equal: bool,
    /// Running tries.
    load: Load,
    /// How often it has been opened since it last made progress.
    attempts: u32,
    /// Counts its faults. One outage fails all running tries, and only the first of them counts.
    round: u32,
    /// How often a rule has had its running tries begun anew.
    reopenings: u32,
    resting_until: Duration,
    /// Whether it asked for that rest itself.
    throttled: bool,
    /// When it was found silent, and its count of signs of life then.
    stall: Option<(Duration, u64)>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Standing {
    Standby,
    Active,
    Stopped,
    Failed,
}

/// Whether a unit may be tried on two copies at once.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Manner {
    Hedged,
    Alone,
}

/// One running try of a unit.
#[derive(Debug)]
pub(crate) struct Try {
    pub copy: usize,
    pub progress: Arc<Progress>,
    round: u32,
    reopenings: u32,
    moves: u32,
}

/// Bytes; `expected` is zero if the wrapper has not said.
#[derive(Debug, Default)]
pub(crate) struct Progress {
    pub expected: AtomicU64,
    pub received: AtomicU64,
}

/// What a unit is to do next.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Move {
    Start(usize),
    /// Drop the try at this position.
    Drop(usize),
    /// Until then, a try ends or something is decided. `excused` if it is for a pause that the source asked for.
    Wait {
        until: Duration,
        excused: bool,
    },
}

impl Copies {
    pub(super) fn new(gauges: impl Iterator<Item = Arc<Gauge>>, policy: Policy) -> Self {
        let copy = |gauge| Copy {
            gauge,
            standing: Standing::Standby,
            equal: false,
            load: Load::default(),
            attempts: 1,
            round: 0,
            reopenings: 0,
            resting_until: Duration::ZERO,
            throttled: false,
            stall: None,
        };
        let mut copies = Self {
            policy,
            copies: gauges.map(copy).collect(),
            home: 0,
            moves: 0,
            racing: false,
            challenged: false,
            losses: 0,
        };
        copies.revive(0);
        copies.set_policy(policy);
        copies
    }

    /// `None` if no copy is active.
    pub(super) fn next_move(&mut self, tries: &[Try], manner: Manner, now: Duration) -> Option<Move> {
        let current = |attempt: &Try| attempt.reopenings == self.copies[attempt.copy].reopenings;
        let unwanted =
            |attempt: &Try| !self.copies[attempt.copy].is_active() || manner == Manner::Alone && !current(attempt);
        if let Some(at) = tries.iter().position(unwanted) {
            return Some(Move::Drop(at));
        }
        if !self.has_active() {
            // A copy that was merely told to stop needs no rule to find it a stand-in.
            let stopped = self.copies.iter().any(|copy| copy.standing == Standing::Stopped);
            self.turn_to(self.next(None).filter(|_| stopped)?);
            return self.next_move(tries, manner, now);
        }
        let untried = self.healthy().filter(|copy| {
            self.copies[*copy].is_active() && !tries.iter().any(|attempt| attempt.copy == *copy && current(attempt))
        });
        let hopeful = tries.iter().any(|attempt| current(attempt) && !self.copies[attempt.copy].is_stalled());
        let striped = manner == Manner::Hedged && self.policy == Policy::Stripe;
        let choice = match (manner, tries) {
            (Manner::Alone, [_, ..]) => None,
            _ if !hopeful || self.racing || self.challenged => untried.min_by(|a, b| self.compare(*a, *b, manner, now)),
            (_, [only]) if striped => self.faster(only, untried, now),
            _ => None,
        };
        Some(match choice.map(|copy| (copy, &self.copies[copy])) {
            Some((_, copy)) if copy.resting_until > now => {
                Move::Wait { until: copy.resting_until, excused: copy.throttled }
            }
            Some((copy, _)) => Move::Start(copy),
            None if striped => Move::Wait { until: now + STRAGGLER_CHECK, excused: false },
            None => Move::Wait { until: Duration::MAX, excused: false },
        })
    }

    /// The better copy for a new try comes first.
    fn compare(&self, a: usize, b: usize, manner: Manner, now: Duration) -> Ordering {
        let rank = |index: usize| {
            let copy = &self.copies[index];
            let striped = manner == Manner::Hedged && self.is_striped(index);
            let shunned = copy.is_stalled()
                && match manner {
                    // A pause is no reason to leave a snapshot behind, until a rule has had the copy reopened.
                    Manner::Alone => copy.attempts > 1,
                    Manner::Hedged => {
                        !striped || copy.load.jobs > 0 || copy.stall.is_some_and(|(at, _)| now < at + STALL_REST)
                    }
                };
            (shunned, !striped && index != self.home, copy.resting_until > now, !copy.equal)
        };
        // By Little's law this is the time that a unit spends there. Keeping it level shares the work by speed.
        let delay = |copy: &Copy| {
            copy.load.jobs as f64 / copy.gauge.speed(now).unwrap_or_else(|| self.best_speed(now)).max(1.0)
        };
        rank(a).cmp(&rank(b)).then_with(|| delay(&self.copies[a]).total_cmp(&delay(&self.copies[b])))
    }

    /// A copy that would deliver the whole unit well before this try delivers the rest.
    fn faster(&self, attempt: &Try, others: impl Iterator<Item = usize>, now: Duration) -> Option<usize> {
        let (own, expected) = (&self.copies[attempt.copy], attempt.progress.expected.load(Relaxed));
        let owed = expected.saturating_sub(attempt.progress.received.load(Relaxed));
        let speed = own.gauge.speed(now).filter(|_| own.equal)?.max(1.0);
        let staying = owed as f64 * own.load.jobs as f64 / speed;
        let moving = |copy: &Copy| {
            expected as f64 * (copy.load.jobs + 1) as f64 / copy.gauge.speed(now).unwrap_or(speed).max(1.0)
        };
        let fit = |copy: &Copy| copy.equal && !copy.is_stalled() && copy.resting_until <= now;
        let times = others.filter(|copy| fit(&self.copies[*copy])).map(|copy| (copy, moving(&self.copies[copy])));
        times
            .min_by(|a, b| a.1.total_cmp(&b.1))
            .filter(|(_, time)| time * STRAGGLER_FACTOR < staying)
            .map(|(copy, _)| copy)
    }

    fn is_striped(&self, copy: usize) -> bool {
        self.policy == Policy::Stripe && self.copies[copy].equal && self.copies[self.home].equal
    }

    fn best_speed(&self, now: Duration) -> f64 {
        self.copies.iter().filter_map(|copy| copy.gauge.speed(now)).fold(0.0, f64::max)
    }

    /// The copy to turn to from `leaving`, or else from the home copy.
    pub(super) fn next(&self, leaving: Option<usize>) -> Option<usize> {
        self.healthy().filter(|copy| *copy != leaving.unwrap_or(self.home)).min_by_key(|index| {
            let copy = &self.copies[*index];
            (copy.is_stalled(), !copy.equal, copy.attempts, *index != self.home)
        })
    }

    pub fn healthy(&self) -> impl Iterator<Item = usize> {
        (0..self.copies.len())
            .filter(|copy| matches!(self.copies[*copy].standing, Standing::Standby | Standing::Active))
    }

    pub(super) fn is_active(&self, copy: usize) -> bool {
        self.copies[copy].is_active()
    }

    pub(super) fn has_active(&self) -> bool {
        self.copies.iter().any(Copy::is_active)
    }

    pub(super) fn busy(&self, copy: usize, now: Duration) -> Vec<Span> {
        self.copies[copy].load.spans(now)
    }

    pub(super) fn attempts(&self, copy: usize) -> u32 {
        self.copies[copy].attempts
    }
}

/// What units report.
impl Copies {
    pub fn start(&mut self, index: usize, now: Duration) -> Try {
        let copy = &mut self.copies[index];
        copy.load.add(now);
        copy.stall = copy.stall.map(|(_, signs)| (now, signs));
        Try { copy: index, progress: Arc::default(), round: copy.round, reopenings: copy.reopenings, moves: self.moves }
    }

    pub(super) fn release(&mut self, attempt: &Try, now: Duration) {
        let Copy { load, gauge, .. } = &mut self.copies[attempt.copy];
        load.remove(gauge, now);
    }

    pub fn advance(&mut self, copy: usize) {
        (self.copies[copy].attempts, self.losses) = (1, 0);
    }

    pub(super) fn succeed(&mut self, attempt: &Try, now: Duration) {
        self.advance(attempt.copy);
        self.copies[attempt.copy].gauge.hear(now);
        if attempt.moves == self.moves {
            (self.home, self.racing, self.challenged) = (attempt.copy, false, false);
        }
        // Those that lost the race with it would move it again.
        self.moves += u32::from(self.policy == Policy::Race);
    }

    /// Whether the copy has had a fault since this try began.
    pub(super) fn is_echo(&self, attempt: &Try) -> bool {
        attempt.round != self.copies[attempt.copy].round
    }

    /// Whether it was active until now.
    pub(super) fn fail(&mut self, copy: usize) -> bool {
        let copy = &mut self.copies[copy];
        let active = copy.is_active();
        if active {
            (copy.standing, copy.round) = (Standing::Failed, copy.round + 1);
        }
        active
    }

    /// Returns the end of the pause.
    pub(super) fn throttle(&mut self, attempt: &Try, pause: Duration, now: Duration) -> Duration {
        let (echo, copy) = (self.is_echo(attempt), &mut self.copies[attempt.copy]);
        copy.gauge.hear(now);
        copy.resting_until = copy.resting_until.max(now + pause.max(backoff(copy.attempts, now)));
        copy.throttled = true;
        if !echo {
            (copy.attempts, copy.round) = (copy.attempts + 1, copy.round + 1);
        }
        copy.resting_until
    }

    pub fn challenge(&mut self, rival: usize) {
        self.challenged = self.activate(rival);
    }

    pub fn prove_equal(&mut self, copy: usize) {
        self.copies[copy].equal = true;
        self.enlist();
    }

    pub(super) fn revive(&mut self, copy: usize) {
        self.copies[copy].standing = Standing::Active;
    }

    /// Counts one more rescue by the rules after every copy was lost. Rules could otherwise go round for ever.
    pub(super) fn lost_too_often(&mut self) -> bool {
        self.losses += 1;
        self.losses > ATTEMPTS
    }
}

/// What rules do.
impl Copies {
    pub(super) fn set_policy(&mut self, policy: Policy) {
        (self.policy, self.racing) = (policy, policy == Policy::Race);
        self.enlist();
    }

    /// Activates the copies that the policy calls for.
    fn enlist(&mut self) {
        for copy in self.copies.iter_mut().filter(|copy| copy.standing == Standing::Standby) {
            if self.policy == Policy::Race || self.policy == Policy::Stripe && copy.equal {
                copy.standing = Standing::Active;
            }
        }
    }

    /// New units go to this copy. False if it has failed.
    pub(super) fn turn_to(&mut self, copy: usize) -> bool {
        let usable = self.activate(copy);
        if usable {
            (self.home, self.moves) = (copy, self.moves + 1);
        }
        usable
    }

    /// Units on the copies that have been silent for this long are tried on `helper` too. False if that has failed.
    pub(super) fn hedge(&mut self, helper: usize, silence: Duration, now: Duration) -> bool {
        for (index, copy) in self.copies.iter_mut().enumerate() {
            if index != helper && copy.gauge.silence(now) >= silence {
                copy.stall = Some((now, copy.gauge.signs()));
            }
        }
        self.activate(helper)
    }

    fn activate(&mut self, copy: usize) -> bool {
        let usable = self.copies[copy].standing != Standing::Failed;
        if usable {
            self.revive(copy);
        }
        usable
    }

    pub(super) fn deactivate(&mut self, copy: usize) {
        self.copies[copy].standing = Standing::Stopped;
    }

    /// Opens a failed copy again after a pause; or has the running tries of a live one begun anew.
    pub(super) fn retry(&mut self, copy: usize, now: Duration) -> Result<(), String> {
        let copy = &mut self.copies[copy];
        if copy.attempts >= ATTEMPTS {
            return Err(format!("the budget of {ATTEMPTS} attempts is spent"));
        }
        copy.reopenings += u32::from(copy.is_active());
        copy.throttled &= copy.resting_until > now;
        copy.resting_until = copy.resting_until.max(now + backoff(copy.attempts, now));
        (copy.standing, copy.attempts) = (Standing::Active, copy.attempts + 1);
        Ok(())
    }
}

impl Copy {
    fn is_active(&self) -> bool {
        self.standing == Standing::Active
    }

    fn is_stalled(&self) -> bool {
        self.stall.is_some_and(|(_, signs)| signs == self.gauge.signs())
    }
}

/// The pause after so many attempts. The jitter keeps the clients of one server from all coming back together.
/// It comes from the last digits of the clock, so that a run in simulated time can be repeated.
fn backoff(attempts: u32, now: Duration) -> Duration {
    let full = FIRST_BACKOFF.saturating_mul(2u32.saturating_pow(attempts - 1)).min(LONGEST_BACKOFF);
    full.mul_f64(0.5 + f64::from(now.subsec_nanos() % 1009) / 2018.0)
}
