//! Where a connection puts the rows of a statement.

use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use datafusion::arrow::array::RecordBatch;
use futures::poll;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};
use tukwila_monitor::Fault;

use super::decode::Decoder;
use crate::Result;

/// How long rows wait for others to fill their batch: unnoticed by a person, and thousands of rows on a fast link.
const LINGER: Duration = Duration::from_millis(10);

pub struct Sink {
    pub decoder: Decoder,
    pieces: mpsc::Sender<Piece>,
    bytes: usize,
    /// When what has arrived since the last flush must be handed on.
    due: Option<Instant>,
}

pub enum Piece {
    Rows { rows: Result<RecordBatch>, bytes: usize },
    End { outcome: Result<(), Fault>, spare_failed: bool },
}

impl Sink {
    pub fn new(decoder: Decoder, pieces: mpsc::Sender<Piece>) -> Self {
        Self { decoder, pieces, bytes: 0, due: None }
    }

    pub fn received(&mut self, bytes: usize) {
        self.bytes += bytes;
        self.due.get_or_insert_with(|| Instant::now() + LINGER);
    }

    pub fn is_due(&self) -> bool {
        self.due.is_some_and(|due| due <= Instant::now())
    }

    /// Awaits the database, and hands on what has arrived if that takes long.
    pub async fn wait<T>(&mut self, more: impl Future<Output = T>) -> T {
        let mut more = pin!(more);
        if let Poll::Ready(more) = poll!(&mut more) {
            return more;
        }
        if let Some(due) = self.due {
            match timeout_at(due, &mut more).await {
                Ok(more) => return more,
                Err(_) => self.flush().await,
            }
        }
        more.await
    }

    /// Hands on the rows so far, or drops them if their reader has gone.
    pub async fn flush(&mut self) {
        self.due = None;
        let piece = Piece::Rows { rows: self.decoder.finish(), bytes: std::mem::take(&mut self.bytes) };
        self.pieces.send(piece).await.ok();
    }
}
