//! A REST API in the catalog.

use std::collections::BTreeMap;
use std::time::Duration;

use datafusion::arrow::datatypes::DataType;
use reqwest::Method;

use super::keys::{Keys, Result, Value};
use super::site::{Site, concurrency};
use super::table::column_type;
use super::{Columns, Hints, Location, Replica};
use crate::{Secret, SecretUrl};

/// Tables that share credentials and a quota.
#[derive(Debug, Clone, PartialEq)]
pub struct ApiSpec {
    pub name: String,
    /// Never empty.
    pub copies: Vec<Replica<SecretUrl>>,
    /// The most requests in flight; at least 1. Unless the source sets it, the most that any of its tables asks for.
    pub concurrency: usize,
    pub rate_limit: Option<Rate>,
    pub throttle: Throttle,
    /// For the first copy only.
    pub oauth2: Option<Box<OAuth2>>,
    /// For one query.
    pub max_requests: Option<usize>,
    pub identical: bool,
    pub hints: Hints,
    /// By the name of the [`Relation`](crate::Relation), which is the table's name in the catalog.
    pub endpoints: BTreeMap<String, Endpoint>,
}

/// The client credentials grant.
#[derive(Debug, Clone, PartialEq)]
pub struct OAuth2 {
    pub token_url: SecretUrl,
    pub client_id: String,
    pub client_secret: Secret,
    pub scope: Option<String>,
    pub audience: Option<String>,
}

/// `5000/h`. Neither part is zero.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Rate {
    pub requests: u32,
    pub per: Duration,
}

/// How the service says that a quota is used up.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Throttle {
    /// Empty unless declared.
    pub status: Vec<u16>,
    /// The header with the number of requests left.
    pub remaining: Option<String>,
    /// The header that says when the quota is renewed.
    pub reset: Option<String>,
    /// How long to wait when a refusal does not say.
    pub pause: Option<Duration>,
}

/// One table of an API.
#[derive(Debug, Clone, PartialEq)]
pub struct Endpoint {
    /// The whole URL on each copy. A `{column}` in its path reads `%7Bcolumn%7D`.
    pub urls: Vec<SecretUrl>,
    /// A JSON pointer to the array of rows, or to one object; empty for the whole body.
    pub rows: String,
    /// Defaults, which a pushed filter replaces.
    pub params: Vec<(String, Secret)>,
    /// The JSON that is sent by POST; with none, the method is GET.
    pub body: Option<Secret>,
    /// Statuses that mean "no rows".
    pub missing: Vec<u16>,
    /// The most requests in flight for this table; at least 1.
    pub concurrency: usize,
    pub paging: Option<Paging>,
    pub lookups: Vec<Lookup>,
    /// Exactly these columns, so that describing needs no request.
    pub schema: Option<Vec<RestColumn>>,
    pub columns: Columns,
    /// Columns that identify a row, so that one which two pages hold is given once. May be empty.
    pub key: Vec<String>,
}

/// Fields that name a place in a reply are JSON pointers.
#[derive(Debug, Clone, PartialEq)]
pub enum Paging {
    /// `first` is the number of the first page: 1 unless declared.
    Page {
        param: String,
        first: u64,
        total_pages: Option<String>,
    },
    /// `limit` is the page size to ask for, in `limit_param`.
    Offset {
        param: String,
        limit_param: Option<String>,
        limit: Option<u64>,
        total_rows: Option<String>,
    },
    Cursor {
        param: String,
        next: Cursor,
    },
    /// With no `next`, the `Link` header.
    Link {
        next: Option<String>,
    },
}

/// Where the next cursor is.
#[derive(Debug, Clone, PartialEq)]
pub enum Cursor {
    Body(String),
    /// `field` points into the last row of a page, and `more` to a boolean in the body.
    LastRow {
        field: String,
        more: Option<String>,
    },
}

/// A column that the service can filter on.
#[derive(Debug, Clone, PartialEq)]
pub struct Lookup {
    pub column: String,
    /// The parameter for equality.
    pub param: Option<String>,
    /// How many values `param` takes, joined by commas; 1 unless declared.
    pub max_values: usize,
    /// The service cannot list without it.
    pub required: bool,
    /// The parameter for each bound.
    pub bounds: Vec<(Comparison, String)>,
    pub encode: Option<Encoding>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Comparison {
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

/// How a service writes an instant, if not as ISO 8601.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Encoding {
    /// `unix`: seconds since 1970.
    Unix,
    /// `unix_ms`
    UnixMs,
}

#[derive(Debug, Clone, PartialEq)]
pub struct RestColumn {
    pub name: String,
    pub data_type: DataType,
    /// A JSON pointer into a row; with none, the field of the column's name.
    pub path: Option<String>,
    pub from: Option<Encoding>,
}

impl Endpoint {
    /// Whether a filter may take the place of a default, and so bring out rows that are not listed without it.
    pub fn has_defaults(&self) -> bool {
        let bounds = |lookup: &'_ Lookup| lookup.bounds.iter().map(|(_, param)| param.clone()).collect::<Vec<_>>();
        let mut params = self.lookups.iter().flat_map(|lookup| lookup.param.clone().into_iter().chain(bounds(lookup)));
        params.any(|param| {
            self.body.is_some()
                || self.params.iter().any(|(name, _)| *name == param)
                || self.urls.iter().any(|url| url.expose().query_pairs().any(|(name, _)| name == param))
        })
    }
}

impl ApiSpec {
    /// An API with no tables yet, or `None` unless every copy of `site` is one HTTP URL. Reads the keys of its quota.
    pub(super) fn read(name: &str, site: &Site<Vec<Location>>, keys: &mut Keys) -> Result<Option<Self>> {
        let Some(copies) = site.copies.iter().map(|copy| Some(copy.with(copy.url()?))).collect() else {
            return Ok(None);
        };
        Ok(Some(Self {
            name: name.into(),
            copies,
            concurrency: site.concurrency.unwrap_or(4),
            rate_limit: keys.get("rate_limit", |value| value.parsed("a rate such as \"5000/h\" or \"10/5s\"", rate))?,
            throttle: keys.or_default("throttle", |value| value.section(throttle))?,
            oauth2: keys.get("oauth2", |value| value.section(oauth2).map(Box::new))?,
            max_requests: keys.get("max_requests", Value::count)?,
            identical: site.identical,
            hints: site.hints,
            endpoints: BTreeMap::new(),
        }))
    }

    /// Adds the table that `keys` describe, at `urls`. `limit` is the concurrency that the source itself declares.
    pub(super) fn add(
        &mut self,
        name: &str,
        urls: Vec<SecretUrl>,
        limit: Option<usize>,
        columns: &Columns,
        keys: &mut Keys,
    ) -> Result<()> {
        let mut rest = keys.required("rest", Value::keys)?;
        let endpoint = Endpoint {
            urls,
            rows: rest.or_default("rows", pointer)?,
            params: rest.or_default("params", |all| all.map(parameter))?,
            body: body(&mut rest)?,
            missing: rest.or_default("missing", statuses)?,
            concurrency: rest.get("concurrency", concurrency)?.or(limit).unwrap_or(4),
            paging: rest.get("paging", |value| value.section(paging))?,
            lookups: rest.or_default("lookup", |all| {
                all.entries()?.into_iter().map(|(column, value)| value.section(|keys| lookup(column, keys))).collect()
            })?,
            schema: keys.get("schema", |all| all.entries()?.into_iter().map(column).collect())?,
            columns: columns.clone(),
            key: keys.or_default("key", Value::texts)?,
        };
        if endpoint.body.is_none() && endpoint.parameters().any(|name| name.starts_with('/')) {
            return Err(rest
                .whole
                .mistake("has a parameter that points into the body, so it needs `method = \"POST\"`"));
        }
        self.concurrency = limit.unwrap_or(self.concurrency.max(endpoint.concurrency));
        self.endpoints.insert(name.into(), endpoint);
        rest.finish()
    }
}

impl Endpoint {
    pub fn method(&self) -> Method {
        if self.body.is_some() { Method::POST } else { Method::GET }
    }

    fn parameters(&self) -> impl Iterator<Item = &String> {
        let paging = match &self.paging {
            Some(Paging::Page { param, .. } | Paging::Offset { param, .. } | Paging::Cursor { param, .. }) => {
                Some(param)
            }
            _ => None,
        };
        let lookups =
            self.lookups.iter().flat_map(|lookup| lookup.bounds.iter().map(|(_, param)| param).chain(&lookup.param));
        self.params.iter().map(|(name, _)| name).chain(paging).chain(lookups)
    }
}

impl Encoding {
    /// The length of its unit.
    pub fn nanoseconds(self) -> i64 {
        match self {
            Self::Unix => 1_000_000_000,
            Self::UnixMs => 1_000_000,
        }
    }
}

impl Replica<Vec<Location>> {
    /// Its URL, if it is one HTTP URL.
    pub(super) fn url(&self) -> Option<SecretUrl> {
        if let [Location::Http(url)] = &self.at[..] { Some(url.clone()) } else { None }
    }
}

fn rate(text: &str) -> Option<Rate> {
    let (requests, per) = text.split_once('/')?;
    let per =
        humantime::parse_duration(per).or_else(|_| humantime::parse_duration(&format!("1{}", per.trim()))).ok()?;
    Some(Rate { requests: requests.trim().parse().ok()?, per }).filter(|rate| rate.requests > 0 && !per.is_zero())
}

fn throttle(keys: &mut Keys) -> Result<Throttle> {
    Ok(Throttle {
        status: keys.or_default("status", statuses)?,
        remaining: keys.get("remaining", Value::text)?,
        reset: keys.get("reset", Value::text)?,
        pause: keys.get("pause", Value::duration)?,
    })
}

fn oauth2(keys: &mut Keys) -> Result<OAuth2> {
    let url = |text: &str| SecretUrl::parse(text).ok().filter(|url| matches!(url.expose().scheme(), "http" | "https"));
    Ok(OAuth2 {
        token_url: keys.required("token_url", |value| value.parsed("an http(s) URL", url))?,
        client_id: keys.required("client_id", Value::text)?,
        client_secret: keys.required("client_secret", Value::secret)?,
        scope: keys.get("scope", Value::text)?,
        audience: keys.get("audience", Value::text)?,
    })
}

fn body(keys: &mut Keys) -> Result<Option<Secret>> {
    let posts = keys.get("method", |value| value.choice(&[("GET", false), ("POST", true)]))?;
    let body = keys.get("body", |value| match posts {
        Some(false) => Err(value.mistake("is sent only by POST")),
        _ if value.is_section() => Ok(value.json()?.to_string()),
        _ => value
            .parsed("a table, or a string of JSON", |text| serde_json::from_str::<serde_json::Value>(text).ok())
            .map(|json| json.to_string()),
    })?;
    Ok(body.or((posts == Some(true)).then(|| "{}".into())).map(Secret::new))
}

fn parameter(name: &str, value: &Value) -> Result<Secret> {
    let name = name.to_lowercase();
    let is_credential = ["key", "token", "secret", "pass", "auth", "sig"].iter().any(|word| name.contains(word));
    if is_credential && value.literal().is_ok() { value.secret() } else { value.scalar().map(Secret::new) }
}

fn statuses(value: &Value) -> Result<Vec<u16>> {
    value.list(|status| Ok(status.within(100, 599)? as u16))
}

fn pointer(value: &Value) -> Result<String> {
    value.parsed("a JSON pointer such as \"/data\"", |text| {
        (text.is_empty() || text.starts_with('/')).then(|| text.into())
    })
}

fn paging(keys: &mut Keys) -> Result<Paging> {
    let styles = ["page", "offset", "cursor", "link"].map(|style| (style, style));
    let style = keys.required("style", |value| value.choice(&styles))?;
    if style == "link" {
        return Ok(Paging::Link { next: keys.get("next", pointer)? });
    }
    let param = keys.required("param", Value::text)?;
    Ok(match style {
        "page" => Paging::Page {
            param,
            first: keys.get("first", Value::natural)?.unwrap_or(1),
            total_pages: keys.get("total_pages", pointer)?,
        },
        "offset" => Paging::Offset {
            param,
            limit_param: keys.get("limit_param", Value::text)?,
            limit: keys.get("limit", Value::count)?.map(|limit| limit as u64),
            total_rows: keys.get("total_rows", pointer)?,
        },
        _ if keys.has("next_from_row") => {
            let field = keys.required("next_from_row", Value::text)?;
            let field = if field.starts_with('/') { field } else { format!("/{field}") };
            Paging::Cursor { param, next: Cursor::LastRow { field, more: keys.get("more", pointer)? } }
        }
        _ => {
            let next = keys.get("next", pointer)?.ok_or_else(|| keys.lacks(&["next", "next_from_row"]))?;
            Paging::Cursor { param, next: Cursor::Body(next) }
        }
    })
}

fn lookup(column: String, keys: &mut Keys) -> Result<Lookup> {
    use Comparison::*;
    let mut bounds = vec![];
    for (key, comparison) in [("<", Less), ("<=", LessOrEqual), (">", Greater), (">=", GreaterOrEqual)] {
        bounds.extend(keys.get(key, Value::text)?.map(|param| (comparison, param)));
    }
    // With no bounds there is only equality, which goes by the column's name unless it is given another.
    let param = keys.get("param", Value::text)?.or_else(|| bounds.is_empty().then(|| column.clone()));
    Ok(Lookup {
        column,
        param,
        max_values: keys.get("max_values", Value::count)?.unwrap_or(1),
        required: keys.or_default("required", Value::flag)?,
        bounds,
        encode: keys.get("encode", encoding)?,
    })
}

fn encoding(value: &Value) -> Result<Encoding> {
    value.choice(&[("unix", Encoding::Unix), ("unix_ms", Encoding::UnixMs)])
}

fn column((name, value): (String, Value)) -> Result<RestColumn> {
    if !value.is_section() {
        return Ok(RestColumn { name, data_type: column_type(&value)?, path: None, from: None });
    }
    value.section(|keys| {
        let data_type = keys.required("type", column_type)?;
        let from = keys.get("from", |from| match data_type {
            DataType::Timestamp(..) => encoding(from),
            _ => Err(from.mistake("needs the type timestamp or timestamptz")),
        })?;
        Ok(RestColumn { name, data_type, path: keys.get("path", pointer)?, from })
    })
}
