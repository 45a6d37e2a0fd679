//! The rows of a scan: its listings side by side, each page checked against what was asked for.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::common::{Result, ScalarValue};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use foldhash::HashSet;
use futures::{StreamExt, TryStreamExt, stream};
use tukwila_algebra::{Batches, Scan};

use super::client::Client;
use super::lookup::{Listing, listings};
use super::page::Page;
use super::table::Table;
use crate::ScanContext;
use crate::text::json::{self, Columns, raw};
use crate::text::{Quoted, Shard};

struct Scanner {
    table: Arc<Table>,
    shard: Shard,
    /// Rows that the scan's limit still leaves room for.
    wanted: AtomicUsize,
    has_shifted: AtomicBool,
}

/// The keys of the rows that one listing has given.
type Seen = HashSet<Vec<String>>;

pub fn batches(client: Arc<Client>, table: Arc<Table>, scan: &Scan, context: &ScanContext) -> Result<Batches> {
    let listings = listings(&table, scan)?;
    let side_by_side = if scan.limit.is_some() { 1 } else { 2 * table.resource.endpoint.concurrency };
    if scan.limit.is_none() {
        client.afford(listings.len().saturating_sub(table.described.1.len()))?;
    }
    let shard = Shard::new(&table.layout, &table.resource.name, scan, context)?;
    let schema = shard.selection.schema();
    let scanner =
        Arc::new(Scanner { table, shard, wanted: scan.limit.unwrap_or(usize::MAX).into(), has_shifted: false.into() });
    let read = move |listing: Listing| {
        let start = (Arc::clone(&scanner), scanner.table.walk(&client, &listing), listing, Seen::default());
        let pages = stream::try_unfold(start, |(scanner, mut walk, listing, mut seen)| async move {
            let wanted @ 1.. = scanner.wanted.load(Relaxed) else { return Ok(None) };
            let Some(page) = walk.next(wanted).await? else { return Ok(None) };
            let batch = scanner.decode(&page, &listing, &mut seen)?;
            scanner.wanted.store(wanted.saturating_sub(batch.as_ref().map_or(0, RecordBatch::num_rows)), Relaxed);
            Result::<_>::Ok(Some((batch, (scanner, walk, listing, seen))))
        });
        pages.try_filter_map(futures::future::ok).boxed()
    };
    Ok(Box::pin(RecordBatchStreamAdapter::new(schema, stream::iter(listings).flat_map_unordered(side_by_side, read))))
}

impl Scanner {
    /// Whether a record gives a column a value, if only null.
    fn mentions(&self, record: &str, column: usize) -> bool {
        let ((field, pointer), mut found) = (&self.table.origins[column], false);
        let read = self.table.keys.members(record, |position, _, value| {
            found |= position == Some(*field) && value.is_none_or(|value| raw::pointer(value, pointer).is_some());
        });
        read.is_ok() && found
    }

    fn decode(&self, page: &Page, listing: &Listing, seen: &mut Seen) -> Result<Option<RecordBatch>> {
        let table = &self.table;
        let mut fields = Columns::new(&table.keys, &|_| true);
        let is_declared = table.resource.endpoint.schema.is_some();
        for record in page.rows() {
            let pushed = fields.push(record, &mut |key| {
                if !is_declared {
                    self.shard.leave_out(key)
                }
            });
            pushed.map_err(|error| page.error(json::cause(&error)))?;
        }
        let values = |column: usize, rows: &[u32]| -> Vec<Option<&str>> {
            let (field, pointer) = &table.origins[column];
            fields
                .values(*field, rows)
                .into_iter()
                .map(|value| raw::pointer(value?, pointer).and_then(raw::present))
                .collect()
        };
        let convert = |column: usize, rows: &[u32]| {
            let values = values(column, rows);
            table.layout.convert(column, &values, |row| format!("{}, row {}", page.place, rows[row] + 1))
        };

        // A service may match loosely, or not at all, and then two listings could bring the same row.
        let mut rows: Vec<u32> = (0..page.len() as u32).collect();
        let mut constants = vec![];
        for (input, asked) in &listing.values {
            let is_absent = !rows.is_empty() && !page.rows().iter().any(|record| self.mentions(record, input.column));
            match &asked[..] {
                [only] if input.in_path || is_absent => constants.push((input.column, only)),
                _ if is_absent => {
                    let cause =
                        format!("the rows lack {}, so its `max_values` must be 1", Quoted(&input.lookup.column));
                    return Err(page.error(cause).into());
                }
                _ => {
                    let (found, asked): (_, HashSet<_>) = (convert(input.column, &rows)?, asked.iter().collect());
                    let matches =
                        |at: &usize| ScalarValue::try_from_array(&found, *at).is_ok_and(|value| asked.contains(&value));
                    rows = (0..rows.len()).filter(matches).map(|at| rows[at]).collect();
                }
            }
        }
        let constant =
            |column: usize| constants.iter().find(|(constant, _)| *constant == column).map(|(_, value)| *value);

        let key: Vec<_> = table
            .key
            .iter()
            .filter(|column| constant(**column).is_none())
            .map(|column| values(*column, &rows))
            .collect();
        let identity = |at: usize| key.iter().map(|values| values[at].map(str::to_owned)).collect::<Option<Vec<_>>>();
        let before = rows.len();
        rows = (0..before)
            .filter(|at| key.is_empty() || identity(*at).is_none_or(|key| seen.insert(key)))
            .map(|at| rows[at])
            .collect();
        if rows.len() < before && !self.has_shifted.swap(true, Relaxed) {
            self.shard.warn(
                "pages shifted while they were read: repeated rows were dropped, and others may be missing".into(),
            );
        }

        self.shard.selection.apply(rows, &|column, rows| -> crate::Result<ArrayRef> {
            match constant(column) {
                Some(value) => value.to_array_of_size(rows.len()).map_err(|error| page.error(error.to_string())),
                None => convert(column, rows),
            }
        })
    }
}
