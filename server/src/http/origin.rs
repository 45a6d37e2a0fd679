//! Tells the requests that a page of another origin makes a browser send.

use std::net::IpAddr;

use axum::http::header::{HOST, ORIGIN};
use axum::http::{Request, Uri};

/// `is_private`: the server listens on loopback.
pub fn is_foreign<B>(request: &Request<B>, is_private: bool) -> bool {
    let header = |name: &str| request.headers().get(name).map(|value| value.to_str().unwrap_or_default());
    // A link may lead to the console from anywhere.
    let is_elsewhere = matches!(header("sec-fetch-site"), Some("cross-site" | "same-site")) && request.uri() != "/";
    let is_own = |origin: &str| {
        let origin = origin.parse::<Uri>().ok()?;
        let (authority, is_secure) = (origin.authority()?, origin.scheme_str()? == "https");
        // Anyone can point a name of their own at loopback, though not with a certificate that the browser accepts.
        Some(authority == header(HOST.as_str())? && (is_secure || !is_private || is_loopback(authority.host())))
    };
    is_elsewhere || header(ORIGIN.as_str()).is_some_and(|origin| is_own(origin) != Some(true))
}

fn is_loopback(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host == "localhost" || host.ends_with(".localhost") || address.is_ok_and(|address| address.is_loopback())
}
