//! `tukwila demo`, in an empty folder and with no way out to the network.

use super::assert_says;
use crate::harness::{DeadEnd, Project};

#[test]
fn the_demo_replans_and_outlives_a_mirror() {
    let proxy = DeadEnd::reserve();
    let outcome = Project::new().env("http_proxy", &format!("http://{}", proxy.address)).run(&["demo"]);
    assert_says(outcome.text(), &["worst_days", "so: replan", "parcels failed", "so: activate(backup)"]);
    assert_eq!(outcome.stderr, "");
}
