//! Arrow IPC, in its stream format and in its file format, which is the same stream between a magic and a footer.

use std::io::{BufRead, BufReader, Read};
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions, new_null_array};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::arrow::error::ArrowError;
use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::physical_plan::stream::{RecordBatchReceiverStreamBuilder, RecordBatchStreamAdapter};
use futures::{StreamExt, TryStreamExt, stream};
use tokio_util::io::SyncIoBridge;
use tukwila_algebra::{Batches, Col, Scan, Sieve, schema_of};

use super::conform::{convert, left_out};
use super::contain::contain;
use super::flow::Pieces;
use super::shard::Shard;
use crate::{Error, Result, ScanContext};

const MAGIC: &[u8] = b"ARROW1\0\0";

pub async fn schema(shard: &Shard, pieces: Pieces) -> Result<SchemaRef> {
    let (own, bytes) = (shard.clone(), blocking(pieces));
    let schema =
        tokio::task::spawn_blocking(move || Ok(contain(|| open(bytes)).map_err(|error| failed(&own, error))?.schema()));
    schema.await.map_err(|error| shard.unreadable(error))?
}

/// The `output` of `scan` from one file, whose columns are matched by name.
pub fn read(shard: &Shard, pieces: Pieces, scan: &Scan, context: &ScanContext) -> datafusion::common::Result<Batches> {
    let columns: Vec<Col> = scan.reads.iter().map(|(column, _)| column.clone()).collect();
    let sieves = Sieve::all(&scan.filters, &scan.keys, &columns, context.session.as_ref())?;
    let output: Vec<usize> = scan.output.iter().filter_map(|out| columns.iter().position(|c| c == out)).collect();
    let (table, name, part) =
        (Arc::clone(&scan.table.description.schema), scan.table.name.clone(), context.part.clone());
    let fields: Vec<_> = scan.reads.iter().map(|(_, position)| table.field(*position).clone()).collect();
    let (shard, schema, size) = (shard.clone(), schema_of(&columns), context.session.config().batch_size());
    let mut builder = RecordBatchReceiverStreamBuilder::new(schema_of(&scan.output), 2);
    let sender = builder.tx();
    let decode = move |bytes| {
        let mut reader = contain(|| open(bytes)).map_err(|error| failed(&shard, error))?;
        for field in reader.schema().fields().iter().filter(|field| table.index_of(field.name()).is_err()) {
            part.warn(left_out(&name, field.name()));
        }
        while let Some(stored) = contain(|| reader.next().transpose()).map_err(|error| failed(&shard, error))? {
            for start in (0..stored.num_rows()).step_by(size) {
                let stored = stored.slice(start, size.min(stored.num_rows() - start));
                let arrays = fields.iter().map(|field| match stored.column_by_name(field.name()) {
                    Some(array) => convert(array, field.data_type())
                        .map_err(|cause| shard.unreadable(format!("column {:?}: {cause}", field.name()))),
                    None => Ok(new_null_array(field.data_type(), stored.num_rows())),
                });
                let options = RecordBatchOptions::new().with_row_count(Some(stored.num_rows()));
                let batch =
                    RecordBatch::try_new_with_options(Arc::clone(&schema), arrays.collect::<Result<_>>()?, &options)?;
                if sender.blocking_send(Ok(Sieve::apply(&sieves, batch)?.project(&output)?)).is_err() {
                    return Ok(());
                }
            }
        }
        Ok(())
    };
    let started = stream::once(async move {
        let bytes = blocking(pieces);
        builder.spawn_blocking(move || decode(bytes));
        builder.build()
    });
    Ok(Box::pin(RecordBatchStreamAdapter::new(schema_of(&scan.output), started.flatten())))
}

type Bytes = Box<dyn Read + Send>;

fn blocking(pieces: Pieces) -> Bytes {
    Box::new(SyncIoBridge::new(tokio_util::io::StreamReader::new(pieces.map_err(std::io::Error::other))))
}

fn open(bytes: Bytes) -> Result<StreamReader<Bytes>, ArrowError> {
    let (mut bytes, mut start) = (BufReader::new(bytes), [0; MAGIC.len()]);
    bytes.read_exact(&mut start)?;
    if start != MAGIC {
        if start[..4] != [0xff; 4] {
            return Err(ArrowError::IpcError("this is not an Arrow file".to_owned()));
        }
        return StreamReader::try_new(Box::new(std::io::Cursor::new(start).chain(bytes)), None);
    }
    // Writers pad the magic to their alignment.
    while bytes.fill_buf()?.first() == Some(&0) {
        bytes.consume(1);
    }
    StreamReader::try_new(Box::new(Unending(bytes)), None)
}

/// In the file format a marker ends the stream, so the end of the bytes means that the file was cut short.
struct Unending<R>(R);

impl<R: Read> Read for Unending<R> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        match self.0.read(buffer)? {
            0 if !buffer.is_empty() => Err(std::io::Error::other("the file is cut short")),
            count => Ok(count),
        }
    }
}

fn failed(shard: &Shard, error: ArrowError) -> Error {
    match error {
        ArrowError::IoError(_, error) => error.downcast().unwrap_or_else(|error| shard.unreadable(error)),
        error => shard.unreadable(error),
    }
}
