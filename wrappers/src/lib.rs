//! The catalog, and one wrapper per kind of source. Only this crate talks to sources.

mod error;
pub mod http;
pub mod text;
mod wrapper;

pub use error::{Error, Result};
pub use wrapper::{Relation, ScanContext, Source, Wrapper};
