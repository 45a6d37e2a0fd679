//! A database in the catalog.

use std::collections::BTreeMap;

use url::Url;

use super::keys::{Keys, Result, Value};
use super::save::Edit;
use super::site::Site;
use super::{Columns, Hints, Replica, SourceKind, SourceSpec};
use crate::SecretUrl;

#[derive(Debug, Clone, PartialEq)]
pub struct DatabaseSpec {
    pub name: String,
    pub kind: DatabaseKind,
    /// Never empty. The URL of a SQLite database is a `file:` URL, for `Url::to_file_path`.
    pub copies: Vec<Replica<SecretUrl>>,
    /// The most connections to one copy; at least 1.
    pub concurrency: usize,
    /// Settings for each connection. The names hold only letters, digits, `_` and `.`.
    pub session: Vec<(String, String)>,
    /// A promise that the copies hold the same rows.
    pub identical: bool,
    pub hints: Hints,
    /// The `columns` of its tables, by the name of the [`Relation`](crate::Relation).
    pub columns: BTreeMap<String, Columns>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DatabaseKind {
    Postgres,
    Mysql,
    Sqlite,
}

impl DatabaseKind {
    /// The kind that the scheme of `url` names.
    pub fn of(url: &str) -> Option<Self> {
        match url.split_once(':')?.0.to_ascii_lowercase().as_str() {
            "postgres" | "postgresql" => Some(Self::Postgres),
            "mysql" | "mariadb" => Some(Self::Mysql),
            "sqlite" => Some(Self::Sqlite),
            _ => None,
        }
    }
}

pub(super) fn read(name: &str, keys: &mut Keys) -> Result<SourceSpec> {
    let site = Site::read(name, keys, false, url)?;
    let kind = site.copies[0].at.0;
    if site.copies.iter().any(|copy| copy.at.0 != kind) {
        return Err(keys.whole.mistake("has a mirror that is another kind of database"));
    }
    let database = DatabaseSpec {
        name: name.into(),
        kind,
        copies: site.copies.iter().map(|copy| copy.with(copy.at.1.clone())).collect(),
        concurrency: site.concurrency.unwrap_or(4),
        session: keys.or_default("session", |all| all.map(setting))?,
        identical: site.identical,
        hints: site.hints,
        columns: BTreeMap::new(),
    };
    Ok(SourceSpec { kind: SourceKind::Database(database), share_keys: site.share_keys })
}

fn url(value: &Value) -> Result<(DatabaseKind, SecretUrl)> {
    let text = value.text()?;
    let kind = DatabaseKind::of(&text).ok_or_else(|| value.expected("a postgres://, mysql:// or sqlite:// URL"))?;
    if kind == DatabaseKind::Sqlite {
        let path = &text["sqlite:".len()..];
        let path = value.context.directory.join(path.strip_prefix("//").unwrap_or(path));
        Edit::path(value, format!("sqlite://{}", path.display()));
        return Ok((kind, Url::from_file_path(path).map_err(|()| value.expected("sqlite:// and a path"))?.into()));
    }
    // An unescaped `/` in a password would push the rest of it into the path, which messages show.
    let url =
        SecretUrl::parse(&text).ok().filter(|url| url.expose().has_authority() && !url.expose().path().contains('@'));
    let url =
        url.ok_or_else(|| value.expected("a URL such as postgres://user:password@host/database, percent-encoded"))?;
    Edit::url(value, &url);
    Ok((kind, url))
}

fn setting(name: &str, value: &Value) -> Result<String> {
    if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.".contains(&byte)) {
        return Err(value.mistake("is not the name of a setting"));
    }
    value.scalar()
}
