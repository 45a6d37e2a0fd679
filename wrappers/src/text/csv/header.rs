//! Finds the row that names the columns, below whatever title there is.

use std::borrow::Cow;

use foldhash::HashSet;
use itertools::Itertools;

use super::grid::{Grid, Record};
use crate::text::infer::Conventions;

/// Rows of title that may stand above a header without a `skip`.
pub const MAX_TITLE_ROWS: usize = 50;

/// The position among `records` of the first that belongs to the table.
///
/// Rows are taken for a title only if they are narrower than the table, and the row below them is all labels, and a
/// blank row, a `#` or the types of the values prove the point. Otherwise nothing is skipped, and uneven rows are an
/// error.
pub fn top(grid: &Grid, records: &[Record], text: &str, conventions: &Conventions) -> usize {
    let rows: Vec<_> = records.iter().take(2 * MAX_TITLE_ROWS).map(|record| grid.fields(*record)).collect();
    let filled = |row: &[Cow<str>]| row.iter().rposition(|field| !field.trim().is_empty()).map_or(0, |last| last + 1);
    let counts = rows.iter().map(|row| filled(row)).filter(|width| *width > 0).counts();
    let usual =
        counts.into_iter().max_by_key(|(width, count)| (*width > 1, *count, *width)).map_or(0, |(width, _)| width);
    let is_comment = |row: &[Cow<str>]| row[0].starts_with("# ") && filled(row) != usual;
    let Some(top @ 1..=MAX_TITLE_ROWS) = rows.iter().position(|row| filled(row) >= usual && !is_comment(row)) else {
        return 0;
    };
    let has_values = |row: &[Cow<str>]| row.iter().any(|field| is_value(field, conventions));
    let gap = &text[grid.end(records[top - 1])..grid.offset(records[top].first as usize)];
    let set_apart = gap.matches('\n').count() > 1 || filled(&rows[top - 1]) == 0 || rows[top - 1][0].starts_with(['#']);
    let proved = set_apart || rows[0][0].starts_with("sep=") || rows[top + 1..].iter().any(|row| has_values(row));
    if proved && (set_apart || !has_values(&rows[top])) { top } else { 0 }
}

/// Whether a field is a number, a date or a boolean.
pub fn is_value(field: &str, conventions: &Conventions) -> bool {
    !conventions.readings(&[Some(field)], None)[0].is_text()
}

/// Names that are trimmed, never empty and never repeated.
pub fn names(fields: &[Cow<str>]) -> Vec<String> {
    let mut taken = HashSet::default();
    let name = |(position, field): (usize, &Cow<str>)| {
        let mut name = field.trim().to_owned();
        if name.is_empty() {
            name = format!("column{}", position + 1);
        }
        while !taken.insert(name.clone()) {
            name = format!("{name}_{}", position + 1);
        }
        name
    };
    fields.iter().enumerate().map(name).collect()
}
