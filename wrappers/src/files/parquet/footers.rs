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
use super::{bloom, statistics};
use crate::catalog::Columns;
use crate::files::hive::Hive;
use crate::files::{Shards, conform};
use crate::{Error, Result};

pub struct Footers {
    pub shards: Arc<Shards>,
    known: Vec<OnceCell<Arc<Footer>>>,
    schema: SchemaRef,
}

/// The shards whose footers describe a table: all of a few, or else some from first to last, which is where columns
/// that were added over time show. Far ones take one round trip together.
const DESCRIBED_NEAR: usize = 256;
pub const DESCRIBED_FAR: usize = 32;
/// The size of a row group from which the page index repays its decoding, or the round trip that it may take.
const PAGED_NEAR: i64 = 64 << 10;
const PAGED_FAR: i64 = 2 << 20;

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

    pub fn unread(shards: Arc<Shards>, schema: SchemaRef) -> Self {
        Self { known: shards.all.iter().map(|_| OnceCell::new()).collect(), shards, schema }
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
        let (footers, hive, own, pruner) = (Arc::clone(self), Arc::clone(hive), Arc::clone(scan), Arc::new(pruner));
        let groups = stream::iter(shards).map(move |shard| {
            let (footers, hive, scan, pruner) = (footers.clone(), hive.clone(), own.clone(), pruner.clone());
            async move {
                let visit =
                    Visit::new(&scan, footers.footer(shard).await?, |position| hive.value(position, shard), last);
                let mut groups = footers.wanted(visit, &pruner).await?;
                if let Some(share) = footers.shards.portion.as_ref().and_then(|portion| portion.groups) {
                    groups.retain(|group| share.has(shard + group.index));
                }
                Ok::<_, Error>(stream::iter(groups).map(Ok))
            }
        });
        let groups = groups.buffer_unordered(if self.shards.far { self.shards.route.concurrency } else { 1 });
        // With nothing to reject rows, the footers tell how many groups a limit needs.
        let mut wanted = scan.limit.filter(|_| scan.filters.is_empty() && scan.keys.is_empty()).unwrap_or(usize::MAX);
        let mut groups = groups.try_flatten().boxed();
        let enough = stream::poll_fn(move |context| {
            let next = if wanted == 0 { None } else { std::task::ready!(groups.poll_next_unpin(context)) };
            wanted -= next.iter().flatten().map(|group: &Group| group.rows.len().min(wanted)).sum::<usize>();
            next.into()
        });
        enough.boxed()
    }

    /// What `pruner` leaves of one file.
    async fn wanted(&self, mut visit: Visit, pruner: &Pruner) -> Result<Vec<Group>> {
        let footer = Arc::clone(&visit.footer);
        let (groups, fields) = (pruner.groups(&footer), pruner.paged_fields(&footer));
        let groups = bloom::sift(&footer, groups, &pruner.sought(&footer)).await?;
        let largest = groups.iter().map(|&group| footer.groups()[group].compressed_size()).max().unwrap_or_default();
        if !fields.is_empty() && largest >= if self.shards.far { PAGED_FAR } else { PAGED_NEAR } {
            footer.read_page_index().await?;
            visit.paged = true;
        }
        let (pages, file) = (footer.page_index().filter(|_| visit.paged), Arc::new(visit));
        let runs = groups.into_iter().flat_map(|index| {
            let whole = || Vec::from_iter(Some(0..footer.groups()[index].num_rows() as usize));
            let runs = pages.map_or_else(whole, |pages| pruner.rows(&footer, pages, index, &fields));
            runs.into_iter().map(move |rows| (index, rows))
        });
        Ok(runs.map(|(index, rows)| Group { file: Arc::clone(&file), index, rows }).collect())
    }

    async fn footer(&self, index: usize) -> Result<Arc<Footer>> {
        let read = async || {
            let footer = Footer::read(&self.shards.all[index]).await?;
            for field in footer.schema().fields().iter().filter(|field| self.schema.index_of(field.name()).is_err()) {
                self.shards.route.collector.warn(conform::left_out(&self.shards.name, field.name()));
            }
            Ok::<_, Error>(Arc::new(footer))
        };
        self.known[index].get_or_try_init(read).await.cloned()
    }
}
