//! One bar of the timeline: what a part was doing at each moment.

use std::cell::OnceCell;
use std::time::Duration;

use bytesize::ByteSize;
use itertools::Itertools;
use serde::Serialize;
use tukwila_monitor::{Kind, Reading, Span, State, milliseconds};

use super::count;

#[derive(Debug, Serialize)]
pub(super) struct Lane {
    pub name: String,
    pub kind: &'static str,
    /// Zero, or one more than the lane that it is a part of.
    pub depth: usize,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tables: Vec<String>,
    state: &'static str,
    /// Rows are not traced back to a mirror.
    rows: Option<u64>,
    estimated_rows: Option<f64>,
    pub bytes: u64,
    #[serde(rename = "waiting_ms", serialize_with = "milliseconds")]
    pub waiting: Duration,
    #[serde(rename = "transfer_ms", serialize_with = "milliseconds")]
    pub transfer: Duration,
    #[serde(rename = "local_ms", serialize_with = "milliseconds")]
    pub local: Duration,
    pub stretches: Vec<Stretch>,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub(super) struct Stretch {
    pub activity: Activity,
    #[serde(rename = "from_ms", serialize_with = "milliseconds")]
    pub from: Duration,
    #[serde(rename = "to_ms", serialize_with = "milliseconds")]
    pub to: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Activity {
    Waiting,
    Transfer,
    Local,
}

impl Activity {
    pub const NAMED: [(Self, &str); 3] =
        [(Self::Waiting, "waiting"), (Self::Transfer, "transfer"), (Self::Local, "local work")];
}

impl Lane {
    pub const HEADINGS: [&str; 3] = ["rows", "estimate", "received"];

    /// A lane for each part that has run and is worth a bar, each followed by those of its own parts.
    pub fn all(parts: &[Reading], end: Duration) -> Vec<Self> {
        let mut children = vec![vec![]; parts.len()];
        for part in
            parts.iter().filter(|part| !matches!(part.kind, Kind::Table | Kind::Collector) && part.opened.is_some())
        {
            part.parent.into_iter().for_each(|parent| children[parent].push(part));
        }
        for list in &mut children {
            list.sort_by_key(|part| part.kind != Kind::Source);
            // A source that only its first copy has served needs no second bar.
            if let [only] = list[..]
                && only.kind == Kind::Mirror
                && only.name == parts[only.source.unwrap_or_default()].name
            {
                list.clear();
            }
        }
        let mut lanes = vec![];
        Tree { parts, children, end, remote: vec![OnceCell::new(); parts.len()] }.visit(0, 0, &mut lanes);
        lanes
    }

    /// Its name, with what it reads and how it ended if that was not well.
    pub fn title(&self) -> String {
        let ending = matches!(self.state, "failed" | "stopped").then(|| format!("({})", self.state));
        let tables = (!self.tables.is_empty()).then(|| self.tables.join(", "));
        [self.name.clone()].into_iter().chain(tables).chain(ending).join(" ")
    }

    /// What goes under [`Self::HEADINGS`].
    pub fn figures(&self) -> [String; 3] {
        let estimate = self.estimated_rows.map(|rows| rows.round() as u64);
        let bytes = (self.bytes > 0).then(|| ByteSize(self.bytes).to_string());
        [self.rows.map(count), estimate.map(count), bytes].map(Option::unwrap_or_default)
    }

    fn new(part: &Reading, depth: usize, stretches: Vec<Stretch>) -> Self {
        let total =
            |activity| stretches.iter().filter(|each| each.activity == activity).map(|each| each.to - each.from).sum();
        let stopped = part.discarded || part.state == State::Inactive;
        Self {
            name: part.name.clone(),
            kind: part.kind.word(),
            depth,
            tables: part.tables.clone(),
            state: if stopped { "stopped" } else { part.state.word() },
            rows: (part.kind != Kind::Mirror).then_some(part.rows),
            estimated_rows: part.estimate,
            bytes: part.bytes,
            waiting: total(Activity::Waiting),
            transfer: total(Activity::Transfer),
            local: total(Activity::Local),
            stretches,
        }
    }
}

struct Tree<'a> {
    parts: &'a [Reading],
    children: Vec<Vec<&'a Reading>>,
    end: Duration,
    remote: Vec<OnceCell<Vec<Stretch>>>,
}

impl Tree<'_> {
    fn visit(&self, parent: usize, depth: usize, lanes: &mut Vec<Lane>) {
        for part in &self.children[parent] {
            lanes.push(Lane::new(part, depth, self.stretches(part)));
            self.visit(part.id, depth + 1, lanes);
        }
    }

    fn stretches(&self, part: &Reading) -> Vec<Stretch> {
        let (remote, running) = (self.remote(part.id).iter().cloned(), self.running(part));
        if matches!(part.kind, Kind::Source | Kind::Mirror) {
            return remote.collect();
        }
        let queued = part.ready.map(|ready| stretch(Activity::Waiting, &(ready..running.start)));
        // A fragment that one of its sources feeds is not waiting.
        let precedence = [Activity::Transfer, Activity::Waiting, Activity::Local];
        flatten(remote.chain([stretch(Activity::Local, &running)]).chain(queued), &precedence)
    }

    /// When a part was running and held up by sources, its own or those of the fragments that it reads.
    fn remote(&self, id: usize) -> &[Stretch] {
        self.remote[id].get_or_init(|| {
            let part = &self.parts[id];
            let feeders = match part.kind {
                Kind::Source | Kind::Mirror => return within(link(part), &(Duration::ZERO..self.end)).collect(),
                Kind::Fragment => {
                    let scans = self.children[id].iter().filter(|child| child.kind == Kind::Scan);
                    scans.map(|scan| scan.id).chain(part.inputs.iter().copied()).collect()
                }
                _ => Vec::from_iter(part.source.or(part.parent)),
            };
            let all = feeders.into_iter().flat_map(|feeder| self.remote(feeder)).cloned().collect();
            flatten(within(all, &self.running(part)), &[Activity::Transfer, Activity::Waiting])
        })
    }

    fn running(&self, part: &Reading) -> Span {
        let ended = part.ended.unwrap_or(self.end).min(self.end);
        part.opened.unwrap_or(ended)..ended
    }
}

/// While a source or a mirror has requests running, it is either sending or keeping us waiting.
fn link(part: &Reading) -> Vec<Stretch> {
    let busy = part.busy.iter().map(|span| stretch(Activity::Transfer, span));
    let waits = part.waits.iter().map(|span| stretch(Activity::Waiting, span));
    flatten(busy.chain(waits), &[Activity::Waiting, Activity::Transfer])
}

fn stretch(activity: Activity, span: &Span) -> Stretch {
    Stretch { activity, from: span.start, to: span.end }
}

fn within(stretches: Vec<Stretch>, span: &Span) -> impl Iterator<Item = Stretch> + use<> {
    let (start, end) = (span.start, span.end);
    let clipped =
        stretches.into_iter().map(move |each| Stretch { from: each.from.max(start), to: each.to.min(end), ..each });
    clipped.filter(|each| each.from < each.to)
}

/// Overlapping stretches as disjoint ones, in order of time. Where several apply, the first of `precedence` holds.
fn flatten(stretches: impl Iterator<Item = Stretch>, precedence: &[Activity]) -> Vec<Stretch> {
    let edges = stretches
        .filter(|each| each.from < each.to)
        .flat_map(|each| [(each.from, 1, each.activity), (each.to, -1, each.activity)]);
    let (mut flat, mut open) = (Vec::<Stretch>::new(), [0i32; 3]);
    for ((from, change, activity), (to, ..)) in edges.sorted().tuple_windows() {
        open[activity as usize] += change;
        let Some(&activity) = precedence.iter().find(|each| open[**each as usize] > 0 && from < to) else { continue };
        match flat.last_mut() {
            Some(last) if last.activity == activity && last.to == from => last.to = to,
            _ => flat.push(Stretch { activity, from, to }),
        }
    }
    flat
}
