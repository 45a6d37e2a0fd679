//! The library API: a session holds a catalog, rules and settings, and turns statements into queries.
//!
//! ```text
//! statement ─► resolve ─► open ─► scheduler::Job ─► query
//!              (names,    (all sources at once,     (batches, until the
//!               no I/O)    then the logical plan)    monitor says stop)
//! ```

mod composed;
mod copy;
mod error;
mod information;
mod open;
mod query;
mod resolve;
mod rules;
mod run;
mod settings;
mod state;
mod survey;
mod temporary;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use datafusion::catalog::TableProvider;
pub use error::{Error, Result};
use futures::future::join_all;
pub use information::type_name;
use itertools::Itertools;
use parking_lot::Mutex;
pub use query::{Output, Query};
pub use survey::SourceHealth;
use tukwila_monitor::Rule;
use tukwila_wrappers::Wrapper;
use tukwila_wrappers::catalog::{Catalog, CatalogError, read_text};

use self::resolve::Resolver;
use self::state::{Registered, State};
pub use crate::sql::{Parameters, SqlError, is_complete, split};
use crate::sql::{Statement, Text};

/// A catalog, rules and settings, and the connections and the memory that their queries share.
///
/// Cheap to clone; clones share everything. A query sees the session as it was when the query was made.
#[derive(Clone)]
pub struct Session(Arc<Shared>);

struct Shared {
    state: Mutex<Arc<State>>,
    /// Those of the catalog's sources that have been needed so far.
    wrappers: Mutex<BTreeMap<String, Arc<dyn Wrapper>>>,
    /// The tables and columns that queries have come across, for completion.
    seen: Mutex<(BTreeSet<String>, BTreeSet<String>)>,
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
        Ok(Self(Arc::new(Shared { state: Arc::new(state).into(), wrappers: Mutex::default(), seen: Mutex::default() })))
    }

    /// Parses one statement and starts its monitor; needs a Tokio runtime. The rest happens as the query is polled.
    pub fn query(&self, sql: &str, parameters: &Parameters) -> Result<Query> {
        let statement = Statement::parse(Text { sql: sql.into(), view: None }, parameters)?;
        Ok(Query::new(self, statement, parameters))
    }

    /// Changes `adaptive`, `partial`, `timeout` or `timezone`, as `SET` does.
    pub fn set(&self, key: &str, value: &str) -> Result<()> {
        self.change(|state| state.set(key, Some(value)))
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

    /// The user's rules, each with its origin.
    pub fn rules(&self) -> Vec<(String, Rule)> {
        self.state().rules.all()
    }

    /// Adds a source of one's own. `name` is a table, and `name.table` are those that it lists.
    ///
    /// If the catalog has a source of this name, the wrapper takes its place.
    pub fn register(&self, name: &str, wrapper: Arc<dyn Wrapper>) -> Result<()> {
        if !self.state().catalog.sources.contains_key(name) {
            return self.change(|state| state.register(name, Registered::Source(wrapper)));
        }
        self.0.wrappers.lock().insert(name.into(), wrapper);
        Ok(())
    }

    /// Adds any DataFusion table.
    pub fn register_table(&self, name: &str, table: Arc<dyn TableProvider>) -> Result<()> {
        self.change(|state| state.register(name, Registered::Table(table)))
    }

    /// Tables, views, sources, functions, and the columns of tables seen so far. Does no I/O.
    pub fn names(&self) -> Names {
        let (state, (tables, columns)) = (self.state(), self.0.seen.lock().clone());
        let (declared, session) = (state.tables().chain(state.catalog.sources.keys()).cloned(), state.datafusion());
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

    /// Waits, briefly, until the cancels of dropped queries have reached their sources.
    pub async fn shutdown(&self) {
        let state = self.state();
        let wrappers =
            self.0.wrappers.lock().values().chain(state.own_sources().map(|(_, own)| own)).cloned().collect_vec();
        tokio::time::timeout(SHUTDOWN, join_all(wrappers.iter().map(|wrapper| wrapper.shutdown()))).await.ok();
    }

    fn state(&self) -> Arc<State> {
        Arc::clone(&self.0.state.lock())
    }

    /// Makes all of a change, or none of it.
    fn change<T>(&self, change: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        let mut current = self.0.state.lock();
        let mut next = State::clone(&current);
        let outcome = change(&mut next)?;
        self.0.wrappers.lock().retain(|name, _| next.catalog.sources.contains_key(name));
        *current = Arc::new(next);
        Ok(outcome)
    }

    /// The wrapper of a source that `state` has.
    fn wrapper(&self, state: &State, source: &str) -> Result<Arc<dyn Wrapper>> {
        if let Some(Registered::Source(own)) = state.registered.get(source) {
            return Ok(Arc::clone(own));
        }
        let mut wrappers = self.0.wrappers.lock();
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
