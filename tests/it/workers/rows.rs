//! What is spread, and that it gives the rows of one process.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use itertools::Itertools;

use super::{askers, events, numbers, project, requests, same_rows, spread, start};
use crate::harness::library::{batches, cells};
use crate::harness::{Database, FileServer, Project, Proxy, Worker, data, wait_until};

/// `a` is one Parquet file of many row groups, and `b` is shards of CSV with a column in their paths.
fn two_tables() -> Project {
    let project = project("[tables.a]\nurl = 'a.parquet'\n[tables.b]\nurl = 'b/*/*.csv'");
    project.write("a.parquet", data::parquet(&data::batch(&numbers(0, 2000)), 150));
    for part in 0..5 {
        project.table(&format!("b/part={part}/rows.csv"), &numbers(1900 + 60 * part, 60));
    }
    project
}

#[test]
fn every_operator_gives_the_rows_of_one_process() {
    let project = two_tables();
    let workers = Worker::several(3, &project);
    for sql in [
        "select * from a where id % 5 = 0 union all select id, k, s, part from b",
        "select count(*), sum(id), min(s), avg(k), avg(cast(id as decimal(9, 2))) from a",
        "select count(*), sum(id) from a where id + k < 0",
        "select s, k % 3, count(k), max(id) filter (where f > 2) from a group by 1, 2",
        "select s, count(distinct k), median(id) from a group by 1",
        "select f, count(distinct k) from a group by 1",
        "select distinct k, part from b where part <> 2",
        "select id from a order by k desc nulls first, id limit 7 offset 3",
        "select count(*) from (select * from a limit 1234)",
        "select a.k, count(*), sum(b.id) from a join b on a.k = b.k group by 1",
        "select a.id, b.id from a left join b on a.id + 1 = b.id and a.s < b.s",
        "select a.id, b.id from a full join b using (id, s)",
        "select count(*), sum(a.id) from a join b on a.k is not distinct from b.k",
        "select count(*), sum(a.id) from a join b on -a.f = b.f",
        "select count(*) from a join b on a.id > b.id",
        "select id from a where not exists (select 1 from b where b.id = a.id)",
        "select id from a where k not in (select k from b where id < 1910)",
        "select id from a where k not in (select k from b)",
        "select id, k in (select k from b where part = 1) from a",
        "select id from a where id > (select avg(id) - 100 from b)",
        "with t as (select k, count(*) as n from a group by 1) select x.k, y.n from t x join t y on x.n = y.k",
        "select s, k, sum(id) from a group by rollup (s, k)",
        "select id, rank() over (partition by s order by k) from a",
        "set timezone = 'Asia/Tokyo'; select to_timestamp(id * 3600)::date, count(*) from a group by 1",
        "select ('{\"n\": ' || k || '}') ->> 'n', [id, k], interval '1 day' * k, now() > '2020-01-01' from a",
    ] {
        same_rows(&project, &workers, sql);
    }
    let failing = "select sum(100 / (id - 1500)) from a";
    assert_eq!(spread(&project, &workers, failing).error(), project.query(failing).error());
}

#[test]
fn each_shard_and_row_group_is_fetched_by_one_worker() {
    let web = FileServer::start();
    let shards = |format: &str| {
        let put =
            |n: usize| web.put(&format!("/{n}.{format}"), data::file(&format!(".{format}"), &numbers(100 * n, 100)));
        format!("[tables.{format}]\nurl = {:?}\n", (0..13).map(put).collect_vec())
    };
    let wide = data::parquet(&data::batch("select value as id, md5(value || '') as s from range(60000)"), 5000);
    let size = wide.len();
    let catalog = ["csv", "ndjson", "parquet"].map(shards).concat();
    let project = project(&format!("{catalog}[tables.wide]\nurl = '{}'", web.put("/wide.parquet", wide)));
    let workers = Worker::several(3, &project);

    for table in ["csv", "ndjson", "parquet"] {
        let outcome = same_rows(&project, &workers, &format!("select s, sum(id) from {table} group by 1"));
        let files = requests(&outcome).into_iter().map(|(_, text)| text.split(' ').nth(1)).collect_vec();
        assert_eq!((askers(&outcome), files.len(), files.iter().unique().count()), (3, 13, 13), "{table}");
    }
    let before = web.requests().len();
    let outcome = spread(&project, &workers, "select count(*), sum(id), min(length(s)) from wide");
    assert_eq!((outcome.rows(), askers(&outcome)), (vec!["60000,1799970000,32"], 3));
    let fetched: usize = web.requests()[before..].iter().map(|request| request.bytes).sum();
    assert!(fetched < size * 3 / 2, "{fetched} of {size} bytes");
}

#[test]
fn a_database_is_read_at_one_snapshot_within_its_concurrency_and_with_keys() {
    let database =
        Database::with("create table t as select n as id, n % 1000 as k from generate_series(1, 50000) n; analyze");
    let catalog = |url: String| format!("[sources.db]\nurl = '{url}'\nconcurrency = 3");
    let (project, door) = (project(&catalog(database.url())), Proxy::to(database.address()));
    let theirs = Project::with_catalog(&catalog(database.url_at(door.address)));
    let workers = Worker::several(4, &theirs);

    project.write("few.csv", "k\n17\n923\n");
    let outcome = same_rows(&project, &workers, "select id from db.t join 'few.csv' using (k)");
    assert_eq!((outcome.rows().len(), askers(&outcome)), (100, 2));
    assert!(requests(&outcome).iter().all(|(_, sql)| sql.contains("ctid") && sql.contains("923")), "{outcome:?}");

    // The workers reach the database only after every row has moved or gone.
    let connections = door.delay(std::time::Duration::from_millis(300)).connections();
    let running = start(&project, &workers, "select count(*), sum(id), max(md5(k || '') <> '') from db.t");
    wait_until("a worker connects", || door.connections() > connections);
    database.execute("delete from t where id % 2 = 0; update t set id = 0");
    let outcome = running.finish();
    assert_eq!((outcome.rows(), askers(&outcome), &*outcome.stderr), (vec!["50000,1250025000,true"], 2, ""));
}

#[test]
fn rules_and_explain_see_the_rows_of_all_workers() {
    let project = two_tables();
    let workers = Worker::several(2, &project);
    let rule = "create rule all_read when closed(a) if card(a) = 2000 then warn(\"all of a\")";
    assert!(spread(&project, &workers, &format!("{rule}; select sum(id) from a")).stderr.contains("all of a"));
    let rule = "create rule too_many when threshold(a, 1500) then fail(\"too many\")";
    assert!(spread(&project, &workers, &format!("{rule}; select sum(id) from a")).error().contains("too many"));

    let outcome = spread(&project, &workers, "explain analyze select sum(id) from a");
    assert!(outcome.text().lines().any(|line| line.contains("scan") && line.contains("2,000")), "{}", outcome.stdout);
    assert!(workers.iter().all(|it| outcome.stdout.contains(&format!("worker {}", it.address))), "{}", outcome.stdout);
}

#[test]
fn only_a_large_query_goes_to_workers_unasked() {
    let web = FileServer::start();
    let shard = data::file("large.csv", "select value as id, repeat('x', 1000) as s from range(5000)");
    let urls = (0..4).map(|n| web.put(&format!("/{n}.csv"), shard.clone())).collect_vec();
    let project = project(&format!("[tables.large]\nurl = {urls:?}\n[tables.small]\nurl = '{}'", urls[0]));
    let workers = Worker::several(2, &project);
    let doors = workers.iter().map(|worker| Proxy::to(worker.address)).collect_vec();
    let list = doors.iter().map(|door| door.address).join(",");
    let query = |sql| project.query_with(&["--workers", &list], sql);

    assert_eq!(query("select count(*) from small").rows(), ["5000"]);
    assert_eq!(query("select id from large limit 1").rows().len(), 1);
    assert_eq!(doors[0].connections(), 0);
    let outcome = query("select count(*), sum(id) from large");
    assert_eq!((outcome.rows(), askers(&outcome)), (vec!["20000,49990000"], 2));
}

#[test]
fn a_shared_result_does_not_pass_through_the_coordinator() {
    let project = project("[tables.t]\nurl = 't.parquet'");
    project.write("t.parquet", data::parquet(&data::batch(&numbers(0, 60_000)), 5000));
    let workers = Worker::several(1, &project);
    let door = Proxy::to(workers[0].address);
    let sql = "with w as (select id, max(md5(id || s)) as h from t group by 1) \
               select count(*) from w x join w y on x.h = y.h and x.id <= y.id";
    let outcome = project.query_with(&["--workers", &door.address.to_string(), "--set", "distribute=always"], sql);
    assert_eq!((outcome.rows(), &*outcome.stderr), (vec!["60000"], ""));
    assert!(door.bytes() < 500_000, "{} bytes", door.bytes());
}

#[test]
fn a_function_of_the_program_stays_with_it() {
    let project = two_tables();
    let workers = Worker::several(2, &project);
    let session = Worker::session(&workers, &project.session(None));
    let one = Arc::new(|_: &[ColumnarValue]| Ok(ColumnarValue::Scalar(ScalarValue::from(1i64))));
    let abs = create_udf("abs", vec![DataType::Int64], DataType::Int64, Volatility::Immutable, one);
    session.register_functions(vec![abs]).unwrap();
    assert_eq!(cells(&batches(&session, "select sum(abs(id)) from a").unwrap()), [["2000"]]);
}

#[test]
fn what_cannot_be_pinned_stays_on_the_coordinator() {
    let web = FileServer::start();
    web.quirks().no_etag = true;
    let urls = (0..3).map(|n| web.put(&format!("/{n}.csv"), "n\n1\n2\n")).collect_vec();
    let project = project(&format!("[tables.t]\nurl = {urls:?}\n[sources.lite]\nurl = 'sqlite://lite.db'"));
    let script = "create table t (n int); insert into t values (4)";
    rusqlite::Connection::open(project.path("lite.db")).unwrap().execute_batch(script).unwrap();
    project.write("unnamed.csv", "n\n7\n");
    let workers = Worker::several(2, &project);
    let outcome =
        spread(&project, &workers, "select sum(n) from (from t union all from lite.t union all from 'unnamed.csv')");
    assert_eq!((outcome.rows(), &*outcome.stderr, events(&outcome, "opened")), (vec!["20"], "", vec![]));
}
