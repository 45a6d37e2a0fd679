//! REST APIs, against local servers.

mod limits;
mod lookups;
mod paging;
mod services;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use axum::extract::Query;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::harness::Project;
use crate::harness::http::Server;

/// Answers each call with a function, and remembers it.
struct Api {
    server: Server,
    calls: Arc<Mutex<Vec<Call>>>,
}

#[derive(Debug, Clone)]
struct Call {
    /// How many came before it.
    number: usize,
    at: Instant,
    uri: Uri,
    query: HashMap<String, String>,
    headers: HeaderMap,
    body: String,
}

impl Api {
    fn start(answer: impl Fn(&Call) -> Response + Clone + Send + Sync + 'static) -> Self {
        let calls = Arc::<Mutex<Vec<Call>>>::default();
        let log = Arc::clone(&calls);
        let handler = async move |uri: Uri, Query(query), headers: HeaderMap, body: String| {
            let mut log = log.lock();
            let call = Call { number: log.len(), at: Instant::now(), uri, query, headers, body };
            log.push(call.clone());
            answer(&call)
        };
        Self { server: Server::start(Router::new().fallback(handler)), calls }
    }

    /// A catalog with the table `t` at `path`, and `rest` as its next lines.
    fn table(&self, path: &str, rest: &str) -> Project {
        Project::with_catalog(&format!("[tables.t]\nurl = '{}'\n{rest}", self.server.url(path)))
    }

    /// The calls since this was last asked.
    fn take(&self) -> Vec<Call> {
        std::mem::take(&mut self.calls.lock())
    }

    /// Their paths and query strings, sorted.
    fn take_uris(&self) -> Vec<String> {
        let mut uris: Vec<_> = self.take().iter().map(|call| call.uri.to_string()).collect();
        uris.sort();
        uris
    }
}

impl Call {
    fn number(&self, param: &str) -> Option<usize> {
        self.query.get(param).map(|value| value.parse().unwrap())
    }

    fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }
}

fn ok(body: Value) -> Response {
    Json(body).into_response()
}

fn status(code: u16) -> Response {
    StatusCode::from_u16(code).unwrap().into_response()
}

fn with(mut response: Response, name: &'static str, value: impl ToString) -> Response {
    response.headers_mut().insert(name, value.to_string().parse().unwrap());
    response
}

fn ids(ids: impl IntoIterator<Item = usize>) -> Value {
    ids.into_iter().map(|id| json!({"id": id})).collect()
}

const PAGED: &str = "rest = { rows = '/data', paging = { style = 'page', param = 'page', total_pages = '/pages' } }";

/// Ids 1 to 100, ten a page, or those of them in the parameter `id`.
fn hundred(call: &Call) -> Response {
    let wanted = |id: &usize| call.query.get("id").is_none_or(|ids| ids.split(',').any(|one| one == id.to_string()));
    let all: Vec<usize> = (1..=100).filter(wanted).collect();
    let page = all.iter().copied().skip(10 * (call.number("page").unwrap() - 1)).take(10);
    ok(json!({"pages": all.len().div_ceil(10), "data": ids(page)}))
}
