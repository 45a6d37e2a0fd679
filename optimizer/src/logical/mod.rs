//! From DataFusion's logical plan to the fragments that every plan of the query has: one for each repeated subplan, one
//! for each scalar subquery, and the output. This happens once a query.

mod grouping_sets;
mod in_subquery;
mod null_safe;
mod repeats;
mod translate;

use std::any::Any;
use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{LogicalPlan, TableScan, TableSource};
use tukwila_algebra::{CheckConstants, Namer, Table};

use crate::fragment::{Fragment, Role};
pub use translate::MOST_TOP_ROWS;
use translate::Translator;

/// A table as DataFusion's SQL planner takes it.
pub fn table_source(table: Arc<Table>) -> Arc<dyn TableSource> {
    Arc::new(Described(table))
}

struct Described(Arc<Table>);

impl TableSource for Described {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.0.description.schema)
    }
}

pub(crate) fn source_of<T: TableSource>(scan: &TableScan) -> Option<&T> {
    (scan.source.as_ref() as &dyn Any).downcast_ref()
}

/// The fragments of `plan`, each after those that it reads.
pub fn fragments(plan: LogicalPlan, session: &SessionState, namer: &mut Namer) -> Result<Vec<Fragment>> {
    let plan = session.analyzer().execute_and_check(plan, session.config_options(), |_, _| {})?;
    let many_joins = has_many_joins_to_order(&plan)?;
    let (plan, bodies) = repeats::share_subplans(plan)?;
    let mut optimizer = session.optimizer().clone();
    CheckConstants::add_to(&mut optimizer);
    if many_joins {
        optimizer.rules.retain(|rule| rule.name() != "eliminate_cross_join");
    }
    null_safe::ExtractEqualities::add_to(&mut optimizer);
    let optimize = |plan| {
        let plan = optimizer.optimize(in_subquery::respect_nulls(plan)?, session, |_, _| {})?;
        null_safe::make_keys(plan, session)
    };

    // A body is narrowed to what its readers use, so they go first.
    let mut plans = vec![optimize(plan)?];
    for (index, body) in bodies.into_iter().enumerate().rev() {
        plans.push(optimize(repeats::narrow(body, index, &plans)?)?);
    }

    let mut translator = Translator::new(namer);
    while let Some(plan) = plans.pop() {
        translator.add(&plan, if plans.is_empty() { Role::Output } else { Role::Shared })?;
    }
    let mut fragments = translator.finish();
    repeats::share_scans(&mut fragments, namer)?;
    Ok(fragments)
}

/// DataFusion's pass against cross products takes cubic time, and the join graph does its work again. It is still worth
/// having for a short run of joins, which a source may then take as it stands, and in a recursive query, which is not ours
/// to order.
fn has_many_joins_to_order(plan: &LogicalPlan) -> Result<bool> {
    let (mut joins, mut recurses) = (0, false);
    plan.apply_with_subqueries(|node| {
        joins += usize::from(matches!(node, LogicalPlan::Join(_)));
        recurses |= matches!(node, LogicalPlan::RecursiveQuery(_));
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(joins > 24 && !recurses)
}
