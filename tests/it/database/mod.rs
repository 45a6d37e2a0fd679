//! PostgreSQL, MariaDB and SQLite as sources.

mod connections;
mod login;
mod pushdown;
mod recovery;
mod splitting;
mod types;

use crate::harness::{Database, MariaDb, Project};

/// A project whose source `db` has this URL, and then these further lines of the catalog.
fn project(url: &str, more: &str) -> Project {
    Project::with_catalog(&format!("[sources.db]\nurl = '{url}'\n{more}"))
}

fn postgres(sql: &str) -> Project {
    project(&Database::with(sql).url(), "")
}

fn mariadb(sql: &str) -> Project {
    project(&MariaDb::with(sql).url(), "")
}

fn sqlite(sql: &str) -> Project {
    let project = project("sqlite://data.db", "");
    rusqlite::Connection::open(project.path("data.db")).unwrap().execute_batch(sql).unwrap();
    project
}

/// The same standard SQL in each kind of database.
fn each(sql: &str) -> [Project; 3] {
    [postgres(sql), mariadb(&format!("set sql_mode = 'ANSI,NO_BACKSLASH_ESCAPES'; {sql}")), sqlite(sql)]
}

#[test]
fn a_missing_table_is_named() {
    for project in each("create table t (n int)") {
        assert!(project.query("select * from db.t, db.absent").error().contains("db has no table absent"));
    }
}

#[test]
fn tables_are_listed() {
    for project in each("create table orders (n int); create view recent as select n from orders") {
        let listed = project.query("select table_name from information_schema.tables where table_schema = 'db'");
        assert_eq!(listed.sorted_rows(), ["orders", "recent"]);
    }
}

#[test]
fn other_schemas_are_reached_by_name_or_by_search_path() {
    let database = Database::with("create schema \"a b\"; create table \"a b\".t as select 7 as n");
    assert_eq!(project(&database.url(), "").query("select n from db.\"a b\".t").rows(), ["7"]);
    let project = project(&database.url(), "session = { search_path = 'public, \"a b\"' }");
    assert_eq!(project.query("select n from db.t").rows(), ["7"]);
}

#[test]
fn a_sqlite_file_is_never_made() {
    let project = project("sqlite://absent.db", "");
    assert!(project.query("select * from db.t").error().contains("absent.db"));
    assert!(!project.path("absent.db").exists());
}
