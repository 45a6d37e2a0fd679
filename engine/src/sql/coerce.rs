//! Converts between types as PostgreSQL does, in the places where DataFusion would give another value.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::execution::SessionState;
use datafusion::functions::math::round;
use datafusion::logical_expr::expr_rewriter::FunctionRewrite;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{BinaryExpr, Cast, Expr, ExprSchemable, LogicalPlan, Operator, TryCast, cast, lit};
use datafusion::optimizer::AnalyzerRule;
use datafusion::optimizer::analyzer::function_rewrite::ApplyFunctionRewrites;
use datafusion::sql::sqlparser::ast::BinaryOperator;

use super::zone::{convert, is_utc};

/// Changes no column's name or type.
pub fn coerce(plan: LogicalPlan, session: &SessionState) -> Result<LogicalPlan> {
    ApplyFunctionRewrites::new(vec![Arc::new(Conversions)]).analyze(plan, session.config_options())
}

#[derive(Debug)]
struct Conversions;

impl FunctionRewrite for Conversions {
    fn name(&self) -> &str {
        "conversions"
    }

    fn rewrite(&self, mut expr: Expr, schema: &DFSchema, config: &ConfigOptions) -> Result<Transformed<Expr>> {
        use Operator::*;
        let zone = config.execution.time_zone.as_deref().unwrap_or("UTC");
        let changed = match &mut expr {
            Expr::BinaryExpr(BinaryExpr {
                left,
                op: Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom,
                right,
            }) => unify(vec![left, right], schema, zone),
            Expr::Between(between) => unify(vec![&mut between.expr, &mut between.low, &mut between.high], schema, zone),
            Expr::InList(list) => unify(std::iter::once(&mut *list.expr).chain(&mut list.list).collect(), schema, zone),
            Expr::Cast(Cast { expr: input, field }) | Expr::TryCast(TryCast { expr: input, field }) => {
                prepare_cast(input, field.data_type(), schema, zone)
            }
            _ => false,
        };
        Ok(Transformed::new_transformed(expr, changed))
    }
}

/// Prepares values that are compared with each other. A value whose type is unclear is left for DataFusion to report.
fn unify(mut values: Vec<&mut Expr>, schema: &DFSchema, zone: &str) -> bool {
    let Ok(types) = values.iter().map(|value| value.get_type(schema)).collect::<Result<Vec<_>>>() else { return false };
    if types.iter().all(|data_type| *data_type == types[0]) {
        return false;
    }
    if types.iter().any(DataType::is_numeric) {
        // Cast to the column's type, '1.5' would be an error or be rounded.
        return values.iter_mut().fold(false, |changed, value| read_number(value) | changed);
    }
    let stamps = types.iter().filter_map(|data_type| match data_type {
        DataType::Timestamp(unit, tz) => Some((*unit.max(&TimeUnit::Microsecond), tz.clone())),
        _ => None,
    });
    let Some((unit, tz)) = stamps.reduce(|a, b| (a.0.max(b.0), a.1.or(b.1))) else { return false };
    let common = DataType::Timestamp(unit, tz);
    for (value, data_type) in values.into_iter().zip(&types) {
        if *data_type != common && (data_type.is_temporal() || data_type.is_string()) {
            prepare_cast(value, &common, schema, zone);
            *value = cast(std::mem::take(value), common.clone());
        }
    }
    true
}

/// Does the part of a cast that Arrow does differently: it cuts fractions off, and it drops a time zone as if it were UTC.
fn prepare_cast(input: &mut Expr, to: &DataType, schema: &DFSchema, zone: &str) -> bool {
    use DataType::*;
    let Ok(from) = input.get_type(schema) else { return false };
    let value = std::mem::take(input);
    let (value, changed) = match (&from, to) {
        (Decimal128(_, 1..) | Decimal256(_, 1..) | Float32 | Float64, _) if to.is_integer() => {
            (round().call(vec![value]), true)
        }
        (Timestamp(_, Some(_)), Timestamp(_, None)) | (Timestamp(_, None) | Date32, Timestamp(_, Some(_)))
            if !is_utc(zone) =>
        {
            (convert().call(vec![lit(zone), value]), true)
        }
        _ => (value, false),
    };
    *input = value;
    changed
}

/// Lets text that is a number, as a parameter from a command line is, take part in arithmetic.
#[derive(Debug)]
pub struct Literals;

impl ExprPlanner for Literals {
    fn plan_binary_op(&self, mut expr: RawBinaryExpr, _: &DFSchema) -> Result<PlannerResult<RawBinaryExpr>> {
        use BinaryOperator::*;
        if matches!(expr.op, Plus | Minus | Multiply | Divide | Modulo) {
            read_number(&mut expr.left);
            read_number(&mut expr.right);
        }
        Ok(PlannerResult::Original(expr))
    }
}

/// Makes a text literal into the number that it would be without its quotes.
fn read_number(expr: &mut Expr) -> bool {
    let Expr::Literal(ScalarValue::Utf8(Some(text)), _) = expr else { return false };
    let text = text.trim();
    let decimal = || {
        let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
        let digits = whole.trim_start_matches(['-', '+']).len() + fraction.len();
        let value =
            format!("{whole}{fraction}").parse().ok().filter(|_| digits <= 38 && !fraction.starts_with(['-', '+']))?;
        Some(ScalarValue::Decimal128(Some(value), digits as u8, fraction.len() as i8))
    };
    let number = text.parse::<i64>().ok().map(ScalarValue::from).or_else(decimal);
    number.map(|number| *expr = lit(number)).is_some()
}
