//! A worker's door.

use std::sync::Arc;
use std::time::Duration;

use datafusion::execution::SessionStateBuilder;
use datafusion_distributed::{Worker, WorkerQueryContext};
use futures::{Stream, StreamExt, stream};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::Server;
use tukwila_engine::session::Session;

use crate::Error;
use crate::access::{Access, CONNECTION_WINDOW, KEEPALIVE, STREAM_WINDOW};
use crate::errand::configured;
use crate::post::Desk;
use crate::roster::PATIENCE;

/// Handshakes that may be under way at once: one for each peer of a large cluster.
const HANDSHAKES: usize = 1024;
/// A dropped run resets a stream for each of its stages, which HTTP/2 would otherwise take for a flood.
const RESETS: usize = 4096;

/// Runs stages over the catalog and within the memory limit of `session`, for as long as it is polled.
pub async fn serve(
    session: Session,
    listener: TcpListener,
    access: Access,
    tls: Option<ServerConfig>,
) -> Result<(), Error> {
    let failed = |cause: &dyn std::fmt::Display| Error(cause.to_string());
    let address = listener.local_addr().map_err(|cause| failed(&cause))?;
    if tls.is_none() && !address.ip().is_loopback() {
        return Err(Error(format!("{address} can be reached from other machines, so it needs TLS")));
    }
    let runtime = Arc::clone(session.workbench("UTC").map_err(|cause| failed(&cause))?.1.runtime_env());
    let (desk, peers) = (Arc::new(Desk::new(session)), access.clone());
    // This state only carries rows. It has no functions, and no way to reach a file.
    let worker = Worker::from_session_builder(move |mut task: WorkerQueryContext| {
        let config = task.builder.config().take().unwrap_or_default().with_extension(Arc::clone(&desk));
        let state = SessionStateBuilder::new().with_runtime_env(Arc::clone(&runtime));
        std::future::ready(configured(config, &peers).map(|config| state.with_config(config).build()))
    });
    let gate = move |request: tonic::Request<()>| access.admit(request.metadata()).map(|()| request);
    let server = Server::builder()
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .http2_keepalive_interval(Some(KEEPALIVE))
        .http2_keepalive_timeout(Some(KEEPALIVE))
        .http2_max_pending_accept_reset_streams(Some(RESETS))
        .add_service(InterceptedService::new(worker.into_worker_server(), gate));
    let served = match tls {
        None => server.serve_with_incoming(connections(listener).map(std::io::Result::Ok)).await,
        Some(mut config) => {
            config.alpn_protocols = vec![b"h2".to_vec()];
            let acceptor = TlsAcceptor::from(Arc::new(config));
            let handshakes = connections(listener).map(move |it| timeout(PATIENCE, acceptor.accept(it)));
            let secured = handshakes.buffer_unordered(HANDSHAKES).filter_map(async |it| it.ok()?.ok());
            server.serve_with_incoming(secured.map(std::io::Result::Ok)).await
        }
    };
    served.map_err(|cause| failed(&cause))
}

fn connections(listener: TcpListener) -> impl Stream<Item = TcpStream> {
    stream::unfold(listener, async |listener| {
        loop {
            match listener.accept().await {
                Ok((connection, _)) if connection.set_nodelay(true).is_ok() => return Some((connection, listener)),
                // Most likely the process is out of descriptors, which takes a moment to pass.
                _ => sleep(Duration::from_millis(50)).await,
            }
        }
    })
}
