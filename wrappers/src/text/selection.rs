//! Applies a scan to records that are still text. A value is converted only if a sieve needs it or its row has passed.

use datafusion::arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use datafusion::arrow::compute::FilterBuilder;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::logical_expr::Expr;
use tukwila_algebra::{Col, Scan, Sieve, schema_of};

pub struct Selection {
    /// The filters in their order, then the keys.
    stages: Vec<Stage>,
    output: Columns,
}

struct Stage {
    sieve: Sieve,
    columns: Columns,
    /// It tests a bare column against keys, which cannot fail, so it may run before the filters.
    movable: bool,
}

/// Some of a table's columns, by position.
struct Columns {
    positions: Vec<usize>,
    schema: SchemaRef,
}

/// A key set that passes less than this is likely to beat a filter.
const SHARP_SHARE: f64 = 0.1;

impl Selection {
    pub fn new(scan: &Scan, session: &dyn Session) -> Result<Self> {
        let columns = |wanted: &[Col]| Columns {
            positions: wanted.iter().filter_map(|column| scan.position(column.name())).collect(),
            schema: schema_of(wanted),
        };
        let named_in = |expr: &Expr| -> Vec<Col> {
            let named = expr.column_refs();
            let reads = scan.reads.iter().map(|(column, _)| column);
            reads.filter(|column| named.iter().any(|name| name.name == column.name())).cloned().collect()
        };
        let mut stages = vec![];
        for filter in &scan.filters {
            let named = named_in(filter);
            stages.push(Stage {
                sieve: Sieve::filter(filter, &named, session)?,
                columns: columns(&named),
                movable: false,
            });
        }
        for key in &scan.keys {
            let (named, movable) = (named_in(&key.expr), matches!(key.expr, Expr::Column(_)));
            stages.extend(Sieve::keys(key, &named, session)?.map(|sieve| Stage {
                sieve,
                columns: columns(&named),
                movable,
            }));
        }
        Ok(Self { stages, output: columns(&scan.output) })
    }

    pub fn schema(&self) -> SchemaRef {
        SchemaRef::clone(&self.output.schema)
    }

    /// Whether the column at this position of the table is ever converted.
    pub fn needs(&self, position: usize) -> bool {
        self.stages
            .iter()
            .map(|stage| &stage.columns)
            .chain([&self.output])
            .any(|columns| columns.positions.contains(&position))
    }

    /// The output for those of `rows` that pass. `convert` gives the column at a position, for some of them.
    pub fn apply(
        &self,
        mut rows: Vec<u32>,
        convert: &dyn Fn(usize, &[u32]) -> crate::Result<ArrayRef>,
    ) -> Result<Option<RecordBatch>> {
        let mut stages: Vec<&Stage> = self.stages.iter().filter(|stage| !stage.sieve.is_off()).collect();
        stages.sort_by_cached_key(|stage| {
            let share = stage.sieve.share().filter(|share| stage.movable && *share < SHARP_SHARE);
            share.unwrap_or(1.0).to_bits()
        });
        let mut converted = vec![];
        for (number, stage) in stages.iter().enumerate() {
            if rows.is_empty() {
                break;
            }
            let mask = stage.sieve.test(&stage.columns.batch(&rows, &mut converted, convert)?)?;
            let later = stages[number + 1..].iter().map(|stage| &stage.columns).chain([&self.output]);
            converted.retain(|(position, _)| later.clone().any(|columns| columns.positions.contains(position)));
            if mask.true_count() < rows.len() {
                rows = mask.values().set_indices().map(|row| rows[row]).collect();
                let filter = FilterBuilder::new(&mask).build();
                for (_, values) in &mut converted {
                    *values = filter.filter(values)?;
                }
            }
        }
        (!rows.is_empty()).then(|| self.output.batch(&rows, &mut converted, convert)).transpose()
    }
}

impl Columns {
    fn batch(
        &self,
        rows: &[u32],
        converted: &mut Vec<(usize, ArrayRef)>,
        convert: &dyn Fn(usize, &[u32]) -> crate::Result<ArrayRef>,
    ) -> Result<RecordBatch> {
        let mut arrays = Vec::with_capacity(self.positions.len());
        for &position in &self.positions {
            let known = converted.iter().position(|(known, _)| *known == position);
            if known.is_none() {
                converted.push((position, convert(position, rows)?));
            }
            arrays.push(ArrayRef::clone(&converted[known.unwrap_or(converted.len() - 1)].1));
        }
        let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
        Ok(RecordBatch::try_new_with_options(SchemaRef::clone(&self.schema), arrays, &options)?)
    }
}
