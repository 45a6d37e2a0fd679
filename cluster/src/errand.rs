//! Stages as plans for datafusion-distributed: one node for each, with its shuffles between them.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, internal_datafusion_err, internal_err};
use datafusion::execution::TaskContext;
use datafusion::physical_expr::expressions::col;
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties};
use datafusion::prelude::SessionConfig;
use datafusion_distributed::{
    DistributedExec, DistributedExt, DistributedLeafExec, NetworkBoundary, NetworkCoalesceExec, NetworkShuffleExec,
    RouteTasksEvent, RouteTasksEventResponse,
};
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use futures::future::BoxFuture;
use futures::{FutureExt, TryStreamExt};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use tukwila_algebra::{Batches, Rel, schema_of};
use tukwila_engine::scheduler::remote::Site;
use tukwila_wrappers::{Loan, Pin};
use url::Url;
use uuid::Uuid;

use crate::access::{Access, STREAM_WINDOW};
use crate::parcel::{Blob, Node, pack, pack_columns, pack_rows, unpack, unpack_rows};
use crate::place::{Feed, Stage};
use crate::post::Desk;
use crate::report::Reply;
use crate::streams::merged;

/// What a task of one node does.
#[derive(Serialize, Deserialize)]
pub enum Errand {
    /// Gives these.
    Rows(Blob),
    /// Gives the rows of a stage to the next.
    Feed(Order),
    /// Runs the last stage, and reports.
    Head(Order, Brief),
}

#[derive(Serialize, Deserialize)]
pub struct Order {
    pub run: u128,
    pub root: Node,
    pub borrowings: Vec<Borrowing>,
    /// The number and the columns of each result that it reads, and the run that has kept it, if one has. The others
    /// are the node's children, in order.
    pub results: Vec<(usize, Blob, Option<u128>)>,
}

#[derive(Serialize, Deserialize)]
pub struct Borrowing {
    pub request: usize,
    pub source: String,
    pub table: String,
    pub schema: Blob,
    pub pin: Pin,
    pub shares: usize,
}

/// What all stages of a run must know of its query.
#[derive(Clone, Serialize, Deserialize)]
pub struct Brief {
    pub timezone: String,
    pub rules: String,
    pub adaptive: bool,
    pub user: Option<String>,
    /// The rows stay on the worker until the run is dropped.
    pub keeps: bool,
}

type Plan = Arc<dyn ExecutionPlan>;

/// One attempt at a piece.
pub struct Dispatch<'a> {
    pub run: Uuid,
    pub site: &'a Site,
    pub loans: &'a HashMap<usize, Loan>,
    /// The worker of each task.
    pub seats: &'a [Url],
    pub stages: usize,
}

impl Dispatch<'_> {
    /// The [`Reply`]s of all tasks. They do not end: dropping them is what ends the run.
    pub async fn start(mut self, stage: &Stage, brief: Brief, access: &Access) -> Result<Batches> {
        let (order, children) = self.order(stage).await?;
        let head = node(&Errand::Head(order, brief), Reply::schema(&schema_of(&stage.rel.columns())), children)?;
        let replies = self.numbered(&NetworkCoalesceExec::try_new(head, self.seats.len(), 1)?)?;
        let seats = self.seats.to_vec();
        let config = configured(SessionConfig::new(), access)?.with_distributed_route_tasks_handler(
            move |_: RouteTasksEvent| Some(Ok(RouteTasksEventResponse::new(seats.clone()))),
        );
        let context = TaskContext::default().with_session_config(config);
        let context = context.with_runtime(Arc::clone(self.site.session().runtime_env()));
        DistributedExec::new(Arc::new(CoalescePartitionsExec::new(replies))).execute(0, Arc::new(context))
    }

    fn order<'s>(&'s mut self, stage: &'s Stage) -> BoxFuture<'s, Result<(Order, Vec<Plan>)>> {
        async move {
            let (mut results, mut children) = (vec![], vec![]);
            for (id, feed) in &stage.feeds {
                let (columns, keeper) = match feed {
                    Feed::Shuffled(below, keys) => {
                        let (schema, (order, inputs)) = (schema_of(&below.rel.columns()), self.order(below).await?);
                        let keys = keys.iter().map(|key| col(key.name(), &schema)).try_collect()?;
                        let rows = node(&Errand::Feed(order), schema, inputs)?;
                        let hashed = Arc::new(RepartitionExec::try_new(rows, Partitioning::Hash(keys, 1))?);
                        children.push(self.numbered(&NetworkShuffleExec::try_new(hashed, self.seats.len())?)?);
                        (below.rel.columns(), None)
                    }
                    Feed::Copied(rel) | Feed::Dealt(rel) => {
                        let hands = if matches!(feed, Feed::Dealt(_)) { self.seats.len() } else { 1 };
                        children.push(rows(self.site, rel, hands).await?);
                        (rel.columns(), None)
                    }
                    Feed::Kept(kept) => (kept.columns.clone(), Some(kept.run.as_u128())),
                };
                results.push((id.0, pack_columns(&columns)?, keeper));
            }
            let borrowings = stage.rel.nodes().filter_map(|node| self.borrowing(node)).try_collect()?;
            Ok((Order { run: self.run.as_u128(), root: Node::of(&stage.rel)?, borrowings, results }, children))
        }
        .boxed()
    }

    fn borrowing(&self, node: &Rel) -> Option<Result<Borrowing>> {
        let Rel::Request(request) = node else { return None };
        let (table, Loan { pin, shares, .. }) = (request.table(), &self.loans[&request.number]);
        Some(pack_rows(&table.description.schema, []).map(|schema| Borrowing {
            request: request.number,
            source: table.source.name().to_owned(),
            table: table.name.clone(),
            schema,
            pin: pin.clone(),
            shares: *shares,
        }))
    }

    /// Gives the stage below `boundary` its identity. The library's planner would, but it also runs a single task here.
    fn numbered(&mut self, boundary: &dyn NetworkBoundary) -> Result<Plan> {
        let mut stage = boundary.input_stage().clone();
        if let datafusion_distributed::Stage::Local(stage) = &mut stage {
            self.stages += 1;
            (stage.query_id, stage.num) = (self.run, self.stages);
        }
        Ok(boundary.with_input_stage(stage)?)
    }
}

/// The rows of `rel`, dealt to so many `hands`. With one, every task gets it.
async fn rows(site: &Site, rel: &Rel, hands: usize) -> Result<Plan> {
    let schema = schema_of(&rel.columns());
    let batches: Vec<_> = merged(Arc::clone(&schema), site.streams(rel).await?).try_collect().await?;
    let hand = |hand| {
        let dealt = batches.iter().skip(hand).step_by(hands).cloned();
        node(&Errand::Rows(pack_rows(&schema, dealt)?), Arc::clone(&schema), vec![])
    };
    let mut variants: Vec<_> = (0..hands).map(hand).try_collect()?;
    Ok(if hands == 1 {
        variants.remove(0)
    } else {
        Arc::new(DistributedLeafExec::try_new(variants[0].clone(), variants)?)
    })
}

/// What the coordinator and the workers both need in order to exchange plans and rows.
pub fn configured(config: SessionConfig, access: &Access) -> Result<SessionConfig> {
    config
        .with_distributed_user_codec(Codec)
        .with_distributed_channel_resolver(access.clone())
        .with_distributed_metrics_collection(false)?
        .with_distributed_worker_connection_buffer_budget_bytes(STREAM_WINDOW as usize / 2)
}

fn node(errand: &Errand, schema: SchemaRef, children: Vec<Plan>) -> Result<Plan> {
    Ok(ErrandExec::plan(pack(errand)?.into(), schema, children))
}

/// It has one partition: within a task, the engine shares the work among its own.
#[derive(Clone)]
struct ErrandExec {
    errand: Arc<[u8]>,
    children: Vec<Plan>,
    properties: Arc<PlanProperties>,
}

impl ErrandExec {
    fn plan(errand: Arc<[u8]>, schema: SchemaRef, children: Vec<Plan>) -> Plan {
        let (equivalences, partitioning) = (EquivalenceProperties::new(schema), Partitioning::UnknownPartitioning(1));
        let properties = PlanProperties::new(equivalences, partitioning, EmissionType::Both, Boundedness::Bounded);
        Arc::new(Self { errand, children, properties: Arc::new(properties) })
    }
}

impl ExecutionPlan for ErrandExec {
    fn name(&self) -> &str {
        "ErrandExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        self.children.iter().collect()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self { children, ..Self::clone(&self) }))
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> Result<Batches> {
        let Some(desk) = context.session_config().get_extension::<Desk>() else {
            return internal_err!("only a worker runs errands");
        };
        let inputs = self.children.iter().map(|child| child.execute(0, Arc::clone(&context))).try_collect()?;
        desk.run(unpack(&self.errand)?, self.schema(), inputs, &context)
    }
}

impl DisplayAs for ErrandExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{self:?}")
    }
}

impl fmt::Debug for ErrandExec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "ErrandExec: {} bytes", self.errand.len())
    }
}

#[derive(Debug)]
struct Codec;

impl PhysicalExtensionCodec for Codec {
    fn try_encode(&self, node: Plan, bytes: &mut Vec<u8>, _: &dyn PhysicalProtoConverterExtension) -> Result<()> {
        let own: &ErrandExec = node.downcast_ref().ok_or_else(|| internal_datafusion_err!("not an errand"))?;
        *bytes = pack(&(pack_rows(&node.schema(), [])?, &*own.errand))?;
        Ok(())
    }

    fn try_decode(
        &self,
        bytes: &[u8],
        children: &[Plan],
        _: &TaskContext,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Plan> {
        let (schema, errand): (Blob, Blob) = unpack(bytes)?;
        Ok(ErrandExec::plan(errand.into(), unpack_rows(&schema)?.0, children.to_vec()))
    }
}
