//! Values as databases print them. Each function gives the exact value or `None`; Arrow's own parsers would drop digits
//! and times of day.

use std::str::from_utf8;

use chrono::{NaiveDate, Utc};
use datafusion::arrow::compute::kernels::cast_utils::{parse_decimal, string_to_datetime, string_to_time_nanoseconds};
use datafusion::arrow::datatypes::{Decimal128Type, Decimal256Type, IntervalMonthDayNano, TimeUnit, i256};

const POWERS_OF_TEN: [i128; 39] = {
    let (mut powers, mut exponent) = ([1; 39], 1);
    while exponent < powers.len() {
        powers[exponent] = powers[exponent - 1] * 10;
        exponent += 1;
    }
    powers
};

pub fn boolean(text: &[u8]) -> Option<bool> {
    match text {
        b"t" | b"1" | b"true" => Some(true),
        b"f" | b"0" | b"false" => Some(false),
        _ => None,
    }
}

#[inline]
pub fn integer<T: TryFrom<i128>>(text: &[u8]) -> Option<T> {
    decimal(text, 38, 0)?.try_into().ok()
}

#[inline]
pub fn decimal(text: &[u8], precision: u8, scale: i8) -> Option<i128> {
    let (negative, digits) = text.strip_prefix(b"-").map_or((false, text), |digits| (true, digits));
    // Nearly all values are short enough for one pass in 64 bits.
    let short = || {
        let (mut value, mut places) = (0u64, None);
        for (at, byte) in digits.iter().enumerate() {
            match byte.wrapping_sub(b'0') {
                digit @ 0..=9 => value = value * 10 + u64::from(digit),
                _ if *byte == b'.' && places.is_none() && at > 0 => places = Some(digits.len() - at - 1),
                _ => return None,
            }
        }
        let padding = usize::try_from(scale).ok()?.checked_sub(places.unwrap_or(0)).filter(|padding| *padding < 20)?;
        let value = i128::from(value) * POWERS_OF_TEN[padding];
        (value < POWERS_OF_TEN[usize::from(precision)]).then_some(if negative { -value } else { value })
    };
    let short = if (1..19).contains(&digits.len()) { short() } else { None };
    short.or_else(|| parse_decimal::<Decimal128Type>(whole_at(text, scale)?, precision, scale).ok())
}

pub fn wide_decimal(text: &[u8], precision: u8, scale: i8) -> Option<i256> {
    parse_decimal::<Decimal256Type>(whole_at(text, scale)?, precision, scale).ok()
}

/// The text of a plain number that has only zeros beyond `scale`, and no more digits than the widest decimal.
fn whole_at(text: &[u8], scale: i8) -> Option<&str> {
    let text = from_utf8(text).ok().filter(|text| !text.contains(['e', 'E']))?;
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    (whole.len() < 80 && fraction.trim_end_matches('0').len() <= usize::try_from(scale).ok()?).then_some(text)
}

#[inline]
pub fn date(text: &[u8]) -> Option<i32> {
    let [y1, y2, y3, y4, b'-', m1, m2, b'-', d1, d2] = *text else { return None };
    let number =
        |digits: &[u8]| digits.iter().try_fold(0, |number, digit| Some(number * 10 + char::from(*digit).to_digit(10)?));
    let date = NaiveDate::from_ymd_opt(number(&[y1, y2, y3, y4])? as i32, number(&[m1, m2])?, number(&[d1, d2])?)?;
    Some(date.to_epoch_days())
}

/// Without an offset, it is in UTC.
pub fn timestamp(text: &[u8], unit: TimeUnit) -> Option<i64> {
    let moment = string_to_datetime(&Utc, from_utf8(text).ok()?).ok()?;
    let nanoseconds = i128::from(moment.timestamp()) * 1_000_000_000 + i128::from(moment.timestamp_subsec_nanos());
    let tick = i128::from(nanoseconds_in(unit));
    (nanoseconds % tick == 0).then(|| i64::try_from(nanoseconds / tick).ok())?
}

pub fn nanoseconds_in(unit: TimeUnit) -> i64 {
    match unit {
        TimeUnit::Second => 1_000_000_000,
        TimeUnit::Millisecond => 1_000_000,
        TimeUnit::Microsecond => 1_000,
        TimeUnit::Nanosecond => 1,
    }
}

/// Microseconds since midnight.
pub fn time(text: &[u8]) -> Option<i64> {
    let nanoseconds = string_to_time_nanoseconds(from_utf8(text).ok()?).ok()?;
    (nanoseconds % 1000 == 0).then_some(nanoseconds / 1000)
}

/// In ISO 8601, with a sign on each part: `P1Y-2M3DT4H5M-6.5S`.
pub fn interval(text: &[u8]) -> Option<IntervalMonthDayNano> {
    let (mut months, mut days, mut nanoseconds, mut in_time) = (0, 0, 0, false);
    for part in text.strip_prefix(b"P")?.split_inclusive(u8::is_ascii_uppercase) {
        let (unit, number) = part.split_last()?;
        match (unit, in_time) {
            (b'T', false) => in_time = true,
            (b'Y', false) => months += 12 * decimal(number, 20, 0)?,
            (b'M', false) => months += decimal(number, 20, 0)?,
            (b'D', false) => days += decimal(number, 20, 0)?,
            (b'H', true) => nanoseconds += 3600 * decimal(number, 29, 9)?,
            (b'M', true) => nanoseconds += 60 * decimal(number, 29, 9)?,
            (b'S', true) => nanoseconds += decimal(number, 29, 9)?,
            _ => return None,
        }
    }
    Some(IntervalMonthDayNano::new(months.try_into().ok()?, days.try_into().ok()?, nanoseconds.try_into().ok()?))
}

/// The elements of a PostgreSQL array that has one dimension and starts at 1: `{1,NULL,"a \"b\""}`.
pub fn array(text: &[u8]) -> Option<Vec<Option<Vec<u8>>>> {
    let mut bytes = text.strip_prefix(b"{")?.strip_suffix(b"}")?.iter().copied().peekable();
    let mut elements = vec![];
    while let Some(first) = bytes.next_if(|byte| *byte != b'{') {
        let mut element = vec![];
        if first == b'"' {
            while let Some(byte) = bytes.next().filter(|byte| *byte != b'"') {
                element.push(if byte == b'\\' { bytes.next()? } else { byte });
            }
            bytes.next();
        } else {
            element.push(first);
            element.extend(bytes.by_ref().take_while(|byte| *byte != b','));
        }
        elements.push((first == b'"' || element != b"NULL").then_some(element));
    }
    bytes.next().is_none().then_some(elements)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_exact_or_refused() {
        let long = "-1234567890123456789012.5000";
        for (text, value) in [("6", Some(600)), ("-0.12", Some(-12)), ("1.500", Some(150)), ("1.501", None)] {
            assert_eq!(decimal(text.as_bytes(), 5, 2), value, "{text}");
        }
        for text in ["1000", "1000.000", "NaN", "", "-", ".", "1.2.3", "1e2", &"9".repeat(300)] {
            assert_eq!(decimal(text.as_bytes(), 5, 2), None, "{text}");
        }
        assert_eq!(decimal(long.as_bytes(), 38, 1), Some(-12345678901234567890125));
        assert_eq!(integer(b"-9223372036854775808"), Some(i64::MIN));
        assert_eq!(integer::<i64>(b"9223372036854775808"), None);
        assert_eq!(integer::<i64>(b"2.5"), None);
    }

    #[test]
    fn times_are_exact_or_refused() {
        assert_eq!(date(b"1970-02-01"), Some(31));
        for text in ["infinity", "0000-00-00", "0044-03-15 BC", "2020-01-01 10:00:00"] {
            assert_eq!(date(text.as_bytes()), None, "{text}");
        }
        assert_eq!(timestamp(b"1970-01-01 09:00:01.5+09", TimeUnit::Microsecond), Some(1_500_000));
        assert_eq!(timestamp(b"1970-01-01 00:00:00.0000001", TimeUnit::Microsecond), None);
        assert_eq!(interval(b"P1Y-2M3DT1M-0.5S"), Some(IntervalMonthDayNano::new(10, 3, 59_500_000_000)));
    }

    #[test]
    fn arrays_have_one_dimension() {
        let element = |text: &str| Some(text.as_bytes().to_vec());
        assert_eq!(array(b"{}"), Some(vec![]));
        let elements = vec![element("a"), None, element("NULL"), element(""), element(r#"{,"\"#)];
        assert_eq!(array(br#"{a,NULL,"NULL","","{,\"\\"}"#), Some(elements));
        assert_eq!(array(b"{{1},{2}}"), None);
        assert_eq!(array(b"[0:1]={1,2}"), None);
    }
}
