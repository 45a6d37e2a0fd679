//! The aggregate against DataFusion's, on random keys, arrivals and memory limits.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch};
use datafusion::arrow::compute::{cast, concat_batches};
use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::row::{OwnedRow, RowConverter, SortField};
use datafusion::execution::SessionStateBuilder;
use datafusion::functions_aggregate::expr_fn::{count, max, min, sum};
use datafusion::logical_expr::{Expr, ExprFunctionExt, lit};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::prelude::{SessionConfig, SessionContext};
use futures::{TryStreamExt, stream};
use itertools::Itertools;
use rand::prelude::*;
use tukwila_algebra::{Batches, Col, Namer, schema_of};

use super::{Plan, aggregate};

fn sorted(batch: &RecordBatch) -> Vec<OwnedRow> {
    let fields = batch.columns().iter().map(|array| SortField::new(array.data_type().clone())).collect();
    let rows = RowConverter::new(fields).unwrap().convert_columns(batch.columns()).unwrap();
    rows.iter().map(|row| row.owned()).sorted().collect()
}

/// Keys that are clustered, that cycle, or that come at random. Those of one digit are short as text, the others long.
fn column(data_type: &DataType, rows: usize, rng: &mut StdRng) -> ArrayRef {
    let (distinct, order) = (*[3, 500, 70_000, 1 << 20].choose(rng).unwrap(), rng.random_range(0..3));
    let nulls = *[0.0, 0.05].choose(rng).unwrap();
    let values = (0..rows as i64).map(|row| {
        let value = [row / 3, row % distinct, rng.random_range(0..distinct)][order];
        let is_wide = value > 9 && !matches!(data_type, DataType::Int32 | DataType::Date32);
        (!rng.random_bool(nulls)).then_some(if is_wide { value + 10i64.pow(13) } else { value })
    });
    cast(&Int64Array::from_iter(values), data_type).unwrap()
}

#[tokio::test]
async fn it_gives_the_groups_that_datafusion_gives() {
    use DataType::*;
    for seed in 0..24 {
        let rng = &mut StdRng::seed_from_u64(seed);
        let (rows, mut namer) = ([0, 1, 700, 700, 9_000, 120_000][seed as usize % 6], Namer::default());
        let types = [Int32, Int64, Date32, Decimal128(20, 2), Utf8View, Utf8View, Utf8, Boolean];
        let keys = (0..rng.random_range(1..4)).map(|_| namer.column("key", types.choose(rng).unwrap().clone()));
        let mut columns = keys.collect_vec();
        let groups = columns.iter().map(|key| (namer.like(key), key.expr())).collect_vec();
        let (number, text) = (namer.column("number", Int64), namer.column("text", Utf8View));
        let odd = sum(number.expr()).filter((number.expr() % lit(2i64)).eq(lit(1i64))).build().unwrap();
        let calls =
            [(Int64, count(lit(1i64))), (Int64, min(number.expr())), (Utf8View, max(text.expr())), (Int64, odd)];
        let calls = calls.into_iter().take(rng.random_range(0..=4));
        let aggregates = calls.map(|(data_type, call)| (namer.column("total", data_type), call)).collect_vec();
        columns.extend([number, text]);
        let values = columns.iter().map(|it| column(it.data_type(), rows, rng)).collect();
        let all = RecordBatch::try_new(schema_of(&columns), values).unwrap();

        let limit = *[None, Some(1 << 20)].choose(rng).unwrap();
        let session = SessionStateBuilder::new()
            .with_config(SessionConfig::new().with_target_partitions(rng.random_range(1..4)))
            .with_runtime_env(crate::memory::runtime(limit).unwrap());
        let session = Arc::new(session.build());
        let (size, mut shares) = (rng.random_range(100..9000), vec![vec![]; rng.random_range(1..3)]);
        for start in (0..rows).step_by(size) {
            shares.choose_mut(rng).unwrap().push(all.slice(start, size.min(rows - start)));
        }
        let partition = |share: Vec<RecordBatch>| -> Batches {
            Box::pin(RecordBatchStreamAdapter::new(all.schema(), stream::iter(share.into_iter().map(Ok))))
        };
        let plan = Plan::new(&columns, &groups, &aggregates, &session).unwrap().unwrap();
        let schema = Arc::clone(&plan.output);
        let ours = stream::select_all(aggregate(plan, shares.into_iter().map(partition).collect()));
        let ours = concat_batches(&schema, &ours.try_collect::<Vec<_>>().await.unwrap()).unwrap();

        let named = |all: &[(Col, Expr)]| all.iter().map(|(column, it)| it.clone().alias(column.name())).collect();
        let theirs = SessionContext::new().read_batch(all).unwrap().aggregate(named(&groups), named(&aggregates));
        let theirs = concat_batches(&schema, &theirs.unwrap().collect().await.unwrap()).unwrap();
        assert!(sorted(&ours) == sorted(&theirs), "seed {seed}");
        assert_eq!(session.runtime_env().memory_pool.reserved(), 0, "seed {seed}");
    }
}
