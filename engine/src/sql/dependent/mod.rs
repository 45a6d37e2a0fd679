//! Turns into joins the subqueries that DataFusion cannot, or would get wrong: ANY and ALL, EXISTS or IN outside a
//! filter, those [of a join](joins), and those that are correlated in a way that is not [`plain`].
//!
//! Such a subquery is computed once for all values that it depends on, its [`Domain`], and joined back on them:
//!
//! ```text
//! select (select f(b) from b where b.t < a.t) from a
//!     = a left join (select d.t, f(b) from (select distinct t from a) d, b where b.t < d.t group by d.t) on a.t = d.t
//! ```

mod domain;
mod joins;
mod plain;

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, JoinType, Result, ScalarValue, not_impl_err};
use datafusion::functions_aggregate::expr_fn::{count, first_value, max, min};
use datafusion::logical_expr::expr::{Exists, InSubquery, SetComparison, SetQuantifier};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{
    Expr, Filter, LogicalPlan, LogicalPlanBuilder as Builder, Operator, Subquery, binary_expr, ident, lit, when,
};

use self::domain::{Domain, as_selects, columns, join};
use super::functions::error;

pub fn decorrelate(plan: LogicalPlan) -> Result<LogicalPlan> {
    Ok(visit(plan, &mut Names(0))?.data)
}

/// Inputs go first and subqueries last, so that by a subquery's turn it reads no query but the one around it.
fn visit(node: LogicalPlan, names: &mut Names) -> Result<Transformed<LogicalPlan>> {
    use LogicalPlan::{Aggregate, Filter, Join, Projection, Sort, Subquery, Values, Window};
    let node = match node {
        Join(join) => return joins::visit_join(join, names).map(Transformed::yes),
        Values(ref values) if !plain::subqueries(&node).is_empty() => return visit(as_selects(values)?, names),
        Projection(_) | Filter(_) | Aggregate(_) | Sort(_) | Window(_) => {
            join_subqueries(visit_inputs(node, names)?, names)?.data
        }
        _ => visit_inputs(node, names)?,
    };
    let mut node = node.map_subqueries(|subquery| visit(subquery, names))?.data;
    if let Subquery(whole) = &mut node {
        whole.outer_ref_columns = whole.subquery.all_out_ref_exprs();
    }
    Ok(Transformed::yes(node))
}

fn visit_inputs(node: LogicalPlan, names: &mut Names) -> Result<LogicalPlan> {
    Ok(node.map_children(|input| visit(unmarked(input), names))?.data)
}

/// Without the node that marks a lateral subquery.
fn unmarked(plan: LogicalPlan) -> LogicalPlan {
    if let LogicalPlan::Subquery(marked) = plan { unmarked(Arc::unwrap_or_clone(marked.subquery)) } else { plan }
}

/// Hands out names that no other column or alias of the query has.
struct Names(usize);

impl Names {
    fn next(&mut self, word: &str) -> String {
        self.0 += 1;
        format!("__{word}_{}", self.0)
    }
}

/// Joins the input of `node` with each subquery that needs it, and reads the result from that join.
fn join_subqueries(mut node: LogicalPlan, names: &mut Names) -> Result<Transformed<LogicalPlan>> {
    let (input, place) = (node.inputs()[0], plain::Place::of(&node));
    let schema = Arc::clone(input.schema());
    let needs_join = |expr: &Expr| plain::needs_join(expr, place, &schema);
    let holds_one = |expr: &Expr| expr.exists(|expr| Ok(needs_join(expr))).unwrap_or(false);
    let mut is_needed = false;
    node.apply_expressions(|expr| {
        is_needed |= holds_one(expr);
        Ok(TreeNodeRecursion::Continue)
    })?;
    if !is_needed {
        return Ok(Transformed::no(node));
    }

    let (output, preserver, mut outer) = (columns(&node), NamePreserver::new(&node), input.clone());
    if let LogicalPlan::Filter(Filter { predicate, .. }) = &mut node {
        // The other conditions join the FROM list. Without them the domain would come from a cross product.
        let (late, early): (Vec<_>, Vec<_>) =
            split_conjunction_owned(std::mem::take(predicate)).into_iter().partition(holds_one);
        *predicate = conjunction(late).unwrap_or_else(|| lit(true));
        if let Some(early) = conjunction(early) {
            outer = Builder::from(outer).filter(early)?.build()?;
        }
    }
    let rows = shared(outer, names)?;
    let mut joiner = Joiner { joined: rows.clone(), rows, names };
    let node = node.map_expressions(|expr| {
        let name = preserver.save(&expr);
        let replaced = expr.transform_up(|expr| match needs_join(&expr) {
            true => joiner.value_of(expr).map(Transformed::yes),
            false => Ok(Transformed::no(expr)),
        });
        Ok(replaced?.update_data(|expr| name.restore(expr)))
    })?;
    let node = node.data.map_children(|_| Ok(Transformed::yes(joiner.joined.clone())))?.data.recompute_schema()?;
    Builder::from(node).project(output)?.build().map(Transformed::yes)
}

/// `plan` under an alias, which the optimizer computes once for all its readers, but with the columns that it had.
fn shared(plan: LogicalPlan, names: &mut Names) -> Result<LogicalPlan> {
    let (columns, alias) = (plan.schema().columns(), names.next("outer"));
    let hidden = || columns.iter().enumerate().map(|(n, column)| (format!("{}_{n}", column.name), column.clone()));
    let plan =
        Builder::from(plan).project(hidden().map(|(name, column)| Expr::Column(column).alias(name)))?.alias(&*alias)?;
    let restored = |(name, column): (String, Column)| {
        Expr::Column(Column::new(Some(&*alias), name)).alias_qualified(column.relation, column.name)
    };
    plan.project(hidden().map(restored))?.build()
}

struct Joiner<'n> {
    /// The outer rows.
    rows: LogicalPlan,
    /// The same, with a column for each thing that has been asked of a subquery so far.
    joined: LogicalPlan,
    names: &'n mut Names,
}

impl Joiner<'_> {
    fn value_of(&mut self, subquery: Expr) -> Result<Expr> {
        match subquery {
            Expr::ScalarSubquery(subquery) => {
                let [rows, value] = self.summarize(&subquery, |value| [count(lit(1)), first_value(value, vec![])])?;
                let too_many = error().call(vec![lit("a subquery that is used as a value gave more than one row")]);
                when(rows.clone().is_null().or(rows.lt_eq(lit(1i64))), value).otherwise(too_many)
            }
            Expr::Exists(Exists { subquery, negated }) => {
                let [rows] = self.summarize(&subquery, |_| [count(lit(1))])?;
                let exists = rows.gt(lit(0i64));
                Ok(if negated { exists.is_not_true() } else { exists.is_true() })
            }
            Expr::InSubquery(InSubquery { expr, subquery, negated }) => {
                let [rows, values] = self.summarize(&subquery, |value| [count(lit(1)), count(value)])?;
                let is_unknown = rows.clone().gt(lit(0i64)).and(expr.clone().is_null().or(values.lt(rows)));
                when(self.find(*expr, &subquery)?, lit(!negated))
                    .when(is_unknown, lit(ScalarValue::Boolean(None)))
                    .otherwise(lit(negated))
            }
            Expr::SetComparison(comparison) => self.compare(comparison),
            other => Ok(other),
        }
    }

    /// A value is greater than any row's if it is greater than the least, and so on. ALL is NOT ANY of the opposite.
    fn compare(&mut self, SetComparison { expr, subquery, op, quantifier }: SetComparison) -> Result<Expr> {
        let summary = |value: Expr| [count(lit(1)), count(value.clone()), min(value.clone()), max(value)];
        let ([rows, values, least, greatest], is_any) =
            (self.summarize(&subquery, summary)?, quantifier == SetQuantifier::Any);
        let found = match if is_any { Some(op) } else { op.negate() } {
            Some(op @ (Operator::Gt | Operator::GtEq)) => binary_expr(*expr.clone(), op, least),
            Some(op @ (Operator::Lt | Operator::LtEq)) => binary_expr(*expr.clone(), op, greatest),
            Some(Operator::NotEq) => expr.clone().not_eq(least).or(expr.clone().not_eq(greatest)),
            _ => return not_impl_err!("{op} {quantifier} (subquery)"),
        };
        let is_unknown = rows.clone().gt(lit(0i64)).and(expr.is_null().or(values.lt(rows)));
        when(found, lit(is_any)).when(is_unknown, lit(ScalarValue::Boolean(None))).otherwise(lit(!is_any))
    }

    /// Aggregates of the subquery's first column for each outer row. Where it has no rows, they may be NULL.
    fn summarize<const N: usize>(
        &mut self,
        subquery: &Subquery,
        aggregates: impl Fn(Expr) -> [Expr; N],
    ) -> Result<[Expr; N]> {
        let (domain, rows, value) = self.spread(subquery)?;
        let names = [(); N].map(|()| self.names.next("summary"));
        let aggregates = aggregates(value).into_iter().zip(&names).map(|(aggregate, name)| aggregate.alias(name));
        let groups = domain.columns(&rows)?;
        let summary = Builder::from(rows).aggregate(groups, aggregates)?.build()?;
        self.attach(domain.keys(&summary)?, summary)?;
        Ok(names.map(ident))
    }

    /// Whether the subquery has a row that equals `wanted`.
    fn find(&mut self, wanted: Expr, subquery: &Subquery) -> Result<Expr> {
        let (domain, rows, value) = self.spread(subquery)?;
        let name = self.names.next("found");
        let kept = domain.columns(&rows)?.into_iter().chain([value.clone().alias(&name)]);
        let values = Builder::from(rows).filter(value.is_not_null())?.project(kept)?.distinct()?.build()?;
        self.attach([domain.keys(&values)?, vec![(wanted, ident(&name))]].concat(), values)?;
        Ok(ident(name).is_not_null())
    }

    fn spread(&mut self, subquery: &Subquery) -> Result<(Domain, LogicalPlan, Expr)> {
        let domain = Domain::new(&self.rows, &subquery.subquery, self.names)?;
        let rows = visit(domain.spread(&subquery.subquery, self.names)?, self.names)?.data;
        let first = subquery.subquery.schema().columns().into_iter().next();
        Ok((domain, rows, first.map_or(lit(1), Expr::Column)))
    }

    /// `right` has at most one row for each value of the keys.
    fn attach(&mut self, keys: Vec<(Expr, Expr)>, right: LogicalPlan) -> Result<()> {
        self.joined = join(std::mem::take(&mut self.joined), right, JoinType::Left, keys, None)?;
        Ok(())
    }
}
