//! The recent past of one stream of events, which `trigger` and `coincidence` test other events against.

use std::collections::VecDeque;
use std::ops::Range;

use readout_data::Events;
use readout_runtime::{Gaps, Shared};

/// When a stream's events started, and when its events may be missing.
#[derive(Default)]
pub struct StartTimes {
    starts_ns: VecDeque<i64>,
    gaps: Gaps,
}

impl StartTimes {
    /// Notes that nothing is known of the stream before `time_ns`.
    pub fn begin_late(&mut self, time_ns: i64) {
        self.gaps.insert(i64::MIN..time_ns);
    }

    pub fn add(&mut self, events: &Shared<Events>) {
        self.starts_ns.extend(events.iter().map(|event| event.start_ns));
        self.gaps.add(&events.extent().gaps);
    }

    /// Returns the start times that are in `time_ns`.
    pub fn within(&self, time_ns: &Range<i64>) -> impl Iterator<Item = i64> + use<'_> {
        let [first, end] = [time_ns.start, time_ns.end].map(|time_ns| self.count_before(time_ns));
        self.starts_ns.range(first..end.max(first)).copied()
    }

    /// Whether an event starts within `window_ns` of `time_ns`, on either side and inclusive.
    #[inline]
    pub fn has_event_near(&self, time_ns: i64, window_ns: i64) -> bool {
        let next = self.starts_ns.get(self.count_before(time_ns - window_ns));
        next.is_some_and(|&start_ns| start_ns <= time_ns + window_ns)
    }

    /// Whether an event within `window_ns` of `time_ns` may be missing.
    #[inline]
    pub fn has_gap_near(&self, time_ns: i64, window_ns: i64) -> bool {
        self.gaps.find(time_ns - window_ns, time_ns + window_ns).is_some()
    }

    pub fn forget_before(&mut self, time_ns: i64) {
        self.starts_ns.drain(..self.count_before(time_ns));
        self.gaps.forget_before(time_ns);
    }

    #[inline]
    fn count_before(&self, time_ns: i64) -> usize {
        self.starts_ns.partition_point(|&start_ns| start_ns < time_ns)
    }
}
