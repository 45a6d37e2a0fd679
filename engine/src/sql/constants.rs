//! The constants that a query equates with columns, found before any table is described.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, Value, visit_expressions};

use super::Select;

impl Select {
    /// The column's name and the value of each `column = constant` and `column IN (constant, …)`.
    pub fn constants(&self) -> Vec<(String, String)> {
        let mut constants = vec![];
        _ = visit_expressions(&self.query, |expr| {
            constants.extend(match expr {
                Expr::BinaryOp { left, op: BinaryOperator::Eq, right } => {
                    pair(left, right).or_else(|| pair(right, left))
                }
                Expr::InList { expr, list, negated: false } => list.first().and_then(|first| pair(expr, first)),
                _ => None,
            });
            ControlFlow::<()>::Continue(())
        });
        constants
    }
}

fn pair(column: &Expr, constant: &Expr) -> Option<(String, String)> {
    let name = match column {
        Expr::Identifier(name) => name,
        Expr::CompoundIdentifier(parts) => parts.last()?,
        _ => return None,
    };
    let Expr::Value(constant) = constant else { return None };
    let (Value::SingleQuotedString(value) | Value::Number(value, _)) = &constant.value else { return None };
    Some((name.value.clone(), value.clone()))
}
