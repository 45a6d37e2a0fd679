//! An endpoint as one query sees it: its columns, and the pages that were fetched to find them.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use tukwila_algebra::Description;

use super::Resource;
use super::client::Client;
use super::lookup::{Input, Listing, is_nameless};
use super::page::{Page, Position};
use super::request::{Request, path_columns};
use super::walk::Walk;
use crate::catalog::{Encoding, Endpoint, Lookup, Paging};
use crate::text::json::Keys;
use crate::text::{Layout, Quoted};
use crate::{Error, Result};

#[derive(Debug)]
pub struct Table {
    pub resource: Arc<Resource>,
    pub layout: Arc<Layout>,
    /// The fields of a row that columns come from.
    pub keys: Keys,
    /// For each column, the position of its field and a JSON pointer into that.
    pub origins: Vec<(usize, String)>,
    pub inputs: Vec<Input>,
    /// The columns that identify a row.
    pub key: Vec<usize>,
    /// The listing that was described, and its first pages.
    pub described: (Request, Vec<Arc<Page>>),
    /// How many pages that listing has, if the service tells.
    pub pages: Option<usize>,
}

impl Table {
    pub async fn open(client: &Arc<Client>, resource: &Arc<Resource>, examples: &[(String, String)]) -> Result<Self> {
        let endpoint = &resource.endpoint;
        let error = |cause| Error::Data { place: resource.name.clone(), cause };
        let (mut request, mut fetched, mut size) = (Request::default(), vec![], None);
        let layout = if let Some(schema) = &endpoint.schema {
            let listed = schema
                .iter()
                .map(|column| (column.name.clone(), column.data_type.clone(), column.from.map(Encoding::nanoseconds)));
            let unlisted = path_columns(endpoint).filter(|name| schema.iter().all(|column| column.name != *name));
            resource.reader.declare(listed.chain(unlisted.map(|name| (name, DataType::Utf8View, None))))
        } else {
            request = example(endpoint, examples).map_err(error)?;
            let mut walk = Walk::new(client, resource, request.clone(), vec![]);
            while fetched.last().is_none_or(|page: &Arc<Page>| page.len() == 0)
                && let Some(page) = walk.next(1).await?
            {
                fetched.push(page);
            }
            let page = fetched.last().expect("a listing has a first page");
            size = extent(page, endpoint);
            let rows = size.filter(|_| request == Request::default()).map(|(_, rows)| rows as f64);
            resource.reader.infer(&page.rows(), rows).map_err(|cause| page.error(cause))?
        };

        let schema = layout.description().schema;
        let mut keys = Keys::default();
        let origin = |(position, name): (usize, &String)| {
            let path = endpoint.schema.as_ref().and_then(|schema| schema.get(position)?.path.as_deref());
            let Some(path) = path.and_then(|path| path.strip_prefix('/')) else {
                return (keys.add(name), String::new());
            };
            let (key, rest) = path.split_at(path.find('/').unwrap_or(path.len()));
            (keys.add(&key.replace("~1", "/").replace("~0", "~")), rest.to_owned())
        };
        let origins = schema.fields().iter().map(|field| field.name()).enumerate().map(origin).collect();

        // A table with no rows has no columns to check these against.
        let is_blank = fetched.last().is_some_and(|page| page.len() == 0);
        let position = |option: &str, name: &str| match schema.index_of(name) {
            Err(_) if !is_blank => Some(Err(error(format!(
                "`{option}` names {}, which is not a column; add it to `columns` or `schema`",
                Quoted(name)
            )))),
            found => found.ok().map(Ok),
        };
        let input = |(lookup, in_path): (Lookup, bool)| {
            Some(position("lookup", &lookup.column)?.map(|column| {
                let text = default(endpoint, &lookup).map(ScalarValue::from);
                let default = text.map(|text| text.cast_to(schema.field(column).data_type()).unwrap_or(text));
                Input { column, lookup, in_path, default }
            }))
        };
        Ok(Self {
            resource: Arc::clone(resource),
            layout: Arc::new(layout),
            keys,
            origins,
            inputs: lookups(endpoint).filter_map(input).collect::<Result<_>>()?,
            key: endpoint.key.iter().filter_map(|name| position("key", name)).collect::<Result<_>>()?,
            described: (request, fetched),
            pages: size.map(|(pages, _)| pages),
        })
    }

    pub fn description(&self) -> Description {
        let mut description = self.layout.description();
        for input in &self.inputs {
            let statistics = &mut description.columns[input.column];
            statistics.indexed = input.lookup.param.is_some() && input.default.is_none();
            statistics.required = input.lookup.required && input.default.is_none();
        }
        description
    }

    /// Starts with the pages that were fetched for describing, if they belong to `listing`.
    pub fn walk(&self, client: &Arc<Client>, listing: &Listing) -> Walk {
        let url =
            |request: &Request| (request.url(&self.resource.endpoint, 0).0, request.body(&self.resource.endpoint));
        let (described, pages) = &self.described;
        let known = if !pages.is_empty() && url(described) == url(&listing.request) { pages.clone() } else { vec![] };
        Walk::new(client, &self.resource, listing.request.clone(), known)
    }
}

/// The endpoint's lookups, each with whether it is a part of the path.
fn lookups(endpoint: &Endpoint) -> impl Iterator<Item = (Lookup, bool)> {
    let in_path = path_columns(endpoint).map(|column| {
        let declared = endpoint.lookups.iter().find(|lookup| lookup.column == column);
        let (max_values, encode) = declared.map_or((1, None), |lookup| (lookup.max_values, lookup.encode));
        (Lookup { param: Some(column.clone()), column, max_values, required: true, bounds: vec![], encode }, true)
    });
    let others = endpoint.lookups.iter().filter(|lookup| path_columns(endpoint).all(|column| column != lookup.column));
    in_path.chain(others.map(|lookup| (lookup.clone(), false)))
}

fn default<'a>(endpoint: &'a Endpoint, lookup: &Lookup) -> Option<&'a str> {
    endpoint.params.iter().find(|(name, _)| Some(name) == lookup.param.as_ref()).map(|(_, value)| value.expose())
}

/// A listing from which to infer the columns.
fn example(endpoint: &Endpoint, examples: &[(String, String)]) -> Result<Request, String> {
    let mut request = Request::default();
    for (lookup, in_path) in lookups(endpoint).filter(|(lookup, _)| lookup.required) {
        let column = &lookup.column;
        let example = examples.iter().find(|(name, value)| name.eq_ignore_ascii_case(column) && !is_nameless(value));
        let value = example.map(|(_, value)| &**value).or(default(endpoint, &lookup)).ok_or_else(|| {
            format!(
                "it cannot be listed without `{column}`: add `where {column} = …`, or declare a `schema` and join on it"
            )
        })?;
        match lookup.param {
            Some(param) if !in_path => request.params.extend(example.map(|_| (param, value.into()))),
            _ => request.path.push((lookup.column, value.into())),
        }
    }
    Ok(request)
}

/// About how many pages and rows a listing has, judging by its first page with rows.
fn extent(page: &Page, endpoint: &Endpoint) -> Option<(usize, usize)> {
    let (Some(_), rows) = (&page.next, page.len()) else { return Some((1, page.len())) };
    let (Position::Number(first), Some(end)) = (&page.position, page.end) else { return None };
    let count = (end - first) as usize;
    Some(if matches!(endpoint.paging, Some(Paging::Page { .. })) {
        (count, count * rows)
    } else {
        (count.div_ceil(rows), count)
    })
}
