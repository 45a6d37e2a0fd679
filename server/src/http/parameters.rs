//! The values of a statement's parameters, from JSON. A number keeps every digit that it was written with.

use std::collections::HashMap;

use datafusion::arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::type_coercion::binary::binary_numeric_coercion;
use serde_json::value::RawValue;
use tukwila_engine::session::Parameters;

use super::problem::{Problem, Result};
use crate::core::ErrorKind;

/// From an array, for `$1`, `$2` and so on, or from an object, for `$name`.
pub fn read(json: &RawValue) -> Result<Parameters> {
    let by_position = |values: Vec<_>| (1..).map(|number: usize| number.to_string()).zip(values).collect();
    let values: HashMap<String, &RawValue> = serde_json::from_str(json.get())
        .or_else(|_| serde_json::from_str(json.get()).map(by_position))
        .map_err(|_| Problem::new(ErrorKind::Invalid, "`params` must be an array or an object"))?;
    let parameter = |(name, json): (String, &RawValue)| match scalar(json.get()).or_else(|| list(json.get())) {
        Some(value) => Ok((name, value)),
        None => Err(Problem::new(ErrorKind::Invalid, format!("the parameter ${name} has no type in SQL"))
            .help("it can be null, a boolean, a number, a string, or an array of one of these")),
    };
    values.into_iter().map(parameter).collect()
}

fn scalar(json: &str) -> Option<ScalarValue> {
    match json.as_bytes().first()? {
        b'n' => Some(ScalarValue::Null),
        b't' | b'f' => Some((json == "true").into()),
        b'"' => serde_json::from_str::<String>(json).ok().map(Into::into),
        b'[' | b'{' => None,
        _ if json.contains(['e', 'E']) => json.parse::<f64>().ok().filter(|float| float.is_finite()).map(Into::into),
        _ => json.parse::<i64>().ok().map(Into::into).or_else(|| decimal(json)),
    }
}

fn decimal(json: &str) -> Option<ScalarValue> {
    let (whole, fraction) = json.split_once('.').unwrap_or((json, ""));
    let digits = whole.trim_start_matches(['-', '0']).len() + fraction.len();
    let precision = u8::try_from(digits.max(1)).ok().filter(|digits| *digits <= DECIMAL128_MAX_PRECISION)?;
    Some(ScalarValue::Decimal128(Some([whole, fraction].concat().parse().ok()?), precision, fraction.len() as i8))
}

fn list(json: &str) -> Option<ScalarValue> {
    let items: Vec<&RawValue> = serde_json::from_str(json).ok()?;
    let items = items.iter().map(|item| scalar(item.get())).collect::<Option<Vec<_>>>()?;
    let mut types = items.iter().map(ScalarValue::data_type).filter(|of| !of.is_null());
    let first = types.next().unwrap_or(DataType::Null);
    let common =
        types.try_fold(first, |all, of| if all == of { Some(all) } else { binary_numeric_coercion(&all, &of) })?;
    let items = items.iter().map(|item| item.cast_to(&common).ok()).collect::<Option<Vec<_>>>()?;
    Some(ScalarValue::List(ScalarValue::new_list_nullable(&items, &common)))
}
