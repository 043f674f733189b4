//! What a batch says about the stretch of the run that it covers.

use std::ops::Range;
use std::time::Instant;

use crate::Gaps;

/// The span of time that a batch covers, and the amount of data in that span.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Extent {
    /// The span of time. Within a run, each batch starts where the previous one ended, so the end is a
    /// watermark: all earlier data has been sent.
    pub time_ns: Range<i64>,
    /// The number of frames from which the batch was made.
    pub frames: u64,
    /// The number of hits from which the batch was made.
    pub hits: u64,
    /// The number of frames in the span that were dropped upstream.
    pub dropped_frames: u64,
    /// The number of hits in the span that were dropped upstream.
    pub dropped_hits: u64,
    /// When the batch's oldest data was received. `None` unless the data is live.
    pub arrived: Option<Instant>,
    /// The times at which items may be missing. An engine that holds data back passes a gap on at once, so a
    /// gap may come in an earlier batch than the one that covers its time, but never in a later one.
    pub gaps: Gaps,
}

impl Clone for Extent {
    fn clone(&self) -> Self {
        let mut copy = Self::default();
        copy.clone_from(self);
        copy
    }

    /// Reuses the memory of `gaps`.
    #[inline]
    fn clone_from(&mut self, other: &Self) {
        self.clear();
        self.time_ns = other.time_ns.clone();
        self.add(other);
    }
}

impl Extent {
    /// Returns the extent for the empty batch that stands in for this batch if it is dropped. The time span
    /// is the same, and all its frames and hits are counted as dropped.
    pub fn dropped(&self) -> Self {
        let mut gaps = self.gaps.clone();
        gaps.insert(self.time_ns.clone());
        Self {
            time_ns: self.time_ns.clone(),
            frames: 0,
            hits: 0,
            dropped_frames: self.dropped_frames + self.frames,
            dropped_hits: self.dropped_hits + self.hits,
            arrived: None,
            gaps,
        }
    }

    /// Resets the extent to the default, and keeps the memory of `gaps`.
    #[inline]
    pub(crate) fn clear(&mut self) {
        self.time_ns = 0..0;
        self.frames = 0;
        self.hits = 0;
        self.dropped_frames = 0;
        self.dropped_hits = 0;
        self.arrived = None;
        self.gaps.clear();
    }

    /// Adds the counts and gaps of `other`, and keeps the earlier arrival time. The span is not changed.
    #[inline]
    pub fn add(&mut self, other: &Self) {
        self.frames += other.frames;
        self.hits += other.hits;
        self.dropped_frames += other.dropped_frames;
        self.dropped_hits += other.dropped_hits;
        self.arrived = self.arrived.into_iter().chain(other.arrived).min();
        self.gaps.add(&other.gaps);
    }
}
