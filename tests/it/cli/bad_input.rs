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
        (&*format!("[sources.sales]\n{secret}\nmirors = []"), &["tukwila.toml:3: unknown key `mirors`", "mirrors"][..]),
        (&format!("[sources.sales]\n{secret} oops"), &["tukwila.toml:2", "expected"]),
        ("[tables.t]\nurl = '${NOT_SET}/t.csv'", &["tukwila.toml:2", "NOT_SET"]),
        ("[views]\na = 'selct 1'", &["in the view a: no statement starts with `selct`"]),
        ("[views]\na = 'drop view b'", &["in the view a: this must be a query"]),
        ("[views]\na = 'from b'\nb = 'from a'", &["`a` is made from itself: a → b → a"]),
        ("[tables.t]\nmembers = ['v']\n[views]\nv = 'from t'", &["is made from itself"]),
    ] {
        assert_fails(Project::with_catalog(catalog).query("select 1"), 2, parts);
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
    let project = Project::with_catalog("[tables.orders]\nurl = 'orders.csv'");
    project.write("orders.csv", "id,Price\n1,2\n");
    insta::assert_snapshot!(project.query("select 'é',\n  prize\nfrom orders").error(), @r"
    error: there is no column `prize`
       ╭─[sql:2:3]
     1 │ select 'é',
     2 │   prize
       ·   ─────
     3 │ from orders
       ╰────
      help: did you mean `Price`?
    ");
    for (sql, message) in [
        ("from ordres", "did you mean `orders`?"),
        ("select id from orders where", "syntax error: expected an expression, found the end"),
        ("select 'open", "syntax error: Unterminated string"),
        ("select id, count(*) from orders", "`orders.id` must be in GROUP BY"),
        ("select id from orders a, orders b", "more than one column is named `id`"),
        ("select $day", "the parameter $day has no value"),
        ("from 'none/*.csv'", "none/*.csv"),
        ("from orders tablesample bernoulli (1)", "TABLESAMPLE is not supported"),
        ("select uper('a')", "did you mean `upper`?"),
        ("select id / (price - 2) from orders", "zero"),
        ("from orders a join orders b using (idd)", "the left side of the join has no column `idd`"),
        ("select (id, 1) = (1, 2, 3) from orders", "rows of different lengths"),
        ("select count(o.*) from orders o", "name one of its columns"),
        ("select (select max(o.id)) from orders o", "nothing but the outer query's columns"),
        ("select rank() over w from orders", "no WINDOW clause defines"),
        ("select to_char(now(), 'DAY')", "strftime"),
        ("delete from orders", "tukwila only reads"),
        ("with t as (select 1) insert into orders from t", "not supported"),
        ("select 1 into other", "SELECT INTO is not supported"),
        ("create external table t stored as csv location 'orders.csv'", "expected VIEW, TEMP TABLE or RULE"),
        ("set datafusion.execution.batch_size = 1", "syntax error"),
    ] {
        assert_fails(project.query(sql), 1, &[message]);
    }
}

#[test]
fn a_url_in_sql_shows_no_secret() {
    let (files, dead) = (FileServer::start(), DeadEnd::reserve());
    let url = format!("{}?sig=canary", files.put("/t.csv", "n\n1\n").replace("//", "//user:canary@"));
    for sql in [
        format!("explain select (select max(n) from '{url}') from '{url}2'"),
        format!("explain analyze from '{url}'"),
        format!("select nothing from '{url}'"),
        format!("from t '{url}' '{url}'"),
        format!("from '{}'", url.replace("t.csv", "none.csv")),
        format!("from 'postgres://user:canary@{}/d'", dead.address),
        format!("attach 'postgres://user:canary@{}/d' sales", dead.address),
        "attach 'host=localhost password=canary' sales".into(),
    ] {
        let outcome = Project::new().query(&sql);
        let shown = format!("{outcome:?}");
        assert!(!shown.contains("canary") && outcome.stdout.len() + outcome.stderr.len() > 0, "{shown}");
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
