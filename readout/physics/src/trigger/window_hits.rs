//! Holds a trigger's recent hits, and copies out those in its readout windows. Only the copied hits are ever
//! sorted, and most hits are in no window.

use std::collections::VecDeque;
use std::ops::Range;

use readout_data::{HitFrame, Hits, ParentHits};
use readout_runtime::{Gaps, Pool, Shared};

use super::tick_set::TickSet;

pub struct WindowHits {
    batches: VecDeque<Shared<Hits>>,
    /// The times at which hits may be missing.
    gaps: Gaps,
    /// The times that have no frame at all.
    silences: Gaps,
    ticks: TickSet,
    selections: Pool<Hits>,
    parents: Pool<ParentHits>,
}

impl Default for WindowHits {
    fn default() -> Self {
        Self {
            batches: VecDeque::with_capacity(256),
            gaps: Gaps::default(),
            silences: Gaps::default(),
            ticks: TickSet::default(),
            selections: Pool::new(64),
            parents: Pool::new(64),
        }
    }
}

impl WindowHits {
    pub fn clear(&mut self) {
        self.batches.clear();
        self.gaps.clear();
        self.silences.clear();
    }

    /// Notes that the hits before `time_ns` are unknown.
    pub fn begin_late(&mut self, time_ns: i64) {
        self.gaps.insert(i64::MIN..time_ns);
    }

    pub fn add(&mut self, hits: &Shared<Hits>) {
        let extent = hits.extent();
        self.gaps.add(&extent.gaps);
        let mut covered_until = extent.time_ns.start;
        for frame in &hits.frames {
            self.silences.insert(covered_until..frame.time_ns.start);
            covered_until = frame.time_ns.end;
        }
        self.silences.insert(covered_until..extent.time_ns.end);
        self.batches.push_back(hits.clone());
    }

    pub fn silences(&self) -> &Gaps {
        &self.silences
    }

    /// Whether hits in `window` may be missing.
    pub fn has_gap(&self, window: &Range<i64>) -> bool {
        self.gaps.find(window.start, window.end - 1).is_some()
    }

    pub fn forget_before(&mut self, time_ns: i64) {
        while self.batches.pop_front_if(|hits| hits.extent().time_ns.end <= time_ns).is_some() {}
        self.gaps.forget_before(time_ns);
        self.silences.forget_before(time_ns);
    }

    /// Returns the hits that are in any of `windows`. Both their starts and their ends must be in order.
    pub fn select(&mut self, mut windows: &[Range<i64>]) -> Shared<ParentHits> {
        let mut selected = self.selections.draft();
        for (hits, frame) in
            self.batches.iter().flat_map(|hits| hits.frames.iter().map(move |frame| (hits, frame)))
        {
            windows = &windows[windows.partition_point(|window| window.end <= frame.time_ns.start)..];
            let overlapping = &windows[..windows.partition_point(|window| window.start < frame.time_ns.end)];
            if overlapping.is_empty() {
                continue;
            }
            self.ticks.clear();
            overlapping.iter().for_each(|window| self.ticks.insert(window, &frame.time_ns));
            let index = selected.frames.len();
            selected.frames.push(HitFrame { masked: 0, ..frame.clone() });
            for (bank, words) in hits.banks(frame) {
                selected.append_if(index, bank, words, |word| self.ticks.contains(word));
            }
        }
        selected.index_banks();
        let ends = selected.frames.first().zip(selected.frames.last());
        selected.extent_mut().time_ns =
            ends.map_or(0..0, |(first, last)| first.time_ns.start..last.time_ns.end);
        let mut parent = self.parents.draft();
        parent.batches.push(selected.share());
        parent.share()
    }
}
