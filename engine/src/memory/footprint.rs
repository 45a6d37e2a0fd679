//! How much memory a batch keeps alive, and how to make that no more than its rows need.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, GenericByteViewArray, RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::{ByteViewType, DataType};
use datafusion::common::Result;

/// The bytes of the rows of a compacted batch. A slice counts only its part of the whole.
pub fn footprint(batch: &RecordBatch) -> usize {
    let bytes = |array: &ArrayRef| match array.data_type() {
        DataType::Utf8View => view_bytes(array.as_string_view()),
        DataType::BinaryView => view_bytes(array.as_binary_view()),
        other => match other.primitive_width() {
            Some(width) => width * array.len(),
            None => array.to_data().get_slice_memory_size().unwrap_or_else(|_| array.get_buffer_memory_size()),
        },
    };
    batch.columns().iter().map(bytes).sum()
}

/// Copies the strings out of buffers that are mostly garbage, as they are after a filter or a join.
pub fn compact(batch: RecordBatch) -> Result<RecordBatch> {
    let (schema, mut columns, rows) = batch.into_parts();
    for array in &mut columns {
        let compacted = match array.data_type() {
            DataType::Utf8View => compact_views(array.as_string_view()),
            DataType::BinaryView => compact_views(array.as_binary_view()),
            _ => None,
        };
        if let Some(compacted) = compacted {
            *array = compacted;
        }
    }
    Ok(RecordBatch::try_new_with_options(schema, columns, &RecordBatchOptions::new().with_row_count(Some(rows)))?)
}

fn compact_views<T: ByteViewType>(array: &GenericByteViewArray<T>) -> Option<ArrayRef> {
    let kept = buffer_bytes(array);
    // Buffers smaller than the views themselves, such as a dictionary's, are not worth a look.
    (kept > array.views().inner().len() / 2 && kept > 2 * array.total_buffer_bytes_used())
        .then(|| Arc::new(array.gc()) as ArrayRef)
}

fn view_bytes<T: ByteViewType>(array: &GenericByteViewArray<T>) -> usize {
    array.views().inner().len() + buffer_bytes(array)
}

fn buffer_bytes<T: ByteViewType>(array: &GenericByteViewArray<T>) -> usize {
    array.data_buffers().iter().map(|buffer| buffer.capacity().max(buffer.len())).sum()
}
