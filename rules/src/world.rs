//! What rules can see of a running query.

use crate::{Kind, Measure, Value};

/// One snapshot of a running query. Nothing that it answers may change during one call of the evaluator.
pub trait World {
    fn query(&self) -> PartId;
    /// Whether `KIND variable` binds the part. One part may be of several kinds: a join is an operator too.
    fn is(&self, part: PartId, kind: Kind) -> bool;
    /// Every name that binds the part.
    fn names(&self, part: PartId) -> &[String];
    /// The parts that a name binds. A condition reads the first, and an action acts on each. The part whose event is
    /// being handled is not looked up: its own names stand for it alone.
    fn named(&self, name: &str) -> &[PartId];
    /// `None` where the part has no such value, or none yet.
    fn measure(&self, measure: Measure, part: PartId) -> Option<Value>;
    fn user(&self) -> Option<&str>;
    fn collector_of(&self, part: PartId) -> Option<PartId>;
    /// The mirror or member that the collector would turn to next.
    fn next(&self, collector: PartId) -> Option<PartId>;
}

/// A part of a running query, as its [`World`] numbers them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct PartId(pub usize);
