//! A mistake gets one message with the place and the cause, and never a panic, a hang or a secret.

use crate::harness::library::{batches, cells};
use crate::harness::{DeadEnd, FileServer, Project};

#[test]
fn a_bad_catalog_is_status_2() {
    let chain: String = (0..40).map(|n| format!("v{n} = 'from v{}'\n", n + 1)).collect();
    for (catalog, message) in [
        ("[tables.t]\nurl = 'https://u:canary@h/t.csv'\nmirors = []", "tukwila.toml:3: unknown key `mirors`"),
        ("[sources.s]\nurl = 'postgres://u:${UNSET}@h/d'", "UNSET"),
        ("[views]\na = 'selct 1'", "in the view a: no statement starts with `selct`"),
        ("[views]\na = 'drop view b'", "in the view a: this must be a query"),
        ("[views]\na = 'from b'\nb = 'from a'", "`a` is made from itself: a → b → a"),
        ("[tables.t]\nmembers = ['v']\n[views]\nv = 'from t'", "is made from itself"),
        (&format!("[views]\n{chain}"), "more than 32 levels"),
    ] {
        let outcome = Project::with_catalog(catalog).query("select 1");
        assert!(outcome.status == 2 && outcome.stderr.contains(message), "{catalog}\n{}", outcome.stderr);
        assert!(!outcome.stderr.contains("canary"));
    }
    assert_eq!(Project::new().query_with(&["--catalog", "none.toml"], "select 1").status, 2);
}

#[test]
fn paths_are_relative_to_the_catalog_and_only_needed_sources_are_contacted() {
    let (project, files) = (Project::new().env("NAME", "t"), FileServer::start());
    let catalog = format!("[tables.t]\nurl = '${{NAME}}-*.csv'\n[tables.far]\nurl = '{}'", files.url("/far.csv"));
    project.write("in [x]/c.toml", catalog).write("in [x]/t-1.csv", "n\n1\n").write("in [x]/t-2.csv", "n\n2\n");
    let sql = "with far as (from public.t) select sum(n) from far";
    assert_eq!(project.query_with(&["--catalog", "in [x]/c.toml"], sql).rows(), ["3"]);
    assert!(files.requests().is_empty());
}

#[test]
fn a_mistake_in_sql_is_underlined_with_the_nearest_name() {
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
        ("select 'a' similar to '%'", "SIMILAR TO"),
        ("select to_char(now(), 'YYYY')", "strftime"),
        ("delete from orders", "tukwila only reads"),
        ("with t as (select 1) insert into orders from t", "not supported"),
        ("select 1 into other", "SELECT INTO is not supported"),
        ("create external table t stored as csv location 'orders.csv'", "expected VIEW, TEMP TABLE or RULE"),
        ("set datafusion.execution.batch_size = 1", "syntax error"),
    ] {
        let outcome = project.query(sql);
        assert!(outcome.status == 1 && outcome.stderr.contains(message), "{sql}\n{}", outcome.stderr);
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

/// Makes a statement from a length.
type Shape = fn(usize) -> String;

fn nest(open: &str, core: &str, close: &str, n: usize) -> String {
    format!("{}{core}{}", open.repeat(n), close.repeat(n))
}

fn terms(n: usize, separator: &str, term: impl Fn(usize) -> String) -> String {
    (0..n).map(term).collect::<Vec<_>>().join(separator)
}

/// The test's runtime has threads with 2 MiB of stack.
#[test]
fn deep_and_long_sql_runs_below_the_limits_and_is_refused_above() {
    let session = Project::new().session(None);
    let shapes: [(Shape, usize, usize); 11] = [
        (|n| format!("select {}", nest("(", "1", ")", n)), 60, 100_000),
        (|n| format!("select {} from range(1) t(n)", nest("abs(", "n", ")", n)), 60, 100_000),
        (|n| nest("select * from (", "select 1", ")", n), 60, 10_000),
        (|n| format!("select {}", nest("(select ", "1", ")", n)), 6, 20),
        (|n| format!("select n{} from range(1) t(n)", "|n".repeat(n)), 240, 50_000),
        (|n| format!("select n{} from range(1) t(n)", "::int::text".repeat(n)), 120, 10_000),
        (|n| format!("select 1{}", " is distinct from null".repeat(n)), 100, 40_000),
        (|n| terms(n, " union ", |_| "select 1".into()), 100, 50_000),
        (|n| format!("select count(*) from {}", terms(n, ", ", |n| format!("range(1) t{n}"))), 60, 10_000),
        (
            |n| {
                format!(
                    "with t0 as (select 1 n), {} from t{n}",
                    terms(n, ",", |n| format!("t{} as (from t{n})", n + 1))
                )
            },
            50,
            1_000,
        ),
        (
            |n| {
                format!(
                    "with t0 as (select 1 n), {} select count(*) from t{n}",
                    terms(n, ",", |n| format!("t{} as (from t{n} union all from t{n})", n + 1))
                )
            },
            4,
            40,
        ),
    ];
    for (shape, runs, refused) in shapes {
        assert_eq!(cells(&batches(&session, &shape(runs)).unwrap()).len(), 1, "{}", shape(2));
        let error = batches(&session, &shape(refused)).unwrap_err().to_string();
        assert!(error.contains("deep") || error.contains("too large"), "{}: {error}", shape(2));
    }

    let count = |sql: String| cells(&batches(&session, &format!("select count(*) from {sql}")).unwrap());
    assert_eq!(count(format!("range(9) t(n) where {}", terms(300, " or ", |n| format!("n % 2000 = {n}")))), [["9"]]);
    assert_eq!(count(format!("range(9) t(n) where {}", terms(200, " and ", |n| format!("n + {n} > 0")))), [["8"]]);
    assert_eq!(count(format!("({})", terms(300, " union all ", |n| format!("select {n}")))), [["300"]]);
    assert!(batches(&session, &" ".repeat(1 << 21)).unwrap_err().to_string().contains("longer than 1 MiB"));
    for open in ["cast(", "case ", "not (", "array[", "interval ", "a("] {
        assert!(batches(&session, &format!("select {} from", open.repeat(50))).is_err());
    }
    assert!(batches(&session, &format!("select * from {}", "(".repeat(60))).is_err());
}
