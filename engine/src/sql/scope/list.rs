//! The select list and ORDER BY. DataFusion refuses a list in which two columns could be taken for one another.

use std::collections::{HashMap, HashSet};

use datafusion::sql::sqlparser::ast::*;
use itertools::Itertools;

use super::{Column, Resolver, Scope};
use crate::sql::snippet::Snippet;
use crate::sql::syntax::{column_name, folded, number, quoted, take_expr};
use crate::sql::{Result, first_free};

impl Resolver<'_> {
    /// Writes out each `*` if it covers shared columns or if names clash, and returns the names.
    pub(super) fn list(&mut self, items: &mut Vec<SelectItem>) -> Result<Vec<String>> {
        for item in items.iter_mut() {
            if let SelectItem::UnnamedExpr(expr @ Expr::Identifier(_)) = item
                && let Some(alias) = column_name(expr).filter(|name| self.stand_in(name).is_some()).cloned()
            {
                *item = SelectItem::ExprWithAlias { expr: take_expr(expr), alias };
            }
        }
        self.within(items)?;
        let scope = self.scopes.last().expect("a SELECT has a scope");
        if !items.iter().any(is_wildcard) {
            return Ok(items.iter_mut().filter_map(name).collect());
        }
        // One that cannot be read here is left for DataFusion to report.
        let Some(lists) = items.iter_mut().map(|item| columns(item, scope)).collect::<Option<Vec<_>>>() else {
            return Ok(vec![]);
        };
        let (mut columns, mut is_needed) = (lists.concat(), !scope.stand_ins.is_empty());
        let mut taken: HashSet<String> = columns.iter().map(|column| column.name.clone()).collect();
        let mut seen: HashMap<String, Vec<Option<String>>> = HashMap::new();
        for column in &mut columns {
            let (table, others) = (table_of(column), seen.entry(column.name.clone()).or_default());
            if others.iter().any(|other| other.is_none() || table.is_none() || *other == table) {
                let free = first_free(&column.name, |name| taken.insert(name.to_owned()));
                self.renamed.insert(free.clone(), std::mem::replace(&mut column.name, free));
                is_needed = true;
            } else {
                others.push(table);
            }
        }
        let names = columns.iter().map(|column| column.name.clone()).collect();
        if is_needed {
            let item = |Column { name, value }| SelectItem::ExprWithAlias { expr: value, alias: quoted(&name) };
            *items = columns.into_iter().map(item).collect();
        }
        Ok(names)
    }

    /// A bare name is first one of the list. DataFusion cannot sort by `t.x` if the list calls something else `x`, so
    /// that item gets another name. Says whether any did, in which case the query must be [restored](restore).
    pub(super) fn order(&mut self, keys: &mut [OrderByExpr], select: &mut Select, names: &[String]) -> Result<bool> {
        let is_listed = !select.projection.iter().any(is_wildcard);
        let (mut qualified, mut bare) = (HashSet::new(), vec![]);
        for key in keys {
            if let Expr::Identifier(name) = &key.expr
                && let Some(position) = names.iter().position(|listed| *listed == folded(name))
            {
                bare.push((key, position));
                continue;
            }
            self.within(&mut key.expr)?;
            _ = visit_expressions(&key.expr, |expr| {
                if let Expr::CompoundIdentifier(parts) = expr {
                    qualified.extend(parts.last().map(folded));
                }
                std::ops::ControlFlow::<()>::Continue(())
            });
        }
        let mut hides = false;
        for item in select.projection.iter_mut().filter(|_| is_listed) {
            if let SelectItem::ExprWithAlias { expr, alias } = item
                && qualified.contains(&folded(alias))
                && column_name(expr).is_none_or(|own| folded(own) != folded(alias))
            {
                (*alias, hides) = (quoted(&format!("{}:0", folded(alias))), true);
            }
        }
        let shares = self.scopes.last().is_some_and(|scope| !scope.stand_ins.is_empty());
        if is_listed && (hides || shares) {
            bare.into_iter().for_each(|(key, position)| key.expr = number(position + 1));
        }
        Ok(hides)
    }
}

/// Gives the columns of a sorted query these names.
pub fn restore(query: &mut Query, names: &[String]) {
    let mut outer = Snippet { values: &[], rows: Some(query) }.query("select * from __rows as __sorted");
    if let SetExpr::Select(select) = &mut *outer.body
        && let TableFactor::Derived { alias: Some(alias), .. } = &mut select.from[0].relation
    {
        alias.columns = names.iter().map(|name| TableAliasColumnDef { name: quoted(name), data_type: None }).collect();
    }
    *query = *outer;
}

fn is_wildcard(item: &SelectItem) -> bool {
    matches!(item, SelectItem::Wildcard(_) | SelectItem::QualifiedWildcard(..))
}

fn name(item: &mut SelectItem) -> Option<String> {
    match item {
        SelectItem::ExprWithAlias { alias, .. } => Some(folded(alias)),
        SelectItem::UnnamedExpr(expr) => column_name(expr).map(|name| folded(name)),
        _ => None,
    }
}

/// What DataFusion qualifies a column of the list with.
fn table_of(column: &Column) -> Option<String> {
    let Expr::CompoundIdentifier(parts) = &column.value else { return None };
    let (name, table) = parts.split_last()?;
    (folded(name) == column.name).then(|| table.iter().map(folded).join("."))
}

fn columns(item: &mut SelectItem, scope: &Scope) -> Option<Vec<Column>> {
    let own = name(item);
    let (mut columns, options) = match &*item {
        SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => {
            return Some(vec![Column { name: own?, value: expr.clone() }]);
        }
        SelectItem::Wildcard(options) => (scope.columns.clone(), options),
        SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(table), options) => {
            let (parts, last) = (table.0.iter().filter_map(|part| part.as_ident()), table.0.last()?.as_ident()?);
            let qualifier = parts.map(folded).join(".");
            let is_it =
                |columns: &[Column]| columns.first().and_then(table_of).is_some_and(|own| own.ends_with(&qualifier));
            let (_, columns) = scope.tables.iter().find(|(name, columns)| *name == folded(last) && is_it(columns))?;
            (columns.clone(), options)
        }
        _ => return None,
    };
    let excluded = match &options.opt_exclude {
        Some(ExcludeSelectItem::Single(name)) => std::slice::from_ref(name),
        Some(ExcludeSelectItem::Multiple(names)) => names,
        None => &[],
    };
    let excepted = options.opt_except.iter().flat_map(|all| all.additional_elements.iter().chain([&all.first_element]));
    let excluded = excluded.iter().map(|name| name.0.iter().filter_map(|part| part.as_ident()).collect_vec());
    for parts in excluded.chain(excepted.map(|name| vec![name])) {
        let ((name, table), before) = (parts.split_last()?, columns.len());
        let table = table.iter().map(|part| folded(part)).join(".");
        columns.retain(|column| {
            column.name != folded(name) || !table.is_empty() && table_of(column).is_none_or(|own| own != table)
        });
        (columns.len() < before).then_some(())?;
    }
    for replacement in options.opt_replace.iter().flat_map(|all| &all.items) {
        let column = columns.iter_mut().find(|column| column.name == folded(&replacement.column_name))?;
        column.value = replacement.expr.clone();
    }
    (options.opt_rename.is_none() && options.opt_ilike.is_none()).then_some(columns)
}
