//! The batches of hits in which a batch's events were found.

use std::ops::Range;

use readout_runtime::{Batch, Shared};

use crate::hit_batch::SortedFrame;
use crate::{Hit, Hits};

/// The hits in which some events were found. An event stores only its time range, and its member hits are
/// looked up here.
pub struct ParentHits {
    /// The batches, in time order.
    pub batches: Vec<Shared<Hits>>,
}

impl ParentHits {
    /// Returns the frames that overlap a range of time, each with its hits in time order.
    pub(crate) fn sorted_frames(&self, time_ns: &Range<i64>) -> impl Iterator<Item = SortedFrame<'_>> {
        self.batches.iter().flat_map(|batch| batch.sorted_frames(time_ns.clone()))
    }

    /// Returns the number and the summed charge of the hits whose times are in `time_ns`.
    pub fn totals(&self, time_ns: &Range<i64>) -> (u32, u64) {
        let hits = self.sorted_frames(time_ns).flat_map(|sorted| sorted.within(time_ns));
        hits.fold((0, 0), |(count, charge), hit| (count + 1, charge + u64::from(hit.charge())))
    }

    /// Unpacks the hits whose times are in `time_ns`, and appends them to `hits` in time order.
    pub fn unpack_into(&self, time_ns: &Range<i64>, hits: &mut Vec<Hit>) {
        for sorted in self.sorted_frames(time_ns) {
            let frame = sorted.frame;
            hits.extend(
                sorted.within(time_ns).iter().map(|hit| hit.unpack(frame.number, frame.time_ns.start)),
            );
        }
    }
}

impl Default for ParentHits {
    fn default() -> Self {
        Self { batches: Vec::with_capacity(32) }
    }
}

impl Batch for ParentHits {
    fn clear(&mut self) {
        self.batches.clear();
    }
}
