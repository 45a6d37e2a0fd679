//! Real sources for tests, all on loopback, and a folder to query them from.
//!
//! Servers run on threads or in processes of their own, so they serve plain and async tests alike.
//!
//! ```ignore
//! let sales = Database::with("create table orders as select generate_series(1, 3) as id");
//! let project = Project::with_catalog(&format!("[sources.sales]\nurl = '{}'", sales.url()));
//! assert_eq!(project.query("select sum(id) from sales.orders").rows(), ["6"]);
//! ```
#![allow(dead_code, unused_imports)]

pub mod daemon;
pub mod data;
pub mod http;
pub mod library;
pub mod mariadb;
pub mod pgbouncer;
pub mod postgres;
pub mod project;
pub mod proxy;
pub mod s3;
pub mod served;
pub mod terminal;
mod tests;
pub mod worker;

use std::sync::LazyLock;
use std::time::{Duration, Instant};

pub use http::FileServer;
pub use mariadb::MariaDb;
pub use pgbouncer::PgBouncer;
pub use postgres::Database;
pub use project::{Outcome, Project};
pub use proxy::{DeadEnd, Proxy};
pub use served::Served;
pub use terminal::Terminal;
use tokio::runtime::Runtime;
pub use worker::Worker;

/// Runs the in-process servers.
pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

/// How long anything may take before it counts as hung. It is no speed target: it leaves room for a loaded machine.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Waits until `done`, and fails the test if that never happens.
#[track_caller]
pub fn wait_until(what: &str, mut done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !done() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(5) + start.elapsed() / 20);
    }
}

/// Runs a future to its end, from a plain or an async test.
pub fn block_on<T: Send>(future: impl Future<Output = T> + Send) -> T {
    let outcome = std::thread::scope(|scope| scope.spawn(|| RUNTIME.block_on(future)).join());
    outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
