//! What names mean, where DataFusion has it wrong or gives up. This is the one rewording that knows the columns of tables.
//!
//! - The column that a [join](from) with USING shares is the left table's, the right one's or the first that is not NULL.
//! - The names of a [select list](list) may repeat.
//! - A [function](series) in FROM may read the tables before it.
//! - A CTE may have the name of one around it.

mod from;
mod list;
mod series;

use std::collections::HashMap;
use std::ops::ControlFlow;

use datafusion::common::TableReference;
use datafusion::sql::sqlparser::ast::*;
use datafusion::sql::sqlparser::tokenizer::Span;
use itertools::Itertools;

use super::snippet::Snippet;
use super::syntax::{folded, quoted};
use super::{Result, SqlError, Text, first_free, unique};

/// Rewords `query`, given the names of each table's columns. Returns the old name of each column that it has renamed.
pub fn resolve(
    query: &mut Query,
    tables: &HashMap<TableReference, Vec<String>>,
    text: &Text,
) -> Result<HashMap<String, String>> {
    let mut resolver = Resolver { text, tables, ctes: vec![], scopes: vec![], renamed: HashMap::new(), aliases: 0 };
    resolver.query(query)?;
    Ok(resolver.renamed)
}

struct Resolver<'r> {
    text: &'r Text,
    tables: &'r HashMap<TableReference, Vec<String>>,
    /// Those in scope, innermost last.
    ctes: Vec<Defined>,
    /// Innermost last.
    scopes: Vec<Scope>,
    renamed: HashMap<String, String>,
    /// How many tables have been given a name.
    aliases: usize,
}

/// A CTE.
struct Defined {
    name: String,
    /// What DataFusion is told.
    planned: String,
    columns: Vec<String>,
    is_read: bool,
}

/// What some items of FROM offer.
#[derive(Default)]
struct Scope {
    /// What `*` stands for.
    columns: Vec<Column>,
    /// What `t.*` stands for, by the last word of each table's name.
    tables: Vec<(String, Vec<Column>)>,
    /// The bare names that DataFusion would not find, with their values.
    stand_ins: HashMap<String, Expr>,
}

#[derive(Clone)]
struct Column {
    name: String,
    value: Expr,
}

impl Scope {
    fn extend(&mut self, other: Self) {
        self.columns.extend(other.columns);
        self.tables.extend(other.tables);
        self.stand_ins.extend(other.stand_ins);
    }

    fn named(&self, name: &str) -> impl Iterator<Item = &Column> {
        self.columns.iter().filter(move |column| column.name == name)
    }
}

impl Resolver<'_> {
    /// Returns the names of its columns.
    fn query(&mut self, query: &mut Query) -> Result<Vec<String>> {
        let outer_ctes = self.ctes.len();
        if let Some(With { recursive, cte_tables, .. }) = &mut query.with {
            if let Some(name) = cte_tables.iter().map(|cte| folded(&cte.alias.name)).duplicates().next() {
                return Err(self.text.mistake(Span::empty(), format!("WITH defines `{name}` twice")));
            }
            cte_tables.iter_mut().try_for_each(|cte| self.define(cte, *recursive))?;
        }
        let names = if let SetExpr::Select(select) = &mut *query.body {
            let (names, hides) = self.select(select, query.order_by.as_mut())?;
            if hides {
                list::restore(query, &names);
            }
            names
        } else {
            let names = self.body(&mut query.body)?;
            self.within(&mut query.order_by)?;
            names
        };
        self.ctes.truncate(outer_ctes);
        Ok(names)
    }

    fn define(&mut self, cte: &mut Cte, may_recur: bool) -> Result<()> {
        let (name, span) = (folded(&cte.alias.name), cte.alias.name.span);
        let planned = first_free(&name, |name| self.ctes.iter().all(|outer| outer.planned != name));
        cte.alias.name = quoted(&planned);
        let defined = |columns| Defined { name, planned, columns, is_read: false };
        let Query { with, body, order_by, limit_clause, .. } = &mut *cte.query;
        match &mut **body {
            SetExpr::SetOperation { left, right, .. } if may_recur && with.is_none() => {
                let columns = from::aliased(self.body(left)?, &mut cte.alias);
                self.ctes.push(defined(columns));
                self.body(right)?;
                if self.ctes.last().is_some_and(|own| own.is_read) {
                    let refusal = || self.text.mistake(span, "ORDER BY or LIMIT in a recursive query is not supported");
                    return if order_by.is_some() || limit_clause.is_some() { Err(refusal()) } else { Ok(()) };
                }
            }
            _ => {
                let columns = from::aliased(self.query(&mut cte.query)?, &mut cte.alias);
                self.ctes.push(defined(columns));
            }
        }
        // Under WITH RECURSIVE, DataFusion drops the WITH, ORDER BY and LIMIT of any UNION.
        if may_recur {
            let whole = std::mem::replace(&mut cte.query, Snippet::default().query("select 1"));
            *cte.query.body = SetExpr::Query(whole);
        }
        Ok(())
    }

    fn body(&mut self, body: &mut SetExpr) -> Result<Vec<String>> {
        match body {
            SetExpr::Select(select) => Ok(self.select(select, None)?.0),
            SetExpr::Query(query) => self.query(query),
            SetExpr::SetOperation { left, right, set_quantifier, .. } => {
                use SetQuantifier::{AllByName, ByName, DistinctByName};
                let (left, right) = (self.body(left)?, self.body(right)?);
                let is_by_name = matches!(set_quantifier, ByName | AllByName | DistinctByName);
                Ok(if is_by_name { left.into_iter().chain(right).unique().collect() } else { left })
            }
            SetExpr::Values(values) => {
                self.within(values)?;
                Ok((1..=values.rows.first().map_or(0, |row| row.len())).map(|n| format!("column{n}")).collect())
            }
            _ => Ok(vec![]),
        }
    }

    /// Returns the names of its columns, and whether some are under other names for the sake of ORDER BY.
    fn select(&mut self, select: &mut Select, mut order_by: Option<&mut OrderBy>) -> Result<(Vec<String>, bool)> {
        let level = self.scopes.len();
        self.scopes.push(Scope::default());
        for tables in &mut select.from {
            let scope = self.joins(tables, level)?;
            self.scopes[level].extend(scope);
        }
        let names = self.list(&mut select.projection)?;
        self.within(&mut select.selection)?;
        self.within(&mut select.group_by)?;
        self.within(&mut select.having)?;
        self.within(&mut select.qualify)?;
        self.within(&mut select.distinct)?;
        let mut hides = false;
        if let Some(OrderBy { kind: OrderByKind::Expressions(keys), .. }) = &mut order_by {
            hides = self.order(keys, select, &names)?;
        }
        self.scopes.truncate(level);
        Ok((unique(names.iter()), hides))
    }

    /// Rewords the names and the subqueries in some expressions.
    fn within(&mut self, node: &mut impl VisitMut) -> Result<()> {
        node.visit(&mut Mentions { resolver: self, nesting: 0 }).break_value().map_or(Ok(()), Err)
    }

    /// The value of a bare name, if DataFusion would not find it. One that is ambiguous is left for it to report.
    fn stand_in(&self, name: &Ident) -> Option<&Expr> {
        let name = folded(name);
        let level = self.scopes.iter().rposition(|scope| scope.stand_ins.contains_key(&name))?;
        let value = &self.scopes[level].stand_ins[&name];
        let mut rivals = self.scopes[level..].iter().flat_map(|scope| scope.named(&name));
        rivals.all(|column| column.value == *value).then_some(value)
    }
}

struct Mentions<'m, 'r> {
    resolver: &'m mut Resolver<'r>,
    /// How many subqueries the visit is in. Those have been reworded already.
    nesting: usize,
}

impl VisitorMut for Mentions<'_, '_> {
    type Break = SqlError;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<SqlError> {
        self.nesting += 1;
        let outcome = if self.nesting == 1 { self.resolver.query(query).err() } else { None };
        outcome.map_or(ControlFlow::Continue(()), ControlFlow::Break)
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<SqlError> {
        self.nesting -= 1;
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<SqlError> {
        if let (Expr::Identifier(name), 0) = (&*expr, self.nesting)
            && let Some(value) = self.resolver.stand_in(name)
        {
            *expr = value.clone();
        }
        ControlFlow::Continue(())
    }
}
