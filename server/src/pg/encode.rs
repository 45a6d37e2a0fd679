//! Batches as rows on the wire. Each column gets a writer once, and its values then go straight into the output buffer.

use std::fmt::Write as _;
use std::io::Write as _;
use std::ops::Range;

use bytes::BufMut;
use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::*;
use datafusion::arrow::error::ArrowError;
use postgres_types::Type;
use tukwila_engine::encode::json::Json;
use tukwila_engine::encode::value::Values;

use super::message::Formats;
use super::types::{self, EPOCH_DAYS, EPOCH_MICROSECONDS};
use super::wire::BUFFER;

type Result<T = ()> = std::result::Result<T, ArrowError>;

/// Appends the value in a row that is not null.
type Writer<'a> = Box<dyn FnMut(usize, &mut Vec<u8>) -> Result + 'a>;

/// The columns of a batch in the types that the writers read. `zone` is the session's.
pub fn plain(batch: &RecordBatch, zone: &str) -> Result<Vec<ArrayRef>> {
    let options = CastOptions { safe: false, ..Default::default() };
    batch
        .columns()
        .iter()
        .map(|column| cast_with_options(column, &plain_type(column.data_type(), zone), &options))
        .collect()
}

fn plain_type(of: &DataType, zone: &str) -> DataType {
    use DataType::*;
    match (of, types::postgres(of)) {
        (Dictionary(_, value), _) => plain_type(value, zone),
        (Null | Utf8 | LargeUtf8, _) => Utf8View,
        (_, Type::BYTEA) => BinaryView,
        (_, Type::TEXT | Type::NUMERIC | Type::JSONB) => of.clone(),
        (List(item) | LargeList(item) | FixedSizeList(item, _), _) => {
            DataType::new_list(plain_type(item.data_type(), zone), true)
        }
        (_, postgres) => types::arrow(&postgres, zone),
    }
}

/// Appends a message for each row of [`plain`] columns, until the buffer is full. Gives the first row that is left.
pub fn rows(columns: &[ArrayRef], rows: Range<usize>, formats: &Formats, out: &mut Vec<u8>) -> Result<usize> {
    let columns = columns.iter().enumerate().map(|(at, column)| Column::new(column, formats.is_binary(at)));
    let mut columns = columns.collect::<Result<Vec<_>>>()?;
    let [high, low] = (columns.len() as u16).to_be_bytes();
    for row in rows.clone() {
        let start = out.len();
        out.put_slice(&[b'D', 0, 0, 0, 0, high, low]);
        let written = columns.iter_mut().try_for_each(|column| column.write(row, out));
        let length =
            i32::try_from(out.len() - start - 1).map_err(|_| ArrowError::MemoryError("a row is over 2 GB".into()));
        match written.and(length) {
            Ok(length) => out[start + 1..start + 5].copy_from_slice(&length.to_be_bytes()),
            Err(error) => {
                out.truncate(start);
                return Err(error);
            }
        }
        if out.len() >= BUFFER {
            return Ok(row + 1);
        }
    }
    Ok(rows.end)
}

struct Column<'a> {
    nulls: Option<NullBuffer>,
    writer: Writer<'a>,
}

impl<'a> Column<'a> {
    fn new(array: &'a dyn Array, is_binary: bool) -> Result<Self> {
        Ok(Self { nulls: array.logical_nulls(), writer: if is_binary { binary(array)? } else { text(array)? } })
    }

    fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    /// With its length before it.
    #[inline]
    fn write(&mut self, row: usize, out: &mut Vec<u8>) -> Result {
        out.extend_from_slice(&[0xff; 4]);
        if !self.is_null(row) {
            let start = out.len();
            (self.writer)(row, out)?;
            let length = (out.len() - start) as u32;
            out[start - 4..start].copy_from_slice(&length.to_be_bytes());
        }
        Ok(())
    }
}

fn text(array: &dyn Array) -> Result<Writer<'_>> {
    Ok(match types::postgres(array.data_type()) {
        Type::TEXT if *array.data_type() == DataType::Utf8View => {
            let texts = array.as_string_view();
            infallible(move |row, out| out.extend_from_slice(texts.value(row).as_bytes()))
        }
        Type::BOOL => {
            let values = array.as_boolean();
            infallible(move |row, out| out.push(if values.value(row) { b't' } else { b'f' }))
        }
        Type::BYTEA => spelled(array, |hex, out| out.extend(b"\\x".iter().chain(hex.as_bytes())))?,
        Type::FLOAT4 | Type::FLOAT8 => {
            spelled(array, |digits, out| out.extend_from_slice(digits.strip_suffix(".0").unwrap_or(digits).as_bytes()))?
        }
        Type::TIME => each::<Time64MicrosecondType>(array, |time, out| out.put_slice(clock(time).as_bytes())),
        Type::INTERVAL => each::<IntervalMonthDayNanoType>(array, |span, out| out.put_slice(interval(span).as_bytes())),
        Type::JSONB => json(array, &[])?,
        of if types::element(&of).is_some() => text_array(array)?,
        _ => spelled(array, |text, out| out.extend_from_slice(text.as_bytes()))?,
    })
}

fn binary(array: &dyn Array) -> Result<Writer<'_>> {
    Ok(match types::postgres(array.data_type()) {
        Type::BOOL => infallible(move |row, out| out.push(array.as_boolean().value(row).into())),
        Type::INT2 => each::<Int16Type>(array, |value, out| out.put_i16(value)),
        Type::INT4 => each::<Int32Type>(array, |value, out| out.put_i32(value)),
        Type::INT8 => each::<Int64Type>(array, |value, out| out.put_i64(value)),
        Type::FLOAT4 => each::<Float32Type>(array, |value, out| out.put_f32(value)),
        Type::FLOAT8 => each::<Float64Type>(array, |value, out| out.put_f64(value)),
        Type::NUMERIC => spelled(array, numeric)?,
        Type::BYTEA => infallible(move |row, out| out.put_slice(array.as_binary_view().value(row))),
        Type::DATE => each::<Date32Type>(array, |days, out| out.put_i32(days.saturating_sub(EPOCH_DAYS))),
        Type::TIME => each::<Time64MicrosecondType>(array, |time, out| out.put_i64(time)),
        Type::TIMESTAMP | Type::TIMESTAMPTZ => {
            each::<TimestampMicrosecondType>(array, |time, out| out.put_i64(time.saturating_sub(EPOCH_MICROSECONDS)))
        }
        Type::INTERVAL => each::<IntervalMonthDayNanoType>(array, |span, out| {
            out.put_i64(span.nanoseconds / 1000);
            out.put_i32(span.days);
            out.put_i32(span.months);
        }),
        // The version of the format comes first.
        Type::JSONB => json(array, &[1])?,
        of => match types::element(&of) {
            Some(item) => binary_array(array, item.oid())?,
            None => text(array)?,
        },
    })
}

fn infallible<'a>(write: impl Fn(usize, &mut Vec<u8>) + 'a) -> Writer<'a> {
    Box::new(move |row, out| {
        write(row, out);
        Ok(())
    })
}

fn each<'a, T: ArrowPrimitiveType>(array: &'a dyn Array, write: impl Fn(T::Native, &mut Vec<u8>) + 'a) -> Writer<'a> {
    let values = array.as_primitive::<T>().values();
    infallible(move |row, out| write(values[row], out))
}

/// From the text that a value has in every other format.
fn spelled<'a>(array: &'a dyn Array, write: impl Fn(&str, &mut Vec<u8>) + 'a) -> Result<Writer<'a>> {
    let (values, mut text) = (Values::new(array)?, String::new());
    Ok(Box::new(move |row, out| {
        text.clear();
        values.write(row, &mut text).map(|()| write(&text, out))
    }))
}

fn json<'a>(array: &'a dyn Array, prefix: &'a [u8]) -> Result<Writer<'a>> {
    let (json, mut text) = (Json::new(array)?, String::new());
    Ok(Box::new(move |row, out| {
        text.clear();
        json.write(row, &mut text).map(|()| out.extend(prefix.iter().chain(text.as_bytes())))
    }))
}

fn items(array: &dyn Array, row: usize) -> Range<usize> {
    let offsets = array.as_list::<i32>().offsets();
    offsets[row] as usize..offsets[row + 1] as usize
}

fn text_array(array: &dyn Array) -> Result<Writer<'_>> {
    let (mut column, mut text) = (Column::new(array.as_list::<i32>().values(), false)?, vec![]);
    Ok(Box::new(move |row, out| {
        out.push(b'{');
        for (position, item) in items(array, row).enumerate() {
            out.extend((position > 0).then_some(b','));
            if column.is_null(item) {
                out.put_slice(b"NULL");
                continue;
            }
            text.clear();
            (column.writer)(item, &mut text)?;
            let is_special = |byte: &u8| b"{},\"\\\x0b".contains(byte) || byte.is_ascii_whitespace();
            let quote =
                (text.is_empty() || text.eq_ignore_ascii_case(b"null") || text.iter().any(is_special)).then_some(b'"');
            let escaped =
                text.iter().flat_map(|byte| b"\"\\".contains(byte).then_some(b'\\').into_iter().chain([*byte]));
            out.extend(quote.into_iter().chain(escaped).chain(quote));
        }
        out.push(b'}');
        Ok(())
    }))
}

fn binary_array(array: &dyn Array, element: u32) -> Result<Writer<'_>> {
    let mut column = Column::new(array.as_list::<i32>().values(), true)?;
    Ok(Box::new(move |row, out| {
        let mut items = items(array, row);
        let has_nulls = items.clone().any(|item| column.is_null(item));
        // Its dimensions, its flags and its type; then for its one dimension, its length and its first index.
        let header = [(!items.is_empty()).into(), has_nulls.into(), element, items.len() as u32, 1];
        header[..if items.is_empty() { 3 } else { 5 }].iter().for_each(|word| out.put_u32(*word));
        items.try_for_each(|item| column.write(item, out))
    }))
}

/// A decimal in base 10,000, after the number of its digits, the weight of the first, its sign and its scale.
fn numeric(text: &str, out: &mut Vec<u8>) {
    let (whole, fraction) = text.trim_start_matches('-').split_once('.').unwrap_or((text.trim_start_matches('-'), ""));
    let (groups, mut padded) = (whole.len().div_ceil(4), vec![]);
    write!(padded, "{whole:0>0$}{fraction:0<1$}", 4 * groups, fraction.len().next_multiple_of(4)).ok();
    let digits = padded.chunks(4).map(|group| group.iter().fold(0, |sum, digit| 10 * sum + i16::from(digit - b'0')));
    let leading = digits.clone().take_while(|digit| *digit == 0).count();
    let count = digits.len() - leading - digits.clone().skip(leading).rev().take_while(|digit| *digit == 0).count();
    let weight = if count == 0 { 0 } else { groups as i16 - 1 - leading as i16 };
    let header = [count as i16, weight, if text.starts_with('-') { 0x4000 } else { 0 }, fraction.len() as i16];
    header.into_iter().chain(digits.skip(leading).take(count)).for_each(|word| out.put_i16(word));
}

/// Such as `25:00:01.5`.
fn clock(microseconds: i64) -> String {
    let (seconds, fraction) = (microseconds.unsigned_abs() / 1_000_000, microseconds.unsigned_abs() % 1_000_000);
    let clock = format!("{:02}:{:02}:{:02}.{fraction:06}", seconds / 3600, seconds / 60 % 60, seconds % 60);
    clock.trim_end_matches('0').trim_end_matches('.').into()
}

/// Such as `1 year -2 days +03:00:00`: a part that follows a negative one has a sign.
fn interval(IntervalMonthDayNano { months, days, nanoseconds }: IntervalMonthDayNano) -> String {
    let (mut text, mut after_minus, microseconds) = (String::new(), false, nanoseconds / 1000);
    let plus = |is_needed| if is_needed { "+" } else { "" };
    for (count, unit) in [(months / 12, "year"), (months % 12, "mon"), (days, "day")] {
        if count != 0 {
            write!(text, "{}{count} {unit}{} ", plus(after_minus && count > 0), if count == 1 { "" } else { "s" }).ok();
            after_minus = count < 0;
        }
    }
    if microseconds != 0 || text.is_empty() {
        text += if microseconds < 0 { "-" } else { plus(after_minus) };
        text += &clock(microseconds);
    }
    text.trim_end().into()
}
