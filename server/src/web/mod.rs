//! What the two doors that run over HTTP have in common: connections, logins, and rows in Arrow's format.

pub mod arrow;
mod login;

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use axum::Router;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use hyper_util::service::TowerToHyperService;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tukwila_monitor::Monitor;

pub use self::login::Logins;
use crate::core::{Door, Error, Incoming, Listener, Server};

/// The connection that a request came on. Each request has one among its extensions.
pub struct Peer {
    pub address: SocketAddr,
    /// The answer to all its requests, if there are too many connections.
    pub refusal: Option<Error>,
    pub closed: CancellationToken,
    has_logged_in: AtomicBool,
}

/// What a client must be told of a result besides its rows.
#[derive(Debug, Default, PartialEq, Serialize)]
pub struct Remarks {
    /// Whether rows may be missing or wrong, or come from a fallback.
    pub partial: bool,
    /// Why the result is partial or stale, if it is.
    pub labels: Vec<String>,
    pub warnings: Vec<String>,
}

impl Remarks {
    pub fn of(monitor: &Monitor) -> Self {
        let mut labels = monitor.labels();
        let partial = !labels.is_empty();
        labels.extend(monitor.staleness().map(|staleness| staleness.to_string()));
        Self { partial, labels, warnings: monitor.warnings() }
    }

    /// Adds them to a JSON object.
    pub fn beside(&self, mut object: Value) -> Value {
        if let (Some(object), Value::Object(remarks)) = (object.as_object_mut(), json!(self)) {
            object.extend(remarks);
        }
        object
    }
}

const HEADER_BYTES: usize = 64 << 10;
const CALLS_PER_CONNECTION: u32 = 256;
/// A client that has vanished without closing its connection is noticed in twice this time.
const PING: Duration = Duration::from_secs(30);

/// Serves `routes` until the drain: over HTTP/2 for Flight, and otherwise over HTTP/1.1.
pub async fn serve(server: Server, listener: Listener, door: Door, routes: Router) {
    listener.serve(move |incoming| converse(server.clone(), incoming, door, routes.clone())).await
}

async fn converse(server: Server, Incoming { stream, peer, refusal }: Incoming, door: Door, routes: Router) {
    let patience = server.limits().login;
    let mut builder = Builder::new(TokioExecutor::new());
    builder.http1().timer(TokioTimer::new()).header_read_timeout(patience).max_buf_size(HEADER_BYTES);
    builder.http2().timer(TokioTimer::new()).keep_alive_interval(PING).keep_alive_timeout(PING);
    builder.http2().max_concurrent_streams(CALLS_PER_CONNECTION).max_header_list_size(HEADER_BYTES as u32);
    let (builder, protocol) =
        if door == Door::Flight { (builder.http2_only(), "h2") } else { (builder.http1_only(), "http/1.1") };
    let Ok(Ok(stream)) = timeout(patience, server.secure(stream, &[protocol.as_bytes()])).await else { return };

    let peer = Arc::new(Peer { address: peer, refusal, closed: CancellationToken::new(), has_logged_in: false.into() });
    let _closing = peer.closed.clone().drop_guard();
    let (routes, own) = (TowerToHyperService::new(routes), Arc::clone(&peer));
    let service = service_fn(move |mut request: hyper::Request<hyper::body::Incoming>| {
        request.extensions_mut().insert(Arc::clone(&own));
        routes.call(request)
    });
    // A stranger must not keep one of the connections that the limit allows.
    let overstays = async || {
        sleep(patience).await;
        if peer.has_logged_in.load(Relaxed) {
            std::future::pending().await
        }
    };
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
    tokio::select! {
        _ = &mut connection => return,
        () = server.draining() => {}
        () = overstays() => {}
    }
    connection.as_mut().graceful_shutdown();
    tokio::select! {
        _ = connection => {}
        () = overstays() => {}
    }
}
