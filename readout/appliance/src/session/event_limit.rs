//! Stops a run once it has the number of events that `ctl start --events` asked for.

use readout_api::{RunRequest, counters};
use readout_console::log::Level;
use readout_runtime::RunId;

use super::Session;

/// The number of events at which a run is to stop, and the progress towards it.
pub struct EventLimit {
    pub events: u64,
    pub reached: u64,
    /// The runs that were open when the limit was set. Their events do not count.
    earlier_runs: Vec<RunId>,
    /// The run that the limit applies to, and the graph's count of events at the moment when the earlier runs
    /// had all closed. Progress is measured from that count.
    start: Option<(RunId, u64)>,
}

impl EventLimit {
    pub fn new(events: u64, earlier_runs: Vec<RunId>) -> Self {
        Self { events, reached: 0, earlier_runs, start: None }
    }

    /// Returns the limit that remains once a run has closed. If the limited run had no frames, the limit
    /// passes to the next run.
    pub(super) fn after_run_closed(self, closed: RunId, is_empty: bool) -> Option<Self> {
        match self.start {
            Some((run, _)) if run == closed => is_empty.then_some(Self { start: None, ..self }),
            _ => Some(self),
        }
    }
}

impl Session {
    pub(super) fn check_event_limit(&mut self) {
        let Some(mut limit) = self.event_limit.take() else { return };
        let totals = self.totals();
        let count = totals
            .first(counters::STATES.member("beam"))
            .unwrap_or_else(|| totals.of_main_actor(counters::EVENTS_FOUND));
        if limit.earlier_runs.iter().all(|run| !self.runs.contains_key(run)) {
            limit.start = limit.start.or(self.runs.keys().next().map(|&run| (run, count)));
        }
        limit.reached = limit.start.map_or(0, |(_, first)| count.saturating_sub(first));
        if limit.reached >= limit.events {
            self.log(Level::Info, &format!("the run has its {} events, and is stopping", limit.events));
            self.request_run(RunRequest::Stop);
        } else {
            self.event_limit = Some(limit);
        }
    }
}
