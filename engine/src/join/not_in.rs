//! NOT IN, as three anti joins over one stored copy of the right side.
//!
//! A left row is ruled out by a right row that passes the residual if their keys are equal, if the right key is NULL,
//! or if the left key is. Each case is a join with keys of its own, so none of them compares all pairs, and they
//! overflow like any other.

use std::sync::Arc;

use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{DataFusionError, Result, internal_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, lit};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::future::try_join_all;
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt};
use tukwila_algebra::{Batches, Col, Join, JoinKind, Rel, Side, Sieve, compile, schema_of};
use tukwila_monitor::Part;

use super::gather::task_failed;
use crate::memory::Materialization;

pub fn not_in(
    join: &Join,
    mut left: Vec<Batches>,
    right: Vec<Batches>,
    part: Part,
    session: &SessionState,
) -> Result<Vec<Batches>> {
    let [(left_key, right_key)] = join.on.as_slice() else { return internal_err!("NOT IN takes one key") };
    let (left_columns, right_columns) = (join.left.columns(), join.right.columns());
    let (mut shared_keys, mut residual) = (vec![], vec![]);
    for condition in &join.residual {
        match as_keys(condition, &left_columns, &right_columns, session)? {
            Some(keys) => shared_keys.push(keys),
            None => residual.push(condition.clone()),
        }
    }

    let [all, nulls] = [(); 2].map(|()| Materialization::new(schema_of(&right_columns), session));
    let build = join.build.unwrap_or(Side::Right);
    let cases = [
        ((left_key.clone(), right_key.clone()), &all, build, &left_columns),
        ((lit(true), lit(true)), &nulls, Side::Right, &left_columns),
        ((left_key.clone().is_null(), lit(true)), &all, build, &join.output),
    ];
    for (keys, rows, build, output) in cases {
        let on = [&[keys], shared_keys.as_slice()].concat();
        let (left_side, right_side) = (Rel::empty(left_columns.clone()), Rel::empty(right_columns.clone()));
        let anti = Join::new(JoinKind::Anti, left_side, right_side, on, residual.clone());
        let anti = Join { build: Some(build), output: output.clone(), ..anti };
        left = super::join(&anti, left, rows.read(session.config().target_partitions()), part.clone(), session)?;
    }

    let is_null = Sieve::filter(&right_key.clone().is_null(), &right_columns, session)?;
    let stored = store(right, all, nulls, is_null).map_err(Arc::new).boxed().shared();
    let after_storing = |rows: Batches| -> Batches {
        let schema = rows.schema();
        let rows = stored.clone().map_ok(|()| rows).map_err(DataFusionError::Shared).try_flatten_stream();
        Box::pin(RecordBatchStreamAdapter::new(schema, rows.boxed()))
    };
    Ok(left.into_iter().map(after_storing).collect())
}

/// Puts the right side in `all`, and its rows with a NULL key in `nulls` as well.
async fn store(
    right: Vec<Batches>,
    all: Arc<Materialization>,
    nulls: Arc<Materialization>,
    is_null: Sieve,
) -> Result<()> {
    let shared = Arc::new((all, nulls, [is_null]));
    let copy = |mut partition: Batches| {
        let shared = Arc::clone(&shared);
        let task = SpawnedTask::spawn(async move {
            let (all, nulls, is_null) = &*shared;
            while let Some(batch) = partition.try_next().await? {
                nulls.push(Sieve::apply(is_null, batch.clone())?)?;
                all.push(batch)?;
            }
            Ok(())
        });
        task.map(|copied| copied.map_err(task_failed).flatten())
    };
    try_join_all(right.into_iter().map(copy)).await?;
    shared.0.close();
    shared.1.close();
    Ok(())
}

/// A correlation of the form `left = right`, as a pair of keys.
fn as_keys(condition: &Expr, left: &[Col], right: &[Col], session: &SessionState) -> Result<Option<(Expr, Expr)>> {
    let Expr::BinaryExpr(BinaryExpr { left: one, op: Operator::Eq, right: other }) = condition else { return Ok(None) };
    let within = |expr: &Expr, columns: &[Col]| {
        expr.column_refs().iter().all(|named| columns.iter().any(|column| column.name() == named.name))
    };
    let type_of = |expr: &Expr, columns: &[Col]| compile(expr, columns, session)?.data_type(&schema_of(columns));
    for (one, other) in [(one, other), (other, one)] {
        if within(one, left) && within(other, right) && type_of(one, left)? == type_of(other, right)? {
            return Ok(Some(((**one).clone(), (**other).clone())));
        }
    }
    Ok(None)
}
