//! Columns that are written in the paths of shards, as in `year=2024/part-0.parquet`.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, StringViewArray, UInt64Array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field, Schema, UInt64Type};
use datafusion::common::ScalarValue;
use datafusion::execution::SessionState;
use datafusion::logical_expr::Expr;
use percent_encoding::percent_decode_str;
use tukwila_algebra::{Col, ColumnStatistics, Description, Namer, Scan, Sieve, schema_of};

use super::conform::convert;
use crate::catalog::Columns;
use crate::{Error, Result};

/// They follow the files' own columns in the table.
#[derive(Debug, Default)]
pub struct Hive {
    /// The position of the first in the table.
    first: usize,
    /// One value for each shard.
    columns: Vec<ArrayRef>,
}

/// How Hive and Spark write NULL.
const NULL: &str = "__HIVE_DEFAULT_PARTITION__";

impl Hive {
    /// Adds to `description` the names that all `paths` give a value, unless the files have such a column.
    pub fn new(paths: &[String], declared: &Columns, description: &mut Description) -> Result<Self> {
        let mut fields = description.schema.fields().to_vec();
        let mut hive = Self { first: fields.len(), columns: vec![] };
        for (name, _) in paths.first().into_iter().flat_map(|path| pairs(path)) {
            let value = |path| pairs(path).find(|pair| pair.0 == name).map(|pair| percent_decode_str(pair.1));
            let Some(values) = paths.iter().map(|path| value(path)).collect::<Option<Vec<_>>>() else { continue };
            if fields.iter().any(|field| field.name() == name) {
                continue;
            }
            let values = values.into_iter().map(|value| Some(value.decode_utf8_lossy()).filter(|text| text != NULL));
            let text: ArrayRef = Arc::new(values.collect::<StringViewArray>());
            // A type fits if it prints every value as it was written, so `month=07` stays text.
            let fitting = |to| {
                cast(&text, to).ok().filter(|typed| cast(typed, text.data_type()).is_ok_and(|t| t == Arc::clone(&text)))
            };
            let column = match declared.iter().find(|(declared, _)| declared == name) {
                Some((_, to)) => {
                    convert(&text, to).map_err(|cause| Error::Data { place: format!("folders {name}="), cause })?
                }
                None => {
                    [DataType::Int64, DataType::Date32].iter().find_map(fitting).unwrap_or_else(|| Arc::clone(&text))
                }
            };
            fields.push(Arc::new(Field::new(name, column.data_type().clone(), true)));
            description.columns.push(ColumnStatistics { width: Some(0.0), indexed: true, ..Default::default() });
            hive.columns.push(column);
        }
        description.schema = Arc::new(Schema::new(fields));
        Ok(hive)
    }

    pub fn count(&self) -> usize {
        self.columns.len()
    }

    /// The value of the table's column at `position` in a shard, if it is one of these.
    pub fn value(&self, position: usize, shard: usize) -> Option<ScalarValue> {
        ScalarValue::try_from_array(self.columns.get(position.checked_sub(self.first)?)?, shard).ok()
    }

    /// Which of `count` shards pass the filters and keys of `scan` that name only these columns.
    pub fn prune(&self, count: usize, scan: &Scan, session: &SessionState) -> datafusion::common::Result<Vec<usize>> {
        let ours = |(column, position): &(Col, usize)| {
            Some((column.clone(), Arc::clone(self.columns.get(position.checked_sub(self.first)?)?)))
        };
        let (mut columns, mut arrays): (Vec<Col>, Vec<ArrayRef>) = scan.reads.iter().filter_map(ours).unzip();
        if columns.is_empty() {
            return Ok((0..count).collect());
        }
        let decided = |expr: &Expr| {
            let known = |name: &str| columns.iter().any(|column| column.name() == name);
            !expr.is_volatile() && expr.column_refs().iter().all(|column| known(&column.name))
        };
        let filters: Vec<_> = scan.filters.iter().filter(|filter| decided(filter)).cloned().collect();
        let keys: Vec<_> = scan.keys.iter().filter(|key| decided(&key.expr)).cloned().collect();
        columns.push(Namer::default().column("shard/", DataType::UInt64));
        arrays.push(Arc::new(UInt64Array::from_iter_values(0..count as u64)));
        let all = RecordBatch::try_new(schema_of(&columns), arrays)?;
        // A filter that fails here may be guarded by one on the files' columns.
        let kept = Sieve::apply(&Sieve::all(&filters, &keys, &columns, session)?, all.clone()).unwrap_or(all);
        Ok(kept.column(columns.len() - 1).as_primitive::<UInt64Type>().values().iter().map(|n| *n as usize).collect())
    }
}

/// Whether a folder of `path` gives this column a value.
pub fn names(path: &str, column: &str) -> bool {
    pairs(path).any(|(name, _)| name == column)
}

fn pairs(path: &str) -> impl Iterator<Item = (&str, &str)> {
    let folders = path.rsplit_once('/').map_or("", |(folders, _)| folders);
    folders.split('/').filter_map(|folder| folder.split_once('=')).filter(|(name, _)| !name.is_empty())
}
