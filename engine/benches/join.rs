//! Races the join against DataFusion's `HashJoinExec` on batches in memory: `cargo bench -p tukwila-engine`.

use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{JoinType, Result};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::execution::SessionStateBuilder;
use datafusion::physical_plan::joins::{HashJoinExecBuilder, PartitionMode};
use datafusion::physical_plan::{ExecutionPlan, execute_stream_partitioned};
use futures::TryStreamExt;
use rand::prelude::*;
use tokio::task::JoinSet;
use tukwila_algebra::{Batches, Col, Join, JoinKind, Namer, Rel, Side, compile, schema_of};
use tukwila_engine::{join::join, memory};
use tukwila_monitor::{Kind, Monitor, Options, Rulebook};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const PROBE_ROWS: usize = 10_000_000;
const RUNS: usize = 5;

/// A key and a payload.
struct Table {
    columns: Vec<Col>,
    batches: Vec<RecordBatch>,
}

impl Table {
    fn new(keys: &[i64], key_type: &DataType, namer: &mut Namer) -> Result<Self> {
        let columns = vec![namer.column("key", key_type.clone()), namer.column("value", DataType::Int64)];
        let batch = |keys: &[i64]| {
            let values: ArrayRef = Arc::new(Int64Array::from(keys.to_vec()));
            Ok(RecordBatch::try_new(schema_of(&columns), vec![cast(&values, key_type)?, values])?)
        };
        Ok(Self { batches: keys.chunks(8192).map(batch).collect::<Result<_>>()?, columns })
    }

    fn scan(&self, partitions: usize) -> Result<Arc<dyn ExecutionPlan>> {
        let shares = self.batches.chunks(self.batches.len().div_ceil(partitions)).map(<[_]>::to_vec);
        Ok(MemorySourceConfig::try_new_exec(&Vec::from_iter(shares), schema_of(&self.columns), None)?)
    }
}

/// The best time of a few runs, and the rows that each gave.
async fn time(start: impl Fn() -> Result<Vec<Batches>>) -> Result<(Duration, usize)> {
    let mut best = (Duration::MAX, 0);
    for _ in 0..RUNS {
        let began = Instant::now();
        let count = |rows: Batches| rows.try_fold(0, |count, batch| async move { Ok(count + batch.num_rows()) });
        let counts = start()?.into_iter().map(count).collect::<JoinSet<_>>().join_all().await;
        best = best.min((began.elapsed(), counts.into_iter().sum::<Result<_>>()?));
    }
    Ok(best)
}

#[tokio::main]
async fn main() -> Result<()> {
    let session = SessionStateBuilder::new().with_default_features().with_runtime_env(memory::runtime(None)?).build();
    let (monitor, workers) =
        (Monitor::start(&Rulebook::builtin(), Options::default()), session.config().target_partitions());
    // The small side's rows and distinct keys, the gap between its keys, and the range of the large side's keys.
    let cases = [
        ("dense key", JoinKind::Inner, DataType::Int64, [100_000, 100_000, 1, 100_000]),
        ("dense key, 1M rows", JoinKind::Inner, DataType::Int64, [1_000_000, 1_000_000, 1, 1_000_000]),
        ("sparse key", JoinKind::Inner, DataType::Int64, [100_000, 100_000, 1_000_003, 100_000]),
        ("sparse key, 1M rows", JoinKind::Inner, DataType::Int64, [1_000_000, 1_000_000, 1_000_003, 1_000_000]),
        ("sparse key, 2% match", JoinKind::Inner, DataType::Int64, [100_000, 100_000, 1_000_003, 5_000_000]),
        ("4 rows a key", JoinKind::Inner, DataType::Int64, [100_000, 25_000, 1, 25_000]),
        ("text key", JoinKind::Inner, DataType::Utf8View, [100_000, 100_000, 1_000_000_007, 100_000]),
        ("left join", JoinKind::Left, DataType::Int64, [100_000, 100_000, 1, 200_000]),
        ("semi join", JoinKind::Semi, DataType::Int64, [100_000, 25_000, 1, 50_000]),
    ];
    println!("| Case | DataFusion | Build side named | Either side |\n|---|---|---|---|");
    for (name, kind, key_type, [rows, distinct, gap, range]) in cases {
        let (mut namer, mut rng) = (Namer::default(), StdRng::seed_from_u64(1));
        let small = Table::new(&Vec::from_iter((0..rows).map(|row| row % distinct * gap)), &key_type, &mut namer)?;
        let keys = Vec::from_iter((0..PROBE_ROWS).map(|_| rng.random_range(0..range) * gap));
        let large = Table::new(&keys, &key_type, &mut namer)?;

        let (their_kind, projection) = match kind {
            JoinKind::Semi => (JoinType::RightSemi, vec![1]),
            JoinKind::Left => (JoinType::Right, vec![3, 1]),
            _ => (JoinType::Inner, vec![3, 1]),
        };
        let theirs = time(|| {
            let key = |table: &Table| compile(&table.columns[0].expr(), &table.columns, &session);
            let plan = HashJoinExecBuilder::new(
                small.scan(1)?,
                large.scan(workers)?,
                vec![(key(&small)?, key(&large)?)],
                their_kind,
            )
            .with_partition_mode(PartitionMode::CollectLeft)
            .with_projection(Some(projection.clone()));
            execute_stream_partitioned(plan.build_exec()?, session.task_ctx())
        })
        .await?;
        print!("| {name} | {} ms |", theirs.0.as_millis());

        let on = vec![(large.columns[0].expr(), small.columns[0].expr())];
        let mut spec =
            Join::new(kind, Rel::empty(large.columns.clone()), Rel::empty(small.columns.clone()), on, vec![]);
        spec.output.retain(|column| column.label() == "value");
        for build in [Some(Side::Right), None] {
            spec.build = build;
            let read = |table: &Table| execute_stream_partitioned(table.scan(workers)?, session.task_ctx());
            let part = || monitor.query().child(Kind::Join, "join1");
            let ours = time(|| join(&spec, read(&large)?, read(&small)?, part(), &session)).await?;
            assert_eq!(ours.1, theirs.1, "{name}");
            print!(" {} ms |", ours.0.as_millis());
        }
        println!();
    }
    Ok(())
}
