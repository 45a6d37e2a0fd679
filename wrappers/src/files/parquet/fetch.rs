//! Reads the column chunks of remote row groups ahead of their decoding.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use futures::future::{BoxFuture, Shared, WeakShared, try_join_all};
use futures::stream::{self, BoxStream, FuturesUnordered};
use futures::{FutureExt, StreamExt, TryStreamExt};
use parking_lot::Mutex;

use super::Group;
use super::column::Origin;
use super::footer::{Footer, extent};
use crate::files::Shards;
use crate::files::flow::{Allowance, produced};
use crate::files::transfer::Object;
use crate::{Error, Result, ScanContext};

/// A row group that can be decoded without a wait.
pub struct Fetched {
    pub group: Group,
    /// Bytes by their offset, which cover the scan's chunks. None for a local file, which is read as it is decoded.
    pub spans: Vec<(u64, Bytes)>,
    _memory: Option<MemoryReservation>,
}

/// The ranges of one file that the query holds or is fetching, so that none is fetched twice.
pub struct Spans(Mutex<Vec<(Range<u64>, Span)>>);

enum Span {
    Held(Bytes, Option<MemoryReservation>),
    /// It stops when the last scan that waits for it is dropped.
    Coming(WeakShared<BoxFuture<'static, Result<Bytes>>>),
}

type Arrival = Shared<BoxFuture<'static, Result<Bytes>>>;

/// What one scan may have requested or fetched, and not yet begun to decode: twice the most that a link may hold.
const AHEAD: usize = 128 << 20;
/// What is kept of a file for another scan of the same query.
const KEPT: u64 = 512 << 20;
/// Chunks this close share a request, whose headers and turn cost about as much.
const GAP: u64 = 16 << 10;

/// `groups` in the order in which their bytes arrive. Nothing is requested before the first poll.
pub fn ahead(
    groups: BoxStream<'static, Result<Group>>,
    shards: &Shards,
    context: &ScanContext,
) -> BoxStream<'static, Result<Fetched>> {
    if shards.all.iter().all(|shard| matches!(shard.object, Object::Local(_))) {
        return groups.map_ok(|group| Fetched { group, spans: vec![], _memory: None }).boxed();
    }
    let pool = MemoryConsumer::new("Parquet read-ahead").register(&context.session.runtime_env().memory_pool);
    let (pool, reused, waiting) = (Arc::new(pool), shards.reused, Arc::new(Allowance::default()));
    let admitted = groups.and_then(move |group| {
        let (memory, waiting) = (pool.new_empty(), Arc::clone(&waiting));
        async move {
            let size = chunks(&group).iter().map(|chunk| (chunk.end - chunk.start) as usize).sum::<usize>();
            // A group with no chunks counts too, or their number would have no bound.
            let place =
                waiting.take(size.max(GAP as usize), |all| all <= AHEAD && memory.try_resize(size).is_ok()).await;
            memory.resize(size);
            Ok((group, memory, place))
        }
    });
    let start = move || {
        produced(|ready| async move {
            let (mut admitted, mut fetching) = (admitted.boxed().fuse(), FuturesUnordered::new());
            loop {
                tokio::select! {
                    Some(next) = admitted.next() => {
                        let (group, memory, place) = next?;
                        fetching.push(async move { Ok::<_, Error>((fetch(group, memory, reused).await?, place)) });
                    }
                    Some(fetched) = fetching.next() => drop(ready.send(fetched?)),
                    else => return Ok(()),
                }
            }
        })
    };
    stream::once(async move { start() }).flatten().map_ok(|(fetched, _place)| fetched).boxed()
}

/// The extents of the chunks that a scan needs of `group`, in ascending order.
fn chunks(group: &Group) -> Vec<Range<u64>> {
    let (footer, fields) = (&group.footer, group.origins.iter().filter_map(Origin::field));
    let all = footer.groups()[group.index].columns();
    let mut extents: Vec<_> = fields.flat_map(|field| &all[footer.leaves[field].clone()]).map(extent).collect();
    extents.sort_unstable_by_key(|extent| extent.start);
    extents
}

async fn fetch(group: Group, memory: MemoryReservation, keep: bool) -> Result<Fetched> {
    let (mut spans, mut missing) = (vec![], Vec::<Range<u64>>::new());
    for chunk in chunks(&group) {
        match (group.footer.spans.find(&chunk), missing.last_mut()) {
            (Some(span), _) => spans.push(span),
            (None, Some(last)) if chunk.start <= last.end + GAP => last.end = last.end.max(chunk.end),
            (None, _) => missing.push(chunk),
        }
    }
    let request = |range: Range<u64>| (range.start, request(&group.footer, range, keep.then(|| memory.new_empty())));
    spans.extend(missing.into_iter().map(request));
    let spans = spans.into_iter().map(|(start, arrival)| arrival.map(move |bytes| bytes.map(|bytes| (start, bytes))));
    let spans = try_join_all(spans.collect::<Vec<_>>()).await?;
    Ok(Fetched { group, spans, _memory: Some(memory) })
}

/// With `kept`, other scans can share the range, and it stays for them if that reservation can grow.
fn request(footer: &Arc<Footer>, range: Range<u64>, kept: Option<MemoryReservation>) -> Arrival {
    let (own, wanted, shared) = (Arc::clone(footer), range.clone(), kept.is_some());
    let arrival = async move {
        let bytes = own.shard.object.read(wanted.clone()).await?;
        if let Some(memory) = kept {
            own.spans.keep(wanted, &bytes, memory);
        }
        Ok(bytes)
    };
    let arrival = arrival.boxed().shared();
    if let Some(coming) = arrival.downgrade().filter(|_| shared) {
        footer.spans.0.lock().push((range, Span::Coming(coming)));
    }
    arrival
}

impl Spans {
    pub fn holding(start: u64, bytes: Bytes) -> Self {
        Self(Mutex::new(vec![(start..start + bytes.len() as u64, Span::Held(bytes, None))]))
    }

    /// A span that covers `chunk`, and its offset.
    fn find(&self, chunk: &Range<u64>) -> Option<(u64, Arrival)> {
        let spans = self.0.lock();
        let mut covering = spans.iter().filter(|(range, _)| range.start <= chunk.start && chunk.end <= range.end);
        covering.find_map(|(range, span)| match span {
            Span::Held(bytes, _) => Some((range.start, std::future::ready(Ok(bytes.clone())).boxed().shared())),
            Span::Coming(arrival) => Some((range.start, arrival.upgrade()?)),
        })
    }

    fn keep(&self, range: Range<u64>, bytes: &Bytes, memory: MemoryReservation) {
        let mut spans = self.0.lock();
        spans.retain(|(own, span)| *own != range || matches!(span, Span::Held(..)));
        let held = spans.iter().map(|(_, span)| if let Span::Held(_, Some(memory)) = span { memory.size() } else { 0 });
        // The joins need the memory more, so ranges are kept only while there is plenty.
        if (held.sum::<usize>() as u64) < KEPT && memory.try_grow(KEPT as usize).is_ok() {
            memory.resize(bytes.len());
            spans.push((range, Span::Held(bytes.clone(), Some(memory))));
        }
    }
}
