//! The library API: a session holds a catalog, rules and settings, and turns statements into queries.
#![allow(unused_variables, dead_code)]

use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use datafusion::common::ScalarValue;
use tukwila_monitor::{Monitor, Rule};
use tukwila_wrappers::Wrapper;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Cheap to clone; clones share everything.
#[derive(Debug, Clone)]
pub struct Session;

impl Session {
    /// A session over the catalog file at `catalog`, or over none. No source is contacted.
    pub fn open(catalog: Option<&Path>, memory_limit: Option<usize>) -> Result<Self> { todo!() }
    /// Loads a rule file, in place of what was loaded from that path before.
    pub fn load_rules(&self, path: &Path) -> Result<()> { todo!() }
    /// As `load_rules`, from text. `origin` names it in messages.
    pub fn add_rules(&self, origin: &str, text: &str) -> Result<()> { todo!() }
    /// Reads every loaded rule file again.
    pub fn reload_rules(&self) -> Result<()> { todo!() }
    /// The user's rules, each with its origin.
    pub fn rules(&self) -> Vec<(String, Rule)> { todo!() }
    pub fn set(&self, key: &str, value: &str) -> Result<()> { todo!() }
    /// Adds a source of one's own. `name` is a table, and `name.table` are those that it lists.
    pub fn register(&self, name: &str, wrapper: Arc<dyn Wrapper>) -> Result<()> { todo!() }
    pub fn register_table(&self, name: &str, table: Arc<dyn TableProvider>) -> Result<()> { todo!() }
    /// Parses one statement and starts its monitor; needs a Tokio runtime. The rest happens as the query is polled.
    pub fn query(&self, sql: &str, parameters: &Parameters) -> Result<Query> { todo!() }
    /// Tables, views, sources, functions, and the columns of tables seen so far. Does no I/O.
    pub fn names(&self) -> Names { todo!() }
    /// Contacts every source at once, and waits a few seconds at most.
    pub async fn sources(&self) -> Vec<SourceHealth> { todo!() }
    /// Writes the catalog with what ATTACH and CREATE VIEW added; by default to the file that it came from, or to
    /// `tukwila.toml`. Returns the names of the environment variables that now stand for secrets.
    pub fn save(&self, path: Option<&Path>) -> Result<Vec<String>> { todo!() }
    /// Waits, briefly, until the cancels of dropped queries have reached their sources.
    pub async fn shutdown(&self) { todo!() }
}

/// The statements of a script, without their semicolons. Those that hold only comments are left out.
pub fn split(script: &str) -> Vec<&str> { todo!() }

/// Whether `input` ends with a semicolon that is outside any quote or comment.
pub fn is_complete(input: &str) -> bool { todo!() }

/// Values for `$name` and `$1`, by name without the `$`. Text takes the type that its place asks for, like a literal.
pub type Parameters = std::collections::HashMap<String, ScalarValue>;

/// One running statement: a stream of batches. Dropping it stops its work.
pub struct Query;

impl Query {
    /// For following and cancelling it, and for its warnings and labels, from the start.
    pub fn monitor(&self) -> &Monitor { todo!() }
    pub fn output(&self) -> Output { todo!() }
    /// Runs it until its first rows are ready or it has ended; only then is the schema final. No row is consumed.
    pub async fn schema(&mut self) -> Result<SchemaRef> { todo!() }
    pub fn warnings(&self) -> Vec<String> { todo!() }
    /// Not empty if the result is partial or comes from a fallback.
    pub fn labels(&self) -> Vec<String> { todo!() }
}

impl futures::Stream for Query {
    type Item = Result<RecordBatch>;
    fn poll_next(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Option<Self::Item>> { todo!() }
}

/// What the batches of a statement hold.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Output {
    Rows,
    /// One `Utf8` column with a row for each line, as from EXPLAIN.
    Text,
    /// No batches, as from SET or COPY. The statement still runs only when it is polled.
    Nothing,
}

#[derive(Debug, Clone, Default)]
pub struct Names {
    pub tables: Vec<String>,
    pub columns: Vec<String>,
    pub functions: Vec<String>,
}

#[derive(Debug, Clone)]
pub struct SourceHealth {
    pub name: String,
    /// `postgres`, `files`, `rest` and so on.
    pub kind: &'static str,
    /// Where it is, without secrets.
    pub location: String,
    /// How long it took to answer, or why it did not.
    pub latency: Result<Duration, String>,
}

#[derive(Debug, thiserror::Error, miette::Diagnostic)]
#[error("failed")]
pub struct Error;

impl Error {
    /// A bad catalog, rule file or setting, as against a query that failed.
    pub fn is_configuration(&self) -> bool { todo!() }
    /// The query was ended by `Monitor::cancel`, its deadline or a rule.
    pub fn is_stopped(&self) -> bool { todo!() }
}
