//! What the optimizer sends where, and what the engine does when it was wrong.

mod adapting;
mod golden;

use crate::harness::{Database, Project};

/// Two far databases and a local file. Each customer has ten orders, and each order two parcels.
struct Shop {
    project: Project,
    sales: Database,
    _carrier: Database,
}

impl Shop {
    fn new() -> Self {
        let sales = Database::with(
            "create table orders as select id, id % 2000 as customer, id % 7 as amount, id % 5 as store, md5(id::text) as note
                 from generate_series(0, 19999) id;
             create index on orders (customer); alter table orders add primary key (id);
             create table stores as select id, 'store ' || id as name from generate_series(0, 4) id;
             create view slow as select * from orders where (select pg_sleep(100)::text) = '';
             create view endless as select generate_series(0, 20000000) as id;
             set default_statistics_target = 200; analyze",
        );
        let carrier = Database::with(
            "create table parcels as select id, id / 2 as order_id, id % 3 as days, md5(id::text) as label
                 from generate_series(0, 39999) id;
             create index on parcels (order_id);
             create view late as select 3 as id where (select pg_sleep(0.2)::text) = '';
             set default_statistics_target = 200; analyze",
        );
        let source = |name: &str, url: String| {
            format!("[sources.{name}]\nurl = '{url}'\nlatency = '40ms'\nbandwidth = '2MB/s'\n")
        };
        let project = Project::with_catalog(&format!(
            "{}{}[tables.customers]\nurl = 'customers.parquet'\n",
            source("sales", sales.url()),
            source("carrier", carrier.url()),
        ));
        let customers = "select cast(value as int) as id, value % 100 as town, 'c' || value as name from range(2000)";
        project.table("customers.parquet", customers);
        Self { project, sales, _carrier: carrier }
    }
}
