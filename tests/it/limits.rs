//! Input past a stated limit is refused at once and in little memory, and input below it works.

use std::process::Command;

use crate::harness::library::{batches, cells};
use crate::harness::{PATIENCE, Project};

/// The message with which the binary refuses, while it may have 2 GiB, half of which the allocator reserves at once.
fn refusal(project: &Project, arguments: &[&str]) -> String {
    let script = format!("ulimit -d {}; exec timeout {} \"$@\"", 2 << 20, PATIENCE.as_secs());
    let mut shell = Command::new("sh");
    shell.args(["-c", &script, "sh", env!("CARGO_BIN_EXE_tukwila")]).args(arguments).current_dir(project.path(""));
    // Each thread's stack counts.
    let output = shell.env("TOKIO_WORKER_THREADS", "2").output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr).into_owned();
    assert!(matches!(output.status.code(), Some(1 | 2)) && message.len() < 4000, "{}: {message:.4000}", output.status);
    message
}

#[test]
fn what_people_write_is_refused_past_its_limit() {
    let views: String = (0..40).map(|n| format!("v{n} = 'from v{}'\n", n + 1)).collect();
    let keys = terms(13, ", ", |n| format!("n + {n}"));
    for (option, text, expected) in [
        ("-f", format!("select {}", nest("(", "1", ")", 100_000)), "nested too deeply"),
        ("-f", format!("select 1{}", " + 1".repeat(100_000)), "256 levels deep"),
        ("-f", format!("select '{}'", "x".repeat(2 << 20)), "longer than 1 MiB"),
        ("-f", format!("select 1 from range(1) t(n) group by cube ({keys})"), "4096 grouping sets"),
        ("-f", format!("select {}", nest("(1, true) not in (select 1, ", "true", ")", 20)), "too large"),
        ("--catalog", format!("[views]\n{views}"), "more than 32 levels"),
        ("--catalog", format!("x = {}", nest("[", "", "]", 100_000)), "recurs"),
        ("--catalog", "#\n".repeat(9 << 20), "16 MiB"),
        ("--rules", format!("when closed(query) if {} then replan", nest("(", "true", ")", 100_000)), "64"),
        ("--rules", "#\n".repeat(2 << 20), "2 MiB"),
    ] {
        let project = Project::new();
        let message = refusal(project.write("input", &text), &[option, "input", "-c", "select 1"]);
        assert!(message.contains(expected), "{text:.60}: {message}");
    }
}

#[test]
fn too_many_columns_are_refused() {
    let (project, columns) = (Project::new(), terms(10_001, ",", |n| format!("c{n}")));
    let message = refusal(project.write("t.csv", format!("{columns}\n{columns}\n")), &["-c", "from 't.csv'"]);
    assert!(message.contains("t.csv, line") && message.contains("more than 10000 columns"), "{message}");
}

#[test]
fn json_of_any_depth_is_read() {
    let project = Project::new();
    project.write("t.json", format!("{{\"id\": 7, \"deep\": {}}}", nest("[{\"a\":", "1", "}]", 100_000)));
    assert_eq!(project.query("select id, deep is null from 't.json'").rows(), ["7,false"]);
}

/// Makes a statement from a length.
type Shape = fn(usize) -> String;

fn nest(open: &str, core: &str, close: &str, n: usize) -> String {
    format!("{}{core}{}", open.repeat(n), close.repeat(n))
}

fn terms(n: usize, separator: &str, term: impl Fn(usize) -> String) -> String {
    (0..n).map(term).collect::<Vec<_>>().join(separator)
}

/// The test's runtime has threads with 2 MiB of stack.
#[test]
fn deep_and_long_sql_runs_below_the_limits_and_is_refused_above() {
    let session = Project::new().session(None);
    let shapes: [(Shape, usize, usize); 11] = [
        (|n| format!("select {}", nest("(", "1", ")", n)), 60, 100_000),
        (|n| format!("select {} from range(1) t(n)", nest("abs(", "n", ")", n)), 60, 100_000),
        (|n| nest("select * from (", "select 1", ")", n), 60, 10_000),
        (|n| format!("select {}", nest("(select ", "1", ")", n)), 6, 20),
        (|n| format!("select n{} from range(1) t(n)", "|n".repeat(n)), 240, 50_000),
        (|n| format!("select n{} from range(1) t(n)", "::int::text".repeat(n)), 120, 10_000),
        (|n| format!("select 1{}", " is distinct from null".repeat(n)), 100, 40_000),
        (|n| terms(n, " union ", |_| "select 1".into()), 100, 50_000),
        (|n| format!("select count(*) from {}", terms(n, ", ", |n| format!("range(1) t{n}"))), 60, 10_000),
        (
            |n| {
                format!(
                    "with t0 as (select 1 n), {} from t{n}",
                    terms(n, ",", |n| format!("t{} as (from t{n})", n + 1))
                )
            },
            50,
            1_000,
        ),
        (
            |n| {
                format!(
                    "with t0 as (select 1 n), {} select count(*) from t{n}",
                    terms(n, ",", |n| format!("t{} as (from t{n} union all from t{n})", n + 1))
                )
            },
            4,
            40,
        ),
    ];
    for (shape, runs, refused) in shapes {
        assert_eq!(cells(&batches(&session, &shape(runs)).unwrap()).len(), 1, "{}", shape(2));
        let error = batches(&session, &shape(refused)).unwrap_err().to_string();
        assert!(error.contains("deep") || error.contains("too large"), "{}: {error}", shape(2));
    }

    let count = |sql: String| cells(&batches(&session, &format!("select count(*) from {sql}")).unwrap());
    assert_eq!(count(format!("range(9) t(n) where {}", terms(300, " or ", |n| format!("n % 2000 = {n}")))), [["9"]]);
    assert_eq!(count(format!("range(9) t(n) where {}", terms(200, " and ", |n| format!("n + {n} > 0")))), [["8"]]);
    assert_eq!(count(format!("({})", terms(300, " union all ", |n| format!("select {n}")))), [["300"]]);
    assert!(batches(&session, &" ".repeat(1 << 21)).unwrap_err().to_string().contains("longer than 1 MiB"));
    for open in ["cast(", "case ", "not (", "array[", "interval ", "a("] {
        assert!(batches(&session, &format!("select {} from", open.repeat(50))).is_err());
    }
    assert!(batches(&session, &format!("select * from {}", "(".repeat(60))).is_err());
}
