//! In `a FULL JOIN b USING (k)` a bare `k` is `coalesce(a.k, b.k)`, and in a right join it is `b.k`. DataFusion always
//! takes `a.k`, so such joins are spelled out with ON.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::*;

use super::Reworded;
use crate::sql::syntax::{binary, call, folded, table_alias, take_expr};

const UNCLEAR: &str = "RIGHT or FULL JOIN without ON, unless it joins named tables with USING on the same columns,";

pub fn spell_out(query: &mut Query) -> Reworded {
    let is_single = matches!(*query.body, SetExpr::Select(_));
    let mut bodies = vec![&mut *query.body];
    while let Some(body) = bodies.pop() {
        match body {
            SetExpr::SetOperation { left, right, .. } => bodies.extend([&mut **left, &mut **right]),
            SetExpr::Select(select) => {
                let is_needed = select.from.iter_mut().any(is_affected);
                if is_needed {
                    rewrite(select, query.order_by.as_mut().filter(|_| is_single))?;
                }
            }
            _ => {}
        }
    }
    Ok(())
}

/// The USING lists of a FROM item, but for those in brackets.
pub fn lists(tables: &mut TableWithJoins) -> impl Iterator<Item = &mut Vec<ObjectName>> {
    tables.joins.iter_mut().filter_map(|join| match constraint(&mut join.join_operator)? {
        (JoinConstraint::Using(columns), _) => Some(columns),
        _ => None,
    })
}

/// Whose value a shared column takes.
#[derive(PartialEq)]
enum Side {
    Left,
    Right,
    Either,
}

fn constraint(operator: &mut JoinOperator) -> Option<(&mut JoinConstraint, Side)> {
    use JoinOperator::*;
    match operator {
        Join(constraint) | Inner(constraint) | Left(constraint) | LeftOuter(constraint) => {
            Some((constraint, Side::Left))
        }
        Right(constraint) | RightOuter(constraint) => Some((constraint, Side::Right)),
        FullOuter(constraint) => Some((constraint, Side::Either)),
        _ => None,
    }
}

fn is_affected(tables: &mut TableWithJoins) -> bool {
    let nested = |factor: &mut TableFactor| match factor {
        TableFactor::NestedJoin { table_with_joins, .. } => is_affected(table_with_joins),
        _ => false,
    };
    nested(&mut tables.relation)
        || tables.joins.iter_mut().any(|join| {
            let shared = constraint(&mut join.join_operator);
            matches!(shared, Some((JoinConstraint::Using(_) | JoinConstraint::Natural, Side::Right | Side::Either)))
                || nested(&mut join.relation)
        })
}

fn rewrite(select: &mut Select, order_by: Option<&mut OrderBy>) -> Reworded {
    let [from] = &mut select.from[..] else { return Err(UNCLEAR) };
    let first = name(&mut from.relation, 0)?;
    let mut merged = Merged { columns: vec![], nesting: 0 };
    // Each table, with those of its columns that are merged.
    let mut tables = vec![(first.clone(), vec![])];
    for join in &mut from.joins {
        let table = name(&mut join.relation, tables.len())?;
        let mut shared = vec![];
        match constraint(&mut join.join_operator) {
            Some((constraint @ JoinConstraint::Using(_), side)) => {
                let JoinConstraint::Using(columns) = constraint else { unreachable!() };
                shared = columns.clone();
                let mut equalities = vec![];
                for column in &shared {
                    let [ObjectNamePart::Identifier(column)] = &column.0[..] else { return Err(UNCLEAR) };
                    let of = |table: &[Ident]| Expr::CompoundIdentifier([table, std::slice::from_ref(column)].concat());
                    if let [(_, own)] = &mut tables[..] {
                        merged.columns.push((column.clone(), of(&first)));
                        own.push(column.clone().into());
                    }
                    let value = merged.get(column).ok_or(UNCLEAR)?;
                    equalities.push(binary(value.clone(), BinaryOperator::Eq, of(&table)));
                    match side {
                        Side::Left => {}
                        Side::Right => *value = of(&table),
                        Side::Either => *value = call("coalesce", [take_expr(value), of(&table)]),
                    }
                }
                let all = equalities.into_iter().reduce(|a, b| binary(a, BinaryOperator::And, b));
                *constraint = JoinConstraint::On(all.ok_or(UNCLEAR)?);
            }
            Some((JoinConstraint::On(condition), _)) => merged.substitute(condition),
            _ => return Err(UNCLEAR),
        }
        tables.push((table, shared));
    }

    let mut aliases = vec![];
    for item in std::mem::take(&mut select.projection) {
        match item {
            SelectItem::Wildcard(options) if options.to_string().is_empty() => {
                let shared =
                    merged.columns.iter().cloned().map(|(alias, expr)| SelectItem::ExprWithAlias { expr, alias });
                select.projection.extend(shared.chain(tables.iter().map(|(table, shared)| all_but(table, shared))));
            }
            SelectItem::Wildcard(_) => return Err("EXCLUDE or REPLACE over a RIGHT or FULL JOIN with USING"),
            SelectItem::UnnamedExpr(Expr::Identifier(alias)) if merged.get(&alias).is_some() => {
                let expr = merged.get(&alias).cloned().ok_or(UNCLEAR)?;
                select.projection.push(SelectItem::ExprWithAlias { expr, alias });
            }
            mut item => {
                merged.substitute(&mut item);
                if let SelectItem::ExprWithAlias { alias, .. } = &item {
                    aliases.push(folded(alias));
                }
                select.projection.push(item);
            }
        }
    }
    merged.substitute(&mut select.selection);
    merged.substitute(&mut select.group_by);
    merged.substitute(&mut select.having);
    merged.substitute(&mut select.qualify);
    merged.substitute(&mut select.named_window);
    merged.substitute(&mut select.distinct);
    // In ORDER BY a name of the select list comes first.
    merged.columns.retain(|(column, _)| !aliases.contains(&folded(column)));
    order_by.into_iter().for_each(|order_by| merged.substitute(order_by));
    Ok(())
}

/// What qualifies the columns of a table. A subquery without a name is given one.
fn name(factor: &mut TableFactor, position: usize) -> Reworded<Vec<Ident>> {
    match factor {
        TableFactor::Table { name, alias: None, args: None, .. } if !name.to_string().starts_with('\'') => {
            Ok(name.0.iter().filter_map(|part| part.as_ident().cloned()).collect())
        }
        TableFactor::Table { alias, .. } | TableFactor::Derived { alias, .. } => {
            let name = Ident::new(format!("table{}", position + 1));
            Ok(vec![alias.get_or_insert(table_alias(name)).name.clone()])
        }
        _ => Err(UNCLEAR),
    }
}

fn all_but(table: &[Ident], columns: &[ObjectName]) -> SelectItem {
    let opt_exclude = (!columns.is_empty()).then(|| ExcludeSelectItem::Multiple(columns.to_vec()));
    let table = SelectItemQualifiedWildcardKind::ObjectName(table.to_vec().into());
    SelectItem::QualifiedWildcard(table, WildcardAdditionalOptions { opt_exclude, ..Default::default() })
}

/// The value of each shared column. As a visitor, it puts that in place of the bare name outside of subqueries.
struct Merged {
    columns: Vec<(Ident, Expr)>,
    nesting: usize,
}

impl Merged {
    fn get(&mut self, name: &Ident) -> Option<&mut Expr> {
        self.columns.iter_mut().find(|(column, _)| folded(column) == folded(name)).map(|(_, value)| value)
    }

    fn substitute(&mut self, within: &mut impl VisitMut) {
        let _ = within.visit(self);
    }
}

impl VisitorMut for Merged {
    type Break = ();

    fn pre_visit_query(&mut self, _: &mut Query) -> ControlFlow<()> {
        self.nesting += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<()> {
        self.nesting -= 1;
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        if let (Expr::Identifier(name), 0) = (&*expr, self.nesting)
            && let Some(value) = self.get(name)
        {
            *expr = value.clone();
        }
        ControlFlow::Continue(())
    }
}
