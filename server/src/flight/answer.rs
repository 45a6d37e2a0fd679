//! A result as Flight's messages.

use std::sync::Arc;

use arrow_flight::encode::FlightDataEncoderBuilder;
use arrow_flight::error::FlightError;
use arrow_flight::{FlightData, IpcMessage, SchemaAsIpc};
use bytes::Bytes;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::arrow::ipc::writer::{DictionaryTracker, IpcDataGenerator, IpcWriteOptions};
use futures::{FutureExt, Stream, StreamExt, TryFutureExt, TryStreamExt, stream};
use serde_json::json;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;
use tonic::Status;

use super::Replies;
use crate::core::{Activity, Error, Result, Running};
use crate::web::{Remarks, arrow};

/// How many messages, of 2 MiB or so at most, are made before the client takes them. A query that short ends, and frees
/// its turn, without waiting for the client.
const AHEAD: usize = 4;

/// Dropping it cancels its query.
pub struct Answer {
    pub schema: SchemaRef,
    pub messages: Replies<FlightData>,
    /// Metadata has none.
    pub activity: Option<Arc<Activity>>,
}

impl Answer {
    pub fn of(rows: RecordBatch) -> Self {
        Self { schema: rows.schema(), messages: encode(rows.schema(), stream::iter([Ok(rows)])), activity: None }
    }

    /// Resolves when the first rows are ready.
    pub async fn start(mut running: Running) -> Result<Self> {
        let (schema, activity) = (arrow::schema(&*running.schema().await?), Arc::clone(running.activity()));
        let (announced, ended) = (Arc::clone(&schema), Arc::clone(&activity));
        let last = last_message(&schema)?;
        let last = async move {
            let has_remarks = Remarks::of(&ended.monitor) != Remarks::default();
            stream::iter(has_remarks.then(|| Ok(last.with_app_metadata(remarks(&ended)))))
        };
        let rows = running.map(move |batch| Ok(arrow::batch(&batch?, &announced)?));
        let messages = ahead(encode(Arc::clone(&schema), rows).chain(last.flatten_stream()).boxed());
        Ok(Self { schema, messages, activity: Some(activity) })
    }

    /// Those that are known so far.
    pub fn remarks(&self) -> String {
        self.activity.as_deref().map(remarks).unwrap_or_default()
    }
}

pub fn schema_message(schema: &Schema) -> Result<Bytes> {
    Ok(IpcMessage::try_from(SchemaAsIpc::new(schema, &IpcWriteOptions::default()))?.0)
}

fn remarks(activity: &Activity) -> String {
    Remarks::of(&activity.monitor).beside(json!({ "id": activity.id })).to_string()
}

fn encode(
    schema: SchemaRef,
    rows: impl Stream<Item = Result<RecordBatch, Error>> + Send + 'static,
) -> Replies<FlightData> {
    let rows = rows.map_err(|error| FlightError::from(Status::from(error)));
    FlightDataEncoderBuilder::new().with_schema(schema).build(rows).map_err(Status::from).boxed()
}

/// A batch of no rows, to carry the remarks. Not all clients take a message without a batch.
fn last_message(schema: &SchemaRef) -> Result<FlightData> {
    let (empty, options) = (RecordBatch::new_empty(Arc::clone(schema)), IpcWriteOptions::default());
    let encoded = IpcDataGenerator::default().encode(
        &empty,
        &mut DictionaryTracker::new(false),
        &options,
        &mut Default::default(),
    );
    Ok(encoded?.1.into())
}

/// Makes the messages on a task of their own, while the earlier ones are sent.
fn ahead(mut messages: Replies<FlightData>) -> Replies<FlightData> {
    let (sender, mut receiver) = mpsc::channel(AHEAD);
    let task = AbortOnDropHandle::new(tokio::spawn(async move {
        while let Some(message) = messages.try_next().await? {
            sender.send(Ok(message)).await.ok();
        }
        Ok::<_, Status>(())
    }));
    // The channel closes just the same if the task has failed or panicked.
    let outcome = task.map(|ended| ended.unwrap_or_else(|_| Err(Status::internal("the query ended unexpectedly"))));
    let outcome = outcome.map_ok(|()| stream::empty()).try_flatten_stream();
    stream::poll_fn(move |context| receiver.poll_recv(context)).chain(outcome).boxed()
}
