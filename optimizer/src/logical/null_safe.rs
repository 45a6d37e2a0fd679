//! Joins on `IS NOT DISTINCT FROM`.
//!
//! DataFusion makes such a test a key and marks the whole join as one in which NULLs are equal. Its other rules then
//! add keys to that join, or merge it with its neighbours, and take one mark for all. So the tests stay conditions while
//! those rules run, and become keys afterwards.

use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::common::{NullEquality, Result, ScalarValue};
use datafusion::logical_expr::utils::{find_valid_equijoin_key_pair, split_conjunction};
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Join, LogicalPlan, Operator, lit, when};
use datafusion::optimizer::extract_equijoin_predicate::ExtractEquijoinPredicate;
use datafusion::optimizer::{ApplyOrder, Optimizer, OptimizerConfig, OptimizerRule};

/// Takes the place of DataFusion's rule.
#[derive(Debug)]
pub struct ExtractEqualities;

impl ExtractEqualities {
    pub fn add_to(optimizer: &mut Optimizer) {
        for rule in optimizer.rules.iter_mut().filter(|rule| rule.name() == ExtractEquijoinPredicate.name()) {
            *rule = Arc::new(Self);
        }
    }
}

impl OptimizerRule for ExtractEqualities {
    fn name(&self) -> &str {
        "extract_equalities"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(&self, node: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        if !matches!(&node, LogicalPlan::Join(join) if null_safe_tests(join).next().is_some()) {
            return ExtractEquijoinPredicate.rewrite(node, config);
        }
        let extracted = ExtractEquijoinPredicate.rewrite(node.clone(), config)?;
        Ok(match &extracted.data {
            LogicalPlan::Join(Join { null_equality: NullEquality::NullEqualsNull, .. }) => Transformed::no(node),
            _ => extracted,
        })
    }
}

/// Makes keys of the tests. Beside keys of the other kind, a test stays, and its key has some value in place of NULL.
pub fn make_keys(plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<LogicalPlan> {
    let keyed = plan.transform_up_with_subqueries(|node| match node {
        LogicalPlan::Join(join) if join.on.is_empty() => {
            ExtractEquijoinPredicate.rewrite(LogicalPlan::Join(join), config)
        }
        LogicalPlan::Join(mut join) if !join.null_aware => {
            let mut keys = vec![];
            for (a, b) in null_safe_tests(&join) {
                if let Some((left, right)) =
                    find_valid_equijoin_key_pair(a, b, join.left.schema(), join.right.schema())?
                    && let Ok(filler) = ScalarValue::new_default(&left.get_type(join.left.schema())?)
                    && !filler.data_type().is_nested()
                {
                    let filled = |key: Expr| when(key.clone().is_null(), lit(filler.clone())).otherwise(key);
                    keys.push((filled(left)?, filled(right)?));
                }
            }
            join.on.extend(keys);
            Ok(Transformed::yes(LogicalPlan::Join(join)))
        }
        node => Ok(Transformed::no(node)),
    });
    Ok(keyed?.data)
}

fn null_safe_tests(join: &Join) -> impl Iterator<Item = (&Expr, &Expr)> {
    join.filter.iter().flat_map(split_conjunction).filter_map(|test| match test {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::IsNotDistinctFrom, right }) => Some((&**left, &**right)),
        _ => None,
    })
}
