//! Workers that die or hang, and sources that fail or change under them.

use itertools::Itertools;

use super::{askers, events, numbers, project, spread, start};
use crate::harness::project::Running;
use crate::harness::{Database, FileServer, Project, Proxy, Worker, data, wait_until};

const ROWS: usize = 60_000;
const SHARDS: usize = 6;

/// Three workers, of which the first reaches the files by a link that hangs part of the way through them.
struct Scene {
    project: Project,
    workers: Vec<Worker>,
    link: Proxy,
    _kept: (FileServer, Project),
}

impl Scene {
    fn new() -> Self {
        let web = FileServer::start();
        for n in 0..SHARDS {
            web.put(&format!("/{n}.csv"), data::file(".csv", &numbers(n * ROWS / SHARDS, ROWS / SHARDS)));
        }
        let catalog =
            |at| format!("[tables.t]\nurl = {:?}", (0..SHARDS).map(|n| format!("http://{at}/{n}.csv")).collect_vec());
        let link = Proxy::to(web.address());
        link.hang_after(300_000);
        let (project, theirs) = (project(&catalog(web.address())), Project::with_catalog(&catalog(link.address)));
        let workers = [&theirs, &project, &project].map(|project| Worker::start(project, &[])).into();
        Self { project, workers, link, _kept: (web, theirs) }
    }

    /// Starts a query, and waits until the first worker is stuck in the middle of it.
    fn start(&self, sql: &str) -> Running {
        let running = start(&self.project, &self.workers, sql);
        wait_until("the link hangs", || self.link.faults() > 0);
        running
    }
}

#[test]
fn the_work_of_a_killed_worker_runs_on_the_others() {
    let (scene, sql) = (Scene::new(), "select x.s, count(*), sum(y.f) from t x join t y using (id) group by 1");
    let running = scene.start(sql);
    scene.workers[0].signal("KILL");
    let (outcome, lost) = (running.finish(), scene.workers[0].address.to_string());
    assert_eq!(outcome.sorted_rows(), scene.project.query(sql).sorted_rows());
    assert!(events(&outcome, "error").contains(&lost), "{:?}", events(&outcome, "error"));
    assert!(outcome.stderr.contains(&format!("the worker {lost} was left out")), "{}", outcome.stderr);
    assert!(!outcome.stderr.contains("the coordinator did"), "{}", outcome.stderr);
}

#[test]
fn rows_that_have_gone_out_do_not_come_twice() {
    let scene = Scene::new();
    let running = scene.start("select id, s from t");
    wait_until("rows go out", || running.stdout().lines().count() > 1000);
    scene.workers[0].signal("TERM");
    let outcome = running.finish();
    let ids = outcome.rows().into_iter().map(|row| row.split(',').next().unwrap().parse::<usize>().unwrap());
    assert!(ids.sorted().eq(0..ROWS));
}

#[test]
fn rows_that_cannot_come_again_are_an_error() {
    let scene = Scene::new();
    let running = scene.start("select id, random() from t");
    wait_until("rows go out", || running.stdout().lines().count() > 1000);
    scene.workers[0].signal("KILL");
    assert!(running.finish().error().contains("did not all come again"));
}

#[test]
fn a_hung_worker_raises_timeout() {
    let scene = Scene::new();
    let running = scene.start("select count(*), sum(id) from t");
    scene.workers[0].signal("STOP");
    let outcome = running.finish();
    assert_eq!(outcome.rows(), ["60000,1799970000"]);
    assert_eq!(events(&outcome, "timeout"), [scene.workers[0].address.to_string()]);
}

#[test]
fn with_no_worker_left_the_coordinator_does_the_work() {
    let (scene, sql) = (Scene::new(), "select count(*), sum(id) from t");
    let running = scene.start(sql);
    scene.workers.iter().for_each(|worker| worker.signal("KILL"));
    assert_eq!(running.finish().rows(), ["60000,1799970000"]);
    let outcome = spread(&scene.project, &scene.workers, sql);
    assert_eq!((outcome.rows(), outcome.stderr.matches("was left out").count()), (vec!["60000,1799970000"], 3));
}

#[test]
fn a_result_that_is_lost_with_its_worker_is_made_again() {
    let (web, rows) = (FileServer::start(), data::parquet(&data::batch(&numbers(0, 3000)), 500));
    let (gate, url) = (Proxy::to(web.address()), web.put("/late.csv", "n\n".to_owned() + &"1\n".repeat(100_000)));
    let project = project("[tables.t]\nurl = 't.parquet'");
    project.write("t.parquet", rows);
    let workers = Worker::several(2, &project);
    // The subquery holds the last fragment up until the shared result is complete.
    gate.bandwidth(50_000);
    let late = url.replace(&web.address().to_string(), &gate.address.to_string());
    let sql = format!(
        "with w as (select id, max(s) as s from t group by 1) \
         select count(*) from w x join w y on x.id = y.id and x.s || y.s <> (select sum(n) || '' from '{late}')"
    );
    let running = start(&project, &workers, &sql);
    wait_until("the shared result is complete", || running.trace().contains(r#""event":"closed","target":"worker"#));
    workers[0].signal("KILL");
    gate.bandwidth(50_000_000);
    assert_eq!(running.finish().rows(), ["3000"]);
}

#[test]
fn a_worker_fails_over_to_a_mirror_by_the_rules_of_the_query() {
    let (web, mirror) = (FileServer::start(), FileServer::start());
    let file = data::parquet(&data::batch(&numbers(0, 3000)), 500);
    let (url, mirrored) = (web.put("/t.parquet", file.clone()), mirror.put("/t.parquet", file));
    let catalog = |url: &str| format!("[tables.t]\nurl = '{url}'\nmirrors = ['{mirrored}']");
    let link = Proxy::to(web.address());
    link.die_after(0);
    let (project, theirs) = (project(&catalog(&url)), Project::with_catalog(&catalog(&link.url("/t.parquet"))));
    let workers = Worker::several(2, &theirs);
    let rules = "set adaptive = off; create rule at_once when error(mirror m) then activate(next(collector_of(m)))";
    let outcome = spread(&project, &workers, &format!("{rules}; select sum(id) from t"));
    assert_eq!((outcome.rows(), &*outcome.stderr), (vec!["4498500"], ""));
    assert!(outcome.fired().contains(&"at_once") && outcome.traced("event", "event").contains(&"error"));
}

#[test]
fn a_worker_never_reads_another_version_of_a_file() {
    let (web, stale) = (FileServer::start(), FileServer::start());
    let catalog = |web: &FileServer| format!("[tables.t]\nurl = {:?}", ["/0.csv", "/1.csv"].map(|path| web.url(path)));
    for path in ["/0.csv", "/1.csv"] {
        web.put(path, "n\n1\n");
        stale.put(path, "n\n7\n");
    }
    let local = "\n[tables.here]\nurl = 'here/*.csv'";
    let (project, theirs) = (project(&(catalog(&web) + local)), Project::with_catalog(&(catalog(&stale) + local)));
    project.write("here/0.csv", "n\n1\n").write("here/1.csv", "n\n1\n");
    theirs.write("here/0.csv", "n\n70\n").write("here/1.csv", "n\n70\n");
    let workers = Worker::several(2, &theirs);
    for (table, cause) in [("t", "is not the version"), ("here", "another length or date")] {
        let outcome = spread(&project, &workers, &format!("select sum(n) from {table}"));
        assert_eq!(outcome.rows(), ["2"]);
        assert!(outcome.stderr.contains(cause), "{}", outcome.stderr);
    }
}

#[test]
fn a_late_value_on_a_worker_widens_its_column() {
    let project = project("[tables.t]\nurl = '*.csv'");
    project.write("0.csv", "n\n1\n").write("1.csv", "n\n0.5\n");
    let outcome = spread(&project, &Worker::several(2, &project), "select sum(n) from t");
    assert_eq!((outcome.rows(), &*outcome.stderr, events(&outcome, "closed").len()), (vec!["1.5"], "", 2));
}

#[test]
fn workers_let_go_of_a_database_when_the_coordinator_is_gone() {
    let database = Database::with("create table t as select n, md5(n::text) as s from generate_series(1, 100000) n");
    let link = Proxy::to(database.address());
    link.bandwidth(100_000);
    let project = project(&format!("[sources.db]\nurl = '{}'", database.url_at(link.address)));
    let workers = Worker::several(2, &project);
    let running = start(&project, &workers, "select count(distinct md5(s)) from db.t");
    let count = "select count(*) from pg_stat_activity where datname = current_database() and pid <> pg_backend_pid()";
    wait_until("both workers read", || database.execute(&format!("{count} and query like '%ctid%'")) == "2");
    running.signal("KILL");
    link.bandwidth(100_000_000);
    wait_until("their connections are closed", || database.execute(count) == "0");
    assert_eq!(askers(&spread(&project, &workers, "select count(distinct md5(s)) from db.t")), 2);
}
