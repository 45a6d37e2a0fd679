//! A table in the catalog.

use std::time::Duration;

use tukwila_monitor::Policy;

use super::Columns;

#[derive(Debug, Clone)]
pub struct TableSpec {
    pub kind: TableKind,
    /// A hint, which overrides what the source says.
    pub rows: Option<f64>,
    /// A SQL condition that every row is promised to meet.
    pub holds: Option<String>,
    pub columns: Columns,
    pub fallback: Option<Fallback>,
}

#[derive(Debug, Clone)]
pub enum TableKind {
    /// A relation of one of the catalog's sources.
    Relation { source: String, schema: Option<String>, name: String },
    Members(Members),
}

/// Overlapping tables or views, matched by column name.
#[derive(Debug, Clone)]
pub struct Members {
    /// Never empty. Each is a table, a view or `source.table`.
    pub members: Vec<String>,
    /// One row for each value of these columns. Empty: all rows.
    pub key: Vec<String>,
    pub prefer: Prefer,
    pub overlap: Vec<Overlap>,
    /// `All` or `Cover`.
    pub policy: Option<Policy>,
}

/// Which member's row stands for a key.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Prefer {
    #[default]
    Order,
    Arrival,
}

/// This share, from 0 to 1, of the rows `of` one member is also `within` another. Both are positions in `members`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Overlap {
    pub of: usize,
    pub within: usize,
    pub share: f64,
}

/// What stands in, whole, for a table that is down.
#[derive(Debug, Clone)]
pub struct Fallback {
    /// A table, a view or `source.table`.
    pub table: String,
    /// Silence for this long counts as down. With none, only failure does.
    pub after: Option<Duration>,
}
