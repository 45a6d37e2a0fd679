//! The functions that tukwila adds to DataFusion's.

use std::sync::Arc;

use datafusion::arrow::array::{Array, AsArray, NullArray};
use datafusion::arrow::compute::try_binary;
use datafusion::arrow::datatypes::{DataType, Int64Type, IntervalMonthDayNano, IntervalMonthDayNanoType, IntervalUnit};
use datafusion::arrow::error::ArrowError;
use datafusion::common::{Result, exec_err};
use datafusion::logical_expr::{ColumnarValue, ScalarUDF, Volatility, create_udf};

pub fn functions() -> impl Iterator<Item = ScalarUDF> {
    [error(), super::zone::convert()].into_iter().chain(super::patterns::functions())
}

/// Volatile, so that it is neither folded nor moved out from under the CASE that guards it.
pub(super) fn error() -> ScalarUDF {
    create_udf("error", vec![DataType::Utf8], DataType::Null, Volatility::Volatile, Arc::new(fail))
}

/// Fails the query with the first message that is not NULL.
fn fail(arguments: &[ColumnarValue]) -> Result<ColumnarValue> {
    let messages = arguments[0].to_array(1)?;
    match messages.as_string::<i32>().iter().flatten().next() {
        Some(message) => exec_err!("{message}"),
        None => Ok(ColumnarValue::Array(Arc::new(NullArray::new(messages.len())))),
    }
}

/// An interval times an integer.
pub(super) fn repeat_interval() -> ScalarUDF {
    const INTERVAL: DataType = DataType::Interval(IntervalUnit::MonthDayNano);
    let times = |span: IntervalMonthDayNano, n: i64| {
        let small = |part: i32| i64::from(part).checked_mul(n)?.try_into().ok();
        Some(IntervalMonthDayNano::new(small(span.months)?, small(span.days)?, span.nanoseconds.checked_mul(n)?))
    };
    let repeat = move |arguments: &[ColumnarValue]| {
        let arrays = ColumnarValue::values_to_arrays(arguments)?;
        let (spans, counts) =
            (arrays[0].as_primitive::<IntervalMonthDayNanoType>(), arrays[1].as_primitive::<Int64Type>());
        let checked =
            |span, n| times(span, n).ok_or_else(|| ArrowError::ArithmeticOverflow("the interval is too long".into()));
        Ok(ColumnarValue::Array(Arc::new(try_binary::<_, _, _, IntervalMonthDayNanoType>(spans, counts, checked)?)))
    };
    create_udf("repeat_interval", vec![INTERVAL, DataType::Int64], INTERVAL, Volatility::Immutable, Arc::new(repeat))
}
