//! The statements other than queries.

use crate::harness::{Database, DeadEnd, Project};

fn project() -> Project {
    let project =
        Project::with_catalog("[tables.parts]\nurl = 'parts.csv'\n[views]\ncheap = 'from parts where price < 2'");
    project.write("parts.csv", "Id,Price\n1,1.5\n2,2.5\n3,\n");
    project
}

#[test]
fn settings_are_set_shown_and_reset() {
    let outcome =
        project().query("set adaptive = off; set timeout to 90s; set time zone 'asia/tokyo'; reset adaptive; show all");
    assert_eq!(
        outcome.rows(),
        [
            "adaptive,on",
            "distribute,auto",
            "partial,allow",
            "reuse,on",
            "state_dir,none",
            "state_size,1.0 GiB",
            "timeout,1m 30s",
            "timezone,Asia/Tokyo"
        ]
    );
    assert!(project().query("set adaptiv = on").error().contains("did you mean `adaptive`?"));
    assert_eq!(project().query_with(&["--set", "timezone=Mars"], "select 1").status, 2);
}

#[test]
fn listing_works_while_a_source_is_down() {
    let up =
        Database::with("create table orders (id int); create schema old; create table old.orders (n numeric(5,2))");
    let (project, down) = (project(), DeadEnd::reserve());
    let attach = format!("attach '{}' as up; attach '{}' as down;", up.url(), up.url_at(down.address));
    let tables = project.query(&format!("{attach} show tables"));
    assert_eq!(tables.rows(), ["cheap,view", "parts,table", "up.old.orders,table", "up.orders,table"]);
    assert!(tables.stderr.contains("the tables of down are left out") && !tables.stderr.contains("canary"));

    let sql = "select table_schema, table_name, column_name, data_type from information_schema.columns";
    let columns = project.query(&format!("{attach} detach down; {sql} where ordinal_position = 1"));
    let expected = [
        "public,cheap,Id,bigint",
        "public,parts,Id,bigint",
        "up,orders,id,integer",
        "up.old,orders,n,\"decimal(5,2)\"",
    ];
    assert_eq!(columns.sorted_rows(), expected);
    assert_eq!(project.query(&format!("{attach} select count(*) from up.old.orders, UP.Orders")).rows(), ["0"]);
    assert!(project.query(&format!("{attach} from up.ordres")).error().contains("did you mean `orders`?"));
}

#[test]
fn describe_gives_the_types_that_the_query_would() {
    assert_eq!(project().query("describe parts").rows(), ["Id,bigint", "Price,double"]);
    assert_eq!(
        project().query("describe select case when id = 1 then 1 else price end p from parts").rows(),
        ["p,double"]
    );
}

#[test]
fn views_and_temporary_tables_are_created_replaced_and_dropped() {
    let made = "create temp table t as select id, id as n, id + 1 from parts; create view v as select count(*) from t;";
    assert_eq!(
        project().query(&format!("{made} select * from v, t where id = 1")).text(),
        "count(*),Id,n,id + 1\n3,1,1,2\n"
    );
    let replaced = project().query(&format!("{made} create or replace temp table t as from t where id > 1; from v"));
    assert_eq!(replaced.rows(), ["2"]);
    for kind in ["view", "temp table"] {
        let named = format!(
            "create {kind} w (a, \"B\") as select id, -id from parts order by id desc -- last\n; from w limit 1"
        );
        assert_eq!(project().query(&named).text(), "a,B\n3,-3\n");
    }
    for (sql, message) in [
        ("drop table t; from v", "in the view v: there is no table `t`"),
        ("drop view if exists w; drop view w", "there is no view `w`"),
        ("create view parts as select 1", "the name `parts` is taken"),
        ("create view w as select nothing from parts", "there is no column `nothing`"),
        ("create or replace view v as from v", "`v` is made from itself"),
        ("drop view cheap", "declared in the catalog's file"),
    ] {
        let outcome = project().query(&format!("{made} {sql}"));
        assert!(outcome.error().contains(message), "{sql}: {}", outcome.stderr);
    }
}

#[test]
fn a_created_rule_fires_until_it_is_dropped() {
    let rule = "create rule guard when threshold(parts, 2) then fail(\"it's too many; stop\");";
    assert!(project().query(&format!("{rule} from parts")).error().contains("it's too many; stop"));
    assert_eq!(project().query(&format!("{rule} drop rule guard; from parts")).rows().len(), 3);
    assert!(project().query("create rule r when closed(prats) then replan").error().contains("`parts`"));
}

#[test]
fn copy_writes_each_format_under_a_name_with_parameters() {
    let project = project();
    for format in ["parquet", "csv", "json", "ndjson"] {
        let sql = format!("copy (from parts) to 'on-${{day}}.{format}'; from 'on-$5.{format}' order by id");
        assert_eq!(project.query_with(&["--param", "day=$5"], &sql).text(), "Id,Price\n1,1.5\n2,2.5\n3,\n", "{format}");
    }
    project
        .query_with(
            &["--param", "out=$x"],
            "copy (select '' a, null b from parts limit 1) to $out || '.txt' (format csv, header)",
        )
        .text();
    assert_eq!(project.read("$x.txt"), "a,b\n\"\",\n");
    project.query("copy (from parts where false) to 'none.csv'; copy (from parts where false) to 'none.json'").text();
    assert_eq!((project.read("none.csv"), project.read("none.json")), ("Id,Price\n".into(), "[\n]\n".into()));
}

#[test]
fn a_copy_that_fails_or_would_be_partial_keeps_the_old_file() {
    let (project, down) = (project(), DeadEnd::reserve());
    project.write("out/old.csv", "old");
    let late = "select case when n < 50000 then n else error('too late at ' || n) end from range(50001) t(n)";
    assert!(project.query(&format!("copy ({late}) to 'out/old.csv'")).error().contains("too late at 50000"));

    project.write("tukwila.toml", format!("[tables.t]\nurl = 'http://{}/t.csv'\ncolumns.n = 'bigint'", down.address));
    let partial = "create rule r when error(mirror m) then give_up(t); copy t to 'out/old.csv'";
    assert!(project.query(partial).error().contains("partial"));
    assert_eq!((project.read("out/old.csv"), project.path("out").read_dir().unwrap().count()), ("old".into(), 1));
    assert_eq!(project.query(&format!("set partial = allow; {partial}")).status, 3);
    assert_eq!(project.read("out/old.csv"), "n\n");
}

#[test]
fn error_fails_only_where_it_is_reached() {
    let assert = |rows| format!("select case when count(*) = {rows} then 'ok' else error('not {rows}') end from parts");
    assert_eq!(project().query(&assert(3)).rows(), ["ok"]);
    assert!(project().query(&assert(4)).error().contains("not 4"));
    assert!(project().query("select error('never') from parts where id > 3").rows().is_empty());
}

#[test]
fn a_value_that_widens_a_column_starts_the_query_again() {
    let project = Project::new();
    project.write("late.csv", format!("v\n{}0.5\n", "1\n".repeat(200_000)));
    assert_eq!(project.query("select sum(v) from 'late.csv'").rows(), ["200000.5"]);
    assert_eq!(
        project.query("copy 'late.csv' to 'late.parquet'; select sum(v) from 'late.parquet'").rows(),
        ["200000.5"]
    );
}
