//! One running statement, as its client sees it.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use futures::future::{BoxFuture, poll_fn};
use futures::{FutureExt, Stream, StreamExt};
use tukwila_algebra::Batches;
use tukwila_monitor::{Fault, Monitor, Options};

use super::run::{Gates, Run};
use super::{Error, Parameters, Result, Session};
use crate::memory::Spool;
use crate::sql::{STACK, Statement};

/// One running statement: a stream of batches, which ends at its first error. Dropping it stops its work.
#[must_use = "a statement runs only when it is polled"]
pub struct Query {
    monitor: Monitor,
    output: Output,
    phase: Phase,
    schema: Option<SchemaRef>,
    stopped: BoxFuture<'static, Fault>,
    gates: Gates,
    /// What has been read ahead, and the error that came after it.
    ahead: Spool,
    late_error: Option<Error>,
}

/// A result with no end must not fill the disk.
const MOST_AHEAD: usize = 2 << 30;

enum Phase {
    Starting(BoxFuture<'static, Result<Batches>>),
    Running(Batches),
    Ended,
}

/// What the batches of a statement hold.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Output {
    Rows,
    /// One `Utf8` column with a row for each line, as from EXPLAIN.
    Text,
    /// No batches, as from SET or COPY. The statement still runs only when it is polled.
    Nothing,
}

impl Output {
    pub(super) fn of(statement: &Statement) -> Self {
        match statement {
            Statement::Select(_) | Statement::Describe(_) | Statement::Show(_) | Statement::ShowTables => Self::Rows,
            Statement::Analyze(_) => Self::Rows,
            Statement::Explain(_) | Statement::ExplainAnalyze(..) => Self::Text,
            _ => Self::Nothing,
        }
    }
}

impl Query {
    pub(super) fn new(session: &Session, statement: Statement, parameters: &Parameters) -> Result<Self> {
        session.state().permit(&statement)?;
        Ok(Self::of(session, Output::of(&statement), parameters, |run| run.statement(statement).boxed()))
    }

    pub(super) fn of(
        session: &Session,
        output: Output,
        parameters: &Parameters,
        start: impl FnOnce(Run) -> BoxFuture<'static, Result<Batches>>,
    ) -> Self {
        let state = session.state();
        let user = state.confinement.as_ref().map(|confinement| confinement.user.name.clone());
        let options = Options { user, ..state.settings.options(output == Output::Nothing) };
        let monitor = Monitor::start(&state.rules.book, options);
        let (began, watched) = (chrono::Utc::now(), monitor.clone());
        let run = Run {
            session: session.clone(),
            state,
            monitor: monitor.clone(),
            parameters: parameters.clone(),
            began,
            files: Default::default(),
            gates: Default::default(),
        };
        let stopped = async move { watched.stopped().await }.boxed();
        let (gates, ahead) = (Arc::clone(&run.gates), Spool::default());
        Self {
            monitor,
            output,
            phase: Phase::Starting(start(run)),
            schema: None,
            stopped,
            gates,
            ahead,
            late_error: None,
        }
    }

    /// For following and cancelling it, and for its warnings and labels, from the start.
    pub fn monitor(&self) -> &Monitor {
        &self.monitor
    }

    pub fn output(&self) -> Output {
        self.output
    }

    /// Runs it until its first rows are ready or it has ended; only then is the schema final. No row is consumed.
    pub async fn schema(&mut self) -> Result<SchemaRef> {
        if let Phase::Starting(_) = self.phase {
            poll_fn(|context| self.poll_start(context)).await.map_err(|error| self.fail(error))?;
        }
        self.schema.as_ref().map(Arc::clone).ok_or_else(|| Error::Failed("the statement has already failed".into()))
    }

    pub fn warnings(&self) -> Vec<String> {
        self.monitor.warnings()
    }

    /// Not empty if the result is partial or comes from a fallback.
    pub fn labels(&self) -> Vec<String> {
        self.monitor.labels()
    }

    /// For when nobody is taking its rows. If it is one of those that keep other queries out of a source, this moves its
    /// next batch to disk, so that it can end there. If not, it is pending and sets no waker.
    pub fn poll_ahead(&mut self, context: &mut Context) -> Poll<()> {
        let is_in_the_way = self.gates.lock().iter().any(|gate| gate.available_permits() == 0);
        if !(is_in_the_way && matches!(self.phase, Phase::Running(_)) && self.ahead.bytes < MOST_AHEAD) {
            return Poll::Pending;
        }
        let batch = ready!(self.poll_batch(context));
        let kept = batch.and_then(|batch| Ok(batch.map_or(Ok(()), |batch| self.ahead.push(batch))?));
        self.late_error = kept.err().map(|error| self.fail(error));
        Poll::Ready(())
    }

    fn poll_start(&mut self, context: &mut Context) -> Poll<Result<()>> {
        if let Poll::Ready(fault) = self.stopped.poll_unpin(context) {
            return Poll::Ready(Err(fault.into()));
        }
        if let Phase::Starting(start) = &mut self.phase {
            let batches = ready!(stacker::maybe_grow(STACK, STACK, || start.poll_unpin(context)))?;
            self.schema = Some(batches.schema());
            self.phase = Phase::Running(batches);
        }
        Poll::Ready(Ok(()))
    }

    fn poll_batch(&mut self, context: &mut Context) -> Poll<Result<Option<RecordBatch>>> {
        ready!(self.poll_start(context))?;
        let Phase::Running(batches) = &mut self.phase else { return Poll::Ready(Ok(None)) };
        let batch = ready!(batches.poll_next_unpin(context)).transpose()?;
        match &batch {
            Some(batch) if self.output == Output::Rows => self.monitor.query().add_rows(batch.num_rows()),
            Some(_) => {}
            None => {
                self.phase = Phase::Ended;
                self.monitor.query().close();
            }
        }
        // A rule may have answered these very rows, or their end, by failing the query.
        Poll::Ready(self.monitor.fault().map_or(Ok(batch), |fault| Err(fault.into())))
    }

    /// Stops all work. What stopped the query is a better cause than what that did to some part of it.
    fn fail(&mut self, error: Error) -> Error {
        let error = self.monitor.fault().map_or(error, Error::from);
        self.phase = Phase::Ended;
        self.monitor.query().fail(&error.to_string());
        error
    }
}

impl Stream for Query {
    type Item = Result<RecordBatch>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if let Some(batch) = self.ahead.pop() {
            return Poll::Ready(Some(batch.map_err(|error| self.fail(error.into()))));
        }
        if let Phase::Ended = self.phase {
            return Poll::Ready(self.late_error.take().map(Err));
        }
        self.poll_batch(context).map(|batch| batch.map_err(|error| self.fail(error)).transpose())
    }
}

impl Drop for Query {
    fn drop(&mut self) {
        if !matches!(self.phase, Phase::Ended) {
            self.monitor.cancel();
            self.fail(Error::Failed(String::new()));
        }
    }
}

impl std::fmt::Debug for Query {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Query").field("output", &self.output).field("schema", &self.schema).finish_non_exhaustive()
    }
}
