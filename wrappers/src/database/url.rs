//! The parts of a database's URL.

use std::collections::HashMap;

use percent_encoding::percent_decode_str;
use url::Url;

/// `host`, `port`, `dbname`, `user`, `password` and the query string, decoded. A `+` stays a `+`.
pub struct Parameters<'a>(HashMap<&'a str, String>);

impl<'a> Parameters<'a> {
    /// The error does not quote a parameter that is not `known`, which may be a piece of a password.
    pub fn new(url: &'a Url, known: &[&str]) -> Result<Self, String> {
        let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let mut given = HashMap::from([
            ("host", decode(url.host_str().unwrap_or_default().trim_matches(['[', ']']))),
            ("port", url.port().map(|port| port.to_string()).unwrap_or_default()),
            ("dbname", decode(url.path().trim_start_matches('/'))),
            ("user", decode(url.username())),
            ("password", decode(url.password().unwrap_or_default())),
        ]);
        for pair in url.query().unwrap_or_default().split('&').filter(|pair| !pair.is_empty()) {
            let pair = pair.split_once('=').filter(|(name, _)| known.contains(name));
            let (name, value) =
                pair.ok_or_else(|| format!("the URL has a parameter that is none of {}", known.join(", ")))?;
            given.insert(name, decode(value));
        }
        Ok(Self(given))
    }

    /// `None` also if it is empty.
    pub fn get(&self, name: &str) -> Option<String> {
        self.0.get(name).filter(|value| !value.is_empty()).cloned()
    }
}
