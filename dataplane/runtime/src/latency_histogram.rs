//! Measures each actor's latency: the time from the arrival of live data until the actor outputs it.
//!
//! Measuring costs one reading of the clock for each batch.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use crossbeam_queue::ArrayQueue;

use crate::Extent;

/// The moment at which an actor output one batch.
#[derive(Clone, Copy, Debug)]
pub struct Completion {
    /// The batch's end time within the run. The actor had then output everything before that time.
    pub reached_ns: i64,
    /// When the actor output the batch.
    pub at: Instant,
}

/// A histogram of one actor's latencies, measured from the [arrival](Extent::arrived) of each batch's data.
#[derive(Default)]
pub struct Stopwatch {
    frames: [AtomicU64; Self::BUCKETS],
    /// The sum of all frames' latencies. It is in microseconds because nanoseconds would overflow within a
    /// month at a latency of 0.5 s.
    sum_us: AtomicU64,
    completions: OnceLock<ArrayQueue<Completion>>,
}

impl Stopwatch {
    /// The number of buckets in the histogram. Their upper limits double from 1 µs to 8 s, and the last
    /// bucket takes all longer latencies.
    pub const BUCKETS: usize = 25;

    /// The longest latency that falls in `bucket`. The last bucket has no limit.
    pub fn limit(bucket: usize) -> Option<Duration> {
        (bucket + 1 < Self::BUCKETS).then(|| Duration::from_micros(1 << bucket))
    }

    /// The number of frames in each bucket.
    pub fn frames(&self) -> [u64; Self::BUCKETS] {
        self.frames.each_ref().map(|frames| frames.load(Ordering::Relaxed))
    }

    /// The sum of all frames' latencies, each rounded to the nearest microsecond.
    pub fn sum(&self) -> Duration {
        Duration::from_micros(self.sum_us.load(Ordering::Relaxed))
    }

    /// Starts to store a [`Completion`] for each of the next `count` batches, in memory that is allocated
    /// now. Only the first call has an effect.
    pub fn keep_completions(&self, count: usize) {
        self.completions.get_or_init(|| ArrayQueue::new(count));
    }

    /// Removes and returns the completions that have been kept.
    pub fn take_completions(&self) -> Vec<Completion> {
        std::iter::from_fn(|| self.completions.get()?.pop()).collect()
    }

    /// Measures the latency of a batch that the actor has just output, if its data is live.
    #[inline]
    pub(crate) fn measure(&self, extent: &Extent) {
        if let Some(arrived) = extent.arrived {
            self.add(extent, arrived, Instant::now());
        }
    }

    /// Adds the batch's latency to the histogram once for each of its frames. A backlog that is processed in
    /// a few large batches thus weighs as much as it would in many small ones.
    fn add(&self, extent: &Extent, arrived: Instant, at: Instant) {
        let ns = (at - arrived).as_nanos() as u64;
        let bucket = ns.div_ceil(1000).next_power_of_two().ilog2() as usize;
        self.frames[bucket.min(Self::BUCKETS - 1)].fetch_add(extent.frames, Ordering::Relaxed);
        self.sum_us.fetch_add((ns + 500) / 1000 * extent.frames, Ordering::Relaxed);
        if let Some(completions) = self.completions.get() {
            let _ = completions.push(Completion { reached_ns: extent.time_ns.end, at });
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
            stopwatch.add(&extent, start, start + time);
            let bucket = (0..).find(|&bucket| Stopwatch::limit(bucket).is_none_or(|limit| time <= limit));
            let expected = std::array::from_fn(|index| if Some(index) == bucket { 3 } else { 0 });
            assert_eq!(stopwatch.frames(), expected, "{time:?}");
            assert!(stopwatch.sum().abs_diff(3 * time) <= Duration::from_nanos(1500));
        }
    }
}
