//! The queries that are running, and each user's most recent ones.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use chrono::{DateTime, Utc};
use parking_lot::Mutex;
use serde::Serialize;
use tukwila_engine::session::mask;
use tukwila_monitor::{Monitor, milliseconds};

use super::{Door, Error, ErrorKind};

/// How many ended queries are kept for each user, with their traces.
const RECENT: usize = 100;
/// Of a statement, in lists and in the log.
const SHOWN_BYTES: usize = 4096;

/// One query, while it runs and afterwards.
pub struct Activity {
    pub id: u64,
    pub user: String,
    pub door: Door,
    /// Without the credentials of URLs, and cut if it is long.
    pub sql: String,
    pub began: DateTime<Utc>,
    pub monitor: Monitor,
    status: Mutex<Status>,
    /// Why the server stopped it, if it did.
    stopped: OnceLock<ErrorKind>,
}

#[derive(Debug, Clone, Serialize)]
pub struct Status {
    pub state: State,
    pub rows: u64,
    #[serde(rename = "elapsed_ms", serialize_with = "milliseconds")]
    pub elapsed: Duration,
    pub error: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Queued,
    Running,
    Complete,
    Failed,
    Cancelled,
}

impl State {
    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Queued | Self::Running)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Queued => "queued",
            Self::Running => "running",
            Self::Complete => "complete",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
        }
    }
}

impl Activity {
    pub fn status(&self) -> Status {
        let status = self.status.lock().clone();
        if status.state.has_ended() { status } else { Status { elapsed: self.monitor.now(), ..status } }
    }

    pub fn cancel(&self) {
        self.stop(ErrorKind::Cancelled, "the query was cancelled");
    }

    pub(super) fn stop(&self, kind: ErrorKind, cause: &str) {
        if !self.status.lock().state.has_ended() && self.monitor.fault().is_none() {
            self.stopped.get_or_init(|| kind);
            self.monitor.stop(cause);
        }
    }

    /// The engine knows that a query was stopped, and the server why.
    pub(super) fn explain(&self, error: tukwila_engine::session::Error) -> Error {
        let overdue = || self.monitor.is_overdue().then_some(ErrorKind::TimedOut);
        let kind = error.is_stopped().then(|| self.stopped.get().copied().or_else(overdue)).flatten();
        let error = Error::from(error);
        // It may quote a value or a key from a row that the view hides.
        if error.kind == ErrorKind::Source && self.monitor.is_veiled() {
            tracing::warn!(id = self.id, %error, "source failed behind a view");
            let message = format!("a source behind a view has failed; the server's log has why, as query {}", self.id);
            return Error::new(ErrorKind::Source, message);
        }
        Error { kind: kind.unwrap_or(error.kind), ..error }
    }

    pub(super) fn advance(&self, rows: usize) {
        let mut status = self.status.lock();
        (status.state, status.rows) = (State::Running, status.rows + rows as u64);
    }
}

#[derive(Default)]
pub struct Registry {
    last_id: AtomicU64,
    lists: Mutex<Lists>,
}

#[derive(Default)]
struct Lists {
    running: BTreeMap<u64, Arc<Activity>>,
    recent: HashMap<String, VecDeque<Arc<Activity>>>,
}

impl Registry {
    pub fn begin(&self, user: &str, door: Door, sql: &str, monitor: Monitor) -> Arc<Activity> {
        let mut sql = mask(sql);
        if sql.len() > SHOWN_BYTES {
            sql = sql[..sql.floor_char_boundary(SHOWN_BYTES)].to_owned() + "…";
        }
        let activity = Arc::new(Activity {
            id: self.last_id.fetch_add(1, Ordering::Relaxed) + 1,
            user: user.into(),
            door,
            sql,
            began: Utc::now(),
            monitor,
            status: Status { state: State::Queued, rows: 0, elapsed: Duration::ZERO, error: None }.into(),
            stopped: OnceLock::new(),
        });
        self.lists.lock().running.insert(activity.id, Arc::clone(&activity));
        activity
    }

    /// Unless it `is_notable`, it is forgotten.
    pub fn end(&self, activity: &Activity, error: Option<&Error>, is_notable: bool) -> Status {
        let state = match error {
            None => State::Complete,
            Some(error) if error.kind == ErrorKind::Cancelled => State::Cancelled,
            Some(_) => State::Failed,
        };
        let status = Status { state, error: error.map(Error::to_string), ..activity.status() };
        *activity.status.lock() = status.clone();
        let mut lists = self.lists.lock();
        if let Some(activity) = lists.running.remove(&activity.id).filter(|_| is_notable) {
            let recent = lists.recent.entry(activity.user.clone()).or_default();
            recent.truncate(RECENT - 1);
            recent.push_front(activity);
        }
        status
    }

    pub fn running(&self) -> Vec<Arc<Activity>> {
        self.lists.lock().running.values().cloned().collect()
    }

    /// Newest first.
    pub fn of(&self, user: &str) -> Vec<Arc<Activity>> {
        let lists = self.lists.lock();
        let running = lists.running.values().filter(|activity| activity.user == user);
        let mut all: Vec<_> = running.chain(lists.recent.get(user).into_iter().flatten()).cloned().collect();
        all.sort_by_key(|activity| std::cmp::Reverse(activity.id));
        all
    }
}
