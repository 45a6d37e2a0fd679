//! Ranks, neighbours, and running or whole-partition totals, in one pass over partitioned and sorted rows. DataFusion's
//! operator, which runs all other windows, makes a call and a scalar for each row and a slice for each partition.
//!
//! Each function is a stage that adds its column. Between the stages the last column says what each row starts.

mod running;
mod shift;
mod whole;

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, UInt8Array, UInt32Array};
use datafusion::arrow::compute::{concat, partition, take};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef, UInt8Type};
use datafusion::common::Result;
use datafusion::execution::{SessionState, async_try_stream};
use datafusion::logical_expr::{Expr, Window, WindowFrameBound, WindowFrameUnits, WindowFunctionDefinition, lit};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;
use tukwila_algebra::Batches;

use crate::memory::Materialization;
use crate::scheduler::bridge::{self, values};
use running::{Running, running};
use shift::Shift;
pub use whole::count_partitions;

/// What a row is the first of.
#[derive(Clone, Copy)]
enum Start {
    Row,
    Peers,
    Partition,
}

pub struct Plan {
    partition_by: Vec<Arc<dyn PhysicalExpr>>,
    order_by: Vec<Arc<dyn PhysicalExpr>>,
    calls: Vec<Call>,
}

struct Call {
    name: String,
    argument: Arc<dyn PhysicalExpr>,
    argument_type: DataType,
    result: FieldRef,
    /// A row's frame ends before the next row that starts this.
    reach: Start,
    shift: Option<Shift>,
}

impl Plan {
    /// `None` unless all its functions can run here, over one window.
    pub fn new(window: &Window, session: &SessionState) -> Result<Option<Self>> {
        let input = window.input.schema();
        let compile = |expr: &Expr| session.create_physical_expr(expr.clone(), input);
        let (mut calls, mut keys) = (vec![], None);
        for (expr, result) in window.window_expr.iter().zip(&window.schema.fields()[input.fields().len()..]) {
            let Expr::WindowFunction(call) = expr.clone().unalias_nested().data else { return Ok(None) };
            let (params, frame) = (&call.params, &call.params.window_frame);
            let reach = match (&call.fun, &frame.end_bound) {
                (WindowFunctionDefinition::WindowUDF(it), _) if !it.name().ends_with("_value") => Start::Row,
                _ if !frame.start_bound.is_unbounded() => return Ok(None),
                (_, WindowFrameBound::CurrentRow) if frame.units == WindowFrameUnits::Rows => Start::Row,
                (_, WindowFrameBound::CurrentRow) => Start::Peers,
                (_, end) if end.is_unbounded() => Start::Partition,
                _ => return Ok(None),
            };
            let argument = compile(params.args.first().unwrap_or(&lit(true)))?;
            let (name, argument_type) = (call.fun.name().to_owned(), argument.data_type(input.as_arrow())?);
            let own = (params.partition_by.clone(), params.order_by.clone());
            let is_plain = !params.distinct && params.filter.is_none() && params.null_treatment.is_none();
            let shift = Shift::new(&name, &params.args, &argument_type);
            let is_known = shift.is_some()
                || params.args.len() <= 1 && running(&name, &argument_type, result.data_type()).is_some();
            if !is_plain || !is_known || expr.is_volatile() || *keys.get_or_insert_with(|| own.clone()) != own {
                return Ok(None);
            }
            calls.push(Call { name, argument, argument_type, result: Arc::clone(result), reach, shift });
        }
        let Some((partition_by, order_by)) = keys else { return Ok(None) };
        Ok(Some(Self {
            partition_by: partition_by.iter().map(compile).try_collect()?,
            order_by: order_by.iter().map(|key| compile(&key.expr)).try_collect()?,
            calls,
        }))
    }

    /// `sorted` holds whole partitions, each in the window's order. The result has one column too many, at the end.
    pub fn run(self: &Arc<Self>, sorted: Batches, session: &Arc<SessionState>) -> Batches {
        let marked = Arc::clone(self).mark(sorted);
        self.calls.iter().fold(marked, |rows, call| call.stage(rows, Arc::clone(session)))
    }

    fn mark(self: Arc<Self>, sorted: Batches) -> Batches {
        let (mut fields, mut last) = (sorted.schema().fields().to_vec(), None::<RecordBatch>);
        fields.push(Arc::new(Field::new("", DataType::UInt8, false)));
        let schema = Arc::new(Schema::new(fields));
        let own = Arc::clone(&schema);
        let marked = sorted.try_filter(|batch| std::future::ready(batch.num_rows() > 0)).map(move |batch| {
            let batch = batch?;
            let (rows, mut starts) = (batch.num_rows(), vec![Start::Row as u8; batch.num_rows()]);
            let before = last.replace(batch.slice(rows - 1, 1));
            for (keys, start) in [(&self.order_by, Start::Peers), (&self.partition_by, Start::Partition)] {
                let previous = before.clone().unwrap_or_else(|| batch.slice(0, 1));
                let joined = |key| Ok(concat(&[&values(key, &previous)?, &values(key, &batch)?])?);
                let keys: Vec<_> = keys.iter().map(joined).collect::<Result<_>>()?;
                if !keys.is_empty() {
                    partition(&keys)?.ranges().iter().skip(1).for_each(|run| starts[run.start - 1] = start as u8);
                }
            }
            if before.is_none() {
                starts[0] = Start::Partition as u8;
            }
            bridge::batch(&own, [batch.columns(), &[Arc::new(UInt8Array::from(starts))]].concat(), rows)
        });
        Box::pin(RecordBatchStreamAdapter::new(schema, marked))
    }
}

impl Call {
    /// The rows after a batch's last start wait, in a buffer that can spill, for the value at which their frame ends.
    fn stage(&self, mut input: Batches, session: Arc<SessionState>) -> Batches {
        let (below, argument, reach) = (input.schema(), Arc::clone(&self.argument), self.reach as u8);
        let mut fields = below.fields().to_vec();
        fields.insert(fields.len() - 1, Arc::clone(&self.result));
        let schema = Arc::new(Schema::new(fields));
        if let Some(shift) = self.shift.clone() {
            return shift.stage(input, argument, schema);
        }
        let mut running: Box<dyn Running> =
            running(&self.name, &self.argument_type, self.result.data_type()).expect("it was checked");
        let own = Arc::clone(&schema);
        let rows = async_try_stream(move |mut emitter| async move {
            let mut waiting: Option<(Arc<Materialization>, ArrayRef)> = None;
            loop {
                let batch = input.try_next().await?;
                let mut ready = None;
                if let Some(batch) = &batch {
                    let starts = batch.column(batch.num_columns() - 1).as_primitive::<UInt8Type>().values();
                    let ends = starts[1..].iter().positions(|start| *start >= reach).chain([starts.len() - 1]);
                    let ends = ends.map(|row| row as u32).collect_vec();
                    let at_ends = running.advance(&values(&argument, batch)?, starts, &ends)?;
                    if let Some((buffer, value)) = waiting.as_mut().filter(|_| starts[0] < reach) {
                        *value = at_ends.slice(0, 1);
                        if ends.len() == 1 {
                            buffer.push(batch.clone())?;
                            continue;
                        }
                    }
                    ready = Some((batch, ends, at_ends));
                }
                if let Some((buffer, value)) = waiting.take() {
                    buffer.close();
                    let mut held = buffer.read(1).remove(0);
                    while let Some(rows) = held.try_next().await? {
                        emitter.emit(with(&rows, spread(&value, vec![0; rows.num_rows()])?, &own)?).await;
                    }
                }
                let Some((batch, ends, at_ends)) = ready else { return Ok(()) };
                let mut frames = Vec::with_capacity(batch.num_rows());
                let whole = if reach == Start::Row as u8 { &ends[..] } else { &ends[..ends.len() - 1] };
                whole.iter().zip(0..).for_each(|(end, frame)| frames.resize(*end as usize + 1, frame));
                let done = frames.len();
                if done < batch.num_rows() {
                    let buffer = Materialization::new(Arc::clone(&below), &session);
                    buffer.push(batch.slice(done, batch.num_rows() - done))?;
                    waiting = Some((buffer, at_ends.slice(ends.len() - 1, 1)));
                }
                if done > 0 {
                    emitter.emit(with(&batch.slice(0, done), spread(&at_ends, frames)?, &own)?).await;
                }
            }
        });
        Box::pin(RecordBatchStreamAdapter::new(schema, rows))
    }
}

/// For each row, the value of its frame.
fn spread(values: &ArrayRef, frames: Vec<u32>) -> Result<ArrayRef> {
    Ok(take(values, &UInt32Array::from(frames), None)?)
}

fn with(rows: &RecordBatch, values: ArrayRef, schema: &SchemaRef) -> Result<RecordBatch> {
    let mut columns = rows.columns().to_vec();
    columns.insert(columns.len() - 1, values);
    bridge::batch(schema, columns, rows.num_rows())
}
