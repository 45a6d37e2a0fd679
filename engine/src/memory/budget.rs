//! The memory limit, and how it is shared.
//!
//! Aggregates and sorts *yield*: when they are refused they spill all that they have. Joins and materializations
//! *hold*: what they were given stays theirs until they end. Neither kind may take more than two thirds of the limit,
//! so neither can starve the other.

use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

use bytesize::ByteSize;
use datafusion::common::{Result, resources_err};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation};
use sysinfo::{MemoryRefreshKind, RefreshKind, System};

#[derive(Debug)]
pub struct Budget {
    limit: Option<usize>,
    held: AtomicUsize,
    yielding: AtomicUsize,
}

/// DataFusion's operators fail, rather than spill, if they are refused this much: a sort sets it aside to merge in.
const WORKING_BYTES: usize = 10 << 20;

/// Three quarters of the memory, which leaves room for batches in flight and for the allocator's slack.
static DEFAULT_LIMIT: LazyLock<usize> = LazyLock::new(|| {
    let memory = RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram());
    let Some(system) = System::new_with_specifics(memory).ok().filter(|system| system.total_memory() > 0) else {
        return usize::MAX;
    };
    let total = system.cgroup_limits().map_or(system.total_memory(), |container| container.total_memory);
    usize::try_from(total / 4 * 3).unwrap_or(usize::MAX)
});

impl Budget {
    pub fn new(limit: Option<usize>) -> Self {
        Self { limit, held: 0.into(), yielding: 0.into() }
    }

    fn limit(&self) -> usize {
        self.limit.unwrap_or_else(|| *DEFAULT_LIMIT)
    }

    fn counter(&self, reservation: &MemoryReservation) -> &AtomicUsize {
        if reservation.consumer().can_spill() { &self.yielding } else { &self.held }
    }

    /// What a reservation may grow to whatever the others hold. Refusing less would fail the query, for the sake of
    /// batches that are in memory already.
    fn assured(&self, reservation: &MemoryReservation) -> usize {
        let consumer = reservation.consumer();
        let has_nothing_to_spill = consumer.can_spill() && reservation.size() == 0;
        // The merge of sorted partitions keeps the current batch of each, and no more.
        if has_nothing_to_spill || consumer.name().starts_with("SortPreservingMergeExec") {
            usize::MAX
        } else if consumer.name().starts_with("ExternalSorterMerge") {
            // A sort spills by merging what it has, for which it has reserved twice the size.
            WORKING_BYTES.max(self.limit() / 3)
        } else {
            WORKING_BYTES
        }
    }

    /// What the kind that `counter` counts can still take, if it may have `thirds` of the limit.
    fn room(&self, counter: &AtomicUsize, thirds: usize) -> usize {
        let share = (self.limit() / 3 * thirds).saturating_sub(counter.load(Relaxed));
        share.min(self.limit().saturating_sub(self.reserved()))
    }
}

impl MemoryPool for Budget {
    fn name(&self) -> &str {
        "budget"
    }

    fn grow(&self, reservation: &MemoryReservation, additional: usize) {
        self.counter(reservation).fetch_add(additional, Relaxed);
    }

    fn shrink(&self, reservation: &MemoryReservation, shrink: usize) {
        self.counter(reservation).fetch_sub(shrink, Relaxed);
    }

    fn try_grow(&self, reservation: &MemoryReservation, additional: usize) -> Result<()> {
        let consumer = reservation.consumer();
        // One that cannot spill fails if it is refused, so it goes ahead of those that can: they are refused next.
        let room = || match consumer.can_spill() {
            true => self.room(&self.yielding, 2),
            false => self.limit().saturating_sub(self.held.load(Relaxed)),
        };
        if reservation.size() + additional > self.assured(reservation) && additional > room() {
            let needed = ByteSize((reservation.size() + additional) as u64);
            return resources_err!("{} needs {needed}, which {self} does not leave; raise the limit", consumer.name());
        }
        self.grow(reservation, additional);
        Ok(())
    }

    fn reserved(&self) -> usize {
        self.held.load(Relaxed) + self.yielding.load(Relaxed)
    }

    fn memory_limit(&self) -> MemoryLimit {
        MemoryLimit::Finite(self.limit())
    }
}

impl fmt::Display for Budget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the memory limit of {}", ByteSize(self.limit() as u64))
    }
}

/// The memory that one join or materialization holds. Its owner keeps it under its ceiling by spilling.
#[derive(Debug)]
pub struct Lease {
    pool: Arc<dyn MemoryPool>,
    reservation: MemoryReservation,
}

impl Lease {
    pub fn new(name: &str, pool: &Arc<dyn MemoryPool>) -> Self {
        Self { pool: Arc::clone(pool), reservation: MemoryConsumer::new(name).register(pool) }
    }

    pub fn size(&self) -> usize {
        self.reservation.size()
    }

    pub fn resize(&mut self, bytes: usize) {
        self.reservation.resize(bytes);
    }

    /// The most that a join could hold now. It has a sixteenth of the limit whatever the others hold, so that a large
    /// table does not drive the small ones of the same pipeline to disk.
    pub fn table_ceiling(&self) -> usize {
        self.ceiling(2, 16)
    }

    /// The most that a buffer could hold now. It stops at a third, which leaves room for the join that reads it.
    pub fn buffer_ceiling(&self) -> usize {
        self.ceiling(1, 1024)
    }

    fn ceiling(&self, thirds: usize, assured_part: usize) -> usize {
        self.pool.downcast_ref::<Budget>().map_or(usize::MAX, |budget| {
            (self.size() + budget.room(&budget.held, thirds)).max(budget.limit() / assured_part)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    #[test]
    fn neither_kind_starves_the_other() {
        let pool: Arc<dyn MemoryPool> = Arc::new(Budget::new(Some(300 * MIB)));
        let mut join = Lease::new("join", &pool);
        let sort = MemoryConsumer::new("sort").with_can_spill(true).register(&pool);
        assert_eq!((join.table_ceiling(), join.buffer_ceiling()), (200 * MIB, 100 * MIB));

        join.resize(200 * MIB);
        sort.try_grow(100 * MIB).unwrap();
        let refusal = sort.try_grow(1).unwrap_err().to_string();
        assert!(refusal.contains("sort needs 100.0 MiB, which the memory limit of 300.0 MiB"), "{refusal}");

        join.resize(0);
        sort.try_grow(100 * MIB).unwrap();
        assert!(sort.try_grow(1).is_err());
        assert_eq!(join.table_ceiling(), 100 * MIB);
    }

    #[test]
    fn one_partition_of_a_sort_can_spill_while_another_merges_in_all_the_memory() {
        let pool: Arc<dyn MemoryPool> = Arc::new(Budget::new(Some(300 * MIB)));
        let [first, second] =
            [0, 1].map(|at| MemoryConsumer::new(format!("ExternalSorterMerge[{at}]")).register(&pool));
        first.try_grow(300 * MIB).unwrap();
        second.try_grow(100 * MIB).unwrap();
        assert!(second.try_grow(1).is_err());
    }

    #[test]
    fn an_operator_that_cannot_spill_goes_ahead_of_one_that_can() {
        let pool: Arc<dyn MemoryPool> = Arc::new(Budget::new(Some(300 * MIB)));
        let sort = MemoryConsumer::new("sort").with_can_spill(true).register(&pool);
        let top = MemoryConsumer::new("top").register(&pool);
        sort.try_grow(150 * MIB).unwrap();
        top.try_grow(300 * MIB).unwrap();
        assert!(top.try_grow(1).is_err() && sort.try_grow(1).is_err());
    }
}
