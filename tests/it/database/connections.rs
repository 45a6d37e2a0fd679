//! A query reads at one snapshot, can finish on one connection, and stops its remote work however it ends.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use super::{project, sqlite};
use crate::harness::library::{batches, cells};
use crate::harness::{Database, MariaDb, PgBouncer, Proxy, wait_until};

const SLEEPER: &str = "create view sleeper as select 1 as n from pg_sleep(90);";

#[test]
fn a_table_read_in_slices_is_read_at_one_snapshot() {
    let database = Database::with("create table t as select generate_series(1, 250000) as id; analyze");
    let (project, done) = (project(&database.url(), "bandwidth = '1GB/s'"), AtomicBool::new(false));
    let outcome = thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Relaxed) {
                database.execute("update t set id = id where id % 100 = 0");
            }
        });
        let outcome = project.query("select id from db.t");
        done.store(true, Relaxed);
        outcome
    });
    let mut ids: Vec<usize> = outcome.rows().iter().map(|id| id.parse().unwrap()).collect();
    ids.sort_unstable();
    assert!(ids.into_iter().eq(1..=250_000));
    assert!(outcome.requests().len() > 1, "{:?}", outcome.requests());
}

#[test]
fn a_sqlite_table_is_read_in_slices() {
    let project = sqlite(
        "create table t as with recursive r (n) as (select 1 union all select n + 1 from r where n < 250000)
         select cast(n as int) as n, cast(1e15 as int) as wide from r",
    );
    let outcome = project.query("select sum(n) from db.t");
    assert_eq!((outcome.rows(), outcome.requests().len()), (vec!["31250125000"], 2));
}

#[test]
fn one_connection_is_enough_and_survives_kills() {
    let tables =
        ["a", "b", "c"].map(|name| format!("create table {name} as select generate_series(1, 3) as n;")).concat();
    let database = Database::with(&format!(
        "{tables} create sequence runs;
         create view slow as select n from a union all select 0 from pg_sleep((select 90 * is_called::int from runs))"
    ));
    let pooler = PgBouncer::before(&database, 1);
    for (url, concurrency) in
        [(database.url(), 1), (database.url_at(pooler.address), 1), (database.url_at(pooler.address), 4)]
    {
        let project = project(&url, &format!("concurrency = {concurrency}"));
        project.write("f.csv", "n\n2\n3\n");
        let session = project.session(None);
        database.execute("select setval('runs', 1, true)");
        thread::scope(|scope| {
            let slow = scope.spawn(|| batches(&session, "select count(*) from db.slow"));
            for kill in 1..=5 {
                wait_until("it sleeps", || {
                    let sleeping = "pg_stat_activity where datname = current_database() and wait_event = 'PgSleep'";
                    let last = format!("setval('runs', 1, {})", kill < 5);
                    !database
                        .execute(&format!("select {last}, pg_terminate_backend(pid, 9000) from {sleeping}"))
                        .is_empty()
                });
            }
            assert_eq!(cells(&slow.join().unwrap().unwrap()), [["4"]]);
        });
        let file = project.path("f.csv");
        let join = format!(
            "select sum(a.n) from db.a, db.b, db.c, '{}' f where a.n = f.n and b.n = f.n + 0 and c.n = f.n * 1",
            file.display()
        );
        assert_eq!(cells(&batches(&session, &join).unwrap()), [["5"]]);
    }
}

#[test]
fn connections_are_kept_and_never_exceed_the_concurrency() {
    let database = Database::with("create table t as select generate_series(1, 3) as n");
    let proxy = Proxy::to(database.address());
    let session = project(&database.url_at(proxy.address), "concurrency = 2").session(None);
    let sum = |factor| cells(&batches(&session, &format!("select sum(n * {factor}) from db.t")).unwrap());
    thread::scope(|scope| {
        for factor in 1..=8 {
            scope.spawn(move || assert_eq!(sum(factor), [[(6 * factor).to_string()]]));
        }
    });
    assert!(proxy.connections() <= 2, "{}", proxy.connections());
    let others = "pg_stat_activity where datname = current_database() and pid <> pg_backend_pid()";
    wait_until("no transaction is left", || {
        database.execute(&format!("select from {others} and state <> 'idle'")).is_empty()
    });

    database.execute(&format!("select pg_terminate_backend(pid, 9000) from {others}"));
    assert_eq!(sum(9), [["54"]]);
}

#[test]
fn queries_over_two_databases_do_not_deadlock() {
    let database = Database::with("create table t as select 1 as n");
    let second = format!("concurrency = 1\n[sources.other]\nurl = '{}'\nconcurrency = 1", database.url());
    let session = project(&database.url(), &second).session(None);
    thread::scope(|scope| {
        for (at, tables) in ["db.t a, other.t b", "other.t a, db.t b"].iter().cycle().take(12).enumerate() {
            let (session, sql) = (&session, format!("select a.n + b.n + {at} from {tables}"));
            scope.spawn(move || assert_eq!(cells(&batches(session, &sql).unwrap()), [[(at + 2).to_string()]]));
        }
    });
}

#[test]
fn an_interrupt_stops_postgres() {
    let database = Database::with(SLEEPER);
    let pooler = PgBouncer::before(&database, 1);
    for url in
        [database.url(), database.url_as("tls", crate::harness::postgres::PASSWORD), database.url_at(pooler.address)]
    {
        let project = project(&url, "");
        let running = project.start(&[], "select n from db.sleeper");
        wait_until("it sleeps", || database.running("COPY") == 1);
        running.interrupt();
        assert_ne!(running.finish().status, 0);
        let start = std::time::Instant::now();
        wait_until("it has stopped", || database.running("COPY") == 0);
        assert!(start.elapsed().as_secs() < 60, "it slept on");
    }
}

#[test]
fn an_interrupt_stops_mariadb() {
    let database = MariaDb::with("create view sleeper as select sleep(600) as n");
    let project = project(&database.url(), "");
    let running = project.start(&[], "select n from db.sleeper");
    let sleeping = "select id from information_schema.processlist where db = database() and state = 'User sleep'";
    wait_until("it sleeps", || !database.execute(sleeping).is_empty());
    running.interrupt();
    assert_ne!(running.finish().status, 0);
    wait_until("it has stopped", || database.execute(sleeping).is_empty());
}

#[test]
fn a_deadline_stops_sqlite() {
    let project = sqlite(
        "create table t (n int); insert into t values (1);
         create view endless as with recursive r (n) as (select 1 union all select n + 1 from r) select n from r where n < 0",
    );
    project.write("tukwila.toml", project.read("tukwila.toml") + "concurrency = 1");
    let session = project.session(None);
    batches(&session, "set timeout = '200ms'").unwrap();
    batches(&session, "select * from db.endless").unwrap_err();
    batches(&session, "set timeout = '100s'").unwrap();
    assert_eq!(cells(&batches(&session, "select n from db.t").unwrap()), [["1"]]);
}

#[test]
fn a_cancelled_scan_leaves_the_snapshot_to_the_others() {
    let database = Database::with(&format!("{SLEEPER} create table t as select 7 as n"));
    let slow = Database::with("create view nothing as select 1 as n from pg_sleep(0.3) where random() < 0");
    let project = project(&database.url(), &format!("concurrency = 1\n[sources.slow]\nurl = '{}'", slow.url()));
    let outcome = project.query(
        "select count(*) from db.sleeper join slow.nothing using (n)
         union all select n from db.t where n > (select count(*) from slow.nothing)",
    );
    assert_eq!(outcome.sorted_rows(), ["0", "7"]);
    assert!(!outcome.fired().contains(&"retry"));
}

#[test]
fn a_busy_database_is_not_silent() {
    let database = Database::with("create view slow as select 1 as n from pg_sleep(9)");
    let maria = MariaDb::with("create view slow as select 1 + sleep(4) as n");
    let [roomy, full] = [4, 1].map(|pool_size| PgBouncer::before(&database, pool_size));
    let (roomy, full) = (database.url_at(roomy.address), database.url_at(full.address));
    let projects = [(database.url(), 4), (maria.url(), 4), (database.url(), 1), (roomy, 4), (full, 4)]
        .map(|(url, concurrency)| project(&url, &format!("mirrors = ['{url}']\nconcurrency = {concurrency}")));
    for running in projects.each_ref().map(|project| project.start(&[], "select n from db.slow")) {
        let outcome = running.finish();
        assert_eq!((outcome.rows(), outcome.requests().len()), (vec!["1"], 1));
    }
}

#[test]
fn session_settings_apply() {
    let database = Database::with(SLEEPER);
    let outcome =
        project(&database.url(), "session = { statement_timeout = '500ms' }").query("select n from db.sleeper");
    assert!(outcome.error().contains("statement timeout"));
    let maria = MariaDb::with("create view slow as select benchmark(1e12, md5(rand())) as n");
    let outcome = project(&maria.url(), "session = { max_statement_time = '0.5' }").query("select n from db.slow");
    assert!(outcome.error().contains("max_statement_time"));
}

#[test]
fn a_spare_does_not_queue_for_good_behind_a_writer_that_waits_for_the_anchor() {
    let database =
        Database::with("create table t as select 7 as n; create view slow as select 1 as n from pg_sleep(4)");
    let other = Database::with("create view pause as select 0 as n from pg_sleep(2)");
    let project = project(&database.url(), &format!("[sources.other]\nurl = '{}'", other.url()));
    let running = project
        .start(&[], "select n from db.slow union all select n from db.t where n > (select max(n) from other.pause)");
    wait_until("it has begun", || database.running("COPY") > 0);
    thread::scope(|scope| {
        scope.spawn(|| database.execute("begin; lock table t; commit"));
        assert_eq!(running.finish().sorted_rows(), ["1", "7"]);
    });
}
