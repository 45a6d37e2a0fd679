//! `tukwila demo`, in an empty folder.

use super::assert_says;
use crate::harness::Project;

#[test]
fn the_demo_replans_and_outlives_a_mirror() {
    let outcome = Project::new().run(&["demo"]);
    assert_says(outcome.text(), &["worst_days", "so: replan", "parcels failed", "so: activate(backup)"]);
    assert_eq!(outcome.stderr, "");
}
