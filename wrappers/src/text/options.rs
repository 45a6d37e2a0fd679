//! What the catalog may say about a text file. Whatever it leaves out is inferred.

use std::collections::BTreeMap;

use datafusion::arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, TimeUnit};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Options {
    pub delimiter: Option<char>,
    /// One character, or none for a file without quoting.
    pub quote: Option<String>,
    pub header: Option<bool>,
    /// Lines above the header.
    pub skip: Option<usize>,
    /// Whether a line of delimiters alone is a row of NULLs, or is skipped.
    pub empty_rows: Option<bool>,
    /// The decimal mark: a point or a comma.
    pub decimal: Option<char>,
    /// As for `strftime`.
    pub date_format: Option<String>,
    /// The spellings of a missing value, in place of the usual ones.
    pub nulls: Option<Vec<String>>,
    /// A WHATWG label such as `windows-1252`.
    pub encoding: Option<String>,
    pub columns: BTreeMap<String, ColumnType>,
    pub sheet: Option<String>,
    /// Cells such as `B3:F200`.
    pub range: Option<String>,
}

impl Options {
    /// The type that `columns` gives to a column, whose name may differ in case.
    pub(super) fn declared(&self, name: &str) -> Option<&DataType> {
        let alike =
            || self.columns.iter().find(|(declared, _)| declared.eq_ignore_ascii_case(name)).map(|(_, kind)| kind);
        self.columns.get(name).or_else(alike).map(|kind| &kind.0)
    }
}

/// A type by its SQL name.
#[derive(Debug, Clone, PartialEq)]
pub struct ColumnType(pub DataType);

impl TryFrom<String> for ColumnType {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let plain = name.to_lowercase().replace(' ', "");
        Ok(Self(match plain.as_str() {
            "text" | "varchar" | "string" | "json" => DataType::Utf8View,
            "boolean" | "bool" => DataType::Boolean,
            "bigint" | "integer" | "int" => DataType::Int64,
            "double" | "doubleprecision" | "float" => DataType::Float64,
            "date" => DataType::Date32,
            "timestamp" => DataType::Timestamp(TimeUnit::Microsecond, None),
            "timestamptz" => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
            other => decimal(other).ok_or_else(|| {
                format!(
                    "unknown type `{name}`: use text, boolean, bigint, double, decimal(p, s), date, timestamp, \
                     timestamptz or json"
                )
            })?,
        }))
    }
}

fn decimal(name: &str) -> Option<DataType> {
    let digits = name.strip_prefix("decimal(").or(name.strip_prefix("numeric("))?.strip_suffix(')')?;
    let (precision, scale) = digits.split_once(',').unwrap_or((digits, "0"));
    let (precision, scale): (u8, u8) = (precision.parse().ok()?, scale.parse().ok()?);
    ((1..=DECIMAL128_MAX_PRECISION).contains(&precision) && scale <= precision)
        .then_some(DataType::Decimal128(precision, scale as i8))
}
