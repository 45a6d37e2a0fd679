//! Lets an empty result cancel the work that it makes needless.

use tukwila_algebra::{JoinKind, Rel};

/// Simplifies one node whose inputs may be empty.
pub fn propagate(rel: &mut Rel) {
    let is_empty = match rel {
        Rel::Filter { input, .. } | Rel::Project { input, .. } | Rel::Sort { input, .. } | Rel::Limit { input, .. } => {
            input.is_empty()
        }
        Rel::Aggregate { input, groups, .. } => input.is_empty() && !groups.is_empty(),
        Rel::Union { inputs, .. } => {
            inputs.retain(|input| !input.is_empty());
            false
        }
        Rel::Join(join) => match join.kind {
            JoinKind::Inner | JoinKind::Semi => join.left.is_empty() || join.right.is_empty(),
            JoinKind::Full => join.left.is_empty() && join.right.is_empty(),
            JoinKind::Left | JoinKind::Anti | JoinKind::NotIn | JoinKind::Mark(_) => join.left.is_empty(),
        },
        Rel::Scan(_) | Rel::Opaque(_) | Rel::Request(_) | Rel::Stored(_) => false,
    };
    if is_empty {
        *rel = Rel::empty(rel.columns());
    }
}
