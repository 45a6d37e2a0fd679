//! Tables that are files: on this machine, behind HTTP or in S3, whole or in shards.
//!
//! ```text
//! shard ──► transfer ──► parquet     ranges, read ahead
//! (which     (bytes of ─► sequential  CSV, JSON, xlsx and Arrow IPC, from start to end
//!  files)     one version)
//! ```

mod conform;
mod contain;
mod flow;
mod hive;
mod ipc;
mod loan;
mod parquet;
mod s3;
mod sequential;
mod shard;
mod transfer;
mod write;

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::common::internal_err;
use datafusion::execution::SessionState;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, stream};
pub(crate) use loan::Pin;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use tukwila_algebra::{Abilities, Batches, Description, Digest, Link, Reading, Rel, Scan, Version};
use tukwila_monitor::{Collector, Fault};
pub use write::Destination;

use self::hive::Hive;
use self::loan::Portion;
use self::parquet::Parquet;
use self::sequential::Sequential;
use self::shard::{Finder, Found, Shard};
use self::transfer::{Address, Meter, Route, Spool};
use crate::catalog::{Columns, FilesSpec, Format};
use crate::{Error, Loan, Relation, Result, ScanContext, Secret, Source, Wrapper, text};

/// One table of files, and its mirrors.
#[derive(Debug)]
pub struct Files {
    spec: FilesSpec,
    finder: Finder,
    /// It remembers the columns that a late value has widened.
    reader: std::sync::OnceLock<text::Reader>,
}

/// The files of a table as one query sees them, whatever their format.
#[derive(Debug)]
struct Shards {
    name: String,
    all: Vec<Shard>,
    /// Their paths.
    list: Digest,
    route: Arc<Route>,
    /// Some copy is on another machine.
    far: bool,
    /// The query names the table more than once.
    reused: bool,
    /// The catalog says what some of them hold, so they may not be needed.
    has_promises: bool,
    /// On a worker, all that a scan reads.
    portion: Option<Portion>,
}

struct FileSource {
    shards: Arc<Shards>,
    description: Description,
    hive: Arc<Hive>,
    contents: Contents,
}

enum Contents {
    Parquet(Parquet),
    Sequential(Arc<Sequential>),
}

impl Files {
    pub fn new(spec: FilesSpec) -> Self {
        Self { spec, finder: Finder::default(), reader: Default::default() }
    }

    fn format(&self, found: &[Found]) -> Result<Format> {
        if let Some(format) = self.spec.format {
            return Ok(format);
        }
        let format = found[0].format()?;
        for other in found {
            if other.format()? != format {
                let cause = format!("its format is not that of {}", found[0].addresses[0]);
                return Err(Error::Data { place: other.addresses[0].to_string(), cause });
            }
        }
        Ok(format)
    }

    /// The paths that may hold columns: none, unless the table is in shards.
    fn sharded_paths(&self, found: &[Found]) -> Vec<String> {
        let sharded = found.len() > 1 || self.spec.copies[0].at.iter().any(shard::is_glob);
        found.iter().filter(|_| sharded).map(|found| found.path.clone()).collect()
    }

    fn shards(&self, found: Vec<Found>, collector: Collector, reused: bool) -> Result<Shards> {
        let route = Arc::new(self.route(collector, &found)?);
        Ok(Shards {
            name: self.spec.name.clone(),
            list: list(&found),
            far: found.iter().flat_map(|found| &found.addresses).any(Address::is_far),
            all: found.into_iter().map(|found| found.shard(&route)).collect::<Result<_>>()?,
            route,
            reused,
            has_promises: self.spec.has_promises,
            portion: None,
        })
    }

    fn declared(&self) -> Columns {
        self.spec.text.columns.iter().map(|(name, of)| (name.clone(), of.0.clone())).collect()
    }

    /// `None` for a format that states its own types.
    fn reader(&self, format: Format, paths: &[String]) -> Option<&text::Reader> {
        let format = match format {
            Format::Csv => text::Format::Csv,
            Format::Json | Format::Ndjson => text::Format::Json,
            Format::Xlsx => text::Format::Xlsx,
            Format::Parquet | Format::Arrow => return None,
        };
        let mut options = self.spec.text.clone();
        options.columns.retain(|name, _| !paths.iter().take(1).any(|path| hive::names(path, name)));
        Some(self.reader.get_or_init(|| text::Reader::new(format, options)))
    }

    fn route(&self, collector: Collector, found: &[Found]) -> Result<Route> {
        let FilesSpec { ref copies, concurrency, identical, hints, .. } = self.spec;
        if identical {
            (0..copies.len()).for_each(|copy| collector.proved_equal(copy));
        }
        let headers = copies.iter().map(|copy| headers(&copy.headers)).collect::<Result<_, _>>()?;
        let single = found.len() == 1;
        let meter = Meter::new(collector.clone(), found[0].addresses[0].site(), single && copies.len() > 1, hints);
        Ok(Route { collector, meter, spool: Spool::default(), headers, concurrency, identical, single })
    }
}

/// The first piece of a table's version. Each shard is one more.
fn list(found: &[Found]) -> Digest {
    Digest::of(found.iter().map(|found| &found.path).collect::<Vec<_>>())
}

fn headers(declared: &[(String, Secret)]) -> Result<HeaderMap, Fault> {
    let header = |(name, value): &(String, Secret)| {
        let mut value = HeaderValue::from_str(value.expose()).map_err(Fault::permanent)?;
        value.set_sensitive(true);
        Ok((HeaderName::try_from(name).map_err(Fault::permanent)?, value))
    };
    declared.iter().map(header).collect()
}

#[async_trait]
impl Wrapper for Files {
    fn copies(&self) -> Vec<String> {
        self.spec.copies.iter().map(|copy| copy.name.clone()).collect()
    }

    async fn open(&self, relations: &[Relation], collector: Collector) -> Result<Arc<dyn Source>> {
        let found = self.finder.find(&self.spec, &collector).await?;
        let (format, paths, declared) = (self.format(&found)?, self.sharded_paths(&found), self.declared());
        let reused = relations.iter().map(|relation| relation.uses).sum::<usize>() > 1;
        let shards = Arc::new(self.shards(found, collector, reused)?);
        let (contents, mut description) = if format == Format::Parquet {
            let (parquet, description) = Parquet::open(Arc::clone(&shards), &declared).await?;
            (Contents::Parquet(parquet), description)
        } else {
            let reader = self.reader(format, &paths);
            let (sequential, description) = Sequential::open(Arc::clone(&shards), reader, &declared).await?;
            (Contents::Sequential(Arc::new(sequential)), description)
        };
        let hive = Arc::new(Hive::new(&paths, &declared, &mut description)?);
        let typed = matches!(format, Format::Parquet | Format::Arrow);
        if let Some((name, _)) = declared.iter().find(|(name, _)| typed && description.schema.index_of(name).is_err()) {
            return Err(shards.all[0].unreadable(format!("`columns` names {name:?}, but the file has no such column")));
        }
        Ok(Arc::new(FileSource { shards, description, hive, contents }))
    }

    async fn is_at(&self, version: &Version, collector: Collector) -> bool {
        let Ok(found) = self.finder.find(&self.spec, &collector).await else { return false };
        let is_listed = version.0.get(&0) == Some(&list(&found));
        let Some(route) = self.route(collector, &found).ok().filter(|_| is_listed).map(Arc::new) else { return false };
        let seen = found.into_iter().zip(1..).filter_map(|(found, piece)| Some((found, *version.0.get(&piece)?)));
        let checks = seen.map(|(found, proof)| {
            let shard = found.shard(&route).ok();
            async move { Some(shard?.object.current_proof().await? == proof) }
        });
        let checks = stream::iter(checks.collect::<Vec<_>>()).buffer_unordered(self.spec.concurrency);
        checks.all(|same| std::future::ready(same == Some(true))).await
    }
}

impl FileSource {
    /// The shards that neither their paths nor the catalog's promises rule out.
    fn wanted(&self, scan: &Scan, session: &SessionState) -> datafusion::common::Result<Vec<usize>> {
        let promises = scan.table.description.shards_hold.iter();
        let ruled_out: Vec<_> = promises.map(|holds| holds.as_ref().is_some_and(|it| scan.contradicts(it))).collect();
        let mut shards = self.hive.prune(self.shards.all.len(), scan, session)?;
        // Below a source with several URLs, the table's list comes once for each.
        shards.retain(|shard| ruled_out.is_empty() || !ruled_out[self.shards.all[*shard].listed % ruled_out.len()]);
        Ok(shards)
    }
}

impl Abilities for FileSource {
    fn name(&self) -> &str {
        &self.shards.name
    }

    fn reading(&self) -> Reading {
        match self.contents {
            Contents::Parquet(_) => Reading::Columns,
            Contents::Sequential(_) => Reading::Whole,
        }
    }

    fn link(&self) -> Option<Link> {
        self.shards.far.then(|| self.shards.route.meter.link())
    }

    fn accepts(&self, request: &Rel) -> bool {
        matches!(request, Rel::Scan(_))
    }

    fn explain(&self, _request: &Rel) -> String {
        match &self.shards.all[..] {
            [only] => only.place.clone(),
            all => format!("{} and {} more", all[0].place, all.len() - 1),
        }
    }
}

impl Source for FileSource {
    fn describe(&self, _relation: usize) -> Description {
        self.description.clone()
    }

    fn version(&self, _relation: usize) -> Result<Version, &'static str> {
        let proofs = self.shards.all.iter().zip(1..).filter_map(|(shard, piece)| Some((piece, shard.object.proof()?)));
        let pieces = proofs.map(|(piece, proof)| proof.map(|proof| (piece, proof)));
        pieces.chain([Ok((0, self.shards.list))]).collect::<Result<_, _>>().map(Version)
    }

    fn scan(self: Arc<Self>, request: Rel, context: ScanContext) -> datafusion::common::Result<Vec<Batches>> {
        let Rel::Scan(scan) = request else { return internal_err!("a file was asked for more than a scan") };
        let mut shards = self.wanted(&scan, &context.session)?;
        if let Some(portion) = &self.shards.portion {
            shards.retain(|shard| portion.shards.binary_search(shard).is_ok());
        }
        match &self.contents {
            Contents::Parquet(parquet) => parquet.scan(scan, shards, &self.hive, context),
            Contents::Sequential(sequential) => sequential.scan(scan, shards, &self.hive, context),
        }
    }

    fn prefetch(&self, scan: &Scan, session: &SessionState) {
        // Other files have been downloading since they were opened. An error will be the scan's too.
        if let Contents::Parquet(parquet) = &self.contents {
            parquet.prefetch(scan, || self.wanted(scan, session), &self.hive, session).ok();
        }
    }

    fn lend<'a>(&'a self, request: &'a Rel, workers: usize, session: &'a SessionState) -> BoxFuture<'a, Option<Loan>> {
        async move { self.loan(request.scans().next()?, workers, session).await }.boxed()
    }
}

impl std::fmt::Debug for FileSource {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name())
    }
}
