//! The free space on the disk of the runs, and the time until recording would stop for lack of it.

use std::collections::VecDeque;
use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The fall in free space is measured over this time, and ignored until a fifth of it has passed. Over less,
/// it would follow each preallocation and each file that someone copies.
const TREND_TIME: Duration = Duration::from_secs(300);

/// The state of the disk that holds the runs.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct DiskStatus {
    /// The bytes that this process's user may still write.
    pub free_bytes: u64,
    /// The time until recording stops, at the present rate. `None` if the disk is not filling.
    pub full_in_seconds: Option<u64>,
}

/// Gives the space and the time, as in `12.3 GiB free, full in 2 h 5 min`.
impl fmt::Display for DiskStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.free_bytes >> 20 {
            mib @ ..1024 => write!(f, "{mib} MiB free")?,
            mib => write!(f, "{:.1} GiB free", mib as f64 / 1024.0)?,
        }
        match self.full_in_seconds {
            None => Ok(()),
            Some(0) => f.write_str(", too little to record"),
            Some(seconds @ ..120) => write!(f, ", full in {seconds} s"),
            Some(seconds @ ..7200) => write!(f, ", full in {} min", seconds / 60),
            Some(seconds @ ..172_800) => write!(f, ", full in {} h", seconds / 3600),
            Some(seconds) => write!(f, ", full in {} days", seconds / 86_400),
        }
    }
}

/// Readings of the free space, oldest first, each with the session's uptime.
#[derive(Default)]
pub(crate) struct FreeSpace(VecDeque<(Duration, u64)>);

impl FreeSpace {
    /// Adds a reading, and returns the disk's state. The disk is taken to fill at the recorders' rate or, if
    /// it is higher, at the rate at which its free space has fallen. Recording stops at `stop_free_bytes`.
    pub fn update(
        &mut self,
        uptime: Duration,
        free_bytes: u64,
        recorded_per_second: f64,
        stop_free_bytes: u64,
    ) -> DiskStatus {
        self.0.push_back((uptime, free_bytes));
        self.0.retain(|(time, _)| uptime - *time <= TREND_TIME);
        let (then, earlier_bytes) = self.0[0];
        let fall = earlier_bytes.saturating_sub(free_bytes) as f64 / (uptime - then).as_secs_f64();
        let rate = recorded_per_second.max(if uptime - then >= TREND_TIME / 5 { fall } else { 0.0 });
        let usable = free_bytes.saturating_sub(stop_free_bytes) as f64;
        let full_in_seconds = (rate > 0.0 || usable == 0.0).then(|| (usable / rate).ceil() as u64);
        DiskStatus { free_bytes, full_in_seconds }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_time_until_full_follows_the_recorder_at_once_and_other_writers_after_a_minute() {
        let mut space = FreeSpace::default();
        let mut read = |second: u64, recorded| {
            space.update(Duration::from_secs(second), 101_000 - 100 * second, recorded, 1000).full_in_seconds
        };
        assert_eq!([read(0, 0.0), read(10, 10.0), read(59, 0.0)], [None, Some(9900), None]);
        assert_eq!([read(60, 10.0), read(100, 1000.0), read(1000, 0.0)], [Some(940), Some(90), Some(0)]);
    }
}
