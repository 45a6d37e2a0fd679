//! The rules that go with a plan. The engine replans only because one of these, or one of the user's, says so.

use tukwila_algebra::FragmentId;

/// Fewer rows than this arrive sooner than another request could be made.
const LARGE_FETCH_ROWS: f64 = 50_000.0;
/// A join that has given fewer rows than this has not yet cost as much as starting again would.
const LARGE_JOIN_ROWS: f64 = 1e6;

pub fn replan_if_surprised(fragment: FragmentId) -> String {
    format!(
        "when closed({fragment}) if card({fragment}) > 2 * est_card({fragment}) or card({fragment}) < est_card({fragment}) / 2 then replan"
    )
}

/// For a plan so large that making it again takes longer than joining a few thousand rows in a poor order.
pub fn replan_if_far_off(fragment: FragmentId) -> String {
    format!(
        "when closed({fragment}) if card({fragment}) > 2 * est_card({fragment}) + 10000 or card({fragment}) = 0 then replan"
    )
}

/// For a partial plan.
pub fn replan_when_closed(fragment: FragmentId) -> String {
    format!("when closed({fragment}) then replan")
}

pub fn replan_if_fewer(fragment: FragmentId, rows: usize) -> String {
    format!("when closed({fragment}) if card({fragment}) < {rows} then replan")
}

pub fn replan_if_empty(fragment: FragmentId) -> String {
    format!("when closed({fragment}) if card({fragment}) = 0 then replan")
}

/// The two rules of a contingent plan: a keyed fetch if `giver` closes small, and else a whole one.
pub fn choose(giver: FragmentId, most_rows: f64, keyed: FragmentId, whole: FragmentId) -> [String; 2] {
    let rows = most_rows.clamp(1.0, 1e15) as u64;
    [("<=", keyed), (">", whole)]
        .map(|(test, chosen)| format!("when closed({giver}) if card({giver}) {test} {rows} then activate({chosen})"))
}

/// Stops a fetch that proves far larger than expected, and than a neighbour whose keys it could have waited for.
pub fn refetch_if_large(fetch: FragmentId, estimated_rows: f64, giver: FragmentId) -> String {
    let rows = (4.0 * estimated_rows).clamp(LARGE_FETCH_ROWS, 1e15) as u64;
    format!(
        "when threshold({fetch}, {rows}) or closed({giver}) if state({fetch}) = running and state({giver}) = closed \
         and card({fetch}) >= {rows} and card({giver}) < card({fetch}) / 10 then replan({fetch})"
    )
}

/// Stops a join that has exploded, so that it can be planned around.
pub fn replan_if_exploded(join: usize, estimated_rows: f64, fragment: FragmentId) -> String {
    let rows = (10.0 * estimated_rows).clamp(LARGE_JOIN_ROWS, 1e15) as u64;
    format!("when threshold(join{join}, {rows}) then replan({fragment})")
}
