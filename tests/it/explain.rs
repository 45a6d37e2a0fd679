//! `EXPLAIN ANALYZE` of a query that a slow source holds up.

use std::time::Duration;

use serde_json::Value;

use crate::harness::{FileServer, Project, Proxy};

/// What it prints with these options.
fn analyze(options: &str) -> String {
    let server = FileServer::start();
    server.put("slow.csv", "id,note\n1,a\n2,b\n");
    let proxy = Proxy::to(server.address());
    proxy.delay(Duration::from_millis(400));
    let project = Project::with_catalog(&format!("[tables.slow]\nurl = 'http://{}/slow.csv'", proxy.address));
    project.write("near.csv", "id\n1\n2\n3\n");
    project.write(
        "r.rules",
        "rule seen when closed(slow) if card(slow) = 2 then warn(\"<b>two</b>\")
         rule unseen when closed(slow) if card(slow) > 2 then warn(\"more\")",
    );
    let sql = format!("explain {options} select note from slow join 'near.csv' using (id)");
    project.run(&["--rules", "r.rules", "-c", &sql]).text().to_owned()
}

#[test]
fn text_names_the_slow_source_and_says_why_rules_fired_or_not() {
    let text = analyze("analyze");
    for expected in [
        "2 rows in ",
        "slow held the query up",
        "░░░",
        "seen fired on closed(slow) with card(slow) = 2: warn",
        "unseen did not fire on closed(slow) with card(slow) = 2: its condition is false",
    ] {
        assert!(text.contains(expected), "no `{expected}` in\n{text}");
    }
}

#[test]
fn json_has_estimated_beside_actual_rows() {
    let json: Value = serde_json::from_str(&analyze("(analyze, format json)")).unwrap();
    let join = json["timeline"].as_array().unwrap().iter().rfind(|lane| lane["kind"] == "join").unwrap();
    assert!(json["held_up_by"] == "slow" && join["rows"] == 2 && join["estimated_rows"].is_number(), "{json}");
}

#[test]
fn a_replan_shows_the_plan_before_and_after() {
    let project = Project::new();
    project.write("t.csv", "id\n1\n2\n");
    let query = "from 't.csv' a join 't.csv' b using (id) join 't.csv' c using (id)";
    let explain = |format| {
        let sql = format!("explain (analyze, format {format}) {query}");
        project.run(&["--set", "adaptive=materialize", "-c", &sql]).text().to_owned()
    };
    for shown in [explain("text"), explain("html")] {
        assert!(shown.contains("before:\n") && shown.contains("after:\n"), "{shown}");
    }
    let json: Value = serde_json::from_str(&explain("json")).unwrap();
    let [first, before, after] =
        [(0, "text"), (1, "before"), (1, "text")].map(|(n, key)| json["plans"][n][key].as_str().unwrap());
    assert!(before.contains("output") && after.contains("output") && before != after, "{json}");
    assert!(before.lines().all(|line| first.contains(line)), "{json}");
}

#[test]
fn html_is_one_page_in_which_data_stays_text() {
    let page = analyze("(analyze, format html)");
    assert!(page.starts_with("<!doctype html>") && page.contains("&lt;b&gt;two") && !page.contains("<b>"), "{page}");
}
