//! Letter case. A name in double quotes is exact; any other finds the one column that it matches in any case.
//!
//! DataFusion lowers unquoted names, so it is offered columns in lower case, and the result gets their spelling back.
//! That makes `USING (id)` match `ID` in one table and `id` in another. Only names that the query quotes, or that one
//! table has in two spellings, are kept as they are, and then it is the unquoted mentions that are respelled.

use std::collections::{BTreeSet, HashMap};
use std::ops::ControlFlow;

use datafusion::common::Column;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast::{self, Expr, Ident, ObjectNamePart, VisitMut, VisitorMut};
use itertools::Itertools;

use super::syntax::{column_name, constraint};
use super::{Reference, Result, Select, SqlError};

pub struct Spelling<'s> {
    select: &'s Select,
    tables: &'s [(&'s Reference, &'s LogicalPlan)],
    /// By their lower case, the names that are kept, with the spellings that columns have of each.
    kept: HashMap<String, BTreeSet<&'s str>>,
}

impl<'s> Spelling<'s> {
    pub fn new(select: &'s Select, tables: &'s [(&'s Reference, &'s LogicalPlan)]) -> Self {
        let columns = |plan: &'s LogicalPlan| plan.schema().fields().iter().map(|field| field.name().as_str());
        let mut kept: HashMap<_, _> =
            select.quoted.iter().map(|name| (name.to_ascii_lowercase(), BTreeSet::new())).collect();
        for (_, table) in tables.iter().filter(|(_, table)| columns(table).any(has_capitals)) {
            kept.extend(columns(table).map(str::to_ascii_lowercase).duplicates().map(|name| (name, BTreeSet::new())));
        }
        if !kept.is_empty() {
            let own = select.notes.aliases.keys().map(String::as_str);
            for name in tables.iter().flat_map(|(_, table)| columns(table)).chain(own) {
                kept.get_mut(&name.to_ascii_lowercase()).map(|spellings| spellings.insert(name));
            }
        }
        Self { select, tables, kept }
    }

    /// What a table's column is called in the plan.
    pub fn offered(&self, name: &str) -> String {
        Some(name.to_ascii_lowercase()).filter(|lower| !self.kept.contains_key(lower)).unwrap_or_else(|| name.into())
    }

    /// What the user calls a column of the plan.
    pub fn shown(&self, column: &Column) -> String {
        let spelled = |(_, table): &(&Reference, &'s LogicalPlan)| {
            let mut names = table.schema().fields().iter().map(|field| field.name());
            names.find(|name| name.eq_ignore_ascii_case(&column.name) && self.offered(name) == column.name)
        };
        let qualifier = column.relation.as_ref().map(|relation| relation.table());
        let own =
            self.tables.iter().filter(|(reference, _)| Some(&*reference.qualifier) == qualifier).find_map(spelled);
        let alias = || self.select.notes.aliases.get(&column.name);
        own.or_else(alias).or_else(|| self.tables.iter().find_map(spelled)).unwrap_or(&column.name).clone()
    }

    pub fn respell(&mut self, query: &mut ast::Query) -> Result<()> {
        if self.kept.is_empty() { Ok(()) } else { query.visit(self).break_value().map_or(Ok(()), Err) }
    }

    fn respell_using(&self, tables: &mut ast::TableWithJoins) -> ControlFlow<SqlError> {
        let lists = tables.joins.iter_mut().filter_map(|join| match constraint(&mut join.join_operator)? {
            ast::JoinConstraint::Using(names) => Some(names),
            _ => None,
        });
        lists.flatten().flat_map(|name| &mut name.0).try_for_each(|name| match name {
            ObjectNamePart::Identifier(name) => self.respell_name(name),
            ObjectNamePart::Function(_) => ControlFlow::Continue(()),
        })
    }

    fn respell_name(&self, name: &mut Ident) -> ControlFlow<SqlError> {
        let spellings = self.kept.get(&name.value.to_ascii_lowercase()).filter(|_| name.quote_style.is_none());
        let Some(spellings) = spellings else { return ControlFlow::Continue(()) };
        if let Ok(only) = spellings.iter().exactly_one() {
            *name = Ident::with_quote_and_span('"', name.span, *only);
        } else if has_capitals(&name.value) && self.tables.iter().any(|(_, table)| is_unclear(table, &name.value)) {
            let choices = spellings.iter().map(|spelling| format!("\"{spelling}\"")).join(" or ");
            let mistake = self.select.text.mistake(name.span, format!("`{name}` matches more than one column"));
            return ControlFlow::Break(mistake.help(format!("write {choices}")));
        }
        ControlFlow::Continue(())
    }
}

/// Whether lowering `name`, as PostgreSQL would, passes over a column that is spelled just so.
fn is_unclear(table: &LogicalPlan, name: &str) -> bool {
    table.schema().has_column_with_unqualified_name(name)
}

fn has_capitals(name: &str) -> bool {
    name.bytes().any(|byte| byte.is_ascii_uppercase())
}

impl VisitorMut for Spelling<'_> {
    type Break = SqlError;

    fn pre_visit_select(&mut self, select: &mut ast::Select) -> ControlFlow<SqlError> {
        for item in &mut select.projection {
            if let ast::SelectItem::ExprWithAlias { alias, .. } = item {
                self.respell_name(alias)?;
            }
        }
        select.from.iter_mut().try_for_each(|tables| self.respell_using(tables))
    }

    fn pre_visit_table_factor(&mut self, factor: &mut ast::TableFactor) -> ControlFlow<SqlError> {
        let ast::TableFactor::NestedJoin { table_with_joins, .. } = factor else { return ControlFlow::Continue(()) };
        self.respell_using(table_with_joins)
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<SqlError> {
        column_name(expr).map_or(ControlFlow::Continue(()), |name| self.respell_name(name))
    }
}
