//! A query's filters as far as they can be read before its tables are described. They are good for guesses only: names
//! are not resolved, and types are those of the literals.

use std::ops::ControlFlow;

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, Operator, binary_expr, ident, lit};
use datafusion::sql::sqlparser::ast::{self, BinaryOperator, UnaryOperator, Value, Visit, Visitor};

use super::Select;
use super::syntax::folded;

impl Select {
    /// Each WHERE. A part of it that is not a comparison of a constant with a column that `counts` is taken as true.
    pub fn sketches(&self, counts: &dyn Fn(&str) -> bool) -> Vec<Expr> {
        let mut sketcher = Sketcher { values: &self.values, counts, sketches: vec![] };
        let ControlFlow::Continue(()) = self.query.visit(&mut sketcher);
        sketcher.sketches
    }
}

struct Sketcher<'s> {
    values: &'s [ScalarValue],
    counts: &'s dyn Fn(&str) -> bool,
    sketches: Vec<Expr>,
}

impl Visitor for Sketcher<'_> {
    type Break = !;

    fn pre_visit_select(&mut self, select: &ast::Select) -> ControlFlow<Self::Break> {
        self.sketches.extend(select.selection.as_ref().and_then(|filter| self.sketch(filter)));
        ControlFlow::Continue(())
    }
}

impl Sketcher<'_> {
    fn sketch(&self, expr: &ast::Expr) -> Option<Expr> {
        use ast::Expr::*;
        let condition = |expr| self.sketch(expr).unwrap_or_else(|| lit(true));
        let column = |name: &ast::Ident| Some(folded(name)).filter(|name| (self.counts)(name)).map(ident);
        match expr {
            Identifier(name) => column(name),
            CompoundIdentifier(parts) => column(parts.last()?),
            Nested(inner) | Cast { expr: inner, .. } => self.sketch(inner),
            Value(value) => self.constant(&value.value, ""),
            TypedString(typed) => self.constant(&typed.value.value, ""),
            UnaryOp { op: UnaryOperator::Minus, expr } => {
                if let Value(value) = &**expr {
                    self.constant(&value.value, "-")
                } else {
                    None
                }
            }
            Between { expr, negated: false, low, high } => {
                Some(self.sketch(expr)?.gt_eq(self.sketch(low)?).and(self.sketch(expr)?.lt_eq(self.sketch(high)?)))
            }
            InList { expr, list, negated: false } => Some(
                self.sketch(expr)?.in_list(list.iter().map(|item| self.sketch(item)).collect::<Option<_>>()?, false),
            ),
            BinaryOp { left, op: BinaryOperator::And, right } => Some(condition(left).and(condition(right))),
            BinaryOp { left, op, right } => Some(binary_expr(self.sketch(left)?, operator(op)?, self.sketch(right)?)),
            _ => None,
        }
    }

    /// All numbers get one type, also those in quotes, as parameters from a command line are.
    fn constant(&self, value: &Value, sign: &str) -> Option<Expr> {
        let text = match value {
            Value::Placeholder(name) => self.values.get(name[1..].parse::<usize>().ok()?.checked_sub(1)?)?.to_string(),
            Value::SingleQuotedString(text) => text.clone(),
            other => other.to_string(),
        };
        let number = format!("{sign}{text}")
            .parse::<f64>()
            .map(|number| ScalarValue::Decimal128(Some((number * 1e9) as i128), 38, 9));
        Some(number.map_or_else(|_| lit(text), lit))
    }
}

fn operator(operator: &BinaryOperator) -> Option<Operator> {
    Some(match operator {
        BinaryOperator::Eq => Operator::Eq,
        BinaryOperator::NotEq => Operator::NotEq,
        BinaryOperator::Lt => Operator::Lt,
        BinaryOperator::LtEq => Operator::LtEq,
        BinaryOperator::Gt => Operator::Gt,
        BinaryOperator::GtEq => Operator::GtEq,
        BinaryOperator::Or => Operator::Or,
        _ => return None,
    })
}
