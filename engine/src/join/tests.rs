//! The join against a nested loop, and what it promises about time and memory.

use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::{ArrayRef, AsArray, Float64Array, Int64Array, RecordBatch, StringViewArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::common::{Result, exec_err};
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::{self, lit};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::prelude::{SessionConfig, make_array};
use futures::future::try_join_all;
use futures::stream::{self, Stream};
use futures::{StreamExt, TryStreamExt};
use rand::prelude::*;
use tokio::time::{sleep, timeout};
use tukwila_algebra::{Batches, Col, Join, JoinKind, Namer, Rel, Side, schema_of};
use tukwila_monitor::{Kind, Monitor, Options, Rulebook};

use super::plan::batch_of;

#[derive(Clone, Copy)]
struct Row {
    id: i64,
    keys: [Option<i64>; 2],
    value: Option<i64>,
}

/// The columns of one side: id, two keys, a value, and the id again as text.
struct Relation(Vec<Col>);

impl Relation {
    fn both() -> (Self, Self, Col) {
        let mut namer = Namer::default();
        let mut side = || {
            let numbers = ["id", "first", "second", "value"].map(|label| (label, DataType::Int64));
            let columns = numbers.into_iter().chain([("text", DataType::Utf8View)]);
            Self(columns.map(|(label, data_type)| namer.column(label, data_type)).collect())
        };
        (side(), side(), namer.column("mark", DataType::Boolean))
    }

    fn join(&self, kind: JoinKind, right: &Self) -> Join {
        let on = vec![(self.0[1].expr(), right.0[1].expr())];
        Join::new(kind, Rel::empty(self.0.clone()), Rel::empty(right.0.clone()), on, vec![])
    }

    fn batch(&self, rows: &[Row]) -> RecordBatch {
        let numbers = |of: fn(&Row) -> Option<i64>| Arc::new(Int64Array::from_iter(rows.iter().map(of))) as ArrayRef;
        let text = StringViewArray::from_iter_values(rows.iter().map(|row| format!("{:020}", row.id)));
        let (first, second) = (numbers(|row| row.keys[0]), numbers(|row| row.keys[1]));
        let columns = vec![numbers(|row| Some(row.id)), first, second, numbers(|row| row.value), Arc::new(text)];
        batch_of(&schema_of(&self.0), columns, rows.len()).unwrap()
    }

    fn partition(&self, batches: impl Stream<Item = Result<RecordBatch>> + Send + 'static) -> Batches {
        Box::pin(RecordBatchStreamAdapter::new(schema_of(&self.0), batches))
    }

    /// One partition with these keys, in batches of 100, that then ends or stays open.
    fn keyed(&self, keys: impl Iterator<Item = i64>, ends: bool) -> Vec<Batches> {
        let rows: Vec<_> = keys.zip(0..).map(|(key, id)| Row { id, keys: [Some(key); 2], value: None }).collect();
        let batches = stream::iter(rows.chunks(100).map(|rows| Ok(self.batch(rows))).collect::<Vec<_>>());
        vec![if ends { self.partition(batches) } else { self.partition(batches.chain(stream::pending())) }]
    }

    /// The rows in batches of any size over a few partitions, with pauses and stalls if `slow`.
    fn scatter(&self, mut rows: &[Row], slow: bool, rng: &mut StdRng) -> Vec<Batches> {
        let mut partitions = vec![vec![]; rng.random_range(1..5)];
        while !rows.is_empty() {
            let batch = rows.split_off(..rng.random_range(0..=rows.len().min(40))).unwrap();
            let pause = Duration::from_millis(*[0, 0, 3, 20, 500].choose(rng).unwrap());
            partitions.choose_mut(rng).unwrap().push((pause, self.batch(batch)));
        }
        let deliver = move |(pause, batch)| async move {
            if slow {
                sleep(pause).await;
            }
            Ok(batch)
        };
        partitions.into_iter().map(|batches| self.partition(stream::iter(batches).then(deliver))).collect()
    }
}

struct Bench {
    session: SessionState,
    monitor: Monitor,
}

impl Bench {
    fn new(limit: usize, batch_rows: usize, workers: usize, rules: &str) -> Self {
        let config = SessionConfig::new().with_batch_size(batch_rows).with_target_partitions(workers);
        let runtime = crate::memory::runtime(Some(limit)).unwrap();
        let session = SessionStateBuilder::new().with_config(config).with_runtime_env(runtime).build();
        let rules = Rulebook::builtin().with(tukwila_rules::parse("test", rules).unwrap());
        Self { session, monitor: Monitor::start(&rules, Options::default()) }
    }

    fn roomy() -> Self {
        Self::new(1 << 30, 1024, 2, "")
    }

    fn run(&self, join: &Join, left: Vec<Batches>, right: Vec<Batches>) -> Vec<Batches> {
        let part = self.monitor.query().child(Kind::Join, "join1");
        part.open();
        super::join(join, left, right, part, &self.session).unwrap()
    }

    fn reserved(&self) -> usize {
        self.session.runtime_env().memory_pool.reserved()
    }
}

fn random_rows(rng: &mut StdRng) -> Vec<Row> {
    let count = *[0, 1, 30, 150, 150].choose(rng).unwrap();
    let (distinct, nulls) = (*[3, 40, 400].choose(rng).unwrap(), *[0.0, 0.0, 0.1].choose(rng).unwrap());
    let (hot, unique) = (*[0.0, 0.0, 0.5].choose(rng).unwrap(), rng.random_bool(0.2));
    let row = |id| {
        let first = if rng.random_bool(hot) { 1 } else { rng.random_range(-1..distinct) };
        let values = [if unique { id } else { first }, rng.random_range(0..2), rng.random_range(0..10)];
        let [first, second, value] = values.map(|value| (!rng.random_bool(nulls)).then_some(value));
        Row { id, keys: [first, second], value }
    };
    (0..count).map(row).collect()
}

/// The key in a form that takes another path through the join, but is equal exactly when the key is.
fn disguise(key: &Col, form: usize) -> logical_expr::Expr {
    let to = |data_type| logical_expr::cast(key.expr(), data_type);
    match form {
        0 => to(DataType::Int32),
        1 => to(DataType::Int16),
        2 => key.expr() * lit(1i64 << 50),
        3 => to(DataType::Utf8View),
        4 => to(DataType::Float64),
        5 => to(DataType::Decimal128(20, 2)),
        6 => to(DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into())),
        7 => logical_expr::when(key.expr().is_not_null(), make_array(vec![key.expr()])).end().unwrap(),
        _ => key.expr(),
    }
}

async fn check(seed: u64, slow: bool) {
    use JoinKind::*;
    let rng = &mut StdRng::seed_from_u64(seed);
    let (left, right, mark) = Relation::both();
    let (left_rows, right_rows) = (random_rows(rng), random_rows(rng));
    let kind = [Inner, Left, Full, Semi, Anti, NotIn, Mark(mark)][seed as usize % 7].clone();
    let keys = if kind == NotIn { 1 } else { *[0, 1, 1, 1, 2, 2].choose(rng).unwrap() };
    let (below, correlated) = (rng.random_bool(0.4), rng.random_bool(if keys == 0 { 0.8 } else { 0.2 }));

    let mut join = left.join(kind.clone(), &right);
    join.on = (1..=keys)
        .map(|key| (key, rng.random_range(0..12)))
        .map(|(key, form)| (disguise(&left.0[key], form), disguise(&right.0[key], form)))
        .collect();
    join.residual.extend(below.then(|| left.0[3].expr().lt(right.0[3].expr())));
    join.residual.extend(correlated.then(|| right.0[3].expr().eq(left.0[2].expr())));
    join.null_equal = kind != NotIn && rng.random_bool(0.3);
    join.build = *[None, None, Some(Side::Left), Some(Side::Right)].choose(rng).unwrap();
    let share = *[0.0, 0.5, 0.5, 1.0].choose(rng).unwrap();
    join.output.retain(|_| rng.random_bool(share));
    join.output.shuffle(rng);

    let matches = |l: &Row, r: &Row| {
        let equal = |key: usize| match (l.keys[key], r.keys[key]) {
            (Some(l), Some(r)) => l == r,
            (l, r) => kind == NotIn || join.null_equal && l == r,
        };
        (0..keys).all(equal)
            && (!below || l.value.zip(r.value).is_some_and(|(l, r)| l < r))
            && (!correlated || r.value.is_some() && r.value == l.keys[1])
    };
    let mut expected = vec![];
    let mut give = |l: Option<&Row>, r: Option<&Row>, marked: bool| {
        let cell = |side: &Relation, row: Option<&Row>, column| {
            let at = side.0.iter().position(|c| c == column)?;
            Some(row.and_then(|row| [Some(row.id), row.keys[0], row.keys[1], row.value, Some(row.id)][at]))
        };
        let cell = |column| cell(&left, l, column).or(cell(&right, r, column)).unwrap_or(Some(marked.into()));
        expected.push(join.output.iter().map(cell).collect::<Vec<_>>());
    };
    for l in &left_rows {
        let partners: Vec<_> = right_rows.iter().filter(|r| matches(l, r)).collect();
        match (&kind, !partners.is_empty()) {
            (Inner | Left | Full, true) => partners.into_iter().for_each(|r| give(Some(l), Some(r), true)),
            (Semi | Mark(_), true) => give(Some(l), None, true),
            (Inner | Semi, false) | (Anti | NotIn, true) => {}
            (_, false) => give(Some(l), None, false),
        }
    }
    for r in right_rows.iter().filter(|r| kind == Full && !left_rows.iter().any(|l| matches(l, r))) {
        give(None, Some(r), false);
    }

    let rules = [
        "when out_of_memory(join j) then set_overflow(j, left_flush)",
        "when out_of_memory(join j) then set_overflow(j, symmetric_flush)",
        "rule overflow when opened(join j) then set_overflow(j, symmetric_flush), set_memory(j, 4KiB)
         when elapsed(join j, 300ms) then set_overflow(j, left_flush)
         when elapsed(join j, 900ms) then set_overflow(j, symmetric_flush), set_memory(j, 64KiB)",
    ];
    let limit = *[1, 15_000, 60_000, 1 << 30].choose(rng).unwrap();
    let batch_rows = *[16, 64, 1024].choose(rng).unwrap();
    let bench = Bench::new(limit, batch_rows, rng.random_range(1..4), rules.choose(rng).unwrap());
    let outputs = bench.run(&join, left.scatter(&left_rows, slow, rng), right.scatter(&right_rows, slow, rng));
    let collect = |output: Batches| async { tokio::spawn(output.try_collect::<Vec<_>>()).await.unwrap() };
    let batches = match rng.random_range(0..3) {
        0 => try_join_all(outputs.into_iter().map(collect)).await.map(|all| all.concat()),
        1 => stream::select_all(outputs).try_collect().await,
        _ => stream::iter(outputs).flatten().try_collect().await,
    };

    let mut actual = vec![];
    for batch in batches.unwrap_or_else(|error| panic!("seed {seed}: {error}")) {
        assert_eq!(batch.schema(), schema_of(&join.output));
        assert!((1..=batch_rows.max(40)).contains(&batch.num_rows()), "seed {seed}: {} rows", batch.num_rows());
        let columns: Vec<_> = batch.columns().iter().map(|column| cast(column, &DataType::Int64).unwrap()).collect();
        let mut columns: Vec<_> = columns.iter().map(|column| column.as_primitive::<Int64Type>().iter()).collect();
        actual.extend((0..batch.num_rows()).map(|_| columns.iter_mut().flat_map(Iterator::next).collect::<Vec<_>>()));
    }
    actual.sort();
    expected.sort();
    assert!(actual == expected, "seed {seed}: {} rows for {}: {join:?}", actual.len(), expected.len());
    assert_eq!(bench.reserved(), 0, "seed {seed}");
}

/// `TUKWILA_JOIN_SEEDS` asks for a longer run.
fn seeds(usual: u64) -> std::ops::Range<u64> {
    0..std::env::var("TUKWILA_JOIN_SEEDS").map_or(usual, |seeds| seeds.parse().unwrap())
}

#[tokio::test(start_paused = true)]
async fn agrees_with_a_nested_loop_when_inputs_pause_and_stall() {
    for seed in seeds(280) {
        timeout(Duration::from_secs(600), check(seed, true)).await.unwrap_or_else(|_| panic!("seed {seed} hangs"));
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn agrees_with_a_nested_loop_on_several_threads() {
    for seed in seeds(140) {
        check(1_000_000 + seed, false).await;
    }
}

/// How many rows come before the join has nothing more to give for now, and whether it has ended.
async fn rows_so_far(outputs: Vec<Batches>) -> (usize, bool) {
    let (mut outputs, mut rows) = (stream::select_all(outputs), 0);
    while let Ok(next) = timeout(Duration::from_secs(60), outputs.try_next()).await {
        let Some(batch) = next.unwrap() else { return (rows, true) };
        rows += batch.num_rows();
    }
    (rows, false)
}

#[tokio::test(start_paused = true)]
async fn gives_rows_while_both_sides_are_open() {
    let (left, right, _) = Relation::both();
    for kind in [JoinKind::Inner, JoinKind::Full, JoinKind::Semi] {
        let outputs =
            Bench::roomy().run(&left.join(kind, &right), left.keyed(0..500, false), right.keyed(495..900, false));
        assert_eq!(rows_so_far(outputs).await, (5, false));
    }
}

#[tokio::test(start_paused = true)]
async fn gives_a_few_rows_without_waiting_for_a_stalled_probe_side() {
    let (left, right, _) = Relation::both();
    let join = Join { build: Some(Side::Right), ..left.join(JoinKind::Inner, &right) };
    let outputs = Bench::roomy().run(&join, left.keyed(0..500, false), right.keyed(495..900, true));
    assert_eq!(rows_so_far(outputs).await, (5, false));
}

#[tokio::test(start_paused = true)]
async fn symmetric_flush_joins_what_is_on_disk_during_a_stall_and_left_flush_pauses_the_left() {
    let (left, right, _) = Relation::both();
    for (method, whole) in [("symmetric_flush", true), ("left_flush", false)] {
        let bench = Bench::new(90_000, 64, 2, &format!("when out_of_memory(join j) then set_overflow(j, {method})"));
        let join = left.join(JoinKind::Inner, &right);
        let (rows, _) = rows_so_far(bench.run(&join, left.keyed(0..3000, false), right.keyed(0..3000, false))).await;
        assert!(rows > 0 && (rows == 3000) == whole, "{method}: {rows}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_empty_side_ends_the_join_only_if_the_result_is_then_empty() {
    let (left, right, _) = Relation::both();
    for (kind, expected) in [(JoinKind::Inner, (0, true)), (JoinKind::Semi, (0, true)), (JoinKind::Anti, (7, false))] {
        let outputs = Bench::roomy().run(&left.join(kind, &right), left.keyed(0..7, false), right.keyed(0..0, true));
        assert_eq!(rows_so_far(outputs).await, expected);
    }
}

#[tokio::test]
async fn a_key_larger_than_memory_finishes_within_the_limit() {
    let (left, right, _) = Relation::both();
    let bench = Bench::new(90_000, 64, 2, "");
    let join = Join { output: vec![], ..left.join(JoinKind::Full, &right) };
    let hot = |others| std::iter::repeat_n(-1, 1500).chain(others);
    let mut outputs =
        stream::select_all(bench.run(&join, left.keyed(hot(0..20), true), right.keyed(hot(10..30), true)));
    let (mut rows, mut peak) = (0, 0);
    while let Some(batch) = outputs.try_next().await.unwrap() {
        (rows, peak) = (rows + batch.num_rows(), peak.max(bench.reserved()));
    }
    assert_eq!(rows, 1500 * 1500 + 30);
    assert!(peak <= 90_000, "{peak}");
}

/// Testing all pairs would take minutes.
#[tokio::test]
async fn a_semi_join_stops_at_the_first_match_of_each_row() {
    let (left, right, _) = Relation::both();
    for (build, residual) in [Side::Left, Side::Right].into_iter().flat_map(|side| [(side, false), (side, true)]) {
        let mut join = Join { build: Some(build), ..left.join(JoinKind::Semi, &right) };
        join.residual.extend(residual.then(|| left.0[0].expr().not_eq(right.0[0].expr())));
        let one_key = || std::iter::repeat_n(7, 50_000);
        let outputs = Bench::roomy().run(&join, left.keyed(one_key(), true), right.keyed(one_key(), true));
        assert_eq!(rows_so_far(outputs).await, (50_000, true));
    }
}

#[tokio::test]
async fn a_dropped_partition_does_not_make_rows_look_unmatched() {
    let (left, right, _) = Relation::both();
    let join = Join { build: Some(Side::Left), ..left.join(JoinKind::Left, &right) };
    let twice = (0..300).flat_map(|key| [key % 100, key % 100]);
    let mut outputs = Bench::new(1 << 30, 16, 2, "").run(&join, left.keyed(twice, true), right.keyed(0..100, true));
    outputs.remove(0).try_next().await.unwrap();
    assert_eq!(rows_so_far(outputs).await, (0, true));
}

#[tokio::test]
async fn an_error_in_either_input_reaches_the_output() {
    let (left, right, _) = Relation::both();
    for (kind, build) in [(JoinKind::Full, None), (JoinKind::Full, Some(Side::Left)), (JoinKind::NotIn, None)] {
        let failing = vec![right.partition(stream::iter([exec_err!("the source broke")]))];
        let outputs = Bench::roomy().run(&Join { build, ..left.join(kind, &right) }, left.keyed(0..9, true), failing);
        let results: Vec<_> = stream::select_all(outputs).collect().await;
        assert!(!results.is_empty());
        assert!(results.iter().all(|result| result.as_ref().unwrap_err().to_string().contains("the source broke")));
    }
}

#[tokio::test]
async fn zeros_of_both_signs_match_and_so_do_nans() {
    let mut namer = Namer::default();
    let [left, right] = [(); 2].map(|()| Relation(vec![namer.column("x", DataType::Float64)]));
    let rows = |side: &Relation, values: [f64; 2]| {
        let batch = batch_of(&schema_of(&side.0), vec![Arc::new(Float64Array::from(values.to_vec()))], 2);
        vec![side.partition(stream::iter([batch]))]
    };
    let on = vec![(left.0[0].expr(), right.0[0].expr())];
    let join = Join::new(JoinKind::Inner, Rel::empty(left.0.clone()), Rel::empty(right.0.clone()), on, vec![]);
    let outputs = Bench::roomy().run(&join, rows(&left, [-0.0, f64::NAN]), rows(&right, [f64::NAN, 0.0]));
    assert_eq!(rows_so_far(outputs).await, (2, true));
}
