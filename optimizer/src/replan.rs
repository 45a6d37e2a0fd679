//! A query's plan from one call of the optimizer to the next.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan};
use foldhash::{HashMap, HashSet};
use tukwila_algebra::{FragmentId, Join, Rel, Scan, Stored, Table};

use crate::early::Early;
use crate::exposure::{Exposure, exposures};
use crate::exprs::{filtered, replace, scalars_in};
use crate::fragment::{Fragment, Role};
use crate::knowledge::{Facts, Progress};
use crate::planner::{Place, Planner, SearchState};
use crate::prune::{narrowed, prune};
use crate::reuse::{Past, Recall};
use crate::top::Tops;
use crate::{Adaptive, empty, logical, rules};

/// A stopped operator had more to come; how much more is unknown.
const STOPPED_EARLY: f64 = 10.0;

#[derive(Debug)]
pub struct Optimizer {
    adaptive: Adaptive,
    /// Each after its inputs, so the output is last.
    fragments: Vec<Fragment>,
    exposures: HashMap<String, Exposure>,
    kept: SearchState,
}

impl Optimizer {
    /// Takes a logical plan over [`table_source`](crate::table_source)s. [`Optimizer::plan`] makes the first plan.
    pub fn new(
        plan: LogicalPlan,
        session: &SessionState,
        adaptive: Adaptive,
        past: Option<Arc<dyn Past>>,
    ) -> Result<Self> {
        let mut kept = SearchState::default();
        kept.recall = Recall::new(past);
        let mut fragments = logical::fragments(plan, session, &mut kept.namer)?;
        let exposures = exposures(&fragments);
        prune(&mut fragments, |_| false);
        kept.recall(&mut fragments);
        let (mut named, may_wager) = (fragments.len(), adaptive != Adaptive::Off);
        for mut fragment in std::mem::take(&mut fragments) {
            if fragment.saved.is_none() {
                let SearchState { knowledge, namer, .. } = &mut kept;
                Early { knowledge, namer }.rewrite(&mut fragment.root)?;
                Tops { knowledge, may_wager, fragments: &mut fragments, named: &mut named }.rewrite(&mut fragment.root);
                knowledge.expect(fragment.id, &fragment.root);
            }
            fragments.push(fragment);
        }
        prune(&mut fragments, |_| false);
        kept.serve(&mut fragments);
        Ok(Self { adaptive, fragments, exposures, kept })
    }

    pub fn fragments(&self) -> &[Fragment] {
        &self.fragments
    }

    pub fn recall(&self) -> &Recall {
        &self.kept.recall
    }

    /// Where each estimate of the plan came from, as `EXPLAIN` prints it. `origin` says so for the size of a table.
    pub fn origins(&self, origin: impl Fn(&Table) -> String) -> String {
        crate::explain::origins(&self.fragments, &self.kept, origin)
    }

    pub fn exposure(&self, table: &Table) -> Exposure {
        self.exposures.get(&table.name).copied().unwrap_or(Exposure::InventedRows)
    }

    /// The rows and the bytes that are expected of a part of a fragment.
    pub fn size(&self, rel: &Rel) -> (f64, f64) {
        let estimate = self.kept.knowledge.estimate(rel);
        (estimate.rows, estimate.bytes())
    }

    /// Plans all that has not started. Fragments that have keep their names; all others get new ones.
    pub fn plan(&mut self, facts: &dyn Facts) -> Result<()> {
        self.drop_needless(facts);
        let earlier = std::mem::take(&mut self.fragments);
        let unstarted = earlier.iter().filter(|fragment| facts.progress(fragment.id) == Progress::Planned);
        let nodes = unstarted.flat_map(|fragment| fragment.root.nodes());
        let joins = nodes.filter(|node| matches!(node, Rel::Join(_))).count();
        let mut planner = Planner { adaptive: self.adaptive, facts, joins, kept: &mut self.kept, fragments: vec![] };
        let (mut undone, mut renamed, mut started) = (HashMap::default(), HashMap::default(), HashSet::default());
        for mut fragment in earlier {
            let saved = fragment.saved.as_ref().map(|saved| Progress::Closed { rows: saved.contents.rows });
            let progress = saved.unwrap_or_else(|| facts.progress(fragment.id));
            if fragment.is_lost(progress) {
                undone.extend(fragment.wager.map(|wager| (fragment.id, wager.otherwise)));
                continue;
            }
            if progress != Progress::Planned {
                planner.kept.knowledge.observe(fragment.id, progress);
                started.insert(fragment.id);
                planner.fragments.push(fragment);
                continue;
            }
            undo(&mut fragment.root, &mut undone, &renamed, facts)?;
            if fragment.role == Role::Step {
                undone.insert(fragment.id, fragment.root);
                continue;
            }
            let columns = fragment.root.columns();
            let root = narrowed(fragment.root, &columns);
            let root = planner.plan(root, Place { first_rows: fragment.role == Role::Output })?;
            let added = planner.add(root, fragment.role);
            if let Some(wager) = &fragment.wager {
                added.rules = vec![rules::replan_if_fewer(added.id, wager.least_rows)];
            }
            added.wager = fragment.wager;
            renamed.insert(fragment.id, added.id);
            planner.succeed(fragment.id);
        }
        planner.send_once(&started)?;
        planner.drain_shared_connections(&started);
        self.fragments = planner.fragments;
        self.kept.recall.is_looking = false;
        self.drop_needless(facts);
        prune(&mut self.fragments, |id| started.contains(&id));
        self.finish(&started)
    }

    /// Whether the plan must not go on as it is, even where the query has no replans left.
    pub fn has_lost_a_wager(&self, facts: &dyn Facts) -> bool {
        self.fragments.iter().any(|fragment| fragment.is_lost(facts.progress(fragment.id)))
    }

    /// Forgets the fragments that the output no longer depends on.
    pub fn drop_needless(&mut self, facts: &dyn Facts) {
        let mut needed: HashSet<FragmentId> = self.fragments.last().map(|output| output.id).into_iter().collect();
        for fragment in self.fragments.iter().rev() {
            let is_needed =
                needed.contains(&fragment.id) || fragment.rival.is_some_and(|rival| needed.contains(&rival));
            if is_needed {
                needed.insert(fragment.id);
                if !matches!(facts.progress(fragment.id), Progress::Closed { .. }) {
                    needed.extend(fragment.inputs());
                }
            }
        }
        self.fragments.retain(|fragment| needed.contains(&fragment.id));
    }

    /// Settles a contingent plan in favour of `chosen`, and says whether there was one.
    pub fn choose(&mut self, chosen: FragmentId) -> Result<bool> {
        let Some(fragment) = self.fragments.iter_mut().find(|fragment| fragment.id == chosen) else { return Ok(false) };
        let Some(rival) = fragment.rival.take() else { return Ok(false) };
        fragment.was_chosen = true;
        self.fragments.retain(|fragment| fragment.id != rival);
        let renamed = [(rival, chosen)].into_iter().collect();
        for fragment in &mut self.fragments {
            fragment.root.edit(&mut |node| {
                rename(node, &renamed);
                Ok(())
            })?;
        }
        Ok(true)
    }

    /// Learns from a fragment that is being stopped, given the rows so far of its joins and scans by name.
    pub fn learn(&mut self, stopped: FragmentId, rows_of: impl Fn(&str) -> usize) {
        let knowledge = &mut self.kept.knowledge;
        for node in
            self.fragments.iter().filter(|fragment| fragment.id == stopped).flat_map(|fragment| fragment.root.nodes())
        {
            let Some((name, estimated)) = node.part() else { continue };
            let rows = rows_of(&name) as f64;
            if rows <= 2.0 * estimated && !(matches!(node, Rel::Request(_)) && knowledge.estimate(node).guessed) {
                continue;
            }
            if let Rel::Request(request) = node {
                let largest = request
                    .input
                    .scans()
                    .map(|scan| (knowledge.table(scan).rows, &scan.table))
                    .max_by(|one, other| one.0.total_cmp(&other.0));
                let factor = (STOPPED_EARLY * rows / estimated).max(1.0);
                knowledge.least_rows.extend(largest.map(|(rows, table)| (Arc::as_ptr(table).addr(), rows * factor)));
            } else {
                knowledge.least_rows.insert(knowledge.signature(node), STOPPED_EARLY * rows);
            }
        }
    }

    /// Names the joins and scans of the new fragments, and adds what depends on the plan as a whole.
    fn finish(&mut self, started: &HashSet<FragmentId>) -> Result<()> {
        let SearchState { knowledge, joins, scans, .. } = &mut self.kept;
        let mut unsettled: HashSet<FragmentId> = HashSet::default();
        for fragment in &mut self.fragments {
            if !started.contains(&fragment.id) {
                fragment.root.edit(&mut |node| {
                    if let Rel::Request(request) = node {
                        *scans += 1;
                        (request.number, request.estimated_rows) =
                            (*scans, Some(knowledge.estimate(&request.input).rows));
                    }
                    Ok(())
                })?;
                number_joins(&mut fragment.root, joins);
                fragment.provisional =
                    fragment.rival.is_none() && fragment.awaits().iter().any(|input| unsettled.contains(input));
                if self.adaptive != Adaptive::Off {
                    fragment.rules.extend(explosion_rules(fragment));
                }
            }
            let is_closed = matches!(knowledge.result(fragment.id).progress, Progress::Closed { .. });
            if !is_closed && (fragment.provisional || fragment.rules.contains(&rules::replan_when_closed(fragment.id)))
            {
                unsettled.insert(fragment.id);
            }
        }
        Ok(())
    }
}

/// Numbers the joins that run here, inputs first.
fn number_joins(rel: &mut Rel, last: &mut usize) {
    if matches!(rel, Rel::Request(_)) {
        return;
    }
    rel.inputs_mut().into_iter().for_each(|input| number_joins(input, last));
    if let Rel::Join(join) = rel {
        *last += 1;
        join.number = *last;
    }
}

/// A rule for each join that feeds another: the last one gives as many rows in any order.
fn explosion_rules(fragment: &Fragment) -> Vec<String> {
    let joins = fragment.root.nodes().filter(|node| matches!(node, Rel::Join(_)));
    let feeding =
        joins.flat_map(Rel::inputs).filter_map(|input| if let Rel::Join(join) = input { Some(join) } else { None });
    let whole = match &fragment.root {
        Rel::Join(join) if fragment.role == Role::Step => Some(join),
        _ => None,
    };
    let local = feeding.chain(whole).filter(|join| join.number > 0);
    local.filter_map(|join| Some(rules::replan_if_exploded(join.number, join.estimated_rows?, fragment.id))).collect()
}

/// Takes back the last plan's choices in `root`, and puts in what is now known to be empty.
fn undo(
    root: &mut Rel,
    undone: &mut HashMap<FragmentId, Rel>,
    renamed: &HashMap<FragmentId, FragmentId>,
    facts: &dyn Facts,
) -> Result<()> {
    root.edit(&mut |node| {
        rename(node, renamed);
        node.keys_mut().map(Vec::clear);
        *node = match node.take() {
            Rel::Request(request) => *request.input,
            Rel::Scan(scan) => Rel::Scan(Scan { limit: None, ..scan }),
            Rel::Join(join) => Rel::Join(Box::new(Join { number: 0, ..*join })),
            Rel::Filter { input, predicates } => filtered(*input, predicates),
            stored @ Rel::Stored(Stored { fragment, .. }) => match undone.remove(&fragment) {
                Some(rel) => rel.select(&stored.columns()),
                None if facts.progress(fragment) == (Progress::Closed { rows: 0 }) => Rel::empty(stored.columns()),
                None => stored,
            },
            rel => rel,
        };
        empty::propagate(node);
        Ok(())
    })
}

/// Points one node at the new names of the fragments that it uses.
fn rename(node: &mut Rel, renamed: &HashMap<FragmentId, FragmentId>) {
    let new = |id: &mut FragmentId| *id = renamed.get(id).copied().unwrap_or(*id);
    if let Rel::Stored(stored) = node {
        new(&mut stored.fragment);
    }
    node.keys_mut().into_iter().flatten().for_each(|keys| new(&mut keys.from));
    for expr in node.exprs_mut().into_iter().filter(|expr| !scalars_in(expr).is_empty()) {
        *expr = replace(expr.clone(), |expr| {
            let Expr::Placeholder(placeholder) = expr else { return None };
            Some(
                renamed
                    .get(&FragmentId::of_placeholder(placeholder)?)?
                    .placeholder(placeholder.field.as_ref()?.data_type().clone()),
            )
        });
    }
}
