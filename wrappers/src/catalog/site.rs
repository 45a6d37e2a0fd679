//! The keys that every kind of source has: where it and its mirrors are, and how they may be used.

use reqwest::header::{HeaderName, HeaderValue};

use super::keys::{Keys, Result, Value};
use super::{Hints, Replica};
use crate::Secret;

#[derive(Clone)]
pub(super) struct Site<T> {
    pub copies: Vec<Replica<T>>,
    pub concurrency: Option<usize>,
    pub identical: bool,
    pub share_keys: bool,
    pub hints: Hints,
}

impl<T> Site<T> {
    /// `place` reads the `url` of one copy.
    pub fn read(name: &str, keys: &mut Keys, with_headers: bool, place: fn(&Value) -> Result<T>) -> Result<Self> {
        let replica = |name: String, keys: &mut Keys| {
            let headers = if with_headers { keys.or_default("headers", |all| all.map(header))? } else { vec![] };
            Ok(Replica { name, at: keys.required("url", place)?, headers })
        };
        let mut copies = vec![replica(name.into(), keys)?];
        for mirror in keys.value("mirrors").iter().flat_map(Value::items) {
            let unnamed = format!("{name}#{}", copies.len() + 1);
            copies.push(if mirror.is_section() {
                mirror.section(|keys| replica(keys.get("name", Value::text)?.unwrap_or(unnamed), keys))?
            } else {
                Replica { name: unnamed, at: place(&mirror)?, headers: vec![] }
            });
        }
        Ok(Self {
            copies,
            concurrency: keys.get("concurrency", concurrency)?,
            identical: keys.or_default("identical", Value::flag)?,
            share_keys: keys.get("share_keys", Value::flag)?.unwrap_or(true),
            hints: Hints {
                latency: keys.get("latency", Value::duration)?,
                bandwidth: keys.get("bandwidth", bandwidth)?,
            },
        })
    }
}

impl<T> Replica<T> {
    pub(super) fn with<U>(&self, at: U) -> Replica<U> {
        Replica { name: self.name.clone(), at, headers: self.headers.clone() }
    }
}

pub(super) fn concurrency(value: &Value) -> Result<usize> {
    value.within(1, 4096)
}

fn header(name: &str, value: &Value) -> Result<Secret> {
    let secret = value.secret()?;
    HeaderName::try_from(name).map_err(|_| value.mistake("is not a name that an HTTP header can have"))?;
    HeaderValue::try_from(secret.expose()).map_err(|_| value.mistake("holds a line break or a control character"))?;
    Ok(secret)
}

fn bandwidth(value: &Value) -> Result<f64> {
    value.parsed("bytes a second, such as \"10MB/s\"", |text| {
        let size: bytesize::ByteSize = text.strip_suffix("/s").unwrap_or(text).parse().ok()?;
        (size.as_u64() > 0).then_some(size.as_u64() as f64)
    })
}
