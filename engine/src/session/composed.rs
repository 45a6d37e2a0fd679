//! Resolves the tables that are made of others: those with members, and those whose fallback stands in.

use std::sync::Arc;

use datafusion::logical_expr::{EmptyRelation, LogicalPlan};
use futures::FutureExt;
use futures::future::BoxFuture;
use itertools::Itertools;
use tukwila_monitor::Policy;
use tukwila_wrappers::catalog::{Members, Prefer, TableKind, TableSpec};

use super::Result;
use super::open::Resolved;
use super::resolve::{Node, NodeId, Place, Resolver};
use super::run::Run;
use super::survey::patiently;
use crate::mediator::{Holds, roster};

pub struct Composed {
    pub name: String,
    pub spec: Arc<TableSpec>,
    /// Empty for a fallback.
    pub key: Vec<String>,
    pub prefer: Prefer,
    /// In order of preference.
    pub parts: Vec<(String, Part)>,
}

pub enum Part {
    Read(NodeId),
    /// The query seems to ask for nothing that it holds, so it is not opened. The plan will show if that was right.
    Deferred(Box<Holds>),
}

impl Run {
    /// The columns of a deferred member, as a table with no rows. One that is down must not fail a query that needs none
    /// of its rows.
    pub(super) fn glimpse<'r>(&'r self, member: &'r str) -> BoxFuture<'r, Option<LogicalPlan>> {
        async move {
            let aside = Run { parameters: self.parameters.clone(), ..Run::aside(&self.session, &self.state) };
            let described = patiently(async {
                let mut resolver = Resolver::new(&self.state, &self.parameters, Some(&aside.monitor));
                let node = resolver.declared(member, &Place::nowhere())?;
                let opened = Resolved::new(&aside, resolver).await?.open().await?;
                let schema = Arc::clone(opened.plans[node].as_table()?.schema());
                Ok(LogicalPlan::EmptyRelation(EmptyRelation { produce_one_row: false, schema }))
            });
            let warn = |why| self.monitor.warn(format!("`*` lacks any column that only {member} has: {why}"));
            described.await.map_err(warn).ok()
        }
        .boxed()
    }
}

impl Composed {
    pub fn nodes(&self) -> impl Iterator<Item = NodeId> {
        self.parts.iter().filter_map(|(_, part)| if let Part::Read(node) = part { Some(*node) } else { None })
    }

    /// The members that are listed before this one and have all its keys.
    pub fn earlier_covers(&self, member: &str) -> Vec<&str> {
        let TableKind::Members(table) = &self.spec.kind else { return vec![] };
        let own = roster(table).into_iter().enumerate().filter(|(_, listed)| listed.name == member);
        let covers = own.flat_map(|(at, listed)| listed.covers.into_iter().filter(move |cover| *cover < at));
        covers.map(|cover| table.members[cover].as_str()).collect()
    }
}

/// The names of the deferred members among `nodes`.
pub fn deferred(nodes: &[Node]) -> Vec<&String> {
    let tables = nodes.iter().filter_map(|node| if let Node::Composed(table) = node { Some(table) } else { None });
    let parts = tables.flat_map(|table| &table.parts);
    parts.filter(|(_, part)| matches!(part, Part::Deferred(_))).map(|(member, _)| member).collect()
}

impl Resolver<'_> {
    /// `None` for a table that is read from its source.
    pub(super) fn compose(&mut self, name: &str, spec: &Arc<TableSpec>, place: &Place) -> Result<Option<Node>> {
        let composed = |key, prefer, parts| {
            Ok(Some(Node::Composed(Composed { name: name.into(), spec: Arc::clone(spec), key, prefer, parts })))
        };
        match (&spec.fallback, self.monitor) {
            (Some(fallback), Some(monitor)) => {
                if let Some(cause) = monitor.guard(name, fallback.after) {
                    monitor.label(format!(
                        "from a fallback: {} stands in for {name}, which is down ({cause})",
                        fallback.table
                    ));
                    let stand_in = Part::Read(self.declared(&fallback.table, place)?);
                    return composed(vec![], Prefer::Order, vec![(fallback.table.clone(), stand_in)]);
                }
            }
            (Some(fallback), None) => drop(self.declared(&fallback.table, place)?),
            (None, _) => {}
        }
        match &spec.kind {
            TableKind::Members(table) => composed(table.key.clone(), table.prefer, self.members(name, table, place)?),
            TableKind::Relation { .. } => Ok(None),
        }
    }

    fn members(&mut self, name: &str, table: &Members, place: &Place) -> Result<Vec<(String, Part)>> {
        let called =
            self.monitor.map(|monitor| monitor.cast(name, roster(table), table.policy.unwrap_or(Policy::Cover)));
        let members =
            table.members.iter().enumerate().filter(|(at, _)| called.as_ref().is_none_or(|called| called[*at]));
        let mut members: Vec<_> =
            members.map(|(_, member)| self.refuted(member, table).map(|holds| (member, holds))).try_collect()?;
        // One must say what the columns are.
        if members.iter().all(|(_, holds)| holds.is_some()) {
            members[0].1 = None;
        }
        let part = |(member, holds): (&String, Option<Holds>)| {
            Ok((
                member.clone(),
                holds.map_or_else(
                    || self.declared(member, place).map(Part::Read),
                    |holds| Ok(Part::Deferred(Box::new(holds))),
                )?,
            ))
        };
        members.into_iter().map(part).collect()
    }

    /// What a member holds, if the query's filters seem to rule that out.
    fn refuted(&self, member: &str, table: &Members) -> Result<Option<Holds>> {
        let holds = self.state.catalog.tables.get(member).and_then(|spec| spec.holds.as_ref());
        let (Some(holds), Some(filters)) = (holds, &self.filters) else { return Ok(None) };
        // Where the order decides, a row that a filter rejects still hides those of later members, but for its key.
        let any_column = table.key.is_empty() || table.prefer == Prefer::Arrival;
        let counts = |column: &str| any_column || table.key.iter().any(|key| key.eq_ignore_ascii_case(column));
        Ok(Some(Holds::parse(member, holds)?).filter(|holds| holds.seems_refuted(filters, counts)))
    }
}
