//! GROUP BY in the forms that DataFusion knows: plain keys, a ROLLUP or CUBE of single keys, and flat grouping sets.

use std::mem::take;

use datafusion::sql::sqlparser::ast::*;
use itertools::{Itertools, iproduct};

use super::Reworded;
use crate::sql::snippet::Snippet;
use crate::sql::syntax::{arguments, binary, is_named, size};

/// As in PostgreSQL.
const MOST_SETS: usize = 4096;
const TOO_MANY: &str = "a GROUP BY with more than 4096 grouping sets";
/// The expressions in all of them.
const MOST_EXPRESSIONS: usize = 100_000;

type Sets<'e> = Vec<Vec<&'e Expr>>;

pub fn spell_out(select: &mut Select) -> Reworded {
    let (GroupByExpr::Expressions(_, modifiers) | GroupByExpr::All(modifiers)) = &select.group_by;
    if !modifiers.is_empty() {
        return Err("a modifier after GROUP BY");
    }
    let GroupByExpr::Expressions(keys, _) = &mut select.group_by else { return Ok(()) };
    let is_grouped = !keys.is_empty() || select.having.is_some();
    if keys.iter().any(|key| matches!(key, Expr::Tuple(_) | Expr::Rollup(_) | Expr::Cube(_) | Expr::GroupingSets(_))) {
        let mut all: Sets = vec![vec![]];
        for key in keys.iter() {
            let sets = sets(key)?;
            if all.len() * sets.len() > MOST_SETS {
                return Err(TOO_MANY);
            }
            all = iproduct!(&all, &sets).map(|(before, own)| [&before[..], own].concat()).collect();
        }
        let all = all.iter().map(|set| set.iter().map(|key| listed(key, &select.projection)).unique().collect_vec());
        let all = all.collect_vec();
        let mut sizes = all.iter().flatten().scan(0, |sum, key| {
            *sum += size(key);
            Some(*sum)
        });
        if sizes.any(|sum| sum > MOST_EXPRESSIONS) {
            return Err("so large a GROUP BY");
        }
        let mut all = all.into_iter().map(|set| set.into_iter().cloned().collect_vec()).collect_vec();
        *keys = if let [only] = &mut all[..] { take(only) } else { vec![Expr::GroupingSets(all)] };
    }
    // With neither keys nor aggregates DataFusion would not group.
    if keys.is_empty() && is_grouped && !has_call(select) {
        let always = Snippet::default().expr("count(*) >= 0");
        select.having =
            select.having.take().into_iter().chain([always]).reduce(|a, b| binary(a, BinaryOperator::And, b));
    }
    Ok(())
}

/// Whether it plainly has an aggregate, which spares most queries the added one.
fn has_call(select: &Select) -> bool {
    select.projection.iter().any(|item| {
        matches!(item, SelectItem::ExprWithAlias { expr: Expr::Function(call), .. }
            if call.over.is_none() && ["count", "sum", "min", "max", "avg"].iter().any(|name| is_named(call, name)))
    })
}

fn sets(key: &Expr) -> Reworded<Sets<'_>> {
    fn members(list: &[Vec<Expr>]) -> Sets<'_> {
        list.iter().map(|member| member.iter().flat_map(flat).collect()).collect()
    }
    let nested = |call| Some(arguments(call)?.into_iter().map(flat).collect());
    match key {
        Expr::Rollup(list) => rollup(members(list)),
        Expr::Cube(list) => cube(members(list)),
        Expr::Function(call) if is_named(call, "rollup") => rollup(nested(call).ok_or("this ROLLUP")?),
        Expr::Function(call) if is_named(call, "cube") => cube(nested(call).ok_or("this CUBE")?),
        Expr::GroupingSets(list) => {
            let each = list.iter().map(|member| match &member[..] {
                [only] => sets(only),
                _ => Ok(vec![member.iter().flat_map(flat).collect()]),
            });
            each.flatten_ok().take(MOST_SETS + 1).collect()
        }
        key => Ok(vec![flat(key)]),
    }
}

fn flat(key: &Expr) -> Vec<&Expr> {
    match key {
        Expr::Tuple(keys) => keys.iter().flat_map(flat).collect(),
        Expr::Nested(key) => flat(key),
        key => vec![key],
    }
}

fn rollup(members: Sets) -> Reworded<Sets> {
    if members.len() >= MOST_SETS {
        return Err(TOO_MANY);
    }
    Ok((0..=members.len()).rev().map(|length| members[..length].concat()).collect())
}

fn cube(members: Sets) -> Reworded<Sets> {
    if members.len() > MOST_SETS.ilog2() as usize {
        return Err(TOO_MANY);
    }
    let mut sets = members.into_iter().powerset().map(|set| set.concat()).collect_vec();
    sets.reverse();
    Ok(sets)
}

/// The item of the select list, if `key` is its position.
pub fn listed<'e>(key: &'e Expr, items: &'e [SelectItem]) -> &'e Expr {
    let item = || {
        let Expr::Value(ValueWithSpan { value: Value::Number(digits, _), .. }) = key else { return None };
        let mut before = items.get(..digits.parse().ok()?)?.iter().map(|item| match item {
            SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => Some(expr),
            _ => None,
        });
        before.try_fold(key, |_, item| item)
    };
    item().unwrap_or(key)
}
