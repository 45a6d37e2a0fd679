//! Running queries, seen through their traces.

use super::Shop;
use crate::harness::{Outcome, Project, wait_until};

const CHAIN: &str =
    "select count(*), sum(p.days), max(o.note) > '' from customers c join sales.orders o on o.customer = c.id
    join carrier.parcels p on p.order_id = o.id";

/// The statements that read from `table`.
fn reads<'a>(outcome: &'a Outcome, table: &str) -> Vec<&'a str> {
    outcome.requests().into_iter().filter(|text| text.contains(&format!("FROM \"{table}\" "))).collect()
}

fn actions(outcome: &Outcome) -> String {
    outcome.trace.iter().filter(|record| record["kind"] == "rule").map(|record| record["actions"].to_string()).collect()
}

#[test]
fn keys_go_along_the_join_graph_unless_the_plan_is_static() {
    let (shop, sql) = (Shop::new(), format!("{CHAIN} where c.id = 7 or c.name = 'c1200'"));
    for (mode, is_keyed) in [("on", true), ("off", false)] {
        let outcome = shop.project.query_with(&["--set", &format!("adaptive={mode}")], &sql);
        assert_eq!(outcome.rows(), ["40,39,true"]);
        assert_eq!(reads(&outcome, "orders")[0].contains("7,1200"), is_keyed, "{:?}", outcome.requests());
        assert_eq!(reads(&outcome, "parcels")[0].contains("7,1200,2007"), is_keyed, "{:?}", outcome.requests());
    }
}

#[test]
fn a_wrong_estimate_fires_a_rule_that_replans_and_no_fetch_is_repeated() {
    let outcome = Shop::new().project.query(&format!("{CHAIN} where c.name like '%1234'"));
    assert_eq!(outcome.rows(), ["20,20,true"]);
    let kinds: Vec<_> =
        outcome.trace.iter().filter(|record| record["kind"] == "plan" || record["kind"] == "rule").collect();
    assert!(
        kinds[0]["kind"] == "plan" && kinds[1]["actions"].to_string().contains("replan") && kinds[2]["kind"] == "plan",
        "{kinds:#?}"
    );
    assert_eq!((reads(&outcome, "orders").len(), reads(&outcome, "parcels").len()), (1, 1));
}

#[test]
fn a_static_plan_is_made_once() {
    let outcome =
        Shop::new().project.query_with(&["--set", "adaptive=off"], &format!("{CHAIN} where c.name like '%1234'"));
    assert_eq!((outcome.rows(), outcome.traced("plan", "text").len()), (vec!["20,20,true"], 1));
}

#[test]
fn a_rule_picks_one_half_of_a_contingent_plan_with_no_replan() {
    let shop = Shop::new();
    for (pattern, rows, is_keyed) in [("%c17", 10, true), ("%c%", 20_000, false)] {
        let outcome = shop.project.query(&format!(
            "select o.note from customers c join sales.orders o on o.customer = c.id where c.name like '{pattern}'"
        ));
        assert_eq!((outcome.rows().len(), outcome.traced("plan", "text").len()), (rows, 1));
        assert!(actions(&outcome).contains("activate"), "{}", actions(&outcome));
        assert!(
            matches!(reads(&outcome, "orders")[..], [only] if only.contains("WHERE") == is_keyed),
            "{:?}",
            outcome.requests()
        );
    }
}

#[test]
fn a_cte_that_is_used_twice_runs_once() {
    let outcome = Shop::new().project.query(
        "with some as (select id, customer, random() as luck from sales.orders where id < 50)
         select count(*) from some a join some b on a.id = b.id and a.luck = b.luck join customers c on c.id = a.customer",
    );
    assert_eq!((outcome.rows(), reads(&outcome, "orders").len()), (vec!["50"], 1));
}

#[test]
fn an_empty_side_cancels_the_other_at_its_source() {
    let shop = Shop::new();
    for mode in ["on", "off"] {
        let sql = "select count(*) from sales.slow s join carrier.late l on l.id < s.id where l.id > 5";
        assert_eq!(shop.project.query_with(&["--set", &format!("adaptive={mode}")], sql).rows(), ["0"]);
        wait_until("the statement is cancelled", || shop.sales.running("slow") == 0);
    }
}

#[test]
fn a_fetch_that_turns_out_large_is_replaced_by_a_keyed_one() {
    let outcome = Shop::new().project.query("select count(*) from sales.endless e join carrier.late l on l.id = e.id");
    assert_eq!(outcome.rows(), ["1"]);
    assert!(
        matches!(reads(&outcome, "endless")[..], [whole, keyed] if !whole.contains("WHERE") && keyed.contains("WHERE")),
        "{:?}",
        outcome.requests()
    );
}

#[test]
fn a_join_that_explodes_is_stopped_and_planned_around() {
    let project = Project::new();
    // Nearly all of `a` and `b` have the key 0, which their counts of distinct keys do not show.
    let skewed = "select case when value % 2 = 0 then 0 else value end as k, value as v from range(20000)";
    project.table("a.parquet", skewed).table("b.parquet", skewed);
    project
        .table("c.parquet", "select value % 20000 as v, (value % 20000) * 2 - value % 20000 as w from range(100000)");
    let outcome = project.query(
        "select count(*) from 'a.parquet' a join 'b.parquet' b on a.k = b.k join 'c.parquet' c on c.v = a.v and c.w = b.v",
    );
    assert_eq!(outcome.rows(), ["100000"]);
    assert!(
        outcome.traced("event", "event").iter().any(|event| event.starts_with("threshold")),
        "{:#?}",
        outcome.traced("plan", "text")
    );
}

#[test]
fn a_row_that_the_join_drops_is_not_divided_by() {
    // Only the orders of store 0 would divide by zero, and no customer of town 1 has one.
    let sql = "select sum(10 / o.store) from customers c join sales.orders o on o.customer = c.id where c.town = 1";
    assert_eq!(Shop::new().project.query_with(&["--set", "adaptive=off"], sql).rows(), ["2000"]);
}

#[test]
fn a_large_grouping_is_sent_over_a_thin_link_and_done_here_over_a_wide_one() {
    let shop = Shop::new();
    for (bandwidth, is_sent) in [("10MB/s", true), ("1GB/s", false)] {
        let project = Project::with_catalog(&format!(
            "[sources.sales]\nurl = '{}'\nlatency = '1ms'\nbandwidth = '{bandwidth}'\n\
             [tables.orders]\nsource = 'sales'\ntable = 'orders'\nrows = 1_000_000",
            shop.sales.url()
        ));
        let outcome = project.query("select id from orders group by id having sum(amount) = 6 and max(id) < 14");
        assert_eq!(outcome.sorted_rows(), ["13", "6"]);
        assert_eq!(reads(&outcome, "orders")[0].contains("GROUP BY"), is_sent, "{:?}", outcome.requests());
    }
}

#[test]
fn a_database_groups_once_for_all_grouping_sets() {
    let sql = "select store, amount > 2, count(*) from sales.orders where id < 2 group by rollup (store, amount > 2)";
    let outcome = Shop::new().project.query(sql);
    assert_eq!(outcome.sorted_rows(), [",,2", "0,,1", "0,false,1", "1,,1", "1,false,1"]);
    assert!(matches!(reads(&outcome, "orders")[..], [only] if only.contains("GROUP BY")), "{:?}", outcome.requests());
}

#[test]
fn the_top_rows_of_one_input_are_joined_first() {
    let shop = Shop::new();
    let latest = |join: &str, condition: &str| {
        shop.project.query(&format!(
            "select o.id from sales.orders o {join} carrier.parcels p on p.order_id = o.id and {condition}
             order by o.id desc limit 3 offset 1"
        ))
    };
    // The last condition is true of half the parcels, but of none near the top.
    for (join, condition, ids, statements) in [
        ("left join", "p.id % 4 = 0", ["19998", "19997", "19996"], 1),
        ("join", "p.id >= 0", ["19999", "19998", "19998"], 1),
        ("join", "p.id < 20001", ["9999", "9999", "9998"], 2),
    ] {
        let outcome = latest(join, condition);
        assert_eq!(outcome.rows(), ids);
        let orders = reads(&outcome, "orders");
        assert!(orders.len() == statements && orders[0].contains("LIMIT"), "{:#?}", outcome.requests());
    }
}

#[test]
fn a_wager_on_a_range_gives_the_rows_of_a_static_plan_whether_won_or_lost() {
    let project = Project::new();
    let a = "select value as id, nullif(value % 9000, 7) as k, date '2020-01-01' + cast(value / 900 as int) as day,
        case when value = 5 then cast('NaN' as double) else cast(value as double) end as x,
        cast(case when value < 3 then 1e9 else value end as decimal(12, 2)) as price from range(210000)";
    project.table("a.parquet", a).table("b.parquet", "select value as k, md5('' || value) as tag from range(9000)");
    for (rest, is_lost) in [
        ("order by k desc, id", false),
        ("order by k desc nulls last, id", false),
        ("order by k nulls first, id desc", false),
        ("order by day desc, id", false),
        ("order by x desc", false),
        ("order by price desc, id", true),
        ("join 'b.parquet' using (k) order by day, tag, id", false),
        ("join 'b.parquet' b on b.k = id / 23 + 190 order by id desc", true),
        ("where not exists (select 1 from 'b.parquet' b where b.k = a.k and b.k > 2) order by id desc", true),
    ] {
        let sql = format!("select id from 'a.parquet' a {rest} limit 5");
        let (outcome, fixed) = (project.query(&sql), project.query_with(&["--set", "adaptive=off"], &sql));
        assert_eq!(outcome.rows(), fixed.rows(), "{sql}");
        let plans = outcome.traced("plan", "text");
        let has_lost = plans.iter().any(|plan| !plan.contains("wager") && plan.contains("a.parquet"));
        assert_eq!((plans[0].contains("wager"), has_lost), (true, is_lost), "{sql}\n{plans:#?}");
    }
    let ends = project.query("select min(k), max(day), max(price) from 'a.parquet'");
    assert_eq!(ends.rows(), ["0,2020-08-21,1000000000.00"]);
    assert!(matches!(ends.traced("plan", "text")[..], [only] if only.contains("wager")));
}

#[test]
fn a_result_is_not_narrowed_again_by_the_keys_that_made_it() {
    let project = Project::new();
    project.table("a.parquet", "select md5('' || value) as k from range(30000)");
    project.table("b.parquet", "select md5('' || (value * 30)) as k, value as id from range(1000000)");
    project.table("c.parquet", "select value % 1000000 as id from range(2000000)");
    let outcome = project.query(
        "select count(*) from 'a.parquet' a join 'b.parquet' b using (k) join 'c.parquet' c using (id) where a.k like '%'",
    );
    assert_eq!(outcome.rows(), ["2000"]);
    assert!(outcome.traced("plan", "text").len() < 6, "{:#?}", outcome.traced("plan", "text"));
}

#[test]
fn a_scan_that_two_branches_need_is_sent_once() {
    let outcome = Shop::new().project.query(
        "select median(amount) from sales.orders where id < 700
         union all select count(distinct md5('' || amount)) from sales.orders where id < 700",
    );
    assert_eq!((outcome.rows().len(), reads(&outcome, "orders").len()), (2, 1), "{:?}", outcome.requests());
}

#[test]
fn keys_pass_a_left_join_whose_padded_rows_another_join_drops() {
    let outcome = Shop::new().project.query(
        "select count(*), sum(p.days) from carrier.parcels p left join sales.orders o on o.id = p.order_id, customers c
         where c.id = o.customer and c.name = 'c7'",
    );
    assert_eq!(outcome.rows(), ["20,20"]);
    assert!(reads(&outcome, "parcels")[0].contains("7,2007"), "{:?}", outcome.requests());
}
