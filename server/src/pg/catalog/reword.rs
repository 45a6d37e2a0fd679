//! Puts the catalog's names, types and operators in the engine's terms.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::*;
use datafusion::sql::sqlparser::dialect::{DuckDbDialect, PostgreSqlDialect};
use datafusion::sql::sqlparser::parser::Parser;
use itertools::Itertools;
use tukwila_engine::session::syntax::{call, folded, number, table_alias, take_expr};

use super::tables::{self, Relation};
use super::{DATABASE, Needs, functions};

type Flow = ControlFlow<()>;

/// Types whose values are ids, and are shown as names.
const NAMED_IDS: [&str; 4] = ["regclass", "regnamespace", "regproc", "regtype"];

pub fn reword(query: &mut Query, needs: &mut Needs) {
    let items = if let SetExpr::Select(select) = &mut *query.body { &mut select.projection[..] } else { &mut [] };
    for item in items {
        if let SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } = item {
            show_name(expr);
        }
    }
    _ = VisitMut::visit(query, &mut Reworder(needs));
}

struct Reworder<'n>(&'n mut Needs);

impl VisitorMut for Reworder<'_> {
    type Break = ();

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> Flow {
        let known = catalog_name(factor).and_then(|name| Some((tables::relation(&name)?, name)));
        let TableFactor::Table { name, alias, args, .. } = factor else { return Flow::Continue(()) };
        let Some((relation, whole)) = known else {
            if args.is_some() {
                unqualify(name);
            }
            return Flow::Continue(());
        };
        alias.get_or_insert_with(|| table_alias(whole.rsplit('.').next().unwrap_or_default().into()));
        match relation {
            Relation::View(view) => {
                *factor = TableFactor::Derived {
                    lateral: false,
                    subquery: view.clone().into(),
                    alias: alias.take(),
                    sample: None,
                }
            }
            Relation::Made(table) | Relation::Builtin(table) | Relation::Empty(table) => {
                (*name, *args) = (Ident::with_quote('"', tables::registered(table)).into(), None);
                self.0.tables.insert(table);
            }
        }
        Flow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> Flow {
        while let Some(plainer) = plainer(expr) {
            *expr = plainer;
        }
        if let Expr::Function(Function { name, args, .. }) = expr
            && let Some(known) = bare(name).as_deref().and_then(functions::known)
        {
            self.0.functions.insert(known);
            if *args == FunctionArguments::None {
                *expr = call(known, []);
            }
        }
        Flow::Continue(())
    }
}

/// What to put in the place of `expr`, unless it can stay as it is or is changed where it is.
fn plainer(expr: &mut Expr) -> Option<Expr> {
    match expr {
        Expr::Identifier(name)
            if name.quote_style.is_none() && ["current_schema", "current_role"].contains(&&*folded(name)) =>
        {
            return Some(call(&folded(name), []));
        }
        Expr::CompoundIdentifier(parts) if parts.len() == 3 && is_system(&folded(&parts[0])) => drop(parts.remove(0)),
        // The engine's order is that of the collation C.
        Expr::Collate { expr, collation } if matches!(bare(collation)?.as_str(), "default" | "C") => {
            return Some(take_expr(expr));
        }
        Expr::BinaryOp { op, .. } => {
            let BinaryOperator::PGCustomBinaryOperator(words) = op else { return None };
            let Expr::BinaryOp { op: plain, .. } = parsed(&format!("a {} b", words.last()?))? else { return None };
            *op = plain;
        }
        Expr::Cast { expr: inner, data_type, .. } => match type_name(data_type) {
            Some(name) if NAMED_IDS.contains(&name.as_str()) => return Some(call(&name, [take_expr(inner)])),
            name => {
                if let Some(plain) = name.as_deref().and_then(plain_type) {
                    *data_type = plain;
                }
                if matches!(data_type, DataType::Text | DataType::Varchar(_)) {
                    show_name(inner);
                }
            }
        },
        Expr::Function(Function { name, args, .. }) => {
            unqualify(name);
            match (bare(name)?.as_str(), args) {
                ("array", FunctionArguments::Subquery(query)) => return array(query),
                ("array_upper", _) => {
                    *name = Ident::new("array_length").into();
                    let (expr, data_type) = (take_expr(expr).into(), DataType::BigInt(None));
                    return Some(Expr::Cast { kind: CastKind::Cast, expr, data_type, array: false, format: None });
                }
                _ => {}
            }
        }
        _ => {}
    }
    None
}

/// Makes a cast to one of [`NAMED_IDS`] give the name.
fn show_name(expr: &mut Expr) {
    match expr {
        Expr::Nested(inner) => show_name(inner),
        Expr::Cast { data_type, .. } => {
            if let Some(name) = type_name(data_type).filter(|name| NAMED_IDS.contains(&name.as_str())) {
                *expr = call(&format!("{name}_name"), [take_expr(expr)]);
            }
        }
        _ => {}
    }
}

fn type_name(of: &DataType) -> Option<String> {
    match of {
        DataType::Regclass => Some("regclass".into()),
        DataType::Custom(name, _) => {
            bare(name).or_else(|| (name.0[0].to_string() == "information_schema").then(|| "name".into()))
        }
        _ => None,
    }
}

fn plain_type(name: &str) -> Option<DataType> {
    let plain = match name {
        "oid" => "int",
        "name" | "char" | "bpchar" => "text",
        other => other,
    };
    Parser::new(&PostgreSqlDialect {}).try_with_sql(plain).ok()?.parse_data_type().ok()
}

/// `ARRAY(query)`, for a plain SELECT of one value.
fn array(query: &mut Query) -> Option<Expr> {
    let SetExpr::Select(select) = &mut *query.body else { return None };
    let is_plain = query.limit_clause.is_none()
        && select.distinct.is_none()
        && select.group_by == GroupByExpr::Expressions(vec![], vec![]);
    let ([SelectItem::UnnamedExpr(each)], true) = (&mut select.projection[..], is_plain) else { return None };
    if let ([TableWithJoins { relation, joins }], None, None) = (&select.from[..], &select.selection, &query.order_by)
        && let TableFactor::Table { name, alias: Some(alias), args: Some(arguments), .. } = relation
        && let ([FunctionArg::Unnamed(FunctionArgExpr::Expr(list))], []) = (&arguments.args[..], &joins[..])
        && bare(name).as_deref() == Some("unnest")
    {
        let mut lambda =
            Parser::new(&DuckDbDialect {}).try_with_sql(&format!("{} -> 1", alias.name)).ok()?.parse_expr().ok()?;
        let Expr::Lambda(LambdaFunction { body, .. }) = &mut lambda else { return None };
        **body = take_expr(each);
        return Some(call("array_transform", [list.clone(), lambda]));
    }
    let mut gathered = call("array_agg", [each.clone()]);
    if let Some(OrderBy { kind: OrderByKind::Expressions(mut keys), .. }) = query.order_by.take()
        && let Expr::Function(Function { args: FunctionArguments::List(list), .. }) = &mut gathered
    {
        keys.iter_mut().filter(|key| key.expr == number(1)).for_each(|key| key.expr = each.clone());
        list.clauses.push(FunctionArgumentClause::OrderBy(keys));
    }
    *each = gathered;
    Some(call("coalesce", [Expr::Subquery(query.clone().into()), call("make_array", [])]))
}

fn parsed(sql: &str) -> Option<Expr> {
    Parser::new(&PostgreSqlDialect {}).try_with_sql(sql).ok()?.parse_expr().ok()
}

fn is_system(schema: &str) -> bool {
    matches!(schema, "pg_catalog" | "information_schema")
}

fn unqualify(name: &mut ObjectName) {
    if name.0.len() == 2 && bare(name).is_some() {
        name.0.remove(0);
    }
}

/// A name that stands alone or is in `pg_catalog`.
pub(super) fn bare(name: &ObjectName) -> Option<String> {
    match &name.0.iter().map(|part| part.as_ident().map(folded)).collect::<Option<Vec<_>>>()?[..] {
        [name] => Some(name.clone()),
        [schema, name] if schema == "pg_catalog" => Some(name.clone()),
        _ => None,
    }
}

/// A table's name as [`tables::relation`] takes it.
pub(super) fn catalog_name(factor: &TableFactor) -> Option<String> {
    let TableFactor::Table { name, .. } = factor else { return None };
    let parts = name.0.iter().filter_map(ObjectNamePart::as_ident).map(folded).collect_vec();
    match parts.strip_prefix(&[DATABASE.to_owned()]).unwrap_or(&parts) {
        [schema, name] if schema == "information_schema" => Some(format!("{schema}.{name}")),
        [schema, name] if schema == "pg_catalog" => Some(name.clone()),
        [name] if !name.contains('.') => Some(name.clone()),
        _ => None,
    }
}

/// What PostgreSQL calls a column that has no alias.
pub fn column_name(expr: &Expr) -> String {
    let name = match expr {
        Expr::Nested(inner) | Expr::Cast { expr: inner, .. } | Expr::Collate { expr: inner, .. } => {
            return column_name(inner);
        }
        Expr::Identifier(name) => Some(name),
        Expr::CompoundIdentifier(parts) => parts.last(),
        Expr::Function(call) => call.name.0.last().and_then(ObjectNamePart::as_ident),
        Expr::Case { .. } => return "case".into(),
        Expr::Exists { .. } => return "exists".into(),
        _ => None,
    };
    name.map_or("?column?".into(), folded)
}
