//! How long live data takes to get through an actor. It costs one look at the clock for each batch.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use crossbeam_queue::ArrayQueue;

use crate::Extent;

/// The moment at which an actor had given everything before some time in the run.
#[derive(Clone, Copy, Debug)]
pub struct Completion {
    /// The end of the batch that it gave.
    pub reached_ns: i64,
    /// When it did.
    pub at: Instant,
}

/// Times one actor's batches, from the [arrival](Extent::arrived) of their data.
#[derive(Default)]
pub struct Stopwatch {
    frames: [AtomicU64; Self::BUCKETS],
    /// Nanoseconds would overflow within a month, at a latency of half a second.
    sum_us: AtomicU64,
    laps: OnceLock<ArrayQueue<Completion>>,
}

impl Stopwatch {
    /// The buckets double from 1 µs to 8 s, and one more takes the rest.
    pub const BUCKETS: usize = 25;

    /// The longest time that falls in a bucket. The last has no limit.
    pub fn limit(bucket: usize) -> Option<Duration> {
        (bucket + 1 < Self::BUCKETS).then(|| Duration::from_micros(1 << bucket))
    }

    /// The frames in each bucket.
    pub fn frames(&self) -> [u64; Self::BUCKETS] {
        self.frames.each_ref().map(|frames| frames.load(Ordering::Relaxed))
    }

    /// The sum of all their times, each to the nearest microsecond.
    pub fn sum(&self) -> Duration {
        Duration::from_micros(self.sum_us.load(Ordering::Relaxed))
    }

    /// Keeps the next `count` laps as well, in memory that is set aside now. It can be asked once.
    pub fn keep_completions(&self, count: usize) {
        self.laps.get_or_init(|| ArrayQueue::new(count));
    }

    /// Takes the laps that have been kept.
    pub fn take_completions(&self) -> Vec<Completion> {
        std::iter::from_fn(|| self.laps.get()?.pop()).collect()
    }

    /// Notes that the actor has made a batch.
    #[inline]
    pub(crate) fn lap(&self, extent: &Extent) {
        if let Some(arrived) = extent.arrived {
            self.note(extent, arrived, Instant::now());
        }
    }

    /// Each frame counts, so that a backlog weighs no less for having come in few batches.
    fn note(&self, extent: &Extent, arrived: Instant, at: Instant) {
        let ns = (at - arrived).as_nanos() as u64;
        let bucket = ns.div_ceil(1000).next_power_of_two().ilog2() as usize;
        self.frames[bucket.min(Self::BUCKETS - 1)].fetch_add(extent.frames, Ordering::Relaxed);
        self.sum_us.fetch_add((ns + 500) / 1000 * extent.frames, Ordering::Relaxed);
        if let Some(laps) = self.laps.get() {
            let _ = laps.push(Completion { reached_ns: extent.time_ns.end, at });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_frame_falls_in_the_first_bucket_that_holds_its_time() {
        let extent = Extent { frames: 3, ..Extent::default() };
        let start = Instant::now();
        for ns in [0, 1, 1000, 1001, 2000, 2001, 65_536, 8_388_608_000, 8_388_608_001, 1 << 50] {
            let stopwatch = Stopwatch::default();
            let time = Duration::from_nanos(ns);
            stopwatch.note(&extent, start, start + time);
            let bucket = (0..).find(|&bucket| Stopwatch::limit(bucket).is_none_or(|limit| time <= limit));
            let expected = std::array::from_fn(|index| if Some(index) == bucket { 3 } else { 0 });
            assert_eq!(stopwatch.frames(), expected, "{time:?}");
            assert!(stopwatch.sum().abs_diff(3 * time) <= Duration::from_nanos(1500));
        }
    }
}
