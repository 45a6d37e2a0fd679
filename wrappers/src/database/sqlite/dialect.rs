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
            // Its reading of a fraction may be off in the last bit.
            (Family::Float, Some(text)) => {
                let whole = text.parse::<f64>().ok().filter(|float| float.fract() == 0.0 && float.abs() < 1e15)?;
                Some(number(&format!("{whole}.0")))
            }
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

pub fn string(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}
