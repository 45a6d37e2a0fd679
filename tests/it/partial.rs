//! Answers that are not the whole truth: `give_up`, fallbacks, and the settings that forbid them.

use crate::harness::{FileServer, Outcome, Project, Proxy};

/// `far` has the ids from 0 to 99,999 behind a proxy, and `near` has 1, 2 and 99,999.
struct Scene {
    project: Project,
    proxy: Proxy,
    _server: FileServer,
}

fn scene(about_far: &str) -> Scene {
    let server = FileServer::start();
    server.put("far.csv", "id\n".to_owned() + &(0..100_000).map(|id| format!("{id}\n")).collect::<String>());
    let proxy = Proxy::to(server.address());
    let project = Project::with_catalog(&format!(
        "[tables.near]\nurl = 'near.csv'\n[tables.far]\nurl = 'http://{}/far.csv'\n{about_far}",
        proxy.address
    ));
    project.write("near.csv", "id\n1\n2\n99999\n");
    project.write("r.rules", "rule late when timeout(far, 300ms) then give_up(far)");
    Scene { project, proxy, _server: server }
}

/// Enough to describe `far`, and about half of it.
const MIDWAY: usize = 300_000;

impl Scene {
    fn giving_up(&self, arguments: &[&str], sql: &str) -> Outcome {
        self.project.query_with(&[&["--rules", "r.rules"], arguments].concat(), sql)
    }
}

#[track_caller]
fn labelled<'o>(outcome: &'o Outcome, label: &str) -> Vec<&'o str> {
    assert!(outcome.status == 3 && outcome.stderr.contains(label), "status {}: {}", outcome.status, outcome.stderr);
    outcome.stdout.lines().skip(1).collect()
}

fn stalling() -> Scene {
    let scene = scene("");
    scene.proxy.hang_after(MIDWAY);
    scene
}

#[test]
fn the_label_says_what_giving_up_may_have_done() {
    let outcome = stalling().giving_up(&[], "select id from near join far using (id) order by id");
    assert_eq!(labelled(&outcome, "rows missing: the rule late gave up far"), ["1", "2"]);
    let outcome = stalling().giving_up(&[], "select count(*) < 100000 from far");
    assert_eq!(labelled(&outcome, "values may be wrong: the rule late gave up far"), ["true"]);
}

#[test]
fn giving_up_never_invents_rows() {
    for sql in [
        "select id from near where id not in (select id from far)",
        "select id from near where not exists (select 1 from far where far.id = near.id)",
        "select id from near except select id from far",
        "select near.id from near left join far on near.id = far.id where far.id is null",
    ] {
        let outcome = stalling().giving_up(&[], sql);
        assert!(outcome.error().contains("gave up far") && !outcome.stdout.contains("99999"), "{sql}: {outcome:?}");
    }
}

#[test]
fn a_table_given_up_before_it_is_described_needs_declared_columns() {
    let sql = "select id from near union all select id from far order by id";
    let [declared, undeclared] = ["columns = { id = 'bigint' }", ""].map(scene);
    declared.proxy.hang_after(0);
    undeclared.proxy.hang_after(0);
    assert_eq!(labelled(&declared.giving_up(&[], sql), "rows missing"), ["1", "2", "99999"]);
    assert!(undeclared.giving_up(&[], sql).error().contains("declare them in `columns`"));
}

#[test]
fn strict_and_the_partial_setting_make_it_a_failure() {
    for arguments in [&["--strict"][..], &["--set", "partial=error"]] {
        assert!(stalling().giving_up(arguments, "select count(*) from far").error().contains("gave up far"));
    }
    let scene = stalling();
    assert!(scene.giving_up(&[], "copy (select * from far) to 'out.csv'").error().contains("gave up far"));
    assert!(!scene.project.path("out.csv").exists());
}

#[test]
fn a_rule_that_has_nothing_to_give_up_leaves_the_result_whole() {
    assert_eq!(scene("").giving_up(&["--strict"], "select count(*) from near").rows(), ["3"]);
}

#[test]
fn the_timeout_setting_ends_the_query() {
    let outcome = stalling().project.query_with(&["--set", "timeout=300ms"], "select count(*) from far");
    assert!(outcome.error().contains("timeout of 300ms"), "{}", outcome.stderr);
}

const FALLBACK: &str = "fallback = { table = 'near', after = '500ms' }";

#[test]
fn a_fallback_stands_in_whole_for_a_table_that_is_down() {
    let faults: [fn(&Proxy) -> &Proxy; 3] =
        [|proxy| proxy.die_after(0), |proxy| proxy.hang_after(0), |proxy| proxy.hang_after(MIDWAY)];
    for fault in faults {
        let scene = scene(FALLBACK);
        fault(&scene.proxy);
        assert_eq!(labelled(&scene.project.query("select count(*) from far"), "near stands in for far"), ["3"]);
    }
}

#[test]
fn a_fallback_is_not_touched_while_its_table_is_up() {
    let scene = scene("fallback = 'near'");
    scene.proxy.cut_after(MIDWAY);
    std::fs::remove_file(scene.project.path("near.csv")).unwrap();
    assert_eq!(scene.project.query("select count(*) from far").rows(), ["100000"]);
}

#[test]
fn a_fallback_is_never_mixed_with_rows_that_have_gone_out_and_can_be_forbidden() {
    let dying = scene("fallback = 'near'");
    dying.proxy.die_after(MIDWAY);
    let outcome = dying.project.query("select id from far");
    assert!(outcome.error().contains("far") && !outcome.stdout.contains("99999"));

    let hanging = scene(FALLBACK);
    hanging.proxy.hang_after(0);
    assert!(
        hanging
            .project
            .query_with(&["--set", "partial=error"], "select * from far")
            .error()
            .contains("near stands in for far")
    );
}

#[test]
fn a_fallback_that_has_the_rows_that_have_gone_out_takes_over() {
    let scene = scene("fallback = 'near'");
    scene
        .project
        .write("near.csv", "id\n".to_owned() + &(0..90_000).rev().map(|id| format!("{id}\n")).collect::<String>());
    scene.proxy.die_after(MIDWAY);
    let outcome = scene.project.query("select id from far");
    let mut rows: Vec<u32> =
        labelled(&outcome, "near stands in for far").iter().map(|id| id.parse().unwrap()).collect();
    assert_eq!(rows[0], 0, "the first rows came from the table itself");
    rows.sort_unstable();
    assert!(rows.into_iter().eq(0..90_000));
}
