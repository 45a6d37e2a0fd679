//! Pieces of a query that are easier to write as SQL than to build.

use std::convert::Infallible;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{Expr, Query, TableFactor, VisitMut, VisitorMut};
use datafusion::sql::sqlparser::parser::Parser;

use super::dialect::Tukwila;

/// What goes into a snippet: `__0`, `__1` and so on stand for the values, and the table `__rows` for the query.
#[derive(Default)]
pub struct Snippet<'t> {
    pub values: &'t [Expr],
    pub rows: Option<&'t Query>,
}

impl Snippet<'_> {
    /// `sql` holds nothing that a user wrote.
    pub fn expr(&mut self, sql: &str) -> Expr {
        let parsed = Parser::new(&Tukwila::for_text(sql)).try_with_sql(sql).and_then(|mut parser| parser.parse_expr());
        let mut expr = parsed.expect("a snippet is SQL");
        let ControlFlow::Continue(()) = expr.visit(self);
        expr
    }

    pub fn query(&mut self, sql: &str) -> Box<Query> {
        let Expr::Subquery(query) = self.expr(&format!("({sql})")) else { unreachable!("the snippet is a query") };
        query
    }
}

impl VisitorMut for Snippet<'_> {
    type Break = Infallible;

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Infallible> {
        if let Expr::Identifier(name) = expr
            && let Some(position) = name.value.strip_prefix("__").and_then(|digits| digits.parse::<usize>().ok())
        {
            *expr = self.values[position].clone();
        }
        ControlFlow::Continue(())
    }

    fn post_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Infallible> {
        if let (TableFactor::Table { alias, .. }, Some(rows)) = (&mut *factor, self.rows) {
            let (alias, subquery) = (alias.take(), Box::new(rows.clone()));
            *factor = TableFactor::Derived { lateral: false, subquery, alias, sample: None };
        }
        ControlFlow::Continue(())
    }
}
