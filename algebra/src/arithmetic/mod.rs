//! Arithmetic that is exact or an error.
//!
//! DataFusion wraps integers and sums around, and lets a decimal outgrow its precision, which then prints without its
//! last digit. Plans keep the plain operators, which the optimizer and the sources understand, and get checked ones
//! just before they run.

mod constants;
mod operation;
mod sum;

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::datatypes::{DataType, Decimal32Type, Decimal64Type, Decimal128Type, Decimal256Type};
use datafusion::arrow::error::ArrowError;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{AggregateUDF, Expr, LogicalPlan, WindowFunctionDefinition};

pub use constants::CheckConstants;
use operation::Operation;

/// `plan` with checked arithmetic and sums, for DataFusion's physical planner.
pub fn checked(plan: LogicalPlan) -> Result<LogicalPlan> {
    let checked = plan.transform_up_with_subqueries(|node| {
        let (schema, names) = (input_schema(&node)?, NamePreserver::new(&node));
        let keeping_name = |expr: Expr| {
            let name = names.save(&expr);
            Ok(check(expr, &schema)?.update_data(|expr| name.restore(expr)))
        };
        node.map_expressions(|expr| match expr {
            Expr::GroupingSet(_) => expr.map_children(keeping_name),
            _ => keeping_name(expr),
        })
    });
    Ok(checked?.data)
}

/// `function`, or the checked SUM if it is DataFusion's.
pub fn checked_aggregate(function: &Arc<AggregateUDF>) -> Arc<AggregateUDF> {
    let mut function = Arc::clone(function);
    sum::replace(&mut function);
    function
}

/// `expr`, whose types have been coerced, with checked arithmetic and sums.
pub(crate) fn check(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    expr.transform_up(|mut expr| {
        let function = match &mut expr {
            Expr::AggregateFunction(aggregate) => Some(&mut aggregate.func),
            Expr::WindowFunction(window) => match &mut window.fun {
                WindowFunctionDefinition::AggregateUDF(function) => Some(function),
                WindowFunctionDefinition::WindowUDF(_) => None,
            },
            _ => None,
        };
        if function.is_some_and(sum::replace) {
            return Ok(Transformed::yes(expr));
        }
        Ok(match Operation::of(&expr, schema)? {
            Some(operation) => Transformed::yes(operation.instead_of(expr)),
            None => Transformed::no(expr),
        })
    })
}

/// The columns that the expressions of `node` can name.
fn input_schema(node: &LogicalPlan) -> Result<DFSchema> {
    match node {
        LogicalPlan::TableScan(scan) if !scan.filters.is_empty() => {
            DFSchema::try_from_qualified_schema(scan.table_name.clone(), &scan.source.schema())
        }
        _ => Ok(merge_schema(&node.inputs())),
    }
}

/// Fails if a decimal has more digits than its type.
fn within_precision(array: ArrayRef) -> Result<ArrayRef, ArrowError> {
    let valid = match *array.data_type() {
        DataType::Decimal32(digits, _) => array.as_primitive::<Decimal32Type>().validate_decimal_precision(digits),
        DataType::Decimal64(digits, _) => array.as_primitive::<Decimal64Type>().validate_decimal_precision(digits),
        DataType::Decimal128(digits, _) => array.as_primitive::<Decimal128Type>().validate_decimal_precision(digits),
        DataType::Decimal256(digits, _) => array.as_primitive::<Decimal256Type>().validate_decimal_precision(digits),
        _ => Ok(()),
    };
    match valid {
        Ok(()) => Ok(array),
        Err(_) => Err(ArrowError::ArithmeticOverflow(format!("a result does not fit in {}", array.data_type()))),
    }
}
