//! Comparisons, written so that the database can use its indexes and still find what the engine would.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, Operator};
use itertools::Itertools;

use super::literal::{Family, microseconds};
use super::{Form, Scope, Term, Writer};

impl Writer<'_> {
    pub(super) fn compare(&self, left: &Expr, operator: Operator, right: &Expr, scope: Scope) -> Option<Term> {
        let (left, right) = match (left, right) {
            (Expr::Literal(..), Expr::Literal(..)) => (self.term(left, scope)?, self.term(right, scope)?),
            (Expr::Literal(..), _) => return self.compare(right, operator.swap()?, left, scope),
            (_, Expr::Literal(value, _)) if matches!(operator, Operator::Eq | Operator::NotEq) => {
                let constant = self.literal(value)?;
                (self.tested(left, std::slice::from_ref(&constant), scope)?, constant)
            }
            (_, Expr::Literal(value, _)) => (self.term(left, scope)?, self.literal(&bound(value, operator))?),
            _ => (self.term(left, scope)?, self.term(right, scope)?),
        };
        (left.family()? == right.family()?).then_some(())?;
        let sql = match operator {
            Operator::Eq => self.equal(&left, &[&right])?,
            Operator::NotEq => format!("(NOT {})", self.equal(&left, &[&right])?),
            Operator::IsNotDistinctFrom => self.dialect.same(&self.exact(&left)?, &self.value(&right)?),
            Operator::IsDistinctFrom => {
                format!("(NOT {})", self.dialect.same(&self.exact(&left)?, &self.value(&right)?))
            }
            _ => format!("({} {operator} {})", self.exact(&left)?, self.value(&right)?),
        };
        Some(Term::of(sql, DataType::Boolean, &[&left, &right]))
    }

    /// Whether `term` equals one of `others`.
    pub(super) fn equal(&self, term: &Term, others: &[&Term]) -> Option<String> {
        let family = term.family()?;
        (!others.is_empty() && others.iter().all(|other| other.family() == Some(family))).then_some(())?;
        let test = |sql: &str, others: Vec<String>| match &others[..] {
            [other] => format!("({sql} = {other})"),
            _ => format!("({sql} IN ({}))", others.join(", ")),
        };
        let as_they_are = others.iter().all(|other| match other.text() {
            Some(text) => term.form.admits(text),
            None => term.form.pairs_with(&other.form),
        });
        self.narrowed(
            term,
            as_they_are.then(|| test(&term.sql, others.iter().map(|other| other.sql.clone()).collect_vec())),
            || Some(test(&self.exact(term)?, others.iter().map(|other| self.value(other)).collect::<Option<_>>()?)),
        )
    }

    /// `indexed` is a test of `term` as it is, which an index can serve, but which may find too much.
    fn narrowed(&self, term: &Term, indexed: Option<String>, exact: impl Fn() -> Option<String>) -> Option<String> {
        match indexed {
            Some(indexed) if matches!(term.form, Form::Folded { .. }) => Some(format!("({indexed} AND {})", exact()?)),
            Some(indexed) => Some(indexed),
            None => exact(),
        }
    }

    /// `pattern` has the wildcards `%` and `_`, and the escape `\`.
    pub(super) fn like(&self, term: &Term, pattern: &str) -> Option<Term> {
        (term.family()? == Family::Text && !pattern.contains('\0')).then_some(())?;
        // The engine takes an escape at the very end for itself.
        let dangling = pattern.chars().rev().take_while(|char| *char == '\\').count() % 2 == 1;
        let pattern = if dangling { format!("{pattern}\\") } else { pattern.to_owned() };
        let sql = if matches!(term.form, Form::Collated(_)) { term.sql.clone() } else { self.exact(term)? };
        Some(Term::of(self.dialect.like(&sql, &pattern)?, DataType::Boolean, &[term]))
    }
}

/// Databases count microseconds. A finer bound, such as `now()`, is moved to one that parts their values alike.
fn bound(value: &ScalarValue, operator: Operator) -> ScalarValue {
    let (Some((floor, 1..)), DataType::Timestamp(_, zone)) = (microseconds(value), value.data_type()) else {
        return value.clone();
    };
    match operator {
        Operator::Gt | Operator::LtEq => ScalarValue::TimestampMicrosecond(Some(floor), zone),
        Operator::GtEq | Operator::Lt => ScalarValue::TimestampMicrosecond(Some(floor + 1), zone),
        _ => value.clone(),
    }
}
