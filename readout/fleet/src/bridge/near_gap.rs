//! Flags the events beside a packet that is missing, as `acwec` flags those beside a frame that is.

use std::collections::VecDeque;
use std::ops::Range;

use readout_codec::Unpacker;
use readout_data::Events;
use readout_runtime::AnyBatch;

/// A batch waits here while one of its events is near the end of what has come, since a gap may follow.
pub struct NearGap {
    /// How near is near. Without it nothing is flagged, and nothing waits.
    window_ns: Option<i64>,
    /// The last gap, widened by that.
    near_ns: Range<i64>,
    /// Each with the last time that is near one of its events.
    waiting: VecDeque<(AnyBatch, i64)>,
}

impl NearGap {
    pub fn new(window_ns: Option<i64>) -> Self {
        Self { window_ns, near_ns: 0..0, waiting: VecDeque::new() }
    }

    /// Notes that data is missing from a stretch that starts where the last batch ended.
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
        let last_ns = batch.downcast::<Events>().and_then(|events| events.iter().map(|own| own.end_ns).max());
        let reach_ns =
            last_ns.zip(self.window_ns).map(|(last_ns, window_ns)| last_ns.saturating_add(window_ns));
        self.waiting.push_back((batch, reach_ns.unwrap_or(i64::MIN)));
    }

    /// The next batch on which no gap from `time_ns` on can bear.
    pub fn pop(&mut self, time_ns: i64) -> Option<AnyBatch> {
        self.waiting.pop_front_if(|(_, reach_ns)| *reach_ns < time_ns).map(|(batch, _)| batch)
    }

    /// All that are left, at the end of a run.
    pub fn finish(&mut self) -> impl Iterator<Item = AnyBatch> {
        self.near_ns = 0..0;
        self.waiting.drain(..).map(|(batch, _)| batch)
    }
}
