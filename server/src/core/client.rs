//! One user's session at one door.

use std::sync::Arc;

use futures::TryStreamExt;
use parking_lot::Mutex;
use tukwila_engine::session::{self, Listed, Output, Parameters, Prepared, Query, Session, Shape, User};

use super::admission::Turn;
use super::{Account, Activity, Door, Error, ErrorKind, FIRST_USER, Loaded, Result, Running, Server};

/// Cheap to make and to clone; clones share their settings.
#[derive(Clone)]
pub struct Client {
    server: Server,
    /// As it was at the login.
    account: Arc<Account>,
    door: Door,
    /// Its session, and what that was made from.
    current: Arc<Mutex<(Session, Arc<Loaded>)>>,
}

impl Client {
    pub(super) fn new(server: &Server, account: &Arc<Account>, door: Door) -> Result<Self> {
        let loaded = server.loaded();
        let current = Arc::new(Mutex::new((confined(&loaded, account, door)?, loaded)));
        Ok(Self { server: server.clone(), account: Arc::clone(account), door, current })
    }

    pub fn user(&self) -> &str {
        &self.account.name
    }

    /// Over the catalog and with the grants that are in force now.
    pub fn session(&self) -> Result<Session> {
        let (mut current, loaded) = (self.current.lock(), self.server.loaded());
        if !Arc::ptr_eq(&current.1, &loaded) {
            let session = confined(&loaded, &self.account, self.door)?;
            session.inherit(&current.0);
            *current = (session, loaded);
        }
        Ok(current.0.clone())
    }

    /// How many reloads its session has followed.
    pub fn reloads(&self) -> u64 {
        self.current.lock().1.reloads
    }

    /// A client whose settings, tables and functions go their own way from here.
    pub fn fork(&self) -> Result<Self> {
        self.session()?;
        let (session, loaded) = &*self.current.lock();
        Ok(Self { current: Arc::new(Mutex::new((session.fork(), Arc::clone(loaded)))), ..self.clone() })
    }

    pub fn set(&self, key: &str, value: &str) -> Result<()> {
        Ok(self.session()?.set(key, value)?)
    }

    /// Tries rules in this session, until the next reload. A rule can undo another that guards a source, so this is for
    /// the first user alone.
    pub fn add_rules(&self, origin: &str, text: &str) -> Result<()> {
        if self.user() != FIRST_USER {
            return Err(Error::new(ErrorKind::Forbidden, format!("only the user {FIRST_USER} may try rules")));
        }
        Ok(self.session()?.add_rules(origin, text)?)
    }

    pub fn query(&self, sql: &str, parameters: &Parameters) -> Result<Running> {
        self.run(&*self.prepare(sql)?, parameters)
    }

    pub fn prepare(&self, sql: &str) -> Result<Arc<Prepared>> {
        let prepared = self.server.0.statements.get(sql, || Ok(Prepared::new(sql)?));
        prepared.inspect_err(|error| self.log_refusal(sql, error))
    }

    pub fn run(&self, prepared: &Prepared, parameters: &Parameters) -> Result<Running> {
        // Settings and the pings of connection pools ask for no work, so they do not wait and are not listed.
        let is_work = prepared.output() != Output::Nothing && !prepared.is_folded();
        self.start(prepared, is_work, |session| session.run(prepared, parameters))
    }

    /// It opens sources, so it waits its turn like a query. The values in `known` give their parameters' types.
    pub async fn describe(&self, prepared: &Prepared, known: &Parameters) -> Result<Shape> {
        self.describing(prepared, known)?.shape(prepared).await
    }

    /// As `describe`, for a door that must be able to cancel it.
    pub fn describing(&self, prepared: &Prepared, known: &Parameters) -> Result<Running> {
        self.start(prepared, prepared.output() == Output::Rows, |session| session.describe(prepared, known))
    }

    /// All that the user may read.
    pub async fn tables(&self, with_columns: bool) -> Result<Vec<Listed>> {
        Ok(self.session()?.tables(|_| with_columns).await.0)
    }

    /// The user's running and recent queries, newest first.
    pub fn activities(&self) -> Vec<Arc<Activity>> {
        self.server.0.registry.of(self.user())
    }

    pub fn activity(&self, id: u64) -> Option<Arc<Activity>> {
        self.activities().into_iter().find(|activity| activity.id == id)
    }

    fn start(
        &self,
        prepared: &Prepared,
        is_work: bool,
        make: impl FnOnce(&Session) -> session::Result<Query>,
    ) -> Result<Running> {
        let (server, sql) = (&self.server, prepared.sql());
        let start = || {
            if server.is_draining() {
                return Err(Error::draining());
            }
            let entered = if is_work { server.0.admission.enter() } else { Ok(Turn::FREE) };
            let turn = entered.inspect_err(|_| server.0.metrics.refused(self.door, "queue"))?;
            let query = make(&self.session()?)?;
            let activity = server.0.registry.begin(self.user(), self.door, sql, query.monitor().clone());
            Ok(Running::new(server, activity, query, turn, is_work))
        };
        start().inspect_err(|error| self.log_refusal(sql, error))
    }

    fn log_refusal(&self, sql: &str, error: &Error) {
        // The text of what is refused may be an ATTACH, with a password anywhere in it.
        tracing::info!(user = self.user(), door = self.door.name(), bytes = sql.len(), %error, "statement refused");
    }
}

impl Running {
    /// The outcome of [`Client::describing`].
    pub async fn shape(mut self, prepared: &Prepared) -> Result<Shape> {
        let described = self.schema().await?;
        self.try_next().await?;
        Ok(Shape::new(prepared, &described))
    }
}

fn confined(loaded: &Loaded, login: &Account, door: Door) -> Result<Session> {
    let account = loaded.accounts.get(&login.name).filter(|account| account.verifier == login.verifier);
    let gone = || Error::new(ErrorKind::Unauthenticated, "the user has been removed, or has a new password");
    let Account { name, grants, timeout, .. } = &**account.ok_or_else(gone)?;
    let user = User { name: name.clone(), grants: grants.clone(), timeout: *timeout, sees_labels: door == Door::Http };
    Ok(loaded.session.confined(user))
}
