//! Requests in parts: batches of keys, tuples, and stripes over identical replicas.

use super::{mariadb, postgres, project, sqlite};
use crate::harness::{Database, MariaDb, Outcome, Project, Proxy};

/// Makes `t` with `columns`, and a row for each `n` from 0 to one less than a million.
fn million(columns: &str, values: &str) -> String {
    format!(
        "create table r (n integer); insert into r with recursive c (n) as
           (select 0 union all select n + 1 from c where n < 999) select n from c;
         create table t ({columns}); insert into t select {values} from (select a.n * 1000 + b.n as n from r a, r b) x;"
    )
}

fn asking<'o>(outcome: &'o Outcome, what: &str) -> Vec<&'o str> {
    outcome.requests().into_iter().filter(|sql| sql.contains(what)).collect()
}

#[test]
fn many_keys_go_in_batches_that_share_no_row() {
    let table = million("n integer, s varchar(9)", "n, concat('k', n)") + "create index s on t (s);";
    let projects =
        [postgres(&format!("{table} analyze")), mariadb(&format!("{table} analyze table t")), sqlite(&table)];
    for project in projects {
        // MariaDB finds the row of 'k7' for 'K7' too, which is in another batch.
        let keys = "select letter || (value * 7) as s from generate_series(1, 21000), (values ('k'), ('K')) v (letter)";
        project.table("keys.parquet", &format!("{keys} union all select null union all select 'k7'"));
        let outcome = project.query("select count(*), sum(n) from db.t join 'keys.parquet' using (s)");
        assert_eq!(outcome.rows(), [format!("21001,{}", 7u64 * 21000 * 21001 / 2 + 7)]);
        assert_eq!(asking(&outcome, "<21000 keys>").len(), 2, "{:?}", outcome.requests());
    }
}

#[test]
fn a_statement_of_megabytes_leaves_its_connection_as_it_was() {
    let database = Database::with(
        "create table t as select repeat(md5(n::text), 8) as s from generate_series(1, 90000) n; analyze;
         create view workers as select 1 as n, current_setting('max_parallel_workers_per_gather')::int as most",
    );
    let project = project(&database.url(), "concurrency = 1\nlatency = '50ms'");
    project.table("keys.parquet", "select repeat(md5(value::text), 8) as s from generate_series(1, 17000)");
    let outcome = project.query(
        "select most from db.workers where n < (select count(*) - 16998 from db.t join 'keys.parquet' using (s))",
    );
    assert_eq!((outcome.rows(), asking(&outcome, "<17000 keys>").len()), (vec!["2"], 1), "{:?}", outcome.requests());
}

#[test]
fn keys_of_two_columns_go_as_tuples() {
    let table = "create table r (n integer); insert into r with recursive c (n) as
           (select 0 union all select n + 1 from c where n < 299) select n from c;
         create table t (a integer, b varchar(9)); insert into t select x.n, concat('it''s ', y.n) from r x, r y;";
    for project in [postgres(&format!("{table} analyze")), mariadb(table), sqlite(table)] {
        let keys = "select value as a, 'it''s ' || value as b from generate_series(1, 19)";
        project.table("keys.parquet", &format!("{keys} union all select 20, null union all select 9000000000, 'x'"));
        let outcome = project.query("select count(*), sum(t.a) from db.t join 'keys.parquet' k using (a, b)");
        assert_eq!(outcome.rows(), ["19,190"]);
        assert!(
            outcome.requests().iter().any(|sql| sql.contains("unnest(") || sql.contains("IN ((1,")),
            "{:?}",
            outcome.requests()
        );
    }
}

const ROWS: usize = 150_000;
const SCAN: &str = "select id, pad from db.t";

/// The same rows, with a NULL key among them, stored in opposite orders.
fn replicas() -> [Database; 2] {
    ["asc", "desc"].map(|order| {
        Database::with(&format!(
            "create table t as select nullif(n, 0) as id, md5(n::text) as pad from generate_series(0, {ROWS} - 1) n
             order by n {order}; create index on t (id); analyze"
        ))
    })
}

fn identical(urls: [String; 2]) -> Project {
    project(&urls[0], &format!("mirrors = ['{}']\nidentical = true", urls[1]))
}

#[track_caller]
fn assert_whole(outcome: &Outcome) {
    let id = |row: &&str| row.split(',').next().unwrap().parse().unwrap_or(0);
    let mut ids: Vec<usize> = outcome.rows().iter().map(id).collect();
    ids.sort_unstable();
    assert!(ids.into_iter().eq(0..ROWS));
}

#[test]
fn identical_replicas_share_a_scan_and_stand_in_for_each_other() {
    let replicas = replicas();
    let faults: [fn(&Proxy) -> &Proxy; 5] = [
        |proxy| proxy,
        |proxy| proxy.cut_after(300_000),
        |proxy| proxy.die_after(300_000),
        |proxy| proxy.hang_after(300_000),
        |proxy| proxy.bandwidth(10_000),
    ];
    for (at, fault) in faults.into_iter().enumerate() {
        let proxies = replicas.each_ref().map(|replica| Proxy::to(replica.address()));
        fault(&proxies[0]);
        assert_whole(&identical([0, 1].map(|n| replicas[n].url_at(proxies[n].address))).query(SCAN));
        assert!(proxies[1].bytes() > 500_000 && (proxies[0].bytes() > 500_000) == (at == 0) || at == 1, "{at}");
    }
}

#[test]
fn replicas_are_not_striped_without_the_promise() {
    let [first, second] = replicas();
    let outcome = project(&first.url(), &format!("mirrors = ['{}']", second.url())).query(SCAN);
    assert_whole(&outcome);
    assert!(asking(&outcome, "\"id\" <").is_empty());
}

#[test]
fn a_table_without_statistics_is_asked_for_its_ends() {
    let table = format!(
        "create table t (id int primary key, pad char(32)) select seq as id, md5(seq) as pad from seq_0_to_{}; analyze table t",
        ROWS - 1
    );
    let replicas = [MariaDb::with(&table), MariaDb::with(&table)];
    let outcome = identical(replicas.each_ref().map(MariaDb::url)).query(SCAN);
    assert_whole(&outcome);
    assert!(!asking(&outcome, "min(`id`)").is_empty() && outcome.traced("request", "source").contains(&"db#2"));
}
