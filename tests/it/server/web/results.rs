//! `POST /v1/query`.

use std::io::{Read, Write};
use std::net::TcpStream;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::error::ArrowError;
use datafusion::arrow::ipc::reader::StreamReader;
use serde_json::{Value, json};

use super::{ENDLESS, FAILS_LATE, PASSWORD, Reply, Stage};
use crate::harness::wait_until;

const LABEL: &str = "partial, rows missing: the rule late gave up stalls";

fn batches(reply: &Reply) -> Result<Vec<RecordBatch>, ArrowError> {
    StreamReader::try_new(&reply.body[..], None)?.collect()
}

fn events(reply: &Reply) -> Vec<Value> {
    reply.text().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Sends a query, and reads nothing.
fn send(stage: &Stage, sql: &str) -> TcpStream {
    let (mut socket, body) = (TcpStream::connect(stage.served.http).unwrap(), json!({ "sql": sql }).to_string());
    let headers = format!("host: localhost\r\nauthorization: Bearer {PASSWORD}\r\ncontent-length: {}", body.len());
    write!(socket, "POST /v1/query HTTP/1.1\r\n{headers}\r\n\r\n{body}").unwrap();
    socket
}

#[test]
fn each_format_holds_the_same_rows() {
    let stage = Stage::new();
    let sql = r#"select id, "<b>name</b>" as name from people where id <> 2 order by id"#;
    let (result, rows) =
        (stage.post(json!({ "sql": sql }), &[]).json(), json!([{ "id": 1, "name": "Zoë" }, { "id": 3, "name": null }]));
    assert_eq!(result["columns"], json!([{ "name": "id", "type": "bigint" }, { "name": "name", "type": "text" }]));
    assert_eq!((&result["rows"], &result["partial"]), (&rows, &json!(false)));
    assert_eq!(json!(events(&stage.query(sql, "ndjson"))), rows);
    assert_eq!(stage.query(sql, "csv").text(), "id,name\n1,Zoë\n3,\n");
    assert_eq!(events(&stage.query(sql, "events"))[2], json!({ "rows": [["1", "Zoë"], ["3", null]] }));
    assert_eq!(batches(&stage.query(sql, "arrow")).unwrap()[0].num_rows(), 2);

    assert_eq!(stage.query("select id from people where id > 9", "csv").text(), "id\n");
    assert_eq!(stage.query("select id from people where id > 9", "json").json()["rows"], json!([]));
    let long = "select n from generate_series(1, 300000) t(n)";
    assert_eq!(stage.query(long, "json").json()["rows"][299_999], json!({ "n": 300_000 }));
    assert_eq!(batches(&stage.query(long, "arrow")).unwrap().iter().map(RecordBatch::num_rows).sum::<usize>(), 300_000);
}

#[test]
fn the_format_is_named_or_negotiated() {
    let stage = Stage::new();
    let ask = |accept: &str| stage.post(json!({ "sql": "select 1 as n" }), &["--header", &format!("accept: {accept}")]);
    for accept in ["text/csv", "text/*", "*/*, TEXT/CSV", "application/json;q=0.2, text/csv;q=0.5, image/png"] {
        assert_eq!(ask(accept).text(), "n\n1\n", "{accept}");
    }
    assert_eq!(ask("application/json, text/csv").json()["rows"], json!([{ "n": 1 }]));
    ask("image/png").refuses(406, "no format");
    assert_eq!(stage.curl("/v1/query?format=ndjson", &["--data", r#"{"sql": "select 1 as n"}"#]).text(), "{\"n\":1}\n");
    stage.query("select 1", "xml").refuses(400, "no format `xml`");
}

#[test]
fn parameters_are_exact_and_stay_values() {
    let stage = Stage::new();
    let ask = |sql: &str, params: &str| {
        stage.curl("/v1/query?format=csv", &["--data", &format!(r#"{{"sql": "{sql}", "params": {params}}}"#)])
    };
    let row = |sql, params| ask(sql, params).text().split_once('\n').unwrap().1.trim_end().to_owned();
    assert_eq!(
        row(
            "select $1, $2, $3, $4, $5, $6",
            r#"[9007199254740993, -0.10000000000000000001, 1e3, "' or 1; --", true, null]"#
        ),
        "9007199254740993,-0.10000000000000000001,1000.0,' or 1; --,true,"
    );
    assert_eq!(row("select ? - ?, '?'", "[5, 3]"), "2,?");
    assert_eq!(row("select date '2025-03-01' < $day", r#"{"day": "2025-03-02"}"#), "true");
    assert_eq!(row("select sum(id) from people where id = any($1)", "[[1, 3, null]]"), "4");
    assert_eq!(row("select $1", "[[1, 2.5]]"), "\"[1.0, 2.5]\"");
    ask("select $1", "[]").refuses(400, "$1 has no value");
    ask("select $1", "7").refuses(400, "an array or an object");
    for params in [r#"[{"a": 1}]"#, r#"[[1, "a"]]"#, "[1e999]", "[1234567890123456789012345678901234567890]"] {
        ask("select $1", params).refuses(400, "$1 has no type");
    }
}

#[test]
fn settings_and_rules_last_for_one_request() {
    let stage = Stage::new();
    let token = stage.curl("/v1/login", &["--request", "POST"]).json()["token"].take();
    let bearer = format!("authorization: Bearer {}", token.as_str().unwrap());
    let ask = |body| stage.post(body, &["--header", &bearer]);
    let rules = r#"when closed(people) then warn("readé")"#;
    let sql = "select timestamptz '2025-03-01 20:00Z' as t from people where id = 1";
    let special = ask(json!({ "sql": sql, "settings": { "timezone": "Asia/Tokyo" }, "rules": rules }));
    assert_eq!(special.json()["rows"][0]["t"], "2025-03-02 05:00:00+09");
    assert!(special.headers.contains(r"read\u{e9}") && special.json()["warnings"].to_string().contains("readé"));
    let plain = ask(json!({ "sql": sql })).json();
    assert_eq!((&plain["rows"][0]["t"], &plain["warnings"]), (&json!("2025-03-01 20:00:00+00"), &json!([])));
    ask(json!({ "sql": "set timezone = 'Asia/Tokyo'" })).refuses(400, "each request stands alone");
    stage.post(json!({ "sql": sql, "rules": rules }), &["--user", "ana:añejo"]).refuses(403, "may try rules");
}

#[test]
fn an_early_error_has_a_status_and_a_place() {
    let stage = Stage::new();
    let error = stage.query("select '😀', ib from people", "csv").error(400);
    assert_eq!((&error["code"], &error["span"]), (&json!("invalid"), &json!({ "start": 13, "end": 15 })));
    assert_eq!(error["help"], "did you mean `id`?");
    assert_eq!(stage.query("from nowhere", "json").error(400)["code"], "not_found");
    stage.query("select 1 / (id - 2) from people", "arrow").refuses(422, "zero");
    assert_eq!(stage.query("from dead", "json").error(502)["code"], "source");
    let hurried = stage.post(json!({ "sql": "from silent", "settings": { "timeout": "100ms" } }), &[]);
    assert_eq!(hurried.error(504)["code"], "timed_out");
}

#[test]
fn an_error_after_the_first_row_never_looks_complete() {
    let stage = Stage::new();
    for format in ["json", "ndjson", "csv", "arrow"] {
        let reply = stage.query(FAILS_LATE, format);
        assert!(reply.status == 200 && reply.body.len() > 1 << 20 && !reply.is_whole, "{format}: {}", reply.headers);
        let last = String::from_utf8_lossy(&reply.body[reply.body.len() - 100..]).into_owned();
        assert!(last.contains("by zero"), "{format}: {last}");
        let parses = match format {
            "json" => serde_json::from_slice::<Value>(&reply.body).is_ok(),
            "ndjson" => reply.text().lines().all(|line| serde_json::from_str::<Value>(line).is_ok()),
            "csv" => reply.text().matches('"').count().is_multiple_of(2),
            _ => batches(&reply).is_ok(),
        };
        assert!(!parses, "{format}");
    }
    assert_eq!(events(&stage.query(FAILS_LATE, "events")).pop().unwrap()["error"]["code"], "failed");
    stage.post(json!({ "sql": FAILS_LATE, "format": "csv" }), &["--http1.0"]).refuses(505, "HTTP/1.0");
    assert_eq!(stage.post(json!({ "sql": "select 1 as n" }), &["--http1.0"]).json()["rows"][0]["n"], 1);
}

#[test]
fn a_partial_result_is_labelled_or_refused() {
    let result = Stage::new().query("from stalls", "json").json();
    assert_eq!((&result["partial"], &result["labels"]), (&json!(true), &json!([LABEL])));
    assert_eq!(events(&Stage::new().query("from stalls", "events")).pop().unwrap()["end"]["labels"][0], LABEL);
    let count = Stage::new().query("select count(*) from stalls", "csv");
    assert!(
        count.is_whole && count.headers.contains("tukwila-label: partial, values may be wrong"),
        "{}",
        count.headers
    );
    let strict = json!({ "sql": "select count(*) from stalls", "settings": { "partial": "error" } });
    Stage::new().post(strict, &[]).refuses(422, "gave up stalls");
}

#[test]
fn a_stale_result_is_labelled() {
    let stage = Stage::new();
    wait_until("it has been saved", || !stage.served.events("refreshed").is_empty());
    let result = stage.query("from kept", "json").json();
    assert!(result["partial"] == false && result["labels"].to_string().contains("may have changed"), "{result}");
    assert!(stage.query("from kept", "csv").headers.contains("tukwila-label: from a result saved"));
}

#[test]
fn a_label_after_the_headers_is_a_trailer_or_breaks_the_result_off() {
    let trailed = Stage::new().post(json!({ "sql": "from stalls", "format": "csv" }), &["--header", "te: trailers"]);
    assert!(
        trailed.is_whole && trailed.headers.split_once("\r\n\r\n").unwrap().1.contains(LABEL),
        "{}",
        trailed.headers
    );
    let lines = Stage::new().query("from stalls", "ndjson");
    assert!(!lines.is_whole && lines.text().lines().next_back().unwrap().contains(LABEL));
    let arrow = Stage::new().query("from stalls", "arrow");
    assert!(!arrow.is_whole && batches(&arrow).is_err());
}

#[test]
fn a_client_that_leaves_cancels_its_query() {
    let stage = Stage::new();
    for sql in ["from silent", ENDLESS] {
        let socket = send(&stage, sql);
        stage.wait_for(sql, "running");
        drop(socket);
        stage.wait_for(sql, "cancelled");
    }
}

#[test]
fn a_slow_client_holds_back_only_its_own_query() {
    let stage = Stage::with(&["--max-running", "1"], None);
    let mut slow = send(&stage, ENDLESS);
    stage.wait_for(ENDLESS, "running");
    assert_eq!(stage.query("select count(*) from people", "csv").text(), "count(*)\n3\n");
    let held = stage.wait_for(ENDLESS, "running");
    assert!(held["rows"].as_u64().unwrap() < 5_000_000, "{held}");

    assert_eq!(stage.curl(&format!("/v1/queries/{}", held["id"]), &["--request", "DELETE"]).status, 204);
    stage.wait_for(ENDLESS, "cancelled");
    let mut rest = vec![];
    slow.read_to_end(&mut rest).ok();
    assert!(rest.starts_with(b"HTTP/1.1 200") && !rest.ends_with(b"0\r\n\r\n"));
}

#[test]
fn a_full_queue_is_a_clear_refusal() {
    let stage = Stage::with(&["--max-running", "1", "--max-queued", "0"], None);
    let _waiting = send(&stage, "from silent");
    stage.wait_for("from silent", "running");
    let refused = stage.query("from people", "json");
    assert!(refused.error(503)["code"] == "busy" && refused.headers.contains("retry-after"));
}

#[test]
fn a_drain_lets_a_result_finish() {
    let stage = Stage::new();
    std::thread::scope(|scope| {
        let result = scope.spawn(|| stage.query("from stalls", "json").json());
        stage.wait_for("from stalls", "running");
        stage.served.signal("TERM");
        assert_eq!(result.join().unwrap()["labels"][0], LABEL);
    });
    assert_eq!(stage.served.finish().status, 0);
}
