//! Runs the files in `tests/sql` with the tables spread over sources in several ways, and in PostgreSQL itself.
//!
//! To add a case, write its query and run `UPDATE_SLT=1 cargo test sql::postgresql`, which fills in PostgreSQL's rows.

use std::io;
use std::path::PathBuf;

use sqllogictest::{DB, DBOutput, DefaultColumnType, Runner};
use tukwila::Session;

use self::Place::*;
use crate::harness::{Database, FileServer, Project, block_on, library};

const TABLES: &str = include_str!("../sql/tables.sql");

#[derive(Clone, Copy)]
enum Place {
    /// One of two databases.
    Postgres(usize),
    Http(&'static str),
    Local(&'static str),
}

/// `refunds` has no rows to infer types from, so it is never in a text file.
const NAMES: [&str; 9] = ["customers", "products", "orders", "parcels", "refunds", "a", "b", "visits", "clicks"];

const SPREAD: [Place; 9] = [
    Postgres(0),
    Local("csv"),
    Postgres(1),
    Http("csv"),
    Postgres(0),
    Http("parquet"),
    Postgres(1),
    Postgres(0),
    Http("parquet"),
];

const FILES: [Place; 9] = [
    Local("csv"),
    Local("parquet"),
    Local("parquet"),
    Local("ndjson"),
    Local("parquet"),
    Local("csv"),
    Local("ndjson"),
    Local("parquet"),
    Local("csv"),
];

#[test]
fn spread_and_adaptive() {
    check_tukwila(SPREAD, "on", None);
}

#[test]
fn spread_with_a_static_plan() {
    check_tukwila(SPREAD, "off", None);
}

#[test]
fn spread_and_replanned_after_every_join() {
    check_tukwila(SPREAD, "materialize", None);
}

#[test]
fn pushed_into_one_database() {
    check_tukwila([Postgres(0); 9], "on", None);
}

#[test]
fn local_files_in_tight_memory() {
    check_tukwila(FILES, "on", Some(8 << 20));
}

#[test]
fn postgresql_gives_the_expected_rows() {
    let database = Database::with(TABLES);
    let answer = |sql: &str| {
        let output = database.psql().args(["-F", "\t", "-P", "null=NULL", "-c", sql]).output()?;
        let cell = |cell| match cell {
            "t" => "true".to_owned(),
            "f" => "false".to_owned(),
            _ => String::from(cell),
        };
        let rows = String::from_utf8(output.stdout).unwrap();
        let rows = rows.lines().map(|row| row.split('\t').map(cell).collect()).collect();
        if output.status.success() { Ok(rows) } else { Err(io::Error::other(String::from_utf8_lossy(&output.stderr))) }
    };
    if std::env::var_os("UPDATE_SLT").is_some() {
        use sqllogictest::{default_normalizer, default_validator, strict_column_validator};
        let mut runner = Runner::new(|| async { Ok(Engine(&answer)) });
        for file in files() {
            let update =
                runner.update_test_file(file, " ", default_validator, default_normalizer, strict_column_validator);
            futures::executor::block_on(update).unwrap();
        }
    }
    check(&answer);
}

fn check_tukwila(places: [Place; 9], adaptive: &str, memory_limit: Option<usize>) {
    let databases = [Database::with(TABLES), Database::with(TABLES)];
    let (project, server) = (Project::new(), FileServer::start());
    let mut catalog =
        format!("sources.db0.url = '{}'\nsources.db1.url = '{}'\n", databases[0].url(), databases[1].url());
    let copier = project.write("tukwila.toml", &catalog).session(None);
    for (name, place) in NAMES.into_iter().zip(places) {
        let entry = match place {
            Postgres(number) => format!("source = 'db{number}', table = '{name}'"),
            Local(format) => format!("url = '{}'", copy(&copier, name, format, &project).display()),
            Http(format) => {
                let bytes = std::fs::read(copy(&copier, name, format, &project)).unwrap();
                format!("url = '{}'", server.put(&format!("{name}.{format}"), bytes))
            }
        };
        catalog += &format!("tables.{name} = {{ {entry} }}\n");
    }
    let session = project.write("tukwila.toml", catalog).session(memory_limit);
    session.set("adaptive", adaptive).unwrap();
    check(&|sql| library::batches(&session, sql).map(|batches| library::cells(&batches)).map_err(io::Error::other));
    block_on(session.shutdown());
}

fn copy(session: &Session, table: &str, format: &str, project: &Project) -> PathBuf {
    let path = project.path(&format!("{table}.{format}"));
    library::batches(session, &format!("copy (select * from db0.{table}) to '{}'", path.display())).unwrap();
    path
}

type Answer<'a> = &'a (dyn Fn(&str) -> io::Result<Vec<Vec<String>>> + Sync);

/// Reports every query that goes wrong, not just the first.
fn check(answer: Answer) {
    let mut runner = Runner::new(|| async { Ok(Engine(answer)) });
    let records = files().into_iter().flat_map(|file| sqllogictest::parse_file(file).unwrap());
    let failures: Vec<_> = records.filter_map(|record| Some(runner.run(record).err()?.to_string())).collect();
    assert!(failures.is_empty(), "{} failed:\n\n{}", failures.len(), failures.join("\n"));
}

fn files() -> Vec<PathBuf> {
    let folder = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/sql")).unwrap();
    folder.map(|entry| entry.unwrap().path()).filter(|path| path.extension().is_some_and(|e| e == "slt")).collect()
}

struct Engine<'a>(Answer<'a>);

impl DB for Engine<'_> {
    type Error = io::Error;
    type ColumnType = DefaultColumnType;

    fn run(&mut self, sql: &str) -> io::Result<DBOutput<DefaultColumnType>> {
        let rows: Vec<Vec<_>> = self.0(sql)?.into_iter().map(|row| row.into_iter().map(round).collect()).collect();
        Ok(DBOutput::Rows { types: vec![DefaultColumnType::Text; rows.first().map_or(1, Vec::len)], rows })
    }
}

/// Engines and formats differ in how many places a fraction has.
fn round(cell: String) -> String {
    match cell.parse::<f64>() {
        Ok(number) if cell.contains('.') => {
            format!("{number:.3}").trim_end_matches('0').trim_end_matches('.').to_owned()
        }
        _ => cell,
    }
}
