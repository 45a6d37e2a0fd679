//! Decides which parts of a fragment run on workers, and cuts those into stages. No I/O.
//!
//! Every stage has the same number of tasks, and each row of its relation comes from exactly one of them. An operator
//! joins a stage only if that stays true:
//!
//! - A filter, a projection and a union treat each row on its own.
//! - A join does once equal keys are on one task; or once each task has all of a side whose unmatched rows it discards.
//! - An aggregate does once equal groups are on one task. Most are first computed in part, where the rows are.
//! - A limit, with or without an order, is applied by each task and again by the coordinator.

use std::any::Any;
use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::Expr;
use itertools::Itertools;
use tukwila_algebra::{Col, FragmentId, Join, JoinKind, KeySet, Namer, Opaque, Rel, Request, Stored};
use tukwila_engine::scheduler::remote::{Crew, Distribute, Site, Size};
use tukwila_optimizer::{Definitions, Split, type_of};
use tukwila_wrappers::Loan;
use url::Url;

use crate::parcel::{stock, travels};
use crate::run::Kept;

/// A relation that all tasks compute together, and what its reads of results stand for.
pub struct Stage {
    pub rel: Rel,
    pub feeds: Vec<(FragmentId, Feed)>,
}

pub enum Feed {
    /// Each row goes to the task that the hash of these columns names.
    Shuffled(Stage, Vec<Col>),
    /// Rows of the coordinator's, all for every task.
    Copied(Rel),
    /// Rows of the coordinator's, each for one task.
    Dealt(Rel),
    /// Each task reads what an earlier one has left on its worker.
    Kept(Arc<Kept>),
}

/// A relation on the workers.
pub struct Flow {
    pub stage: Stage,
    /// It holds aggregates or top rows, which a second run over other shares need not repeat.
    pub is_summary: bool,
    /// Its tasks were chosen by the hash of these, if any.
    hashed_by: Vec<Col>,
    is_shuffled: bool,
    /// See [`weight`].
    weight: f64,
    bytes: f64,
}

pub enum Spot {
    Here(Rel),
    There(Flow),
}

pub struct Placer<'a> {
    site: &'a Site,
    /// By the number of the request.
    loans: &'a HashMap<usize, Loan>,
    seats: &'a [Url],
    distribute: Distribute,
    context: Arc<TaskContext>,
    namer: Namer,
    last_id: usize,
    /// The flows that the coordinator reads, as the results that it knows them by.
    pub pieces: Vec<(FragmentId, Flow)>,
}

/// Starting tasks takes a few round trips and some milliseconds, in which a fast link brings about a tenth of this.
pub const WORTH_SPREADING: f64 = (16 << 20) as f64;
/// How much faster a file at hand is read than a far one.
const AT_HAND: f64 = 16.0;
/// A result is sent within a plan, which the coordinator and each worker hold in memory.
const MOST_SENT_BYTES: usize = 64 << 20;
/// The coordinator adds up so many groups from each task in less time than a shuffle takes to start.
const FEW_GROUPS: f64 = 10_000.0;

/// The bytes that workers would take off the coordinator's link, or as many as take as long.
pub fn weight(request: &Request, size: &Size) -> f64 {
    size.read_bytes / if request.table().source.link().is_some() { 1.0 } else { AT_HAND }
}

impl<'a> Placer<'a> {
    pub fn new(site: &'a Site, loans: &'a HashMap<usize, Loan>, seats: &'a [Url], crew: &Crew) -> Self {
        let (context, namer, distribute) = (stock(site, crew), Namer::beyond_plans(), crew.distribute);
        Self { site, loans, seats, distribute, context, namer, last_id: usize::MAX / 2, pieces: vec![] }
    }

    pub fn place(&mut self, mut rel: Rel, size: &Size) -> Result<Spot> {
        match &rel {
            Rel::Request(request) => {
                let Some(loan) = self.loans.get(&request.number) else { return Ok(Spot::Here(rel)) };
                let weight = if loan.shares > 1 { weight(request, size) } else { 0.0 };
                return Ok(Spot::There(Flow { weight, bytes: size.bytes, ..Flow::of(rel, vec![]) }));
            }
            Rel::Stored(Stored { fragment, .. }) => {
                let kept =
                    kept(self.site, *fragment).filter(|kept| kept.venue.seats == self.seats && self.travels(&rel));
                let Some(feed) = kept.map(|kept| (*fragment, Feed::Kept(kept))) else { return Ok(Spot::Here(rel)) };
                return Ok(Spot::There(Flow { weight: f64::INFINITY, bytes: size.bytes, ..Flow::of(rel, vec![feed]) }));
            }
            Rel::Opaque(Opaque { rereads: true, .. }) => return Ok(Spot::Here(rel)),
            _ => {}
        }
        let inputs = rel.inputs_mut().into_iter().zip(&size.inputs);
        let spots: Vec<_> = inputs.map(|(input, size)| self.place(input.take(), size)).try_collect()?;
        let is_movable = spots.iter().any(|spot| matches!(spot, Spot::There(_)))
            && spots.iter().all(|spot| matches!(spot, Spot::Here(rel) if self.can_send(rel)) || spot.is_there())
            && self.travels(&rel);
        let mut spot = match rel {
            _ if !is_movable => self.here(rel, spots)?,
            Rel::Join(join) => self.join(*join, spots, size)?,
            Rel::Aggregate { groups, aggregates, .. } => self.aggregate(groups, aggregates, spots, size)?,
            Rel::Filter { .. } | Rel::Project { .. } | Rel::Union { .. } => Spot::There(self.row_by_row(rel, spots)),
            Rel::Sort { fetch: Some(_), .. } => self.twice(rel.clone(), rel, spots, size)?,
            Rel::Limit { skip, fetch: Some(fetch), .. } => {
                let each = Rel::Limit {
                    input: Box::new(Rel::empty(vec![])),
                    skip: 0,
                    fetch: Some(skip.saturating_add(fetch)),
                };
                self.twice(each, rel, spots, size)?
            }
            _ => self.here(rel, spots)?,
        };
        if let Spot::There(flow) = &mut spot {
            flow.bytes = size.bytes;
        }
        Ok(spot)
    }

    /// What the coordinator runs for the rows of `spot`: a read of a piece, if that pays.
    pub fn gather(&mut self, spot: Spot) -> Result<Rel> {
        let flow = match spot {
            Spot::Here(rel) => return Ok(rel),
            Spot::There(flow) => flow,
        };
        // Rows that only pass through workers still fill the coordinator's link.
        if !self.is_worthwhile(&flow, flow.is_summary || flow.is_shuffled || flow.bytes < flow.weight / 2.0) {
            return flow.stage.gathered();
        }
        let (id, read) = self.stand_in(&flow.stage.rel);
        self.pieces.push((id, flow));
        Ok(read)
    }

    pub fn is_worthwhile(&self, flow: &Flow, spares_coordinator: bool) -> bool {
        self.distribute == Distribute::Always || spares_coordinator && flow.weight >= WORTH_SPREADING
    }

    fn here(&mut self, mut rel: Rel, spots: Vec<Spot>) -> Result<Spot> {
        for (input, spot) in rel.inputs_mut().into_iter().zip(spots) {
            *input = self.gather(spot)?;
        }
        Ok(Spot::Here(rel))
    }

    fn row_by_row(&mut self, rel: Rel, spots: Vec<Spot>) -> Flow {
        let flows = spots.into_iter().map(|spot| self.spread(spot, Feed::Dealt)).collect_vec();
        let hashed_by = match &rel {
            Rel::Filter { .. } => flows[0].hashed_by.clone(),
            Rel::Project { columns, .. } => renamed(&flows[0].hashed_by, columns),
            _ => vec![],
        };
        Flow { hashed_by, ..Flow::over(rel, flows) }
    }

    /// `each` on every task, and then `all` on the coordinator.
    fn twice(&mut self, each: Rel, all: Rel, spots: Vec<Spot>, size: &Size) -> Result<Spot> {
        let mut flow = self.row_by_row(each, spots);
        flow.is_summary |= matches!(all, Rel::Sort { .. });
        flow.bytes = size.bytes * self.seats.len() as f64;
        self.here(all, vec![Spot::There(flow)])
    }

    fn join(&mut self, join: Join, spots: Vec<Spot>, size: &Size) -> Result<Spot> {
        let (left, right) = spots.into_iter().collect_tuple().expect("a join has two inputs");
        let columns = [left.columns(), right.columns()].concat();
        // NOT IN must see the NULLs of the whole right side.
        let is_usable = |(left, right): &&(Expr, Expr)| {
            join.kind != JoinKind::NotIn && is_hashable(left, &columns) && is_hashable(right, &columns)
        };
        let (left_keys, right_keys): (Vec<_>, Vec<_>) = join.on.iter().filter(is_usable).cloned().unzip();
        let is_cheaper = |copied: usize| {
            left_keys.is_empty() || size.inputs[copied].bytes * self.seats.len() as f64 <= size.inputs[1 - copied].bytes
        };
        let copies_right = !right.is_there() && join.kind != JoinKind::Full && is_cheaper(1);
        let copies_left = !left.is_there() && join.kind == JoinKind::Inner && is_cheaper(0);
        let flows = if copies_left || copies_right {
            [self.spread(left, Feed::Copied), self.spread(right, Feed::Copied)]
        } else if left_keys.is_empty() {
            return self.here(Rel::Join(Box::new(join)), vec![left, right]);
        } else {
            let (left, right) = (self.spread(left, Feed::Dealt), self.spread(right, Feed::Dealt));
            [self.shuffle(left, left_keys)?, self.shuffle(right, right_keys)?]
        };
        let hashed_by =
            if join.kind == JoinKind::Full { vec![] } else { flows[usize::from(copies_left)].hashed_by.clone() };
        Ok(Spot::There(Flow { hashed_by, ..Flow::over(Rel::Join(Box::new(join)), flows.into()) }))
    }

    fn aggregate(
        &mut self,
        groups: Definitions,
        aggregates: Definitions,
        spots: Vec<Spot>,
        size: &Size,
    ) -> Result<Spot> {
        let mut flow = self.spread(spots.into_iter().next().expect("an aggregate has an input"), Feed::Dealt);
        let (columns, unfilled) = (flow.stage.rel.columns(), Box::new(Rel::empty(vec![])));
        let aggregate = |aggregates| Rel::Aggregate { input: unfilled.clone(), groups: groups.clone(), aggregates };
        if renamed(&flow.hashed_by, &groups).is_empty() {
            let split = Split::new(&aggregates, |_| true, &columns, &mut self.namer)?;
            if let Some(split) = split.filter(|split| !split.keeps_inputs) {
                let partial = Flow { is_summary: true, ..Flow::over(aggregate(split.partial.clone()), vec![flow]) };
                return self.add_up(partial, split, &groups, size);
            }
            let keys = groups.iter().map(|(_, expr)| expr.clone()).filter(|expr| is_hashable(expr, &columns));
            let keys = keys.collect_vec();
            if keys.is_empty() {
                return self.here(aggregate(aggregates), vec![Spot::There(flow)]);
            }
            flow = self.shuffle(flow, keys)?;
        }
        let hashed_by = renamed(&flow.hashed_by, &groups);
        Ok(Spot::There(Flow { hashed_by, is_summary: true, ..Flow::over(aggregate(aggregates), vec![flow]) }))
    }

    fn add_up(&mut self, partial: Flow, split: Split, groups: &Definitions, size: &Size) -> Result<Spot> {
        let (columns, groups) = (partial.stage.rel.columns(), groups.iter().map(|(it, _)| (it.clone(), it.expr())));
        let keys = groups.clone().map(|(_, key)| key).filter(|key| is_hashable(key, &columns)).collect_vec();
        let is_few = size.rows < FEW_GROUPS && self.distribute == Distribute::Auto;
        if keys.is_empty() || is_few {
            return Ok(Spot::Here(split.finish(self.gather(Spot::There(partial))?, groups.collect())));
        }
        let mut flow = self.shuffle(partial, keys)?;
        flow.stage.rel = split.finish(flow.stage.rel, groups.collect());
        Ok(Spot::There(flow))
    }

    fn shuffle(&mut self, mut flow: Flow, keys: Vec<Expr>) -> Result<Flow> {
        let (columns, mut computed, mut hashed_by) = (flow.stage.rel.columns(), vec![], vec![]);
        for key in keys {
            hashed_by.push(match columns.iter().find(|column| column.is(&key)) {
                Some(column) => column.clone(),
                None => {
                    let column = self.namer.column("key", type_of(&key, &columns)?);
                    computed.push((column.clone(), key));
                    column
                }
            });
        }
        if hashed_by == flow.hashed_by {
            return Ok(flow);
        }
        let (id, read) = self.stand_in(&flow.stage.rel);
        if !computed.is_empty() {
            let columns = columns.iter().map(|column| (column.clone(), column.expr())).chain(computed).collect();
            flow.stage.rel = Rel::Project { input: Box::new(flow.stage.rel), columns };
        }
        let stage = Stage { rel: read, feeds: vec![(id, Feed::Shuffled(flow.stage, hashed_by.clone()))] };
        Ok(Flow { stage, hashed_by, is_shuffled: true, ..flow })
    }

    /// Sends what is on the coordinator as a `feed`.
    fn spread(&mut self, spot: Spot, feed: fn(Rel) -> Feed) -> Flow {
        match spot {
            Spot::There(flow) => flow,
            Spot::Here(rel) => {
                let (id, read) = self.stand_in(&rel);
                Flow::of(read, vec![(id, feed(rel))])
            }
        }
    }

    /// Whether it only reads results that are complete, here, and small.
    fn can_send(&self, rel: &Rel) -> bool {
        let bytes = rel.nodes().map(|node| match node {
            Rel::Stored(stored) => {
                self.site.input(stored.fragment).filter(|it| it.elsewhere().is_none()).map(|it| it.rows.bytes())
            }
            Rel::Filter { .. } | Rel::Project { .. } | Rel::Union { .. } => Some(0),
            _ => None,
        });
        bytes.sum::<Option<usize>>().is_some_and(|bytes| bytes <= MOST_SENT_BYTES)
    }

    fn travels(&self, node: &Rel) -> bool {
        travels(node, &self.context)
    }

    /// A read of a new result that has the columns of `rel`.
    fn stand_in(&mut self, rel: &Rel) -> (FragmentId, Rel) {
        self.last_id += 1;
        (FragmentId(self.last_id), read_of(FragmentId(self.last_id), rel.columns()))
    }
}

impl Spot {
    fn is_there(&self) -> bool {
        matches!(self, Self::There(_))
    }

    fn columns(&self) -> Vec<Col> {
        let (Self::Here(rel) | Self::There(Flow { stage: Stage { rel, .. }, .. })) = self;
        rel.columns()
    }
}

impl Flow {
    pub fn of(rel: Rel, feeds: Vec<(FragmentId, Feed)>) -> Self {
        let stage = Stage { rel, feeds };
        Self { stage, is_summary: false, hashed_by: vec![], is_shuffled: false, weight: 0.0, bytes: 0.0 }
    }

    /// `rel` with `inputs` in the place of its own.
    fn over(rel: Rel, inputs: Vec<Flow>) -> Self {
        let mut flow = Self::of(rel, vec![]);
        for (place, input) in flow.stage.rel.inputs_mut().into_iter().zip(inputs) {
            *place = input.stage.rel;
            flow.stage.feeds.extend(input.stage.feeds);
            flow.is_summary |= input.is_summary;
            flow.is_shuffled |= input.is_shuffled;
            flow.weight += input.weight;
        }
        flow
    }
}

impl Stage {
    /// The same work, for one process.
    pub fn gathered(&self) -> Result<Rel> {
        let mut rel = self.rel.clone();
        rel.edit(&mut |node| {
            let Rel::Stored(Stored { fragment, .. }) = node else { return Ok(()) };
            match self.feeds.iter().find(|(id, _)| id == fragment).map(|(_, feed)| feed) {
                Some(Feed::Shuffled(stage, _)) => *node = stage.gathered()?.select(&node.columns()),
                Some(Feed::Copied(rel) | Feed::Dealt(rel)) => *node = rel.clone(),
                Some(Feed::Kept(_)) | None => {}
            }
            Ok(())
        })?;
        Ok(rel)
    }

    /// This one and all that feed it.
    pub fn all(&self) -> Vec<&Self> {
        let below =
            self.feeds.iter().flat_map(|(_, feed)| if let Feed::Shuffled(it, _) = feed { it.all() } else { vec![] });
        below.chain([self]).collect()
    }
}

pub fn read_of(fragment: FragmentId, columns: Vec<Col>) -> Rel {
    let columns = columns.into_iter().map(|column| (column.clone(), column)).collect();
    Rel::Stored(Stored { fragment, columns, keys: vec![] })
}

/// The result of `fragment`, if it is on workers.
pub fn kept(site: &Site, fragment: FragmentId) -> Option<Arc<Kept>> {
    (Arc::clone(site.input(fragment)?.elsewhere()?) as Arc<dyn Any + Send + Sync>).downcast().ok()
}

/// What `definitions` call `keys`; nothing, unless they pass on every one.
fn renamed(keys: &[Col], definitions: &Definitions) -> Vec<Col> {
    let name = |key: &Col| definitions.iter().find(|(_, expr)| key.is(expr)).map(|(column, _)| column.clone());
    keys.iter().map(name).collect::<Option<_>>().unwrap_or_default()
}

/// Whether values that are equal have one hash, wherever and however often it is computed.
fn is_hashable(key: &Expr, columns: &[Col]) -> bool {
    !key.is_volatile() && type_of(key, columns).is_ok_and(|it| KeySet::supports(&it) || it == DataType::Boolean)
}
