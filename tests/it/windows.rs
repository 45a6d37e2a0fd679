//! Ranks and totals over windows that span many batches, against PostgreSQL.

use itertools::Itertools;

use crate::harness::{Database, Project};

#[test]
fn ranks_and_totals_agree_with_postgresql() {
    let database = Database::with(
        "create table t as select id, nullif(id % 3, 2) as few, id / 5 as many, nullif(id * 7 % 11, 0) as tie,
             nullif(id * 13 % 101, 5) - 50 as n, (nullif(id % 97, 1) / 4.0)::numeric(9, 2) as d, (id % 64)::float8 as f
         from generate_series(1, 20000) id",
    );
    let project = Project::with_catalog(&format!(
        "[sources.db]\nurl = '{}'\n[tables.t]\nsource = 'db'\ntable = 't'",
        database.url()
    ));
    let totals = "count(*) over w, count(n) over w, sum(n) over w, min(n) over w, max(d) over w, sum(d) over w, \
                  cast(sum(f) over w as bigint), cast(floor(avg(d) over w) as bigint), cast(floor(avg(f) over w) as bigint)";
    let windows = [
        "",
        "partition by few",
        "partition by many order by tie",
        "order by few desc nulls last, tie",
        "partition by many order by id desc",
        "partition by few order by tie, id rows unbounded preceding",
        "partition by few order by id rows between unbounded preceding and unbounded following",
    ];
    for window in windows {
        let by_place = "row_number() over w, lag(n) over w, lead(d, 3, 0.00) over w, lag('a long text ' || id, 900, 'none') over w, \
                        lead(id, -2) over w, lag(id, 0) over w, first_value('a long text ' || n) over w, last_value(d) over w";
        let number = if window.contains("id") { by_place } else { "0" };
        let sql =
            format!("select id, rank() over w, dense_rank() over w, {number}, {totals} from t window w as ({window})");
        let (ours, theirs) = (project.query(&sql), database.rows(&sql).into_iter().sorted());
        assert_eq!(ours.sorted_rows().into_iter().zip_eq(theirs).find(|(one, other)| one != other), None, "{window}");
    }
}
