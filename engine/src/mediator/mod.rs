//! The mediated schema: tables that are made of other tables. Each becomes an ordinary logical plan, so filters, keys
//! and partial aggregates reach the members as they reach any table. Which members take part is the monitor's choice.
//!
//! ```text
//! member ─► by column name ─┐
//! member ─► by column name ─┼─► UNION ALL ─► one row a key, from the first member listed
//! absent ───────────────────┘
//! ```

mod absent;
mod agreed;
mod holds;
mod merge;

pub use absent::Absent;
pub use agreed::PushAgreedFilters;
pub use holds::Holds;
pub use merge::{Described, ORIGIN, columns, merge};
use tukwila_monitor::Member;
use tukwila_wrappers::catalog::{Members, Overlap, Prefer};

/// The members, each with those that can stand for all of it without changing the answer.
pub fn roster(table: &Members) -> Vec<Member> {
    let member = |(at, name): (usize, &String)| {
        let stands_for = |Overlap { of, within, share }: &&Overlap| {
            *of == at && *share == 1.0 && !table.key.is_empty() && (*within < at || table.prefer == Prefer::Arrival)
        };
        Member {
            name: name.clone(),
            covers: table.overlap.iter().filter(stands_for).map(|overlap| overlap.within).collect(),
        }
    };
    table.members.iter().enumerate().map(member).collect()
}
