//! How many rows a relation has, and how its values are spread.

pub mod cost;
mod selectivity;

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::{Expr, LogicalPlan};
use foldhash::HashMap;
use tukwila_algebra::{Col, ColumnStatistics, FragmentId, Join, JoinKind, Rel, Scan};

use crate::exprs::{cast_column, names};
use crate::knowledge::Knowledge;
use selectivity::number;

/// What a table is taken to hold when its source does not say: enough to be worth keys, not so much as to be feared.
const GUESSED_ROWS: f64 = 100_000.0;

#[derive(Debug, Clone, Default)]
pub struct Estimate {
    pub rows: f64,
    /// It rests on a table of unknown size.
    pub guessed: bool,
    pub columns: HashMap<Col, Spread>,
}

/// The values of one column.
#[derive(Debug, Clone)]
pub struct Spread {
    pub distinct: f64,
    /// How many values they were drawn from, before any filter on another column.
    pub domain: f64,
    /// Whether `domain` was counted, rather than bounded by the number of rows or the range.
    pub counted: bool,
    /// Whether it seems to be unique in its table.
    is_key: bool,
    pub range: Option<(f64, f64)>,
    pub nulls: f64,
    pub width: f64,
    /// The results whose values include these, oldest first, each with its number of distinct values. Key filters make
    /// columns depend on each other, and this keeps their effect from being counted again at the join.
    pub within: Vec<(FragmentId, f64)>,
}

impl Spread {
    fn unknown(column: &Col, rows: f64) -> Self {
        let width = match column.data_type() {
            DataType::Boolean => 2.0,
            data_type => data_type.primitive_width().map_or(24.0, |width| width.min(8) as f64),
        };
        Self {
            distinct: rows,
            domain: rows,
            counted: false,
            is_key: false,
            range: None,
            nulls: 0.0,
            width,
            within: vec![],
        }
    }

    fn described(column: &Col, statistics: &ColumnStatistics, rows: f64) -> Self {
        let range = statistics.range.as_ref().and_then(|(low, high)| number(low).zip(number(high)));
        let whole = column.data_type().is_integer() || *column.data_type() == DataType::Date32;
        let bound = range.filter(|_| whole).map_or(rows, |(low, high)| rows.min(high - low + 1.0));
        let distinct = statistics.distinct.unwrap_or(bound).clamp(1.0, rows);
        let unknown = Self::unknown(column, distinct);
        let (nulls, width) = (statistics.nulls.unwrap_or(0.0), statistics.width.unwrap_or(unknown.width));
        Self { counted: statistics.distinct.is_some(), is_key: distinct > 0.9 * rows, range, nulls, width, ..unknown }
    }

    /// The number of values that this column and `other` are drawn from: a pair of rows matches once in so many.
    pub fn universe(&self, other: &Spread) -> f64 {
        // A result knows its own count best; others hold what was expected of it.
        let latest = |id, count: f64| {
            [self, other]
                .iter()
                .find_map(|side| side.within.last().filter(|last| last.0 == id))
                .map_or(count, |last| last.1)
        };
        let shared = self.within.iter().filter(|(id, _)| other.within.iter().any(|(known, _)| known == id));
        if let Some(least) = shared.map(|(id, count)| latest(*id, *count)).reduce(f64::min) {
            return least.max(self.distinct).max(other.distinct);
        }
        let (small, large) = if self.domain <= other.domain { (self, other) } else { (other, self) };
        // A bound that is not far above the other side's is likely a foreign key with repeats or gaps.
        if small.is_key
            && !large.counted
            && large.domain <= 16.0 * small.domain
            && small.share_in(large).min(large.share_in(small)) > 0.8
        {
            return small.domain;
        }
        // Where a dimension, such as a calendar, reaches far beyond the facts, people filter it to the part that is used.
        if large.is_key && !small.is_key && large.share_in(small) < 0.5 {
            return small.domain.max(large.distinct);
        }
        large.domain
    }

    /// The share of this column's range that lies in that of `other`.
    fn share_in(&self, other: &Spread) -> f64 {
        let Some(((low, high), (from, to))) = self.range.zip(other.range) else { return 1.0 };
        ((high.min(to) - low.max(from) + 1.0) / (high - low + 1.0)).clamp(0.0, 1.0)
    }

    /// Whether it has been narrowed by `result`, a whole one. The strangers that slipped through would do so again.
    pub fn is_within(&self, result: &Spread) -> bool {
        let before_its_own = &self.within[..self.within.len().saturating_sub(1)];
        result.within.last().is_some_and(|(id, _)| before_its_own.iter().any(|(known, _)| known == id))
    }

    /// The share of rows that have one of the values of `keys`.
    pub fn share_among(&self, keys: &Spread) -> f64 {
        (keys.distinct / self.universe(keys)).min(1.0)
    }
}

impl Estimate {
    pub fn width(&self) -> f64 {
        self.columns.values().map(|spread| spread.width).sum::<f64>().max(1.0)
    }

    pub fn bytes(&self) -> f64 {
        self.rows * self.width()
    }

    /// The spread of the column that `expr` is, or casts.
    pub fn spread(&self, expr: &Expr) -> Option<&Spread> {
        self.columns.get(cast_column(expr)?)
    }

    /// Keeps or repeats rows at random until there are `rows`.
    pub fn resize(&mut self, rows: f64) {
        let rows = rows.clamp(1.0, 1e30);
        let share = rows / self.rows.max(1.0);
        for spread in self.columns.values_mut().filter(|_| share < 1.0) {
            let survives = 1.0 - (1.0 - share).powf((self.rows / spread.distinct).max(1.0));
            spread.distinct = (spread.distinct * survives).clamp(1.0, rows);
        }
        self.rows = rows;
    }

    /// Takes in how many rows there really are.
    pub fn correct(&mut self, rows: f64) {
        for spread in self.columns.values_mut().filter(|_| rows > self.rows) {
            spread.distinct = (spread.distinct * rows / self.rows).min(spread.domain.max(spread.distinct));
        }
        self.resize(rows);
        for spread in self.columns.values_mut().filter(|_| self.guessed) {
            spread.domain = spread.distinct;
        }
        self.guessed = false;
    }

    /// Keeps the rows in which `column` has one of the values of `keys`.
    pub fn reduce(&mut self, column: &str, keys: &Spread) {
        let Some(before) = self.columns.get(column).cloned() else { return };
        let share = before.share_among(keys);
        self.resize(self.rows * share);
        if let Some(spread) = self.columns.get_mut(column) {
            spread.distinct = (before.distinct * share).min(keys.distinct).clamp(1.0, self.rows);
            spread.domain = before.domain.min(keys.domain.max(before.universe(keys)));
            spread.within.extend(&keys.within);
        }
    }

    /// Says that these are the rows of a result, in which later key filters will find their values.
    pub fn store(&mut self, id: FragmentId) {
        for spread in self.columns.values_mut() {
            spread.within.retain(|(known, _)| *known != id);
            spread.within.push((id, spread.distinct));
        }
    }

    /// Says that an outer join puts NULLs in these columns, in a share of rows that is hard to tell.
    pub fn pad_with_nulls(&mut self) {
        self.columns.values_mut().for_each(|spread| spread.nulls = spread.nulls.max(0.5));
    }

    fn of_expr(&self, column: &Col, expr: &Expr) -> Spread {
        if let Some(spread) = self.spread(expr) {
            return spread.clone();
        }
        let combinations: f64 =
            names(expr).iter().filter_map(|name| self.columns.get(*name)).map(|spread| spread.distinct).product();
        Spread::unknown(column, combinations.min(self.rows))
    }

    fn only(mut self, columns: &[Col]) -> Self {
        let rows = self.rows;
        let spread = |column: &Col| {
            (column.clone(), self.columns.remove(column).unwrap_or_else(|| Spread::unknown(column, rows)))
        };
        Self { columns: columns.iter().map(spread).collect(), rows, guessed: self.guessed }
    }
}

impl Knowledge {
    pub fn estimate(&self, rel: &Rel) -> Estimate {
        match rel {
            Rel::Scan(scan) => self.reduced(self.filtered_table(scan), rel).only(&scan.output),
            Rel::Stored(stored) => {
                let result = &self.result(stored.fragment).estimate;
                let renamed = stored
                    .columns
                    .iter()
                    .filter_map(|(here, there)| Some((here.clone(), result.columns.get(there)?.clone())));
                self.reduced(Estimate { rows: result.rows, guessed: result.guessed, columns: renamed.collect() }, rel)
            }
            Rel::Filter { input, predicates } => self.estimate(input).filter(predicates),
            Rel::Project { input, columns } => {
                let input = self.estimate(input);
                let columns =
                    columns.iter().map(|(column, expr)| (column.clone(), input.of_expr(column, expr))).collect();
                Estimate { columns, ..input }
            }
            Rel::Join(join) => joined(join, self.estimate(&join.left), self.estimate(&join.right)),
            Rel::Aggregate { input, groups, .. } => {
                let input = self.estimate(input);
                let columns: HashMap<_, _> =
                    groups.iter().map(|(column, expr)| (column.clone(), input.of_expr(column, expr))).collect();
                let rows = columns.values().map(|spread| spread.distinct).product::<f64>().min(input.rows);
                Estimate { rows, guessed: input.guessed && !groups.is_empty(), columns }.only(&rel.columns())
            }
            Rel::Sort { input, fetch, .. } | Rel::Limit { input, fetch, .. } => {
                let mut estimate = self.estimate(input);
                estimate.resize(fetch.map_or(estimate.rows, |fetch| estimate.rows.min(fetch as f64)));
                estimate
            }
            Rel::Union { inputs, columns } => {
                let mut union = Estimate::default();
                for input in inputs {
                    let mut part = self.estimate(input);
                    (union.rows, union.guessed) = (union.rows + part.rows, union.guessed || part.guessed);
                    for (column, own) in columns.iter().zip(input.columns()) {
                        let Some(own) = part.columns.remove(&own) else { continue };
                        let known = union.columns.entry(column.clone()).or_insert_with(|| own.clone());
                        (known.distinct, known.domain) =
                            (known.distinct.max(own.distinct), known.domain.max(own.domain));
                        known.range =
                            known.range.zip(own.range).map(|(one, other)| (one.0.min(other.0), one.1.max(other.1)));
                        known.within.retain(|result| own.within.contains(result));
                    }
                }
                Estimate { rows: union.rows.max(1.0), ..union }.only(columns)
            }
            Rel::Opaque(opaque) => {
                let input = opaque.inputs.first().map(|input| self.estimate(input));
                let (rows, guessed) = match (opaque.plan.as_ref(), input) {
                    (LogicalPlan::Values(values), _) => (values.values.len() as f64, false),
                    (LogicalPlan::EmptyRelation(_), _) => (1.0, false),
                    (_, Some(input)) => (input.rows, input.guessed),
                    (_, None) => (GUESSED_ROWS, true),
                };
                Estimate { rows, guessed, ..Estimate::default() }.only(&opaque.columns)
            }
            Rel::Request(request) => self.estimate(&request.input),
        }
    }

    /// All rows of a scan's table.
    pub fn table(&self, scan: &Scan) -> Estimate {
        let description = &scan.table.description;
        let seen = self.least_rows.get(&Arc::as_ptr(&scan.table).addr()).copied().unwrap_or(1.0);
        let rows = description.rows.unwrap_or(GUESSED_ROWS).max(seen);
        let columns = scan
            .reads
            .iter()
            .map(|(column, at)| (column.clone(), Spread::described(column, &description.columns[*at], rows)));
        Estimate { rows, guessed: description.rows.is_none(), columns: columns.collect() }
    }

    fn filtered_table(&self, scan: &Scan) -> Estimate {
        let mut estimate = self.table(scan).filter(&scan.filters);
        self.passed.get(&scan.filters).inspect(|rows| estimate.correct(**rows));
        estimate
    }

    fn reduced(&self, mut estimate: Estimate, rel: &Rel) -> Estimate {
        for keys in rel.keys() {
            if let Some((column, values)) =
                cast_column(&keys.expr).zip(self.result(keys.from).estimate.columns.get(&keys.column))
            {
                estimate.reduce(column, values);
            }
        }
        estimate
    }
}

/// One in how many pairs of rows match on keys with these universes.
pub fn combined_universe(universes: &[f64], left_rows: f64, right_rows: f64) -> f64 {
    // The parts of a composite key go together: there are no more combinations than the smaller side has rows.
    let largest = universes.iter().copied().fold(1.0, f64::max);
    universes.iter().product::<f64>().min(largest.max(left_rows.min(right_rows)))
}

/// The rows of a join, given how many right rows match one on the left, and what share of those have any match.
pub fn joined_rows(kind: &JoinKind, left_rows: f64, matches: f64, matched: f64) -> f64 {
    left_rows
        * match kind {
            JoinKind::Inner => matches,
            JoinKind::Left | JoinKind::Full => matches.max(1.0),
            JoinKind::Semi => matched,
            // Estimates of "nearly all match" are too rough to be subtracted from.
            JoinKind::Anti | JoinKind::NotIn => (1.0 - matched).max(0.2),
            JoinKind::Mark(_) => 1.0,
        }
}

/// How many rows of `right` match one of `left` on these keys, and what share of `left` has any match.
pub fn matching(on: &[(Expr, Expr)], left: &Estimate, right: &Estimate) -> (f64, f64) {
    let pairs = on.iter().map(|(one, other)| left.spread(one).zip(right.spread(other)));
    let universes: Vec<f64> =
        pairs.clone().map(|pair| pair.map_or(left.rows.max(right.rows), |(one, other)| one.universe(other))).collect();
    let matches = right.rows / combined_universe(&universes, left.rows, right.rows);
    (matches, pairs.flatten().map(|(one, other)| one.share_among(other)).fold(matches.min(1.0), f64::min))
}

fn joined(join: &Join, mut left: Estimate, mut right: Estimate) -> Estimate {
    let (matches, matched) = matching(&join.on, &left, &right);
    let mut both = Estimate { rows: 1.0, guessed: left.guessed || right.guessed, columns: left.columns.clone() };
    both.columns.extend(right.columns.clone());
    let passes: f64 = join.residual.iter().map(|residual| both.selectivity(residual)).product();
    let mut rows = joined_rows(&join.kind, left.rows, matches * passes, matched.min(matches * passes));
    if join.kind == JoinKind::Full {
        rows = rows.max(right.rows);
    }
    if matches!(join.kind, JoinKind::Inner | JoinKind::Semi) {
        for (one, other) in join.on.iter().filter_map(|(one, other)| cast_column(one).zip(cast_column(other))) {
            if let Some((on_left, on_right)) = both.columns.get(one).zip(both.columns.get(other)) {
                left.reduce(one, on_right);
                right.reduce(other, on_left);
            }
        }
    }
    left.resize(rows);
    right.resize(rows);
    if matches!(join.kind, JoinKind::Left | JoinKind::Full) {
        right.pad_with_nulls();
    }
    left.columns.extend(right.columns);
    Estimate { guessed: both.guessed, ..left }.only(&join.output)
}
