//! What is learned of sizes and mirrors, and where `EXPLAIN` says that estimates come from.

use super::*;
use crate::harness::{FileServer, Proxy};

const VIEWS: &str = "create view few as select n as id, n % 3 as kind, null::text as note from generate_series(1, 30) n; \
                     create view many as select n as id, n % 30 + 1 as few from generate_series(1, 900) n";

#[track_caller]
fn explains(session: &Session, sql: &str, line: &str) {
    let plan = run(session, &format!("explain {sql}")).rows.join("\n");
    assert!(plan.contains(line), "{line} is not in\n{plan}");
}

#[test]
fn observed_sizes_take_the_place_of_guesses_and_spare_replans() {
    let sales = Database::with(VIEWS);
    let catalog = format!(
        "[sources.a]\nurl = '{0}'\n[sources.b]\nurl = '{0}'\n[sources.c]\nurl = '{0}'\n\
         [tables.hinted]\nsource = 'a'\ntable = 'few'\nrows = 7",
        sales.url()
    );
    let session = Project::with_catalog(&catalog).session(None);
    explains(&session, "from hinted", "hinted: ~7 rows, from the catalog");
    explains(&session, "from a.few where kind = 1", "a.few: ~100000 rows, a guess");

    let sql = "select count(*), max(m.id) from a.few f join b.many m on m.few = f.id join c.many n on n.id = m.id where f.kind = 1";
    let runs = [(); 3].map(|()| run(&session, sql));
    assert!(runs.iter().all(|ran| ran.rows == ["300,900"]));
    let plans = runs.map(|ran| ran.plans().len());
    assert!(plans[0] >= plans[1] && plans[1] >= plans[2], "{plans:?}");

    run(&session, "from a.few where kind = 1");
    explains(&session, "from a.few where kind = 1", "a.few where kind = 1: ~10 rows, observed in an earlier query");
    run(&session, "from a.few");
    explains(&session, "from a.few", "a.few: ~30 rows, observed ");
}

#[test]
fn analyze_collects_statistics_that_outlast_the_process() {
    let sales = Database::with(VIEWS);
    let project = Project::with_catalog(&format!(
        "[sources.a]\nurl = '{}'\n[views]\nboth_ = 'select id from a.few union all select id from a.many'",
        sales.url()
    ));
    let query = |sql| project.query_with(&["--set", "state_dir=state"], sql);
    let expected = ["a.few,id,30,30,0,1,30", "a.few,kind,30,3,0,0,2", "a.few,note,30,0,30,\"\",\"\""];
    assert_eq!(query("analyze a.few").rows(), expected);
    let plan = query("explain select * from a.few where kind = 1").stdout;
    assert!(plan.contains("~30 rows, from ANALYZE") && plan.contains("~10 rows, from the statistics"), "{plan}");
    assert_eq!(query("analyze both_").rows().len(), 5);
    assert!(query("analyze select 1").error().contains("needs a table"));
}

#[test]
fn a_copy_that_was_silent_is_not_waited_for_next_time() {
    let web = FileServer::start();
    let (mirror, silent) = (web.put("items.csv", items(10)), Proxy::to(web.address()));
    silent.hang_after(0);
    let catalog = format!("[tables.items]\nurl = '{}'\nmirrors = ['{mirror}']", silent.url("items.csv"));
    let session = Project::with_catalog(&catalog).session(None);
    // With this, only what has been learned can bring in the mirror.
    let never = ["hedge", "leave_silent", "drop_silent"]
        .map(|rule| format!("rule {rule} when elapsed(query, 1h) then warn(\"late\")"));
    assert_eq!(run(&session, "select count(*) from items").rows, ["10"]);
    session.add_rules("patient", &never.join("\n")).unwrap();
    assert_eq!(run(&session, "select count(*) from items").rows, ["10"]);
}
