//! Maps a remote sender's clock onto the local clock, by timing round trips.

use std::time::{Duration, Instant};

use anyhow::Result;

const ROUND_TRIPS: usize = 200;

/// One instant, as read on the local clock and on the remote clock.
pub struct ClockSample {
    local: Instant,
    remote: Duration,
    /// The sample's largest possible error, which is half the round trip. The remote clock was read at some
    /// time within the trip, and `local` is the middle of the trip.
    pub error: Duration,
}

impl ClockSample {
    /// Calls `read_remote` many times, and keeps the sample with the shortest round trip.
    pub fn take(mut read_remote: impl FnMut() -> Result<Duration>) -> Result<Self> {
        let mut trip = || {
            let start = Instant::now();
            let remote = read_remote()?;
            let error = start.elapsed() / 2;
            anyhow::Ok(Self { local: start + error, remote, error })
        };
        (1..ROUND_TRIPS)
            .try_fold(trip()?, |best, _| Ok(std::cmp::min_by_key(best, trip()?, |sample| sample.error)))
    }

    /// Converts `remote`, a time on the remote clock between this sample and a `later` one, to local time. It
    /// interpolates, because the clocks may run at different rates.
    pub fn to_local(&self, later: &Self, remote: Duration) -> Instant {
        let fraction =
            remote.saturating_sub(self.remote).div_duration_f64(later.remote.abs_diff(self.remote));
        self.local + (later.local - self.local).mul_f64(if fraction < 1.0 { fraction } else { 1.0 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clock_that_is_ahead_and_fast_is_read_to_within_the_error_that_is_claimed() {
        let epoch = Instant::now();
        let remote = |at: Instant| Duration::from_secs(1000) + (at - epoch).mul_f64(1.5);
        // The simulated delay is all on the reply's leg of the round trip, which is the worst case. Only one
        // trip in a hundred is quick.
        let mut trips = 0;
        let mut read_remote = || {
            let now = Instant::now();
            trips += 1;
            while now.elapsed() < Duration::from_micros(if trips % 100 == 50 { 20 } else { 200 }) {}
            Ok(remote(now))
        };
        let before = ClockSample::take(&mut read_remote).unwrap();
        let between = Instant::now();
        let after = ClockSample::take(read_remote).unwrap();
        let read = before.to_local(&after, remote(between));
        let difference = read.max(between) - read.min(between);
        assert!(difference <= before.error.max(after.error) + Duration::from_nanos(5), "{difference:?}");
        assert!(before.error >= Duration::from_micros(10));
    }
}
