//! Reads a remote file from start to end: in ranges striped over its mirrors, or else in one GET that is resumed.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::stream::FuturesOrdered;
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use tokio::sync::mpsc::UnboundedSender;
use tukwila_monitor::{Attempt, Fault};

use super::address::Wanted;
use super::remote::{Remote, Version};
use crate::Result;
use crate::files::flow::{Allowance, Pieces, Prefix, Share, produced};

struct Download {
    remote: Arc<Remote>,
    reader: UnboundedSender<(Bytes, Share)>,
    unread: Arc<Allowance>,
    ahead: usize,
    /// What the reader was sent, and the version that it is known to be the start of.
    sent: Mutex<(Prefix, Option<Version>)>,
}

/// The first range of a mirrored file: enough to describe it, and soon there even from a slow copy.
const HEAD: u64 = 1 << 16;
/// How long a download whose reader is not reading keeps its turn at a host that has no other turn free. The reader
/// may be waiting for a file that needs this turn.
const PATIENCE: Duration = Duration::from_millis(500);

impl Remote {
    pub(super) fn download(self: &Arc<Self>, ahead: usize) -> Pieces {
        let pieces = produced(|reader| {
            let (remote, (unread, sent)) = (Arc::clone(self), Default::default());
            Download { remote, reader, unread, ahead, sent }.run()
        });
        pieces.map_ok(|(piece, _read)| piece).boxed()
    }
}

impl Download {
    async fn run(self) -> Result<()> {
        let (remote, collector) = (&self.remote, &self.remote.route.collector);
        if remote.is_mirrored() {
            remote.probe();
            if self.stripe().await? {
                return Ok(());
            }
        }
        while !collector.run_alone(|attempt| self.resume(attempt)).await.map_err(|fault| remote.failed(fault))? {
            self.unread.take(0, |unread| unread <= self.ahead / 2).await;
        }
        Ok(())
    }

    /// Sends the file in ranges, unless the first reply shows that they cannot be had.
    async fn stripe(&self) -> Result<bool> {
        let (remote, wanted) = (&self.remote, &Wanted::Between(0..HEAD));
        let head = remote.route.collector.run(|attempt| async move {
            match remote.get(wanted, None, &attempt).await? {
                Some(reply) if reply.partial => remote.accept(wanted, reply).await,
                _ => Ok(None),
            }
        });
        // A second reading goes the way of the first, which is what can check it.
        let head = if remote.length.get().is_none() { head.await? } else { None }.unwrap_or_default();
        let Some(&Version { length, .. }) = remote.pinned.get() else { return Ok(false) };
        let mut next = head.len() as u64;
        let room = self.room(head.len()).await;
        self.reader.send((head, room)).ok();
        let mut units = FuturesOrdered::new();
        while next < length || !units.is_empty() {
            let range = next..length.min(next + remote.route.meter.unit());
            tokio::select! {
                room = self.room((range.end - range.start) as usize), if next < length => {
                    next = range.end;
                    units.push_back(async move { remote.read(range).await.map(|piece| (piece, room)) });
                }
                Some(unit) = units.next() => drop(self.reader.send(unit?)),
            }
        }
        Ok(true)
    }

    /// Sends what the reader does not have yet. `false` if it gave up its turn at the host before the end.
    async fn resume(&self, attempt: Attempt) -> Result<bool, Fault> {
        let remote = &self.remote;
        let (sent, version) = self.sent.lock().clone();
        let mut reply = None;
        if let Some(version) = version.filter(|version| (1..version.length).contains(&sent.length)) {
            let proved = |theirs: &Version| version.is(theirs, remote.route.identical);
            reply = remote.get(&Wanted::From(sent.length), Some(&version), &attempt).await?;
            reply = reply.filter(|reply| !reply.partial || reply.version.as_ref().is_some_and(proved));
        }
        let reply = match reply {
            Some(reply) => reply,
            None => remote.get_whole(&attempt).await?,
        };
        if let Some(version) = &reply.version {
            remote.length.get_or_init(|| version.length);
        }
        remote.rest_on(reply.proof);
        let mut body = if reply.partial { reply.body } else { sent.after(reply.body, remote.differs(&attempt)) };
        while let Some(piece) = body.try_next().await? {
            let room = loop {
                match attempt.excused(tokio::time::timeout(PATIENCE, self.room(piece.len()))).await {
                    Ok(room) => break room,
                    Err(_) if reply.host.as_ref().is_some_and(|host| host.free_turns() == 0) => return Ok(false),
                    Err(_) => {}
                }
            };
            attempt.advanced();
            let mut sent = self.sent.lock();
            sent.0.add(&piece);
            sent.1.clone_from(&reply.version);
            self.reader.send((piece, room)).ok();
        }
        let all = self.sent.lock().0.clone();
        if *remote.downloaded.get_or_init(|| all.clone()) != all {
            return Err(remote.differs(&attempt)());
        }
        Ok(true)
    }

    async fn room(&self, bytes: usize) -> Share {
        self.unread.take(bytes, |unread| unread <= self.ahead).await
    }
}
