//! What the optimizer may know of a table and of the source that holds it.

use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Expr;

use crate::Rel;

/// A table as one query sees it.
#[derive(Debug)]
pub struct Table {
    /// The name that rules and messages use.
    pub name: String,
    pub source: Arc<dyn Abilities>,
    /// Which of the query's sources that is. Tables with the same number can be joined at the source.
    pub source_id: usize,
    /// Its position among the relations that the source was opened with.
    pub relation: usize,
    pub description: Description,
    /// Whether its values may be sent to another source.
    pub share_keys: bool,
}

/// A table's shape, and hints about its content. Only the schema, the promises and `required` bear on the answer.
#[derive(Debug, Clone)]
pub struct Description {
    /// Text is `Utf8View`.
    pub schema: SchemaRef,
    pub rows: Option<f64>,
    /// Its size where it is stored: what a full scan goes through.
    pub bytes: Option<f64>,
    /// One per field of the schema.
    pub columns: Vec<ColumnStatistics>,
    /// A condition on its fields, by their bare names, that every row is promised to meet.
    pub holds: Option<Expr>,
    /// The same for each shard or glob that the catalog lists. Empty if it promises nothing of any.
    pub shards_hold: Vec<Option<Expr>>,
}

impl Description {
    /// A table of which only the schema is known.
    pub fn new(schema: SchemaRef) -> Self {
        Self {
            columns: vec![ColumnStatistics::default(); schema.fields().len()],
            schema,
            rows: None,
            bytes: None,
            holds: None,
            shards_hold: vec![],
        }
    }
}

#[derive(Debug, Clone, Default)]
pub struct ColumnStatistics {
    pub distinct: Option<f64>,
    /// The share of rows that are NULL.
    pub nulls: Option<f64>,
    /// The least and the greatest value, roughly, in the column's type.
    pub range: Option<(ScalarValue, ScalarValue)>,
    /// Bytes that one value takes on the link.
    pub width: Option<f64>,
    /// The source finds rows by this column without reading the rest: an index, a lookup, a sorted file.
    pub indexed: bool,
    /// The source cannot list its rows without values for this column, from a filter or from keys.
    pub required: bool,
}

/// What a source can do, and at what price. No method does I/O.
pub trait Abilities: Debug + Send + Sync {
    fn name(&self) -> &str;

    fn reading(&self) -> Reading;

    /// The way there, as measured so far; `None` for what is on this machine.
    fn link(&self) -> Option<Link>;

    /// Whether a scan of the source gives exactly the rows that the engine would compute for `request`.
    ///
    /// Every source accepts a [`Rel::Scan`] with no filter and no limit. Key filters never change the reply: a source
    /// applies those that it can. A typed `Expr::Placeholder` stands for a literal, maybe NULL, that is not known yet.
    fn accepts(&self, request: &Rel) -> bool;

    /// What the source will be asked for an accepted request, for `EXPLAIN`: SQL, or a URL. Holds no secret.
    fn explain(&self, request: &Rel) -> String;
}

/// What decides how many bytes a scan takes from its source.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Reading {
    /// A database: only the rows and columns of the reply.
    Query,
    /// Parquet: the named columns, of the row groups that filters and keys do not rule out.
    Columns,
    /// CSV or JSON: all of it, whatever is asked.
    Whole,
    /// An API: whole rows, a page a round trip, narrowed by its indexed columns only.
    Pages,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Link {
    pub round_trip: Duration,
    /// `None` until enough has arrived to tell.
    pub bytes_per_second: Option<f64>,
}
