//! Makes rows fit the schema that their client was told of before the query ran.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::{Field, SchemaRef};
use tukwila_engine::session::type_name;

use super::{Error, ErrorKind, Result};

pub fn conform(batch: RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    // A column that was renamed or moved would pass for another. One without a name of its own is called by its text.
    let is_renamed = |(own, told): (&Arc<Field>, &Arc<Field>)| own.name() != told.name() && !told.name().contains('$');
    if batch.num_columns() != schema.fields().len()
        || batch.schema().fields().iter().zip(schema.fields()).any(is_renamed)
    {
        return Err(changed("its columns are others"));
    }
    let columns = batch.columns().iter().zip(schema.fields()).map(|(column, field)| fit(column, field));
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(Arc::clone(schema), columns.collect::<Result<_>>()?, &options)?)
}

fn fit(column: &ArrayRef, field: &Field) -> Result<ArrayRef> {
    let (from, to) = (column.data_type(), field.data_type());
    if from == to {
        return Ok(Arc::clone(column));
    }
    let cast = |array, to| cast_with_options(array, to, &CastOptions { safe: false, ..Default::default() }).ok();
    let is_exact = |fitted: &ArrayRef| {
        from.is_null()
            || to.is_string()
            || cast_with_options(fitted, from, &CastOptions::default()).is_ok_and(|back| back == Arc::clone(column))
    };
    let why = || format!("`{}` is now {}, and its values do not fit {}", field.name(), type_name(from), type_name(to));
    cast(column, to).filter(is_exact).ok_or_else(|| changed(&why()))
}

fn changed(how: &str) -> Error {
    Error::new(ErrorKind::Failed, format!("the result has changed since the statement was prepared: {how}"))
}
