//! Limits, slow and departed clients, reloads and the drain.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};

use super::{SHOP, assert_has, shop};
use crate::harness::daemon::stdout;
use crate::harness::{Database, Project, Served, wait_until};

const NAP: &str = "create view nap as select pg_sleep(90)::text as slept";

fn start(served: &Served, sql: &str) -> Child {
    served.psql("tukwila").0.args(["-c", sql]).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

#[test]
fn the_queue_is_bounded_and_a_timeout_counts_the_wait() {
    let sales = Database::with(SHOP);
    let project = shop(&sales, "");
    project.user("hasty", "x", &["--read", "orders", "--timeout", "1s"]);
    stdout(&mut Served::start(&project, &["--max-running", "1", "--max-queued", "1"]).psycopg("queue"), "");
}

#[test]
fn a_slow_client_holds_back_only_its_own_query() {
    let sales = Database::with(SHOP);
    let project = shop(&sales, "");
    stdout(&mut Served::start(&project, &["--max-running", "1", "--stall-timeout", "3s"]).psycopg("stalls"), "");
}

#[test]
fn an_idle_cursor_keeps_nobody_out_of_its_source() {
    let sales = Database::with(&format!("{SHOP}; create table many as select generate_series(1, 400000) as n"));
    let project = shop(&sales, "sources.sales.concurrency = 1");
    stdout(&mut Served::start(&project, &["--set", "timeout=2m"]).psycopg("lets_go"), "");
}

#[test]
fn a_cancel_or_a_departure_stops_the_work_at_the_source() {
    let sales = Database::with(&format!("{SHOP}; {NAP}"));
    let project = shop(&sales, "");
    let served = Served::start(&project, &["--max-connections", "1"]);
    for signal in ["INT", "KILL"] {
        let mut psql = start(&served, "from sales.nap");
        wait_until("the source works", || sales.running("slept") == 1);
        assert_has(&served.psql("tukwila").error("select 1"), "too many connections: the limit is 1");
        stdout(std::process::Command::new("sh").args(["-c", &format!("kill -s {signal} {}", psql.id())]), "");
        assert!(!psql.wait().unwrap().success());
        let start = std::time::Instant::now();
        wait_until("the source rests", || sales.running("slept") == 0);
        assert!(start.elapsed().as_secs() < 60, "it only ran to its end");
        wait_until("there is room", || served.psql("tukwila").attempt("select 1").1);
    }
    assert_eq!(served.events("query").iter().filter(|query| query["state"] == "cancelled").count(), 2);
}

#[test]
fn clients_share_the_connections_to_a_source() {
    let sales = Database::with(SHOP);
    let project = shop(&sales, "sources.sales.concurrency = 2");
    let served = Served::start(&project, &[]);
    let clients: Vec<_> = (0..12).map(|low| start(&served, &format!("select count(*) + {low} from orders"))).collect();
    for (low, client) in clients.into_iter().enumerate() {
        assert_eq!(client.wait_with_output().unwrap().stdout, format!("{}\n", 10 + low).as_bytes());
    }
    let backends = || {
        sales.rows("select pid from pg_stat_activity where datname = current_database() and pid <> pg_backend_pid() and backend_type = 'client backend' order by 1")
    };
    let before = backends();
    assert!((1..=2).contains(&before.len()), "{before:?}");
    assert!(served.reload());
    served.psql("tukwila").run("from orders");
    assert_eq!(backends(), before);
}

#[test]
fn open_connections_follow_a_reload() {
    let project = Project::with_catalog("views.v = 'select 1'");
    project.user("ana", "x", &["--read", "v"]);
    let served = Served::start(&project, &[]);
    let mut python = served.psycopg("lasts").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    for step in BufReader::new(python.stdout.take().unwrap()).lines().map(Result::unwrap) {
        project.write("tukwila.toml", if step == "break" { "views.v = 'selec 3'" } else { "views.v = 'select 2'" });
        match step.as_str() {
            "revoke" => drop(project.run(&["users", "revoke", "ana", "v"])),
            "remove" => drop(project.run(&["users", "remove", "ana"])),
            _ => {}
        }
        assert_eq!(served.reload(), step != "break");
        writeln!(python.stdin.as_ref().unwrap()).unwrap();
    }
    assert!(python.wait().unwrap().success());
}

#[test]
fn a_drain_lets_queries_end_and_then_stops_the_rest() {
    let sales = Database::with(&format!("{SHOP}; {NAP}; create view doze as select pg_sleep(2)::text as dozed"));
    let project = shop(&sales, "");
    let served = Served::start(&project, &["--drain-timeout", "6s"]);
    let long = start(&served, "from sales.nap");
    wait_until("the source works", || sales.running("slept") == 1);
    let short = start(&served, "select 'woke' || dozed from sales.doze");
    wait_until("the source works", || sales.running("dozed") == 1);
    served.signal("TERM");
    wait_until("it drains", || !served.events("draining").is_empty());
    served.psql("tukwila").error("select 1");
    assert_eq!(short.wait_with_output().unwrap().stdout, b"woke\n");
    assert_has(&String::from_utf8(long.wait_with_output().unwrap().stderr).unwrap(), "the server is shutting down");
    assert_eq!(served.finish().status, 0);
    wait_until("the source rests", || sales.running("slept") == 0);
}
