//! First plans, as `EXPLAIN` prints them.

use super::Shop;

const CHAIN: &str = "select c.name, sum(p.days) from customers c join sales.orders o on o.customer = c.id
    join carrier.parcels p on p.order_id = o.id where c.town = 3 group by 1";

const PLANS: [(&str, &str); 10] = [
    ("keys_along_a_chain", CHAIN),
    (
        "one_source",
        "select s.name, count(*) from sales.orders o join sales.stores s on o.store = s.id group by 1 order by 2 desc limit 3",
    ),
    ("filter_that_stays_here", "select id from sales.orders where amount > 5 and md5(note) < '1' limit 4"),
    ("contingent", "select c.name, o.note from customers c join sales.orders o on o.customer = c.id where c.town = 3"),
    ("double_pipelined", "select o.note, p.label from sales.orders o join carrier.parcels p on p.order_id = o.id"),
    (
        "partial_aggregate",
        "select c.town, sum(o.amount), count(*) from customers c join sales.orders o on o.customer = c.id group by 1",
    ),
    (
        "top_of_each_shard",
        "select id from sales.orders union all select id from carrier.parcels order by 1 desc limit 2",
    ),
    (
        "shared_and_scalar",
        "with spent as (select customer, sum(amount) as total from sales.orders group by 1)
         select name from spent join customers on customer = id where total = (select max(total) from spent)",
    ),
    (
        "anti_join",
        "select name from customers c where town = 3 and not exists (select 1 from sales.orders o where o.customer = c.id)",
    ),
    (
        "partial_plan",
        "select count(*) from carrier.late l join customers c on c.id = l.id join sales.orders o on o.customer = c.town",
    ),
];

#[test]
fn first_plans() {
    let shop = Shop::new();
    let explain = |mode: &str, sql: &str| {
        let outcome = shop.project.run(&["--set", &format!("adaptive={mode}"), "-c", &format!("explain {sql}")]);
        let plan = outcome.text().split_inclusive('\n').take_while(|line| *line != "estimates\n");
        plan.collect::<String>().replace(&shop.project.path("").display().to_string(), "")
    };
    for (name, sql) in PLANS {
        insta::assert_snapshot!(name, explain("on", sql), sql);
    }
    for mode in ["off", "materialize"] {
        insta::assert_snapshot!(format!("chain_{mode}"), explain(mode, CHAIN), CHAIN);
    }
}
