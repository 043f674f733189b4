//! Another host's clock, as far as round trips can tell it.

use std::time::{Duration, Instant};

use anyhow::Result;

const ROUND_TRIPS: usize = 200;

/// One moment, on both clocks.
pub struct Fix {
    ours: Instant,
    theirs: Duration,
    /// They read their clock at some time within the round trip, and `ours` is its middle.
    pub error: Duration,
}

impl Fix {
    /// Keeps the quickest of many round trips, each of which `ask` makes.
    pub fn take(mut ask: impl FnMut() -> Result<Duration>) -> Result<Self> {
        let mut trip = || {
            let start = Instant::now();
            let theirs = ask()?;
            let error = start.elapsed() / 2;
            anyhow::Ok(Self { ours: start + error, theirs, error })
        };
        (1..ROUND_TRIPS).try_fold(trip()?, |best, _| Ok(std::cmp::min_by_key(best, trip()?, |fix| fix.error)))
    }

    /// Our time at one of theirs between this fix and a `later` one. The clocks may run at different rates.
    pub fn ours_at(&self, later: &Self, theirs: Duration) -> Instant {
        let share = theirs.saturating_sub(self.theirs).div_duration_f64(later.theirs.abs_diff(self.theirs));
        self.ours + (later.ours - self.ours).mul_f64(if share < 1.0 { share } else { 1.0 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clock_that_is_ahead_and_fast_is_read_to_within_the_error_that_is_claimed() {
        let epoch = Instant::now();
        let theirs = |at: Instant| Duration::from_secs(1000) + (at - epoch).mul_f64(1.5);
        // All the delay is on the way back, which is the worst case, and only one trip in a hundred is quick.
        let mut trips = 0;
        let mut ask = || {
            let now = Instant::now();
            trips += 1;
            while now.elapsed() < Duration::from_micros(if trips % 100 == 50 { 20 } else { 200 }) {}
            Ok(theirs(now))
        };
        let before = Fix::take(&mut ask).unwrap();
        let between = Instant::now();
        let after = Fix::take(ask).unwrap();
        let read = before.ours_at(&after, theirs(between));
        let off = read.max(between) - read.min(between);
        assert!(off <= before.error.max(after.error) + Duration::from_nanos(5), "{off:?}");
        assert!(before.error >= Duration::from_micros(10));
    }
}
