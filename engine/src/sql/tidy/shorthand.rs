//! Expressions that DataFusion knows by a longer form, or would get wrong.

use std::mem::take;

use datafusion::sql::sqlparser::ast::helpers::attached_token::AttachedToken;
use datafusion::sql::sqlparser::ast::*;
use datafusion::sql::sqlparser::parser::Parser;
use itertools::Itertools;
use tukwila_wrappers::parse;

use super::Reworded;
use crate::sql::dialect::Tukwila;
use crate::sql::syntax::{binary, call, folded, string, take_expr, text};

pub fn spell_out(expr: &mut Expr) -> Reworded {
    *expr = match expr {
        // DataFusion would take the pattern for a regular expression.
        Expr::SimilarTo { .. } => return Err("SIMILAR TO (use LIKE or ~)"),
        // An array written as text, as drivers send a list of strings, takes its type from the other side.
        Expr::AnyOp { left, compare_op: op @ BinaryOperator::Eq, right, .. }
        | Expr::AllOp { left, compare_op: op @ BinaryOperator::NotEq, right }
            if string(right).is_some() =>
        {
            let items = string(right).and_then(|array| parse::array(array.trim().as_bytes()));
            let item = |item: Option<Vec<u8>>| {
                item.map_or(Expr::value(Value::Null), |item| text(String::from_utf8_lossy(&item)))
            };
            let (list, negated) = (items.ok_or("an array that is not written as {a,b}")?, *op == BinaryOperator::NotEq);
            match list.into_iter().map(item).collect_vec() {
                list if list.is_empty() => Expr::value(Value::Boolean(negated)),
                list => Expr::InList { expr: take_expr(left).into(), list, negated },
            }
        }
        Expr::AtTimeZone { timestamp, time_zone } => call("timezone", [take_expr(time_zone), take_expr(timestamp)]),
        // As a decimal it would have a negative scale, which little else understands.
        Expr::Value(ValueWithSpan { value: Value::Number(digits, _), .. }) if digits.contains(['e', 'E']) => {
            let value = Value::SingleQuotedString(take(digits)).with_empty_span();
            Expr::TypedString(TypedString { data_type: DataType::Float8, value, uses_odbc_syntax: false })
        }
        Expr::Function(Function { name, args: FunctionArguments::List(list), filter: None, over: None, .. }) => {
            let [ObjectNamePart::Identifier(name)] = &name.0[..] else { return Ok(()) };
            let arguments = list.args.iter_mut().map(|argument| match argument {
                FunctionArg::Unnamed(FunctionArgExpr::Expr(argument)) => Some(argument),
                _ => None,
            });
            match (folded(name).as_str(), &mut arguments.collect::<Option<Vec<_>>>().unwrap_or_default()[..]) {
                (part @ ("year" | "quarter" | "month" | "day" | "hour" | "minute"), [time]) => {
                    call("date_part", [text(part), take_expr(time)])
                }
                ("strftime", [time, format]) => call("to_char", [take_expr(time), take_expr(format)]),
                ("to_char", [_, format]) if string(format).is_some_and(|format| !format.contains('%')) => {
                    return Err("to_char with PostgreSQL's patterns (write them as for strftime, such as '%Y-%m')");
                }
                ("if", [condition, then, otherwise]) => Expr::Case {
                    conditions: vec![CaseWhen { condition: take_expr(condition), result: take_expr(then) }],
                    else_result: Some(take_expr(otherwise).into()),
                    operand: None,
                    case_token: AttachedToken::empty(),
                    end_token: AttachedToken::empty(),
                },
                _ => return Ok(()),
            }
        }
        _ => return Ok(()),
    };
    Ok(())
}

/// Makes `(a, b) IN (query)` an EXISTS, in those parts of a condition where NULL and false have the same effect.
pub fn spell_out_row_tests(condition: &mut Expr) {
    let mut parts = vec![condition];
    while let Some(part) = parts.pop() {
        match part {
            Expr::BinaryOp { left, op: BinaryOperator::And | BinaryOperator::Or, right } => {
                parts.extend([&mut **left, &mut **right])
            }
            Expr::Nested(inner) => parts.push(inner),
            _ => row_test(part).into_iter().for_each(|exists| *part = exists),
        }
    }
}

fn row_test(test: &mut Expr) -> Option<Expr> {
    let Expr::InSubquery { expr, subquery: rows, negated: false } = test else { return None };
    let Expr::Tuple(values) = &mut **expr else { return None };
    let names = (0..values.len()).map(|n| format!("__in_{n}")).collect_vec();
    let sql = format!("select 1 from (select 1) as __in({})", names.join(", "));
    let mut subquery = Parser::new(&Tukwila::for_text(&sql)).try_with_sql(&sql).ok()?.parse_query().ok()?;
    let SetExpr::Select(select) = &mut *subquery.body else { return None };
    let TableFactor::Derived { subquery: placeholder, .. } = &mut select.from[0].relation else { return None };
    std::mem::swap(placeholder, rows);
    let equal = |(name, value)| binary(Expr::Identifier(Ident::new(name)), BinaryOperator::Eq, value);
    select.selection = names.into_iter().zip(take(values)).map(equal).reduce(|a, b| binary(a, BinaryOperator::And, b));
    Some(Expr::Exists { subquery, negated: false })
}
