//! The catalog, and one wrapper per kind of source. Only this crate talks to sources.

pub mod catalog;
mod database;
mod error;
pub mod files;
mod handout;
pub mod http;
mod ledger;
mod loan;
mod rest;
mod secret;
mod stamp;
pub mod text;
mod wrapper;

pub use database::parse;
pub use error::{Error, Result};
pub use handout::Handout;
pub use ledger::{Ledger, Replay};
pub use loan::{Loan, Pin, Share};
pub use secret::{Secret, SecretUrl};
pub use wrapper::{Relation, ScanContext, Source, Wrapper};
