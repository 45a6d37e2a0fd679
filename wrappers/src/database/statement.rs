//! One statement on one connection: its rows as a stream, its cancellation, and the proof that it is still at work.

use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use futures::future::{BoxFuture, maybe_done};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt, poll};
use itertools::Itertools;
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_util::task::task_tracker::TaskTrackerToken;
use tukwila_algebra::{Abilities, Rel, schema_of};
use tukwila_monitor::{Attempt, Fault};

use super::decode::Decoder;
use super::driver::{Canceller, Connection};
use super::lease::Lease;
use super::pool::Held;
use super::sink::{Piece, Sink};
use super::snapshot::Snapshot;
use super::sql::Purpose;
use super::watch::{self, Sight};
use crate::{Result, ScanContext};

/// A long statement is taken to be still on its way up at this many bytes a second: the slowest link planned for.
const SLOW_UPLOAD: f64 = 1e6;
/// A cancel is lost if it overtakes its statement, so it is sent again at this interval, `CANCELS` times in all.
const CANCEL_INTERVAL: Duration = Duration::from_secs(1);
const CANCELS: usize = 4;

#[derive(Debug)]
pub struct Statement {
    pub sql: String,
    /// The SQL for the trace, with long lists of keys cut short.
    pub shown: String,
    pub schema: SchemaRef,
    /// The tables that it reads, for messages.
    pub place: String,
    pub batch_rows: usize,
}

impl Statement {
    /// `slice` is a further condition on the one table of the request.
    pub fn of(lease: &Lease, request: &Rel, slice: Option<&str>, context: &ScanContext) -> Result<Arc<Self>> {
        let render = |purpose| lease.render(request, purpose, slice);
        let (sql, shown) = render(Purpose::Run).zip(render(Purpose::Show)).ok_or_else(|| {
            Fault::permanent(format!("{}: a value in the query cannot be written in its SQL", lease.name()))
        })?;
        let place = request.scans().map(|scan| &scan.table.name).unique().join(", ");
        let (schema, batch_rows) = (schema_of(&request.columns()), context.session.config().batch_size());
        Ok(Arc::new(Self { sql, shown, schema, place, batch_rows }))
    }
}

/// The rows of all `statements`, which run side by side as far as there are connections.
pub fn read<'a>(
    statements: &'a [Arc<Statement>],
    snapshot: &'a Arc<Snapshot>,
    attempt: &'a Attempt,
) -> BoxStream<'a, Result<RecordBatch>> {
    let rows_of = |statement: &'a Arc<Statement>| {
        let execution = Execution { statement, snapshot, attempt, pieces: None, process: None, answered: false };
        stream::try_unfold(execution, |mut execution| async {
            Ok(execution.next().await?.map(|rows| (rows, execution)))
        })
        .try_filter(|rows: &RecordBatch| std::future::ready(rows.num_rows() > 0))
        .boxed()
    };
    stream::select_all(statements.iter().map(rows_of)).boxed()
}

/// The reader's end of a statement. The connection's end is a task, which outlives it if there is a cancel to send.
struct Execution<'a> {
    statement: &'a Arc<Statement>,
    snapshot: &'a Arc<Snapshot>,
    attempt: &'a Attempt,
    pieces: Option<mpsc::Receiver<Piece>>,
    process: Option<u32>,
    answered: bool,
}

impl Execution<'_> {
    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        loop {
            let mut pieces = match self.pieces.take() {
                Some(pieces) => pieces,
                None => self.start().await?,
            };
            let piece = tokio::select! {
                biased;
                piece = pieces.recv() => piece,
                fault = self.vouch() => return Err(fault.into()),
            };
            match piece.ok_or_else(|| Fault::permanent("the statement's task ended without a result"))? {
                Piece::Rows { rows, bytes } => {
                    (self.pieces, self.answered) = (Some(pieces), true);
                    self.attempt.received(bytes);
                    return rows.map(Some);
                }
                Piece::End { outcome: Err(_), spare_failed: true } if !self.answered => {}
                Piece::End { outcome, .. } => return Ok(outcome.map(|()| None)?),
            }
        }
    }

    async fn start(&mut self) -> Result<mpsc::Receiver<Piece>> {
        let held = self.attempt.excused(self.snapshot.connection()).await?;
        self.attempt.request(&self.statement.shown);
        self.process = held.connection.process();
        let (sender, receiver) = mpsc::channel(2);
        let running = self.snapshot.database.running.token();
        tokio::spawn(run(Arc::clone(self.statement), held, Arc::clone(self.snapshot), sender, running));
        Ok(receiver)
    }

    async fn vouch(&self) -> Fault {
        let upload = if self.answered { 0.0 } else { self.statement.sql.len() as f64 / SLOW_UPLOAD };
        watch::vouch(Duration::from_secs_f64(upload), |may_intrude| self.look(may_intrude), || self.attempt.received(0))
            .await
    }

    async fn look(&self, may_intrude: bool) -> Sight {
        // What has no process runs on this machine.
        let Some(process) = self.process else { return Sight::Busy };
        let server = self.snapshot.server.get().map_or("", String::as_str);
        let look = |mut connection: Box<dyn Connection>| async move {
            let sight = connection.look_for(process, server).await?;
            Ok((connection, sight))
        };
        let looked = match self.snapshot.slot_beside() {
            Some(slot) => slot.connect(look).await.map(|(held, sight)| {
                // One that has given up on its answer cannot be used again.
                sight.inspect(|_| held.release())
            }),
            None if may_intrude => self.snapshot.pool().intrude(look).await.map(|(_, sight)| sight),
            None => Ok(None),
        };
        looked.ok().flatten().unwrap_or(Sight::Hidden)
    }
}

async fn run(
    statement: Arc<Statement>,
    mut held: Held,
    snapshot: Arc<Snapshot>,
    pieces: mpsc::Sender<Piece>,
    running: TaskTrackerToken,
) {
    let (cancel, was_in_snapshot) = (held.connection.canceller(), held.connection.in_snapshot());
    let decoder = Decoder::new(Arc::clone(&statement.schema), &statement.place, statement.batch_rows);
    let outcome = {
        let mut read = held.connection.read(&statement.sql, Sink::new(decoder, pieces.clone()));
        tokio::select! {
            biased;
            () = pieces.closed() => stop(&mut read, &cancel, running).await,
            outcome = &mut read => Some(outcome),
        }
    };
    let sound = outcome.is_some() && held.connection.in_snapshot();
    match (sound, was_in_snapshot) {
        (true, _) => snapshot.give_back(held),
        (false, true) => snapshot.lose(),
        (false, false) => snapshot.refuse_spares(),
    }
    if let Some(outcome) = outcome {
        pieces.send(Piece::End { outcome, spare_failed: !sound && !was_in_snapshot }).await.ok();
    }
}

/// Cancels a statement and reads on to its end, so that the connection keeps its snapshot. `None` if it did not end, or
/// if a cancel may still be on its way and hit the next statement.
async fn stop<T>(read: &mut BoxFuture<'_, T>, cancel: &Canceller, running: TaskTrackerToken) -> Option<T> {
    if let Poll::Ready(outcome) = poll!(&mut *read) {
        return Some(outcome);
    }
    let (mut read, mut running) = (pin!(maybe_done(read)), Some(running));
    for _ in 0..CANCELS {
        let cancelled = async {
            cancel().await.ok()?;
            // Only now may the process exit: a pooler drops a cancel whose client has gone.
            running.take();
            Some(())
        };
        let (cancelled, _) = tokio::join!(timeout(4 * CANCEL_INTERVAL, cancelled), timeout(CANCEL_INTERVAL, &mut read));
        cancelled.ok()??;
        if let Some(outcome) = read.as_mut().take_output() {
            return Some(outcome);
        }
    }
    None
}
