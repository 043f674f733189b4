//! The `run-source` engine: replays a recorded run, with each frame exactly as it was built.

mod frame_assembler;
mod settings;

use std::collections::VecDeque;

use readout_api::Context;
use readout_data::Frames;
use readout_runtime::{Outlet, Poll, Result, Source};

use self::frame_assembler::FrameAssembler;
pub use self::settings::RunSourceSettings;
use super::common_settings::check_found;
use crate::files::SequentialReader;

struct RunSource {
    raw: SequentialReader,
    late: SequentialReader,
    assembler: FrameAssembler,
    /// The frames at which the graph is still to be reconfigured. The source pauses just before each one.
    changes: VecDeque<u64>,
    /// The frame of the last slice that was read from the raw files.
    raw_reached: Option<u64>,
    /// The frame of the last slice that was read from the files of late slices.
    late_reached: Option<u64>,
    /// How far out of order the files of late slices are: the most frames by which a slice is behind one that
    /// precedes it.
    late_disorder: u64,
    context: Context,
}

impl Source for RunSource {
    type Output = Frames;

    fn poll(&mut self, out: &mut Outlet<'_, Frames>, stopping: bool) -> Result<Poll> {
        // `raw` and `late` are frame numbers. Every slice of a lower frame has been read from the raw files
        // and from the files of late slices, respectively.
        let raw = if self.raw.is_done() { u64::MAX } else { self.raw_reached.unwrap_or(0) };
        let late = if self.late.is_done() {
            u64::MAX
        } else {
            self.late_reached.unwrap_or(0).saturating_sub(self.late_disorder)
        };
        let end = match raw.min(late) {
            _ if stopping => u64::MAX,
            end if end < u64::MAX && self.assembler.hit_order_detector.is_waiting_for_words() => 0,
            end => end,
        };
        if let Some(change) = self.changes.pop_front_if(|change| *change < end && !stopping) {
            self.assembler.send_before(out, change);
            self.assembler.batcher.send(out);
            return Ok(Poll::AwaitingChange);
        }
        self.assembler.send_before(out, end);
        if end == u64::MAX {
            self.assembler.batcher.end_run(out, self.assembler.frames_sent);
            let found =
                if stopping { Ok(()) } else { check_found(&self.assembler.wanted_frames, &self.context) };
            return found.map(|()| Poll::Done);
        }
        let is_late = late < raw;
        let files = if is_late { &mut self.late } else { &mut self.raw };
        let reached = if is_late { &mut self.late_reached } else { &mut self.raw_reached };
        files.read(|origin, item, buffer| {
            *reached = self.assembler.push_item(origin, item, buffer, is_late).or(*reached)
        })?;
        Ok(Poll::Busy)
    }
}
