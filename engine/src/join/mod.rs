//! The join of every query: a parallel hash join that can take whichever input is ready, and can outgrow memory.
//!
//! ```text
//!  gather ──one side ends──► probe ──the other ends──► finish
//!  keeps what arrives; with   one table, shared by     the buckets that went to
//!  no build side named, joins all partitions; the      disk, a bucket for each
//!  it in rounds as it comes   other side streams past  partition at a time
//! ```
//!
//! Each output partition is a worker, and each stage's work is shared among the workers that are being polled. None is
//! owed to a particular one, so any one of them can complete the join alone. [`bucket`] argues why it is exact.

mod bucket;
mod gather;
mod index;
mod keys;
mod not_in;
mod output;
mod page;
mod plan;
mod probe;
mod room;
mod table;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::execution::{SessionState, async_try_stream};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::channel::oneshot;
use futures::future::Shared;
use futures::stream::{BoxStream, Fuse};
use futures::{FutureExt, StreamExt, TryStreamExt};
use parking_lot::Mutex;
use tukwila_algebra::{Batches, Join, JoinKind};
use tukwila_monitor::Part;

use bucket::Backlog;
use output::Output;
use plan::{Plan, Sides};
use probe::Probe;
use room::Room;

/// Joins the partitions of `join.left` and `join.right`, which are partitioned in no particular way. Nothing is read
/// before an output partition is polled. The caller opens and closes `part` and counts its rows.
pub fn join(
    join: &Join,
    left: Vec<Batches>,
    right: Vec<Batches>,
    part: Part,
    session: &SessionState,
) -> Result<Vec<Batches>> {
    if join.kind == JoinKind::NotIn {
        return not_in::not_in(join, left, right, part, session);
    }
    let plan = Arc::new(Plan::new(join, session)?);
    let room = Room::new(part, session);
    let (publish, backlog) = oneshot::channel();
    let probe = Arc::new(Mutex::new(None));
    let gathering = async_try_stream({
        let (plan, room, probe) = (Arc::clone(&plan), Arc::clone(&room), Arc::clone(&probe));
        |emitter| async move {
            let mut out = Output::new(&plan, emitter);
            if let Some(gathered) = gather::gather(&plan, &room, Sides(left, right), &mut out).await? {
                let ready = Probe::new(plan, room, gathered, publish).await?;
                *probe.lock() = Some(Arc::new(ready));
            }
            Ok(())
        }
    });
    let stages = Arc::new(Stages { gathering: gathering.boxed().fuse().into(), probe, backlog: backlog.shared() });
    let worker = |_| -> Batches {
        let (stages, schema, plan) = (Arc::clone(&stages), plan.output.schema(), Arc::clone(&plan));
        let rows = async_try_stream(|emitter| async move { stages.work(&mut Output::new(&plan, emitter)).await });
        Box::pin(RecordBatchStreamAdapter::new(schema, rows))
    };
    Ok((0..room.workers).map(worker).collect())
}

/// What the workers of one join share.
struct Stages {
    /// The rows that are found before either side ends. Whoever pulls on it drives the first stage.
    gathering: tokio::sync::Mutex<Fuse<BoxStream<'static, Result<RecordBatch>>>>,
    /// Set by the first stage, and cleared once the probe side has ended.
    probe: Arc<Mutex<Option<Arc<Probe>>>>,
    /// Sent when the probe is over. Cancelled if nothing went to disk, or if a worker failed or was dropped.
    backlog: Shared<oneshot::Receiver<Arc<Backlog>>>,
}

impl Stages {
    async fn work(&self, out: &mut Output) -> Result<()> {
        while let Some(batch) = self.gather().await? {
            out.send(batch).await;
        }
        let probe = self.probe.lock().clone();
        if let Some(probe) = probe {
            probe.work(out).await?;
            self.probe.lock().take();
            if let Some(probe) = Arc::into_inner(probe) {
                probe.conclude(out).await?;
            }
            out.flush().await?;
        }
        if let Ok(backlog) = self.backlog.clone().await {
            backlog.work(out).await?;
        }
        out.flush().await
    }

    /// The lock is let go before a batch is handed on, so a worker whose reader is slow holds up no other.
    async fn gather(&self) -> Result<Option<RecordBatch>> {
        self.gathering.lock().await.try_next().await
    }
}
