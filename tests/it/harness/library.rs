//! Queries through the library, for tests that run many or that look at Arrow types.

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use futures::TryStreamExt;
use tukwila::{Parameters, Result, Session};

use super::{PATIENCE, Project, block_on};

impl Project {
    /// A session over the folder's catalog. It runs in the test's working directory and environment, not the project's,
    /// and with `reuse` off, so that a query which is repeated runs again.
    pub fn session(&self, memory_limit: Option<usize>) -> Session {
        let catalog = Some(self.path("tukwila.toml")).filter(|path| path.exists());
        let session = block_on(async { Session::open(catalog.as_deref(), memory_limit) }).unwrap();
        session.set("reuse", "off").unwrap();
        session
    }
}

/// The whole result of one statement.
pub fn batches(session: &Session, sql: &str) -> Result<Vec<RecordBatch>> {
    block_on(async {
        let query = session.query(sql, &Parameters::new())?;
        let monitor = query.monitor().clone();
        tokio::time::timeout(PATIENCE, query.try_collect()).await.unwrap_or_else(|_| {
            let trace: Vec<_> = monitor.records().iter().map(|record| serde_json::to_string(record).unwrap()).collect();
            panic!("this hangs: {sql}\n{}", trace.join("\n"))
        })
    })
}

/// Each value as text, with `NULL` for a null.
pub fn cells(batches: &[RecordBatch]) -> Vec<Vec<String>> {
    let options = FormatOptions::new().with_null("NULL");
    let mut rows = vec![];
    for batch in batches {
        let columns: Vec<_> = batch.columns().iter().map(|c| ArrayFormatter::try_new(c, &options).unwrap()).collect();
        rows.extend((0..batch.num_rows()).map(|row| columns.iter().map(|c| c.value(row).to_string()).collect()));
    }
    rows
}
