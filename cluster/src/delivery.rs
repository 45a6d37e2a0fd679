//! Hands on each row of a piece once, however often the piece runs.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::SessionState;
use tukwila_engine::memory::Materialization;
use tukwila_wrappers::{Ledger, Replay};

use crate::streams::{Output, pour};

pub struct Delivery {
    output: Output,
    schema: SchemaRef,
    session: Arc<SessionState>,
    manner: Manner,
}

enum Manner {
    /// Nothing goes on before the attempt has succeeded.
    Whole(Arc<Materialization>),
    /// Rows go on as they come, but only once this attempt has repeated all that earlier ones gave.
    Streaming(Ledger, Replay),
}

impl Delivery {
    pub fn new(output: Output, schema: SchemaRef, session: Arc<SessionState>, is_whole: bool) -> Self {
        let manner = if is_whole {
            Manner::Whole(Materialization::new(Arc::clone(&schema), &session))
        } else {
            let ledger = Ledger::within(&session.runtime_env().memory_pool, "workers", false);
            let replay = ledger.replay();
            Manner::Streaming(ledger, replay)
        };
        Self { output, schema, session, manner }
    }

    pub fn start_again(&mut self) {
        match &mut self.manner {
            Manner::Whole(held) => *held = Materialization::new(Arc::clone(&self.schema), &self.session),
            Manner::Streaming(ledger, replay) => *replay = ledger.replay(),
        }
    }

    /// Cancel-safe: a row is recorded just when it is sent.
    pub async fn take(&mut self, batch: RecordBatch) -> Result<()> {
        match &mut self.manner {
            Manner::Whole(held) => held.push(batch)?,
            Manner::Streaming(ledger, replay) => {
                for batch in replay.sift(batch)?.ok_or_else(unrepeated)? {
                    let Ok(room) = self.output.reserve().await else { break };
                    ledger.record(&batch)?;
                    room.send(Ok(batch));
                }
            }
        }
        Ok(())
    }

    pub async fn finish(self) -> Result<()> {
        match self.manner {
            Manner::Whole(held) => {
                held.close();
                let rows = held.read(1).remove(0);
                drop(held);
                pour(rows, self.output).await
            }
            Manner::Streaming(_, replay) if replay.has_caught_up() => Ok(()),
            Manner::Streaming(..) => Err(unrepeated()),
        }
    }
}

fn unrepeated() -> DataFusionError {
    restart("their work had to be done again, and the rows that had been handed on did not all come again")
}

/// The query starts again, unless a row has reached its client.
pub fn restart(cause: &str) -> DataFusionError {
    tukwila_wrappers::Error::Restart { name: "the workers".into(), cause: cause.into() }.into()
}
