//! A source that makes up its rows, and is as slow and unreliable as a scenario says.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::{Result, internal_err};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::time::{Instant, sleep, sleep_until};
use tukwila_algebra::{Abilities, Batches, Col, Description, Link, Reading, Rel, Scan, Sieve, schema_of};
use tukwila_monitor::{Attempt, Collector, Fault};
use tukwila_wrappers::{Error, Relation, ScanContext, Source, Wrapper};

use super::scenario::{Conduct, HORIZON, Kind, Table};

/// A copy with a rate sends this many pieces a second, so that mere slowness is not taken for silence.
const PIECES_A_SECOND: u64 = 20;
const LARGEST_PIECE: u64 = 8192;

/// The wrapper, which is also the source as the scenario's one query sees it.
#[derive(Debug, Clone)]
pub struct Simulated {
    table: Table,
    servers: Arc<[Server]>,
    collector: Option<Collector>,
}

/// One copy.
#[derive(Debug)]
struct Server {
    name: String,
    conduct: Conduct,
    /// When each stall ends, once it has begun.
    stalled_until: Vec<OnceLock<Instant>>,
    /// How often each failure has been met.
    failed: Vec<AtomicU64>,
    /// Held while sending, so that all readers share the rate.
    link: tokio::sync::Mutex<()>,
}

impl Simulated {
    pub fn new(name: &str, table: &Table) -> Self {
        Self {
            table: table.clone(),
            servers: table.copies(name).into_iter().map(Server::new).collect(),
            collector: None,
        }
    }

    /// The table's rows in pieces, cut wherever a copy stalls or fails. Even an empty table has one.
    fn pieces(&self) -> impl Iterator<Item = Range<u64>> + use<> {
        let conducts = self.servers.iter().map(|server| &server.conduct);
        let slowest = conducts.clone().filter_map(|it| it.rate).min();
        let size = slowest.map_or(LARGEST_PIECE, |rate| (rate.get() / PIECES_A_SECOND).clamp(1, LARGEST_PIECE));
        let marks =
            conducts.flat_map(|it| it.stalls.iter().map(|s| s.after).chain(it.failures.iter().map(|f| f.after)));
        let (marks, rows): (Vec<u64>, _) = (marks.flatten().collect(), self.table.rows);
        let from = move |start: u64| {
            start..marks.iter().copied().filter(|mark| *mark > start).fold(rows.min(start + size), u64::min)
        };
        std::iter::successors(Some(from(0)), move |last| (last.end < rows).then(|| from(last.end)))
    }

    fn rows(&self, scan: &Scan, sieves: &[Sieve], ids: Range<u64>) -> Result<RecordBatch> {
        let moduli: Vec<_> = [u64::MAX].into_iter().chain(self.table.columns.values().map(|n| n.get())).collect();
        let values = |at: usize| Int64Array::from_iter_values(ids.clone().map(|id| (id % moduli[at]) as i64));
        let arrays = scan.reads.iter().map(|(_, at)| Arc::new(values(*at)) as ArrayRef).collect();
        let count = RecordBatchOptions::new().with_row_count(Some((ids.end - ids.start) as usize));
        let read = columns(scan);
        let batch = Sieve::apply(sieves, RecordBatch::try_new_with_options(schema_of(&read), arrays, &count)?)?;
        let output: Vec<_> = scan.output.iter().filter_map(|it| read.iter().position(|column| column == it)).collect();
        Ok(batch.project(&output)?)
    }

    /// Runs a unit as a wrapper of this kind of source would.
    async fn fetch(&self, request: Option<&str>, from: Option<u64>, rows: usize) -> Result<(), Error> {
        let collector = self.collector.as_ref().expect("only an opened source is read");
        let unit = |attempt: Attempt| async move {
            let (server, bytes) = (&self.servers[attempt.copy()], rows * 8 * (1 + self.table.columns.len()));
            attempt.expect(bytes);
            if let Some(request) = request {
                attempt.request(request);
                sleep(server.latency()).await;
            }
            server.send(from, rows).await?;
            attempt.received(bytes);
            Ok(())
        };
        let done =
            if self.table.kind == Kind::File { collector.run(unit).await } else { collector.run_alone(unit).await };
        Ok(done?)
    }
}

fn columns(scan: &Scan) -> Vec<Col> {
    scan.reads.iter().map(|(column, _)| column.clone()).collect()
}

impl Server {
    fn new((name, conduct): (String, Conduct)) -> Self {
        let stalled_until = conduct.stalls.iter().map(|_| OnceLock::new()).collect();
        let failed = conduct.failures.iter().map(|_| AtomicU64::new(0)).collect();
        Self { name, conduct, stalled_until, failed, link: Default::default() }
    }

    fn latency(&self) -> Duration {
        self.conduct.latency.map_or(Duration::from_millis(10), |time| time.0)
    }

    /// Takes as long as `rows` take that start at row `from`, which is `None` for connecting. A trouble strikes all
    /// that lies at or past its place, so asking again or further on is no way round it.
    async fn send(&self, from: Option<u64>, rows: usize) -> Result<(), Fault> {
        for (stall, until) in self.conduct.stalls.iter().zip(&self.stalled_until).filter(|(it, _)| it.after <= from) {
            sleep_until(*until.get_or_init(|| Instant::now() + stall.lasts.map_or(2 * HORIZON, |time| time.0))).await;
        }
        for (outage, met) in self.conduct.failures.iter().zip(&self.failed).filter(|(it, _)| it.after <= from) {
            if outage.times.is_none_or(|times| met.fetch_add(1, Relaxed) < times) {
                let cause = outage.cause.as_deref().unwrap_or("simulated failure");
                return Err(if outage.permanent { Fault::permanent(cause) } else { Fault::transient(cause) });
            }
        }
        if let Some(rate) = self.conduct.rate {
            let _sending = self.link.lock().await;
            sleep(Duration::from_secs_f64(rows as f64 / rate.get() as f64)).await;
        }
        Ok(())
    }
}

#[async_trait]
impl Wrapper for Simulated {
    fn copies(&self) -> Vec<String> {
        self.servers.iter().map(|server| server.name.clone()).collect()
    }

    async fn open(&self, _: &[Relation], collector: Collector) -> Result<Arc<dyn Source>, Error> {
        let source = Self { collector: Some(collector.clone()), ..self.clone() };
        source.fetch(Some("describe"), None, 0).await?;
        if self.table.kind == Kind::File {
            (0..self.servers.len()).for_each(|copy| collector.proved_equal(copy));
        }
        Ok(Arc::new(source))
    }
}

impl Source for Simulated {
    fn describe(&self, _: usize) -> Description {
        let rows = self.table.estimate.unwrap_or(self.table.rows) as f64;
        let names = ["id"].into_iter().chain(self.table.columns.keys().map(String::as_str));
        let fields: Vec<_> = names.map(|name| Field::new(name, DataType::Int64, true)).collect();
        let mut description = Description::new(Arc::new(Schema::new(fields)));
        (description.rows, description.bytes) = (Some(rows), Some(rows * 8.0 * description.columns.len() as f64));
        description.columns[0].distinct = Some(rows);
        description.columns[0].indexed = self.table.kind == Kind::Database;
        description
    }

    fn scan(self: Arc<Self>, request: Rel, context: ScanContext) -> Result<Vec<Batches>> {
        let text = self.explain(&request);
        let Rel::Scan(scan) = request else { return internal_err!("a simulated source only scans") };
        let schema = schema_of(&scan.output);
        let sieves = Sieve::all(&scan.filters, &scan.keys, &columns(&scan), &*context.session)?;
        // As many pieces at once as there are copies to share them.
        let window = if self.table.kind == Kind::File { self.servers.len() } else { 1 };
        let pieces = stream::iter(self.pieces()).map(move |ids| {
            let (source, batch) = (self.clone(), self.rows(&scan, &sieves, ids.clone()));
            let request = (ids.start == 0).then(|| text.clone());
            async move {
                let batch = batch?;
                let sent =
                    if source.table.kind == Kind::File { (ids.end - ids.start) as usize } else { batch.num_rows() };
                source.fetch(request.as_deref(), Some(ids.start), sent).await?;
                Ok(batch)
            }
        });
        let batches = pieces.buffered(window).try_filter(|batch| std::future::ready(batch.num_rows() > 0));
        Ok(vec![Box::pin(RecordBatchStreamAdapter::new(schema, batches))])
    }
}

impl Abilities for Simulated {
    fn name(&self) -> &str {
        &self.servers[0].name
    }

    fn reading(&self) -> Reading {
        if self.table.kind == Kind::File { Reading::Whole } else { Reading::Query }
    }

    fn link(&self) -> Option<Link> {
        let bytes_per_second = self.collector.as_ref().and_then(Collector::bandwidth);
        Some(Link { round_trip: self.servers[0].latency(), bytes_per_second })
    }

    fn accepts(&self, request: &Rel) -> bool {
        matches!(request, Rel::Scan(_))
    }

    fn explain(&self, request: &Rel) -> String {
        let keyed = self.table.kind == Kind::Database && request.scans().any(|scan| !scan.keys.is_empty());
        if keyed { "rows by key" } else { "rows" }.to_owned()
    }
}
