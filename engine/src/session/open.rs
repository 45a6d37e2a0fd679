//! Opens the sources that a query needs, all at once, and plans the query over what they describe.

use std::sync::Arc;
use std::time::Duration;

use datafusion::common::TableReference;
use datafusion::datasource::provider_as_source;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, TableSource};
use futures::future::{try_join, try_join_all};
use itertools::Itertools;
use tokio::sync::OwnedSemaphorePermit;
use tukwila_algebra::Table;
use tukwila_monitor::Collector;
use tukwila_wrappers::{Source, Wrapper};

use super::resolve::{Leaf, Needed, Node, Resolver};
use super::run::Run;
use super::{Error, Result};
use crate::scheduler::{Job, table_source};
use crate::sql::{self, Planned};

/// A query whose names are resolved. It can be opened more than once, to start it again.
pub struct Resolved<'r> {
    run: &'r Run,
    nodes: Vec<Node>,
    sources: Vec<Contact>,
    /// To be kept until the last row has been read.
    pub permits: Arc<[OwnedSemaphorePermit]>,
}

struct Contact {
    needed: Needed,
    wrapper: Arc<dyn Wrapper>,
    collector: Collector,
}

/// A query whose sources are open.
pub struct Opened {
    /// One for each node; the last is the query's.
    pub plans: Vec<Planned>,
    sources: Vec<(Arc<dyn Source>, Collector)>,
    session: SessionState,
}

/// How long an error waits for the name that it could offer.
const OFFER: Duration = Duration::from_secs(1);

impl<'r> Resolved<'r> {
    pub async fn new(run: &'r Run, resolver: Resolver<'_>) -> Result<Self> {
        // Listing takes connections of its own, so it is over before the query takes any.
        let mut nodes = resolver.nodes;
        for node in &mut nodes {
            if let Node::Information(information) = *node {
                *node = Node::Provider { name: information.name().into(), table: information.table(run).await? };
            }
        }
        let contact = |needed: Needed| {
            let wrapper = match &needed.spec {
                Some(spec) => spec.wrapper()?,
                None => run.session.wrapper(&run.state, &needed.name)?,
            };
            Ok(Contact { collector: run.monitor.collector(&wrapper.copies(), None), needed, wrapper })
        };
        let sources = resolver.sources.into_iter().map(contact).collect::<Result<Vec<_>>>()?;
        let mut permits = vec![];
        for contact in sources.iter().sorted_by_key(|contact| &contact.needed.name) {
            permits.extend(contact.wrapper.admit().await);
        }
        Ok(Self { run, nodes, sources, permits: permits.into() })
    }

    /// The query, ready to run, and the names of its columns.
    pub async fn job(&self) -> Result<(Job, Vec<String>)> {
        let Opened { mut plans, sources, session } = self.open().await?;
        let Planned { plan, names } = plans.pop().expect("a query is a node");
        let (monitor, adaptive) = (self.run.monitor.clone(), self.run.state.settings.adaptive);
        Ok((Job { plan, sources, session: Arc::new(session), monitor, adaptive }, names))
    }

    pub async fn open(&self) -> Result<Opened> {
        let sources = try_join_all(self.sources.iter().enumerate().map(|(id, contact)| self.open_source(id, contact)));
        let (sources, session) = try_join(sources, async { Ok(self.run.datafusion()) }).await?;
        let mut opened = Opened { plans: vec![], sources, session };
        for node in &self.nodes {
            let plan = match node {
                Node::Table(leaf) => {
                    self.scan(&leaf.name, table_source(self.table(leaf, &opened.sources[leaf.source].0)))?
                }
                Node::Provider { name, table } => self.scan(name, provider_as_source(Arc::clone(table)))?,
                Node::Information(_) => unreachable!("it has been made into a provider"),
                Node::View(view) => {
                    let plans: Vec<LogicalPlan> =
                        view.tables.iter().map(|(_, node)| opened.plans[*node].as_table()).try_collect()?;
                    view.select.plan(
                        &view.tables.iter().map(|(reference, _)| reference).zip(&plans).collect_vec(),
                        &opened.session,
                    )?
                }
            };
            opened.plans.push(plan);
        }
        Ok(opened)
    }

    async fn open_source(&self, id: usize, contact: &Contact) -> Result<(Arc<dyn Source>, Collector)> {
        let Contact { needed, wrapper, collector } = contact;
        let opening = collector.opening(&needed.tables);
        let source = wrapper.open(&needed.relations, collector.clone()).await;
        drop(opening);
        match source {
            Err(tukwila_wrappers::Error::NoSuchTable { name, table }) => {
                Err(self.no_such_table(id, &name, &table).await)
            }
            source => Ok((source?, collector.clone())),
        }
    }

    async fn no_such_table(&self, id: usize, source: &str, table: &str) -> Error {
        let Contact { needed, wrapper, collector } = &self.sources[id];
        let is_it = |leaf: &&Leaf| {
            leaf.source == id && table.trim_end_matches(['"', '`']).ends_with(&needed.relations[leaf.relation].name)
        };
        let leaves = self.nodes.iter().filter_map(|node| if let Node::Table(leaf) = node { Some(leaf) } else { None });
        let Some(leaf) = leaves.filter(is_it).max_by_key(|leaf| needed.relations[leaf.relation].name.len()) else {
            return tukwila_wrappers::Error::NoSuchTable { name: source.into(), table: table.into() }.into();
        };
        let listed = tokio::time::timeout(OFFER, wrapper.list(collector.clone())).await.ok().and_then(Result::ok);
        let mistake = leaf.place.mistake(format!("{source} has no table {table}"));
        mistake
            .offering(&needed.relations[leaf.relation].name, listed.iter().flatten().map(|listed| &*listed.name))
            .into()
    }

    fn table(&self, leaf: &Leaf, source: &Arc<dyn Source>) -> Arc<Table> {
        let mut description = source.describe(leaf.relation);
        description.rows = leaf.spec.as_ref().and_then(|spec| spec.rows).or(description.rows);
        let spec = self.run.state.catalog.sources.get(&self.sources[leaf.source].needed.name);
        Arc::new(Table {
            name: leaf.name.clone(),
            source: source.clone(),
            source_id: leaf.source,
            relation: leaf.relation,
            description,
            share_keys: spec.is_none_or(|spec| spec.share_keys),
        })
    }

    fn scan(&self, name: &str, table: Arc<dyn TableSource>) -> Result<Planned> {
        let names = table.schema().fields().iter().map(|field| field.name().clone()).collect_vec();
        self.run.session.0.seen.lock().1.extend(names.iter().cloned());
        let scan = LogicalPlanBuilder::scan(TableReference::bare(name), table, None)?.build()?;
        Ok(Planned { plan: sql::in_zone(scan, self.run.state.settings.timezone())?, names })
    }
}
