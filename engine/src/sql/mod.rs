//! From SQL text to DataFusion's logical plan. No I/O, and no catalog: the caller says what each table name stands for.
//!
//! ```text
//! text ─► statement ─► tidy ─► references ─► spelling ─► plan ─► coerce
//!         (tokens,     (what    (the tables   (letter     (Data-   (as PostgreSQL
//!          parameters)  DataFusion that it     case)       Fusion)  converts)
//!                       lacks)     names)
//! ```

mod coerce;
mod constants;
mod dialect;
mod functions;
mod hidden;
mod mistake;
mod plan;
mod references;
mod script;
mod sketch;
mod spelling;
mod statement;
mod tidy;
mod using;
mod zone;

use std::collections::HashMap;

use datafusion::common::ScalarValue;
use datafusion::sql::sqlparser::ast;
pub use functions::functions;
pub use mistake::{SqlError, Text, describe, mask};
pub use plan::{Planned, unique};
pub use references::{Extent, Reference, Target};
pub use script::{is_complete, split};
pub use statement::{Object, Rendering, Statement};
pub use zone::{in_zone, zone};

/// Values for `$name` and `$1`, by name without the `$`. Text takes the type that its place asks for, like a literal.
pub type Parameters = HashMap<String, ScalarValue>;

type Result<T, E = SqlError> = std::result::Result<T, E>;

/// The most bytes in one statement.
const MAX_BYTES: usize = 1 << 20;
/// How deep brackets and subqueries may nest.
const MAX_NESTING: usize = 64;
/// How deep a query may be, counting each operator of a chain, each join, and the views and CTEs that it reads.
/// DataFusion and our own planner recurse that deep, and a debug build must do so on a 2 MiB stack.
const MAX_DEPTH: usize = 256;

/// A query, parsed and tidied.
#[derive(Clone)]
pub struct Select {
    pub text: Text,
    query: Box<ast::Query>,
    /// Its identifiers in double quotes.
    quoted: Vec<String>,
    /// The parameters that are not text, which it calls `$1`, `$2` and so on.
    values: Vec<ScalarValue>,
    notes: tidy::Notes,
}
