//! A client reaches only what it was granted of the catalog.

use super::{SHOP, assert_has, shop};
use crate::harness::{Database, DeadEnd, FileServer, Project, Served};

#[test]
fn even_the_first_user_reaches_only_the_catalog() {
    let (sales, files) = (Database::with(SHOP), FileServer::start());
    let project = shop(&sales, "views.given = 'select * from read_csv($1)'\nviews.fixed = \"from 'private.csv'\"");
    project.write("private.csv", "secret\ncanary7\n");
    let (served, url) = (Served::start(&project, &[]), files.put("far.csv", "a\n1\n"));
    for sql in [
        "from 'private.csv'",
        "from read_csv('private.csv')",
        "with t as (select (select 1 from '*.csv')) from t",
        "describe 'private.csv'",
        "explain from 'private.csv'",
        "prepare p as select $1 from given; execute p('private.csv')",
        &format!("from '{url}'"),
        &format!("attach '{}' as again", sales.url_as("scram", "canary7")),
        "detach sales",
        "copy orders to 'out.csv'",
        "create view v as select 1",
        "create temp table t as select 1",
        "drop view big_orders",
        "create rule r when opened(query) then fail(\"no\")",
    ] {
        assert_has(&served.psql("tukwila").error(sql), "ERROR:  42501");
    }
    for sql in [
        "set state_dir = 'kept'",
        "set memory_limit = '1TB'",
        "from sales.pg_stat_activity",
        "from sales.pg_catalog.pg_authid",
    ] {
        served.psql("tukwila").error(sql);
    }
    assert!(files.requests().is_empty() && !project.path("out.csv").exists() && !served.log().contains("canary7"));
    assert_eq!(served.psql("tukwila").run("from fixed"), "canary7");
}

#[test]
fn what_a_user_may_not_read_does_not_exist() {
    let sales = Database::with(SHOP);
    let project = shop(&sales, "");
    project.user("ana", "x", &["--read", "big_orders"]).user("bo", "x", &["--read", "sales.orders"]);
    let served = Served::start(&project, &[]);
    assert_eq!(served.psql("ana").run("select id from big_orders order by id"), "9\n10");
    assert_eq!(served.psql("bo").run("select count(*) from tukwila.sales.orders"), "10");
    for (user, hidden, unknown) in [
        ("ana", "orders", "ordexx"),
        ("ana", "public.orders", "public.ordexx"),
        ("ana", "sales.orders", "salex.orders"),
        ("bo", "sales.secrets", "sales.secrexx"),
        ("bo", "big_orders", "big_ordexx"),
    ] {
        let [a, b] = [hidden, unknown].map(|table| served.psql(user).error(&format!("from {table}")));
        assert_has(&a, "42P01");
        assert_eq!(a.len(), b.len(), "{a}{b}");
        assert!(!b.contains("secrets") && !b.contains("`orders`") && !b.contains("`sales`"), "{b}");
    }
    let lists = r"show tables; select table_name from information_schema.columns group by 1; \dn";
    assert_eq!(served.psql("ana").run(lists), "big_orders|view\nbig_orders\npublic|ana");
    assert_eq!(served.psql("bo").run(lists), "sales.orders|table\norders\npublic|bo\nsales|bo");
    assert_has(&served.psql("ana").error("explain from big_orders"), "42501");
    assert_has(&served.psql("bo").run("explain from sales.orders"), "orders");
}

#[test]
fn no_error_tells_of_the_rows_that_a_view_hides() {
    let project = Project::with_catalog(
        "tables.notes.url = 'notes.csv'\ntables.open.url = 'open.csv'
         views.joined = 'select notes.* from notes join open using (id) order by id'
         views.filtered = 'select * from notes where id in (select id from open)'",
    );
    project.write("notes.csv", "id,note\n1,5\n2,canary7\n").write("open.csv", "id\n1\n");
    project.user("ana", "x", &["--read", "joined,filtered"]);
    let served = Served::start(&project, &[]);
    for view in ["joined", "filtered"] {
        for sql in [
            "select id from VIEW where note::int = 5",
            "select id from VIEW where 1 / (id - 2) < 0",
            "select id from (select id, note::int as n from VIEW) where n = 5",
            "select id from VIEW, (values (5)) v(n) where note::int = n",
            "select sum(note::int) - 4 from VIEW",
            "select 1 where exists (from VIEW where note::int = 5)",
            "select id from VIEW where note = '5' and id in (1, 2)",
        ] {
            assert_eq!(served.psql("ana").run(&sql.replace("VIEW", view)), "1", "{sql}");
        }
    }
}

#[test]
fn why_a_source_failed_behind_a_view_is_only_logged() {
    let project = Project::with_catalog(
        "tables.notes = { url = 'notes.csv', columns = { note = 'bigint' } }
         views.first = 'select note from notes where id + note = 6'",
    );
    project.write("notes.csv", "id,note\n1,5\n2,canary7\n").user("ana", "x", &["--read", "first"]);
    let served = Served::start(&project, &[]);
    let told = served.psql("ana").error("from first");
    assert!(told.contains("the server's log has why") && !told.contains("canary7"), "{told}");
    assert_has(&served.log(), "canary7");
    assert_has(&served.psql("tukwila").error("from first"), "canary7");
}

#[test]
fn a_comparison_still_reaches_the_source_through_a_view() {
    let sales = Database::with(&format!("{SHOP}; create view fragile as select id, 1 / (id - 2) as part from orders"));
    let project = shop(&sales, "views.parts = 'from sales.fragile where id < 5'");
    project.user("ana", "x", &["--read", "parts"]);
    assert_eq!(Served::start(&project, &[]).psql("ana").run("select part + 1 from parts where id = 3"), "2");
}

#[test]
fn rules_know_the_user() {
    let project = Project::new();
    project.write("r.rules", "rule no_ana when opened(query) if user() = \"ana\" then fail(\"not today\")");
    project.user("ana", "x", &[]);
    let served = Served::start(&project, &["--rules", "r.rules"]);
    assert_eq!(served.psql("tukwila").run("from generate_series(1, 1)"), "1");
    assert_has(&served.psql("ana").error("from generate_series(1, 1)"), "not today");
}

#[test]
fn no_secret_of_a_source_is_told_or_logged() {
    let (dead, files) = (DeadEnd::reserve(), FileServer::start());
    let project = Project::with_catalog(&format!(
        "sources.db.url = 'postgres://u:canary7@{}/d'\ntables.gone.url = '{}?token=canary7'\ntables.here.url = '{}?token=canary7'",
        dead.address,
        files.url("gone.csv"),
        files.put("here.csv", "a\n1\n")
    ));
    let served = Served::start(&project, &["--log-level", "trace"]);
    for sql in ["from db.t", "from gone", "explain from here", "explain analyze from here", r"\d *"] {
        let (printed, _) = served.psql("tukwila").attempt(sql);
        assert!(!printed.is_empty() && !printed.contains("canary7"), "{printed}");
    }
    assert!(!served.log().contains("canary7"), "{}", served.log());
}
