//! Sends filters to the members of a table with `prefer = "arrival"`.
//!
//! Those members agree on the rows that they share, so a filter keeps all of a key's rows or none, and may as well come
//! before one of them is chosen.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Result, TableReference};
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{Aggregate, Expr, Filter, LogicalPlan, ident};
use datafusion::optimizer::{ApplyOrder, Optimizer, OptimizerConfig, OptimizerRule};

/// Qualifies each aggregate that picks one of several equal values of the input column of the same name.
pub(super) const AGREED: &str = "_member agreed";

#[derive(Debug)]
pub struct PushAgreedFilters;

impl PushAgreedFilters {
    /// DataFusion's rules, with this one at the only point where a filter lies directly on the aggregate.
    pub fn among_defaults() -> Vec<Arc<dyn OptimizerRule + Send + Sync>> {
        let mut rules = Optimizer::new().rules;
        let after = rules.iter().position(|rule| rule.name() == "push_down_filter").map_or(0, |at| at + 1);
        rules.insert(after, Arc::new(Self));
        rules
    }
}

impl OptimizerRule for PushAgreedFilters {
    fn name(&self) -> &str {
        "push_agreed_filters"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::TopDown)
    }

    fn rewrite(&self, plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let LogicalPlan::Filter(Filter { predicate, input, .. }) = &plan else { return Ok(Transformed::no(plan)) };
        let LogicalPlan::Aggregate(aggregate) = input.as_ref() else { return Ok(Transformed::no(plan)) };
        let is_agreed =
            |(qualifier, _): (Option<&TableReference>, _)| qualifier.is_some_and(|name| name.table() == AGREED);
        if !aggregate.schema.iter().any(is_agreed) {
            return Ok(Transformed::no(plan));
        }
        let (kept, sent): (Vec<_>, Vec<_>) =
            split_conjunction_owned(predicate.clone()).into_iter().partition(Expr::is_volatile);
        let Some(sent) = conjunction(sent) else { return Ok(Transformed::no(plan)) };
        let unqualified =
            |expr: Expr| Ok(Transformed::yes(expr.try_as_col().map(|column| ident(&column.name)).unwrap_or(expr)));
        let below = Filter::try_new(sent.transform_up(unqualified)?.data, Arc::clone(&aggregate.input))?;
        let (groups, picks) = (aggregate.group_expr.clone(), aggregate.aggr_expr.clone());
        let chosen = LogicalPlan::Aggregate(Aggregate::try_new(Arc::new(LogicalPlan::Filter(below)), groups, picks)?);
        Ok(Transformed::yes(match conjunction(kept) {
            Some(kept) => LogicalPlan::Filter(Filter::try_new(kept, Arc::new(chosen))?),
            None => chosen,
        }))
    }
}
