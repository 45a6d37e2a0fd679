//! Sends one query's requests to an API, within its limits and with its credentials.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use futures::TryStreamExt;
use itertools::Itertools;
use parking_lot::Mutex;
use reqwest::header::{self, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Response, StatusCode};
use tukwila_monitor::{Attempt, Collector, Fault};
use url::Url;

use super::request::Request;
use super::{Resource, Service};
use crate::{Error, Result, SecretUrl, http};

#[derive(Debug)]
pub struct Client {
    pub service: Arc<Service>,
    pub collector: Collector,
    sent: AtomicUsize,
    /// The copy that answered first. Pages of two copies that may differ are never mixed.
    chosen: OnceLock<usize>,
    /// The quickest so far.
    pub round_trip: Mutex<Option<Duration>>,
}

pub struct Reply {
    /// The request, for messages.
    pub place: String,
    pub url: SecretUrl,
    /// `None` for a status that the catalog lists as `missing`.
    pub body: Option<Vec<u8>>,
    /// The `Link` headers.
    pub links: String,
}

/// A reply is held in memory while it is decoded.
const MAX_REPLY_BYTES: usize = 256 << 20;

impl Client {
    pub fn new(service: Arc<Service>, collector: Collector) -> Self {
        if service.spec.identical {
            (0..service.spec.copies.len()).for_each(|copy| collector.proved_equal(copy));
        }
        Self { service, collector, sent: 0.into(), chosen: OnceLock::new(), round_trip: Mutex::default() }
    }

    /// Fails if the query cannot afford this many more requests.
    pub fn afford(&self, requests: usize) -> Result<()> {
        self.within_budget(self.sent.load(Relaxed) + requests)
    }

    fn within_budget(&self, requests: usize) -> Result<()> {
        let Some(most) = self.service.spec.max_requests.filter(|most| requests > *most) else { return Ok(()) };
        let cause = format!("the query needs more than {most} requests; narrow it, or raise `max_requests`");
        Err(Error::Data { place: self.service.spec.name.clone(), cause })
    }

    pub async fn fetch(&self, resource: &Resource, request: &Request) -> Result<Reply> {
        // The budget is the query's own affair, and no fault of a copy.
        let unit = |attempt| async move {
            match self.within_budget(self.sent.fetch_add(1, Relaxed) + 1) {
                Ok(()) => self.attempt(resource, request, attempt).await.map(Ok),
                Err(spent) => Ok(Err(spent)),
            }
        };
        let has_equals = self.service.spec.identical && self.service.spec.copies.len() > 1;
        if has_equals { self.collector.run(unit).await? } else { self.collector.run_alone(unit).await? }
    }

    fn note_round_trip(&self, took: Duration) {
        let mut quickest = self.round_trip.lock();
        *quickest = Some(quickest.map_or(took, |quickest| quickest.min(took)));
    }

    async fn attempt(&self, resource: &Resource, request: &Request, attempt: Attempt) -> Result<Reply, Fault> {
        let (spec, endpoint, copy) = (&self.service.spec, &resource.endpoint, attempt.copy());
        let admit = |chosen: Option<&usize>| match chosen {
            Some(chosen) if *chosen != copy && !spec.identical => {
                Err(Fault::permanent("pages have come from another copy, and the catalog does not say `identical`"))
            }
            _ => Ok(()),
        };
        admit(self.chosen.get())?;
        let _table_turn = attempt.excused(resource.turns.acquire()).await;
        let _host_turn = http::Host::of(spec.copies[copy].at.expose(), spec.concurrency).turn(&attempt).await;

        let (url, shown) = request.url(endpoint, copy);
        let place = format!("{} {shown}", endpoint.method());
        let named = |fault: Fault| Fault { cause: format!("{fault} ({place})"), ..fault };
        let response = self.send(resource, request, url, &place, &attempt).await.map_err(named)?;
        let missing = endpoint.missing.contains(&response.status().as_u16());
        // The service is still working out the answer, and the body is not it.
        if !missing && response.status() == StatusCode::ACCEPTED {
            return Err(named(Fault::throttled("HTTP 202 Accepted", Duration::from_secs(1))));
        }
        if !missing && !response.status().is_success() {
            return Err(named(http::refusal(&response)));
        }
        let url = response.url().clone().into();
        let links = response
            .headers()
            .get_all(header::LINK)
            .iter()
            .map(|link| String::from_utf8_lossy(link.as_bytes()))
            .join(",");
        // Also that of a `missing` status, so that the connection can be used again.
        let body = read_body(response, &attempt).await.map_err(named)?;
        admit(Some(self.chosen.get_or_init(|| copy)))?;
        Ok(Reply { place, url, body: (!missing).then_some(body), links })
    }

    async fn send(
        &self,
        resource: &Resource,
        request: &Request,
        mut url: Url,
        place: &str,
        attempt: &Attempt,
    ) -> Result<Response, Fault> {
        let copy = attempt.copy();
        let home = resource.endpoint.urls[copy].expose();
        let at_home = url.origin() == home.origin();
        let body = request.body(&resource.endpoint);
        let mut headers = HeaderMap::new();
        headers.insert(header::ACCEPT, HeaderValue::from_static("application/json"));
        headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static(http::ENCODINGS));
        headers.extend(body.as_ref().map(|_| (header::CONTENT_TYPE, HeaderValue::from_static("application/json"))));
        if at_home {
            _ = url.set_username(home.username()).and(url.set_password(home.password()));
            for (name, value) in &self.service.spec.copies[copy].headers {
                let mut value = HeaderValue::try_from(value.expose()).map_err(Fault::permanent)?;
                value.set_sensitive(true);
                headers.insert(HeaderName::try_from(name).map_err(Fault::permanent)?, value);
            }
        } else if body.is_some() || (url.scheme() != "https" && url.scheme() != home.scheme()) {
            return Err(Fault::permanent("refused to follow a link to another origin with a body, or without TLS"));
        }

        let tokens = self.service.tokens.as_ref().filter(|_| at_home && copy == 0);
        let quota = &self.service.quotas[copy];
        let mut rejected = None;
        loop {
            attempt.excused(quota.admit()).await;
            if let Some(tokens) = tokens {
                headers.insert(header::AUTHORIZATION, tokens.header(rejected.as_ref(), attempt).await?);
            }
            attempt.request(place);
            let asked = Instant::now();
            let response =
                http::send(resource.endpoint.method(), url.clone(), headers.clone(), body.clone().map(Into::into))
                    .await?;
            self.note_round_trip(asked.elapsed());
            quota.observe(&response)?;
            // A token may be revoked before its time, so one new one is tried.
            if response.status() != StatusCode::UNAUTHORIZED || tokens.is_none() || rejected.is_some() {
                return Ok(response);
            }
            rejected = headers.remove(header::AUTHORIZATION);
        }
    }
}

pub async fn read_body(response: Response, attempt: &Attempt) -> Result<Vec<u8>, Fault> {
    let (mut pieces, mut body) = (http::body(response, attempt)?, vec![]);
    while let Some(piece) = pieces.try_next().await? {
        body.extend_from_slice(&piece);
        if body.len() > MAX_REPLY_BYTES {
            return Err(Fault::permanent(format!("the reply is over {} MiB", MAX_REPLY_BYTES >> 20)));
        }
    }
    Ok(body)
}
