//! Reads ranges of a remote file.
//!
//! A range is taken only from a reply that is provably of the pinned version. Every other case has one remedy, whether
//! the server ignores `Range`, compresses the body or names no version, the file has changed, or a mirror calls it by
//! another name: the whole file is saved here, checked against every range handed on so far, and read from then on.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use futures::TryStreamExt;
use futures::future::try_join_all;
use parking_lot::Mutex;
use tukwila_monitor::{Attempt, Fault};
use twox_hash::XxHash64;

use super::address::{Reply, Wanted};
use super::remote::Remote;
use super::spool::Saved;
use crate::Result;
use crate::files::flow::background;

#[derive(Debug, Default)]
pub struct Ledger {
    /// The hash of each range handed on. Its lock also orders those ranges with the saving of the file.
    given: Mutex<Vec<(Range<u64>, u64)>>,
    saved: OnceLock<Saved>,
    /// One download at a time from each copy.
    saving: Mutex<HashMap<usize, Arc<tokio::sync::Mutex<()>>>>,
}

impl Remote {
    pub(super) async fn tail(self: &Arc<Self>, count: u64) -> Result<Bytes> {
        let remote = Arc::clone(self);
        if self.is_mirrored() {
            self.probe();
        }
        background(async move { remote.fetch(Wanted::Last(count)).await }).await
    }

    /// Fetches the range in units, as the link has room for them.
    pub(super) async fn read(&self, range: Range<u64>) -> Result<Bytes> {
        let size = range.end - range.start;
        let unit = size.div_ceil(size.div_ceil(self.route.meter.unit()).max(1)).max(1);
        let units = range.clone().step_by(unit as usize).map(|start| async move {
            let end = range.end.min(start + unit);
            let _room = self.route.meter.admit(end - start).await;
            self.fetch(Wanted::Between(start..end)).await
        });
        Ok(joined(try_join_all(units).await?))
    }

    async fn fetch(&self, wanted: Wanted) -> Result<Bytes> {
        if self.ledger.saved.get().is_none() {
            let fetched = self.route.collector.run(|attempt| self.attempt(&wanted, attempt)).await;
            if let Some(bytes) = fetched.map_err(|fault| self.failed(fault))? {
                return Ok(bytes);
            }
        }
        let saved = self.ledger.saved.get().expect("an attempt gives the range or saves the file");
        Ok(saved.read(wanted.within(saved.length())).map_err(unsaved)?)
    }

    /// The range, or `None` once the file is saved.
    async fn attempt(&self, wanted: &Wanted, attempt: Attempt) -> Result<Option<Bytes>, Fault> {
        if let Wanted::Between(range) = wanted {
            attempt.expect((range.end - range.start) as usize);
        }
        let whole = match self.get(wanted, self.pinned.get(), &attempt).await? {
            Some(reply) if reply.partial => match self.accept(wanted, reply).await? {
                Some(bytes) => return Ok(Some(bytes)),
                None => None,
            },
            other => other,
        };
        let saving = Arc::clone(self.ledger.saving.lock().entry(attempt.copy()).or_default());
        let whole = whole.filter(|_| saving.try_lock().is_ok());
        let _alone = attempt.excused(saving.lock()).await;
        if self.ledger.saved.get().is_none() {
            let whole = match whole {
                Some(whole) => whole,
                None => self.get_whole(&attempt).await?,
            };
            self.save(whole, &attempt).await?;
        }
        Ok(None)
    }

    /// The bytes of a partial reply, if they are of the query's version. The first such reply pins it.
    pub(super) async fn accept(&self, wanted: &Wanted, reply: Reply) -> Result<Option<Bytes>, Fault> {
        let Some(version) = reply.version else { return Ok(None) };
        let traffic = &self.route.meter.traffic;
        let (begun, body) = (traffic.mark(), reply.body.inspect_ok(|piece| traffic.receive(piece.len())));
        let (bytes, range) = (joined(body.try_collect().await?), wanted.within(version.length));
        if matches!(wanted, Wanted::Last(_)) {
            traffic.measure_first(&begun);
        }
        let hash = XxHash64::oneshot(0, &bytes);
        let mut given = self.ledger.given.lock();
        let alone = given.is_empty() && range == (0..version.length);
        let proved = self.pinned.get().unwrap_or(&version).is(&version, self.route.identical);
        if self.ledger.saved.get().is_some() || !(alone || proved) {
            return Ok(None);
        }
        if given.is_empty() {
            self.rest_on(reply.proof);
        }
        given.push((range, hash));
        self.length.get_or_init(|| version.length);
        self.pinned.set(version).ok();
        Ok(Some(bytes))
    }

    async fn save(&self, mut whole: Reply, attempt: &Attempt) -> Result<(), Fault> {
        let mut file = Saved::new(&self.route.spool);
        while let Some(piece) = whole.body.try_next().await? {
            file.append(&piece).map_err(unsaved)?;
        }
        let given = self.ledger.given.lock();
        if self.ledger.saved.get().is_some() {
            return Ok(());
        }
        let mut same = *self.length.get_or_init(|| file.length()) == file.length();
        for (range, hash) in given.iter() {
            same = same && XxHash64::oneshot(0, &file.read(range.clone()).map_err(unsaved)?) == *hash;
        }
        if !same {
            return Err(self.differs(attempt)());
        }
        self.rest_on(whole.proof);
        self.ledger.saved.get_or_init(|| file);
        Ok(())
    }
}

fn unsaved(error: std::io::Error) -> Fault {
    Fault::permanent(format!("cannot keep a temporary copy: {error}"))
}

fn joined(mut pieces: Vec<Bytes>) -> Bytes {
    if pieces.len() == 1 { pieces.remove(0) } else { pieces.concat().into() }
}
