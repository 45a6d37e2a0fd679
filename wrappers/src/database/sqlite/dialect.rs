//! SQLite's SQL. It has no decimals and turns integers that overflow into floats, so it is given no arithmetic.

use datafusion::arrow::datatypes::DataType;

use crate::database::sql::Dialect;
use crate::database::sql::literal::{Family, number};

#[derive(Debug)]
pub struct SqliteSql;

impl Dialect for SqliteSql {
    fn literal(&self, data_type: &DataType, text: Option<&str>) -> Option<String> {
        match (Family::of(data_type)?, text) {
            (Family::Decimal | Family::Timestamp { .. }, _) => None,
            (_, None) => Some("NULL".to_owned()),
            (Family::Text | Family::Date, Some(text)) => Some(string(text)),
            // `TRUE` would name a column, if there were one.
            (Family::Boolean, Some(text)) => Some(u8::from(text == "true").to_string()),
            (Family::Integer, Some(text)) => text.parse::<i64>().is_ok().then(|| number(text)),
            (Family::Float, Some(text)) => float(text.parse().ok()?),
        }
    }

    fn bytewise(&self, sql: &str) -> String {
        format!("({sql} COLLATE BINARY)")
    }

    fn length(&self, sql: &str) -> String {
        format!("length({sql})")
    }

    /// LIKE would ignore letter case.
    fn like(&self, sql: &str, pattern: &str) -> Option<String> {
        let (mut glob, mut chars) = (String::new(), pattern.chars());
        while let Some(char) = chars.next() {
            match (char, if char == '\\' { chars.next()? } else { char }) {
                ('%', _) => glob.push('*'),
                ('_', _) => glob.push('?'),
                (_, special @ ('*' | '?' | '[')) => glob.extend(['[', special, ']']),
                (_, plain) => glob.push(plain),
            }
        }
        Some(format!("({sql} GLOB {})", string(&glob)))
    }

    /// Well under its limit of 1 GB, since parsing a list takes many times its size.
    fn room_for_keys(&self) -> usize {
        16 << 20
    }

    fn position(&self, at: i64) -> Option<(&'static str, String)> {
        Some(("_rowid_", at.to_string()))
    }
}

/// As a whole number times a power of two, since SQLite's reading of a decimal fraction may be off in the last bit.
fn float(mut value: f64) -> Option<String> {
    const STEP: i64 = 1 << 30;
    if !value.is_finite() {
        return value.is_infinite().then(|| format!("({} * 9e999)", value.signum()));
    }
    let mut scaling = String::new();
    while value.fract() != 0.0 {
        value *= STEP as f64;
        scaling += &format!(" / {STEP}");
    }
    while value.abs() >= i64::MAX as f64 {
        value /= 1024.0;
        scaling.insert_str(0, " * 1024");
    }
    Some(format!("({} * 1.0{scaling})", value as i64))
}

pub fn string(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}
