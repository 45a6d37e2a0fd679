//! One request to one copy of a file. Only a plain GET is taken for granted.

use std::fmt;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use reqwest::header::{self, HeaderMap, HeaderValue};
use reqwest::{Method, Response, StatusCode};
use tukwila_monitor::{Attempt, Fault};

use super::local::{LocalFile, pipe};
use super::meter::UNITS_PER_MIRROR;
use super::proof::{self, Proof};
use super::remote::{Route, Version};
use crate::SecretUrl;
use crate::files::flow::Pieces;
use crate::files::s3::Bucket;
use crate::http::{self, Host};

#[derive(Debug, Clone)]
pub enum Address {
    File(PathBuf),
    /// A named pipe, or standard input.
    Pipe(Option<PathBuf>),
    Http(SecretUrl),
    S3(Arc<Bucket>, String),
}

/// The bytes that a request asks for.
#[derive(Debug, Clone)]
pub enum Wanted {
    Between(Range<u64>),
    From(u64),
    Last(u64),
}

/// The range that asks only which version a copy has.
pub const PROBE: Range<u64> = 0..1;
/// Enough connections to fill a gigabit link at 50 ms with column chunks of some 250 kB.
const WARM: usize = 24;

pub struct Reply {
    /// Whether it is the range that was wanted. Otherwise it is the whole file.
    pub partial: bool,
    /// `None` if the length is not known, as when the body is compressed on the way.
    pub version: Option<Version>,
    pub proof: Proof,
    /// It ends without an error only if it is whole.
    pub body: BoxStream<'static, Result<Bytes, Fault>>,
    pub host: Option<Host>,
}

impl Wanted {
    /// Where that is in a file of this length.
    pub fn within(&self, length: u64) -> Range<u64> {
        match self {
            Self::Between(range) => range.start.min(length)..range.end.min(length),
            Self::From(start) => length.min(*start)..length,
            Self::Last(count) => length.saturating_sub(*count)..length,
        }
    }
}

impl fmt::Display for Wanted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Between(range) => write!(f, "bytes={}-{}", range.start, range.end - 1),
            Self::From(start) => write!(f, "bytes={start}-"),
            Self::Last(count) => write!(f, "bytes=-{count}"),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) | Self::Pipe(Some(path)) => path.display().fmt(f),
            Self::Pipe(None) => f.write_str("standard input"),
            Self::Http(url) => url.fmt(f),
            Self::S3(bucket, key) => write!(f, "s3://{}/{key}", bucket.name),
        }
    }
}

impl Address {
    /// The same for files that come over the same link.
    pub fn site(&self) -> String {
        match self {
            Self::File(_) | Self::Pipe(_) => String::new(),
            Self::Http(url) => url.expose().origin().ascii_serialization(),
            Self::S3(bucket, _) => bucket.name.clone(),
        }
    }

    pub fn is_far(&self) -> bool {
        matches!(self, Self::Http(_) | Self::S3(..))
    }

    /// Asks for the file, or for a part of it if it is still `expected`. `None` if a range was wanted and the reply is
    /// neither that range nor the whole file.
    pub async fn get(
        &self,
        wanted: Option<&Wanted>,
        expected: Option<&Version>,
        route: &Route,
        attempt: &Attempt,
    ) -> Result<Option<Reply>, Fault> {
        let url = match self {
            Self::File(path) => {
                let file = Arc::new(LocalFile::new(&self.to_string(), path)?);
                return Ok(Some(Reply { proof: file.proof(), ..Reply::local(file.pieces(), attempt) }));
            }
            Self::Pipe(path) => return Ok(Some(Reply::local(pipe(&self.to_string(), path.as_deref()), attempt))),
            Self::Http(url) => url.expose().clone(),
            Self::S3(bucket, key) => bucket.url(key).await?,
        };
        let mut headers = route.headers[attempt.copy()].clone();
        // Offsets count the bytes as sent, so a range must not be compressed on the way.
        set(&mut headers, header::ACCEPT_ENCODING, if wanted.is_some() { "identity" } else { http::ENCODINGS });
        if let Some(wanted) = wanted {
            set(&mut headers, header::RANGE, &wanted.to_string());
            if let Some(validator) = expected.and_then(|version| version.validator_at(attempt.copy())) {
                set(&mut headers, header::IF_RANGE, validator);
            }
        }
        let (host, handshakes) = (Host::of(&url, route.concurrency), if url.scheme() == "https" { 2 } else { 1 });
        let turn = host.turn(attempt).await;
        attempt.request(&wanted.map_or_else(|| format!("GET {self}"), |wanted| format!("GET {self} {wanted}")));
        let sent = Instant::now();
        // Ranges follow a footer or a probe, and would each wait a round trip for a connection.
        let _warming = match wanted {
            Some(Wanted::Last(_)) if route.single => Some(host.warm(&url, WARM)),
            Some(Wanted::Between(PROBE)) => Some(host.warm(&url, UNITS_PER_MIRROR)),
            _ => None,
        };
        let path = url.path().to_owned();
        let response = http::send(Method::GET, url, headers, None).await.map_err(|fault| self.blame(fault))?;
        route.meter.answered(sent.elapsed(), handshakes);
        attempt.received(0);

        let encoded = http::text(&response, header::CONTENT_ENCODING).is_some_and(|name| name != "identity");
        let (partial, length, size) = match (response.status(), wanted) {
            (StatusCode::OK, _) => {
                let length = response.content_length();
                if !encoded && length.is_none() && !response.headers().contains_key(header::TRANSFER_ENCODING) {
                    let cause = "the reply has no Content-Length and is not chunked, so a cut would go unnoticed";
                    return Err(self.blame(Fault::permanent(cause)));
                }
                (false, length.filter(|_| !encoded), None)
            }
            (StatusCode::PARTIAL_CONTENT, Some(wanted)) => match content_range(&response) {
                Some((range, length)) if !encoded && range == wanted.within(length) => {
                    (true, Some(length), Some(range.end - range.start))
                }
                _ => return Ok(None),
            },
            (StatusCode::BAD_REQUEST | StatusCode::RANGE_NOT_SATISFIABLE | StatusCode::NOT_IMPLEMENTED, Some(_)) => {
                return Ok(None);
            }
            _ => {
                let mut fault = http::refusal(&response);
                if let Self::S3(bucket, _) = self {
                    fault.cause += &bucket.advice(&response);
                }
                return Err(self.blame(fault));
            }
        };
        let version = length.map(|length| Version { copy: attempt.copy(), length, validator: validator(&response) });
        let proof = proof::of_reply(&response, &path);
        let (address, body) = (self.clone(), sized(http::body(response, attempt)?, size));
        let body = body.map_err(move |fault| {
            let _held = &turn;
            address.blame(fault)
        });
        Ok(Some(Reply { partial, version, proof, body: body.boxed(), host: Some(host) }))
    }

    fn blame(&self, fault: Fault) -> Fault {
        Fault { cause: format!("{self}: {}", fault.cause), ..fault }
    }
}

impl Reply {
    /// A pipe that says nothing for a while is not a source that has died.
    fn local(pieces: Pieces, attempt: &Attempt) -> Self {
        let body = futures::stream::unfold((pieces, attempt.clone()), async |(mut pieces, attempt)| {
            let piece = attempt.excused(pieces.next()).await?;
            attempt.received(piece.as_ref().map_or(0, Bytes::len));
            Some((piece.map_err(Fault::permanent), (pieces, attempt)))
        });
        Self { partial: false, version: None, proof: Err("it is a pipe"), body: body.boxed(), host: None }
    }
}

/// Fails `body` unless it has `size` bytes.
fn sized(
    body: BoxStream<'static, Result<Bytes, Fault>>,
    size: Option<u64>,
) -> BoxStream<'static, Result<Bytes, Fault>> {
    let Some(size) = size else { return body };
    let checked = futures::stream::try_unfold((body, size), async |(mut body, left)| match body.try_next().await? {
        Some(piece) if piece.len() as u64 <= left => Ok(Some((piece.clone(), (body, left - piece.len() as u64)))),
        None if left == 0 => Ok(None),
        _ => Err(Fault::transient("the body is not as long as its Content-Range says")),
    });
    checked.boxed()
}

fn set(headers: &mut HeaderMap, name: header::HeaderName, value: &str) {
    headers.extend(HeaderValue::from_str(value).map(|value| (name, value)));
}

/// The range that a reply holds, and the length of the file.
fn content_range(response: &Response) -> Option<(Range<u64>, u64)> {
    let (range, length) = http::text(response, header::CONTENT_RANGE)?.strip_prefix("bytes ")?.split_once('/')?;
    let (first, last) = range.split_once('-')?;
    Some((first.parse().ok()?..last.parse::<u64>().ok()?.checked_add(1)?, length.parse().ok()?))
}

/// A strong ETag; or the time of the last change, if no further change can have got the same second.
fn validator(response: &Response) -> Option<String> {
    let time = |name| httpdate::parse_http_date(http::text(response, name)?).ok();
    let settled = || Some(time(header::LAST_MODIFIED)? + Duration::from_secs(1) < time(header::DATE)?);
    let modified = || http::text(response, header::LAST_MODIFIED).filter(|_| settled() == Some(true));
    http::text(response, header::ETAG).filter(|tag| tag.starts_with('"')).or_else(modified).map(str::to_owned)
}
