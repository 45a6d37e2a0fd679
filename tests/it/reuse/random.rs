//! Random queries, with a random part of their results saved and random changes to their sources in between, give the
//! rows of a fresh run and scan nothing that they show as skipped. `REUSE_SEEDS=100..200` runs other seeds.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::*;
use crate::differential::queries::Query;
use crate::differential::tables::{TABLES, script, table};
use crate::harness::{FileServer, data};

const QUERIES_PER_SEED: usize = 20;
const ROUNDS: usize = 3;

struct World<'d> {
    project: Project,
    postgres: &'d Database,
    sqlite: rusqlite::Connection,
    web: FileServer,
    places: Vec<&'static str>,
}

impl<'d> World<'d> {
    fn new(postgres: &'d Database, random: &mut StdRng) -> Self {
        let places = ["near", "near", "far", "lite", "web.parquet", "web.csv", "local.parquet"];
        let places = (0..TABLES).map(|_| *places.choose(random).unwrap()).collect();
        let project = Project::new();
        let sqlite = rusqlite::Connection::open(project.path("data.db")).unwrap();
        let world = Self { project, postgres, sqlite, web: FileServer::start(), places };
        let sources = [("near", postgres.url()), ("far", postgres.url()), ("lite", "sqlite://data.db".into())];
        let mut catalog = sources.map(|(name, url)| format!("[sources.{name}]\nurl = '{url}'\n")).concat();
        for (n, place) in world.places.iter().enumerate() {
            world.change(n, random);
            catalog += &format!("[tables.t{n}]\n");
            catalog += &match place.split_once('.') {
                Some(("web", _)) => format!("url = '{}'\n", world.web.url(&format!("{n}{place}"))),
                Some(_) => format!("url = '{n}{place}'\n"),
                None => format!("source = '{place}'\n"),
            };
            if place.ends_with("csv") {
                catalog += "columns = { id = 'int', a = 'int', b = 'bigint', s = 'text' }\n";
            }
            // Wrong sizes make the planner ship keys.
            catalog.extend(
                [None, Some(10), Some(50_000_000)].choose(random).unwrap().map(|rows| format!("rows = {rows}\n")),
            );
        }
        world.project.write("tukwila.toml", catalog);
        settle();
        world
    }

    /// Gives a table other rows.
    fn change(&self, n: usize, random: &mut StdRng) {
        let (rows, place) = (table(random), self.places[n]);
        let (sql, file) = (format!("drop table if exists t{n}; {}", script(n, &rows)), format!("{n}{place}"));
        match place {
            "near" | "far" => drop(self.postgres.execute(&sql)),
            "lite" => self.sqlite.execute_batch(&format!("begin; {sql} commit")).unwrap(),
            "web.csv" => drop(self.web.put(&file, data::csv(&rows))),
            "web.parquet" => drop(self.web.put(&file, data::parquet(&rows, 7))),
            _ => drop(self.project.write(&file, data::parquet(&rows, 7))),
        }
    }

    /// A new session, which finds each result that has been saved with this chance.
    fn session(&self, chance: f64, random: &mut StdRng) -> Session {
        let session = session(&self.project);
        session.set("state_dir", self.project.path("state").to_str().unwrap()).unwrap();
        let files = std::fs::read_dir(self.project.path("state/saved-results")).unwrap();
        for path in files.map(|file| file.unwrap().path()).sorted().filter(|_| !random.random_bool(chance)) {
            std::fs::remove_file(path).unwrap();
        }
        session
    }
}

#[test]
fn saved_results_never_change_an_answer() {
    let seeds = std::env::var("REUSE_SEEDS").unwrap_or_else(|_| "0..5".into());
    let (first, end) = seeds.split("..").map(|seed| seed.parse::<u64>().unwrap()).collect_tuple().unwrap();
    let (postgres, mut wholly, mut partly) = (quiet_database(""), 0, 0);
    for seed in first..end {
        let mut random = StdRng::seed_from_u64(seed);
        let world = World::new(&postgres, &mut random);
        let fresh = world.project.session(None);
        for _ in 0..QUERIES_PER_SEED {
            let query = Query::new(&mut random);
            for _ in 0..ROUNDS {
                if random.random_ratio(1, 4) {
                    world.change(random.random_range(0..TABLES), &mut random);
                }
                let session = world.session(*[0.5, 0.8, 1.0].choose(&mut random).unwrap(), &mut random);
                session.set("adaptive", ["on", "on", "off", "materialize"].choose(&mut random).unwrap()).unwrap();
                let [mut ran, mut expected] = [&session, &fresh].map(|session| run(session, &query.sql));
                block_on(session.shutdown());
                if !query.is_ordered {
                    ran.rows.sort();
                    expected.rows.sort();
                }
                let plan = ran.plans().concat();
                assert!(ran.rows == expected.rows, "seed {seed}: {}\n{plan}", query.sql);

                let first = ran.plans().remove(0);
                let is_planned = |table: &String| {
                    let mut scans = first.lines().filter(|line| line.trim_start().starts_with("scan"));
                    scans.any(|scan| scan.contains(&format!(" of {table}:")) || scan.contains(&format!("\"{table}\"")))
                };
                assert!(ran.scanned().iter().all(is_planned), "seed {seed}: {}\n{plan}", query.sql);
                if !ran.used().is_empty() {
                    *if ran.scanned().is_empty() { &mut wholly } else { &mut partly } += 1;
                }
            }
        }
    }
    let runs = (end - first) as usize * QUERIES_PER_SEED * ROUNDS;
    println!("of {runs} runs, {wholly} were served wholly and {partly} in part");
    assert!(wholly > runs / 10 && partly > runs / 10, "{wholly} and {partly} of {runs}");
}
