//! From SQL text to DataFusion's logical plan. No I/O, and no catalog: the caller says what each table name stands for.
//!
//! ```text
//! text ─► statement ─► tidy ─► references ─► spelling, scope ─► plan ─► bags, dependent ─► coerce
//!           tokens,    syntax   the tables    what names        Data-     plans that        when it is
//!         parameters   reworded  it names      mean             Fusion    DataFusion lacks  optimized
//! ```

mod bags;
mod coerce;
mod constants;
mod dependent;
mod dialect;
mod features;
mod firsts;
mod functions;
mod hidden;
mod mistake;
mod operators;
mod patterns;
mod plan;
mod references;
mod scope;
mod script;
mod sketch;
mod snippet;
mod spelling;
mod statement;
pub mod syntax;
mod template;
mod tidy;
mod tokens;
mod zone;

use std::collections::HashMap;

pub use coerce::Coerce;
use datafusion::common::ScalarValue;
use datafusion::sql::sqlparser::ast;
pub use functions::functions;
pub use mistake::{SqlError, Text, describe, mask};
pub use plan::{Planned, unique};
pub use references::{Extent, Reference, Target};
pub use script::{is_complete, split, words};
pub use statement::{Object, Rendering, Statement};
pub use template::Template;
pub use zone::{in_zone, zone};

/// Values for `$name` and `$1`, by name without the `$`. Text takes the type that its place asks for, like a literal.
pub type Parameters = HashMap<String, ScalarValue>;

type Result<T, E = SqlError> = std::result::Result<T, E>;

/// The most bytes in one statement.
const MAX_BYTES: usize = 1 << 20;
/// How deep brackets and subqueries may nest.
const MAX_NESTING: usize = 64;
/// How deep a query may be, counting each operator of a chain, each join, and the views and CTEs that it reads.
const MAX_DEPTH: usize = 256;
/// In expressions. Twenty CTEs that each read the one before twice would otherwise take hours to plan.
const MAX_SIZE: usize = 1_000_000;
/// What it takes to plan a query that deep. That is more than a thread has by default.
pub const STACK: usize = MAX_DEPTH * if cfg!(debug_assertions) { 64 << 10 } else { 16 << 10 };

/// A query, parsed and tidied.
#[derive(Clone)]
pub struct Select {
    pub text: Text,
    query: Box<ast::Query>,
    /// Its identifiers in double quotes.
    quoted: Vec<String>,
    /// The parameters that are not text, which it calls `$1`, `$2` and so on.
    values: Vec<ScalarValue>,
    /// Its values only give their types, and its plan keeps the placeholders.
    is_open: bool,
    notes: tidy::Notes,
}

/// `name`, or else the first of `name:1`, `name:2` and so on that is free.
pub fn first_free(name: &str, mut is_free: impl FnMut(&str) -> bool) -> String {
    let numbered = (1..).map(|n| format!("{name}:{n}"));
    std::iter::once(name.to_owned()).chain(numbered).find(|name| is_free(name)).unwrap_or_default()
}
