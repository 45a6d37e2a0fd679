//! Buckets of S3 and of compatible stores. An object is read as an HTTP file, through a signed URL.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::path::Path;
use object_store::signer::Signer;
use object_store::{ObjectStore, RetryConfig};
use reqwest::{Method, Response, StatusCode};
use tukwila_monitor::{Attempt, Fault};
use url::Url;

use crate::catalog::S3Spec;
use crate::{Secret, http};

pub struct Bucket {
    pub name: String,
    pub store: Arc<AmazonS3>,
    anonymous: bool,
}

/// A URL is signed anew for each request, so this need only cover a wait for a turn and the skew of two clocks.
const SIGNED_FOR: Duration = Duration::from_secs(3600);

impl Bucket {
    pub fn new(name: &str, spec: &S3Spec) -> Result<Self, Fault> {
        let variable =
            |names: &[&str]| names.iter().find_map(|name| std::env::var(name).ok().filter(|v| !v.is_empty()));
        let secret = |secret: &Option<Secret>| secret.as_ref().map(|secret| secret.expose().to_owned());
        let [key, password, token] = match spec.access_key_id {
            Some(_) => [&spec.access_key_id, &spec.secret_access_key, &spec.session_token].map(secret),
            None => ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"].map(|name| variable(&[name])),
        };
        let anonymous = spec.anonymous || key.is_none() && !spec.instance_credentials;
        let mut builder = match (key, password) {
            // With no key at all the builder would ask the instance's metadata service. This one is never sent.
            _ if anonymous => AmazonS3Builder::new().with_access_key_id("-").with_secret_access_key("-"),
            (Some(key), Some(password)) => {
                let builder = AmazonS3Builder::new().with_access_key_id(key).with_secret_access_key(password);
                token.into_iter().fold(builder, AmazonS3Builder::with_token)
            }
            (Some(_), None) => return Err(Fault::permanent("an S3 access key is set, but not its secret key")),
            (None, _) => AmazonS3Builder::from_env(),
        };
        if let Some(region) = spec.region.clone().or_else(|| variable(&["AWS_REGION", "AWS_DEFAULT_REGION"])) {
            builder = builder.with_region(region);
        }
        let endpoint = spec.endpoint.as_ref().map(|url| url.expose().to_string());
        if let Some(endpoint) = endpoint.or_else(|| variable(&["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"])) {
            Url::parse(&endpoint).map_err(|error| Fault::permanent(format!("the S3 endpoint is no URL: {error}")))?;
            builder = builder.with_allow_http(endpoint.starts_with("http://")).with_endpoint(endpoint);
        }
        // Reads are tried again by the rules. These tries are for writes.
        let retry = RetryConfig { max_retries: 2, ..RetryConfig::default() };
        let store = builder.with_bucket_name(name).with_skip_signature(anonymous).with_retry(retry).build();
        Ok(Self { name: name.to_owned(), store: Arc::new(store.map_err(Fault::permanent)?), anonymous })
    }

    pub async fn url(&self, key: &str) -> Result<Url, Fault> {
        let mut url = self.store.signed_url(Method::GET, &path(key)?, SIGNED_FOR).await.map_err(|e| self.fault(&e))?;
        if self.anonymous {
            url.set_query(None);
        }
        Ok(url)
    }

    /// The keys below a folder.
    pub async fn list(&self, folder: &str, attempt: &Attempt) -> Result<Vec<String>, Fault> {
        attempt.request(&format!("LIST s3://{}/{folder}", self.name));
        let objects = self.store.list(Some(&path(folder)?)).inspect_ok(|_| attempt.received(0));
        // Consoles and Hadoop mark a folder with an empty object, which is listed without its final slash.
        let files =
            objects.try_filter(|object| std::future::ready(object.size > 0 || object.location.extension().is_some()));
        files.map_ok(|object| object.location.into()).try_collect().await.map_err(|error| self.fault(&error))
    }

    /// What the user can do about a refusal.
    pub fn advice(&self, response: &Response) -> String {
        match (response.status(), http::text(response, "x-amz-bucket-region")) {
            (StatusCode::MOVED_PERMANENTLY | StatusCode::BAD_REQUEST, Some(region)) => {
                format!(": set AWS_REGION or s3.region to {region:?}")
            }
            (StatusCode::FORBIDDEN, _) if self.anonymous => {
                ": the request was not signed; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY".to_owned()
            }
            _ => String::new(),
        }
    }

    /// The store's errors quote the reply, which may echo a token. Only its status and its code are kept.
    pub fn fault(&self, error: &(dyn std::error::Error + 'static)) -> Fault {
        let text = error.to_string();
        let between = |start: &str, end: &str| Some(text.split_once(start)?.1.split_once(end)?.0);
        let Some(status) = between("status code: ", ":") else {
            let root = std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error);
            return Fault::transient(format!("s3://{}: {root}", self.name));
        };
        let code = between("<Code>", "</Code>").map(|code| format!(" ({})", code.escape_debug())).unwrap_or_default();
        let cause = format!("s3://{}: HTTP {status}{code}", self.name);
        if status.starts_with('5') || status.starts_with("429") {
            Fault::transient(cause)
        } else {
            Fault::permanent(cause)
        }
    }
}

pub fn path(key: &str) -> Result<Path, Fault> {
    Path::parse(key).map_err(Fault::permanent)
}

impl fmt::Debug for Bucket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "s3://{}", self.name)
    }
}
