//! What the scheduler offers to workers, and what they run their part with. It knows nothing of how they are reached.

use std::any::Any;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::common::Result;
use datafusion::execution::SessionState;
use tukwila_algebra::{Batches, Col, FragmentId, Reading, Rel, Scan};
use tukwila_monitor::{Collector, Monitor, Options, Part, Rulebook};
use tukwila_optimizer::{Exposure, Fragment, Optimizer, Role};
use tukwila_wrappers::Source;
use tukwila_wrappers::catalog::Catalog;

use super::Context;
use super::lower::Lowering;
use super::outcome::Outcome;
use super::pump::Sink;

/// Other processes that can do a fragment's work.
#[async_trait]
pub trait Workers: Send + Sync {
    /// Whether the result of `root` might be left with them. Its readers then wait for its end.
    fn may_keep(&self, root: &Rel, size: &Size, crew: &Crew) -> bool;

    /// The rows of `offer`, from wherever they are best computed.
    async fn run(&self, offer: Offer) -> Result<Placed>;
}

/// The workers of one query, and what they must know of it.
#[derive(Clone)]
pub struct Crew {
    pub workers: Arc<dyn Workers>,
    pub distribute: Distribute,
    pub catalog: Arc<Catalog>,
    pub rules: Rulebook,
    pub options: Options,
    /// Those that a program has added, which workers lack or know as something else.
    pub own_functions: Vec<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Distribute {
    /// Where it is expected to pay.
    #[default]
    Auto,
    /// Wherever it can be done.
    Always,
}

/// A fragment that has its keys and values.
pub struct Offer {
    pub root: Rel,
    pub size: Size,
    pub may_keep: bool,
    pub crew: Crew,
    pub site: Site,
}

pub enum Placed {
    Streams(Vec<Batches>),
    /// The whole result is ready, and has so many rows.
    Kept(Arc<dyn Elsewhere>, usize),
}

/// Rows that are in no buffer of this process.
pub trait Elsewhere: Any + Send + Sync {
    fn read(self: Arc<Self>) -> Vec<Batches>;
}

/// What the optimizer expects of a node, and of its inputs. A request has none.
#[derive(Debug, Clone, Default)]
pub struct Size {
    pub rows: f64,
    pub bytes: f64,
    /// Of a request: what it takes from its source.
    pub read_bytes: f64,
    pub inputs: Vec<Size>,
}

impl Size {
    fn of(rel: &Rel, optimizer: &Optimizer) -> Self {
        let (rows, bytes) = optimizer.size(rel);
        let Rel::Request(request) = rel else {
            let inputs = rel.inputs().into_iter().map(|input| Self::of(input, optimizer)).collect();
            return Self { rows, bytes, read_bytes: 0.0, inputs };
        };
        let read_bytes = match (&*request.input, request.table().source.reading()) {
            (Rel::Scan(Scan { limit: Some(_), .. }), _) | (_, Reading::Pages) => 0.0,
            (_, Reading::Whole) => request.table().description.bytes.unwrap_or_default(),
            (Rel::Scan(scan), Reading::Columns) => {
                let output = scan.reads.iter().map(|(column, _)| column.clone()).collect();
                optimizer.size(&Rel::Scan(Scan { output, filters: vec![], keys: vec![], ..scan.clone() })).1
            }
            _ => bytes,
        };
        Self { rows, bytes, read_bytes, inputs: vec![] }
    }
}

/// A fragment that is to be offered once it is bound.
#[derive(Clone)]
pub(super) struct Offering {
    crew: Crew,
    size: Size,
    keeper: Option<Arc<Outcome>>,
}

impl Offering {
    pub fn new(crew: &Crew, fragment: &Fragment, sink: &Sink, optimizer: &Optimizer) -> Self {
        let size = Size::of(&fragment.root, optimizer);
        let mut keys = optimizer.fragments().iter().flat_map(|other| other.root.nodes()).flat_map(Rel::keys);
        let is_wanted_here =
            fragment.role == Role::Scalar || fragment.is_ordered() || keys.any(|keys| keys.from == fragment.id);
        let keeper = match sink {
            Sink::Store(outcome) if !is_wanted_here && crew.workers.may_keep(&fragment.root, &size, crew) => {
                outcome.allow_elsewhere();
                Some(Arc::clone(outcome))
            }
            _ => None,
        };
        Self { crew: crew.clone(), size, keeper }
    }

    pub async fn run(self, root: Rel, lowering: Lowering) -> Result<Vec<Batches>> {
        let (Self { crew, size, keeper }, part) = (self, lowering.fragment.clone());
        let workers = Arc::clone(&crew.workers);
        let offer = Offer { root, size, may_keep: keeper.is_some(), crew, site: Site(lowering) };
        Ok(match (workers.run(offer).await?, keeper) {
            (Placed::Streams(partitions), _) => partitions,
            (Placed::Kept(kept, _), None) => kept.read(),
            (Placed::Kept(kept, rows), Some(outcome)) => {
                outcome.leave(kept, rows);
                part.add_rows(rows);
                vec![]
            }
        })
    }
}

/// Where operators run: the sources, results and gauges of one fragment, or of a worker's part of one.
#[derive(Clone)]
pub struct Site(Lowering);

impl Site {
    /// For running `root` on a worker. `sources` are by `Table::source_id`.
    pub fn new(
        root: &Rel,
        sources: Vec<(Arc<dyn Source>, Collector)>,
        session: Arc<SessionState>,
        monitor: Monitor,
    ) -> Self {
        let (part, context) =
            (monitor.query(), Arc::new(Context { sources, session, monitor, crew: None, visit: None }));
        Self(Lowering::new(root, &part, <_>::default(), &context, |_| Exposure::InventedRows))
    }

    pub fn session(&self) -> &Arc<SessionState> {
        &self.0.context.session
    }

    pub fn monitor(&self) -> &Monitor {
        &self.0.context.monitor
    }

    pub fn fragment(&self) -> &Part {
        &self.0.fragment
    }

    /// The part of a scan or a join.
    pub fn operator(&self, name: &str) -> &Part {
        &self.0.operators()[name]
    }

    pub fn source(&self, id: usize) -> &(Arc<dyn Source>, Collector) {
        &self.0.context.sources[id]
    }

    pub fn input(&self, id: FragmentId) -> Option<&Arc<Outcome>> {
        self.0.inputs.get(&id)
    }

    /// For what outlives the fragment, and must not keep the results that it read.
    pub fn without_inputs(&self) -> Self {
        let mut site = self.clone();
        site.0.inputs.clear();
        site
    }

    /// Makes a [`Rel::Stored`] of `id` read `rows`.
    pub fn provide(&mut self, id: FragmentId, columns: Vec<Col>, rows: Arc<dyn Elsewhere>) {
        let outcome = Outcome::of(columns, false, self.session());
        outcome.leave(rows, 0);
        outcome.rows.close();
        self.0.inputs.insert(id, Arc::new(outcome));
    }

    /// Runs `rel` in this process.
    pub async fn streams(&self, rel: &Rel) -> Result<Vec<Batches>> {
        self.0.lower(rel).await
    }
}
