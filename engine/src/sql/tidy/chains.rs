//! Chains of operators. The parser builds them in a loop, but everything after it recurses down them.

use std::mem::replace;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{Expr, SetExpr, SetOperator, SetQuantifier, Table, Visit, Visitor};
use datafusion::sql::sqlparser::tokenizer::Span;
use itertools::Itertools;

use crate::sql::syntax::take_expr;
use crate::sql::{MAX_DEPTH, SqlError, Text};

pub fn too_deep(text: &Text) -> SqlError {
    let message = format!("the query is more than {MAX_DEPTH} levels deep");
    text.mistake(Span::empty(), message)
        .help("each operator of a chain, each join, and each subquery, CTE and view counts")
}

pub fn too_large(text: &Text) -> SqlError {
    let message = "the query is too large, once its CTEs, views and nested subqueries are written out at each use";
    text.mistake(Span::empty(), message)
}

pub fn is_too_deep(expr: &Expr) -> bool {
    struct Depth(usize);
    impl Visitor for Depth {
        type Break = ();
        fn pre_visit_expr(&mut self, _: &Expr) -> ControlFlow<()> {
            self.0 += 1;
            if self.0 > MAX_DEPTH { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        }
        fn post_visit_expr(&mut self, _: &Expr) -> ControlFlow<()> {
            self.0 -= 1;
            ControlFlow::Continue(())
        }
    }
    Visit::visit(expr, &mut Depth(0)).is_break()
}

/// Makes a long chain of AND, or of OR, into a tree whose depth is logarithmic. The terms keep their order.
pub fn balance_logic(expr: &mut Expr) {
    let Expr::BinaryOp { op, .. } = expr else { return };
    let op = op.clone();
    let lefts = std::iter::successors(Some(&*expr), |link| match link {
        Expr::BinaryOp { left, op: same, .. } if *same == op => Some(left),
        _ => None,
    });
    if lefts.take(32).count() < 32 {
        return;
    }
    let (mut terms, mut rest) = (vec![], take_expr(expr));
    loop {
        match rest {
            Expr::BinaryOp { left, op: same, right } if same == op => {
                terms.push(*right);
                rest = *left;
            }
            first => break terms.push(first),
        }
    }
    let join = |left, right| Expr::BinaryOp { left: Box::new(left), op: op.clone(), right: Box::new(right) };
    *expr = terms.into_iter().rev().tree_reduce(join).expect("a chain has terms");
}

/// Does the same for UNION ALL, and returns the height of the result, or one that is too much.
pub fn balance_unions(body: &mut Box<SetExpr>, above: usize) -> usize {
    const UNION: SetOperator = SetOperator::Union;
    const ALL: SetQuantifier = SetQuantifier::All;
    if above > MAX_DEPTH || !matches!(**body, SetExpr::SetOperation { .. }) {
        return 1;
    }
    let hole = SetExpr::Table(Box::new(Table { table_name: None, schema_name: None }));
    let (mut terms, mut rest) = (vec![], replace(body, Box::new(hole)));
    while let SetExpr::SetOperation { op: UNION, set_quantifier: ALL, .. } = *rest {
        let SetExpr::SetOperation { left, right, .. } = *rest else { unreachable!() };
        terms.push(right);
        rest = left;
    }
    terms.push(rest);
    let measured = terms.into_iter().rev().map(|mut term| match &mut *term {
        SetExpr::SetOperation { left, right, .. } => {
            (1 + balance_unions(left, above + 1).max(balance_unions(right, above + 1)), term)
        }
        _ => (1, term),
    });
    let join = |(a, left): (usize, _), (b, right)| {
        (1 + a.max(b), Box::new(SetExpr::SetOperation { left, op: UNION, set_quantifier: ALL, right }))
    };
    // A recursive CTE's last term must stay the right side of the topmost union, so short chains are left as they are.
    let whole = if measured.len() < 8 { measured.reduce(join) } else { measured.tree_reduce(join) };
    let (height, whole) = whole.expect("a chain has terms");
    *body = whole;
    height
}
