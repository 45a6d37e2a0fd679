//! Which tables' columns a query could show. To describe a table is to open its source, which `\d orders` should not do
//! for every file and API in the catalog.

use std::ops::ControlFlow;

use datafusion::arrow::array::StringArray;
use datafusion::arrow::compute::like;
use datafusion::sql::sqlparser::ast::*;
use itertools::Itertools;
use tukwila_engine::session::syntax::folded;
use tukwila_engine::session::{Listed, Parameters};

use super::reword::catalog_name;
use super::snapshot::Snapshot;

pub enum Wanted {
    All,
    /// A table's id, or its name as `regclass` reads it.
    Id(Value),
    /// A name, or a pattern for LIKE.
    Name(Value),
}

pub fn wanted(query: &Query) -> Vec<Wanted> {
    let mut finder = Finder { wanted: vec![], readers: 0, narrowed: 0 };
    _ = query.visit(&mut finder);
    if finder.readers > finder.narrowed { vec![Wanted::All] } else { finder.wanted }
}

pub fn pick(wanted: &[Wanted], parameters: &Parameters, snapshot: &Snapshot) -> Vec<Listed> {
    let text = |value: &Value| match value {
        Value::Placeholder(name) => {
            parameters.get(&name[1..]).filter(|value| !value.is_null()).map(ToString::to_string)
        }
        Value::Number(digits, _) => Some(digits.clone()),
        other => other.clone().into_string(),
    };
    let names = StringArray::from_iter_values(snapshot.tables.values().map(|table| &table.name));
    let picked = wanted.iter().flat_map(|wanted| -> Vec<i32> {
        match wanted {
            Wanted::All => snapshot.tables.keys().copied().collect(),
            Wanted::Id(id) => text(id).and_then(|id| snapshot.find(&id)).into_iter().collect(),
            Wanted::Name(name) => {
                let Some(name) = text(name) else { return vec![] };
                let matches = like(&names, &StringArray::new_scalar(&name)).ok();
                let is_picked =
                    |at| names.value(at) == name || matches.as_ref().is_none_or(|matches| matches.value(at));
                snapshot.tables.keys().enumerate().filter(|(at, _)| is_picked(*at)).map(|(_, oid)| *oid).collect()
            }
        }
    });
    picked.unique().map(|oid| snapshot.tables[&oid].clone()).collect()
}

struct Finder {
    wanted: Vec<Wanted>,
    /// The mentions of a table of columns, and how many of them are held to certain tables.
    readers: usize,
    narrowed: usize,
}

impl Visitor for Finder {
    type Break = ();

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<()> {
        self.readers += usize::from(reader(factor).is_some());
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &Select) -> ControlFlow<()> {
        let filters = conjuncts(select.selection.iter().collect());
        let joins = select.from.iter().flat_map(|tables| &tables.joins);
        let conditions = joins.clone().filter_map(|join| match &join.join_operator {
            JoinOperator::Join(on) | JoinOperator::Inner(on) | JoinOperator::Left(on) | JoinOperator::LeftOuter(on) => {
                if let JoinConstraint::On(condition) = on {
                    Some(condition)
                } else {
                    None
                }
            }
            _ => None,
        });
        let links = conjuncts(conditions.chain(filters.iter().copied()).collect());
        let constants = |table: &str, name: &str| filters.iter().find_map(|filter| constants(filter, table, name));
        for factor in select.from.iter().map(|tables| &tables.relation).chain(joins.map(|join| &join.relation)) {
            let names = |values: Vec<Value>| values.into_iter().map(Wanted::Name).collect_vec();
            let ids = |values: Vec<Value>| values.into_iter().map(Wanted::Id).collect_vec();
            let wanted = match reader(factor) {
                Some((alias, true)) => constants(&alias, "attrelid").map(ids).or_else(|| {
                    let mut classes = links.iter().filter_map(|link| class_of(link, &alias));
                    classes.find_map(|class| {
                        constants(&class, "relname").map(names).or_else(|| constants(&class, "oid").map(ids))
                    })
                }),
                Some((alias, false)) => constants(&alias, "table_name").map(names),
                None => None,
            };
            self.narrowed += usize::from(wanted.is_some());
            self.wanted.extend(wanted.into_iter().flatten());
        }
        ControlFlow::Continue(())
    }
}

/// The alias of a table of columns, and whether it is `pg_attribute`.
fn reader(factor: &TableFactor) -> Option<(String, bool)> {
    let name = catalog_name(factor).filter(|name| name == "pg_attribute" || name == "information_schema.columns")?;
    let TableFactor::Table { alias, .. } = factor else { return None };
    let own = name.trim_start_matches("information_schema.");
    Some((alias.as_ref().map_or(own.into(), |alias| folded(&alias.name)), name == "pg_attribute"))
}

fn conjuncts(mut open: Vec<&Expr>) -> Vec<&Expr> {
    let mut conjuncts = vec![];
    while let Some(expr) = open.pop() {
        match expr {
            Expr::BinaryOp { left, op: BinaryOperator::And, right } => open.extend([&**left, right]),
            Expr::Nested(inner) => open.push(inner),
            _ => conjuncts.push(expr),
        }
    }
    conjuncts
}

/// What qualifies `expr`, which is empty for nothing, if it is a column of this name.
fn qualifier(expr: &Expr, name: &str) -> Option<String> {
    match expr {
        Expr::Identifier(own) if folded(own) == name => Some(String::new()),
        Expr::CompoundIdentifier(parts) => match &parts[..] {
            [.., table, own] if folded(own) == name => Some(folded(table)),
            _ => None,
        },
        _ => None,
    }
}

fn is_column(expr: &Expr, table: &str, name: &str) -> bool {
    qualifier(expr, name).is_some_and(|own| own.is_empty() || own == table)
}

/// The `c` of `c.oid = attributes.attrelid`.
fn class_of(link: &Expr, attributes: &str) -> Option<String> {
    let Expr::BinaryOp { left, op: BinaryOperator::Eq, right } = link else { return None };
    [(left, right), (right, left)]
        .into_iter()
        .find_map(|(a, c)| qualifier(c, "oid").filter(|_| is_column(a, attributes, "attrelid")))
}

/// Those that a filter holds a column to.
fn constants(filter: &Expr, table: &str, name: &str) -> Option<Vec<Value>> {
    let (column, values) = match filter {
        Expr::BinaryOp { left, op: BinaryOperator::Eq, right } => (left, std::slice::from_ref(&**right)),
        Expr::Like { negated: false, any: false, expr, pattern, escape_char: None } if name.ends_with("name") => {
            (expr, std::slice::from_ref(&**pattern))
        }
        Expr::InList { expr, list, negated: false } => (expr, &list[..]),
        _ => return None,
    };
    is_column(column, table, name).then(|| values.iter().map(constant).collect())?
}

fn constant(expr: &Expr) -> Option<Value> {
    match expr {
        Expr::Value(value) => Some(value.value.clone()),
        Expr::Nested(inner) | Expr::Cast { expr: inner, .. } => constant(inner),
        _ => None,
    }
}
