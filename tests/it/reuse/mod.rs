//! Saved results and learned statistics: what is reused, what never is, and what is kept on disk.

mod disk;
mod freshness;
mod matching;
mod random;
mod serving;
mod statistics;

use std::time::Duration;

use futures::TryStreamExt;
use itertools::Itertools;
use tukwila::monitor::{Entry, Kind, Monitor};
use tukwila::{Parameters, Session};

use crate::harness::library::cells;
use crate::harness::{Database, PATIENCE, Project, block_on, postgres};

/// What one statement gave and did.
struct Ran {
    rows: Vec<String>,
    monitor: Monitor,
}

fn session(project: &Project) -> Session {
    let session = project.session(None);
    session.set("reuse", "on").unwrap();
    session
}

async fn running(session: &Session, sql: &str) -> tukwila::Result<Ran> {
    let query = session.query(sql, &Parameters::new())?;
    let monitor = query.monitor().clone();
    let batches: Vec<_> = tokio::time::timeout(PATIENCE, query.try_collect()).await.expect(sql)?;
    Ok(Ran { rows: cells(&batches).iter().map(|row| row.join(",")).collect(), monitor })
}

#[track_caller]
fn run(session: &Session, sql: &str) -> Ran {
    block_on(running(session, sql)).unwrap_or_else(|error| panic!("{sql}\n{error}"))
}

impl Ran {
    fn entries<T>(&self, pick: impl Fn(Entry) -> Option<T>) -> Vec<T> {
        self.monitor.records().into_iter().filter_map(|record| pick(record.entry)).collect()
    }

    /// The tables of each saved result that was used.
    fn used(&self) -> Vec<String> {
        let used =
            |entry| if let Entry::Reuse { used: true, tables, .. } = entry { Some(tables.join(" ")) } else { None };
        self.entries(used).into_iter().sorted().collect()
    }

    fn refusals(&self) -> String {
        self.entries(|entry| if let Entry::Reuse { used: false, reason, .. } = entry { Some(reason) } else { None })
            .join("\n")
    }

    fn requests(&self) -> Vec<String> {
        self.entries(|entry| if let Entry::Request { text, .. } = entry { Some(text) } else { None })
    }

    fn plans(&self) -> Vec<String> {
        self.entries(|entry| if let Entry::Plan { text, .. } = entry { Some(text) } else { None })
    }

    fn scanned(&self) -> Vec<String> {
        let scans = self.monitor.snapshot().into_iter().filter(|part| part.kind == Kind::Scan);
        scans.flat_map(|scan| scan.tables).sorted().dedup().collect()
    }
}

/// A database that nobody else writes to: a transaction anywhere on a server changes its snapshot.
fn quiet_database(sql: &str) -> Database {
    postgres::Server::start().database(sql)
}

/// Waits until what has just been written counts as settled.
fn settle() {
    std::thread::sleep(Duration::from_millis(600));
}

/// `id` from 1 to `rows`, `kind` from 0 to 9, and a `name`.
fn items(rows: usize) -> String {
    (1..=rows).fold("id,kind,name\n".into(), |csv, id| csv + &format!("{id},{},item {id}\n", id % 10))
}
