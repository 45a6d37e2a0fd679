//! Files and pipes on this machine.

use std::collections::HashMap;
use std::fs::{File, Metadata};
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::SystemTime;

use bytes::Bytes;
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tokio_util::io::ReaderStream;
use tukwila_algebra::Digest;
use tukwila_monitor::Fault;

use super::{Proof, Version, changed};
use crate::files::flow::{Pieces, Replay};
use crate::stamp::{Stamp, UNSETTLED};
use crate::{Error, Result};

/// A regular file, as it was when the query found it. It is open only while it is read, so shards cost no descriptors.
#[derive(Debug)]
pub struct LocalFile {
    place: String,
    path: PathBuf,
    stamp: (u64, Option<SystemTime>),
    /// `None` if it had just been written.
    settled: Option<Stamp>,
}

/// What text decoders take without a copy.
const PIECE: u64 = 1 << 20;
/// Enough to describe a file, and all that a small `LIMIT` needs.
const FIRST_PIECE: u64 = 1 << 16;
/// How much of a pipe is kept for a second reader.
const PIPE_KEPT: usize = 64 << 20;

impl LocalFile {
    pub fn new(place: &str, path: &Path) -> Result<Self, Fault> {
        let metadata = path.metadata().map_err(|error| unreadable(place, &error))?;
        if metadata.is_dir() {
            return Err(Fault::permanent(format!("{place} is a directory: name its files, as in {place}/*.parquet")));
        }
        let settled = Some(Stamp::of(&metadata)).filter(Stamp::is_settled);
        Ok(Self { place: place.to_owned(), path: path.to_owned(), stamp: stamp(&metadata), settled })
    }

    /// Names what it has held from then until now.
    pub fn proof(&self) -> Proof {
        self.settled.filter(|then| Stamp::at(&self.path) == Some(*then)).map(Digest::of).ok_or(UNSETTLED)
    }

    pub fn length(&self) -> u64 {
        self.stamp.0
    }

    pub fn version(&self) -> Option<Version> {
        let modified = self.stamp.1?.duration_since(SystemTime::UNIX_EPOCH).ok()?;
        Some(Version { copy: 0, length: self.length(), validator: Some(modified.as_nanos().to_string()) })
    }

    pub fn read(&self, range: Range<u64>) -> Result<Bytes> {
        let read = || -> io::Result<_> {
            let mut file = File::open(&self.path)?;
            file.seek(SeekFrom::Start(range.start))?;
            let mut bytes = Vec::with_capacity((range.end - range.start) as usize);
            (&file).take(range.end - range.start).read_to_end(&mut bytes)?;
            Ok((bytes, file.metadata()?))
        };
        let (bytes, metadata) = read().map_err(|error| unreadable(&self.place, &error))?;
        if stamp(&metadata) != self.stamp || bytes.len() as u64 != range.end - range.start {
            return Err(changed(&self.place));
        }
        Ok(bytes.into())
    }

    pub fn pieces(self: &Arc<Self>) -> Pieces {
        let (file, length) = (Arc::clone(self), self.length());
        let first = 0..FIRST_PIECE.min(length);
        let rest = (first.end..length).step_by(PIECE as usize).map(move |start| start..length.min(start + PIECE));
        stream::iter(std::iter::once(first).chain(rest)).map(move |range| file.read(range)).boxed()
    }
}

fn stamp(metadata: &Metadata) -> (u64, Option<SystemTime>) {
    (metadata.len(), metadata.modified().ok())
}

fn unreadable(place: &str, error: &io::Error) -> Fault {
    Fault::permanent(format!("cannot read {place}: {error}"))
}

pub fn is_pipe(path: &Path) -> bool {
    path.metadata().is_ok_and(|metadata| !metadata.is_file() && !metadata.is_dir())
}

/// A named pipe, or standard input. What was read is gone from it, so the process remembers its start.
pub fn pipe(place: &str, path: Option<&Path>) -> Pieces {
    static PIPES: LazyLock<Mutex<HashMap<Option<PathBuf>, Arc<Replay>>>> = LazyLock::new(Mutex::default);
    let open = || {
        let pieces = match path {
            None => ReaderStream::with_capacity(tokio::io::stdin(), PIECE as usize).boxed(),
            Some(path) => tokio::fs::File::open(path.to_owned())
                .map_ok(|file| ReaderStream::with_capacity(file, PIECE as usize))
                .try_flatten_stream()
                .boxed(),
        };
        let cause = format!("{place} is needed twice, and is longer than {} MiB: save it to a file", PIPE_KEPT >> 20);
        let (gone, place) = (Error::from(Fault::permanent(cause)), place.to_owned());
        let pieces = pieces.map_err(move |error| unreadable(&place, &error).into()).boxed();
        let error = gone.clone();
        Replay::new(pieces, PIPE_KEPT, move || stream::iter([Err(error.clone())]).boxed(), gone)
    };
    PIPES.lock().entry(path.map(Path::to_owned)).or_insert_with(open).read()
}
