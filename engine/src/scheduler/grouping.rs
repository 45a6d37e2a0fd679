//! Picks the operator for an aggregate.
//!
//! With no GROUP BY, DataFusion keeps the values of each DISTINCT call in a set that cannot spill. Here each such call
//! gets a copy of the input, groups it by its argument, which can, and aggregates the groups.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::concat_batches;
use datafusion::common::{DFSchema, Result};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Aggregate, Expr, ExprSchemable, LogicalPlan, when};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::channel::mpsc;
use futures::future::{try_join, try_join_all};
use futures::{SinkExt, TryStreamExt, stream};
use itertools::Itertools;
use tokio::task::JoinSet;
use tukwila_algebra::{Batches, Col, Namer, schema_of};

use super::bridge::{self, Input};
use super::joined;
use crate::aggregate::{Plan, aggregate};

type Definitions = [(Col, Expr)];

/// `below` are the columns of `input`.
pub async fn group(
    input: Vec<Batches>,
    below: &[Col],
    groups: &Definitions,
    calls: &Definitions,
    session: &Arc<SessionState>,
) -> Result<Vec<Batches>> {
    if groups.is_empty() && calls.iter().any(|(_, call)| is_distinct(call)) {
        let (below, calls, session, schema) =
            (below.to_vec(), calls.to_vec(), Arc::clone(session), schema_of(&columns(calls)));
        let row = stream::once(async move { totals(input, &below, &calls, &session).await });
        return Ok(vec![Box::pin(RecordBatchStreamAdapter::new(schema, row))]);
    }
    at_once(input, below, groups, calls, session).await
}

async fn at_once(
    input: Vec<Batches>,
    below: &[Col],
    groups: &Definitions,
    calls: &Definitions,
    session: &Arc<SessionState>,
) -> Result<Vec<Batches>> {
    if let Some(plan) = Plan::new(below, groups, calls, session)? {
        return Ok(aggregate(plan, input));
    }
    let named = |all: &Definitions| all.iter().map(|(column, expr)| expr.clone().alias(column.name())).collect();
    let plan = LogicalPlan::Aggregate(Aggregate::try_new(bridge::hole(below)?.into(), named(groups), named(calls))?);
    bridge::run(plan, vec![Input::once(input)], schema_of(&[columns(groups), columns(calls)].concat()), session).await
}

/// These skip NULLs, so a filter can go into the argument.
fn is_distinct(call: &Expr) -> bool {
    matches!(call, Expr::AggregateFunction(call)
        if call.params.distinct && call.params.args.len() == 1 && call.params.order_by.is_empty()
            && matches!(call.func.name(), "count" | "sum" | "avg"))
}

async fn totals(
    input: Vec<Batches>,
    below: &[Col],
    calls: &Definitions,
    session: &Arc<SessionState>,
) -> Result<RecordBatch> {
    let (distinct, others): (Vec<_>, Vec<_>) = calls.iter().cloned().partition(|(_, call)| is_distinct(call));
    let shares = distinct.chunks(1).chain([&others[..]]).filter(|share| !share.is_empty()).collect_vec();
    let (copies, mut pumps) = copy(input, shares.len());
    let rows = shares.iter().zip(copies).map(|(share, input)| total(input, below, share, session));
    let pumped = async {
        while let Some(ended) = pumps.join_next().await {
            joined(ended)?;
        }
        Ok(())
    };
    let (rows, ()) = try_join(try_join_all(rows), pumped).await?;
    let value = |(column, _): &(Col, Expr)| rows.iter().find_map(|row| row.column_by_name(column.name())).cloned();
    bridge::batch(&schema_of(&columns(calls)), calls.iter().filter_map(value).collect(), 1)
}

/// The one row of some calls, which are a single DISTINCT one or have none.
async fn total(
    input: Vec<Batches>,
    below: &[Col],
    calls: &Definitions,
    session: &Arc<SessionState>,
) -> Result<RecordBatch> {
    let rows = match calls {
        [(result, whole @ Expr::AggregateFunction(call))] if is_distinct(whole) => {
            let mut call = call.clone();
            let mut value = call.params.args.remove(0);
            let key =
                Namer::default().column("distinct value", value.get_type(&DFSchema::try_from(schema_of(below))?)?);
            if let Some(filter) = call.params.filter.take() {
                value = when(*filter, value).end()?;
            }
            (call.params.distinct, call.params.args) = (false, vec![key.expr()]);
            let values = at_once(input, below, &[(key.clone(), value)], &[], session).await?;
            at_once(values, &[key], &[], &[(result.clone(), Expr::AggregateFunction(call))], session).await?
        }
        _ => at_once(input, below, &[], calls, session).await?,
    };
    let rows: Vec<_> = stream::select_all(rows).try_collect().await?;
    Ok(concat_batches(&schema_of(&columns(calls)), &rows)?)
}

/// The copies go at the pace of the slowest, so all must be read at once. They end early if one of the tasks fails.
fn copy(input: Vec<Batches>, count: usize) -> (Vec<Vec<Batches>>, JoinSet<Result<()>>) {
    let (mut copies, mut pumps) = ((0..count).map(|_| vec![]).collect_vec(), JoinSet::new());
    for mut partition in input {
        let mut senders = vec![];
        for copy in &mut copies {
            let (sender, receiver) = mpsc::channel(1);
            copy.push(Box::pin(RecordBatchStreamAdapter::new(partition.schema(), receiver)) as Batches);
            senders.push(sender);
        }
        pumps.spawn(async move {
            while let Some(batch) = partition.try_next().await? {
                for sender in &mut senders {
                    sender.feed(Ok(batch.clone())).await.ok();
                }
            }
            Ok(())
        });
    }
    (copies, pumps)
}

fn columns(definitions: &Definitions) -> Vec<Col> {
    definitions.iter().map(|(column, _)| column.clone()).collect()
}
