//! The record of what a query did and why. `--trace`, `EXPLAIN ANALYZE`, live progress and the tests all read this.

use std::fmt::{self, Display, Formatter};
use std::time::Duration;

use serde::{Serialize, Serializer};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

/// One line of the trace.
#[derive(Debug, Clone, Serialize)]
pub struct Record {
    /// Since the query began.
    #[serde(rename = "at_ms", serialize_with = "milliseconds")]
    pub at: Duration,
    #[serde(flatten)]
    pub entry: Entry,
}

#[derive(Debug, Clone, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Entry {
    /// One call of the optimizer. `reason` is empty for the first.
    Plan {
        reason: String,
        /// The fragments that had not started or were stopped, whose place those of `text` take.
        #[serde(skip_serializing_if = "String::is_empty")]
        before: String,
        text: String,
        #[serde(rename = "took_ms", serialize_with = "milliseconds")]
        took: Duration,
    },
    /// An event of the rule language; or `throttled` or `hedged`, which the collector deals with by itself.
    Event {
        event: &'static str,
        target: String,
        /// The target's kind.
        part: &'static str,
        /// The limit that was passed, or the cause.
        #[serde(skip_serializing_if = "String::is_empty")]
        detail: String,
    },
    /// A rule has fired.
    Rule {
        rule: String,
        /// The event, as a rule would write it.
        on: String,
        /// What its condition read, such as `card(join1) = 5000`.
        values: Vec<String>,
        actions: Vec<String>,
        /// Its other actions, each with why it did not run.
        #[serde(skip_serializing_if = "Vec::is_empty")]
        refused: Vec<String>,
    },
    /// A rule was triggered and did not fire.
    Skipped { rule: String, on: String, values: Vec<String>, reason: String },
    Request {
        source: String,
        text: String,
        /// The worker that sent it, if one did.
        #[serde(skip_serializing_if = "Option::is_none")]
        worker: Option<String>,
    },
    /// A saved result was considered; or none can be, for a reason that lies with these tables.
    Reuse {
        used: bool,
        reason: String,
        tables: Vec<String>,
        /// Of a result that was used.
        #[serde(skip_serializing_if = "Option::is_none")]
        rows: Option<usize>,
    },
}

impl Display for Record {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{:>7.3}s  {}", self.at.as_secs_f64(), self.entry)
    }
}

impl Display for Entry {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let with =
            |values: &[String]| if values.is_empty() { String::new() } else { format!(" with {}", values.join(", ")) };
        // A rule with no name is called by its text.
        let quoted = |rule: &str| if rule.starts_with("when ") { format!("`{rule}`") } else { rule.to_owned() };
        match self {
            Self::Plan { reason, .. } if reason.is_empty() => write!(f, "planned"),
            Self::Plan { reason, .. } => write!(f, "planned again: {reason}"),
            Self::Event { event, target, detail, .. } if detail.is_empty() => write!(f, "{event}({target})"),
            Self::Event { event, target, detail, .. } => write!(f, "{event}({target}): {detail}"),
            Self::Rule { rule, on, values, actions, refused } => {
                write!(
                    f,
                    "{} fired on {on}{}: {}",
                    quoted(rule),
                    with(values),
                    [&actions[..], refused].concat().join(", ")
                )
            }
            Self::Skipped { rule, on, values, reason } => {
                write!(f, "{} did not fire on {on}{}: {reason}", quoted(rule), with(values))
            }
            Self::Request { source, text, worker: None } => write!(f, "asked {source}: {text}"),
            Self::Request { source, text, worker: Some(worker) } => write!(f, "{worker} asked {source}: {text}"),
            Self::Reuse { reason, tables, .. } if tables.is_empty() => f.write_str(reason),
            Self::Reuse { reason, tables, rows: Some(rows), .. } => {
                write!(f, "used {rows} saved rows of {}: {reason}", tables.join(", "))
            }
            Self::Reuse { reason, tables, .. } => write!(f, "not used, of {}: {reason}", tables.join(", ")),
        }
    }
}

/// Writes a time as the trace does, for `#[serde(serialize_with)]`.
pub fn milliseconds<S: Serializer>(time: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_f64(time.as_micros() as f64 / 1000.0)
}

/// The records kept so far, and who follows the new ones.
#[derive(Debug, Default)]
pub(crate) struct Trace {
    pub kept: Vec<Record>,
    pub is_veiled: bool,
    /// How many of each [`Stream`] have been kept.
    counts: [usize; 4],
    followers: Vec<UnboundedSender<Record>>,
    ended: bool,
}

/// The records that there may be very many of. Each has its own limit, so that none crowds out another.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Stream {
    Events,
    Decisions,
    Skips,
    Requests,
}

impl Trace {
    /// A few megabytes at most. Followers get every record regardless.
    const KEPT_PER_STREAM: usize = 5_000;

    /// Builds the entry only if someone will see it.
    pub fn add(&mut self, at: Duration, stream: Stream, entry: impl FnOnce() -> Entry) {
        let keep = self.counts[stream as usize] < Self::KEPT_PER_STREAM;
        if keep || !self.followers.is_empty() {
            let mut record = Record { at, entry: entry() };
            if let (true, Entry::Plan { text, .. } | Entry::Request { text, .. }) = (self.is_veiled, &mut record.entry)
            {
                *text = "(withheld)".into();
            }
            if let (true, Entry::Plan { before, .. }) = (self.is_veiled, &mut record.entry) {
                before.clear();
            }
            if let (true, Entry::Reuse { reason, tables, rows, .. }) = (self.is_veiled, &mut record.entry) {
                (*reason, *tables, *rows) = ("(withheld)".into(), vec![], None);
            }
            self.followers.retain(|follower| follower.send(record.clone()).is_ok());
            if keep {
                self.counts[stream as usize] += 1;
                self.kept.push(record);
            }
        }
    }

    pub fn follow(&mut self) -> UnboundedReceiver<Record> {
        let (sender, receiver) = unbounded_channel();
        if self.kept.iter().all(|record| sender.send(record.clone()).is_ok()) && !self.ended {
            self.followers.push(sender);
        }
        receiver
    }

    pub fn end(&mut self) {
        self.ended = true;
        self.followers.clear();
    }
}
