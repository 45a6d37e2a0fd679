//! Values that must not reach a message, a plan or a trace. Printing one is safe; only `expose` gives it away.

use std::fmt;

use secrecy::{ExposeSecret, SecretString};
use tukwila_monitor::redact;
use url::{Position, Url};

/// A password, token or header value. It prints as `***`.
#[derive(Clone)]
pub struct Secret(SecretString);

impl Secret {
    pub fn new(value: impl Into<String>) -> Self {
        Self(value.into().into())
    }

    pub fn expose(&self) -> &str {
        self.0.expose_secret()
    }
}

impl PartialEq for Secret {
    fn eq(&self, other: &Self) -> bool {
        self.expose() == other.expose()
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("***")
    }
}

/// A URL that may hold credentials.
///
/// It shows its scheme, host, port and path, and the names in its query string. It never shows the user (often a token
/// itself), the password, a value of the query string, the fragment, or a part of the path from the environment.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct SecretUrl(Url);

impl SecretUrl {
    /// The error does not quote `text`.
    pub fn parse(text: &str) -> Result<Self, url::ParseError> {
        Url::parse(text).map(Self)
    }

    pub fn expose(&self) -> &Url {
        &self.0
    }
}

impl From<Url> for SecretUrl {
    fn from(url: Url) -> Self {
        Self(url)
    }
}

impl fmt::Display for SecretUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (host, path) = (&self.0[Position::BeforeHost..Position::BeforePath], redact(self.0.path()));
        write!(f, "{}://{host}{path}", self.0.scheme())?;
        for (i, pair) in self.0.query().into_iter().flat_map(|query| query.split('&')).enumerate() {
            f.write_str(if i == 0 { "?" } else { "&" })?;
            match pair.split_once('=') {
                // A bare base64 token ends in `=`, and would pass for a name.
                Some((name, value)) if !value.trim_matches('=').is_empty() => write!(f, "{name}=***")?,
                _ => f.write_str("***")?,
            }
        }
        Ok(())
    }
}

impl fmt::Debug for SecretUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_shows_where_it_leads_and_nothing_else() {
        for (url, shown) in [
            ("postgres://app:canary@db1:5433/sales?password=canary", "postgres://db1:5433/sales?password=***"),
            ("https://canary@a.example/x.csv?sig=canary&canary#canary", "https://a.example/x.csv?sig=***&***"),
            ("https://a.example/x.csv?canary==", "https://a.example/x.csv?***"),
        ] {
            let url = SecretUrl::parse(url).unwrap();
            assert_eq!(format!("{url} {url:?}"), format!("{shown} {shown}"));
        }
        assert_eq!(format!("{:?}", Secret::new("canary")), "***");
    }
}
