//! `ANALYZE`: reads the tables under a name, and notes their sizes and how their values are spread.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::common::{Column, ScalarValue, TableReference};
use datafusion::functions_aggregate::expr_fn::{approx_distinct, count, max, min};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, cast, lit};
use futures::TryStreamExt;
use tukwila_algebra::{Batches, Table};
use tukwila_optimizer::Past;

use super::open::Permits;
use super::run::{Run, text_rows};
use super::settings::Reuse;
use super::{Error, Result};
use crate::reuse::{Analysis, ColumnFacts};
use crate::scheduler::{Job, table_source};
use crate::sql::Select;

impl Run {
    /// Gives a row for each column.
    pub(super) async fn collect_statistics(mut self, select: Select) -> Result<Batches> {
        Arc::make_mut(&mut self.state).settings.reuse = Reuse::Off;
        let mut rows = vec![];
        for at in 0.. {
            let analyze = |job, _, permits| self.analyze_table(job, at, permits);
            let (name, Analysis { rows: count, columns }, is_last) = self.attempts(select.clone(), analyze).await?;
            rows.extend(columns.into_iter().map(|(column, ColumnFacts { distinct, nulls, range })| {
                let (distinct, (least, greatest)) = (distinct.map(|n| n.to_string()), range.unwrap_or_default());
                [
                    name.clone(),
                    column,
                    count.to_string(),
                    distinct.unwrap_or_default(),
                    nulls.to_string(),
                    least,
                    greatest,
                ]
            }));
            if is_last {
                break;
            }
            self.monitor.restart();
        }
        text_rows(["table_name", "column_name", "rows", "distinct", "nulls", "least", "greatest"], rows)
    }

    /// Analyzes one of the job's tables in place of running it, and says whether that was the last.
    async fn analyze_table(&self, mut job: Job, at: usize, _permits: Permits) -> Result<(String, Analysis, bool)> {
        let none = || Error::Failed("ANALYZE needs a table of a source, or a view of some".into());
        let (table, is_last) = (Arc::clone(&job.described.get(at).ok_or_else(none)?.0), at + 1 == job.described.len());
        let identity = job.visit.as_ref().and_then(|visit| visit.identity(&table));
        job.plan = summary(&table)?;
        let batches: Vec<RecordBatch> = job.run()?.try_collect().await?;
        let row = batches.iter().find(|batch| batch.num_rows() > 0).expect("an aggregate of all rows gives one");
        let text = |at: usize| {
            row.column(at).logical_null_count().eq(&0).then(|| array_value_to_string(row.column(at), 0).ok())?
        };
        let number = |at: usize| text(at)?.parse::<u64>().ok();
        let rows = number(0).unwrap_or_default();
        let facts = table.description.schema.fields().iter().zip((1..).step_by(4)).map(|(field, at)| {
            let values = number(at).unwrap_or_default();
            let (distinct, range) =
                (number(at + 1).map(|distinct| distinct.min(values)), text(at + 2).zip(text(at + 3)));
            (field.name().clone(), ColumnFacts { distinct, nulls: rows - values, range })
        });
        let analysis = Analysis { rows, columns: facts.collect() };
        if let Some(identity) = identity.filter(|_| self.monitor.labels().is_empty()) {
            let folder = self.state.settings.folder();
            self.session.shared.store.note(identity, folder.as_ref(), |notes| notes.analyzed(analysis.clone()));
        }
        Ok((table.name.clone(), analysis, is_last))
    }
}

/// One row: the number of rows, then four values for each column.
fn summary(table: &Arc<Table>) -> Result<LogicalPlan> {
    let of_column = |field: &Arc<Field>| {
        let (column, of) = (Expr::Column(Column::new_unqualified(field.name())), field.data_type());
        let only = |is_fit: bool, value: Expr| if is_fit { value } else { lit(ScalarValue::Int64(None)) };
        let (has_text, ordered) =
            (!of.is_nested() && !of.is_binary() && !of.is_null(), of.is_numeric() || of.is_temporal());
        let text = cast(column.clone(), DataType::Utf8);
        let distinct = if has_text { approx_distinct(text) } else { min(only(false, text)) };
        [count(column.clone()), distinct, min(only(ordered, column.clone())), max(only(ordered, column))]
    };
    let values = [count(lit(1))].into_iter().chain(table.description.schema.fields().iter().flat_map(of_column));
    let values = values.enumerate().map(|(at, value)| value.alias(format!("value {at}")));
    let scan = LogicalPlanBuilder::scan(TableReference::bare(&*table.name), table_source(Arc::clone(table)), None)?;
    Ok(scan.aggregate(Vec::<Expr>::new(), values)?.build()?)
}
