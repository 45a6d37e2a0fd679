//! The columns that FROM offers. Joins with USING, and natural ones, are spelled out with ON: for the column that they
//! share DataFusion takes that of the table whose name sorts first, whatever the kind of join.

use datafusion::sql::planner::object_name_to_table_reference;
use datafusion::sql::sqlparser::ast::*;
use itertools::Itertools;

use super::{Column, Resolver, Scope, series};
use crate::sql::snippet::Snippet;
use crate::sql::syntax::{binary, call, constraint, folded, quoted, table_alias};
use crate::sql::{Result, unique};

impl Resolver<'_> {
    /// The scopes from `level` on are of this FROM, and are open only to what is lateral.
    pub(super) fn joins(&mut self, tables: &mut TableWithJoins, level: usize) -> Result<Scope> {
        // DataFusion knows semi and anti joins only with their side named.
        for Join { join_operator, .. } in &mut tables.joins {
            match join_operator {
                JoinOperator::Semi(on) => *join_operator = JoinOperator::LeftSemi(on.clone()),
                JoinOperator::Anti(on) => *join_operator = JoinOperator::LeftAnti(on.clone()),
                _ => {}
            }
        }
        let shares = tables.joins.iter_mut().any(|join| {
            matches!(constraint(&mut join.join_operator), Some(JoinConstraint::Using(_) | JoinConstraint::Natural))
        });
        let first = self.factor(&mut tables.relation, level, shares)?;
        self.scopes.push(first);
        for Join { relation, join_operator, .. } in &mut tables.joins {
            let mut right = self.factor(relation, level, shares)?;
            let mut left = self.scopes.pop().expect("the left side has been pushed");
            self.share(join_operator, &mut left, &mut right)?;
            let width = (left.columns.len(), left.tables.len());
            left.extend(right);
            self.scopes.push(left);
            if let Some(JoinConstraint::On(condition)) = constraint(join_operator) {
                self.within(condition)?;
            }
            let joined = self.scopes.last_mut().expect("it has just been pushed");
            match join_operator {
                JoinOperator::LeftSemi(_) | JoinOperator::LeftAnti(_) => {
                    joined.columns.truncate(width.0);
                    joined.tables.truncate(width.1);
                }
                JoinOperator::RightSemi(_) | JoinOperator::RightAnti(_) => {
                    joined.tables.drain(..width.1);
                    joined.columns = joined.tables.iter().flat_map(|(_, columns)| columns.clone()).collect();
                }
                _ => {}
            }
        }
        Ok(self.scopes.pop().expect("the left side has been pushed"))
    }

    /// Spells out USING, and moves the shared columns to the front of `left`.
    fn share(&self, operator: &mut JoinOperator, left: &mut Scope, right: &mut Scope) -> Result<()> {
        use JoinOperator::{FullOuter, Right, RightAnti, RightOuter, RightSemi};
        let value: fn(Expr, Expr) -> Expr = match operator {
            FullOuter(_) => |left, right| call("coalesce", [left, right]),
            Right(_) | RightOuter(_) | RightSemi(_) | RightAnti(_) => |_, right| right,
            _ => |left, _| left,
        };
        let Some(constraint) = constraint(operator) else { return Ok(()) };
        let names = match &*constraint {
            JoinConstraint::Using(names) => {
                names.iter().filter_map(|name| name.0.last()?.as_ident().cloned()).collect()
            }
            JoinConstraint::Natural => {
                let common = left.columns.iter().filter(|column| right.named(&column.name).next().is_some());
                common.map(|column| quoted(&column.name)).collect_vec()
            }
            _ => return Ok(()),
        };
        let (mut shared, mut equalities) = (vec![], vec![]);
        for written in names {
            let name = folded(&written);
            let take = |scope: &mut Scope, side: &str| {
                let found = scope.columns.iter().positions(|column| column.name == name).collect_vec();
                let [position] = found[..] else {
                    let count = if found.is_empty() { "no" } else { "more than one" };
                    let message = format!("the {side} side of the join has {count} column `{}`", written.value);
                    let known = scope.columns.iter().map(|column| column.name.as_str());
                    return Err(self.text.mistake(written.span, message).offering(&name, known));
                };
                scope.stand_ins.remove(&name);
                Ok(scope.columns.remove(position).value)
            };
            let (ours, theirs) = (take(left, "left")?, take(right, "right")?);
            equalities.push(binary(ours.clone(), BinaryOperator::Eq, theirs.clone()));
            shared.push(Column { name, value: value(ours, theirs) });
        }
        left.stand_ins.extend(shared.iter().map(|column| (column.name.clone(), column.value.clone())));
        left.columns.splice(..0, shared);
        let all = equalities.into_iter().tree_reduce(|a, b| binary(a, BinaryOperator::And, b));
        *constraint = JoinConstraint::On(all.unwrap_or_else(|| Expr::value(Value::Boolean(true))));
        Ok(())
    }

    /// With `needs_name`, a subquery that has no name is given one.
    fn factor(&mut self, factor: &mut TableFactor, level: usize, needs_name: bool) -> Result<Scope> {
        let is_single = series::spell_out(factor);
        let (mut qualifier, columns, alias) = match factor {
            TableFactor::Table { name, alias, args: Some(_), .. } => (name.clone(), vec![series::VALUE.into()], alias),
            TableFactor::Table { name, alias, .. } => {
                let columns = self.table(name, alias);
                (name.clone(), columns, alias)
            }
            TableFactor::Derived { lateral, subquery, alias, .. } => {
                let closed = if *lateral { vec![] } else { self.scopes.split_off(level) };
                let columns = self.query(subquery)?;
                self.scopes.extend(closed);
                if needs_name && alias.is_none() {
                    self.aliases += 1;
                    *alias = Some(table_alias(Ident::new(format!("table{}", self.aliases))));
                }
                (ObjectName(vec![]), columns, alias)
            }
            TableFactor::NestedJoin { table_with_joins, alias: None } => return self.joins(table_with_joins, level),
            // The name covers the columns as `*` has them.
            TableFactor::NestedJoin { table_with_joins, alias } => {
                let mut subquery = Snippet::default().query("select *");
                if let SetExpr::Select(select) = &mut *subquery.body {
                    select.from.push(TableWithJoins::clone(table_with_joins));
                }
                *factor = TableFactor::Derived { lateral: false, subquery, alias: alias.take(), sample: None };
                return self.factor(factor, level, needs_name);
            }
            TableFactor::UNNEST { alias, .. } => (ObjectName(vec![]), vec![], alias),
            _ => return Ok(Scope::default()),
        };
        let mut names = columns;
        if let Some(alias) = alias {
            (qualifier, names) = (alias.name.clone().into(), aliased(names, alias));
        }
        let qualifier = qualifier.0.iter().filter_map(|part| part.as_ident().cloned()).collect_vec();
        let column = |name: String| {
            let value = match &qualifier[..] {
                [] => Expr::Identifier(quoted(&name)),
                _ => Expr::CompoundIdentifier([&qualifier[..], &[quoted(&name)]].concat()),
            };
            Column { name, value }
        };
        let (table, columns) = (qualifier.last().map(folded).unwrap_or_default(), names.into_iter().map(column));
        let mut scope = Scope { columns: columns.collect(), ..Scope::default() };
        // As in PostgreSQL, the name of a function's rows is also that of their values.
        if let (true, Some(first)) = (is_single, scope.columns.first())
            && first.name != table
        {
            scope.stand_ins.insert(table.clone(), first.value.clone());
        }
        scope.tables.push((table, scope.columns.clone()));
        Ok(scope)
    }

    /// The columns of a CTE or a table.
    fn table(&mut self, name: &mut ObjectName, alias: &mut Option<TableAlias>) -> Vec<String> {
        let Ok(key) = object_name_to_table_reference(name.clone(), true) else { return vec![] };
        let Some(cte) = self.ctes.iter_mut().rfind(|cte| cte.name == key.to_string()) else {
            return self.tables.get(&key).cloned().unwrap_or_default();
        };
        cte.is_read = true;
        if cte.planned != cte.name {
            alias.get_or_insert(table_alias(quoted(&cte.name)));
            *name = quoted(&cte.planned).into();
        }
        cte.columns.clone()
    }
}

/// The names of some columns under an alias. One that renames only the first few is made to list them all.
pub fn aliased(names: Vec<String>, alias: &mut TableAlias) -> Vec<String> {
    if alias.columns.is_empty() {
        return names;
    }
    let own = alias.columns.iter().map(|column| folded(&column.name)).collect_vec();
    let all = unique(own.iter().chain(names.iter().skip(own.len())));
    let rest = all[own.len()..].iter().map(|name| TableAliasColumnDef { name: quoted(name), data_type: None });
    alias.columns.extend(rest);
    all
}
