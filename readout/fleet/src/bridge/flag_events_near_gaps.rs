//! Flags the events near a missing packet, as `acwec` flags the events near a missing frame.

use std::collections::VecDeque;
use std::ops::Range;

use readout_codec::Unpacker;
use readout_data::Events;
use readout_runtime::AnyBatch;

/// Flags the events near a gap in the data. A batch with an event near the end of the data so far is held
/// back, because a gap may come next.
pub struct GapFlagger {
    /// Events within this time of a gap are flagged. With `None`, no event is flagged and no batch is held.
    window_ns: Option<i64>,
    /// The time range of the last gap, widened by `window_ns` at each end.
    near_ns: Range<i64>,
    /// The held batches, each with the latest time at which a gap would flag one of its events.
    waiting: VecDeque<(AnyBatch, i64)>,
}

impl GapFlagger {
    pub fn new(window_ns: Option<i64>) -> Self {
        Self { window_ns, near_ns: 0..0, waiting: VecDeque::new() }
    }

    /// Notes that the data in `gap_ns` is missing, and flags the held events near it. The gap must start
    /// where the last batch ended.
    pub fn mark(&mut self, gap_ns: &Range<i64>, unpacker: &mut Unpacker) {
        let Some(window_ns) = self.window_ns else { return };
        self.near_ns = gap_ns.start - window_ns..gap_ns.end + window_ns;
        for (batch, _) in &mut self.waiting {
            *batch = unpacker.flag_near_gap(batch.clone(), &self.near_ns);
        }
    }

    pub fn push(&mut self, mut batch: AnyBatch, unpacker: &mut Unpacker) {
        if batch.extent().time_ns.start < self.near_ns.end {
            batch = unpacker.flag_near_gap(batch, &self.near_ns);
        }
        let last_ns =
            batch.downcast::<Events>().and_then(|events| events.iter().map(|event| event.end_ns).max());
        let reach_ns =
            last_ns.zip(self.window_ns).map(|(last_ns, window_ns)| last_ns.saturating_add(window_ns));
        self.waiting.push_back((batch, reach_ns.unwrap_or(i64::MIN)));
    }

    /// Removes and returns the oldest held batch, unless one of its events would have to be flagged if a gap
    /// began at or after `time_ns`.
    pub fn pop(&mut self, time_ns: i64) -> Option<AnyBatch> {
        self.waiting.pop_front_if(|(_, reach_ns)| *reach_ns < time_ns).map(|(batch, _)| batch)
    }

    /// Returns all the held batches, at the end of a run.
    pub fn finish(&mut self) -> impl Iterator<Item = AnyBatch> {
        self.near_ns = 0..0;
        self.waiting.drain(..).map(|(batch, _)| batch)
    }
}
