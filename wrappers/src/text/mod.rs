//! CSV, JSON and spreadsheets: from plain bytes to Arrow batches.
#![allow(unused_variables, dead_code)]

mod options;

use std::sync::Arc;

use bytes::Bytes;
use futures::stream::BoxStream;
use tukwila_algebra::{Batches, Description, Scan};

pub use options::{ColumnType, Options};

use crate::{Result, ScanContext};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    /// With any delimiter.
    Csv,
    /// An array of records, or records one after another as in NDJSON.
    Json,
    Xlsx,
}

/// Reads the files of one table. It outlives queries, to remember the columns that a late value has widened.
#[derive(Debug)]
pub struct Reader;

/// The start of a file, decompressed.
#[derive(Debug, Clone, Copy)]
pub struct Head<'a> {
    /// Its name in messages.
    pub place: &'a str,
    pub bytes: &'a [u8],
    /// The file ends here.
    pub whole: bool,
    /// About how many plain bytes the whole table has, over all of its shards.
    pub length: Option<u64>,
}

impl Reader {
    pub fn new(format: Format, options: Options) -> Self {
        Self
    }

    /// Infers the table's columns from whatever has arrived. `None` if that is too little, never if it is `whole`.
    pub fn describe(&self, head: Head) -> Result<Option<Arc<Layout>>> {
        todo!()
    }
}

/// A table as one query sees it.
#[derive(Debug)]
pub struct Layout;

impl Layout {
    pub fn description(&self) -> Description {
        todo!()
    }

    /// The `output` of `scan` from one file, given from its first byte on, with filters and keys applied.
    ///
    /// The partitions take turns at `bytes` and decode in parallel. Pieces of about 1 MiB are decoded without a copy.
    /// The file's columns are matched by name, so it need not be the one that was described.
    pub fn read(
        self: &Arc<Self>,
        place: &str,
        bytes: BoxStream<'static, Result<Bytes>>,
        scan: &Scan,
        context: &ScanContext,
    ) -> datafusion::common::Result<Vec<Batches>> {
        todo!()
    }
}
