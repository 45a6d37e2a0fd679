//! Runs a scenario through a real session, on a clock that jumps to the next deadline, and compares what happened with
//! what was expected.

use std::fmt::{self, Display};
use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::util::display::array_value_to_string;
use futures::TryStreamExt;
use itertools::Itertools;
use tukwila_engine::session::{Error, Parameters, Session};
use tukwila_monitor::{Entry, Record};

use super::scenario::{Expect, HORIZON, Outcome, Scenario, Time};
use super::simulated::Simulated;
use crate::failure::{Failure, Result};
use crate::terminal;

/// How many rows of the result the timeline shows.
const SHOWN_ROWS: usize = 3;

/// What happened in one run. It is displayed as its timeline.
#[derive(Default)]
pub struct Trial {
    timeline: Vec<(Duration, String)>,
    /// The labels of the scenario's rules, and of all rules that fired.
    own: Vec<String>,
    fired: Vec<String>,
    outcome: Outcome,
    rows: usize,
    took: Duration,
}

impl Trial {
    pub fn run(scenario: &Scenario) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        runtime.map_err(Failure::io("start the simulation"))?.block_on(Self::simulate(scenario))
    }

    async fn simulate(scenario: &Scenario) -> Result<Self> {
        let session = Session::new(
            scenario.catalog().map_err(Error::from)?,
            scenario.memory_limit.map(|limit| limit.as_u64() as usize),
        )?;
        for (name, table) in &scenario.tables {
            session.register(name, Arc::new(Simulated::new(name, table)))?;
        }
        scenario.rule_files().iter().try_for_each(|path| session.load_rules(path))?;
        scenario.settings.iter().try_for_each(|(key, value)| session.set(key, value))?;
        let mut trial = Self { own: session.rules().iter().map(|(_, rule)| rule.label()).collect(), ..Self::default() };

        session.expect_no_more();
        let mut query = session.query(&scenario.query, &Parameters::new())?;
        let monitor = query.monitor().clone();
        let mut records = monitor.follow();
        let drain = async {
            while let Some(batch) = query.try_next().await? {
                trial.receive(&batch, monitor.now())?;
            }
            Ok::<_, Failure>(())
        };
        let ended = tokio::time::timeout(HORIZON, drain).await;
        while let Ok(record) = records.try_recv() {
            trial.record(record);
        }
        let (rows, labels) = (terminal::count(trial.rows, "row"), query.labels());
        let (outcome, end) = match ended {
            Ok(Ok(())) if labels.is_empty() => (Outcome::Complete, format!("{rows}, complete")),
            Ok(Ok(())) => (Outcome::Partial, format!("{rows}, {}", labels.join("; "))),
            Ok(Err(failure)) => (Outcome::Failed, format!("failed: {failure}")),
            Err(_) => (Outcome::Hung, "still running".to_owned()),
        };
        (trial.outcome, trial.took) = (outcome, monitor.now());
        trial.timeline.sort_by_key(|(at, line)| (*at, line.starts_with("row: ")));
        let last = query.warnings().into_iter().map(|text| format!("warning: {text}")).chain([end]);
        trial.timeline.extend(last.map(|line| (trial.took, line)));
        Ok(trial)
    }

    fn receive(&mut self, batch: &RecordBatch, at: Duration) -> Result<()> {
        for row in 0..batch.num_rows().min(SHOWN_ROWS.saturating_sub(self.rows)) {
            let cells: Vec<_> =
                batch.columns().iter().map(|column| array_value_to_string(column, row)).try_collect()?;
            self.timeline.push((at, format!("row: {}", cells.join(", "))));
        }
        self.rows += batch.num_rows();
        Ok(())
    }

    /// Leaves out what would bury the rest: openings, the several closings of one table, and quiet built-in rules.
    fn record(&mut self, Record { at, entry }: Record) {
        match &entry {
            Entry::Rule { rule, .. } => self.fired.push(rule.clone()),
            Entry::Skipped { rule, .. } if !self.own.contains(rule) => return,
            Entry::Event { event: "opened", .. } => return,
            Entry::Event { event: "closed", part: "query" | "source" | "mirror" | "scan", .. } => return,
            _ => {}
        }
        // A table, its source and its first copy have one name, and often one event at once.
        let line = (at, entry.to_string());
        if !matches!(entry, Entry::Event { .. }) || self.timeline.last() != Some(&line) {
            self.timeline.push(line);
        }
    }

    /// Lines of a diff: `-` for what was expected and did not happen, `+` for what happened instead.
    pub fn differences(&self, expect: &Expect) -> Vec<String> {
        let mut lines = vec![];
        if let Some(fired) = &expect.fired {
            let missing = fired.iter().filter(|rule| !self.fired.contains(rule));
            let extra = self.own.iter().filter(|rule| self.fired.contains(rule) && !fired.contains(rule));
            lines.extend(
                missing.map(|rule| format!("- fired: {rule}")).chain(extra.map(|rule| format!("+ fired: {rule}"))),
            );
        }
        let mut differ = |key, expected: String, found: String| {
            lines.extend([format!("- {key}: {expected}"), format!("+ {key}: {found}")].map(|line| line.to_lowercase()));
        };
        if expect.outcome != self.outcome {
            differ("outcome", format!("{:?}", expect.outcome), format!("{:?}", self.outcome));
        }
        if let Some(rows) = expect.rows.filter(|rows| *rows != self.rows) {
            differ("rows", rows.to_string(), self.rows.to_string());
        }
        if let Some(Time(limit)) = expect.within.filter(|limit| limit.0 < self.took) {
            differ("within", format!("{limit:?}"), format!("{:?}", self.took));
        }
        let mut rest = &self.timeline[..];
        for piece in &expect.timeline {
            match rest.iter().position(|(_, line)| line.contains(piece)) {
                Some(at) => rest = &rest[at + 1..],
                None => lines.push(format!("- timeline: {piece}")),
            }
        }
        lines
    }
}

impl Display for Trial {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.timeline.iter().try_for_each(|(at, line)| writeln!(f, "{:>8.3}s  {line}", at.as_secs_f64()))
    }
}
