//! The page index of a Parquet file: where each page is, and the bounds of its values.

use std::ops::Range;

use datafusion::parquet::DecodeResult;
use datafusion::parquet::errors::ParquetError;
use datafusion::parquet::file::metadata::{PageIndexPolicy, ParquetMetaData, ParquetMetaDataPushDecoder};
use datafusion::parquet::file::page_index::offset_index::PageLocation;

use super::footer::{Bounds, Footer, extent};
use crate::Result;
use crate::files::contain::contain;

/// The file's metadata with its index, which has been checked to tile every chunk.
pub struct PageIndex(ParquetMetaData);

impl PageIndex {
    /// `None` if the file has no usable index: it only saves work.
    pub async fn read(footer: &Footer) -> Result<Option<Self>> {
        let (metadata, length) = (ParquetMetaData::clone(footer.arrow.metadata()), footer.length);
        let Ok(decoder) = ParquetMetaDataPushDecoder::try_new_with_metadata(length, metadata) else { return Ok(None) };
        let mut decoder = decoder.with_page_index_policy(PageIndexPolicy::Optional);
        loop {
            let ranges = match contain(|| decoder.try_decode()) {
                Ok(DecodeResult::NeedsData(ranges)) if ranges.iter().all(|range| range.end <= length) => ranges,
                Ok(DecodeResult::Data(metadata)) => return Ok(Some(Self(metadata)).filter(Self::is_sound)),
                _ => return Ok(None),
            };
            for (start, arrival) in footer.spans.cover(&ranges, None) {
                let bytes = arrival.await?;
                if decoder.push_range(start..start + bytes.len() as u64, bytes).is_err() {
                    return Ok(None);
                }
            }
        }
    }

    fn is_sound(&self) -> bool {
        let Some(offsets) = self.0.offset_index().filter(|all| all.len() == self.0.num_row_groups()) else {
            return false;
        };
        self.0.row_groups().iter().zip(offsets).all(|(group, offsets)| {
            offsets.len() == group.num_columns()
                && group.columns().iter().zip(offsets).all(|(chunk, offsets)| {
                    let (pages, extent) = (offsets.page_locations(), extent(chunk));
                    let inside = |page: &PageLocation| {
                        let Range { start, end } = bytes(page);
                        extent.start <= start
                            && start < end
                            && end <= extent.end
                            && page.first_row_index < group.num_rows()
                    };
                    let ascending = |a: &PageLocation, b: &PageLocation| {
                        a.first_row_index < b.first_row_index && bytes(a).end <= bytes(b).start
                    };
                    pages.first().is_some_and(|page| page.first_row_index == 0)
                        && pages.iter().all(inside)
                        && pages.is_sorted_by(ascending)
                })
        })
    }

    pub fn pages(&self, group: usize, leaf: usize) -> &[PageLocation] {
        self.0.offset_index().map_or(&[], |offsets| offsets[group][leaf].page_locations())
    }

    /// The rows of each page.
    pub fn rows(&self, group: usize, leaf: usize) -> Vec<Range<usize>> {
        let starts = || self.pages(group, leaf).iter().map(|page| page.first_row_index as usize);
        let ends = starts().skip(1).chain([self.0.row_group(group).num_rows() as usize]);
        starts().zip(ends).map(|(start, end)| start..end).collect()
    }

    /// What it takes to read `rows` of a chunk: its dictionary, and the pages that hold them.
    pub fn ranges(&self, group: usize, leaf: usize, rows: &Range<usize>) -> impl Iterator<Item = Range<u64>> + use<> {
        let pages = self.pages(group, leaf);
        let page = |row: usize| &pages[pages.partition_point(|page| page.first_row_index as usize <= row) - 1];
        let dictionary = extent(self.0.row_group(group).column(leaf)).start..bytes(&pages[0]).start;
        let data = bytes(page(rows.start)).start..bytes(page(rows.end - 1)).end;
        [dictionary, data].into_iter().filter(|range| !range.is_empty())
    }

    /// The bounds of each page of the field at `position`.
    pub fn bounds(&self, footer: &Footer, group: usize, position: usize) -> Option<Bounds> {
        let (values, offsets, groups) = (self.0.column_index()?, self.0.offset_index()?, [group]);
        let converter = footer.converter(position)?;
        let convert = || -> Result<_, ParquetError> {
            Ok(Bounds {
                least: converter.data_page_mins(values, offsets, &groups)?,
                greatest: converter.data_page_maxes(values, offsets, &groups)?,
                nulls: converter.data_page_null_counts(values, offsets, &groups)?,
            })
        };
        let pages = self.pages(group, footer.leaves[position].start).len();
        contain(convert).ok().filter(|all| [all.least.len(), all.greatest.len(), all.nulls.len()] == [pages; 3])
    }
}

fn bytes(page: &PageLocation) -> Range<u64> {
    page.offset as u64..page.offset.saturating_add(page.compressed_page_size.into()) as u64
}
