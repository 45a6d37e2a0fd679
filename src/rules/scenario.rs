//! A scenario file: a query, how its sources behave, and what should come of it.

use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytesize::ByteSize;
use itertools::Itertools;
use serde::Deserialize;
use toml::{Value, toml};
use tukwila_wrappers::catalog::{Catalog, CatalogError};

use crate::failure::{Failure, Result};

/// Where simulated time ends. A query that is still running then has hung.
pub const HORIZON: Duration = Duration::from_secs(3600);

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Scenario {
    pub query: String,
    /// By default the rule file of the same name, if there is one.
    rules: Option<Vec<PathBuf>>,
    #[serde(default)]
    pub settings: BTreeMap<String, String>,
    pub memory_limit: Option<ByteSize>,
    #[serde(default)]
    pub tables: BTreeMap<String, Table>,
    /// What a catalog would add to these tables: views, members, fallbacks.
    #[serde(default)]
    catalog: BTreeMap<String, BTreeMap<String, Value>>,
    #[serde(default)]
    pub expect: Expect,
}

/// A table that is its own source. Row `i` has `id = i`, and `i % n` in each column that is declared with `n` values.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Table {
    pub rows: u64,
    /// The rows that the planner is told of.
    pub estimate: Option<u64>,
    #[serde(default)]
    pub columns: BTreeMap<String, NonZeroU64>,
    #[serde(default)]
    pub kind: Kind,
    latency: Option<Time>,
    rate: Option<NonZeroU64>,
    #[serde(default)]
    stalls: Vec<Stall>,
    #[serde(default)]
    failures: Vec<Outage>,
    #[serde(default)]
    mirrors: Vec<Conduct>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// Read whole, in pieces that any copy may serve.
    #[default]
    File,
    /// Read from one copy at a time, which applies filters and keys.
    Database,
}

/// How one copy of a table behaves.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Conduct {
    pub name: Option<String>,
    pub latency: Option<Time>,
    /// Rows a second.
    pub rate: Option<NonZeroU64>,
    #[serde(default)]
    pub stalls: Vec<Stall>,
    #[serde(default)]
    pub failures: Vec<Outage>,
}

/// A pause once `after` rows have been sent; with no `after`, while connecting.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Stall {
    pub after: Option<u64>,
    /// For ever if not given.
    #[serde(rename = "for")]
    pub lasts: Option<Time>,
}

/// An error once `after` rows have been sent; with no `after`, while connecting.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Outage {
    pub after: Option<u64>,
    /// Every time if not given.
    pub times: Option<u64>,
    #[serde(default)]
    pub permanent: bool,
    pub cause: Option<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Expect {
    /// Exactly these of the scenario's rules fire, and at least these of the others.
    pub fired: Option<Vec<String>>,
    pub outcome: Outcome,
    pub rows: Option<usize>,
    pub within: Option<Time>,
    /// Pieces of lines of the timeline, in order.
    pub timeline: Vec<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    #[default]
    Complete,
    Partial,
    Failed,
    #[serde(skip)]
    Hung,
}

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub struct Time(pub Duration);

impl Scenario {
    pub fn open(path: &Path) -> Result<Self> {
        let refuse = |why: String| Failure::Usage(format!("{}: {}", path.display(), why.trim_end()));
        let mut scenario: Self = toml::from_str(&super::read(path)?).map_err(|why| refuse(why.to_string()))?;
        if let Some(name) = scenario.copies().duplicates().next() {
            return Err(refuse(format!("two tables or mirrors are named {name}")));
        }
        if let Some((name, _)) = scenario.tables.iter().find(|(_, table)| table.columns.contains_key("id")) {
            return Err(refuse(format!("{name} has the column id already")));
        }
        scenario.rules = Some(match scenario.rules {
            Some(files) => files.iter().map(|file| path.parent().unwrap_or(path).join(file)).collect(),
            None => Some(path.with_extension("rules")).filter(|file| file.exists()).into_iter().collect(),
        });
        Ok(scenario)
    }

    pub fn rule_files(&self) -> &[PathBuf] {
        self.rules.as_deref().unwrap_or_default()
    }

    /// Declares each table as a file, which nothing reads once the table's simulation has taken its place.
    pub fn catalog(&self) -> Result<Catalog, CatalogError> {
        let mut sections = self.catalog.clone();
        for (name, table) in &self.tables {
            let mirror = |(copy, _): (String, Conduct)| match copy.starts_with(&format!("{name}#")) {
                true => toml! { url = "simulated.csv" },
                false => toml! { url = "simulated.csv" name = copy },
            };
            let mirrors: Vec<_> = table.copies(name).into_iter().skip(1).map(mirror).collect();
            let entry = sections.entry("tables".into()).or_default().entry(name.clone());
            if let Value::Table(entry) = entry.or_insert(toml::Table::new().into()) {
                entry.extend(toml! { url = "simulated.csv" mirrors = mirrors });
            }
        }
        let text = toml::to_string(&sections).map_err(|why| CatalogError::new(why.to_string()))?;
        let catalog = Catalog::parse(text, Path::new("the scenario's catalog"), &|_| None)?;
        match catalog.sources.keys().find(|source| !self.tables.contains_key(*source)) {
            Some(real) => Err(CatalogError::new(format!("a scenario contacts no source: put {real} under [tables]"))),
            None => Ok(catalog),
        }
    }

    fn copies(&self) -> impl Iterator<Item = String> {
        self.tables.iter().flat_map(|(name, table)| table.copies(name)).map(|(name, _)| name)
    }
}

impl Table {
    /// The table itself, then its mirrors, each with its name.
    pub fn copies(&self, name: &str) -> Vec<(String, Conduct)> {
        let Self { latency, rate, stalls, failures, mirrors, .. } = self.clone();
        let own = Conduct { name: Some(name.to_owned()), latency, rate, stalls, failures };
        let named = |(copy, number): (Conduct, usize)| (copy.name.clone().unwrap_or(format!("{name}#{number}")), copy);
        [own].into_iter().chain(mirrors).zip(1..).map(named).collect()
    }
}

impl TryFrom<String> for Time {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let duration = humantime::parse_duration(&text).ok().filter(|duration| *duration <= HORIZON);
        duration.map(Self).ok_or("expected a duration of an hour at most, such as \"500ms\"")
    }
}
