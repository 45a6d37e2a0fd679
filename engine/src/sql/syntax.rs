//! Reads and builds small pieces of sqlparser's tree.

use std::mem::replace;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::*;

/// The last word of a column reference.
pub fn column_name(expr: &mut Expr) -> Option<&mut Ident> {
    match expr {
        Expr::Identifier(name) => Some(name),
        Expr::CompoundIdentifier(names) => names.last_mut(),
        Expr::Nested(inner) => column_name(inner),
        _ => None,
    }
}

/// As DataFusion reads a name.
pub fn folded(name: &Ident) -> String {
    if name.quote_style.is_some() { name.value.clone() } else { name.value.to_ascii_lowercase() }
}

pub fn call(name: &str, arguments: impl IntoIterator<Item = Expr>) -> Expr {
    let args = arguments.into_iter().map(|argument| FunctionArg::Unnamed(FunctionArgExpr::Expr(argument))).collect();
    Expr::Function(Function {
        name: Ident::new(name).into(),
        args: FunctionArguments::List(FunctionArgumentList { duplicate_treatment: None, args, clauses: vec![] }),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        filter: None,
        null_treatment: None,
        over: None,
        within_group: vec![],
    })
}

pub fn string(expr: &Expr) -> Option<&str> {
    if let Expr::Value(ValueWithSpan { value: Value::SingleQuotedString(text), .. }) = expr { Some(text) } else { None }
}

pub fn number(value: usize) -> Expr {
    Expr::value(Value::Number(value.to_string(), false))
}

pub fn take_expr(expr: &mut Expr) -> Expr {
    replace(expr, Expr::value(Value::Null))
}

pub fn text(value: impl Into<String>) -> Expr {
    Expr::value(Value::SingleQuotedString(value.into()))
}

pub fn binary(left: Expr, op: BinaryOperator, right: Expr) -> Expr {
    Expr::BinaryOp { left: left.into(), op, right: right.into() }
}

pub fn table_alias(name: Ident) -> TableAlias {
    TableAlias { explicit: true, name, columns: vec![], at: None }
}

pub fn quoted(name: &str) -> Ident {
    Ident::with_quote('"', name)
}

pub fn not(test: Expr) -> Expr {
    Expr::UnaryOp { op: UnaryOperator::Not, expr: test.into() }
}

pub fn is_named(call: &Function, name: &str) -> bool {
    matches!(&call.name.0[..], [ObjectNamePart::Identifier(own)] if folded(own) == name)
}

pub fn unnamed(argument: &FunctionArg) -> Option<&Expr> {
    if let FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) = argument { Some(expr) } else { None }
}

/// Those of a call, unless one has a name or is `*`.
pub fn arguments(call: &Function) -> Option<Vec<&Expr>> {
    let FunctionArguments::List(list) = &call.args else { return None };
    list.args.iter().map(unnamed).collect()
}

/// How many expressions it is made of.
pub fn size(expr: &Expr) -> usize {
    let mut count = 0;
    _ = visit_expressions(expr, |_| {
        count += 1;
        ControlFlow::<()>::Continue(())
    });
    count
}

pub fn constraint(operator: &mut JoinOperator) -> Option<&mut JoinConstraint> {
    use JoinOperator::*;
    match operator {
        Join(on) | Inner(on) | Left(on) | LeftOuter(on) | Right(on) | RightOuter(on) | FullOuter(on) => Some(on),
        LeftSemi(on) | RightSemi(on) | LeftAnti(on) | RightAnti(on) => Some(on),
        _ => None,
    }
}
