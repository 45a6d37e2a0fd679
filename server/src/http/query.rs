//! `POST /v1/query`: runs one statement, and sends its rows as the client takes them.
//!
//! A status and headers can tell only what is known before the first byte. So the start of a result is held back for a
//! moment, in which most results end. What happens later is told in the body, or else the body is broken off: it gets
//! an ending that does not parse, and the connection is closed without HTTP's last chunk.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::Query;
use axum::extract::rejection::QueryRejection;
use axum::http::header::{self, HeaderName};
use axum::http::{HeaderMap, HeaderValue, StatusCode, Version};
use axum::response::{IntoResponse, Response};
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt};
use http_body_util::StreamBody;
use hyper::body::Frame;
use itertools::Itertools;
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;
use tokio::time::timeout;
use tukwila_engine::session::Output;

use super::format::{Format, Writer, line};
use super::problem::{Problem, Result};
use super::{Posted, parameters};
use crate::core::{self, Activity, Client, Error, ErrorKind, Running};
use crate::web::Remarks;

/// How long after its first rows, and up to what size, a result is held back.
const HELD: (Duration, usize) = (Duration::from_millis(50), 1 << 20);
/// How many labels, or warnings, go into headers, and how many characters of each. Proxies allow a few kilobytes.
const IN_HEADERS: (usize, usize) = (5, 300);

const ID: HeaderName = HeaderName::from_static("tukwila-query");
const LABEL: HeaderName = HeaderName::from_static("tukwila-label");
const WARNING: HeaderName = HeaderName::from_static("tukwila-warning");

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Statement {
    sql: String,
    params: Option<Box<RawValue>>,
    #[serde(default)]
    settings: BTreeMap<String, String>,
    rules: Option<String>,
    format: Option<String>,
}

#[derive(Deserialize)]
pub struct Choice {
    format: Option<String>,
}

pub async fn run(
    client: Client,
    version: Version,
    headers: HeaderMap,
    choice: Result<Query<Choice>, QueryRejection>,
    Posted(statement): Posted<Statement>,
) -> Result<Response> {
    let header = |name| headers.get_all(name).iter().filter_map(|value| value.to_str().ok()).join(",");
    let Query(choice) = choice.map_err(|why| Problem::new(ErrorKind::Invalid, why.body_text()))?;
    let format = match (statement.format.as_ref().or(choice.format.as_ref()), header(header::ACCEPT)) {
        (Some(name), _) => Format::named(name)?,
        (None, accept) if accept.is_empty() => Format::Json,
        (None, accept) => Format::accepted(&accept)?,
    };
    if format.is_bare() && version < Version::HTTP_11 {
        return Err(Problem::new(ErrorKind::Invalid, "HTTP/1.0 cannot tell a whole result in this format from a part")
            .help("use HTTP/1.1 (in nginx, `proxy_http_version 1.1`), or the format json")
            .status(StatusCode::HTTP_VERSION_NOT_SUPPORTED));
    }
    let running = statement.start(&client)?;
    let activity = Arc::clone(running.activity());
    let id = [(ID, HeaderValue::from(activity.id))];
    let reply = Reply { format, activity, sql: statement.sql, takes_trailers: header(header::TE).contains("trailers") };
    Ok((id, reply.send(pieces(running, format)).await).into_response())
}

impl Statement {
    fn start(&self, client: &Client) -> Result<Running> {
        self.settings.iter().try_for_each(|(key, value)| client.set(key, value))?;
        if let Some(rules) = &self.rules {
            client.add_rules("the request", rules)?;
        }
        let parameters = self.params.as_deref().map(parameters::read).transpose()?.unwrap_or_default();
        let running = client.query(&self.sql, &parameters).map_err(|error| Problem::about(&self.sql, error))?;
        if running.output() == Output::Nothing {
            return Err(Problem::new(ErrorKind::Invalid, "SET has no effect here: each request stands alone")
                .help(r#"send "settings": {"name": "value"} with the query"#));
        }
        Ok(running)
    }
}

type Pieces = BoxStream<'static, core::Result<Vec<u8>>>;

/// The first comes when the first rows are ready.
fn pieces(mut running: Running, format: Format) -> Pieces {
    let begun = async move {
        let schema = running.schema().await?;
        let (writer, first) = Writer::begin(format, running.activity().id, running.output(), &schema)?;
        let rest = stream::try_unfold(Some((running, writer)), async |state| {
            let Some((mut running, mut writer)) = state else { return Ok(None) };
            Ok::<_, Error>(Some(match running.try_next().await? {
                Some(batch) => (writer.rows(&batch)?, Some((running, writer))),
                None => (writer.end(&Remarks::of(&running.activity().monitor))?, None),
            }))
        });
        Ok::<_, Error>(stream::iter([Ok(first)]).chain(rest))
    };
    begun.try_flatten_stream().boxed()
}

struct Reply {
    format: Format,
    activity: Arc<Activity>,
    sql: String,
    takes_trailers: bool,
}

impl Reply {
    async fn send(self, mut pieces: Pieces) -> Result<Response> {
        let (held, is_whole) = match self.format {
            Format::Events => (line(json!({ "id": self.activity.id })), false),
            _ => hold(&mut pieces).await.map_err(|error| Problem::about(&self.sql, error))?,
        };
        let told = Remarks::of(&self.activity.monitor);
        let mut headers = in_headers(&told);
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(self.format.media_type()));
        if is_whole {
            return Ok((headers, held).into_response());
        }
        if self.takes_trailers {
            headers.insert(header::TRAILER, HeaderValue::from_static("tukwila-label, tukwila-warning"));
        }
        let frames = stream::unfold(Some((self, pieces, told)), async |state| {
            let (reply, mut pieces, told) = state?;
            let piece = pieces.try_next().await.map_err(|error| Problem::about(&reply.sql, error));
            // Asked before each piece, since the last one of Arrow says that the result is whole.
            Some(match piece.and_then(|piece| reply.can_label(&told).map(|()| piece)) {
                Ok(Some(piece)) => (stream::iter([Ok(data(piece))]).boxed(), Some((reply, pieces, told))),
                Ok(None) => (stream::iter(reply.trailers().map(Ok)).boxed(), None),
                Err(problem) => (reply.break_off(&problem), None),
            })
        });
        let frames = stream::iter([Ok(data(held))]).chain(frames.flatten());
        Ok((headers, Body::new(StreamBody::new(frames))).into_response())
    }

    fn can_label(&self, told: &Remarks) -> Result<()> {
        let labels = Remarks::of(&self.activity.monitor).labels;
        if !self.format.is_bare() || self.takes_trailers || labels == told.labels {
            return Ok(());
        }
        Err(Problem::new(ErrorKind::Failed, format!("it is too late to label this result: {}", labels.join("; ")))
            .help("ask for the format json, or send `TE: trailers`"))
    }

    fn trailers(&self) -> Option<Frame<Bytes>> {
        self.takes_trailers.then(|| Frame::trailers(in_headers(&Remarks::of(&self.activity.monitor))))
    }

    fn break_off(&self, problem: &Problem) -> BoxStream<'static, io::Result<Frame<Bytes>>> {
        // An error makes hyper drop what it has not yet written, so it is first given the time to write.
        let abort = tokio::time::sleep(HELD.0).map(|()| Err(io::Error::other("the query failed"))).into_stream();
        let abort = abort.take((self.format != Format::Events).into());
        stream::iter([Ok(data(self.format.broken(problem)))]).chain(abort).boxed()
    }
}

/// The start of a result, and whether that is all of it.
async fn hold(pieces: &mut Pieces) -> core::Result<(Vec<u8>, bool)> {
    let mut held = pieces.try_next().await?.unwrap_or_default();
    let gather = async {
        while held.len() < HELD.1 {
            let Some(piece) = pieces.try_next().await? else { return Ok(true) };
            held.extend(piece);
        }
        Ok::<_, Error>(false)
    };
    let is_whole = timeout(HELD.0, gather).await.unwrap_or(Ok(false))?;
    Ok((held, is_whole))
}

fn data(bytes: Vec<u8>) -> Frame<Bytes> {
    Frame::data(bytes.into())
}

/// A remark may quote a source, so all but printable ASCII is escaped.
fn in_headers(remarks: &Remarks) -> HeaderMap {
    let escape = |c: char| if matches!(c, ' '..='~') { c.to_string() } else { c.escape_default().to_string() };
    let value = |text: &String| HeaderValue::try_from(text.chars().take(IN_HEADERS.1).map(escape).join("")).ok();
    let lists = [(LABEL, &remarks.labels), (WARNING, &remarks.warnings)].into_iter();
    let named = |(name, texts): (HeaderName, &Vec<_>)| {
        texts.iter().take(IN_HEADERS.0).filter_map(value).map(|value| (name.clone(), value)).collect_vec()
    };
    lists.flat_map(named).collect()
}
