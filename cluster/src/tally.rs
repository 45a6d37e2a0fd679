//! Adds the workers' reports up on the coordinator's parts, so that its rules and its trace see one query.

use std::collections::HashMap;
use std::time::Duration;

use itertools::Itertools;
use tokio::time::Instant;
use tukwila_algebra::Rel;
use tukwila_engine::scheduler::remote::Site;
use tukwila_monitor::{Awaited, Kind, Monitor, Part};
use url::Url;

use crate::access::name;
use crate::place::Stage;
use crate::report::{Gauge, Report, Trouble};
use crate::roster::{Absence, PATIENCE};

pub struct Tally {
    monitor: Monitor,
    fragment: Part,
    /// Each after those that it reads.
    operators: Vec<(String, Part)>,
    sources: HashMap<String, Part>,
    /// Of the present attempt.
    tasks: Vec<Task>,
    /// By task and operator, the most rows of any attempt.
    counted: HashMap<(usize, String), u64>,
}

struct Task {
    worker: Url,
    part: Part,
    heard: Instant,
    gauges: Vec<Gauge>,
    /// The scans and sources that it was waiting on when it last reported.
    waits: Vec<Awaited>,
}

impl Tally {
    pub fn new(stage: &Stage, site: &Site) -> Self {
        let (mut operators, mut sources) = (vec![], HashMap::new());
        for node in stage.all().into_iter().flat_map(|stage| stage.rel.nodes().collect_vec().into_iter().rev()) {
            operators.extend(node.part().map(|(name, _)| (name.clone(), site.operator(&name).clone())));
            if let Rel::Request(request) = node {
                let table = request.table();
                sources.insert(table.source.name().to_owned(), site.source(table.source_id).1.part().clone());
            }
        }
        let (monitor, fragment) = (site.monitor().clone(), site.fragment().clone());
        Self { monitor, fragment, operators, sources, tasks: vec![], counted: HashMap::new() }
    }

    /// Ends the last attempt's tasks, and opens a part for each of the next one's.
    pub fn seat(&mut self, seats: &[Url]) {
        let task = |worker: &Url| {
            let part = self.fragment.child(Kind::Operator, &format!("worker {}", name(worker)));
            part.open();
            Task { worker: worker.clone(), part, heard: Instant::now(), gauges: vec![], waits: vec![] }
        };
        let ended = std::mem::replace(&mut self.tasks, seats.iter().map(task).collect());
        ended.iter().for_each(|task| task.part.discard());
    }

    /// Takes in all of a report but its end.
    pub fn add(&mut self, report: &mut Report) {
        let task = &mut self.tasks[report.task];
        let (worker, mut waits) = (name(&task.worker), vec![]);
        report.happenings.drain(..).filter_map(|it| it.entry(&worker)).for_each(|entry| self.monitor.relay(entry));
        report.warnings.drain(..).for_each(|warning| self.monitor.warn(warning));
        // A worker opens a source once for each scan of it.
        let is_same = |one: &Gauge, other: &Gauge| (&one.name, one.is_source) == (&other.name, other.is_source);
        let mut gauges: Vec<Gauge> = vec![];
        for gauge in report.gauges.drain(..) {
            match gauges.iter_mut().find(|known| is_same(known, &gauge)) {
                Some(known) => {
                    (known.count, known.awaited) = (known.count + gauge.count, known.awaited + gauge.awaited)
                }
                None => gauges.push(gauge),
            }
        }
        for gauge in &gauges {
            let operator = || self.operators.iter().find(|(name, _)| *name == gauge.name).map(|(_, part)| part);
            let Some(part) = (if gauge.is_source { self.sources.get(&gauge.name) } else { operator() }) else {
                continue;
            };
            let before = task.gauges.iter().find(|known| is_same(known, gauge)).cloned().unwrap_or_default();
            part.open();
            if gauge.count > before.count && gauge.is_source {
                part.add_bytes(gauge.count - before.count);
            } else if gauge.count > before.count {
                let counted = self.counted.entry((report.task, gauge.name.clone())).or_default();
                part.add_rows(gauge.count.saturating_sub(*counted) as usize);
                *counted = gauge.count.max(*counted);
            }
            waits.extend((gauge.awaited > before.awaited && report.end.is_none()).then(|| part.awaited()));
        }
        task.part.add_rows(report.rows.saturating_sub(task.part.rows()));
        match &report.end {
            Some(Ok(())) => task.part.close(),
            // It may be the other end that has failed.
            Some(Err(Trouble::Lost(_))) | None => {}
            Some(Err(trouble)) => task.part.fail(&trouble.to_string()),
        }
        (task.heard, task.gauges, task.waits) = (Instant::now(), gauges, waits);
        for (name, part) in &self.operators {
            let gauges = self.tasks.iter().flat_map(|task| &task.gauges).filter(|gauge| gauge.name == *name);
            part.set_memory(gauges.map(|gauge| gauge.memory as usize).sum());
        }
    }

    /// The workers that have not reported for this long. Their silence is not their sources'.
    pub fn quiet(&mut self, time: Duration) -> Vec<Url> {
        let quiet = self.tasks.iter_mut().filter(|task| task.heard.elapsed() > time);
        quiet.update(|task| task.waits.clear()).map(|task| task.worker.clone()).unique().collect()
    }

    pub fn blame(&self, worker: &Url, absence: &Absence) {
        for Task { part, .. } in self.tasks.iter().filter(|task| task.worker == *worker) {
            match absence {
                Absence::Silent => part.time_out(PATIENCE),
                Absence::Failed(cause) | Absence::Refused(cause) => part.fail(cause),
            }
        }
        self.monitor.warn(absence.sentence(worker));
    }

    /// All tasks have succeeded.
    pub fn close(&self) {
        for (_, part) in &self.operators {
            part.open();
            part.set_memory(0);
            part.close();
        }
    }
}
