//! The library, and the examples that show it.

use futures::TryStreamExt;
use tukwila::datafusion::common::ScalarValue;
use tukwila::{Output, Parameters, Session};

use crate::harness::library::cells;
use crate::harness::{Database, DeadEnd, FileServer, Project, Proxy, block_on};

#[path = "../../examples/custom_wrapper.rs"]
mod custom_wrapper;
#[path = "../../examples/embed.rs"]
mod embed;

#[test]
fn the_example_programs_run() {
    embed::main().unwrap();
    custom_wrapper::main().unwrap();
}

#[tokio::test]
async fn parameters_keep_their_types_and_text_stays_text() {
    let parameters = Parameters::from([
        ("1".into(), 2.5.into()),
        ("n".into(), 2_i64.into()),
        ("text".into(), "x' or '1'='1".into()),
        ("digits".into(), "7".into()),
        ("nothing".into(), ScalarValue::Int64(None)),
    ]);
    let sql = "select x * 2, $text, $digits + 1, $nothing from (select $1 as x), range($n) limit $digits";
    let mut query = Session::open(None, None).unwrap().query(sql, &parameters).unwrap();
    assert_eq!((query.schema().await.unwrap().fields().len(), query.output()), (4, Output::Rows));
    assert_eq!(cells(&query.try_collect::<Vec<_>>().await.unwrap()), [["5.0", "x' or '1'='1", "8", "NULL"]; 2]);
}

#[test]
fn a_query_can_be_cancelled_or_time_out_while_its_tables_are_described() {
    let files = FileServer::start();
    let proxy = Proxy::to(files.address());
    proxy.hang_after(0);
    let (session, sql) = (Project::new().session(None), format!("from '{}'", proxy.url("/t.csv")));
    block_on(async {
        let mut query = session.query(&sql, &Parameters::new()).unwrap();
        let (monitor, mut records) = (query.monitor().clone(), query.monitor().follow());
        let cancel = async {
            while !records.recv().await.unwrap().to_string().contains("t.csv") {}
            monitor.cancel();
        };
        assert!(tokio::join!(query.schema(), cancel).0.unwrap_err().is_stopped());
        assert!(query.try_next().await.unwrap().is_none());

        session.set("timeout", "20ms").unwrap();
        assert!(session.query(&sql, &Parameters::new()).unwrap().schema().await.unwrap_err().is_stopped());
    });
}

#[test]
fn queries_that_share_two_single_connections_all_finish() {
    let (one, two) = (Database::with("create table t as select 1 k"), Database::with("create table t as select 1 k"));
    let source = |name, database: &Database| format!("[sources.{name}]\nurl = '{}'\nconcurrency = 1\n", database.url());
    let session = Project::with_catalog(&(source("one", &one) + &source("two", &two))).session(None);
    let count =
        async |sql| cells(&session.query(sql, &Parameters::new()).unwrap().try_collect::<Vec<_>>().await.unwrap());
    let sql = [
        "select count(*) from one.t a join two.t b using (k)",
        "select count(*) from two.t a join one.t b using (k)",
        "select count(*) from one.t, information_schema.columns where table_schema = 'one'",
    ];
    for rows in block_on(futures::future::join_all(sql.repeat(2).into_iter().map(count))) {
        assert_eq!(rows, [["1"]]);
    }
}

#[test]
fn sources_are_listed_with_their_health_and_names_need_no_source() {
    let (up, down) = (Database::with("create table t (seen int)"), DeadEnd::reserve());
    let catalog = format!("[sources.down]\nurl = '{}'\n[sources.up]\nurl = '{}'", up.url_at(down.address), up.url());
    let session = Project::with_catalog(&catalog).session(None);
    assert_eq!(session.names().tables, ["down", "up"]);

    let sources = block_on(session.sources());
    assert!(sources[0].latency.as_ref().unwrap_err().contains("refused") && sources[1].latency.is_ok(), "{sources:?}");
    assert!(!format!("{sources:?}").contains("canary"));
    crate::harness::library::batches(&session, "from up.t").unwrap();
    assert_eq!(session.names().columns, ["seen"]);
}
