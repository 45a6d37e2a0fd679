//! Rules out row groups by their Bloom filters, for a few values of a column that statistics say nothing about.

use datafusion::common::ScalarValue;
use datafusion::parquet::basic::Type;
use datafusion::parquet::bloom_filter::Sbbf;
use futures::{StreamExt, TryStreamExt, stream};

use super::footer::Footer;
use crate::Result;

/// With more values than this, most row groups would pass by a false positive.
pub const MOST_VALUES: usize = 64;
/// Filters that are fetched or held at once.
const AT_ONCE: usize = 32;

/// Every wanted row has one of these values in the file's field at `position`.
pub struct Sought {
    pub position: usize,
    pub values: Vec<ScalarValue>,
}

/// Those of `groups` that may have what is sought.
pub async fn sift(footer: &Footer, groups: Vec<usize>, sought: &[Sought]) -> Result<Vec<usize>> {
    let passes = |group: usize| async move {
        for column in sought {
            if !may_have(footer, group, column).await? {
                return Ok(None);
            }
        }
        Ok(Some(group))
    };
    stream::iter(groups).map(passes).buffered(AT_ONCE).try_filter_map(futures::future::ok).try_collect().await
}

async fn may_have(footer: &Footer, group: usize, Sought { position, values }: &Sought) -> Result<bool> {
    let group = &footer.groups()[group];
    let chunk = group.column(footer.leaves[*position].start);
    let place = chunk.bloom_filter_offset().zip(chunk.bloom_filter_length().map(i64::from));
    // A filter takes about a byte for each distinct value. A column with few has them in every group, and is not worth
    // the round trip.
    let place = place.filter(|(_, length)| (group.num_rows() / 2..group.compressed_size() / 2).contains(length));
    let range = place.and_then(|(start, length)| Some(u64::try_from(start).ok()?..start.checked_add(length)? as u64));
    let Some(range) = range.filter(|range| !range.is_empty() && range.end <= footer.length) else { return Ok(true) };

    let (start, arrival) = footer.spans.cover(std::slice::from_ref(&range), None).remove(0);
    let bytes = arrival.await?.slice((range.start - start) as usize..(range.end - start) as usize);
    let Some(filter) = Sbbf::from_bytes(&bytes).ok().filter(|filter| filter.num_blocks() > 0) else { return Ok(true) };
    // A value is hashed as it is stored.
    Ok(values.iter().any(|value| match (value, chunk.column_type()) {
        (ScalarValue::Int32(Some(number)) | ScalarValue::Date32(Some(number)), Type::INT32) => filter.check(number),
        (ScalarValue::Int64(Some(number)), Type::INT64) => filter.check(number),
        (ScalarValue::Utf8View(Some(text)), Type::BYTE_ARRAY) => filter.check(text.as_str()),
        _ => true,
    }))
}
