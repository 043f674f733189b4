//! Collects the sources' notices of which frames each open run has had.

use std::collections::BTreeMap;
use std::time::Instant;

use jiff::Timestamp;
use readout_api::notice_queue::{FramesSoFar, NoticeKind};
use readout_api::run_parts::FramesHad;
use readout_runtime::RunId;

#[derive(Default)]
pub struct FramesOfOpenRuns(BTreeMap<RunId, FramesHad>);

impl FramesOfOpenRuns {
    pub fn update(&mut self, notice: &NoticeKind) {
        match notice {
            NoticeKind::FramesSoFar(run, so_far) => {
                let FramesSoFar { span, own_complete, sent, first_arrived, last_arrived } = so_far.clone();
                let (now_us, now) = (Timestamp::now().as_microsecond(), Instant::now());
                let unix_us = |time: Instant| now_us - (now - time).as_micros() as i64;
                let arrived_us =
                    first_arrived.zip(last_arrived).map(|(first, last)| unix_us(first)..unix_us(last));
                let had = self.0.entry(*run).or_default();
                let partial = std::mem::take(&mut had.partial);
                *had = FramesHad { span, own_complete, sent, arrived_us, partial };
            }
            NoticeKind::PartialFrames(run, frames) => {
                self.0.entry(*run).or_default().partial.push(frames.clone());
            }
            _ => {}
        }
    }

    /// Returns `None` until the run's source has reported, which a source of events never does.
    pub fn get(&self, run: RunId) -> Option<FramesHad> {
        self.0.get(&run).cloned()
    }

    pub fn forget(&mut self, run: RunId) {
        self.0.remove(&run);
    }
}
