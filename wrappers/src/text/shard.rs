//! The scan of one file. Its partitions take turns at cutting the next chunks, and each decodes what it has cut.

use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};

use bytes::Bytes;
use datafusion::arrow::array::RecordBatch;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use foldhash::HashSet;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use tukwila_algebra::{Batches, Scan};
use tukwila_monitor::Part;

use super::chunks::{CHUNK_BYTES, Chunk, Cutter, Framing};
use super::decoding::Decoding;
use super::layout::{Layout, Syntax};
use super::selection::Selection;
use super::{Flaw, MAX_RECORD_BYTES, Quoted, csv, json};
use crate::handout::Handout;
use crate::{Error, Result, ScanContext};

pub struct Shard {
    pub layout: Arc<Layout>,
    pub selection: Selection,
    pub batch_rows: usize,
    place: String,
    part: Part,
    /// The columns that this file has and the table lacks, if the scan would have shown them.
    left_out: Option<Mutex<HashSet<String>>>,
    /// What the start of the file says about the rest.
    fields: OnceLock<csv::Fields>,
    in_array: OnceLock<bool>,
}

/// Enough to show what kind of columns they are.
const MAX_LEFT_OUT_WARNINGS: usize = 10;

impl Layout {
    /// The `output` of `scan` from one file, given from its first byte on, with filters and keys applied.
    ///
    /// Large pieces of `bytes` are decoded without a copy. The file's columns are matched by name, so it need not be
    /// the one that was described.
    pub fn read(
        self: &Arc<Self>,
        place: &str,
        bytes: BoxStream<'static, Result<Bytes>>,
        scan: &Scan,
        context: &ScanContext,
    ) -> datafusion::common::Result<Vec<Batches>> {
        let shard = Arc::new(Shard::new(self, place, scan, context)?);

        // One partition keeps the rows in the file's order, which is what a glance at a file should show.
        let small = self.description().bytes.is_some_and(|bytes| bytes <= CHUNK_BYTES as f64);
        let glance = scan.limit.is_some() && scan.filters.is_empty();
        let partitions = if small || glance { 1 } else { context.session.config().target_partitions() };

        let mut feed = Feed::new(&shard, bytes)?;
        let loads = Handout::new(stream::poll_fn(move |task| feed.poll_next(task)).boxed());
        let partition = |_| {
            let (shard, schema) = (Arc::clone(&shard), shard.selection.schema());
            let decoded = loads.clone().then(move |chunks| {
                let shard = Arc::clone(&shard);
                async move {
                    let batches = shard.decode(&chunks?)?;
                    // Bytes that are always ready must not keep other tasks, or a cancellation, from their turn.
                    tokio::task::yield_now().await;
                    datafusion::common::Result::<_>::Ok(stream::iter(batches).map(Ok))
                }
            });
            Box::pin(RecordBatchStreamAdapter::new(schema, decoded.try_flatten())) as Batches
        };
        Ok((0..partitions).map(partition).collect())
    }
}

impl Shard {
    pub fn new(
        layout: &Arc<Layout>,
        place: &str,
        scan: &Scan,
        context: &ScanContext,
    ) -> datafusion::common::Result<Self> {
        let selection = Selection::new(scan, context.session.as_ref())?;
        let needed = || layout.columns.iter().enumerate().filter(|(position, _)| selection.needs(*position));
        needed().find_map(|(_, column)| column.doubt.clone()).map_or(Ok(()), Err)?;
        let cautions = needed().filter_map(|(_, column)| column.caution.as_ref());
        layout.warning.iter().chain(cautions).for_each(|warning| context.part.warn(warning.clone()));
        Ok(Self {
            left_out: (needed().count() == layout.columns.len()).then(Mutex::default),
            layout: Arc::clone(layout),
            selection,
            batch_rows: context.session.config().batch_size(),
            place: place.to_owned(),
            part: context.part.clone(),
            fields: OnceLock::new(),
            in_array: OnceLock::new(),
        })
    }

    /// Sees each chunk in the file's order. `None` for one that lies above the first row.
    fn open(&self, mut chunk: Chunk) -> Result<Option<Chunk>> {
        match &self.layout.syntax {
            Syntax::Csv(csv) if self.fields.get().is_none() => {
                let fields = csv.open(&mut chunk, self).map_err(|flaw| self.flawed(&chunk, flaw))?;
                return Ok(fields.and_then(|fields| self.fields.set(fields).ok()).map(|()| chunk));
            }
            Syntax::Json(_) => _ = self.in_array.get_or_init(|| json::is_array(&chunk.bytes)),
            Syntax::Csv(_) => {}
        }
        Ok(Some(chunk))
    }

    fn decode(&self, chunks: &[Chunk]) -> datafusion::common::Result<Vec<RecordBatch>> {
        let mut batches = vec![];
        for chunk in chunks {
            batches.extend(match (&self.layout.syntax, self.fields.get()) {
                (Syntax::Csv(csv), Some(fields)) => csv.decode(chunk, fields, self)?,
                (Syntax::Csv(_), None) => vec![],
                (Syntax::Json(keys), _) => json::decode(chunk, self.in_array.get() == Some(&true), keys, self)?,
            });
        }
        Ok(batches)
    }

    pub fn flawed(&self, chunk: &Chunk, flaw: Flaw) -> Error {
        flaw.at(&self.place, chunk)
    }

    pub fn place_at(&self, line: usize) -> String {
        format!("{}, line {line}", self.place)
    }

    pub fn warn(&self, text: String) {
        self.part.warn(format!("{}: {text}", self.place));
    }

    pub fn leave_out(&self, column: &str) {
        let Some(mut known) = self.left_out.as_ref().map(Mutex::lock) else { return };
        if known.len() < MAX_LEFT_OUT_WARNINGS && !known.contains(column) {
            known.insert(column.to_owned());
            self.warn(format!(
                "the column {} is left out, because the first rows of the table lack it",
                Quoted(column)
            ));
        }
    }
}

/// The part of a scan that must follow the file's order.
struct Feed {
    shard: Arc<Shard>,
    /// `None` after the end or an error.
    bytes: Option<BoxStream<'static, Result<Bytes>>>,
    decoding: Decoding,
    /// Decoded, but not yet cut.
    rest: Bytes,
    cutter: Cutter,
}

impl Feed {
    fn new(shard: &Arc<Shard>, bytes: BoxStream<'static, Result<Bytes>>) -> Result<Self> {
        let layout = &shard.layout;
        let framing: Box<dyn Framing> = match &layout.syntax {
            Syntax::Csv(csv) => Box::new(csv::Scanner::new(csv.dialect)),
            Syntax::Json(_) => Box::new(json::Scanner::default()),
        };
        let bytes = match &layout.sheet {
            Some(sheet) => sheet.clone().read(shard.place.clone(), bytes),
            None => bytes,
        };
        Ok(Self {
            shard: Arc::clone(shard),
            bytes: Some(bytes),
            decoding: Decoding::new(&layout.options)
                .map_err(|cause| Error::Data { place: shard.place.clone(), cause })?,
            rest: Bytes::new(),
            cutter: Cutter::new(framing, 1 + layout.options.skip.unwrap_or(0)),
        })
    }

    /// The next chunks: a full load, or whatever records have arrived when the bytes pause.
    fn poll_next(&mut self, task: &mut Context) -> Poll<Option<Result<Vec<Chunk>>>> {
        if self.bytes.is_none() {
            return Poll::Ready(None);
        }
        match self.cut(task) {
            Ok(chunks) if chunks.is_empty() => Poll::Pending,
            Ok(chunks) => {
                let opened: Result<_> =
                    chunks.into_iter().filter_map(|chunk| self.shard.open(chunk).transpose()).collect();
                Poll::Ready(Some(opened.inspect_err(|_| self.bytes = None)))
            }
            Err(error) => {
                self.bytes = None;
                Poll::Ready(Some(Err(error)))
            }
        }
    }

    fn cut(&mut self, task: &mut Context) -> Result<Vec<Chunk>> {
        let place = &self.shard.place;
        while let Some(bytes) = self.bytes.as_mut().filter(|_| !self.cutter.is_full()) {
            if self.rest.is_empty() {
                let Poll::Ready(piece) = bytes.poll_next_unpin(task) else { break };
                let last = piece.is_none();
                let decoded = self.decoding.push(piece.transpose()?.unwrap_or_default(), last);
                self.rest = decoded.map_err(|cause| Error::Data { place: place.clone(), cause })?;
                self.bytes.take_if(|_| last);
            }
            self.cutter.push(self.rest.split_to(self.rest.len().min(CHUNK_BYTES))).map_err(|line| Error::Data {
                place: format!("{place}, line {line}"),
                cause: format!("the record is over {} MiB; is a quote or bracket left open?", MAX_RECORD_BYTES >> 20),
            })?;
        }
        Ok(self.cutter.take(self.bytes.is_none()))
    }
}
