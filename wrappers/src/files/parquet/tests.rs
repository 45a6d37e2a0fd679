//! However a file is written and whatever is asked of it, a scan gives the rows that sieving it in memory gives.

use std::sync::Arc;

use datafusion::arrow::array::*;
use datafusion::arrow::compute::{cast, concat_batches, sort_to_indices, take_record_batch};
use datafusion::arrow::datatypes::{DataType, Int32Type, TimeUnit};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, lit};
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::basic::Compression;
use datafusion::parquet::file::properties::{WriterProperties, WriterVersion};
use datafusion::prelude::{SessionConfig, SessionContext};
use futures::TryStreamExt;
use rand::prelude::*;
use tukwila_algebra::{FragmentId, KeyFilter, KeySet, Namer, Rel, Scan, Sieve, Table, schema_of};
use tukwila_monitor::{Monitor, Options, Rulebook};

use crate::catalog::{Location, SourceSpec};
use crate::{Result, ScanContext};

const ROWS: usize = 3000;

/// `id` counts the rows. Each other column has its own number of distinct values, share of NULLs and length of runs.
fn table(random: &mut StdRng) -> RecordBatch {
    let mut numbers = || -> ArrayRef {
        let distinct = *[1, 3, 50, 700, 90_000].choose(random).unwrap();
        let (nulls, run) = (*[0.0, 0.0, 0.05, 0.6, 1.0].choose(random).unwrap(), *[1, 1, 40].choose(random).unwrap());
        let runs = std::iter::repeat_with(|| {
            let value = (!random.random_bool(nulls)).then(|| random.random_range(0..distinct) - 1);
            std::iter::repeat_n(value, random.random_range(1..=run))
        });
        Arc::new(runs.flatten().take(ROWS).collect::<Int32Array>())
    };
    let texts = |numbers: ArrayRef, filler: &str| -> ArrayRef {
        let text =
            |n: i32| filler.repeat(n.unsigned_abs() as usize % 23) + &n.to_string()[..n.signum().max(0) as usize];
        Arc::new(numbers.as_primitive::<Int32Type>().iter().map(|n| n.map(text)).collect::<StringViewArray>())
    };
    let mut columns: Vec<ArrayRef> = vec![Arc::new(Int32Array::from_iter_values(0..ROWS as i32))];
    columns.extend([texts(numbers(), "x"), texts(numbers(), "é"), texts(numbers(), "a long filler ")]);
    use DataType::*;
    let decimals = [Decimal128(9, 2), Decimal128(15, 2), Decimal128(30, 2)];
    let others = [Int32, Int64, Date32, Float32, Float64, Boolean, Timestamp(TimeUnit::Microsecond, None)];
    columns.extend(decimals.iter().chain(&others).map(|of| cast(&numbers(), of).unwrap()));
    let lists = (0..ROWS as i32).map(|n| (n % 5 > 0).then(|| (0..n % 3).map(Some)));
    columns.push(Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(lists)));
    RecordBatch::try_from_iter(columns.into_iter().enumerate().map(|(n, column)| (format!("c{n}"), column))).unwrap()
}

fn file(batch: &RecordBatch, random: &mut StdRng) -> Vec<u8> {
    let properties = WriterProperties::builder()
        .set_writer_version(*[WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0].choose(random).unwrap())
        .set_compression(*[Compression::UNCOMPRESSED, Compression::SNAPPY].choose(random).unwrap())
        .set_dictionary_enabled(random.random_bool(0.7))
        .set_dictionary_page_size_limit(*[400, 1 << 20].choose(random).unwrap())
        .set_write_batch_size(37)
        .set_data_page_row_count_limit(*[37, 300, ROWS].choose(random).unwrap())
        .set_max_row_group_row_count(Some(*[450, ROWS].choose(random).unwrap()));
    let mut writer = ArrowWriter::try_new(vec![], batch.schema(), Some(properties.build())).unwrap();
    writer.write(batch).unwrap();
    writer.into_inner().unwrap()
}

fn narrow(scan: &mut Scan, batch: &RecordBatch, random: &mut StdRng) {
    for _ in 0..random.random_range(0..4) {
        let position = random.random_range(0..batch.num_columns() - 1);
        let (column, values) = (scan.reads[position].0.clone(), batch.column(position));
        let value = lit(ScalarValue::try_from_array(values, random.random_range(0..ROWS)).unwrap());
        let id = || scan.reads[0].0.expr();
        let filter: Expr = match random.random_range(0..9) {
            0 => column.expr().eq(value),
            1 => column.expr().not_eq(value),
            2 => column.expr().lt_eq(value).or(column.expr().is_null()),
            3 => column.expr().gt(value).or(id().lt(lit(100))),
            4 => (id() % lit(random.random_range(2..400))).eq(lit(1)),
            5 => id().between(lit(random.random_range(0..2000)), lit(random.random_range(1000..3000))),
            6 => id().in_list((0..4).map(|_| lit(random.random_range(0..3000))).collect(), false),
            _ if column.data_type().is_integer() => {
                let keys = values.slice(random.random_range(0..ROWS - 300), random.random_range(1..300));
                let set = Some(Arc::new(KeySet::new(column.data_type().clone(), vec![keys]).unwrap()));
                scan.keys.push(KeyFilter { expr: column.expr(), from: FragmentId(0), column, set });
                continue;
            }
            _ => column.expr().is_not_null(),
        };
        scan.filters.push(filter);
    }
    scan.output.retain(|column| column.label() == "c0" || random.random_bool(0.6));
}

/// Opens `bytes` as a table, and gives a scan of it and a way to run one.
async fn open(
    bytes: &[u8],
    batch_size: usize,
) -> Result<(Scan, impl AsyncFn(Scan) -> Result<RecordBatch, String> + use<>)> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("t.parquet"), bytes).unwrap();
    let wrapper = SourceSpec::files("t", Location::parse("t.parquet", folder.path()).unwrap(), None).wrapper()?;
    let monitor = Monitor::start(&Rulebook::builtin(), Options::default());
    let source = wrapper.open(&[], monitor.collector(&wrapper.copies(), None)).await?;
    let (name, description) = ("t".to_owned(), source.describe(0));
    let table = Table { name, source: source.clone(), source_id: 0, relation: 0, description, share_keys: true };
    let session = Arc::new(SessionContext::new_with_config(SessionConfig::new().with_batch_size(batch_size)).state());
    let run = async move |scan: Scan| {
        let (_exists, schema) = (&folder, schema_of(&scan.output));
        let context = ScanContext { part: monitor.query(), session: Arc::clone(&session), estimated_rows: None };
        let partitions = Arc::clone(&source).scan(Rel::Scan(scan), context).unwrap();
        let batches: Result<Vec<_>, _> = futures::stream::select_all(partitions).try_collect().await;
        Ok(concat_batches(&schema, &batches.map_err(|error| error.to_string())?).unwrap())
    };
    Ok((Scan::whole(Arc::new(table), &mut Namer::default()), run))
}

#[tokio::test]
async fn a_scan_gives_what_sieving_in_memory_gives() {
    let session = SessionContext::new().state();
    for seed in 0..30 {
        let random = &mut StdRng::seed_from_u64(seed);
        let batch = table(random);
        let (whole, run) = open(&file(&batch, random), *[100, 8192].choose(random).unwrap()).await.unwrap();
        let all = RecordBatch::try_new(schema_of(&whole.output), batch.columns().to_vec()).unwrap();
        for _ in 0..8 {
            let mut scan = whole.clone();
            narrow(&mut scan, &batch, random);
            let sieves = Sieve::all(&scan.filters, &scan.keys, &whole.output, &session).unwrap();
            let output: Vec<_> = scan.output.iter().filter_map(|column| scan.position(column.name())).collect();
            let expected = Sieve::apply(&sieves, all.clone()).unwrap().project(&output).unwrap();
            let rows = run(scan.clone()).await.unwrap();
            let rows = take_record_batch(&rows, &sort_to_indices(rows.column(0), None, None).unwrap()).unwrap();
            assert!(rows == expected, "seed {seed}: {:?} {:?}", scan.filters, scan.keys);
            scan.output.clear();
            assert_eq!(run(scan).await.unwrap().num_rows(), expected.num_rows(), "seed {seed}");
        }
    }
}

#[tokio::test]
async fn fuzz_parquet_a_damaged_file_is_an_error_that_names_it() {
    let random = &mut StdRng::seed_from_u64(0);
    let mut sample = |_| file(&table(random).slice(0, 200).project(&[0, 1, 2, 5, 7, 12, 14]).unwrap(), random);
    let (samples, mut refused) = ((0..12).map(&mut sample).collect::<Vec<_>>(), 0);
    for bytes in tukwila_mutate::inputs(600, &samples, &[]) {
        let outcome = match open(&bytes, 64).await {
            Ok((scan, run)) => run(scan).await,
            Err(error) => Err(error.to_string()),
        };
        if let Err(message) = outcome {
            assert!(message.contains("t.parquet"), "{message}");
            refused += 1;
        }
    }
    assert!(refused > 50, "{refused}");
}
