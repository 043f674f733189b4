//! Relates the crate's clock to UTC, for a run's journal and manifest.
//!
//! A frame cannot arrive before it has ended. Among a few thousand frames, the one with the least delay
//! therefore gives the best estimate of the offset between the clocks. The clocks drift apart, so the
//! estimate is reported again every minute.

use std::time::{Duration, Instant, SystemTime};

use readout_api::Context;
use readout_api::notice_queue::NoticeKind;
use readout_data::{Frame, Frames, Slice};
use readout_runtime::RunId;

/// How many frames one estimate is taken from: about a quarter of a second's worth.
const WINDOW_FRAMES: u64 = 1 << 12;
/// How many frames lie between two reported estimates: about a minute's worth.
const REPORT_PERIOD_FRAMES: u64 = 1 << 20;

/// A frame's number, and its start on the crate's clock.
#[derive(Clone, Copy)]
struct FrameStart {
    frame: u64,
    time_ns: i64,
}

/// The estimates of how one run's frame times relate to this host's clock.
struct RunTiming {
    first: FrameStart,
    last: FrameStart,
    /// The first frame of the current window of [`WINDOW_FRAMES`] frames, over which an estimate is taken.
    window_start: u64,
    /// Two estimates of when the run's first frame began, in ns after [`UtcClock::base`]. The first is from
    /// the previous window of frames, and the second from the current window.
    run_starts_ns: [Option<i64>; 2],
    last_reported_frame: u64,
}

/// Estimates the UTC time of frames from the times at which they arrive.
pub struct UtcClock {
    /// When the source was opened.
    base: Instant,
    timing: Option<RunTiming>,
}

impl UtcClock {
    pub fn new() -> Self {
        Self { base: Instant::now(), timing: None }
    }

    /// How long the source has been running.
    pub fn age(&self) -> Duration {
        self.base.elapsed()
    }

    /// Updates the estimate of the clocks' offset from the last frame of a batch. If a report is due, reports
    /// a frame's UTC time.
    pub fn observe(&mut self, batch: &Frames, run: RunId, context: &Context) {
        let (Some(first), Some(last)) = (batch.frames.first(), batch.frames.last()) else { return };
        let start_of = |frame: &Frame| FrameStart { frame: frame.number, time_ns: frame.time_ns.start };
        let is_new = self.timing.is_none();
        let timing = self.timing.get_or_insert(RunTiming {
            first: start_of(first),
            last: start_of(first),
            window_start: first.number,
            run_starts_ns: [None; 2],
            last_reported_frame: first.number,
        });
        timing.last = start_of(last);
        let taken = |slice: &Slice| Some(slice.arrived? + Duration::from_nanos(slice.taken_after_ns.into()));
        if let Some(arrived) = batch.slices_of(last).iter().filter_map(taken).min() {
            let run_start_ns =
                (arrived - self.base).as_nanos() as i64 - (last.time_ns.end - timing.first.time_ns);
            timing.run_starts_ns[1] =
                Some(timing.run_starts_ns[1].map_or(run_start_ns, |best| best.min(run_start_ns)));
        }
        let is_window_full = last.number >= timing.window_start + WINDOW_FRAMES;
        if is_new || (is_window_full && timing.is_in_first_window()) {
            timing.report_time(timing.first, self.base, run, context);
        } else if is_window_full && last.number >= timing.last_reported_frame + REPORT_PERIOD_FRAMES {
            timing.last_reported_frame = last.number;
            timing.report_time(timing.last, self.base, run, context);
        }
        if is_window_full {
            timing.window_start = last.number;
            timing.run_starts_ns = [timing.run_starts_ns[1], None];
        }
    }

    /// Reports the time of the run's last frame, and forgets the run.
    pub fn end_run(&mut self, run: RunId, context: &Context) {
        let Some(timing) = self.timing.take() else { return };
        if timing.is_in_first_window() {
            timing.report_time(timing.first, self.base, run, context);
        }
        timing.report_time(timing.last, self.base, run, context);
    }
}

impl RunTiming {
    fn is_in_first_window(&self) -> bool {
        self.window_start == self.first.frame
    }

    /// Reports a frame's start for the journal, with its UTC time if the data is live.
    fn report_time(&self, start: FrameStart, base: Instant, run: RunId, context: &Context) {
        let FrameStart { frame, time_ns } = start;
        let utc = self.run_starts_ns.into_iter().flatten().min().and_then(|run_start_ns| {
            let ago_ns = base.elapsed().as_nanos() as i64 - run_start_ns - (time_ns - self.first.time_ns);
            let now = jiff::Timestamp::try_from(SystemTime::now()).ok()?;
            now.checked_sub(jiff::SignedDuration::from_nanos(ago_ns)).ok()
        });
        context.queue_notice(NoticeKind::Clock(run, readout_store::FrameTime { frame, time_ns, utc }), 1);
    }
}
