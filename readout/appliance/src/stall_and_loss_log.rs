//! The checks that `readout run` makes and logs periodically: stalled threads each second, and losses each
//! minute.

use std::time::{Duration, Instant};

use readout_api::counters::{self, CounterName};
use readout_console::log;
use readout_console::log::Level;

use crate::session::Session;

const STALL_CHECK_PERIOD: Duration = Duration::from_secs(1);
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

/// Remembers what the last checks found, so that only changes are logged.
pub struct PeriodicLog {
    /// A sentence for each thread that was stalled at the last check.
    stalls: Vec<String>,
    stalls_checked_at: Instant,
    /// The value of each of [`LOSSES`] at the last check.
    losses: [u64; LOSSES.len()],
    losses_checked_at: Instant,
}

impl Default for PeriodicLog {
    fn default() -> Self {
        let now = Instant::now();
        Self { stalls: Vec::new(), stalls_checked_at: now, losses: [0; _], losses_checked_at: now }
    }
}

impl PeriodicLog {
    /// Makes the checks that are due. Call this on every turn of the session's loop.
    pub fn tick(&mut self, session: &mut Session) {
        let is_taking_live_data = session.config().is_live() && !session.is_stopping();
        if is_taking_live_data && self.stalls_checked_at.elapsed() >= STALL_CHECK_PERIOD {
            self.log_stalls(session);
        }
        if self.losses_checked_at.elapsed() >= LOSS_CHECK_PERIOD {
            log::flush();
            self.log_losses(session);
        }
    }

    fn log_stalls(&mut self, session: &mut Session) {
        let before = std::mem::replace(&mut self.stalls, session.status().stalls());
        self.stalls_checked_at = Instant::now();
        for stall in self.stalls.iter().filter(|stall| !before.contains(stall)) {
            session.log(Level::Alarm, stall);
        }
        if self.stalls.is_empty() && !before.is_empty() {
            session.log(Level::Info, "every thread is making progress again");
        }
    }

    fn log_losses(&mut self, session: &Session) {
        let totals = session.totals();
        self.losses_checked_at = Instant::now();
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
