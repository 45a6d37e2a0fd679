//! Guesses about a whole column from its first rows.

use datafusion::arrow::array::{Array, ArrayRef, make_comparator};
use datafusion::common::ScalarValue;
use foldhash::HashMap;
use itertools::Itertools;
use tukwila_algebra::ColumnStatistics;

use super::notation::Cell;

/// What a sample shows of one column.
#[derive(Debug, Default)]
pub struct Profile {
    rows: f64,
    nulls: f64,
    bytes: f64,
    distinct: f64,
    seen_once: f64,
    seen_twice: f64,
    range: Option<(ScalarValue, ScalarValue)>,
    /// Equal values are neighbours. The start of such a file says little of the rest, but how often a new value comes.
    sorted: bool,
}

/// With fewer values seen twice, Chao's estimate of the distinct ones is mostly noise.
const TELLING_PAIRS: f64 = 4.0;

impl Profile {
    /// `values` are the converted `cells`.
    pub fn of(cells: &[Cell], values: Option<ArrayRef>) -> Self {
        let mut counts: HashMap<&str, u32> = HashMap::with_capacity_and_hasher(cells.len(), Default::default());
        cells.iter().flatten().for_each(|text| *counts.entry(text).or_default() += 1);
        let seen = |times| counts.values().filter(|count| **count == times).count() as f64;
        let mut profile = Self {
            rows: cells.len() as f64,
            nulls: values.as_ref().map_or(0, |values| values.null_count()) as f64,
            bytes: cells.iter().flatten().map(|text| text.len()).sum::<usize>() as f64,
            distinct: counts.len() as f64,
            seen_once: seen(1),
            seen_twice: seen(2),
            range: None,
            sorted: cells.iter().flatten().dedup().count() == counts.len() && counts.len() * 2 < cells.len(),
        };
        if let Some(values) = values.filter(|values| values.data_type().is_primitive())
            && let Ok(compare) = make_comparator(&values, &values, Default::default())
        {
            let rows = || (0..values.len()).filter(|row| values.is_valid(*row));
            let value = |row| ScalarValue::try_from_array(&values, row).ok();
            let extremes = rows().minmax_by(|a, b| compare(*a, *b)).into_option();
            profile.range = extremes.and_then(|(least, greatest)| value(least).zip(value(greatest)));
            profile.sorted |=
                rows().tuple_windows().map(|(a, b)| compare(a, b)).filter(|order| order.is_ne()).all_equal();
        }
        profile
    }

    /// For a table of about `rows`.
    pub fn estimate(self, rows: Option<f64>) -> ColumnStatistics {
        if self.rows == 0.0 {
            return ColumnStatistics::default();
        }
        let whole = rows.is_some_and(|rows| rows <= self.rows);
        let distinct = if whole {
            Some(self.distinct)
        } else if self.sorted {
            rows.filter(|_| self.distinct > 2.0).map(|rows| rows * self.distinct / self.rows)
        } else if self.seen_once == 0.0 || self.seen_twice >= TELLING_PAIRS {
            let unseen = self.seen_once.powi(2) / (2.0 * self.seen_twice.max(1.0));
            Some((self.distinct + unseen).min(rows.unwrap_or(f64::MAX)))
        } else {
            None
        };
        ColumnStatistics {
            distinct,
            nulls: Some(self.nulls / self.rows),
            range: self.range.filter(|_| whole || !self.sorted),
            width: Some(self.bytes / self.rows + 1.0),
            ..ColumnStatistics::default()
        }
    }
}
