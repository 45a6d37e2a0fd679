//! A fragment's result, and the key sets made from it.

use std::sync::Arc;

use datafusion::common::{Result, ScalarValue, exec_err};
use datafusion::execution::SessionState;
use foldhash::HashMap;
use futures::{TryStreamExt, stream};
use parking_lot::Mutex;
use tukwila_algebra::{Batches, Col, KeySet, schema_of};
use tukwila_optimizer::Fragment;

use crate::memory::Materialization;

/// A key set lives outside the memory budget, so a result that did not fit gives one only if it is this short.
const MOST_SPILLED_KEYS: usize = 500_000;

pub struct Outcome {
    pub rows: Arc<Materialization>,
    columns: Vec<Col>,
    is_ordered: bool,
    keys: Mutex<HashMap<Col, Arc<KeySet>>>,
}

impl Outcome {
    pub fn new(fragment: &Fragment, session: &SessionState) -> Self {
        let columns = fragment.root.columns();
        let rows = Materialization::new(schema_of(&columns), session);
        Self { rows, columns, is_ordered: fragment.is_ordered(), keys: Mutex::default() }
    }

    pub fn position(&self, column: &Col) -> usize {
        self.columns.iter().position(|own| own == column).expect("a fragment keeps the columns that are read")
    }

    pub fn read(&self, session: &SessionState) -> Vec<Batches> {
        self.rows.read(if self.is_ordered { 1 } else { session.config().target_partitions() })
    }

    /// The keys of a closed result that is all in memory.
    pub fn resident_keys(&self, column: &Col) -> Option<Arc<KeySet>> {
        let mut keys = self.keys.lock();
        if !keys.contains_key(column) {
            let set = KeySet::new(column.data_type().clone(), self.rows.column(self.position(column))?).ok()?;
            keys.insert(column.clone(), Arc::new(set));
        }
        keys.get(column).cloned()
    }

    pub async fn keys(&self, column: &Col) -> Result<Option<Arc<KeySet>>> {
        match self.resident_keys(column) {
            None if self.rows.rows() <= MOST_SPILLED_KEYS => {
                let at = self.position(column);
                let values = self.in_order().map_ok(|batch| Arc::clone(batch.column(at))).try_collect().await?;
                Ok(Some(Arc::new(KeySet::new(column.data_type().clone(), values)?)))
            }
            keys => Ok(keys),
        }
    }

    /// The value of a closed scalar subquery.
    pub async fn scalar(&self) -> Result<ScalarValue> {
        if self.rows.rows() > 1 {
            return exec_err!("a subquery that is used as a value gave {} rows", self.rows.rows());
        }
        let batches: Vec<_> = self.in_order().try_collect().await?;
        match batches.iter().find(|batch| batch.num_rows() > 0) {
            Some(batch) => ScalarValue::try_from_array(batch.column(0), 0),
            None => ScalarValue::try_new_null(self.columns[0].data_type()),
        }
    }

    fn in_order(&self) -> stream::SelectAll<Batches> {
        stream::select_all(self.rows.read(1))
    }
}
