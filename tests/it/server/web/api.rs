//! Credentials, origins, limits, and the paths beside `/v1/query`.

use std::io::Read;
use std::net::TcpStream;

use serde_json::json;

use super::{PASSWORD, Stage};
use crate::harness::PATIENCE;

const ANA: [&str; 2] = ["--user", "ana:añejo"];

#[test]
fn every_described_path_exists_and_wants_credentials_if_it_says_so() {
    let stage = Stage::new();
    let description = stage.curl("/openapi.json", &[]).json();
    for (path, methods) in description["paths"].as_object().unwrap() {
        for (method, operation) in methods.as_object().unwrap().iter().filter(|(key, _)| *key != "parameters") {
            let status = if operation["security"] == json!([]) { 200 } else { 401 };
            for header in ["authorization:", "authorization: Bearer wrong", "authorization: Basic !"] {
                let reply =
                    stage.curl(&path.replace("{id}", "1"), &["--request", &method.to_uppercase(), "--header", header]);
                assert_eq!(reply.status, status, "{method} {path}");
            }
        }
    }
    stage.curl("/v1/nothing", &[]).refuses(404, "no such path");
}

#[test]
fn a_token_ends_with_a_logout_or_a_new_password() {
    let stage = Stage::new();
    let log_in =
        || stage.curl("/v1/login", &["--request", "POST", ANA[0], ANA[1]]).json()["token"].as_str().unwrap().to_owned();
    let with = |token: &str, method| {
        stage.curl("/v1/login", &["--request", method, "--header", &format!("authorization: Bearer {token}")])
    };
    assert_eq!(with(PASSWORD, "GET").json()["user"], "tukwila");
    let (first, second) = (log_in(), log_in());
    assert_eq!(with(&first, "DELETE").status, 204);
    assert_eq!((with(&first, "GET").status, with(&second, "GET").json()["user"].take()), (401, json!("ana")));
    stage.project.write("users.toml", "").user("ana", "another", &["--read", "people"]);
    assert!(stage.served.reload());
    assert_eq!(with(&second, "GET").status, 401);
}

#[test]
fn foreign_origins_are_refused() {
    let stage = Stage::new();
    let status = |headers: &[&str]| {
        let arguments: Vec<_> = headers.iter().flat_map(|header| ["--header", header]).collect();
        let reply = stage.post(json!({ "sql": "select 1" }), &arguments);
        assert!(!reply.headers.contains("access-control") && reply.headers.contains("frame-ancestors 'none'"));
        reply.status
    };
    assert_eq!(status(&[&format!("origin: http://localhost:{}", stage.served.http.port())]), 200);
    assert_eq!(status(&["origin: https://proxy.example", "host: proxy.example"]), 200);
    for headers in [
        &["origin: https://other.example"][..],
        &["origin: null"],
        &["origin: http://localhost:1"],
        &["origin: http://rebound.example", "host: rebound.example"],
        &["sec-fetch-site: cross-site"],
        &["sec-fetch-site: same-site"],
    ] {
        assert_eq!(status(headers), 403, "{headers:?}");
    }
    assert_eq!(stage.curl("/", &["--header", "sec-fetch-site: cross-site"]).status, 200);
}

#[test]
fn bad_requests_are_told_why() {
    let stage = Stage::with(&["--max-request", "10KiB"], None);
    let post = |body: &str| stage.curl("/v1/query", &["--data-raw", body]);
    post("select 1").refuses(400, "bad JSON");
    post("{}").refuses(400, "missing field `sql`");
    post(r#"{"sql": "select 1", "parms": []}"#).refuses(400, "unknown field `parms`");
    post(&format!(r#"{{"sql": "select 1", "params": {}}}"#, "[".repeat(5000))).refuses(400, "bad JSON");
    post(&format!(r#"{{"sql": "select '{}'"}}"#, "a".repeat(20_000))).refuses(413, "over 10.0 KiB");
    post(r#"{"sql": "select 1; select 2"}"#).refuses(400, "the end of the statement");
    assert_eq!(post("\u{feff}{\r\n\"sql\": \"select 1 as n;\"}\r\n").json()["rows"][0]["n"], 1);
}

#[test]
fn strangers_do_not_keep_the_connections() {
    let stage = Stage::with(&["--max-connections", "2"], None);
    let mut flight = TcpStream::connect(stage.served.flight).unwrap();
    // The server speaks first here, and so has taken the connection.
    flight.read_exact(&mut [0]).unwrap();
    let http = TcpStream::connect(stage.served.http).unwrap();
    stage.curl("/healthz", &[]).refuses(503, "too many connections");
    for mut socket in [http, flight] {
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.read_to_end(&mut vec![]).unwrap();
    }
    assert_eq!(stage.curl("/healthz", &[]).text(), "ok\n");
}

#[test]
fn a_user_sees_only_their_own_queries_and_tables() {
    let stage = Stage::new();
    let own = format!("/v1/queries/{}", stage.query("select count(*) from salaries", "json").json()["id"]);
    let shown = stage.curl(&own, &[]).json();
    assert_eq!((&shown["state"], &shown["rows"], &shown["door"]), (&json!("complete"), &json!(1), &json!("http")));
    assert!(shown["trace"].as_array().unwrap().iter().any(|record| record["kind"] == "plan"));
    assert_eq!(stage.curl("/v1/queries", &ANA).json(), json!([]));
    for (method, path) in [("GET", &own), ("DELETE", &own), ("GET", &format!("{own}/timeline"))] {
        assert_eq!(stage.curl(path, &["--request", method, ANA[0], ANA[1]]).status, 404);
    }
    for sql in ["from salaries", "from 'salaries.parquet'", "copy people to 'out.csv'", "explain from staff"] {
        assert!(matches!(stage.post(json!({ "sql": sql }), &ANA).status, 400 | 403), "{sql}");
    }

    let through_view = format!("/v1/queries/{}", stage.post(json!({ "sql": "from staff" }), &ANA).json()["id"]);
    assert_eq!(stage.curl(&format!("{through_view}/timeline"), &ANA).status, 403);
    for path in [&through_view, "/v1/sources", "/v1/rules", "/metrics"] {
        let reply = stage.curl(path, &ANA);
        assert!(
            reply.status == 200 && !reply.text().contains("salaries") && !reply.text().contains("stalls"),
            "{path}"
        );
    }
    let arrow = stage.post(json!({ "sql": "from staff", "format": "arrow" }), &ANA);
    let bytes = String::from_utf8_lossy(&arrow.body);
    assert!(bytes.contains("open to all") && !bytes.contains("secret"));
}

#[test]
fn no_reply_holds_a_secret() {
    let stage = Stage::new();
    assert!(!stage.query("from dead", "json").error(502).to_string().contains("canary7"));
    let query = format!("/v1/queries/{}", stage.wait_for("from dead", "failed")["id"]);
    for path in ["/v1/queries", &query, &format!("{query}/timeline"), "/v1/sources"] {
        let reply = stage.curl(path, &[]);
        assert!(reply.text().contains("dead") && !reply.text().contains("canary7"), "{path}: {}", reply.text());
    }
    assert!(!stage.served.log().contains("canary7"));
}

#[test]
fn rules_are_reviewed_at_places_that_a_browser_understands() {
    let stage = Stage::new();
    let review = |text: &str, cursor: usize| {
        stage.curl("/v1/rules/review", &["--data-raw", &json!({ "text": text, "cursor": cursor }).to_string()]).json()
    };
    let found = review("# 😀\nwhen closed(peple) then replan", 12);
    assert_eq!(found["diagnostics"][0]["span"], json!({ "start": 17, "end": 22 }));
    assert_eq!(found["diagnostics"][0]["help"], "did you mean `people`?");
    assert_eq!(found["term"]["usage"], "closed(x)");
    assert!(review("when closed(", 999)["completions"].to_string().contains("people"));
    assert!(review("😀", 1)["formatted"].is_null());
    assert!(stage.curl("/v1/rules", &[]).json()[0]["text"].as_str().unwrap().contains("give_up(stalls)"));
}

#[test]
fn http_takes_only_tls_when_there_is_a_certificate() {
    let mut stage = Stage::secure();
    assert_eq!(stage.query("select 1 as n", "csv").text(), "n\n1\n");
    assert!(!stage.query(super::FAILS_LATE, "csv").is_whole);
    stage.certificates = None;
    assert_eq!(stage.curl("/healthz", &[]).status, 0);
}
