//! Runs queries: sessions, the fragment scheduler and the operators.

mod aggregate;
pub mod analyze;
pub mod encode;
pub mod join;
mod mediator;
pub mod memory;
mod reuse;
pub mod scheduler;
pub mod session;
mod sort;
mod sql;
mod window;
