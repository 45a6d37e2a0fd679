//! Files on workers: shards, or the row groups of a few, are dealt out in turn, each at the version that was pinned.

use std::sync::Arc;

use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::execution::SessionState;
use futures::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use tukwila_algebra::{Description, Scan};
use tukwila_monitor::Collector;
use twox_hash::XxHash64;

use super::hive::Hive;
use super::parquet::Parquet;
use super::sequential::Sequential;
use super::transfer::Version;
use super::{Contents, FileSource, Files, Shards};
use crate::catalog::{FilesSpec, Format};
use crate::loan::{Pinned, unlike};
use crate::text::Origin;
use crate::{Loan, Result, Share, Source};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Pin {
    /// Of every shard, since the columns of paths take their types from all. Hashed, since one may hold a secret.
    paths: Vec<u64>,
    /// The shards that the scan may need, in order.
    needed: Vec<(usize, Version)>,
    /// How many of the table's columns are in its files.
    stored_columns: usize,
    contents: Described,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
enum Described {
    Parquet,
    Arrow,
    Text(Origin),
}

/// What one worker reads of a table.
#[derive(Debug)]
pub struct Portion {
    /// Ascending.
    pub shards: Vec<usize>,
    /// Of their row groups, if others read the same shards.
    pub groups: Option<Share>,
}

/// With fewer files than this for each worker, their sizes would not even out.
const SHARDS_PER_SHARE: usize = 4;

impl FileSource {
    pub(super) async fn loan(&self, scan: &Scan, workers: usize, session: &SessionState) -> Option<Loan> {
        let Shards { all, route, reused, .. } = &*self.shards;
        let needed = self.wanted(scan, session).ok()?;
        let (contents, units) = match &self.contents {
            Contents::Parquet(parquet) => (Described::Parquet, parquet.count(&needed)),
            Contents::Sequential(sequential) => match sequential.layout() {
                Some(layout) => (Described::Text(layout.origin.clone()?), needed.len()),
                None => (Described::Arrow, needed.len()),
            },
        };
        let pin = |shard: usize| async move { Some((shard, all[shard].object.pin(*reused).await?)) };
        let (mut pinning, mut needed) = (stream::iter(needed).map(pin).buffered(route.concurrency), vec![]);
        while let Some(pinned) = pinning.next().await {
            needed.push(pinned?);
        }
        let paths = all.iter().map(|shard| hash(&shard.path)).collect();
        let stored_columns = self.description.schema.fields().len() - self.hive.count();
        Some(Loan {
            pin: crate::Pin(Pinned::Files(Pin { paths, needed, stored_columns, contents })),
            shares: workers.min(units).min(route.concurrency).max(1),
            _held: Box::new(()),
        })
    }
}

impl Pin {
    /// Reads nothing but the listing: the coordinator has described the table.
    pub async fn open(
        &self,
        spec: &FilesSpec,
        share: Share,
        schema: &SchemaRef,
        collector: Collector,
    ) -> Result<Arc<dyn Source>> {
        let files = Files::new(FilesSpec { concurrency: (spec.concurrency / share.count).max(1), ..spec.clone() });
        // Files that have come since the query began are passed over.
        let mut listed = files.finder.find(spec, &collector).await?.into_iter();
        let found =
            self.paths.iter().map(|path| listed.find(|found| hash(&found.path) == *path)).collect::<Option<Vec<_>>>();
        let found = found.filter(|found| !found.is_empty()).ok_or_else(|| unlike(&spec.name, "has other files"))?;
        let (format, paths) = (files.format(&found)?, files.sharded_paths(&found));

        let mut shards = files.shards(found, collector, false)?;
        let by_group = format == Format::Parquet && self.needed.len() < SHARDS_PER_SHARE * share.count;
        let mut portion = Portion { shards: vec![], groups: by_group.then_some(share) };
        for (_, (shard, version)) in self.needed.iter().enumerate().filter(|(turn, _)| by_group || share.has(*turn)) {
            if !shards.all.get(*shard).is_some_and(|shard| shard.object.hold_to(version)) {
                return Err(unlike(&spec.name, "has a file of another length or date"));
            }
            portion.shards.push(*shard);
        }
        shards.portion = Some(portion);
        let shards = Arc::new(shards);

        let stored = schema.fields().iter().take(self.stored_columns).cloned();
        let mut description = Description::new(Arc::new(Schema::new(stored.collect::<Vec<_>>())));
        let sequential = |layout| Contents::Sequential(Arc::new(Sequential::described(Arc::clone(&shards), layout)));
        let contents = match (&self.contents, format, files.reader(format, &paths)) {
            (Described::Parquet, Format::Parquet, _) => {
                Contents::Parquet(Parquet::described(Arc::clone(&shards), Arc::clone(&description.schema)))
            }
            (Described::Arrow, Format::Arrow, _) => sequential(None),
            (Described::Text(origin), _, Some(reader)) => {
                let layout = reader.redescribe(origin)?.ok_or_else(|| unlike(&spec.name, "has other options"))?;
                description = layout.description();
                sequential(Some(layout))
            }
            _ => return Err(unlike(&spec.name, "has another format")),
        };
        let hive = Arc::new(Hive::new(&paths, &files.declared(), &mut description)?);
        Ok(Arc::new(FileSource { shards, description, hive, contents }))
    }
}

fn hash(path: &str) -> u64 {
    XxHash64::oneshot(0, path.as_bytes())
}
