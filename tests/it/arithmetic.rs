//! Overflow is an error wherever arithmetic happens, and what fits is exact.

use crate::harness::{Project, library};

const MAX: &str = "9223372036854775807";
const NINES: &str = "99999999999999999999999999999999999999";

/// The first value of each query's result, or its error. `t` holds the two largest integers and decimals, and the least
/// integer.
fn run<const N: usize>(queries: [&str; N]) -> [(String, Result<String, String>); N] {
    let project = Project::with_catalog("[tables.t]\nurl = 't.parquet'");
    let rows = format!(
        "select {MAX} - value as n, -{MAX} - 1 + value as least, value as id, 1 as one, cast('{NINES}' as decimal(38, 0)) - value as d from range(2)"
    );
    let session = project.table("t.parquet", &rows).session(None);
    queries.map(|query| {
        let sql = query.replace("MAX", MAX).replace("NINES", NINES);
        let first = library::batches(&session, &sql).map(|batches| library::cells(&batches)[0][0].clone());
        (sql, first.map_err(|error| error.to_string()))
    })
}

#[test]
fn overflow_is_an_error() {
    let outcomes = run([
        "select n + 1 from t",
        "select least - 1 from t",
        "select n * 2 from t",
        "select -least from t",
        "select cast(id + 2147483646 as int) * cast(2 as int) from t",
        "select MAX + 1",
        "select x + 1 from (select MAX as x)",
        "select coalesce(MAX, n) + 1 from t",
        "select (select max(n) from t) + 1",
        "select * from (values (MAX + 1))",
        "select id from t where n + 2 < 0",
        "select count(*) from t a join t b on a.n + 1 = b.least",
        "select count(*) from t a left join t b on a.id = b.id and a.n + b.n < 0 where b.id is null",
        "select max(n + 1) from t",
        "select count(*) from t group by n + 1",
        "select count(*) from t group by rollup (n + 1, id)",
        "select id from t order by n + 1",
        "select lag(n + 1) over (order by id) from t",
        "with recursive r(x) as (select 2 union all select x * x from r where x > 0) select count(*) from r",
        "select sum(n) from t",
        "select sum(n) from t group by one",
        "select sum(distinct n), count(distinct id) from t",
        "select sum(n) over () from t",
        "select sum(n) over (order by id rows 1 preceding) from t",
        "select d + 1 from t",
        "select d + d from t",
        "select cast('NINES' as decimal(38, 0)) + 1",
        "select cast(n as decimal(20, 0)) * cast(n + 0.0 as decimal(21, 1)) * 12 from t",
        "select sum(d) from t",
        "select sum(cast('6e37' as double)::decimal(38, 0) + id) from t",
        "select sum(cast('6e37' as double)::decimal(38, 0) + id) from t group by one",
        "select sum(arrow_cast(n, 'Duration(Nanosecond)')) from t",
    ]);
    for (sql, outcome) in outcomes {
        assert!(outcome.as_ref().is_err_and(|error| error.to_lowercase().contains("overflow")), "{sql}: {outcome:?}");
    }
}

#[test]
fn what_fits_is_exact() {
    let cases = [
        ("select n + id from t", MAX),
        ("select -(least + 1) from t order by id", MAX),
        ("select case when id = 1 then n + 1 end from t order by id desc", MAX),
        ("select sum(n) from t group by id order by id", MAX),
        ("select sum(n) filter (where id = 0) from t group by one", MAX),
        ("select sum(n) filter (where id = 2) from t", "NULL"),
        ("select sum(n + least) from t", "-2"),
        ("select sum(cast(n as decimal(38, 0))) from t", "18446744073709551613"),
        ("select sum(distinct one) + count(distinct id) from t", "3"),
        ("select sum(id + 5) over (order by id rows current row) from t order by id desc", "6"),
        ("select d + id from t", NINES),
        ("select max(id + 1) * 10 + max(id + 2) from t group by one + 1, one + 2", "23"),
        ("select sum(id + 1) over (order by id + 1) + sum(id + 2) over (order by 5 - id) from t order by id", "6"),
        ("select avg(d) > 0 from (select cast(n as decimal(30, 0)) as d from t)", "true"),
        (
            "select cast(-n as decimal(19, 0)) * cast(n as decimal(19, 0)) from t order by id",
            "-85070591730234615847396907784232501249",
        ),
        ("select cast(n as decimal(21, 1)) * cast(one as decimal(3, 2)) from t order by id", "9223372036854775807.000"),
        ("select date '2020-03-01' - date '2020-02-01' + id from t order by id", "29"),
    ];
    for ((sql, outcome), (_, expected)) in run(cases.map(|case| case.0)).into_iter().zip(cases) {
        assert_eq!(outcome.as_deref(), Ok(expected), "{sql}");
    }
}
