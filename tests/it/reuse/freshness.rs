//! What proves a source unchanged, and what `max_age` allows where nothing does.

use std::fs::File;

use super::*;
use crate::harness::{FileServer, MariaDb, Proxy};

/// Runs `sql` twice, and says whether the second run was served.
#[track_caller]
fn is_reused(session: &Session, sql: &str, rows: &str) -> bool {
    let [first, second] = [(); 2].map(|()| run(session, sql));
    assert_eq!([first.rows.join(" "), second.rows.join(" ")], [rows; 2], "{sql}");
    second.scanned().is_empty()
}

#[test]
fn a_local_file_is_known_by_its_stamp_and_a_glob_by_its_list() {
    let project = Project::with_catalog("[tables.t]\nurl = 'part*.csv'");
    let (session, sql) = (session(&project), "select sum(n) from t");
    project.write("part1.csv", "n\n1\n");
    settle();
    assert!(is_reused(&session, sql, "1"));

    // Of the same size, and with the same time of its last write.
    let written = project.path("part1.csv").metadata().unwrap().modified().unwrap();
    project.write("part1.csv", "n\n2\n");
    File::open(project.path("part1.csv")).unwrap().set_modified(written).unwrap();
    settle();
    assert!(is_reused(&session, sql, "2"));

    project.write("part2.csv", "n\n10\n");
    settle();
    assert!(is_reused(&session, sql, "12"));
    std::fs::remove_file(project.path("part1.csv")).unwrap();
    assert!(is_reused(&session, sql, "10"));

    for n in 20..60 {
        project.write("part2.csv", format!("n\n{n}\n"));
        assert_eq!(run(&session, sql).rows, [n.to_string()]);
    }
}

#[test]
fn a_remote_file_is_known_by_a_strong_etag_only() {
    let web = FileServer::start();
    let (one, two) = (web.put("1.csv", "n\n1\n"), web.put("2.csv", "n\n10\n"));
    let session = session(&Project::with_catalog(&format!("[tables.t]\nurl = ['{one}', '{two}']")));
    let sql = "select sum(n) from t";
    assert!(is_reused(&session, sql, "11"));
    web.put("2.csv", "n\n20\n");
    assert!(run(&session, sql).refusals().contains("t has changed"));
    assert!(is_reused(&session, sql, "21"));
    web.put("1.csv", "n,m\n2,5\n");
    web.put("2.csv", "n,m\n20,\n");
    assert_eq!(run(&session, "select sum(m) from t").rows, ["5"]);

    web.put("2.csv", "n\n20\n");
    let now = chrono::Utc::now();
    let just_written =
        vec![("last-modified", (now + chrono::Duration::minutes(5)).format("%a, %d %b %Y %T GMT").to_string())];
    for (n, etag, headers) in
        [(3, "W/\"1\"".to_owned(), vec![]), (4, format!("\"{:x}-4\"", now.timestamp() + 300), just_written)]
    {
        (web.quirks().etag, web.quirks().headers) = (Some(etag), headers);
        web.put("1.csv", format!("n\n{n}\n"));
        assert!(!is_reused(&session, sql, &format!("2{n}")));
    }
}

#[test]
fn sqlite_is_known_by_its_file_and_its_log() {
    let project = Project::with_catalog("[sources.lite]\nurl = 'sqlite://data.db'");
    let writer = rusqlite::Connection::open(project.path("data.db")).unwrap();
    let write = |sql: &str| {
        writer.execute_batch(sql).unwrap();
        settle();
    };
    write(
        "pragma journal_mode = wal; create table t (n integer); insert into t values (1); create view v as select * from t",
    );
    let session = session(&project);
    assert!(is_reused(&session, "select sum(n) from lite.t", "1"));
    write("update t set n = 2");
    assert!(is_reused(&session, "select sum(n) from lite.t", "2"));
    assert!(!is_reused(&session, "select count(n) from lite.v", "1"));
}

#[test]
fn only_plain_postgres_tables_are_known_by_the_snapshot() {
    let sales = quiet_database(
        "create table plain as select 1 as n; create materialized view stored as select 1 as n; \
         create table parted (n int) partition by range (n); create table part partition of parted default; \
         insert into parted values (1); create view a_view as select 1 as n; \
         create unlogged table unlogged as select 1 as n; create sequence counter; \
         create table guarded as select 1 as n; alter table guarded enable row level security",
    );
    let session = session(&Project::with_catalog(&format!("[sources.sales]\nurl = '{}'", sales.url())));
    let reused = ["plain", "stored", "parted", "a_view", "unlogged", "guarded", "counter"]
        .into_iter()
        .filter(|table| is_reused(&session, &format!("select count(*) from sales.{table}"), "1"));
    assert_eq!(reused.collect_vec(), ["plain", "stored", "parted"]);
    assert!(run(&session, "select * from sales.a_view").refusals().contains("not a plain table"));

    let sql = "select sum(n) from sales.plain";
    assert!(is_reused(&session, sql, "1"));
    sales.execute("update plain set n = 2");
    assert!(is_reused(&session, sql, "2"));
}

#[test]
fn a_saved_table_is_not_mixed_with_a_later_snapshot() {
    let sales = quiet_database(
        "create table a as select 1 as n; create table b as select 1 as n; \
         create view slow as select n from b, pg_sleep(1)",
    );
    let session = session(&Project::with_catalog(&format!("[sources.sales]\nurl = '{}'", sales.url())));
    run(&session, "select n from sales.a");
    std::thread::scope(|scope| {
        let both = scope.spawn(|| run(&session, "select (select n from sales.a), (select n from sales.slow)"));
        crate::harness::wait_until("the view is being read", || sales.running("\"slow\"") > 0);
        sales.execute(
            "begin; update a set n = 2; update b set n = 2; commit; \
             select pg_terminate_backend(pid) from pg_stat_activity where application_name = 'tukwila'",
        );
        let rows = both.join().unwrap().rows;
        assert!(rows == ["2,2"] || rows == ["1,1"], "{rows:?}");
    });
}

#[test]
fn max_age_allows_an_unchecked_result_and_the_result_says_how_old_it_is() {
    let maria = MariaDb::with("create table t (n int); insert into t values (1)");
    let proxy = Proxy::to(maria.address());
    let url = maria.url_at(proxy.address);
    let project = Project::with_catalog(&format!(
        "[sources.m]\nurl = '{url}'\n[tables.day]\nsource = 'm'\ntable = 't'\nmax_age = '1d'\n\
         [tables.moment]\nsource = 'm'\ntable = 't'\nmax_age = '1ms'\n\
         [views.lenient]\nsql = 'select n from m.t'\nmax_age = '1d'"
    ));
    let session = session(&project);
    let values = || {
        ["day", "lenient", "moment", "m.t"].map(|table| run(&session, &format!("select n from {table}")).rows.concat())
    };
    assert_eq!(values(), ["1"; 4]);
    maria.execute("update t set n = 2");
    assert_eq!(values(), ["1", "1", "2", "2"]);
    assert!(run(&session, "select n from moment").refusals().contains("older than its max_age"));
    // Where a table is also named for itself, the stricter terms hold.
    assert_eq!(run(&session, "select * from lenient union all select * from m.t").rows, ["2", "2"]);

    // What is made from an old result is as old, and needs no source.
    settle();
    let sent = proxy.bytes();
    for _ in 0..2 {
        let derived = run(&session, "select sum(n) + 1 from day");
        let staleness = derived.monitor.staleness().unwrap();
        assert!(derived.rows == ["2"] && staleness.tables == ["day"] && staleness.age >= Duration::from_millis(600));
    }
    assert_eq!(proxy.bytes(), sent);

    session.set("reuse", "proved").unwrap();
    assert_eq!(values(), ["2"; 4]);
}

#[test]
fn the_command_line_tells_the_age_and_succeeds_even_when_strict() {
    let project = Project::with_catalog("[tables.t]\nurl = 't.csv'\nmax_age = '1h'");
    let query = || project.query_with(&["--strict", "--set", "state_dir=state"], "select n from t");
    project.write("t.csv", "n\n1\n");
    assert_eq!(query().stderr, "");
    project.write("t.csv", "n\n2\n");
    let stale = query();
    assert_eq!(stale.rows(), ["1"]);
    assert!(stale.stderr.contains("ago: t may have changed since"), "{}", stale.stderr);
}

#[test]
fn other_credentials_or_another_entry_share_nothing() {
    let web = FileServer::start();
    let entry = format!(
        "[tables.t]\nurl = '{}'\nmax_age = '1h'\nheaders = {{ token = '${{TOKEN}}' }}\n",
        web.put("t.csv", "n\n1\n")
    );
    let state = Project::new();
    let is_served = |catalog: &str, token: &str| {
        let set = format!("state_dir={}", state.path("").display());
        state.write("tukwila.toml", catalog);
        let mut command = state.command();
        let output =
            command.env("TOKEN", token).args(["--set", &set, "-c", "explain analyze from t"]).output().unwrap();
        assert!(output.status.success());
        String::from_utf8(output.stdout).unwrap().contains("(saved, 1 rows)")
    };
    let other = format!("{entry}nulls = ['1']");
    let served =
        [(&entry, "a"), (&entry, "a"), (&entry, "b"), (&other, "a")].map(|(text, token)| is_served(text, token));
    assert_eq!(served, [false, true, false, false]);
}
