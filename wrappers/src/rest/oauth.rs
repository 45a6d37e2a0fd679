//! The client credentials grant of OAuth 2 (RFC 6749, section 4.4).

use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::{Method, Response};
use tokio::sync::Mutex;
use tokio::time::Instant;
use tukwila_monitor::{Attempt, Fault};

use super::client::read_body;
use crate::catalog::OAuth2;
use crate::http;

/// Holds an access token for as long as it is good.
#[derive(Debug)]
pub struct Tokens {
    grant: OAuth2,
    /// The `Authorization` header, which is marked as sensitive, and when to renew it.
    held: Mutex<Option<(HeaderValue, Option<Instant>)>>,
}

/// The share of a token's life after which it is renewed.
const RENEW_AFTER: f64 = 0.9;

impl Tokens {
    pub fn new(grant: OAuth2) -> Self {
        Self { grant, held: Mutex::default() }
    }

    /// The `Authorization` header to send: a new one if the service has `rejected` the one that is held.
    pub async fn header(&self, rejected: Option<&HeaderValue>, attempt: &Attempt) -> Result<HeaderValue, Fault> {
        let mut held = attempt.excused(self.held.lock()).await;
        held.take_if(|(header, renew)| {
            Some(&*header) == rejected || renew.is_some_and(|renew| renew <= Instant::now())
        });
        if let Some((header, _)) = &*held {
            return Ok(header.clone());
        }
        let named = |fault: Fault| Fault { cause: format!("no token from {}: {fault}", self.grant.token_url), ..fault };
        Ok(held.insert(self.fetch(attempt).await.map_err(named)?).0.clone())
    }

    async fn fetch(&self, attempt: &Attempt) -> Result<(HeaderValue, Option<Instant>), Fault> {
        let asked = Instant::now();
        let mut response = self.ask(false, attempt).await?;
        // Every server ought to take Basic authentication, but some take the credentials only in the form.
        if matches!(response.status().as_u16(), 400 | 401 | 403) {
            response = self.ask(true, attempt).await?;
        }
        if !response.status().is_success() {
            return Err(http::refusal(&response));
        }
        let reply: serde_json::Value = serde_json::from_slice(&read_body(response, attempt).await?).unwrap_or_default();
        let header =
            reply["access_token"].as_str().and_then(|token| HeaderValue::try_from(format!("Bearer {token}")).ok());
        let mut header = header.ok_or_else(|| Fault::permanent("the reply has no `access_token`"))?;
        header.set_sensitive(true);
        let life =
            reply["expires_in"].as_f64().and_then(|seconds| Duration::try_from_secs_f64(seconds * RENEW_AFTER).ok());
        Ok((header, life.and_then(|life| asked.checked_add(life))))
    }

    async fn ask(&self, in_form: bool, attempt: &Attempt) -> Result<Response, Fault> {
        let OAuth2 { token_url, client_id, client_secret, scope, audience } = &self.grant;
        let mut url = token_url.expose().clone();
        let mut fields = vec![("grant_type", "client_credentials")];
        fields.extend(
            [("scope", scope), ("audience", audience)]
                .into_iter()
                .filter_map(|(name, value)| Some((name, value.as_deref()?))),
        );
        if in_form {
            fields.extend([("client_id", client_id.as_str()), ("client_secret", client_secret.expose())]);
        } else {
            // The client turns a URL's user and password into Basic authentication.
            let encoded = |text| utf8_percent_encode(text, NON_ALPHANUMERIC).to_string();
            _ = url.set_username(&encoded(client_id)).and(url.set_password(Some(&encoded(client_secret.expose()))));
        }
        let form = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
        let headers = [(CONTENT_TYPE, "application/x-www-form-urlencoded"), (ACCEPT, "application/json")];
        let headers = HeaderMap::from_iter(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
        attempt.request(&format!("POST {token_url}"));
        http::send(Method::POST, url, headers, Some(form.into())).await
    }
}
