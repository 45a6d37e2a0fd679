//! REST APIs that answer in JSON.
//!
//! A scan becomes *listings*, one for each batch of values that its filters and keys allow. Each listing is *walked*
//! page by page, and each page is one unit of the collector, so a failed request is simply sent again.

mod client;
mod lookup;
mod oauth;
mod page;
mod quota;
mod request;
mod scan;
mod table;
mod tuples;
mod walk;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::internal_err;
use datafusion::logical_expr::Expr;
use futures::future::try_join_all;
use itertools::Itertools;
use tokio::sync::Semaphore;
use tukwila_algebra::{Abilities, Batches, Description, Link, Reading, Rel};
use tukwila_monitor::Collector;

use client::Client;
use oauth::Tokens;
use quota::Quota;
use request::Request;
use table::Table;

use crate::catalog::{ApiSpec, Endpoint};
use crate::text::{ColumnType, Format, Options, Reader};
use crate::{Error, Relation, Result, ScanContext, Source, Wrapper};

#[derive(Debug)]
pub struct Rest(Arc<Service>);

/// What all queries of one API share.
#[derive(Debug)]
struct Service {
    spec: ApiSpec,
    /// One for each copy.
    quotas: Vec<Quota>,
    tokens: Option<Tokens>,
    resources: BTreeMap<String, Arc<Resource>>,
}

/// What all queries of one of its tables share.
#[derive(Debug)]
struct Resource {
    name: String,
    endpoint: Endpoint,
    turns: Semaphore,
    reader: Reader,
}

/// The API as one query sees it.
#[derive(Debug)]
struct Api {
    client: Arc<Client>,
    tables: Vec<Arc<Table>>,
}

/// For an API that has not been asked anything yet.
const USUAL_ROUND_TRIP: Duration = Duration::from_millis(100);

impl Rest {
    pub fn new(spec: ApiSpec) -> Self {
        let resource = |(name, endpoint): (&String, &Endpoint)| {
            let in_path = request::path_columns(endpoint).map(|column| (column, DataType::Utf8View));
            let columns =
                in_path.chain(endpoint.columns.clone()).map(|(column, kind)| (column, ColumnType(kind))).collect();
            let reader = Reader::new(Format::Json, Options { columns, ..Options::default() });
            let turns = Semaphore::new(endpoint.concurrency);
            (name.clone(), Arc::new(Resource { name: name.clone(), endpoint: endpoint.clone(), turns, reader }))
        };
        Self(Arc::new(Service {
            quotas: spec.copies.iter().map(|_| Quota::new(spec.rate_limit, spec.throttle.clone())).collect(),
            tokens: spec.oauth2.as_deref().cloned().map(Tokens::new),
            resources: spec.endpoints.iter().map(resource).collect(),
            spec,
        }))
    }
}

#[async_trait]
impl Wrapper for Rest {
    fn copies(&self) -> Vec<String> {
        self.0.spec.copies.iter().map(|copy| copy.name.clone()).collect()
    }

    async fn open(&self, relations: &[Relation], collector: Collector) -> Result<Arc<dyn Source>> {
        let client = Arc::new(Client::new(Arc::clone(&self.0), collector));
        let mut opening = vec![];
        for Relation { name, examples, .. } in relations {
            let unknown = || Error::NoSuchTable { name: self.0.spec.name.clone(), table: name.clone() };
            opening.push(Table::open(&client, self.0.resources.get(name).ok_or_else(unknown)?, examples));
        }
        let tables = try_join_all(opening).await?.into_iter().map(Arc::new).collect();
        Ok(Arc::new(Api { client, tables }))
    }
}

impl Abilities for Api {
    fn name(&self) -> &str {
        &self.client.service.spec.name
    }

    fn reading(&self) -> Reading {
        Reading::Pages
    }

    fn link(&self) -> Option<Link> {
        let hints = self.client.service.spec.hints;
        let round_trip = self.client.round_trip.lock().or(hints.latency).unwrap_or(USUAL_ROUND_TRIP);
        Some(Link { round_trip, bytes_per_second: self.client.collector.bandwidth().or(hints.bandwidth) })
    }

    fn accepts(&self, request: &Rel) -> bool {
        matches!(request, Rel::Scan(_))
    }

    fn explain(&self, request: &Rel) -> String {
        let Rel::Scan(scan) = request else { return String::new() };
        let table = &self.tables[scan.table.relation];
        let tested = scan.filters.iter().chain(scan.keys.iter().map(|key| &key.expr)).flat_map(Expr::column_refs);
        let tested = tested.filter_map(|column| scan.position(&column.name)).collect_vec();
        let by = table
            .inputs
            .iter()
            .filter(|input| tested.contains(&input.column))
            .map(|input| &input.lookup.column)
            .join(", ");
        let shown = Request::default().url(&table.resource.endpoint, 0).1.replace("%7B", "{").replace("%7D", "}");
        format!("{} {shown}{}{by}", table.resource.endpoint.method(), if by.is_empty() { "" } else { " by " })
    }
}

impl Source for Api {
    fn describe(&self, relation: usize) -> Description {
        self.tables[relation].description()
    }

    fn scan(self: Arc<Self>, request: Rel, context: ScanContext) -> datafusion::common::Result<Vec<Batches>> {
        let Rel::Scan(scan) = &request else { return internal_err!("an API takes only scans") };
        Ok(vec![scan::batches(
            Arc::clone(&self.client),
            Arc::clone(&self.tables[scan.table.relation]),
            scan,
            &context,
        )?])
    }
}
