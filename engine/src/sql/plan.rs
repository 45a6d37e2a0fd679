//! Has DataFusion plan a query over the plans of its tables.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, SchemaRef, TimeUnit};
use datafusion::catalog::TableFunctionArgs;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, ParamValues, Result, ScalarValue, TableReference, plan_datafusion_err};
use datafusion::datasource::cte_worktable::CteWorkTable;
use datafusion::datasource::provider_as_source;
use datafusion::execution::SessionState;
use datafusion::logical_expr::planner::{ContextProvider, ExprPlanner, TypePlanner};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{
    AggregateUDF, Expr, ExprSchemable, HigherOrderUDF, LogicalPlan, Projection, ScalarUDF, TableSource, WindowUDF,
    cast, lit,
};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::sql::planner::{PlannerContext, SqlToRel};
use datafusion::sql::sqlparser::ast::{self, ExactNumberInfo, TimezoneInfo};

use super::operators::Operators;
use super::spelling::Spelling;
use super::{Reference, Select, SqlError, bags, dependent, first_free, firsts, scope};

/// A plan, and the names of its columns as the user knows them. These may repeat, unlike the plan's own.
pub struct Planned {
    pub plan: LogicalPlan,
    pub names: Vec<String>,
}

impl Planned {
    /// For another query to read: under the names that the user knows, made unique.
    pub fn as_table(&self) -> Result<LogicalPlan> {
        rename(self.plan.clone(), unique(self.names.iter()))
    }
}

/// The names, with a repeated one as `name:1`.
pub fn unique<'n>(names: impl Iterator<Item = &'n String>) -> Vec<String> {
    let mut seen = HashSet::new();
    names.map(|name| first_free(name, |name| seen.insert(name.to_owned()))).collect()
}

impl Select {
    /// `tables` has a plan for each of its [`references`](Select::references). The result is not optimized.
    pub fn plan(&self, tables: &[(&Reference, &LogicalPlan)], session: &SessionState) -> Result<Planned, SqlError> {
        let mut spelling = Spelling::new(self, tables);
        let mut query = self.query.clone();
        spelling.respell(&mut query)?;
        let offered =
            |table: &LogicalPlan| table.schema().fields().iter().map(|field| spelling.offered(field.name())).collect();
        let columns: HashMap<_, Vec<_>> =
            tables.iter().map(|(reference, table)| (reference.key.clone(), offered(table))).collect();
        let renamed = scope::resolve(&mut query, &columns, &self.text)?;
        let shown = |column: &Column| match renamed.get(&column.name) {
            Some(name) => spelling.shown(&Column::new_unqualified(name)),
            None => spelling.shown(column),
        };
        let plan = || {
            let mut context = Context::new(session, &self.values);
            for (reference, table) in tables {
                let names = columns[&reference.key].clone();
                context.tables.insert(reference.key.clone(), Arc::new(Inlined(rename((*table).clone(), names)?)));
            }
            let types = self.values.iter().map(|value| Arc::new(Field::new("", value.data_type(), true)));
            let types = types.map(|field| Some(field).filter(|field| !(self.is_open && field.data_type().is_null())));
            let mut state = PlannerContext::new().with_prepare_param_data_types(types.collect());
            let plan =
                SqlToRel::new(&context).sql_statement_to_plan_with_context(ast::Statement::Query(query), &mut state)?;
            let plan = if self.values.is_empty() || self.is_open {
                plan
            } else {
                plan.with_param_values(self.values.clone())?
            };
            let numbered = |node| bags::count_duplicates(node)?.transform_data(firsts::number_rows);
            dependent::decorrelate(plan.transform_up_with_subqueries(numbered)?.data)
        };
        let plan = plan().map_err(|error| self.text.planning(&error, &shown))?;
        Ok(Planned { names: plan.schema().columns().iter().map(shown).collect(), plan })
    }
}

/// `plan` with these names for its columns.
fn rename(plan: LogicalPlan, names: Vec<String>) -> Result<LogicalPlan> {
    if plan.schema().fields().iter().map(|field| field.name()).eq(&names) {
        return Ok(plan);
    }
    let columns = plan.schema().columns().into_iter().zip(names).map(|(column, name)| Expr::Column(column).alias(name));
    Projection::try_new(columns.collect(), Arc::new(plan)).map(LogicalPlan::Projection)
}

/// DataFusion puts the plan in the place of a scan, under the name that the query used.
struct Inlined(LogicalPlan);

impl TableSource for Inlined {
    fn schema(&self) -> SchemaRef {
        Arc::clone(self.0.schema().inner())
    }

    fn get_logical_plan(&self) -> Option<Cow<'_, LogicalPlan>> {
        Some(Cow::Borrowed(&self.0))
    }
}

struct Context<'s> {
    session: &'s SessionState,
    values: &'s [ScalarValue],
    tables: HashMap<TableReference, Arc<dyn TableSource>>,
    planners: Vec<Arc<dyn ExprPlanner>>,
}

impl<'s> Context<'s> {
    fn new(session: &'s SessionState, values: &'s [ScalarValue]) -> Self {
        let planners = [&[Arc::new(Operators) as _], session.expr_planners()].concat();
        Self { session, values, tables: HashMap::new(), planners }
    }
}

impl ContextProvider for Context<'_> {
    fn get_table_source(&self, name: TableReference) -> Result<Arc<dyn TableSource>> {
        self.tables.get(&name).cloned().ok_or_else(|| plan_datafusion_err!("there is no table `{name}`"))
    }

    fn get_table_function_source(&self, name: &str, arguments: Vec<Expr>) -> Result<Arc<dyn TableSource>> {
        let name = name.split('#').next().unwrap_or(name);
        let function = self.session.table_functions().get(name);
        let function = function.ok_or_else(|| plan_datafusion_err!("there is no table function `{name}`"))?;
        let context = SimplifyContext::builder()
            .with_config_options(Arc::clone(self.session.config_options()))
            .with_query_execution_start_time(self.session.execution_props().query_execution_start_time);
        let simplifier = ExprSimplifier::new(context.build());
        let bind = |expr: Expr| {
            let Expr::Placeholder(placeholder) = &expr else { return Ok(Transformed::no(expr)) };
            let value = ParamValues::from(self.values.to_vec()).get_placeholders_with_values(&placeholder.id)?;
            Ok(Transformed::yes(lit(value.value)))
        };
        let constant = |argument: Expr| {
            let mut argument = simplifier.coerce(argument.transform(bind)?.data, &DFSchema::empty())?;
            // A series of times is in nanoseconds only.
            if let DataType::Timestamp(_, zone) = argument.get_type(&DFSchema::empty())? {
                argument = cast(argument, DataType::Timestamp(TimeUnit::Nanosecond, zone));
            }
            simplifier.simplify(argument)
        };
        let arguments = arguments.into_iter().map(constant).collect::<Result<Vec<_>>>()?;
        function
            .create_table_provider_with_args(TableFunctionArgs::new(&arguments, self.session))
            .map(provider_as_source)
    }

    fn create_cte_work_table(&self, name: &str, schema: SchemaRef) -> Result<Arc<dyn TableSource>> {
        Ok(provider_as_source(Arc::new(CteWorkTable::new(name, schema))))
    }

    fn get_expr_planners(&self) -> &[Arc<dyn ExprPlanner>] {
        &self.planners
    }

    fn get_type_planner(&self) -> Option<Arc<dyn TypePlanner>> {
        Some(Arc::new(Types { zone: self.options().execution.time_zone.as_deref().map(Arc::from) }))
    }

    fn get_function_meta(&self, name: &str) -> Option<Arc<ScalarUDF>> {
        self.session.scalar_functions().get(name).cloned()
    }

    fn get_higher_order_meta(&self, name: &str) -> Option<Arc<HigherOrderUDF>> {
        self.session.higher_order_functions().get(name).cloned()
    }

    fn get_aggregate_meta(&self, name: &str) -> Option<Arc<AggregateUDF>> {
        self.session.aggregate_functions().get(name).cloned()
    }

    fn get_window_meta(&self, name: &str) -> Option<Arc<WindowUDF>> {
        self.session.window_functions().get(name).cloned()
    }

    fn get_variable_type(&self, _: &[String]) -> Option<DataType> {
        None
    }

    fn options(&self) -> &ConfigOptions {
        self.session.config_options()
    }

    fn udf_names(&self) -> Vec<String> {
        self.session.scalar_functions().keys().cloned().collect()
    }

    fn higher_order_function_names(&self) -> Vec<String> {
        self.session.higher_order_functions().keys().cloned().collect()
    }

    fn udaf_names(&self) -> Vec<String> {
        self.session.aggregate_functions().keys().cloned().collect()
    }

    fn udwf_names(&self) -> Vec<String> {
        self.session.window_functions().keys().cloned().collect()
    }
}

/// The type names that mean something else to DataFusion than to PostgreSQL, or nothing.
#[derive(Debug)]
struct Types {
    zone: Option<Arc<str>>,
}

impl TypePlanner for Types {
    fn plan_type_field(&self, name: &ast::DataType) -> Result<Option<FieldRef>> {
        use ast::DataType::*;
        // DataFusion's nanoseconds end in the year 2262.
        let data_type = match name {
            Timestamp(None, TimezoneInfo::Tz | TimezoneInfo::WithTimeZone) => {
                DataType::Timestamp(TimeUnit::Microsecond, self.zone.clone())
            }
            Timestamp(None, _) | Datetime(None) => DataType::Timestamp(TimeUnit::Microsecond, None),
            Float(ExactNumberInfo::None | ExactNumberInfo::Precision(25..)) => DataType::Float64,
            Character(_) | CharacterVarying(_) | Uuid | JSON => DataType::Utf8View,
            HugeInt => DataType::Decimal128(38, 0),
            Blob(None) => DataType::Binary,
            _ => return Ok(None),
        };
        Ok(Some(Arc::new(Field::new("", data_type, true))))
    }
}
