//! What footers tell the optimizer.

use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::arrow::compute::kernels::cmp::lt_eq;
use datafusion::arrow::compute::{SortOptions, concat, sort_limit};
use datafusion::arrow::datatypes::{Field, SchemaRef};
use datafusion::common::ScalarValue;
use tukwila_algebra::{ColumnStatistics, Description};

use super::footer::{Bounds, Footer};

/// Describes a table of `shards` files by the footers of some of them.
pub fn describe(schema: SchemaRef, footers: &[&Footer], shards: usize) -> Description {
    let groups = || footers.iter().flat_map(|footer| footer.groups());
    let rows: f64 = groups().map(|group| group.num_rows() as f64).sum();
    let bytes: f64 = groups().map(|group| group.compressed_size() as f64).sum();
    let scale = shards as f64 / footers.len() as f64;
    let columns = schema.fields().iter().map(|field| column(field, footers, rows.max(1.0))).collect();
    Description {
        schema,
        rows: Some(rows * scale),
        bytes: Some(bytes * scale),
        columns,
        holds: None,
        shards_hold: vec![],
    }
}

fn column(field: &Field, footers: &[&Footer], rows: f64) -> ColumnStatistics {
    let places: Vec<_> = footers.iter().filter_map(|footer| Some((*footer, footer.position(field)?))).collect();
    let chunks = || {
        places.iter().flat_map(|(footer, position)| {
            footer.groups().iter().flat_map(|group| &group.columns()[footer.leaves[*position].clone()])
        })
    };
    let width = Some(chunks().map(|chunk| chunk.compressed_size() as f64).sum::<f64>() / rows);
    let bounds: Option<Vec<Bounds>> = places.iter().map(|(footer, position)| footer.bounds(*position)).collect();
    let all = |side: fn(&Bounds) -> &dyn Array| concat(&bounds.as_ref()?.iter().map(side).collect::<Vec<_>>()).ok();
    let (Some(least), Some(greatest)) = (all(|bounds| &*bounds.least), all(|bounds| &*bounds.greatest)) else {
        return ColumnStatistics { width, ..Default::default() };
    };
    let nulls = chunks().map(|chunk| Some(chunk.statistics()?.null_count_opt()? as f64)).sum::<Option<f64>>();
    let indexed = is_sorted(&least, &greatest);
    let counts =
        chunks().map(|chunk| Some((chunk.statistics()?.distinct_count_opt()? as f64, chunk.num_values() as f64)));
    ColumnStatistics {
        distinct: distinct(&counts.flatten().collect::<Vec<_>>(), rows, indexed),
        nulls: nulls.map(|nulls| nulls / rows),
        range: extreme(&least, false).zip(extreme(&greatest, true)),
        width,
        indexed,
        required: false,
    }
}

/// The distinct values of a column, from the distinct and all values of each row group that has counted them. A short
/// last one often has not.
fn distinct(counts: &[(f64, f64)], rows: f64, sorted: bool) -> Option<f64> {
    let counted = Some(counts.iter().map(|count| count.1).sum::<f64>()).filter(|counted| *counted > rows / 2.0)?;
    let &(most, values) = counts.iter().max_by(|a, b| a.0.total_cmp(&b.0))?;
    if sorted || values >= rows {
        return Some(counts.iter().map(|count| count.0).sum::<f64>() * (rows / counted).max(1.0));
    }
    // A group that repeats its values this often has seen nearly all that there are.
    (most * 3.0 <= values).then_some(most)
}

/// Whether each row group starts where the one before it ends, and not all hold the same value.
fn is_sorted(least: &ArrayRef, greatest: &ArrayRef) -> bool {
    let steps = least.len().saturating_sub(1);
    let ordered = || lt_eq(&greatest.slice(0, steps), &least.slice(1, steps)).is_ok_and(|o| o.true_count() == steps);
    steps > 0 && ordered() && *least.slice(0, 1) != *greatest.slice(steps, 1)
}

fn extreme(values: &ArrayRef, descending: bool) -> Option<ScalarValue> {
    let first = sort_limit(values, Some(SortOptions { descending, nulls_first: false }), Some(1)).ok()?;
    (first.len() > first.null_count()).then(|| ScalarValue::try_from_array(&first, 0).ok())?
}
