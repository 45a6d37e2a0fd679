//! `->` and `->>`, which reach into a value whether it was inferred as a struct or a list, or left as JSON text.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, StringViewArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::arrow::json::writer::{EncoderOptions, make_encoder};
use datafusion::common::{DFSchema, Result};
use datafusion::functions::core::expr_ext::FieldAccessor;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{
    ColumnarValue, ExprSchemable, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use datafusion::sql::sqlparser::ast::BinaryOperator;

use super::raw;

/// Plans `value -> key`, the member or item, and `value ->> key`, the same as text. One that is not there is NULL.
#[derive(Debug)]
pub struct JsonOperators;

impl ExprPlanner for JsonOperators {
    fn plan_binary_op(&self, expr: RawBinaryExpr, schema: &DFSchema) -> Result<PlannerResult<RawBinaryExpr>> {
        let as_text = match expr.op {
            BinaryOperator::Arrow => false,
            BinaryOperator::LongArrow => true,
            _ => return Ok(PlannerResult::Original(expr)),
        };
        if let DataType::Struct(fields) = expr.left.get_type(schema)?
            && let Some(key) = expr.right.as_literal().and_then(|key| key.try_as_str().flatten())
            && fields.find(key).is_some_and(|(_, field)| !as_text || *field.data_type() == DataType::Utf8View)
        {
            return Ok(PlannerResult::Planned(expr.left.field(key)));
        }
        let member = Member { as_text, signature: Signature::any(2, Volatility::Immutable) };
        Ok(PlannerResult::Planned(ScalarUDF::from(member).call(vec![expr.left, expr.right])))
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Member {
    as_text: bool,
    signature: Signature,
}

impl ScalarUDFImpl for Member {
    fn name(&self) -> &str {
        if self.as_text { "json_text" } else { "json_member" }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Utf8View)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let arguments = ColumnarValue::values_to_arrays(&call.args)?;
        let (values, keys) = (json(&arguments[0])?, cast(&arguments[1], &DataType::Utf8View)?);
        let members = values.iter().zip(keys.as_string_view()).map(|(value, key)| {
            let member = raw::child(value?, key?).and_then(raw::present)?;
            if self.as_text { raw::content(member) } else { Some(member.into()) }
        });
        Ok(ColumnarValue::Array(Arc::new(members.collect::<StringViewArray>())))
    }
}

fn json(values: &ArrayRef) -> Result<StringViewArray> {
    if !values.data_type().is_nested() {
        return Ok(cast(values, &DataType::Utf8View)?.as_string_view().clone());
    }
    let (field, options) = (Arc::new(Field::new("", values.data_type().clone(), true)), EncoderOptions::default());
    let mut encoder = make_encoder(&field, values, &options)?;
    let encode = |row| {
        let mut text = (!encoder.is_null(row)).then(Vec::new)?;
        encoder.encode(row, &mut text);
        String::from_utf8(text).ok()
    };
    Ok((0..values.len()).map(encode).collect())
}
