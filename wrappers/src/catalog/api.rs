//! A REST API in the catalog.

use std::collections::BTreeMap;
use std::time::Duration;

use datafusion::arrow::datatypes::DataType;

use super::{Columns, Hints, Replica};
use crate::{Secret, SecretUrl};

/// Tables that share credentials and a quota.
#[derive(Debug, Clone)]
pub struct ApiSpec {
    pub name: String,
    /// Never empty.
    pub copies: Vec<Replica<SecretUrl>>,
    /// The most requests in flight; at least 1. Unless the source sets it, the most that any of its tables asks for.
    pub concurrency: usize,
    pub rate_limit: Option<Rate>,
    pub throttle: Throttle,
    /// For one query.
    pub max_requests: Option<usize>,
    pub identical: bool,
    pub hints: Hints,
    /// By the name of the [`Relation`](crate::Relation), which is the table's name in the catalog.
    pub endpoints: BTreeMap<String, Endpoint>,
}

/// `5000/h`. Neither part is zero.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Rate {
    pub requests: u32,
    pub per: Duration,
}

/// How the service says that a quota is used up.
#[derive(Debug, Clone, Default)]
pub struct Throttle {
    /// Empty unless declared.
    pub status: Vec<u16>,
    /// The header with the number of requests left.
    pub remaining: Option<String>,
    /// The header that says when the quota is renewed.
    pub reset: Option<String>,
}

/// One table of an API.
#[derive(Debug, Clone)]
pub struct Endpoint {
    /// The whole URL on each copy. A `{column}` in its path reads `%7Bcolumn%7D`.
    pub urls: Vec<SecretUrl>,
    /// A JSON pointer to the array of rows, or to one object; empty for the whole body.
    pub rows: String,
    /// Defaults, which a pushed filter replaces.
    pub params: Vec<(String, Secret)>,
    /// Statuses that mean "no rows".
    pub missing: Vec<u16>,
    /// The most requests in flight for this table; at least 1.
    pub concurrency: usize,
    pub paging: Option<Paging>,
    pub lookups: Vec<Lookup>,
    /// Exactly these columns, so that describing needs no request.
    pub schema: Option<Vec<RestColumn>>,
    pub columns: Columns,
    /// Columns that identify a row, so that one which two pages hold is given once. May be empty.
    pub key: Vec<String>,
}

/// Fields that name a place in a reply are JSON pointers.
#[derive(Debug, Clone, PartialEq)]
pub enum Paging {
    /// `first` is the number of the first page: 1 unless declared.
    Page { param: String, first: u64, total_pages: Option<String> },
    /// `limit` is the page size to ask for, in `limit_param`.
    Offset { param: String, limit_param: Option<String>, limit: Option<u64>, total_rows: Option<String> },
    Cursor { param: String, next: Cursor },
    /// With no `next`, the `Link` header.
    Link { next: Option<String> },
}

/// Where the next cursor is.
#[derive(Debug, Clone, PartialEq)]
pub enum Cursor {
    Body(String),
    /// `field` points into the last row of a page, and `more` to a boolean in the body.
    LastRow { field: String, more: Option<String> },
}

/// A column that the service can filter on.
#[derive(Debug, Clone, PartialEq)]
pub struct Lookup {
    pub column: String,
    /// The parameter for equality.
    pub param: Option<String>,
    /// How many values `param` takes, joined by commas; 1 unless declared.
    pub max_values: usize,
    /// The service cannot list without it.
    pub required: bool,
    /// The parameter for each bound.
    pub bounds: Vec<(Comparison, String)>,
    pub encode: Option<Encoding>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Comparison {
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

/// How a service writes an instant, if not as ISO 8601.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Encoding {
    /// `unix`: seconds since 1970.
    Unix,
    /// `unix_ms`
    UnixMs,
}

#[derive(Debug, Clone, PartialEq)]
pub struct RestColumn {
    pub name: String,
    pub data_type: DataType,
    /// A JSON pointer into a row; with none, the field of the column's name.
    pub path: Option<String>,
    pub from: Option<Encoding>,
}
