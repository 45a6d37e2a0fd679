//! The file of `--trace`: one JSON object a line, written as things happen.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use tokio::sync::mpsc::UnboundedReceiver;
use tukwila::monitor::{Monitor, Record};

use crate::failure::{Failure, Result};

pub struct Trace(Option<BufWriter<File>>);

impl Trace {
    pub fn create(path: Option<&Path>) -> Result<Self> {
        let file = path.map(|path| File::create(path).map_err(Failure::opening(path))).transpose()?;
        Ok(Self(file.map(BufWriter::new)))
    }

    /// Writes the query's records while `work` runs it.
    pub async fn follow<T>(&mut self, monitor: &Monitor, work: impl Future<Output = Result<T>>) -> Result<T> {
        let Some(file) = &mut self.0 else { return work.await };
        let (mut records, mut work) = (monitor.follow(), std::pin::pin!(work));
        loop {
            tokio::select! {
                outcome = &mut work => return write(file, None, &mut records).and(outcome),
                Some(record) = records.recv() => write(file, Some(record), &mut records)?,
            }
        }
    }
}

/// Writes `first` and all the records that are waiting.
fn write(file: &mut BufWriter<File>, first: Option<Record>, records: &mut UnboundedReceiver<Record>) -> Result<()> {
    let write = || -> io::Result<()> {
        for record in first.into_iter().chain(std::iter::from_fn(|| records.try_recv().ok())) {
            serde_json::to_writer(&mut *file, &record)?;
            file.write_all(b"\n")?;
        }
        file.flush()
    };
    write().map_err(Failure::io("write the trace"))
}
