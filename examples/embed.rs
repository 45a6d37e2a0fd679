//! Joins a file with a table of the program's own, under a rule, and follows the query as it runs.
//!
//! `cargo run --example embed`

use std::sync::Arc;

use futures::TryStreamExt;
use tukwila::arrow::array::{ArrayRef, Float64Array, Int64Array, RecordBatch};
use tukwila::arrow::util::pretty::pretty_format_batches;
use tukwila::datafusion::datasource::MemTable;
use tukwila::{Parameters, Session};

#[tokio::main]
pub async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let catalog = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/overlap/tukwila.toml");
    let session = Session::open(Some(catalog.as_ref()), Some(256 << 20))?;
    session.add_rules("embed", r#"when closed(shop) then warn("the shop has been read")"#)?;

    let discounts = RecordBatch::try_from_iter([
        ("id", Arc::new(Int64Array::from(vec![101, 102])) as ArrayRef),
        ("factor", Arc::new(Float64Array::from(vec![0.5, 0.75]))),
    ])?;
    session.register_table("discounts", Arc::new(MemTable::try_new(discounts.schema(), vec![vec![discounts]])?))?;

    let sql = "select title, price * factor as offer from shop join discounts using (id) where price > $least";
    let mut query = session.query(sql, &Parameters::from([("least".into(), 10.into())]))?;

    // `query.monitor().cancel()` would end it from any task, and so does dropping it.
    let mut records = query.monitor().follow();
    let follower = tokio::spawn(async move {
        while let Some(record) = records.recv().await {
            eprintln!("{record}");
        }
    });

    let batches: Vec<_> = (&mut query).try_collect().await?;
    follower.await?;
    println!("{}", pretty_format_batches(&batches)?);
    assert_eq!(batches.iter().map(RecordBatch::num_rows).sum::<usize>(), 2);
    assert!(query.warnings()[0].contains("the shop has been read"));
    session.shutdown().await;
    Ok(())
}
