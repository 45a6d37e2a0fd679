//! Columns that are read as another type than the driver chose: the catalog says so, or a guess proved too narrow.

use std::collections::{BTreeMap, HashSet};

use datafusion::arrow::datatypes::DataType;
use parking_lot::Mutex;
use tukwila_algebra::Rel;

use super::driver::RemoteTable;
use super::sql::Form;
use crate::catalog::Columns;
use crate::{Error, Relation, Result};

/// For a decimal that declares no scale. Products of three such values still have room for eleven whole digits.
pub const GUESSED_DECIMAL: DataType = DataType::Decimal128(38, 9);
/// Holds what PostgreSQL's division and `avg` usually give, and the product of two such values.
const WIDENED_DECIMAL: DataType = DataType::Decimal256(76, 30);

pub struct Retyping {
    /// By the name of the relation.
    declared: BTreeMap<String, Columns>,
    /// Tables, as SQL names them, and their columns.
    widened: Mutex<HashSet<(String, String)>>,
}

impl Retyping {
    pub fn new(declared: BTreeMap<String, Columns>) -> Self {
        Self { declared, widened: Mutex::default() }
    }

    pub fn apply(&self, relation: &Relation, table: &mut RemoteTable) -> Result<()> {
        let declared = self.declared.get(&relation.name).map_or(&[][..], Vec::as_slice);
        if let Some((name, _)) =
            declared.iter().find(|(name, _)| table.columns.iter().all(|column| column.name != *name))
        {
            let cause = format!("the catalog declares a column {name}, which the table does not have");
            return Err(Error::Data { place: relation.name.clone(), cause });
        }
        for column in &mut table.columns {
            let wanted = match declared.iter().find(|(name, _)| *name == column.name) {
                Some((_, data_type)) => data_type.clone(),
                None if column.is_guessed
                    && self.widened.lock().contains(&(table.name.clone(), column.name.clone())) =>
                {
                    WIDENED_DECIMAL
                }
                None => continue,
            };
            column.is_guessed = false;
            if column.data_type != wanted {
                (column.data_type, column.form) = (wanted, Form::Opaque);
                (column.statistics.range, column.statistics.indexed) = (None, false);
            }
        }
        Ok(())
    }

    /// A value in the reply to `request` did not fit. Widens the guesses that may be why, and says if there were any.
    pub fn widen(&self, request: &Rel, tables: &[RemoteTable]) -> bool {
        let gives_decimals = request.columns().iter().any(|column| column.data_type().is_decimal());
        let read = request.scans().flat_map(|scan| {
            let table = &tables[scan.table.relation];
            scan.reads.iter().map(move |(_, position)| (table, &table.columns[*position]))
        });
        let guessed = read.filter(|(_, column)| column.is_guessed && gives_decimals);
        let guessed: Vec<_> = guessed.map(|(table, column)| (table.name.clone(), column.name.clone())).collect();
        self.widened.lock().extend(guessed.iter().cloned());
        !guessed.is_empty()
    }
}
