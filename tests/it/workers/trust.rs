//! Whom a worker serves, and with what.

use std::process::Command;

use super::{events, project, same_rows, spread};
use crate::harness::daemon::{program, stdout};
use crate::harness::served::PASSWORD;
use crate::harness::{Database, Project, Served, Worker, postgres};

const CATALOG: &str = "[tables.t]\nurl = '*.csv'";

fn with_shards(project: Project) -> Project {
    project.write("0.csv", "n\n1\n2\n").write("1.csv", "n\n3\n2\n");
    project
}

#[test]
fn a_stranger_is_refused() {
    let stranger = with_shards(Project::with_catalog(CATALOG).env("TUKWILA_PASSWORD", "canary7"));
    let workers = Worker::several(1, &stranger);
    let outcome = spread(&stranger, &workers, "select sum(n) from t");
    assert!(outcome.error().contains("refused: its TUKWILA_PASSWORD is not the coordinator's"), "{}", outcome.stderr);
    assert!(!format!("{outcome:?}{}", workers[0].stderr()).contains("canary7"));

    let outcome = spread(&Project::new(), &workers, "select 1");
    assert_eq!((outcome.status, outcome.stderr.contains("needs the workers' secret")), (2, true));
}

#[test]
fn a_worker_reads_only_what_its_own_catalog_names() {
    let project = with_shards(project(CATALOG));
    project.write("other.toml", "[tables.u]\nurl = '*.csv'");
    let outcome = spread(&project, &[Worker::start(&project, &["--catalog", "other.toml"])], "select sum(n) from t");
    assert_eq!(outcome.rows(), ["8"]);
    assert!(outcome.stderr.contains("the coordinator did the work of a worker: its catalog has no `t`"));
}

#[test]
fn a_worker_logs_in_with_its_own_secret() {
    let database = Database::with("create table t as select 1 as n; grant select on t to public");
    let catalog = format!("[sources.db]\nurl = '{}'", database.url_as("scram", "${SECRET}"));
    let (project, sql) = (project(&catalog).env("SECRET", postgres::PASSWORD), "select md5(n || '') from db.t");
    same_rows(&project, &Worker::several(1, &project), sql);

    let theirs = Project::with_catalog(&catalog).env("SECRET", "canary8");
    let outcome = spread(&project, &Worker::several(1, &theirs), sql);
    assert!(outcome.rows().len() == 1 && outcome.stderr.contains("password authentication failed"), "{outcome:?}");
    assert!(!format!("{outcome:?}").contains("canary"));
}

#[test]
fn workers_speak_tls_to_the_coordinator_and_to_each_other() {
    let project = with_shards(project(CATALOG));
    let made = |name: &str| rcgen::generate_simple_self_signed([name.to_owned()]).unwrap();
    let (own, other) = (made("localhost"), made("elsewhere.example"));
    project.write("own.crt", own.cert.pem()).write("own.key", own.signing_key.serialize_pem());
    project.write("other.crt", other.cert.pem());
    let tls = ["--tls-cert", "own.crt", "--tls-key", "own.key", "--workers-ca", "own.crt"];
    let [one, two] = [(); 2].map(|()| Worker::start(&project, &tls));
    let list = format!("https://localhost:{},https://localhost:{}", one.address.port(), two.address.port());
    let query = |authority| {
        let arguments = ["--workers", &list, "--workers-ca", authority, "--set", "distribute=always"];
        project.query_with(&arguments, "select n, count(*) from t group by 1")
    };
    let outcome = query("own.crt");
    assert_eq!((outcome.sorted_rows(), &*outcome.stderr), (vec!["1,1", "2,2", "3,1"], ""));
    assert_eq!(events(&outcome, "closed").len(), 2);
    let outcome = query("other.crt");
    assert!(outcome.stderr.contains("certificate") && events(&outcome, "opened").is_empty(), "{}", outcome.stderr);
}

#[test]
fn a_worker_does_not_listen_beyond_loopback_without_tls() {
    let outcome = project("").run(&["worker", "--listen", "0.0.0.0:0"]);
    assert_eq!((outcome.status, outcome.stderr.contains("give --tls-cert")), (2, true));
}

#[test]
fn a_server_spreads_the_queries_of_its_clients() {
    let project = with_shards(project(CATALOG));
    let workers = Worker::several(2, &project);
    let server = Served::start(&project, &["--workers", &Worker::list(&workers), "--set", "distribute=always"]);
    let mut curl = Command::new(program("curl"));
    curl.args(["--silent", "--noproxy", "*", "--oauth2-bearer", PASSWORD, "--json", "@-"]);
    curl.arg(format!("http://{}/v1/query", server.http));
    let said = stdout(&mut curl, r#"{"sql": "explain analyze select sum(n) from t"}"#);
    assert!(workers.iter().all(|worker| said.contains(&format!("worker {}", worker.address))), "{said}");
}
