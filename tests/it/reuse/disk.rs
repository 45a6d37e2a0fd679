//! `state_dir`: its files, their bounds, and what damage, crashes and other processes do to it.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use super::*;
use crate::harness::{FileServer, Outcome};

const KEPT: [&str; 2] = ["--set", "state_dir=state"];

fn shop(rows: usize) -> (FileServer, Project) {
    let web = FileServer::start();
    let catalog = format!("[tables.items]\nurl = '{}'", web.put("items.csv", items(rows)));
    (web, Project::with_catalog(&catalog))
}

fn files(project: &Project, folder: &str) -> Vec<PathBuf> {
    let all = fs::read_dir(project.path("state").join(folder)).into_iter().flatten();
    all.map(|file| file.unwrap().path()).sorted().collect()
}

fn is_served(outcome: &Outcome) -> bool {
    outcome.trace.iter().any(|record| record["kind"] == "reuse" && record["used"] == true)
}

#[test]
fn without_a_state_dir_nothing_is_written_and_only_a_script_remembers() {
    let (_web, project) = shop(10);
    let sql = "select sum(id) from items;";
    assert_eq!(project.query(sql).traced("reuse", "reason"), [""; 0]);
    assert!(is_served(&project.query(&sql.repeat(2))));
    assert!(!is_served(&project.query(&format!("set reuse = off; {sql} {sql}"))));
    assert_eq!(fs::read_dir(project.path("")).unwrap().count(), 1);
}

#[test]
fn results_outlast_the_process_are_private_and_can_be_listed_and_cleared() {
    let (_web, project) = shop(10);
    let sql = "select name, id % 2 = 0, [id], id / 4.0 from items order by id desc";
    let first = project.query_with(&KEPT, sql);
    let again = project.query_with(&KEPT, sql);
    assert!(is_served(&again) && again.text() == first.text());
    for path in ["saved-results", "table-notes"]
        .into_iter()
        .flat_map(|name| [files(&project, name), vec![project.path("state").join(name)]].concat())
    {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{}", path.display());
    }

    let list = || project.run(&["cache", "list", "--format", "csv", "--set", "state_dir=state"]);
    assert!(
        list().rows().len() == 2 && list().rows().iter().all(|row| row.starts_with("items,10,")),
        "{}",
        list().stdout
    );
    project.write("state/saved-results/mine.txt", "");
    assert!(project.run(&["--set", "state_dir=state", "cache", "clear"]).stderr.contains("removed 2 saved results"));
    assert!(list().rows().is_empty() && files(&project, "saved-results").len() == 1);
    assert!(project.run(&["cache", "list"]).error().contains("state_dir"));
    assert!(project.query_with(&["--set", "state_dir=tukwila.toml"], sql).error().contains("cannot use"));
}

#[test]
fn a_damaged_or_unknown_file_is_ignored_and_reported() {
    let (_web, project) = shop(1000);
    let sql = "select * from items where kind = 3";
    let right = project.query_with(&KEPT, sql).stdout;
    type Damage = fn(&mut Vec<u8>);
    let damages: [(Damage, &str); 5] = [
        (|bytes| bytes.truncate(bytes.len() - 9), "is damaged"),
        (|bytes| bytes.clear(), "is damaged"),
        (|bytes| bytes[200] ^= 1, "is damaged"),
        (|bytes| *bytes.iter_mut().nth_back(20).unwrap() ^= 1, "is damaged"),
        (|bytes| bytes["tukwila-state ".len()] = b'9', "unknown format 9"),
    ];
    for ((damage, report), folder) in damages.into_iter().cartesian_product(["saved-results", "table-notes"]) {
        for path in files(&project, folder) {
            let mut bytes = fs::read(&path).unwrap();
            damage(&mut bytes);
            fs::write(path, bytes).unwrap();
        }
        let outcome = project.query_with(&KEPT, sql);
        assert!(outcome.text() == right && outcome.stderr.contains(report), "{folder}, {report}: {}", outcome.stderr);
        let healed = project.query_with(&KEPT, sql);
        assert!(is_served(&healed) && healed.stderr.is_empty(), "{folder}, {report}: {}", healed.stderr);
    }
}

#[test]
fn several_processes_keep_it_within_its_size() {
    let (_web, project) = shop(2000);
    let arguments = [KEPT, ["--set", "state_size=50kB"]].concat();
    let start = |kind: usize| project.start(&arguments, &format!("select * from items where kind = {}", kind % 10));
    for round in (0..24).chunks(6).into_iter() {
        for outcome in round.map(start).collect_vec().into_iter().map(|running| running.finish()) {
            assert_eq!((outcome.rows().len(), outcome.stderr.as_str()), (200, ""));
        }
    }
    let sizes = files(&project, "saved-results").iter().map(|path| path.metadata().unwrap().len()).collect_vec();
    assert!((2..10).contains(&sizes.len()) && sizes.iter().sum::<u64>() <= 50_000, "{sizes:?}");
}

#[test]
fn a_process_that_is_killed_while_it_writes_leaves_nothing_that_is_used() {
    let (_web, project) = shop(2000);
    let sql = "select count(distinct name) from items";
    // The kernel kills it at the write that would pass this many blocks of a file.
    for blocks in [1, 8, 40] {
        let limited = format!("ulimit -c 0; ulimit -f {blocks}; exec \"$0\" --set state_dir=state -c '{sql}'");
        let mut shell = std::process::Command::new("sh");
        let killed = shell.args(["-c", &limited, env!("CARGO_BIN_EXE_tukwila")]).current_dir(project.path("")).output();
        assert_eq!(killed.unwrap().status.code(), None);
        let is_draft = |path: &PathBuf| path.to_string_lossy().contains("draft");
        assert!([files(&project, "saved-results"), files(&project, "table-notes")].concat().iter().any(is_draft));

        let next = project.query_with(&KEPT, "select count(distinct name), 1 from items");
        assert_eq!((next.rows(), next.stderr.as_str()), (vec!["2000,1"], ""));
        let left = files(&project, "saved-results").into_iter().filter(is_draft);
        assert!(left.into_iter().all(|draft| draft.metadata().unwrap().len() == 0));
        project.run(&["cache", "clear", "--set", "state_dir=state"]).text();
    }
}
