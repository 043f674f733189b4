//! When the graph goes on without an engine that is blocked: on an unread pipe, on a server, or in a restart.

use std::time::{Duration, Instant};

use super::Session;

/// How long one call may hold up the end of a run, a change or a stop.
const CALL_LIMIT: Duration = Duration::from_secs(2);
/// A pipe that is read very slowly could hold them up with many shorter calls, so after this long the limit
/// falls.
const WAIT_LIMIT: Duration = Duration::from_secs(10);
const SHORT_CALL_LIMIT: Duration = Duration::from_millis(50);

impl Session {
    pub(super) fn limit_blocked_calls(&mut self) {
        let is_waiting = self.stage.stop.is_requested()
            || self.graph.is_changing()
            || self.runs.values().any(|open| open.is_due_to_close);
        self.waiting_since = is_waiting.then(|| self.waiting_since.unwrap_or_else(Instant::now));
        let limit = |since: Instant| if since.elapsed() < WAIT_LIMIT { CALL_LIMIT } else { SHORT_CALL_LIMIT };
        self.graph.limit_blocked_calls(self.waiting_since.map(limit));
    }
}
