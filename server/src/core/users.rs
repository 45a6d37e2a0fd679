//! The users file: each user's hashed password, what it may read, and how long its queries may take.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use subtle::ConstantTimeEq;
use toml_edit::{Array, DocumentMut, Item, Table, TableLike, value};
use tukwila_engine::session::Grants;
use tukwila_wrappers::catalog::{read_text, write_text};

use super::SetupError;
use super::password::{Verifier, sign};

pub struct Account {
    pub name: String,
    pub verifier: Verifier,
    pub grants: Grants,
    pub timeout: Option<Duration>,
    /// A quick hash of the password, once a login has given it. HTTP sends it with every request.
    accepted: OnceLock<Vec<u8>>,
}

impl Account {
    pub(super) fn new(name: &str, verifier: Verifier, grants: Grants, timeout: Option<Duration>) -> Self {
        Self { name: name.into(), verifier, grants, timeout, accepted: OnceLock::new() }
    }

    pub(super) fn has_accepted(&self, password: &str) -> bool {
        let hashed = sign(&self.verifier.salt, password.as_bytes());
        self.accepted.get().is_some_and(|accepted| accepted.ct_eq(&hashed).into())
    }

    pub(super) fn accepts(&self, password: &str) -> bool {
        let matches = self.verifier.matches(password);
        if matches {
            self.accepted.get_or_init(|| sign(&self.verifier.salt, password.as_bytes()));
        }
        matches
    }

    /// Whether it has the password of `earlier` and all its grants.
    pub(super) fn keeps(&self, earlier: &Self) -> bool {
        let has = |grant: &String| self.grants.0.iter().any(|own| own == grant || own == "*");
        self.verifier == earlier.verifier && earlier.grants.0.iter().all(has)
    }
}

/// Changes to it keep its comments and its order.
pub struct UsersFile {
    path: PathBuf,
    document: DocumentMut,
}

type Result<T = ()> = std::result::Result<T, SetupError>;

const KEYS: [&str; 3] = ["password", "read", "timeout"];

impl UsersFile {
    pub fn open(path: &Path) -> Result<Self> {
        Self::parse(path, read_text(path))
    }

    /// An empty one if there is no such file yet.
    pub fn open_or_new(path: &Path) -> Result<Self> {
        match read_text(path) {
            Err(why) if why.kind() == io::ErrorKind::NotFound => Self::parse(path, Ok(String::new())),
            text => Self::parse(path, text),
        }
    }

    fn parse(path: &Path, text: io::Result<String>) -> Result<Self> {
        let text = text.map_err(|why| SetupError::Other(format!("cannot read the users {}: {why}", path.display())))?;
        // The parser's own message would quote the line, which may hold a password.
        let document = text.parse().map_err(|why: toml_edit::TomlError| {
            let line = 1 + text.bytes().take(why.span().map_or(0, |span| span.start)).filter(|c| *c == b'\n').count();
            SetupError::Other(format!("{}:{line}: not valid TOML: {}", path.display(), why.message()))
        })?;
        Ok(Self { path: path.into(), document })
    }

    pub fn accounts(&self) -> Result<Vec<Account>> {
        if let Some((key, _)) = self.document.iter().find(|(key, item)| *key != "users" || !item.is_table_like()) {
            return Err(self.mistake(format!("`{key}` does not belong here; each user is a table, [users.NAME]")));
        }
        let users = self.document.get("users").and_then(Item::as_table_like).into_iter().flat_map(TableLike::iter);
        let read = |(name, item)| account(name, item).map_err(|why| self.mistake(format!("the user {name}: {why}")));
        users.map(read).collect()
    }

    pub fn add(&mut self, name: &str) -> Result {
        self.accounts()?;
        if self.user(name).is_ok() {
            return Err(self.mistake(format!("there is a user {name} already")));
        }
        let mut users = Table::new();
        users.set_implicit(true);
        self.document.entry("users").or_insert(users.into())[name] = Table::new().into();
        Ok(())
    }

    pub fn remove(&mut self, name: &str) -> Result {
        self.user(name)?;
        self.document["users"].as_table_like_mut().map(|users| users.remove(name));
        Ok(())
    }

    pub fn set_password(&mut self, name: &str, password: &str) -> Result {
        self.user(name)?.insert("password", value(Verifier::new(password).to_string()));
        Ok(())
    }

    pub fn set_timeout(&mut self, name: &str, timeout: Option<Duration>) -> Result {
        match timeout {
            Some(timeout) => self.user(name)?.insert("timeout", value(humantime::format_duration(timeout).to_string())),
            None => self.user(name)?.remove("timeout"),
        };
        Ok(())
    }

    pub fn grant(&mut self, name: &str, table: &str) -> Result {
        let read = self.user(name)?.entry("read").or_insert(value(Array::new())).as_array_mut();
        if let Some(read) = read.filter(|read| read.iter().all(|own| own.as_str() != Some(table))) {
            read.push(table);
        }
        Ok(())
    }

    pub fn revoke(&mut self, name: &str, table: &str) -> Result {
        let read = self.user(name)?.get_mut("read").and_then(Item::as_array_mut);
        let Some(read) = read.filter(|read| read.iter().any(|own| own.as_str() == Some(table))) else {
            return Err(self.mistake(format!("{name} has no grant that is written `{table}`")));
        };
        read.retain(|own| own.as_str() != Some(table));
        read.fmt();
        Ok(())
    }

    /// Writes it whole or not at all, and only if a server would take it. A new file is for its owner alone.
    pub fn save(&self) -> Result {
        self.accounts()?;
        let path = self.path.canonicalize().or_else(|_| std::path::absolute(&self.path));
        let written = path.and_then(|path| write_text(&path, &self.document.to_string()));
        written.map_err(|why| self.mistake(format!("cannot write it: {why}")))
    }

    fn user(&mut self, name: &str) -> Result<&mut dyn TableLike> {
        let missing = self.mistake(format!("there is no user {name}"));
        let users = self.document.as_table_mut().get_mut("users").and_then(Item::as_table_like_mut);
        users.and_then(|users| users.get_mut(name)?.as_table_like_mut()).ok_or(missing)
    }

    fn mistake(&self, message: String) -> SetupError {
        SetupError::Other(format!("{}: {message}", self.path.display()))
    }
}

fn account(name: &str, item: &Item) -> std::result::Result<Account, String> {
    // HTTP's basic scheme ends the name at a colon.
    if name.is_empty() || name.contains(|c: char| c == ':' || c.is_control()) {
        return Err("a name cannot be empty, or hold a colon or a control character".into());
    }
    let user = item.as_table_like().ok_or("it must be a table")?;
    if let Some((key, _)) = user.iter().find(|(key, _)| !KEYS.contains(key)) {
        return Err(format!("there is no key `{key}`; there are {}", KEYS.join(", ")));
    }
    let password = user.get("password").and_then(Item::as_str).ok_or("it has no `password`")?;
    let verifier = password.parse().map_err(|why| format!("`password` {why}"))?;
    let read = user
        .get("read")
        .map_or(Some(vec![]), |read| read.as_array()?.iter().map(|grant| grant.as_str().map(str::to_owned)).collect());
    let read = read.ok_or("`read` must be a list of names")?;
    if let Some(grant) = read.iter().find(|grant| *grant != "*" && grant.trim_end_matches(".*").contains('*')) {
        return Err(format!("`{grant}` cannot be granted: a star stands alone, or for the tables in `source.*`"));
    }
    let timeout = user.get("timeout").map(|timeout| {
        let timeout = timeout.as_str().and_then(|text| humantime::parse_duration(text).ok());
        timeout.filter(|timeout| !timeout.is_zero()).ok_or("`timeout` must be a duration such as \"30s\"")
    });
    Ok(Account::new(name, verifier, Grants(read.into()), timeout.transpose()?))
}
