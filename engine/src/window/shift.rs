//! `lag` and `lead`.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::compute::{concat_batches, interleave};
use datafusion::arrow::datatypes::{DataType, SchemaRef, UInt8Type};
use datafusion::common::{Result, ScalarValue};
use datafusion::execution::async_try_stream;
use datafusion::logical_expr::Expr;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::TryStreamExt;
use itertools::Itertools;
use tukwila_algebra::Batches;

use super::{Start, with};
use crate::memory::compact;
use crate::scheduler::bridge::values;

/// So many rows are carried from batch to batch, outside the memory limit.
const FARTHEST: u64 = 1000;

#[derive(Clone)]
pub struct Shift {
    /// Where the value comes from, counted from the row that gets it.
    offset: isize,
    default: ScalarValue,
}

impl Shift {
    /// `None` for another function, or for arguments that are left to DataFusion.
    pub fn new(name: &str, arguments: &[Expr], data_type: &DataType) -> Option<Self> {
        let direction = [("lag", -1), ("lead", 1)].into_iter().find(|(own, _)| *own == name)?.1;
        let constant = |at: usize, usual: ScalarValue, of: &DataType| {
            arguments.get(at).map_or(Some(&usual), Expr::as_literal)?.cast_to(of).ok()
        };
        let offset = i64::try_from(constant(1, 1.into(), &DataType::Int64)?).ok()?;
        let default = constant(2, ScalarValue::Null, data_type)?;
        (offset.unsigned_abs() <= FARTHEST && !data_type.is_null())
            .then(|| Self { offset: direction * offset as isize, default })
    }

    /// The last rows of each batch are joined to the next: to look back at, or because they wait for their values.
    pub fn stage(self, mut input: Batches, argument: Arc<dyn PhysicalExpr>, schema: SchemaRef) -> Batches {
        let (below, own, reach) = (input.schema(), Arc::clone(&schema), self.offset.unsigned_abs());
        let rows = async_try_stream(move |mut emitter| async move {
            let mut carried = RecordBatch::new_empty(Arc::clone(&below));
            loop {
                let next = input.try_next().await?;
                let rows = concat_batches(&below, [&carried].into_iter().chain(&next))?;
                let (count, last) = (rows.num_rows(), rows.num_rows().saturating_sub(reach));
                let due = match (self.offset < 0, &next) {
                    (true, _) => carried.num_rows()..count,
                    (false, Some(_)) => 0..last,
                    (false, None) => 0..count,
                };
                if !due.is_empty() {
                    let starts = rows.column(rows.num_columns() - 1).as_primitive::<UInt8Type>().values();
                    let partitions = starts.iter().scan(0, |seen, start| {
                        *seen += u32::from(*start == Start::Partition as u8);
                        Some(*seen)
                    });
                    let partitions = partitions.collect_vec();
                    let origin = |row: usize| {
                        let other = row.checked_add_signed(self.offset);
                        other
                            .filter(|other| partitions.get(*other) == Some(&partitions[row]))
                            .map_or((1, 0), |it| (0, it))
                    };
                    let (values, default) = (values(&argument, &rows)?, self.default.to_array()?);
                    let shifted = interleave(&[&values, &default], &due.clone().map(origin).collect_vec())?;
                    emitter.emit(with(&rows.slice(due.start, due.len()), shifted, &own)?).await;
                }
                if next.is_none() {
                    return Result::Ok(());
                }
                carried = compact(rows.slice(last, count - last))?;
            }
        });
        Box::pin(RecordBatchStreamAdapter::new(schema, rows))
    }
}
