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
        let kernel = match self.operator {
            Operator::Plus => numeric::add,
            Operator::Minus => numeric::sub,
            Operator::Divide => numeric::div,
            _ => numeric::mul,
        };
        apply(left, right, |left, right| {
            self.small_decimals(left, right).map_or_else(|| within_precision(kernel(left, right)?), Ok)
        })
    }

    /// A shortcut for decimals whose digits fit in 64 bits, as those of prices and quantities do. Their sums and
    /// products take an instruction or two, and cannot reach 39 digits.
    fn small_decimals(&self, left: &dyn Datum, right: &dyn Datum) -> Option<ArrayRef> {
        let DataType::Decimal128(_, scale) = self.result else { return None };
        let (left, right) = (Operand::of(left)?, Operand::of(right)?);
        let unit =
            |of: &Operand| Some(i128::from(10i64.checked_pow(scale.checked_sub(of.values.scale())?.try_into().ok()?)?));
        let results = match self.operator {
            Operator::Multiply if left.values.scale().checked_add(right.values.scale()) == Some(scale) => {
                left.combine(&right, |left, right| left * right)
            }
            Operator::Plus | Operator::Minus => {
                let sign = if self.operator == Operator::Plus { 1 } else { -1 };
                let (left_unit, right_unit) = (unit(&left)?, sign * unit(&right)?);
                left.combine(&right, |left, right| left * left_unit + right * right_unit)
            }
            _ => None,
        };
        Some(Arc::new(results?.with_data_type(self.result.clone())))
    }
}

/// A column of decimals, or one that is not NULL for all rows.
struct Operand<'a> {
    values: &'a Decimal128Array,
    is_scalar: bool,
}

impl<'a> Operand<'a> {
    fn of(datum: &'a dyn Datum) -> Option<Self> {
        let (values, is_scalar) = datum.get();
        let values = values.as_primitive_opt::<Decimal128Type>()?;
        (!is_scalar || values.is_valid(0)).then_some(Self { values, is_scalar })
    }

    /// `None` if any value does not fit in 64 bits.
    fn combine(&self, other: &Self, operation: impl Fn(i128, i128) -> i128) -> Option<Decimal128Array> {
        let mut small = true;
        let mut narrowed = |left: i128, right: i128| {
            let (narrow_left, narrow_right) = (i128::from(left as i64), i128::from(right as i64));
            small &= (narrow_left == left) & (narrow_right == right);
            operation(narrow_left, narrow_right)
        };
        let (left, right) = (self.values.values(), other.values.values());
        let (results, nulls) = match (self.is_scalar, other.is_scalar) {
            (true, _) => (right.iter().map(|right| narrowed(left[0], *right)).collect(), other.values.nulls().cloned()),
            (_, true) => (left.iter().map(|left| narrowed(*left, right[0])).collect(), self.values.nulls().cloned()),
            _ => (
                left.iter().zip(right).map(|(left, right)| narrowed(*left, *right)).collect(),
                NullBuffer::union(self.values.nulls(), other.values.nulls()),
            ),
        };
        small.then(|| Decimal128Array::new(results, nulls))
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

    /// Plans keep their names by aliases, and spelling out the operands at each level of a long sum takes cubic time.
    fn schema_name(&self, _: &[Expr]) -> Result<String> {
        Ok(self.name().into())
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

#[cfg(test)]
mod tests {
    use datafusion::logical_expr::{binary_expr, lit};
    use itertools::iproduct;

    use super::*;

    #[test]
    fn the_shortcut_for_small_decimals_agrees_with_arrow() {
        let (least, greatest) = (i128::from(i64::MIN), i128::from(i64::MAX));
        let columns =
            [[Some(least), Some(greatest), None], [None, Some(-7), Some(least)], [Some(greatest + 1), None, Some(3)]];
        let operands = iproduct!(columns, [(20, 0), (22, 2), (38, 18), (38, 19)], [false, true]).map(
            |(values, (digits, scale), is_scalar)| {
                let array = Decimal128Array::from(values.to_vec()).with_precision_and_scale(digits, scale).unwrap();
                let first = ScalarValue::try_from_array(&array, 0).unwrap();
                (lit(first.clone()), if is_scalar { first.into() } else { ColumnarValue::Array(Arc::new(array)) })
            },
        );
        let operands: Vec<_> = operands.collect();
        let kernels = [
            (Operator::Plus, numeric::add as fn(&dyn Datum, &dyn Datum) -> _),
            (Operator::Minus, numeric::sub),
            (Operator::Multiply, numeric::mul),
        ];
        for ((left_type, left), (right_type, right), (operator, kernel)) in iproduct!(&operands, &operands, kernels) {
            let expr = binary_expr(left_type.clone(), operator, right_type.clone());
            let ours = Operation::of(&expr, &DFSchema::empty()).unwrap().unwrap().evaluate(left, right);
            let arrows = apply(left, right, |left, right| within_precision(kernel(left, right)?));
            let rows = |result: Result<ColumnarValue>| result.and_then(|values| values.into_array(3)).ok();
            assert_eq!(rows(ours), rows(arrows), "{left:?} {operator} {right:?}");
        }
    }
}
