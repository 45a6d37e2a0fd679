//! The functions that tukwila adds to DataFusion's.

use std::sync::Arc;

use datafusion::arrow::array::{Array, AsArray, NullArray};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, exec_err};
use datafusion::logical_expr::{ColumnarValue, ScalarUDF, Volatility, create_udf};

pub fn functions() -> [ScalarUDF; 2] {
    // Volatile, so that it is neither folded nor moved out from under the CASE that guards it.
    [
        create_udf("error", vec![DataType::Utf8], DataType::Null, Volatility::Volatile, Arc::new(error)),
        super::zone::convert(),
    ]
}

/// Fails the query with the first message that is not NULL.
fn error(arguments: &[ColumnarValue]) -> Result<ColumnarValue> {
    let messages = arguments[0].to_array(1)?;
    match messages.as_string::<i32>().iter().flatten().next() {
        Some(message) => exec_err!("{message}"),
        None => Ok(ColumnarValue::Array(Arc::new(NullArray::new(messages.len())))),
    }
}
