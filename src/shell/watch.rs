//! Follows a running query, for the trace file.

use std::fs::File;
use std::io::{self, BufWriter, Write};

use tokio::sync::mpsc::UnboundedReceiver;
use tukwila_monitor::{Monitor, Record};

use crate::failure::{Failure, Result};

pub struct Watch<'a> {
    records: Option<UnboundedReceiver<Record>>,
    trace: Option<&'a mut BufWriter<File>>,
}

impl<'a> Watch<'a> {
    pub fn new(monitor: &Monitor, trace: Option<&'a mut BufWriter<File>>) -> Self {
        Self { records: trace.is_some().then(|| monitor.follow()), trace }
    }

    pub async fn during<T>(&mut self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let mut work = std::pin::pin!(work);
        loop {
            tokio::select! {
                outcome = &mut work => return outcome,
                Some(record) = async { self.records.as_mut()?.recv().await } => self.take(Some(record))?,
            }
        }
    }

    pub fn finish(mut self) -> Result<()> {
        self.take(None)
    }

    /// Takes `first` and all the records that are waiting.
    fn take(&mut self, first: Option<Record>) -> Result<()> {
        let (Some(records), Some(trace)) = (&mut self.records, &mut self.trace) else { return Ok(()) };
        let write = || -> io::Result<()> {
            for record in first.into_iter().chain(std::iter::from_fn(|| records.try_recv().ok())) {
                serde_json::to_writer(&mut **trace, &record)?;
                trace.write_all(b"\n")?;
            }
            trace.flush()
        };
        write().map_err(Failure::io("write the trace"))
    }
}
