//! The footers of a table's shards, each read at most once in a query.

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use futures::future::try_join_all;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use tokio::sync::OnceCell;
use tukwila_algebra::{Description, Scan};

use super::footer::Footer;
use super::group::{Group, Visit};
use super::prune::Pruner;
use super::statistics;
use crate::Result;
use crate::catalog::Columns;
use crate::files::hive::Hive;
use crate::files::{Shards, conform};

pub struct Footers {
    pub shards: Arc<Shards>,
    known: Vec<OnceCell<Arc<Footer>>>,
    schema: SchemaRef,
}

/// The shards whose footers describe a table: all of a few, or else some from first to last, which is where columns
/// that were added over time show. Far ones take one round trip together.
const DESCRIBED_NEAR: usize = 256;
pub const DESCRIBED_FAR: usize = 32;

impl Footers {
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
        Ok((Self { shards, known: footers, schema }, description))
    }

    /// How many row groups these shards have, or else as many as can be.
    pub fn count(&self, shards: &[usize]) -> usize {
        let count = |&shard: &usize| self.known[shard].get().map_or(usize::MAX, |footer| footer.groups().len());
        shards.iter().map(count).fold(0, usize::saturating_add)
    }

    /// The row groups of `shards` that `pruner` leaves, as their footers arrive.
    pub fn groups(
        self: &Arc<Self>,
        shards: Vec<usize>,
        scan: &Arc<Scan>,
        pruner: Pruner,
        hive: &Arc<Hive>,
        last: bool,
    ) -> BoxStream<'static, Result<Group>> {
        let (table, hive, own) = (Arc::clone(self), Arc::clone(hive), Arc::clone(scan));
        let footers = stream::iter(shards).map(move |shard| Arc::clone(&table).footer(shard));
        let footers = footers.buffer_unordered(if self.shards.far { self.shards.route.concurrency } else { 1 });
        let groups = footers.map_ok(move |(shard, footer)| {
            let wanted = pruner.groups(&footer);
            let file = Arc::new(Visit::new(&own, footer, |position| hive.value(position, shard), last));
            stream::iter(wanted.into_iter().map(move |index| Ok(Group { file: Arc::clone(&file), index })))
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
        Ok((index, Arc::clone(self.known[index].get_or_try_init(read).await?)))
    }
}

