//! One column of one row group, read for ascending selections of rows.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, UInt32Array, new_null_array};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::{FilterPredicate, take};
use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::error::ArrowError;
use datafusion::common::ScalarValue;
use datafusion::parquet::arrow::arrow_reader::{ParquetRecordBatchReader, RowSelector};
use datafusion::parquet::arrow::{ProjectionMask, parquet_to_arrow_field_levels};
use datafusion::parquet::errors::{ParquetError, Result};

use super::fetch::Fetched;
use super::flat::Flat;
use super::group::Origin;
use crate::files::conform::convert;

pub enum Column {
    Flat(Box<Flat>),
    /// Any type and encoding, through the parquet crate, which decodes every row of every window.
    General {
        windows: ParquetRecordBatchReader,
        end: usize,
    },
    Constant(ScalarValue),
}

/// Some of the rows of a window.
pub struct Rows {
    /// Where the window lies in its row group.
    pub start: usize,
    pub end: usize,
    /// Ascending, and counted from `start`. `None` stands for all.
    pub chosen: Option<Vec<u32>>,
}

/// A value for each of some rows.
#[derive(Clone)]
pub enum Values {
    Plain(ArrayRef),
    /// The dictionary is the same for a whole row group, and every code that is not NULL lies within it.
    Coded {
        codes: UInt32Array,
        dictionary: ArrayRef,
    },
}

impl Column {
    pub fn open(fetched: &Fetched, origin: &Origin, window: usize) -> Result<Self> {
        let (footer, field) = match origin {
            Origin::Constant(value) => return Ok(Self::Constant(value.clone())),
            Origin::Field(field) => (&fetched.group.file.footer, *field),
        };
        let leaves = footer.leaves[field].clone();
        let (chunk, data_type) =
            (fetched.group.metadata().column(leaves.start), footer.schema().field(field).data_type());
        if let Some(flat) = Flat::open(chunk, data_type, || fetched.pages(leaves.start))? {
            return Ok(Self::Flat(Box::new(flat)));
        }
        let columns = footer.arrow.parquet_schema();
        let (mask, types) = (ProjectionMask::leaves(columns, leaves), footer.schema().fields());
        let levels = parquet_to_arrow_field_levels(columns, mask, Some(types))?;
        let Range { start, end } = fetched.group.rows;
        let rows = vec![RowSelector::skip(start), RowSelector::select(end - start)].into();
        let windows = ParquetRecordBatchReader::try_new_with_row_groups(&levels, fetched, window, Some(rows))?;
        Ok(Self::General { windows, end: start })
    }

    pub fn read(&mut self, rows: &Rows) -> Result<Values> {
        match self {
            Self::Flat(flat) => flat.read(rows),
            Self::Constant(value) => value.to_array_of_size(rows.len()).map(Values::Plain).map_err(corrupt),
            Self::General { windows, end } => loop {
                let batch = windows.next().ok_or_else(|| corrupt("it has too few values"))??;
                *end += batch.num_rows();
                match &rows.chosen {
                    _ if *end < rows.end => {}
                    _ if (*end, batch.num_rows()) != (rows.end, rows.end - rows.start) => {
                        return Err(corrupt("it has too many values"));
                    }
                    None => return Ok(Values::Plain(Arc::clone(batch.column(0)))),
                    Some(chosen) => {
                        return Ok(Values::Plain(take(batch.column(0), &UInt32Array::from(chosen.clone()), None)?));
                    }
                }
            },
        }
    }
}

pub fn corrupt(cause: impl ToString) -> ParquetError {
    ParquetError::General(cause.to_string())
}

impl Rows {
    pub fn all(start: usize, count: usize) -> Self {
        Self { start, end: start + count, chosen: None }
    }

    pub fn len(&self) -> usize {
        self.chosen.as_ref().map_or(self.end - self.start, Vec::len)
    }

    pub fn retain(&mut self, mask: &BooleanBuffer) {
        let mut kept = Vec::with_capacity(mask.count_set_bits());
        match &self.chosen {
            None => kept.extend(mask.set_indices_u32()),
            Some(chosen) => kept.extend(mask.set_indices().map(|index| chosen[index])),
        }
        self.chosen = Some(kept);
    }
}

impl Values {
    pub fn array(&self) -> Result<ArrayRef, ArrowError> {
        match self {
            Self::Plain(array) => Ok(Arc::clone(array)),
            Self::Coded { codes, dictionary } if dictionary.is_empty() => {
                Ok(new_null_array(dictionary.data_type(), codes.len()))
            }
            Self::Coded { codes, dictionary } => take(dictionary, codes, None),
        }
    }

    pub fn filter(&mut self, predicate: &FilterPredicate) -> datafusion::common::Result<()> {
        match self {
            Self::Plain(array) => *array = predicate.filter(array)?,
            Self::Coded { codes, .. } => *codes = predicate.filter(codes)?.as_primitive().clone(),
        }
        Ok(())
    }

    /// In the table's type, where the file has another.
    pub fn typed(self, data_type: &DataType) -> Result<Self> {
        let (Self::Plain(own) | Self::Coded { dictionary: own, .. }) = &self;
        if own.data_type() == data_type {
            return Ok(self);
        }
        convert(&self.array()?, data_type).map(Self::Plain).map_err(corrupt)
    }
}
