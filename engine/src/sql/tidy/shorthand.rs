//! Expressions that DataFusion knows by a longer form, or would get wrong.

use std::mem::take;

use datafusion::sql::sqlparser::ast::helpers::attached_token::AttachedToken;
use datafusion::sql::sqlparser::ast::*;
use itertools::Itertools;
use tukwila_wrappers::parse;

use super::Reworded;
use crate::sql::patterns::strftime;
use crate::sql::snippet::Snippet;
use crate::sql::syntax::{binary, call, folded, is_named, string, take_expr, text};

/// PostgreSQL's or DuckDB's names for functions, and DataFusion's.
const SYNONYMS: [(&str, &str); 6] = [
    ("approx_count_distinct", "approx_distinct"),
    ("list", "array_agg"),
    ("ceiling", "ceil"),
    ("every", "bool_and"),
    ("sign", "signum"),
    ("variance", "var"),
];

pub fn spell_out(expr: &mut Expr) -> Reworded {
    if let Expr::Function(call) = expr
        && let Some((_, known)) = SYNONYMS.iter().find(|(name, _)| is_named(call, name))
    {
        call.name = Ident::new(*known).into();
    }
    if let Expr::Function(count) = expr
        && is_named(count, "count_if")
        && let FunctionArguments::List(list) = &mut count.args
        && let [FunctionArg::Unnamed(FunctionArgExpr::Expr(test))] = &mut list.args[..]
    {
        *test = Snippet { values: &[take_expr(test)], rows: None }.expr("case when __0 then true end");
        count.name = Ident::new("count").into();
    }
    // DataFusion would count all rows, also those in which an outer join has made `t` NULL.
    if let Expr::Function(Function { args: FunctionArguments::List(list), .. }) = expr
        && let [FunctionArg::Unnamed(FunctionArgExpr::QualifiedWildcard(_))] = list.args[..]
    {
        return Err("`table.*` as an argument (name one of its columns)");
    }
    *expr = match expr {
        // DataFusion would take the pattern for a regular expression.
        Expr::SimilarTo { negated, expr, pattern, escape_char } => {
            let escape = escape_char.take().map_or(text("\\"), Expr::Value);
            let op = if *negated { BinaryOperator::PGRegexNotMatch } else { BinaryOperator::PGRegexMatch };
            binary(take_expr(expr), op, call("similar_to_escape", [take_expr(pattern), escape]))
        }
        Expr::Like { pattern, escape_char, .. } | Expr::ILike { pattern, escape_char, .. } => {
            if let Some(escape) = escape_char.take() {
                **pattern = call("like_escape", [take_expr(pattern), Expr::Value(escape)]);
            }
            return Ok(());
        }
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
        Expr::AnyOp { left, compare_op: op @ BinaryOperator::Eq, right, .. }
        | Expr::AllOp { left, compare_op: op @ BinaryOperator::NotEq, right } => {
            let negated = *op == BinaryOperator::NotEq;
            match &mut **right {
                Expr::Subquery(subquery) => {
                    Expr::InSubquery { expr: take_expr(left).into(), subquery: subquery.clone(), negated }
                }
                Expr::Array(Array { elem, .. }) if !matches!(elem.first(), None | Some(Expr::Array(_))) => {
                    Expr::InList { expr: take_expr(left).into(), list: take(elem), negated }
                }
                _ => return Ok(()),
            }
        }
        // In a literal, DataFusion finds neither outer columns nor parameters.
        Expr::Array(Array { elem, .. }) if !elem.is_empty() => call("make_array", take(elem)),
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
                (part @ ("year" | "quarter" | "month" | "day" | "hour" | "minute" | "epoch"), [time]) => {
                    call("date_part", [text(part), take_expr(time)])
                }
                ("dayofweek", [time]) => call("date_part", [text("dow"), take_expr(time)]),
                ("mod", [a, b]) => binary(take_expr(a), BinaryOperator::Modulo, take_expr(b)),
                ("date", [time]) => Snippet { values: &[take_expr(time)], rows: None }.expr("__0::date"),
                ("strftime", [time, format]) => call("to_char", [take_expr(time), take_expr(format)]),
                (name @ ("to_char" | "to_date" | "to_timestamp"), [time, format])
                    if string(format).is_some_and(|format| !format.contains('%')) =>
                {
                    let format = string(format).and_then(strftime);
                    let format = format.ok_or("this pattern for a time (write it as for strftime, such as '%Y-%m')")?;
                    call(name, [take_expr(time), text(format)])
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
