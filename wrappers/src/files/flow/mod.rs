//! How bytes and work move between the tasks that fetch and the partitions that decode.

mod allowance;
mod coalesce;
mod replay;

use std::pin::Pin;
use std::sync::LazyLock;
use std::task::{Context, Poll};

pub use allowance::{Allowance, Share};
use bytes::Bytes;
pub use coalesce::coalesce;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt};
pub use replay::{Prefix, Replay};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use crate::Result;

/// A file's bytes in order. It ends without an error only if they are whole.
pub type Pieces = BoxStream<'static, Result<Bytes>>;

/// A transfer, which ends when this is dropped.
#[derive(Debug)]
pub struct Background<T>(AbortOnDropHandle<T>);

impl<T> Future for Background<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<T> {
        self.0.poll_unpin(context).map(|end| end.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic())))
    }
}

/// Starts a transfer.
///
/// Transfers have threads of their own, so that the link stays full while decoding and joins occupy every core.
pub fn background<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> Background<T> {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
        let threads = std::thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(4));
        let runtime = Builder::new_multi_thread().worker_threads(threads).thread_name("transfer").enable_all().build();
        runtime.expect("the process can start threads")
    });
    Background(AbortOnDropHandle::new(RUNTIME.spawn(work)))
}

/// What `producer` sends from the background, then its error if it fails. The producer bounds what it sends.
pub fn produced<T: Send + 'static, F: Future<Output = Result<()>> + Send + 'static>(
    producer: impl FnOnce(mpsc::UnboundedSender<T>) -> F,
) -> BoxStream<'static, Result<T>> {
    let (sender, mut receiver) = mpsc::unbounded_channel();
    let end = background(producer(sender)).into_stream().filter_map(async |end| end.err().map(Err));
    futures::stream::poll_fn(move |context| receiver.poll_recv(context)).map(Ok).chain(end).boxed()
}
