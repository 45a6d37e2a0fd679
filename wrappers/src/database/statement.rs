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
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tokio_util::task::task_tracker::TaskTrackerToken;
use tukwila_monitor::{Attempt, Fault};

use super::decode::Decoder;
use super::driver::Canceller;
use super::pool::Held;
use super::sink::{Piece, Sink};
use super::snapshot::Snapshot;
use crate::Result;

/// Between signs of life from a silent statement. The built-in rules leave for a mirror after two seconds without one.
const PULSE: Duration = Duration::from_millis(800);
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

/// The rows of all `statements`, which run side by side as far as there are connections.
pub fn read<'a>(
    statements: &'a [Arc<Statement>],
    snapshot: &'a Arc<Snapshot>,
    attempt: &'a Attempt,
) -> BoxStream<'a, Result<RecordBatch>> {
    let rows_of = |statement: &'a Arc<Statement>| {
        let execution = Execution {
            statement,
            snapshot,
            attempt,
            pieces: None,
            process: None,
            in_snapshot: false,
            answered: false,
        };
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
    /// Its connection has no snapshot still to import.
    in_snapshot: bool,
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
                () = self.vouch() => None,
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
        (self.process, self.in_snapshot) = (held.connection.process(), held.connection.in_snapshot());
        let (sender, receiver) = mpsc::channel(2);
        let running = self.snapshot.database.running.token();
        tokio::spawn(run(Arc::clone(self.statement), held, Arc::clone(self.snapshot), sender, running));
        Ok(receiver)
    }

    /// Gives signs of life for a silent statement while another connection sees it at work. Where none can look, TCP
    /// keepalive is left to notice a dead server.
    async fn vouch(&self) {
        let upload = if self.answered { 0.0 } else { self.statement.sql.len() as f64 / SLOW_UPLOAD };
        for pulse in 0.. {
            sleep(PULSE).await;
            if PULSE.as_secs_f64() * f64::from(pulse) <= upload || self.is_seen_busy().await.unwrap_or(true) {
                self.attempt.received(0);
            }
        }
    }

    async fn is_seen_busy(&self) -> Option<bool> {
        let process = self.process?;
        let looked =
            self.snapshot.slot_beside(self.in_snapshot || self.answered)?.connect(|mut connection| async move {
                let busy = connection.sees_busy(process).await?;
                Ok((connection, busy))
            });
        let (held, busy) = looked.await.ok()?;
        held.release();
        Some(busy)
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
