//! A worker's side of a run. The task of the last stage opens a post, at which the tasks of the other stages join it,
//! and which ends, with all that it holds, when the coordinator drops the run or is gone.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::{SessionState, TaskContext};
use datafusion_distributed::DistributedTaskContext;
use futures::future::try_join_all;
use futures::{TryStreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tukwila_algebra::{Batches, FragmentId, Table, schema_of};
use tukwila_engine::memory::Materialization;
use tukwila_engine::scheduler::remote::{Elsewhere, Site};
use tukwila_engine::session::Session;
use tukwila_monitor::{Collector, Monitor, Options, Record, Rulebook};
use tukwila_wrappers::catalog::Catalog;
use tukwila_wrappers::{Share, Source};

use crate::errand::{Borrowing, Brief, Errand, Order};
use crate::parcel::{unpack_columns, unpack_rows};
use crate::report::{Gauge, Happening, Reply, Report, Trouble};
use crate::streams::{Once, Output, batches, merged, pour, produced};

/// The posts of one worker.
pub struct Desk {
    session: Session,
    /// By run and task.
    posts: Mutex<HashMap<(u128, usize), Arc<Post>>>,
    opened: Notify,
}

struct Post {
    task: DistributedTaskContext,
    catalog: Arc<Catalog>,
    session: Arc<SessionState>,
    monitor: Monitor,
    /// Of the last stage.
    rows: AtomicUsize,
    kept: OnceLock<Arc<Buffer>>,
    ended: CancellationToken,
}

/// Closes a post when it is dropped.
struct Tenure(Arc<Desk>, (u128, usize));

struct Buffer(Arc<Materialization>);

/// Often enough for rules on row counts and for a progress line.
pub const REPORT_INTERVAL: Duration = Duration::from_millis(100);
/// How long a task waits for its post. The library waits as long for a task's plan.
const POST_PATIENCE: Duration = Duration::from_secs(10);

impl Desk {
    pub fn new(session: Session) -> Self {
        Self { session, posts: Mutex::default(), opened: Notify::new() }
    }

    pub fn run(
        self: Arc<Self>,
        errand: Errand,
        schema: SchemaRef,
        inputs: Vec<Batches>,
        context: &Arc<TaskContext>,
    ) -> Result<Batches> {
        let (task, own) = (*DistributedTaskContext::from_ctx(context), Arc::clone(&schema));
        let rows = match errand {
            Errand::Rows(rows) => batches(own, stream::iter(unpack_rows(&rows)?.1.into_iter().map(Ok))),
            Errand::Feed(order) => produced(own, move |output| self.feed(order, task, inputs, output)),
            Errand::Head(order, brief) => {
                produced(Arc::clone(&own), move |output| self.head(order, brief, task, inputs, (own, output)))
            }
        };
        Ok(batches(schema, rows.map_err(|error| Trouble::of(error).sent())))
    }

    async fn feed(
        self: Arc<Self>,
        order: Order,
        task: DistributedTaskContext,
        inputs: Vec<Batches>,
        output: Output,
    ) -> Result<()> {
        let gone = || Trouble::Lost("the coordinator has ended the run".into());
        let post = timeout(POST_PATIENCE, self.post(order.run, task)).await.map_err(|_| gone())?;
        let work = async { pour(self.stage(&post, order, inputs).await?, output).await };
        post.ended.run_until_cancelled(work).await.ok_or_else(gone)?
    }

    async fn head(
        self: Arc<Self>,
        order: Order,
        brief: Brief,
        task: DistributedTaskContext,
        inputs: Vec<Batches>,
        (schema, output): (SchemaRef, Output),
    ) -> Result<()> {
        let post = Arc::new(Post::new(&self.session, &brief, task)?);
        let _tenure = Tenure::begin(&self, order.run, &post);
        let work = async {
            let mut rows = self.stage(&post, order, inputs).await?;
            let kept = brief.keeps.then(|| Materialization::new(rows.schema(), &post.session));
            while let Some(batch) = rows.try_next().await? {
                post.rows.fetch_add(batch.num_rows(), Relaxed);
                match &kept {
                    Some(kept) => kept.push(batch)?,
                    None => drop(output.send(Reply::Rows(batch).encode(&schema)).await),
                }
            }
            if let Some(kept) = kept {
                kept.close();
                post.kept.get_or_init(|| Arc::new(Buffer(kept)));
            }
            Ok(())
        };
        let mut records = post.monitor.follow();
        let reporting = async {
            while let ((), Ok(room)) = (sleep(REPORT_INTERVAL).await, output.reserve().await) {
                room.send(post.report(&mut records, None).encode(&schema));
            }
        };
        let end = tokio::select! {
            end = work => end.map_err(Trouble::of),
            fault = post.monitor.stopped() => Err(Trouble::Failed(fault.cause)),
            () = reporting => return Ok(()),
        };
        let end = post.monitor.fault().map_or(end, |fault| Err(Trouble::Failed(fault.cause)));
        output.send(post.report(&mut records, Some(end)).encode(&schema)).await.ok();
        // Other workers may still be reading this one's stages, and later runs what it keeps.
        output.closed().await;
        Ok(())
    }

    async fn post(&self, run: u128, task: DistributedTaskContext) -> Arc<Post> {
        loop {
            let opened = self.opened.notified();
            if let Some(post) = self.posts.lock().get(&(run, task.task_index)) {
                return Arc::clone(post);
            }
            opened.await;
        }
    }

    /// This task's rows of a stage.
    async fn stage(&self, post: &Post, order: Order, inputs: Vec<Batches>) -> Result<Batches> {
        // Every shuffle is asked for at once, since a worker forgets a plan that nobody has asked about for a while.
        let started = |input: Batches| {
            let schema = input.schema();
            Once::of(merged(Arc::clone(&schema), vec![batches(schema, input.map_err(Trouble::received))]))
        };
        let mut inputs = inputs.into_iter().map(started).collect::<Vec<_>>().into_iter();

        let borrowed = try_join_all(order.borrowings.iter().map(|borrowing| post.borrow(borrowing))).await?;
        let (mut tables, mut sources) = (HashMap::new(), vec![]);
        for (borrowing, (source, collector)) in order.borrowings.iter().zip(borrowed).filter_map(|(a, b)| Some((a, b?)))
        {
            let (name, source_id, description) = (borrowing.table.clone(), sources.len(), source.describe(0));
            let table = Table { name, source: source.clone(), source_id, relation: 0, description, share_keys: false };
            tables.insert(borrowing.request, Arc::new(table));
            sources.push((source, collector));
        }
        let root = order.root.rel(&tables, &post.session.task_ctx()).map_err(declined)?;
        let mut site = Site::new(&root, sources, Arc::clone(&post.session), post.monitor.clone());
        for (id, columns, keeper) in &order.results {
            let rows = match keeper {
                Some(run) => self.kept(*run, post.task),
                None => inputs.next(),
            };
            let rows = rows.ok_or_else(|| declined("it no longer has the result of an earlier fragment"))?;
            site.provide(FragmentId(*id), unpack_columns(columns)?, rows);
        }
        Ok(merged(schema_of(&root.columns()), site.streams(&root).await?))
    }

    fn kept(&self, run: u128, task: DistributedTaskContext) -> Option<Arc<dyn Elsewhere>> {
        Some(self.posts.lock().get(&(run, task.task_index))?.kept.get()?.clone())
    }
}

impl Post {
    fn new(session: &Session, brief: &Brief, task: DistributedTaskContext) -> Result<Self> {
        let (catalog, session) = session.workbench(&brief.timezone).map_err(declined)?;
        let rules = Rulebook::builtin().with(tukwila_rules::parse("the coordinator", &brief.rules).map_err(declined)?);
        let options = Options { adaptive: brief.adaptive, user: brief.user.clone(), ..Options::default() };
        let (session, monitor) = (Arc::new(session), Monitor::start(&rules, options));
        let (rows, kept, ended) = Default::default();
        Ok(Self { task, catalog, session, monitor, rows, kept, ended })
    }

    /// `None` if the table has fewer shares than there are tasks, and none is this one's.
    async fn borrow(&self, borrowing: &Borrowing) -> Result<Option<(Arc<dyn Source>, Collector)>> {
        let Borrowing { request, source, table, schema, pin, shares } = borrowing;
        // Requests begin at different tasks, so that those with few shares do not all fall to the first.
        let share = Share { index: (self.task.task_index + request) % self.task.task_count, count: *shares };
        if share.index >= share.count {
            return Ok(None);
        }
        let spec =
            self.catalog.sources.get(source).ok_or_else(|| declined(format!("its catalog has no `{source}`")))?;
        let collector = self.monitor.collector(&spec.copies().into_iter().map(String::from).collect::<Vec<_>>(), None);
        let _opening = collector.opening(std::slice::from_ref(table));
        Ok(Some((spec.borrow(pin, share, &unpack_rows(schema)?.0, collector.clone()).await?, collector)))
    }

    fn report(&self, records: &mut UnboundedReceiver<Record>, end: Option<Result<(), Trouble>>) -> Reply {
        Reply::Report(Box::new(Report {
            task: self.task.task_index,
            rows: self.rows.load(Relaxed),
            gauges: self.monitor.snapshot().into_iter().filter_map(Gauge::of).collect(),
            happenings: std::iter::from_fn(|| records.try_recv().ok())
                .filter_map(|it| Happening::of(it.entry))
                .collect(),
            warnings: if end.is_some() { self.monitor.warnings() } else { vec![] },
            end,
        }))
    }
}

impl Tenure {
    fn begin(desk: &Arc<Desk>, run: u128, post: &Arc<Post>) -> Self {
        let key = (run, post.task.task_index);
        desk.posts.lock().insert(key, Arc::clone(post));
        desk.opened.notify_waiters();
        Self(Arc::clone(desk), key)
    }
}

impl Drop for Tenure {
    fn drop(&mut self) {
        let post = self.0.posts.lock().remove(&self.1);
        post.inspect(|post| post.ended.cancel());
    }
}

impl Elsewhere for Buffer {
    fn read(self: Arc<Self>) -> Vec<Batches> {
        self.0.read(1)
    }
}

fn declined(cause: impl ToString) -> DataFusionError {
    Trouble::Declined(cause.to_string()).into()
}
