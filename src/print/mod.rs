//! Prints a result as its rows arrive, holding only a few batches at a time.

mod destination;
mod markdown;
mod table;

use std::pin::pin;
use std::time::Duration;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::arrow::error::ArrowError;
use futures::{Stream, StreamExt, TryStreamExt};
use tokio::time::{Instant, timeout_at};
use tukwila_engine::encode::{Encoding, csv, json, value};

pub use self::destination::Destination;
use self::table::Table;
use crate::failure::{Failure, Result};
use crate::terminal;

/// A table takes the widths of its columns from the rows that follow the first within this time, which is about the
/// longest delay that still feels immediate, or from this many rows.
const SAMPLE: (Duration, usize) = (Duration::from_millis(100), 1000);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Csv,
    Json,
    Ndjson,
    Markdown,
    Expanded,
}

pub trait Batches: Stream<Item = Result<RecordBatch>> {}
impl<S: Stream<Item = Result<RecordBatch>>> Batches for S {}

pub async fn rows(format: Format, schema: SchemaRef, batches: impl Batches, out: &mut Destination) -> Result<()> {
    let encoding = match format {
        Format::Table => return print_table(&schema, batches, out).await,
        Format::Csv => csv::CSV,
        Format::Json => json::ARRAY,
        Format::Ndjson => json::LINES,
        Format::Markdown => markdown::MARKDOWN,
        Format::Expanded => table::EXPANDED,
    };
    print_encoded(encoding, &schema, batches, out).await
}

/// Prints a result that is a document, such as a plan, with a row for each line.
pub async fn lines(schema: SchemaRef, batches: impl Batches, out: &mut Destination) -> Result<()> {
    let rows = |batch: &RecordBatch, _| {
        Ok(value::cells(batch)?.into_iter().flatten().map(|line| line.unwrap_or_default() + "\n").collect())
    };
    print_encoded(Encoding { header: |_| String::new(), rows, footer: "" }, &schema, batches, out).await
}

/// Encodes batches on all threads, and writes them in order.
async fn print_encoded(
    encoding: Encoding,
    schema: &Schema,
    batches: impl Batches,
    out: &mut Destination,
) -> Result<()> {
    let Encoding { header, rows, footer } = encoding;
    let mut printed = 0;
    let encode = |batch: Result<RecordBatch>| {
        let task = batch.map(|batch| {
            let before = printed;
            printed += batch.num_rows();
            tokio::spawn(async move { rows(&batch, before) })
        });
        async { Ok::<_, Failure>(task?.await.map_err(|panic| ArrowError::ExternalError(panic.into()))??) }
    };
    let threads = tokio::runtime::Handle::current().metrics().num_workers();
    let mut chunks = pin!(batches.map(encode).buffered(2 * threads));
    out.write(&header(schema)).await?;
    while let Some(chunk) = chunks.try_next().await? {
        out.write(&chunk).await?;
    }
    out.write(footer).await
}

async fn print_table(schema: &Schema, batches: impl Batches, out: &mut Destination) -> Result<()> {
    let mut batches = pin!(batches.fuse());
    let (mut sample, mut next) = (vec![], batches.try_next().await?);
    let deadline = Instant::now() + SAMPLE.0;
    while let Some(batch) = next.take() {
        sample.extend(value::cells(&batch)?);
        if sample.len() < SAMPLE.1 {
            next = timeout_at(deadline, batches.try_next()).await.unwrap_or(Ok(None))?;
        }
    }
    let mut table = Table::new(schema, &sample, out.width(), out.has_colour());
    out.write_styled(&(table.header() + &table.rows(&sample))).await?;
    while let Some(batch) = batches.try_next().await? {
        out.write_styled(&table.rows(&value::cells(&batch)?)).await?;
    }
    out.write_styled(&table.footer()).await?;
    if let hidden @ 1.. = schema.fields().len() - table.columns_shown() {
        terminal::note(&format!("{} not shown; \\x or --format expanded shows all", terminal::count(hidden, "column")));
    }
    Ok(())
}
