//! What a kind of database must supply: connections, descriptions of tables, and a [`Dialect`].

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use futures::future::BoxFuture;
use tukwila_algebra::{ColumnStatistics, Description};
use tukwila_monitor::Fault;

use super::sink::Sink;
use super::sql::{Dialect, Form};
use super::watch::Sight;
use crate::{Error, Relation, Result};

/// The way to one copy of a database.
#[async_trait]
pub trait Driver: Send + Sync {
    async fn connect(&self) -> Result<Box<dyn Connection>, Fault>;

    /// Whether a second connection may be able to read at the snapshot of the first.
    fn shares_snapshots(&self) -> bool;
}

/// A connection whose future is dropped part-way must be dropped too.
#[async_trait]
pub trait Connection: Send {
    /// Begins a read-only transaction and describes `relations` within it. `source` is the name for messages.
    async fn open(&mut self, source: &str, relations: &[Relation]) -> Result<Opened>;

    /// Makes the next `open` read at a snapshot from [`Opened::export`].
    fn import(&mut self, _export: &str) {}

    /// Begins a transaction that will read at the snapshot of another connection.
    async fn stand_by(&mut self) -> Result<(), Fault> {
        Ok(())
    }

    /// Takes on a snapshot from [`Opened::export`]. Whether that worked may show only in the next `read`.
    fn adopt(&mut self, _export: &str) {}

    /// Whether it is known to read at its snapshot: not yet after `adopt`, and no more once it has broken.
    fn in_snapshot(&self) -> bool;

    /// Runs a query to its end, whatever becomes of `sink`, and flushes its rows there.
    async fn read(&mut self, sql: &str, sink: Sink) -> Result<(), Fault>;

    fn canceller(&self) -> Canceller;

    /// The number under which other connections see this one, if they do.
    fn process(&self) -> Option<u32> {
        None
    }

    /// What has become of the statement of a `process` on a [`server`](Opened::server). With `None` the question is still
    /// queued at a pooler, and the connection must be dropped.
    async fn look_for(&mut self, _process: u32, _server: &str) -> Result<Option<Sight>, Fault> {
        Ok(Some(Sight::Busy))
    }

    async fn list(&mut self) -> Result<Vec<Relation>, Fault>;

    /// Ends the transaction.
    async fn end(&mut self) -> Result<(), Fault>;
}

/// Tells the database to stop what one connection is running. The future resolves once the database has taken that in.
pub type Canceller = Box<dyn Fn() -> BoxFuture<'static, Result<(), Fault>> + Send + Sync>;

/// A row of a reply about the database itself. NULL is the empty string.
pub type Row = Vec<String>;

pub fn no_such_table(source: &str, Relation { schema, name, .. }: &Relation) -> Error {
    let table = schema.as_ref().map_or_else(|| name.clone(), |schema| format!("{schema}.{name}"));
    Error::NoSuchTable { name: source.to_owned(), table }
}

/// What the start of a transaction tells.
#[derive(Debug)]
pub struct Opened {
    pub dialect: Arc<dyn Dialect>,
    pub tables: Vec<RemoteTable>,
    /// What lets other connections read at this snapshot.
    pub export: Option<String>,
    /// Two snapshots with the same identity hold the same rows.
    pub identity: Option<String>,
    /// Tells the server from the others that a load balancer may lead to.
    pub server: String,
    /// `None` for a file on this machine.
    pub round_trip: Option<Duration>,
}

#[derive(Debug, Default)]
pub struct RemoteTable {
    /// As SQL names it.
    pub name: String,
    pub columns: Vec<RemoteColumn>,
    pub rows: Option<f64>,
    pub bytes: Option<f64>,
    /// The span of the positions (pages, row numbers) by which [`Dialect::position`] can cut it up.
    pub extent: Option<(i64, i64)>,
    /// What tells it from the database's other tables, if [`Opened::identity`] settles what its rows are.
    pub plain: Option<String>,
}

#[derive(Debug)]
pub struct RemoteColumn {
    pub name: String,
    pub data_type: DataType,
    pub form: Form,
    pub nullable: bool,
    /// It is a decimal whose scale the database does not fix.
    pub is_guessed: bool,
    pub statistics: ColumnStatistics,
}

impl RemoteTable {
    pub fn describe(&self) -> Description {
        let fields = self.columns.iter().map(|column| Field::new(&column.name, column.data_type.clone(), true));
        Description {
            rows: self.rows,
            bytes: self.bytes,
            columns: self.columns.iter().map(|column| column.statistics.clone()).collect(),
            ..Description::new(Arc::new(Schema::new(fields.collect::<Vec<_>>())))
        }
    }

    /// Whether SQL that was written for `other` means the same here.
    pub fn is_like(&self, other: &Self) -> bool {
        let alike = |(a, b): (&RemoteColumn, &RemoteColumn)| {
            (&a.name, &a.data_type, &a.form, a.nullable) == (&b.name, &b.data_type, &b.form, b.nullable)
        };
        self.columns.len() == other.columns.len() && self.columns.iter().zip(&other.columns).all(alike)
    }
}

impl RemoteColumn {
    pub fn new(name: &str, (data_type, form): (DataType, Form), nullable: bool) -> Self {
        Self {
            name: name.to_owned(),
            data_type,
            form,
            nullable,
            is_guessed: false,
            statistics: ColumnStatistics::default(),
        }
    }
}
