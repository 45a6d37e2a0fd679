//! `tukwila serve` in a project's folder, on free ports.

use std::net::SocketAddr;
use std::ops::Deref;

use serde_json::Value;
use tempfile::TempDir;

use super::project::Running;
use super::{Outcome, Project, wait_until};

/// That of the user `tukwila`.
pub const PASSWORD: &str = "open sesame";

/// It is killed if dropped.
pub struct Served {
    process: Running,
    pub pg: SocketAddr,
    pub flight: SocketAddr,
    pub http: SocketAddr,
}

impl Served {
    pub fn start(project: &Project, arguments: &[&str]) -> Self {
        let mut command = project.command();
        command.env("TUKWILA_PASSWORD", PASSWORD).args(["serve", "--pg", "0", "--flight", "0", "--http", "0"]);
        Self::of(Running::start(command.args(arguments), TempDir::new().unwrap(), ""))
    }

    /// Waits until a server that has been started listens.
    pub fn of(mut process: Running) -> Self {
        let listening = |process: &Running| events(&process.stderr(), "listening").pop();
        wait_until("the server listens", || listening(&process).is_some() || process.has_exited());
        let event = listening(&process).unwrap_or_else(|| panic!("the server did not start:\n{}", process.stderr()));
        let [pg, flight, http] = ["pg", "flight", "http"].map(|door| event[door].as_str().unwrap().parse().unwrap());
        Self { process, pg, flight, http }
    }

    /// All that it has logged.
    pub fn log(&self) -> String {
        self.process.stderr()
    }

    /// The lines of its log whose message starts like this.
    pub fn events(&self, message: &str) -> Vec<Value> {
        events(&self.log(), message)
    }

    /// Sends SIGHUP, and tells whether the new files were taken.
    pub fn reload(&self) -> bool {
        let counts = || ["reloaded", "not reloaded"].map(|message| self.events(message).len());
        let before = counts();
        self.signal("HUP");
        wait_until("the server has reloaded", || counts() != before);
        counts()[0] > before[0]
    }

    /// Waits until it has exited.
    pub fn finish(self) -> Outcome {
        self.process.finish()
    }
}

impl Deref for Served {
    type Target = Running;

    fn deref(&self) -> &Running {
        &self.process
    }
}

impl Project {
    /// Adds a user to `users.toml`, with arguments such as `["--read", "orders"]`.
    pub fn user(&self, name: &str, password: &str, arguments: &[&str]) -> &Self {
        self.pipe(password, &[&["users", "add", name], arguments].concat()).text();
        self
    }
}

fn events(log: &str, message: &str) -> Vec<Value> {
    let events = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    events.filter(|event| event["message"].as_str().is_some_and(|own| own.starts_with(message))).collect()
}
