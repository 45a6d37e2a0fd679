//! Carries out each kind of statement.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, StringArray};
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::execution::SessionState;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tukwila_algebra::Batches;
use tukwila_monitor::{Monitor, redact};
use tukwila_wrappers::Wrapper;

use super::information::{self, type_name};
use super::open::{Permits, Resolved};
use super::resolve::Resolver;
use super::state::{Registered, State};
use super::temporary::Temporary;
use super::{Error, Parameters, Result, Session, copy, resume, settings};
use crate::analyze::Analysis;
use crate::scheduler::Job;
use crate::sql::{Object, Rendering, Select, Statement, unique};

/// All that one statement runs with.
pub struct Run {
    pub session: Session,
    pub state: Arc<State>,
    pub monitor: Monitor,
    pub parameters: Parameters,
    /// Its one `now()`, however often it starts.
    pub began: chrono::DateTime<chrono::Utc>,
    /// The wrappers of the paths and URLs in its text, which remember what made it start again.
    pub files: Mutex<HashMap<String, Arc<dyn Wrapper>>>,
    pub gates: Gates,
}

/// What has admitted a statement to those of its sources that take only so many.
pub type Gates = Arc<Mutex<Vec<Arc<Semaphore>>>>;

/// Each restart widens a column or takes a newer version of a source. Past this many, the source is changing faster than
/// it can be read.
const MAX_RESTARTS: usize = 8;
/// The width of the timeline of EXPLAIN ANALYZE.
const TIMELINE: usize = 100;

impl Run {
    /// Resolves once the first rows are ready, or there are none.
    pub async fn statement(self, statement: Statement) -> Result<Batches> {
        match statement {
            Statement::Select(select) => return resume::rows(self, select).await,
            Statement::Explain(select) => {
                self.may_explain(&select)?;
                return lines(&redact(&self.job(select).await?.0.explain()?));
            }
            Statement::ExplainAnalyze(select, rendering) => return lines(&self.analyze(select, rendering).await?),
            Statement::Analyze(select) => return self.collect_statistics(select).await,
            Statement::Describe(select) => {
                let (job, names) = self.job(select).await?;
                let plan =
                    job.session.analyzer().execute_and_check(job.plan, job.session.config_options(), |_, _| {})?;
                let types = plan.schema().fields().iter().map(|field| type_name(field.data_type()));
                return text_rows(["column_name", "data_type"], names.into_iter().zip(types).map(Into::into));
            }
            Statement::Show(Some(key)) => return text_rows([&key], [[self.state.settings.show(&key)?]]),
            Statement::Show(None) => {
                let row = |key: &str| Ok([key.into(), self.state.settings.show(key)?]);
                return text_rows(["name", "value"], settings::KEYS.into_iter().map(row).collect::<Result<Vec<_>>>()?);
            }
            Statement::ShowTables => return text_rows(["name", "kind"], information::show_tables(&self).await),
            Statement::Set { key, value } => self.session.change(|state| state.set(&key, value.as_deref()))?,
            Statement::Attach { url, name } => self.session.change(|state| {
                state.claim(&name)?;
                Ok(Arc::make_mut(&mut state.catalog).attach(&name, &url)?)
            })?,
            Statement::CreateView { name, sql, select, replace } => {
                self.job(select).await?;
                self.create(Object::View, &name, replace, |state| {
                    Arc::make_mut(&mut state.catalog).add_view(&name, &sql)?;
                    Resolver::check(state)
                })?;
            }
            Statement::CreateTable { name, select, replace } => {
                if !replace {
                    self.state.claim(&name)?;
                }
                let share_keys = self.reach(&select)?.sources.iter().all(|source| self.state.shares_keys(&source.name));
                let session = self.state.datafusion();
                let keep = |batches| Temporary::keep(&name, uniquely_named(batches), share_keys, session).boxed();
                let table = Registered::Temporary(Arc::new(self.rows(select, keep).await?));
                self.create(Object::Table, &name, replace, |state| state.register(&name, table))?;
            }
            Statement::CreateRule { text } => {
                self.session.change(|state| state.rules.create(&text, &state.rule_names()))?
            }
            Statement::Drop { object, name, if_exists } => {
                if !self.session.change(|state| state.remove(object, &name))? && !if_exists {
                    return Err(Error::Failed(format!(
                        "there is no {} `{name}`",
                        format!("{object:?}").to_lowercase()
                    )));
                }
            }
            Statement::Copy { select, target, format } => {
                let target = copy::Target::new(&target, format)?;
                let draft = self.rows(select, |batches| target.write(uniquely_named(batches)).boxed()).await?;
                self.unless_stopped()?;
                draft.commit().await?;
            }
        }
        Ok(batches(Arc::new(Schema::empty()), stream::empty()))
    }

    /// DataFusion's state for this statement.
    pub fn datafusion(&self) -> SessionState {
        let mut session = self.state.datafusion().clone();
        session.mark_start_execution();
        session.execution_props_mut().query_execution_start_time = Some(self.began);
        session
    }

    /// All that a query could read, whichever members and fallbacks it comes to.
    pub(super) fn reach(&self, select: &Select) -> Result<Resolver<'_>> {
        let mut resolver = Resolver::new(&self.state, &self.parameters, None);
        resolver.query(select.clone())?;
        Ok(resolver)
    }

    /// With `defers`, members that the query seems not to need are left alone.
    async fn resolve(&self, select: &Select, defers: bool) -> Result<Resolved<'_>> {
        let mut resolver = Resolver::new(&self.state, &self.parameters, Some(&self.monitor));
        resolver.copies = self.copies();
        resolver.filters = defers.then(Vec::new);
        resolver.query(select.clone())?;
        if !resolver.veiled.is_empty() {
            self.monitor.veil();
        }
        Resolved::new(self, resolver).await
    }

    pub async fn job(&self, select: Select) -> Result<(Job, Vec<String>)> {
        self.attempts(select, |job, names, _| async { Ok((job, names)) }).await
    }

    /// Starts a query, and resolves once its first rows are ready.
    pub(super) async fn start(&self, select: Select) -> Result<Batches> {
        self.rows(select, |batches| first_rows(batches).boxed()).await
    }

    async fn rows<'t, T>(&self, select: Select, take: impl Fn(Batches) -> BoxFuture<'t, Result<T>>) -> Result<T> {
        let run = |job: Job, names: Vec<String>, permits: Permits| {
            let rows = job.run().map(|rows| named(rows, &names));
            let taking = rows.map(|rows| {
                take(batches(
                    rows.schema(),
                    rows.inspect(move |_| {
                        let _kept = &permits;
                    }),
                ))
            });
            async { taking?.await }
        };
        self.attempts(select, run).await
    }

    /// Opens a query for `take`, and does it all again if, before `take` is done, a source asks for that or the query
    /// turns out to need other members or a fallback.
    pub(super) async fn attempts<T, F: Future<Output = Result<T>>>(
        &self,
        select: Select,
        take: impl Fn(Job, Vec<String>, Permits) -> F,
    ) -> Result<T> {
        let (mut restarts, mut defers) = (0, self.state.catalog.tables.values().any(|table| table.holds.is_some()));
        loop {
            let attempt = async {
                let resolved = self.resolve(&select, defers).await?;
                let Some((job, names)) = resolved.job().await? else { return Ok(None) };
                take(job, names, resolved.permits).await.map(Some)
            };
            // What ends an attempt may be just what calls for another, so the monitor is asked once more.
            match tokio::select! { outcome = attempt => Some(outcome), () = self.monitor.recast() => None } {
                None => {}
                Some(_) if self.monitor.recast().now_or_never().is_some() => {}
                Some(Ok(Some(taken))) => return Ok(taken),
                Some(Ok(None)) => defers = false,
                Some(Err(Error::Source(tukwila_wrappers::Error::Restart { .. }))) if restarts < MAX_RESTARTS => {
                    restarts += 1
                }
                Some(Err(error)) => return Err(error),
            }
            self.monitor.restart();
        }
    }

    async fn analyze(&self, select: Select, rendering: Rendering) -> Result<String> {
        self.may_explain(&select)?;
        let count = |batches: Batches| batches.try_fold(0, async |rows, batch| Ok(rows + batch.num_rows()));
        let rows = self.rows(select, |batches| count(batches).map(|rows| Ok(rows?)).boxed()).await?;
        self.monitor.query().add_rows(rows);
        self.monitor.query().close();
        let analysis = Analysis::of(&self.monitor);
        Ok(match rendering {
            Rendering::Text => analysis.text(TIMELINE),
            Rendering::Json => analysis.json(),
            Rendering::Html => analysis.html(),
        })
    }

    fn create(
        &self,
        object: Object,
        name: &str,
        replace: bool,
        add: impl FnOnce(&mut State) -> Result<()>,
    ) -> Result<()> {
        self.unless_stopped()?;
        self.session.change(|state| {
            if replace {
                state.remove(object, name)?;
            }
            state.claim(name)?;
            add(state)
        })
    }

    /// A query can be stopped along with its last batch, and what it has made must then not be kept.
    pub(super) fn unless_stopped(&self) -> Result<()> {
        self.monitor.fault().map_or(Ok(()), |fault| Err(fault.into()))
    }
}

/// Waits for the first rows, without taking them.
async fn first_rows(mut rest: Batches) -> Result<Batches> {
    let schema = rest.schema();
    while let Some(first) = rest.try_next().await? {
        if first.num_rows() > 0 {
            return Ok(batches(schema, stream::iter([Ok(first)]).chain(rest)));
        }
    }
    Ok(batches(schema, stream::empty()))
}

pub fn named(rows: Batches, names: &[String]) -> Batches {
    let fields = rows
        .schema()
        .fields()
        .iter()
        .zip(names)
        .map(|(field, name)| Field::new(name, field.data_type().clone(), true))
        .collect_vec();
    let schema = Arc::new(Schema::new(fields));
    batches(
        Arc::clone(&schema),
        rows.map(move |batch| {
            let (_, columns, rows) = batch?.into_parts();
            Ok(RecordBatch::try_new_with_options(
                Arc::clone(&schema),
                columns,
                &RecordBatchOptions::new().with_row_count(Some(rows)),
            )?)
        }),
    )
}

fn uniquely_named(rows: Batches) -> Batches {
    let names = unique(rows.schema().fields().iter().map(|field| field.name()));
    named(rows, &names)
}

fn lines(text: &str) -> Result<Batches> {
    text_rows(["plan"], text.lines().map(|line| [line.to_owned()]))
}

pub fn text_rows<const N: usize>(names: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> Result<Batches> {
    let batch = RecordBatch::try_from_iter(text_columns(names, &rows.into_iter().collect_vec()))?;
    Ok(batches(batch.schema(), stream::iter([Ok(batch)])))
}

pub fn text_columns<'n, const N: usize>(names: [&'n str; N], rows: &[[String; N]]) -> Vec<(&'n str, ArrayRef)> {
    let column = |n: usize| Arc::new(StringArray::from_iter_values(rows.iter().map(|row| &row[n]))) as _;
    names.into_iter().enumerate().map(|(n, name)| (name, column(n))).collect()
}

pub fn batches(
    schema: SchemaRef,
    rows: impl futures::Stream<Item = datafusion::common::Result<RecordBatch>> + Send + 'static,
) -> Batches {
    Box::pin(RecordBatchStreamAdapter::new(schema, rows))
}
