//! Ties a run's frames to UTC.
//!
//! A frame cannot arrive before it has ended. Of some thousands, the one that took least long says best what
//! the crate's clock read at a moment of ours. The two clocks drift apart, so that is noted again and again.

use std::time::{Duration, Instant, SystemTime};

use readout_api::Context;
use readout_api::notice::NoticeKind;
use readout_data::{Frame, Frames, Slice};
use readout_runtime::RunId;

/// About a quarter of a second.
const WINDOW_FRAMES: u64 = 1 << 12;
/// About a minute.
const NOTE_PERIOD_FRAMES: u64 = 1 << 20;

/// A frame's number and start.
type Location = (u64, i64);

/// The readings of one run.
struct Readings {
    first: Location,
    last: Location,
    window_start: u64,
    /// When the first frame began, in ns after `base`: by the window before this one, and by this one.
    origins_ns: [Option<i64>; 2],
    noted_frame: u64,
}

pub struct Clock {
    base: Instant,
    readings: Option<Readings>,
}

impl Clock {
    pub fn new() -> Self {
        Self { base: Instant::now(), readings: None }
    }

    /// How long the source has been running.
    pub fn age(&self) -> Duration {
        self.base.elapsed()
    }

    pub fn observe(&mut self, batch: &Frames, run: RunId, context: &Context) {
        let (Some(first), Some(last)) = (batch.frames.first(), batch.frames.last()) else { return };
        let place = |frame: &Frame| (frame.number, frame.time_ns.start);
        let is_new = self.readings.is_none();
        let readings = self.readings.get_or_insert(Readings {
            first: place(first),
            last: place(first),
            window_start: first.number,
            origins_ns: [None; 2],
            noted_frame: first.number,
        });
        readings.last = place(last);
        let taken = |slice: &Slice| Some(slice.arrived? + Duration::from_nanos(slice.taken_after_ns.into()));
        if let Some(arrived) = batch.slices_of(last).iter().filter_map(taken).min() {
            let origin_ns = (arrived - self.base).as_nanos() as i64 - (last.time_ns.end - readings.first.1);
            readings.origins_ns[1] =
                Some(readings.origins_ns[1].map_or(origin_ns, |best| best.min(origin_ns)));
        }
        let is_window_full = last.number >= readings.window_start + WINDOW_FRAMES;
        if is_new || (is_window_full && readings.is_in_first_window()) {
            readings.note(readings.first, self.base, run, context);
        } else if is_window_full && last.number >= readings.noted_frame + NOTE_PERIOD_FRAMES {
            readings.noted_frame = last.number;
            readings.note(readings.last, self.base, run, context);
        }
        if is_window_full {
            readings.window_start = last.number;
            readings.origins_ns = [readings.origins_ns[1], None];
        }
    }

    pub fn end_run(&mut self, run: RunId, context: &Context) {
        let Some(readings) = self.readings.take() else { return };
        if readings.is_in_first_window() {
            readings.note(readings.first, self.base, run, context);
        }
        readings.note(readings.last, self.base, run, context);
    }
}

impl Readings {
    fn is_in_first_window(&self) -> bool {
        self.window_start == self.first.0
    }

    fn note(&self, (frame, time_ns): Location, base: Instant, run: RunId, context: &Context) {
        let utc = self.origins_ns.into_iter().flatten().min().and_then(|origin_ns| {
            let ago_ns = base.elapsed().as_nanos() as i64 - origin_ns - (time_ns - self.first.1);
            let now = jiff::Timestamp::try_from(SystemTime::now()).ok()?;
            now.checked_sub(jiff::SignedDuration::from_nanos(ago_ns)).ok()
        });
        context.queue_notice(NoticeKind::Clock(run, readout_store::FrameTime { frame, time_ns, utc }), 1);
    }
}
