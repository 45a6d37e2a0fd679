//! What a database computes is what the engine would have.

use super::{each, mariadb, postgres, project, sqlite};
use crate::harness::library::{batches, cells};
use crate::harness::{Database, MariaDb, Project, data};

const TABLES: &str = r"
    create table a (id integer primary key, n int, big bigint, d decimal(12,2), x double precision, s varchar(20),
                    c char(4), day date, ts TIMESTAMP);
    insert into a values
        (1, 9, 5000000000, 10.25, 1.5, 'k', 'ox', '2020-02-29', '2020-02-29 23:59:59.5'),
        (2, -7, -1, -0.07, -2, 'K', 'Ox', '1999-12-31', '1999-12-31 00:00:00'),
        (3, null, null, null, null, null, null, null, null),
        (4, 2147483647, 3, 33.33, 0, 'k ', 'a', '2021-07-01', '2021-07-01 12:30:00'),
        (5, 4, 4, 1.00, 8, 'é_%*[', 'b', '2021-07-02', '2021-07-01 12:30:00.000001'),
        (6, 4, 0, 2.50, 0.25, '', 'b', '2021-07-02', '2022-01-01 00:00:00');
    create table b (id integer primary key, n int, s varchar(20), m int not null);
    insert into b values (1, 4, 'k', 1), (2, 4, 'x', 2), (3, null, 'K', 2), (7, 9, null, 9),
        (8, 8, 'Kiſſ', 8), (9, 8, 'Kİß', 8), (10, 8, 'kıss', 8), (11, 8, 'KiSs', 8), (12, 8, 'Éﬁ', 8);";

/// Each query, a word of the SQL that it must cause, and where: PostgreSQL, MariaDB, SQLite.
const QUERIES: &[(&str, &str, &str)] = &[
    ("select id from @a where s = 'k'", "WHERE", "pms"),
    ("select id from @a where s <> 'k'", "WHERE", "pms"),
    ("select id from @a where s > 'K'", "WHERE", "pms"),
    ("select id from @a where s in ('K', 'k ', 'E_%*[', 'q', '😀')", "WHERE", "pms"),
    ("select id from @a where s not in ('K', 'a', 'b', 'c', null)", "", ""),
    ("select id from @a where s is distinct from 'k'", "WHERE", "pms"),
    (r"select id from @a where s like '_\_\%*[' or s like 'K%'", "WHERE", "pms"),
    (r"select id from @a where s not like '%k%\'", "WHERE", "pms"),
    ("select id from @a where starts_with(s, 'é_')", "WHERE", "pms"),
    ("select id from @a where substr(s, 1, 1) = 'é' or length(s) = 2", "WHERE", "pms"),
    ("select id from @a where s || c = 'kox'", "WHERE", "pms"),
    ("select id from @a where c = 'ox' or c = 'a '", "WHERE", "pms"),
    ("select id from @b where s ilike 'kis_' or s ilike '%X'", "WHERE", "pms"),
    ("select id from @b where s not ilike 'kI%'", "WHERE", "pms"),
    ("select id from @b where s ilike 'é%'", "", ""),
    ("select id from @b where lower(s) = 'k' or upper(s) = 'KISS'", "WHERE", "pms"),
    ("select id from @b where lower(s) in ('kiss', 'x', 'a', 'b')", "WHERE", "pms"),
    ("select id from @b where lower(s) like 'ki%' and upper(s) like '%SS' or upper(s) like '%FI'", "WHERE", "pms"),
    ("select id from @b where lower(s) like 'k___' or lower(s) = 'éﬁ'", "", ""),
    ("select id from @a where abs(n) = 7 or abs(d) = 1 or abs(x) = 8", "WHERE", "pm"),
    ("select id from @a where nullif(s, 'k') is null", "WHERE", "pms"),
    ("select sum(n / nullif(big, 0)) from @a", "sum(", "p"),
    ("select id from @a where day - cast(ts as date) = 1", "WHERE", "pm"),
    ("select id from @a where day + interval '1 year' = '2021-02-28'", "WHERE", "p"),
    ("select max(ts - interval '1 month -2 days 90 minutes'), min(day - interval '10 months') from @a", "max(", "p"),
    (
        "select extract(week from day), extract(dow from ts), extract(doy from ts), count(*) from @a group by all",
        "GROUP BY",
        "pm",
    ),
    ("select date_trunc('week', ts), count(*) from @a group by 1", "GROUP BY", "p"),
    ("select id from @a where n = 4", "WHERE", "pms"),
    ("select id from @a where n / 2 = -3 or n % 2 = 1", "WHERE", "pm"),
    ("select id from @a where cast(n as bigint) * n > 100", "WHERE", "pm"),
    ("select id from @a where -big between -4 and 0", "WHERE", "pm"),
    ("select id from @a where d / 3 = 3.416666 or d % 0.02 < 0", "WHERE", "pm"),
    ("select id from @a where d * (1 - d) < n", "WHERE", "pm"),
    ("select id from @a where cast(d as decimal(4,1)) in (10.3, -0.1)", "WHERE", "p"),
    ("select id from @a where x / 2 + n > 7", "WHERE", "pm"),
    ("select id from @a where day = '2021-07-02'", "WHERE", "pms"),
    ("select id from @a where day < date '2021-01-01' + interval '6 months'", "WHERE", "pm"),
    ("select id from @a where ts > '2021-07-01 12:30:00' and ts < now()", "WHERE", "pm"),
    ("select id from @a where cast(ts as date) = day", "WHERE", "pm"),
    ("select id from @a where coalesce(n, 4) = 4", "WHERE", "pm"),
    ("select id from @a where (n > 4) is not true", "WHERE", "pm"),
    ("select s, count(*) from @a group by s", "GROUP BY", "pms"),
    ("select c, count(n), min(s), max(s) from @a group by c", "GROUP BY", "pms"),
    ("select count(distinct s), count(distinct c) from @a", "DISTINCT", "pms"),
    ("select sum(n), sum(big), avg(n), sum(x), min(day), max(ts) from @a", "sum(", "pm"),
    ("select sum(d * (1 - d)), avg(d), avg(-d), sum(d) / 7 from @a", "sum(", "pm"),
    ("select sum(d), avg(d), count(*) from @a where id > 9", "sum(", "pm"),
    ("select count(*) filter (where n = 4), sum(case when s = 'k' then d else 0 end) from @a", "sum(", "pm"),
    ("select extract(year from day), extract(hour from ts), count(*) from @a group by 1, 2", "GROUP BY", "pm"),
    ("select date_trunc('month', ts), count(*) from @a group by 1", "GROUP BY", "p"),
    ("select case when n > 4 then 'a' else 'B' end, count(*) from @a group by 1 order by 1 limit 1", "LIMIT", "p"),
    ("select n, count(*) from @a group by n having count(*) > 1", "GROUP BY", "pm"),
    ("select id from @a order by s, id limit 3", "LIMIT", "pms"),
    ("select id from @a order by n desc nulls last, id limit 2 offset 1", "LIMIT", "pm"),
    ("select count(*) from (select n from @a order by id limit 4) where n > 0", "LIMIT", "pms"),
    ("select a.id, b.id from @a a join @b b on a.s = b.s", "JOIN", "pms"),
    ("select a.id, b.one from @a a left join (select n, 1 as one from @b where m = 2) b on a.n = b.n", "", ""),
    ("select a.id, b.id from @a a left join @b b on a.n = b.n and b.s <> 'k' where a.id > 1", "JOIN", "pms"),
    ("select count(*), count(a.id) from (select * from @a where id > 1) a full join @b b on a.id = b.id", "FULL", "p"),
    ("select id from @a a where exists (select 1 from @b b where b.s = a.s and b.id <= a.id)", "EXISTS", "pms"),
    ("select id from @a a where not exists (select 1 from @b b where b.n = a.n)", "EXISTS", "pms"),
    ("select id from @a a where id = 3 or exists (select 1 from @b b where b.s = a.s)", "EXISTS", "pms"),
    ("select id from @a where n not in (select n from @b)", "EXISTS", "pms"),
    ("select id from @a where n not in (select m from @b)", "EXISTS", "pms"),
    ("select id from @a where n not in (select n from @b where id > 99)", "EXISTS", "pms"),
    ("select id from @a where d > (select avg(d) from @a)", "WHERE", "pm"),
    ("select id from @a where ts >= (select max(day) from @a)", "WHERE", "pm"),
    ("select distinct id, null from @a", "", ""),
    ("select n from @a intersect select n from @b", "", ""),
    ("select count(distinct s) from (select s from @a union all select s from @b)", "", ""),
];

/// Compares each query over the database with the same over Parquet copies of its tables.
fn agrees(project: &Project, kind: char) {
    let session = project.session(None);
    for table in ["a", "b"] {
        let rows = batches(&session, &format!("select * from db.{table}")).unwrap();
        let rows = datafusion::arrow::compute::concat_batches(&rows[0].schema(), &rows).unwrap();
        project.write(&format!("{table}.parquet"), data::parquet(&rows, 100));
    }
    let run = |sql: &str| {
        let mut rows = cells(&batches(&session, sql).unwrap_or_else(|error| panic!("{sql}: {error}")));
        rows.sort();
        rows
    };
    let file = |table: &str| format!("'{}'", project.path(&format!("{table}.parquet")).display());
    let mut kept_here = vec![];
    for (query, word, kinds) in QUERIES {
        let (remote, local) = (query.replace('@', "db."), query.replace("@a", &file("a")).replace("@b", &file("b")));
        let plan = run(&format!("explain {remote}")).concat().join("\n");
        assert_eq!(run(&remote), run(&local), "{query}\n{plan}");
        if kinds.contains(kind) && !plan.lines().any(|line| line.contains("SELECT") && line.contains(word)) {
            kept_here.push(format!("{query}\n{plan}"));
        }
    }
    assert!(kept_here.is_empty(), "{}", kept_here.join("\n\n"));
}

#[test]
fn postgres_computes_what_the_engine_would() {
    let server = Database::with("").server;
    let icu = "create database icu template template0 locale_provider icu icu_locale 'en'";
    server.connect("postgres").execute(icu);
    server.connect("icu").execute(TABLES);
    agrees(&project(&server.connect("icu").url(), ""), 'p');
}

#[test]
fn mariadb_computes_what_the_engine_would() {
    agrees(&mariadb(&TABLES.replace("TIMESTAMP", "datetime(6)")), 'm');
}

#[test]
fn sqlite_computes_what_the_engine_would() {
    agrees(&sqlite(&TABLES.replace("varchar(20)", "varchar(20) collate nocase")), 's');
}

#[test]
fn names_and_values_are_quoted() {
    for project in each(r#"create table "t'" ("x""y`" text); insert into "t'" values ('it''s\'), ('it''s')"#) {
        let found = project.query(r#"select count(*) from db."t'" where "x""y`" = 'it''s\'"#);
        assert_eq!(found.rows(), ["1"]);
        assert!(found.requests()[0].contains("WHERE"));
    }
}

#[test]
fn nulls_sort_where_they_are_asked_to() {
    for project in each("create table t (n int); insert into t values (null), (9), (4)") {
        let top = |order| project.query(&format!("select coalesce(n, 0) from db.t order by n {order} limit 2"));
        assert_eq!(top("nulls first").rows(), ["0", "4"]);
        assert_eq!(top("nulls last").rows(), ["4", "9"]);
    }
}

#[test]
fn like_heeds_case_and_escapes() {
    for project in each("create table t (s text); insert into t values ('p_q'), ('pzq'), ('P_Q')") {
        assert_eq!(project.query(r"select s from db.t where s like 'p\_q'").rows(), ["p_q"]);
    }
}

#[test]
fn nan_is_the_greatest_float() {
    let project = postgres("create table t (x float8); insert into t values (2), ('NaN')");
    assert_eq!(project.query("select x from db.t where x > 5").rows(), ["NaN"]);
}

#[test]
fn floats_reach_sqlite_bit_for_bit() {
    let floats = [0.1, -1.0 / 3.0, 5e-324, 1.2345678901234567e300, 2.0];
    let project = sqlite("create table t (x real) strict");
    let file = rusqlite::Connection::open(project.path("data.db")).unwrap();
    for float in floats {
        file.execute("insert into t values (?1)", [float]).unwrap();
    }
    let list = floats.map(|float| format!("'{float:e}'::double")).join(", ");
    let found =
        project.query(&format!("select count(*) from db.t where x in ({list}) and x >= (select min(x) from db.t)"));
    assert_eq!(found.rows(), ["5"]);
    assert!(found.requests().iter().any(|sql| sql.contains(" IN ")));
}

#[test]
fn the_time_zones_of_server_and_host_do_not_count() {
    let database = Database::with("create table t as select timestamptz '2025-03-01 20:00Z' as ts");
    database.execute(&format!("alter database {} set timezone = 'Asia/Tokyo'", database.name));
    let maria = MariaDb::with("create table t (ts timestamp); insert into t values ('2025-03-02 05:00:00')");
    for url in [database.url(), maria.url()] {
        let project = project(&url, "").env("TZ", "Asia/Tokyo");
        let found = project.query("select ts from db.t where ts < '2025-03-01 21:00:00'");
        assert_eq!(found.rows(), ["2025-03-01 20:00:00+00"]);
        assert!(found.requests()[0].contains("WHERE"));
        assert_eq!(project.query("select max(extract(hour from ts)) from db.t").rows(), ["20"]);
        let day = project.query("select max(ts::date), max(ts - interval '1 day') from db.t");
        assert_eq!(day.rows(), ["2025-03-01,2025-02-28 20:00:00+00"]);
        assert!(project.query("select max(ts::date) from db.t").requests()[0].contains("max("));
    }
}

#[test]
fn overflow_is_exact_or_an_error() {
    for project in each("create table t (n bigint not null); insert into t values (9223372036854775807), (1)") {
        project.query("select sum(n) from db.t").error();
        project.query("select max(n + 1) from db.t").error();
    }
}

#[test]
fn not_in_a_file_keeps_its_nulls_and_its_emptiness() {
    let project = postgres("create table t (n int); insert into t values (1), (2)");
    project.table("f.parquet", "select * from (values (1), (null)) as f (k)");
    assert!(project.query("select n from db.t where n not in (select k from 'f.parquet')").rows().is_empty());
    let all = project.query("select n from db.t where n not in (select k from 'f.parquet' where k > 5)");
    assert_eq!(all.sorted_rows(), ["1", "2"]);
}

#[test]
fn a_filter_stays_out_of_an_outer_joins_condition() {
    let project = postgres("create table a as values (1), (2); create table b as values (1)");
    let joined = project.query("select * from db.a left join db.b on a.column1 = b.column1 where a.column1 = 1");
    assert_eq!(joined.rows(), ["1,1"]);
}

#[test]
fn keys_of_each_type_reach_postgres() {
    let project = postgres(
        r#"create table t as select n, 'k"\' || n as s, (chr(65 + n % 2 * 32) || n) collate "en-x-icu" as icu,
               date '2000-01-01' + n as day, (n / 4.0)::numeric(9,2) as d, md5(n::text)::uuid as u, n::text::char(8) as c
           from generate_series(1, 60000) n;
           create index on t (u); analyze"#,
    );
    let keys = r#"select value as n, 'k"\' || value as s, chr(65 + value % 2 * 32) || value as icu,
            cast(cast(10957 + value as int) as date) as day, cast(value / 4.0 as decimal(12,3)) as d, '' || value as c,
            regexp_replace(md5('' || value), '(.{8})(.{4})(.{4})(.{4})', '\1-\2-\3-\4-') as u
        from generate_series(7, 300, 101)"#;
    project.table("keys.parquet", keys);
    for column in ["n", "s", "icu", "day", "d", "u", "c"] {
        let joined = project.query(&format!("select t.n from db.t join 'keys.parquet' k on t.{column} = k.{column}"));
        assert_eq!(joined.sorted_rows(), ["108", "209", "7"], "{column}");
        assert!(joined.requests().iter().any(|sql| sql.contains("= ANY(")), "{:?}", joined.requests());
    }

    project.table("many.parquet", "select value as n from generate_series(-5, 70000, 40) union all select null");
    let joined = project.query("select count(*), sum(t.n) from db.t join 'many.parquet' k using (n)");
    assert_eq!(joined.rows(), ["1500,45022500"]);
    assert!(joined.requests().iter().any(|sql| sql.contains("bitmap")), "{:?}", joined.requests());
}

#[test]
fn keys_reach_mariadb_and_sqlite() {
    let table = "create table t (n integer primary key, s varchar(9)); create index s on t (s); insert into t";
    let rows = "with recursive r (n) as (select 1 union all select n + 1 from r where n < 200)
                select a.n * 200 + b.n, concat('k', a.n * 200 + b.n) from r a, r b";
    for project in [mariadb(&format!("{table} {rows}; analyze table t")), sqlite(&format!("{table} {rows}"))] {
        project.write("keys.csv", "n,s\n777,k777\n9000000000,K778\n");
        for column in ["n", "s"] {
            let joined = project.query(&format!("select t.n from db.t join 'keys.csv' k on t.{column} = k.{column}"));
            assert_eq!(joined.rows(), ["777"]);
            assert!(joined.requests().iter().any(|sql| sql.contains("777")), "{:?}", joined.requests());
        }
    }
}
