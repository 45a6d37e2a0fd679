//! The share of rows that a predicate passes.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};

use super::{Estimate, Spread};
use crate::exprs::{cast_column, names};

// With no statistics, System R's guesses.
const EQUALITY: f64 = 0.1;
const INEQUALITY: f64 = 1.0 / 3.0;
const PATTERN: f64 = 0.05;

impl Estimate {
    /// Keeps the rows that pass all `predicates`.
    pub fn filter(mut self, predicates: &[Expr]) -> Self {
        for predicate in predicates {
            let share = self.selectivity(predicate);
            let mut columns = names(predicate);
            columns.dedup();
            let before =
                if let [column] = columns[..] { self.columns.get(column).map(|spread| spread.distinct) } else { None };
            self.resize(self.rows * share);
            if let Some((distinct, spread)) =
                before.and_then(|distinct| Some((distinct, self.columns.get_mut(columns[0])?)))
            {
                spread.distinct = (distinct * share).clamp(1.0, self.rows);
                // The two ends of a range are not independent: the second is judged on what the first left.
                if let Some(((_, op, Some(value)), (low, high))) = comparison(predicate).zip(spread.range) {
                    spread.range = Some(match op {
                        Operator::Lt | Operator::LtEq => (low, value.max(low).min(high)),
                        Operator::Gt | Operator::GtEq => (value.max(low).min(high), high),
                        _ => (low, high),
                    });
                }
            }
        }
        self
    }

    pub fn selectivity(&self, predicate: &Expr) -> f64 {
        let unless = |negated: bool, share: f64| if negated { 1.0 - share } else { share };
        let share = match predicate {
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::And, right }) => {
                self.selectivity(left) * self.selectivity(right)
            }
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
                1.0 - (1.0 - self.selectivity(left)) * (1.0 - self.selectivity(right))
            }
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => match (comparison(predicate), op) {
                (Some((column, op, value)), _) => compared(self.columns.get(column), op, value),
                (None, Operator::Eq | Operator::NotEq) => {
                    let share = equal(self.spread(left)).min(equal(self.spread(right)));
                    unless(*op == Operator::NotEq, share)
                }
                _ => INEQUALITY,
            },
            Expr::InList(list) => {
                unless(list.negated, (equal(self.spread(&list.expr)) * list.list.len() as f64).min(0.9))
            }
            Expr::Like(like) => unless(like.negated, PATTERN),
            Expr::ScalarFunction(_) => PATTERN,
            Expr::Not(inner) => 1.0 - self.selectivity(inner),
            Expr::IsNull(inner) => self.spread(inner).map_or(EQUALITY, |spread| spread.nulls.max(0.01)),
            Expr::IsNotNull(inner) => 1.0 - self.spread(inner).map_or(0.0, |spread| spread.nulls),
            Expr::Literal(ScalarValue::Boolean(Some(true)), _) => 1.0,
            _ => 0.5,
        };
        share.clamp(1e-9, 1.0)
    }
}

/// A column compared with a constant, which is given if it is known and a number.
fn comparison(predicate: &Expr) -> Option<(&str, Operator, Option<f64>)> {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = predicate else { return None };
    let (column, op, constant) = if right.any_column_refs() { (right, op.swap()?, left) } else { (left, *op, right) };
    let column = cast_column(column).filter(|_| !constant.any_column_refs())?;
    Some((column, op, constant.as_literal().and_then(number)))
}

fn compared(spread: Option<&Spread>, op: Operator, value: Option<f64>) -> f64 {
    let below = spread.and_then(|spread| spread.range).zip(value).filter(|((low, high), _)| high > low);
    let below = below.map(|((low, high), value)| ((value - low) / (high - low)).clamp(0.0, 1.0));
    // Ranges come from samples and old statistics, so no comparison is taken to rule out every row.
    let floor = spread.map_or(0.0, |spread| (1.0 / spread.distinct).max(1e-4));
    match op {
        Operator::Eq | Operator::IsNotDistinctFrom => equal(spread),
        Operator::NotEq | Operator::IsDistinctFrom => (1.0 - equal(spread)).max(EQUALITY),
        Operator::Lt | Operator::LtEq => below.map_or(INEQUALITY, |below| below.max(floor)),
        Operator::Gt | Operator::GtEq => below.map_or(INEQUALITY, |below| (1.0 - below).max(floor)),
        _ => INEQUALITY,
    }
}

fn equal(spread: Option<&Spread>) -> f64 {
    spread.filter(|spread| spread.counted || spread.range.is_some()).map_or(EQUALITY, |spread| 1.0 / spread.distinct)
}

/// Where a value lies on its type's number line.
pub fn number(value: &ScalarValue) -> Option<f64> {
    use ScalarValue::*;
    let number = match value {
        Int8(value) => (*value)?.into(),
        Int16(value) => (*value)?.into(),
        Int32(value) | Date32(value) => (*value)?.into(),
        UInt8(value) => (*value)?.into(),
        UInt16(value) => (*value)?.into(),
        UInt32(value) => (*value)?.into(),
        UInt64(value) => (*value)? as f64,
        Float32(value) => (*value)?.into(),
        Float64(value) => (*value)?,
        Int64(value) => (*value)? as f64,
        Decimal128(value, _, scale) => (*value)? as f64 / 10f64.powi((*scale).into()),
        // In days, so that timestamps of any unit compare with each other and with dates.
        TimestampSecond(value, _) => (*value)? as f64 / 86_400.0,
        TimestampMillisecond(value, _) => (*value)? as f64 / 86_400e3,
        TimestampMicrosecond(value, _) => (*value)? as f64 / 86_400e6,
        TimestampNanosecond(value, _) => (*value)? as f64 / 86_400e9,
        _ => return None,
    };
    number.is_finite().then_some(number)
}
