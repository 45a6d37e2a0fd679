//! The catalog: which sources, tables and views there are. Everything in it has been validated, and nothing in it has
//! been contacted.

mod api;
mod build;
mod database;
mod files;
mod table;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

pub use api::{ApiSpec, Comparison, Cursor, Encoding, Endpoint, Lookup, Paging, Rate, RestColumn, Throttle};
pub use database::{DatabaseKind, DatabaseSpec};
use datafusion::arrow::datatypes::DataType;
pub use files::{FilesSpec, Format, Location, S3Spec};
pub use table::{Fallback, Members, Overlap, Prefer, TableKind, TableSpec};

use crate::Secret;

/// Sources, tables, views and mirrors share one namespace, but for a table with a URL, which is its own source.
#[derive(Debug, Clone, Default)]
pub struct Catalog {
    pub sources: BTreeMap<String, Arc<SourceSpec>>,
    pub tables: BTreeMap<String, Arc<TableSpec>>,
    /// The SQL of each view.
    pub views: BTreeMap<String, Arc<str>>,
}

/// What one [`Wrapper`](crate::Wrapper) is built from.
#[derive(Debug, Clone)]
pub struct SourceSpec {
    pub kind: SourceKind,
    /// Whether its values may be sent to another source.
    pub share_keys: bool,
}

#[derive(Debug, Clone)]
pub enum SourceKind {
    Database(DatabaseSpec),
    Files(Box<FilesSpec>),
    Api(ApiSpec),
}

/// A source itself, which comes first and has the source's name, or one of its mirrors.
#[derive(Debug, Clone)]
pub struct Replica<T> {
    pub name: String,
    pub at: T,
    /// Valid HTTP headers, for the origin of `at` and no other. A mirror has only those that it declares.
    pub headers: Vec<(String, Secret)>,
}

/// What the catalog says of the way to a source. Never trusted for correctness.
#[derive(Debug, Clone, Copy, Default)]
pub struct Hints {
    pub latency: Option<Duration>,
    /// Bytes a second.
    pub bandwidth: Option<f64>,
}

/// Declared types, which override the inferred ones. Text is `Utf8View`, and timestamps count microseconds.
pub type Columns = Vec<(String, DataType)>;
