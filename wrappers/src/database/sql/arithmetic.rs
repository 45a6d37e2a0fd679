//! Arithmetic and casts, with the engine's result types, rounding and truncation.

use datafusion::arrow::datatypes::{DataType, IntervalMonthDayNano, TimeUnit};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Operator;
use datafusion::logical_expr::binary::BinaryTypeCoercer;

use super::literal::{Family, is_in_utc};
use super::{Form, Origin, Term, Writer};

/// A decimal of this many digits is a whole number below 2^53, which a float holds exactly.
const FLOAT_DIGITS: u8 = 15;

impl Writer<'_> {
    pub(super) fn arithmetic(&self, left: &Term, operator: Operator, right: &Term) -> Option<Term> {
        if operator == Operator::Minus && [left.family()?, right.family()?] == [Family::Date; 2] {
            let days = self.dialect.days_between(&self.exact(left)?, &self.exact(right)?)?;
            return Some(Term::of(days, DataType::Int64, &[left, right]));
        }
        let family = left.family().filter(|family| Some(*family) == right.family() && left.data_type.is_numeric())?;
        let result = BinaryTypeCoercer::new(&left.data_type, &operator, &right.data_type).get_result_type().ok()?;
        (result.is_signed_integer() || matches!(result, DataType::Float64 | DataType::Decimal128(..))).then_some(())?;
        let (l, r) =
            (self.dialect.operand(&self.exact(left)?, &result)?, self.dialect.operand(&self.exact(right)?, &result)?);

        if matches!(operator, Operator::Divide | Operator::Modulo) {
            // By zero, floats give infinity here, and all else an error.
            let zero = ScalarValue::new_zero(&right.data_type).ok()?;
            let not_zero = right.literal().is_some_and(|divisor| *divisor != zero);
            (not_zero || self.dialect.is_strict() && family != Family::Float).then_some(())?;
        }
        let sql = match (operator, &result) {
            (Operator::Modulo, DataType::Float64) => return None,
            (Operator::Divide, DataType::Decimal128(_, scale)) => self.divide_decimals(&l, &r, *scale)?,
            (Operator::Divide, _) if family == Family::Integer => self.dialect.quotient(&l, &r, &result)?,
            _ => format!("({l} {operator} {r})"),
        };
        Some(Term::of(sql, result, &[left, right]))
    }

    /// A date or a timestamp, plus or minus an interval.
    pub(super) fn shift(&self, moment: &Term, operator: Operator, span: &IntervalMonthDayNano) -> Option<Term> {
        let fits = match &moment.data_type {
            DataType::Date32 => span.nanoseconds == 0,
            stamp @ DataType::Timestamp(TimeUnit::Microsecond, _) => span.nanoseconds % 1000 == 0 && is_in_utc(stamp),
            _ => false,
        };
        let sign = fits.then_some(if operator == Operator::Minus { -1 } else { 1 })?;
        let parts = [span.months.into(), span.days.into(), span.nanoseconds / 1000].map(|part: i64| sign * part);
        let sql = self.dialect.shift(&self.exact(moment)?, &moment.data_type, parts)?;
        Some(Term::of(sql, moment.data_type.clone(), &[moment]))
    }

    /// The engine cuts a quotient off at its scale, where databases round at a scale of their own.
    pub(super) fn divide_decimals(&self, dividend: &str, divisor: &str, scale: i8) -> Option<String> {
        let (data_type, zeros) = (DataType::Decimal128(38, scale), "0".repeat(usize::try_from(scale).ok()?));
        let dividend = self.dialect.operand(dividend, &data_type)?;
        let whole = self.dialect.quotient(&format!("({dividend} * 1{zeros}.)"), divisor, &data_type)?;
        Some(format!("({whole} * 0.{}1)", zeros.get(1..)?))
    }

    pub(super) fn cast(&self, term: Term, to: &DataType) -> Option<Term> {
        use DataType::{Decimal128, Float64};
        // Other casts of a literal may hang on the session's time zone, which is not known here.
        if let Some(value) = term.literal()
            && (value.is_null() || Family::of(to) == term.family() || to.is_numeric() && term.data_type.is_numeric())
        {
            return self.literal(&value.cast_to(to).ok()?);
        }
        let (from, into, widens) = (term.family()?, Family::of(to)?, widens(&term.data_type, to));
        if from == into && widens && from != Family::Float && term.form != Form::Opaque {
            return Some(Term { data_type: to.clone(), ..term });
        }
        let sql = self.exact(&term)?;
        let sql = match (from, &term.data_type, into, to) {
            // The engine divides the digits, as a float, by a power of ten. For many digits that rounds twice.
            (_, Decimal128(precision, scale), _, Float64) if *precision > FLOAT_DIGITS => {
                let power = format!("1{}.", "0".repeat(usize::try_from(*scale).ok().filter(|scale| *scale <= 22)?));
                format!(
                    "({} / {})",
                    self.dialect.cast(&format!("({sql} * {power})"), to)?,
                    self.dialect.cast(&power, to)?
                )
            }
            (Family::Integer | Family::Decimal | Family::Float, _, _, Float64)
            | (Family::Date, _, Family::Timestamp { zoned: false }, _)
            | (Family::Timestamp { zoned: false }, _, Family::Date, _) => self.dialect.cast(&sql, to)?,
            (Family::Timestamp { zoned: true }, stamp, Family::Date, _) if is_in_utc(stamp) => {
                self.dialect.cast(&self.dialect.printable(&sql, stamp), to)?
            }
            (Family::Integer, _, Family::Integer, _) | (Family::Integer | Family::Decimal, _, Family::Decimal, _)
                if widens || self.dialect.is_strict() =>
            {
                self.dialect.cast(&sql, to)?
            }
            _ => return None,
        };
        let origin = if term.is_constant() { Origin::Placeholder } else { Origin::Row };
        Some(Term { origin, ..Term::of(sql, to.clone(), &[&term]) })
    }
}

/// Whether the cast changes no value. Where it only lacks room at the top of the widest type, the database's exact
/// answer stands for the engine's error.
pub fn widens(from: &DataType, to: &DataType) -> bool {
    use DataType::*;
    let digits = |integer: &DataType| integer.primitive_width().map_or(0, |bytes| (bytes as i16 * 5 + 1) / 2);
    match (from, to) {
        _ if from == to => true,
        (Utf8 | LargeUtf8 | Utf8View, Utf8 | LargeUtf8 | Utf8View) => true,
        (Decimal128(p1, s1), Decimal128(p2, s2)) => {
            s2 >= s1 && (*p2 == 38 || i16::from(*p2) - i16::from(*s2) >= i16::from(*p1) - i16::from(*s1))
        }
        (Timestamp(from, a), Timestamp(to, b)) => a.is_some() == b.is_some() && to >= from.min(&TimeUnit::Microsecond),
        (_, Decimal128(precision, scale @ 0..)) if from.is_integer() => {
            i16::from(*precision) - i16::from(*scale) >= digits(from)
        }
        _ if from.is_integer() && to.is_integer() => {
            (to.is_signed_integer() || from.is_unsigned_integer()) && to.primitive_width() > from.primitive_width()
        }
        _ => false,
    }
}
