//! Between the engine's partitions and the one stream that a task has.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{Result, internal_err};
use datafusion::physical_plan::stream::{RecordBatchReceiverStream, RecordBatchStreamAdapter};
use futures::{Stream, StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::mpsc::Sender;
use tukwila_algebra::Batches;
use tukwila_engine::scheduler::remote::Elsewhere;

pub type Output = Sender<Result<RecordBatch>>;

/// Enough to keep the sender busy while the last is being taken.
const BATCHES_AHEAD: usize = 2;

pub fn batches(schema: SchemaRef, rows: impl Stream<Item = Result<RecordBatch>> + Send + 'static) -> Batches {
    Box::pin(RecordBatchStreamAdapter::new(schema, rows))
}

/// What a task sends, and then its error. It starts at the first poll, and ends when the stream is dropped.
pub fn produced<F>(schema: SchemaRef, task: impl FnOnce(Output) -> F + Send + 'static) -> Batches
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let mut builder = RecordBatchReceiverStream::builder(Arc::clone(&schema), BATCHES_AHEAD);
    let started = stream::once(async move {
        builder.spawn(task(builder.tx()));
        builder.build()
    });
    batches(schema, started.flatten())
}

/// Starts a task for each partition at once.
pub fn merged(schema: SchemaRef, partitions: Vec<Batches>) -> Batches {
    let mut builder = RecordBatchReceiverStream::builder(schema, BATCHES_AHEAD);
    for partition in partitions {
        builder.spawn(pour(partition, builder.tx()));
    }
    builder.build()
}

pub async fn pour(mut rows: Batches, output: Output) -> Result<()> {
    while let Some(batch) = rows.try_next().await? {
        if batch.num_rows() > 0 && output.send(Ok(batch)).await.is_err() {
            break;
        }
    }
    Ok(())
}

/// Rows that can be read only once.
pub struct Once(SchemaRef, Mutex<Option<Batches>>);

impl Once {
    pub fn of(rows: Batches) -> Arc<dyn Elsewhere> {
        Arc::new(Self(rows.schema(), Some(rows).into()))
    }
}

impl Elsewhere for Once {
    fn read(self: Arc<Self>) -> Vec<Batches> {
        let gone = || batches(Arc::clone(&self.0), stream::iter([internal_err!("rows from workers were read twice")]));
        vec![self.1.lock().take().unwrap_or_else(gone)]
    }
}
