//! SQL that DataFusion refuses or answers otherwise than PostgreSQL, which is the oracle here.

use tukwila::Session;

use crate::harness::library::{batches, cells};
use crate::harness::{Database, Project};

const TABLES: &str = "
    create table a (id int, g int, f float8, d numeric(6,2));
    insert into a values (1, 1, 0.1, 0.1), (2, 1, 'NaN', 2.5), (3, 2, 1e300, null), (4, null, 1e-20, -2.5), (null, 2, null, 7);
    create table b (id int, qty int);
    insert into b values (2, 20), (3, 30), (3, 31), (3, 31), (5, null), (null, 60);
    create table moments (id int, instant timestamptz, local timestamp, day date);
    insert into moments values
        (1, '2025-03-01 20:00Z', '2025-03-01 20:00', '2025-03-02'),
        (2, '2025-03-09 07:30Z', '2025-03-09 02:30', '2025-03-09'),
        (3, '2025-11-02 05:30Z', '2025-11-02 01:30', '2025-11-02'),
        (4, '2025-07-01 04:00Z', '2025-07-01 00:00', '2025-07-01'),
        (5, null, null, null);";

/// Runs each query over the database, and over copies of its tables in memory.
fn agree(zone: &str, queries: &[&str]) {
    let database = Database::with(TABLES);
    database.execute(&format!(
        "select format('alter database %I set timezone = %L', current_database(), '{zone}') \\gexec"
    ));
    let project = Project::with_catalog(&format!("[sources.pg]\nurl = '{}'", database.url()));
    let sessions = ["view", "temp table"].map(|kind| {
        let session = project.session(None);
        for table in ["a", "b", "moments"] {
            batches(&session, &format!("create {kind} {table} as from pg.{table}")).unwrap();
        }
        session.set("timezone", zone).unwrap();
        (kind, session)
    });
    let mut differences = vec![];
    for sql in queries {
        let mut expected = database.rows(sql);
        expected.sort();
        for (kind, session) in &sessions {
            let found = rows(session, sql);
            if found.as_ref() != Ok(&expected) {
                differences.push(format!("{sql}\n  in {zone} over a {kind}: {found:?}\n  PostgreSQL: {expected:?}"));
            }
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

/// Sorted, and as psql prints them.
fn rows(session: &Session, sql: &str) -> Result<Vec<String>, String> {
    let cell = |cell: &String| match cell.as_str() {
        "NULL" => String::new(),
        "true" | "false" => cell[..1].into(),
        _ => cell.clone(),
    };
    let rows = cells(&batches(session, sql).map_err(|error| error.to_string())?);
    let mut rows: Vec<_> = rows.iter().map(|row| row.iter().map(cell).collect::<Vec<_>>().join(",")).collect();
    rows.sort();
    Ok(rows)
}

#[test]
fn subqueries_in_any_place() {
    agree(
        "UTC",
        &[
            "select id, exists (select 1 from b where b.id = a.id), not exists (select 1 from b where b.id > a.id + 1) from a",
            "select id, exists (select 1 from b), exists (select 1 from b where false) from a",
            "select id, id in (select id from b), id not in (select id from b where id > 0), id in (select id from b where false) from a",
            "select id, id not in (select b.id from b where qty > 25 * a.g) from a",
            "select id from a where id = 1 or id in (select id from b) or exists (select 1 from b where qty = 15 * a.id)",
            "select id, (select qty from b where b.id = a.id) from a where id <> 3",
            "select id, (select qty from b where b.id = a.id order by qty desc limit 1) from a",
            "select id, (select b.id from b where b.id > a.id order by qty nulls first limit 1 offset 1) from a",
            "select id, (select count(*) from b where b.id = a.id), (select sum(qty) from b where b.id <= a.id) from a",
            "select id, (select count(*) + a.g from b where b.id > a.id or a.id is null) from a",
            "select id, (select max(qty) from b where b.id = a.id having count(*) > 1) from a",
            "select a.id from a, b where a.id = b.id and 1 < (select count(*) from b c where c.qty < b.qty)",
            "select id from a where exists (select count(*) from b where b.id = a.id)",
            "select id from a where exists (select 1 from b where b.id = a.id offset 1)",
            "select id from a where 0 in (select count(*) from b where b.id = a.id)",
            "select id from a where exists (select 1 from b where b.id = a.id union all select 1 from b where qty = 15 * a.id)",
            "select g, sum(case when id in (select id from b) then 1 else 0 end) from a group by g",
            "select g, (select count(*) from b where b.id > a.g) from a group by g",
            "select id from a where id > 0 order by (select count(*) from b where b.id >= a.id), id limit 2",
            "select a.id, s.qty from a, lateral (select qty from b where b.id >= a.id order by qty limit 2) s",
            "select a.id, s.n from a left join lateral (select count(*) n from b where b.id = a.id) s on s.n < 2",
            "select id, next from a cross join lateral (select id + 1 as next) s",
            "select a.id, r from a, lateral (select rank() over (order by qty) r from b where b.id = a.id) s",
            "select id from a where not exists (select 1 from b where qty < 31 and not exists (select 1 from b c where c.qty >= b.qty and c.id = a.id))",
            "select id, (select max((select count(*) from b c where c.qty < b.qty + a.g)) from b where b.id = a.id) from a",
            "select id from a where exists (select 1 from b where b.id = a.id and qty in (select 10 * id from a))",
            "select * from b where (id, qty) in (select id, max(qty) from b group by id)",
            "select id from a where id > all (select id - 2 from b where id > 0)",
        ],
    );
    let two = "select (select n from range(2) b(n) where n <= a.n) from range(2) a(n)";
    assert!(rows(&Project::new().session(None), two).unwrap_err().contains("more than one row"));
}

#[test]
fn joins_with_using_and_set_operations_with_all() {
    agree(
        "UTC",
        &[
            "select id, g, qty, a.id, b.id from a full join b using (id)",
            "select id, count(*) from a right join b using (id) where id > 2 group by id order by id",
            "select * from (select id, g from a) x full join b using (id) full join (select 5 id, 0 z) y using (id)",
            "select id from b intersect all select id from b where qty <> 30 union all select 3",
            "select id, qty from b except all select 3, 31",
            "select id from b except all select id from a",
            "select id from b except select id from a",
        ],
    );
}

#[test]
fn subqueries_of_joins_and_joins_of_subqueries() {
    agree(
        "UTC",
        &[
            "select a.id, qty from a join b on a.id = b.id and qty = (select max(qty) from b c where c.id = a.id)",
            "select a.id, qty from a left join b on a.id <= b.id and exists (select 1 from b c where c.qty > b.qty + a.g)",
            "select a.id, qty from a right join b on a.id = b.id and a.id in (select g + 1 from a)",
            "select id, (select count(*) from (select * from b where id > a.id) x full join (select * from b where id = a.id) y using (qty)) from a",
            "select id, (select count(c.id) from b left join (select * from b where id > a.g) c on b.qty = c.qty) from a",
            "select id, (select sum(q) from (select distinct on (id) qty q from b where id >= a.id order by id, qty desc) s) from a",
            "select id, (select sum(n) from b, lateral (select count(*) n from b c where c.qty > b.qty and c.id <= a.id) s) from a",
            "select a.id, s.id from a left join lateral (select id from b where qty > a.g) s on s.id = a.id",
            "select id, v from a, lateral (values (id), (g)) s(v)",
            "select id, n from a, generate_series(g, id) n",
            "select id, v, n from a left join unnest(array[g, id]) with ordinality u(v, n) on v > 1",
            "select id from a where exists (select max(qty) from b where b.id = a.id group by qty having count(*) > 1)",
        ],
    );
}

#[test]
fn rows_and_quantifiers_keep_their_nulls() {
    let long: Vec<_> = (0..80).map(|n| format!("({n}, 2)")).collect();
    agree(
        "UTC",
        &[
            "select id, g, (id, g) in (select id, qty / 15 from b), (id, g) not in (select id, 1 from b where id > 0) from a",
            "select id from a where (id, g) not in (select id, qty / 15 from b where id < 5)",
            "select id, (id, g) = (4, null), (id, g) <> (1, 1), (id, g) < (3, 2), (g, id) >= (2, 3), (id, g) is null from a",
            "select id, (id, g) not in ((1, 1), (4, 2)), (id, g) is distinct from (4, null), (id, g) = (select 3, 2) from a",
            &format!("select id, (id, g) in ({}) from a", long.join(", ")),
            "select id, id > all (select id from b where id < 3), id < any (select id from b), id = all (select 3 from b) from a",
            "select id, id = any (array[1, 2.5]), id <> all (array[g, 3]), id = any (array[2, null]) from a",
            "select id, id <> any (select id from b where id >= a.id), id = any (select id from b), id >= all (select 1 where false) from a",
            "select count(*) from a join b on a.id is not distinct from b.id join a c on c.id = b.id",
            "select count(*) from a, b where a.id is not distinct from b.id and a.g * 15 = b.qty",
        ],
    );
}

#[test]
fn names_that_are_shared_or_repeated() {
    agree(
        "UTC",
        &[
            "select * from (select g, id from a) z left join b using (id)",
            "select * from (select id, g from a) x natural full join b natural left join (select 31 qty, 0 z) y",
            "select id, (select count(*) from b c(n) where n = id) from (a full join b using (id)), (select 1) o order by id",
            "select j.* from ((select id from a) x right join b using (id)) j",
            "select b.*, b.id, b.*, qty + 1 as qty from b",
            "select -id as id from a order by a.id limit 2",
            "with c as (select 1 n) select * from c, (with c as (select n + 1 n from c) select n m from c) s",
            "with recursive c as (select id from a union select id from b order by 1 limit 2) select * from c",
            "select distinct on (1) id, qty from b order by id, id, qty desc",
        ],
    );
}

#[test]
fn groups_windows_and_patterns() {
    agree(
        "UTC",
        &[
            "select count(*) from a group by ()",
            "select 1 from a where false group by ()",
            "select 1 from a having 1 < 2",
            "select g, id, grouping(g, id), count(*) from a group by rollup ((g, id)), ()",
            "select g, id, count(*) from a group by grouping sets (rollup (1, 2), (2), ())",
            "select id, sum(id) over (w order by id), count(*) over v from a window w as (partition by g), v as (w) order by rank() over v",
            "select count(distinct id), count(distinct qty) filter (where id = 3), sum(distinct qty), max(id) from b",
            "select p, 'a.b|c' similar to p, 'abab' not similar to p from (values ('a.b%'), ('(ab)+'), ('_[.b]_\\|c'), ('a'), (null)) v(p)",
            "select '5%' like '5#%' escape '#', '5x' like '5#%' escape '#', 'a\\b' like 'a\\b' escape '', 'a%' similar to 'a!%' escape '!'",
            "select to_char(local, 'YYYY-MM-DD HH24:MI:SS'), to_char(day, 'FMDD FMMonth yy \"Q\"Q Dy'), date(local) from moments",
            "select id, (lead(id, 1, -1.4) over (order by id))::float8 < -1.2, encode('\\x12ab'::bytea, 'hex') from a",
            "select to_date('20250309', 'YYYYMMDD')",
            "select t::date from generate_series(timestamp '2025-03-01', timestamp '2025-03-03', interval '1 day') t",
            "select * from (values ((select max(id) from a)), (1)) v",
            "select case when id = 1 then round(d, 0) else d end = 2.5 from a",
            "select id from a where (case when id in (select id from b) then id + 1 end) in (select id from b)",
            "select count(*) from a, b join lateral (values (a.id)) s(x) on b.id = x",
            "select max(day - date '2025-03-01') from moments where day - local::date = 0",
            "select mod(id, 2), sign(-id)::int, ceiling(d)::int from a",
        ],
    );
}

#[test]
fn numbers_and_operators() {
    agree(
        "UTC",
        &[
            "select id, f > 0.05, f > 0.0, f = 0.1, f in (0.1, 2.5), f between 0.0 and 0.2, f = d, f < 1e301 from a",
            "select id, coalesce(f, 1.5) > 0, case when id = 1 then 0.5 else f end > 0, greatest(f, d) > 0 from a",
            "select max(case when id = 1 then '10' else id end), min(coalesce(id, '-05')), sum(greatest(id, '3')) from a",
            "select id from a order by case when id > 1 then id else '10' end, id limit 2",
            "select count(*) from (select d from a union all select f from a) u where d > 0.0",
            "select id from a where f in (select d from a) and d in (select f from a)",
            "select a.id from (select id, f as x from a) a join (select d as x from a) c using (x)",
            "select id, d::int, (case when id = 1 then 1 else 2.5 end)::int from a where d > '0.095'",
            "select x > 0 from (values (1.5), (1e-20::float8), (1e300), (null)) v(x)",
            "select sum(d), sum(d::int), count(id), count(id::text) from a",
            "select (2 ^ 3)::int, 7 / 2, 'a' || 1 + 2, 1 is distinct from 2 and false, 1 = 1 is not null",
            "select distinct a.id, b.id, qty + 1, a.id::text from a, b where a.id = b.id order by b.id, qty + 1 fetch first 2 rows only",
            "select (select count(*) from generate_series(1, 2) t), (select count(*) from generate_series(1, 3) t)",
        ],
    );
}

#[test]
fn timestamps_in_each_zone() {
    let epoch = |times: &str| {
        let columns: Vec<_> = times.split("; ").map(|time| format!("extract(epoch from {time})::bigint")).collect();
        format!("select id, {} from moments", columns.join(", "))
    };
    let converted = [
        epoch("instant at time zone 'America/New_York'; local at time zone 'America/New_York'"),
        epoch("instant at time zone 'utc'; local at time zone '+05:30'; instant at time zone 'UTC-3'"),
        epoch("local at time zone 'UTC' at time zone 'Asia/Tokyo'; day at time zone 'UTC'"),
        epoch("instant::timestamp; local::timestamptz; day::timestamptz; instant::date"),
        epoch("date_trunc('day', instant); instant + interval '1 month'; instant - interval '1 day'"),
        epoch("day + interval '36 hours'; day + id * interval '1 day'; coalesce(instant, local, day)"),
        epoch("timestamptz '2025-03-09 02:30'; timestamptz '2025-03-01 20:00+09'; timestamp '9999-12-31 20:00+09'"),
    ];
    let compared = [
        "select id from moments where instant < '2025-03-01 21:00:00'",
        "select id from moments where instant >= timestamp '2025-03-02 05:00' and local < '9999-12-31'",
        "select id from moments where instant between '2025-03-02' and date '2025-07-01'",
        "select id, instant < local, instant = local, instant >= day, local >= day, instant < now() from moments",
        "select id, extract(hour from instant)::int, extract(day from instant)::int, instant::date, instant::time < '12:00:00' from moments",
    ];
    let queries: Vec<_> = converted.iter().map(String::as_str).chain(compared).collect();
    ["UTC", "Asia/Tokyo", "America/New_York"].into_iter().for_each(|zone| agree(zone, &queries));
}

#[test]
fn names_match_in_any_case_unless_that_is_unclear() {
    let project = Project::new();
    project.write("x.csv", "ID,Price,user\n1,5,u\n").write("y.csv", "id,at,returns\n1,6,7\n");
    project.write("j.ndjson", r#"{"user": {"id": 1, "firstName": "Ada"}}"#);
    project.table("both.parquet", r#"select 1 as "Price", 2 as price"#);
    for (sql, expected) in [
        ("select price, PRICE + 1 as Next, user, x.user from 'x.csv'", "Price,Next,user,user\n5,6,u,u\n"),
        ("from 'x.csv' where id = 1 union from (from 'x.csv' limit 1) select * order by 1", "ID,Price,user\n1,5,u\n"),
        ("from 'y.csv' select id + 1 n, substring('abc' from at - 4) s order by all", "n,s\n2,bc\n"),
        ("select n from (select j.user.firstName as n, user.id from 'j.ndjson' j) where id = 1", "n\nAda\n"),
        (r#"select price from (select x.price from 'x.csv' where "Price" = 5)"#, "Price\n5\n"),
        ("from 'x.csv' join 'y.csv' using (Id)", "ID,Price,user,at,returns\n1,5,u,6,7\n"),
        (r#"select "Price" from 'x.csv' where price = 5"#, "Price\n5\n"),
        ("select at.at, returns, 1, 1, * from 'y.csv' at", "at,returns,1,1,id,at,returns\n6,7,1,1,1,6,7\n"),
        (r#"select price, "Price" from 'both.parquet'"#, "price,Price\n2,1\n"),
        ("from range(3) a(n) semi join (values (1), (1)) b(n) using (n)", "n\n1\n"),
        ("from range(3) a(n) anti join (values (1), (null)) b(m) on n = m order by n", "n\n0\n2\n"),
        ("select count_if(n > 1) a, count_if(n > 9) b from (values (1), (2), (3), (null)) t(n)", "a,b\n2,0\n"),
        ("select list(n order by n desc)[1] a, approx_count_distinct(n) b from range(3) t(n)", "a,b\n2,3\n"),
        ("select dayofweek(date '2025-03-02') a, epoch(timestamp '1970-01-02')::int b", "a,b\n0,86400\n"),
        ("select * exclude (user), if(id = 1, 'y', 'n') yes, from read_csv('x.csv')", "ID,Price,yes\n1,5,y\n"),
    ] {
        assert_eq!(project.query(sql).text(), expected, "{sql}");
    }
    assert!(project.query("select Price from 'both.parquet'").error().contains(r#"write "Price" or "price""#));
    assert!(project.query(r#"select "price" from 'x.csv'"#).error().contains("did you mean `Price`?"));
}

#[test]
fn lists_from_parquet_go_into_functions() {
    use std::sync::Arc;

    use datafusion::arrow::array::{Float64Builder, ListBuilder, RecordBatch};
    use datafusion::arrow::datatypes::{DataType, Field};

    let mut lists = ListBuilder::new(Float64Builder::new()).with_field(Field::new("element", DataType::Float64, true));
    lists.append_value([Some(0.5)]);
    let batch = RecordBatch::try_from_iter([("l", Arc::new(lists.finish()) as _)]).unwrap();
    let mut file = datafusion::parquet::arrow::ArrowWriter::try_new(vec![], batch.schema(), None).unwrap();
    file.write(&batch).unwrap();
    let sql = "select array_sum(array_append(l, 15e-1)), cardinality(array_concat(array_repeat(l, 2), [[25e-1]])) from 't.parquet'";
    assert_eq!(Project::new().write("t.parquet", file.into_inner().unwrap()).query(sql).rows(), ["2.0,3"]);
}
