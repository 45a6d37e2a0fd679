//! A web server on loopback that serves one file slowly, and may die while it does.

use std::io;
use std::net::SocketAddr;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::http::{HeaderMap, Response, StatusCode, header};
use futures::{StreamExt, stream};
use tokio::net::TcpListener;
use tokio::sync::Mutex;
use tokio::time::sleep;

const LATENCY: Duration = Duration::from_millis(80);

/// All connections share one link, which carries a packet in this time: about 800 kB a second.
const PACKET: (usize, Duration) = (16 << 10, Duration::from_millis(20));

struct Mirror {
    file: Bytes,
    /// How many more bytes it will send. Whoever holds the lock has the link.
    life: Mutex<usize>,
}

/// Serves `file` until the process ends, or until it has sent `dies_after` bytes.
pub async fn serve(file: Bytes, dies_after: Option<usize>) -> io::Result<SocketAddr> {
    let mirror = Arc::new(Mirror { file, life: Mutex::new(dies_after.unwrap_or(usize::MAX)) });
    let router = Router::new().fallback(async move |headers: HeaderMap| mirror.answer(&headers).await);
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    tokio::spawn(axum::serve(listener, router).into_future());
    Ok(address)
}

impl Mirror {
    async fn answer(self: Arc<Self>, headers: &HeaderMap) -> Result<Response<Body>, StatusCode> {
        sleep(LATENCY).await;
        if *self.life.lock().await == 0 {
            return Err(StatusCode::SERVICE_UNAVAILABLE);
        }
        let length = self.file.len();
        let range = requested(headers, length);
        let mut response = Response::builder().header(header::ETAG, "\"1\"").header(header::ACCEPT_RANGES, "bytes");
        if let Some(Range { start, end }) = range {
            let sent = format!("bytes {start}-{}/{length}", end - 1);
            response = response.status(StatusCode::PARTIAL_CONTENT).header(header::CONTENT_RANGE, sent);
        }
        let range = range.unwrap_or(0..length);
        let response = response.header(header::CONTENT_LENGTH, range.len());
        let packets = range.clone().step_by(PACKET.0).map(move |start| start..range.end.min(start + PACKET.0));
        let body = stream::iter(packets).then(move |packet| self.clone().send(packet));
        response.body(Body::from_stream(body)).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
    }

    async fn send(self: Arc<Self>, packet: Range<usize>) -> io::Result<Bytes> {
        let mut life = self.life.lock().await;
        *life = life.saturating_sub(packet.len());
        if *life == 0 {
            return Err(io::ErrorKind::ConnectionReset.into());
        }
        sleep(PACKET.1).await;
        Ok(self.file.slice(packet))
    }
}

/// The range that is asked for, if it has a start and lies in the file. Any other request gets the whole file.
fn requested(headers: &HeaderMap, length: usize) -> Option<Range<usize>> {
    let (first, last) = headers.get(header::RANGE)?.to_str().ok()?.strip_prefix("bytes=")?.split_once('-')?;
    let end = last.parse().map_or(length, |last: usize| last.min(length - 1) + 1);
    Some(first.parse().ok()?..end).filter(|range| !range.is_empty())
}
