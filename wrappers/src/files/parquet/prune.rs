//! Rules out row groups by their statistics.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, UInt64Array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::common::pruning::PruningStatistics;
use datafusion::common::{Column, Result, ScalarValue};
use datafusion::execution::SessionState;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Cast, Expr};
use datafusion::physical_optimizer::pruning::{PruningPredicate, PruningPredicateBuilder};
use tukwila_algebra::{KeyFilter, Scan, compile, schema_of};

use super::footer::{Bounds, Footer};

pub struct Pruner {
    scan: Arc<Scan>,
    predicate: Option<Arc<PruningPredicate>>,
    /// The most keys that are worth sorting in order to find the gaps between them.
    sorted_keys: usize,
}

/// Sorting takes some 30 ns a key, which a file on this machine repays only if the keys are few.
const SORTED_KEYS_NEAR: usize = 1 << 12;
const SORTED_KEYS_FAR: usize = 1 << 18;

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
        let file = File { scan: &self.scan, footer };
        let by_filters = self.predicate.iter().filter_map(|predicate| predicate.prune(&file).ok());
        let verdicts: Vec<_> =
            by_filters.chain(self.scan.keys.iter().filter_map(|key| self.by_keys(key, &file))).collect();
        let wanted = |&group: &usize| footer.groups()[group].num_rows() > 0 && verdicts.iter().all(|keep| keep[group]);
        (0..footer.groups().len()).filter(wanted).collect()
    }

    fn by_keys(&self, key: &KeyFilter, file: &File) -> Option<Vec<bool>> {
        let (set, wide) = (key.set.as_ref()?, key.column.data_type());
        let bounds = match &key.expr {
            Expr::Column(column) => file.bounds(column)?,
            Expr::Cast(Cast { expr, .. }) if wide.is_integer() => {
                file.bounds(expr.try_as_col()?).filter(|bounds| bounds.least.data_type().is_integer())?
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

struct File<'a> {
    scan: &'a Scan,
    footer: &'a Footer,
}

impl File<'_> {
    /// None for floats: their statistics leave out NaN, which is greater than any number.
    fn bounds(&self, column: &Column) -> Option<Bounds> {
        let field = self.scan.table.description.schema.field(self.scan.position(&column.name)?);
        self.footer.bounds(self.footer.position(field).filter(|_| !field.data_type().is_floating())?)
    }
}

impl PruningStatistics for File<'_> {
    fn min_values(&self, column: &Column) -> Option<ArrayRef> {
        Some(self.bounds(column)?.least)
    }

    fn max_values(&self, column: &Column) -> Option<ArrayRef> {
        Some(self.bounds(column)?.greatest)
    }

    fn num_containers(&self) -> usize {
        self.footer.groups().len()
    }

    fn null_counts(&self, column: &Column) -> Option<ArrayRef> {
        Some(Arc::new(self.bounds(column)?.nulls))
    }

    fn row_counts(&self) -> Option<ArrayRef> {
        Some(Arc::new(UInt64Array::from_iter_values(self.footer.groups().iter().map(|group| group.num_rows() as u64))))
    }

    fn contained(&self, _column: &Column, _values: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        None
    }
}
