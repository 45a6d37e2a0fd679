//! Runs the fragments of a query on workers. datafusion-distributed sends the stages, shuffles and carries the rows.
//!
//! ```text
//! coordinator ──► place ──► run ─────────► errand ═══► worker ──► post
//! (is it worth   (pieces   (attempts, and  (a stage,   (its       (borrowed sources,
//!  it? loans)     and       each row once)  as bytes)   gate)      the engine's operators)
//!                 stages)    ▲                                      │
//!                          tally ◄════════ rows and reports ════════╛
//! ```
//!
//! The coordinator is the authority. A piece that a worker is lost from runs again on the others, and one that they
//! cannot do runs on the coordinator, whose own wrappers and rules then decide.

mod access;
mod coordinator;
mod delivery;
mod errand;
mod parcel;
mod place;
mod post;
mod report;
mod roster;
mod run;
mod streams;
mod tally;
mod worker;

pub use access::Access;
pub use coordinator::Cluster;
pub use worker::serve;

/// Why a coordinator or a worker cannot be set up.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);
