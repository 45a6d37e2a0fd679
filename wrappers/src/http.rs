//! The HTTP client that files and APIs share.

use std::collections::HashMap;
use std::error::Error as _;
use std::io;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant, SystemTime};

use async_compression::tokio::bufread::{GzipDecoder, ZstdDecoder};
use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{Stream, StreamExt, TryStreamExt};
use parking_lot::Mutex;
use reqwest::header::{self, HeaderMap, HeaderName};
use reqwest::{Client, ClientBuilder, Method, Response, StatusCode, Version, redirect};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::io::{ReaderStream, StreamReader};
use tokio_util::task::AbortOnDropHandle;
use tukwila_monitor::{Attempt, Fault};
use url::{Origin, Url};

/// The value of `Accept-Encoding` for the bodies that [`body`] can read.
pub const ENCODINGS: &str = "zstd, gzip";
/// As many as browsers and curl's users find enough.
const MAX_REDIRECTS: usize = 10;
/// All other headers may be credentials, and stay with the origin that they were set for.
const HARMLESS: [HeaderName; 4] = [header::ACCEPT, header::ACCEPT_ENCODING, header::RANGE, header::IF_RANGE];

/// An unused connection is closed after this, before the 5 s at which Apache and Node would close it under a request.
const IDLE: Duration = Duration::from_secs(4);
/// A reply that takes longer shows a host to which connecting is worth doing ahead.
const FAR: Duration = Duration::from_millis(8);

/// Limits the requests that this process has open at one origin.
#[derive(Debug, Clone)]
pub struct Host {
    turns: Arc<Semaphore>,
    warmed: Arc<Mutex<Option<Instant>>>,
}

impl Host {
    /// Tables that name the same origin and concurrency share their turns.
    pub fn of(url: &Url, concurrency: usize) -> Self {
        static HOSTS: LazyLock<Mutex<HashMap<(Origin, usize), Host>>> = LazyLock::new(Mutex::default);
        let new = || Self {
            turns: Arc::new(Semaphore::new(concurrency.clamp(1, Semaphore::MAX_PERMITS))),
            warmed: Arc::default(),
        };
        HOSTS.lock().entry((url.origin(), concurrency)).or_insert_with(new).clone()
    }

    /// Waits for a turn, to be held until the body has been read.
    pub async fn turn(&self, attempt: &Attempt) -> OwnedSemaphorePermit {
        attempt.excused(Arc::clone(&self.turns).acquire_owned()).await.expect("the semaphore is never closed")
    }

    pub fn free_turns(&self) -> usize {
        self.turns.available_permits()
    }

    /// Opens connections for requests that are about to follow, unless the guard is dropped before the host proves far.
    pub fn warm(&self, url: &Url, connections: usize) -> AbortOnDropHandle<()> {
        let (host, url) = (self.clone(), url.clone());
        AbortOnDropHandle::new(tokio::spawn(async move {
            tokio::time::sleep(FAR).await;
            let (Ok(client), mut warmed) = (client(&url), host.warmed.lock()) else { return };
            if warmed.is_none_or(|at| at.elapsed() > IDLE) {
                *warmed = Some(Instant::now());
                for _ in 0..connections.min(host.free_turns() / 2) {
                    // The client connects, finds that it cannot send HTTP/2, and keeps the connection unused.
                    tokio::spawn(client.head(url.clone()).version(Version::HTTP_2).timeout(IDLE).send());
                }
            }
        }))
    }
}

/// Sends a request and follows redirects. Any final status is a response: see [`refusal`].
pub async fn send(
    mut method: Method,
    mut url: Url,
    mut headers: HeaderMap,
    mut body: Option<Bytes>,
) -> Result<Response, Fault> {
    for _ in 0..=MAX_REDIRECTS {
        let mut request = client(&url)?.request(method.clone(), url.clone()).headers(headers.clone());
        if let Some(body) = &body {
            request = request.body(body.clone());
        }
        let response = request.send().await.map_err(fault)?;
        let status = response.status().as_u16();
        let (301..=303 | 307 | 308, Some(location)) = (status, text(&response, header::LOCATION)) else {
            return Ok(response);
        };
        let next = url.join(location).map_err(|error| Fault::permanent(format!("bad redirect: {error}")))?;
        if next.scheme() != "https" && next.scheme() != url.scheme() {
            return Err(Fault::permanent(format!("refused a redirect from {} to {}", url.scheme(), next.scheme())));
        }
        // A browser would turn to GET after a 301 or 302 too. That would drop a body that says which rows are wanted.
        if status == 303 {
            (method, body) = (Method::GET, None);
        }
        if next.origin() != url.origin() {
            if body.is_some() {
                return Err(Fault::permanent("refused to send the request's body on to another origin"));
            }
            headers = HARMLESS.into_iter().filter_map(|name| Some((name.clone(), headers.remove(name)?))).collect();
        }
        url = next;
    }
    Err(Fault::permanent(format!("more than {MAX_REDIRECTS} redirects")))
}

/// What a status other than success means for trying again.
pub fn refusal(response: &Response) -> Fault {
    let status = response.status();
    let cause = format!("HTTP {status}");
    let passing = matches!(status, StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS)
        || status.is_server_error() && status != StatusCode::NOT_IMPLEMENTED;
    match retry_after(response) {
        Some(wait) if passing => Fault::throttled(cause, wait),
        None if passing => Fault::transient(cause),
        _ => Fault::permanent(cause),
    }
}

pub fn retry_after(response: &Response) -> Option<Duration> {
    let value = text(response, header::RETRY_AFTER)?;
    let until = || Some(httpdate::parse_http_date(value).ok()?.duration_since(SystemTime::now()).unwrap_or_default());
    value.parse().ok().map(|seconds: u32| Duration::from_secs(seconds.into())).or_else(until)
}

/// A header of the response, if it is there and is text.
pub fn text(response: &Response, name: impl header::AsHeaderName) -> Option<&str> {
    response.headers().get(name)?.to_str().ok().map(str::trim)
}

/// The body without its `Content-Encoding`, with its arrival reported to `attempt`. A cut is an error, never an end.
pub fn body(response: Response, attempt: &Attempt) -> Result<BoxStream<'static, Result<Bytes, Fault>>, Fault> {
    let compression = Compression::of(&response)?;
    let attempt = attempt.clone();
    let raw = response.bytes_stream().map_err(fault).inspect_ok(move |chunk| attempt.received(chunk.len()));
    Ok(match compression {
        None => raw.boxed(),
        Some(compression) => compression.undo(raw, |error| Fault::transient(format!("bad compressed body: {error}"))),
    })
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Compression {
    Gzip,
    Zstd,
}

impl Compression {
    fn of(response: &Response) -> Result<Option<Self>, Fault> {
        match text(response, header::CONTENT_ENCODING).map(str::to_ascii_lowercase).as_deref() {
            None | Some("" | "identity") => Ok(None),
            Some("gzip" | "x-gzip") => Ok(Some(Self::Gzip)),
            Some("zstd") => Ok(Some(Self::Zstd)),
            Some(other) => Err(Fault::permanent(format!("cannot read a body with Content-Encoding {other:?}"))),
        }
    }

    /// Decompresses `input`, whose own errors pass through. `corrupt` words the others.
    pub fn undo<E: std::error::Error + Send + Sync + 'static>(
        self,
        input: impl Stream<Item = Result<Bytes, E>> + Send + 'static,
        corrupt: impl Fn(io::Error) -> E + Send + 'static,
    ) -> BoxStream<'static, Result<Bytes, E>> {
        const PIECE: usize = 1 << 20;
        let input = StreamReader::new(input.map_err(io::Error::other).boxed());
        let output = match self {
            Self::Gzip => {
                let mut decoder = GzipDecoder::new(input);
                decoder.multiple_members(true);
                ReaderStream::with_capacity(decoder, PIECE).boxed()
            }
            Self::Zstd => {
                let mut decoder = ZstdDecoder::new(input);
                decoder.multiple_members(true);
                ReaderStream::with_capacity(decoder, PIECE).boxed()
            }
        };
        output.map_err(move |error| error.downcast().unwrap_or_else(&corrupt)).boxed()
    }
}

/// A failure below HTTP, in the words of its root cause. It never holds the URL.
pub fn fault(error: reqwest::Error) -> Fault {
    let error = error.without_url();
    let root = std::iter::successors(error.source(), |&cause| cause.source()).last();
    let cause = root.map_or_else(|| error.to_string(), ToString::to_string);
    // rustls's error lies inside `io::Error`s, which do not list it as a source.
    if error.is_builder() || cause.contains("invalid peer certificate") {
        Fault::permanent(cause)
    } else if error.is_connect() {
        Fault::transient(format!("cannot connect: {cause}"))
    } else {
        Fault::transient(format!("connection lost: {cause}"))
    }
}

/// Loading the root certificates takes milliseconds, so plain HTTP has a client without them.
fn client(url: &Url) -> Result<Client, Fault> {
    fn build(builder: ClientBuilder, roots: bool) -> Result<Client, Fault> {
        (if roots { builder } else { builder.tls_certs_only([]) })
            .user_agent(concat!("tukwila/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none())
            .pool_idle_timeout(IDLE)
            // Parallel ranges need a TCP window each, and a stalled body must not hold up the others.
            .http1_only()
            .build()
            .map_err(fault)
    }
    static PLAIN: LazyLock<Result<Client, Fault>> = LazyLock::new(|| build(Client::builder(), false));
    static SECURE: LazyLock<Result<Client, Fault>> = LazyLock::new(|| build(Client::builder(), true));
    static DIRECT: LazyLock<Result<Client, Fault>> = LazyLock::new(|| build(Client::builder().no_proxy(), false));
    match (url.scheme(), url.host_str()) {
        ("https", _) => SECURE.clone(),
        // The proxy that the environment names would reach its own machine, not ours.
        (_, Some("localhost" | "127.0.0.1" | "[::1]")) => DIRECT.clone(),
        _ => PLAIN.clone(),
    }
}
