//! A statement that is parsed once, and given its parameters any number of times.

use std::ops::ControlFlow;

use datafusion::common::ScalarValue;
use datafusion::sql::sqlparser::ast::{self, Expr, Query, Value, ValueWithSpan, Visit, VisitMut, Visitor, VisitorMut};
use datafusion::sql::sqlparser::tokenizer::{Span, Token};
use itertools::Itertools;

use super::statement::{tokenize, untidied};
use super::tokens::parameter;
use super::{MAX_DEPTH, Parameters, Result, STACK, Select, SqlError, Statement, Text, tidy};

#[derive(Clone)]
pub struct Template {
    pub text: Text,
    /// Without the `$`, each once. Numbers come first, in their order.
    pub parameters: Vec<String>,
    /// As it was written, since how it is tidied depends on the values. Statements other than queries are read anew.
    pub query: Option<Query>,
    quoted: Vec<String>,
}

/// A tree takes far more room than its text, and until it is tidied, a chain of ORs or UNIONs is as deep as it is long.
/// A larger or deeper statement is read anew, which costs little next to planning it.
const KEPT_TOKENS: usize = 1 << 15;
const KEPT_DEPTH: usize = 2 * MAX_DEPTH;

impl Template {
    pub fn parse(text: Text) -> Result<Self> {
        let tokens = tokenize(&text)?;
        let names = tokens.iter().filter_map(|token| match &token.token {
            Token::Placeholder(name) => Some(name.strip_prefix('$').unwrap_or(name).to_owned()),
            _ => None,
        });
        let parameters = names.unique().sorted_by_key(|name| name.parse().unwrap_or(usize::MAX)).collect();
        let is_shallow = |query: &Query| Visit::visit(query, &mut Depth(0)).is_continue();
        let (query, quoted) =
            if tokens.len() <= KEPT_TOKENS { untidied(&text, tokens, is_shallow)? } else { None }.unzip();
        Ok(Self { text, parameters, query, quoted: quoted.unwrap_or_default() })
    }

    pub fn bind(&self, parameters: &Parameters) -> Result<Statement> {
        let Some(query) = &self.query else { return Statement::parse(self.text.clone(), parameters) };
        let mut values = vec![];
        let select = self.filled(query, &mut |name, span| {
            let value = parameter(name, parameters, &self.text, span)?;
            Ok(match value.try_as_str() {
                Some(Some(text)) => Value::SingleQuotedString(text.into()),
                _ => {
                    values.push(value.clone());
                    Value::Placeholder(format!("${}", values.len()))
                }
            })
        })?;
        Ok(Statement::Select(Select { values, ..select }))
    }

    /// The query with `$1`, `$2` and so on left in its plan, for [`Self::parameters`] in their order. Each has the type
    /// of its value in `known`, if there is one.
    pub fn open(&self, known: &Parameters) -> Option<Result<Select>> {
        let value = |name| known.get(name).cloned().unwrap_or(ScalarValue::Null);
        let select = self.filled(self.query.as_ref()?, &mut |name, _| {
            Ok(Value::Placeholder(format!("${}", 1 + self.parameters.iter().take_while(|own| *own != name).count())))
        });
        Some(select.map(|select| Select {
            values: self.parameters.iter().map(value).collect(),
            is_open: true,
            ..select
        }))
    }

    /// Runs `work`, which may walk or copy the tree.
    pub fn with_stack<T>(&self, work: impl FnOnce() -> T) -> T {
        stacker::maybe_grow(STACK, STACK, work)
    }

    fn filled(&self, query: &Query, fill: Fill) -> Result<Select> {
        self.with_stack(|| {
            let (text, mut query) = (self.text.clone(), Box::new(query.clone()));
            VisitMut::visit(&mut query, &mut Filler(fill)).break_value().map_or(Ok(()), Err)?;
            let notes = tidy::tidy(&mut query, &text)?;
            Ok(Select { text, query, quoted: self.quoted.clone(), values: vec![], is_open: false, notes })
        })
    }
}

/// Breaks beyond [`KEPT_DEPTH`]. Every SELECT counts, since any may be a link in a chain.
struct Depth(usize);

impl Depth {
    fn descend(&mut self) -> ControlFlow<()> {
        self.0 += 1;
        if self.0 > KEPT_DEPTH { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }
}

impl Visitor for Depth {
    type Break = ();

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
        let mut body = &*query.body;
        while let ast::SetExpr::SetOperation { left, .. } = body {
            self.descend()?;
            body = left;
        }
        self.descend()
    }

    fn pre_visit_select(&mut self, _: &ast::Select) -> ControlFlow<()> {
        self.descend()
    }

    fn pre_visit_expr(&mut self, _: &Expr) -> ControlFlow<()> {
        self.descend()
    }

    fn post_visit_expr(&mut self, _: &Expr) -> ControlFlow<()> {
        self.0 -= 1;
        ControlFlow::Continue(())
    }
}

/// Gives what is to stand for the parameter of this name.
type Fill<'f> = &'f mut dyn FnMut(&str, Span) -> Result<Value>;

struct Filler<'f>(Fill<'f>);

impl VisitorMut for Filler<'_> {
    type Break = SqlError;

    fn pre_visit_value(&mut self, ValueWithSpan { value, span }: &mut ValueWithSpan) -> ControlFlow<SqlError> {
        if let Value::Placeholder(name) = value {
            match self.0(name.strip_prefix('$').unwrap_or(name), *span) {
                Ok(filled) => *value = filled,
                Err(mistake) => return ControlFlow::Break(mistake),
            }
        }
        ControlFlow::Continue(())
    }
}
