//! Plans a query as fragments and rules, and plans it again as facts come in. No I/O.
//!
//! Once a query:
//! 1. [`logical`]: DataFusion's rewrites, then the algebra, with repeated subplans and scalar subqueries set apart.
//! 2. [`reuse`]: saved results take the place of subtrees, here and among the leaves of the first plan's graphs.
//! 3. [`early`]: partial aggregates and top rows at the databases.
//! 4. [`top`]: few rows of the input that decides a query's top rows.
//!
//! At each call, on all that has not started:
//! 1. The last plan's cuts, requests and keys are undone, and [`empty`] results cancel what they can.
//! 2. [`planner`]: subtrees go to the sources that accept them ([`pushdown`]). Each run of joins becomes a [`graph`], whose
//!    leaves are merged by source, scheduled with their keys, and ordered. Fragments are cut where a buffer exists anyway,
//!    and given their [`rules`].
//! 3. [`requests`] that are the same are sent once, and those that may share a connection get buffers.
//! 4. [`prune`]: unread columns are dropped.

mod early;
mod empty;
mod estimate;
mod explain;
mod exposure;
mod exprs;
mod fragment;
mod graph;
mod knowledge;
mod logical;
mod planner;
mod prune;
mod pushdown;
mod replan;
mod requests;
mod reuse;
mod rules;
mod split;
mod top;

pub use exposure::Exposure;
pub use exprs::{replace, scalars_in, type_of};
pub use fragment::{Fragment, Role};
pub use knowledge::{Facts, NoFacts, Progress};
pub use logical::table_source;
pub use replan::Optimizer;
pub use reuse::{Contents, Meaning, Past, Recall, Recipe, Saved};
pub use split::{Definitions, Split};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Adaptive {
    #[default]
    On,
    /// One static plan with pushdown, but no replanning and no optional key shipping.
    Off,
    /// As `On`, but it stops and plans again after every join.
    Materialize,
}
