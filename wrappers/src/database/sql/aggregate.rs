//! Grouping and aggregate functions.

use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::expr::{AggregateFunction, AggregateFunctionParams};
use tukwila_algebra::{Col, Rel};

use super::literal::Family;
use super::select::{Select, Stage, name};
use super::{Form, Scope, Term, Writer};

impl Writer<'_> {
    pub(super) fn aggregate(&self, input: &Rel, groups: &[(Col, Expr)], aggregates: &[(Col, Expr)]) -> Option<Select> {
        let mut select = self.rows(input)?;
        let mut columns = vec![];
        for (column, expr) in groups {
            let term = self.groupable(self.term(expr, &select.columns)?)?;
            // A bare literal there would name a column, or be refused.
            let constant = || format!("(SELECT {})", term.sql);
            select.groups.push(if term.is_constant() { constant() } else { term.sql.clone() });
            columns.push(name(column, term));
        }
        for (column, expr) in aggregates {
            columns.push(name(column, self.aggregate_function(expr, column.data_type(), &select.columns)?));
        }
        (select.columns, select.stage) = (columns, Stage::Grouped);
        (!select.columns.is_empty()).then_some(select)
    }

    fn aggregate_function(&self, expr: &Expr, result: &DataType, scope: Scope) -> Option<Term> {
        let (function, AggregateFunctionParams { args, distinct, filter, order_by, .. }) = match expr {
            Expr::Alias(alias) => return self.aggregate_function(&alias.expr, result, scope),
            Expr::AggregateFunction(AggregateFunction { func, params }) => (func.name(), params),
            _ => return None,
        };
        let ([argument], []) = (&args[..], &order_by[..]) else { return None };
        let argument = self.term(argument, scope)?;
        let filter = match filter {
            Some(filter) => Some(self.exact(&self.term(filter, scope)?)?),
            None => None,
        };
        let call = |function: &str, sql: &str| {
            let distinct = if *distinct { "DISTINCT " } else { "" };
            match &filter {
                Some(filter) => format!("{function}({distinct}CASE WHEN {filter} THEN {sql} END)"),
                None => format!("{function}({distinct}{sql})"),
            }
        };
        let sql = match (function, argument.family(), result) {
            ("count", ..) => {
                let counted = match argument.form {
                    _ if *distinct => self.groupable(argument)?.sql,
                    _ if !argument.nullable => if filter.is_some() { "1" } else { "*" }.to_owned(),
                    Form::Printed => self.exact(&argument)?,
                    _ => argument.sql,
                };
                return Some(Term::of(call("count", &counted), result.clone(), &[]));
            }
            ("min" | "max", Some(family), _) if family != Family::Boolean => call(function, &self.exact(&argument)?),
            // A sum of `real` values would be a `real` too.
            (_, _, DataType::Float64) if argument.data_type != DataType::Float64 => return None,
            ("sum", Some(Family::Integer | Family::Decimal | Family::Float), _) => call("sum", &self.exact(&argument)?),
            ("avg", Some(Family::Float | Family::Decimal), _) => {
                let sql = self.exact(&argument)?;
                let (sum, count) = (call("sum", &sql), call("count", &sql));
                match result {
                    DataType::Decimal128(_, scale) => self.divide_decimals(&sum, &count, *scale)?,
                    _ => format!("({sum} / {count})"),
                }
            }
            _ => return None,
        };
        Some(Term::nullable(sql, result.clone()))
    }
}
