//! One piece of a fragment, run until it has succeeded: on the workers, on those that are left, or here.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use datafusion::common::{Result, exec_err};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use parking_lot::Mutex;
use tukwila_algebra::{Batches, Col, FragmentId, Rel, schema_of};
use tukwila_engine::scheduler::remote::{Elsewhere, Site};
use tukwila_wrappers::Loan;
use url::Url;
use uuid::Uuid;

use crate::access::name;
use crate::delivery::{Delivery, restart};
use crate::errand::{Brief, Dispatch};
use crate::place::{Feed, Flow, read_of};
use crate::post::REPORT_INTERVAL;
use crate::report::{Reply, Trouble};
use crate::roster::Roster;
use crate::streams::{batches, merged, produced};
use crate::tally::Tally;

pub struct Run {
    venue: Venue,
    flow: Flow,
    /// By the number of the request. They are given back as soon as the workers are done.
    loans: HashMap<usize, Loan>,
    tally: Mutex<Tally>,
    lost: Mutex<HashSet<Url>>,
}

/// Where a run takes place.
#[derive(Clone)]
pub struct Venue {
    pub roster: Arc<Roster>,
    pub site: Site,
    pub brief: Brief,
    /// The worker of each task.
    pub seats: Vec<Url>,
}

/// A result that stays on the workers for as long as this lives.
pub struct Kept {
    pub run: Uuid,
    pub columns: Vec<Col>,
    pub rows: usize,
    pub venue: Venue,
    _replies: Mutex<Batches>,
}

/// A worker that has missed this many reports is asked whether it is there.
const QUIET: Duration = REPORT_INTERVAL.saturating_mul(5);
/// Attempts that broke though every worker answers, as when two of them cannot reach each other.
const MOST_UNEXPLAINED: usize = 2;

impl Run {
    /// Takes from `loans` those that it needs.
    pub fn new(flow: Flow, venue: Venue, loans: &mut HashMap<usize, Loan>) -> Self {
        let nodes = flow.stage.all().into_iter().flat_map(|stage| stage.rel.nodes());
        let loans =
            nodes.filter_map(|node| if let Rel::Request(it) = node { loans.remove_entry(&it.number) } else { None });
        let (loans, tally) = (loans.collect(), Tally::new(&flow.stage, &venue.site).into());
        Self { venue, flow, loans, tally, lost: Mutex::default() }
    }

    /// Nothing happens before they are polled.
    pub fn rows(mut self) -> Batches {
        let schema = schema_of(&self.flow.stage.rel.columns());
        produced(Arc::clone(&schema), async move |output| {
            let mut delivery =
                Delivery::new(output, schema, Arc::clone(self.venue.site.session()), self.flow.is_summary);
            if let Err(cause) = self.on_workers(Some(&mut delivery)).await? {
                let mut rows = self.here(cause).await?;
                delivery.start_again();
                while let Some(batch) = rows.try_next().await? {
                    delivery.take(batch).await?;
                }
            }
            delivery.finish().await
        })
    }

    /// Runs it to its end, and leaves the result on the workers; or else gives its rows from here.
    pub async fn keep(mut self) -> Result<Result<Kept, Batches>> {
        Ok(match self.on_workers(None).await? {
            Ok(kept) => Ok(kept),
            Err(cause) => Err(self.here(cause).await?),
        })
    }

    /// The inner error says why the coordinator must do it.
    async fn on_workers(&mut self, mut delivery: Option<&mut Delivery>) -> Result<Result<Kept, String>> {
        let mut unexplained = 0;
        let outcome = loop {
            let error = match self.attempt(delivery.as_deref_mut()).await {
                Ok(kept) => break Ok(kept),
                Err(error) => error,
            };
            let cause = match Trouble::within(&error).ok_or(error)? {
                Trouble::Failed(cause) => return exec_err!("{cause}"),
                Trouble::Declined(cause) => break Err(cause),
                Trouble::Lost(cause) => cause,
            };
            let unstruck =
                self.venue.seats.iter().unique().filter(|it| !self.lost.lock().contains(it)).cloned().collect();
            self.strike_absent(unstruck).await;
            let (gone, left): (Vec<_>, Vec<_>) =
                self.venue.seats.iter().cloned().partition(|it| self.lost.lock().contains(it));
            unexplained += usize::from(gone.is_empty());
            if let Some(worker) = gone.first().filter(|_| self.reads_kept()) {
                return Err(restart(&format!("{} was lost with its part of a result", name(worker))));
            } else if left.is_empty() || unexplained == MOST_UNEXPLAINED {
                break Err(cause);
            }
            // The number of tasks stays, so that they give the same rows.
            let stand_ins = left.into_iter().unique().cycle();
            self.venue.seats.iter_mut().filter(|it| gone.contains(it)).zip(stand_ins).for_each(|(seat, it)| *seat = it);
            delivery.iter_mut().for_each(|delivery| delivery.start_again());
        };
        self.loans.clear();
        Ok(outcome)
    }

    async fn attempt(&self, mut delivery: Option<&mut Delivery>) -> Result<Kept> {
        let (Venue { roster, site, brief, seats }, run) = (&self.venue, Uuid::new_v4());
        self.tally.lock().seat(seats);
        let dispatch = Dispatch { run, site, loans: &self.loans, seats, stages: 0 };
        let brief = Brief { keeps: delivery.is_none(), ..brief.clone() };
        let mut replies = dispatch.start(&self.flow.stage, brief, &roster.access).await?;
        let reading = async {
            let (mut running, mut rows) = (seats.len(), 0);
            while running > 0 {
                let batch = replies.next().await.ok_or_else(|| Trouble::Lost("a task ended without a word".into()))?;
                match (Reply::decode(batch.map_err(Trouble::received)?)?, &mut delivery) {
                    (Reply::Rows(batch), Some(delivery)) => delivery.take(batch).await?,
                    (Reply::Rows(_), None) => {}
                    (Reply::Report(mut report), _) => {
                        self.tally.lock().add(&mut report);
                        match report.end {
                            Some(Ok(())) => (running, rows) = (running - 1, rows + report.rows),
                            Some(Err(trouble)) => return Err(trouble.into()),
                            None => {}
                        }
                    }
                }
            }
            Result::<_>::Ok(rows)
        };
        let rows = tokio::select! {
            rows = reading => rows?,
            () = self.hung() => return Err(Trouble::Lost("no worker answers".into()).into()),
        };
        self.tally.lock().close();
        let venue = Venue { site: site.without_inputs(), ..self.venue.clone() };
        Ok(Kept { run, columns: self.flow.stage.rel.columns(), rows, venue, _replies: replies.into() })
    }

    /// Resolves when a worker neither reports nor answers. Reports alone prove nothing: they wait behind unread rows.
    async fn hung(&self) {
        loop {
            tokio::time::sleep(QUIET).await;
            let quiet = self.tally.lock().quiet(QUIET);
            if self.strike_absent(quiet).await {
                return;
            }
        }
    }

    async fn strike_absent(&self, workers: Vec<Url>) -> bool {
        let absent = self.venue.roster.strike_absent(workers).await;
        for (worker, absence) in &absent {
            self.tally.lock().blame(worker, absence);
            self.lost.lock().insert(worker.clone());
        }
        !absent.is_empty()
    }

    fn reads_kept(&self) -> bool {
        self.flow.stage.all().iter().flat_map(|stage| &stage.feeds).any(|(_, feed)| matches!(feed, Feed::Kept(_)))
    }

    /// If this fails as the workers did, its error says all; if not, the user should hear why they were of no use.
    async fn here(&self, cause: String) -> Result<Batches> {
        let (site, rel) = (&self.venue.site, self.flow.stage.gathered()?);
        if matches!(&rel, Rel::Stored(stored) if site.input(stored.fragment).is_none()) {
            return Err(restart(&format!("a result cannot be fetched from them: {cause}")));
        }
        self.tally.lock().seat(&[]);
        let (schema, monitor) = (schema_of(&rel.columns()), site.monitor().clone());
        let warning =
            stream::once(async move { monitor.warn(format!("the coordinator did the work of a worker: {cause}")) });
        let rows = merged(Arc::clone(&schema), site.streams(&rel).await?);
        Ok(batches(schema, rows.chain(warning.filter_map(async |()| None))))
    }
}

impl Elsewhere for Kept {
    fn read(self: Arc<Self>) -> Vec<Batches> {
        let (id, venue) = (FragmentId(0), self.venue.clone());
        let flow = Flow::of(read_of(id, self.columns.clone()), vec![(id, Feed::Kept(self))]);
        vec![Run::new(flow, venue, &mut HashMap::new()).rows()]
    }
}
