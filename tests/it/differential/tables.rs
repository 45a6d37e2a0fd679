//! Small tables with repeated and NULL keys, each placed in a source of a random kind.

use std::fmt::Write;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int32Array, Int64Array, RecordBatch, StringArray};
use datafusion::prelude::SessionContext;
use itertools::Itertools;
use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

use crate::harness::library::cells;
use crate::harness::{Database, FileServer, MariaDb, Project, data};

pub const TABLES: usize = 6;
pub const WORDS: [&str; 6] = ["a", "A", "ab", "b", "B_", "o'x"];

pub struct World {
    pub project: Project,
    /// Both hold every table.
    pub oracle: SessionContext,
    pub postgres: Database,
    _servers: (MariaDb, FileServer),
}

impl World {
    pub fn new(random: &mut StdRng) -> Self {
        let tables = (0..TABLES).map(|_| table(random)).collect_vec();
        let script = tables.iter().enumerate().map(|(n, rows)| script(n, rows)).join("\n");
        let (postgres, mariadb, web) = (Database::with(&script), MariaDb::with(&script), FileServer::start());
        if random.random() {
            postgres.execute("analyze");
        }
        let project = Project::new();
        rusqlite::Connection::open(project.path("data.db")).unwrap().execute_batch(&script).unwrap();

        let latency = ["1ms", "50ms"].choose(random).unwrap();
        let sources = [
            ("near", postgres.url()),
            ("far", postgres.url()),
            ("maria", mariadb.url()),
            ("lite", "sqlite://data.db".into()),
        ];
        let mut catalog = String::new();
        for (name, url) in &sources {
            let (concurrency, share_keys) = (random.random_range(1..4), random.random_ratio(9, 10));
            writeln!(catalog, "[sources.{name}]\nurl = '{url}'\nlatency = '{latency}'\nconcurrency = {concurrency}\nshare_keys = {share_keys}").unwrap();
        }
        // Few places, so that tables often share one.
        let places = ["near", "near", "far", "maria", "lite", "parquet", "csv", "ndjson"];
        let count = random.random_range(1..5);
        let places = places.sample(random, count).copied().collect_vec();
        let oracle = SessionContext::new();
        for (n, rows) in tables.into_iter().enumerate() {
            writeln!(catalog, "[tables.t{n}]").unwrap();
            let place = *places.choose(random).unwrap();
            let bytes = match place {
                "parquet" => Some(data::parquet(&rows, 7)),
                "csv" => Some(data::csv(&rows)),
                "ndjson" if rows.num_rows() > 0 => Some(data::ndjson(&rows)),
                _ => None,
            };
            match bytes {
                Some(bytes) => {
                    let file = format!("t{n}.{place}");
                    project.write(&file, &bytes);
                    let url = if random.random() { web.put(&format!("/{file}"), bytes) } else { file };
                    writeln!(catalog, "url = '{url}'").unwrap();
                    if place != "parquet" {
                        writeln!(catalog, "columns = {{ id = 'int', a = 'int', b = 'bigint', s = 'text' }}").unwrap();
                    }
                }
                None => writeln!(catalog, "source = '{}'\ntable = 't{n}'", place.replace("ndjson", "near")).unwrap(),
            }
            if let Some(rows) = [None, Some(1), Some(30), Some(20_000), Some(50_000_000)].choose(random).unwrap() {
                writeln!(catalog, "rows = {rows}").unwrap();
            }
            oracle.register_batch(format!("t{n}"), rows).unwrap();
        }
        project.write("tukwila.toml", catalog);
        Self { project, oracle, postgres, _servers: (mariadb, web) }
    }
}

pub fn table(random: &mut StdRng) -> RecordBatch {
    let rows = *[0, 1, 4, 9, 9, 16, 16, 25, 25].choose(random).unwrap();
    let (keys, nulls) = (random.random_range(3..12), *[0.0, 0.2].choose(random).unwrap());
    let mut draw = |values: i32| {
        (0..rows).map(|_| (!random.random_bool(nulls)).then(|| random.random_range(0..values))).collect_vec()
    };
    let columns: [(_, ArrayRef, _); 4] = [
        ("id", Arc::new(Int32Array::from_iter_values(0..rows)), true),
        ("a", Arc::new(Int32Array::from(draw(keys))), true),
        ("b", Arc::new(Int64Array::from_iter(draw(8).into_iter().map(|b| Some(i64::from(b?) - 1)))), true),
        (
            "s",
            Arc::new(StringArray::from_iter(
                draw(WORDS.len() as i32).into_iter().map(|word| Some(WORDS[word? as usize])),
            )),
            true,
        ),
    ];
    RecordBatch::try_from_iter_with_nullable(columns).unwrap()
}

/// In SQL that all three databases take.
pub fn script(n: usize, rows: &RecordBatch) -> String {
    let mut script = format!(
        "create table t{n} (id int primary key, a int, b bigint, s varchar(8)); create index a{n} on t{n} (a);"
    );
    for row in cells(std::slice::from_ref(rows)) {
        let text = if row[3] == "NULL" { row[3].clone() } else { format!("'{}'", row[3].replace('\'', "''")) };
        write!(script, "insert into t{n} values ({}, {text});", row[..3].join(", ")).unwrap();
    }
    script
}
