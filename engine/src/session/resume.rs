//! Lets another member or a fallback take over after rows have gone out.
//!
//! The query runs again, and nothing of that run is handed on until every earlier row has come again. The client then
//! has exactly the result of the last run.

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result as Rows;
use datafusion::error::DataFusionError;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use tukwila_algebra::Batches;
use tukwila_wrappers::{Ledger, Replay};

use super::Result;
use super::resolve::Node;
use super::run::Run;
use crate::sql::Select;

/// The rows of a query. Resolves once the first are ready, or there are none.
pub async fn rows(run: Run, select: Select) -> Result<Batches> {
    let batches = run.start(select.clone()).await?;
    if !run.monitor.has_stand_ins() {
        return Ok(batches);
    }
    let sorts = run.reach(&select)?.nodes.iter().any(|node| matches!(node, Node::View(view) if view.select.sorts()));
    let pool = &run.state.datafusion().runtime_env().memory_pool;
    let (schema, ledger) = (batches.schema(), Ledger::within(pool, "the result", sorts));
    let resumable = Resumable { run, select, batches, ledger, behind: None };
    let sifted = stream::try_unfold(resumable, |mut resumable| async {
        Ok::<_, DataFusionError>(resumable.next().await?.map(|batches| (stream::iter(batches).map(Ok), resumable)))
    });
    Ok(Box::pin(RecordBatchStreamAdapter::new(schema, sifted.try_flatten())))
}

struct Resumable {
    run: Run,
    select: Select,
    batches: Batches,
    ledger: Ledger,
    /// Until this run has caught up: how far it is, and what ended the one before.
    behind: Option<(Replay, DataFusionError)>,
}

impl Resumable {
    async fn next(&mut self) -> Rows<Option<Vec<RecordBatch>>> {
        let new = match (self.batches.next().await, self.behind.take()) {
            // Each member and each table fails only once, so this ends.
            (Some(Err(failure)), _) if self.run.monitor.recast().now_or_never().is_some() => {
                self.restart(failure).await?;
                vec![]
            }
            (Some(batch), None) => vec![batch?],
            (Some(batch), Some((mut replay, failure))) => {
                let Some(new) = replay.sift(batch?)? else { return Err(failure) };
                self.behind = (!replay.has_caught_up()).then_some((replay, failure));
                new
            }
            (None, Some((_, failure))) => return Err(failure),
            (None, None) => return Ok(None),
        };
        new.iter().try_for_each(|batch| self.ledger.record(batch))?;
        Ok(Some(new))
    }

    /// Where no other run can go on from here, the cause is still the failure.
    async fn restart(&mut self, failure: DataFusionError) -> Rows<()> {
        let schema = self.batches.schema();
        // The old run must let go of its sources before the new one is admitted to them.
        self.batches = Box::pin(RecordBatchStreamAdapter::new(schema.clone(), stream::empty()));
        self.run.monitor.restart();
        match self.run.start(self.select.clone()).await {
            Ok(batches) if batches.schema() == schema => self.batches = batches,
            _ => return Err(failure),
        }
        self.behind = Some((self.ledger.replay(), failure));
        Ok(())
    }
}
