//! Reading a file's bytes more than once, and proving that they were the same.

use std::hash::Hasher;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryFutureExt, TryStreamExt};
use parking_lot::Mutex;
use twox_hash::XxHash64;

use super::Pieces;
use crate::handout::Handout;
use crate::{Error, Result};

/// One reading of a file that serves any number of readers, until one of them passes `capacity` and takes it along.
pub struct Replay {
    state: Mutex<State>,
    capacity: usize,
    /// A new reading for the readers that were left behind.
    again: Box<dyn Fn() -> Pieces + Send + Sync>,
    changed: Error,
}

struct State {
    kept: Vec<Result<Bytes>>,
    bytes: usize,
    rest: Option<Handout<Result<Bytes>>>,
}

impl Replay {
    pub fn new(
        first: Pieces,
        capacity: usize,
        again: impl Fn() -> Pieces + Send + Sync + 'static,
        changed: Error,
    ) -> Arc<Self> {
        let state = Mutex::new(State { kept: vec![], bytes: 0, rest: Some(Handout::new(first)) });
        Arc::new(Self { state, capacity, again: Box::new(again), changed })
    }

    /// The file from its first byte on.
    pub fn read(self: &Arc<Self>) -> Pieces {
        let (replay, mut next, mut own) = (Arc::clone(self), 0, None);
        stream::poll_fn(move |context| replay.poll(&mut next, &mut own, context)).boxed()
    }

    fn poll(&self, next: &mut usize, own: &mut Option<Pieces>, context: &mut Context) -> Poll<Option<Result<Bytes>>> {
        if let Some(own) = own {
            return own.poll_next_unpin(context);
        }
        let mut state = self.state.lock();
        if *next == state.kept.len() {
            let full = state.bytes >= self.capacity;
            let Some(rest) = state.rest.as_mut().filter(|_| !full) else {
                let rest = state.rest.take().map(StreamExt::boxed).unwrap_or_else(|| {
                    let mut prefix = Prefix::default();
                    state.kept.iter().flatten().for_each(|piece| prefix.add(piece));
                    let changed = self.changed.clone();
                    prefix.after((self.again)(), move || changed.clone())
                });
                drop(state);
                return own.insert(rest).poll_next_unpin(context);
            };
            let Some(piece) = ready!(rest.poll_next_unpin(context)) else { return Poll::Ready(None) };
            state.bytes += piece.as_ref().map_or(0, Bytes::len);
            state.kept.push(piece);
        }
        *next += 1;
        Poll::Ready(Some(state.kept[*next - 1].clone()))
    }
}

/// The first bytes of a file, as their number and hash.
#[derive(Debug, Clone, Default)]
pub struct Prefix {
    pub length: u64,
    hasher: XxHash64,
}

impl Prefix {
    pub fn add(&mut self, bytes: &[u8]) {
        self.length += bytes.len() as u64;
        self.hasher.write(bytes);
    }

    /// What follows these bytes in `file`, or the error `differs` if it does not start with them.
    pub fn after<E: Send + 'static>(
        self,
        file: impl Stream<Item = Result<Bytes, E>> + Send + Unpin + 'static,
        differs: impl FnOnce() -> E + Send + 'static,
    ) -> BoxStream<'static, Result<Bytes, E>> {
        let skip = async move {
            let (mut file, mut seen, mut piece) = (file.fuse(), Self::default(), Bytes::new());
            while seen.length < self.length {
                let Some(next) = file.try_next().await? else { break };
                piece = next;
                seen.add(&piece.split_to((self.length - seen.length).min(piece.len() as u64) as usize));
            }
            if seen != self {
                return Err(differs());
            }
            Ok(stream::iter((!piece.is_empty()).then_some(Ok(piece))).chain(file))
        };
        skip.try_flatten_stream().boxed()
    }
}

impl PartialEq for Prefix {
    fn eq(&self, other: &Self) -> bool {
        self.length == other.length && self.hasher.finish() == other.hasher.finish()
    }
}
