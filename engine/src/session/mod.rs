//! The library API: a session holds a catalog, rules and settings, and turns statements into queries.
//!
//! ```text
//! statement ─► resolve ─► open ─► scheduler::Job ─► query
//!              (names,    (all sources at once,     (batches, until the
//!               no I/O)    then the logical plan)    monitor says stop)
//! ```

mod barrier;
mod composed;
mod confine;
mod copy;
mod error;
mod information;
mod open;
mod prepared;
mod query;
mod recall;
mod refresh;
mod resolve;
mod resume;
mod rules;
mod run;
mod settings;
mod state;
mod statistics;
mod survey;
mod temporary;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

pub use confine::{Grants, User};
use datafusion::catalog::TableProvider;
use datafusion::execution::SessionState;
use datafusion::logical_expr::ScalarUDF;
pub use error::{Error, Result};
use futures::future::join_all;
pub use information::{Listed, type_name};
use itertools::Itertools;
use parking_lot::Mutex;
pub use prepared::{Prepared, Shape};
pub use query::{Output, Query};
pub use survey::SourceHealth;
use tukwila_monitor::Rule;
use tukwila_wrappers::Wrapper;
use tukwila_wrappers::catalog::{Catalog, CatalogError, read_text};

use self::resolve::Resolver;
use self::state::{Registered, State};
pub use crate::reuse::Listed as SavedResult;
use crate::reuse::Store;
use crate::scheduler::remote::Workers;
pub use crate::sql::{Parameters, SqlError, is_complete, mask, split, syntax, words};
use crate::sql::{Statement, Text};

/// A catalog, rules and settings, and the connections and the memory that their queries share.
///
/// Cheap to clone; clones share everything. A query sees the session as it was when the query was made.
#[derive(Clone)]
pub struct Session {
    state: Arc<Mutex<Arc<State>>>,
    shared: Arc<Shared>,
}

/// What a session has in common with its forks.
#[derive(Default)]
struct Shared {
    /// Those of the catalog's sources that have been needed so far.
    wrappers: Mutex<BTreeMap<String, Arc<dyn Wrapper>>>,
    /// The tables and columns that queries have come across, for completion.
    seen: Mutex<(BTreeSet<String>, BTreeSet<String>)>,
    /// It outlives a reload: what it holds is known by the catalog's entries.
    store: Arc<Store>,
    /// Of the tables and views that are refreshed, by name.
    copies: Mutex<BTreeMap<String, refresh::Refreshed>>,
}

/// A cancel needs a new connection and a round trip or two, even to the other side of the world.
const SHUTDOWN: Duration = Duration::from_secs(2);

impl Session {
    /// A session over the catalog file at `catalog`, or over none. No source is contacted.
    pub fn open(catalog: Option<&Path>, memory_limit: Option<usize>) -> Result<Self> {
        Self::new(catalog.map(Catalog::open).transpose()?.unwrap_or_default(), memory_limit)
    }

    /// With no `memory_limit`, in bytes, it takes a share of the machine's memory.
    pub fn new(catalog: Catalog, memory_limit: Option<usize>) -> Result<Self> {
        let state = State::new(catalog, crate::memory::runtime(memory_limit)?);
        Resolver::check(&state).map_err(Error::in_catalog)?;
        Ok(Self::of(state, Arc::default()))
    }

    /// A session with the same connections and memory, whose settings, rules and names then go their own way.
    pub fn fork(&self) -> Self {
        Self { state: Arc::new(self.state().into()), shared: Arc::clone(&self.shared) }
    }

    /// A session over what the catalog's and the rules' files hold now. It has the same settings and memory, and the
    /// connections and quotas of the sources that have not changed. This one stays as it is.
    pub fn reloaded(&self) -> Result<Self> {
        let (old, mut state) = (self.state(), State::clone(&self.state()));
        state.catalog = Arc::new(old.catalog.path.as_deref().map(Catalog::open).transpose()?.unwrap_or_default());
        Resolver::check(&state).map_err(Error::in_catalog)?;
        let mut wrappers = self.shared.wrappers.lock().clone();
        wrappers.retain(|name, _| old.catalog.sources.get(name) == state.catalog.sources.get(name));
        let (store, is_same) = (Arc::clone(&self.shared.store), old.catalog.keeping == state.catalog.keeping);
        let copies = Mutex::new(if is_same { self.shared.copies.lock().clone() } else { BTreeMap::new() });
        let session =
            Self::of(state, Arc::new(Shared { wrappers: wrappers.into(), store, copies, ..Shared::default() }));
        session.reload_rules()?;
        Ok(session)
    }

    fn of(state: State, shared: Arc<Shared>) -> Self {
        Self { state: Arc::new(Arc::new(state).into()), shared }
    }

    /// Parses one statement and starts its monitor; needs a Tokio runtime. The rest happens as the query is polled.
    pub fn query(&self, sql: &str, parameters: &Parameters) -> Result<Query> {
        let statement = Statement::parse(Text { sql: sql.into(), view: None }, parameters)?;
        Query::new(self, statement, parameters)
    }

    /// Changes a setting, as `SET` does.
    pub fn set(&self, key: &str, value: &str) -> Result<()> {
        self.change(|state| state.set(key, Some(value)))
    }

    /// Puts a setting back to its default, as `RESET` does.
    pub fn reset(&self, key: &str) -> Result<()> {
        self.change(|state| state.set(key, None))
    }

    /// A setting's value, as `SHOW` gives it.
    pub fn setting(&self, key: &str) -> Result<String> {
        Ok(self.state().settings.show(key)?)
    }

    /// Lets later queries run on `workers`, as the setting `distribute` says.
    pub fn use_workers(&self, workers: Arc<dyn Workers>) -> Result<()> {
        self.change(|state| {
            state.workers = Some(workers);
            Ok(())
        })
    }

    /// For a worker: the catalog, and what operators run with in a time zone.
    pub fn workbench(&self, timezone: &str) -> Result<(Arc<Catalog>, SessionState)> {
        let mut state = State::clone(&self.state());
        state.set("timezone", Some(timezone))?;
        Ok((Arc::clone(&state.catalog), state.datafusion().clone()))
    }

    /// Loads a rule file, in place of what was loaded from that path before.
    pub fn load_rules(&self, path: &Path) -> Result<()> {
        let origin = path.display().to_string();
        let text =
            read_text(path).map_err(|why| CatalogError::new(format!("cannot read the rules {origin}: {why}")))?;
        self.change(|state| state.rules.load(&origin, Some(path), &text, &state.rule_names()))
    }

    /// As `load_rules`, from text. `origin` names it in messages.
    pub fn add_rules(&self, origin: &str, text: &str) -> Result<()> {
        self.change(|state| state.rules.load(origin, None, text, &state.rule_names()))
    }

    /// Reads every loaded rule file again.
    pub fn reload_rules(&self) -> Result<()> {
        self.state().rules.files().try_for_each(|path| self.load_rules(path))
    }

    /// The user's rules, each with its origin. They may name anything, so a client sees them only if it may read all.
    pub fn rules(&self) -> Vec<(String, Rule)> {
        let state = self.state();
        if state.may_read("*") { state.rules.all() } else { vec![] }
    }

    /// What rules may name. With none, any name is accepted.
    pub fn rule_names(&self) -> Option<tukwila_rules::Names> {
        let state = self.state();
        state.rule_names().filter(|_| state.may_read("*"))
    }

    /// Adds a source of one's own. `name` is a table, and `name.table` are those that it lists.
    ///
    /// If the catalog has a source of this name, the wrapper takes its place.
    pub fn register(&self, name: &str, wrapper: Arc<dyn Wrapper>) -> Result<()> {
        if !self.state().catalog.sources.contains_key(name) {
            return self.change(|state| state.register(name, Registered::Source(wrapper)));
        }
        self.shared.wrappers.lock().insert(name.into(), wrapper);
        Ok(())
    }

    /// Adds any DataFusion table.
    pub fn register_table(&self, name: &str, table: Arc<dyn TableProvider>) -> Result<()> {
        self.change(|state| state.register(name, Registered::Table(table)))
    }

    /// Adds functions, in place of any of their names.
    pub fn register_functions(&self, functions: Vec<ScalarUDF>) -> Result<()> {
        self.change(|state| {
            state.add_functions(functions);
            Ok(())
        })
    }

    /// The bytes that running queries hold of the memory limit.
    pub fn memory(&self) -> usize {
        self.state().datafusion().runtime_env().memory_pool.reserved()
    }

    /// Tables, views, sources, functions, and the columns of tables seen so far. Does no I/O.
    pub fn names(&self) -> Names {
        let state = self.state();
        let (tables, columns) = if state.may_read("*") { self.shared.seen.lock().clone() } else { Default::default() };
        let sources = state.catalog.sources.keys().filter(|source| state.may_enter(source));
        let (declared, session) = (state.tables().filter(|name| state.may_read(name)), state.datafusion());
        let declared = declared.chain(sources).cloned();
        let functions = session.scalar_functions().keys().chain(session.aggregate_functions().keys());
        Names {
            tables: declared.chain(tables).sorted().dedup().collect(),
            columns: columns.into_iter().collect(),
            functions: functions.chain(session.window_functions().keys()).sorted().dedup().cloned().collect(),
        }
    }

    /// Writes the catalog with what ATTACH and CREATE VIEW added; by default to the file that it came from, or to
    /// `tukwila.toml`. Returns the names of the environment variables that now stand for secrets.
    pub fn save(&self, path: Option<&Path>) -> Result<Vec<String>> {
        self.change(|state| {
            let path = path.or(state.catalog.path.as_deref()).unwrap_or(Path::new("tukwila.toml")).to_owned();
            Ok(Arc::make_mut(&mut state.catalog).save(&path)?)
        })
    }

    /// Waits, briefly, until the cancels of dropped queries have reached their sources; then until `state_dir` is written.
    pub async fn shutdown(&self) {
        let state = self.state();
        let wrappers =
            self.shared.wrappers.lock().values().chain(state.own_sources().map(|(_, own)| own)).cloned().collect_vec();
        tokio::time::timeout(SHUTDOWN, join_all(wrappers.iter().map(|wrapper| wrapper.shutdown()))).await.ok();
        self.shared.store.settle(state.settings.folder().as_ref()).await;
    }

    fn state(&self) -> Arc<State> {
        Arc::clone(&self.state.lock())
    }

    /// Makes all of a change, or none of it.
    fn change<T>(&self, change: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        let mut current = self.state.lock();
        let mut next = State::clone(&current);
        let outcome = change(&mut next)?;
        self.shared.wrappers.lock().retain(|name, _| next.catalog.sources.contains_key(name));
        *current = Arc::new(next);
        Ok(outcome)
    }

    /// The wrapper of a source that `state` has.
    fn wrapper(&self, state: &State, source: &str) -> Result<Arc<dyn Wrapper>> {
        match state.registered.get(source) {
            Some(Registered::Source(own)) => return Ok(Arc::clone(own)),
            Some(Registered::Temporary(table)) => return Ok(table.clone()),
            Some(Registered::Table(_)) | None => {}
        }
        let mut wrappers = self.shared.wrappers.lock();
        if !wrappers.contains_key(source) {
            wrappers.insert(source.into(), state.catalog.sources[source].wrapper()?);
        }
        Ok(Arc::clone(&wrappers[source]))
    }
}

impl std::fmt::Debug for Session {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Session").field("catalog", &self.state().catalog.path).finish_non_exhaustive()
    }
}

/// What a user might type next.
#[derive(Debug, Clone, Default)]
pub struct Names {
    pub tables: Vec<String>,
    pub columns: Vec<String>,
    pub functions: Vec<String>,
}
