//! Where a running query meets the store: it plays saved rows back, and records those that it computes as they pass.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Poll, ready};

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::common::utils::memory::RecordBatchMemoryCounter;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{FutureExt, StreamExt, future, stream};
use itertools::Itertools;
use parking_lot::Mutex;
use tukwila_algebra::{Batches, Col, Digest, Reading, Rel, Request, schema_of};
use tukwila_monitor::Part;
use tukwila_optimizer::{Contents, Fragment, Meaning, Optimizer, Role};

use super::Visit;
use super::entry::Basis;
use super::flight::{Follow, Lead};
use crate::memory::compact;

/// What there is to reuse or to record of one fragment.
pub struct Tasks {
    visit: Arc<Visit>,
    fragment: Option<Task>,
    /// By the number of the scan.
    requests: HashMap<usize, Task>,
}

/// A fragment or a request whose rows can be recognized again.
#[derive(Clone)]
struct Task {
    /// With no rows yet.
    contents: Contents,
    columns: Vec<Col>,
    /// The result that it is to play back.
    saved: Option<Arc<Contents>>,
    is_output: bool,
    /// It would take longer to compute than to keep, and seems small enough.
    is_worth_saving: bool,
}

/// The rows of one task so far.
struct Recording {
    visit: Arc<Visit>,
    task: Task,
    tape: Mutex<Tape>,
}

struct Tape {
    /// Partitions that have not ended. One that fails or is dropped never does.
    open: usize,
    rows: usize,
    /// `None` if the rows are only counted.
    kept: Option<(Vec<RecordBatch>, RecordBatchMemoryCounter, Held)>,
    lead: Option<Lead>,
}

/// Bytes that count as in transit until this is dropped.
pub(super) struct Held {
    pub bytes: usize,
    all: Arc<AtomicUsize>,
}

impl Drop for Held {
    fn drop(&mut self) {
        self.all.fetch_sub(self.bytes, Relaxed);
    }
}

impl Visit {
    pub fn tasks(self: &Arc<Self>, fragment: &Fragment, optimizer: &Optimizer) -> Tasks {
        let task = |request: &Request| Some((request.number, self.request_task(request, optimizer)?));
        let requests = fragment.requests().filter_map(task).collect();
        Tasks { visit: Arc::clone(self), fragment: self.task(fragment, optimizer), requests }
    }

    fn task(&self, fragment: &Fragment, optimizer: &Optimizer) -> Option<Task> {
        let (meaning, is_output) = (optimizer.recall().of_fragment(fragment.id)?, fragment.role == Role::Output);
        let mut task = self.new_task(meaning, &fragment.root, fragment.estimated_rows, is_output)?;
        let only_reads =
            fragment.root.nodes().all(|node| matches!(node, Rel::Stored(_) | Rel::Project { .. } | Rel::Filter { .. }));
        task.is_worth_saving &= fragment.role != Role::Step || !only_reads;
        Some(Task { saved: fragment.saved.as_ref().map(|saved| Arc::clone(&saved.contents)), ..task })
    }

    /// Parquet on this machine is read about as fast as it could be kept.
    fn request_task(&self, request: &Request, optimizer: &Optimizer) -> Option<Task> {
        let (meaning, source) = (optimizer.recall().of(&request.input)?, &request.table().source);
        let mut task = self.new_task(&meaning, &request.input, request.estimated_rows?, false)?;
        task.is_worth_saving &= source.link().is_some() || source.reading() != Reading::Columns;
        Some(task)
    }

    fn new_task(&self, meaning: &Meaning, rel: &Rel, rows: f64, is_output: bool) -> Option<Task> {
        let (columns, recipe) = (rel.columns(), meaning.recipe.clone());
        let least_bytes = rows
            * columns.iter().map(|column| column.data_type().primitive_width().unwrap_or(16)).sum::<usize>() as f64;
        let is_worth_saving = self.terms.saves
            && (is_output || !recipe.is_entangled && least_bytes < self.terms.room as f64)
            && !recipe.tables.is_empty();
        let contents = Contents { recipe, columns: meaning.terms(&columns)?, rows: 0 };
        Some(Task { contents, columns, saved: None, is_output, is_worth_saving })
    }

    /// Takes the lead in computing the query's answer; or, if another query has, resolves when that one is done.
    pub fn twin(self: &Arc<Self>, optimizer: &Optimizer) -> Option<impl Future<Output = ()> + use<>> {
        let plan = optimizer.fragments();
        let task = self.task(plan.last()?, optimizer)?;
        let reads_sources = plan.iter().any(|fragment| fragment.root.scans().next().is_some());
        match reads_sources.then(|| self.join(&task))?? {
            Ok(lead) => {
                self.state.lock().lead = Some(lead);
                None
            }
            Err(leader) => Some(Arc::clone(self).follow(leader)),
        }
    }

    /// `None` if the result could not be shared. An answer is led apart from any fragment, which may be its own.
    fn join(&self, task: &Task) -> Option<Result<Lead, Follow>> {
        let recipe = &task.contents.recipe;
        let bases = (task.is_worth_saving && self.terms.reads).then(|| self.bases(recipe))??;
        // The list of a table's files and the first of them, which every query has seen by now.
        let state = |(identity, basis): (&Digest, &Basis)| {
            let version =
                basis.version.as_ref().filter(|_| self.known(*identity).is_some_and(|known| known.max_age.is_none()));
            version.map(|version| version.0.values().take(2).copied().collect_vec())
        };
        let key = Digest::of((task.contents.id(), task.is_output, bases.iter().map(state).collect_vec()));
        Some(self.store.flights.join(key))
    }

    /// A rule that gives up a source ends the wait, as it would have ended the scan.
    async fn follow(self: Arc<Self>, leader: Follow) {
        self.monitor.considered(vec![], None, "waiting for another query, which is computing the same rows".into());
        let given_up = self.tables().iter().map(|known| known.collector.part().given_up().boxed());
        tokio::select! {
            () = leader.wait() => {}
            _ = future::select_all(given_up) => {}
        }
        self.look_again();
    }

    fn play(&self, saved: &Contents, task: &Task) -> Result<Vec<Batches>> {
        let position = |term: &Digest| saved.columns.iter().position(|own| own == term);
        let found = self.taken(saved).zip(task.contents.columns.iter().map(position).collect::<Option<Vec<_>>>());
        let (entry, positions) = found.ok_or_else(|| internal_datafusion_err!("a saved result is not what it was"))?;
        let (schema, own) = (schema_of(&task.columns), schema_of(&task.columns));
        let batches = stream::iter(entry.batches.clone()).map(move |batch| {
            let values = positions.iter().map(|at| Arc::clone(batch.column(*at))).collect();
            let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
            Ok(RecordBatch::try_new_with_options(Arc::clone(&own), values, &options)?)
        });
        Ok(vec![Box::pin(RecordBatchStreamAdapter::new(schema, batches))])
    }

    fn start(self: &Arc<Self>, task: Task, lead: Option<Lead>) -> Arc<Recording> {
        let keeps =
            task.is_worth_saving && self.taken(&task.contents).is_none() && self.bases(&task.contents.recipe).is_some();
        let held = Held { bytes: 0, all: Arc::clone(&self.store.in_transit) };
        let kept = keeps.then(|| (vec![], RecordBatchMemoryCounter::new(), held));
        Arc::new(Recording { visit: Arc::clone(self), task, tape: Mutex::new(Tape { open: 0, rows: 0, kept, lead }) })
    }
}

impl Tasks {
    /// The rows of the fragment: played back, taken from another query, or else computed and recorded.
    pub async fn fragment(&self, compute: impl Future<Output = Result<Vec<Batches>>>) -> Result<Vec<Batches>> {
        let (visit, Some(task)) = (&self.visit, &self.fragment) else { return compute.await };
        if let Some(saved) = &task.saved {
            return visit.play(saved, task);
        }
        let mut lead = None;
        if let Some(turn) = (!task.is_output).then(|| visit.join(task)).flatten() {
            match turn {
                Ok(own) => lead = Some(own),
                Err(leader) => Arc::clone(visit).follow(leader).await,
            }
            // It may also have been saved since the plan was made.
            if let Some(saved) = visit.take_same(&task.contents) {
                return visit.play(&saved, task);
            }
        }
        let recording = visit.start(task.clone(), lead);
        Ok(recording.record(compute.await?))
    }

    /// The rows of one of its requests, recorded unless they are those of the whole fragment.
    pub fn request(&self, request: &Request, part: Part, mut rows: Vec<Batches>) -> Vec<Batches> {
        let (visit, table) = (&self.visit, request.table());
        visit.state.lock().scans.push(part);
        // What is on this machine is held to the state that it was opened in.
        if table.source.link().is_some() {
            rows = rows.into_iter().map(|rows| checked(Arc::clone(visit), table.source_id, rows)).collect();
        }
        let is_whole = |task: &&Task| self.fragment.as_ref().is_some_and(|own| own.contents.id() == task.contents.id());
        match self.requests.get(&request.number).filter(|task| !is_whole(task)) {
            Some(task) => visit.start(task.clone(), None).record(rows),
            None => rows,
        }
    }
}

/// Lets no batch pass, nor the end, once the source has left the state that saved results in use are of.
fn checked(visit: Arc<Visit>, source_id: usize, mut rows: Batches) -> Batches {
    let schema = rows.schema();
    let checked = stream::poll_fn(move |context| {
        let next = ready!(rows.poll_next_unpin(context));
        Poll::Ready(visit.check_drift(source_id).map_or_else(|error| Some(Err(error.into())), |()| next))
    });
    Box::pin(RecordBatchStreamAdapter::new(schema, checked))
}

impl Recording {
    fn record(self: Arc<Self>, partitions: Vec<Batches>) -> Vec<Batches> {
        self.tape.lock().open = partitions.len();
        let recorded = |mut batches: Batches| -> Batches {
            let (schema, mut recording) = (batches.schema(), Some(Arc::clone(&self)));
            let recorded = stream::poll_fn(move |context| {
                let next = ready!(batches.poll_next_unpin(context));
                Poll::Ready(match (next, recording.take()) {
                    (Some(Ok(batch)), Some(own)) => Some(own.add(batch).inspect(|_| recording = Some(own))),
                    (None, Some(own)) => {
                        own.end_partition();
                        None
                    }
                    (next, _) => next,
                })
            });
            Box::pin(RecordBatchStreamAdapter::new(schema, recorded))
        };
        partitions.into_iter().map(recorded).collect()
    }

    /// Returns the batch as it is kept, so that a buffer further on shares its memory.
    fn add(&self, mut batch: RecordBatch) -> Result<RecordBatch> {
        if self.task.is_output && batch.num_rows() > 0 {
            self.visit.state.lock().lead.iter().for_each(Lead::stream);
        }
        if self.tape.lock().kept.is_some() {
            batch = compact(batch)?;
        }
        let tape = &mut *self.tape.lock();
        tape.rows += batch.num_rows();
        if let Some((batches, buffers, held)) = tape.kept.as_mut().filter(|_| batch.num_rows() > 0) {
            let bytes = buffers.count_batch(&batch);
            held.bytes += bytes;
            batches.push(batch.clone());
            if held.all.fetch_add(bytes, Relaxed) + bytes > self.visit.terms.room / 2 {
                (tape.kept, tape.lead) = (None, None);
            }
        }
        Ok(batch)
    }

    fn end_partition(&self) {
        let (visit, tape) = (&self.visit, &mut *self.tape.lock());
        tape.open -= 1;
        if tape.open > 0 || !visit.is_whole() {
            return;
        }
        let contents = Contents { rows: tape.rows, ..self.task.contents.clone() };
        if let Some(table) = contents.recipe.tables.first() {
            visit.store.note(*table, visit.terms.folder.as_ref(), |notes| notes.observe(&contents.recipe, tape.rows));
        }
        if let Some((batches, _, held)) = tape.kept.take() {
            visit.save(contents, batches, held);
        }
        tape.lead = None;
    }
}
