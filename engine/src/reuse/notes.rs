//! What queries have found out about one table. A note that is wrong can cost time, and nothing else.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use datafusion::common::ScalarValue;
use serde::{Deserialize, Serialize};
use tukwila_algebra::{Description, Digest};
use tukwila_monitor::{Kind, Reading};
use tukwila_optimizer::Recipe;

use super::dormant::Shape;
use super::entry::age;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Notes {
    /// The rows that its source said it had when the sizes below were noted.
    described: Option<f64>,
    /// The rows of relations that it is the first table of, by the digest of their recipe.
    sizes: BTreeMap<Digest, Dated<usize>>,
    analysis: Option<Dated<Analysis>>,
    pub(super) shape: Option<Dated<Shape>>,
    /// For each copy of its source: bytes a second while it was sending, and when it last failed.
    speeds: BTreeMap<usize, Dated<f64>>,
    failures: BTreeMap<usize, Dated<()>>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Dated<T> {
    pub value: T,
    at: SystemTime,
}

/// What `ANALYZE` finds.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Analysis {
    pub rows: u64,
    pub columns: Vec<(String, ColumnFacts)>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct ColumnFacts {
    pub distinct: Option<u64>,
    pub nulls: u64,
    /// The least and the greatest value, as text.
    pub range: Option<(String, String)>,
}

const DAY: Duration = Duration::from_secs(24 * 3600);
const SIZES_LAST: Duration = DAY.saturating_mul(7);
const ANALYSIS_LASTS: Duration = DAY.saturating_mul(30);
const SPEEDS_LAST: Duration = Duration::from_secs(3600);
const FAILURES_LAST: Duration = Duration::from_secs(600);
const MOST_SIZES: usize = 512;
/// A table that has grown or shrunk by this factor is taken to be another one.
const CHANGED: f64 = 1.5;
/// Less than this mostly measures round trips.
const BYTES_TO_TELL_SPEED: u64 = 1 << 20;

impl<T> Dated<T> {
    pub fn now(value: T) -> Self {
        Self { value, at: SystemTime::now() }
    }

    fn within(&self, lifetime: Duration) -> Option<&T> {
        (age(self.at) < lifetime).then_some(&self.value)
    }

    fn ago(&self) -> humantime::FormattedDuration {
        humantime::format_duration(Duration::from_secs(age(self.at).as_secs()))
    }
}

impl Notes {
    pub(super) fn touched(&self) -> Option<SystemTime> {
        self.shape.as_ref().map(|shape| shape.at)
    }

    /// Improves what a source has just said of the table. Says where its size then comes from, if from here.
    pub fn improve(&mut self, table: Digest, description: &mut Description) -> Option<String> {
        let is_far_off = |(then, now): (f64, f64)| then.max(now) > CHANGED * then.min(now);
        if self.described.zip(description.rows).is_some_and(is_far_off) {
            (self.described, self.sizes, self.analysis) = Default::default();
        }
        self.described = self.described.or(description.rows);

        let analysis = self.analysis.as_ref().filter(|analysis| analysis.within(ANALYSIS_LASTS).is_some());
        for (name, facts) in analysis.iter().flat_map(|analysis| &analysis.value.columns) {
            let Some((at, field)) = description.schema.column_with_name(name) else { continue };
            let value = |text: &String| ScalarValue::try_from_string(text.clone(), field.data_type()).ok();
            let range = facts.range.as_ref().and_then(|(least, greatest)| value(least).zip(value(greatest)));
            let column = &mut description.columns[at];
            column.range = range.or(column.range.take());
            column.distinct = facts.distinct.map(|distinct| distinct as f64).or(column.distinct);
            column.nulls = analysis.map(|analysis| facts.nulls as f64 / analysis.value.rows.max(1) as f64);
        }
        let observed = self.sizes.get(&Recipe::table(table).digest()).filter(|rows| rows.within(SIZES_LAST).is_some());
        let (rows, origin) = match (analysis, observed.filter(|rows| analysis.is_none_or(|own| own.at < rows.at))) {
            (_, Some(rows)) => (rows.value as f64, format!("observed {} ago", rows.ago())),
            (Some(analysis), None) => (analysis.value.rows as f64, format!("from ANALYZE {} ago", analysis.ago())),
            (None, None) => return None,
        };
        description.rows = Some(rows);
        Some(origin)
    }

    pub fn analyzed(&mut self, analysis: Analysis) {
        self.analysis = Some(Dated::now(analysis));
    }

    pub(super) fn rows(&self, recipe: &Recipe) -> Option<usize> {
        let rows = (!self.sizes.is_empty()).then(|| self.sizes.get(&recipe.digest()))??;
        rows.within(SIZES_LAST).copied()
    }

    pub(super) fn observe(&mut self, recipe: &Recipe, rows: usize) {
        self.sizes.insert(recipe.digest(), Dated::now(rows));
        let oldest = self.sizes.iter().filter(|_| self.sizes.len() > MOST_SIZES).min_by_key(|(_, rows)| rows.at);
        if let Some((&oldest, _)) = oldest {
            self.sizes.remove(&oldest);
        }
    }

    /// Takes in how the copies of its source have done in a query.
    pub(super) fn watch(&mut self, parts: &[Reading], source: &str) {
        let Some(source) = parts.iter().rfind(|part| part.kind == Kind::Source && part.name == source) else { return };
        let mirrors = parts.iter().filter(|part| part.kind == Kind::Mirror && part.source == Some(source.id));
        for (copy, mirror) in mirrors.enumerate() {
            let time =
                |spans: &[tukwila_monitor::Span]| spans.iter().map(|span| span.end - span.start).sum::<Duration>();
            let sending = time(&mirror.busy).saturating_sub(time(&mirror.waits));
            if mirror.bytes >= BYTES_TO_TELL_SPEED && !sending.is_zero() {
                self.speeds.insert(copy, Dated::now(mirror.bytes as f64 / sending.as_secs_f64()));
            }
            let was_silent = mirror.bytes == 0 && !mirror.busy.is_empty() && source.bytes > 0;
            if mirror.failure.is_some() || was_silent {
                self.failures.insert(copy, Dated::now(()));
            } else if mirror.bytes > 0 {
                self.failures.remove(&copy);
            }
        }
    }

    /// The speed of the source's fastest copy; and one of its `copies` that is better than the first, if that has
    /// failed lately or was less than half as fast.
    pub fn link(&self, copies: usize) -> (Option<f64>, Option<usize>) {
        let has_failed = |copy: usize| self.failures.get(&copy).is_some_and(|at| at.within(FAILURES_LAST).is_some());
        let speed = |copy: usize| self.speeds.get(&copy)?.within(SPEEDS_LAST).copied();
        let others = (1..copies).rev().filter(|copy| !has_failed(*copy));
        let best = others.max_by(|one, other| speed(*one).unwrap_or(0.0).total_cmp(&speed(*other).unwrap_or(0.0)));
        let is_better = |best: &usize| has_failed(0) || speed(0).zip(speed(*best)).is_some_and(|(a, b)| b > 2.0 * a);
        ((0..copies).filter_map(speed).reduce(f64::max), best.filter(is_better))
    }
}

#[cfg(test)]
mod tests {
    use tukwila_algebra::schema_of;

    use super::*;

    #[test]
    fn a_size_ages_out_and_does_not_outlive_a_change_of_the_table() {
        let (table, mut notes) = (Digest::of("orders"), Notes::default());
        let improved = |notes: &mut Notes, rows: f64| {
            let mut description = Description { rows: Some(rows), ..Description::new(schema_of(&[])) };
            notes.improve(table, &mut description);
            description.rows.unwrap()
        };
        assert_eq!(improved(&mut notes, 100.0), 100.0);
        notes.observe(&Recipe::table(table), 7);
        assert_eq!(improved(&mut notes, 120.0), 7.0);

        let mut aged = notes.clone();
        aged.sizes.values_mut().for_each(|size| size.at -= SIZES_LAST);
        assert_eq!(improved(&mut aged, 100.0), 100.0);
        assert_eq!(improved(&mut notes, 500.0), 500.0);
    }
}
