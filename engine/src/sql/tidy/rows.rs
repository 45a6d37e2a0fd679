//! Comparisons of rows, such as `(a, b) < (c, d)` and `(a, b) IN (query)`, as comparisons of their values. DataFusion
//! would compare structs, in which NULL equals NULL.

use datafusion::sql::sqlparser::ast::BinaryOperator::{And, Eq, Gt, GtEq, Lt, LtEq, NotEq, Or};
use datafusion::sql::sqlparser::ast::*;
use itertools::Itertools;

use super::Reworded;
use crate::sql::MAX_DEPTH;
use crate::sql::snippet::Snippet;
use crate::sql::syntax::{arguments, binary, is_named, not, size};

/// A list is spelled out as ORs, which sources can take, while that makes up to so many expressions.
const MOST_SPELLED: usize = 200;

/// What `expr` stands for, if it compares rows.
pub fn spelled_out(expr: &Expr) -> Reworded<Option<Expr>> {
    let negating = |test, negated: &bool| if *negated { not(test) } else { test };
    Ok(Some(match expr {
        Expr::BinaryOp { left, op: op @ (Eq | NotEq | Lt | LtEq | Gt | GtEq), right } => {
            let Some(pairs) = pairs(left, right)? else { return Ok(None) };
            compare(pairs, op)
        }
        Expr::IsDistinctFrom(left, right) | Expr::IsNotDistinctFrom(left, right) => {
            let Some(pairs) = pairs(left, right)? else { return Ok(None) };
            let same = all(pairs.into_iter().map(|(left, right)| Expr::IsNotDistinctFrom(left.into(), right.into())));
            negating(same, &matches!(expr, Expr::IsDistinctFrom(..)))
        }
        Expr::IsNull(row) | Expr::IsNotNull(row) => {
            let Some(values) = values(row) else { return Ok(None) };
            let test = if matches!(expr, Expr::IsNull(_)) { Expr::IsNull } else { Expr::IsNotNull };
            all(values.into_iter().map(|value| test(value.into())))
        }
        Expr::Between { expr: row, negated, low, high } => {
            let (Some(low), Some(high)) = (pairs(row, low)?, pairs(row, high)?) else { return Ok(None) };
            negating(binary(compare(low, &GtEq), And, compare(high, &LtEq)), negated)
        }
        Expr::InList { expr: row, list, negated } => {
            let Some(wanted) = values(row) else { return Ok(None) };
            let Some(rows) = list.iter().map(values).collect::<Option<Vec<_>>>() else { return Ok(None) };
            if rows.iter().any(|row| row.len() != wanted.len()) {
                return Err(UNEQUAL);
            }
            let found = if list.len() * size(row) <= MOST_SPELLED {
                let equal = |row: Vec<Expr>| compare(wanted.iter().cloned().zip(row).collect(), &Eq);
                rows.into_iter().map(equal).tree_reduce(|a, b| binary(a, Or, b)).ok_or("an empty list")?
            } else {
                let mut query = Snippet::default().query("values (0)");
                if let SetExpr::Values(values) = &mut *query.body {
                    values.rows = rows.into_iter().map(Parens::with_empty_span).collect();
                }
                is_among(&wanted, &query)
            };
            negating(found, negated)
        }
        Expr::InSubquery { expr: row, subquery, negated } => {
            let Some(wanted) = values(row) else { return Ok(None) };
            negating(is_among(&wanted, subquery), negated)
        }
        _ => return Ok(None),
    }))
}

/// Makes `(a, b) IN (query)` a plain EXISTS, in those parts of a condition where NULL and false have the same effect.
pub fn simplify(condition: &mut Expr) {
    let mut parts = vec![condition];
    while let Some(part) = parts.pop() {
        if let Expr::InSubquery { expr, subquery, negated: false } = &*part
            && let Some(wanted) = values(expr)
        {
            let (rows, equal) = lookup(wanted.len());
            *part =
                Snippet { values: &wanted, rows: Some(subquery) }.expr(&format!("exists (select 1 {rows} {equal})"));
            continue;
        }
        match part {
            Expr::BinaryOp { left, op: And | Or, right } => parts.extend([&mut **left, &mut **right]),
            Expr::Nested(inner) => parts.push(inner),
            _ => {}
        }
    }
}

/// A row that is not found may still match one where either has a NULL. Those are few, and are counted on their own.
fn is_among(wanted: &[Expr], query: &Query) -> Expr {
    let (rows, equal) = lookup(wanted.len());
    let [theirs, ours] = ["__in_", "__"].map(|prefix| {
        let has_null = (0..wanted.len()).map(|n| format!("{prefix}{n} is null")).join(" or ");
        format!("(select count(*) {rows} ({has_null}) and ({equal}) is null)")
    });
    Snippet { values: wanted, rows: Some(query) }.expr(&format!(
        "case when exists (select 1 {rows} {equal}) then true when {theirs} + {ours} = 0 then false end"
    ))
}

/// For a snippet: the start of a search of its rows, and the test that one equals its values.
fn lookup(width: usize) -> (String, String) {
    let rows = format!("from __rows as __in({}) where", (0..width).map(|n| format!("__in_{n}")).join(", "));
    (rows, (0..width).map(|n| format!("__in_{n} = __{n}")).join(" and "))
}

const UNEQUAL: &str = "a comparison of rows of different lengths";

fn values(row: &Expr) -> Option<Vec<Expr>> {
    let values = match row {
        Expr::Nested(inner) => return values(inner),
        Expr::Tuple(values) => values.clone(),
        Expr::Function(call) if is_named(call, "row") => arguments(call)?.into_iter().cloned().collect(),
        _ => return None,
    };
    (1..=MAX_DEPTH).contains(&values.len()).then_some(values)
}

fn pairs(left: &Expr, right: &Expr) -> Reworded<Option<Vec<(Expr, Expr)>>> {
    let Some(left) = values(left) else { return Ok(None) };
    let right = match right {
        Expr::Subquery(query) => {
            let (rows, _) = lookup(left.len());
            let mut snippet = Snippet { values: &[], rows: Some(query) };
            if left.len() * size(right) > 100 * MOST_SPELLED {
                return Err("a comparison of so long a row with so large a subquery");
            }
            (0..left.len()).map(|n| snippet.expr(&format!("(select __in_{n} {rows} true)"))).collect()
        }
        _ => values(right).unwrap_or_default(),
    };
    match right.len() {
        0 => Ok(None),
        width if width == left.len() => Ok(Some(left.into_iter().zip(right).collect())),
        _ => Err(UNEQUAL),
    }
}

/// The first pair that is not equal decides an order.
fn compare(pairs: Vec<(Expr, Expr)>, op: &BinaryOperator) -> Expr {
    let strict = match op {
        Eq => return all(pairs.into_iter().map(|(left, right)| binary(left, Eq, right))),
        NotEq => return not(compare(pairs, &Eq)),
        Lt | LtEq => Lt,
        _ => Gt,
    };
    let mut pairs = pairs.into_iter().rev();
    let (left, right) = pairs.next().expect("a row has values");
    pairs.fold(binary(left, op.clone(), right), |rest, (left, right)| {
        let decided = binary(left.clone(), strict.clone(), right.clone());
        binary(decided, Or, binary(binary(left, Eq, right), And, rest))
    })
}

fn all(tests: impl Iterator<Item = Expr>) -> Expr {
    tests.tree_reduce(|a, b| binary(a, And, b)).expect("a row has values")
}
