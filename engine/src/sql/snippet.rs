//! Pieces of a query that are easier to write as SQL than to build.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{Expr, Query, TableFactor, VisitMut, VisitorMut};
use datafusion::sql::sqlparser::parser::{Parser, ParserError};

use super::dialect::Tukwila;

/// What goes into a snippet: `__0`, `__1` and so on stand for the values, and the table `__rows` for the query.
#[derive(Default)]
pub struct Snippet<'t> {
    pub values: &'t [Expr],
    pub rows: Option<&'t Query>,
}

impl Snippet<'_> {
    pub fn expr(&mut self, sql: &str) -> Expr {
        self.filled(sql, |parser| parser.parse_expr())
    }

    pub fn query(&mut self, sql: &str) -> Box<Query> {
        self.filled(sql, |parser| parser.parse_query())
    }

    /// `sql` holds nothing that a user wrote.
    fn filled<T: VisitMut>(&mut self, sql: &str, parse: fn(&mut Parser) -> Result<T, ParserError>) -> T {
        let parsed = Parser::new(&Tukwila::for_text(sql)).try_with_sql(sql).and_then(|mut parser| parse(&mut parser));
        let mut tree = parsed.expect("a snippet is SQL");
        let ControlFlow::Continue(()) = tree.visit(self);
        tree
    }
}

impl VisitorMut for Snippet<'_> {
    type Break = !;

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<!> {
        if let Expr::Identifier(name) = expr
            && let Some(position) = name.value.strip_prefix("__").and_then(|digits| digits.parse::<usize>().ok())
        {
            *expr = self.values[position].clone();
        }
        ControlFlow::Continue(())
    }

    fn post_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<!> {
        if let (TableFactor::Table { alias, .. }, Some(rows)) = (&mut *factor, self.rows) {
            let (alias, subquery) = (alias.take(), Box::new(rows.clone()));
            *factor = TableFactor::Derived { lateral: false, subquery, alias, sample: None };
        }
        ControlFlow::Continue(())
    }
}
