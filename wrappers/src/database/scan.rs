//! One request, run until each of its rows has been handed on exactly once.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::physical_plan::stream::{RecordBatchReceiverStream, RecordBatchStreamAdapter};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use tokio::sync::{Mutex, mpsc};
use tukwila_algebra::{Abilities, Batches, Rel, schema_of};
use tukwila_monitor::{Attempt, Fault};

use super::history::{Finished, ScanId};
use super::lease::Lease;
use super::statement::{self, Statement};
use super::{for_collector, split, stripe};
use crate::{Error, Ledger, Result, ScanContext};

pub type Output = mpsc::Sender<datafusion::common::Result<RecordBatch>>;

pub fn scan(lease: Arc<Lease>, request: Rel, context: ScanContext) -> Batches {
    let schema = schema_of(&request.columns());
    let mut task = RecordBatchReceiverStream::builder(Arc::clone(&schema), 2);
    let started = stream::once(async move {
        let output = task.tx();
        task.spawn(async move {
            match read(&lease, &request, &context, &output).await {
                Err(Error::Data { place, cause }) if lease.database.retyping.widen(&request, &lease.opened.tables) => {
                    Err(Error::Restart { name: place, cause }.into())
                }
                outcome => Ok(outcome?),
            }
        });
        task.build()
    });
    Box::pin(RecordBatchStreamAdapter::new(schema, started.flatten()))
}

async fn read(lease: &Lease, request: &Rel, context: &ScanContext, output: &Output) -> Result<()> {
    let mut parts = split::batches(lease, request, context);
    if lease.has_equals() && lease.collector.is_striping() {
        if parts.is_none() {
            parts = stripe::parts(lease, request, context).await?;
        }
        if let Some(parts) = parts {
            return stripe::run(lease, parts, split::reply_bytes(request, context), context, output).await;
        }
    }
    let statement = |request, slice| Statement::of(lease, request, slice, context);
    let statements = match (&parts, &split::slices(lease, request, context)) {
        (Some(batches), _) => batches.iter().map(|batch| statement(batch, None)).try_collect()?,
        (None, Some(slices)) => slices.iter().map(|slice| statement(request, Some(slice.as_str()))).try_collect()?,
        (None, None) => vec![statement(request, None)?],
    };
    let sorted = request.nodes().any(|node| matches!(node, Rel::Sort { .. }));
    Scan::new(lease, statements, sorted, context, output).run().await
}

/// Statements whose rows are handed on as they come, all from one copy at a time.
pub struct Scan<'s> {
    lease: &'s Lease,
    id: ScanId,
    statements: Vec<Arc<Statement>>,
    ledger: Mutex<Ledger>,
    output: &'s Output,
}

impl<'s> Scan<'s> {
    pub fn new(
        lease: &'s Lease,
        statements: Vec<Arc<Statement>>,
        sorted: bool,
        context: &ScanContext,
        output: &'s Output,
    ) -> Self {
        let ledger = Ledger::within(&context.session.runtime_env().memory_pool, lease.name(), sorted);
        let is_at_hand = lease.link().is_none() && lease.database.spec.copies.len() == 1;
        let ledger = if is_at_hand { ledger.blind() } else { ledger };
        let id = lease.history.lock().new_scan();
        Self { lease, id, statements, ledger: ledger.into(), output }
    }

    pub async fn run(self) -> Result<()> {
        self.lease.collector.run_alone(|attempt| async { for_collector(self.attempt(attempt).await) }).await?
    }

    async fn attempt(&self, attempt: Attempt) -> Result<()> {
        let (snapshot, version) = self.lease.snapshot(&attempt).await?;
        let mut ledger = self.ledger.lock().await;
        let mut replay = ledger.replay();
        let mut batches = statement::read(&self.statements, &snapshot, &attempt);
        while let Some(batch) = batches.try_next().await? {
            for batch in replay.sift(batch).map_err(Fault::permanent)?.ok_or_else(|| self.lease.changed())? {
                let Ok(room) = attempt.excused(self.output.reserve()).await else { return Ok(()) };
                // No await from here to the send, so that an attempt is never dropped between them.
                self.lease.admit(self.id, version, None)?;
                ledger.record(&batch).map_err(Fault::permanent)?;
                room.send(Ok(batch));
                attempt.advanced();
            }
        }
        if !replay.has_caught_up() {
            return Err(self.lease.changed());
        }
        self.lease.admit(
            self.id,
            version,
            Some(Finished { statements: self.statements.clone(), digest: ledger.digest() }),
        )
    }
}
