//! What a server adds: refreshed copies, and users who share the saved results.

use tukwila_engine::session::{Grants, User};

use super::*;
use crate::harness::{FileServer, Served, wait_until};

#[test]
fn a_refreshed_copy_serves_any_query_and_outlasts_a_failed_refresh() {
    let sales = Database::with("create table t as select n, n % 2 as odd from generate_series(1, 4) n");
    let session = session(&Project::with_catalog(&format!(
        "[sources.sales]\nurl = '{}'\n\
         [views.totals]\nsql = 'select odd, sum(n) as total from sales.t group by 1'\nmax_age = '1h'\nrefresh = '1m'\n\
         [views.dice]\nsql = 'select random() from sales.t'\nmax_age = '1h'\nrefresh = '1m'",
        sales.url()
    )));
    let total = |odd: u8| {
        let ran = run(&session, &format!("select total from totals where odd = {odd}"));
        assert!(ran.requests().is_empty() && ran.monitor.staleness().is_some());
        ran.rows.concat()
    };
    block_on(session.refresh("totals")).unwrap();
    block_on(session.refresh("dice")).unwrap();
    assert_ne!(run(&session, "from dice").rows, run(&session, "from dice").rows);
    sales.execute("update t set n = 10 * n");
    assert_eq!(total(1), "4");

    // It is no query, and has no query's deadline.
    session.set("timeout", "1ns").unwrap();
    block_on(session.refresh("totals")).unwrap();
    session.set("timeout", "none").unwrap();
    assert_eq!(total(1), "40");

    sales.execute("drop table t");
    assert!(block_on(session.refresh("totals")).is_err());
    assert_eq!(total(0), "60");
}

#[test]
fn a_server_refreshes_in_the_background() {
    let web = FileServer::start();
    let url = web.put("items.csv", items(3));
    let project = Project::with_catalog(&format!("[tables.items]\nurl = '{url}'\nmax_age = '1h'\nrefresh = '100ms'"));
    let server = Served::start(&project, &[]);
    wait_until("it has refreshed twice", || server.events("refreshed").len() > 1);
    web.quirks().next_replies.extend(vec![(404, vec![]); 2]);
    wait_until("a refresh has failed", || server.events("not refreshed").iter().any(|event| event["table"] == "items"));
    let before = server.events("refreshed").len();
    wait_until("it goes on", || server.events("refreshed").len() > before);
}

#[test]
fn a_user_gets_nothing_from_a_saved_result_of_a_table_that_it_may_not_read() {
    let web = FileServer::start();
    let session = session(&Project::with_catalog(&format!(
        "[tables.items]\nurl = '{}'\nmax_age = '1h'\nrefresh = '1m'\n[views]\nfew = 'select id from items where id < 3'",
        web.put("items.csv", items(9))
    )));
    let grants = Grants(["few".to_owned()].into());
    let ana = session.confined(User { name: "ana".into(), grants, timeout: None, sees_labels: true });
    for is_refreshed in [false, true] {
        run(&session, "select * from items");
        if is_refreshed {
            block_on(session.refresh("items")).unwrap();
        }
        let refusal = block_on(running(&ana, "select * from items")).err().unwrap();
        assert!(refusal.to_string().contains("no table"), "{refusal}");
        let ran = run(&ana, "select * from few");
        assert!(ran.rows == ["1", "2"] && ran.requests().is_empty());
        let told = format!(
            "{:?} {:?}",
            ran.entries(|entry| matches!(entry, Entry::Reuse { .. }).then_some(entry)),
            ran.monitor.staleness()
        );
        assert!(!told.contains("items") && !told.contains("Some(9)"), "{told}");
    }
    assert!(ana.set("state_dir", "anywhere").is_err());
}
