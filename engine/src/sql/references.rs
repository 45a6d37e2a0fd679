//! The tables that a query names, and how large it is once its CTEs and views are written out at each use.

use std::collections::HashMap;
use std::mem::replace;
use std::ops::ControlFlow;

use datafusion::common::TableReference;
use datafusion::sql::planner::object_name_to_table_reference;
use datafusion::sql::sqlparser::ast::{self, BinaryOperator, Expr, Ident, Query, TableFactor, VisitMut, VisitorMut};
use datafusion::sql::sqlparser::tokenizer::Span;
use tukwila_wrappers::catalog::Format;

use super::syntax::folded;
use super::tidy::{File, too_deep, too_large};
use super::{MAX_DEPTH, MAX_SIZE, Select, SqlError, Text};

/// One mention of a table.
pub struct Reference {
    pub target: Target,
    pub span: Span,
    /// What DataFusion asks for.
    pub(super) key: TableReference,
    /// What it qualifies the columns with.
    pub(super) qualifier: String,
}

pub enum Target {
    Name(Vec<Ident>),
    /// `location` is a path, glob or URL, and `name` is that without secrets.
    File {
        name: String,
        location: String,
        format: Option<Format>,
    },
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Extent {
    size: usize,
    depth: usize,
}

impl Extent {
    /// Of tables that are read side by side.
    pub fn of_union(tables: impl Iterator<Item = Self>) -> Self {
        tables.fold(Self::default(), |all, table| Self {
            size: (all.size + table.size + RELATION).min(MAX_SIZE),
            depth: all.depth.max(table.depth + SELECT_DEPTH),
        })
    }
}

/// What planning a table or a subquery costs, roughly, in expressions.
const RELATION: usize = 50;
/// The nodes that one SELECT usually stacks in a plan.
const SELECT_DEPTH: usize = 3;
/// How many ANDs and ORs count as a level. However they are bracketed, DataFusion makes one chain of them.
const CONDITIONS: usize = 8;

impl Select {
    /// Calls `resolve` at each mention of a table, which answers with the extent of a view.
    pub fn references<E: From<SqlError>>(
        &mut self,
        resolve: &mut dyn FnMut(Reference) -> Result<Extent, E>,
    ) -> Result<Extent, E> {
        let mut failure = None;
        let resolve = &mut |reference| resolve(reference).map_err(|error| failure = Some(error)).ok();
        let (text, files) = (&self.text, &self.notes.files);
        let mut walker = Walker {
            text,
            files,
            resolve,
            scopes: vec![],
            selects: vec![],
            size: 0,
            depth: 0,
            deepest: 0,
            doublings: 0,
            whole: Extent::default(),
        };
        let (outcome, whole) = (self.query.visit(&mut walker), walker.whole);
        failure.or(outcome.break_value().flatten().map(E::from)).map_or(Ok(whole), Err)
    }
}

struct Walker<'w> {
    text: &'w Text,
    files: &'w HashMap<String, File>,
    resolve: &'w mut dyn FnMut(Reference) -> Option<Extent>,
    scopes: Vec<Scope>,
    size: usize,
    depth: usize,
    /// The greatest depth within the innermost open query or SELECT.
    deepest: usize,
    /// For each open SELECT, its conditions so far, and `deepest` at its start.
    selects: Vec<(usize, usize)>,
    /// How many subqueries within expressions are open. DataFusion's checks double their work with each.
    doublings: u32,
    whole: Extent,
}

/// An open query.
struct Scope {
    ctes: Vec<String>,
    recursive: bool,
    /// Its first subqueries are its CTEs, and each is in scope once it has an extent here.
    finished: Vec<Extent>,
    /// The size and the depth at its start.
    start: Extent,
    /// That of the walker at its start.
    deepest: usize,
}

/// It breaks with nothing if `resolve` has failed.
type Flow = ControlFlow<Option<SqlError>>;

impl Walker<'_> {
    /// Counts something that lies below the current depth.
    fn add(&mut self, extent: Extent) -> Flow {
        self.size += extent.size << self.doublings;
        let depth = self.depth + extent.depth;
        self.deepest = self.deepest.max(depth);
        if depth > MAX_DEPTH {
            Flow::Break(Some(too_deep(self.text)))
        } else if self.size > MAX_SIZE {
            Flow::Break(Some(too_large(self.text)))
        } else {
            Flow::Continue(())
        }
    }

    fn cte(&self, name: &str) -> Option<Extent> {
        self.scopes.iter().rev().find_map(|scope| {
            let position = scope.ctes.iter().position(|cte| cte == name)?;
            let is_itself = scope.recursive && position == scope.finished.len();
            scope.finished.get(position).copied().or(is_itself.then(Extent::default))
        })
    }
}

/// Joins are planned as a chain.
fn height(select: &ast::Select) -> usize {
    SELECT_DEPTH + select.from.iter().map(|tables| 1 + tables.joins.len()).sum::<usize>()
}

fn is_subquery(expr: &Expr) -> bool {
    matches!(expr, Expr::Subquery(_) | Expr::Exists { .. } | Expr::InSubquery { .. })
}

impl VisitorMut for Walker<'_> {
    type Break = Option<SqlError>;

    fn pre_visit_query(&mut self, query: &mut Query) -> Flow {
        let ctes = query.with.iter().flat_map(|with| &with.cte_tables).map(|cte| folded(&cte.alias.name)).collect();
        let recursive = query.with.as_ref().is_some_and(|with| with.recursive);
        let start = Extent { size: self.size, depth: self.depth };
        self.scopes.push(Scope {
            ctes,
            recursive,
            finished: vec![],
            start,
            deepest: replace(&mut self.deepest, self.depth),
        });
        Flow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> Flow {
        let Scope { start, deepest, .. } = self.scopes.pop().expect("each query has a scope");
        self.whole = Extent { size: self.size - start.size, depth: replace(&mut self.deepest, deepest) - start.depth };
        self.scopes.last_mut().into_iter().for_each(|outer| outer.finished.push(self.whole));
        self.add(Extent { size: 0, ..self.whole })
    }

    fn pre_visit_select(&mut self, select: &mut ast::Select) -> Flow {
        self.selects.push((0, replace(&mut self.deepest, self.depth)));
        self.depth += height(select);
        self.add(Extent { size: RELATION, depth: 0 })
    }

    fn post_visit_select(&mut self, select: &mut ast::Select) -> Flow {
        self.depth -= height(select);
        let (conditions, before) = self.selects.pop().expect("each SELECT has an entry");
        let depth = replace(&mut self.deepest, before) - self.depth + conditions / CONDITIONS;
        self.add(Extent { size: 0, depth })
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> Flow {
        if let (Expr::BinaryOp { op: BinaryOperator::And | BinaryOperator::Or, .. }, Some(select)) =
            (&expr, self.selects.last_mut())
        {
            select.0 += 1;
        }
        self.doublings += u32::from(is_subquery(expr));
        self.add(Extent { size: 1, depth: 0 })
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> Flow {
        self.doublings -= u32::from(is_subquery(expr));
        Flow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> Flow {
        let TableFactor::Table { name, alias, args: None, .. } = factor else { return Flow::Continue(()) };
        let parts: Vec<Ident> = name.0.iter().filter_map(|part| part.as_ident().cloned()).collect();
        let span = Span::union_iter(parts.iter().map(|part| part.span));
        let Ok(key) = object_name_to_table_reference(name.clone(), true) else {
            return Flow::Break(Some(self.text.mistake(span, "a table's name has at most three parts")));
        };
        let extent = self.cte(&key.to_string()).or_else(|| {
            let target = match self.files.get(key.table()).filter(|_| parts[0].quote_style == Some('\'')).cloned() {
                Some((location, format)) => Target::File { name: key.table().into(), location, format },
                None => Target::Name(parts),
            };
            let qualifier = alias.as_ref().map_or_else(|| key.table().into(), |alias| folded(&alias.name));
            (self.resolve)(Reference { target, span, key, qualifier })
        });
        extent.map_or(Flow::Break(None), |extent| self.add(Extent { size: extent.size + RELATION, ..extent }))
    }
}
