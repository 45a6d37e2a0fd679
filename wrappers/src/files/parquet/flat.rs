//! Decodes chosen rows of the commonest columns: numbers and text that are not nested, plain or in a dictionary.
//!
//! The parquet crate's reader decodes every row of a column, or pays for each gap between those that are wanted, and it
//! hides the dictionary. This one goes straight to a row, and leaves a page compressed if none of its rows is wanted.

use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::compute::concat;
use datafusion::arrow::datatypes::DataType;
use datafusion::parquet::basic::Encoding;
use datafusion::parquet::column::page::{Page, PageReader};
use datafusion::parquet::errors::Result;
use datafusion::parquet::file::metadata::ColumnChunkMetaData;

use super::column::{Rows, Values, corrupt};
use super::hybrid::Hybrid;
use super::nulls::{Nulls, spread};
use super::plain::{Plain, Positions, Shape};

pub struct Flat {
    pages: Box<dyn PageReader>,
    data_type: DataType,
    shape: Shape,
    nullable: bool,
    dictionary: Option<ArrayRef>,
    page: Option<DataPage>,
    /// The row after the last of `page`.
    end: usize,
}

struct DataPage {
    /// Its first row.
    start: usize,
    nulls: Option<Nulls>,
    values: Encoded,
}

enum Encoded {
    Plain(Plain),
    Codes(Hybrid),
}

impl Flat {
    /// `None` for a column of another type or encoding.
    pub fn open(
        chunk: &ColumnChunkMetaData,
        data_type: &DataType,
        pages: impl FnOnce() -> Result<Box<dyn PageReader>>,
    ) -> Result<Option<Self>> {
        use Encoding::*;
        let (column, has) = (chunk.column_descr(), |encoding| chunk.encodings().any(|own| own == encoding));
        // Some writers list this for the levels that a flat column does not have. Those that use it list no RLE.
        #[expect(deprecated)]
        let unused = |encoding| encoding == BIT_PACKED && (has(RLE) || column.max_def_level() == 0);
        let known =
            chunk.encodings().all(|own| matches!(own, PLAIN | PLAIN_DICTIONARY | RLE_DICTIONARY | RLE) || unused(own));
        let flat = known && column.max_rep_level() == 0 && column.max_def_level() <= 1;
        let Some(shape) = Shape::of(column.physical_type(), data_type).filter(|_| flat) else { return Ok(None) };
        let (data_type, nullable) = (data_type.clone(), column.max_def_level() == 1);
        Ok(Some(Self { pages: pages()?, data_type, shape, nullable, dictionary: None, page: None, end: 0 }))
    }

    /// At least one row, and none before those of the last call.
    pub fn read(&mut self, rows: &Rows) -> Result<Values> {
        let (mut parts, mut next, mut chosen) = (vec![], rows.start, rows.chosen.as_deref());
        while let Some(first) = chosen.map_or(Some(next), |chosen| chosen.first().map(|n| rows.start + *n as usize))
            && first < rows.end
        {
            let start = self.turn_to(first)?;
            next = self.end.min(rows.end);
            let positions = match &mut chosen {
                None => Positions::Range(first - start..next - start),
                Some(chosen) => {
                    let inside;
                    (inside, *chosen) = chosen.split_at(chosen.partition_point(|n| rows.start + (*n as usize) < next));
                    Positions::Chosen(rows.start.wrapping_sub(start), inside)
                }
            };
            parts.push(self.read_page(positions)?);
        }
        joined(parts)
    }

    /// The values of these rows of the page.
    fn read_page(&mut self, rows: Positions) -> Result<Values> {
        let page = self.page.as_mut().expect("a page was turned to");
        let mut ranks = vec![];
        let (positions, valid) = match page.nulls.as_ref().map(|nulls| nulls.values_of(rows.clone(), &mut ranks)) {
            Some((positions, valid)) => (positions, Some(valid)),
            None => (rows, None),
        };
        let codes = match &mut page.values {
            Encoded::Plain(plain) => {
                let dictionary = plain.read(positions, self.shape, &self.data_type)?;
                let Some(valid) = valid else { return Ok(Values::Plain(dictionary)) };
                let codes = spread((0..dictionary.len() as u32).collect(), valid);
                return Ok(Values::Plain(Values::Coded { codes, dictionary }.array()?));
            }
            Encoded::Codes(hybrid) => {
                let mut codes = Vec::with_capacity(positions.len() + 8);
                match positions {
                    Positions::Range(range) => hybrid.read(range.start, range.end, &mut codes)?,
                    Positions::Chosen(base, offsets) => hybrid.pick(base, offsets, &mut codes)?,
                }
                codes
            }
        };
        let dictionary = self.dictionary.clone().ok_or_else(|| corrupt("its dictionary is missing"))?;
        let entries = dictionary.len() as u32;
        if codes.iter().fold(false, |outside, code| outside | (*code >= entries)) {
            return Err(corrupt("a code lies outside its dictionary"));
        }
        let codes = match valid {
            None => codes.into(),
            Some(valid) => spread(codes, valid),
        };
        Ok(Values::Coded { codes, dictionary })
    }

    /// Moves on to the page that holds `row`, and gives that page's first row.
    fn turn_to(&mut self, row: usize) -> Result<usize> {
        let short = || corrupt("it has too few values");
        while self.end <= row {
            self.page = None;
            let next = self.pages.peek_next_page()?.ok_or_else(short)?;
            if let Some(count) =
                next.num_levels.or(next.num_rows).filter(|count| self.end.saturating_add(*count) <= row)
            {
                self.pages.skip_next_page()?;
                self.end += count;
                continue;
            }
            let page = self.pages.get_next_page()?.ok_or_else(short)?;
            let (count, encoding) = (page.num_values() as usize, page.encoding());
            let (levels, values) = match page {
                Page::DictionaryPage { .. } if self.dictionary.is_some() => {
                    return Err(corrupt("it has two dictionaries"));
                }
                Page::DictionaryPage { buf, .. } => {
                    self.dictionary =
                        Some(Plain::new(buf).read(Positions::Range(0..count), self.shape, &self.data_type)?);
                    continue;
                }
                Page::DataPage { buf, .. } if !self.nullable => (Bytes::new(), buf),
                Page::DataPage { buf, def_level_encoding: Encoding::RLE, .. } => {
                    let size = buf.first_chunk().map_or(0, |size| u32::from_le_bytes(*size));
                    split(&buf, 4, size)?
                }
                Page::DataPage { .. } => return Err(corrupt("a page has an encoding that the footer does not list")),
                Page::DataPageV2 { buf, rep_levels_byte_len, def_levels_byte_len, .. } => {
                    split(&buf, rep_levels_byte_len, def_levels_byte_len)?
                }
            };
            let valid = if self.nullable { Hybrid::new(levels, 1)?.bits(count)? } else { None };
            let values = match (encoding, values.first()) {
                (Encoding::PLAIN, _) => Encoded::Plain(Plain::new(values)),
                (Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY, Some(width)) => {
                    Encoded::Codes(Hybrid::new(values.slice(1..), *width)?)
                }
                (_, None) => Encoded::Plain(Plain::new(values)),
                _ => return Err(corrupt("a page has an encoding that the footer does not list")),
            };
            self.page = Some(DataPage { start: self.end, nulls: valid.map(Nulls::new), values });
            self.end += count;
        }
        Ok(self.page.as_ref().map_or(0, |page| page.start))
    }
}

/// A page's levels, which are `size` bytes at `start`, and the values after them.
fn split(page: &Bytes, start: u32, size: u32) -> Result<(Bytes, Bytes)> {
    let (start, end) = (start as usize, start as usize + size as usize);
    if end > page.len() {
        return Err(corrupt("a page is shorter than its levels"));
    }
    Ok((page.slice(start..end), page.slice(end..)))
}

/// The values of several pages, still coded if all are.
fn joined(mut parts: Vec<Values>) -> Result<Values> {
    if parts.len() == 1 {
        return Ok(parts.remove(0));
    }
    let codes =
        parts.iter().map(|part| if let Values::Coded { codes, .. } = part { Some(codes as &dyn Array) } else { None });
    if let (Some(codes), Some(Values::Coded { dictionary, .. })) = (codes.collect::<Option<Vec<_>>>(), parts.first()) {
        return Ok(Values::Coded { codes: concat(&codes)?.as_primitive().clone(), dictionary: Arc::clone(dictionary) });
    }
    let arrays = parts.iter().map(Values::array).collect::<Result<Vec<_>, _>>()?;
    Ok(Values::Plain(concat(&arrays.iter().map(AsRef::as_ref).collect::<Vec<_>>())?))
}
