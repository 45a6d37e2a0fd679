//! Takes the connections of one door.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};

use super::{Door, Error, ErrorKind, Server, SetupError};

/// How many connections beyond the limit are told so at once. Any more are just closed.
pub(super) const REFUSALS: usize = 64;

/// Finds within about two minutes that a client's machine has gone, which ends its query.
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(30)).with_interval(Duration::from_secs(10));

/// After `accept` has failed, as for want of descriptors.
const PAUSE: Duration = Duration::from_millis(100);

pub struct Listener {
    server: Server,
    door: Door,
    socket: TcpListener,
    address: SocketAddr,
}

pub struct Incoming {
    pub stream: TcpStream,
    pub peer: SocketAddr,
    /// If there are too many connections: what to tell the client, before it is cut off.
    pub refusal: Option<Error>,
}

impl Server {
    pub async fn listen(&self, door: Door, address: SocketAddr) -> Result<Listener, SetupError> {
        if !(address.ip().to_canonical().is_loopback() || self.has_tls() || self.0.config.allow_plaintext) {
            return Err(SetupError::Other(format!(
                "other machines can reach {address}, so it needs TLS: give --tls-cert and --tls-key, or --allow-plaintext"
            )));
        }
        let unbound = |why| SetupError::Other(format!("cannot listen on {address} (--{}): {why}", door.name()));
        let socket = TcpListener::bind(address).await.map_err(unbound)?;
        Ok(Listener { server: self.clone(), door, address: socket.local_addr().map_err(unbound)?, socket })
    }
}

impl Listener {
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Runs `handle` for each connection in a task of its own, which a drain waits for. Ends when the drain begins.
    pub async fn serve<F: Future<Output = ()> + Send + 'static>(self, handle: impl Fn(Incoming) -> F) {
        let Self { server, door, socket, .. } = self;
        while let Some(accepted) = server.unless_draining(socket.accept()).await {
            let (stream, peer) = match accepted {
                Ok(accepted) => accepted,
                Err(error) => {
                    tracing::error!(door = door.name(), %error, "cannot accept a connection");
                    sleep(PAUSE).await;
                    continue;
                }
            };
            stream.set_nodelay(true).and_then(|()| SockRef::from(&stream).set_tcp_keepalive(&KEEPALIVE)).ok();
            if let Ok(slot) = Arc::clone(&server.0.connections).try_acquire_owned() {
                let (counted, work) =
                    (server.0.metrics.connection(door), handle(Incoming { stream, peer, refusal: None }));
                server.0.tasks.spawn(async move {
                    work.await;
                    drop((slot, counted));
                });
                continue;
            }
            server.0.metrics.refused(door, "connections");
            if let Ok(slot) = Arc::clone(&server.0.refusals).try_acquire_owned() {
                let message = format!("too many connections: the limit is {}", server.limits().connections);
                tracing::warn!(door = door.name(), %peer, "{message}");
                let work = handle(Incoming { stream, peer, refusal: Some(Error::new(ErrorKind::Busy, message)) });
                let work = timeout(server.limits().login, work);
                server.0.tasks.spawn(async move { drop((work.await, slot)) });
            }
        }
    }
}
