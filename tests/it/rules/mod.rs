//! The `tukwila rules` commands, and rule files in queries.

mod lsp;
mod random;
mod scenarios;

use crate::harness::Project;

const CATALOG: &str = "[tables.ups]\nurl = 'ups.csv'\nmirrors = ['copy.csv']\n";

#[test]
fn check_reports_every_mistake_of_every_file() {
    let project = Project::new();
    project.write("a.rules", "when timeot(ups, 1s) then replan\nwhen closed(ups) if card(ups) > 1s then replan\n");
    project.write("b.rules", "when closed(ups) than replan");
    let outcome = project.run(&["rules", "check", "a.rules", "none.rules", "b.rules"]);
    assert_eq!(outcome.status, 2);
    insta::assert_snapshot!(outcome.stderr);
}

#[test]
fn names_are_checked_only_against_a_catalog() {
    let project = Project::new();
    project.write("a.rules", "when error(usp) or closed(frag3) then activate(\"ups#2\"), retry(\"ups#1\")");
    assert_eq!(project.run(&["rules", "check", "a.rules"]).text(), "");
    project.write("c.toml", CATALOG);
    assert!(project.run(&["--strict", "rules", "check", "a.rules"]).error().contains("--strict does not apply"));
    for arguments in [
        &["rules", "check", "--catalog", "c.toml", "a.rules"][..],
        &["--catalog", "c.toml", "rules", "check", "a.rules"],
        &["--catalog", "c.toml", "--rules", "a.rules", "-c", "select 1"],
    ] {
        let outcome = project.run(arguments);
        assert_eq!((outcome.status, &*outcome.stdout), (2, ""));
        assert!(outcome.stderr.contains("did you mean `ups`?"), "{}", outcome.stderr);
        assert_eq!(outcome.stderr.matches("the catalog has no").count(), 1, "{}", outcome.stderr);
    }
}

#[test]
fn a_warning_fails_only_a_strict_check() {
    let project = Project::new();
    project.write("a.rules", "when closed(ups) if card(ups) < 0 then replan");
    let outcome = project.run(&["rules", "check", "a.rules"]);
    assert_eq!(outcome.status, 0);
    assert!(outcome.stderr.starts_with("warning: this rule can never fire"), "{}", outcome.stderr);
    assert_eq!(project.run(&["rules", "check", "--strict", "a.rules"]).status, 1);
}

#[test]
fn fmt_rewrites_only_sound_files_and_only_when_asked() {
    let (project, messy) = (Project::new(), "WHEN closed( a )  then replan # why");
    project.write("a.rules", messy).write("bad.rules", "WHEN closed( a )");
    assert_eq!(project.run(&["rules", "fmt", "--check", "a.rules"]).status, 1);
    assert_eq!(project.read("a.rules"), messy);
    assert_eq!(project.run(&["rules", "fmt", "bad.rules", "a.rules"]).status, 2);
    assert_eq!(project.read("a.rules"), "when closed(a) then replan  # why\n");
    assert_eq!(project.read("bad.rules"), "WHEN closed( a )");
    assert_eq!(project.run(&["rules", "fmt", "--check", "a.rules"]).status, 0);
}

#[test]
fn the_built_in_rules_are_sound_and_formatted() {
    let project = Project::new();
    project.write("all.rules", project.run(&["rules", "builtin"]).text());
    assert!(project.read("all.rules").contains("rule retry\n"));
    project.run(&["rules", "check", "--strict", "all.rules"]).text();
    project.run(&["rules", "fmt", "--check", "all.rules"]).text();
}

#[test]
fn the_rules_that_explain_prints_parse_back() {
    let project = Project::new();
    project.table("a.csv", "select value as id from range(100)").table("b.csv", "select value as id from range(9)");
    let plan =
        project.run(&["-c", "explain select * from 'a.csv' a join 'b.csv' b using (id) join 'b.csv' c using (id)"]);
    let rules: Vec<_> = plan.text().lines().filter_map(|line| Some(&line[line.find("when ")?..])).collect();
    assert_eq!(tukwila_rules::parse("plan", &rules.join("\n")).unwrap().len(), rules.len().max(1), "{}", plan.stdout);
}

#[test]
fn a_condition_without_a_value_is_false_and_the_trace_says_why() {
    let project = Project::new();
    project.write("a.csv", "id\n1\n").write(
        "a.rules",
        r#"rule zero when closed(scan s) if card(s) / 0 > 1 then fail("no")
           rule unknown when closed(scan s) if est_card(other) > 1 then fail("no")"#,
    );
    let outcome = project.query_with(&["--rules", "a.rules"], "select * from 'a.csv'");
    assert_eq!(outcome.rows(), ["1"]);
    let reasons = outcome.traced("skipped", "reason");
    assert!(reasons.contains(&"division by zero") && reasons.contains(&"est_card(other) is missing"), "{reasons:?}");
}

#[test]
fn the_name_of_a_view_stands_for_each_scan_of_its_tables() {
    let project = Project::with_catalog("tables.t.url = 't.csv'\nviews.inner = 'from t'\nviews.v = 'from \"inner\"'");
    project.write("t.csv", "n\n1\n2\n");
    project.write(
        "v.rules",
        r#"rule began when opened(v) then warn("a") rule ended when closed(v) if card(v) = 2 then warn("b")"#,
    );
    let fired = |sql| project.query_with(&["--rules", "v.rules"], sql).fired().join(" ");
    assert_eq!([fired("from v"), fired("from t")], ["began ended", ""]);
}
