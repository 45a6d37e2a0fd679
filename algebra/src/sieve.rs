//! Applies filters and key sets to batches, for sources that cannot do so themselves.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use datafusion::arrow::array::{Array, AsArray, BooleanArray, RecordBatch};
use datafusion::arrow::compute::{filter_record_batch, prep_null_mask_filter};
use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::utils::conjunction;
use datafusion::physical_expr::PhysicalExpr;

use crate::{Col, KeyFilter, KeySet, compile};

/// One test of rows, shared by the partitions of a scan.
#[derive(Debug)]
pub struct Sieve {
    expr: Arc<dyn PhysicalExpr>,
    keys: Option<Arc<KeySet>>,
    seen: AtomicUsize,
    passed: AtomicUsize,
}

/// Rows that a key set is tried on before it is judged.
const TRIAL_ROWS: usize = 200_000;
/// Above this share of rows passed, copying the rest costs more than a join spends on rejecting the few.
const USELESS_SHARE: f64 = 0.85;

impl Sieve {
    /// Passes the rows for which `predicate` is true, in batches that hold `columns`.
    pub fn filter(predicate: &Expr, columns: &[Col], session: &dyn Session) -> Result<Self> {
        Ok(Self { expr: compile(predicate, columns, session)?, keys: None, seen: 0.into(), passed: 0.into() })
    }

    /// Passes at least the rows that `filter` asks for. `None` if the filter has no keys bound.
    pub fn keys(filter: &KeyFilter, columns: &[Col], session: &dyn Session) -> Result<Option<Self>> {
        let Some(set) = &filter.set else { return Ok(None) };
        Ok(Some(Self { keys: Some(Arc::clone(set)), ..Self::filter(&filter.expr, columns, session)? }))
    }

    /// The sieves of a scan: its filters, then its keys, whose expressions may fail on rows that the filters reject.
    pub fn all(filters: &[Expr], keys: &[KeyFilter], columns: &[Col], session: &dyn Session) -> Result<Vec<Self>> {
        let filter = conjunction(filters.iter().cloned()).map(|predicate| Self::filter(&predicate, columns, session));
        filter.into_iter().chain(keys.iter().filter_map(|key| Self::keys(key, columns, session).transpose())).collect()
    }

    /// The share of rows passed so far, once there are some.
    pub fn share(&self) -> Option<f64> {
        let seen = self.seen.load(Relaxed);
        (seen > 0).then(|| self.passed.load(Relaxed) as f64 / seen as f64)
    }

    /// Whether it is a key set that has switched itself off because it rejects little.
    pub fn is_off(&self) -> bool {
        self.keys.is_some() && self.seen.load(Relaxed) > TRIAL_ROWS && self.share() > Some(USELESS_SHARE)
    }

    /// Which rows pass. Never NULL.
    pub fn test(&self, batch: &RecordBatch) -> Result<BooleanArray> {
        let values = self.expr.evaluate(batch)?.into_array(batch.num_rows())?;
        let mask = match &self.keys {
            Some(keys) => keys.contains(&values)?,
            None if values.data_type().is_null() => BooleanArray::from(vec![false; values.len()]),
            None if values.null_count() > 0 => prep_null_mask_filter(values.as_boolean()),
            None => values.as_boolean().clone(),
        };
        self.seen.fetch_add(mask.len(), Relaxed);
        self.passed.fetch_add(mask.true_count(), Relaxed);
        Ok(mask)
    }

    /// The rows of `batch` that pass every sieve.
    pub fn apply(sieves: &[Sieve], mut batch: RecordBatch) -> Result<RecordBatch> {
        for sieve in sieves.iter().filter(|sieve| !sieve.is_off()) {
            if batch.num_rows() > 0 {
                batch = filter_record_batch(&batch, &sieve.test(&batch)?)?;
            }
        }
        Ok(batch)
    }
}
