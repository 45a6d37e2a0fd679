//! How much memory a batch keeps alive, and how to make that no more than its rows need.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, ByteView, GenericByteViewArray, MAX_INLINE_VIEW_LEN, RecordBatch, RecordBatchOptions,
};
use datafusion::arrow::buffer::Buffer;
use datafusion::arrow::datatypes::{ByteViewType, DataType};
use datafusion::common::Result;
use indexmap::IndexMap;

/// Copying so many more entries with each batch costs less than a pass over the rows to be rid of them.
const FEW_REPEATS: usize = 256;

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

/// Lists each buffer of strings once. Concatenation repeats those that its pieces share, each join multiplies the
/// repeats, and every batch that is taken from the array copies the whole list.
pub fn without_repeated_buffers(array: ArrayRef) -> Result<ArrayRef> {
    let shortened = match array.data_type() {
        DataType::Utf8View => with_distinct_buffers(array.as_string_view())?,
        DataType::BinaryView => with_distinct_buffers(array.as_binary_view())?,
        _ => None,
    };
    Ok(shortened.unwrap_or(array))
}

fn with_distinct_buffers<T: ByteViewType>(array: &GenericByteViewArray<T>) -> Result<Option<ArrayRef>> {
    let mut distinct = IndexMap::new();
    let place = |buffer: &Buffer| {
        let entry = distinct.entry((buffer.as_ptr(), buffer.len()));
        let index = entry.index() as u32;
        entry.or_insert_with(|| buffer.clone());
        index
    };
    let places: Vec<_> = array.data_buffers().iter().map(place).collect();
    if places.len() - distinct.len() <= FEW_REPEATS {
        return Ok(None);
    }
    let moved = |&view: &u128| match ByteView::from(view) {
        long if long.length > MAX_INLINE_VIEW_LEN => {
            long.with_buffer_index(places[long.buffer_index as usize]).as_u128()
        }
        _ => view,
    };
    let (views, buffers) = (array.views().iter().map(moved).collect(), Vec::from_iter(distinct.into_values()));
    Ok(Some(Arc::new(GenericByteViewArray::<T>::try_new(views, buffers, array.nulls().cloned())?)))
}

fn view_bytes<T: ByteViewType>(array: &GenericByteViewArray<T>) -> usize {
    array.views().inner().len() + buffer_bytes(array)
}

fn buffer_bytes<T: ByteViewType>(array: &GenericByteViewArray<T>) -> usize {
    array.data_buffers().iter().map(|buffer| buffer.capacity().max(buffer.len())).sum()
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::array::StringViewArray;
    use datafusion::arrow::compute::concat;

    use super::*;

    #[test]
    fn shared_buffers_are_listed_once() {
        let one = StringViewArray::from(vec![Some("longer than a view holds"), None, Some("short")]);
        let other = StringViewArray::from(vec!["twelve bytes", "thirteen byte"]);
        let all = concat(&[&one as &dyn Array, &one, &other].repeat(FEW_REPEATS)).unwrap();
        let shortened = without_repeated_buffers(Arc::clone(&all)).unwrap();
        assert_eq!((&shortened, shortened.as_string_view().data_buffers().len()), (&all, 2));
    }
}
