//! A source of one's own: a service that hands out squares a page at a time, and fails now and then.
//!
//! The wrapper only says what a page is and which faults may pass. Trying again is left to the rules.
//!
//! `cargo run --example custom_wrapper`

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures::{StreamExt, TryStreamExt, stream};
use tukwila::arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, RecordBatchOptions};
use tukwila::arrow::datatypes::{DataType, Field, Int64Type, Schema};
use tukwila::datafusion::common::{Result as ScanResult, internal_err};
use tukwila::datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use tukwila::wrapper::*;
use tukwila::{Parameters, Session};

const PAGES: i64 = 4;
const PAGE_ROWS: i64 = 25;

/// Lives as long as the session, so it is the place for connections and quotas.
#[derive(Debug, Clone, Default)]
struct Squares {
    calls: Arc<AtomicUsize>,
}

impl Squares {
    async fn page(&self, page: i64, attempt: Attempt) -> Result<[ArrayRef; 2], Fault> {
        attempt.request(&format!("page {page}"));
        if self.calls.fetch_add(1, Ordering::Relaxed) % 3 == 1 {
            return Err(Fault::transient("the service is busy"));
        }
        let numbers = Int64Array::from_iter_values(page * PAGE_ROWS..(page + 1) * PAGE_ROWS);
        let squares: Int64Array = numbers.unary(|n| n * n);
        attempt.received(16 * numbers.len());
        Ok([Arc::new(numbers), Arc::new(squares)])
    }
}

#[async_trait]
impl Wrapper for Squares {
    fn copies(&self) -> Vec<String> {
        vec!["squares".into()]
    }

    async fn open(&self, _: &[Relation], collector: Collector) -> Result<Arc<dyn Source>> {
        Ok(Arc::new(Opened { service: self.clone(), collector }))
    }
}

/// The source as one query sees it.
#[derive(Debug)]
struct Opened {
    service: Squares,
    collector: Collector,
}

impl Abilities for Opened {
    fn name(&self) -> &str {
        "squares"
    }

    fn reading(&self) -> Reading {
        Reading::Whole
    }

    fn link(&self) -> Option<Link> {
        None
    }

    /// The least that a source can do. The engine filters, joins and aggregates.
    fn accepts(&self, request: &Rel) -> bool {
        matches!(request, Rel::Scan(scan) if scan.filters.is_empty() && scan.limit.is_none())
    }

    fn explain(&self, _: &Rel) -> String {
        "all pages".into()
    }
}

impl Source for Opened {
    fn describe(&self, _: usize) -> Description {
        let fields = ["n", "square"].map(|name| Field::new(name, DataType::Int64, false));
        Description::new(Arc::new(Schema::new(fields.to_vec())))
    }

    fn scan(self: Arc<Self>, request: Rel, _: ScanContext) -> ScanResult<Vec<Batches>> {
        let Rel::Scan(scan) = request else { return internal_err!("only scans are accepted") };
        let schema = schema_of(&scan.output);
        let pages = stream::iter(0..PAGES).then(move |page| {
            let source = Arc::clone(&self);
            async move { source.collector.run(|attempt| source.service.page(page, attempt)).await }
        });
        let batches = pages.map(move |page| {
            let page = page.map_err(Error::from)?;
            let positions = scan.output.iter().filter_map(|column| scan.position(column.name()));
            let columns = positions.map(|position| Arc::clone(&page[position])).collect();
            // A count asks for no columns at all.
            let rows = RecordBatchOptions::new().with_row_count(Some(page[0].len()));
            Ok(RecordBatch::try_new_with_options(schema_of(&scan.output), columns, &rows)?)
        });
        Ok(vec![Box::pin(RecordBatchStreamAdapter::new(schema, batches))])
    }
}

#[tokio::main]
pub async fn main() -> tukwila::Result<()> {
    let session = Session::open(None, None)?;
    session.register("squares", Arc::new(Squares::default()))?;

    let mut query = session.query("select sum(square) from squares where n % 2 = 1", &Parameters::new())?;
    let batches: Vec<_> = (&mut query).try_collect().await?;
    query.monitor().records().iter().for_each(|record| eprintln!("{record}"));

    let sum = batches[0].column(0).as_primitive::<Int64Type>().value(0);
    println!("the odd squares below 100² add up to {sum}");
    assert_eq!(sum, 166_650);
    Ok(())
}
