//! A SELECT that joins an empty table has no rows, whatever it would compute of them. Tools ask about indexes, triggers
//! and the like in SQL that only PostgreSQL has, so such a SELECT is replaced by one that just names its columns.

use std::ops::ControlFlow;

use datafusion::execution::SessionStateDefaults;
use datafusion::sql::sqlparser::ast::*;
use datafusion::sql::sqlparser::tokenizer::Span;
use tukwila_engine::session::syntax::call;

use super::reword::{bare, catalog_name, column_name};
use super::tables::{Relation, relation};

type Flow = ControlFlow<()>;

pub fn prune(query: &mut Query) {
    _ = VisitMut::visit(query, &mut Pruner);
}

struct Pruner;

impl VisitorMut for Pruner {
    type Break = ();

    fn post_visit_select(&mut self, select: &mut Select) -> Flow {
        let named = |item: &SelectItem| {
            let alias = match item {
                SelectItem::UnnamedExpr(expr) => Ident::with_quote('"', column_name(expr)),
                SelectItem::ExprWithAlias { alias, .. } => alias.clone(),
                _ => return None,
            };
            Some(SelectItem::ExprWithAlias { expr: Expr::value(Value::Null), alias })
        };
        if is_void(select)
            && let Some(projection) = select.projection.iter().map(named).collect()
        {
            (select.projection, select.from, select.selection) =
                (projection, vec![], Some(Expr::value(Value::Boolean(false))));
            (select.group_by, select.having, select.distinct) = (GroupByExpr::Expressions(vec![], vec![]), None, None);
        }
        Flow::Continue(())
    }

    fn post_visit_query(&mut self, query: &mut Query) -> Flow {
        if has_no_rows(&query.body) {
            query.order_by = None;
        }
        Flow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> Flow {
        *expr = match expr {
            Expr::Subquery(query) if has_no_rows(&query.body) => Expr::value(Value::Null),
            Expr::Exists { subquery, negated } | Expr::InSubquery { subquery, negated, .. }
                if has_no_rows(&subquery.body) =>
            {
                Expr::value(Value::Boolean(*negated))
            }
            Expr::Function(Function { args: FunctionArguments::Subquery(query), .. }) if has_no_rows(&query.body) => {
                call("make_array", [])
            }
            _ => return Flow::Continue(()),
        };
        Flow::Continue(())
    }
}

fn has_no_rows(body: &SetExpr) -> bool {
    match body {
        SetExpr::Select(select) => is_void(select),
        SetExpr::Query(query) => has_no_rows(&query.body),
        SetExpr::SetOperation { left, right, .. } => has_no_rows(right) && has_no_rows(left),
        _ => false,
    }
}

fn is_void(select: &Select) -> bool {
    // What has been replaced is known by a condition that is in no text.
    let is_replaced = matches!(&select.selection, Some(Expr::Value(value)) if value.value == Value::Boolean(false) && value.span == Span::empty());
    is_replaced || select.from.iter().any(joins_nothing) && !has_a_row_anyway(select)
}

fn joins_nothing(tables: &TableWithJoins) -> bool {
    use JoinOperator::*;
    tables.joins.iter().fold(is_empty(&tables.relation), |is_void, join| match join.join_operator {
        Join(_) | Inner(_) | CrossJoin(_) => is_void || is_empty(&join.relation),
        Left(_) | LeftOuter(_) => is_void,
        _ => false,
    })
}

fn is_empty(factor: &TableFactor) -> bool {
    match (factor, catalog_name(factor).as_deref().and_then(relation)) {
        (_, Some(Relation::Empty(_))) => true,
        (_, Some(Relation::View(view))) => has_no_rows(&view.body),
        (TableFactor::Derived { subquery, .. }, _) => has_no_rows(&subquery.body),
        (TableFactor::NestedJoin { table_with_joins, .. }, _) => joins_nothing(table_with_joins),
        _ => false,
    }
}

/// As an aggregate has, with no groups or with grouping sets.
fn has_a_row_anyway(select: &Select) -> bool {
    match &select.group_by {
        GroupByExpr::Expressions(keys, _) if !keys.is_empty() => keys
            .iter()
            .any(|key| matches!(key, Expr::GroupingSets(_) | Expr::Rollup(_) | Expr::Cube(_) | Expr::Tuple(_))),
        _ => select.having.is_some() || Visit::visit(&select.projection, &mut Aggregates { depth: 0 }).is_break(),
    }
}

/// Breaks at an aggregate that is in no subquery.
struct Aggregates {
    depth: usize,
}

impl Visitor for Aggregates {
    type Break = ();

    fn pre_visit_query(&mut self, _: &Query) -> Flow {
        self.depth += 1;
        Flow::Continue(())
    }

    fn post_visit_query(&mut self, _: &Query) -> Flow {
        self.depth -= 1;
        Flow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &Expr) -> Flow {
        let (Expr::Function(Function { name, over: None, .. }), 0) = (expr, self.depth) else {
            return Flow::Continue(());
        };
        let (name, aggregates) = (bare(name).unwrap_or_default(), SessionStateDefaults::default_aggregate_functions());
        let is_known = aggregates.iter().any(|known| known.name() == name || known.aliases().contains(&name));
        if is_known || name.ends_with("_agg") || name == "every" { Flow::Break(()) } else { Flow::Continue(()) }
    }
}
