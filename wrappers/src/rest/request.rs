//! What is sent for one page. A value stays a value: it is escaped for the path, the query string or the JSON body.

use itertools::Itertools;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde_json::Value;
use url::Url;

use crate::SecretUrl;
use crate::catalog::Endpoint;

/// What a request adds to its endpoint's defaults.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Request {
    /// For each `{name}` in the path.
    pub path: Vec<(String, Value)>,
    /// A name that starts with a slash is a JSON pointer into the body.
    pub params: Vec<(String, Value)>,
    /// The whole URL, where the service has given it.
    pub link: Option<SecretUrl>,
}

/// All but the unreserved characters of RFC 3986.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

impl Request {
    pub fn with(&self, param: &str, value: Value) -> Self {
        let mut request = self.clone();
        request.params.push((param.to_owned(), value));
        request
    }

    /// The URL on one copy, and the same with its secrets hidden.
    pub fn url(&self, endpoint: &Endpoint, copy: usize) -> (Url, String) {
        if let Some(link) = &self.link {
            return (link.expose().clone(), link.to_string());
        }
        let mut url = endpoint.urls[copy].expose().clone();
        let fill = |path: String, (name, value): &(String, Value)| {
            let placeholder =
                placeholders(&path).find(|(_, found)| found == name).map(|(written, _)| written.to_owned());
            placeholder.map_or(path.clone(), |written| path.replace(&written, &escaped(value)))
        };
        url.set_path(&self.path.iter().fold(url.path().to_owned(), fill));

        let in_path: Vec<String> = path_columns(endpoint).collect();
        let is_default = |name: &str| self.params.iter().all(|(param, _)| param != name) && !name.starts_with('/');
        let written = url.query().unwrap_or_default().split('&').filter(|pair| {
            url::form_urlencoded::parse(pair.as_bytes()).next().is_some_and(|(name, _)| is_default(&name))
        });
        let defaults = endpoint.params.iter().filter(|(name, _)| is_default(name) && !in_path.contains(name));
        let defaults = defaults.map(|(name, value)| pair(name, &value.expose().into()));
        let secret = written.map(String::from).chain(defaults).join("&");
        let open = self
            .params
            .iter()
            .filter(|(name, _)| !name.starts_with('/'))
            .map(|(name, value)| pair(name, value))
            .join("&");

        url.set_query(Some(&*secret).filter(|query| !query.is_empty()));
        let mut shown = SecretUrl::from(url.clone()).to_string();
        if !open.is_empty() {
            shown = format!("{shown}{}{open}", if secret.is_empty() { '?' } else { '&' });
            url.set_query(Some(format!("{secret}&{open}").trim_start_matches('&')));
        }
        (url, shown)
    }

    /// The body of a POST.
    pub fn body(&self, endpoint: &Endpoint) -> Option<String> {
        let mut body: Value = serde_json::from_str(endpoint.body.as_ref()?.expose()).ok()?;
        let defaults = endpoint.params.iter().map(|(name, value)| (name, value.expose().into()));
        for (pointer, value) in defaults.chain(self.params.iter().map(|(name, value)| (name, value.clone()))) {
            if let Some(keys) = pointer.strip_prefix('/') {
                *keys.split('/').fold(&mut body, member) = value;
            }
        }
        Some(body.to_string())
    }
}

/// The names of the `{name}`s in an endpoint's path.
pub fn path_columns(endpoint: &Endpoint) -> impl Iterator<Item = String> {
    placeholders(endpoint.urls[0].expose().path()).map(|(_, name)| name).unique()
}

/// Each as it is written, and its name. The braces of a value are escaped in lower case, so they make none.
fn placeholders(path: &str) -> impl Iterator<Item = (&str, String)> {
    path.match_indices("%7B").filter_map(|(start, _)| {
        let (name, _) = path[start + 3..].split_once("%7D")?;
        Some((&path[start..start + name.len() + 6], percent_decode_str(name).decode_utf8_lossy().into_owned()))
    })
}

/// The place of `key` in `value`, which is made if there is none.
fn member<'a>(value: &'a mut Value, key: &str) -> &'a mut Value {
    match key.parse::<usize>().ok().filter(|index| value.as_array().is_some_and(|items| *index < items.len())) {
        Some(index) => &mut value[index],
        None => {
            if !value.is_object() {
                *value = Value::Null;
            }
            &mut value[key.replace("~1", "/").replace("~0", "~")]
        }
    }
}

fn pair(name: &str, value: &Value) -> String {
    format!("{}={}", utf8_percent_encode(name, RESERVED), escaped(value))
}

fn escaped(value: &Value) -> String {
    match value {
        Value::Array(items) => items.iter().map(escaped).join(","),
        Value::String(text) => utf8_percent_encode(text, RESERVED).to_string().replace("%7B", "%7b"),
        other => escaped(&other.to_string().into()),
    }
}
