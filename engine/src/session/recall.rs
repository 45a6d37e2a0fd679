//! What is remembered of a query's tables, and how that spares it the opening of sources.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use datafusion::execution::memory_pool::MemoryLimit;
use futures::future::try_join_all;
use itertools::Itertools;
use tukwila_algebra::{Description, Digest, Table};
use tukwila_monitor::Collector;
use tukwila_optimizer::Adaptive;
use tukwila_wrappers::Source;
use tukwila_wrappers::catalog::{CatalogError, SourceKind};

use super::open::{Contact, Resolved};
use super::resolve::{Leaf, Needed, Node};
use super::run::Run;
use super::settings::Reuse;
use super::{Error, Result, SavedResult, Session};
use crate::reuse::{Dormant, Folder, Known, Store, Terms, Visit};
use crate::scheduler::Job;

pub struct Recollection {
    store: Arc<Store>,
    terms: Terms,
    is_adaptive: bool,
    /// By source and relation. A table that a program has registered has none.
    footings: HashMap<(usize, usize), Footing>,
}

/// What the catalog makes of one table.
#[derive(Clone, Copy)]
struct Footing {
    identity: Digest,
    max_age: Option<Duration>,
    is_steered: bool,
}

/// Saved results may take one part in so many of the memory limit, beside it, and no more than this.
const MEMORY_PART: usize = 8;
const MOST_MEMORY: usize = 1 << 30;

impl Session {
    /// Says that the next statement is the last, so that nothing is kept in memory for the sake of later ones.
    pub fn expect_no_more(&self) {
        Arc::make_mut(&mut self.state.lock()).settings.is_last = true;
    }

    /// The results in `state_dir`, and what is wrong with those that cannot be read.
    pub fn saved(&self) -> Result<(Vec<SavedResult>, Vec<String>)> {
        Ok(self.folder()?.list())
    }

    /// Removes all results and statistics from `state_dir`, and says how many results there were.
    pub fn clear_saved(&self) -> Result<usize> {
        self.folder()?.clear().map_err(Error::Failed)
    }

    fn folder(&self) -> Result<Folder> {
        let help = Some("name it, as in --set state_dir=DIR".into());
        let unset = CatalogError { message: "nothing is kept on disk unless state_dir is set".into(), help };
        Ok(self.state().settings.folder().ok_or(unset)?)
    }
}

impl Recollection {
    /// `None` if nothing is remembered, and nothing will be asked for again.
    pub fn new(run: &Run, nodes: &[Node], sources: &[Needed]) -> Option<Self> {
        let (settings, catalog, store) = (&run.state.settings, &run.state.catalog, &run.session.shared.store);
        let has_future = !settings.is_last || settings.folder().is_some();
        // What workers read and keep never passes here, so nothing could vouch for it.
        if sources.is_empty() || run.state.workers.is_some() || !has_future && store.is_empty() {
            return None;
        }
        let limit = match run.state.runtime.memory_pool.memory_limit() {
            MemoryLimit::Finite(limit) => limit,
            _ => usize::MAX,
        };
        let terms = Terms {
            reads: settings.reuse != Reuse::Off,
            reads_unproved: settings.reuse == Reuse::On,
            saves: settings.reuse != Reuse::Off && has_future,
            folder: settings.folder(),
            room: MOST_MEMORY.min(limit / MEMORY_PART),
            began: run.began.into(),
        };

        let specs =
            sources.iter().map(|needed| needed.spec.as_ref().or(catalog.sources.get(&needed.name).map(|spec| &**spec)));
        let specs = specs.map(|spec| spec.and_then(|spec| Some((spec, spec.surroundings()?)))).collect_vec();
        let footing = |(node, inherited): (&Node, Option<Duration>)| {
            let Node::Table(leaf) = node else { return None };
            let (needed, (spec, surroundings)) = (&sources[leaf.source], specs[leaf.source]?);
            let relation = &needed.relations[leaf.relation];
            let keeping = catalog.keeping.get(if leaf.spec.is_some() { &leaf.name } else { &needed.name });
            let name = (&leaf.name, &relation.schema, &relation.name);
            let setting = (env!("CARGO_PKG_VERSION"), settings.timezone());
            let endpoint = if let SourceKind::Api(api) = &spec.kind { api.endpoints.get(&relation.name) } else { None };
            let footing = Footing {
                identity: Digest::of((setting, name, keeping.map(|keeping| keeping.entry), surroundings)),
                max_age: keeping.and_then(|keeping| keeping.max_age).max(inherited),
                is_steered: endpoint.is_some_and(|endpoint| endpoint.has_defaults()),
            };
            Some(((leaf.source, leaf.relation), footing))
        };
        let footings = nodes.iter().zip(inherited_ages(run, nodes)).filter_map(footing).collect();
        Some(Self { store: Arc::clone(store), terms, is_adaptive: settings.adaptive != Adaptive::Off, footings })
    }

    /// What is known of the way to a source that has so many copies: its speed, and a better copy than the first.
    pub fn link(&self, source: usize, copies: usize) -> (Option<f64>, Option<usize>) {
        let Some(first) = self.footings.get(&(source, 0)) else { return (None, None) };
        let (speed, better) = self.store.read(first.identity, self.terms.folder.as_ref(), |notes| notes.link(copies));
        (speed, better.filter(|_| self.is_adaptive))
    }

    /// Adds what has been learned to a description, and says where its size now comes from, if that has changed.
    pub fn improve(&self, leaf: &Leaf, description: &mut Description) -> Option<String> {
        let table = self.footings.get(&(leaf.source, leaf.relation))?.identity;
        self.store.read(table, self.terms.folder.as_ref(), |notes| notes.improve(table, description))
    }

    pub fn visit<'t>(
        &self,
        run: &Run,
        tables: impl Iterator<Item = &'t Arc<Table>>,
        sources: &[(Arc<dyn Source>, Collector)],
        dormant: impl Fn(usize) -> bool,
    ) -> Arc<Visit> {
        let known = tables.filter_map(|table| {
            let Footing { identity, max_age, is_steered } = *self.footings.get(&(table.source_id, table.relation))?;
            let ((source, collector), is_dormant) = (sources[table.source_id].clone(), dormant(table.source_id));
            Some(Known { identity, table: Arc::clone(table), source, collector, max_age, is_steered, is_dormant })
        });
        Visit::new(Arc::clone(&self.store), self.terms.clone(), run.monitor.clone(), known.collect())
    }

    fn dormant(&self, source: usize, needed: &Needed) -> Option<Arc<Dormant>> {
        let with = |dormant: Dormant, relation: usize| {
            let Footing { identity, max_age, .. } =
                self.footings.get(&(source, relation)).filter(|_| self.terms.reads)?;
            let max_age = max_age.filter(|_| self.terms.reads_unproved);
            self.store.read(*identity, self.terms.folder.as_ref(), |notes| dormant.with(notes, max_age))
        };
        (0..needed.relations.len()).try_fold(Dormant::new(&needed.name), with).map(Arc::new)
    }
}

/// For each node, the `max_age` that views and composed tables allow on every way to it.
fn inherited_ages(run: &Run, nodes: &[Node]) -> Vec<Option<Duration>> {
    let mut ages: Vec<Option<Option<Duration>>> = vec![None; nodes.len()];
    for (at, node) in nodes.iter().enumerate().rev() {
        let (name, parts) = match node {
            Node::View(view) => (view.select.text.view.as_deref(), view.tables.iter().map(|(_, part)| *part).collect()),
            Node::Composed(table) => (Some(table.name.as_str()), table.nodes().collect_vec()),
            _ => continue,
        };
        let allowed = name.and_then(|name| run.state.catalog.keeping.get(name)?.max_age).max(ages[at].flatten());
        parts.into_iter().for_each(|part| ages[part] = Some(ages[part].map_or(allowed, |other| other.min(allowed))));
    }
    ages.into_iter().map(Option::flatten).collect()
}

/// A source while it is being decided whether the query needs it.
#[derive(Clone)]
enum Slot {
    /// It must be opened, unless the query turns out not to need it and it is young or unchanged.
    Unchecked(Arc<Dormant>),
    Checked(Arc<Dormant>),
    Open(Arc<dyn Source>),
}

impl Resolved<'_> {
    /// Plans the query. Opening a file starts its download, and a source within its `max_age` may be down, so where
    /// such sources are remembered it is first planned over what was remembered, to see which of them it needs.
    pub(super) async fn open_sparingly(&self) -> Result<(Job, Vec<String>)> {
        let contacts = || self.sources.iter().enumerate();
        let recall = |(id, contact): (usize, &Contact)| self.recollection.as_ref()?.dormant(id, &contact.needed);
        let mut remembered = contacts().map(recall).collect_vec();
        // Waiting for a stranger's columns, and only then asking the others, would cost a round trip.
        if remembered.iter().any(Option::is_none) {
            remembered.iter_mut().for_each(|dormant| drop(dormant.take_if(|dormant| !dormant.is_young)));
        }
        if !remembered.iter().flatten().any(|dormant| dormant.is_young || dormant.to_check().is_some()) {
            return Ok(self.assemble(self.open().await?, |_| false));
        }
        let first = contacts().zip(remembered).map(async |((id, contact), dormant)| match dormant {
            Some(dormant) => Ok(Slot::Unchecked(dormant)),
            None => self.open_source(id, contact).await.map(|(source, _)| Slot::Open(source)),
        });
        let mut slots = try_join_all(first.collect_vec()).await?;
        loop {
            let is_dormant = |id: usize| slots.get(id).is_some_and(|slot| !matches!(slot, Slot::Open(_)));
            let sources = slots.iter().zip(&self.sources).map(|(slot, contact)| match slot.clone() {
                Slot::Unchecked(dormant) | Slot::Checked(dormant) => (dormant as _, contact.collector.clone()),
                Slot::Open(source) => (source, contact.collector.clone()),
            });
            let mut planned = self.plan(sources.collect(), None).map(|opened| self.assemble(opened, is_dormant));
            let asleep = (0..slots.len()).filter(|id| is_dormant(*id)).count();
            if asleep == 0 {
                return planned;
            }
            // A mistake may be no more than a column that is not remembered.
            let plan = planned.as_mut().ok().and_then(|(job, _)| job.first_plan().ok());
            let scans = plan.map(|plan| plan.fragments().iter().flat_map(|fragment| fragment.root.scans()));
            let needed = scans.map(|scans| scans.map(|scan| scan.table.source_id).collect_vec());
            let is_needed = |id: usize| needed.as_ref().is_none_or(|needed| needed.contains(&id));
            let next = slots.into_iter().enumerate().map(|(id, slot)| self.settle(id, slot, is_needed(id)));
            slots = try_join_all(next.collect_vec()).await?;
            if slots.iter().filter(|slot| !matches!(slot, Slot::Open(_))).count() == asleep {
                return planned;
            }
        }
    }

    async fn settle(&self, id: usize, slot: Slot, is_needed: bool) -> Result<Slot> {
        let contact @ Contact { needed, wrapper, collector } = &self.sources[id];
        match slot {
            Slot::Open(_) => return Ok(slot),
            _ if is_needed => {}
            Slot::Checked(_) => return Ok(slot),
            Slot::Unchecked(dormant) if dormant.is_young => return Ok(Slot::Checked(dormant)),
            Slot::Unchecked(dormant) => {
                if let Some(version) = dormant.to_check() {
                    let _opening = collector.opening(&needed.tables);
                    if wrapper.is_at(version, collector.clone()).await {
                        return Ok(Slot::Checked(dormant));
                    }
                }
            }
        }
        Ok(Slot::Open(self.open_source(id, contact).await?.0))
    }
}
