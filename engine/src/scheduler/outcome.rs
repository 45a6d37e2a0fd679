//! A fragment's result, and the key sets made from it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use datafusion::common::{Result, ScalarValue, exec_err};
use datafusion::execution::SessionState;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use foldhash::HashMap;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tukwila_algebra::{Batches, Col, KeySet, schema_of};
use tukwila_optimizer::Fragment;
use tukwila_wrappers::Handout;

use super::remote::Elsewhere;
use crate::memory::Materialization;

/// A key set lives outside the memory budget, so a result that did not fit gives one only if it is this short.
const MOST_SPILLED_KEYS: usize = 500_000;

pub struct Outcome {
    /// Empty if they are [`Outcome::elsewhere`].
    pub rows: Arc<Materialization>,
    columns: Vec<Col>,
    is_ordered: bool,
    keys: Mutex<HashMap<Col, Arc<KeySet>>>,
    may_be_elsewhere: AtomicBool,
    /// With the number of rows. It is set before the buffer closes, or never.
    elsewhere: Arc<OnceLock<(Arc<dyn Elsewhere>, usize)>>,
}

impl Outcome {
    pub fn new(fragment: &Fragment, session: &SessionState) -> Self {
        Self::of(fragment.root.columns(), fragment.is_ordered(), session)
    }

    pub(super) fn of(columns: Vec<Col>, is_ordered: bool, session: &SessionState) -> Self {
        let (keys, may_be_elsewhere, elsewhere) = Default::default();
        let rows = Materialization::new(schema_of(&columns), session);
        Self { rows, columns, is_ordered, keys, may_be_elsewhere, elsewhere }
    }

    pub fn columns(&self) -> &[Col] {
        &self.columns
    }

    /// To be called before anything reads it.
    pub(super) fn allow_elsewhere(&self) {
        self.may_be_elsewhere.store(true, Relaxed);
    }

    pub fn may_be_elsewhere(&self) -> bool {
        self.may_be_elsewhere.load(Relaxed)
    }

    pub(super) fn leave(&self, elsewhere: Arc<dyn Elsewhere>, rows: usize) {
        self.allow_elsewhere();
        self.elsewhere.get_or_init(|| (elsewhere, rows));
    }

    /// Where a closed result is, if it was left with workers.
    pub fn elsewhere(&self) -> Option<&Arc<dyn Elsewhere>> {
        self.elsewhere.get().map(|(elsewhere, _)| elsewhere)
    }

    pub fn position(&self, column: &Col) -> usize {
        self.columns.iter().position(|own| own == column).expect("a fragment keeps the columns that are read")
    }

    pub fn read(&self, session: &SessionState) -> Vec<Batches> {
        self.partitions(if self.is_ordered { 1 } else { session.config().target_partitions() })
    }

    fn partitions(&self, count: usize) -> Vec<Batches> {
        let here = self.rows.read(count);
        if !self.may_be_elsewhere() {
            return here;
        }
        let elsewhere = Arc::clone(&self.elsewhere);
        let there =
            async move { stream::select_all(elsewhere.get().map_or(vec![], |(rows, _)| Arc::clone(rows).read())) };
        let there = Handout::new(stream::once(there).flatten().boxed());
        let both =
            |here: Batches| Box::pin(RecordBatchStreamAdapter::new(here.schema(), here.chain(there.clone()))) as _;
        here.into_iter().map(both).collect()
    }

    /// The keys of a closed result that is all in memory.
    pub fn resident_keys(&self, column: &Col) -> Option<Arc<KeySet>> {
        self.elsewhere().is_none().then_some(())?;
        let mut keys = self.keys.lock();
        if !keys.contains_key(column) {
            let set = KeySet::new(column.data_type().clone(), self.rows.column(self.position(column))?).ok()?;
            keys.insert(column.clone(), Arc::new(set));
        }
        keys.get(column).cloned()
    }

    pub async fn keys(&self, column: &Col) -> Result<Option<Arc<KeySet>>> {
        match self.resident_keys(column) {
            None if self.elsewhere.get().map_or(self.rows.rows(), |(_, rows)| *rows) <= MOST_SPILLED_KEYS => {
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
        stream::select_all(self.partitions(1))
    }
}
