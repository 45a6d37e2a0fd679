//! Runs a query's fragments, and calls the optimizer again when rules say so.
//!
//! [`driver`] starts and stops fragments as [`states`] decides. A started fragment [`bind`]s the keys and values that it
//! waited for, is [`lower`]ed to streams, and is [`pump`]ed into its buffer or to the client.

mod bind;
pub(crate) mod bridge;
mod driver;
mod grouping;
mod lower;
mod meter;
mod outcome;
mod pump;
pub mod remote;
mod states;

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Field, Schema};
use datafusion::common::Result;
use datafusion::common::runtime::SpawnedTask;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{StreamExt, stream};
use itertools::Itertools;
use tokio::sync::mpsc;
use tukwila_algebra::{Batches, Table};
use tukwila_monitor::{Collector, Monitor};
pub use tukwila_optimizer::{Adaptive, table_source};
use tukwila_optimizer::{NoFacts, Optimizer};
use tukwila_wrappers::Source;

use self::driver::Driver;
use crate::reuse::Visit;
use crate::sql::STACK;
pub use outcome::Outcome;
pub(crate) use pump::joined;
use remote::Crew;

/// A query whose tables are described.
pub struct Job {
    /// Not yet optimized, with parameters bound. Its table scans read [`table_source`]s.
    pub plan: LogicalPlan,
    /// By `Table::source_id`.
    pub sources: Vec<(Arc<dyn Source>, Collector)>,
    pub session: Arc<SessionState>,
    pub monitor: Monitor,
    pub adaptive: Adaptive,
    pub crew: Option<Crew>,
    /// Each with where its size comes from.
    pub(crate) described: Vec<(Arc<Table>, String)>,
    /// `None` if nothing is remembered, and nothing will be.
    pub(crate) visit: Option<Arc<Visit>>,
    /// What [`Job::first_plan`] has made.
    pub(crate) planned: Option<Optimizer>,
}

/// What all fragments of a query share.
struct Context {
    sources: Vec<(Arc<dyn Source>, Collector)>,
    session: Arc<SessionState>,
    monitor: Monitor,
    crew: Option<Crew>,
    visit: Option<Arc<Visit>>,
}

/// Batches on their way to the client: enough to keep the last fragment busy while one is written out.
const BATCHES_AHEAD: usize = 2;

impl Job {
    /// The first plan, as `EXPLAIN` prints it.
    pub fn explain(mut self) -> Result<String> {
        let described = std::mem::take(&mut self.described);
        let origin = |table: &Table| described.iter().find(|(own, _)| own.name == table.name).map(|(_, origin)| origin);
        let optimizer = self.first_plan()?;
        Ok(optimizer.fragments().iter().join("")
            + &optimizer.origins(|table| origin(table).cloned().unwrap_or_default()))
    }

    pub(crate) fn first_plan(&mut self) -> Result<&Optimizer> {
        let mut optimizer = self.planned.take();
        if optimizer.is_none() {
            optimizer.insert(self.optimizer()?).plan(&NoFacts)?;
        }
        Ok(self.planned.insert(optimizer.expect("it was just made")))
    }

    fn optimizer(&self) -> Result<Optimizer> {
        Optimizer::new(self.plan.clone(), &self.session, self.adaptive, self.visit.clone().map(|visit| visit as _))
    }

    /// The names of the tables that are left to read once filters have ruled out what they can.
    pub fn tables(&self) -> Result<Vec<String>> {
        let optimizer = Optimizer::new(self.plan.clone(), &self.session, self.adaptive, None)?;
        let scans = optimizer.fragments().iter().flat_map(|fragment| fragment.root.scans());
        Ok(scans.map(|scan| scan.table.name.clone()).collect())
    }

    /// Plans and starts the query. The batches have the column names of `plan`; dropping them stops all work. The caller
    /// watches `Monitor::stopped` and ends the part `query`.
    pub fn run(mut self) -> Result<Batches> {
        let names = self.plan.schema().fields().iter().map(|field| field.name().clone()).collect_vec();
        let optimizer = self.planned.take().map_or_else(|| self.optimizer(), Ok)?;
        let columns = optimizer.fragments().last().map(|output| output.root.columns()).unwrap_or_default();
        let fields =
            names.into_iter().zip(columns).map(|(name, column)| Field::new(name, column.data_type().clone(), true));
        let schema = Arc::new(Schema::new(fields.collect_vec()));

        let (client, mut batches) = mpsc::channel(BATCHES_AHEAD);
        let driver = SpawnedTask::spawn(self.drive(optimizer, client));
        // The channel closes when the driver ends, however it ends; only its result says whether the rows are whole.
        let verdict =
            stream::once(async { pump::joined(driver.join().await) }).filter_map(async |end| end.err().map(Err));
        let rows = stream::poll_fn(move |context| batches.poll_recv(context)).map(Ok).chain(verdict);
        Ok(bridge::relabel(Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&schema), rows)), schema))
    }

    async fn drive(self, mut optimizer: Optimizer, client: mpsc::Sender<RecordBatch>) -> Result<()> {
        let _visiting = self.visit.as_ref().map(Visit::begin);
        if let Some(twin) = self.visit.as_ref().and_then(|visit| visit.twin(&optimizer)) {
            twin.await;
            optimizer = stacker::maybe_grow(STACK, STACK, || self.optimizer())?;
        }
        let Self { sources, session, monitor, crew, visit, .. } = self;
        Driver::new(optimizer, Context { sources, session, monitor, crew, visit }, client).run().await
    }
}
