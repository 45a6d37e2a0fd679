//! One reply: its rows, and what it says of the pages after it. Only the service's own signal ends a listing.

use std::ops::Range;

use serde_json::Value;
use serde_json::value::RawValue;

use super::client::Reply;
use super::request::Request;
use crate::catalog::{Cursor, Endpoint, Paging};
use crate::text::Quoted;
use crate::text::json::{self, raw};
use crate::{Error, Result, SecretUrl};

#[derive(Debug)]
pub struct Page {
    pub position: Position,
    /// The request, for messages.
    pub place: String,
    body: String,
    rows: Vec<Range<usize>>,
    pub next: Option<Position>,
    /// The page number or offset at which the listing ends, if the service tells.
    pub end: Option<u64>,
}

/// Which page of a listing.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Position {
    Start,
    /// A page number or an offset.
    Number(u64),
    Cursor(Value),
    Link(SecretUrl),
}

/// What most services allow.
const DEFAULT_LIMIT: u64 = 100;

impl Position {
    pub fn first(endpoint: &Endpoint) -> Self {
        match endpoint.paging {
            Some(Paging::Page { first, .. }) => Self::Number(first),
            Some(Paging::Offset { .. }) => Self::Number(0),
            _ => Self::Start,
        }
    }

    /// The request for this page of `listing`.
    pub fn request(&self, listing: &Request, endpoint: &Endpoint) -> Request {
        match (self, &endpoint.paging) {
            (Self::Number(offset), Some(Paging::Offset { param, limit_param: Some(size), limit, .. }))
                if limit.is_some() || endpoint.params.iter().all(|(name, _)| name != size) =>
            {
                listing.with(param, (*offset).into()).with(size, limit.unwrap_or(DEFAULT_LIMIT).into())
            }
            (Self::Number(number), Some(Paging::Page { param, .. } | Paging::Offset { param, .. })) => {
                listing.with(param, (*number).into())
            }
            (Self::Cursor(cursor), Some(Paging::Cursor { param, .. })) => listing.with(param, cursor.clone()),
            (Self::Link(link), _) => Request { link: Some(link.clone()), ..listing.clone() },
            _ => listing.clone(),
        }
    }
}

impl Page {
    pub fn new(reply: Reply, position: Position, endpoint: &Endpoint) -> Result<Self> {
        let place = reply.place.clone();
        let mut page = Self { position, place, body: String::new(), rows: vec![], next: None, end: None };
        match page.fill(reply, endpoint) {
            Ok(()) => Ok(page),
            Err(cause) => Err(page.error(cause)),
        }
    }

    pub fn rows(&self) -> Vec<&str> {
        self.rows.iter().map(|row| &self.body[row.clone()]).collect()
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn error(&self, cause: String) -> Error {
        Error::Data { place: self.place.clone(), cause }
    }

    fn fill(&mut self, mut reply: Reply, endpoint: &Endpoint) -> Result<(), String> {
        let Some(body) = reply.body.take().filter(|body| !body.trim_ascii().is_empty()) else {
            let open_ended = matches!(
                endpoint.paging,
                Some(Paging::Page { total_pages: None, .. } | Paging::Offset { total_rows: None, .. })
            );
            let expected = open_ended || self.position == Position::first(endpoint);
            return if expected { Ok(()) } else { Err("a page that the service announced is missing".into()) };
        };
        let body = String::from_utf8(body).map_err(|_| "the reply is not UTF-8")?;
        let whole: &RawValue = serde_json::from_str(body.trim_start_matches('\u{feff}'))
            .map_err(|error| format!("the reply is {}", json::cause(&error)))?;
        let whole = whole.get();
        let rows = match raw::pointer(whole, &endpoint.rows) {
            Some("null") => vec![],
            Some(one) if one.starts_with('{') => vec![one],
            many => many.and_then(raw::items).ok_or_else(|| lacks("rows", &endpoint.rows, "an array or an object"))?,
        };
        if let Some(paging) = &endpoint.paging {
            self.follow(paging, whole, &rows, &reply)?;
        }
        self.rows = rows.iter().map(|row| (raw::offset(&body, row), row.len())).map(|(at, len)| at..at + len).collect();
        self.body = body;
        Ok(())
    }

    fn follow(&mut self, paging: &Paging, body: &str, rows: &[&str], reply: &Reply) -> Result<(), String> {
        let at = |pointer: &str| raw::pointer(body, pointer).and_then(raw::present);
        let total = |key: &str, pointer: &Option<String>| {
            let Some(pointer) = pointer else { return Ok(None) };
            let count = at(pointer).and_then(raw::content).and_then(|count| count.parse::<u32>().ok());
            count.map(|count| Some(u64::from(count))).ok_or_else(|| lacks(key, pointer, "a count"))
        };
        let cursor = |value: &str| serde_json::from_str(value).ok().filter(|value| value != "" && value != false);
        let number = if let Position::Number(number) = self.position { number } else { 0 };
        let numbered = |next: u64, end: Option<u64>| {
            end.map_or(!rows.is_empty(), |end| next < end).then_some(Position::Number(next))
        };
        self.next = match paging {
            Paging::Page { first, total_pages, .. } => {
                self.end = total("total_pages", total_pages)?.map(|pages| first + pages);
                numbered(number + 1, self.end)
            }
            Paging::Offset { total_rows, .. } => {
                self.end = total("total_rows", total_rows)?;
                numbered(number + rows.len() as u64, self.end)
            }
            Paging::Cursor { next: Cursor::Body(pointer), .. } => at(pointer).and_then(cursor).map(Position::Cursor),
            Paging::Cursor { next: Cursor::LastRow { field, more }, .. } => {
                let more = match more {
                    Some(more) => {
                        at(more).and_then(|flag| flag.parse().ok()).ok_or_else(|| lacks("more", more, "a boolean"))?
                    }
                    None => !rows.is_empty(),
                };
                let last =
                    || rows.last().and_then(|row| raw::pointer(row, field)).and_then(raw::present).and_then(cursor);
                let next =
                    || last().ok_or_else(|| format!("there are more pages, but no last row with {}", Quoted(field)));
                more.then(next).transpose()?.map(Position::Cursor)
            }
            Paging::Link { next } => {
                let link = match next {
                    Some(pointer) => at(pointer).and_then(raw::content),
                    None => next_link(&reply.links).map(Into::into),
                };
                let url = link.filter(|link| !link.is_empty()).map(|link| reply.url.expose().join(&link)).transpose();
                url.map_err(|error| format!("the link to the next page is no URL: {error}"))?
                    .map(|url| Position::Link(url.into()))
            }
        };
        Ok(())
    }
}

fn lacks(key: &str, pointer: &str, what: &str) -> String {
    format!("`{key} = {pointer:?}` does not point to {what} in the reply")
}

/// The target of `rel="next"` in a `Link` header (RFC 8288).
fn next_link(links: &str) -> Option<&str> {
    let is_next = |parameter: &str| {
        let (name, relations) = parameter.split_once('=').unwrap_or_default();
        name.trim().eq_ignore_ascii_case("rel")
            && relations.split(['"', ' ']).any(|rel| rel.eq_ignore_ascii_case("next"))
    };
    let mut links = links.split('<').filter_map(|link| link.split_once('>'));
    links.find(|(_, parameters)| parameters.split([';', ',']).any(is_next)).map(|(target, _)| target)
}
