//! Where statements come from, the options, and how a run ends.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use super::{assert_cancelled, assert_says, is_sleeping, slow_database};
use crate::harness::{FileServer, Project, Proxy, data, wait_until};

#[test]
fn commands_and_files_run_in_the_order_given() {
    let project = Project::new();
    project.write("b.sql", "-- a comment; not a statement\nselect ';' as b;\nselect\n  3 as c");
    let outcome =
        project.run(&["--format", "csv", "-c", "-- first\nselect 1 as a", "-f", "b.sql", "-c", "select 4 as d;"]);
    assert_eq!((outcome.text(), &*outcome.stderr), ("a\n1\nb\n;\nc\n3\nd\n4\n", ""));
}

#[test]
fn a_script_stops_at_its_first_error_and_names_the_line() {
    let outcome = Project::new().pipe("select 1 as a;\n\nselect nope;\nselect 3 as c;", &["--format", "csv"]);
    assert_eq!((outcome.status, &*outcome.stdout), (1, "a\n1\n"));
    assert_says(&outcome.stderr, &["nope", "line 3 of standard input"]);
}

#[test]
fn a_statement_runs_before_standard_input_ends() {
    let project = Project::new();
    let mut child =
        project.command().args(["--format", "ndjson"]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    writeln!(child.stdin.as_ref().unwrap(), "select 7 as n;").unwrap();
    let line = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    assert_eq!((&*line, child.wait().unwrap().code()), (r#"{"n":7}"#, Some(0)));
}

#[test]
fn scripts_take_backslash_commands() {
    let project = Project::new();
    project.write("inner.sql", "select 'a\n\\q\n' as s;").write("loop.sql", r"\i loop.sql");
    let outcome = project.pipe("\\format csv\n\\o out.csv\n\\i inner.sql\n\\o\nselect 1 as n;\n\\q\nselect 2;", &[]);
    assert_eq!((outcome.text(), &*project.read("out.csv")), ("n\n1\n", "s\n\"a\n\\q\n\"\n"));
    assert_says(project.run(&["-f", "loop.sql"]).error(), &["16 deep", "line 1 of loop.sql"]);
}

#[test]
fn a_parameter_takes_the_type_of_its_place_and_stays_a_value() {
    let project = Project::new();
    project.write("t.csv", "day,n,note\n2024-01-09,9,x\n2024-01-10,10,' or ''='\n");
    let sql = "select n from 't.csv' where day > $day and n > $n and note = $note";
    let arguments = ["--param", "day=2024-01-01", "--param", "n=2", "--param", "note=' or ''='"];
    assert_eq!(project.query_with(&arguments, sql).rows(), ["10"]);
}

#[test]
fn the_trace_is_a_line_of_json_for_each_step() {
    let server = FileServer::start();
    let outcome = Project::new().query(&format!("select * from '{}'", server.put("t.csv", "n\n1\n")));
    assert!(outcome.trace.iter().all(|record| record["at_ms"].is_number()));
    assert_eq!(outcome.traced("plan", "reason"), [""]);
    assert!(outcome.traced("event", "target").contains(&"query"));
    assert_says(outcome.requests()[0], &["t.csv"]);
}

#[test]
fn a_warning_is_an_error_only_when_strict() {
    let project = Project::new();
    project.write("w.rules", r#"when opened(query) then warn("mind the gap")"#);
    let outcome = project.query_with(&["--rules", "w.rules"], "select 1");
    assert_eq!(outcome.rows(), ["1"]);
    assert_says(&outcome.stderr, &["warning: mind the gap"]);
    let outcome = project.query_with(&["--rules", "w.rules", "--strict"], "select 1");
    assert_eq!(outcome.status, 1);
    assert_says(&outcome.stderr, &["error: mind the gap"]);
}

/// A table `t` that sends its first rows and then nothing.
fn stalling_table() -> (FileServer, Proxy, Project) {
    let server = FileServer::start();
    server.put("t.csv", data::file("t.csv", "select value as n from generate_series(1, 50000)"));
    server.quirks().ignore_range = true;
    let proxy = Proxy::to(server.address());
    proxy.hang_after(100_000);
    let project = Project::with_catalog(&format!("tables.t.url = '{}'", proxy.url("t.csv")));
    (server, proxy, project)
}

#[test]
fn rows_are_printed_while_the_source_stalls() {
    let (_server, _proxy, project) = stalling_table();
    let running = project.start(&[], "select n from t where n = 5");
    wait_until("the row is printed", || running.stdout() == "n\n5\n");
    running.interrupt();
    assert_eq!(running.finish().status, 130);
}

#[test]
fn a_partial_result_has_status_3_or_fails_when_strict() {
    let (_server, proxy, project) = stalling_table();
    project.write("g.rules", "when threshold(t, 1) then give_up(t)");
    let outcome = project.query_with(&["--rules", "g.rules"], "select count(*) from t");
    assert_eq!(outcome.status, 3, "{}", outcome.stderr);
    assert_says(&outcome.stderr, &["values may be wrong"]);
    proxy.heal();
    proxy.hang_after(100_000);
    let outcome = project.query_with(&["--rules", "g.rules", "--strict"], "select count(*) from t");
    assert_eq!((outcome.status, &*outcome.stdout), (1, ""));
}

#[test]
fn a_signal_cancels_the_statement_at_its_source() {
    for (signal, status) in [("INT", 130), ("TERM", 143)] {
        let (database, project) = slow_database();
        let running = project.start(&[], "select * from db.slow");
        wait_until("the database is at work", || is_sleeping(&database));
        running.signal(signal);
        assert_eq!(running.finish().status, status);
        assert_cancelled(&database);
    }
}

#[test]
fn a_reader_that_leaves_ends_the_query_quietly() {
    let project = Project::new();
    let endless = ["--format", "csv", "-c", "select * from generate_series(1, 1000000000000)"];
    let mut child = project.command().args(endless).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    assert_eq!(BufReader::new(child.stdout.take().unwrap()).lines().nth(1).unwrap().unwrap(), "1");
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), &*output.stderr), (Some(0), &b""[..]));
}

#[test]
fn the_binary_documents_itself() {
    let project = Project::new();
    assert_eq!(project.run(&["--version"]).text(), concat!("tukwila ", env!("CARGO_PKG_VERSION"), "\n"));
    assert_says(project.run(&["man"]).text(), &[".TH tukwila 1", r"memory\-limit"]);
    for shell in ["bash", "zsh", "fish"] {
        assert_says(project.run(&["completions", shell]).text(), &["memory-limit", "demo"]);
    }
}
