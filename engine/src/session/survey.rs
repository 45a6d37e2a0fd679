//! Asks many sources a question at once, such that one which is down fails or delays no other.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use tokio::time::Instant;
use tukwila_monitor::{Monitor, Options, Rulebook};
use tukwila_wrappers::Relation;
use tukwila_wrappers::catalog::{DatabaseKind, Location, SourceKind};

use super::run::Run;
use super::state::State;
use super::{Error, Parameters, Result, Session};

/// Longer than the built-in rules take to give up on a refused connection, so that the refusal is what is reported.
const PATIENCE: Duration = Duration::from_secs(4);

#[derive(Debug, Clone)]
pub struct SourceHealth {
    pub name: String,
    /// `postgres`, `files`, `rest` and so on.
    pub kind: &'static str,
    /// Where it is, without secrets.
    pub location: String,
    /// How long it took to answer, or why it did not.
    pub latency: Result<Duration, String>,
}

impl Session {
    /// Contacts every source at once, and waits a few seconds at most.
    pub async fn sources(&self) -> Vec<SourceHealth> {
        let state = &self.state();
        let health = async |name: &String| {
            let spec = state.catalog.sources.get(name).map(|source| &source.kind);
            let (run, start) = (Run::aside(self, state), Instant::now());
            let answer = patiently(async {
                let wrapper = self.wrapper(state, name)?;
                let collector = run.monitor.collector(&wrapper.copies(), None);
                let table = match spec {
                    Some(SourceKind::Files(_)) => Some(name),
                    Some(SourceKind::Api(api)) => api.endpoints.keys().next(),
                    Some(SourceKind::Database(_)) | None => None,
                };
                match table.map(|name| Relation { schema: None, name: name.clone(), uses: 1, examples: vec![] }) {
                    Some(table) => drop(wrapper.open(&[table], collector).await?),
                    None => drop(wrapper.list(collector).await?),
                }
                Ok(())
            });
            let latency = answer.await.map(|()| start.elapsed()).map_err(|error| error.to_string());
            let (kind, location) = spec.map_or(("custom", String::new()), summary);
            SourceHealth { name: name.clone(), kind, location, latency }
        };
        let sources = state.catalog.sources.keys().chain(state.own_sources().map(|(name, _)| name));
        let is_open = |name: &&String| {
            state.may_read(if state.has_table(name) { name } else { "*" }) || state.may_read(&format!("{name}.*"))
        };
        join_all(sources.filter(is_open).map(health)).await
    }
}

impl Run {
    /// For work whose failure must not stop the statement that asks for it.
    pub fn aside(session: &Session, state: &Arc<State>) -> Self {
        let monitor = Monitor::start(&Rulebook::builtin(), Options { adaptive: true, ..Options::default() });
        Self {
            session: session.clone(),
            state: Arc::clone(state),
            monitor,
            parameters: Parameters::new(),
            began: chrono::Utc::now(),
            files: Default::default(),
            gates: Default::default(),
        }
    }
}

pub async fn patiently<T>(answer: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(PATIENCE, answer)
        .await
        .unwrap_or_else(|_| Err(Error::Failed(format!("no answer in {PATIENCE:?}"))))
}

fn summary(source: &SourceKind) -> (&'static str, String) {
    match source {
        SourceKind::Api(api) => ("rest", api.copies[0].at.to_string()),
        SourceKind::Database(database) => {
            let kind = match database.kind {
                DatabaseKind::Postgres => "postgres",
                DatabaseKind::Mysql => "mysql",
                DatabaseKind::Sqlite => "sqlite",
            };
            (kind, database.copies[0].at.to_string())
        }
        SourceKind::Files(files) => {
            let shards = &files.copies[0].at;
            let first = match &shards[0] {
                Location::Local { path, .. } => path.clone(),
                Location::Http(url) => url.to_string(),
                Location::S3 { bucket, key } => format!("s3://{bucket}/{key}"),
                Location::Stdin => "-".into(),
            };
            ("files", if shards.len() == 1 { first } else { format!("{first} and {} more", shards.len() - 1) })
        }
    }
}
