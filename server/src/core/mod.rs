//! What the doors have in common.
//!
//! ```text
//! Listener ─► login ─► Client ─► Running ─► batches
//! (limits,    (users)  (a confined  (its turn in the queue,
//!  TLS)                 session)     an Activity to follow it by)
//! ```

mod activity;
mod admission;
mod cache;
mod client;
mod conform;
mod error;
mod listener;
mod metrics;
mod password;
mod running;
mod tls;
mod users;

use std::collections::HashMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use serde::Serialize;
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};
use tukwila_engine::session::{Grants, Prepared, Session};
use tukwila_wrappers::Secret;

use self::activity::Registry;
pub use self::activity::{Activity, State, Status};
use self::admission::Admission;
pub use self::cache::Cache;
pub use self::client::Client;
pub use self::error::{Error, ErrorKind, Result, SetupError};
pub use self::listener::{Incoming, Listener};
use self::metrics::Metrics;
pub use self::password::Verifier;
pub use self::running::Running;
pub use self::tls::{Io, TlsFiles};
pub use self::users::{Account, UsersFile};

/// The user whose password a server is started with. It may read everything.
pub const FIRST_USER: &str = "tukwila";

/// How long a query that the drain has stopped gets to tell its client so.
const FAREWELL: Duration = Duration::from_secs(1);

/// Cheap to clone.
#[derive(Clone)]
pub struct Server(Arc<Shared>);

pub struct Config {
    /// That of [`FIRST_USER`], if there is to be one.
    pub password: Option<Secret>,
    pub users: Option<PathBuf>,
    pub tls: Option<TlsFiles>,
    /// Whether it may listen beyond loopback without TLS.
    pub allow_plaintext: bool,
    pub limits: Limits,
}

#[derive(Debug, Clone)]
pub struct Limits {
    /// Of all doors together.
    pub connections: usize,
    /// Queries that run at once, and those that may wait for their turn.
    pub running: usize,
    pub queued: usize,
    /// Of one request or message, with its parameters.
    pub request_bytes: usize,
    /// For a handshake, a login or the headers of a request.
    pub login: Duration,
    /// How long a client may leave its rows unread.
    pub stall: Duration,
    /// How long a drain waits for running queries.
    pub drain: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Door {
    Pg,
    Flight,
    Http,
}

struct Shared {
    config: Config,
    first_user: Option<Arc<Account>>,
    loaded: RwLock<Arc<Loaded>>,
    /// Makes the salts that unknown users are told, so that they look like any other.
    decoy: [u8; 32],
    /// Hashing passwords takes one core at most, however many are guessed.
    hashing: Semaphore,
    statements: Cache<Prepared>,
    admission: Admission,
    registry: Registry,
    metrics: Metrics,
    connections: Arc<Semaphore>,
    /// For connections that are only told that there are too many.
    refusals: Arc<Semaphore>,
    tasks: TaskTracker,
    /// Renews the tables and views of the catalog that is loaded.
    refreshing: Mutex<Option<AbortOnDropHandle<()>>>,
    draining: CancellationToken,
}

/// All that a reload replaces.
struct Loaded {
    session: Session,
    accounts: HashMap<String, Arc<Account>>,
    tls: Option<rustls::ServerConfig>,
    reloads: u64,
}

impl Server {
    pub fn new(session: Session, config: Config) -> Result<Self, SetupError> {
        let first_user = config.password.as_ref().map(|password| {
            Arc::new(Account::new(FIRST_USER, Verifier::new(password.expose()), Grants(["*".into()].into()), None))
        });
        Ok(Self(Arc::new(Shared {
            loaded: Arc::new(Loaded::new(session, &config, first_user.as_ref())?).into(),
            first_user,
            decoy: rand::random(),
            hashing: Semaphore::new(1),
            statements: Cache::default(),
            admission: Admission::new(&config.limits),
            registry: Registry::default(),
            metrics: Metrics::new(),
            connections: Semaphore::new(config.limits.connections).into(),
            refusals: Semaphore::new(listener::REFUSALS).into(),
            tasks: TaskTracker::new(),
            refreshing: Mutex::default(),
            draining: CancellationToken::new(),
            config,
        })))
    }

    pub fn limits(&self) -> &Limits {
        &self.0.config.limits
    }

    /// Reads the catalog, the rules, the users and the certificate again, and takes all of them or none. Running queries
    /// end as they began, unless their user has lost a right or has a new password.
    pub fn reload(&self) -> Result<(), SetupError> {
        let old = self.loaded();
        let new = Loaded::new(old.session.reloaded()?, &self.0.config, self.0.first_user.as_ref())?;
        let new = Arc::new(Loaded { reloads: old.reloads + 1, ..new });
        *self.0.loaded.write() = Arc::clone(&new);
        self.keep_fresh();
        for activity in self.0.registry.running() {
            let (before, after) = (old.accounts.get(&activity.user), new.accounts.get(&activity.user));
            if !before.zip(after).is_some_and(|(before, after)| after.keeps(before)) {
                activity.stop(ErrorKind::Forbidden, "the rights or the password of its user have changed");
            }
        }
        Ok(())
    }

    /// Starts to renew what the catalog gives a `refresh`, until the next reload or the drain.
    pub fn keep_fresh(&self) {
        let session = self.loaded().session.clone();
        let report = |table: &str, outcome: tukwila_engine::session::Result<()>| match outcome {
            Ok(()) => tracing::info!(table, "refreshed"),
            Err(error) => tracing::warn!(table, %error, "not refreshed"),
        };
        let task = tokio::spawn(async move { session.keep_fresh(report).await });
        *self.0.refreshing.lock() = Some(AbortOnDropHandle::new(task));
    }

    /// Takes no more connections or queries, waits for those that are running, and then stops what is left.
    pub async fn drain(&self) {
        self.0.draining.cancel();
        self.0.refreshing.lock().take();
        self.0.tasks.close();
        if timeout(self.limits().drain, self.0.tasks.wait()).await.is_err() {
            for activity in self.0.registry.running() {
                activity.stop(ErrorKind::Draining, &Error::draining().message);
            }
            timeout(FAREWELL, self.0.tasks.wait()).await.ok();
        }
        self.loaded().session.shutdown().await;
    }

    /// Resolves when a drain has begun.
    pub async fn draining(&self) {
        self.0.draining.cancelled().await
    }

    pub async fn unless_draining<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        self.0.draining.run_until_cancelled(work).await
    }

    pub fn is_draining(&self) -> bool {
        self.0.draining.is_cancelled()
    }

    /// For a door that is sent the password itself.
    pub async fn login(&self, user: &str, password: &str, door: Door, peer: SocketAddr) -> Result<Client> {
        let account = self.account(user);
        let mut is_right = account.has_accepted(password);
        if !is_right {
            let _turn = self.0.hashing.acquire().await;
            let (account, password) = (Arc::clone(&account), password.to_owned());
            is_right = tokio::task::spawn_blocking(move || account.accepts(&password)).await.unwrap_or(false);
        }
        self.admit(&account, is_right, door, peer)
    }

    /// For an unknown user, one that no password opens.
    pub fn account(&self, user: &str) -> Arc<Account> {
        let decoy = || Account::new(user, Verifier::decoy(&self.0.decoy, user), Grants::default(), None).into();
        self.loaded().accounts.get(user).cloned().unwrap_or_else(decoy)
    }

    /// Ends a login, in which the client has or has not proved that it knows the password.
    pub fn admit(&self, account: &Arc<Account>, is_proved: bool, door: Door, peer: SocketAddr) -> Result<Client> {
        if is_proved {
            return Client::new(self, account, door);
        }
        // The name of an unknown user is as likely a password, typed in the wrong place.
        let user = self.loaded().accounts.contains_key(&account.name).then_some(account.name.as_str());
        tracing::warn!(user, door = door.name(), %peer, "login refused");
        self.0.metrics.refused(door, "login");
        Err(Error::new(ErrorKind::Unauthenticated, "the user or the password is wrong"))
    }

    fn loaded(&self) -> Arc<Loaded> {
        Arc::clone(&self.0.loaded.read())
    }
}

impl Loaded {
    fn new(session: Session, config: &Config, first_user: Option<&Arc<Account>>) -> Result<Self, SetupError> {
        let listed = config.users.as_deref().map(|path| UsersFile::open(path)?.accounts()).transpose()?;
        let accounts = first_user.cloned().into_iter().chain(listed.into_iter().flatten().map(Arc::new));
        let accounts = accounts.map(|account| (account.name.clone(), account)).collect();
        // Here it is built once for all clients.
        session.names();
        Ok(Self { session, accounts, tls: config.tls.as_ref().map(TlsFiles::load).transpose()?, reloads: 0 })
    }
}

impl Door {
    pub fn name(self) -> &'static str {
        match self {
            Self::Pg => "pg",
            Self::Flight => "flight",
            Self::Http => "http",
        }
    }
}

/// A query's warnings, and how old its rows are if a `max_age` has let old ones in.
pub fn notices(monitor: &tukwila_monitor::Monitor) -> Vec<String> {
    monitor.warnings().into_iter().chain(monitor.staleness().map(|staleness| staleness.to_string())).collect()
}
