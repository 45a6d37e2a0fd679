//! Moves a fragment's rows to where they go, with a task for each partition.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::SeqCst};

use datafusion::arrow::array::RecordBatch;
use datafusion::common::{DataFusionError, Result};
use futures::StreamExt;
use tokio::sync::mpsc;
use tokio::task::{JoinError, JoinSet};
use tukwila_algebra::{Batches, Rel};
use tukwila_monitor::Part;

use super::lower::Lowering;
use super::outcome::Outcome;
use super::remote::Offering;

#[derive(Clone)]
pub enum Sink {
    Store(Arc<Outcome>),
    Client(Client),
}

/// One run of the output fragment. It is either pinned by its first row or withdrawn before it, never both.
#[derive(Clone)]
pub struct Client {
    batches: mpsc::Sender<RecordBatch>,
    fate: Arc<AtomicU8>,
}

const OPEN: u8 = 0;
const PINNED: u8 = 1;
const WITHDRAWN: u8 = 2;

impl Client {
    pub fn new(batches: mpsc::Sender<RecordBatch>) -> Self {
        Self { batches, fate: Arc::new(AtomicU8::new(OPEN)) }
    }

    fn settle(&self, fate: u8) -> bool {
        self.fate.compare_exchange(OPEN, fate, SeqCst, SeqCst).map_or_else(|settled| settled == fate, |_| true)
    }
}

impl Sink {
    /// Makes sure that nothing from this run will reach the client, unless something already has.
    pub fn withdraw(&self) -> bool {
        match self {
            Sink::Store(_) => true,
            Sink::Client(client) => client.settle(WITHDRAWN),
        }
    }

    async fn take(self, mut batches: Batches, part: Part) -> Result<()> {
        let mut next = async || {
            let _awaited = part.awaited();
            batches.next().await.transpose()
        };
        while let Some(batch) = next().await? {
            let rows = batch.num_rows();
            match &self {
                _ if rows == 0 => {}
                Sink::Store(outcome) => outcome.rows.push(batch)?,
                Sink::Client(client) if client.settle(PINNED) && client.batches.send(batch).await.is_ok() => {}
                Sink::Client(_) => break,
            }
            part.add_rows(rows);
        }
        Ok(())
    }
}

pub async fn run(root: Rel, lowering: Lowering, offering: Option<Offering>, sink: Sink, part: Part) -> Result<()> {
    let partitions = lowering.fragment(root, offering).await?;
    let mut tasks: JoinSet<_> =
        partitions.into_iter().map(|batches| sink.clone().take(batches, part.clone())).collect();
    while let Some(ended) = tasks.join_next().await {
        joined(ended)?;
    }
    if let Sink::Store(outcome) = sink {
        outcome.rows.close();
    }
    Ok(())
}

/// The result of a task, in which a panic is an error like any other.
pub fn joined<T>(ended: Result<Result<T>, JoinError>) -> Result<T> {
    ended.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))?
}
