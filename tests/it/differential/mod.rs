//! Random queries over random tables, spread at random over the kinds of source and described with wrong sizes, give
//! plain DataFusion's rows in every `adaptive` mode, and on workers. DataFusion has faults of its own, so PostgreSQL settles a
//! difference. `DIFFERENTIAL_SEEDS=100..200` runs other seeds.

pub mod queries;
pub mod tables;

use datafusion::prelude::SessionContext;
use itertools::Itertools;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::harness::library::{batches, cells};
use crate::harness::{Database, Worker, block_on};
use queries::Query;
use tables::World;

const QUERIES_PER_SEED: usize = 25;

#[test]
fn every_mode_gives_the_rows_of_plain_datafusion() {
    let seeds = std::env::var("DIFFERENTIAL_SEEDS").unwrap_or_else(|_| "0..9".into());
    let (first, end) = seeds.split("..").map(|seed| seed.parse::<u64>().unwrap()).collect_tuple().unwrap();
    let mut differences = vec![];
    for seed in first..end {
        let mut random = StdRng::seed_from_u64(seed);
        let world = World::new(&mut random);
        let session = world.project.session(random.random_ratio(1, 4).then_some(32 << 20));
        let workers = Worker::several(2 + seed as usize % 2, &world.project);
        let spreading = Worker::session(&workers, &session);
        for _ in 0..QUERIES_PER_SEED {
            let query = Query::new(&mut random);
            let mut expected = if query.needs_postgres {
                of_postgres(&query, &world.postgres)
            } else {
                of_datafusion(&query, &world.oracle)
            };
            for mode in ["on", "off", "materialize", "workers"] {
                let (session, adaptive) = if mode == "workers" { (&spreading, "on") } else { (&session, mode) };
                session.set("adaptive", adaptive).unwrap();
                let rows = batches(session, &query.sql).map(|batches| lines(cells(&batches), &query));
                if mode == "on" && rows.as_ref().is_ok_and(|rows| *rows != expected) {
                    expected = of_postgres(&query, &world.postgres);
                }
                if rows.as_ref().ok() != Some(&expected) {
                    let rows = rows.map(|rows| {
                        (rows.len(), rows.into_iter().filter(|row| !expected.contains(row)).take(3).collect_vec())
                    });
                    differences.push(format!(
                        "seed {seed}, {mode}: {}\n  {} rows expected; got {rows:?}",
                        query.sql,
                        expected.len()
                    ));
                    break;
                }
            }
        }
    }
    assert!(differences.is_empty(), "{} differences:\n{}", differences.len(), differences.join("\n"));
}

fn of_postgres(query: &Query, postgres: &Database) -> Vec<String> {
    let value = |value: &str| if value.is_empty() { "NULL".to_owned() } else { value.to_owned() };
    lines(postgres.rows(&query.sql).iter().map(|row| row.split(',').map(value).collect()).collect(), query)
}

fn of_datafusion(query: &Query, datafusion: &SessionContext) -> Vec<String> {
    let batches = block_on(async { datafusion.sql(&query.sql).await?.collect().await });
    lines(cells(&batches.unwrap_or_else(|error| panic!("{}\n{error}", query.sql))), query)
}

fn lines(rows: Vec<Vec<String>>, query: &Query) -> Vec<String> {
    let lines = rows.into_iter().map(|row| row.join(","));
    if query.is_ordered { lines.collect() } else { lines.sorted().collect() }
}
