//! SQL's patterns, put into the forms that Arrow matches. These are functions, since a pattern may be a column.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, StringArray};
use datafusion::arrow::datatypes::DataType::Utf8;
use datafusion::common::Result;
use datafusion::logical_expr::{ColumnarValue, ScalarUDF, Volatility, create_udf};

/// Each takes a pattern and its escape character, and is named as in PostgreSQL.
pub fn functions() -> [ScalarUDF; 2] {
    [("like_escape", like as fn(&str, Option<char>) -> String), ("similar_to_escape", similar)].map(
        |(name, convert)| {
            let each = move |arguments: &[ColumnarValue]| -> Result<ColumnarValue> {
                let arrays = ColumnarValue::values_to_arrays(arguments)?;
                let pairs = arrays[0].as_string::<i32>().iter().zip(arrays[1].as_string::<i32>());
                let converted = pairs.map(|(pattern, escape)| Some(convert(pattern?, escape?.chars().next())));
                Ok(ColumnarValue::Array(Arc::new(converted.collect::<StringArray>())))
            };
            create_udf(name, vec![Utf8, Utf8], Utf8, Volatility::Immutable, Arc::new(each))
        },
    )
}

/// Each character, and whether it was escaped.
fn read(pattern: &str, escape: Option<char>) -> impl Iterator<Item = (char, bool)> {
    let mut rest = pattern.chars();
    std::iter::from_fn(move || {
        let first = rest.next()?;
        Some(if Some(first) == escape { (rest.next().unwrap_or(first), true) } else { (first, false) })
    })
}

/// The same LIKE pattern, with a backslash as its escape.
fn like(pattern: &str, escape: Option<char>) -> String {
    let spell = |(letter, is_escaped)| {
        let is_quoted = letter == '\\' || is_escaped && matches!(letter, '%' | '_');
        is_quoted.then_some('\\').into_iter().chain([letter])
    };
    read(pattern, escape).flat_map(spell).collect()
}

/// The regular expression that a pattern of SIMILAR TO stands for.
fn similar(pattern: &str, escape: Option<char>) -> String {
    let (mut regex, mut brackets) = (String::from("(?s)^(?:"), 0);
    for (letter, is_escaped) in read(pattern, escape) {
        match (letter, is_escaped, brackets) {
            // Such as `\d`, which PostgreSQL passes on too.
            (_, true, _) if letter.is_ascii() && !matches!(letter, '<' | '>') => regex.extend(['\\', letter]),
            ('\\', ..) | ('.' | '^' | '$', _, 0) | ('&' | '~', _, 1..) => regex.extend(['\\', letter]),
            ('%', _, 0) => regex += ".*",
            ('_', _, 0) => regex.push('.'),
            ('[', ..) | (']', _, 1..) => {
                brackets += if letter == '[' { 1 } else { -1 };
                regex.push(letter);
            }
            _ => regex.push(letter),
        }
    }
    regex + ")$"
}

/// PostgreSQL's patterns for `to_char`, longest first. Each has its padded form, if there is one, and that after `FM`.
const FIELDS: [(&str, Option<&str>, &str); 25] = [
    ("Month", None, "%B"),
    ("YYYY", Some("%Y"), "%-Y"),
    ("IYYY", Some("%G"), "%-G"),
    ("HH24", Some("%H"), "%-H"),
    ("HH12", Some("%I"), "%-I"),
    ("DDD", Some("%j"), "%-j"),
    ("Day", None, "%A"),
    ("Mon", Some("%b"), "%b"),
    ("FF3", Some("%3f"), "%3f"),
    ("FF6", Some("%6f"), "%6f"),
    ("YY", Some("%y"), "%-y"),
    ("MM", Some("%m"), "%-m"),
    ("DD", Some("%d"), "%-d"),
    ("Dy", Some("%a"), "%a"),
    ("HH", Some("%I"), "%-I"),
    ("MI", Some("%M"), "%-M"),
    ("SS", Some("%S"), "%-S"),
    ("MS", Some("%3f"), "%3f"),
    ("US", Some("%6f"), "%6f"),
    ("IW", Some("%V"), "%-V"),
    ("ID", Some("%u"), "%u"),
    ("AM", Some("%p"), "%p"),
    ("PM", Some("%p"), "%p"),
    ("am", Some("%P"), "%P"),
    ("Q", Some("%q"), "%q"),
];

/// A format of `to_char` as one of `strftime`, if all its fields have their like there.
pub fn strftime(mut format: &str) -> Option<String> {
    let mut converted = String::new();
    while let Some(first) = format.chars().next() {
        let (is_bare, rest) = format.strip_prefix("FM").map_or((false, format), |rest| (true, rest));
        // The case of a number's field means nothing, and that of a word's field is the case of the word.
        let is_here = |name: &str| {
            let is_number = name.chars().all(|letter| !letter.is_lowercase()) && !matches!(name, "AM" | "PM");
            rest.get(..name.len()).is_some_and(|here| here == name || is_number && here.eq_ignore_ascii_case(name))
        };
        let (text, rest) = match FIELDS.iter().find(|(name, ..)| is_here(name)) {
            Some((name, padded, bare)) => (if is_bare { *bare } else { (*padded)? }, &rest[name.len()..]),
            None if first == '"' => format[1..].split_once('"')?,
            None if first.is_ascii_alphanumeric() => return None,
            None => format.split_at(first.len_utf8()),
        };
        converted += text;
        format = rest;
    }
    // `SSSS` is a field of its own.
    (!converted.contains("%S%S")).then_some(converted)
}
