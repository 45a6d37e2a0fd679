//! Parameters, from text or binary. Each arrives exactly or is refused.

use bytes::Bytes;
use datafusion::arrow::datatypes::{DataType, IntervalMonthDayNano};
use datafusion::common::ScalarValue;
use itertools::Itertools;
use postgres_types::Type;
use tukwila_wrappers::parse;

use super::failure::{Failure, Result};
use super::message::{Body, utf8};
use super::types::{self, EPOCH_DAYS, EPOCH_MICROSECONDS};

/// The engine's type for a parameter. Drivers choose an integer's width by its value, which should change nothing.
pub fn type_of(of: &Type, zone: &str) -> DataType {
    match types::element(of) {
        Some(item) => DataType::new_list(type_of(item, zone), true),
        None if matches!(*of, Type::INT2 | Type::INT4) => DataType::Int64,
        None => types::arrow(of, zone),
    }
}

pub fn parameter(number: usize, of: &Type, is_binary: bool, bytes: Option<Bytes>, zone: &str) -> Result<ScalarValue> {
    let name = types::name(of, -1);
    match bytes {
        None if *of == Type::UNKNOWN => Some(ScalarValue::Null),
        None => ScalarValue::try_from(type_of(of, zone)).ok(),
        Some(bytes) if is_binary => binary(of, bytes, zone),
        Some(bytes) => text(of, utf8(&bytes)?, zone),
    }
    .ok_or_else(|| match is_binary {
        true => Failure::new("22P03", format!("the parameter ${number} cannot be read as a binary {name}")),
        false => Failure::new("22P02", format!("the parameter ${number} cannot be read as a {name}")),
    })
}

/// JDBC writes a date with an offset, and leaves it to the server to find that it is a date.
pub fn is_date_with_offset(text: &[u8]) -> bool {
    text.len() <= 20
        && matches!(text.split_at_checked(10), Some((date, [b' ', b'+' | b'-', ..])) if parse::date(date).is_some())
}

fn text(of: &Type, text: &str, zone: &str) -> Option<ScalarValue> {
    let cast = |text: &str| ScalarValue::try_from_string(text.trim().into(), &type_of(of, zone)).ok();
    match *of {
        Type::NUMERIC => decimal(text.trim()),
        Type::BYTEA => match text.strip_prefix("\\x") {
            Some(hex) => {
                let digits: Vec<_> = hex.chars().map(|digit| digit.to_digit(16)).collect::<Option<_>>()?;
                let bytes = digits.iter().tuples().map(|(high, low)| (high << 4 | low) as u8);
                (digits.len() % 2 == 0).then(|| ScalarValue::Binary(Some(bytes.collect())))
            }
            None => (!text.contains('\\')).then(|| ScalarValue::Binary(Some(text.into()))),
        },
        // These types have no zone, and ignore an offset.
        Type::DATE => cast(text.trim().split([' ', 'T']).next().filter(|_| !text.ends_with("BC"))?),
        Type::TIMESTAMP => {
            let offset = text.char_indices().skip(10).find(|(_, c)| "+-Z".contains(*c));
            cast(&text[..offset.map_or(text.len(), |(at, _)| at)]).filter(|_| !text.ends_with("BC"))
        }
        Type::INTERVAL => interval(text),
        Type::UUID => {
            let hex = Some(text.replace(['-', '{', '}'], "")).filter(|hex| hex.len() == 32)?;
            u128::from_str_radix(&hex, 16).ok().map(uuid)
        }
        _ => match types::element(of) {
            Some(item) => {
                let read = |bytes: Vec<u8>| self::text(item, str::from_utf8(&bytes).ok()?, zone);
                list(item, parse::array(text.as_bytes())?, read, zone)
            }
            None if type_of(of, zone) == DataType::Utf8 => Some(text.into()),
            None => cast(text),
        },
    }
}

fn binary(of: &Type, bytes: Bytes, zone: &str) -> Option<ScalarValue> {
    fn fixed<const N: usize>(bytes: &[u8]) -> Option<[u8; N]> {
        bytes.try_into().ok()
    }
    // The least and the greatest value stand for the infinities.
    let long = || fixed(&bytes).map(i64::from_be_bytes);
    let moment = || long().filter(|time| *time != i64::MIN)?.checked_add(EPOCH_MICROSECONDS);
    Some(match *of {
        Type::BOOL => (fixed(&bytes)? != [0]).into(),
        Type::INT2 => i64::from(i16::from_be_bytes(fixed(&bytes)?)).into(),
        Type::INT4 => i64::from(i32::from_be_bytes(fixed(&bytes)?)).into(),
        Type::OID => i64::from(u32::from_be_bytes(fixed(&bytes)?)).into(),
        Type::INT8 => long()?.into(),
        Type::FLOAT4 => f32::from_be_bytes(fixed(&bytes)?).into(),
        Type::FLOAT8 => f64::from_be_bytes(fixed(&bytes)?).into(),
        Type::NUMERIC => numeric(Body(bytes))?,
        Type::BYTEA => ScalarValue::Binary(Some(bytes.into())),
        Type::DATE => {
            let days = Some(i32::from_be_bytes(fixed(&bytes)?)).filter(|days| *days != i32::MIN);
            ScalarValue::Date32(Some(days?.checked_add(EPOCH_DAYS)?))
        }
        Type::TIME => ScalarValue::Time64Microsecond(Some(long()?)),
        Type::TIMESTAMP => ScalarValue::TimestampMicrosecond(Some(moment()?), None),
        Type::TIMESTAMPTZ => ScalarValue::TimestampMicrosecond(Some(moment()?), Some(zone.into())),
        Type::INTERVAL => {
            let whole = i128::from_be_bytes(fixed(&bytes)?);
            ScalarValue::new_interval_mdn(whole as i32, (whole >> 32) as i32, ((whole >> 64) as i64).checked_mul(1000)?)
        }
        Type::UUID => uuid(u128::from_be_bytes(fixed(&bytes)?)),
        Type::JSONB => str::from_utf8(bytes.strip_prefix(&[1])?).ok()?.into(),
        Type::TEXT | Type::VARCHAR | Type::BPCHAR | Type::NAME | Type::CHAR | Type::JSON | Type::UNKNOWN => {
            str::from_utf8(&bytes).ok()?.into()
        }
        _ => {
            let (item, mut body) = (types::element(of)?, Body(bytes));
            let (dimensions, _flags, _type) = (body.int().ok()?, body.int(), body.int());
            let length = match dimensions {
                0 => 0,
                1 => (body.int().ok()?, body.int()).0,
                _ => return None,
            };
            let items = (0..length).map(|_| body.value().ok()).collect::<Option<_>>()?;
            list(item, items, |bytes| binary(item, bytes, zone), zone)?
        }
    })
}

fn list<T>(
    of: &Type,
    items: Vec<Option<T>>,
    read: impl Fn(T) -> Option<ScalarValue>,
    zone: &str,
) -> Option<ScalarValue> {
    let items: Vec<_> =
        items.into_iter().map(|item| item.map_or(Some(ScalarValue::Null), &read)).collect::<Option<_>>()?;
    let scale = |item: &ScalarValue| if let ScalarValue::Decimal128(_, _, scale) = item { Some(*scale) } else { None };
    let of = items.iter().filter_map(scale).max().map_or(type_of(of, zone), |scale| DataType::Decimal128(38, scale));
    let items: Vec<_> = items.iter().map(|item| item.cast_to(&of).ok()).collect::<Option<_>>()?;
    Some(ScalarValue::List(ScalarValue::new_list_nullable(&items, &of)))
}

/// The engine has them as text, written as PostgreSQL writes them.
fn uuid(bits: u128) -> ScalarValue {
    let hex = format!("{bits:032x}");
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-").into()
}

/// With just the digits that it has, as the same number would have in the statement's text.
fn decimal(text: &str) -> Option<ScalarValue> {
    let (digits, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let value: i128 = format!("{whole}{fraction}").parse().ok().filter(|_| !fraction.starts_with(['+', '-']))?;
    let scale = i32::try_from(fraction.len()).ok()?.checked_sub(exponent.parse().ok()?)?;
    let value = value.checked_mul(10_i128.checked_pow(scale.min(0).unsigned_abs())?)?;
    let precision = (value.unsigned_abs().checked_ilog10().unwrap_or(0) as i32 + 1).max(scale);
    (precision <= 38).then(|| ScalarValue::Decimal128(Some(value), precision as u8, scale.max(0) as i8))
}

fn numeric(mut body: Body) -> Option<ScalarValue> {
    let mut word = || body.short().ok();
    let (count, weight, sign, scale) = (word()?, word()? as i16, word()?, word()?);
    let digits: Vec<_> = (0..count).map(|_| word().filter(|digit| *digit < 10_000)).collect::<Option<_>>()?;
    let sign = [(0, ""), (0x4000, "-")].into_iter().find(|(code, _)| *code == sign)?.1;
    let mut digits = digits.iter().map(|digit| format!("{digit:04}")).join("");
    // The digits of the last group may go beyond the scale, with zeros, or stop short of it.
    let places = 4 * (i32::from(count) - 1 - i32::from(weight));
    digits.extend(std::iter::repeat_n('0', (i32::from(scale) - places).clamp(0, 40) as usize));
    digits.truncate(digits.len().saturating_sub((places - i32::from(scale)).max(0) as usize));
    decimal(&format!("{sign}0{digits}e-{scale}"))
}

/// Arrow reads `1 day 2 hours`, and drivers end it with a clock, as in `1 day 2:00:00`.
fn interval(text: &str) -> Option<ScalarValue> {
    let (words, clock) = match text.trim().rsplit_once(' ').unwrap_or(("", text.trim())) {
        (words, clock) if clock.contains(':') => (words, clock),
        _ => (text, "0:0:0"),
    };
    let (hours, minutes, seconds) = clock.trim_start_matches(['-', '+']).split(':').collect_tuple()?;
    let sign = if clock.starts_with('-') { "-" } else { "" };
    let read = |text: &str| datafusion::arrow::compute::kernels::cast_utils::parse_interval_month_day_nano(text).ok();
    let days = if words.is_empty() { IntervalMonthDayNano::ZERO } else { read(words)? };
    let time = read(&format!("{sign}{hours} hours {sign}{minutes} minutes {sign}{seconds} seconds"))?;
    Some(ScalarValue::IntervalMonthDayNano(Some(days.checked_add(time)?)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pg::message::Message;

    #[test]
    fn fuzz_what_clients_send() {
        let samples: [(Type, bool, &[u8]); 12] = [
            (Type::NUMERIC, false, b"-12.50e3"),
            (Type::NUMERIC, true, b"\0\x02\0\0\x40\0\0\x02\0\x0c\x13\x88"),
            (Type::INTERVAL, false, b"1 year 2 days -03:04:05.5"),
            (Type::INTERVAL, true, b"\0\0\0\0\0\0\x03\xe8\0\0\0\x02\0\0\0\x03"),
            (Type::DATE, false, b"2025-03-01 +09"),
            (Type::TIME, false, b"20:00:01.25"),
            (Type::TIMESTAMP, false, b"2025-03-01 20:00:00.5+09"),
            (Type::TIMESTAMPTZ, false, b"2025-03-01T20:00:00Z"),
            (Type::BYTEA, false, b"\\x00ff"),
            (Type::UUID, false, b"{a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11}"),
            (Type::NUMERIC_ARRAY, false, b"{1.5,NULL,\"2e30\"}"),
            (
                Type::INT2_ARRAY,
                true,
                b"\0\0\0\x01\0\0\0\0\0\0\0\x15\0\0\0\x02\0\0\0\x01\0\0\0\x02\0\x07\xff\xff\xff\xff",
            ),
        ];
        let read = |of: &Type, is_binary: bool, bytes: &[u8]| {
            parameter(1, of, is_binary, Some(Bytes::copy_from_slice(bytes)), "Asia/Tokyo").is_ok()
        };
        for (of, is_binary, bytes) in &samples {
            assert!(read(of, *is_binary, bytes), "{of}");
        }
        let bind: &[u8] = b"p\0s\0\0\x01\0\x01\0\x01\0\0\0\x02\0\x07\0\0";
        assert!(Message::parse(b'B', Body(bind.into())).is_ok());

        let seeds = samples.iter().map(|sample| sample.2).chain([bind]).collect_vec();
        let words = ["\0", "-", "+", ".", "e", ":", " ", "{", "\"", "é", "2147483648", "9999999999999999999", " BC"];
        for input in tukwila_mutate::inputs(2000, &seeds, &words) {
            for (of, is_binary, _) in &samples {
                read(of, *is_binary, &input);
            }
            for tag in *b"QPBDEC" {
                _ = Message::parse(tag, Body(Bytes::copy_from_slice(&input)));
            }
        }
    }
}
