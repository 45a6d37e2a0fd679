//! Quotas, budgets, failures and credentials.

use std::time::Duration;

use super::*;

const COUNT: &str = "select count(*) from t";

#[test]
fn tables_share_a_rate_limit_and_a_budget() {
    let api = Api::start(hundred);
    let project = |limit: &str| {
        let table = |name| format!("[tables.{name}]\nsource = 'api'\nurl = '/{name}'\n{PAGED}\n");
        Project::with_catalog(&format!(
            "[sources.api]\nurl = '{}'\n{limit}\n{}{}",
            api.server.url(""),
            table("t"),
            table("u")
        ))
    };
    let both = "select count(*) from (select id from t union all select id from u)";
    let started = Instant::now();
    assert_eq!(project("rate_limit = '5/200ms'").query(both).rows(), ["200"]);
    assert!(api.take()[15].at - started >= Duration::from_millis(600));
    assert!(project("max_requests = 12").query(both).error().contains("more than 12 requests"));
    assert!(api.take().len() <= 12);
}

#[test]
fn a_page_that_fails_is_asked_for_again_unless_it_always_would() {
    let api = Api::start(|call| match (call.uri.path(), call.number) {
        ("/denied", _) => status(401),
        (_, 1) => with(status(429), "retry-after", 1),
        (_, 4) => status(503),
        _ => hundred(call),
    });
    assert_eq!(api.table("t", &PAGED.replace("{ rows", "{ concurrency = 1, rows")).query(COUNT).rows(), ["100"]);
    let calls = api.take();
    assert!(calls.len() == 12 && calls[2].at - calls[1].at >= Duration::from_secs(1));
    assert!(api.table("denied", PAGED).query(COUNT).error().contains("401"));
    assert_eq!(api.take().len(), 1);
}

#[test]
fn credentials_stay_with_their_origin_and_out_of_messages() {
    let elsewhere = Api::start(|call| if call.uri.path() == "/gone" { status(404) } else { ok(ids([2])) });
    let (linked, gone) = (elsewhere.server.url("more"), elsewhere.server.url("gone?key=canary7"));
    let api = Api::start(move |call| match call.uri.path() {
        "/moved" => with(status(307), "location", &linked),
        "/broken" => with(ok(ids([1])), "link", format!("<{gone}>; rel=next")),
        _ => with(ok(ids([1])), "link", format!("<{linked}>; rel=\"next\"")),
    });
    let rest = "headers.X-Token = 'canary7'\nrest = { params.key = 'canary7', paging.style = 'link' }";
    let run = |path, sql| api.table(path, rest).query(sql);
    assert_eq!((run("t", COUNT).rows(), run("moved", COUNT).rows()), (vec!["2"], vec!["1"]));
    assert!(api.take().iter().all(|call| call.header("x-token") == "canary7" && call.query["key"] == "canary7"));
    assert!(!format!("{:?}", elsewhere.take()).contains("canary7"));
    let outcomes = [run("broken", COUNT), run("t", "explain select * from t")];
    assert!(outcomes[0].error().contains("404") && !format!("{outcomes:?}").contains("canary7"));
}

#[test]
fn pages_come_from_one_copy_unless_the_copies_are_identical() {
    let mirror = Api::start(hundred);
    let api = Api::start(|call| {
        if call.number("page") > Some(3) || call.uri.path() == "/down" { status(410) } else { hundred(call) }
    });
    let run = |path, more| {
        api.table(path, &format!("mirrors = ['{}']\n{more}\n{PAGED}", mirror.server.url("t"))).query(COUNT)
    };
    assert_eq!(run("down", "").rows(), ["100"]);
    assert_eq!(run("t", "identical = true").rows(), ["100"]);
    assert!(run("t", "").error().contains("`identical`"));
}

#[test]
fn a_refusal_that_names_no_time_and_an_answer_that_is_not_ready_are_waited_out() {
    let api = Api::start(|call| [429, 202].get(call.number).map_or_else(|| ok(ids(1..=3)), |code| status(*code)));
    assert_eq!(api.table("t", "rest = {}").query(COUNT).rows(), ["3"]);
    assert!(api.take().is_sorted_by(|a, b| b.at - a.at >= Duration::from_secs(1)));
}

#[test]
fn a_moved_endpoint_is_still_sent_the_body() {
    let api = Api::start(|call| match call.uri.path() {
        "/old" => with(status(301), "location", "/new"),
        _ => ok(ids(1..=if call.body.contains("open") { 2 } else { 9 })),
    });
    assert_eq!(api.table("old", "rest = { body = { state = 'open' } }").query(COUNT).rows(), ["2"]);
}
