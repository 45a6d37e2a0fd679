//! Files on this machine: formats, globs, shards and the columns in their paths.

use std::io::Write;
use std::process::Command;

use datafusion::arrow::ipc::writer::{FileWriter, StreamWriter};
use tokio::io::AsyncReadExt;

use crate::harness::{Project, block_on, data};

const HUNDRED: &str = "select value as id, 'row ' || value as name from generate_series(1, 100)";

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    drain(async_compression::tokio::bufread::GzipEncoder::new(bytes))
}

fn zstd(bytes: &[u8]) -> Vec<u8> {
    drain(async_compression::tokio::bufread::ZstdEncoder::new(bytes))
}

fn drain(mut encoder: impl AsyncReadExt + Unpin + Send) -> Vec<u8> {
    let mut bytes = vec![];
    block_on(encoder.read_to_end(&mut bytes)).unwrap();
    bytes
}

fn arrow_file() -> Vec<u8> {
    let batch = data::batch(HUNDRED);
    let mut writer = FileWriter::try_new(vec![], &batch.schema()).unwrap();
    writer.write(&batch).unwrap();
    writer.into_inner().unwrap()
}

#[test]
fn every_format_and_compression_gives_the_same_rows() {
    let (project, batch) = (Project::new(), data::batch(HUNDRED));
    let csv = data::csv(&batch);
    let mut stream = StreamWriter::try_new(vec![], &batch.schema()).unwrap();
    stream.write(&batch).unwrap();
    let files = [
        ("t.parquet", data::parquet(&batch, 30)),
        ("t.csv.gz", [gzip(&csv[..99]), gzip(&csv[99..])].concat()),
        ("t.ndjson.zst", zstd(&data::ndjson(&batch))),
        ("t.json", data::json(&batch)),
        ("t.arrow", arrow_file()),
        ("t.arrows", stream.into_inner().unwrap()),
    ];
    for (name, bytes) in files {
        let outcome =
            project.write(name, bytes).query(&format!("select count(*), max(name) from '{name}' where id > 10"));
        assert_eq!(outcome.rows(), ["90,row 99"], "{name}");
    }
}

#[test]
fn a_file_that_is_cut_short_is_an_error_that_names_it() {
    let (project, batch) = (Project::new(), data::batch(HUNDRED));
    let csv = data::csv(&batch);
    for (name, bytes) in [
        ("t.parquet", data::parquet(&batch, 30)),
        ("t.csv.gz", gzip(&csv)),
        ("t.csv.zst", zstd(&csv)),
        ("t.arrow", arrow_file()),
    ] {
        let outcome =
            project.write(name, &bytes[..bytes.len() * 2 / 3]).query(&format!("select sum(id) from '{name}'"));
        assert!(outcome.error().contains(name), "{}", outcome.stderr);
    }
}

#[test]
fn what_is_not_a_table_is_refused_by_name() {
    let project = Project::new();
    project.write("notes.odd", "a\n1\n").write("folder.csv/a.csv", "a\n1\n");
    for (path, message) in [
        ("gone.csv", "gone.csv"),
        ("none/*.csv", "no file matches"),
        ("notes.odd", "set `format`"),
        ("folder.csv", "is a directory"),
    ] {
        let outcome = project.query(&format!("select * from '{path}'"));
        assert!(outcome.error().contains(message), "{}", outcome.stderr);
    }
}

#[test]
fn standard_input_can_be_read_twice() {
    let sql = "select sum(a.n * b.n) from '-' a join '-' b on a.n = b.n";
    assert_eq!(Project::new().pipe("n\n1\n2\n3\n", &["--format", "csv", "-c", sql]).rows(), ["14"]);
}

#[test]
fn parquet_comes_through_a_pipe() {
    let project = Project::with_catalog("[tables.t]\nurl = '-'\nformat = 'parquet'");
    let (reader, mut writer) = std::io::pipe().unwrap();
    writer.write_all(&data::file("t.parquet", HUNDRED)).unwrap();
    drop(writer);
    let output = project.command().args(["--format", "csv", "-c", "select sum(id) as s from t"]).stdin(reader).output();
    assert_eq!(String::from_utf8(output.unwrap().stdout).unwrap(), "s\n5050\n");
}

#[test]
fn parquet_shards_are_matched_by_name_and_widened() {
    let project = Project::new();
    project.table("d/1.parquet", "select 1::int as lo, 9 as hi");
    project.table("d/2.parquet", "select 8 as hi, 5000000000 as lo, 'new' as note");
    project.write("d/.hidden.parquet", "not a table");
    let outcome = project.query("select lo, hi, note from 'd/*.parquet'");
    assert_eq!(outcome.sorted_rows(), ["1,9,", "5000000000,8,new"]);
    assert_eq!(project.query("select hi from 'd/*.parquet' where note is null").rows(), ["9"]);
}

#[test]
fn a_declared_type_never_rounds_a_parquet_value() {
    let project = Project::with_catalog("[tables.t]\nurl = 't.parquet'\ncolumns = { x = 'bigint' }");
    assert_eq!(project.table("t.parquet", "select 2.0::double as x").query("select x from t").rows(), ["2"]);
    let outcome = project.table("t.parquet", "select 2.5::double as x").query("select x from t");
    assert!(outcome.error().contains("column \"x\""), "{}", outcome.stderr);
}

#[test]
fn statistics_do_not_hide_nan() {
    let project = Project::new();
    let batch = data::batch("select column1::double as x from (values ('2'), ('NaN'), ('1'), ('3'))");
    project.write("t.parquet", data::parquet(&batch, 2));
    assert_eq!(project.query("select x from 't.parquet' where x > 5").rows(), ["NaN"]);
}

#[test]
fn folders_become_columns_and_rule_out_files() {
    for format in ["parquet", "csv"] {
        let project = Project::new();
        for (folders, id) in [("year=2023/month=07", 1), ("year=2024/month=07", 2), ("year=2024/month=a%2Fb", 3)] {
            project.table(&format!("t/{folders}/part.{format}"), &format!("select {id} as id, 'x' as name"));
        }
        let query = |rest: &str| project.query(&format!("select id, year + 1, month from 't/**/*.{format}' {rest}"));
        assert_eq!(query("").sorted_rows(), ["1,2024,07", "2,2025,07", "3,2025,a/b"]);
        assert_eq!(query("where year = 2023 or id = 3").sorted_rows(), ["1,2024,07", "3,2025,a/b"]);
        assert_eq!(query("where year = 2024 and month = '07'").rows(), ["2,2025,07"]);
        assert!(query("where year = 1999").rows().is_empty());
    }
}

#[test]
fn a_declared_column_is_in_the_files_or_in_their_folders() {
    for format in ["parquet", "csv"] {
        let query = |column: &str| {
            let project = Project::with_catalog(&format!("[tables.t]\nurl = '*/*.{format}'\ncolumns.{column} = 'int'"));
            project.table(&format!("month=07/t.{format}"), "select 1 as id, 'x' as name").query("select month from t")
        };
        assert_eq!(query("month").rows(), ["7"]);
        assert!(query("mnoth").error().contains("mnoth"));
    }
}

#[test]
fn spark_timestamps_reach_past_the_range_of_nanoseconds() {
    use datafusion::parquet::data_type::{Int96, Int96Type};
    use datafusion::parquet::file::writer::SerializedFileWriter;
    use datafusion::parquet::schema::parser::parse_message_type;

    let schema = parse_message_type("message t { required int96 until; }").unwrap();
    let mut file = SerializedFileWriter::new(vec![], schema.into(), Default::default()).unwrap();
    let mut group = file.next_row_group().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    let last_julian_day = Int96::from(vec![0, 0, 5_373_484]);
    column.typed::<Int96Type>().write_batch(&[last_julian_day], None, None).unwrap();
    column.close().unwrap();
    group.close().unwrap();
    let project = Project::new();
    let outcome = project.write("t.parquet", file.into_inner().unwrap()).query("select until::date from 't.parquet'");
    assert_eq!(outcome.rows(), ["9999-12-31"]);
}

#[test]
fn a_thousand_shards_need_few_descriptors() {
    let project = Project::new();
    let parquet = data::file("t.parquet", "select 1 as n");
    for n in 0..1000 {
        project.write(&format!("d/{n}.csv"), "n\n1\n").write(&format!("d/{n}.parquet"), &parquet);
    }
    let sql = "select (select sum(n) from 'd/*.csv') + (select sum(n) from 'd/*.parquet') as s";
    let mut command = Command::new("sh");
    command.args([
        "-c",
        "ulimit -n 64 && exec \"$@\"",
        "sh",
        env!("CARGO_BIN_EXE_tukwila"),
        "--format",
        "csv",
        "-c",
        sql,
    ]);
    let output = command.current_dir(project.path("")).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stdout), "s\n2000\n", "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn paths_are_relative_to_the_catalog_and_only_needed_sources_are_contacted() {
    let (project, files) = (Project::new().env("NAME", "t"), crate::harness::FileServer::start());
    let catalog = format!("[tables.t]\nurl = '${{NAME}}-*.csv'\n[tables.far]\nurl = '{}'", files.url("/far.csv"));
    project.write("in [x]/c.toml", catalog).write("in [x]/t-1.csv", "n\n1\n").write("in [x]/t-2.csv", "n\n2\n");
    let sql = "with far as (from public.t) select sum(n) from far";
    assert_eq!(project.query_with(&["--catalog", "in [x]/c.toml"], sql).rows(), ["3"]);
    assert!(files.requests().is_empty());
}
