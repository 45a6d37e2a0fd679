//! Each mistake gets one message that names the place and the cause, the right status, and no secret.

use super::assert_says;
use crate::harness::postgres::PASSWORD;
use crate::harness::{Database, DeadEnd, FileServer, Outcome, Project};

#[track_caller]
fn assert_fails(outcome: Outcome, status: i32, parts: &[&str]) {
    assert_eq!((outcome.status, &*outcome.stdout), (status, ""), "{}", outcome.stderr);
    assert_eq!(outcome.stderr.lines().filter(|line| line.starts_with("error:")).count(), 1, "{}", outcome.stderr);
    assert_says(&outcome.stderr, parts);
    assert!(!format!("{outcome:?}").contains(PASSWORD), "{outcome:?}");
}

#[test]
fn bad_usage() {
    let project = Project::new();
    for (arguments, part) in [
        (["--format", "xml"], "ndjson"),
        (["--param", "day"], "NAME=VALUE"),
        (["--set", "adaptiv=on"], "adaptive"),
        (["--set", "adaptive=maybe"], "materialize"),
        (["--memory-limit", "lots"], "lots"),
        (["--catalog", "nowhere.toml"], "nowhere.toml"),
        (["--rules", "nowhere.rules"], "nowhere.rules"),
        (["--trace", "no/such/folder"], "no/such/folder"),
        (["-f", "nowhere.sql"], "nowhere.sql"),
    ] {
        assert_fails(project.run(&arguments), 2, &[part]);
    }
}

#[test]
fn a_bad_catalog() {
    let secret = format!("url = 'postgres://app:{PASSWORD}@localhost/sales'");
    for (catalog, parts) in [
        (format!("[sources.sales]\n{secret}\nmirors = []"), ["tukwila.toml:3", "mirrors"]),
        (format!("[sources.sales]\n{secret} oops"), ["tukwila.toml:2", "expected"]),
        ("[tables.t]\nurl = '${NOT_SET}/t.csv'".to_owned(), ["tukwila.toml:2", "NOT_SET"]),
    ] {
        assert_fails(Project::with_catalog(&catalog).query("select * from t"), 2, &parts);
    }
}

#[test]
fn a_bad_rule_file() {
    let project = Project::new();
    project.write("a.rules", "\nwhen closed(query) then replna");
    assert_fails(project.query_with(&["--rules", "a.rules"], "select 1"), 2, &["a.rules:2", "replan"]);
}

#[test]
fn bad_sql() {
    let project = Project::with_catalog("tables.orders.url = 'orders.csv'");
    project.write("orders.csv", "id,total\n1,0\n");
    for (sql, parts) in [
        ("select id,\n from orders where (", &["where ("][..]),
        ("select * from ordrs", &["ordrs", "orders", "─"]),
        ("select totl from orders", &["totl", "total", "─"]),
        ("select uper('a')", &["uper", "upper"]),
        ("select 'open", &["'open"]),
        ("select id / total from orders", &["zero"]),
        ("select * from orders where id = $id", &["$id"]),
        ("select * from 'nothing/*.csv'", &["nothing/*.csv"]),
    ] {
        assert_fails(project.query(sql), 1, parts);
    }
}

#[test]
fn sql_that_is_nested_too_deeply() {
    for sql in [
        format!("select {}1{}", "(".repeat(100_000), ")".repeat(100_000)),
        format!("select 1{}", " + 1".repeat(100_000)),
    ] {
        assert_fails(Project::new().pipe(&sql, &[]), 1, &[]);
    }
}

#[test]
fn a_dead_source() {
    let (dead, server) = (DeadEnd::reserve(), FileServer::start());
    let project = Project::with_catalog(&format!(
        "sources.sales.url = 'postgres://app:{PASSWORD}@{0}/sales'
         tables.parcels.url = 'http://app:{PASSWORD}@{0}/parcels.csv'
         tables.gone.url = '{1}?signature={PASSWORD}'",
        dead.address,
        server.url("gone.csv"),
    ));
    assert_fails(project.query("select * from sales.orders"), 1, &["sales", "refused"]);
    assert_fails(project.query("select * from parcels"), 1, &["parcels", "refused"]);
    assert_fails(project.query("select * from gone"), 1, &["gone", "404"]);
}

#[test]
fn a_wrong_password_or_table_at_a_database() {
    let database = Database::with("create table orders (id int)");
    let (wrong, right) = (database.url_as("scram", &format!("{PASSWORD}x")), database.url());
    let project = Project::with_catalog(&format!("sources.locked.url = '{wrong}'\nsources.sales.url = '{right}'"));
    assert_fails(project.query("select * from locked.orders"), 1, &["locked", "password authentication failed"]);
    assert_fails(project.query("select * from sales.ordrs"), 1, &["sales", "ordrs"]);
}

#[test]
fn a_message_cannot_steer_the_terminal() {
    let project = Project::new();
    project.write("t.csv", "s\n\u{1b}[2Jx\n");
    let outcome = project.query("select s::int from 't.csv'");
    assert!(!outcome.error().contains('\u{1b}'), "{outcome:?}");
}
