//! The select list: DataFusion wants all its names to differ, and finds its items again only by name.

use std::collections::{HashMap, HashSet};

use datafusion::sql::sqlparser::ast::*;

use super::Reworded;
use crate::sql::mask;
use crate::sql::syntax::{column_name, folded, number, take_expr};

/// Names an expression by its text, and a repeated name `name:1`. `aliases` learns what the user should see for each.
pub fn name(items: &mut [SelectItem], aliases: &mut HashMap<String, String>) {
    let has_all =
        items.iter().any(|item| matches!(item, SelectItem::Wildcard(options) if options.opt_exclude.is_none()));
    let whole = items.iter().filter_map(|item| match item {
        SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(table), options) => {
            table.0.last()?.as_ident().filter(|_| options.opt_exclude.is_none()).map(folded)
        }
        _ => None,
    });
    let whole: HashSet<_> = whole.collect();
    let is_in_wildcard = |column: &Expr| {
        has_all || matches!(column, Expr::CompoundIdentifier(parts) if whole.contains(&folded(&parts[0])))
    };
    let mut seen = HashSet::new();
    for item in items {
        let (expr, written, is_column) = match item {
            SelectItem::ExprWithAlias { expr, alias } => (expr, alias.clone(), false),
            SelectItem::UnnamedExpr(expr) => {
                let column = column_name(expr).cloned();
                let is_column = column.is_some();
                let name = column.unwrap_or_else(|| Ident::with_quote('"', mask(&expr.to_string())));
                (expr, name, is_column)
            }
            _ => continue,
        };
        let mut name = folded(&written);
        if !seen.insert(name.clone()) || is_column && is_in_wildcard(expr) {
            name = format!("{name}:{}", seen.len());
            seen.insert(name.clone());
        } else if is_column {
            // This changes nothing for a table's column, and gives a struct's field its own name.
            if let Expr::CompoundIdentifier(_) = expr {
                *item = SelectItem::ExprWithAlias { expr: take_expr(expr), alias: written };
            }
            continue;
        }
        aliases.entry(name.clone()).or_insert(written.value);
        *item = SelectItem::ExprWithAlias { expr: take_expr(expr), alias: Ident::with_quote('"', name) };
    }
}

/// Orders by position for `ORDER BY ALL`, and where an item of the select list is written out again.
pub fn order_by_position(query: &mut Query) -> Reworded {
    let Some(OrderBy { kind, .. }) = &mut query.order_by else { return Ok(()) };
    let mut first = &*query.body;
    while let SetExpr::SetOperation { left, .. } = first {
        first = left;
    }
    let items = first.as_select().map_or(&[][..], |select| &select.projection);
    let listed = items.iter().map_while(|item| match item {
        SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => Some(expr),
        _ => None,
    });
    let (listed, is_single): (Vec<_>, _) = (listed.collect(), query.body.as_select().is_some());
    match *kind {
        OrderByKind::All(options) if !items.is_empty() && listed.len() == items.len() => {
            let by = |position| OrderByExpr { expr: number(position), options, with_fill: None };
            *kind = OrderByKind::Expressions((1..=items.len()).map(by).collect());
        }
        OrderByKind::All(_) if !is_single => return Err("ORDER BY ALL with no list of columns"),
        OrderByKind::Expressions(ref mut keys) if is_single => {
            // A bare name may mean another item, and a number already is a position.
            for key in keys.iter_mut().filter(|key| !matches!(key.expr, Expr::Identifier(_) | Expr::Value(_))) {
                if let Some(position) = listed.iter().position(|item| **item == key.expr) {
                    key.expr = number(position + 1);
                }
            }
        }
        _ => {}
    }
    Ok(())
}
