//! A file with copies that may fail, differ or change, and what proves two replies to be of one version.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use futures::StreamExt;
use futures::future::join_all;
use parking_lot::Mutex;
use reqwest::header::HeaderMap;
use serde::{Deserialize, Serialize};
use tokio::sync::SetOnce;
use tukwila_monitor::{Attempt, Collector, Fault, FaultKind};

use super::address::{Address, PROBE, Reply, Wanted};
use super::meter::Meter;
use super::pin::Sightings;
use super::proof::Proof;
use super::ranges::Ledger;
use super::spool::Spool;
use crate::Error;
use crate::files::flow::{Background, Prefix, background};

#[derive(Debug)]
pub struct Remote {
    /// One for each copy of the source.
    pub(super) addresses: Vec<Address>,
    pub(super) route: Arc<Route>,
    pub(super) length: OnceLock<u64>,
    /// The version that the query saw first.
    pub(super) pinned: Arc<SetOnce<Version>>,
    pub(super) ledger: Ledger,
    /// The bytes of the first download that reached the end.
    pub(super) downloaded: OnceLock<Prefix>,
    pub(super) sightings: Mutex<Sightings>,
    /// Of all the bytes that have been handed on.
    pub(super) proof: Mutex<Option<Proof>>,
    differed: Arc<AtomicBool>,
    probes: Mutex<Option<Background<Vec<Option<()>>>>>,
}

/// What the files of one source share in one query.
#[derive(Debug)]
pub struct Route {
    pub collector: Collector,
    pub meter: Meter,
    pub spool: Spool,
    /// By copy.
    pub headers: Vec<HeaderMap>,
    pub concurrency: usize,
    pub identical: bool,
    /// The table is one file, so a copy that has this file is proved equal as a whole.
    pub single: bool,
}

/// What a reply says about the file that it is taken from.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Version {
    pub copy: usize,
    pub length: u64,
    /// A strong ETag, in its quotes, or a date.
    pub validator: Option<String>,
}

impl Version {
    /// Whether both are provably the same bytes. A date proves nothing about another server's file.
    pub fn is(&self, other: &Self, identical: bool) -> bool {
        let same = self.validator == other.validator;
        let proof = match &self.validator {
            Some(_) if self.copy == other.copy => same,
            Some(tag) if tag.starts_with('"') => same || identical,
            _ => identical,
        };
        proof && self.length == other.length
    }

    /// For `If-Range`. Another copy may call the same bytes by another name.
    pub fn validator_at(&self, copy: usize) -> Option<&str> {
        self.validator.as_deref().filter(|_| copy == self.copy)
    }
}

impl Remote {
    pub fn new(addresses: Vec<Address>, route: Arc<Route>) -> Self {
        let (length, pinned, ledger, downloaded, sightings, proof, differed, probes) = Default::default();
        Self { addresses, route, length, pinned, ledger, downloaded, sightings, proof, differed, probes }
    }

    /// Whether its ranges are worth spreading over copies.
    pub(super) fn is_mirrored(&self) -> bool {
        self.route.single && self.addresses.len() > 1 && self.addresses.iter().all(Address::is_far)
    }

    /// Asks every copy for one byte, and lets work be striped over those that prove to have the pinned version.
    pub(super) fn probe(&self) {
        let probe = |(copy, address): (usize, &Address)| {
            let (address, route, pinned) = (address.clone(), Arc::clone(&self.route), Arc::clone(&self.pinned));
            async move {
                let ask = async |attempt| address.get(Some(&Wanted::Between(PROBE)), None, &route, &attempt).await;
                let reply = route.collector.run_on(copy, ask).await.ok()?.filter(|reply| reply.partial)?;
                // A connection is kept for the next request only once its body has been read.
                reply.body.count().await;
                let pinned = pinned.wait().await;
                pinned.is(&reply.version?, route.identical).then(|| route.collector.proved_equal(copy))?;
                (copy != pinned.copy).then(|| route.meter.widen())
            }
        };
        self.probes.lock().get_or_insert_with(|| background(join_all(self.addresses.iter().enumerate().map(probe))));
    }

    /// The range, or the whole file if the server prefers, or nothing that can be used.
    pub(super) async fn get(
        &self,
        wanted: &Wanted,
        expected: Option<&Version>,
        attempt: &Attempt,
    ) -> Result<Option<Reply>, Fault> {
        let reply = self.addresses[attempt.copy()].get(Some(wanted), expected, &self.route, attempt).await?;
        reply.map(|reply| self.admit(reply, attempt)).transpose()
    }

    pub(super) async fn get_whole(&self, attempt: &Attempt) -> Result<Reply, Fault> {
        // A range is not compressed on the way, and so it names its version.
        let is_binding = self.sightings.lock().is_binding();
        if is_binding && let Some(reply) = self.get(&Wanted::From(0), None, attempt).await? {
            return Ok(Reply { partial: false, ..reply });
        }
        let reply = self.addresses[attempt.copy()].get(None, None, &self.route, attempt).await?;
        self.admit(reply.expect("only a range can be refused"), attempt)
    }

    fn admit(&self, reply: Reply, attempt: &Attempt) -> Result<Reply, Fault> {
        let is_usable = self.sightings.lock().admit(reply.version.as_ref(), self.route.identical);
        if is_usable { Ok(reply) } else { Err(self.differs(attempt)()) }
    }

    /// Makes the fault of a copy whose bytes are not those already handed on. Another copy may still have them.
    pub(super) fn differs(&self, attempt: &Attempt) -> impl FnOnce() -> Fault + use<> {
        let (differed, address) = (Arc::clone(&self.differed), self.addresses[attempt.copy()].to_string());
        move || {
            differed.store(true, Relaxed);
            Fault::permanent(format!("{address} is not the version of the file that the query has begun to read"))
        }
    }

    /// No copy could go on. If one has another version, a new start can read that.
    pub(super) fn failed(&self, fault: Fault) -> Error {
        if self.differed.load(Relaxed) && !matches!(fault.kind, FaultKind::GivenUp | FaultKind::Stopped) {
            return Error::Restart { name: self.addresses[0].to_string(), cause: fault.cause };
        }
        fault.into()
    }
}
