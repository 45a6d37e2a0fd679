//! A value as text, the same in every format.
//!
//! The common types are written here, with no allocation per value. Arrow's formatter writes the rest.

use std::fmt::Write;

use chrono::{Datelike, NaiveDate, NaiveDateTime, Offset, TimeZone, Timelike};
use datafusion::arrow::array::timezone::Tz;
use datafusion::arrow::array::{Array, AsArray, RecordBatch};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int64Type, TimeUnit,
};
use datafusion::arrow::error::ArrowError;
use datafusion::arrow::temporal_conversions as epoch;
use datafusion::arrow::util::display::{ArrayFormatter, DurationFormat, FormatOptions};

type Result<T, E = ArrowError> = std::result::Result<T, E>;

/// Appends the value in a row that is not null.
type Writer<'a> = Box<dyn Fn(usize, &mut String) -> Result<()> + 'a>;

const OTHER_TYPES: FormatOptions = FormatOptions::new()
    .with_display_error(false)
    .with_null("NULL")
    .with_duration_format(DurationFormat::Pretty)
    .with_timestamp_format(Some("%Y-%m-%d %H:%M:%S%.f"))
    .with_timestamp_tz_format(Some("%Y-%m-%d %H:%M:%S%.f%:z"))
    .with_datetime_format(Some("%Y-%m-%d"));

/// One column of a batch.
pub struct Values<'a> {
    nulls: Option<NullBuffer>,
    writer: Writer<'a>,
}

impl<'a> Values<'a> {
    pub fn new(array: &'a dyn Array) -> Result<Self> {
        Ok(Self { nulls: array.logical_nulls(), writer: writer(array)? })
    }

    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    pub fn write(&self, row: usize, out: &mut String) -> Result<()> {
        (self.writer)(row, out)
    }
}

/// Values in the order of the columns. NULL is `None`.
pub type Row = Vec<Option<String>>;

pub fn columns(batch: &RecordBatch) -> Result<Vec<Values<'_>>> {
    batch.columns().iter().map(|column| Values::new(column)).collect()
}

pub fn cells(batch: &RecordBatch) -> Result<Vec<Row>> {
    let columns = columns(batch)?;
    let cell = |values: &Values, row| {
        let mut text = String::new();
        (!values.is_null(row)).then(|| values.write(row, &mut text).map(|()| text)).transpose()
    };
    (0..batch.num_rows()).map(|row| columns.iter().map(|values| cell(values, row)).collect()).collect()
}

fn writer(array: &dyn Array) -> Result<Writer<'_>> {
    use DataType::*;
    match array.data_type() {
        Int8 | Int16 | Int32 | Int64 | UInt8 | UInt16 | UInt32 => each::<Int64Type>(array, &Int64, |value, out| {
            out.push_str(itoa::Buffer::new().format(value));
            Some(())
        }),
        Float32 => each::<Float32Type>(array, &Float32, float),
        Float64 => each::<Float64Type>(array, &Float64, float),
        kind @ &Decimal128(_, scale @ 0..) => each::<Decimal128Type>(array, kind, move |value, out| {
            decimal(value, scale as usize, out);
            Some(())
        }),
        Date32 => each::<Date32Type>(array, &Date32, |days, out| date(NaiveDate::from_epoch_days(days)?, out)),
        Timestamp(unit, zone) => {
            let zone = zone.as_deref().map(str::parse::<Tz>).transpose()?;
            let since_epoch = match unit {
                TimeUnit::Second => epoch::timestamp_s_to_datetime,
                TimeUnit::Millisecond => epoch::timestamp_ms_to_datetime,
                TimeUnit::Microsecond => epoch::timestamp_us_to_datetime,
                TimeUnit::Nanosecond => epoch::timestamp_ns_to_datetime,
            };
            each::<Int64Type>(array, &Int64, move |value, out| timestamp(since_epoch(value)?, zone, out))
        }
        Utf8 | LargeUtf8 | Utf8View => {
            let texts = cast(array, &Utf8View)?.as_string_view().clone();
            Ok(Box::new(move |row, out| {
                out.push_str(texts.value(row));
                Ok(())
            }))
        }
        Dictionary(..) if !array.as_any_dictionary().values().is_empty() => {
            let dictionary = array.as_any_dictionary();
            let (keys, values) = (dictionary.normalized_keys(), writer(dictionary.values())?);
            Ok(Box::new(move |row, out| values(keys[row], out)))
        }
        _ => {
            let formatter = ArrayFormatter::try_new(array, &OTHER_TYPES)?;
            Ok(Box::new(move |row, out| formatter.value(row).write(out)))
        }
    }
}

/// Writes the values of `array`, read as `kind`. `write` gives `None` for one that is out of range.
fn each<T: ArrowPrimitiveType>(
    array: &dyn Array,
    kind: &DataType,
    write: impl Fn(T::Native, &mut String) -> Option<()> + 'static,
) -> Result<Writer<'static>> {
    let values = cast(array, kind)?.as_primitive::<T>().values().clone();
    let kind = array.data_type().clone();
    Ok(Box::new(move |row, out| {
        let out_of_range = || ArrowError::CastError(format!("{:?} is out of range for a {kind}", values[row]));
        write(values[row], out).ok_or_else(out_of_range)
    }))
}

fn float(value: impl zmij::Float, out: &mut String) -> Option<()> {
    match zmij::Buffer::new().format(value) {
        "inf" => out.push_str("Infinity"),
        "-inf" => out.push_str("-Infinity"),
        digits => out.push_str(digits),
    }
    Some(())
}

fn decimal(value: i128, scale: usize, out: &mut String) {
    let mut buffer = itoa::Buffer::new();
    // Dividing 128 bits is slow, and most values need only 64.
    let digits = match u64::try_from(value.unsigned_abs()) {
        Ok(small) => buffer.format(small),
        Err(_) => buffer.format(value.unsigned_abs()),
    };
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale));
    if value < 0 {
        out.push('-');
    }
    out.push_str(if whole.is_empty() { "0" } else { whole });
    if scale > 0 {
        out.push('.');
        out.extend(std::iter::repeat_n('0', scale - fraction.len()));
        out.push_str(fraction);
    }
}

fn date(date: NaiveDate, out: &mut String) -> Option<()> {
    let Ok(year @ ..10_000) = u32::try_from(date.year()) else { return write!(out, "{date}").ok() };
    two_digits("", year / 100, out);
    two_digits("", year % 100, out);
    two_digits("-", date.month(), out);
    two_digits("-", date.day(), out);
    Some(())
}

/// As PostgreSQL writes it: `2025-03-01 20:00:00.5+05:30`.
fn timestamp(utc: NaiveDateTime, zone: Option<Tz>, out: &mut String) -> Option<()> {
    let offset = zone.map(|zone| zone.offset_from_utc_datetime(&utc).fix());
    let local = offset.map_or(Some(utc), |offset| utc.checked_add_offset(offset))?;
    date(local.date(), out)?;
    two_digits(" ", local.hour(), out);
    two_digits(":", local.minute(), out);
    two_digits(":", local.second(), out);
    if local.nanosecond() > 0 {
        out.push('.');
        // The leading 1 keeps the zeros after the point.
        out.push_str(itoa::Buffer::new().format(1_000_000_000 + local.nanosecond())[1..].trim_end_matches('0'));
    }
    if let Some(offset) = offset.map(|offset| offset.local_minus_utc()) {
        let seconds = offset.unsigned_abs();
        two_digits(if offset < 0 { "-" } else { "+" }, seconds / 3600, out);
        if !seconds.is_multiple_of(3600) {
            two_digits(":", seconds / 60 % 60, out);
        }
        if !seconds.is_multiple_of(60) {
            two_digits(":", seconds % 60, out);
        }
    }
    Some(())
}

#[inline]
fn two_digits(before: &str, number: u32, out: &mut String) {
    out.push_str(before);
    for digit in [number / 10 % 10, number % 10] {
        out.push(char::from(b'0' + digit as u8));
    }
}
