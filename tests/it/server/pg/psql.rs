//! psql, logins, and the catalog as tools read it.

use super::{SHOP, assert_has, shop};
use crate::harness::daemon::Daemon;
use crate::harness::postgres::certify;
use crate::harness::project::Running;
use crate::harness::{Database, DeadEnd, FileServer, Project, Served};

#[test]
fn backslash_commands_list_tables_and_columns() {
    let sales = Database::with(&format!("{SHOP}; create schema old; create table old.\"Items\" (n int8[] not null)"));
    let project = shop(&sales, "");
    let served = Served::start(&project, &[]);
    let columns = "id|integer|||\ncustomer|text|||\ntotal|numeric(8,2)|||\nplaced|date|||";
    for (command, printed) in [
        (r"\dt", "public|orders|table|tukwila"),
        (r"\dv", "public|big_orders|view|tukwila"),
        (r"\dt sales.*", "sales|orders|table|tukwila\nsales|secrets|table|tukwila"),
        (r"\d orders", columns),
        (r"\d sales.orders", columns),
        (r"\d big_orders", "id|integer|||\ncustomer|text|||"),
        (r"\dn", "public|tukwila\nsales|tukwila\nsales.old|tukwila"),
        (r#"select count(*) from "sales.old"."Items""#, "0"),
        (r"\di", ""),
        (r"\df", ""),
    ] {
        assert_eq!(served.psql("tukwila").run(command), printed, "{command}");
    }
    for (command, part) in [
        (r"\d+ orders", "total|numeric(8,2)"),
        (r"\d+ big_orders", "customer|text"),
        (r"\d+", "public|orders|table"),
        (r"\l", "tukwila|tukwila|UTF8"),
        (r"\du", "tukwila"),
        (r"\dp orders", "public|orders|table"),
        ("select 1 as a, 'x' as b \\gdesc", "b|text"),
        ("show all", "TimeZone|UTC"),
    ] {
        assert_has(&served.psql("tukwila").run(command), part);
    }
}

/// As BI tools ask when they connect.
#[test]
fn privileges_and_the_information_schema_are_real_sql() {
    let sales = Database::with(SHOP);
    let project = shop(&sales, "");
    project.user("ana", "x", &["--read", "big_orders,sales.orders"]);
    let served = Served::start(&project, &[]);
    for (sql, printed) in [
        ("select current_user, current_database(), current_schema, session_user", "ana|tukwila|public|ana"),
        (
            "select has_table_privilege('big_orders', 'SELECT'), has_table_privilege('big_orders', 'insert, update'),
                    has_table_privilege('sales.secrets', 'select'), has_table_privilege('tukwila', 'big_orders', 'select'),
                    has_schema_privilege('sales', 'usage'), has_schema_privilege('sales', 'create'),
                    has_any_column_privilege(current_user, '\"sales\".\"orders\"', 'select')",
            "t|f|f|f|t|f|t",
        ),
        (
            "with things as (select schemaname, tablename from pg_catalog.pg_tables
                             union select schemaname, viewname from pg_views
                             union select schemaname, matviewname from pg_catalog.pg_matviews)
             select t.*, has_table_privilege(current_user, format('%I.%I', schemaname, tablename)::regclass, 'select')
             from things t where schemaname !~ '^pg_' and has_schema_privilege(current_user, schemaname, 'usage') order by 1",
            "public|big_orders|t\nsales|orders|t",
        ),
        (
            "select c.oid::regclass, d.description, pg_get_expr(c.relpartbound, c.oid), s.n_live_tup
             from pg_catalog.pg_class c join pg_namespace n on n.oid = c.relnamespace
             left join pg_description d on d.objoid = c.oid and d.objsubid = 0 and d.classoid = 'pg_class'::regclass
             left join pg_stat_user_tables s on s.relid = c.oid where c.relkind not in ('i', 'I', 'c') order by c.relname",
            "big_orders|||\nsales.orders|||",
        ),
        (
            "select column_name, data_type, udt_name, numeric_scale, pk.key
             from information_schema.columns c
             left join (select k.column_name as key, k.table_name as keyed from information_schema.table_constraints t
                        join information_schema.key_column_usage k using (constraint_name)) pk
             on pk.keyed = c.table_name where table_schema = 'sales' and ordinal_position in (1, 3) order by ordinal_position",
            "id|integer|int4|0|\ntotal|numeric|numeric|2|",
        ),
        ("select array(select nspname from pg_namespace where nspname ~ '^p' order by 1 desc)", "{public,pg_catalog}"),
        ("select n.nspname, n.* from pg_namespace n where n.oid = 2200 order by nspname", "public|2200|public|10|"),
        ("select count(*), max(relname) from pg_index i join pg_class c on c.oid = i.indrelid", "0|"),
        ("select count(*) from information_schema.tables t join big_orders on table_type = 'VIEW'", "2"),
    ] {
        assert_eq!(served.psql("ana").run(sql), printed, "{sql}");
    }
}

#[test]
fn describing_one_table_contacts_no_other_and_a_dead_source_is_left_out() {
    let (files, dead) = (FileServer::start(), DeadEnd::reserve());
    let project = Project::with_catalog(&format!(
        "tables.near.url = 'near.csv'\ntables.far.url = '{}'\nsources.dead.url = 'postgres://u:canary7@{}/d'",
        files.put("far.csv", "b\n1\n"),
        dead.address
    ));
    project.write("near.csv", "a\n1\n");
    let served = Served::start(&project, &[]);
    let (printed, succeeded) = served.psql("tukwila").attempt(r"\d near");
    assert!(succeeded && printed.starts_with("a|bigint") && !printed.contains("canary7"), "{printed}");
    assert_has(&printed, "the tables of dead are left out");
    assert!(files.requests().is_empty());
    assert_eq!(served.psql("tukwila").run("select column_name from information_schema.columns order by 1"), "a\nb");
}

#[test]
fn statements_are_prepared_and_cursors_fetched_in_sql() {
    let served = Served::start(&Project::new(), &[]);
    let script = "
        prepare next (int, date) as select $1 + 1, $2 + interval '1 day', $3;
        execute next(1, '2025-03-01', 'a');
        execute next(2 * 2, date '2024-02-28', null);
        deallocate next;
        begin;
        declare c no scroll cursor with hold for select * from generate_series(1, 6);
        fetch 2 from c; move c; commit; fetch c; fetch all in c; close c;
        \\set FETCH_COUNT 2
        select * from generate_series(7, 9);";
    assert_eq!(served.psql("tukwila").run(script), "2|2025-03-02|a\n5|2024-02-29|\n1\n2\n4\n5\n6\n7\n8\n9");
}

#[test]
fn a_constant_is_folded_for_each_time_zone_and_nothing_else_is() {
    let served = Served::start(&Project::new(), &[]);
    let local = "select (timestamptz '2025-01-01 00:00Z')::timestamp;";
    let printed = served.psql("tukwila").run(&format!("{local}{local} set time zone 'Asia/Tokyo'; {local}"));
    assert_eq!(printed, "2025-01-01 00:00:00\n2025-01-01 00:00:00\n2025-01-01 09:00:00");
    for varying in ["select random();", "select now();", "select current_timestamp;", "select (select uuid());"] {
        let printed = served.psql("tukwila").run(&varying.repeat(2));
        assert_ne!(printed.lines().next(), printed.lines().nth(1), "{varying}");
    }
}

#[test]
fn a_partial_result_is_refused_unless_the_client_allows_it() {
    let dead = DeadEnd::reserve();
    let project = Project::with_catalog(&format!(
        "tables.old.url = 'old.csv'\n[tables.live]\nurl = 'http://{}/live.csv'\nfallback = {{ table = 'old' }}",
        dead.address
    ));
    project.write("old.csv", "a\n7\n");
    let served = Served::start(&project, &[]);
    assert_has(&served.psql("tukwila").error("from live"), "a partial result is not allowed");
    assert_has(&served.psql("tukwila").error("set partial = allow; reset partial; from live"), "not allowed");
    let (printed, succeeded) = served.psql("tukwila").env("PGOPTIONS", "-c partial=allow").attempt("from live");
    assert!(succeeded && printed.starts_with("7\nWARNING:  01000: from a fallback"), "{printed}");
}

#[test]
fn a_wrong_password_and_an_unknown_user_look_the_same() {
    let project = Project::new();
    project.user("ana", "x", &[]).user("zoë", "pä\u{00ad}ss ﬁ", &[]);
    let served = Served::start(&project, &[]);
    assert_eq!(served.psql("ana").run("select 1"), "1");
    assert_eq!(served.psql("zoë").env("PGPASSWORD", "pä\u{00ad}ss ﬁ").run("select current_user"), "zoë");
    let refusals = ["ana", "canary7"].map(|user| served.psql(user).env("PGPASSWORD", "canary8").error("select 1"));
    assert_has(&refusals[0], "the user or the password is wrong");
    assert_eq!(refusals[0], refusals[1]);
    assert_has(&served.psql("ana").env("PGDATABASE", "other").error("select 1"), "the only one is `tukwila`");
    assert!(served.events("login refused").len() == 2 && !served.log().contains("canary"), "{}", served.log());
}

#[test]
fn without_a_password_it_makes_one_up() {
    let project = Project::new();
    let mut command = project.command();
    command.args(["serve", "--pg", "0", "--flight", "0", "--http", "0"]);
    let served = Served::of(Running::start(&mut command, tempfile::tempdir().unwrap(), ""));
    let log = served.log();
    let password = log.lines().next().unwrap().rsplit(' ').next().unwrap();
    assert_eq!(served.psql("tukwila").env("PGPASSWORD", password).run("select 1"), "1");
    served.psql("tukwila").error("select 1");
}

#[test]
fn with_a_certificate_tls_is_required() {
    let (project, folder) = (Project::new(), Daemon::as_caller("tls"));
    certify(&folder);
    let [certificate, key] = ["server.crt", "server.key"].map(|name| folder.path(name).display().to_string());
    let served = Served::start(&project, &["--tls-cert", &certificate, "--tls-key", &key]);
    let verifying = || {
        let psql = served.psql("tukwila").env("PGSSLMODE", "verify-full").env("PGSSLROOTCERT", folder.path("root.crt"));
        psql.env("PGHOST", "localhost").env("PGHOSTADDR", "127.0.0.1")
    };
    assert_eq!(verifying().run("select count(*), sum(n) from generate_series(1, 100000) t(n)"), "100000|5000050000");
    assert_has(&served.psql("tukwila").env("PGSSLMODE", "disable").error("select 1"), "requires TLS");
    certify(&folder);
    assert_has(&verifying().error("select 1"), "SSL error");
    assert!(served.reload());
    assert_eq!(verifying().run("select 1"), "1");
}
