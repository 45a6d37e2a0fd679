//! The SQL of MySQL and MariaDB, with an empty `sql_mode` and in UTC.

use datafusion::arrow::datatypes::DataType;

use crate::database::sql::literal::{Family, number};
use crate::database::sql::{Dialect, Form};

/// Past this scale, results are rounded without a word.
const MOST_PLACES: i8 = 30;

#[derive(Debug)]
pub struct MysqlSql {
    /// The collation of utf8mb4 that compares bytes and heeds trailing spaces.
    pub binary: String,
    pub max_packet: usize,
}

impl Dialect for MysqlSql {
    fn quote(&self, name: &str) -> String {
        identifier(name)
    }

    fn literal(&self, data_type: &DataType, text: Option<&str>) -> Option<String> {
        let Some(text) = text else { return Some("NULL".to_owned()) };
        Some(match (Family::of(data_type)?, data_type) {
            (_, DataType::Decimal128(_, scale)) if *scale > MOST_PLACES => return None,
            (Family::Float, _) if !text.contains('e') => return None,
            (Family::Boolean | Family::Integer | Family::Decimal | Family::Float, _) => number(text),
            (Family::Text, _) => string(text),
            (Family::Date, _) => format!("DATE '{text}'"),
            (Family::Timestamp { .. }, _) => format!("TIMESTAMP '{text}'"),
        })
    }

    fn bytewise(&self, sql: &str) -> String {
        format!("(CONVERT({sql} USING utf8mb4) COLLATE {})", self.binary)
    }

    /// Only the first `max_sort_length` bytes of a value count.
    fn sorts(&self, form: &Form) -> bool {
        matches!(form, Form::Plain | Form::Folded { short: true, .. })
    }

    /// A FLOAT is printed with six digits, a DOUBLE with all.
    fn printable(&self, sql: &str, data_type: &DataType) -> String {
        if data_type.is_floating() { format!("({sql} * 1e0)") } else { sql.to_owned() }
    }

    fn cast(&self, sql: &str, to: &DataType) -> Option<String> {
        let name = match to {
            DataType::Float64 => "DOUBLE".to_owned(),
            DataType::Decimal128(precision, scale @ ..=MOST_PLACES) => format!("DECIMAL({precision},{scale})"),
            DataType::Date32 => "DATE".to_owned(),
            DataType::Timestamp(..) => "DATETIME(6)".to_owned(),
            _ => return None,
        };
        Some(format!("CAST({sql} AS {name})"))
    }

    /// As a decimal, an unsigned integer can go below zero.
    fn operand(&self, sql: &str, data_type: &DataType) -> Option<String> {
        match data_type {
            DataType::Float64 | DataType::Decimal128(_, ..=MOST_PLACES) => Some(sql.to_owned()),
            _ => data_type.is_integer().then(|| format!("CAST({sql} AS DECIMAL(65,0))")),
        }
    }

    fn quotient(&self, dividend: &str, divisor: &str, data_type: &DataType) -> Option<String> {
        Some(match data_type.is_integer() {
            true => format!("({dividend} DIV {divisor})"),
            // DIV stops at 64 bits, and `/` rounds unless there is no remainder.
            false => format!("TRUNCATE(({dividend} - {dividend} % {divisor}) / {divisor}, 0)"),
        })
    }

    fn days_between(&self, later: &str, earlier: &str) -> Option<String> {
        Some(format!("datediff({later}, {earlier})"))
    }

    fn date_part(&self, part: &str, sql: &str, _: &DataType) -> Option<String> {
        Some(match part {
            "week" => format!("weekofyear({sql})"),
            "doy" => format!("dayofyear({sql})"),
            "dow" => format!("(dayofweek({sql}) - 1)"),
            _ => format!("{part}({sql})"),
        })
    }

    fn concat(&self, left: &str, right: &str) -> String {
        format!("concat({left}, {right})")
    }

    fn same(&self, left: &str, right: &str) -> String {
        format!("({left} <=> {right})")
    }

    /// NULL is the least value, and there is no NULLS FIRST.
    fn order(&self, sql: &str, ascending: bool, nulls_first: Option<bool>) -> String {
        let direction = |ascending| if ascending { "" } else { " DESC" };
        match nulls_first {
            Some(first) if first != ascending => {
                format!("({sql} IS NULL){}, {sql}{}", direction(!first), direction(ascending))
            }
            _ => format!("{sql}{}", direction(ascending)),
        }
    }

    /// NOT IN writes its list up to three times.
    fn room_for_keys(&self) -> usize {
        self.max_packet / 4
    }
}

pub fn identifier(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

pub fn string(text: &str) -> String {
    format!("'{}'", text.replace('\\', r"\\").replace('\'', "''"))
}
