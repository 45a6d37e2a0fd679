//! Fetches the column chunks of remote row groups ahead of their decoding, and even ahead of their scan.

use std::sync::Arc;

use bytes::Bytes;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation};
use futures::future::try_join_all;
use futures::stream::{self, BoxStream, FuturesUnordered};
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt};
use tokio::sync::{mpsc, oneshot};

use super::group::Group;
use super::spans::{Arrival, GAP};
use crate::Result;
use crate::files::Shards;
use crate::files::flow::{Allowance, Background, background, produced};
use crate::files::transfer::Object;

/// A row group that can be decoded without a wait.
pub struct Fetched {
    pub group: Group,
    /// Bytes by their offset, which cover the scan's chunks. None for a local file, which is read as it is decoded.
    pub spans: Vec<(u64, Bytes)>,
    _memory: Option<MemoryReservation>,
}

/// What one scan may have requested or fetched, and not yet begun to decode: twice the most that a link may hold.
const AHEAD: usize = 128 << 20;

/// `groups` in the order in which their bytes arrive. Nothing is requested before the first poll.
///
/// `guessed` is stopped once all of them are requested, since what else it is fetching is then known to be needless.
pub fn ahead(
    groups: BoxStream<'static, Result<Group>>,
    guessed: Option<Guess>,
    shards: &Shards,
    pool: &Arc<dyn MemoryPool>,
) -> BoxStream<'static, Result<Fetched>> {
    if shards.all.iter().all(|shard| matches!(shard.object, Object::Local(_))) {
        return groups.map_ok(|group| Fetched { group, spans: vec![], _memory: None }).boxed();
    }
    let (consumer, waiting) =
        (MemoryConsumer::new("Parquet read-ahead").register(pool), Arc::new(Allowance::default()));
    let most = AHEAD.min(spare(pool));
    let admitted = groups.and_then(move |group| {
        let (memory, waiting, size) = (consumer.new_empty(), Arc::clone(&waiting), group.size());
        async move {
            // A group with no chunks counts too, or their number would have no bound.
            let place = waiting.take(size.max(GAP as usize), |all| all <= most).await;
            memory.resize(size);
            Ok((group, memory, place))
        }
    });
    let (pool, reused) = (Arc::clone(pool), shards.reused);
    let fetch = async move |ready: mpsc::UnboundedSender<_>| {
        let (mut admitted, mut fetching, mut guessed) = (admitted.boxed().fuse(), FuturesUnordered::new(), guessed);
        guessed.iter_mut().for_each(|guess| guess.going = None);
        loop {
            tokio::select! {
                next = admitted.next(), if !admitted.is_done() => match next.transpose()? {
                    Some((group, memory, place)) => {
                        let spans = arrived(group.request((reused && is_plenty(&pool)).then_some(&memory)));
                        fetching.push(spans.map_ok(|spans| (Fetched { group, spans, _memory: Some(memory) }, place)));
                    }
                    None => drop(guessed.take()),
                },
                Some(fetched) = fetching.next() => drop(ready.send(fetched?)),
                else => return Ok(()),
            }
        }
    };
    stream::once(async move { produced(fetch) }).flatten().map_ok(|(fetched, _place)| fetched).boxed()
}

/// Fetching for a scan that still waits for its keys. Dropping it abandons what no scan has taken over.
pub struct Guess {
    /// Nothing more is requested once this is dropped.
    going: Option<oneshot::Sender<()>>,
    _task: Background<()>,
}

impl Guess {
    /// Fetches the first of `groups` whenever the link would otherwise fall idle. A failure is left for the scan.
    pub fn start(groups: BoxStream<'static, Result<Group>>, shards: &Shards, pool: &Arc<dyn MemoryPool>) -> Self {
        let (pool, route, (going, stopped)) = (Arc::clone(pool), Arc::clone(&shards.route), oneshot::channel());
        let task = background(async move {
            let memory = MemoryConsumer::new("Parquet fetched on a guess").register(&pool);
            let (mut groups, mut fetching, mut size) = (groups.take_until(stopped), FuturesUnordered::new(), 0);
            while size < AHEAD && is_plenty(&pool) {
                let landing = fetching.by_ref().count().then(|_| std::future::pending());
                let next = route.meter.lull().then(|()| groups.next());
                // What was requested last must be under way before the link is asked for room.
                let Some(Ok(group)) = (tokio::select! { biased; never = landing => never, group = next => group })
                else {
                    break;
                };
                size += group.size();
                fetching.push(arrived(group.request(Some(&memory))));
            }
            fetching.count().await;
        });
        Self { going: Some(going), _task: task }
    }
}

fn arrived(arrivals: Vec<Arrival>) -> impl Future<Output = Result<Vec<(u64, Bytes)>>> {
    try_join_all(arrivals.into_iter().map(|(start, arrival)| arrival.map_ok(move |bytes| (start, bytes))))
}

/// Whether bytes may be kept for later.
fn is_plenty(pool: &Arc<dyn MemoryPool>) -> bool {
    pool.reserved() < spare(pool)
}

/// Joins need memory more, so files claim no more than a quarter of it.
fn spare(pool: &Arc<dyn MemoryPool>) -> usize {
    if let MemoryLimit::Finite(limit) = pool.memory_limit() { limit / 4 } else { 4 * AHEAD }
}
