//! What one Parquet file says of itself.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::{ArrayRef, UInt64Array};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use datafusion::parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use datafusion::parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use datafusion::parquet::basic::{SortOrder, Type};
use datafusion::parquet::errors::ParquetError;
use datafusion::parquet::file::FOOTER_SIZE;
use datafusion::parquet::file::metadata::{ColumnChunkMetaData, FooterTail, ParquetMetaDataReader, RowGroupMetaData};
use tokio::sync::OnceCell;

use super::pages::PageIndex;
use super::spans::Spans;
use crate::Result;
use crate::files::conform;
use crate::files::contain::contain;
use crate::files::shard::Shard;
use crate::files::transfer::Object;

pub struct Footer {
    pub shard: Shard,
    pub length: u64,
    pub arrow: ArrowReaderMetadata,
    /// The Parquet columns that make up each field.
    pub leaves: Vec<Range<usize>>,
    /// What the query holds of the file.
    pub spans: Arc<Spans>,
    page_index: OnceCell<Option<PageIndex>>,
}

/// The least and the greatest value and the number of NULLs in each row group or page. An entry that is not known is NULL.
pub struct Bounds {
    pub least: ArrayRef,
    pub greatest: ArrayRef,
    pub nulls: UInt64Array,
}

/// The first request: the footer of a file of some millions of rows, in 10 ms at 100 Mbit/s.
const FAR_TAIL: u64 = 128 << 10;

impl Footer {
    pub async fn read(shard: &Shard) -> Result<Self> {
        let object = &shard.object;
        let mut tail =
            object.tail(if matches!(object, Object::Local(_)) { FOOTER_SIZE as u64 } else { FAR_TAIL }).await?;
        let length = object.length().unwrap_or_default();
        let size = match tail.last_chunk().map(FooterTail::try_new) {
            Some(Ok(end)) if end.is_encrypted_footer() => return Err(shard.unreadable("the file is encrypted")),
            Some(Ok(end)) if (end.metadata_length() + FOOTER_SIZE) as u64 <= length => end.metadata_length(),
            _ => return Err(shard.unreadable("this is not a Parquet file, or it is cut short")),
        };
        if size + FOOTER_SIZE > tail.len() {
            let start = object.read(length - (size + FOOTER_SIZE) as u64..length - tail.len() as u64).await?;
            tail = [start, tail].concat().into();
        }
        contain(|| Self::decode(shard, tail, size, length)).map_err(|error| shard.unreadable(error))
    }

    fn decode(shard: &Shard, tail: Bytes, size: usize, length: u64) -> Result<Self, ParquetError> {
        let end = tail.len() - FOOTER_SIZE;
        let metadata = Arc::new(ParquetMetaDataReader::decode_metadata(&tail[end - size..end])?);
        let inside = |chunk: &ColumnChunkMetaData| {
            let start = chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset());
            let end = start.checked_add(chunk.compressed_size()).and_then(|end| u64::try_from(end).ok());
            start >= 0 && chunk.compressed_size() >= 0 && end.is_some_and(|end| end <= length)
        };
        if !metadata.row_groups().iter().all(|group| group.num_rows() >= 0 && group.columns().iter().all(inside)) {
            return Err(ParquetError::General("the footer names bytes that the file does not have".to_owned()));
        }
        let stored = ArrowReaderMetadata::try_new(Arc::clone(&metadata), ArrowReaderOptions::new())?;
        let (columns, mut leaves) = (stored.parquet_schema(), Vec::<Range<usize>>::new());
        for leaf in 0..columns.num_columns() {
            match leaves.last_mut() {
                Some(last) if columns.get_column_root_idx(last.start) == columns.get_column_root_idx(leaf) => {
                    last.end += 1
                }
                _ => leaves.push(leaf..leaf + 1),
            }
        }
        if leaves.len() != stored.schema().fields().len() {
            return Err(ParquetError::General("a group in the schema has no columns".to_owned()));
        }
        let plain = |(field, leaves): (&Arc<Field>, &Range<usize>)| {
            Field::clone(field).with_data_type(
                match (field.data_type(), columns.column(leaves.start).physical_type()) {
                    // Spark's timestamps. As nanoseconds, those past the year 2262 would wrap around.
                    (DataType::Timestamp(_, zone), Type::INT96) => {
                        DataType::Timestamp(TimeUnit::Microsecond, zone.clone())
                    }
                    (stored, _) => conform::plain(stored),
                },
            )
        };
        let schema = Arc::new(Schema::new(stored.schema().fields().iter().zip(&leaves).map(plain).collect::<Vec<_>>()));
        let arrow = ArrowReaderMetadata::try_new(metadata, ArrowReaderOptions::new().with_schema(schema))?;
        let (spans, page_index) = (Spans::new(shard.object.clone(), length, tail), OnceCell::new());
        Ok(Self { shard: shard.clone(), length, arrow, leaves, spans, page_index })
    }

    /// Reads the index, unless that was done before.
    pub async fn read_page_index(&self) -> Result<()> {
        self.page_index.get_or_try_init(|| PageIndex::read(self)).await.map(drop)
    }

    pub fn page_index(&self) -> Option<&PageIndex> {
        self.page_index.get()?.as_ref()
    }

    pub fn schema(&self) -> &SchemaRef {
        self.arrow.schema()
    }

    pub fn groups(&self) -> &[RowGroupMetaData] {
        self.arrow.metadata().row_groups()
    }

    /// The position in this file of the table's `field`, if it has that very type here.
    pub fn position(&self, field: &Field) -> Option<usize> {
        self.schema().fields().find(field.name()).filter(|(_, own)| own.data_type() == field.data_type()).map(|f| f.0)
    }

    /// What reads the statistics of the field at `position`, unless they may be in an order other than its type's.
    pub fn converter(&self, position: usize) -> Option<StatisticsConverter<'_>> {
        let (field, leaf, groups) = (self.schema().field(position), self.leaves[position].start, self.groups());
        let column = self.arrow.parquet_schema().column(leaf);
        let signed = column.sort_order() == SortOrder::SIGNED
            && !matches!(column.physical_type(), Type::BYTE_ARRAY | Type::FIXED_LEN_BYTE_ARRAY);
        let mut written = groups.iter().filter_map(|group| group.column(leaf).statistics());
        // Old writers compared everything as signed numbers or signed bytes.
        let misordered = !signed && written.any(|old| old.is_min_max_deprecated() && old.min_bytes_opt().is_some());
        if field.data_type().is_nested() || column.sort_order() == SortOrder::UNDEFINED || misordered {
            return None;
        }
        let converter = StatisticsConverter::from_column_index(leaf, field, self.arrow.parquet_schema()).ok()?;
        Some(converter.with_missing_null_counts_as_zero(false))
    }

    /// The bounds of each row group.
    pub fn bounds(&self, position: usize) -> Option<Bounds> {
        let (converter, groups) = (self.converter(position)?, self.groups());
        let convert = || -> Result<_, ParquetError> {
            let (least, greatest) = (converter.row_group_mins(groups)?, converter.row_group_maxes(groups)?);
            Ok(Bounds { least, greatest, nulls: converter.row_group_null_counts(groups)? })
        };
        contain(convert).ok()
    }
}

/// Where a column chunk lies in its file.
pub fn extent(chunk: &ColumnChunkMetaData) -> Range<u64> {
    let (start, length) = chunk.byte_range();
    start..start + length
}
