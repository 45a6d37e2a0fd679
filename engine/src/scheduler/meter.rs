//! Shows an operator's streams to the rules: opens its part, counts its rows, and closes it.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Once};
use std::task::{Context, Poll};

use datafusion::arrow::array::RecordBatch;
use datafusion::common::{DataFusionError, Result, exec_err};
use datafusion::physical_plan::coop::make_cooperative;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, stream};
use tukwila_algebra::Batches;
use tukwila_monitor::{Awaited, Monitor, Part};
use tukwila_optimizer::Exposure;

/// What it means to go on without the rest of a scan.
pub struct Stakes {
    pub tables: String,
    pub exposure: Exposure,
    pub monitor: Monitor,
}

/// `stakes` are given for a scan, which rules may give up.
pub fn meter(partitions: Vec<Batches>, part: Part, stakes: Option<Stakes>) -> Vec<Batches> {
    let open = AtomicUsize::new(partitions.len());
    let operator = Arc::new(Operator { part, stakes, opening: Once::new(), is_labelled: false.into(), open });
    let metered = partitions.into_iter().map(|batches| {
        let (schema, part) = (batches.schema(), operator.part.clone());
        let given_up = operator.stakes.as_ref().map(|_| async move { part.given_up().await }.boxed());
        let mut partition =
            Partition { batches: Some(batches), operator: Arc::clone(&operator), given_up, awaited: None };
        // Without a yield a scan that always has rows would keep its thread from cancellations and from sockets.
        make_cooperative(Box::pin(RecordBatchStreamAdapter::new(
            schema,
            stream::poll_fn(move |context| partition.poll(context)),
        )))
    });
    metered.collect()
}

/// An error as the trace shows it: without DataFusion's wrapping.
pub fn cause(error: &DataFusionError) -> String {
    match error.find_root() {
        DataFusionError::External(source) => source.to_string(),
        root => root.message().into_owned(),
    }
}

struct Operator {
    part: Part,
    stakes: Option<Stakes>,
    /// No partition starts before the rules on `opened` have had their say.
    opening: Once,
    is_labelled: AtomicBool,
    /// Partitions that have not ended.
    open: AtomicUsize,
}

impl Operator {
    fn give_up(&self, rule: &str, stakes: &Stakes) -> Result<()> {
        let Stakes { tables, exposure, monitor } = stakes;
        let harm = match exposure {
            Exposure::RowsMissing => "rows missing",
            Exposure::WrongValues => "values may be wrong",
            Exposure::InventedRows => {
                return exec_err!(
                    "the rule {rule} gave up {tables}, and without the rest of it the answer would hold rows that it should not"
                );
            }
        };
        if !self.is_labelled.swap(true, SeqCst) {
            monitor.label(format!("partial, {harm}: the rule {rule} gave up {tables}"));
        }
        monitor.fault().map_or(Ok(()), |fault| Err(tukwila_wrappers::Error::from(fault).into()))
    }
}

impl Drop for Operator {
    fn drop(&mut self) {
        if *self.open.get_mut() > 0 {
            self.part.discard();
        }
    }
}

struct Partition {
    batches: Option<Batches>,
    operator: Arc<Operator>,
    given_up: Option<BoxFuture<'static, String>>,
    awaited: Option<Awaited>,
}

impl Partition {
    fn poll(&mut self, context: &mut Context<'_>) -> Poll<Option<Result<RecordBatch>>> {
        let Some(batches) = &mut self.batches else { return Poll::Ready(None) };
        let Operator { part, stakes, opening, open, .. } = &*self.operator;
        opening.call_once(|| part.open());
        let mut rule = match self.given_up.as_mut().map(|given_up| given_up.poll_unpin(context)) {
            Some(Poll::Ready(rule)) => Some(rule),
            _ => None,
        };
        let mut error = None;
        if rule.is_none() {
            match batches.poll_next_unpin(context) {
                Poll::Pending => {
                    self.awaited.get_or_insert_with(|| part.awaited());
                    return Poll::Pending;
                }
                Poll::Ready(Some(Ok(batch))) => {
                    self.awaited = None;
                    part.add_rows(batch.num_rows());
                    return Poll::Ready(Some(Ok(batch)));
                }
                Poll::Ready(Some(Err(failure))) => {
                    part.fail(&cause(&failure));
                    (rule, error) = (part.given_up_by(), Some(failure));
                }
                Poll::Ready(None) => {}
            }
        }
        (self.batches, self.awaited) = (None, None);
        match rule.zip(stakes.as_ref()) {
            Some((rule, stakes)) => error = self.operator.give_up(&rule, stakes).err(),
            None if error.is_none() && open.fetch_sub(1, SeqCst) == 1 => part.close(),
            None => {}
        }
        Poll::Ready(error.map(Err))
    }
}
