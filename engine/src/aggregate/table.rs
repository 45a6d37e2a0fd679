//! Groups and their running aggregates. What a table has so far can leave it as *states*: a batch of the keys, their hash
//! and each aggregate's state, which another table can merge.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, RecordBatch, UInt64Array};
use datafusion::arrow::datatypes::UInt64Type;
use datafusion::common::Result;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use itertools::Itertools;

use super::groups::Groups;
use super::plan::Plan;
use crate::scheduler::bridge;

/// More groups than this would begin to crowd the 32 bits by which they are found.
const MOST_GROUPS: usize = 1 << 26;

pub struct Table {
    plan: Arc<Plan>,
    groups: Groups,
    accumulators: Vec<Box<dyn GroupsAccumulator>>,
    reservation: MemoryReservation,
}

impl Table {
    pub fn new(plan: &Arc<Plan>) -> Result<Self> {
        let accumulators = plan.calls.iter().map(|call| call.function.create_groups_accumulator()).try_collect()?;
        let reservation = MemoryConsumer::new("an aggregate").with_can_spill(true).register(plan.pool());
        Ok(Self { plan: Arc::clone(plan), groups: Groups::new(&plan.key_types), accumulators, reservation })
    }

    pub fn len(&self) -> usize {
        self.groups.len()
    }

    /// Takes in rows, and gives the group of each.
    pub fn update(&mut self, rows: &RecordBatch) -> Result<Vec<usize>> {
        let keys = self.plan.keys(rows)?;
        let groups = self.groups.find(&keys, &self.groups.hash(&keys))?;
        for (accumulator, call) in self.accumulators.iter_mut().zip(&self.plan.calls) {
            let (values, filter) = call.inputs(rows)?;
            accumulator.update_batch(&values, &groups, filter.as_ref(), self.groups.len())?;
        }
        Ok(groups)
    }

    pub fn merge(&mut self, states: &RecordBatch) -> Result<()> {
        let (keys, rest) = states.columns().split_at(self.plan.key_types.len());
        let groups = self.groups.find(keys, rest[0].as_primitive::<UInt64Type>().values())?;
        let mut rest = &rest[1..];
        for (accumulator, call) in self.accumulators.iter_mut().zip(&self.plan.calls) {
            let own = rest.split_off(..call.states).expect("states have a column for each field");
            accumulator.merge_batch(own, &groups, self.groups.len())?;
        }
        Ok(())
    }

    /// The states of `rows`, each as a group of its own. The table is left as it is.
    pub fn pass(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        let mut columns = self.plan.keys(rows)?;
        columns.push(Arc::new(UInt64Array::from(self.groups.hash(&columns))));
        for (accumulator, call) in self.accumulators.iter().zip(&self.plan.calls) {
            let (values, filter) = call.inputs(rows)?;
            columns.extend(accumulator.convert_to_state(&values, filter.as_ref())?);
        }
        bridge::batch(&self.plan.states, columns, rows.num_rows())
    }

    /// Whether the memory limit leaves no room for it to go on.
    pub fn is_full(&mut self) -> bool {
        let bytes = self.groups.bytes() + self.accumulators.iter().map(|it| it.size()).sum::<usize>();
        // Its vectors double.
        self.len() > MOST_GROUPS || (self.reservation.try_resize(bytes + bytes / 2).is_err() && self.len() > 1)
    }

    /// Empties it.
    pub fn states(&mut self) -> Result<RecordBatch> {
        let (rows, mut columns) = (self.len(), self.groups.take()?);
        for (accumulator, call) in self.accumulators.iter_mut().zip(&self.plan.calls) {
            let mut full = std::mem::replace(accumulator, call.function.create_groups_accumulator()?);
            columns.extend(full.state(EmitTo::All)?);
        }
        self.reservation.free();
        bridge::batch(&self.plan.states, columns, rows)
    }

    /// The keys and the aggregates, in batches of the usual size.
    pub fn finish(mut self) -> Result<Vec<RecordBatch>> {
        let (rows, mut columns) = (self.len(), self.groups.take()?);
        if rows == 0 {
            return Ok(vec![]);
        }
        columns.pop();
        for accumulator in &mut self.accumulators {
            columns.push(accumulator.evaluate(EmitTo::All)?);
        }
        let (all, size) = (bridge::batch(&self.plan.output, columns, rows)?, self.plan.session.config().batch_size());
        Ok((0..rows).step_by(size).map(|start| all.slice(start, size.min(rows - start))).collect())
    }
}
