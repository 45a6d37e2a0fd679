//! `pg_catalog` and `information_schema`, as tables and functions that the engine queries like any others.
//!
//! A statement is reworded once, when it is parsed, which also tells what it [`Needs`]. Each run then gets a fork of the
//! client's session with just that in it, made from what the user may read.

mod functions;
mod narrow;
mod reword;
mod snapshot;
mod tables;
mod void;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use datafusion::sql::sqlparser::ast::Query;
use tokio::time::Instant;
use tukwila_engine::session::{Listed, Parameters};

use self::narrow::Wanted;
pub use self::reword::column_name;
use self::snapshot::Snapshot;
use super::failure::Result;
use super::settings::Settings;
use crate::core::Client;

pub const DATABASE: &str = "tukwila";

/// A tool asks many questions in a row, and for this long the sources are not asked again.
const FRESH: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Needs {
    tables: BTreeSet<&'static str>,
    functions: BTreeSet<&'static str>,
    /// The tables whose columns it could show.
    columns: Vec<Wanted>,
}

/// Puts a query in the engine's terms. `None` if it needs nothing from here.
pub fn reword(query: &mut Query) -> Option<Needs> {
    void::prune(query);
    let mut needs = Needs { columns: narrow::wanted(query), ..Needs::default() };
    reword::reword(query, &mut needs);
    (!needs.tables.is_empty() || !needs.functions.is_empty()).then_some(needs)
}

/// What one connection has last learned from the sources.
#[derive(Default)]
pub struct Catalog {
    listed: Vec<Listed>,
    /// The schemas and names of those whose columns were asked for.
    described: BTreeSet<(String, String)>,
    /// When it was listed, and after which reload.
    taken: Option<(Instant, u64)>,
}

impl Catalog {
    /// A client that has what a query needs, and warnings of what a source could not tell.
    pub async fn furnish(
        &mut self,
        needs: &Needs,
        parameters: &Parameters,
        settings: &Settings,
        process: i32,
    ) -> Result<(Client, Vec<String>)> {
        let (client, mut warnings) = (settings.client.fork()?, vec![]);
        let session = client.session()?;
        let lists = needs.tables.iter().any(|name| tables::lists(name))
            || needs.functions.iter().any(|name| functions::lists(name));
        if lists && !self.taken.is_some_and(|(time, reloads)| time.elapsed() < FRESH && reloads == client.reloads()) {
            (self.listed, warnings) = session.tables(|_| false).await;
            (self.described, self.taken) = (BTreeSet::new(), Some((Instant::now(), client.reloads())));
        }
        let snapshot = |listed: &[Listed]| Snapshot::new(if lists { listed } else { &[] }, settings, process);
        let key = |table: &Listed| (table.schema.clone(), table.name.clone());
        let wanted = narrow::pick(&needs.columns, parameters, &snapshot(&self.listed)).iter().map(key).collect();
        if !self.described.is_superset(&wanted) {
            (self.listed, warnings) = session.tables(|table| wanted.contains(&key(table))).await;
            (self.described, self.taken) = (wanted, Some((Instant::now(), client.reloads())));
        }
        let snapshot = Arc::new(snapshot(&self.listed));
        for name in &needs.tables {
            session.register_table(&tables::registered(name), tables::table(name, &snapshot)?)?;
        }
        if !needs.functions.is_empty() {
            session.register_functions(
                needs.functions.iter().map(|name| functions::function(name, &snapshot)).collect(),
            )?;
        }
        Ok((client, warnings))
    }
}
