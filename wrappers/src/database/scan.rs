//! One request, run until each of its rows has been handed on exactly once.

use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::RecordBatch;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit};
use datafusion::physical_plan::stream::{RecordBatchReceiverStream, RecordBatchStreamAdapter};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use tokio::sync::{Mutex, mpsc};
use tukwila_algebra::{Abilities, Batches, Rel, schema_of};
use tukwila_monitor::{Attempt, Fault};

use super::for_collector;
use super::history::{Finished, ScanId};
use super::lease::Lease;
use super::ledger::Ledger;
use super::sql::Purpose;
use super::statement::{self, Statement};
use crate::{Error, Result, ScanContext};

/// Row hashes take at most this many bytes a scan, and at most a sixteenth of the memory limit.
const LEDGER_BYTES: usize = 128 << 20;
/// A server process sends this many rows in about the time that it takes to start another and warm its caches.
const SLICE_ROWS: f64 = 100_000.0;
/// About what one server process can send. Over a slower link, more of them would only wait.
const FAST_LINK: f64 = 40e6;
/// Until a link has been measured, it is taken to be fast if it is this short.
const NEARBY: Duration = Duration::from_millis(5);

type Output = mpsc::Sender<datafusion::common::Result<RecordBatch>>;

pub fn scan(lease: Arc<Lease>, request: Rel, context: ScanContext) -> Batches {
    let schema = schema_of(&request.columns());
    let mut task = RecordBatchReceiverStream::builder(Arc::clone(&schema), 2);
    let started = stream::once(async move {
        let output = task.tx();
        task.spawn(async move { Ok(Scan::new(lease, &request, &context, output)?.run(&request).await?) });
        task.build()
    });
    Box::pin(RecordBatchStreamAdapter::new(schema, started.flatten()))
}

struct Scan {
    lease: Arc<Lease>,
    id: ScanId,
    statements: Vec<Arc<Statement>>,
    ledger: Mutex<Ledger>,
    output: Output,
}

impl Scan {
    fn new(lease: Arc<Lease>, request: &Rel, context: &ScanContext, output: Output) -> Result<Self> {
        let statement = |slice: Option<String>| {
            let render = |purpose| lease.render(request, purpose, slice.as_deref());
            let (sql, shown) = render(Purpose::Run).zip(render(Purpose::Show)).ok_or_else(|| {
                Fault::permanent(format!("{}: a value in the query cannot be written in its SQL", lease.name()))
            })?;
            let place = request.scans().map(|scan| &scan.table.name).unique().join(", ");
            let (schema, batch_rows) = (schema_of(&request.columns()), context.session.config().batch_size());
            Ok(Arc::new(Statement { sql, shown, schema, place, batch_rows }))
        };
        let statements = match slices(&lease, request, context) {
            Some(slices) => slices.into_iter().map(Some).map(statement).collect::<Result<_>>()?,
            None => vec![statement(None)?],
        };

        let pool = &context.session.runtime_env().memory_pool;
        let bytes = match pool.memory_limit() {
            // Rows in order must come again in order.
            _ if request.nodes().any(|node| matches!(node, Rel::Sort { .. })) => 0,
            MemoryLimit::Finite(limit) => LEDGER_BYTES.min(limit / 16),
            _ => LEDGER_BYTES,
        };
        let memory = MemoryConsumer::new(format!("row hashes of {}", lease.name())).register(pool);
        let (id, ledger) = (lease.history.lock().new_scan(), Ledger::new(bytes / size_of::<u64>(), memory));
        Ok(Self { lease, id, statements, ledger: ledger.into(), output })
    }

    async fn run(self, request: &Rel) -> Result<()> {
        let Lease { collector, database, opened, .. } = &*self.lease;
        match collector.run_alone(|attempt| async { for_collector(self.attempt(attempt).await) }).await? {
            Err(Error::Data { place, cause }) if database.retyping.widen(request, &opened.tables) => {
                Err(Error::Restart { name: place, cause })
            }
            outcome => outcome,
        }
    }

    async fn attempt(&self, attempt: Attempt) -> Result<()> {
        let (snapshot, version) = self.lease.snapshot(&attempt).await?;
        let mut ledger = self.ledger.lock().await;
        let mut replay = ledger.replay();
        let mut batches = statement::read(&self.statements, &snapshot, &attempt);
        while let Some(batch) = batches.try_next().await? {
            for batch in replay.sift(batch).map_err(Fault::permanent)?.ok_or_else(|| self.lease.changed())? {
                let Ok(room) = attempt.excused(self.output.reserve()).await else { return Ok(()) };
                // No await from here to the send, so that an attempt is never dropped between them.
                self.lease.admit(self.id, version, None)?;
                ledger.record(&batch).map_err(Fault::permanent)?;
                room.send(Ok(batch));
                attempt.advanced();
            }
        }
        if !replay.has_caught_up() {
            return Err(self.lease.changed());
        }
        self.lease.admit(
            self.id,
            version,
            Some(Finished { statements: self.statements.clone(), digest: ledger.digest() }),
        )
    }
}

/// Conditions that cut a request into parts for several connections, where one would be the limit: it reads one table
/// from end to end, and sends many rows over a fast link.
fn slices(lease: &Lease, request: &Rel, context: &ScanContext) -> Option<Vec<String>> {
    lease.opened.export.as_ref()?;
    let row_by_row =
        request.nodes().all(|node| matches!(node, Rel::Scan(_) | Rel::Filter { .. } | Rel::Project { .. }));
    let scan = request.scans().next().filter(|scan| row_by_row && scan.limit.is_none())?;
    let table = &lease.opened.tables[scan.table.relation];
    let (first, last) = table.extent?;

    let conditions = scan.filters.iter().chain(scan.keys.iter().map(|keys| &keys.expr));
    let mut tested = conditions.flat_map(|condition| condition.column_refs()).filter_map(|c| scan.position(&c.name));
    let by_index = tested.any(|position| table.columns[position].statistics.indexed);
    let fast = lease
        .link()
        .is_none_or(|link| link.round_trip < NEARBY || link.bytes_per_second.is_some_and(|speed| speed > FAST_LINK));
    let count = (context.estimated_rows.or(table.rows)? / SLICE_ROWS) as usize;
    let count = count.min(lease.database.spec.concurrency).min(context.session.config().target_partitions().max(2));
    if by_index || !fast || count < 2 {
        return None;
    }
    // The ends are open, for rows that lie beyond the extent.
    let step = (last.abs_diff(first) / count as u64) as i64;
    let cut = |cut: usize, operator: &str| {
        let (column, at) = lease.opened.dialect.position(first.wrapping_add(step.wrapping_mul(cut as i64)))?;
        (0 < cut && cut < count).then(|| format!("{column} {operator} {at}"))
    };
    Some((0..count).map(|slice| [cut(slice, ">="), cut(slice + 1, "<")].into_iter().flatten().join(" AND ")).collect())
}
