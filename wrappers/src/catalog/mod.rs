//! The catalog: which sources, tables and views there are. Everything in it has been validated, and nothing in it has
//! been contacted.

mod api;
mod build;
mod database;
mod files;
mod keeping;
mod keys;
mod read;
mod save;
mod site;
mod table;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

pub use api::{ApiSpec, Comparison, Cursor, Encoding, Endpoint, Lookup, OAuth2, Paging, Rate, RestColumn, Throttle};
pub use database::{DatabaseKind, DatabaseSpec};
use datafusion::arrow::datatypes::DataType;
pub use files::{FilesSpec, Format, Location, S3Spec};
pub use keeping::Keeping;
pub use save::write_text;
pub use table::{Fallback, Members, Overlap, Prefer, TableKind, TableSpec};
use tukwila_rules::{Entry, Names};

use self::keys::{Context, Mistake, Value};
use self::save::Text;
use crate::Secret;

/// Sources, tables, views and mirrors share one namespace, but for a table with a URL, which is its own source.
#[derive(Debug, Clone, Default)]
pub struct Catalog {
    pub sources: BTreeMap<String, Arc<SourceSpec>>,
    pub tables: BTreeMap<String, Arc<TableSpec>>,
    /// The SQL of each view.
    pub views: BTreeMap<String, Arc<str>>,
    /// For each source, table and view, the terms on which its results are saved.
    pub keeping: BTreeMap<String, Keeping>,
    /// The file that it was read from.
    pub path: Option<PathBuf>,
    text: Text,
    added: Vec<(String, Text)>,
    /// What was last written to each file.
    saved: BTreeMap<PathBuf, Text>,
}

impl Catalog {
    pub fn open(path: &Path) -> Result<Self, CatalogError> {
        let unread = |why| CatalogError::new(format!("cannot read the catalog {}: {why}", path.display()));
        Self::parse(read_text(path).map_err(unread)?, path, &|name| std::env::var(name).ok())
    }

    /// The catalog that a file at `path` would be if it held `toml`.
    pub fn parse(
        toml: String,
        path: &Path,
        environment: &dyn Fn(&str) -> Option<String>,
    ) -> Result<Self, CatalogError> {
        let whole = std::path::absolute(path).map_err(|why| CatalogError::new(format!("{}: {why}", path.display())))?;
        let mut catalog = Self::default();
        catalog.text = catalog.extend(toml, Some(path), whole.parent().unwrap_or(&whole), environment)?;
        catalog.path = Some(whole);
        Ok(catalog)
    }

    /// Adds all that `toml` declares, or nothing.
    fn extend(
        &mut self,
        toml: String,
        file: Option<&Path>,
        directory: &Path,
        environment: &dyn Fn(&str) -> Option<String>,
    ) -> Result<Text, CatalogError> {
        let locate = |Mistake { offset, message, help }| {
            let line = 1 + toml.bytes().take(offset).filter(|byte| *byte == b'\n').count();
            let place = file.map(|file| format!("{}:{line}: ", file.display())).unwrap_or_default();
            CatalogError { message: place + &message, help }
        };
        let root = toml::de::DeTable::parse(&toml).map_err(|why| {
            let offset = why.span().map_or(0, |span| span.start);
            locate(Mistake { offset, message: format!("not valid TOML: {}", why.message()), help: None })
        })?;
        let root = toml::Spanned::new(root.span(), toml::de::DeValue::Table(root.into_inner()));
        let context = Context { directory, environment, edits: Default::default() };
        let mut extended = self.clone();
        read::read(&mut extended, &Value::root(&root, &context)).map_err(locate)?;
        *self = extended;
        drop(root);
        Ok(Text { edits: context.edits.take(), toml })
    }

    /// What each name stands for in rules.
    pub fn rule_names(&self) -> Names {
        let mut names = Names::new();
        for (name, source) in &self.sources {
            let mirrors = source.copies().into_iter().skip(1).map(String::from).chain([format!("{name}#1")]);
            names.extend(mirrors.map(|mirror| (mirror, Entry::Mirror)).chain([(name.clone(), Entry::Source)]));
        }
        for (name, table) in &self.tables {
            let entry = if let TableKind::Members(_) = table.kind { Entry::Union } else { Entry::Table };
            names.entry(name.clone()).or_insert(entry);
        }
        names.extend(self.views.keys().map(|view| (view.clone(), Entry::Table)));
        names
    }

    /// Every name that is taken. That of a table with a URL comes more than once.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        let copies = self.sources.values().flat_map(|source| source.copies());
        self.sources.keys().chain(self.tables.keys()).chain(self.views.keys()).map(String::as_str).chain(copies)
    }
}

/// A mistake in a catalog. It names the line and the key, and quotes no value that could be a secret.
#[derive(Debug, thiserror::Error, miette::Diagnostic)]
#[error("{message}")]
pub struct CatalogError {
    pub message: String,
    #[help]
    pub help: Option<String>,
}

impl CatalogError {
    pub fn new(message: String) -> Self {
        Self { message, help: None }
    }
}

/// Reads a catalog or a rule file, in UTF-8 or in what its byte-order mark says.
pub fn read_text(path: &Path) -> io::Result<String> {
    /// Room for a hundred thousand shards.
    const LIMIT: u64 = 16 << 20;
    let mut bytes = vec![];
    if std::fs::File::open(path)?.take(LIMIT + 1).read_to_end(&mut bytes)? as u64 > LIMIT {
        return Err(io::Error::other(format!("it is larger than {} MiB", LIMIT >> 20)));
    }
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    if malformed { Err(io::Error::other("it is not UTF-8 text")) } else { Ok(text.into_owned()) }
}

/// The one of `known` that `name` is most likely a misspelling of.
pub fn nearest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    // One slip in three letters, as rustc allows. Distances take quadratic time, and no real name is this long.
    let (name, slips) = (name.to_lowercase(), (name.chars().count() + 1) / 3);
    let close = known.into_iter().filter(|known| name.len() <= 256 && known.len().abs_diff(name.len()) <= slips);
    let distances = close.map(|known| (strsim::osa_distance(&name, &known.to_lowercase()), known));
    distances.filter(|(distance, _)| *distance <= slips).min().map(|(_, known)| known)
}

/// What one [`Wrapper`](crate::Wrapper) is built from.
#[derive(Debug, Clone, PartialEq)]
pub struct SourceSpec {
    pub kind: SourceKind,
    /// Whether its values may be sent to another source.
    pub share_keys: bool,
}

impl SourceSpec {
    /// The names of the source and its mirrors.
    pub fn copies(&self) -> Vec<&str> {
        fn names<T>(copies: &[Replica<T>]) -> Vec<&str> {
            copies.iter().map(|copy| copy.name.as_str()).collect()
        }
        match &self.kind {
            SourceKind::Database(database) => names(&database.copies),
            SourceKind::Files(files) => names(&files.copies),
            SourceKind::Api(api) => names(&api.copies),
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum SourceKind {
    Database(DatabaseSpec),
    Files(Box<FilesSpec>),
    Api(ApiSpec),
}

/// A source itself, which comes first and has the source's name, or one of its mirrors.
#[derive(Debug, Clone, PartialEq)]
pub struct Replica<T> {
    pub name: String,
    pub at: T,
    /// Valid HTTP headers, for the origin of `at` and no other. A mirror has only those that it declares.
    pub headers: Vec<(String, Secret)>,
}

/// What the catalog says of the way to a source. Never trusted for correctness.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Hints {
    pub latency: Option<Duration>,
    /// Bytes a second.
    pub bandwidth: Option<f64>,
}

/// Declared types, which override the inferred ones. Text is `Utf8View`, and timestamps count microseconds.
pub type Columns = Vec<(String, DataType)>;
