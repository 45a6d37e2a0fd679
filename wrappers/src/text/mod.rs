//! CSV, JSON and spreadsheets: from plain bytes to Arrow batches.
//!
//! ```text
//! bytes ─► decoding ─► chunks of whole records ─┬─► index of fields ─► sieves ─► the other columns
//!                      (in order, by SIMD)      └─► … in each partition
//! ```
//!
//! Types are inferred from the start of a table, and every value that is read is checked against them.

mod chunks;
mod csv;
mod decoding;
mod infer;
pub(crate) mod json;
mod layout;
mod masks;
mod moment;
mod notation;
mod number;
mod options;
mod origin;
mod selection;
mod shape;
mod shard;
mod statistics;
#[cfg(test)]
mod tests;
mod xlsx;

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::datatypes::DataType;
use parking_lot::Mutex;

use chunks::Chunk;
use decoding::{Decoding, WRONG_ENCODING};
use infer::Conventions;
pub use json::JsonOperators;
pub use layout::Layout;
use layout::{Column, Late, Sample, Syntax};
use notation::Style;
use number::Numerals;
pub use options::{ColumnType, Options};
pub use origin::Origin;
use shape::Shape;
pub(crate) use shard::Shard;
use xlsx::Sheet;

use crate::{Error, Result};

/// Reads the files of one table. It outlives queries, to remember the columns that a late value has widened.
#[derive(Debug)]
pub struct Reader {
    format: Format,
    options: Options,
    late: Arc<Mutex<Late>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    /// With any delimiter.
    Csv,
    /// An array of records, or records one after another as in NDJSON.
    Json,
    Xlsx,
}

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

/// Some hundred rows, which take well under a millisecond. A longer head is used only for what these leave open.
const SAMPLE_BYTES: usize = 64 << 10;
const UNSURE_SAMPLE_BYTES: usize = 4 << 20;
const MAX_RECORD_BYTES: usize = 64 << 20;
const MAX_COLUMNS: usize = 10_000;

impl Reader {
    pub fn new(format: Format, mut options: Options) -> Self {
        if format == Format::Xlsx {
            options = Options { delimiter: Some(','), quote: None, encoding: None, decimal: Some('.'), ..options };
        }
        Self { format, options, late: Arc::default() }
    }

    /// Infers the table's columns from whatever has arrived. `None` if that is too little, never if it is `whole`.
    /// A file with nothing in it gives a table with no columns.
    pub fn describe(&self, head: Head) -> Result<Option<Arc<Layout>>> {
        let layout = match self.format {
            Format::Xlsx if !head.whole => None,
            Format::Xlsx => {
                let sheet = Sheet::open(head.bytes, &self.options).map_err(|cause| head.error(cause))?;
                let length = head.length.map(|length| length / head.bytes.len() as u64 * sheet.csv.len() as u64);
                let mut layout = self.layout(Head { bytes: &sheet.csv, length, ..head })?;
                layout.iter_mut().for_each(|layout| layout.sheet = Some(sheet.clone()));
                layout
            }
            _ => self.layout(head)?,
        };
        Ok(layout.map(|layout| Arc::new(layout.inferred_from(self.origin(head)))))
    }

    /// The table that some JSON records are the first of about `rows` of.
    pub(crate) fn infer(&self, records: &[&str], rows: Option<f64>) -> Result<Layout, String> {
        let sample = json::infer(records, &self.options, &self.late.lock())?;
        let bytes = records.iter().map(|record| record.len()).sum();
        Ok(Layout::new(Sample { bytes, ..sample }, rows, &self.options, &self.late))
    }

    /// The table of JSON records with these columns. A timestamp may be a count of units of so many nanoseconds.
    pub(crate) fn declare(&self, columns: impl Iterator<Item = (String, DataType, Option<i64>)>) -> Layout {
        let conventions = Conventions::json(&self.options).declared();
        let column = |(name, data_type, unit): (String, DataType, Option<i64>)| {
            let style = unit.map_or(Style::Number(Numerals { declared: true, ..Numerals::PLAIN }), Style::Epoch);
            (Column::new(name, Shape::Scalar(conventions.notation(data_type, style))), Default::default(), None)
        };
        let sample =
            Sample { columns: columns.map(column).collect(), ..Sample::empty(Syntax::Json(Default::default())) };
        Layout::new(sample, None, &self.options, &self.late)
    }

    fn layout(&self, head: Head) -> Result<Option<Layout>> {
        if self.options.decimal.is_some_and(|mark| !matches!(mark, '.' | ',')) {
            return Err(head.error("`decimal` must be \".\" or \",\"".into()));
        }
        let mut size = SAMPLE_BYTES;
        loop {
            let all = size >= head.bytes.len();
            let part = Head { bytes: &head.bytes[..size.min(head.bytes.len())], whole: head.whole && all, ..head };
            match self.sample(part)? {
                Some(sample) if all || !sample.unsure || size >= UNSURE_SAMPLE_BYTES => {
                    let length = head.length.or(head.whole.then_some(head.bytes.len() as u64));
                    let rows = length
                        .map(|length| (sample.rows as f64 * length as f64 / part.bytes.len().max(1) as f64).round());
                    return Ok(Some(Layout::new(sample, rows, &self.options, &self.late)));
                }
                None if part.bytes.len() > MAX_RECORD_BYTES => {
                    return Err(head.error(format!("no record ends in the first {} MiB", MAX_RECORD_BYTES >> 20)));
                }
                None if all => return Ok(None),
                _ => size *= 8,
            }
        }
    }

    fn sample(&self, head: Head) -> Result<Option<Sample>> {
        let decoded = Decoding::new(&self.options)
            .and_then(|mut decoding| decoding.push(Bytes::copy_from_slice(head.bytes), head.whole));
        let mut bytes = decoded.map_err(|cause| head.error(cause))?;
        if !head.whole {
            // The last character may be cut in two.
            bytes.truncate(bytes.iter().rposition(u8::is_ascii).map_or(0, |last| last + 1));
        }
        if bytes.iter().take(4).any(|byte| *byte == 0) {
            return Err(head.error(format!("the text is not UTF-8: {WRONG_ENCODING}")));
        }
        let chunk = Chunk { bytes, line: 1 + self.options.skip.unwrap_or(0), first: true, last: head.whole };
        let describe = if self.format == Format::Json { json::describe } else { csv::describe };
        let late = self.late.lock().clone();
        let sample = chunk.text().and_then(|text| describe(text, head.whole, &self.options, &late));
        let Some(mut sample) = sample.map_err(|flaw| flaw.at(head.place, &chunk))? else { return Ok(None) };
        for (column, _, doubt) in &mut sample.columns {
            let named =
                |flaw: Flaw| Flaw { cause: format!("in column {}, {}", Quoted(&column.name), flaw.cause), ..flaw };
            column.doubt = doubt.take().map(|flaw| named(flaw).at(head.place, &chunk));
        }
        sample.warning = sample.warning.map(|warning| format!("{}: {warning}", head.place));
        Ok(Some(sample))
    }
}

impl Head<'_> {
    fn error(&self, cause: String) -> Error {
        Error::Data { place: self.place.to_owned(), cause }
    }
}

/// What is wrong at some byte of a chunk.
#[derive(Debug)]
pub(crate) struct Flaw {
    offset: usize,
    cause: String,
}

impl Flaw {
    fn new(offset: usize, cause: String) -> Self {
        Self { offset, cause }
    }

    fn at(self, place: &str, chunk: &Chunk) -> Error {
        Error::Data { place: format!("{place}, line {}", chunk.line_at(self.offset)), cause: self.cause }
    }
}

/// A source's text in a message: short, and with nothing that a terminal would obey.
pub(crate) struct Quoted<'a>(pub &'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let shown = &self.0[..self.0.floor_char_boundary(60)];
        let shown: String =
            shown.chars().map(|c| if c.is_control() { c.escape_default().to_string() } else { c.into() }).collect();
        write!(f, "`{shown}{}`", if self.0.len() > 60 { "…" } else { "" })
    }
}
