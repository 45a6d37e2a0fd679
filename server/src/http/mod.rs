//! The HTTP door: the API that `openapi.json` describes, and the console.

mod console;
mod format;
mod origin;
mod parameters;
mod problem;
mod queries;
mod query;
mod rules;

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, FromRequest, FromRequestParts, Request, State};
use axum::http::header::{self, HeaderName};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use bytesize::ByteSize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::time::timeout;

use self::problem::{Problem, Result};
use crate::core::{Client, Door, Error, ErrorKind, FIRST_USER, Listener, Server};
use crate::web::{self, Logins, Peer};

struct Site {
    server: Server,
    logins: Logins,
}

/// On every reply. The timeline places its bars with `style` attributes.
const HEADERS: [(HeaderName, &str); 4] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self'; connect-src 'self'; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "same-origin"),
    (header::CACHE_CONTROL, "no-store"),
];

pub async fn serve(server: Server, listener: Listener) {
    let site = Arc::new(Site { server: server.clone(), logins: Logins::new(server.clone(), Door::Http) });
    let is_private = listener.address().ip().is_loopback();
    let routes = Router::new()
        .route("/v1/query", post(query::run))
        .route("/v1/queries", get(queries::list))
        .route("/v1/queries/{id}", get(queries::show).delete(queries::cancel))
        .route("/v1/queries/{id}/timeline", get(queries::timeline))
        .route("/v1/sources", get(sources))
        .route("/v1/rules", get(rules::in_force))
        .route("/v1/rules/review", post(rules::review))
        .route("/v1/login", get(identity).post(log_in).delete(log_out))
        .route("/metrics", get(metrics))
        .route("/healthz", get(health))
        .merge(console::routes())
        .fallback(async || Problem::new(ErrorKind::NotFound, "there is no such path; /openapi.json lists them"))
        .layer(DefaultBodyLimit::max(server.limits().request_bytes))
        .layer(middleware::from_fn_with_state(is_private, guard))
        .with_state(site);
    web::serve(server, listener, Door::Http, routes).await
}

async fn guard(
    State(is_private): State<bool>,
    Extension(peer): Extension<Arc<Peer>>,
    request: Request,
    next: Next,
) -> Response {
    let mut response = match &peer.refusal {
        Some(refusal) => ([(header::CONNECTION, "close")], Problem::from(refusal.clone())).into_response(),
        None if origin::is_foreign(&request, is_private) => {
            Problem::new(ErrorKind::Forbidden, "pages of other origins may not use this server").into_response()
        }
        None => next.run(request).await,
    };
    response.headers_mut().extend(HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

/// A handler that takes a client needs credentials. What it sets lasts for the one request.
impl FromRequestParts<Arc<Site>> for Client {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, site: &Arc<Site>) -> Result<Self> {
        let peer = parts.extensions.get::<Arc<Peer>>().expect("every request has a peer");
        Ok(site.logins.client(&parts.headers, peer).await?.fork()?)
    }
}

/// A request's body: JSON whatever its `Content-Type` says, so that `curl -d` works.
struct Posted<T>(T);

impl<T: DeserializeOwned> FromRequest<Arc<Site>> for Posted<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, site: &Arc<Site>) -> Result<Self> {
        let limits = site.server.limits();
        let body = timeout(limits.login, Bytes::from_request(request, site)).await.map_err(|_| {
            Problem::new(ErrorKind::TimedOut, "the request's body did not arrive in time")
                .status(StatusCode::REQUEST_TIMEOUT)
        })?;
        let body = body.map_err(|rejection| match rejection.status() {
            StatusCode::PAYLOAD_TOO_LARGE => Error::new(
                ErrorKind::TooLarge,
                format!("the request is over {}", ByteSize(limits.request_bytes as u64)),
            ),
            _ => Error::new(ErrorKind::Invalid, rejection.body_text()),
        })?;
        let parsed = serde_json::from_slice(body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body));
        parsed.map(Self).map_err(|why| Problem::new(ErrorKind::Invalid, format!("bad JSON in the request: {why}")))
    }
}

async fn identity(client: Client) -> Json<Value> {
    Json(json!({ "user": client.user(), "may_try_rules": client.user() == FIRST_USER }))
}

async fn log_in(State(site): State<Arc<Site>>, client: Client) -> Json<Value> {
    Json(json!({ "token": site.logins.open(client) }))
}

async fn log_out(State(site): State<Arc<Site>>, _: Client, headers: HeaderMap) -> StatusCode {
    site.logins.close(&headers);
    StatusCode::NO_CONTENT
}

async fn sources(client: Client) -> Result<Json<Vec<Value>>> {
    let sources = client.session()?.sources().await.into_iter().map(|source| {
        let mut shown = json!({ "name": source.name, "kind": source.kind, "location": source.location });
        match source.latency {
            Ok(latency) => shown["latency_ms"] = (latency.as_secs_f64() * 1e3).into(),
            Err(error) => shown["error"] = error.into(),
        }
        shown
    });
    Ok(Json(sources.collect()))
}

async fn metrics(State(site): State<Arc<Site>>, _: Client) -> impl IntoResponse {
    ([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], site.server.metrics())
}

async fn health(State(site): State<Arc<Site>>) -> (StatusCode, &'static str) {
    if site.server.is_draining() { (StatusCode::SERVICE_UNAVAILABLE, "draining\n") } else { (StatusCode::OK, "ok\n") }
}
