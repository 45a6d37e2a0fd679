//! A query in the hands of a door.
//!
//! A door that is stuck writing to its client polls nothing, so each query has a warden. It frees all that the query
//! holds once the query is stopped. While the client is not reading, it gives the query's slot to the next in the queue,
//! and reads ahead if that frees a source for others.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker, ready};
use std::time::Duration;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use futures::future::poll_fn;
use futures::task::AtomicWaker;
use futures::{FutureExt, Stream, StreamExt};
use parking_lot::Mutex;
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep, timeout};
use tukwila_engine::session::{Output, Query};

use super::admission::Turn;
use super::conform::conform;
use super::{Activity, Error, ErrorKind, Result, Server};

/// A client that has asked for no rows for this long no longer counts as running.
const PAUSE: Duration = Duration::from_secs(1);
/// How soon the warden looks again at a stopped query that is being polled.
const RETRY: Duration = Duration::from_millis(10);

/// A stream of batches, which ends at its first error. Dropping it cancels the query.
#[must_use = "a statement runs only when it is polled"]
pub struct Running {
    work: Arc<Mutex<Work>>,
    activity: Arc<Activity>,
    output: Output,
    /// As it was announced, or else as the query has turned out.
    schema: Option<SchemaRef>,
    is_announced: bool,
}

struct Work {
    server: Server,
    activity: Arc<Activity>,
    /// Until it ends.
    query: Option<(Query, Turn)>,
    /// How it ended, until the door has been told.
    error: Option<Error>,
    attention: Arc<Attention>,
    warden: Option<AbortHandle>,
    /// Whether it belongs in the log and among the recent queries, even if it goes well.
    is_notable: bool,
}

/// Stands between a query and the task of its door, to see whether that comes when it is called.
#[derive(Default)]
struct Attention {
    door: AtomicWaker,
    /// Since when the next move has been the door's.
    owed_since: Mutex<Option<Instant>>,
}

impl Attention {
    fn owe(&self) {
        *self.owed_since.lock() = Some(Instant::now());
    }
}

impl Wake for Attention {
    fn wake(self: Arc<Self>) {
        self.owed_since.lock().get_or_insert_with(Instant::now);
        self.door.wake();
    }
}

impl Running {
    pub(super) fn new(server: &Server, activity: Arc<Activity>, query: Query, turn: Turn, is_notable: bool) -> Self {
        let output = query.output();
        let work = Arc::new(Mutex::new(Work {
            server: server.clone(),
            activity: Arc::clone(&activity),
            query: Some((query, turn)),
            error: None,
            attention: Attention { owed_since: Some(Instant::now()).into(), ..Attention::default() }.into(),
            warden: None,
            is_notable,
        }));
        // The others hold nothing while they run.
        if is_notable {
            let warden = tokio::spawn(watch(Arc::clone(&work), Arc::clone(&activity)));
            work.lock().warden = Some(warden.abort_handle());
        }
        Self { work, activity, output, schema: None, is_announced: false }
    }

    pub fn activity(&self) -> &Arc<Activity> {
        &self.activity
    }

    pub fn output(&self) -> Output {
        self.output
    }

    pub fn warnings(&self) -> Vec<String> {
        super::notices(&self.activity.monitor)
    }

    /// Not empty if the result is partial or stale, or comes from a fallback.
    pub fn labels(&self) -> Vec<String> {
        self.activity.monitor.labels()
    }

    /// All that its client should be told along with the rows.
    pub fn remarks(&self) -> Vec<String> {
        [self.warnings(), self.labels()].concat()
    }

    /// Says that the client has taken more of the last batch, and so has not stalled.
    pub fn attend(&self) {
        self.work.lock().attention.owe();
    }

    /// Makes all further batches have a schema that the client was told of. It fails sooner than alter a value.
    pub fn conform(&mut self, announced: SchemaRef) {
        (self.schema, self.is_announced) = (Some(announced), true);
    }

    /// Runs it until its first rows are ready or it has ended. No row is consumed.
    pub async fn schema(&mut self) -> Result<SchemaRef> {
        if let Some(schema) = &self.schema {
            return Ok(Arc::clone(schema));
        }
        // The query keeps its own progress, so a new future at each poll loses nothing.
        let start = |query: &mut Query, context: &mut Context| std::pin::pin!(query.schema()).poll_unpin(context);
        let schema = poll_fn(|context| self.work.lock().poll(context, start)).await?;
        let schema = schema.ok_or_else(|| Error::new(ErrorKind::Failed, "the statement has already ended"))?;
        Ok(Arc::clone(self.schema.insert(schema)))
    }
}

impl Stream for Running {
    type Item = Result<RecordBatch>;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let mut work = self.work.lock();
        let next = ready!(work.poll(context, |query, context| query.poll_next_unpin(context).map(Option::transpose)));
        let next = next.map(Option::flatten).and_then(|batch| match (batch, &self.schema) {
            (Some(batch), Some(schema)) if self.is_announced => conform(batch, schema).map(Some),
            (batch, _) => Ok(batch),
        });
        match &next {
            Ok(Some(batch)) => self.activity.advance(batch.num_rows()),
            ended => work.end(ended.as_ref().err()),
        }
        Poll::Ready(next.transpose())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.work.lock().end(Some(&Error::new(ErrorKind::Cancelled, "the client took no more rows")));
    }
}

impl Work {
    /// Polls the query by `step` once it has its turn. `None` if it has ended.
    fn poll<T>(
        &mut self,
        context: &mut Context,
        step: impl FnOnce(&mut Query, &mut Context) -> Poll<tukwila_engine::session::Result<T>>,
    ) -> Poll<Result<Option<T>>> {
        let Some((query, turn)) = &mut self.query else { return Poll::Ready(self.error.take().map_or(Ok(None), Err)) };
        self.attention.door.register(context.waker());
        *self.attention.owed_since.lock() = None;
        let waker = Waker::from(Arc::clone(&self.attention));
        let context = &mut Context::from_waker(&waker);
        ready!(turn.poll(context));
        self.activity.advance(0);
        let stepped = ready!(step(query, context));
        self.attention.owe();
        let stepped = stepped.map(Some).map_err(|error| self.activity.explain(error));
        Poll::Ready(stepped.inspect_err(|error| self.end(Some(error))))
    }

    fn end(&mut self, error: Option<&Error>) {
        if self.query.take().is_none() {
            return;
        }
        self.warden.take().inspect(AbortHandle::abort);
        let is_notable = self.is_notable || error.is_some();
        let status = self.server.0.registry.end(&self.activity, error, is_notable);
        self.server.0.metrics.ended(&self.activity, &status);
        if is_notable {
            let Activity { id, user, door, sql, .. } = &*self.activity;
            let (state, ms) = (status.state.name(), status.elapsed.as_micros() as f64 / 1000.0);
            tracing::info!(
                id,
                user,
                door = door.name(),
                state,
                rows = status.rows,
                ms,
                sql,
                error = status.error,
                "query"
            );
        }
    }

    fn poll_ahead(&mut self, context: &mut Context) -> Poll<()> {
        let is_left = self.attention.owed_since.lock().is_some_and(|since| since.elapsed() >= PAUSE);
        self.query.as_mut().filter(|_| is_left).map_or(Poll::Pending, |(query, _)| query.poll_ahead(context))
    }

    fn inspect(&mut self) {
        let owed_since = *self.attention.owed_since.lock();
        if let Some(since) = owed_since {
            let stall = self.server.limits().stall;
            if since.elapsed() >= stall {
                self.activity.stop(ErrorKind::TimedOut, &format!("the client has taken no rows for {stall:?}"));
            } else if let (true, Some((_, turn @ Turn::Taken { .. }))) = (since.elapsed() >= PAUSE, &mut self.query) {
                *turn = Turn::FREE;
            }
        }
        if let (Some(fault), Some(_)) = (self.activity.monitor.fault(), &self.query) {
            let error = self.activity.explain(fault.into());
            self.end(Some(&error));
            self.error = Some(error);
            self.attention.door.wake();
        }
    }
}

/// The warden, which the query's end aborts.
async fn watch(work: Arc<Mutex<Work>>, activity: Arc<Activity>) {
    loop {
        let ahead = poll_fn(|context| work.try_lock().map_or(Poll::Pending, |mut work| work.poll_ahead(context)));
        let is_stopped = tokio::select! {
            _ = activity.monitor.stopped() => true,
            _ = timeout(PAUSE / 2, ahead) => false,
        };
        if let Some(mut work) = work.try_lock() {
            work.inspect();
        }
        if is_stopped {
            sleep(RETRY).await;
        }
    }
}
