//! After a cut or the death of a replica, each row comes exactly once and from one snapshot, or the query fails.

use super::project;
use crate::harness::daemon::{Daemon, stdout};
use crate::harness::postgres::{Server, binary, certify};
use crate::harness::{Database, MariaDb, Outcome, PgBouncer, Project, Proxy, wait_until};

const ROWS: usize = 40_000;
/// Every row is there twice.
const TABLE: &str = "create table t as select n / 2 as n from generate_series(0, 39999) n;";
/// About half of them.
const HALF: usize = 200_000;

#[track_caller]
fn assert_whole(outcome: &Outcome) {
    let mut rows: Vec<usize> = outcome.rows().iter().map(|row| row.parse().unwrap()).collect();
    rows.sort_unstable();
    assert!(rows.into_iter().eq((0..ROWS).map(|n| n / 2)));
}

fn mirrored(first: &Database, proxy: &Proxy, second: &Database) -> Project {
    project(&first.url_at(proxy.address), &format!("mirrors = ['{}']", second.url()))
}

#[test]
fn a_cut_scan_resumes() {
    let (database, maria) =
        (Database::with(TABLE), MariaDb::with("create table t as select seq div 2 as n from seq_0_to_39999"));
    let proxies = [database.address(), maria.address()].map(Proxy::to);
    for (proxy, url) in proxies.iter().zip([database.url_at(proxies[0].address), maria.url_at(proxies[1].address)]) {
        proxy.cut_after(HALF);
        assert_whole(&project(&url, "").query("select n from db.t"));
        assert_eq!(proxy.faults(), 1);
    }
}

#[test]
fn a_sorted_scan_resumes_in_order() {
    let database = Database::with(TABLE);
    let proxy = Proxy::to(database.address());
    proxy.cut_after(HALF);
    let outcome = project(&database.url_at(proxy.address), "").query("select n from db.t order by n desc limit 39000");
    assert!(outcome.rows().iter().map(|row| row.parse::<usize>().unwrap()).eq((1000..ROWS).rev().map(|n| n / 2)));
}

#[test]
fn a_replica_takes_over_in_its_own_order() {
    let (first, second) = (Database::with(TABLE), Database::with(&TABLE.replace(';', " order by n desc")));
    for hangs in [false, true] {
        let proxy = Proxy::to(first.address());
        if hangs {
            proxy.hang_after(HALF)
        } else {
            proxy.die_after(HALF)
        };
        assert_whole(&mirrored(&first, &proxy, &second).query("select n from db.t"));
        assert_eq!(proxy.faults(), 1);
    }
}

#[test]
fn a_hang_is_noticed_while_spares_hold_every_slot() {
    let database = Database::with(TABLE);
    let proxy = Proxy::to(database.address());
    proxy.hang_after(HALF);
    let project =
        project(&database.url_at(proxy.address), &format!("mirrors = ['{}']\nconcurrency = 2", database.url()));
    assert_whole(&project.query("select n from db.t where n in (select n from db.t)"));
    assert_eq!(proxy.faults(), 1);
}

#[test]
fn a_lagging_replica_is_never_mixed_in() {
    let (first, second) = (Database::with(TABLE), Database::with(&format!("{TABLE} update t set n = -1 where n = 0")));
    let proxy = Proxy::to(first.address());
    proxy.bandwidth(1_000_000).die_after(HALF);
    let streamed = mirrored(&first, &proxy, &second).query("select n from db.t");
    assert!(streamed.error().contains("did not all come again"), "{}", streamed.stderr);
    assert!(!streamed.stdout.contains("-1"));

    // Nothing has reached the client here, so the query starts again.
    let proxy = Proxy::to(first.address());
    proxy.bandwidth(1_000_000).die_after(HALF);
    let summed = mirrored(&first, &proxy, &second).query("select min(abs(n) * signum(n)), count(*) from db.t");
    assert_eq!(summed.rows(), ["-1.0,40000"]);
}

#[test]
fn what_was_read_earlier_is_checked_on_the_replica() {
    let small = |n| format!("{TABLE} create table small as select {n} as n");
    let query = "select n from db.t where abs(n) >= (select min(abs(n)) from db.small)";
    let first = Database::with(&small(0));
    let run = |second: &Database| {
        let proxy = Proxy::to(first.address());
        proxy.bandwidth(1_000_000).die_after(HALF);
        mirrored(&first, &proxy, second).query(query)
    };
    assert_whole(&run(&Database::with(&small(0))));
    assert!(run(&Database::with(&small(5))).error().contains("did not all come again"));
}

#[test]
fn a_standbys_conflict_with_recovery_is_tried_again() {
    let primary = Server::start()
        .database("create table t as select 1 as n, 90 as pause; create view slow as select n from t, pg_sleep(pause)");
    let daemon = Daemon::new("standby");
    certify(&daemon);
    stdout(
        daemon.command(&binary("pg_basebackup")).args(["-D", "data", "-R", "-N", "-c", "fast", "-d", &primary.url()]),
        "",
    );
    let standby = Server::launch(daemon).connect(&primary.name);
    standby.execute("alter system set max_standby_streaming_delay = 0; select pg_reload_conf()");

    let project = project(&standby.url(), "");
    let running = project.start(&[], "select n from db.slow");
    wait_until("it reads", || standby.running("COPY") == 1);
    // Replaying the lock ends the query on the standby, and holds up the next one until the commit is replayed too.
    primary.execute("begin; lock table t; update t set n = 7, pause = 0; commit");
    let outcome = running.finish();
    assert_eq!(outcome.rows(), ["7"]);
    assert!(outcome.fired().contains(&"retry"));
}

#[test]
fn an_error_in_a_statement_is_final() {
    let database = Database::with("create view t as select 1 / n as n from generate_series(0, 1) n");
    let outcome = project(&database.url(), "").query("select n from db.t");
    assert!(outcome.error().contains("division by zero"));
    assert_eq!(outcome.requests().len(), 1);
}

#[test]
fn a_hang_is_noticed_behind_a_pooler_and_with_no_connection_to_spare() {
    let database = Database::with(TABLE);
    let pooler = PgBouncer::before(&database, 4);
    for (server, concurrency) in [(pooler.address, 4), (database.address(), 1)] {
        let proxy = Proxy::to(server);
        proxy.hang_after(HALF);
        let more = format!("mirrors = ['{}']\nconcurrency = {concurrency}", database.url());
        let outcome = project(&database.url_at(proxy.address), &more).query("select n from db.t");
        assert_whole(&outcome);
        assert_eq!(proxy.faults(), 1);
    }
}

#[test]
fn a_table_that_is_reloaded_while_the_query_waits_is_not_taken_for_empty() {
    for reload in ["truncate t; insert into t values (2)", "drop table t; create table t as select 2 as n"] {
        let database = Database::with("create table t as select 1 as n");
        let waiter = "select from pg_locks where not granted and database = \
                      (select oid from pg_database where datname = current_database())";
        let wait = format!(
            "do $$ begin for i in 1..6000 loop exit when exists ({waiter}); perform pg_sleep(0.02); end loop; end $$"
        );
        std::thread::scope(|scope| {
            scope.spawn(|| database.execute(&format!("begin; {reload}; {wait}; commit")));
            wait_until("it is being reloaded", || database.running("pg_sleep(0.02)") == 1);
            assert_eq!(project(&database.url(), "").query("select n from db.t").rows(), ["2"]);
        });
    }
}
