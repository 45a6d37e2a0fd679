//! `unnest`, `generate_series` and `range` in FROM. DataFusion takes them only of constants, and without ordinality, so
//! any other becomes a lateral subquery that unnests a list.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::*;
use itertools::Itertools;

use crate::sql::snippet::Snippet;
use crate::sql::syntax::{call, quoted, table_alias, unnamed};

/// The column of a series.
pub const VALUE: &str = "value";

/// Says whether `factor` is such a function, and its one column has not been given a name.
pub fn spell_out(factor: &mut TableFactor) -> bool {
    let is_table = matches!(factor, TableFactor::Table { .. });
    let (lists, is_numbered, alias, name) = match factor {
        TableFactor::UNNEST { alias, array_exprs, with_offset: false, with_ordinality, .. } => {
            let name = alias.as_ref().map_or_else(|| Ident::new("unnest"), |alias| alias.name.clone());
            (array_exprs.clone(), *with_ordinality, alias, name)
        }
        TableFactor::Table { name, alias, args: Some(TableFunctionArgs { args, .. }), with_ordinality, .. }
        | TableFactor::Function { name, alias, args, with_ordinality, .. } => {
            let name = name.to_string().to_lowercase();
            let name = name.split('#').next().unwrap_or_default();
            let Some(arguments) = args.iter().map(|argument| unnamed(argument).cloned()).collect::<Option<Vec<_>>>()
            else {
                return false;
            };
            match name {
                "unnest" => {
                    let name = alias.as_ref().map_or_else(|| Ident::new(name), |alias| alias.name.clone());
                    (arguments, *with_ordinality, alias, name)
                }
                "generate_series" | "range" if !is_table || *with_ordinality || varies(&arguments) => {
                    (vec![call(name, arguments)], *with_ordinality, alias, Ident::new(VALUE))
                }
                _ => return alias.as_ref().is_some_and(|alias| alias.columns.is_empty()),
            }
        }
        _ => return false,
    };
    let mut items = (0..lists.len()).map(|n| format!("unnest(__{n}) as unnest_{n}")).collect_vec();
    if is_numbered {
        let lengths = (0..lists.len()).map(|n| format!("array_length(__{n})::bigint")).join(", ");
        items.push(format!("unnest(generate_series(1, greatest({lengths}))) as ordinality"));
    }
    let subquery = Snippet { values: &lists, rows: None }.query(&format!("select {}", items.join(", ")));
    let mut alias = alias.take().unwrap_or_else(|| table_alias(quoted(&name.value)));
    let is_unnamed = alias.columns.is_empty();
    if is_unnamed {
        alias.columns.push(TableAliasColumnDef { name, data_type: None });
    }
    *factor = TableFactor::Derived { lateral: varies(&lists), subquery, alias: Some(alias), sample: None };
    is_unnamed
}

fn varies(arguments: &Vec<Expr>) -> bool {
    let found = visit_expressions(arguments, |expr| match expr {
        Expr::Identifier(_) | Expr::CompoundIdentifier(_) | Expr::Subquery(_) => ControlFlow::Break(()),
        _ => ControlFlow::Continue(()),
    });
    found.is_break()
}
