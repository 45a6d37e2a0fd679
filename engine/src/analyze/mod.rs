//! `EXPLAIN ANALYZE`: where a query's time went, and what its rules did. It is worked out from the monitor's gauges and
//! trace, and shown as text, JSON or a page of HTML.

mod html;
mod lane;
#[cfg(test)]
mod tests;
mod text;

use std::time::Duration;

use bytesize::ByteSize;
use indexmap::IndexMap;
use serde::Serialize;
use tukwila_monitor::{Entry, Kind, Monitor, Record, Staleness, milliseconds};

use self::lane::Lane;

/// A source that accounts for less of the query's time than this is not blamed for it.
const BLAMED_SHARE: f64 = 0.25;

/// The account of one query, up to now or to its end.
#[derive(Debug, Serialize)]
pub struct Analysis {
    #[serde(rename = "took_ms", serialize_with = "milliseconds")]
    took: Duration,
    rows: u64,
    /// The source that held the query up.
    held_up_by: Option<String>,
    /// The same, as a sentence.
    verdict: String,
    labels: Vec<String>,
    warnings: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    staleness: Option<Staleness>,
    /// Sources with their mirrors, then fragments with their operators.
    timeline: Vec<Lane>,
    /// One for each call of the optimizer, with the fragments before and after.
    plans: Vec<Record>,
    fired: Vec<Record>,
    skipped: Vec<Record>,
    requests: Vec<Record>,
    /// The saved results that were considered.
    reuse: Vec<Record>,
}

impl Analysis {
    pub fn of(monitor: &Monitor) -> Self {
        let (parts, records) = (monitor.snapshot(), monitor.records());
        let took = parts[0].ended.unwrap_or_else(|| monitor.now());
        let timeline = Lane::all(&parts, took);
        let sources = timeline.iter().filter(|lane| lane.kind == Kind::Source.word());
        let slowest = sources.max_by_key(|lane| lane.waiting + lane.transfer);
        let blamed = slowest.filter(|lane| lane.waiting + lane.transfer > took.mul_f64(BLAMED_SHARE));
        let select =
            |wanted: fn(&Entry) -> bool| records.iter().filter(|record| wanted(&record.entry)).cloned().collect();
        Self {
            took,
            rows: parts[0].rows,
            held_up_by: blamed.map(|lane| lane.name.clone()),
            verdict: blamed.map_or_else(|| "No source held the query up.".to_owned(), blame),
            labels: monitor.labels(),
            warnings: monitor.warnings(),
            staleness: monitor.staleness(),
            timeline,
            plans: select(|entry| matches!(entry, Entry::Plan { .. })),
            fired: select(|entry| matches!(entry, Entry::Rule { .. })),
            skipped: select(|entry| matches!(entry, Entry::Skipped { .. })),
            requests: select(|entry| matches!(entry, Entry::Request { .. })),
            reuse: select(|entry| matches!(entry, Entry::Reuse { .. })),
        }
    }

    /// One JSON object on one line.
    pub fn json(&self) -> String {
        serde_json::to_string(self).expect("an analysis has only text keys")
    }

    /// What stands above the timeline.
    fn headlines(&self) -> Vec<String> {
        let rows = if self.rows == 1 { "1 row".to_owned() } else { format!("{} rows", count(self.rows)) };
        let summary = format!("{rows} in {}. {}", time(self.took), self.verdict);
        let labels = self.labels.iter().cloned().chain(self.staleness.iter().map(Staleness::to_string));
        [summary].into_iter().chain(labels).chain(self.warnings.iter().map(|text| format!("warning: {text}"))).collect()
    }

    /// What follows the timeline: headings, each with its lines.
    fn sections(&self) -> Vec<(String, Vec<String>)> {
        let mut sections = vec![];
        for record in &self.plans {
            let Entry::Plan { reason, before, text, took } = &record.entry else { continue };
            let when = format!("at {}, in {}", time(record.at), time(*took));
            let under = |label: &str, plan: &str| {
                std::iter::once(label.to_owned())
                    .chain(plan.lines().map(|line| format!("  {line}")))
                    .collect::<Vec<_>>()
            };
            sections.push(match reason.as_str() {
                "" => (format!("Plan {when}"), text.lines().map(str::to_owned).collect()),
                _ => (format!("Replan {when}: {reason}"), [under("before:", before), under("after:", text)].concat()),
            });
        }
        if !self.reuse.is_empty() {
            sections.push(("Saved results".to_owned(), self.reuse.iter().map(Record::to_string).collect()));
        }
        let lists =
            [("Rules that fired", &self.fired), ("Rules that did not", &self.skipped), ("Requests", &self.requests)];
        let lists = lists.into_iter().filter(|(_, records)| !records.is_empty());
        sections.extend(lists.map(|(heading, records)| (heading.to_owned(), digest(records))));
        sections
    }
}

fn blame(source: &Lane) -> String {
    let Lane { name, waiting, transfer, bytes, .. } = source;
    let transfer =
        if *bytes > 0 { format!(" and {} transferring {}", time(*transfer), ByteSize(*bytes)) } else { String::new() };
    format!("{name} held the query up: {} waiting{transfer}.", time(*waiting))
}

/// A line for each record, but only for the first few of one rule or one source.
fn digest(records: &[Record]) -> Vec<String> {
    const SHOWN: usize = 5;
    let mut counts = IndexMap::<_, usize>::new();
    let mut lines = vec![];
    for record in records {
        let (about, shown) = match &record.entry {
            Entry::Rule { rule: about, .. } | Entry::Request { source: about, .. } => (about, SHOWN),
            // A built-in rule is passed over again and again, and for the same reason.
            Entry::Skipped { rule, .. } => (rule, 2),
            _ => continue,
        };
        let seen = counts.entry((about, shown)).or_default();
        *seen += 1;
        if *seen <= shown {
            lines.push(record.to_string());
        }
    }
    let rest = counts.into_iter().filter(|((_, shown), seen)| seen > shown);
    lines.extend(rest.map(|((about, shown), seen)| format!("{:10}{about}: {} more", "", count((seen - shown) as u64))));
    lines
}

/// Three digits or so.
fn time(time: Duration) -> String {
    match time.as_secs_f64() {
        seconds @ ..0.01 => format!("{:.1}ms", seconds * 1e3),
        seconds @ ..1.0 => format!("{:.0}ms", seconds * 1e3),
        seconds => format!("{seconds:.2}s"),
    }
}

/// With commas between the thousands.
fn count(number: u64) -> String {
    if number < 1000 { number.to_string() } else { format!("{},{:03}", count(number / 1000), number % 1000) }
}
