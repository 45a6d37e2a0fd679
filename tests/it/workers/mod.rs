//! Real worker processes on loopback.

mod faults;
mod rows;
mod tpch;
mod trust;

use itertools::Itertools;

use crate::harness::project::Running;
use crate::harness::served::PASSWORD;
use crate::harness::{Outcome, Project, Worker};

/// A project whose queries know the workers' secret.
fn project(catalog: &str) -> Project {
    Project::with_catalog(catalog).env("TUKWILA_PASSWORD", PASSWORD)
}

fn start(project: &Project, workers: &[Worker], sql: &str) -> Running {
    project.start(&["--workers", &Worker::list(workers), "--set", "distribute=always"], sql)
}

fn spread(project: &Project, workers: &[Worker], sql: &str) -> Outcome {
    start(project, workers, sql).finish()
}

/// Runs `sql` on workers, none of which may fail, and checks that one process gives the same rows.
#[track_caller]
fn same_rows(project: &Project, workers: &[Worker], sql: &str) -> Outcome {
    let outcome = spread(project, workers, sql);
    assert_eq!(outcome.stderr, "", "{sql}");
    assert_eq!(outcome.sorted_rows(), project.query(sql).sorted_rows(), "{sql}");
    // A LIMIT may be met before any of them closes. Had the coordinator stood in for them, it would have warned.
    assert!(!events(&outcome, "opened").is_empty(), "no worker ran {sql}");
    outcome
}

/// The workers of which this event was raised.
fn events(outcome: &Outcome, event: &str) -> Vec<String> {
    let targets = outcome.trace.iter().filter(|record| record["event"] == event).map(|record| &record["target"]);
    targets.filter_map(|target| target.as_str()?.strip_prefix("worker ")).map(String::from).unique().collect()
}

/// What workers have sent to sources, each with its worker.
fn requests(outcome: &Outcome) -> Vec<(&str, &str)> {
    let requests = outcome.traced("request", "worker").into_iter().zip(outcome.requests());
    requests.filter(|(worker, _)| !worker.is_empty()).collect()
}

fn askers(outcome: &Outcome) -> usize {
    requests(outcome).into_iter().map(|(worker, _)| worker).unique().count()
}

/// `count` rows from `first` on, with keys that repeat, and NULLs.
fn numbers(first: usize, count: usize) -> String {
    format!(
        "select value as id, nullif(value % 97, 5) as k, 'word number ' || (value % 13) as s, \
         cast(value % 7 as double) as f from range({first}, {})",
        first + count
    )
}
