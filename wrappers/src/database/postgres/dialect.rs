//! PostgreSQL's SQL.

use base64::prelude::{BASE64_STANDARD, Engine};
use datafusion::arrow::datatypes::DataType;
use itertools::Itertools;

use crate::database::sql::Dialect;
use crate::database::sql::literal::{Family, number};

#[derive(Debug)]
pub struct PostgresSql;

impl Dialect for PostgresSql {
    fn literal(&self, data_type: &DataType, text: Option<&str>) -> Option<String> {
        Some(match (Family::of(data_type)?, text) {
            (Family::Integer, None) => "NULL::int8".to_owned(),
            (_, None) => format!("NULL::{}", type_name(data_type)?),
            (Family::Boolean | Family::Integer | Family::Decimal, Some(text)) => number(text),
            (Family::Text, Some(text)) => string(text),
            (_, Some(text)) => format!("'{text}{}'::{}", offset(data_type), type_name(data_type)?),
        })
    }

    fn bytewise(&self, sql: &str) -> String {
        format!("({sql}::text COLLATE \"C\")")
    }

    fn printable(&self, sql: &str, data_type: &DataType) -> String {
        in_utc(sql, data_type)
    }

    fn is_strict(&self) -> bool {
        true
    }

    fn cast(&self, sql: &str, to: &DataType) -> Option<String> {
        match to {
            DataType::Decimal128(precision, scale) => Some(format!("{sql}::numeric({precision},{scale})")),
            _ => Some(format!("{sql}::{}", type_name(to)?)),
        }
    }

    fn operand(&self, sql: &str, data_type: &DataType) -> Option<String> {
        Some(if data_type.is_integer() { format!("{sql}::int8") } else { sql.to_owned() })
    }

    fn quotient(&self, dividend: &str, divisor: &str, data_type: &DataType) -> Option<String> {
        Some(if data_type.is_integer() {
            format!("({dividend} / {divisor})")
        } else {
            format!("div({dividend}, {divisor})")
        })
    }

    fn days_between(&self, later: &str, earlier: &str) -> Option<String> {
        Some(format!("({later} - {earlier})"))
    }

    /// With a sign on each part, the interval reads alike in every `IntervalStyle`.
    fn shift(&self, sql: &str, data_type: &DataType, [months, days, microseconds]: [i64; 3]) -> Option<String> {
        let span = format!("'{months:+} months {days:+} days {microseconds:+} microseconds'::interval");
        let shifted = format!("({} + {span})", in_utc(sql, data_type));
        Some(if *data_type == DataType::Date32 { shifted + "::date" } else { in_utc(&shifted, data_type) })
    }

    fn date_part(&self, part: &str, sql: &str, data_type: &DataType) -> Option<String> {
        Some(format!("date_part('{part}', {})::int4", in_utc(sql, data_type)))
    }

    fn date_trunc(&self, part: &str, sql: &str, data_type: &DataType) -> Option<String> {
        Some(in_utc(&format!("date_trunc('{part}', {})", in_utc(sql, data_type)), data_type))
    }

    fn has_full_join(&self) -> bool {
        true
    }

    /// The array has no type, so that it takes the column's: only then does the server hash it.
    fn among(&self, sql: &str, data_type: &DataType, keys: &mut dyn Iterator<Item = String>) -> Option<String> {
        Some(format!("({sql} = ANY({}))", array(data_type, keys)))
    }

    /// A list of rows would become a chain of ORs.
    fn among_tuples(&self, terms: &[(String, DataType)], tuples: &[Vec<String>]) -> Option<String> {
        let column = |(at, (_, data_type)): (usize, &(String, DataType))| {
            Some(format!("{}::{}[]", array(data_type, tuples.iter().map(|tuple| &tuple[at])), type_name(data_type)?))
        };
        let arrays = terms.iter().enumerate().map(column).collect::<Option<Vec<_>>>()?.join(", ");
        Some(format!("(({}) IN (SELECT * FROM unnest({arrays})))", terms.iter().map(|(sql, _)| sql).join(", ")))
    }

    fn in_bitmap(&self, sql: &str, least: i64, bits: &[u8]) -> Option<String> {
        let least = number(&least.to_string());
        Some(format!(
            "(get_bit(decode('{}', 'base64'), ({sql}::int8 - {least})::int4) = 1)",
            BASE64_STANDARD.encode(bits)
        ))
    }

    /// Well under the 1 GB of a message, and of the array that the server builds from it.
    fn room_for_keys(&self) -> usize {
        256 << 20
    }

    fn position(&self, page: i64) -> Option<(&'static str, String)> {
        Some(("ctid", format!("'({page},0)'")))
    }
}

/// A string literal that means the same whatever `standard_conforming_strings` is.
pub fn string(text: &str) -> String {
    let quoted = text.replace('\'', "''");
    if text.contains('\\') { format!("E'{}'", quoted.replace('\\', r"\\")) } else { format!("'{quoted}'") }
}

/// The literal of an array that is not empty.
fn array(data_type: &DataType, keys: impl Iterator<Item = impl AsRef<str>>) -> String {
    let (mut list, is_text) = (String::from("{"), Family::of(data_type) == Some(Family::Text));
    for key in keys {
        match (key.as_ref(), is_text) {
            (key, false) => list.extend([key, offset(data_type), ","]),
            (key, true) if !key.contains(['\\', '"']) => list.extend(["\"", key, "\","]),
            (key, true) => list.extend(["\"", &key.replace('\\', r"\\").replace('"', "\\\""), "\","]),
        }
    }
    list.pop();
    string(&(list + "}"))
}

fn type_name(data_type: &DataType) -> Option<&'static str> {
    Some(match (Family::of(data_type)?, data_type) {
        (_, DataType::Int16) => "int2",
        (_, DataType::Int32) => "int4",
        (_, DataType::Int64) => "int8",
        (Family::Integer, _) => return None,
        (_, DataType::Float32) => "float4",
        (Family::Float, _) => "float8",
        (Family::Boolean, _) => "bool",
        (Family::Decimal, _) => "numeric",
        (Family::Text, _) => "text",
        (Family::Date, _) => "date",
        (Family::Timestamp { zoned: false }, _) => "timestamp",
        (Family::Timestamp { zoned: true }, _) => "timestamptz",
    })
}

fn offset(data_type: &DataType) -> &'static str {
    if matches!(data_type, DataType::Timestamp(_, Some(_))) { "+00" } else { "" }
}

/// Between a moment and its clock time in UTC, either way. The session's time zone is left to the server's own views.
fn in_utc(sql: &str, data_type: &DataType) -> String {
    if offset(data_type).is_empty() { sql.to_owned() } else { format!("({sql} AT TIME ZONE 'UTC')") }
}
