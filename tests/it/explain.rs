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
fn html_is_one_page_in_which_data_stays_text() {
    let page = analyze("(analyze, format html)");
    assert!(page.starts_with("<!doctype html>") && page.contains("&lt;b&gt;two") && !page.contains("<b>"), "{page}");
}
