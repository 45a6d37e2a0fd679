//! `tukwila worker` in a project's folder, on a free port.

use std::net::SocketAddr;
use std::ops::Deref;
use std::sync::Arc;

use itertools::Itertools;
use tempfile::TempDir;
use tukwila::Session;
use tukwila::cluster::{Access, Cluster};

use super::project::Running;
use super::served::PASSWORD;
use super::{Project, wait_until};

/// It is killed if dropped.
pub struct Worker {
    process: Running,
    pub address: SocketAddr,
}

impl Worker {
    pub fn start(project: &Project, arguments: &[&str]) -> Self {
        let mut command = project.command();
        command.env("TUKWILA_PASSWORD", PASSWORD).args(["worker", "--listen", "0"]).args(arguments);
        let mut process = Running::start(&mut command, TempDir::new().unwrap(), "");
        wait_until("the worker listens", || process.stderr().ends_with('\n') || process.has_exited());
        let said = process.stderr();
        let address = said.trim().strip_prefix("The worker listens on ").unwrap_or_else(|| panic!("{said}"));
        Self { address: address.parse().unwrap(), process }
    }

    pub fn several(count: usize, project: &Project) -> Vec<Self> {
        (0..count).map(|_| Self::start(project, &[])).collect()
    }

    /// The value of `--workers`.
    pub fn list(workers: &[Self]) -> String {
        workers.iter().map(|worker| worker.address).join(",")
    }

    /// A fork of `session` that spreads all that it can.
    pub fn session(workers: &[Self], session: &Session) -> Session {
        let (addresses, session) = (workers.iter().map(|it| it.address.to_string()).collect_vec(), session.fork());
        session.use_workers(Arc::new(Cluster::new(&addresses, Access::new(PASSWORD, None)).unwrap())).unwrap();
        session.set("distribute", "always").unwrap();
        session
    }
}

impl Deref for Worker {
    type Target = Running;

    fn deref(&self) -> &Running {
        &self.process
    }
}
