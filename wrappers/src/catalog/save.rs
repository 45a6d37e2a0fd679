//! Writes a catalog back: the text that it came from, comments and all, then what was added since.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use url::Position;

use super::keys::Value;
use super::{Catalog, CatalogError, read_text};
use crate::SecretUrl;

/// TOML that is part of a catalog. It may hold secrets.
#[derive(Clone, Default)]
pub(super) struct Text {
    pub toml: String,
    pub edits: Vec<Edit>,
}

impl std::fmt::Debug for Text {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("***")
    }
}

/// A string that a saved catalog words differently: a secret, or a path that was relative.
#[derive(Clone)]
pub(super) struct Edit {
    span: Range<usize>,
    path: String,
    place: usize,
    text: String,
    variable: Option<String>,
}

impl Edit {
    pub fn path(value: &Value, absolute: String) {
        Self::note(value, None, |_| absolute.replace("${", "$${"));
    }

    pub fn secret(value: &Value) {
        Self::note(value, Some(""), str::to_owned);
    }

    /// A password becomes a variable. If a token could be anywhere else, the whole URL does.
    pub fn url(value: &Value, url: &SecretUrl) {
        let url = url.expose();
        let is_http = url.scheme().starts_with("http");
        let hidden = if is_http {
            url.query().is_some() || !url.username().is_empty() && url.password().is_none()
        } else {
            url.query_pairs().any(|(name, _)| name.contains("pass"))
        };
        if hidden {
            Self::note(value, Some("_URL"), str::to_owned);
        } else if url.password().is_some() {
            let (before, after) = (&url[..Position::BeforePassword], &url[Position::AfterPassword..]);
            Self::note(value, Some("_PASSWORD"), |reference| format!("{before}{reference}{after}"));
        }
    }

    /// With a `suffix`, `text` is given a reference to a variable that is named after the key and ends so.
    fn note(value: &Value, suffix: Option<&str>, text: impl FnOnce(&str) -> String) {
        // Whoever wrote a reference has already chosen what to keep out of the file.
        if value.literal().is_ok_and(|literal| literal.replace("$${", "").contains("${")) {
            return;
        }
        let mut edits = value.context.edits.borrow_mut();
        let words = value.path.split(|c: char| !c.is_ascii_alphanumeric()).skip(1).filter(|word| !word.is_empty());
        let name = words.filter(|word| !["url", "headers"].contains(word)).join("_").to_uppercase();
        // The items of a list have one path, and are read one after another.
        let place = edits.last().filter(|edit| edit.path == value.path).map_or(1, |edit| edit.place + 1);
        let variable = suffix.map(|suffix| if place == 1 { name + suffix } else { format!("{name}_{place}{suffix}") });
        let text = text(&format!("${{{}}}", variable.as_deref().unwrap_or_default()));
        edits.push(Self { span: value.span(), path: value.path.clone(), place, variable, text });
    }
}

impl Text {
    fn edited(&self, variables: &mut BTreeSet<String>) -> String {
        let (mut toml, mut done) = (String::new(), 0);
        for edit in self.edits.iter().sorted_by_key(|edit| edit.span.start) {
            toml += &self.toml[done..edit.span.start];
            toml += &quoted(&edit.text);
            done = edit.span.end;
            variables.extend(edit.variable.clone());
        }
        toml + &self.toml[done..]
    }
}

impl Catalog {
    /// Adds a database, or a table of files. Paths are relative to the working directory.
    pub fn attach(&mut self, name: &str, url: &str) -> Result<(), CatalogError> {
        let section = if super::DatabaseKind::of(url).is_some() { "sources" } else { "tables" };
        self.add(name, format!("[{section}.{}]\nurl = {}\n", key(name), quoted(url)))
    }

    pub fn add_view(&mut self, name: &str, sql: &str) -> Result<(), CatalogError> {
        self.add(name, format!("[views.{}]\nsql = {}\n", key(name), quoted(&sql.replace("${", "$${"))))
    }

    fn add(&mut self, name: &str, toml: String) -> Result<(), CatalogError> {
        let directory =
            std::env::current_dir().map_err(|why| CatalogError::new(format!("no working directory: {why}")))?;
        let text = self.extend(toml, None, &directory, &|name| std::env::var(name).ok())?;
        self.added.push((name.into(), text));
        Ok(())
    }

    /// Takes back an [`attach`](Self::attach) or an [`add_view`](Self::add_view). What the file declares stays.
    pub fn remove(&mut self, name: &str) -> bool {
        let Some(position) = self.added.iter().position(|(added, _)| added == name) else { return false };
        self.added.remove(position);
        self.sources.remove(name);
        self.tables.remove(name);
        self.views.remove(name);
        self.keeping.remove(name);
        true
    }

    /// Writes the catalog to `path`, whole or not at all, and returns the variables that now stand for secrets.
    ///
    /// The catalog's own file only gains sections, since it may hold the only copy of a password. No other file is
    /// overwritten, unless it is as an earlier `save` left it.
    pub fn save(&mut self, path: &Path) -> Result<Vec<String>, CatalogError> {
        let refuse = |why: &dyn std::fmt::Display| CatalogError::new(format!("cannot save {}: {why}", path.display()));
        let path: PathBuf = path.canonicalize().or_else(|_| std::path::absolute(path)).map_err(|why| refuse(&why))?;
        let is_own = self.path.as_ref().and_then(|own| own.canonicalize().ok()).is_some_and(|own| own == path);
        let expected = self.saved.get(&path).or(is_own.then_some(&self.text));
        match read_text(&path) {
            Err(why) if why.kind() == io::ErrorKind::NotFound => {}
            Err(why) => return Err(refuse(&why)),
            Ok(found) if expected.is_some_and(|expected| expected.toml == found) => {}
            Ok(_) => return Err(refuse(&"it holds something that this catalog was not read from")),
        }

        let mut variables = BTreeSet::new();
        let first = if is_own { self.text.toml.clone() } else { self.text.edited(&mut variables) };
        let added = self.added.iter().map(|(_, text)| text.edited(&mut variables));
        let sections = std::iter::once(first).chain(added).filter(|toml| !toml.is_empty());
        let toml = sections.map(|toml| format!("{}\n", toml.trim_end())).join("\n");
        toml::de::DeTable::parse(&toml).map_err(|why| refuse(&why.message()))?;
        write_text(&path, &toml).map_err(|why| refuse(&why))?;
        self.saved.insert(path, Text { toml, edits: vec![] });
        Ok(variables.into_iter().collect())
    }
}

/// Replaces a file whole or not at all, and keeps its permissions. A new one is for its owner alone.
pub fn write_text(path: &Path, text: &str) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    file.write_all(text.as_bytes())?;
    if let Ok(old) = path.metadata() {
        file.as_file().set_permissions(old.permissions())?;
    }
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(())
}

fn quoted(text: &str) -> String {
    toml::Value::from(text).to_string()
}

fn key(name: &str) -> String {
    let is_bare = !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    // A JSON string is also a TOML string, and stays on one line as a key must.
    if is_bare { name.into() } else { serde_json::Value::from(name).to_string() }
}
