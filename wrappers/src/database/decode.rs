//! Builds batches from the values that a database sends, each exactly or not at all.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayBuilder, ArrayData, ArrayRef, BinaryBuilder, BooleanBuilder, ListArray, NullBufferBuilder, RecordBatch,
    RecordBatchOptions, StringViewBuilder, make_array, new_null_array,
};
use datafusion::arrow::buffer::{MutableBuffer, OffsetBuffer};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{ArrowNativeType, DataType, FieldRef, SchemaRef, TimeUnit};
use datafusion::arrow::error::ArrowError;
use datafusion::common::ScalarValue;

use super::parse;
use crate::{Error, Result};

/// A batch is full at this many bytes of input, so that wide rows do not make huge ones.
const BATCH_BYTES: usize = 8 << 20;
/// How much of a value a message quotes.
const QUOTED_CHARS: usize = 60;

/// Takes a row value by value. A value that does not fit its column fails the next [`Decoder::finish`].
pub struct Decoder {
    schema: SchemaRef,
    place: String,
    columns: Vec<Builder>,
    rows: usize,
    bytes: usize,
    batch_rows: usize,
    misfit: Option<Error>,
}

impl Decoder {
    pub fn new(schema: SchemaRef, place: &str, batch_rows: usize) -> Self {
        let columns = schema.fields().iter().map(|field| Builder::new(field.data_type())).collect();
        Self { schema, place: place.to_owned(), columns, rows: 0, bytes: 0, batch_rows, misfit: None }
    }

    /// How many values a row has.
    pub fn width(&self) -> usize {
        self.columns.len()
    }

    pub fn is_binary(&self, column: usize) -> bool {
        matches!(self.columns[column], Builder::Binary(_))
    }

    pub fn null(&mut self, column: usize) {
        self.columns[column].null();
    }

    /// A value as the database prints it, or the bytes of a binary one.
    #[inline]
    pub fn text(&mut self, column: usize, text: &[u8]) {
        self.bytes += text.len();
        if self.columns[column].push(text).is_none() {
            self.refuse(column, text);
        }
    }

    #[inline]
    pub fn integer(&mut self, column: usize, integer: i64) {
        match &mut self.columns[column] {
            Builder::Fixed { data_type: DataType::Int64, values, nulls, .. } => {
                values.push(integer);
                nulls.append_non_null();
            }
            Builder::Fixed { data_type: DataType::Float64, .. }
                if integer.unsigned_abs() <= 1 << f64::MANTISSA_DIGITS =>
            {
                self.float(column, integer as f64)
            }
            Builder::Fixed { data_type: DataType::Float64, .. } => self.refuse(column, integer.to_string().as_bytes()),
            _ => self.text(column, integer.to_string().as_bytes()),
        }
    }

    #[inline]
    pub fn float(&mut self, column: usize, float: f64) {
        match &mut self.columns[column] {
            Builder::Fixed { data_type: DataType::Float64, values, nulls, .. } => {
                values.push(float);
                nulls.append_non_null();
            }
            _ => self.text(column, format!("{float:?}").as_bytes()),
        }
    }

    pub fn end_row(&mut self) {
        self.rows += 1;
    }

    pub fn is_full(&self) -> bool {
        self.rows >= self.batch_rows || self.bytes >= BATCH_BYTES
    }

    /// The rows since the last call.
    pub fn finish(&mut self) -> Result<RecordBatch> {
        let options = RecordBatchOptions::new().with_row_count(Some(self.rows));
        (self.rows, self.bytes) = (0, 0);
        let columns = self.columns.iter_mut().zip(self.schema.fields());
        let columns: Vec<_> = columns.map(|(builder, field)| builder.finish(field.data_type())).collect();
        let batch = (columns.into_iter().collect::<Result<_, _>>())
            .and_then(|columns| RecordBatch::try_new_with_options(Arc::clone(&self.schema), columns, &options));
        match self.misfit.take() {
            Some(misfit) => Err(misfit),
            None => batch.map_err(|error| Error::Data { place: self.place.clone(), cause: error.to_string() }),
        }
    }

    #[cold]
    fn refuse(&mut self, column: usize, text: &[u8]) {
        let field = self.schema.field(column);
        let name = field.name().rsplit_once('#').map_or(field.name().as_str(), |(label, _)| label);
        let value: String = String::from_utf8_lossy(text).chars().take(QUOTED_CHARS).collect();
        self.misfit.get_or_insert_with(|| Error::Data {
            place: format!("{}, column {name}", self.place),
            cause: format!(
                "{value:?} does not fit {}; to read a column as text, give its table `columns = {{ {name:?} = \"text\" }}` \
                 in the catalog",
                field.data_type()
            ),
        });
    }
}

/// One value from its text, for statistics.
pub fn scalar(data_type: &DataType, text: &[u8]) -> Option<ScalarValue> {
    let mut builder = Builder::new(data_type);
    builder.push(text)?;
    ScalarValue::try_from_array(&builder.finish(data_type).ok()?, 0).ok()
}

enum Builder {
    Fixed {
        data_type: DataType,
        width: usize,
        values: MutableBuffer,
        nulls: NullBufferBuilder,
    },
    Boolean(BooleanBuilder),
    /// Also for any type that is left, which the text is cast to.
    Text(StringViewBuilder),
    Binary(BinaryBuilder),
    List {
        field: FieldRef,
        lengths: Vec<usize>,
        nulls: NullBufferBuilder,
        elements: Box<Builder>,
    },
}

impl Builder {
    fn new(data_type: &DataType) -> Self {
        let nulls = NullBufferBuilder::new(0);
        match (data_type, data_type.primitive_width()) {
            (_, Some(width)) => {
                Self::Fixed { data_type: data_type.clone(), width, values: MutableBuffer::new(0), nulls }
            }
            (DataType::Boolean, _) => Self::Boolean(BooleanBuilder::new()),
            (DataType::Binary, _) => Self::Binary(BinaryBuilder::new()),
            (DataType::List(field), _) => {
                let elements = Box::new(Self::new(field.data_type()));
                Self::List { field: Arc::clone(field), lengths: vec![], nulls, elements }
            }
            _ => Self::Text(StringViewBuilder::new()),
        }
    }

    fn null(&mut self) {
        match self {
            Self::Fixed { width, values, nulls, .. } => {
                values.extend_zeros(*width);
                nulls.append_null();
            }
            Self::Boolean(builder) => builder.append_null(),
            Self::Text(builder) => builder.append_null(),
            Self::Binary(builder) => builder.append_null(),
            Self::List { lengths, nulls, .. } => {
                lengths.push(0);
                nulls.append_null();
            }
        }
    }

    #[inline]
    fn push(&mut self, text: &[u8]) -> Option<()> {
        match self {
            Self::Fixed { data_type, values, nulls, .. } => {
                push_fixed(data_type, text, values)?;
                nulls.append_non_null();
            }
            Self::Boolean(builder) => builder.append_value(parse::boolean(text)?),
            Self::Text(builder) => builder.append_value(simdutf8::basic::from_utf8(text).ok()?),
            Self::Binary(builder) => builder.append_value(text),
            Self::List { lengths, nulls, elements, .. } => {
                let values = parse::array(text)?;
                for value in &values {
                    match value {
                        Some(text) => elements.push(text)?,
                        None => elements.null(),
                    }
                }
                lengths.push(values.len());
                nulls.append_non_null();
            }
        }
        Some(())
    }

    fn finish(&mut self, wanted: &DataType) -> Result<ArrayRef, ArrowError> {
        Ok(match self {
            Self::Fixed { data_type, width, values, nulls } => {
                // The next batch is likely to be as large.
                let values = std::mem::replace(values, MutableBuffer::new(values.len()));
                let data = ArrayData::builder(data_type.clone()).len(values.len() / *width).nulls(nulls.finish());
                make_array(data.add_buffer(values.into()).build()?)
            }
            Self::Boolean(builder) => Arc::new(builder.finish()),
            Self::Text(builder) if wanted.is_null() => new_null_array(wanted, builder.finish().len()),
            Self::Text(builder) => {
                // A new builder, since a used one keeps to its largest block size, however few rows follow.
                let fresh = StringViewBuilder::with_capacity(builder.len());
                cast(&std::mem::replace(builder, fresh).finish(), wanted)?
            }
            Self::Binary(builder) => Arc::new(builder.finish()),
            Self::List { field, lengths, nulls, elements } => {
                let (offsets, elements) =
                    (OffsetBuffer::from_lengths(lengths.drain(..)), elements.finish(field.data_type()));
                Arc::new(ListArray::try_new(Arc::clone(field), offsets, elements?, nulls.finish())?)
            }
        })
    }
}

#[inline]
fn push_fixed(data_type: &DataType, text: &[u8], values: &mut MutableBuffer) -> Option<()> {
    fn push<T: ArrowNativeType>(values: &mut MutableBuffer, value: Option<T>) -> Option<()> {
        value.map(|value| values.push(value))
    }
    use DataType::*;
    match data_type {
        Int8 => push::<i8>(values, parse::integer(text)),
        Int16 => push::<i16>(values, parse::integer(text)),
        Int32 => push::<i32>(values, parse::integer(text)),
        Int64 => push::<i64>(values, parse::integer(text)),
        UInt8 => push::<u8>(values, parse::integer(text)),
        UInt16 => push::<u16>(values, parse::integer(text)),
        UInt32 => push::<u32>(values, parse::integer(text)),
        UInt64 => push::<u64>(values, parse::integer(text)),
        Float32 => push::<f32>(values, lexical_core::parse(text).ok()),
        Float64 => push::<f64>(values, lexical_core::parse(text).ok()),
        Decimal128(precision, scale) => push(values, parse::decimal(text, *precision, *scale)),
        Decimal256(precision, scale) => push(values, parse::wide_decimal(text, *precision, *scale)),
        Date32 => push(values, parse::date(text)),
        Timestamp(unit, _) => push(values, parse::timestamp(text, *unit)),
        Time64(TimeUnit::Microsecond) => push(values, parse::time(text)),
        Interval(_) => push(values, parse::interval(text)),
        _ => None,
    }
}
