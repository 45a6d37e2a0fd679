//! Opens the sources that a query needs, all at once, and plans the query over what they describe.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::datatypes::{Field, Schema};
use datafusion::common::TableReference;
use datafusion::datasource::provider_as_source;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, TableSource};
use futures::future::{join_all, try_join, try_join_all};
use itertools::Itertools;
use parking_lot::Mutex;
use tokio::sync::OwnedSemaphorePermit;
use tukwila_algebra::{Description, Table};
use tukwila_monitor::{Collector, Fault, FaultKind};
use tukwila_wrappers::{Source, Wrapper};

use super::composed::{Composed, Part, deferred};
use super::recall::Recollection;
use super::resolve::{Bound, Leaf, Needed, Node, NodeId, Resolver};
use super::run::Run;
use super::{Error, Result, barrier};
use crate::mediator::{self, Absent, Holds, ORIGIN};
use crate::scheduler::{Job, table_source};
use crate::sql::{self, Planned};

/// A query whose names are resolved, and whose sources have admitted it.
pub struct Resolved<'r> {
    run: &'r Run,
    nodes: Vec<Node>,
    /// The columns of deferred members, where a `*` needs them.
    glimpses: HashMap<String, LogicalPlan>,
    veiled: Vec<NodeId>,
    pub(super) sources: Vec<Contact>,
    pub(super) recollection: Option<Recollection>,
    pub permits: Permits,
}

/// To be kept until the last row has been read.
pub type Permits = Vec<OwnedSemaphorePermit>;

pub(super) struct Contact {
    pub needed: Needed,
    pub wrapper: Arc<dyn Wrapper>,
    pub collector: Collector,
}

/// A query whose sources are open.
pub struct Opened {
    /// One for each node; the last is the query's.
    pub plans: Vec<Planned>,
    sources: Vec<(Arc<dyn Source>, Collector)>,
    session: SessionState,
    /// Each with where its size comes from.
    described: Mutex<Vec<(Arc<Table>, String)>>,
}

/// How long an error waits for the name that it could offer.
const OFFER: Duration = Duration::from_secs(1);

impl<'r> Resolved<'r> {
    pub async fn new(run: &'r Run, resolver: Resolver<'_>) -> Result<Self> {
        // Listing takes connections of its own, so it is over before the query takes any.
        let mut nodes = resolver.nodes;
        for node in &mut nodes {
            if let Node::Information(information) = *node {
                *node = Node::Provider {
                    name: format!("information_schema.{}", information.name()),
                    table: information.table(run).await?,
                };
            }
        }
        let unseen = deferred(&nodes).into_iter().filter(|_| resolver.has_wildcard).cloned().collect_vec();
        let seen = join_all(unseen.iter().map(|member| run.glimpse(member))).await;
        let glimpses = unseen.into_iter().zip(seen).filter_map(|(member, plan)| Some((member, plan?))).collect();
        let recollection = Recollection::new(run, &nodes, &resolver.sources);
        let contact = |(id, needed): (usize, Needed)| {
            let wrapper = match (&needed.spec, &needed.copy) {
                (_, Some(copy)) => Arc::clone(&copy.rows) as _,
                (Some(spec), _) => Arc::clone(run.files.lock().entry(needed.name.clone()).or_insert(spec.wrapper()?)),
                _ => run.session.wrapper(&run.state, &needed.name)?,
            };
            let copies = wrapper.copies();
            let (bandwidth, better) = recollection.as_ref().map(|past| past.link(id, copies.len())).unwrap_or_default();
            Ok(Contact { collector: run.monitor.collector(&copies, None).briefed(bandwidth, better), needed, wrapper })
        };
        let sources = resolver.sources.into_iter().enumerate().map(contact).collect::<Result<Vec<_>>>()?;
        let mut permits: Permits = vec![];
        for contact in sources.iter().sorted_by_key(|contact| &contact.needed.name) {
            permits.extend(contact.wrapper.admit().await);
        }
        *run.gates.lock() = permits.iter().map(|permit| Arc::clone(permit.semaphore())).collect();
        Ok(Self { run, nodes, glimpses, veiled: resolver.veiled, sources, recollection, permits })
    }

    /// The query, ready to run, and the names of its columns. `None` if it turns out to need a deferred member.
    pub async fn job(&self) -> Result<Option<(Job, Vec<String>)>> {
        let deferred = deferred(&self.nodes);
        let (job, names) = match self.open_sparingly().await {
            // A column that is missing may be one of theirs.
            Err(Error::Sql(_) | Error::Failed(_)) if !deferred.is_empty() => return Ok(None),
            opened => opened?,
        };
        let read = if deferred.is_empty() { vec![] } else { job.tables()? };
        Ok(deferred.iter().all(|member| !read.contains(member)).then_some((job, names)))
    }

    /// `dormant` says which of the sources only stand in for the real ones.
    pub(super) fn assemble(&self, opened: Opened, dormant: impl Fn(usize) -> bool) -> (Job, Vec<String>) {
        let Opened { mut plans, sources, session, described } = opened;
        let (Planned { plan, names }, described) = (plans.pop().expect("a query is a node"), described.into_inner());
        let (monitor, adaptive) = (self.run.monitor.clone(), self.run.state.settings.adaptive);
        let tables = described.iter().map(|(table, _)| table);
        let visit = self.recollection.as_ref().map(|past| past.visit(self.run, tables, &sources, dormant));
        let session = Arc::new(session);
        (
            Job {
                plan,
                sources,
                session,
                monitor,
                adaptive,
                crew: self.run.state.crew(),
                described,
                visit,
                planned: None,
            },
            names,
        )
    }

    pub async fn open(&self) -> Result<Opened> {
        let sources = try_join_all(self.sources.iter().enumerate().map(|(id, contact)| self.open_source(id, contact)));
        let (sources, session) = try_join(sources, async { Ok(self.run.datafusion()) }).await?;
        self.plan(sources, Some(session))
    }

    pub(super) fn plan(
        &self,
        sources: Vec<(Arc<dyn Source>, Collector)>,
        session: Option<SessionState>,
    ) -> Result<Opened> {
        let session = session.unwrap_or_else(|| self.run.datafusion());
        let mut opened = Opened { plans: vec![], sources, session, described: Mutex::default() };
        for node in &self.nodes {
            let plan = match node {
                Node::Table(leaf) => self.table(leaf, self.description(leaf, &opened), &opened)?,
                Node::Provider { name, table } => self.scan(name, provider_as_source(Arc::clone(table)))?,
                Node::Information(_) => unreachable!("it has been made into a provider"),
                Node::View(view) => self.view(view, &opened)?,
                Node::Composed(table) => self.composed(table, &opened)?,
            };
            opened.plans.push(plan);
        }
        Ok(opened)
    }

    pub(super) async fn open_source(&self, id: usize, contact: &Contact) -> Result<(Arc<dyn Source>, Collector)> {
        let Contact { needed, wrapper, collector } = contact;
        let opening = collector.opening(&needed.tables);
        let source = wrapper.open(&needed.relations, collector.clone()).await;
        drop(opening);
        match source {
            Err(tukwila_wrappers::Error::NoSuchTable { name, table }) => {
                Err(self.no_such_table(id, &name, &table).await)
            }
            Err(tukwila_wrappers::Error::Fault(Fault { kind: FaultKind::GivenUp, .. })) => {
                Ok((Arc::new(Absent { name: needed.name.clone() }), collector.clone()))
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
        let listed = listed.iter().flatten().filter(|listed| self.run.state.may_list(source, listed));
        mistake.missing().offering(&needed.relations[leaf.relation].name, listed.map(|listed| &*listed.name)).into()
    }

    /// A table that was given up before it was described has the columns that the catalog declares, if any.
    fn description(&self, leaf: &Leaf, opened: &Opened) -> Description {
        let description = opened.sources[leaf.source].0.describe(leaf.relation);
        let declared =
            leaf.spec.iter().flat_map(|spec| &spec.columns).map(|(name, of)| Field::new(name, of.clone(), true));
        if self.is_undescribed(leaf, opened) {
            Description::new(Arc::new(Schema::new(declared.collect_vec())))
        } else {
            description
        }
    }

    fn is_undescribed(&self, leaf: &Leaf, opened: &Opened) -> bool {
        let (source, collector) = &opened.sources[leaf.source];
        collector.part().given_up_by().is_some() && source.describe(leaf.relation).schema.fields().is_empty()
    }

    fn table(&self, leaf: &Leaf, mut description: Description, opened: &Opened) -> Result<Planned> {
        let learned = self.recollection.as_ref().and_then(|past| past.improve(leaf, &mut description));
        let hinted = leaf.spec.as_ref().and_then(|spec| spec.rows);
        let origin = match (hinted, description.rows) {
            (Some(_), _) => "from the catalog".into(),
            (None, Some(_)) => learned.unwrap_or_else(|| "from its source".into()),
            (None, None) => "a guess".into(),
        };
        description.rows = hinted.or(description.rows);
        if let Some(spec) = leaf.spec.as_ref().filter(|_| !self.is_undescribed(leaf, opened)) {
            let condition = |holds: &Option<String>| match holds {
                Some(holds) => Holds::parse(&leaf.name, holds)?.condition(&description.schema, &opened.session),
                None => Ok(None),
            };
            (description.holds, description.shards_hold) =
                (condition(&spec.holds)?, spec.shards_hold.iter().map(condition).try_collect()?);
        }
        let needed = &self.sources[leaf.source].needed;
        let table = Table {
            name: leaf.name.clone(),
            source: opened.sources[leaf.source].0.clone(),
            source_id: leaf.source,
            relation: leaf.relation,
            description,
            share_keys: needed
                .copy
                .as_ref()
                .map_or_else(|| self.run.state.shares_keys(&needed.name), |copy| copy.rows.share_keys),
        };
        let table = Arc::new(table);
        opened.described.lock().push((Arc::clone(&table), origin));
        self.scan(&leaf.name, table_source(table))
    }

    fn view(&self, view: &Bound, opened: &Opened) -> Result<Planned> {
        let (mut plans, mut with_origin) = (vec![], vec![]);
        for (reference, node) in &view.tables {
            let planned = &opened.plans[*node];
            plans.push(match &self.nodes[*node] {
                Node::Table(leaf) if planned.names.is_empty() && self.is_undescribed(leaf, opened) => {
                    let rule = opened.sources[leaf.source].1.part().given_up_by().unwrap_or_default();
                    return Err(Error::Failed(format!(
                        "the rule {rule} gave up {} before it had said what its columns are; declare them in `columns`",
                        leaf.name
                    )));
                }
                Node::Composed(_) if view.select.mentions(ORIGIN) => {
                    with_origin.push(reference);
                    planned.plan.clone()
                }
                _ => planned.as_table()?,
            });
        }
        let hiding = (!with_origin.is_empty()).then(|| view.select.hiding(ORIGIN, &with_origin));
        let over = |plans: &[_]| {
            let tables = view.tables.iter().map(|(reference, _)| reference).zip(plans).collect_vec();
            hiding.as_ref().unwrap_or(&view.select).plan(&tables, &opened.session)
        };
        if view.select.text.view.is_none() && !self.veiled.is_empty() {
            let shielded = view.tables.iter().zip(plans.clone());
            let shielded = shielded
                .map(|((_, node), plan)| if self.veiled.contains(node) { barrier::shield(plan) } else { Ok(plan) });
            let shielded = over(&shielded.collect::<Result<Vec<_>, _>>()?)?;
            if !barrier::is_harmless(&shielded.plan, &opened.session).unwrap_or(false) {
                return Ok(shielded);
            }
        }
        Ok(over(&plans)?)
    }

    /// The plan has one column more than there are names: [`ORIGIN`]. A part that has not been described is taken to
    /// have every column, so that no filter can seem to rule it out for lack of one.
    fn composed(&self, table: &Composed, opened: &Opened) -> Result<Planned> {
        let mut described: Vec<mediator::Described> = vec![];
        for (name, part) in &table.parts {
            let plan = match part {
                Part::Read(node) => Some(opened.plans[*node].as_table()?),
                Part::Deferred(_) => self.glimpses.get(name).cloned(),
            };
            let covers = table.earlier_covers(name);
            let is_covered = described.iter().any(|earlier| covers.contains(&earlier.name));
            let plan = plan.filter(|plan| !plan.schema().fields().is_empty());
            described.extend(plan.map(|plan| mediator::Described { name, plan, is_covered }));
        }
        let schema = mediator::columns(&table.name, &described, &table.spec.columns)?;
        let mut members = vec![];
        for (name, part) in &table.parts {
            let mut description = Description::new(Arc::clone(&schema));
            let plan = match part {
                Part::Read(node) => match &self.nodes[*node] {
                    Node::Table(leaf) if self.is_undescribed(leaf, opened) => {
                        self.table(leaf, description, opened)?.plan
                    }
                    _ => opened.plans[*node].as_table()?,
                },
                Part::Deferred(holds) => {
                    description.holds = holds.condition(&schema, &opened.session)?;
                    let (source, source_id) = (Arc::new(Absent { name: name.clone() }), opened.sources.len());
                    let absent =
                        Table { name: name.clone(), source, source_id, relation: 0, description, share_keys: true };
                    self.scan(name, table_source(Arc::new(absent)))?.plan
                }
            };
            members.push((name.as_str(), plan));
        }
        let names = schema.fields().iter().map(|field| field.name().clone()).collect();
        Ok(Planned { plan: mediator::merge(&table.name, members, &schema, &table.key, table.prefer)?, names })
    }

    fn scan(&self, name: &str, table: Arc<dyn TableSource>) -> Result<Planned> {
        let names = table.schema().fields().iter().map(|field| field.name().clone()).collect_vec();
        self.run.session.shared.seen.lock().1.extend(names.iter().cloned());
        let scan = LogicalPlanBuilder::scan(TableReference::bare(name), table, None)?.build()?;
        Ok(Planned { plan: sql::in_zone(scan, self.run.state.settings.timezone())?, names })
    }
}
