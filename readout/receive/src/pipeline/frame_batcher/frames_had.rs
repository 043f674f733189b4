//! Tells the session which frames a run has had, so that the runs of several appliances can be merged.

use std::ops::Range;
use std::time::{Duration, Instant};

use readout_api::notice_queue::{FramesSoFar, NoticeKind};
use readout_api::{Context, Share};
use readout_data::Frames;
use readout_runtime::RunId;

const REPORT_PERIOD: Duration = Duration::from_millis(100);
/// The most stretches of partial frames that are reported for one run.
const MAX_STRETCHES: u32 = 2048;

/// What is known of the open run.
#[derive(Default)]
pub struct FramesHadReporter {
    so_far: FramesSoFar,
    has_news: bool,
    reported_at: Option<Instant>,
    stretches: u32,
}

impl FramesHadReporter {
    /// Takes note of a batch, of which `complete` frames are complete.
    #[inline]
    pub fn observe(&mut self, batch: &Frames, complete: usize, share: Share, run: RunId, context: &Context) {
        let (Some(first), Some(last)) = (batch.frames.first(), batch.frames.last()) else { return };
        let arrived = |frame| batch.slices_of(frame).first().and_then(|slice| slice.arrived);
        let so_far = &mut self.so_far;
        if so_far.span.is_empty() {
            so_far.span.start = first.number;
            so_far.first_arrived = arrived(first);
        }
        so_far.span.end = last.number + 1;
        so_far.last_arrived = arrived(last);
        so_far.own_complete += if share.is_whole() { 0 } else { complete as u64 };
        self.has_news = true;
        if share == Share::Balanced && complete < batch.frames.len() {
            self.report_partial_frames(batch, run, context);
        }
    }

    #[cold]
    fn report_partial_frames(&mut self, batch: &Frames, run: RunId, context: &Context) {
        let stretches = batch.frames.chunk_by(|a, b| a.complete == b.complete && a.number + 1 == b.number);
        for frames in stretches.filter(|frames| !frames[0].complete) {
            if self.stretches < MAX_STRETCHES {
                self.stretches += 1;
                let numbers: Range<u64> = frames[0].number..frames[0].number + frames.len() as u64;
                context.queue_notice(NoticeKind::PartialFrames(run, numbers), 1);
            }
        }
    }

    #[inline]
    pub fn report_if_due(&mut self, now: Instant, run: RunId, context: &Context) {
        if self.has_news && self.reported_at.is_none_or(|time| now >= time + REPORT_PERIOD) {
            self.has_news = false;
            self.reported_at = Some(now);
            context.queue_notice(NoticeKind::FramesSoFar(run, self.so_far.clone()), 1);
        }
    }

    /// Notes the End event's count of the frames that were sent to all appliances.
    pub fn set_sent(&mut self, sent: Option<u32>) {
        self.so_far.sent = sent.filter(|&sent| sent > 0);
    }

    /// Reports the run for the last time, and forgets it.
    pub fn end_run(&mut self, run: RunId, context: &Context) {
        context.queue_notice(NoticeKind::FramesSoFar(run, std::mem::take(self).so_far), 1);
    }
}
