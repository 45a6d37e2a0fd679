//! Files that are read from start to end: CSV, JSON, xlsx and Arrow IPC.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Result as Planned, ScalarValue};
use datafusion::logical_expr::{Expr, lit};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryFutureExt, TryStreamExt};
use tukwila_algebra::{Batches, Col, Description, Scan, schema_of};

use super::flow::{Pieces, Replay, coalesce};
use super::hive::Hive;
use super::shard::Shard;
use super::transfer::{Object, changed};
use super::{Shards, conform, ipc};
use crate::catalog::Columns;
use crate::handout::Handout;
use crate::http::Compression;
use crate::text::{self, Head, Layout};
use crate::{Error, Result, ScanContext};

pub struct Sequential {
    shards: Arc<Shards>,
    /// The downloads of the first shards, which began when the table was opened.
    begun: Vec<Option<Arc<Replay>>>,
    /// `None` for Arrow IPC.
    layout: Option<Arc<Layout>>,
}

/// What one table's downloads may hold that is not yet read.
const AHEAD: usize = 32 << 20;
/// What is kept of a table that the query names twice, so that it is fetched once.
const KEPT_IF_REUSED: usize = 64 << 20;
/// What is kept otherwise: the head that described it, and with that all of a small file.
const KEPT: usize = 4 << 20;
/// The head that types are inferred from, and the least that is worth a wait on a slow link.
const HEAD: usize = 64 << 10;
const SMALL_HEAD: usize = 16 << 10;
/// A source that says nothing for this long is described by what it has sent.
const PAUSE: Duration = Duration::from_millis(200);
/// About what gzip and zstd make of text.
const COMPRESSION_RATIO: u64 = 4;
/// Downloads that one partition follows at once, so that a slow one does not leave it idle.
const FOLLOWED: usize = 4;

impl Sequential {
    pub async fn open(
        shards: Arc<Shards>,
        reader: Option<&text::Reader>,
        declared: &Columns,
    ) -> Result<(Self, Description)> {
        let early = if shards.has_promises { 1 } else { shards.all.len().min(2 * shards.route.concurrency) };
        let (ahead, kept) = (ahead(&shards), if shards.reused { KEPT_IF_REUSED } else { KEPT } / early);
        let begin = |Shard { place, object, .. }: &Shard| {
            let again = matches!(object, Object::Remote(_)).then(|| object.clone())?;
            Some(Replay::new(object.pieces(ahead), kept, move || again.pieces(ahead), changed(place)))
        };
        let mut table = Self { begun: shards.all[..early].iter().map(begin).collect(), shards, layout: None };
        let description = match reader {
            Some(reader) => {
                let layout = table.infer(reader).await?;
                table.layout.insert(layout).description()
            }
            None => {
                let first = &table.shards.all[0];
                let schema = ipc::schema(first, table.plain(0).await?.0).await?;
                let schema = conform::merge([&schema], declared).map_err(|cause| first.unreadable(cause))?;
                Description { bytes: table.length(0).map(|bytes| bytes as f64), ..Description::new(schema) }
            }
        };
        Ok((table, description))
    }

    /// For a table that another process has described. No download begins before it is scanned.
    pub fn described(shards: Arc<Shards>, layout: Option<Arc<Layout>>) -> Self {
        Self { shards, begun: vec![], layout }
    }

    pub fn layout(&self) -> Option<&Layout> {
        self.layout.as_deref()
    }

    /// Describes the table by the head of its first shard that has rows.
    async fn infer(&self, reader: &text::Reader) -> Result<Arc<Layout>> {
        let mut rowless = None;
        for (index, shard) in self.shards.all.iter().enumerate() {
            let (mut pieces, compressed) = self.plain(index).await?;
            let (mut bytes, mut whole, mut wanted) = (vec![], false, HEAD);
            loop {
                while !whole && bytes.len() < wanted {
                    let patience = if wanted == HEAD && bytes.len() >= SMALL_HEAD { PAUSE / 40 } else { PAUSE };
                    match tokio::time::timeout(patience, pieces.try_next()).await {
                        Ok(Ok(Some(piece))) => bytes.extend_from_slice(&piece),
                        Ok(end) => whole = end?.is_none(),
                        Err(_) => break,
                    }
                }

                let known = (whole && self.shards.all.len() == 1).then_some(bytes.len() as u64);
                let length = known.or(self.length(index).map(|n| if compressed { n * COMPRESSION_RATIO } else { n }));
                if let Some(layout) = reader.describe(Head { place: &shard.place, bytes: &bytes, whole, length })? {
                    let Description { schema, rows, .. } = layout.description();
                    if !whole || rows.is_none_or(|rows| rows > 0.0) {
                        return Ok(layout);
                    } else if rowless.is_none() || !schema.fields().is_empty() {
                        rowless = Some(layout);
                    }
                    break;
                }
                wanted = wanted.max(2 * bytes.len());
            }
        }
        Ok(rowless.expect("a shard is described or refused once it is whole"))
    }

    /// The stored bytes of all shards, where those of unknown length are taken to be like the one at `index`.
    fn length(&self, index: usize) -> Option<u64> {
        let typical = self.shards.all[index].object.length()?;
        Some(self.shards.all.iter().map(|shard| shard.object.length().unwrap_or(typical)).sum())
    }

    /// A shard's bytes once the first have arrived, and whether they were compressed.
    ///
    /// The magic number decides, not the name: servers differ in whether they send a `.gz` file as it is.
    async fn plain(&self, index: usize) -> Result<(Pieces, bool)> {
        let shard = &self.shards.all[index];
        let begun = self.begun.get(index).and_then(Option::as_ref);
        let mut pieces = begun.map_or_else(|| shard.object.pieces(ahead(&self.shards)), Replay::read).fuse();
        let mut start = Bytes::new();
        while start.len() < 4 {
            let Some(piece) = pieces.try_next().await? else { break };
            start = if start.is_empty() { piece } else { [start, piece].concat().into() };
        }
        let compression = match start[..] {
            [0x1f, 0x8b, ..] => Some(Compression::Gzip),
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Some(Compression::Zstd),
            _ => None,
        };
        let (pieces, place) = (stream::iter([Ok(start)]).chain(pieces), shard.place.clone());
        let corrupt = move |error| Error::Data { place: place.clone(), cause: format!("cannot decompress: {error}") };
        Ok(match compression {
            Some(compression) => (compression.undo(pieces, corrupt), true),
            None => (pieces.boxed(), false),
        })
    }

    pub fn scan(
        self: &Arc<Self>,
        scan: Scan,
        shards: Vec<usize>,
        hive: &Arc<Hive>,
        context: ScanContext,
    ) -> Planned<Vec<Batches>> {
        let config = context.session.config();
        let (partitions, rows) = (config.target_partitions(), config.batch_size());
        let arrived = |table: Arc<Self>, index| async move { Ok::<_, Error>(table.plain(index).await?.0) };
        if (1..partitions.max(2)).contains(&shards.len()) {
            let decode = |&index: &usize| {
                let pieces = arrived(Arc::clone(self), index).try_flatten_stream().boxed();
                self.decode(index, pieces, &scan, hive, &context)
            };
            return Ok(shards.iter().map(decode).collect::<Planned<Vec<_>>>()?.into_iter().flatten().collect());
        }
        let (table, far) = (Arc::clone(self), self.shards.far);
        let ready = stream::iter(shards)
            .map(move |index| arrived(Arc::clone(&table), index).map_ok(move |pieces| (index, pieces)))
            .buffer_unordered(if far { 2 * self.shards.route.concurrency } else { 1 });
        let (ready, scan) = (Handout::new(ready.boxed()), Arc::new(scan));
        let partition = |_| -> BoxStream<'static, Planned<RecordBatch>> {
            let (table, scan, hive, context) = (Arc::clone(self), Arc::clone(&scan), Arc::clone(hive), context.clone());
            let decoded = ready.clone().map(move |shard| -> Planned<_> {
                let (index, pieces) = shard?;
                Ok(stream::select_all(table.decode(index, pieces, &scan, &hive, &context)?))
            });
            decoded.try_flatten_unordered(if far { FOLLOWED } else { 1 }).boxed()
        };
        Ok(coalesce((0..partitions).map(partition).collect(), &scan, rows))
    }

    /// The rows of one shard. Its decoder is given the columns of the path as literals.
    fn decode(
        &self,
        index: usize,
        pieces: Pieces,
        scan: &Scan,
        hive: &Hive,
        context: &ScanContext,
    ) -> Planned<Vec<Batches>> {
        let shard = &self.shards.all[index];
        let read = |scan: &Scan| match &self.layout {
            Some(layout) => layout.read(&shard.place, pieces, scan, context),
            None => ipc::read(shard, pieces, scan, context).map(|batches| vec![batches]),
        };
        let constant = |name: &str| hive.value(scan.position(name)?, index);
        if scan.reads.iter().all(|(column, _)| constant(column.name()).is_none()) {
            return read(scan);
        }
        let mut inner = scan.clone();
        inner.reads.retain(|(column, _)| constant(column.name()).is_none());
        inner.output.retain(|column| constant(column.name()).is_none());
        for expr in inner.filters.iter_mut().chain(inner.keys.iter_mut().map(|key| &mut key.expr)) {
            let fill = |expr: Expr| match expr.try_as_col().and_then(|column| constant(&column.name)) {
                Some(value) => Ok(Transformed::yes(lit(value))),
                None => Ok(Transformed::no(expr)),
            };
            *expr = std::mem::take(expr).transform(fill)?.data;
        }
        let constants: Vec<_> = scan.output.iter().map(|column| constant(column.name())).collect();
        Ok(read(&inner)?.into_iter().map(|batches| with_constants(batches, &scan.output, constants.clone())).collect())
    }
}

fn ahead(shards: &Shards) -> usize {
    AHEAD / shards.all.len().min(2 * shards.route.concurrency)
}

/// Batches of `columns`, of which `batches` has those that are not constant.
fn with_constants(batches: Batches, columns: &[Col], constants: Vec<Option<ScalarValue>>) -> Batches {
    let (schema, own) = (schema_of(columns), schema_of(columns));
    let widened = batches.map(move |batch| {
        let (_, decoded, rows) = batch?.into_parts();
        let mut decoded = decoded.into_iter();
        let arrays = constants.iter().filter_map(|constant| match constant {
            Some(value) => Some(value.to_array_of_size(rows)),
            None => decoded.next().map(Ok),
        });
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        Ok(RecordBatch::try_new_with_options(Arc::clone(&own), arrays.collect::<Planned<_>>()?, &options)?)
    });
    Box::pin(RecordBatchStreamAdapter::new(schema, widened))
}
