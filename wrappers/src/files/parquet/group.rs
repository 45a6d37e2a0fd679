//! The unit of a scan's work: a row group, or a run of its rows.

use std::ops::Range;
use std::sync::Arc;

use datafusion::common::ScalarValue;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::parquet::file::metadata::RowGroupMetaData;
use datafusion::parquet::file::page_index::offset_index::PageLocation;
use tukwila_algebra::Scan;

use super::footer::{Footer, extent};
use super::pages::PageIndex;
use super::spans::Arrival;

pub struct Group {
    pub file: Arc<Visit>,
    pub index: usize,
    pub rows: Range<usize>,
}

/// One scan's reading of one file.
pub struct Visit {
    pub footer: Arc<Footer>,
    /// For each of the scan's `reads`.
    pub origins: Vec<Origin>,
    /// Its pages are found by the page index.
    pub paged: bool,
    /// No later scan is expected, so the file's bytes are let go at the end.
    last: bool,
}

/// Where a file has a column of its table.
pub enum Origin {
    /// At this position of its schema.
    Field(usize),
    /// In its path, or nowhere, which makes it NULL.
    Constant(ScalarValue),
}

/// Fewer rows than this decode in about the time that it takes to open their columns again.
pub const LEAST_SPLIT: usize = 1 << 17;

impl Group {
    pub fn metadata(&self) -> &RowGroupMetaData {
        &self.file.footer.groups()[self.index]
    }

    /// Where the pages of a column are, if only some of them are fetched.
    pub fn pages(&self, leaf: usize) -> Option<&[PageLocation]> {
        Some(self.page_index()?.pages(self.index, leaf))
    }

    /// Up to `count` runs of about equal length, for as many partitions.
    pub fn split(self, count: usize) -> impl Iterator<Item = Self> {
        let Self { file, index, rows } = self;
        let length = rows.len().div_ceil(count.min(rows.len() / LEAST_SPLIT).max(1));
        rows.clone().step_by(length).map(move |start| Self {
            file: Arc::clone(&file),
            index,
            rows: start..rows.end.min(start + length),
        })
    }

    /// The bytes that the scan needs of it.
    pub fn size(&self) -> usize {
        self.ranges().iter().map(|range| (range.end - range.start) as usize).sum()
    }

    pub fn request(&self, keep: Option<&MemoryReservation>) -> Vec<Arrival> {
        self.file.footer.spans.cover(&self.ranges(), keep)
    }

    fn ranges(&self) -> Vec<Range<u64>> {
        let leaves = self.file.origins.iter().flat_map(|origin| match origin {
            Origin::Field(field) => self.file.footer.leaves[*field].clone(),
            Origin::Constant(_) => 0..0,
        });
        let mut ranges: Vec<_> = match self.page_index() {
            Some(index) => leaves.flat_map(|leaf| index.ranges(self.index, leaf, &self.rows)).collect(),
            None => leaves.map(|leaf| extent(self.metadata().column(leaf))).collect(),
        };
        ranges.sort_unstable_by_key(|range| range.start);
        ranges
    }

    fn page_index(&self) -> Option<&PageIndex> {
        self.file.footer.page_index().filter(|_| self.file.paged)
    }
}

impl Visit {
    /// `constant` gives the columns of the file's path, by their position in the table.
    pub fn new(scan: &Scan, footer: Arc<Footer>, constant: impl Fn(usize) -> Option<ScalarValue>, last: bool) -> Self {
        let origin = |position: usize| {
            let name = scan.table.description.schema.field(position).name();
            match (constant(position), footer.schema().fields().find(name)) {
                (None, Some((field, _))) => Origin::Field(field),
                (value, _) => Origin::Constant(value.unwrap_or(ScalarValue::Null)),
            }
        };
        Self { origins: scan.reads.iter().map(|(_, position)| origin(*position)).collect(), footer, paged: false, last }
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        if self.last {
            self.footer.spans.release();
        }
    }
}
