//! A database in the catalog.

use std::collections::BTreeMap;

use super::{Columns, Hints, Replica};
use crate::SecretUrl;

#[derive(Debug, Clone)]
pub struct DatabaseSpec {
    pub name: String,
    pub kind: DatabaseKind,
    /// Never empty. The URL of a SQLite database is a `file:` URL, for `Url::to_file_path`.
    pub copies: Vec<Replica<SecretUrl>>,
    /// The most connections to one copy; at least 1.
    pub concurrency: usize,
    /// Settings for each connection. The names hold only letters, digits, `_` and `.`.
    pub session: Vec<(String, String)>,
    /// A promise that the copies hold the same rows.
    pub identical: bool,
    pub hints: Hints,
    /// The `columns` of its tables, by the name of the [`Relation`](crate::Relation).
    pub columns: BTreeMap<String, Columns>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DatabaseKind {
    Postgres,
    Mysql,
    Sqlite,
}
