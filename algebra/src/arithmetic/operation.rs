//! One checked operator, as a function that DataFusion can call.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Datum, Decimal128Array};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::kernels::numeric;
use datafusion::arrow::datatypes::{DataType, Decimal128Type, Field, FieldRef};
use datafusion::common::{DFSchema, Result, ScalarValue, internal_err};
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Expr, ExprSchemable, Operator, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature, Volatility,
};
use datafusion::physical_expr_common::datum::apply;

use super::within_precision;

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Operation {
    /// With one operand, `Minus` negates.
    operator: Operator,
    result: DataType,
    signature: Signature,
}

impl Operation {
    /// The operation at the top of `expr`, if DataFusion would let it overflow.
    pub fn of(expr: &Expr, schema: &DFSchema) -> Result<Option<Self>> {
        use Operator::{Divide, Minus, Multiply, Plus};
        let (operator, operand) = match expr {
            Expr::BinaryExpr(BinaryExpr { op: op @ (Plus | Minus | Multiply | Divide), right, .. }) => (*op, right),
            Expr::Negative(operand) => (Minus, operand),
            _ => return Ok(None),
        };
        // The difference of two dates is an integer too, but its operands are not.
        let operand = operand.get_type(schema)?;
        let exposed = match expr {
            Expr::Negative(_) => operand.is_integer(),
            _ => operand.is_decimal() || operand.is_integer() && operator != Divide,
        };
        if !exposed {
            return Ok(None);
        }
        let (result, signature) = (expr.get_type(schema)?, Signature::variadic_any(Volatility::Immutable));
        Ok((result.is_integer() || result.is_decimal()).then_some(Self { operator, result, signature }))
    }

    pub fn instead_of(self, expr: Expr) -> Expr {
        match expr {
            Expr::BinaryExpr(BinaryExpr { left, right, .. }) => ScalarUDF::from(self).call(vec![*left, *right]),
            Expr::Negative(operand) => ScalarUDF::from(self).call(vec![*operand]),
            other => other,
        }
    }

    pub fn evaluate(&self, left: &ColumnarValue, right: &ColumnarValue) -> Result<ColumnarValue> {
        apply(left, right, |left, right| match self.operator {
            Operator::Plus => within_precision(numeric::add(left, right)?),
            Operator::Minus => within_precision(numeric::sub(left, right)?),
            Operator::Divide => within_precision(numeric::div(left, right)?),
            _ => self.small_product(left, right).map_or_else(|| within_precision(numeric::mul(left, right)?), Ok),
        })
    }

    /// Multiplies two columns of decimals whose digits fit in 64 bits, as those of prices and quantities do. That takes
    /// one instruction a row, and the product cannot reach 39 digits.
    fn small_product(&self, left: &dyn Datum, right: &dyn Datum) -> Option<ArrayRef> {
        let ((left, false), (right, false)) = (left.get(), right.get()) else { return None };
        let (left, right) = (left.as_primitive_opt::<Decimal128Type>()?, right.as_primitive_opt::<Decimal128Type>()?);
        if !matches!(self.result, DataType::Decimal128(_, scale) if left.scale().checked_add(right.scale()) == Some(scale))
        {
            return None;
        }
        let mut small = true;
        let products = left.values().iter().zip(right.values()).map(|(&left, &right)| {
            let (narrow_left, narrow_right) = (i128::from(left as i64), i128::from(right as i64));
            small &= (narrow_left == left) & (narrow_right == right);
            narrow_left * narrow_right
        });
        let products = Decimal128Array::new(products.collect(), NullBuffer::union(left.nulls(), right.nulls()));
        small.then(|| Arc::new(products.with_data_type(self.result.clone())) as ArrayRef)
    }
}

impl ScalarUDFImpl for Operation {
    fn name(&self) -> &str {
        match self.operator {
            Operator::Plus => "checked_add",
            Operator::Minus => "checked_subtract",
            Operator::Divide => "checked_divide",
            _ => "checked_multiply",
        }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.result.clone())
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        let nullable = args.arg_fields.iter().any(|field| field.is_nullable());
        Ok(Arc::new(Field::new(self.name(), self.result.clone(), nullable)))
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        match args.args.as_slice() {
            [left, right] => self.evaluate(left, right),
            [operand] => self.evaluate(&ScalarValue::new_zero(&self.result)?.into(), operand),
            _ => internal_err!("{} takes one or two operands", self.name()),
        }
    }
}
