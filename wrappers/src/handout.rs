//! One stream that several tasks draw from.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use futures::stream::{BoxStream, Fuse};
use futures::{Stream, StreamExt};
use parking_lot::Mutex;

/// Each item goes to the clone that asks first. No lock is held between polls, so an idle clone holds up no other.
pub struct Handout<T> {
    items: Arc<Mutex<Fuse<BoxStream<'static, T>>>>,
    waiting: Arc<Waiting>,
}

#[derive(Default)]
struct Waiting(Mutex<Vec<Waker>>);

impl<T> Handout<T> {
    pub fn new(items: BoxStream<'static, T>) -> Self {
        Self { items: Arc::new(Mutex::new(items.fuse())), waiting: Arc::default() }
    }
}

impl<T> Clone for Handout<T> {
    fn clone(&self) -> Self {
        Self { items: Arc::clone(&self.items), waiting: Arc::clone(&self.waiting) }
    }
}

impl<T> Stream for Handout<T> {
    type Item = T;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<T>> {
        let mut waiting = self.waiting.0.lock();
        if !waiting.iter().any(|waker| waker.will_wake(context.waker())) {
            waiting.push(context.waker().clone());
        }
        drop(waiting);
        let everyone = Waker::from(Arc::clone(&self.waiting));
        self.items.lock().poll_next_unpin(&mut Context::from_waker(&everyone))
    }
}

impl Wake for Waiting {
    fn wake(self: Arc<Self>) {
        let waiting = std::mem::take(&mut *self.0.lock());
        waiting.into_iter().for_each(Waker::wake);
    }
}
