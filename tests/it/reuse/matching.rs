//! Which queries a saved result serves.

use axum::extract::Query;
use axum::routing::get;
use axum::{Json, Router};
use futures::future::join_all;
use serde_json::json;

use super::*;
use crate::harness::http::Server;
use crate::harness::{FileServer, Proxy};

fn shop() -> (FileServer, Session) {
    let web = FileServer::start();
    let project = Project::with_catalog(&format!("[tables.items]\nurl = '{}'", web.put("items.csv", items(100))));
    (web, session(&project))
}

#[test]
fn a_repeated_query_only_checks_the_version_and_shows_what_it_skipped() {
    let (web, session) = shop();
    let sql = "select kind, sum(id) from items where id > 10 group by kind order by 2 desc";
    let first = run(&session, sql);
    let (asked, again) = (web.requests().len(), run(&session, sql));
    assert_eq!((&again.rows, again.used(), again.scanned()), (&first.rows, vec!["items".into()], vec![]));
    assert_eq!(web.requests()[asked..].iter().map(|request| request.bytes).collect_vec(), [1]);
    assert_eq!(again.monitor.staleness(), None);

    let analysis = run(&session, &format!("explain analyze {sql}")).rows.join("\n");
    for shown in ["(saved, 10 rows)", "skipped: ", "table items where id > 10", "used 10 saved rows of items"] {
        assert!(analysis.contains(shown), "{shown} is not in\n{analysis}");
    }
}

#[test]
fn a_scan_serves_fewer_columns_and_narrower_filters_and_nothing_else() {
    let (_web, session) = shop();
    run(&session, "select id, kind from items where id > 50");
    for (sql, rows) in [
        ("select count(*) from items where id > 50", "50"),
        ("select max(kind) from items where id >= 98", "9"),
        ("select sum(id) from items where id in (60, 70) and kind = 0", "130"),
    ] {
        let ran = run(&session, sql);
        assert_eq!((ran.rows.join(" "), ran.scanned()), (rows.into(), vec![]), "{sql}");
    }
    for (sql, rows, reason) in [
        ("select count(*) from items where id >= 50", "51", "drops rows that the query may need"),
        ("select min(name) from items where id > 98", "item 100", "lacks the column name"),
    ] {
        let ran = run(&session, sql);
        assert_eq!((ran.rows.join(" "), ran.used()), (rows.into(), vec![]), "{sql}");
        assert!(ran.refusals().contains(reason), "{}", ran.refusals());
    }
}

#[test]
fn a_scan_that_a_limit_cut_short_is_not_saved() {
    let (_web, session) = shop();
    assert_eq!(run(&session, "select id from items limit 5").rows.len(), 5);
    let ran = run(&session, "select id from items where id > 90 limit 5");
    assert!(ran.rows.len() == 5 && ran.rows.iter().all(|id| id.parse::<u32>().unwrap() > 90), "{:?}", ran.rows);
    assert_eq!(ran.used(), [""; 0]);
    assert_eq!(run(&session, "select count(id) from items").rows, ["100"]);
}

#[test]
fn volatile_functions_and_the_time_zone_are_computed_anew() {
    let (web, session) = shop();
    for sql in ["select sum(id + random()) from items", "select max(id), now() from items"] {
        assert_ne!(run(&session, sql).rows, run(&session, sql).rows, "{sql}");
    }
    let sql = &format!("select date_part('hour', t) from '{}'", web.put("t.csv", "t\n2025-01-01T00:00:00Z\n"));
    assert_eq!(run(&session, sql).rows, ["0"]);
    session.set("timezone", "Asia/Tokyo").unwrap();
    assert_eq!(run(&session, sql).rows, ["9"]);
}

#[test]
fn a_partial_result_is_not_saved() {
    let web = FileServer::start();
    web.put("items.csv", items(50_000));
    let proxy = Proxy::to(web.address());
    proxy.hang_after(200_000);
    let session = session(&Project::with_catalog(&format!("[tables.items]\nurl = '{}'", proxy.url("items.csv"))));
    session.add_rules("hurry", "when threshold(items, 1) then give_up(items)").unwrap();
    let partial = run(&session, "select count(id) from items");
    assert!(partial.rows != ["50000"] && !partial.monitor.labels().is_empty());

    proxy.heal();
    session.add_rules("hurry", "").unwrap();
    assert_eq!(run(&session, "select count(id) from items").rows, ["50000"]);
}

#[test]
fn a_scan_narrowed_by_keys_serves_only_where_those_keys_or_fewer_apply() {
    let sales = quiet_database(
        "create table orders as select n as id, n % 5000 as item, n % 7 as day from generate_series(1, 200000) n; \
         create index on orders (item); analyze",
    );
    let web = FileServer::start();
    let (url, items) = (sales.url(), web.put("items.csv", items(100)));
    let project = Project::with_catalog(&format!("[sources.sales]\nurl = '{url}'\n[tables.items]\nurl = '{items}'"));
    let (saving, fresh) = (session(&project), project.session(None));
    let joined = |columns: &str, filter: &str| {
        format!("select {columns} from sales.orders o join items i on i.id = o.item where {filter} order by 1, 2")
    };
    let first = run(&saving, &joined("o.id, o.day, i.kind", "i.kind < 3"));
    assert!(first.plans()[0].contains("<keys of"), "{}", first.plans()[0]);

    for (sql, scanned) in [
        (joined("o.id, i.kind", "i.kind < 3"), ""),
        (joined("o.id, o.day", "i.kind = 1 and o.day > 4"), ""),
        (joined("o.id, o.day", "i.kind < 4"), "items sales.orders"),
        ("select count(id), max(day) from sales.orders".into(), "sales.orders"),
        (
            joined("o.id, i.kind", "true").replace("join items i", "left join (from items where kind < 3) i"),
            "sales.orders",
        ),
        (joined("o.id, i.kind", "i.kind < 3").replace("o.item", "o.day"), "sales.orders"),
    ] {
        let ran = run(&saving, &sql);
        assert!(ran.rows == run(&fresh, &sql).rows, "{sql}");
        assert_eq!(ran.scanned().join(" "), scanned, "{sql}\n{}\n{}", ran.plans()[0], ran.refusals());
    }
}

#[test]
fn a_listing_with_a_default_does_not_serve_a_filter_that_replaces_it() {
    let list = async |Query(asked): Query<std::collections::HashMap<String, String>>| {
        Json(json!([{ "id": asked["state"].len(), "state": asked["state"] }]))
    };
    let api = Server::start(Router::new().route("/tickets", get(list)));
    let session = session(&Project::with_catalog(&format!(
        "[tables.tickets]\nurl = '{}'\nmax_age = '1h'\n\
         rest = {{ rows = '', params = {{ state = 'open' }}, lookup = {{ state = {{ param = 'state' }} }} }}",
        api.url("tickets")
    )));
    assert_eq!(run(&session, "select id, state from tickets").rows, ["4,open"]);
    assert_eq!(run(&session, "select id, state from tickets where state = 'closed'").rows, ["6,closed"]);
}

#[test]
fn with_nothing_usable_the_plan_is_the_one_without_reuse() {
    let (web, saving) = shop();
    run(&saving, "select id from items where id > 50");
    let sql = format!("explain select a.name from items a join '{}' b on a.id = b.kind", web.put("b.csv", items(9)));
    let with = run(&saving, &sql).rows;
    saving.set("reuse", "off").unwrap();
    assert_eq!(with, run(&saving, &sql).rows);
}

#[test]
fn queries_at_the_same_moment_ask_the_source_once() {
    let sales = quiet_database("create view slow as select n from pg_sleep(1), generate_series(1, 5) n");
    let catalog = format!("[sources.sales]\nurl = '{}'\nconcurrency = 16\nmax_age = '1h'", sales.url());
    let project = Project::with_catalog(&catalog);
    // The first have one answer; the others only a fragment in common.
    let scalar = |n: usize| format!("select {n} + (select sum(n) from sales.slow)");
    for queries in [vec![scalar(0); 4], (0..4).map(scalar).collect()] {
        let session = session(&project);
        let all = block_on(join_all(queries.iter().map(|sql| running(&session, sql))));
        let all = all.into_iter().map(Result::unwrap).collect_vec();
        assert!(all.iter().zip(&queries).all(|(ran, sql)| *sql == scalar(ran.rows[0].parse::<usize>().unwrap() - 15)));
        assert_eq!(all.iter().flat_map(Ran::requests).count(), 1);
    }
}

#[test]
fn a_follower_goes_on_alone_when_its_leader_is_cancelled() {
    let sales = quiet_database("create view slow as select n from pg_sleep(2), generate_series(1, 5) n");
    let session = session(&Project::with_catalog(&format!("[sources.sales]\nurl = '{}'\nmax_age = '1h'", sales.url())));
    let start = || {
        let query = block_on(async { session.query("select sum(n) from sales.slow", &Parameters::new()) }).unwrap();
        (query.monitor().clone(), crate::harness::RUNTIME.spawn(query.try_collect::<Vec<_>>()))
    };
    let has = |monitor: &Monitor, text: &str| monitor.records().iter().any(|record| record.to_string().contains(text));
    let (leader, _leading) = start();
    crate::harness::wait_until("the leader asks", || has(&leader, "asked sales"));
    let (follower, following) = start();
    crate::harness::wait_until("the follower plans or waits", || {
        has(&follower, "waiting") || has(&follower, "planned")
    });
    leader.cancel();
    assert_eq!(cells(&block_on(following).unwrap().unwrap()), [["15"]]);
}
