//! An aggregate's expressions, compiled.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::Result;
use datafusion::common::cast::as_boolean_array;
use datafusion::execution::SessionState;
use datafusion::execution::memory_pool::MemoryPool;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::aggregate::{AggregateExprBuilder, AggregateFunctionExpr};
use itertools::Itertools;
use tukwila_algebra::{Col, checked_aggregate, compile, schema_of};

use super::keys::kept_as;
use crate::scheduler::bridge::values;

/// These keep a small state for each group, and take rows in any order.
const FUNCTIONS: [&str; 11] =
    ["count", "sum", "avg", "min", "max", "stddev", "stddev_pop", "var", "var_pop", "bool_and", "bool_or"];

pub struct Plan {
    keys: Vec<Arc<dyn PhysicalExpr>>,
    pub key_types: Vec<DataType>,
    pub calls: Vec<Call>,
    pub states: SchemaRef,
    pub output: SchemaRef,
    pub session: Arc<SessionState>,
}

pub struct Call {
    pub function: AggregateFunctionExpr,
    arguments: Vec<Arc<dyn PhysicalExpr>>,
    filter: Option<Arc<dyn PhysicalExpr>>,
    /// How many columns its state has.
    pub states: usize,
}

impl Plan {
    /// `None` if it has no groups, or a key or a function that is left to DataFusion.
    pub fn new(
        input: &[Col],
        groups: &[(Col, Expr)],
        aggregates: &[(Col, Expr)],
        session: &Arc<SessionState>,
    ) -> Result<Option<Self>> {
        let key_types: Option<Vec<_>> = groups.iter().map(|(column, _)| kept_as(column.data_type())).collect();
        let Some(key_types) = key_types.filter(|types| !types.is_empty()) else { return Ok(None) };
        let calls: Result<Option<Vec<_>>> =
            aggregates.iter().map(|(_, expr)| Call::new(expr, input, session)).collect();
        let Some(calls) = calls? else { return Ok(None) };
        let mut types = [key_types.clone(), vec![DataType::UInt64]].concat();
        for call in &calls {
            types.extend(call.function.state_fields()?.iter().map(|field| field.data_type().clone()));
        }
        Ok(Some(Self {
            keys: groups.iter().map(|(_, expr)| compile(expr, input, session.as_ref())).try_collect()?,
            key_types,
            calls,
            states: Arc::new(Schema::new(types.into_iter().map(|it| Field::new("", it, true)).collect_vec())),
            output: schema_of(&groups.iter().chain(aggregates).map(|(column, _)| column.clone()).collect_vec()),
            session: Arc::clone(session),
        }))
    }

    pub fn pool(&self) -> &Arc<dyn MemoryPool> {
        &self.session.runtime_env().memory_pool
    }

    pub fn keys(&self, rows: &RecordBatch) -> Result<Vec<ArrayRef>> {
        self.keys.iter().zip(&self.key_types).map(|(key, kept)| Ok(cast(&values(key, rows)?, kept)?)).collect()
    }
}

impl Call {
    fn new(expr: &Expr, input: &[Col], session: &SessionState) -> Result<Option<Self>> {
        let Expr::AggregateFunction(AggregateFunction { func, params }) = expr else { return Ok(None) };
        if !FUNCTIONS.contains(&func.name()) || params.distinct || !params.order_by.is_empty() {
            return Ok(None);
        }
        let arguments: Vec<_> = params.args.iter().map(|it| compile(it, input, session)).try_collect()?;
        let builder = AggregateExprBuilder::new(checked_aggregate(func), arguments.clone());
        let function = builder.schema(schema_of(input)).alias(func.name()).build()?;
        let filter = params.filter.as_ref().map(|filter| compile(filter, input, session)).transpose()?;
        let states = function.state_fields()?;
        let is_small = function.groups_accumulator_supported() && !states.iter().any(|it| it.data_type().is_nested());
        Ok(is_small.then_some(Self { function, arguments, filter, states: states.len() }))
    }

    /// Its arguments, and which rows count.
    pub fn inputs(&self, rows: &RecordBatch) -> Result<(Vec<ArrayRef>, Option<BooleanArray>)> {
        let Some(filter) = &self.filter else {
            return Ok((self.arguments.iter().map(|argument| values(argument, rows)).try_collect()?, None));
        };
        let passes = as_boolean_array(&cast(&values(filter, rows)?, &DataType::Boolean)?)?.clone();
        // The filter may be there to keep an argument from rows on which it would fail.
        let argument = |it: &Arc<dyn PhysicalExpr>| it.evaluate_selection(rows, &passes)?.into_array(rows.num_rows());
        Ok((self.arguments.iter().map(argument).try_collect()?, Some(passes)))
    }
}
