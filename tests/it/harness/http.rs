//! In-process HTTP servers: any router, and a file server that can be made to misbehave.

use std::collections::{HashMap, VecDeque};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::net::{SocketAddr, TcpListener};
use std::ops::Range;
use std::sync::Arc;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::http::{HeaderMap, Method, Response, Uri};
use axum::serve::ListenerExt;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use tokio_util::task::AbortOnDropHandle;

use super::RUNTIME;

/// Serves a router on a free port until it is dropped.
pub struct Server {
    pub address: SocketAddr,
    task: AbortOnDropHandle<()>,
}

impl Server {
    pub fn start(router: Router) -> Self {
        let _runtime = RUNTIME.enter();
        let listener = listen();
        let address = listener.local_addr().unwrap();
        let listener = listener.tap_io(|socket| _ = socket.set_nodelay(true));
        let task = tokio::spawn(async { axum::serve(listener, router).await.unwrap() });
        Self { address, task: AbortOnDropHandle::new(task) }
    }

    pub fn url(&self, path: &str) -> String {
        url(self.address, path)
    }
}

pub(super) fn listen() -> tokio::net::TcpListener {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    tokio::net::TcpListener::from_std(listener).unwrap()
}

pub(super) fn url(address: SocketAddr, path: &str) -> String {
    format!("http://{address}/{}", path.trim_start_matches('/'))
}

/// Serves files from memory with ranges, `If-Range`, `If-Match` and `If-None-Match`. An ETag is a hash of the file, so
/// two servers agree on it.
pub struct FileServer {
    server: Server,
    site: Arc<Mutex<Site>>,
}

/// The ways in which a server can fall short. All are off at first.
#[derive(Default)]
pub struct Quirks {
    pub ignore_range: bool,
    pub no_etag: bool,
    /// Sent for every file in place of its hash, such as `W/"1"`.
    pub etag: Option<String>,
    /// HEAD gets 403, as it does from a URL signed for GET.
    pub refuse_head: bool,
    /// Bodies come without `Content-Length`.
    pub chunked: bool,
    /// Added to each reply that holds a file, such as `content-encoding`.
    pub headers: Vec<(&'static str, String)>,
    /// The statuses and headers of the next replies, which hold no file.
    pub next_replies: VecDeque<(u16, Vec<(&'static str, String)>)>,
    /// Once this many requests have been answered, the file at this path becomes these bytes.
    pub change_after: Option<(usize, String, Bytes)>,
}

#[derive(Debug, Clone)]
pub struct Request {
    pub method: Method,
    /// With its query string, as sent.
    pub uri: Uri,
    pub headers: HeaderMap,
    pub status: u16,
    /// Of the file, in the reply.
    pub bytes: usize,
    pub at: std::time::Instant,
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }
}

impl FileServer {
    pub fn start() -> Self {
        let site = Arc::<Mutex<Site>>::default();
        let served = site.clone();
        let handler = async move |method: Method, uri: Uri, headers: HeaderMap| {
            let at = std::time::Instant::now();
            served.lock().answer(Request { method, uri, headers, status: 0, bytes: 0, at })
        };
        Self { server: Server::start(Router::new().fallback(handler)), site }
    }

    /// Adds or replaces a file, and returns its URL.
    pub fn put(&self, path: &str, contents: impl Into<Bytes>) -> String {
        self.site.lock().put(path, contents.into());
        self.url(path)
    }

    pub fn url(&self, path: &str) -> String {
        self.server.url(path)
    }

    pub fn address(&self) -> SocketAddr {
        self.server.address
    }

    pub fn quirks(&self) -> MappedMutexGuard<'_, Quirks> {
        MutexGuard::map(self.site.lock(), |site| &mut site.quirks)
    }

    /// Every request so far, in order.
    pub fn requests(&self) -> Vec<Request> {
        self.site.lock().log.clone()
    }
}

#[derive(Default)]
struct Site {
    /// Contents and ETag, by path without the leading slash.
    files: HashMap<String, (Bytes, String)>,
    quirks: Quirks,
    log: Vec<Request>,
}

type Reply = (u16, Vec<(&'static str, String)>, Bytes);

impl Site {
    fn put(&mut self, path: &str, contents: Bytes) {
        let etag = format!("\"{:x}\"", BuildHasherDefault::<DefaultHasher>::default().hash_one(&contents));
        self.files.insert(path.trim_start_matches('/').to_owned(), (contents, etag));
    }

    fn answer(&mut self, request: Request) -> Response<Body> {
        if let Some((_, path, contents)) = self.quirks.change_after.take_if(|change| change.0 <= self.log.len()) {
            self.put(&path, contents);
        }
        let (status, headers, body) = match self.quirks.next_replies.pop_front() {
            Some((status, headers)) => (status, headers, Bytes::new()),
            None => self.file(&request),
        };
        let bytes = if request.method == Method::HEAD { 0 } else { body.len() };
        self.log.push(Request { status, bytes, ..request });
        let body = match self.quirks.chunked {
            true => Body::from_stream(futures::stream::iter([Ok::<_, !>(body)])),
            false => Body::from(body),
        };
        let response = Response::builder().status(status);
        headers.into_iter().fold(response, |response, (name, value)| response.header(name, value)).body(body).unwrap()
    }

    fn file(&self, request: &Request) -> Reply {
        let quirks = &self.quirks;
        let Some((contents, hash)) = self.files.get(&request.uri.path()[1..]) else {
            return (404, vec![], Bytes::new());
        };
        if quirks.refuse_head && request.method == Method::HEAD {
            return (403, vec![], Bytes::new());
        }
        let etag = (!quirks.no_etag).then(|| quirks.etag.as_deref().unwrap_or(hash));
        let strong_etag = etag.filter(|etag| !etag.starts_with("W/"));
        let differs = |header| request.header(header).is_some_and(|sent| Some(sent) != strong_etag);
        let mut headers = quirks.headers.clone();
        headers.extend(etag.map(|etag| ("etag", etag.to_owned())));
        if differs("if-match") {
            return (412, headers, Bytes::new());
        }
        if etag.is_some() && request.header("if-none-match") == etag {
            return (304, headers, Bytes::new());
        }
        if quirks.ignore_range {
            return (200, headers, contents.clone());
        }
        headers.push(("accept-ranges", "bytes".to_owned()));
        let length = contents.len();
        match request.header("range").filter(|_| !differs("if-range")).and_then(|range| byte_range(range, length)) {
            None => (200, headers, contents.clone()),
            Some(range) if range.is_empty() => {
                (416, vec![("content-range", format!("bytes */{length}"))], Bytes::new())
            }
            Some(range) => {
                headers.push(("content-range", format!("bytes {}-{}/{length}", range.start, range.end - 1)));
                (206, headers, contents.slice(range))
            }
        }
    }
}

/// A single range. Anything else is ignored, as RFC 9110 allows.
fn byte_range(header: &str, length: usize) -> Option<Range<usize>> {
    Some(match header.strip_prefix("bytes=")?.split_once('-')? {
        ("", suffix) => length.saturating_sub(suffix.parse().ok()?)..length,
        (first, "") => first.parse().ok()?..length,
        (first, last) => first.parse().ok()?..length.min(last.parse::<usize>().ok()?.saturating_add(1)),
    })
}
