//! Turns a fragment's operators into streams, one for each partition.

use std::sync::Arc;

use datafusion::common::{Result, internal_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use foldhash::HashMap;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, stream};
use itertools::Itertools;
use tokio::sync::mpsc::UnboundedSender;
use tukwila_algebra::{Batches, Col, FragmentId, Opaque, Rel, Request, Sieve, Stored, Table, compile, schema_of};
use tukwila_monitor::{Kind, Part};
use tukwila_optimizer::Exposure;
use tukwila_wrappers::ScanContext;

use super::Context;
use super::bind::bind;
use super::bridge::{self, Input, map};
use super::grouping::group;
use super::meter::{Stakes, meter};
use super::outcome::Outcome;
use super::remote::Offering;
use crate::join::join;
use crate::memory::compact;
use crate::reuse::Tasks;

#[derive(Clone)]
pub struct Lowering {
    pub(super) context: Arc<Context>,
    pub(super) fragment: Part,
    pub(super) inputs: HashMap<FragmentId, Arc<Outcome>>,
    operators: HashMap<String, Part>,
    /// By the number of the scan.
    exposures: HashMap<usize, Exposure>,
    reuse: Option<Arc<Tasks>>,
    /// Whom to tell that this fragment has stopped reading an input.
    leavings: Option<(FragmentId, UnboundedSender<Leaving>)>,
}

/// A reader that wants no more of an input.
#[derive(Clone, Copy)]
pub struct Leaving {
    pub reader: FragmentId,
    pub input: FragmentId,
}

/// It lives as long as some partition of one read does.
struct Interest(Leaving, UnboundedSender<Leaving>);

impl Drop for Interest {
    fn drop(&mut self) {
        self.1.send(self.0).ok();
    }
}

impl Lowering {
    pub fn new(
        root: &Rel,
        part: &Part,
        inputs: HashMap<FragmentId, Arc<Outcome>>,
        context: &Arc<Context>,
        exposure: impl Fn(&Table) -> Exposure,
    ) -> Self {
        let (mut operators, mut exposures) = (HashMap::default(), HashMap::default());
        for node in root.nodes() {
            let Some((name, estimate)) = node.part() else { continue };
            let operator = match node {
                Rel::Request(request) => {
                    exposures.extend(
                        request
                            .input
                            .scans()
                            .map(|scan| exposure(&scan.table))
                            .max()
                            .map(|worst| (request.number, worst)),
                    );
                    part.scan(&name, &tables(request), &context.sources[request.table().source_id].1)
                }
                _ => part.child(Kind::Join, &name),
            };
            operator.estimate(estimate);
            operators.insert(name, operator);
        }
        let (context, fragment) = (Arc::clone(context), part.clone());
        Self { context, fragment, inputs, operators, exposures, reuse: None, leavings: None }
    }

    /// The fragment's joins and scans, by name.
    pub fn operators(&self) -> &HashMap<String, Part> {
        &self.operators
    }

    /// Has it play back and record results.
    pub fn reusing(self, reuse: Option<Tasks>) -> Self {
        Self { reuse: reuse.map(Arc::new), ..self }
    }

    /// Has it tell when it stops reading an input. With workers, whose work may run again, it could yet come back.
    pub fn telling(self, reader: FragmentId, leavings: &UnboundedSender<Leaving>) -> Self {
        Self { leavings: self.context.crew.is_none().then(|| (reader, leavings.clone())), ..self }
    }

    pub async fn fragment(self, root: Rel, offering: Option<Offering>) -> Result<Vec<Batches>> {
        match self.reuse.clone() {
            Some(reuse) => reuse.fragment(self.compute(root, offering)).await,
            None => self.compute(root, offering).await,
        }
    }

    async fn compute(self, mut root: Rel, offering: Option<Offering>) -> Result<Vec<Batches>> {
        bind(&mut root, &self.inputs).await?;
        match offering {
            Some(offering) => offering.run(root, self).await,
            None => self.lower(&root).await,
        }
    }

    fn session(&self) -> &SessionState {
        &self.context.session
    }

    pub(super) fn lower<'a>(&'a self, rel: &'a Rel) -> BoxFuture<'a, Result<Vec<Batches>>> {
        let part = rel.part().map(|(name, _)| self.operators[&name].clone());
        async move {
            match (rel, part) {
                (Rel::Request(request), Some(part)) => self.request(request, part),
                (Rel::Join(spec), Some(part)) => {
                    let (left, right) = (self.lower(&spec.left).await?, self.lower(&spec.right).await?);
                    Ok(meter(join(spec, left, right, part.clone(), self.session())?, part, None))
                }
                (Rel::Stored(stored), _) => {
                    let input = stored.fragment;
                    let interest = self.leavings.clone().map(|(reader, to)| Interest(Leaving { reader, input }, to));
                    read(stored, &self.inputs[&input], self.session(), interest)
                }
                (Rel::Filter { input, predicates }, _) => {
                    let sieves = Sieve::all(predicates, &[], &input.columns(), self.session())?;
                    Ok(map(self.lower(input).await?, &rel.columns(), move |batch| Sieve::apply(&sieves, batch)))
                }
                (Rel::Project { input, columns }, _) => {
                    self.project(self.lower(input).await?, &input.columns(), columns)
                }
                (Rel::Union { inputs, columns }, _) => self.union(inputs, columns).await,
                (Rel::Aggregate { input, groups, aggregates }, _) => {
                    let (rows, session) = (self.lower(input).await?, &self.context.session);
                    Ok(self.watch("aggregate", group(rows, &input.columns(), groups, aggregates, session).await?))
                }
                (Rel::Sort { input, order, fetch }, _) => {
                    let plan = LogicalPlanBuilder::from(bridge::hole(&input.columns())?)
                        .sort_with_limit(order.clone(), *fetch)?;
                    Ok(self.watch("sort", self.delegate(plan.build()?, rel).await?))
                }
                (Rel::Limit { input, skip, fetch }, _) => {
                    self.delegate(
                        LogicalPlanBuilder::from(bridge::hole(&input.columns())?).limit(*skip, *fetch)?.build()?,
                        rel,
                    )
                    .await
                }
                (Rel::Opaque(Opaque { plan, .. }), _) => {
                    let name = plan.display().to_string().to_lowercase();
                    let name = name.split(':').next().unwrap_or_default();
                    Ok(self.watch(name, self.delegate(plan.as_ref().clone(), rel).await?))
                }
                (Rel::Scan(_) | Rel::Request(_) | Rel::Join(_), _) => {
                    internal_err!("a scan or a join was left out of the plan")
                }
            }
        }
        .boxed()
    }

    /// Shows the rules an operator that has no name of its own in the plan.
    fn watch(&self, name: &str, partitions: Vec<Batches>) -> Vec<Batches> {
        meter(partitions, self.fragment.child(Kind::Operator, name), None)
    }

    fn request(&self, request: &Request, part: Part) -> Result<Vec<Batches>> {
        let Context { sources, session, monitor, .. } = &*self.context;
        let context =
            ScanContext { part: part.clone(), session: Arc::clone(session), estimated_rows: request.estimated_rows };
        let partitions =
            Arc::clone(&sources[request.table().source_id].0).scan(request.input.as_ref().clone(), context)?;
        let stakes = Stakes {
            tables: tables(request).join(", "),
            exposure: self.exposures[&request.number],
            monitor: monitor.clone(),
        };
        let partitions = meter(partitions, part.clone(), Some(stakes));
        Ok(match &self.reuse {
            Some(reuse) => reuse.request(request, part, partitions),
            None => partitions,
        })
    }

    fn project(&self, input: Vec<Batches>, below: &[Col], columns: &[(Col, Expr)]) -> Result<Vec<Batches>> {
        let exprs: Vec<_> = columns.iter().map(|(_, expr)| compile(expr, below, self.session())).try_collect()?;
        let columns = columns.iter().map(|(column, _)| column.clone()).collect_vec();
        let schema = schema_of(&columns);
        Ok(map(input, &columns, move |batch| {
            let values = exprs.iter().map(|expr| bridge::values(expr, &batch)).try_collect()?;
            bridge::batch(&schema, values, batch.num_rows())
        }))
    }

    /// Each partition takes whichever of its share of the inputs is ready.
    async fn union(&self, inputs: &[Rel], columns: &[Col]) -> Result<Vec<Batches>> {
        let mut shares = (0..self.session().config().target_partitions()).map(|_| vec![]).collect_vec();
        let mut turns = (0..shares.len()).cycle();
        for input in inputs {
            for (partition, turn) in self.lower(input).await?.into_iter().zip(&mut turns) {
                shares[turn].push(partition);
            }
        }
        let schema = schema_of(columns);
        let merged =
            |share| Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&schema), stream::select_all(share))) as Batches;
        Ok(shares.into_iter().map(|share| bridge::relabel(merged(share), Arc::clone(&schema))).collect())
    }

    /// Has DataFusion run `plan`, whose holes are the inputs of `rel`.
    async fn delegate(&self, plan: LogicalPlan, rel: &Rel) -> Result<Vec<Batches>> {
        let mut inputs = vec![];
        for input in rel.inputs() {
            inputs.push(match (rel, input) {
                (Rel::Opaque(Opaque { rereads: true, .. }), _) => self.rereadable(input)?,
                // These keep batches, and count each one's string buffers in full.
                (Rel::Opaque(_) | Rel::Sort { fetch: None, .. }, _) => {
                    Input::once(map(self.lower(input).await?, &input.columns(), compact))
                }
                _ => Input::once(self.lower(input).await?),
            });
        }
        bridge::run(plan, inputs, schema_of(&rel.columns()), &self.context.session).await
    }

    fn rereadable(&self, input: &Rel) -> Result<Input> {
        let Rel::Stored(stored) = input.clone() else {
            return internal_err!("an input that is read again was not stored");
        };
        let (outcome, session) = (Arc::clone(&self.inputs[&stored.fragment]), Arc::clone(&self.context.session));
        Ok(Input::repeatable(move || Ok(stream::select_all(read(&stored, &outcome, &session, None)?).boxed())))
    }
}

fn read(
    stored: &Stored,
    outcome: &Outcome,
    session: &SessionState,
    interest: Option<Interest>,
) -> Result<Vec<Batches>> {
    let (columns, positions): (Vec<_>, Vec<_>) =
        stored.columns.iter().map(|(here, there)| (here.clone(), outcome.position(there))).unzip();
    let (sieves, schema) = (Sieve::all(&[], &stored.keys, &columns, session)?, schema_of(&columns));
    Ok(map(outcome.read(session), &columns, move |batch| {
        let _kept = &interest;
        let values = positions.iter().map(|at| Arc::clone(batch.column(*at))).collect();
        Sieve::apply(&sieves, bridge::batch(&schema, values, batch.num_rows())?)
    }))
}

fn tables(request: &Request) -> Vec<String> {
    request.input.scans().map(|scan| scan.table.name.clone()).unique().collect()
}
