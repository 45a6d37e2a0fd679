//! Statements that are parsed once and run many times.
//!
//! A query over sources is planned at each run, since its plan depends on what they hold then. One that reads no table
//! and calls only immutable functions folds into its rows, and those are its plan from then on.

use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Volatility;
use datafusion::sql::sqlparser::ast::{self, Visit, Visitor};
use futures::future::ready;
use futures::{FutureExt, TryStreamExt, stream};
use itertools::Itertools;
use parking_lot::Mutex;
use tukwila_algebra::Batches;

use super::run::{Run, batches};
use super::state::State;
use super::{Output, Parameters, Query, Result, Session};
use crate::sql::{STACK, Statement, Template, Text};

/// A parsed statement. It belongs to no session.
pub struct Prepared {
    template: Template,
    output: Output,
    /// Its rows, if it is a constant, and the time zone in which they were computed.
    folded: Arc<Mutex<Option<(&'static str, RecordBatch)>>>,
}

/// What a statement takes and gives.
#[derive(Debug, Clone)]
pub struct Shape {
    /// For each of [`Prepared::parameters`]. Text, if its place asks for no type.
    pub parameters: Vec<DataType>,
    pub schema: SchemaRef,
}

/// Folded rows are outside the memory limit, so only small ones are kept.
const FOLDED_BYTES: usize = 16 << 10;

impl Prepared {
    pub fn new(sql: &str) -> Result<Self> {
        let template = Template::parse(Text { sql: sql.into(), view: None })?;
        let output = match template.query {
            Some(_) => Output::Rows,
            None => Output::of(&template.bind(&unknown(&template, &Parameters::new()))?),
        };
        Ok(Self { template, output, folded: Arc::default() })
    }

    pub fn sql(&self) -> &str {
        &self.template.text.sql
    }

    /// Their names without the `$`, each once. Numbers come first, in their order.
    pub fn parameters(&self) -> &[String] {
        &self.template.parameters
    }

    pub fn output(&self) -> Output {
        self.output
    }

    /// Whether it has turned out to be a constant.
    pub fn is_folded(&self) -> bool {
        self.folded.lock().is_some()
    }

    /// The same statement, with whatever `reword` does to its syntax tree if it is a query.
    pub fn reworded<T>(&self, reword: impl FnOnce(&mut ast::Query) -> T) -> (Self, Option<T>) {
        self.template.with_stack(|| {
            let mut template = self.template.clone();
            let outcome = template.query.as_mut().map(reword);
            (Self { template, output: self.output, folded: Arc::default() }, outcome)
        })
    }

    fn is_constant(&self, state: &State) -> bool {
        let is_constant = |query: &ast::Query| query.visit(&mut Variables(state)).is_continue();
        self.parameters().is_empty() && self.template.query.as_ref().is_some_and(is_constant)
    }
}

/// `known`, and NULL for the other parameters.
fn unknown(template: &Template, known: &Parameters) -> Parameters {
    template.parameters.iter().map(|name| (name.clone(), ScalarValue::Null)).chain(known.clone()).collect()
}

impl Session {
    /// As [`query`](Self::query), without the parsing.
    pub fn run(&self, prepared: &Prepared, parameters: &Parameters) -> Result<Query> {
        let state = self.state();
        let zone = state.settings.timezone();
        if let Some((_, rows)) = prepared.folded.lock().as_ref().filter(|(folded_in, _)| *folded_in == zone) {
            return Ok(Query::of(self, Output::Rows, parameters, |_| ready(Ok(only(rows.clone()))).boxed()));
        }
        let statement = prepared.template.bind(parameters)?;
        if !prepared.is_constant(&state) {
            return Query::new(self, statement, parameters);
        }
        let folded = Arc::clone(&prepared.folded);
        let fold = async move |run: Run| {
            let zone = run.state.settings.timezone();
            let rows = run.statement(statement).await?;
            let rows = concat_batches(&rows.schema(), &rows.try_collect::<Vec<_>>().await?)?;
            *folded.lock() = (rows.get_array_memory_size() <= FOLDED_BYTES).then(|| (zone, rows.clone()));
            Ok(only(rows))
        };
        Ok(Query::of(self, Output::Rows, parameters, |run| fold(run).boxed()))
    }

    /// Opens the sources that a statement names, and reads no rows. The values in `known` give the types of their
    /// parameters. The shape comes as the query's schema: its columns, and after them one for each parameter.
    pub fn describe(&self, prepared: &Prepared, known: &Parameters) -> Result<Query> {
        let template = &prepared.template;
        let (statement, parameters) = match template.open(known) {
            Some(select) => (Statement::Select(select?), known.clone()),
            None => (template.bind(&unknown(template, known))?, unknown(template, known)),
        };
        self.state().permit(&statement)?;
        let given = |name| known.get(name).map(ScalarValue::data_type).filter(|given| !given.is_null());
        let (given, is_open) = (template.parameters.iter().map(given).collect_vec(), template.query.is_some());
        let output = prepared.output;
        let describe = async move |run: Run| {
            let mut types = given.iter().map(|given| given.clone().unwrap_or(DataType::Utf8)).collect_vec();
            let columns = match (statement, output) {
                (Statement::Select(select), _) => {
                    let (job, names) = run.job(select).await?;
                    let plan = stacker::maybe_grow(STACK, STACK, || {
                        let mut plan = job.plan;
                        if is_open && !types.is_empty() {
                            // Two places may ask for different types, and text serves both.
                            let mut asked = plan.get_parameter_types().unwrap_or_default();
                            for (at, of) in types.iter_mut().enumerate().filter(|(at, _)| given[*at].is_none()) {
                                let asked = asked.remove(&format!("${}", at + 1)).flatten();
                                *of = asked.filter(|asked| !asked.is_null()).unwrap_or(DataType::Utf8);
                            }
                            let nulls: Vec<_> = types.iter().map(ScalarValue::try_from).try_collect()?;
                            plan = plan.with_param_values(nulls)?;
                        }
                        job.session.analyzer().execute_and_check(plan, job.session.config_options(), |_, _| {})
                    })?;
                    names.into_iter().zip(plan.schema().fields().iter().map(|of| of.data_type().clone())).collect()
                }
                (Statement::Describe(_), _) => {
                    ["column_name", "data_type"].map(|name| (name.into(), DataType::Utf8)).into()
                }
                (_, Output::Text) => vec![("plan".into(), DataType::Utf8)],
                (_, Output::Nothing) => vec![],
                (statement, Output::Rows) => {
                    let schema = run.statement(statement).await?.schema();
                    schema.fields().iter().map(|field| (field.name().clone(), field.data_type().clone())).collect()
                }
            };
            let fields = columns.into_iter().chain(types.into_iter().map(|of| ("$".to_owned(), of)));
            let schema = Schema::new(fields.map(|(name, of)| Field::new(name, of, true)).collect_vec());
            Ok(batches(Arc::new(schema), stream::empty()))
        };
        Ok(Query::of(self, Output::Rows, &parameters, |run| describe(run).boxed()))
    }
}

impl Shape {
    /// From the schema that [`Session::describe`] gives.
    pub fn new(prepared: &Prepared, described: &Schema) -> Self {
        let (columns, parameters) = described.fields().split_at(described.fields().len() - prepared.parameters().len());
        Self {
            parameters: parameters.iter().map(|field| field.data_type().clone()).collect(),
            schema: Arc::new(Schema::new(columns)),
        }
    }
}

fn only(rows: RecordBatch) -> Batches {
    batches(rows.schema(), stream::iter([Ok(rows)]))
}

/// Breaks at whatever could make two runs differ.
struct Variables<'s>(&'s State);

impl Visitor for Variables<'_> {
    type Break = ();

    fn pre_visit_table_factor(&mut self, _: &ast::TableFactor) -> ControlFlow<()> {
        ControlFlow::Break(())
    }

    fn pre_visit_expr(&mut self, expr: &ast::Expr) -> ControlFlow<()> {
        let ast::Expr::Function(call) = expr else { return ControlFlow::Continue(()) };
        match self.0.datafusion().scalar_functions().get(&call.name.to_string().to_lowercase()) {
            Some(function) if function.signature().volatility == Volatility::Immutable => ControlFlow::Continue(()),
            _ => ControlFlow::Break(()),
        }
    }
}
