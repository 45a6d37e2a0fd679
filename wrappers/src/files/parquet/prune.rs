//! Rules out row groups and pages by their statistics.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, UInt64Array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::common::pruning::PruningStatistics;
use datafusion::common::{Column, Result, ScalarValue};
use datafusion::execution::SessionState;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Cast, Expr};
use datafusion::physical_expr::utils::Guarantee;
use datafusion::physical_optimizer::pruning::{PruningPredicate, PruningPredicateBuilder};
use itertools::Itertools;
use tukwila_algebra::{KeyFilter, Scan, compile, schema_of};

use super::bloom::{MOST_VALUES, Sought};
use super::footer::{Bounds, Footer};
use super::pages::PageIndex;

pub struct Pruner {
    scan: Arc<Scan>,
    predicate: Option<Arc<PruningPredicate>>,
    /// The most keys that are worth sorting in order to find the gaps between them.
    sorted_keys: usize,
}

/// Sorting takes some 30 ns a key, which a file on this machine repays only if the keys are few.
const SORTED_KEYS_NEAR: usize = 1 << 12;
const SORTED_KEYS_FAR: usize = 1 << 18;
const MAX_RUNS: usize = 8;

impl Pruner {
    pub fn new(scan: Arc<Scan>, session: &SessionState, far: bool, groups: usize) -> Result<Self> {
        let columns: Vec<_> = scan.reads.iter().map(|(column, _)| column.clone()).collect();
        let filters = conjunction(scan.filters.iter().filter(|filter| !filter.is_volatile()).cloned());
        let filters = filters.filter(|_| far || groups > 1).map(|all| compile(&all, &columns, session)).transpose()?;
        let predicate = filters
            .and_then(|filters| PruningPredicateBuilder::new().with_file_schema(schema_of(&columns)).build(filters));
        Ok(Self { scan, predicate, sorted_keys: if far { SORTED_KEYS_FAR } else { SORTED_KEYS_NEAR } })
    }

    /// The row groups that may hold a wanted row.
    pub fn groups(&self, footer: &Footer) -> Vec<usize> {
        let rows = footer.groups().iter().map(|group| group.num_rows() as usize).collect();
        let passed = self.passes(&Zones { scan: &self.scan, footer, rows, pages: None });
        (0..passed.len()).filter(|&group| passed[group] && footer.groups()[group].num_rows() > 0).collect()
    }

    /// The few values that filters or keys allow in a field of the file, for each field that has such.
    pub fn sought(&self, footer: &Footer) -> Vec<Sought> {
        let guarantees = self.predicate.iter().flat_map(|predicate| predicate.literal_guarantees());
        let by_filters = guarantees
            .filter(|it| it.guarantee == Guarantee::In && it.literals.len() <= MOST_VALUES)
            .map(|it| (&it.column, it.literals.iter().cloned().collect_vec()));
        let by_keys = self.scan.keys.iter().filter_map(|key| {
            let values = key.set.as_ref().filter(|set| set.len() <= MOST_VALUES)?.values().ok()?;
            let values = (0..values.len()).map(|row| ScalarValue::try_from_array(&values, row).ok());
            Some((key.expr.try_as_col()?, values.collect::<Option<_>>()?))
        });
        let in_file = |(column, values): (&Column, Vec<ScalarValue>)| {
            let field = self.scan.table.description.schema.field(self.scan.position(&column.name)?);
            let is_alike = values.iter().all(|value| value.data_type() == *field.data_type());
            Some(Sought { position: footer.position(field).filter(|_| is_alike)?, values })
        };
        by_filters.chain(by_keys).filter_map(in_file).collect()
    }

    /// The fields of the file whose pages may differ enough to rule some out: those that a test names, that have an
    /// index, and by which the row groups are sorted. One row group does not show its order.
    pub fn paged_fields(&self, footer: &Footer) -> Vec<usize> {
        let (scan, table) = (&self.scan, &self.scan.table.description);
        let tests = scan.filters.iter().chain(scan.keys.iter().filter(|key| key.set.is_some()).map(|key| &key.expr));
        let named = tests.flat_map(Expr::column_refs).filter_map(|column| scan.position(&column.name)).unique();
        let sorted = named.filter(|&position| table.columns[position].indexed || footer.groups().len() == 1);
        let has_index = |field: &usize| {
            footer
                .groups()
                .iter()
                .all(|group| group.column(footer.leaves[*field].start).column_index_offset().is_some())
        };
        sorted.filter_map(|position| footer.position(table.schema.field(position))).filter(has_index).collect()
    }

    /// The runs of rows in a group whose pages of `fields` may hold a wanted row.
    pub fn rows(&self, footer: &Footer, index: &PageIndex, group: usize, fields: &[usize]) -> Vec<Range<usize>> {
        let (mut out, end) = (vec![], footer.groups()[group].num_rows() as usize);
        for &field in fields {
            let pages = index.rows(group, footer.leaves[field].start);
            let rows = pages.iter().map(Range::len).collect();
            let passed = self.passes(&Zones { scan: &self.scan, footer, rows, pages: Some((index, group, field)) });
            out.extend(pages.into_iter().zip(passed).filter(|(_, passed)| !passed).map(|(rows, _)| rows));
        }
        out.sort_unstable_by_key(|rows| rows.start);
        let mut start = 0;
        let between = out.into_iter().chain(Some(end..end)).map(|out| {
            let next = start.max(out.end);
            std::mem::replace(&mut start, next)..out.start
        });
        // Each run reads the dictionaries again, so a short gap is not worth leaving out.
        let near = |a: Range<usize>, b: Range<usize>| {
            if b.start - a.end < end / MAX_RUNS { Ok(a.start..b.end) } else { Err((a, b)) }
        };
        between.filter(|rows| !rows.is_empty()).coalesce(near).collect()
    }

    fn passes(&self, zones: &Zones) -> Vec<bool> {
        let by_filters = self.predicate.iter().filter_map(|predicate| predicate.prune(zones).ok());
        let verdicts: Vec<_> =
            by_filters.chain(self.scan.keys.iter().filter_map(|key| self.by_keys(key, zones))).collect();
        (0..zones.rows.len()).map(|zone| verdicts.iter().all(|passes| passes[zone])).collect()
    }

    fn by_keys(&self, key: &KeyFilter, zones: &Zones) -> Option<Vec<bool>> {
        let (set, wide) = (key.set.as_ref()?, key.column.data_type());
        let bounds = match &key.expr {
            Expr::Column(column) => zones.bounds(column)?,
            Expr::Cast(Cast { expr, .. }) if wide.is_integer() => {
                zones.bounds(expr.try_as_col()?).filter(|bounds| bounds.least.data_type().is_integer())?
            }
            _ => return None,
        };
        let both = |to: &DataType| cast(&bounds.least, to).ok().zip(cast(&bounds.greatest, to).ok());
        let few = set.rows().iter().map(|keys| keys.len()).sum::<usize>() <= self.sorted_keys;
        let (least, greatest) = both(if few { wide } else { set.bounds().map(|_| &DataType::Int64)? })?;
        let overlaps = |group: usize| -> Option<bool> {
            if least.is_null(group) || greatest.is_null(group) {
                return None;
            }
            if few {
                let value = |side| ScalarValue::try_from_array(side, group).ok();
                return set.overlaps(&value(&least)?, &value(&greatest)?).ok();
            }
            let (value, keys) = (|side: &ArrayRef| side.as_primitive::<Int64Type>().value(group), set.bounds()?);
            Some(value(&least) <= keys.1 && keys.0 <= value(&greatest))
        };
        Some((0..least.len()).map(|group| overlaps(group).unwrap_or(true)).collect())
    }
}

/// Runs of rows that have statistics: the row groups of a file, or some pages.
struct Zones<'a> {
    scan: &'a Scan,
    footer: &'a Footer,
    rows: Vec<usize>,
    /// The row group and the field that they are the pages of.
    pages: Option<(&'a PageIndex, usize, usize)>,
}

impl Zones<'_> {
    /// None for floats: their statistics leave out NaN, which is greater than any number.
    fn bounds(&self, column: &Column) -> Option<Bounds> {
        let field = self.scan.table.description.schema.field(self.scan.position(&column.name)?);
        let position = self.footer.position(field).filter(|_| !field.data_type().is_floating())?;
        match self.pages {
            None => self.footer.bounds(position),
            Some((index, group, field)) => index.bounds(self.footer, group, (field == position).then_some(field)?),
        }
    }
}

impl PruningStatistics for Zones<'_> {
    fn min_values(&self, column: &Column) -> Option<ArrayRef> {
        Some(self.bounds(column)?.least)
    }

    fn max_values(&self, column: &Column) -> Option<ArrayRef> {
        Some(self.bounds(column)?.greatest)
    }

    fn num_containers(&self) -> usize {
        self.rows.len()
    }

    fn null_counts(&self, column: &Column) -> Option<ArrayRef> {
        Some(Arc::new(self.bounds(column)?.nulls))
    }

    fn row_counts(&self) -> Option<ArrayRef> {
        Some(Arc::new(UInt64Array::from_iter_values(self.rows.iter().map(|rows| *rows as u64))))
    }

    fn contained(&self, _column: &Column, _values: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        None
    }
}
