//! The totals of the last few seconds, from which every rate of the alarms and the status is taken.

use std::collections::VecDeque;
use std::time::Duration;

use crate::totals::Totals;

/// The time over which a rate is measured.
pub const RATE_TIME: Duration = Duration::from_secs(5);

/// Readings of the totals, oldest first, each with the session's uptime.
#[derive(Default)]
pub struct RecentCounts(VecDeque<(Duration, Totals)>);

impl RecentCounts {
    pub fn push(&mut self, uptime: Duration, totals: Totals) {
        self.0.push_back((uptime, totals));
        while self.0.get(1).is_some_and(|(time, _)| uptime - *time >= RATE_TIME) {
            self.0.pop_front();
        }
    }

    /// The uptime at the newest reading.
    pub fn now(&self) -> Duration {
        self.0.back().map_or(Duration::ZERO, |(time, _)| *time)
    }

    /// Returns how much a count has risen in the last `span`, and in exactly what time. The time is that of
    /// at least the last two readings, and at most of all.
    fn rise_and_time(&self, span: Duration, count: impl Fn(&Totals) -> u64) -> Option<(u64, Duration)> {
        let mut readings = self.0.iter().rev();
        let (now, newest) = readings.next()?;
        let (then, older) = readings.find(|(time, _)| *now - *time >= span).or(self.0.front())?;
        Some((count(newest).saturating_sub(count(older)), *now - *then))
    }

    /// Returns how much a count has risen in the last `span`. With a span of 0, that is since the reading
    /// before the newest.
    pub fn rise(&self, span: Duration, count: impl Fn(&Totals) -> u64) -> u64 {
        self.rise_and_time(span, count).map_or(0, |(rise, _)| rise)
    }

    /// Returns a count's rise per second over [`RATE_TIME`]. `None` until there are two readings.
    pub fn rate(&self, count: impl Fn(&Totals) -> u64) -> Option<f64> {
        let (rise, time) = self.rise_and_time(RATE_TIME, count).filter(|(_, time)| !time.is_zero())?;
        Some(rise as f64 / time.as_secs_f64())
    }
}
