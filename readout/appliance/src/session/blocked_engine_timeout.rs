//! Limits how long a blocked engine can delay the end of a run, a change or a stop. An engine may be blocked
//! on an unread pipe, on a server, or in a restart.

use std::time::{Duration, Instant};

use super::Session;

/// How long one call to an engine may delay the end of a run, a change or a stop.
const CALL_LIMIT: Duration = Duration::from_secs(2);
/// Once the session has waited this long in all, the limit on one call to an engine falls to
/// [`SHORT_CALL_LIMIT`]. A pipe that is read very slowly could otherwise cause an endless delay through many
/// shorter calls.
const TOTAL_WAIT_LIMIT: Duration = Duration::from_secs(10);
const SHORT_CALL_LIMIT: Duration = Duration::from_millis(50);

impl Session {
    pub(super) fn limit_blocked_calls(&mut self) {
        let is_waiting = self.is_stopping()
            || self.graph.is_changing()
            || self.runs.values().any(|open| open.is_due_to_close);
        self.waiting_since = is_waiting.then(|| self.waiting_since.unwrap_or_else(Instant::now));
        let limit =
            |since: Instant| if since.elapsed() < TOTAL_WAIT_LIMIT { CALL_LIMIT } else { SHORT_CALL_LIMIT };
        self.graph.limit_blocked_calls(self.waiting_since.map(limit));
    }
}
