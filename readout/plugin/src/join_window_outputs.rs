//! An engine with a `window_ns` is called once for each part of the hit stream. This module joins the outputs
//! of several such calls into one batch.

use readout_data::{Events, Hits};
use readout_runtime::Batch;

use crate::split_hits_at_gaps::{ALL_TIME, Part, copy_frame};

/// An output batch that can be assembled from an engine's outputs for several parts of the hit stream.
pub trait Assemble: Sized {
    /// Appends `made`, the engine's output for `part`. Data that cannot be sent until the next part has been
    /// processed is left in `unfinished`.
    fn assemble(&mut self, _made: &Self, _part: &Part<'_>, _unfinished: &mut Self) {}

    /// Returns the time up to which the output is complete, once the hits before `cut_ns` have been
    /// processed.
    fn complete_until(cut_ns: i64, _frame_ns: i64) -> i64 {
        cut_ns
    }
}

impl Assemble for () {}

impl Assemble for Events {
    fn assemble(&mut self, made: &Self, part: &Part<'_>, _: &mut Self) {
        for mut event in made.iter() {
            event.flags |= part.flags(&event);
            self.push(event);
        }
    }
}

/// Batches of hits hold whole frames. So if a part ends in the middle of a frame, that frame is held back
/// until the rest of it has been processed.
impl Assemble for Hits {
    fn assemble(&mut self, made: &Self, part: &Part<'_>, unfinished: &mut Self) {
        let cut_ns = part.time_ns.end;
        if let Some(frame) = unfinished.frames.first().filter(|frame| frame.time_ns.end <= cut_ns) {
            copy_frame(self, unfinished, frame, &ALL_TIME);
            unfinished.clear();
        }
        for frame in &made.frames {
            let to = if frame.time_ns.end <= cut_ns { &mut *self } else { &mut *unfinished };
            copy_frame(to, made, frame, &ALL_TIME);
        }
    }

    fn complete_until(cut_ns: i64, frame_ns: i64) -> i64 {
        cut_ns - cut_ns.rem_euclid(frame_ns)
    }
}
