//! Parquet's plain encoding: numbers side by side, and texts each after its length.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::{ArrayData, ArrayRef, StringViewArray, make_array, make_view};
use datafusion::arrow::buffer::Buffer;
use datafusion::arrow::datatypes::{ArrowNativeType, DataType};
use datafusion::parquet::basic::Type;
use datafusion::parquet::errors::Result;

use super::column::corrupt;

/// The values of one page, read forward only.
pub struct Plain {
    data: Bytes,
    /// For text: the index of the next value, and its offset.
    next: (usize, usize),
}

/// Some of the values of a page.
#[derive(Clone)]
pub enum Positions<'a> {
    Range(Range<usize>),
    /// A base plus each of some ascending offsets. The sum may wrap, for a base below zero.
    Chosen(usize, &'a [u32]),
}

/// How stored values become Arrow's.
#[derive(Clone, Copy)]
pub enum Shape {
    Four,
    Eight,
    FourAsDecimal,
    EightAsDecimal,
    Text,
}

impl Shape {
    pub fn of(stored: Type, wanted: &DataType) -> Option<Self> {
        use DataType::*;
        Some(match (stored, wanted) {
            (Type::INT32, Int32 | UInt32 | Date32) | (Type::FLOAT, Float32) => Self::Four,
            (Type::INT64, Int64 | UInt64 | Timestamp(..)) | (Type::DOUBLE, Float64) => Self::Eight,
            (Type::INT32, Decimal128(..)) => Self::FourAsDecimal,
            (Type::INT64, Decimal128(..)) => Self::EightAsDecimal,
            (Type::BYTE_ARRAY, Utf8View) => Self::Text,
            _ => return None,
        })
    }
}

impl Positions<'_> {
    pub fn len(&self) -> usize {
        match self {
            Self::Range(range) => range.len(),
            Self::Chosen(_, offsets) => offsets.len(),
        }
    }

    /// One past the last.
    fn end(&self) -> usize {
        match self {
            Self::Range(range) => range.end,
            Self::Chosen(base, offsets) => offsets.last().map_or(0, |last| base.wrapping_add(*last as usize) + 1),
        }
    }
}

impl Plain {
    pub fn new(data: Bytes) -> Self {
        Self { data, next: (0, 0) }
    }

    pub fn read(&mut self, positions: Positions, shape: Shape, data_type: &DataType) -> Result<ArrayRef> {
        let count = positions.len();
        let values = match shape {
            Shape::Four => self.numbers(positions, i32::from_le_bytes),
            Shape::Eight => self.numbers(positions, i64::from_le_bytes),
            Shape::FourAsDecimal => self.numbers(positions, |bytes| i128::from(i32::from_le_bytes(bytes))),
            Shape::EightAsDecimal => self.numbers(positions, |bytes| i128::from(i64::from_le_bytes(bytes))),
            Shape::Text => return self.texts(positions),
        };
        let values = values.ok_or_else(|| corrupt("a page has too few values"))?;
        Ok(make_array(ArrayData::try_new(data_type.clone(), count, None, 0, vec![values], vec![])?))
    }

    fn numbers<const N: usize, T: ArrowNativeType>(
        &self,
        at: Positions,
        number: impl Fn([u8; N]) -> T,
    ) -> Option<Buffer> {
        let stored = self.data.as_chunks::<N>().0.get(..at.end())?;
        let values: Vec<T> = match at {
            Positions::Range(range) => stored[range].iter().map(|bytes| number(*bytes)).collect(),
            Positions::Chosen(base, offsets) => {
                offsets.iter().map(|offset| number(stored[base.wrapping_add(*offset as usize)])).collect()
            }
        };
        Some(values.into())
    }

    /// Views into the page, whose bytes are not copied.
    fn texts(&mut self, positions: Positions) -> Result<ArrayRef> {
        let (data, (mut index, mut offset)) = (&self.data[..], self.next);
        // Every text takes four bytes or more, which bounds the room that a false count can claim.
        let mut views = Vec::with_capacity(positions.len().min(data.len() / 4));
        let first = offset;
        let mut view = |position: usize| -> Option<()> {
            loop {
                let (length, rest) = data.get(offset..)?.split_first_chunk()?;
                let (text, start) = (rest.get(..u32::from_le_bytes(*length) as usize)?, offset + 4);
                (index, offset) = (index + 1, start + text.len());
                if index > position {
                    views.push(view_of(text, rest, start - first));
                    return Some(());
                }
            }
        };
        let found = match positions {
            Positions::Range(mut range) => range.try_for_each(view),
            Positions::Chosen(base, offsets) => offsets.iter().try_for_each(|at| view(base.wrapping_add(*at as usize))),
        };
        found.ok_or_else(|| corrupt("a page has too few values"))?;
        self.next = (index, offset);
        let passed = self.data.slice(first..offset);
        let (ascii, buffers) = (passed.is_ascii(), vec![Buffer::from(passed)]);
        if !ascii {
            return Ok(Arc::new(StringViewArray::try_new(views.into(), buffers, None)?));
        }
        // SAFETY: each view was made above from a slice of the one buffer, and any slice of ASCII is UTF-8.
        Ok(Arc::new(unsafe { StringViewArray::new_unchecked(views.into(), buffers, None) }))
    }
}

/// The view of `text`, with which `rest` starts, at `offset` of the first buffer. Where twelve bytes can be loaded at
/// once, no copy depends on the length.
#[inline]
fn view_of(text: &[u8], rest: &[u8], offset: usize) -> u128 {
    let Some(bytes) = rest.first_chunk::<16>() else { return make_view(text, 0, offset as u32) };
    let (bytes, length) = (u128::from_le_bytes(*bytes), text.len() as u128);
    if length <= 12 {
        length | (bytes & ((1 << (8 * length)) - 1)) << 32
    } else {
        length | u128::from(bytes as u32) << 32 | (offset as u128) << 96
    }
}
