//! Reduces a source's frames to the hits that are in events.
//!
//! Every frame is given, with the hit words of the events picked out of it. So the result has the layout of
//! the raw frames, and shows the same losses.

mod wanted_hits;

use std::collections::VecDeque;

use readout_api::Upstream;
use readout_data::channel_map::MAX_OFFSET_NS;
use readout_data::{Events, Frame, Frames};
use readout_runtime::{Gaps, Shared};

pub use self::wanted_hits::ReducedFrame;
use self::wanted_hits::WantedHits;

/// What is held of the current run.
#[derive(Default)]
struct RunState {
    /// The frames that later events may still have hits in, each as its batch and its index there.
    waiting: VecDeque<(Shared<Frames>, usize)>,
    /// The number of the last frame that was taken, if it was complete.
    last_complete: Option<u64>,
    /// The times at which events may be missing.
    event_gaps: Gaps,
}

impl RunState {
    fn frame(&self, position: usize) -> Option<&Frame> {
        self.waiting.get(position).map(|(batch, index)| &batch.frames[*index])
    }

    /// Whether the first waiting frame must be marked as partial. That is also so if the frame is complete
    /// but its events were lost. A channel map spreads a gap to the frames beside it, so those do not count.
    fn is_next_partial(&self) -> bool {
        let Some(Frame { number, time_ns, complete, .. }) = self.frame(0) else { return false };
        let is_beside_gap = self.last_complete.is_none_or(|last| last + 1 != *number)
            || self.frame(1).is_none_or(|next| next.number != number + 1 || !next.complete);
        let gap = self.event_gaps.find(time_ns.start, time_ns.start);
        !complete || (!is_beside_gap && gap.is_some_and(|gap| gap.end >= time_ns.end))
    }
}

pub struct TriggeredFrames {
    wanted: WantedHits,
    run: RunState,
}

impl TriggeredFrames {
    pub fn new(upstream: &Upstream) -> Self {
        Self { wanted: WantedHits::new(upstream), run: RunState::default() }
    }

    /// Adds a batch of events, and the frames of the same time. Returns the time up to which no later event
    /// can have a hit.
    pub fn add(&mut self, events: &Shared<Events>, frames: &Shared<Frames>) -> i64 {
        self.run.waiting.extend((0..frames.frames.len()).map(|index| (frames.clone(), index)));
        self.run.event_gaps.add(&events.extent().gaps);
        self.wanted.add(events);
        events.extent().time_ns.end - MAX_OFFSET_NS as i64
    }

    /// The number of hits that wait for their frames to be taken.
    pub fn waiting_hits(&self) -> usize {
        self.wanted.len()
    }

    /// The number of waiting frames that end by `until_ns`.
    pub fn count_due(&self, until_ns: i64) -> usize {
        self.run.waiting.partition_point(|(batch, index)| batch.frames[*index].time_ns.end <= until_ns)
    }

    /// Takes the first waiting frame, if it ends by `until_ns`.
    pub fn take(&mut self, until_ns: i64) -> Option<ReducedFrame<'_>> {
        self.run.frame(0).filter(|frame| frame.time_ns.end <= until_ns)?;
        let is_partial = self.run.is_next_partial();
        let (batch, index) = self.run.waiting.pop_front()?;
        let frame = &batch.frames[index];
        self.run.last_complete = frame.complete.then_some(frame.number);
        Some(self.wanted.reduce(frame, batch.slices_of(frame), is_partial))
    }

    /// Forgets the frames that end by `until_ns`, whether or not they were taken. Returns how many hits have
    /// been taken since the last call, and how many were not in their frames.
    pub fn forget_before(&mut self, until_ns: i64) -> [u64; 2] {
        let due = self.count_due(until_ns);
        self.run.waiting.drain(..due);
        let taken_ns = self.run.frame(0).map_or(until_ns, |frame| frame.time_ns.start.min(until_ns));
        self.run.event_gaps.forget_before(taken_ns);
        self.wanted.forget_before(taken_ns)
    }

    pub fn end_run(&mut self) {
        self.wanted.end_run();
        self.run = RunState::default();
    }

    pub fn take_over(&mut self, old: &mut Self) {
        self.wanted.take_over(&mut old.wanted);
        self.run = std::mem::take(&mut old.run);
    }
}
