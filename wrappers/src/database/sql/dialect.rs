//! What differs between the SQL of one database and another's.

use std::fmt::Debug;
use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use itertools::Itertools;

/// Each method gives SQL that means what the engine means, or `None` where the database has no such thing. Arguments
/// and results are operands: they need no further parentheses.
pub trait Dialect: Debug + Send + Sync {
    fn quote(&self, name: &str) -> String {
        format!("\"{}\"", name.replace('"', "\"\""))
    }

    /// A literal of this type, from the text of [`spell`](super::literal::spell) or NULL.
    fn literal(&self, data_type: &DataType, text: Option<&str>) -> Option<String>;

    /// Text that compares, sorts and groups by its bytes.
    fn bytewise(&self, sql: &str) -> String;

    /// Whether it sorts and groups by the whole of such a value.
    fn sorts(&self, _form: &Form) -> bool {
        true
    }

    /// A value as it must be selected, to be printed in full and in a way that can be parsed.
    fn printable(&self, sql: &str, _data_type: &DataType) -> String {
        sql.to_owned()
    }

    /// Whether a value that does not fit its type and a division by zero are errors, rather than warnings.
    fn is_strict(&self) -> bool {
        false
    }

    /// A value as another type that holds it. A dialect that `is_strict` is also asked for types that may not.
    fn cast(&self, _sql: &str, _to: &DataType) -> Option<String> {
        None
    }

    /// An operand of arithmetic of this type, such that the result is exact or an error.
    fn operand(&self, _sql: &str, _data_type: &DataType) -> Option<String> {
        None
    }

    /// The whole part of the quotient of two integers or two decimals.
    fn quotient(&self, _dividend: &str, _divisor: &str, _data_type: &DataType) -> Option<String> {
        None
    }

    fn days_between(&self, _later: &str, _earlier: &str) -> Option<String> {
        None
    }

    /// A date, or a timestamp in UTC, so many months, then days, then microseconds later.
    fn shift(&self, _sql: &str, _data_type: &DataType, _by: [i64; 3]) -> Option<String> {
        None
    }

    /// A part of a date, or of a timestamp in UTC, by PostgreSQL's name for it.
    fn date_part(&self, _part: &str, _sql: &str, _data_type: &DataType) -> Option<String> {
        None
    }

    /// The start of such a part, for a timestamp in UTC.
    fn date_trunc(&self, _part: &str, _sql: &str, _data_type: &DataType) -> Option<String> {
        None
    }

    fn concat(&self, left: &str, right: &str) -> String {
        format!("({left} || {right})")
    }

    fn length(&self, sql: &str) -> String {
        format!("char_length({sql})")
    }

    /// `pattern` has `%`, `_` and `\`, and no `\` at its end.
    fn like(&self, sql: &str, pattern: &str) -> Option<String> {
        Some(format!("({sql} LIKE {})", self.literal(&DataType::Utf8View, Some(pattern))?))
    }

    /// Equality for which NULL is a value.
    fn same(&self, left: &str, right: &str) -> String {
        format!("({left} IS NOT DISTINCT FROM {right})")
    }

    /// An item of ORDER BY. `nulls_first` is `None` where there are none.
    fn order(&self, sql: &str, ascending: bool, nulls_first: Option<bool>) -> String {
        let nulls = nulls_first.map_or("", |first| if first { " NULLS FIRST" } else { " NULLS LAST" });
        format!("{sql}{}{nulls}", if ascending { "" } else { " DESC" })
    }

    fn has_full_join(&self) -> bool {
        false
    }

    /// Whether the value is among `keys`, of which there is at least one.
    fn among(&self, sql: &str, data_type: &DataType, keys: &mut dyn Iterator<Item = String>) -> Option<String> {
        let literals: Option<Vec<_>> = keys.map(|key| self.literal(data_type, Some(&key))).collect();
        Some(format!("({sql} IN ({}))", literals?.join(",")))
    }

    /// Whether these values, each given with its type, are together among `tuples`, of which there is at least one.
    fn among_tuples(&self, terms: &[(String, DataType)], tuples: &[Vec<String>]) -> Option<String> {
        let row = |tuple: &Vec<String>| {
            let literals = terms.iter().zip(tuple).map(|((_, data_type), key)| self.literal(data_type, Some(key)));
            Some(format!("({})", literals.collect::<Option<Vec<_>>>()?.join(",")))
        };
        let rows = tuples.iter().map(row).collect::<Option<Vec<_>>>()?;
        Some(format!("(({}) IN ({}))", terms.iter().map(|(sql, _)| sql).join(", "), rows.join(",")))
    }

    /// Whether the bit `sql - least` is set, for a value that is known to lie within `bits`.
    fn in_bitmap(&self, _sql: &str, _least: i64, _bits: &[u8]) -> Option<String> {
        None
    }

    /// How many bytes of a statement its keys may take.
    fn room_for_keys(&self) -> usize;

    /// The hidden column that says where a row is, and its value at a point in a table's extent.
    fn position(&self, _at: i64) -> Option<(&'static str, String)> {
        None
    }
}

/// How a database's comparisons of a value relate to the engine's.
#[derive(Debug, Clone, PartialEq)]
pub enum Form {
    /// They are the same.
    Plain,
    /// Text that is equal only if its bytes are, but is ordered by this collation.
    Collated(Arc<str>),
    /// As `Collated`, once the spaces that pad it are removed.
    Padded(Arc<str>),
    /// Read as text, in the usual spelling.
    Uuid,
    /// Text whose collation may find more equal than the engine does. Unless `unicode`, only ASCII is sure to be in its
    /// character set. `short` is at most 255 characters.
    Folded { collation: Arc<str>, unicode: bool, short: bool },
    /// A value of some other type, read as text.
    Printed,
    /// The database does not enforce the type, so only equality with a value of that type is to be trusted.
    Loose,
    /// It can only be selected, or tested for NULL.
    Opaque,
}

impl Form {
    /// Of text literals and of text that the query computes.
    pub fn computed() -> Self {
        Self::Collated("".into())
    }

    /// Whether values that the database finds equal are equal for the engine too.
    pub fn has_exact_equality(&self) -> bool {
        matches!(self, Self::Plain | Self::Collated(_) | Self::Padded(_) | Self::Uuid)
    }

    /// Whether a value of this form, as it is, will be found equal to this text if the engine finds it so.
    pub fn admits(&self, text: &str) -> bool {
        match self {
            Self::Plain | Self::Collated(_) | Self::Loose => true,
            Self::Padded(_) => !text.ends_with(' '),
            Self::Uuid => {
                let fits = |(at, byte): (usize, u8)| match at {
                    8 | 13 | 18 | 23 => byte == b'-',
                    _ => matches!(byte, b'0'..=b'9' | b'a'..=b'f'),
                };
                text.len() == 36 && text.bytes().enumerate().all(fits)
            }
            Self::Folded { unicode, .. } => *unicode || text.is_ascii(),
            Self::Printed | Self::Opaque => false,
        }
    }

    /// The same for a value of another form.
    pub fn pairs_with(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Printed | Self::Opaque, _) => false,
            (Self::Folded { collation: a, .. }, Self::Folded { collation: b, .. }) => a == b,
            (Self::Loose, Self::Plain) | (Self::Plain, Self::Loose) => true,
            _ => self == other,
        }
    }
}
