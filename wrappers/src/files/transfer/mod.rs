//! The bytes of one file, all of one version, from wherever its copies are.

mod address;
mod download;
mod local;
mod meter;
mod pin;
mod proof;
mod ranges;
mod remote;
mod spool;
mod traffic;

use std::ops::Range;
use std::sync::Arc;

pub use address::Address;
use bytes::Bytes;
pub use local::{LocalFile, is_pipe};
pub use meter::Meter;
pub use proof::Proof;
pub use remote::{Remote, Route, Version};
pub use spool::Spool;

use super::flow::Pieces;
use crate::{Error, Result};

/// One file as one query sees it.
#[derive(Debug, Clone)]
pub enum Object {
    Local(Arc<LocalFile>),
    /// Whatever can fail and be tried again, or cannot be read at an offset: a URL, a file with mirrors, a pipe.
    Remote(Arc<Remote>),
}

impl Object {
    /// Its length, if that is known by now.
    pub fn length(&self) -> Option<u64> {
        match self {
            Self::Local(file) => Some(file.length()),
            Self::Remote(remote) => remote.length.get().copied(),
        }
    }

    /// The last `count` bytes, or all if there are fewer. The length is known from then on.
    pub async fn tail(&self, count: u64) -> Result<Bytes> {
        match self {
            Self::Local(file) => file.read(file.length().saturating_sub(count)..file.length()),
            Self::Remote(remote) => remote.tail(count).await,
        }
    }

    pub async fn read(&self, range: Range<u64>) -> Result<Bytes> {
        match self {
            Self::Local(file) => file.read(range),
            Self::Remote(remote) => remote.read(range).await,
        }
    }

    /// All of it. A download starts now, and keeps up to `ahead` bytes ready.
    pub fn pieces(&self, ahead: usize) -> Pieces {
        match self {
            Self::Local(file) => file.pieces(),
            Self::Remote(remote) => remote.download(ahead),
        }
    }
}

pub fn changed(place: &str) -> Error {
    Error::Restart { name: place.to_owned(), cause: "the file changed while it was being read".to_owned() }
}
