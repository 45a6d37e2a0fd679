//! The task that owns a query's fragments: it starts them, hears them end, and carries out the orders of rules.

use std::sync::Arc;
use std::time::Instant;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::{DataFusionError, Result, exec_err};
use foldhash::HashMap;
use itertools::Itertools;
use tokio::sync::mpsc;
use tokio::task::{AbortHandle, JoinError, JoinSet};
use tukwila_algebra::{Col, FragmentId, KeySet, Rel};
use tukwila_monitor::{Kind, Order, Part};
use tukwila_optimizer::{Facts, Fragment, Optimizer, Progress, Role};

use super::Context;
use super::lower::{Leaving, Lowering};
use super::meter::cause;
use super::outcome::Outcome;
use super::pump::{self, Client, Sink};
use super::remote::Offering;
use super::states::States;

pub struct Driver {
    optimizer: Optimizer,
    context: Arc<Context>,
    client: mpsc::Sender<RecordBatch>,
    runs: Runs,
    /// Each fragment as the trace has shown it.
    texts: HashMap<FragmentId, String>,
    tasks: JoinSet<(FragmentId, Result<()>)>,
    leavings: (mpsc::UnboundedSender<Leaving>, mpsc::UnboundedReceiver<Leaving>),
}

/// The fragments of the current plan.
#[derive(Default)]
struct Runs {
    states: States,
    parts: HashMap<FragmentId, Part>,
    started: HashMap<FragmentId, Run>,
}

struct Run {
    task: AbortHandle,
    sink: Sink,
    operators: HashMap<String, Part>,
    since: tokio::time::Instant,
    /// An input was cancelled when it left it, so it cannot run again.
    is_pinned: bool,
}

impl Facts for Runs {
    fn progress(&self, fragment: FragmentId) -> Progress {
        self.states.get(fragment)
    }

    fn keys(&self, fragment: FragmentId, column: &Col) -> Option<Arc<KeySet>> {
        self.outcome(fragment)?.resident_keys(column)
    }
}

impl Runs {
    fn outcome(&self, fragment: FragmentId) -> Option<&Arc<Outcome>> {
        if let Sink::Store(outcome) = &self.started.get(&fragment)?.sink { Some(outcome) } else { None }
    }

    /// Stops a fragment if it runs, and frees its result.
    fn forget(&mut self, fragment: FragmentId) {
        if let Some(run) = self.started.remove(&fragment) {
            run.task.abort();
        }
        if let Some(part) = self.parts.remove(&fragment) {
            part.discard();
        }
        self.states.set(fragment, Progress::Planned);
    }
}

impl Driver {
    pub fn new(optimizer: Optimizer, context: Context, client: mpsc::Sender<RecordBatch>) -> Self {
        Self {
            optimizer,
            context: Arc::new(context),
            client,
            runs: Runs::default(),
            texts: HashMap::default(),
            tasks: JoinSet::new(),
            leavings: mpsc::unbounded_channel(),
        }
    }

    pub async fn run(mut self) -> Result<()> {
        self.plan("")?;
        self.context.visit.iter().for_each(|visit| visit.report());
        loop {
            // Orders go first: a fragment that a rule wants planned again must not start meanwhile.
            while let orders @ [_, ..] = &self.context.monitor.take_orders()[..] {
                self.obey(orders)?;
            }
            if self.optimizer.has_lost_a_wager(&self.runs) {
                self.plan("a lost wager")?;
            }
            self.sweep();
            self.start()?;
            let ended = tokio::select! {
                biased;
                ended = self.tasks.join_next() => ended,
                () = self.context.monitor.ordered() => continue,
                Some(leaving) = self.leavings.1.recv() => {
                    self.abandon(leaving);
                    continue;
                }
            };
            let Some(ended) = ended else { return self.stuck() };
            if self.end(ended)? {
                return Ok(());
            }
            // One replan serves all that have ended by now.
            while let Some(ended) = self.tasks.try_join_next() {
                if self.end(ended)? {
                    return Ok(());
                }
            }
        }
    }

    fn plan(&mut self, reason: &str) -> Result<()> {
        let began = Instant::now();
        let unstarted =
            self.optimizer.fragments().iter().filter(|fragment| self.runs.states.get(fragment.id) == Progress::Planned);
        let before = unstarted.filter_map(|fragment| self.texts.remove(&fragment.id)).collect();
        self.optimizer.plan(&self.runs)?;
        let new = self
            .optimizer
            .fragments()
            .iter()
            .filter(|fragment| !self.runs.parts.contains_key(&fragment.id))
            .collect_vec();
        self.texts.extend(new.iter().map(|fragment| (fragment.id, fragment.to_string())));
        let after = new.iter().map(|fragment| &self.texts[&fragment.id]).join("");
        self.context.monitor.planned(reason, before, after, began.elapsed());
        for fragment in &new {
            let part = self.context.monitor.query().child(Kind::Fragment, &fragment.id.to_string());
            part.estimate(fragment.estimated_rows);
            self.runs.parts.insert(fragment.id, part);
        }
        for fragment in new {
            match fragment.rival {
                Some(_) => self.emit_rules(fragment)?,
                None => self.runs.parts[&fragment.id].wait(),
            }
        }
        Ok(())
    }

    /// Most fragments are planned again before they start, so their rules are parsed only when they can fire.
    fn emit_rules(&self, fragment: &Fragment) -> Result<()> {
        if !fragment.rules.is_empty() {
            let rules = tukwila_rules::parse("the plan", &fragment.rules.join("\n"));
            self.context.monitor.emit(
                rules.map_err(|mistakes| DataFusionError::Internal(mistakes.to_string()))?,
                &self.runs.parts[&fragment.id],
            );
        }
        Ok(())
    }

    /// Cancels the work, and frees the results, that the output no longer depends on.
    fn sweep(&mut self) {
        self.optimizer.drop_needless(&self.runs);
        let needed: foldhash::HashSet<_> = self.optimizer.fragments().iter().map(|fragment| fragment.id).collect();
        for fragment in self.runs.parts.keys().copied().filter(|fragment| !needed.contains(fragment)).collect_vec() {
            self.runs.forget(fragment);
        }
    }

    /// Cancels a running fragment whose one reader has had enough of it, as for a LIMIT or beside an empty side.
    fn abandon(&mut self, Leaving { reader, input }: Leaving) {
        let uses = self.optimizer.fragments().iter().flat_map(Fragment::inputs).filter(|used| *used == input);
        if uses.count() == 1
            && self.runs.outcome(input).is_some_and(|outcome| !outcome.rows.is_closed())
            && let Some(reader) = self.runs.started.get_mut(&reader)
        {
            reader.is_pinned = true;
            self.runs.started[&input].task.abort();
            self.runs.parts[&input].discard();
        }
    }

    fn start(&mut self) -> Result<()> {
        let plan = self.optimizer.fragments();
        for fragment in self.runs.states.start(plan) {
            if !fragment.was_chosen {
                self.emit_rules(fragment)?;
            }
            let (id, part) = (fragment.id, self.runs.parts[&fragment.id].clone());
            fragment.inputs().filter_map(|input| self.runs.parts.get(&input)).for_each(|input| part.reads(input));
            part.open();
            let inputs =
                fragment.inputs().filter_map(|input| Some((input, Arc::clone(self.runs.outcome(input)?)))).collect();
            let lowering =
                Lowering::new(&fragment.root, &part, inputs, &self.context, |table| self.optimizer.exposure(table))
                    .reusing(self.context.visit.as_ref().map(|visit| visit.tasks(fragment, &self.optimizer)))
                    .telling(id, &self.leavings.0);
            let sink = match fragment.role {
                Role::Output => Sink::Client(Client::new(self.client.clone())),
                _ => Sink::Store(Arc::new(Outcome::new(fragment, &self.context.session))),
            };
            let offering = self.context.crew.as_ref().map(|crew| Offering::new(crew, fragment, &sink, &self.optimizer));
            let (operators, work) = (
                lowering.operators().clone(),
                pump::run(fragment.root.clone(), lowering, offering, sink.clone(), part),
            );
            let task = self.tasks.spawn(async move { (id, work.await) });
            let since = tokio::time::Instant::now();
            self.runs.started.insert(id, Run { task, sink, operators, since, is_pinned: false });
        }
        let waiting = plan.iter().filter(|fragment| self.runs.states.get(fragment.id) == Progress::Planned);
        for scan in waiting.flat_map(|fragment| fragment.root.scans()) {
            self.context.sources[scan.table.source_id].0.prefetch(scan, &self.context.session);
        }
        Ok(())
    }

    /// Takes in the end of a task, and says whether it was the output's.
    fn end(&mut self, ended: Result<(FragmentId, Result<()>), JoinError>) -> Result<bool> {
        let (fragment, result) = match ended {
            Err(error) if error.is_cancelled() => return Ok(false),
            ended => pump::joined(ended.map(Ok))?,
        };
        let Some((run, part)) = self.runs.started.get(&fragment).zip(self.runs.parts.get(&fragment)) else {
            return Ok(false);
        };
        result.inspect_err(|error| part.fail(&cause(error)))?;
        self.runs.states.set(fragment, Progress::Closed { rows: part.rows() });
        part.close();
        Ok(matches!(run.sink, Sink::Client(_)))
    }

    fn stuck(&self) -> Result<()> {
        let inactive =
            self.optimizer.fragments().iter().filter(|fragment| fragment.rival.is_some()).map(|fragment| fragment.id);
        exec_err!("the query needs {}, which no rule has activated", inactive.format(" or "))
    }

    fn obey(&mut self, orders: &[Order]) -> Result<()> {
        let mut reasons = vec![];
        for order in orders {
            match order {
                Order::Replan { rule, fragments } => {
                    let named = fragments.iter().filter_map(|name| FragmentId::named(name)).collect_vec();
                    let is_planned = |fragment: &FragmentId| {
                        self.find(*fragment).is_some() && self.runs.states.get(*fragment) == Progress::Planned
                    };
                    if named.is_empty() || named.iter().any(is_planned) | self.stop(&named) {
                        reasons.push(rule);
                    }
                }
                Order::Reschedule { rule, stalled } => reasons.extend(self.work_around(stalled).then_some(rule)),
                Order::Activate { fragment, .. } => {
                    FragmentId::named(fragment).map_or(Ok(()), |fragment| self.activate(fragment))?
                }
                Order::Deactivate { rule, fragment } => {
                    match FragmentId::named(fragment).and_then(|fragment| self.find(fragment)) {
                        Some(Fragment { rival: Some(rival), .. }) => self.activate(*rival)?,
                        Some(needed) if !matches!(self.runs.states.get(needed.id), Progress::Closed { .. }) => {
                            return exec_err!("the rule {rule} deactivated {fragment}, which the answer needs");
                        }
                        _ => {}
                    }
                }
            }
        }
        let is_left =
            self.optimizer.fragments().iter().any(|fragment| self.runs.states.get(fragment.id) == Progress::Planned);
        if reasons.is_empty() || !is_left { Ok(()) } else { self.plan(&reasons.into_iter().unique().join(", ")) }
    }

    fn find(&self, id: FragmentId) -> Option<&Fragment> {
        self.optimizer.fragments().iter().find(|fragment| fragment.id == id)
    }

    fn activate(&mut self, fragment: FragmentId) -> Result<()> {
        if self.optimizer.choose(fragment)? {
            self.runs.parts[&fragment].wait();
        }
        Ok(())
    }

    /// Stops running fragments with all that consumed them, unless one is pinned. Says whether any stopped.
    fn stop(&mut self, fragments: &[FragmentId]) -> bool {
        let stopped = self
            .runs
            .states
            .with_consumers(fragments, self.optimizer.fragments())
            .iter()
            .map(|fragment| fragment.id)
            .collect_vec();
        let runs = || stopped.iter().map(|fragment| &self.runs.started[fragment]);
        if runs().any(|run| run.is_pinned) || !runs().all(|run| run.sink.withdraw()) {
            return false;
        }
        for fragment in &stopped {
            let operators = &self.runs.started[fragment].operators;
            self.optimizer.learn(*fragment, |name| operators.get(name).map_or(0, Part::rows));
            self.runs.forget(*fragment);
        }
        !stopped.is_empty()
    }

    /// Marks the fetches from a stalled source or table, and frees the joins that are stuck behind them. Says whether
    /// there are any.
    fn work_around(&mut self, name: &str) -> bool {
        let plan = self.optimizer.fragments();
        let is_from_there = |fragment: &&Fragment| {
            fragment.root.scans().any(|scan| scan.table.name == name || scan.table.source.name() == name)
        };
        let stalled = plan
            .iter()
            .filter(|fragment| self.runs.states.is_running(fragment.id))
            .filter(is_from_there)
            .map(|fragment| fragment.id)
            .collect_vec();
        for fragment in &stalled {
            self.runs.states.set(*fragment, Progress::Stalled { age: self.runs.started[fragment].since.elapsed() });
        }
        // Only where there is an order to change, and no open fetch to lose.
        let can_gain = |fragment: &&Fragment| {
            fragment.root.nodes().filter(|node| matches!(node, Rel::Join(_))).count() > 1
                && fragment.root.scans().all(|scan| scan.table.source.link().is_none())
        };
        let stuck = self
            .runs
            .states
            .with_consumers(&stalled, plan)
            .into_iter()
            .filter(can_gain)
            .map(|fragment| fragment.id)
            .collect_vec();
        self.stop(&stuck);
        !stalled.is_empty()
    }
}
