//! `tukwila rules test`, and through it what rules make the engine do.

use std::path::Path;

use crate::harness::Project;

/// Runs a command on every file of a folder that has this extension.
fn run_on(folder: &str, extension: &str, command: &[&str]) {
    let files = Path::new(env!("CARGO_MANIFEST_DIR")).join(folder).read_dir().unwrap();
    let files: Vec<_> = files.map(|file| file.unwrap().path().display().to_string()).collect();
    let files = files.iter().map(String::as_str).filter(|file| file.ends_with(extension));
    let outcome = Project::new().run(&["rules"].iter().chain(command).copied().chain(files).collect::<Vec<_>>());
    assert_eq!(outcome.status, 0, "{}{}", outcome.stdout, outcome.stderr);
}

#[test]
fn the_examples_are_sound_and_do_what_their_scenarios_say() {
    run_on("examples/rules", ".rules", &["check", "--strict"]);
    run_on("examples/rules", ".rules", &["fmt", "--check"]);
    run_on("examples/rules", ".rules", &["test"]);
}

#[test]
fn the_engine_adapts_as_the_scenarios_say() {
    run_on("tests/scenarios", ".toml", &["test"]);
}

#[test]
fn a_failed_scenario_shows_its_timeline_and_a_diff() {
    let project = Project::new();
    project
        .write("a.rules", "rule slow when timeout(t, 1s) then warn(\"slow\")\nrule never when error(t) then retry(t)");
    project.write(
        "a.toml",
        r#"query = "select count(*) from t"
           settings = { adaptive = "off" }
           tables.t = { rows = 10, stalls = [{ after = 5, for = "2s" }] }
           expect = { fired = ["never"], outcome = "partial", rows = 2, within = "1s", timeline = ["row: 10", "slow fired"] }"#,
    );
    let outcome = project.run(&["rules", "test", "a.toml"]);
    assert_eq!(outcome.status, 1);
    insta::assert_snapshot!(outcome.stdout);
}

#[test]
fn a_bad_scenario_is_refused_with_its_place() {
    for (scenario, said) in [
        ("query = 'select 1'\n[tables.t]\nrow = 1", "line 3"),
        ("query = 'select 1'\ntables.t = { rows = 1, latency = '2 weeks' }", "an hour at most"),
        ("query = 'select 1'\ntables.t = { rows = 1, rate = 0 }", "line 2"),
        ("query = 'select 1'\ntables.t = { rows = 1, mirrors = [{ name = 't' }] }", "named t"),
        ("query = 'select 1'\ncatalog.tables.t = { url = 't.csv' }", "contacts no source"),
        ("query = 'select 1'\nrules = ['none.rules']", "none.rules"),
    ] {
        let outcome = Project::new().write("a.toml", scenario).run(&["rules", "test", "a.toml"]);
        assert!(outcome.status == 2 && outcome.stderr.contains(said), "{scenario}: {}", outcome.stderr);
    }
}
