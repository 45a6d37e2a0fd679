//! A value arrives exactly, or fails with an error that names its column.

use super::{mariadb, postgres, project, sqlite};
use crate::harness::library::{batches, cells};
use crate::harness::{Database, Project};

/// Each declared type, a value in SQL, and what the engine must make of it.
type Cases<'a> = &'a [(&'a str, &'a str, &'a str)];

fn arrive(database: impl Fn(&str) -> Project, prelude: &str, cases: Cases) {
    let columns: Vec<_> = cases.iter().enumerate().map(|(at, (declared, ..))| format!("c{at} {declared}")).collect();
    let values: Vec<_> = cases.iter().map(|(_, value, _)| *value).collect();
    let project = database(&format!(
        "{prelude} create table t (id int, {}); insert into t values (1, {}), (2{})",
        columns.join(", "),
        values.join(", "),
        ", null".repeat(cases.len())
    ));
    let rows = cells(&batches(&project.session(None), "select * from db.t order by id").unwrap());
    for (at, (declared, _, expected)) in cases.iter().enumerate() {
        assert_eq!([&rows[0][at + 1], &rows[1][at + 1]], [expected, "NULL"], "{declared}");
    }
}

#[track_caller]
fn refused(project: &Project, column: &str, value: &str) {
    let outcome = project.query(&format!("select {column} from db.t"));
    let message = outcome.error();
    assert!(
        message.contains(&format!("column {column}")) && message.contains(value) && message.contains("text"),
        "{message}"
    );
}

#[test]
fn postgres_types_arrive() {
    let prelude =
        "create domain amount as numeric(6,2); create domain price as amount; create type mood as enum ('ok');";
    let wide = "12345678901234567890123456789012345678901234567890.12";
    arrive(
        postgres,
        prelude,
        &[
            ("bool", "true", "true"),
            ("int2", "-32768", "-32768"),
            ("int8", "9223372036854775807", "9223372036854775807"),
            ("float4", "0.1", "0.1"),
            ("float8", "'-Infinity'", "-inf"),
            ("float8", "0.1::float8 + 0.2", "0.30000000000000004"),
            ("numeric", "0.125", "0.125000000"),
            ("numeric(3,-2)", "12345", "12300"),
            ("numeric(2,4)", "0.0012", "0.0012"),
            ("numeric(60,2)", wide, wide),
            ("numeric(200,2)", wide, wide),
            ("price", "9.5", "9.50"),
            ("text", r"E'a\tb\nc\\N é'", "a\tb\nc\\N é"),
            ("text", r"'\N'", r"\N"),
            ("char(6)", "'ox'", "ox"),
            ("mood", "'ok'", "ok"),
            ("uuid", "'A0EEBC999C0B4EF8BB6D6BB9BD380A11'", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"),
            ("jsonb", r#"'{"a":[1]}'"#, r#"{"a": [1]}"#),
            ("point", "'(1,2)'", "(1,2)"),
            ("bytea", r"'\x005c09'", "005c09"),
            ("date", "'0001-01-01'", "0001-01-01"),
            ("time", "'23:59:59.000001'", "23:59:59.000001"),
            ("timestamp", "'1500-01-01 00:00:00.25'", "1500-01-01T00:00:00.250"),
            ("timestamptz", "'2025-03-01 20:00+09'", "2025-03-01T11:00:00Z"),
            ("interval", "'14 months -3 days 0.5 seconds'", "14 mons -3 days 0.500000000 secs"),
            ("int[]", "'{}'", "[]"),
            ("int[]", "'{1,null}'", "[1, NULL]"),
            ("text[]", r#"array['a,b', 'c"\']"#, r#"[a,b, c"\]"#),
            ("mood[]", "'{ok}'", "{ok}"),
        ],
    );
}

#[test]
fn mariadb_types_arrive() {
    arrive(
        mariadb,
        "set time_zone = '+09:00';",
        &[
            ("tinyint unsigned", "201", "201"),
            ("tinyint(1)", "7", "7"),
            ("int(8) unsigned zerofill", "42", "42"),
            ("bigint unsigned", "18446744073709551615", "18446744073709551615"),
            ("float", "16777216", "16777216.0"),
            ("double", "0.1e0 + 0.2e0", "0.30000000000000004"),
            ("decimal(65,1)", "-1.5", "-1.5"),
            ("varchar(9) character set latin1", "'é'", "é"),
            ("enum('a,(1)', 'b')", "'b'", "b"),
            ("set('a', 'b')", "'b,a'", "a,b"),
            ("json", "'[1]'", "[1]"),
            ("blob", "x'00ff'", "00ff"),
            ("bit(9)", "257", "0101"),
            ("year", "1999", "1999"),
            ("time(1)", "'10:00:00.5'", "10:00:00.500"),
            ("datetime(6)", "'2025-03-01 20:00:00.000001'", "2025-03-01T20:00:00.000001"),
            ("timestamp null", "'2025-03-01 20:00:00'", "2025-03-01T11:00:00Z"),
        ],
    );
}

#[test]
fn sqlite_types_arrive() {
    arrive(
        sqlite,
        "",
        &[
            ("bigint", "'12'", "12"),
            ("real", "0.1 + 0.2", "0.30000000000000004"),
            ("decimal(5,2)", "3", "3.0"),
            ("varchar(3)", "12", "12"),
            ("blob", "x'00ff'", "00ff"),
            ("boolean", "1", "true"),
            ("date", "'2025-03-01'", "2025-03-01"),
            ("datetime", "'2025-03-01T20:00:00.5'", "2025-03-01T20:00:00.500"),
            ("", "2.5", "2.5"),
        ],
    );
}

#[test]
fn a_bare_numeric_is_exact_in_either_order() {
    for rows in ["(6), (0.125)", "(0.125), (6)"] {
        let project = postgres(&format!("create table t (v numeric); insert into t values {rows}"));
        assert_eq!(project.query("select v from db.t order by v").rows(), ["0.125000000", "6.000000000"]);
    }
}

#[test]
fn a_bare_numeric_widens() {
    let project = postgres("create view t as select 1.0 / 3 as v");
    assert_eq!(project.query("select sum(v) from db.t").rows(), ["0.333333333333333333330000000000"]);
}

#[test]
fn what_postgres_holds_beyond_a_type_is_refused_or_read_as_text() {
    let database = Database::with(
        "create table t as select timestamp 'infinity' as ts, '{{1},{2}}'::int[] as grid, 'NaN'::numeric(5,2) as d,
                                  date '0044-03-15 BC' as day",
    );
    let plain = project(&database.url(), "");
    for (column, value) in [("ts", "infinity"), ("grid", "{{1},{2}}"), ("d", "NaN"), ("day", "BC")] {
        refused(&plain, column, value);
    }
    let declared = "[tables.t]\nsource = 'db'\ntable = 't'\ncolumns = { ts = 'text', grid = 'text' }";
    assert_eq!(project(&database.url(), declared).query("select ts, grid from t").rows(), ["infinity,\"{{1},{2}}\""]);
}

#[test]
fn a_zero_date_is_refused() {
    refused(
        &mariadb("set sql_mode = ''; create table t (d date); insert into t values ('0000-00-00')"),
        "d",
        "0000-00-00",
    );
}

#[test]
fn a_sqlite_value_of_another_type_is_refused_or_read_as_text() {
    let project =
        sqlite("create table t (qty integer, day date); insert into t values (3, '2025-03-01 10:00'), ('n/a', null)");
    refused(&project, "qty", "n/a");
    refused(&project, "day", "10:00");
    for query in ["select sum(qty) from db.t", "select count(*) from db.t where qty > 5"] {
        assert!(project.query(query).error().contains("n/a"));
    }
    let catalog = project.read("tukwila.toml") + "[tables.t]\nsource = 'db'\ntable = 't'\ncolumns = { qty = 'text' }";
    assert_eq!(project.write("tukwila.toml", catalog).query("select qty from t").sorted_rows(), ["3", "n/a"]);
}

#[test]
fn partitioned_tables_and_tables_with_hidden_columns_are_read() {
    let database = Database::with(
        "create table t (n int, secret text) partition by range (n);
         create table low partition of t for values from (0) to (5); create table high partition of t default;
         insert into t select generate_series(1, 9);
         create role clerk; grant select (n) on t to clerk",
    );
    let project = project(&database.url(), "session = { role = 'clerk' }");
    assert_eq!(project.query("select sum(n) from db.t").rows(), ["45"]);
    assert!(project.query("select secret from db.t").error().contains("permission denied"));
}
