//! Values as text, ready for a dialect to quote.

use chrono::{DateTime, Datelike, NaiveDate};
use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::{DataType, Decimal128Type, DecimalType};
use datafusion::common::ScalarValue;

use crate::database::parse::nanoseconds_in;

/// Types whose values can be compared with each other at a database.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Family {
    Boolean,
    Integer,
    Float,
    Decimal,
    Text,
    Date,
    Timestamp { zoned: bool },
}

impl Family {
    pub fn of(data_type: &DataType) -> Option<Self> {
        use DataType::*;
        Some(match data_type {
            Boolean => Self::Boolean,
            Float32 | Float64 => Self::Float,
            Decimal128(_, 0..) => Self::Decimal,
            Utf8 | LargeUtf8 | Utf8View => Self::Text,
            Date32 => Self::Date,
            Timestamp(_, zone) => Self::Timestamp { zoned: zone.is_some() },
            _ if data_type.is_integer() => Self::Integer,
            _ => return None,
        })
    }
}

/// False for an instant that is shown in a zone of which a database's rules may differ from the engine's.
pub fn is_in_utc(data_type: &DataType) -> bool {
    !matches!(data_type, DataType::Timestamp(_, Some(zone)) if !matches!(&**zone, "UTC" | "+00:00"))
}

/// The years that every database writes alike.
const YEARS: std::ops::RangeInclusive<i32> = 1..=9999;

/// `None` for NULL, and for what not every database can hold: NUL characters, far years, fractions of a microsecond.
/// Timestamps are in UTC, and a decimal always has its point.
pub fn spell(value: &ScalarValue) -> Option<String> {
    use ScalarValue::*;
    Some(match value {
        _ if value.is_null() => return None,
        Float32(Some(float)) => format!("{:e}", f64::from(*float)),
        Float64(Some(float)) => format!("{float:e}"),
        Decimal128(Some(digits), _, 0) => format!("{digits}."),
        Decimal128(Some(digits), _, scale @ 1..) => Decimal128Type::format_decimal(*digits, 39, *scale),
        Utf8(Some(text)) | LargeUtf8(Some(text)) | Utf8View(Some(text)) if !text.contains('\0') => text.clone(),
        Date32(Some(days)) => {
            NaiveDate::from_epoch_days(*days).filter(|date| YEARS.contains(&date.year()))?.to_string()
        }
        _ if value.data_type().is_integer() || matches!(value, Boolean(_)) => value.to_string(),
        _ => {
            let (microseconds, 0) = microseconds(value)? else { return None };
            let moment =
                DateTime::from_timestamp_micros(microseconds).filter(|moment| YEARS.contains(&moment.year()))?;
            moment.naive_utc().to_string()
        }
    })
}

/// `None` if any of the values cannot be [`spell`]ed.
pub fn spell_all(values: &ArrayRef) -> Option<Vec<String>> {
    (0..values.len()).map(|row| spell(&ScalarValue::try_from_array(values, row).ok()?)).collect()
}

/// A timestamp as whole microseconds, and the nanoseconds that are left over.
pub fn microseconds(value: &ScalarValue) -> Option<(i64, i64)> {
    use ScalarValue::*;
    let (TimestampSecond(ticks, _)
    | TimestampMillisecond(ticks, _)
    | TimestampMicrosecond(ticks, _)
    | TimestampNanosecond(ticks, _)) = value
    else {
        return None;
    };
    let DataType::Timestamp(unit, _) = value.data_type() else { return None };
    let nanoseconds = i128::from((*ticks)?) * i128::from(nanoseconds_in(unit));
    Some((nanoseconds.div_euclid(1000).try_into().ok()?, nanoseconds.rem_euclid(1000) as i64))
}

/// A number as an operand.
pub fn number(text: &str) -> String {
    if text.starts_with('-') { format!("({text})") } else { text.to_owned() }
}
