//! The hot part of a `spectrum` engine. It adds each hit to the sums of the spectral lines and to the
//! survey's time bins, and sends those to the cold thread.
//!
//! The frames alone decide where an update ends and when new lines are followed. If the cold thread is late,
//! the hot part waits for it, so the results do not depend on batches or on timing.

#[cfg(test)]
mod tests;

use std::ops::Range;

use readout_data::HitFrame;
use readout_kernels::Isa;
use readout_kernels::spectrum::fourier_sums::{Completeness, PARTIAL_CLASSES};
use readout_kernels::spectrum::line_tracker::Tracker;
use readout_runtime::{Control, Result};
use readout_wire::Words;

use super::Groups;
use super::cold_thread::ColdThread;
use super::hot_channels::HotChannels;
use super::update::{MAX_MODULES, MAX_UPDATE_FRAMES, Module, Setup, Update, WINDOW_STEPS};

/// An update is sent once it covers this much time.
const UPDATE_NS: u64 = 1_000_000_000 / 16;
/// The survey takes this many FFTs in the time that its bins cover.
const SPECTRA_PER_SPAN: u64 = 4;

/// Tracks the configured spectral lines and those that the survey has found, and bins the rate.
pub struct LineTracking {
    cold_thread: ColdThread,
    update: Update,
    update_frames: usize,
    /// Whether `update` must be sent before the next frame is added.
    is_update_due: bool,

    groups: Groups,
    /// The modules that have had hits, in order, each with the index by which the trackers know it.
    modules: Vec<(Module, usize)>,
    /// The sets of links that the run's partial frames have had. The index of each is its class.
    link_sets: Vec<u32>,
    /// The time that the input has covered, as frames or as lost time, beyond what the trackers have had.
    uncounted_ns: Option<Range<i64>>,
    /// Whether a run has ended, and the cold thread has not yet saved its results.
    is_ending_run: bool,

    tracker: Tracker,
    step_ns: u64,
    /// The time so far in the current step of the sliding window.
    in_step_ns: u64,

    survey_span_ns: u64,
    /// `None` if the survey does not search.
    hot_channels: Option<HotChannels>,
    /// When the next spectrum is due. `None` if no frame has arrived since the last.
    spectrum_due_ns: Option<i64>,
    /// Whether a spectrum has been asked for, and its offer has not been taken from the cold thread.
    is_offer_expected: bool,
    /// The tracker of the lines that the survey has found. They are followed only for the time that one FFT
    /// spans, because their frequencies are not precise enough for longer.
    follower: Option<Tracker>,
    followed_ns: u64,
}

impl LineTracking {
    pub(super) fn new(setup: &Setup, cold_thread: ColdThread) -> Self {
        Self {
            cold_thread,
            update: Update::new(setup),
            update_frames: 0,
            is_update_due: false,
            groups: setup.groups,
            modules: Vec::with_capacity(MAX_MODULES + 1),
            link_sets: Vec::with_capacity(PARTIAL_CLASSES),
            uncounted_ns: None,
            is_ending_run: false,
            tracker: Tracker::new(&setup.lines_hz, setup.row_per(), Isa::best()),
            step_ns: u64::from(setup.window_s) * 1_000_000_000 / WINDOW_STEPS as u64,
            in_step_ns: 0,
            survey_span_ns: setup.survey_span_ns(),
            hot_channels: setup
                .is_searching
                .then(|| HotChannels::new((setup.survey_span_ns() / SPECTRA_PER_SPAN) as i64)),
            spectrum_due_ns: None,
            is_offer_expected: false,
            follower: None,
            followed_ns: 0,
        }
    }

    /// Starts a frame, unless the cold thread must catch up first. Any time since the previous frame counts
    /// as lost.
    pub fn try_start_frame(&mut self, frame: &HitFrame) -> bool {
        let time_ns = &frame.time_ns;
        if !self.try_send_update() {
            return false;
        }
        if let Some(uncounted) = self.uncounted_ns.replace(time_ns.end..time_ns.end) {
            self.start_interval(uncounted.start..time_ns.start, Completeness::Lost);
        }
        let completeness = self.completeness_of(frame);
        self.start_interval(time_ns.clone(), completeness);
        let hot_set = self.hot_channels.as_mut().map_or(0, |hot_channels| {
            hot_channels.start_frame(time_ns.start);
            hot_channels.set_number
        });
        self.update.binned.start_frame(time_ns.clone(), completeness, hot_set);
        let period_ns = (self.survey_span_ns / SPECTRA_PER_SPAN) as i64;
        if time_ns.end >= *self.spectrum_due_ns.get_or_insert(time_ns.start + period_ns) {
            self.ask_for_spectrum(time_ns.end);
        }
        if self.in_step_ns >= self.step_ns {
            self.in_step_ns = 0;
            self.update.ends_step = true;
        }
        self.update_frames += 1;
        self.is_update_due = self.update.ends_step
            || self.update.spectrum_at_ns.is_some()
            || self.update_frames == MAX_UPDATE_FRAMES
            || self.update.tracked.span_ns() >= UPDATE_NS;
        true
    }

    fn completeness_of(&mut self, frame: &HitFrame) -> Completeness {
        if frame.is_intact {
            return Completeness::Whole;
        }
        // The last class is shared by all the sets of links that have none of their own.
        let count = self.link_sets.len();
        let class = self.link_sets.iter().position(|&known| known == frame.link_set).unwrap_or(count);
        if class == count && count < PARTIAL_CLASSES - 1 {
            self.link_sets.push(frame.link_set);
        }
        Completeness::Partial(class as u8)
    }

    fn ask_for_spectrum(&mut self, time_ns: i64) {
        self.spectrum_due_ns = None;
        self.update.spectrum_at_ns = Some(time_ns);
        self.update.hot_channels.extend(self.hot_channels.iter().flat_map(HotChannels::addresses));
    }

    fn start_interval(&mut self, time_ns: Range<i64>, completeness: Completeness) {
        if time_ns.is_empty() {
            return;
        }
        let length_ns = time_ns.end.abs_diff(time_ns.start);
        if let Some(follower) = &mut self.follower {
            follower.start_interval(time_ns.clone(), completeness, &mut self.update.followed);
            self.followed_ns += length_ns;
        }
        self.tracker.start_interval(time_ns, completeness, &mut self.update.tracked);
        self.in_step_ns += length_ns;
    }

    /// Adds one module's big-endian hit words to the current frame.
    pub fn add(&mut self, module: Module, words: Words<'_>) {
        let index = self.index_of(match self.groups {
            Groups::Channel | Groups::Slot => module,
            Groups::Crate => module.map(|(roc, _)| (roc, 0)),
            Groups::All => None,
        });
        self.tracker.add(index, words.raw(), &mut self.update.tracked);
        if let Some(follower) = &mut self.follower {
            follower.add(index, words.raw(), &mut self.update.followed);
        }
        let hot_channels = self.hot_channels.as_mut().zip(module);
        self.update
            .binned
            .add(words, hot_channels.map_or(0, |(channels, module)| channels.add(module, words)));
    }

    fn index_of(&mut self, module: Module) -> usize {
        let count = self.modules.len();
        match self.modules.binary_search_by_key(&module, |(known, _)| *known) {
            Ok(position) => self.modules[position].1,
            Err(_) if count >= MAX_MODULES && module.is_some() => self.index_of(None),
            Err(position) => {
                self.modules.insert(position, (module, count));
                self.update.new_modules.push(module);
                count
            }
        }
    }

    /// Notes that every frame of a batch that covers `time_ns` has been added.
    pub fn end_batch(&mut self, time_ns: &Range<i64>) {
        if !time_ns.is_empty() {
            let uncounted = self.uncounted_ns.get_or_insert(time_ns.clone());
            uncounted.end = uncounted.end.max(time_ns.end);
        }
    }

    /// Starts or ends a run. [`Self::catch_up`] must have returned true since the last frame or call.
    pub fn control(&mut self, control: Control) {
        let uncounted = self.uncounted_ns.take();
        if let Control::RunStart(_) = control {
            // The cold thread has been idle since the last run ended, so any offer has arrived.
            self.cold_thread.take_offer();
            self.is_offer_expected = false;
            self.follower = None;
            self.link_sets.clear();
            self.hot_channels.iter_mut().for_each(HotChannels::start_run);
            self.in_step_ns = 0;
        } else {
            if let Some(uncounted) = uncounted {
                if self.spectrum_due_ns.is_some() {
                    self.ask_for_spectrum(uncounted.end);
                }
                self.start_interval(uncounted, Completeness::Lost);
            }
            self.is_ending_run = true;
        }
        self.update.control = Some(control);
        self.is_update_due = true;
    }

    /// Sends any update that is due. Returns whether it has been sent and, if it ends a run, applied.
    pub fn catch_up(&mut self) -> Result<bool> {
        self.cold_thread.check()?;
        if !self.try_send_update() || (self.is_ending_run && !self.cold_thread.is_idle()) {
            return Ok(false);
        }
        self.is_ending_run = false;
        Ok(true)
    }

    /// Returns false if an update is due and cannot be sent yet.
    fn try_send_update(&mut self) -> bool {
        if !self.is_update_due {
            return true;
        }
        if !self.cold_thread.has_room() || (self.update.spectrum_at_ns.is_some() && !self.try_take_offer()) {
            return false;
        }
        self.is_offer_expected |= self.update.spectrum_at_ns.is_some();
        self.cold_thread.send(&mut self.update);
        self.update_frames = 0;
        self.is_update_due = false;
        true
    }

    /// Follows the lines of the previous spectrum, unless other lines are still being followed. Returns false
    /// if the cold thread has not finished that spectrum, for which it has had a quarter of a span.
    fn try_take_offer(&mut self) -> bool {
        if !self.is_offer_expected {
            return true;
        }
        let Some(mut offer) = self.cold_thread.take_offer() else { return false };
        if self.follower.is_none() || self.followed_ns >= self.survey_span_ns {
            std::mem::swap(&mut self.follower, &mut offer);
            self.followed_ns = 0;
            self.update.takes_offer = true;
        }
        self.update.spent_tracker = offer;
        true
    }
}
