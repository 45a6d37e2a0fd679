//! Operators whose type or name DataFusion would get wrong or not find, which must be settled while it plans.

use datafusion::arrow::datatypes::{DataType, Field, TimeUnit};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Column, DFSchema, Result, ScalarValue, TableReference, not_impl_err};
use datafusion::functions::core::expr_fn::get_field;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawAggregateExpr, RawBinaryExpr, RawWindowExpr};
use datafusion::logical_expr::{Expr, ExprSchemable, cast};
use datafusion::sql::sqlparser::ast::BinaryOperator::{Divide, Minus, Modulo, Multiply, Plus};
use itertools::Itertools;

use super::coerce::read_number;
use super::functions::repeat_interval;

#[derive(Debug)]
pub struct Operators;

impl ExprPlanner for Operators {
    fn plan_binary_op(&self, mut expr: RawBinaryExpr, schema: &DFSchema) -> Result<PlannerResult<RawBinaryExpr>> {
        if !matches!(expr.op, Plus | Minus | Multiply | Divide | Modulo) {
            return Ok(PlannerResult::Original(expr));
        }
        // A parameter from a command line is text.
        read_number(&mut expr.left);
        read_number(&mut expr.right);
        let (other, data_type, interval) = match (expr.left.get_type(schema), expr.right.get_type(schema)) {
            (Ok(DataType::Interval(_)), Ok(other)) => (&mut expr.right, other, &expr.left),
            (Ok(other), Ok(DataType::Interval(_))) => (&mut expr.left, other, &expr.right),
            _ => return Ok(PlannerResult::Original(expr)),
        };
        if expr.op == Multiply && data_type.is_integer() {
            return Ok(PlannerResult::Planned(repeat_interval().call(vec![interval.clone(), other.clone()])));
        }
        // A date stays a date, which sources compare best, only if the interval is known to hold no time of day.
        let is_days = match interval.as_literal() {
            Some(ScalarValue::IntervalMonthDayNano(Some(span))) => span.nanoseconds == 0,
            _ => false,
        };
        if data_type == DataType::Date32 && !is_days {
            *other = cast(std::mem::take(other), DataType::Timestamp(TimeUnit::Microsecond, None));
        }
        Ok(PlannerResult::Original(expr))
    }

    /// The names have been lowered, so `user.firstName` must find its field in any case.
    fn plan_compound_identifier(
        &self,
        field: &Field,
        table: Option<&TableReference>,
        names: &[String],
    ) -> Result<PlannerResult<Vec<Expr>>> {
        let (mut expr, mut data_type) = (Expr::Column(Column::from((table, field))), field.data_type());
        for name in names {
            let DataType::Struct(fields) = data_type else { return Ok(PlannerResult::Original(vec![])) };
            let alike = fields.iter().filter(|field| field.name().eq_ignore_ascii_case(name)).exactly_one();
            let Ok(field) = alike else { return Ok(PlannerResult::Original(vec![])) };
            (expr, data_type) = (get_field(expr, field.name()), field.data_type());
        }
        Ok(PlannerResult::Planned(expr))
    }

    fn plan_aggregate(&self, mut call: RawAggregateExpr) -> Result<PlannerResult<RawAggregateExpr>> {
        // In SQL it would aggregate the rows of the outer query, and here those of the subquery.
        let inputs = || call.args.iter().chain(call.filter.as_deref());
        if inputs().any(Expr::contains_outer) && !inputs().any(Expr::any_column_refs) {
            return not_impl_err!("an aggregate, in a subquery, of nothing but the outer query's columns");
        }
        call.args.iter_mut().try_for_each(show_casts)?;
        Ok(PlannerResult::Original(call))
    }

    fn plan_window(&self, mut call: RawWindowExpr) -> Result<PlannerResult<RawWindowExpr>> {
        call.args.iter_mut().try_for_each(show_casts)?;
        Ok(PlannerResult::Original(call))
    }
}

/// DataFusion leaves casts out of names, so `sum(x)` and `sum(x::double)` would be one column. The alias goes again
/// when types are coerced.
fn show_casts(argument: &mut Expr) -> Result<()> {
    if argument.exists(|expr| Ok(matches!(expr, Expr::Cast(_) | Expr::TryCast(_))))? {
        let name = argument.to_string();
        *argument = std::mem::take(argument).alias(name);
    }
    Ok(())
}
