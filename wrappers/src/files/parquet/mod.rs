//! Parquet: footers describe the table and rule out row groups, and the rest are read ahead and decoded in parallel.

mod chunk;
mod column;
mod fetch;
mod flat;
mod footer;
mod hybrid;
mod plain;
mod program;
mod prune;
mod rows;
mod statistics;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::DataFusionError;
use futures::future::try_join_all;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use tokio::sync::OnceCell;
use tukwila_algebra::{Batches, Description, Scan};

use self::column::Origin;
use self::footer::Footer;
use self::program::Program;
use self::prune::Pruner;
use self::rows::GroupReader;
use super::flow::{Handout, coalesce};
use super::hive::Hive;
use super::{Shards, conform};
use crate::catalog::Columns;
use crate::{Result, ScanContext};

pub struct Parquet {
    shards: Arc<Shards>,
    /// By shard, each read at most once.
    footers: Vec<OnceCell<Arc<Footer>>>,
    schema: SchemaRef,
}

/// A row group that a scan must read.
struct Group {
    footer: Arc<Footer>,
    index: usize,
    /// Where each of the scan's `reads` comes from.
    origins: Arc<[Origin]>,
}

/// The shards whose footers describe a table: all of a few, or else some from first to last, which is where columns
/// that were added over time show. Far ones take one round trip together.
const DESCRIBED_NEAR: usize = 256;
const DESCRIBED_FAR: usize = 32;

impl Parquet {
    pub async fn open(shards: Arc<Shards>, declared: &Columns) -> Result<(Self, Description)> {
        let count = shards.all.len();
        let described = count.min(if shards.far { DESCRIBED_FAR } else { DESCRIBED_NEAR });
        let indexes = (0..described).map(|n| n * (count - 1) / (described - 1).max(1));
        let read = async |index: usize| Footer::read(&shards.all[index]).await.map(|footer| (index, Arc::new(footer)));
        let known = try_join_all(indexes.map(read)).await?;
        let footers: Vec<_> = (0..count).map(|_| OnceCell::new()).collect();
        known.iter().for_each(|(index, footer)| drop(footers[*index].set(Arc::clone(footer))));
        let known: Vec<&Footer> = known.iter().map(|(_, footer)| &**footer).collect();
        let schema = conform::merge(known.iter().map(|footer| footer.schema()), declared)
            .map_err(|cause| shards.all[0].unreadable(cause))?;
        let description = statistics::describe(Arc::clone(&schema), &known, count);
        Ok((Self { shards, footers, schema }, description))
    }

    pub fn scan(
        self: &Arc<Self>,
        scan: Scan,
        shards: Vec<usize>,
        hive: &Arc<Hive>,
        context: ScanContext,
    ) -> datafusion::common::Result<Vec<Batches>> {
        let (config, scan) = (context.session.config(), Arc::new(scan));
        let count = |&shard: &usize| self.footers[shard].get().map_or(usize::MAX, |footer| footer.groups().len());
        let groups = shards.iter().map(count).fold(0, usize::saturating_add);
        let program = Arc::new(Program::new(&scan, &context.session)?);
        let pruner = Pruner::new(Arc::clone(&scan), &context.session, self.shards.far, groups)?;
        let ready = Handout::new(fetch::ahead(self.groups(shards, &scan, pruner, hive), &self.shards, &context));
        let partition = |_| {
            let program = Arc::clone(&program);
            let decoded = ready.clone().map(move |fetched| {
                let mut reader = GroupReader::new(fetched?, Arc::clone(&program));
                Ok::<_, DataFusionError>(stream::poll_fn(move |context| reader.poll(context)))
            });
            decoded.try_flatten().boxed()
        };
        let partitions = (0..groups.clamp(1, config.target_partitions())).map(partition).collect();
        Ok(coalesce(partitions, &scan, config.batch_size()))
    }

    /// The row groups of `shards` that `pruner` leaves, as their footers arrive.
    fn groups(
        self: &Arc<Self>,
        shards: Vec<usize>,
        scan: &Arc<Scan>,
        pruner: Pruner,
        hive: &Arc<Hive>,
    ) -> BoxStream<'static, Result<Group>> {
        let (table, hive, own) = (Arc::clone(self), Arc::clone(hive), Arc::clone(scan));
        let footers = stream::iter(shards).map(move |shard| Arc::clone(&table).footer(shard));
        let footers = footers.buffer_unordered(if self.shards.far { self.shards.route.concurrency } else { 1 });
        let groups = footers.map_ok(move |(shard, footer)| {
            let origins: Arc<[Origin]> =
                Origin::of_reads(&own, &footer, |position| hive.value(position, shard)).collect();
            let group = move |footer: &Arc<Footer>, index| Group {
                footer: Arc::clone(footer),
                index,
                origins: origins.clone(),
            };
            stream::iter(pruner.groups(&footer).into_iter().map(move |index| Ok(group(&footer, index))))
        });
        // With nothing to reject rows, the footers tell how many groups a limit needs.
        let mut wanted = scan.limit.filter(|_| scan.filters.is_empty() && scan.keys.is_empty()).unwrap_or(usize::MAX);
        let mut groups = groups.try_flatten().boxed();
        let enough = stream::poll_fn(move |context| {
            let next = if wanted == 0 { None } else { std::task::ready!(groups.poll_next_unpin(context)) };
            wanted -= next.iter().flatten().map(|group: &Group| group.rows().min(wanted)).sum::<usize>();
            next.into()
        });
        enough.boxed()
    }

    async fn footer(self: Arc<Self>, index: usize) -> Result<(usize, Arc<Footer>)> {
        let read = async || {
            let footer = Footer::read(&self.shards.all[index]).await?;
            for field in footer.schema().fields().iter().filter(|field| self.schema.index_of(field.name()).is_err()) {
                let (table, column) = (&self.shards.name, field.name());
                let text = format!("{table}: column {column:?} is left out, as the files that described it lack it");
                self.shards.route.collector.warn(text);
            }
            Ok::<_, crate::Error>(Arc::new(footer))
        };
        Ok((index, Arc::clone(self.footers[index].get_or_try_init(read).await?)))
    }
}

impl Group {
    fn rows(&self) -> usize {
        self.footer.groups()[self.index].num_rows() as usize
    }
}
