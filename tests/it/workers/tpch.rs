//! The 22 queries of TPC-H, over shards of CSV and of Parquet.

use std::fmt::Write;

use itertools::Itertools;
use tpchgen::distribution::Distributions;
use tpchgen::q_and_a::queries::query;
use tpchgen::text::TextPool;
use tpchgen::{csv, generators};

use super::{project, same_rows};
use crate::harness::Worker;

const SCALE: f64 = 0.005;
const SHARDS: i32 = 3;

/// For each query, values that leave it rows at this scale.
const PARAMETERS: [&str; 22] = [
    "90",
    "15|BRASS|EUROPE",
    "BUILDING|1995-03-15",
    "1993-07-01",
    "ASIA|1994-01-01",
    "1994-01-01|0.06|24",
    "UNITED STATES|PERU",
    "PERU|AMERICA|ECONOMY ANODIZED STEEL",
    "green",
    "1993-10-01",
    "PERU|0.001",
    "MAIL|SHIP|1994-01-01",
    "special|requests",
    "1995-09-01",
    "1996-01-01",
    "Brand#45|MEDIUM POLISHED|49|14|23|45|19|3|36|9",
    "Brand#13|JUMBO PKG",
    "250",
    "Brand#12|Brand#23|Brand#34|1|10|20",
    "g|1994-01-01|PERU",
    "PERU",
    "13|31|23|29|30|18|17",
];

const DECIMALS: [&str; 9] = [
    "l_quantity",
    "l_extendedprice",
    "l_discount",
    "l_tax",
    "o_totalprice",
    "p_retailprice",
    "ps_supplycost",
    "c_acctbal",
    "s_acctbal",
];

#[test]
fn every_query_gives_the_rows_of_one_process() {
    let (project, words) = (project(""), Distributions::static_default());
    let (text, mut catalog) = (TextPool::new(1 << 20, words), String::new());
    let mut table = |name: &str, header: &str, shards: Vec<String>| {
        for (n, rows) in shards.iter().enumerate() {
            project.write(&format!("{name}/{n}.csv"), format!("{header}\n{rows}\n"));
        }
        let decimals = DECIMALS.iter().filter(|it| header.contains(*it)).map(|it| format!("{it} = 'decimal(15,2)'"));
        writeln!(catalog, "[tables.{name}]\nurl = '{name}/*.csv'\ncolumns = {{ {} }}", decimals.format(", ")).unwrap();
    };
    macro_rules! generate {
        ($name:literal, $csv:ident, $count:expr, $generator:expr) => {
            let shard = |part: i32| ($generator)(part).iter().map(csv::$csv::new).join("\n");
            table($name, csv::$csv::header(), (1..=$count).map(shard).collect());
        };
        ($name:literal, $csv:ident, $generator:ident) => {
            let of =
                |part| generators::$generator::new_with_distributions_and_text_pool(SCALE, part, SHARDS, words, &text);
            generate!($name, $csv, SHARDS, of);
        };
    }
    generate!("lines", LineItemCsv, LineItemGenerator);
    generate!("orders", OrderCsv, OrderGenerator);
    generate!("customer", CustomerCsv, CustomerGenerator);
    generate!("part", PartCsv, PartGenerator);
    generate!("supplier", SupplierCsv, SupplierGenerator);
    generate!("partsupp", PartSuppCsv, SHARDS, |part| generators::PartSuppGenerator::new_with_text_pool(
        SCALE, part, SHARDS, &text
    ));
    generate!("nation", NationCsv, 1, |_| generators::NationGenerator::new_with_distributions_and_text_pool(
        words, &text
    ));
    generate!("region", RegionCsv, 1, |_| generators::RegionGenerator::new_with_distributions_and_text_pool(
        words, &text
    ));
    project.write("tukwila.toml", catalog + "[tables.lineitem]\nurl = 'lineitem-*.parquet'");
    for n in 0..4 {
        project.query(&format!("copy (from lines where l_linenumber % 4 = {n}) to 'lineitem-{n}.parquet'")).text();
    }

    let workers = Worker::several(3, &project);
    for (number, parameters) in (1..).zip(PARAMETERS) {
        let template = query(number).unwrap().replace(" (3)", "").replace(":s", "");
        // A view has no list of columns.
        let template = template.replace("create view", "with").replace("drop view revenue;", "");
        let template = template.replace("total_revenue) as", "total_revenue) as (").replace("l_suppkey;", "l_suppkey)");
        let values = parameters.split('|').enumerate().collect_vec();
        let sql = values.iter().rev().fold(template, |sql, (n, value)| sql.replace(&format!(":{}", n + 1), value));
        assert!(!same_rows(&project, &workers, &sql).rows().is_empty(), "query {number} has no rows");
    }
}
