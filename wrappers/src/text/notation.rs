//! How the values of one column are written, and their conversion to an array. Nothing is ever rounded.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayData, ArrayRef, BooleanArray, Date32Array, Decimal128Array, Float64Array, Int64Array, StringViewBuilder,
    make_array,
};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::datatypes::{DataType, TimeUnit};

use super::moment::Moment;
use super::number::Numerals;

/// The text of one value, without quotes or escapes. `None` is NULL.
pub type Cell<'a> = Option<&'a str>;

#[derive(Debug, Clone)]
pub struct Notation {
    pub data_type: DataType,
    pub style: Style,
    /// Other spellings of NULL.
    pub nulls: Arc<[String]>,
    /// The user has named the type, so a time with no offset may stand for one in UTC, and the other way round.
    pub declared: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Style {
    /// Text, `true` and `false`, and ISO 8601.
    Standard,
    Number(Numerals),
    /// As for `strftime`.
    Date(Arc<str>),
    /// A time since 1970, counted in units of this many nanoseconds.
    Epoch(i64),
}

/// The position of a value that is not of its column's type.
#[derive(Debug)]
pub struct Misfit(pub usize);

impl Notation {
    pub fn convert(&self, cells: &[Cell]) -> Result<ArrayRef, Misfit> {
        let numerals = if let Style::Number(numerals) = self.style { numerals } else { Numerals::PLAIN };
        let format = if let Style::Date(format) = &self.style { Some(&**format) } else { None };
        Ok(match self.data_type {
            DataType::Boolean => {
                let (values, nulls) = self.parse(cells, |text| {
                    [false, true]
                        .into_iter()
                        .find(|value| text.eq_ignore_ascii_case(["false", "true"][*value as usize]))
                })?;
                Arc::new(BooleanArray::new(values.into(), nulls))
            }
            DataType::Int64 => {
                let (values, nulls) = self.parse(
                    cells,
                    #[inline(always)]
                    |text| numerals.integer(text),
                )?;
                Arc::new(Int64Array::new(values.into(), nulls))
            }
            DataType::Float64 => {
                let (values, nulls) = self.parse(
                    cells,
                    #[inline(always)]
                    |text| numerals.double(text),
                )?;
                Arc::new(Float64Array::new(values.into(), nulls))
            }
            DataType::Decimal128(precision, scale) => {
                let fits = |value: &i128| value.unsigned_abs() < 10u128.pow(precision.into());
                let (values, nulls) = self.parse(cells, |text| numerals.decimal(text, scale as usize).filter(fits))?;
                Arc::new(Decimal128Array::new(values.into(), nulls).with_data_type(self.data_type.clone()))
            }
            DataType::Date32 => {
                let day = |moment: Moment| moment.nanoseconds.is_none().then_some(moment.days);
                let (values, nulls) = self.parse(
                    cells,
                    #[inline(always)]
                    |text| day(Moment::read(text, format)?),
                )?;
                Arc::new(Date32Array::new(values.into(), nulls))
            }
            DataType::Timestamp(unit, ref zone) => {
                let tick = if unit == TimeUnit::Nanosecond { 1 } else { 1000 };
                let (values, nulls) = self.parse(cells, |text| {
                    let nanoseconds = match self.style {
                        Style::Epoch(unit) => numerals.decimal(text, unit.ilog10() as usize)?,
                        _ => Moment::read(text, format)
                            .filter(|moment| {
                                moment.offset.is_some() == zone.is_some()
                                    || (self.declared && moment.offset.unwrap_or(0) == 0)
                            })?
                            .nanoseconds_since_1970(),
                    };
                    i64::try_from(nanoseconds / tick).ok().filter(|ticks| i128::from(*ticks) * tick == nanoseconds)
                })?;
                let data = ArrayData::from(Int64Array::new(values.into(), nulls));
                make_array(
                    data.into_builder().data_type(self.data_type.clone()).build().expect("both are 64 bits wide"),
                )
            }
            _ => self.texts(cells),
        })
    }

    pub fn is_text(&self) -> bool {
        self.data_type == DataType::Utf8View
    }

    fn is_null(&self, text: &str) -> bool {
        self.nulls.iter().any(|null| null == text)
    }

    #[inline(always)]
    fn parse<T: Default + Clone>(
        &self,
        cells: &[Cell],
        read: impl Fn(&str) -> Option<T>,
    ) -> Result<(Vec<T>, Option<NullBuffer>), Misfit> {
        // Only a spelling such as `-999` must be looked for before a value is read.
        let disguised = self.nulls.iter().any(|null| read(null).is_some());
        let mut values = vec![T::default(); cells.len()];
        let mut valid = None;
        for (position, (cell, value)) in cells.iter().zip(&mut values).enumerate() {
            let usual = match cell {
                Some(text) if !disguised => read(text),
                _ => None,
            };
            match usual {
                Some(found) => *value = found,
                None => match cell.map_or(Some(None), |text| self.reread(text, &read)).ok_or(Misfit(position))? {
                    Some(found) => *value = found,
                    None => valid.get_or_insert_with(|| vec![true; cells.len()])[position] = false,
                },
            }
        }
        Ok((values, valid.map(NullBuffer::from)))
    }

    #[inline(never)]
    fn reread<T>(&self, text: &str, read: &dyn Fn(&str) -> Option<T>) -> Option<Option<T>> {
        let text = text.trim();
        if self.is_null(text) { Some(None) } else { read(text).map(Some) }
    }

    /// Long values are copied out, so that a batch that is kept does not keep its piece of the file.
    fn texts(&self, cells: &[Cell]) -> ArrayRef {
        let outside: usize = cells.iter().flatten().map(|text| text.len()).filter(|len| *len > 12).sum();
        let mut texts = StringViewBuilder::with_capacity(cells.len()).with_fixed_block_size(outside.max(1) as u32);
        for cell in cells {
            texts.append_option(cell.filter(|text| !self.is_null(text)));
        }
        Arc::new(texts.finish())
    }
}
