//! The values that a subquery depends on, and the subquery computed for all of them at once.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, JoinConstraint, JoinType, NullEquality, Result, not_impl_err};
use datafusion::functions::expr_fn::coalesce;
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{
    Aggregate, Distinct, Expr, ExprFunctionExt, FetchType, Join, Limit, LogicalPlan, LogicalPlanBuilder as Builder,
    Operator, SkipType, Subquery, Union, Values, binary_expr, ident, lit,
};
use itertools::Itertools;

use super::Names;
use super::plain::{is_correlated, is_lateral, offers, outer_columns};

pub struct Domain {
    /// Each outer column, and what it is called here.
    names: Vec<(Column, String)>,
    /// Their distinct values.
    values: LogicalPlan,
}

impl Domain {
    pub(super) fn new(outer: &LogicalPlan, subquery: &LogicalPlan, names: &mut Names) -> Result<Self> {
        let Self { names, values } = Self::of(outer, outer_columns(subquery), names)?;
        Ok(Self { values: Builder::from(values).distinct()?.build()?, names })
    }

    /// One value for each outer row, which will do for a subquery that treats each on its own.
    pub(super) fn of(outer: &LogicalPlan, columns: Vec<Column>, names: &mut Names) -> Result<Self> {
        let names = columns.into_iter().unique().map(|column| (column, names.next("domain"))).collect_vec();
        let values = names.iter().map(|(column, name)| Expr::Column(column.clone()).alias(name));
        Ok(Self { values: Builder::from(outer.clone()).project(values)?.build()?, names })
    }

    /// Its columns in a plan that it has been spread over.
    pub fn columns(&self, plan: &LogicalPlan) -> Result<Vec<Expr>> {
        self.names
            .iter()
            .map(|(_, name)| Ok(plan.schema().qualified_field_with_unqualified_name(name)?.into()))
            .collect()
    }

    /// What joins the outer rows with such a plan.
    pub fn keys(&self, plan: &LogicalPlan) -> Result<Vec<(Expr, Expr)>> {
        Ok(self.names.iter().map(|(outer, _)| Expr::Column(outer.clone())).zip(self.columns(plan)?).collect())
    }

    /// The rows of `plan` for each value of the domain, with that value in further columns.
    pub(super) fn spread(&self, plan: &LogicalPlan, names: &mut Names) -> Result<LogicalPlan> {
        match plan {
            _ if self.names.is_empty() => Ok(plan.clone()),
            LogicalPlan::EmptyRelation(one) if one.produce_one_row => Ok(self.values.clone()),
            _ if !is_correlated(plan) => Builder::from(plan.clone()).cross_join(self.values.clone())?.build(),
            LogicalPlan::Sort(sort) => self.spread(&sort.input, names),
            LogicalPlan::Subquery(lateral) => self.spread(&lateral.subquery, names),
            LogicalPlan::Values(values) => self.spread(&as_selects(values)?, names),
            LogicalPlan::Limit(limit) => self.limit(limit, names),
            LogicalPlan::Aggregate(aggregate) => self.aggregate(aggregate, names),
            LogicalPlan::Join(join) => self.join(join, names),
            LogicalPlan::Union(union) => {
                let mut inputs = vec![];
                for input in &union.inputs {
                    let rows = self.spread(input, names)?;
                    let ordered = [columns(input), self.columns(&rows)?].concat();
                    inputs.push(Builder::from(rows).project(ordered)?.build()?);
                }
                self::union(inputs)
            }
            LogicalPlan::Projection(projection) => {
                let rows = self.spread(&projection.input, names)?;
                let own = self.columns(&rows)?;
                let exprs = self.bind(plan.clone(), &own)?.expressions();
                Builder::from(rows).project([exprs, own].concat())?.build()
            }
            LogicalPlan::Filter(_)
            | LogicalPlan::Window(_)
            | LogicalPlan::Unnest(_)
            | LogicalPlan::SubqueryAlias(_)
            | LogicalPlan::Distinct(Distinct::All(_)) => {
                let input = self.spread(plan.inputs()[0], names)?;
                let own = self.columns(&input)?;
                self.bind(plan.clone(), &own)?
                    .map_children(|_| Ok(Transformed::yes(input.clone())))?
                    .data
                    .recompute_schema()
            }
            _ => not_impl_err!("a subquery that reads the outer query in or below {}", plan.display()),
        }
    }

    /// Makes one node read `own` in place of the outer columns, and start its windows afresh for each value.
    fn bind(&self, node: LogicalPlan, own: &[Expr]) -> Result<LogicalPlan> {
        let node = redirect(node, &self.moves(own))?;
        let preserver = NamePreserver::new(&node);
        let bound = node.map_expressions(|expr| {
            let name = preserver.save(&expr);
            Ok(self.bind_expr(expr, own)?.update_data(|expr| name.restore(expr)))
        });
        Ok(bound?.data)
    }

    fn bind_expr(&self, expr: Expr, own: &[Expr]) -> Result<Transformed<Expr>> {
        expr.transform_up(|mut expr| {
            if let Expr::WindowFunction(call) = &mut expr {
                call.params.partition_by.extend_from_slice(own);
                return Ok(Transformed::yes(expr));
            }
            let Expr::OuterReferenceColumn(_, column) = &expr else { return Ok(Transformed::no(expr)) };
            let position = self.names.iter().position(|(outer, _)| outer == column);
            Ok(position.map_or(Transformed::no(expr), |n| Transformed::yes(own[n].clone())))
        })
    }

    /// Numbers the rows of each value, in the order of the sort beneath, if there is one.
    fn limit(&self, limit: &Limit, names: &mut Names) -> Result<LogicalPlan> {
        let (SkipType::Literal(skip), FetchType::Literal(fetch)) = (limit.get_skip_type()?, limit.get_fetch_type()?)
        else {
            return not_impl_err!("a LIMIT or OFFSET that is not a plain number, in a correlated subquery");
        };
        let (input, order) = match &*limit.input {
            LogicalPlan::Sort(sort) => (&sort.input, &sort.expr[..]),
            LogicalPlan::Projection(projection) if is_sorted(&projection.input) => {
                let limit = LogicalPlan::Limit(Limit { input: Arc::clone(&projection.input), ..limit.clone() });
                return self.spread(&Builder::from(limit).project(projection.expr.clone())?.build()?, names);
            }
            input if is_sorted(input) => return not_impl_err!("a LIMIT outside the subquery that has its ORDER BY"),
            _ => (&limit.input, &[][..]),
        };
        let rows = self.spread(input, names)?;
        let (own, kept, place) = (self.columns(&rows)?, columns(&rows), names.next("place"));
        let number = row_number().partition_by(vec![]);
        let number = if order.is_empty() { number } else { number.order_by(order.to_vec()) };
        let numbered = Builder::from(rows).window([self.bind_expr(number.build()?, &own)?.data.alias(&place)])?;
        let last = fetch.map_or(u64::MAX, |fetch| (skip as u64).saturating_add(fetch as u64));
        numbered.filter(ident(&place).gt(lit(skip as u64)).and(ident(&place).lt_eq(lit(last))))?.project(kept)?.build()
    }

    fn aggregate(&self, aggregate: &Aggregate, names: &mut Names) -> Result<LogicalPlan> {
        let rows = self.spread(&aggregate.input, names)?;
        let own = self.columns(&rows)?;
        let LogicalPlan::Aggregate(Aggregate { group_expr, aggr_expr, .. }) =
            self.bind(LogicalPlan::Aggregate(aggregate.clone()), &own)?
        else {
            unreachable!("binding keeps the kind of a node")
        };
        if let [Expr::GroupingSet(_)] = group_expr[..] {
            return not_impl_err!("grouping sets in a correlated subquery");
        }
        if !group_expr.is_empty() {
            return Builder::from(rows).aggregate([group_expr, own].concat(), aggr_expr)?.build();
        }
        // With no GROUP BY there is a row also for a value that has none, and in it counts are zero.
        let groups = own.into_iter().map(|column| column.alias(names.next("group"))).collect_vec();
        let totals = Builder::from(rows).aggregate(groups, aggr_expr.clone())?.build()?;
        let (own, mut results) = (self.columns(&self.values)?, columns(&totals));
        let keys = own.iter().cloned().zip(results.drain(..own.len())).collect();
        let results = results.into_iter().zip(aggr_expr).map(|(result, call)| match call.unalias_nested().data {
            Expr::AggregateFunction(call) if ["count", "regr_count", "approx_distinct"].contains(&call.func.name()) => {
                let name = result.qualified_name().1;
                coalesce(vec![result, lit(0u8)]).alias(name)
            }
            _ => result,
        });
        Builder::from(join(self.values.clone(), totals, JoinType::Left, keys, None)?)
            .project(results.chain(own))?
            .build()
    }

    /// The domain goes into one side if the join keeps or drops each of its rows on its own, and else into both.
    fn join(&self, join: &Join, names: &mut Names) -> Result<LogicalPlan> {
        use JoinType::*;
        let (mut join, is_lateral) = (join.clone(), is_lateral(join));
        let side = match (is_correlated(&join.left), is_correlated(&join.right) && !is_lateral, join.join_type) {
            (_, false, Inner | Left | LeftSemi | LeftAnti) => &mut join.left,
            (false, _, Inner | Right | RightSemi | RightAnti) => &mut join.right,
            _ => return self.join_both(join, names),
        };
        *side = Arc::new(self.spread(side, names)?);
        let own = self.columns(side)?;
        if is_lateral {
            join.right = Arc::new(marked(redirect_all(Arc::unwrap_or_clone(join.right), &self.moves(&own))?));
        }
        self.bind(LogicalPlan::Join(join), &own)?.recompute_schema()
    }

    fn join_both(&self, mut join: Join, names: &mut Names) -> Result<LogicalPlan> {
        let output = join.schema.iter().map(Expr::from).collect_vec();
        let (left, right) = (self.spread(&join.left, names)?, self.spread(&join.right, names)?);
        let (ours, copies) = (self.columns(&left)?, self.names.iter().map(|_| names.next("copy")).collect_vec());
        let renamed = self.columns(&right)?.into_iter().zip(&copies).map(|(column, name)| column.alias(name));
        let right = Builder::from(right).project(columns(&join.right).into_iter().chain(renamed))?.build()?;
        let pairs = ours.iter().cloned().zip(copies.iter().map(ident)).collect_vec();
        let tests = pairs.iter().cloned().map(is_same);
        join.filter = conjunction(join.filter.take().into_iter().chain(tests));
        (join.left, join.right) = (left.into(), right.into());
        let own = pairs.into_iter().zip(&self.names).map(|((left, right), (_, name))| match join.join_type {
            JoinType::Right | JoinType::RightSemi | JoinType::RightAnti => right.alias(name),
            JoinType::Full => coalesce(vec![left, right]).alias(name),
            _ => left,
        });
        let output = output.into_iter().chain(own).collect_vec();
        Builder::from(self.bind(LogicalPlan::Join(join), &ours)?.recompute_schema()?).project(output)?.build()
    }

    fn moves<'m>(&'m self, own: &'m [Expr]) -> Vec<(&'m Column, &'m Column)> {
        self.names.iter().map(|(outer, _)| outer).zip(own.iter().filter_map(Expr::try_as_col)).collect()
    }
}

/// Makes the subqueries of `node` read the second of each pair of outer columns in place of the first.
fn redirect(node: LogicalPlan, moves: &[(&Column, &Column)]) -> Result<LogicalPlan> {
    let moves = moves.iter().copied().filter(|(from, _)| !offers(&node, from)).collect_vec();
    Ok(node.map_subqueries(|subquery| redirect_all(subquery, &moves).map(Transformed::yes))?.data)
}

/// Does the same throughout `plan`.
fn redirect_all(plan: LogicalPlan, moves: &[(&Column, &Column)]) -> Result<LogicalPlan> {
    let redirect_expr = |mut expr: Expr| {
        if let Expr::OuterReferenceColumn(_, column) = &mut expr
            && let Some((_, to)) = moves.iter().find(|(from, _)| *from == column)
        {
            column.clone_from(to);
        }
        Ok(Transformed::yes(expr))
    };
    let redirect_node = |mut inner: LogicalPlan| {
        if let LogicalPlan::Subquery(whole) = &mut inner {
            whole.outer_ref_columns = whole.subquery.all_out_ref_exprs();
        }
        let preserver = NamePreserver::new(&inner);
        let inner = redirect(inner, moves)?.map_expressions(|expr| {
            let name = preserver.save(&expr);
            Ok(expr.transform_up(redirect_expr)?.update_data(|expr| name.restore(expr)))
        });
        Ok(Transformed::yes(inner?.data))
    };
    Ok(plan.transform_up(redirect_node)?.data)
}

/// `plan` as the right side of a lateral join.
pub fn marked(plan: LogicalPlan) -> LogicalPlan {
    let outer_ref_columns = plan.all_out_ref_exprs();
    LogicalPlan::Subquery(Subquery { subquery: plan.into(), outer_ref_columns, spans: Default::default() })
}

/// A SELECT for each row, in which a subquery or an outer column can stand.
pub fn as_selects(Values { values, schema }: &Values) -> Result<LogicalPlan> {
    let select = |row: &Vec<Expr>| {
        let named = row.iter().zip(schema.fields()).map(|(value, field)| value.clone().alias(field.name()));
        Builder::empty(true).project(named)?.build()
    };
    union(values.iter().map(select).try_collect()?)
}

fn union(mut inputs: Vec<LogicalPlan>) -> Result<LogicalPlan> {
    match inputs.len() {
        1 => Ok(inputs.remove(0)),
        _ => Union::try_new_with_loose_types(inputs.into_iter().map(Arc::new).collect()).map(LogicalPlan::Union),
    }
}

fn is_same((left, right): (Expr, Expr)) -> Expr {
    binary_expr(left, Operator::IsNotDistinctFrom, right)
}

fn is_sorted(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Sort(_) => true,
        LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_) | LogicalPlan::Filter(_) | LogicalPlan::Limit(_) => {
            is_sorted(plan.inputs()[0])
        }
        _ => false,
    }
}

pub fn columns(plan: &LogicalPlan) -> Vec<Expr> {
    plan.schema().iter().map(Expr::from).collect()
}

/// A join in which NULL keys are equal, as the values of a domain are.
pub fn join(
    left: LogicalPlan,
    right: LogicalPlan,
    kind: JoinType,
    keys: Vec<(Expr, Expr)>,
    condition: Option<Expr>,
) -> Result<LogicalPlan> {
    let condition = conjunction(keys.into_iter().map(is_same).chain(condition)).or(Some(lit(true)));
    let nulls = NullEquality::NullEqualsNothing;
    Join::try_new(left.into(), right.into(), vec![], condition, kind, JoinConstraint::On, nulls, false)
        .map(LogicalPlan::Join)
}
