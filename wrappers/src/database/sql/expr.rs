//! Expressions and scalar functions.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::expr::{InList, ScalarFunction};
use datafusion::logical_expr::{Between, BinaryExpr, Case, Expr, Like, Operator};
use itertools::Itertools;

use super::literal::{Family, is_in_utc, spell};
use super::{Form, LONGEST, Origin, Purpose, Scope, Term, Writer};

/// The parts of a date that are whole numbers. Weeks start on Monday, and the days of one count from Sunday.
const DATE_PARTS: [&str; 9] = ["year", "quarter", "month", "week", "day", "doy", "dow", "hour", "minute"];

impl Writer<'_> {
    pub(super) fn term(&self, expr: &Expr, scope: Scope) -> Option<Term> {
        self.deeper(|| self.node(expr, scope))
    }

    fn node(&self, expr: &Expr, scope: Scope) -> Option<Term> {
        let test = |operand: &Expr, test: &str| {
            let term = self.term(operand, scope)?;
            // A row value is NULL for the database also if all its fields are.
            let as_it_is = test.ends_with("NULL") && term.form != Form::Printed;
            let sql = if as_it_is { term.sql } else { self.exact(&term)? };
            Some(Term::of(format!("({sql} IS {test})"), DataType::Boolean, &[]))
        };
        match expr {
            Expr::Alias(alias) => self.term(&alias.expr, scope),
            Expr::Column(column) => scope.iter().find(|(name, _)| *name == column.name).map(|(_, term)| term.clone()),
            Expr::Literal(value, _) => self.literal(value),
            Expr::Placeholder(placeholder) if self.purpose != Purpose::Run => {
                let null = self.literal(&ScalarValue::try_from(placeholder.field.as_ref()?.data_type()).ok()?)?;
                Some(Term { sql: placeholder.id.clone(), origin: Origin::Placeholder, ..null })
            }
            Expr::BinaryExpr(BinaryExpr { op: op @ (Operator::And | Operator::Or), .. }) => {
                self.chain(expr, *op, scope)
            }
            Expr::BinaryExpr(binary) => self.binary(binary, scope),
            Expr::Not(operand) => self.not(true, self.term(operand, scope)?),
            Expr::Negative(operand) => {
                let term = self.term(operand, scope)?;
                let sql = self.dialect.operand(&self.exact(&term)?, &term.data_type)?;
                term.data_type
                    .is_numeric()
                    .then(|| Term::of(format!("({sql} * (-1))"), term.data_type.clone(), &[&term]))
            }
            Expr::IsNull(operand) | Expr::IsUnknown(operand) => test(operand, "NULL"),
            Expr::IsNotNull(operand) | Expr::IsNotUnknown(operand) => test(operand, "NOT NULL"),
            Expr::IsTrue(operand) => test(operand, "TRUE"),
            Expr::IsFalse(operand) => test(operand, "FALSE"),
            Expr::IsNotTrue(operand) => test(operand, "NOT TRUE"),
            Expr::IsNotFalse(operand) => test(operand, "NOT FALSE"),
            Expr::Between(Between { expr, negated, low, high }) => {
                let low = self.compare(expr, Operator::GtEq, low, scope)?;
                let high = self.compare(expr, Operator::LtEq, high, scope)?;
                self.not(
                    *negated,
                    Term::of(format!("({} AND {})", low.sql, high.sql), DataType::Boolean, &[&low, &high]),
                )
            }
            Expr::InList(InList { expr, list, negated }) => {
                let list = self.terms(list, scope)?;
                let sql = self.equal(&self.tested(expr, &list, scope)?, &list.iter().collect_vec())?;
                self.not(*negated, Term::nullable(sql, DataType::Boolean))
            }
            Expr::Like(like @ Like { negated, escape_char: None | Some('\\'), .. }) => {
                self.not(*negated, self.matches(like, scope)?)
            }
            Expr::Case(case) => self.case(case, scope),
            Expr::Cast(cast) => self.cast(self.term(&cast.expr, scope)?, cast.field.data_type()),
            Expr::ScalarFunction(ScalarFunction { func, args }) => {
                self.function(func.name(), &self.terms(args, scope)?)
            }
            _ => None,
        }
    }

    pub(super) fn literal(&self, value: &ScalarValue) -> Option<Term> {
        let data_type = value.data_type();
        let text = if value.is_null() { None } else { Some(spell(value)?) };
        let sql = match data_type {
            DataType::Null => "NULL".to_owned(),
            _ => Family::of(&data_type).and_then(|_| self.dialect.literal(&data_type, text.as_deref()))?,
        };
        Some(Term { nullable: text.is_none(), origin: Origin::Literal(value.clone()), ..Term::of(sql, data_type, &[]) })
    }

    fn terms(&self, exprs: &[Expr], scope: Scope) -> Option<Vec<Term>> {
        exprs.iter().map(|expr| self.term(expr, scope)).collect()
    }

    fn not(&self, negated: bool, term: Term) -> Option<Term> {
        Some(if negated {
            Term::of(format!("(NOT {})", self.exact(&term)?), DataType::Boolean, &[&term])
        } else {
            term
        })
    }

    /// A run of AND or of OR, which may be far longer than anything else is deep.
    fn chain(&self, expr: &Expr, operator: Operator, scope: Scope) -> Option<Term> {
        let (mut pending, mut operands) = (vec![expr], vec![]);
        while let Some(next) = pending.pop() {
            match next {
                Expr::BinaryExpr(BinaryExpr { left, op, right }) if *op == operator => pending.extend([&**right, left]),
                operand => operands.push(self.exact(&self.term(operand, scope)?)?),
            }
        }
        let sql = format!("({})", operands.join(&format!(" {operator} ")));
        (operands.len() < LONGEST).then(|| Term::nullable(sql, DataType::Boolean))
    }

    fn binary(&self, BinaryExpr { left, op, right }: &BinaryExpr, scope: Scope) -> Option<Term> {
        use Operator::*;
        if matches!(op, Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom) {
            return self.compare(left, *op, right, scope);
        }
        if let (Plus | Minus, Some(ScalarValue::IntervalMonthDayNano(Some(span)))) = (op, right.as_literal()) {
            return self.shift(&self.term(left, scope)?, *op, span);
        }
        let (left, right) = (self.term(left, scope)?, self.term(right, scope)?);
        let sql = match op {
            Plus | Minus | Multiply | Divide | Modulo => return self.arithmetic(&left, *op, &right),
            StringConcat if [left.family()?, right.family()?] == [Family::Text; 2] => {
                self.dialect.concat(&self.exact(&left)?, &self.value(&right)?)
            }
            _ => return None,
        };
        Some(Term::of(sql, left.data_type.clone(), &[&left, &right]))
    }

    fn case(&self, case: &Case, scope: Scope) -> Option<Term> {
        let mut sql = "CASE".to_owned();
        if let Some(subject) = &case.expr {
            sql += &format!(" {}", self.exact(&self.term(subject, scope)?)?);
        }
        let mut results = vec![];
        for (when, then) in &case.when_then_expr {
            let then = self.term(then, scope)?;
            sql += &format!(" WHEN {} THEN {}", self.value(&self.term(when, scope)?)?, self.value(&then)?);
            results.push(then);
        }
        if let Some(otherwise) = &case.else_expr {
            let otherwise = self.term(otherwise, scope)?;
            sql += &format!(" ELSE {}", self.value(&otherwise)?);
            results.push(otherwise);
        }
        Some(Term::nullable(format!("({sql} END)"), common_type(&results)?))
    }

    fn function(&self, name: &str, arguments: &[Term]) -> Option<Term> {
        let is_text = |term: &Term| term.family() == Some(Family::Text);
        let (sql, data_type) = match (name, arguments) {
            ("coalesce", [_, _, ..]) => {
                let values: Vec<_> = arguments.iter().map(|term| self.value(term)).collect::<Option<_>>()?;
                (format!("coalesce({})", values.join(", ")), common_type(arguments)?)
            }
            ("nullif", [value, other]) if value.family()? != Family::Float => {
                let sql =
                    format!("(CASE WHEN {} THEN NULL ELSE {} END)", self.equal(value, &[other])?, self.exact(value)?);
                return Some(Term::nullable(sql, value.data_type.clone()));
            }
            ("abs", [number]) if number.data_type.is_numeric() => {
                let operand = self.dialect.operand(&self.exact(number)?, &number.data_type)?;
                (format!("abs({operand})"), number.data_type.clone())
            }
            ("starts_with", [text, prefix]) => {
                let prefix = prefix.text()?.replace('\\', r"\\").replace('%', r"\%").replace('_', r"\_");
                return self.like(text, &format!("{prefix}%"));
            }
            ("character_length", [text]) if is_text(text) => (self.dialect.length(&self.exact(text)?), DataType::Int32),
            // Databases disagree on what lies before the first character.
            ("substr", [text, numbers @ ..]) if is_text(text) => {
                let positive =
                    |term: &Term| term.sql.parse::<i32>().ok().filter(|number| (1..1 << 30).contains(number));
                let numbers: Vec<_> = numbers.iter().map(positive).collect::<Option<_>>()?;
                (format!("substr({}, {})", self.exact(text)?, numbers.iter().join(", ")), DataType::Utf8View)
            }
            ("date_part" | "date_trunc", [part, moment]) => {
                let part =
                    DATE_PARTS.iter().find(|known| part.text().is_some_and(|part| part.eq_ignore_ascii_case(known)))?;
                let (sql, data_type) = (self.exact(moment)?, &moment.data_type);
                match (name, data_type) {
                    _ if !is_in_utc(data_type) => return None,
                    ("date_trunc", DataType::Timestamp(..)) => {
                        (self.dialect.date_trunc(part, &sql, data_type)?, data_type.clone())
                    }
                    ("date_part", DataType::Timestamp(..) | DataType::Date32) => {
                        (self.dialect.date_part(part, &sql, data_type)?, DataType::Int32)
                    }
                    _ => return None,
                }
            }
            _ => return None,
        };
        Some(Term::of(sql, data_type, &arguments.iter().collect_vec()))
    }
}

/// The type of a choice between terms, which must agree on it, but for untyped NULLs.
fn common_type(terms: &[Term]) -> Option<DataType> {
    let typed = || terms.iter().filter(|term| !term.data_type.is_null());
    typed().map(Term::family).all_equal_value().ok()??;
    typed().next().map(|term| term.data_type.clone())
}
