//! A count of bytes that is waited for, first come first served.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use tokio::sync::{Mutex, Notify};

#[derive(Debug, Default)]
pub struct Allowance {
    taken: AtomicUsize,
    line: Mutex<()>,
    returned: Notify,
}

/// Returns its bytes when dropped.
#[derive(Debug)]
pub struct Share(Arc<Allowance>, usize);

impl Allowance {
    /// Waits until `fits` agrees to the total with `bytes` more, or until nothing else is taken.
    pub async fn take(self: &Arc<Self>, bytes: usize, fits: impl Fn(usize) -> bool) -> Share {
        let _first = self.line.lock().await;
        loop {
            let taken = self.taken.load(SeqCst);
            if taken == 0 || fits(taken + bytes) {
                self.taken.fetch_add(bytes, SeqCst);
                return Share(Arc::clone(self), bytes);
            }
            self.returned.notified().await;
        }
    }

    /// Has `fits` asked again.
    pub fn reconsider(&self) {
        self.returned.notify_one();
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.0.taken.fetch_sub(self.1, SeqCst);
        self.0.returned.notify_one();
    }
}
