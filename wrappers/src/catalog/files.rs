//! A table of files in the catalog.

use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::keys::{Keys, Result, Value};
use super::save::Edit;
use super::site::Site;
use super::{Columns, Hints, Replica, SourceKind, SourceSpec};
use crate::{Secret, SecretUrl, text};

#[derive(Debug, Clone, PartialEq)]
pub struct FilesSpec {
    pub name: String,
    /// Never empty. Each copy lists its shards, and all list the same number.
    pub copies: Vec<Replica<Vec<Location>>>,
    /// `None`: by the name of each file.
    pub format: Option<Format>,
    /// The most requests in flight to one host; at least 1.
    pub concurrency: usize,
    /// A promise that the copies are the same, byte for byte.
    pub identical: bool,
    /// Some shard has a `holds`.
    pub has_promises: bool,
    pub hints: Hints,
    pub s3: S3Spec,
    pub text: text::Options,
}

/// Where one file is, or several that a glob matches.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Location {
    /// `path` may be a glob. If it is relative, then to `directory`, which is no pattern.
    Local {
        directory: PathBuf,
        path: String,
    },
    Http(SecretUrl),
    /// `key` may be a glob.
    S3 {
        bucket: String,
        key: String,
    },
    /// Written `-` or `/dev/stdin`.
    Stdin,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    /// Also written `tsv`.
    Csv,
    Json,
    Ndjson,
    Parquet,
    Arrow,
    Xlsx,
}

/// The key `s3`. What it leaves out comes from the usual AWS variables.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct S3Spec {
    pub endpoint: Option<SecretUrl>,
    pub region: Option<String>,
    pub access_key_id: Option<Secret>,
    pub secret_access_key: Option<Secret>,
    pub session_token: Option<Secret>,
    /// Requests are not signed.
    pub anonymous: bool,
    /// Credentials may be asked of the instance's metadata service.
    pub instance_credentials: bool,
}

impl Location {
    /// A path, glob or URL. The error continues a sentence about it, and does not quote it.
    pub fn parse(text: &str, directory: &Path) -> std::result::Result<Self, String> {
        let local = |path: &str| Ok(Self::Local { directory: directory.into(), path: path.into() });
        let Some((scheme, rest)) = text.split_once("://") else {
            return match text {
                "" => Err("is empty".into()),
                "-" | "/dev/stdin" => Ok(Self::Stdin),
                _ => local(text),
            };
        };
        match scheme.to_ascii_lowercase().as_str() {
            "http" | "https" => SecretUrl::parse(text).map(Self::Http).map_err(|why| format!("is not a URL: {why}")),
            "file" => local(rest),
            "s3" => match rest.split_once('/').unwrap_or((rest, "")) {
                (bucket, key) if !bucket.is_empty() && !bucket.contains([':', '@']) => {
                    Ok(Self::S3 { bucket: bucket.into(), key: key.into() })
                }
                _ => Err("must be s3://bucket/key, with credentials under the key `s3`".into()),
            },
            _ => Err("must be a path, or an http://, https:// or s3:// URL".into()),
        }
    }

    /// What `path` names below this location. The query strings of both are kept.
    pub(super) fn join(&self, path: &str) -> Option<Self> {
        let below = |base: &str, path: &str| match (base, path) {
            ("", _) => path.trim_start_matches('/').to_owned(),
            (_, "") => base.to_owned(),
            _ => format!("{}/{}", base.trim_end_matches('/'), path.trim_start_matches('/')),
        };
        Some(match self {
            _ if path.split('?').next()?.contains("://") => return None,
            Self::Stdin => return None,
            Self::Local { directory, path: base } => {
                Self::Local { directory: directory.clone(), path: below(base, path) }
            }
            Self::S3 { bucket, key } => Self::S3 { bucket: bucket.clone(), key: below(key, path) },
            Self::Http(base) => {
                let (path, query) = path.split_once('?').map_or((path, None), |(path, query)| (path, Some(query)));
                let query = base.expose().query().into_iter().chain(query).join("&");
                let mut url = base.expose().clone();
                url.set_path(&below(base.expose().path(), path));
                url.set_query(Some(query.as_str()).filter(|query| !query.is_empty()));
                Self::Http(url.into())
            }
        })
    }
}

impl SourceSpec {
    /// The table that a query names by its location alone.
    pub fn files(name: &str, location: Location, format: Option<Format>) -> Self {
        let copies = vec![Replica { name: name.into(), at: vec![location], headers: vec![] }];
        let site = Site { copies, concurrency: None, identical: false, share_keys: true, hints: Hints::default() };
        spec(name, site, S3Spec::default(), format, text::Options::default(), false)
    }
}

fn spec(
    name: &str,
    site: Site<Vec<Location>>,
    s3: S3Spec,
    format: Option<Format>,
    text: text::Options,
    has_promises: bool,
) -> SourceSpec {
    let Site { copies, concurrency, identical, share_keys, hints } = site;
    let concurrency = concurrency.unwrap_or(64);
    let files = FilesSpec { name: name.into(), copies, format, concurrency, identical, has_promises, hints, s3, text };
    SourceSpec { kind: SourceKind::Files(Box::new(files)), share_keys }
}

pub(super) fn read(
    name: &str,
    site: Site<Vec<Location>>,
    s3: S3Spec,
    columns: &Columns,
    keys: &mut Keys,
) -> Result<SourceSpec> {
    use Format::*;
    if !site.copies.iter().map(|copy| copy.at.len()).all_equal() {
        return Err(keys.whole.mistake("has a mirror that lists another number of shards"));
    }
    let formats = [
        ("csv", Csv),
        ("tsv", Csv),
        ("json", Json),
        ("ndjson", Ndjson),
        ("parquet", Parquet),
        ("arrow", Arrow),
        ("xlsx", Xlsx),
    ];
    let format = keys.get("format", |value| value.choice(&formats))?;
    let text = text::Options {
        delimiter: keys.get("delimiter", Value::character)?,
        quote: keys.get("quote", Value::text)?,
        header: keys.get("header", Value::flag)?,
        empty_rows: keys.get("empty_rows", Value::flag)?,
        skip: keys.get("skip", Value::natural)?,
        decimal: keys.get("decimal", |value| value.choice(&[(".", '.'), (",", ',')]))?,
        date_format: keys.get("date_format", Value::text)?,
        nulls: keys.get("nulls", Value::texts)?,
        encoding: keys.get("encoding", |value| {
            let known = |label: &str| encoding_rs::Encoding::for_label(label.as_bytes()).map(|_| label.to_owned());
            value.parsed("an encoding such as \"windows-1252\"", known)
        })?,
        columns: columns.iter().map(|(name, data_type)| (name.clone(), text::ColumnType(data_type.clone()))).collect(),
        sheet: keys.get("sheet", Value::text)?,
        range: keys.get("range", Value::text)?,
    };
    let has_promises = keys.value("url").is_some_and(|urls| urls.items().iter().any(Value::is_section));
    Ok(spec(name, site, s3, format, text, has_promises))
}

/// The `url` of one copy.
pub(super) fn shards(value: &Value) -> Result<Vec<Location>> {
    let shards = value.list(|item| {
        let shard = &shard(item)?.0;
        let location = Location::parse(&shard.text()?, shard.context.directory).map_err(|why| shard.mistake(why))?;
        match &location {
            Location::Local { directory, path } => Edit::path(shard, directory.join(path).display().to_string()),
            Location::Http(url) => Edit::url(shard, url),
            Location::S3 { .. } | Location::Stdin => {}
        }
        Ok(location)
    })?;
    if shards.is_empty() { Err(value.mistake("is an empty list")) } else { Ok(shards) }
}

/// An item of a `url`: where it is, and what it `holds`.
pub(super) fn shard<'t>(item: &Value<'t>) -> Result<(Value<'t>, Option<String>)> {
    if !item.is_section() {
        return Ok((item.clone(), None));
    }
    item.section(|keys| Ok((keys.required("url", |url| Ok(url.clone()))?, keys.get("holds", Value::text)?)))
}

pub(super) fn s3(value: &Value) -> Result<S3Spec> {
    value.section(|keys| {
        Ok(S3Spec {
            endpoint: keys.get("endpoint", |value| {
                let url =
                    |text: &str| SecretUrl::parse(text).ok().filter(|url| url.expose().scheme().starts_with("http"));
                value.parsed("an http:// or https:// URL", url)
            })?,
            region: keys.get("region", Value::text)?,
            access_key_id: keys.get("access_key_id", Value::secret)?,
            secret_access_key: keys.get("secret_access_key", Value::secret)?,
            session_token: keys.get("session_token", Value::secret)?,
            anonymous: keys.or_default("anonymous", Value::flag)?,
            instance_credentials: keys.or_default("instance_credentials", Value::flag)?,
        })
    })
}
