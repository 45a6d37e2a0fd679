//! Cuts a request into parts that have no row in common.
//!
//! | Parts | By | For |
//! |---|---|---|
//! | [`slices`] | where rows are stored | several processes of one server |
//! | [`batches`] | the keys that are shipped | sending keys while the rows of others come back |
//! | [`ranges`] | the values of a column | copies, which each store rows in their own way |

use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::arrow::compute::{concat, partition, sort_to_indices, take};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, lit};
use itertools::Itertools;
use tukwila_algebra::{Abilities, Col, KeyFilter, KeySet, Namer, Rel, Scan};

use super::lease::Lease;
use super::sql::{Form, is_listed, is_served_by_index};
use crate::{ScanContext, Share};

/// A server process sends this many rows in about the time that it takes to start another and warm its caches.
const SLICE_ROWS: f64 = 100_000.0;
/// About what one server process can send. Over a slower link, more of them would only wait.
const FAST_LINK: f64 = 40e6;
/// Until a link has been measured, it is taken to be fast if it is this short.
const NEARBY: Duration = Duration::from_millis(5);
/// Looking up this many keys takes longer than a round trip, and MySQL still has the memory to plan it.
const BATCH_KEYS: usize = 20_000;
/// A range of this size takes several round trips to arrive at 100 Mbit/s, and is cheap to ask for twice.
const RANGE_BYTES: f64 = 1e6;
const MOST_RANGES: usize = 4096;
/// Without an index, each range is a pass over the whole table.
const MOST_PASSES: usize = 12;

/// Conditions that cut a request into parts for several connections, where one would be the limit: it reads one table
/// from end to end, and sends many rows over a fast link.
pub fn slices(lease: &Lease, request: &Rel, context: &ScanContext) -> Option<Vec<String>> {
    lease.opened.export.as_ref()?;
    let scan = whole_pass(request)?;
    let table = &lease.opened.tables[scan.table.relation];
    let extent = table.extent?;
    let fast = lease
        .link()
        .is_none_or(|link| link.round_trip < NEARBY || link.bytes_per_second.is_some_and(|speed| speed > FAST_LINK));
    let count = (context.estimated_rows.or(table.rows)? / SLICE_ROWS) as usize;
    let count = count.min(lease.database.spec.concurrency).min(context.session.config().target_partitions().max(2));
    (fast && count > 1).then(|| (0..count).map(|index| slice(lease, extent, Share { index, count })).collect())
}

/// The ends are open, for rows that lie beyond the extent.
pub fn slice(lease: &Lease, (first, last): (i64, i64), Share { index, count }: Share) -> String {
    let step = (last.abs_diff(first) / count as u64) as i64;
    let cut = |cut: usize, operator: &str| {
        let (column, at) = lease.opened.dialect.position(first.wrapping_add(step.wrapping_mul(cut as i64)))?;
        (0 < cut && cut < count).then(|| format!("{column} {operator} {at}"))
    };
    [cut(index, ">="), cut(index + 1, "<")].into_iter().flatten().join(" AND ")
}

/// The request for each run of its keys, if those are many.
///
/// A database may find more equal than the engine does, or be sent no keys after all. So it is exact bounds that keep
/// the batches apart.
pub fn batches(lease: &Lease, request: &Rel, context: &ScanContext) -> Option<Vec<Rel>> {
    let size = |keys: &KeyFilter| keys.set.as_ref().map_or(0, |set| set.len());
    let scan = request.scans().exactly_one().ok()?;
    let lead = scan.keys.iter().max_by_key(|keys| size(keys)).filter(|lead| size(lead) >= 2 * BATCH_KEYS)?;
    let keeps_keys_apart = request.nodes().all(|node| match node {
        Rel::Aggregate { groups, .. } => groups.iter().any(|(_, group)| *group == lead.expr),
        node => is_row_by_row(node),
    });
    // The keys of other fragments go with every batch.
    let (own, others): (Vec<_>, Vec<_>) = scan.keys.iter().partition(|keys| keys.from == lead.from);
    if !keeps_keys_apart || !is_listed(lead, scan) || others.iter().copied().map(size).sum::<usize>() > BATCH_KEYS {
        return None;
    }
    let mut count = size(lead) / BATCH_KEYS;
    if !is_served_by_index(lead, scan) {
        // Each batch is then a pass over the table, which pays only beside the others.
        let cores = context.session.config().target_partitions().max(2);
        count = count.min(lease.opened.export.as_ref().map_or(1, |_| lease.database.spec.concurrency.min(cores)));
    }
    (count > 1).then_some(())?;

    let rows = |keys: &KeyFilter| concat(&keys.set.as_ref()?.rows().iter().map(AsRef::as_ref).collect_vec()).ok();
    let unsorted = rows(lead)?;
    let order = sort_to_indices(&unsorted, None, None).ok()?;
    let order = order.slice(unsorted.null_count(), unsorted.len() - unsorted.null_count());
    let sorted = |keys: &KeyFilter| take(&rows(keys)?, &order, None).ok();
    let (leading, columns) = (sorted(lead)?, own.iter().copied().map(sorted).collect::<Option<Vec<ArrayRef>>>()?);
    let runs = partition(std::slice::from_ref(&leading)).ok()?.ranges();
    let batch = |runs: &[std::ops::Range<usize>]| {
        let (start, end) = (runs.first()?.start, runs.last()?.end);
        let bound = |row| ScalarValue::try_from_array(&leading, row).ok().map(lit);
        let mut scan = Scan { keys: others.iter().copied().cloned().collect(), ..scan.clone() };
        scan.filters.extend([lead.expr.clone().gt_eq(bound(start)?), lead.expr.clone().lt_eq(bound(end - 1)?)]);
        for (keys, column) in own.iter().zip(&columns) {
            let set = KeySet::new(column.data_type().clone(), vec![column.slice(start, end - start)]).ok()?;
            scan.keys.push(KeyFilter { set: Some(Arc::new(set)), ..(*keys).clone() });
        }
        over(lease, request, scan)
    };
    runs.chunks(runs.len().div_ceil(count)).map(batch).collect()
}

/// How to cut a request by a column of whole numbers.
pub struct Ranges<'r> {
    request: &'r Rel,
    /// The request's scan, which also reads the column.
    scan: Scan,
    column: Col,
    count: usize,
    /// The column's least and greatest value, roughly, if the statistics have them.
    pub ends: Option<(ScalarValue, ScalarValue)>,
}

/// For a request that reads one table from end to end, and whose reply is about `bytes` long.
pub fn ranges<'r>(lease: &Lease, request: &'r Rel, bytes: f64) -> Option<Ranges<'r>> {
    let few_keys = |scan: &&Scan| scan.keys.iter().flat_map(|keys| &keys.set).all(|set| set.len() < BATCH_KEYS);
    let mut scan = whole_pass(request).filter(few_keys)?.clone();
    let columns = lease.opened.tables[scan.table.relation].columns.iter().enumerate();
    let whole_numbers =
        columns.filter(|(_, column)| column.data_type.is_signed_integer() && column.form == Form::Plain);
    let (position, best) = whole_numbers
        .rev()
        .max_by_key(|(_, column)| (column.statistics.indexed, column.statistics.distinct.map(|count| count as u64)))?;
    let most = if best.statistics.indexed { MOST_RANGES } else { MOST_PASSES };
    let count = Some(((bytes / RANGE_BYTES) as usize).min(most)).filter(|count| *count > 1)?;
    let column = Namer::default().column("stripe/", best.data_type.clone());
    scan.reads.push((column.clone(), position));
    Some(Ranges { request, scan, column, count, ends: best.statistics.range.clone() })
}

impl Ranges<'_> {
    /// A statement whose one row has the column's ends.
    pub fn ends_sql(&self, lease: &Lease) -> Option<String> {
        let table = &lease.opened.tables[self.scan.table.relation];
        let column = lease.opened.dialect.quote(&table.columns[self.scan.position(self.column.name())?].name);
        Some(format!("SELECT min({column}), max({column}) FROM {}", table.name))
    }

    /// The first and the last part are open, so the ends need not be right.
    pub fn between(&self, lease: &Lease, (least, greatest): &(ScalarValue, ScalarValue)) -> Option<Vec<Rel>> {
        let number = |end: &ScalarValue| i64::try_from(end.cast_to(&DataType::Int64).ok()?).ok().map(i128::from);
        let (least, greatest, count) = (number(least)?, number(greatest)?, self.count as i128);
        let cuts = (1..count).map(|cut| (least + (greatest - least) * cut / count) as i64).dedup();
        let cuts = cuts.map(|cut| ScalarValue::from(cut).cast_to(self.column.data_type()).ok().map(lit));
        let (cuts, column) = (cuts.collect::<Option<Vec<Expr>>>()?, || self.column.expr());
        let first = column().lt(cuts.first()?.clone()).or(column().is_null());
        let middle = cuts.iter().cloned().tuple_windows().map(|(from, to)| column().gt_eq(from).and(column().lt(to)));
        let part = |condition| {
            let mut scan = self.scan.clone();
            scan.filters.push(condition);
            over(lease, self.request, scan)
        };
        [first].into_iter().chain(middle).chain([column().gt_eq(cuts.last()?.clone())]).map(part).collect()
    }
}

/// About how many bytes the reply to a request has.
pub fn reply_bytes(request: &Rel, context: &ScanContext) -> f64 {
    /// With its separator, where the statistics do not tell.
    const VALUE_BYTES: f64 = 10.0;
    let width = |column: &Col| {
        let known = |scan: &Scan| scan.table.description.columns[scan.position(column.name())?].width;
        request.scans().find_map(known).unwrap_or(VALUE_BYTES)
    };
    context.estimated_rows.unwrap_or_default() * (VALUE_BYTES + request.columns().iter().map(width).sum::<f64>())
}

fn is_row_by_row(node: &Rel) -> bool {
    matches!(node, Rel::Scan(Scan { limit: None, .. }) | Rel::Filter { .. } | Rel::Project { .. })
}

/// The scan of a request that goes row by row through all of one table.
pub fn whole_pass(request: &Rel) -> Option<&Scan> {
    let scan = request.scans().next().filter(|_| request.nodes().all(is_row_by_row))?;
    let conditions = scan.filters.iter().chain(scan.keys.iter().map(|keys| &keys.expr));
    let mut tested = conditions.flat_map(|condition| condition.column_refs()).filter_map(|c| scan.position(&c.name));
    (!tested.any(|position| scan.table.description.columns[position].indexed)).then_some(scan)
}

/// The request over another scan in place of its only one, if the database accepts that.
fn over(lease: &Lease, request: &Rel, scan: Scan) -> Option<Rel> {
    let mut part = request.clone();
    let mut node = &mut part;
    while !matches!(node, Rel::Scan(_)) {
        node = node.inputs_mut().pop()?;
    }
    *node = Rel::Scan(scan);
    lease.accepts(&part).then_some(part)
}
