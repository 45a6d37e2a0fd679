//! Which fragments may start, and which must stop with another. No I/O and no clock.

use foldhash::HashMap;
use tukwila_algebra::FragmentId;
use tukwila_optimizer::{Fragment, Progress};

#[derive(Debug, Default)]
pub struct States(HashMap<FragmentId, Progress>);

impl States {
    pub fn get(&self, fragment: FragmentId) -> Progress {
        self.0.get(&fragment).copied().unwrap_or(Progress::Planned)
    }

    pub fn set(&mut self, fragment: FragmentId, progress: Progress) {
        self.0.insert(fragment, progress);
    }

    pub fn is_running(&self, fragment: FragmentId) -> bool {
        matches!(self.get(fragment), Progress::Running | Progress::Stalled { .. })
    }

    fn is_closed(&self, fragment: FragmentId) -> bool {
        matches!(self.get(fragment), Progress::Closed { .. })
    }

    /// Marks as running, and returns, every fragment that is active and has what it waits for.
    pub fn start<'a>(&mut self, plan: &'a [Fragment]) -> Vec<&'a Fragment> {
        let mut started = vec![];
        for fragment in plan {
            let can_follow =
                |input| self.is_running(input) && plan.iter().any(|other| other.id == input && other.followed);
            if self.get(fragment.id) == Progress::Planned
                && fragment.rival.is_none()
                && fragment.awaits().into_iter().all(|input| self.is_closed(input))
                && fragment.reads().all(|input| self.is_closed(input) || can_follow(input))
            {
                self.set(fragment.id, Progress::Running);
                started.push(fragment);
            }
        }
        started
    }

    /// The running fragments among `first`, and those that have read from them, directly or not.
    pub fn with_consumers<'a>(&self, first: &[FragmentId], plan: &'a [Fragment]) -> Vec<&'a Fragment> {
        let mut found: Vec<&Fragment> = vec![];
        for fragment in plan.iter().filter(|fragment| self.is_running(fragment.id)) {
            if first.contains(&fragment.id) || fragment.reads().any(|input| found.iter().any(|other| other.id == input))
            {
                found.push(fragment);
            }
        }
        found
    }
}
