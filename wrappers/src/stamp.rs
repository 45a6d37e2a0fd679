//! What proves that a file on this machine has not changed.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

/// A file's identity, its size, and the times of its last write and of its last change, which no program can set.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Stamp {
    file: (u64, u64),
    pub length: u64,
    written: (i64, i64),
    changed: (i64, i64),
}

/// A write this soon after another may get the same time, or be the rest of it.
const MOMENT: Duration = Duration::from_millis(500);
/// The same on a file system that keeps whole seconds, or like FAT only every other one.
const COARSE_MOMENT: Duration = Duration::from_millis(2500);

pub const UNSETTLED: &str = "a file was written a moment ago";

impl Stamp {
    pub fn of(file: &std::fs::Metadata) -> Self {
        Self {
            file: (file.dev(), file.ino()),
            length: file.len(),
            written: (file.mtime(), file.mtime_nsec()),
            changed: (file.ctime(), file.ctime_nsec()),
        }
    }

    pub fn at(path: &Path) -> Option<Self> {
        path.metadata().ok().as_ref().map(Self::of)
    }

    /// For a file whose readers set its owner anew, as SQLite's do with its log.
    pub fn of_writes_only(self) -> Self {
        Self { changed: self.written, ..self }
    }

    /// Whether any further write will show in it.
    pub fn is_settled(&self) -> bool {
        let (seconds, nanoseconds) = self.changed;
        let changed = SystemTime::UNIX_EPOCH + Duration::new(seconds.max(0) as u64, nanoseconds as u32);
        changed.elapsed().is_ok_and(|since| since > if nanoseconds == 0 { COARSE_MOMENT } else { MOMENT })
    }
}
