//! A TCP proxy that makes a link slow or breaks it.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpSocket, TcpStream};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::{RUNTIME, http};

/// Bytes are counted from the server to its clients, over all connections, from when a fault is set.
pub struct Proxy {
    pub address: SocketAddr,
    link: Arc<Mutex<Link>>,
    task: AbortOnDropHandle<()>,
}

impl Proxy {
    pub fn to(server: SocketAddr) -> Self {
        let _runtime = RUNTIME.enter();
        let listener = http::listen();
        let address = listener.local_addr().unwrap();
        let link = Arc::<Mutex<Link>>::default();
        let shared = link.clone();
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(relay(client, server, shared.clone()));
            }
        });
        Self { address, link, task: AbortOnDropHandle::new(task) }
    }

    /// For an HTTP server behind the proxy.
    pub fn url(&self, path: &str) -> String {
        http::url(self.address, path)
    }

    /// Added in each direction.
    pub fn delay(&self, delay: Duration) -> &Self {
        self.link.lock().delay = delay;
        self
    }

    /// Shared by all connections.
    pub fn bandwidth(&self, bytes_per_second: usize) -> &Self {
        self.link.lock().bandwidth = Some(bytes_per_second);
        self
    }

    /// Closes all open connections, once. New ones work.
    pub fn cut_after(&self, bytes: usize) -> &Self {
        self.plan(bytes, Fault::Cut)
    }

    /// Closes all open connections, and each new one at once.
    pub fn die_after(&self, bytes: usize) -> &Self {
        self.plan(bytes, Fault::Die)
    }

    /// Keeps all connections open, new ones too, and passes nothing more.
    pub fn hang_after(&self, bytes: usize) -> &Self {
        self.plan(bytes, Fault::Hang)
    }

    /// Makes new connections work again.
    pub fn heal(&self) {
        let mut link = self.link.lock();
        (link.planned, link.broken) = (None, None);
    }

    /// From the server so far.
    pub fn bytes(&self) -> usize {
        self.link.lock().bytes
    }

    /// Accepted so far.
    pub fn connections(&self) -> usize {
        self.link.lock().connections
    }

    /// How many faults have happened.
    pub fn faults(&self) -> usize {
        self.link.lock().faults
    }

    fn plan(&self, bytes: usize, fault: Fault) -> &Self {
        let mut link = self.link.lock();
        link.planned = Some((link.bytes + bytes, fault));
        link.strike_if_due();
        self
    }
}

/// An address that refuses connections, and that no other test can take, for as long as this lives.
pub struct DeadEnd {
    pub address: SocketAddr,
    socket: TcpSocket,
}

impl DeadEnd {
    pub fn reserve() -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        Self { address: socket.local_addr().unwrap(), socket }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    Cut,
    Die,
    Hang,
}

#[derive(Default)]
struct Link {
    delay: Duration,
    bandwidth: Option<usize>,
    busy_until: Option<Instant>,
    /// Strikes when `bytes` reaches the number.
    planned: Option<(usize, Fault)>,
    broken: Option<Fault>,
    /// Cancelled to close the connections that are open now.
    cut: CancellationToken,
    bytes: usize,
    connections: usize,
    faults: usize,
}

impl Link {
    /// How many of `length` bytes from the server get through, and when the link has carried them.
    fn carry(&mut self, length: usize) -> (usize, Instant) {
        let length = self.planned.map_or(length, |(at, _)| length.min(at - self.bytes));
        self.bytes += length;
        let takes = self.bandwidth.map_or(0.0, |bandwidth| length as f64 / bandwidth as f64);
        let start = self.busy_until.map_or(Instant::now(), |busy| busy.max(Instant::now()));
        (length, *self.busy_until.insert(start + Duration::from_secs_f64(takes)))
    }

    fn strike_if_due(&mut self) {
        let Some((_, fault)) = self.planned.take_if(|(at, _)| *at <= self.bytes) else { return };
        self.faults += 1;
        self.broken = (fault != Fault::Cut).then_some(fault);
        if fault != Fault::Hang {
            std::mem::take(&mut self.cut).cancel();
        }
    }
}

async fn relay(mut client: TcpStream, server: SocketAddr, link: Arc<Mutex<Link>>) -> io::Result<()> {
    let (broken, cut) = {
        let mut link = link.lock();
        link.connections += 1;
        (link.broken, link.cut.clone())
    };
    if broken == Some(Fault::Die) {
        return Ok(());
    }
    let mut server = TcpStream::connect(server).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    let both = async {
        tokio::try_join!(pump(from_client, to_server, &link, false), pump(from_server, to_client, &link, true))
    };
    cut.run_until_cancelled(both).await.transpose().map(drop)
}

/// Reads ahead of writing, so that a delay does not also cap the bandwidth.
async fn pump(mut from: ReadHalf<'_>, mut to: WriteHalf<'_>, link: &Mutex<Link>, from_server: bool) -> io::Result<()> {
    let (sender, mut in_flight) = mpsc::channel(64);
    let read = async move {
        loop {
            let mut chunk = Vec::with_capacity(8192);
            let length = from.read_buf(&mut chunk).await?;
            let due = Instant::now() + link.lock().delay;
            if sender.send((due, chunk)).await.is_err() || length == 0 {
                return Ok(());
            }
        }
    };
    let write = async {
        while let Some((due, chunk)) = in_flight.recv().await {
            wait_for(due).await;
            if link.lock().broken == Some(Fault::Hang) {
                return std::future::pending().await;
            }
            let (length, carried) = if from_server { link.lock().carry(chunk.len()) } else { (chunk.len(), due) };
            wait_for(carried).await;
            to.write_all(&chunk[..length]).await?;
            if from_server {
                link.lock().strike_if_due();
            }
            if length < chunk.len() {
                return std::future::pending().await;
            }
        }
        to.shutdown().await
    };
    tokio::try_join!(read, write).map(drop)
}

/// Tokio's timers round up to a millisecond, which would slow a link that is meant to be fast.
async fn wait_for(moment: Instant) {
    if moment > Instant::now() {
        sleep_until(moment).await;
    }
}
