//! `COPY (query) TO 'file'`.

use std::io::Write;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::runtime::SpawnedTask;
use datafusion::error::DataFusionError;
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::basic::Compression;
use datafusion::parquet::file::properties::WriterProperties;
use futures::TryStreamExt;
use tukwila_algebra::Batches;
use tukwila_wrappers::catalog::{Format, Location, S3Spec};
use tukwila_wrappers::files::Destination;

use super::{Error, Result};
use crate::encode::{Encoding, csv, json};

pub struct Target {
    location: Location,
    format: Format,
}

impl Target {
    /// With no `format`, the name must tell.
    pub fn new(name: &str, format: Option<Format>) -> Result<Self> {
        let location =
            Location::parse(name, "".as_ref()).map_err(|why| Error::Failed(format!("the file name {why}")))?;
        let format = match (name.rsplit('.').next().unwrap_or_default().to_lowercase().as_str(), format) {
            ("gz" | "zst", _) => return Err(Error::Failed("COPY does not compress text; write Parquet".into())),
            (_, Some(format)) => format,
            ("parquet", _) => Format::Parquet,
            ("csv", _) => Format::Csv,
            ("json", _) => Format::Json,
            ("ndjson" | "jsonl", _) => Format::Ndjson,
            _ => {
                let message =
                    "the file name must end in .parquet, .csv, .json or .ndjson, or be followed by (FORMAT …)";
                return Err(Error::Failed(message.into()));
            }
        };
        Ok(Self { location, format })
    }

    /// Writes a draft, which is still to be committed.
    pub async fn write(&self, mut batches: Batches) -> Result<Destination> {
        let mut draft = Destination::create(&self.location, &S3Spec::default())?;
        let (format, schema) = (self.format, batches.schema());
        let (sender, mut receiver) = tokio::sync::mpsc::channel(2);
        let writer = SpawnedTask::spawn_blocking(move || {
            encode(format, &mut draft, schema, std::iter::from_fn(|| receiver.blocking_recv())).map(|()| draft)
        });
        let mut read = Ok(());
        while let Some(batch) = batches.try_next().await.map_err(|error| read = Err(error)).ok().flatten() {
            if sender.send(batch).await.is_err() {
                break;
            }
        }
        drop(sender);
        // Awaited even after a failure, so that the draft is gone by the time that the error is seen.
        let written = writer.join_unwind().await.map_err(|error| Error::Failed(error.to_string()))?;
        Ok(read.and(written)?)
    }
}

fn encode(
    format: Format,
    file: &mut Destination,
    schema: SchemaRef,
    batches: impl Iterator<Item = RecordBatch>,
) -> Result<(), DataFusionError> {
    let Encoding { header, rows, footer } = match format {
        Format::Parquet => return parquet(file, schema, batches),
        Format::Json => json::ARRAY,
        Format::Ndjson => json::LINES,
        _ => csv::CSV,
    };
    file.write_all(header(&schema).as_bytes())?;
    let mut before = 0;
    for batch in batches {
        file.write_all(rows(&batch, before)?.as_bytes())?;
        before += batch.num_rows();
    }
    Ok(file.write_all(footer.as_bytes())?)
}

fn parquet(
    file: &mut Destination,
    schema: SchemaRef,
    batches: impl Iterator<Item = RecordBatch>,
) -> Result<(), DataFusionError> {
    // A row group is held in memory until it is full. This is DuckDB's size, which also suits remote readers.
    let properties = WriterProperties::builder().set_max_row_group_row_count(Some(122_880));
    let mut writer = ArrowWriter::try_new(file, schema, Some(properties.set_compression(Compression::SNAPPY).build()))?;
    for batch in batches {
        writer.write(&batch)?;
    }
    writer.close()?;
    Ok(())
}
