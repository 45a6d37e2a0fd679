//! Test data: rows made by plain DataFusion, and the bytes of files that hold them.

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::{csv, json};
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::file::properties::WriterProperties;
use datafusion::prelude::{SessionConfig, SessionContext};

use super::block_on;

/// The result of a query that names no table, such as `select value as id from generate_series(1, 9)`.
pub fn batch(sql: &str) -> RecordBatch {
    let config = SessionConfig::new().with_target_partitions(1);
    let context = SessionContext::new_with_config(config);
    block_on(async {
        let frame = context.sql(sql).await.unwrap();
        let declared = frame.schema().inner().clone();
        let batches = frame.collect().await.unwrap();
        concat_batches(&batches.first().map_or(declared, RecordBatch::schema), &batches).unwrap()
    })
}

pub fn csv(batch: &RecordBatch) -> Vec<u8> {
    let mut writer = csv::Writer::new(vec![]);
    writer.write(batch).unwrap();
    writer.into_inner()
}

pub fn ndjson(batch: &RecordBatch) -> Vec<u8> {
    let mut writer =
        json::WriterBuilder::new().with_explicit_nulls(true).build::<_, json::writer::LineDelimited>(vec![]);
    writer.write(batch).unwrap();
    writer.into_inner()
}

/// One array of objects.
pub fn json(batch: &RecordBatch) -> Vec<u8> {
    format!("[{}]", String::from_utf8(ndjson(batch)).unwrap().trim_end().replace('\n', ",\n")).into_bytes()
}

pub fn parquet(batch: &RecordBatch, rows_per_group: usize) -> Vec<u8> {
    let properties = WriterProperties::builder().set_max_row_group_row_count(Some(rows_per_group)).build();
    let mut writer = ArrowWriter::try_new(vec![], batch.schema(), Some(properties)).unwrap();
    writer.write(batch).unwrap();
    writer.into_inner().unwrap()
}

/// The result of `sql` in the format that the file's name says.
pub fn file(name: &str, sql: &str) -> Vec<u8> {
    let batch = batch(sql);
    match name.rsplit('.').next() {
        Some("csv") => csv(&batch),
        Some("json") => json(&batch),
        Some("ndjson") => ndjson(&batch),
        Some("parquet") => parquet(&batch, 10_000),
        _ => panic!("no format for {name}"),
    }
}
