//! Batches as they may leave the server in Arrow's format, which sends buffers as they are.
//!
//! The buffers of string views and dictionaries, and the slots under NULLs, can hold values of rows that a filter has
//! dropped, and that the user may have no right to. So the first two become plain arrays, which every client reads
//! besides, and the slots are cleared.

use std::sync::Arc;

use datafusion::arrow::array::MutableArrayData;
use datafusion::arrow::array::{Array, ArrayRef, RecordBatch, RecordBatchOptions, make_array};
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use datafusion::arrow::error::ArrowError;

pub fn schema(schema: &Schema) -> SchemaRef {
    let columns = schema.fields().iter().map(|column| Field::clone(&field(column)).with_nullable(true));
    Arc::new(Schema::new(columns.collect::<Vec<_>>()))
}

/// `schema` is what [`schema`] made of the batch's own.
pub fn batch(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch, ArrowError> {
    let exact = CastOptions { safe: false, ..CastOptions::default() };
    let columns = batch.columns().iter().zip(schema.fields());
    let columns = columns.map(|(column, field)| cleared(cast_with_options(column, field.data_type(), &exact)?));
    let rows = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    RecordBatch::try_new_with_options(Arc::clone(schema), columns.collect::<Result<_, _>>()?, &rows)
}

fn field(field: &FieldRef) -> FieldRef {
    Arc::new(Field::clone(field).with_data_type(plain(field.data_type())))
}

fn plain(of: &DataType) -> DataType {
    use DataType::*;
    match of {
        Utf8View => Utf8,
        BinaryView => Binary,
        Dictionary(_, values) => plain(values),
        RunEndEncoded(_, values) => plain(values.data_type()),
        List(item) | ListView(item) => List(field(item)),
        LargeList(item) | LargeListView(item) => LargeList(field(item)),
        FixedSizeList(item, size) => FixedSizeList(field(item), *size),
        Map(entries, is_sorted) => Map(field(entries), *is_sorted),
        Struct(fields) => Struct(fields.iter().map(field).collect()),
        other => other.clone(),
    }
}

/// The same values, with nothing under the NULLs at any depth.
fn cleared(array: ArrayRef) -> Result<ArrayRef, ArrowError> {
    let mut data = array.to_data();
    if let Some(nulls) = array.nulls().filter(|nulls| nulls.null_count() > 0) {
        let mut copy = MutableArrayData::new(vec![&data], true, data.len());
        for (start, end) in nulls.valid_slices().chain([(data.len(), data.len())]) {
            copy.try_extend_nulls(start - copy.len())?;
            copy.try_extend(0, start, end)?;
        }
        data = copy.freeze();
    }
    if data.child_data().is_empty() {
        return Ok(make_array(data));
    }
    let children = data.child_data().iter().map(|child| Ok(cleared(make_array(child.clone()))?.to_data()));
    let children = children.collect::<Result<_, ArrowError>>()?;
    Ok(make_array(data.into_builder().child_data(children).build()?))
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::array::{
        BooleanArray, DictionaryArray, Int64Array, StringArray, StringViewArray, StructArray,
    };
    use datafusion::arrow::compute::{filter_record_batch, nullif};
    use datafusion::arrow::datatypes::Int8Type;
    use datafusion::arrow::ipc::writer::StreamWriter;
    use datafusion::arrow::util::pretty::pretty_format_batches;

    use super::*;

    fn sent(rows: &RecordBatch) -> String {
        let mut writer = StreamWriter::try_new(vec![], &rows.schema()).unwrap();
        writer.write(rows).unwrap();
        String::from_utf8_lossy(writer.get_ref()).into()
    }

    #[test]
    fn what_a_filter_dropped_or_a_null_hides_is_not_sent() {
        let texts = ["a value that may be seen", "a secret that may not be"];
        let (first, second) = (BooleanArray::from(vec![true, false]), BooleanArray::from(vec![false, true]));
        let hide = |array: &dyn Array| nullif(array, &second).unwrap();
        let record = |array: ArrayRef| Arc::new(StructArray::try_from(vec![("x", array)]).unwrap()) as ArrayRef;
        let of = |array: ArrayRef| RecordBatch::try_from_iter([("column", array)]).unwrap();
        let dropped = |array: ArrayRef| filter_record_batch(&of(array), &first).unwrap();
        let numbers = Int64Array::from(vec![1, i64::from_ne_bytes(*b"a secret")]);
        for rows in [
            dropped(Arc::new(StringViewArray::from_iter_values(texts))),
            dropped(record(Arc::new(StringViewArray::from_iter_values(texts)))),
            dropped(Arc::new(DictionaryArray::<Int8Type>::from_iter(texts))),
            of(hide(&StringArray::from_iter_values(texts))),
            of(hide(&numbers)),
            of(record(hide(&numbers))),
            of(hide(&record(Arc::new(numbers.clone())))),
        ] {
            let safe = batch(&rows, &schema(&rows.schema())).unwrap();
            assert!(sent(&rows).contains("secret") && !sent(&safe).contains("secret"), "{rows:?}");
            let shown = |rows| pretty_format_batches(&[rows]).unwrap().to_string();
            assert_eq!(shown(safe), shown(rows));
        }
    }
}
