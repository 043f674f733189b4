//! Stopping a run once it has enough events.

use readout_api::RunRequest;
use readout_api::counters;
use readout_console::log::Level;
use readout_runtime::RunId;

use super::Session;

pub struct Goal {
    pub events: u64,
    pub reached: u64,
    /// The runs that were open when it was set. Their events do not count.
    earlier: Vec<RunId>,
    /// Its run, and the count when that alone was open.
    start: Option<(RunId, u64)>,
}

impl Goal {
    pub fn new(events: u64, earlier: Vec<RunId>) -> Self {
        Self { events, reached: 0, earlier, start: None }
    }

    /// What is left of it once a run has closed. One that had no frames passes it on.
    pub(super) fn after(self, closed: RunId, is_empty: bool) -> Option<Self> {
        match self.start {
            Some((run, _)) if run == closed => is_empty.then_some(Self { start: None, ..self }),
            _ => Some(self),
        }
    }
}

impl Session {
    pub(super) fn pursue_goal(&mut self) {
        let Some(mut goal) = self.goal.take() else { return };
        let totals = self.totals();
        let count = totals
            .first(counters::STATES.member("beam"))
            .unwrap_or_else(|| totals.of_main_actor(counters::EVENTS_FOUND));
        if goal.earlier.iter().all(|run| !self.runs.contains_key(run)) {
            goal.start = goal.start.or(self.runs.keys().next().map(|&run| (run, count)));
        }
        goal.reached = goal.start.map_or(0, |(_, first)| count.saturating_sub(first));
        if goal.reached >= goal.events {
            self.log(Level::Info, &format!("the run has its {} events, and is stopping", goal.events));
            self.order(RunRequest::Stop);
        } else {
            self.goal = Some(goal);
        }
    }
}
