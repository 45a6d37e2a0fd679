//! The binary as people and scripts use it.

mod bad_input;
mod demo;
mod formats;
mod repl;
mod scripts;

use crate::harness::{Database, Project};

/// A catalog with the source `db`, whose view `slow` takes a minute and a half to give its one row.
fn slow_database() -> (Database, Project) {
    let database = Database::with("create view slow as select 1 as n from pg_sleep(90)");
    let project = Project::with_catalog(&format!("sources.db.url = '{}'", database.url()));
    (database, project)
}

/// Whether the database is working on `slow`.
fn is_sleeping(database: &Database) -> bool {
    database
        .execute("select count(*) from pg_stat_activity where datname = current_database() and wait_event = 'PgSleep'")
        != "0"
}

/// Ends well before the view would have ended by itself.
#[track_caller]
fn assert_cancelled(database: &Database) {
    let start = std::time::Instant::now();
    crate::harness::wait_until("the database is idle", || !is_sleeping(database));
    assert!(start.elapsed().as_secs() < 45, "the statement ran on at the source");
}

#[track_caller]
fn assert_says(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "no {part:?} in:\n{text}"));
}
