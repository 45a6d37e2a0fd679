//! A memory limit changes how long a query takes, never its rows, and leaves nothing on disk.

use std::fs;

use crate::harness::{Outcome, Project};

const LIMIT: [&str; 2] = ["--memory-limit", "2MiB"];
const JOIN: &str = "select count(*), max(a.note || b.note) from 't.parquet' a join 't.parquet' b on a.id = b.other";

/// A table of 6 MB, and an empty directory to spill to.
fn project() -> Project {
    let project = Project::new();
    let rows = "select value as id, 99999 - value as other, 'a note on row ' || value as note from range(100000)";
    fs::create_dir(project.table("t.parquet", rows).path("spill")).unwrap();
    let spill = project.path("spill");
    project.env("TMPDIR", spill.to_str().unwrap())
}

fn left_behind(project: &Project) -> usize {
    fs::read_dir(project.path("spill")).unwrap().count()
}

fn overflowed(outcome: &Outcome) -> bool {
    outcome.traced("event", "event").iter().any(|event| event.contains("out_of_memory"))
}

#[test]
fn a_join_larger_than_memory_spills_and_leaves_no_file() {
    let project = project();
    let outcome = project.query_with(&LIMIT, JOIN);
    assert_eq!(outcome.rows(), ["100000,a note on row 9a note on row 99990"]);
    assert!(overflowed(&outcome));
    assert_eq!(left_behind(&project), 0);
}

#[test]
fn a_rule_can_give_a_join_less_memory() {
    let project = project();
    project.write("small.rules", "when opened(join j) then set_memory(j, 1MiB)");
    let (roomy, tight) = (project.query(JOIN), project.query_with(&["--rules", "small.rules"], JOIN));
    assert_eq!(roomy.rows(), tight.rows());
    assert!(!overflowed(&roomy) && overflowed(&tight));
}

#[test]
fn aggregates_and_sorts_spill_above_a_join() {
    let project = project();
    let sql = "select a.id from 't.parquet' a left join 't.parquet' b on a.id = b.other * 2 \
               group by a.id, repeat(a.note || '!', 12) order by repeat(a.note || '!', 12)";
    let mut ids: Vec<_> = (0..100_000).map(|id| id.to_string()).collect();
    ids.sort();
    assert!(project.query_with(&LIMIT, sql).rows() == ids);
    assert_eq!(left_behind(&project), 0);
}

#[test]
fn a_query_that_fails_after_spilling_leaves_no_file() {
    let project = project();
    let outcome = project.query_with(&LIMIT, &JOIN.replace("count(*)", "sum(1 / (a.id - b.id + 1))"));
    assert!(outcome.error().contains("ivide by zero") && overflowed(&outcome), "{}", outcome.error());
    assert_eq!(left_behind(&project), 0);
}

#[test]
fn a_directory_that_cannot_be_written_is_named() {
    let project = project();
    fs::remove_dir(project.path("spill")).unwrap();
    assert_eq!(project.query(JOIN).rows().len(), 1);
    let outcome = project.query_with(&LIMIT, JOIN);
    assert!(outcome.error().contains(&format!("cannot spill to {}", project.path("spill").display())));
}

/// Spill files have no name even while they are in use, so no way of ending the process can leave one.
#[cfg(target_os = "linux")]
#[test]
fn a_killed_query_leaves_no_file() {
    let project = project();
    let endless = "select max(a.note || b.note) from 't.parquet' a, 't.parquet' b";
    let mut child = project.command().args(LIMIT).args(["-c", endless]).spawn().unwrap();
    crate::harness::wait_until("it spills", || {
        let mut open = fs::read_dir(format!("/proc/{}/fd", child.id())).unwrap().flatten();
        open.any(|file| fs::read_link(file.path()).is_ok_and(|path| path.starts_with(project.path("spill"))))
    });
    let while_running = left_behind(&project);
    child.kill().unwrap();
    child.wait().unwrap();
    assert_eq!((while_running, left_behind(&project)), (0, 0));
}

#[test]
fn distinct_values_spill_with_no_group_by() {
    let sql = "select count(distinct repeat(note, 12)), sum(distinct id / 2) filter (where id < 10), count(*), avg(distinct other % 2)
               from 't.parquet'";
    assert_eq!(project().query_with(&LIMIT, sql).rows(), ["100000,10,100000,0.5"]);
}

#[test]
fn a_window_holds_one_partition_at_a_time_and_that_counts() {
    let sql = |by| {
        format!(
            "select max(n), max(long) > '' from (select long, cume_dist() over (partition by {by} order by id) n
             from (select id, repeat(note, 12) long from 't.parquet'))"
        )
    };
    let project = project();
    assert_eq!(project.query_with(&LIMIT, &sql("id % 100")).rows(), ["1.0,true"]);
    assert!(project.query_with(&LIMIT, &sql("id < 0")).error().contains("a partition of a window function needs"));
}
