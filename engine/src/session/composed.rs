//! Resolves the tables that are made of others: those with members, and those whose fallback stands in.

use std::sync::Arc;

use itertools::Itertools;
use tukwila_monitor::Policy;
use tukwila_wrappers::catalog::{Members, Prefer, TableKind, TableSpec};

use super::Result;
use super::resolve::{Node, NodeId, Place, Resolver};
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
    /// The query seems to ask for nothing that it holds, so it is not contacted. The plan will show if that was right.
    Deferred(Box<Holds>),
}

impl Composed {
    pub fn nodes(&self) -> impl Iterator<Item = NodeId> {
        self.parts.iter().filter_map(|(_, part)| if let Part::Read(node) = part { Some(*node) } else { None })
    }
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
