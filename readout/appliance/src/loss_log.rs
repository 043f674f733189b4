//! The line that `readout run` logs for each minute in which data was lost.

use std::time::{Duration, Instant};

use readout_api::counters::{self, CounterName};
use readout_console::log;

use crate::session::Session;

const LOSS_CHECK_PERIOD: Duration = Duration::from_secs(60);

/// The counters whose rise is logged each minute. Their own warnings become rarer as the counts grow, so in a
/// long run a new loss could otherwise go unlogged.
const LOSSES: [CounterName; 5] = [
    counters::FRAMES_LOST,
    counters::FRAMES_PARTIAL,
    counters::HITS_DROPPED,
    counters::RECORDED_MISSED_FRAMES,
    counters::KERNEL_DROPS,
];

/// Remembers the counts at the last check.
pub struct LossLog {
    /// The value of each of [`LOSSES`].
    losses: [u64; LOSSES.len()],
    checked_at: Instant,
}

impl Default for LossLog {
    fn default() -> Self {
        Self { losses: [0; _], checked_at: Instant::now() }
    }
}

impl LossLog {
    /// Makes the check if it is due. Call this on every turn of the session's loop.
    pub fn tick(&mut self, session: &Session) {
        if self.checked_at.elapsed() < LOSS_CHECK_PERIOD {
            return;
        }
        log::flush();
        let totals = session.totals();
        self.checked_at = Instant::now();
        let mut rises = Vec::new();
        for (name, last_count) in LOSSES.into_iter().zip(&mut self.losses) {
            let count = totals.sum(name);
            if count > *last_count {
                rises.push(format!("{name} +{}", count - *last_count));
            }
            *last_count = count;
        }
        if !rises.is_empty() {
            log::warn!("in the last minute: {}", rises.join(", "));
        }
    }
}
