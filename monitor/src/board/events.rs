//! Raises events: at once where something happens, and by review where a time or a count is passed.
//!
//! A part has at most one alarm, set for the earliest moment at which one of its limits could be reached. Rows and
//! waits never touch it. When it rings, the gauge shows whether the limit was reached or how much longer to sleep.

use std::cmp::Reverse;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tukwila_rules::{Fate, Name, PartId, Reaction, Reading, Trigger, Value};

use super::actions::Firing;
use super::world::View;
use super::{Board, Node, QUERY};
use crate::trace::Stream;
use crate::{Entry, Fault, Kind, State};

/// The timer's own grain. Without it `timeout(x, 0s)` would be looked at without end.
const GRAIN: Duration = Duration::from_millis(1);

/// The limits that rules have set on one part, each list ascending.
#[derive(Default)]
pub(super) struct Watch {
    silences: Limits<Duration>,
    ages: Limits<Duration>,
    rows: Limits<u64>,
    /// The count of signs of life that the present silence began with.
    signs: u64,
    alarm: Option<Duration>,
}

#[derive(Default)]
struct Limits<T> {
    all: Vec<T>,
    /// The highest that has been raised.
    passed: Option<T>,
}

impl<T: Copy + Ord> Limits<T> {
    fn next(&self) -> Option<T> {
        self.all.get(self.all.partition_point(|limit| Some(*limit) <= self.passed)).copied()
    }

    /// The next limit, if `value` has reached it.
    fn pass(&mut self, value: T) -> Option<T> {
        self.next().filter(|limit| *limit <= value).inspect(|limit| self.passed = Some(*limit))
    }
}

impl Board {
    /// `Duration::MAX` if there is none.
    pub fn next_alarm(&self) -> Duration {
        self.alarms.peek().map_or(Duration::MAX, |Reverse((at, _))| *at)
    }

    /// Reviews the parts whose alarms are due, and says when to ring next.
    pub fn ring(&mut self) -> Duration {
        while let Some(&Reverse((at, id))) = self.alarms.peek().filter(|Reverse((at, _))| *at <= self.now) {
            self.alarms.pop();
            if self[id].watch.alarm.take_if(|alarm| *alarm == at).is_some() {
                self.review(id);
            }
        }
        self.next_alarm()
    }

    /// Starts to watch a running part for the limits that rules now set on it.
    pub(super) fn arm(&mut self, id: PartId) {
        if self[id].state != State::Running {
            return;
        }
        let mut triggers = self.rules.watched(id, &View::new(self));
        triggers.extend(self.patience(id));
        triggers.sort_unstable();
        let Watch { silences, ages, rows, .. } = &mut self[id].watch;
        (silences.all, ages.all, rows.all) = Default::default();
        for trigger in triggers {
            match trigger {
                Trigger::Timeout(limit) => silences.all.push(limit),
                Trigger::Elapsed(limit) => ages.all.push(limit),
                Trigger::Threshold(limit) => rows.all.push(limit),
                _ => {}
            }
        }
        self.review(id);
    }

    /// Raises an event for each limit that a running part has passed, and sets its next alarm.
    pub fn review(&mut self, id: PartId) {
        if self[id].state != State::Running {
            return;
        }
        let (now, age, (silence, signs)) = (self.now, self.age(id).unwrap_or_default(), self.silence(id));
        let watch = &mut self[id].watch;
        if std::mem::replace(&mut watch.signs, signs) != signs {
            watch.silences.passed = None;
        }
        let rows = self[id].gauge.rows.count();
        while let Some(limit) = self[id].watch.rows.pass(rows) {
            self.raise(Trigger::Threshold(limit), id);
        }
        while let Some(limit) = self[id].watch.silences.pass(silence).filter(|_| !silence.is_zero()) {
            self.raise(Trigger::Timeout(limit), id);
            self.fall_silent(id, limit);
        }
        while let Some(limit) = self[id].watch.ages.pass(age) {
            self.raise(Trigger::Elapsed(limit), id);
        }
        let deadline = self.options.timeout.filter(|_| id == QUERY);
        if let Some(deadline) = deadline.filter(|deadline| *deadline <= now) {
            self.stop(&format!("the query took longer than its timeout of {deadline:?}"));
        }

        let node = &mut self.nodes[id.0];
        let Watch { silences, ages, rows, alarm, .. } = &mut node.watch;
        node.gauge.threshold.store(rows.next().unwrap_or(u64::MAX), Relaxed);
        let sleeps = [
            silences.next().map(|limit| limit.saturating_sub(silence)),
            // A row may come at any moment and begin a new silence.
            silences.all.first().copied(),
            ages.next().map(|limit| limit - age),
            deadline.filter(|deadline| *deadline > now).map(|deadline| deadline - now),
        ];
        let at = sleeps.into_iter().flatten().min().map(|sleep| now.saturating_add(sleep.max(GRAIN)));
        if let Some(at) = at.filter(|at| alarm.is_none_or(|alarm| *at < alarm)) {
            *alarm = Some(at);
            self.alarms.push(Reverse((at, id)));
        }
    }

    /// For how long a part has been waited on in vain, and a count that changes with every sign of life.
    ///
    /// A scan is no more silent than its source: bytes that hold no matching row are still an answer, and a pause that
    /// the source asked for is not silence.
    pub(super) fn silence(&self, id: PartId) -> (Duration, u64) {
        let gauge = &self[id].gauge;
        let Some(source) = self[id].source.filter(|_| matches!(self[id].kind, Kind::Scan | Kind::Table)) else {
            return (gauge.silence(self.now), gauge.signs());
        };
        let (link, busy) = (&self[source].gauge, self.sources[&source].load.jobs > 0);
        let most = if busy { link.silence(self.now) } else { self.now.saturating_sub(link.heard_at()) };
        (gauge.silence(self.now).min(most), gauge.signs() + link.signs())
    }

    pub(super) fn age(&self, id: PartId) -> Option<Duration> {
        Some(self[id].ended.unwrap_or(self.now).saturating_sub(self[id].opened?))
    }

    /// Raises `opened(query)`. That waits for the first thing to happen, so that its rules find the query's sources.
    pub(super) fn announce(&mut self) {
        if !std::mem::replace(&mut self.announced, true) {
            self.raise(Trigger::Opened, QUERY);
        }
    }

    /// Traces an event and runs the rules that it triggers. No action raises an event, so events never nest.
    pub fn raise(&mut self, trigger: Trigger, id: PartId) {
        self.announce();
        let (event, limit) = match trigger {
            Trigger::Opened => ("opened", None),
            Trigger::Closed => ("closed", None),
            Trigger::Error => ("error", None),
            Trigger::OutOfMemory => ("out_of_memory", None),
            Trigger::Timeout(limit) => ("timeout", Some(Value::Duration(limit).to_string())),
            Trigger::Elapsed(limit) => ("elapsed", Some(Value::Duration(limit).to_string())),
            Trigger::Threshold(limit) => ("threshold", Some(limit.to_string())),
        };
        let cause = self[id].failure.as_ref().filter(|_| trigger == Trigger::Error).map(Fault::to_string);
        self.note(event, id, limit.clone().or(cause).unwrap_or_default());

        let reactions = self.rules.react(trigger, id, &View::during(self, trigger, id));
        if !reactions.is_empty() {
            let on = format!(
                "{event}({}{})",
                Name(self.name(id)),
                limit.map(|limit| format!(", {limit}")).unwrap_or_default()
            );
            reactions.into_iter().for_each(|reaction| self.follow_up(reaction, trigger, id, &on));
        }
    }

    pub(super) fn note(&mut self, event: &'static str, id: PartId, detail: String) {
        let node = &self.nodes[id.0];
        let entry = || Entry::Event { event, target: node.names[0].clone(), part: node.kind.word(), detail };
        self.trace.add(self.now, Stream::Events, entry);
    }

    /// Carries out and traces what one rule made of an event.
    fn follow_up(&mut self, reaction: Reaction, trigger: Trigger, subject: PartId, on: &str) {
        let Reaction { rule, origin, seen, outcome } = reaction;
        let values = |nodes: &[Node]| {
            let show = |Reading { measure, part, value }: &Reading| {
                let value = if let Value::Number(exact) = value {
                    &Value::Number((exact * 100.0).round() / 100.0)
                } else {
                    value
                };
                format!("{measure}({}) = {value}", Name(&nodes[part.0].names[0]))
            };
            seen.iter().map(show).collect()
        };
        let steps = match outcome {
            Ok(steps) => steps,
            Err(quiet) => {
                let entry = || Entry::Skipped {
                    rule: rule.label(),
                    on: on.into(),
                    values: values(&self.nodes),
                    reason: quiet.to_string(),
                };
                return self.trace.add(self.now, Stream::Skips, entry);
            }
        };
        let firing = Firing { rule: rule.label(), origin, trigger, subject };
        let (mut actions, mut refused) = (vec![], vec![]);
        for step in steps {
            let text = step.action.map(|part| Name(self.name(*part)).to_string()).to_string();
            let outcome = match step.fate {
                Fate::Run => self.act(step.action, &firing),
                Fate::Repeated => Ok(()),
                Fate::Overruled(by) => Err(format!("overruled by {}", by.label())),
            };
            match outcome {
                Ok(()) => actions.push(text),
                Err(why) => refused.push(format!("{text} refused: {why}")),
            }
        }
        let entry = || Entry::Rule { rule: firing.rule, on: on.into(), values: values(&self.nodes), actions, refused };
        self.trace.add(self.now, Stream::Decisions, entry);
    }
}
