//! Parquet: footers describe the table and rule out row groups, and the rest are read ahead and decoded in parallel.

mod bloom;
mod chunk;
mod column;
mod fetch;
mod flat;
mod footer;
mod footers;
mod group;
mod hybrid;
mod nulls;
mod pages;
mod plain;
mod program;
mod prune;
mod rows;
mod spans;
mod statistics;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::error::DataFusionError;
use datafusion::execution::SessionState;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tukwila_algebra::{Batches, Col, Description, Scan};

use self::fetch::Guess;
use self::footers::{DESCRIBED_FAR, Footers};
use self::group::LEAST_SPLIT;
use self::program::Program;
use self::prune::Pruner;
use self::rows::GroupReader;
use super::Shards;
use super::flow::coalesce;
use super::hive::Hive;
use crate::ScanContext;
use crate::catalog::Columns;
use crate::handout::Handout;

pub struct Parquet {
    footers: Arc<Footers>,
    /// For the scans that wait for keys, each known by its columns, whose names are unique in a query.
    guesses: Mutex<Vec<(Vec<Col>, Option<Guess>)>>,
}

impl Parquet {
    pub async fn open(shards: Arc<Shards>, declared: &Columns) -> crate::Result<(Self, Description)> {
        let (footers, description) = Footers::open(shards, declared).await?;
        Ok((Self { footers: Arc::new(footers), guesses: Mutex::default() }, description))
    }

    /// For a table that another process has described.
    pub fn described(shards: Arc<Shards>, schema: SchemaRef) -> Self {
        Self { footers: Arc::new(Footers::unread(shards, schema)), guesses: Mutex::default() }
    }

    /// See [`Footers::count`].
    pub fn count(&self, shards: &[usize]) -> usize {
        self.footers.count(shards)
    }

    pub fn scan(&self, scan: Scan, shards: Vec<usize>, hive: &Arc<Hive>, context: ScanContext) -> Result<Vec<Batches>> {
        let (session, config, table) = (&context.session, context.session.config(), &self.footers.shards);
        let (scan, count) = (Arc::new(scan), self.footers.count(&shards));
        let program = Arc::new(Program::new(&scan, session)?);
        let pruner = Pruner::new(Arc::clone(&scan), session, table.far, count)?;
        // Each file's tail is held outside the memory pool, so those of many files are not kept for a second scan.
        let groups = self.footers.groups(shards, &scan, pruner, hive, !table.reused || table.all.len() > DESCRIBED_FAR);
        // Where there are fewer row groups than partitions, a file at hand is shared out in runs of rows.
        let most = (scan.table.description.rows.unwrap_or_default() as usize / LEAST_SPLIT).max(1);
        let runs = if table.far { 1 } else { config.target_partitions().min(most).div_ceil(count.max(1)) };
        let groups = groups.map_ok(move |group| stream::iter(group.split(runs)).map(Ok)).try_flatten().boxed();
        let guessed = self.guesses.lock().iter_mut().find(|(own, _)| is_of(own, &scan)).and_then(|own| own.1.take());
        let ready = Handout::new(fetch::ahead(groups, guessed, table, &session.runtime_env().memory_pool));
        let partition = |_| {
            let program = Arc::clone(&program);
            let decoded = ready.clone().map(move |fetched| {
                let mut reader = GroupReader::new(fetched?, Arc::clone(&program));
                Ok::<_, DataFusionError>(stream::poll_fn(move |context| reader.poll(context)))
            });
            decoded.try_flatten().boxed()
        };
        let partitions = (0..count.saturating_mul(runs).clamp(1, config.target_partitions())).map(partition).collect();
        Ok(coalesce(partitions, &scan, config.batch_size()))
    }

    /// Starts to fetch for a scan that waits for keys, once.
    pub fn prefetch(
        &self,
        scan: &Scan,
        shards: impl FnOnce() -> Result<Vec<usize>>,
        hive: &Arc<Hive>,
        session: &SessionState,
    ) -> Result<()> {
        let (mut guesses, table) = (self.guesses.lock(), &self.footers.shards);
        if table.far && !scan.reads.is_empty() && !guesses.iter().any(|(own, _)| is_of(own, scan)) {
            let (shards, scan) = (shards()?, Arc::new(scan.clone()));
            let pruner = Pruner::new(Arc::clone(&scan), session, true, 0)?;
            let groups = self.footers.groups(shards, &scan, pruner, hive, false);
            let guess = Guess::start(groups, table, &session.runtime_env().memory_pool);
            guesses.push((scan.reads.iter().map(|(column, _)| column.clone()).collect(), Some(guess)));
        }
        Ok(())
    }
}

fn is_of(columns: &[Col], scan: &Scan) -> bool {
    scan.reads.iter().any(|(column, _)| columns.contains(column))
}
