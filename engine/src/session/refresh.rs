//! Keeps a copy of each table and view that has a `refresh`, which queries then read in its place.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::logical_expr::Expr;
use futures::future::join_all;
use itertools::Itertools;
use tokio::time::MissedTickBehavior;
use tukwila_algebra::Batches;

use super::run::Run;
use super::settings::Reuse;
use super::state::State;
use super::temporary::Temporary;
use super::{Error, Parameters, Result, Session};
use crate::scheduler::Job;
use crate::sql::{Select, Text};

/// All rows of a table or a view.
#[derive(Clone)]
pub struct Refreshed {
    pub rows: Arc<Temporary>,
    as_of: SystemTime,
    timezone: &'static str,
}

impl Refreshed {
    pub fn age(&self) -> Duration {
        crate::reuse::age(self.as_of)
    }
}

impl Session {
    /// Refreshes each table and view at its own interval, the first time at once, and tells `report` of each outcome.
    /// It ends only if there is nothing to refresh.
    pub async fn keep_fresh(&self, report: impl Fn(&str, Result<()>)) {
        let state = self.state();
        let renew = async |(name, interval): (&String, Duration)| {
            let mut turns = tokio::time::interval(interval);
            turns.set_missed_tick_behavior(MissedTickBehavior::Delay);
            loop {
                turns.tick().await;
                report(name, self.refresh(name).await);
            }
        };
        let due = state.catalog.keeping.iter().filter_map(|(name, keeping)| Some((name, keeping.refresh?)));
        join_all(due.filter(|_| state.settings.reuse != Reuse::Off).map(renew).collect_vec()).await;
    }

    /// Reads all of a table or view, with no deadline and none of the user's rules. If that fails, the last copy stays.
    pub async fn refresh(&self, name: &str) -> Result<()> {
        let mut state = State::clone(&self.state());
        state.settings.reuse = Reuse::Proved;
        let run = Run::aside(self, &Arc::new(state));
        let sql = format!("select * from \"{}\"", name.replace('"', "\"\""));
        let select = Select::parse(Text { sql: sql.into(), view: None }, &Parameters::new())?;
        let share_keys = run.reach(&select)?.sources.iter().all(|source| run.state.shares_keys(&source.name));
        let read = |job: Job, names: Vec<String>, permits| {
            let (is_wanted, session) = (is_worth_a_copy(&job, name, &run.state), run.state.datafusion());
            async move {
                let (_permits, batches): (_, Batches) = (permits, super::run::named(job.run()?, &names));
                let kept = Temporary::keep(name, batches, share_keys, session).await?;
                Ok(is_wanted.then_some(kept))
            }
        };
        let outcome = tokio::select! {
            rows = run.attempts(select, read) => rows,
            fault = run.monitor.stopped() => Err(fault.into()),
        };
        run.monitor.query().close();
        let rows = run.unless_stopped().and(outcome)?;
        if let Some(warning) = run.monitor.warnings().into_iter().find(|text| !crate::reuse::is_about_state(text)) {
            return Err(Error::Failed(format!("{warning}; a copy would not repeat this warning, so none is kept")));
        }
        let (as_of, timezone) = (run.began.into(), run.state.settings.timezone());
        let copy = rows.map(|rows| (name.to_owned(), Refreshed { rows: Arc::new(rows), as_of, timezone }));
        self.shared.copies.lock().extend(copy);
        Ok(())
    }
}

/// Only a `max_age` lets a copy be read. It cannot stand for a volatile view, nor for an API whose filters replace defaults.
fn is_worth_a_copy(job: &Job, name: &str, state: &State) -> bool {
    let mut is_volatile = false;
    let walk = job.plan.apply_with_subqueries(|node| {
        is_volatile |= node.expressions().iter().any(Expr::is_volatile);
        Ok(TreeNodeRecursion::Continue)
    });
    let is_steered = job.visit.iter().flat_map(|visit| visit.tables()).any(|known| known.is_steered);
    walk.is_ok()
        && !is_volatile
        && !is_steered
        && state.catalog.keeping.get(name).is_some_and(|own| own.max_age.is_some())
}

impl Run {
    /// The copies that this statement may read.
    pub(super) fn copies(&self) -> BTreeMap<String, Refreshed> {
        let (settings, keeping) = (&self.state.settings, &self.state.catalog.keeping);
        let is_usable = |(name, copy): &(&String, &Refreshed)| {
            let is_young = keeping.get(*name).and_then(|own| own.max_age).is_some_and(|most| copy.age() <= most);
            is_young && settings.reuse == Reuse::On && copy.timezone == settings.timezone()
        };
        let copies = self.session.shared.copies.lock();
        copies.iter().filter(is_usable).map(|(name, copy)| (name.clone(), copy.clone())).collect()
    }
}
