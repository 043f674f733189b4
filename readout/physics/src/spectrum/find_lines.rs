//! The cold part of a `spectrum` engine. It adds up the hot thread's sums, over a sliding window and over the
//! run, and runs the *survey*: an FFT search for new spectral lines.

use std::collections::VecDeque;

use readout_api::Context;
use readout_console::log::Level;
use readout_kernels::Isa;
use readout_kernels::spectrum::line_tracker::Tracker;
use readout_kernels::spectrum::significance::{FALSE_ALARM_PROBABILITY, Verdict};
use readout_kernels::spectrum::survey::{Detection, Limit, PEAK_STEPS, PowerSpectrum, Survey};
use readout_runtime::Control;

use super::found_lines::FoundLines;
use super::line_measurements::Measurements;
use super::update::{MAX_FOLLOWED_LINES, Module, Offer, SURVEY_BINS, Setup, Update, WINDOW_STEPS};
use super::waterfall::Waterfall;

/// Spectral lines that the FFT search has found, with their tracked sums.
#[derive(Default)]
pub struct FollowedLines {
    pub lines_hz: Vec<f64>,
    pub measurements: Measurements,
}

/// The results of a `spectrum` engine.
pub struct LineAnalysis {
    context: Context,
    pub setup: Setup,
    /// Whether the totals and the lines found so far are discarded when a run starts.
    is_per_run: bool,
    /// The modules, by the index that the trackers know them by.
    pub modules: Vec<Module>,

    /// The tracked spectral lines' sums over the current step of the sliding window.
    step: Measurements,
    /// The tracked spectral lines' sums over each finished step of the sliding window, newest first.
    steps: VecDeque<Measurements>,
    /// The tracked spectral lines' sums over all the data before the sliding window's current step.
    earlier: Measurements,

    survey: Survey,
    /// The latest power spectrum from the FFT search for new lines.
    pub spectrum: PowerSpectrum,
    /// The ROC id, the slot and the number of each channel that was hot at the time of `spectrum`.
    pub hot_channels: Vec<(u16, u8, u8)>,
    /// The limit of the most sensitive spectrum so far.
    pub best_limit: Option<Limit>,
    pub waterfall: Waterfall,
    /// The frequencies of the latest [`Offer`].
    offered_hz: Vec<f64>,
    /// The spectral lines that the hot thread is following.
    following: FollowedLines,
    /// The most recent set of spectral lines that were followed to completion.
    pub followed: FollowedLines,
    pub found: FoundLines,
}

impl LineAnalysis {
    pub fn new(setup: &Setup, is_per_run: bool, context: &Context) -> Self {
        Self {
            context: context.clone(),
            setup: setup.clone(),
            is_per_run,
            modules: Vec::new(),
            step: Measurements::default(),
            steps: VecDeque::new(),
            earlier: Measurements::default(),
            survey: Survey::new(setup.bin_ns, SURVEY_BINS, FALSE_ALARM_PROBABILITY),
            spectrum: PowerSpectrum::default(),
            hot_channels: Vec::new(),
            best_limit: None,
            waterfall: Waterfall::default(),
            offered_hz: Vec::new(),
            following: FollowedLines::default(),
            followed: FollowedLines::default(),
            found: FoundLines::default(),
        }
    }

    /// Returns the sums of the tracked spectral lines over the sliding window.
    pub fn recent(&self) -> Measurements {
        let mut sums = self.step.clone();
        self.steps.iter().for_each(|step| sums.add(step));
        sums
    }

    /// Returns the sums of the tracked spectral lines over all the data.
    pub fn total(&self) -> Measurements {
        let mut sums = self.step.clone();
        sums.add(&self.earlier);
        sums
    }

    /// Takes in an update from the hot thread. Returns an offer if the update asks for a spectrum.
    pub fn apply(&mut self, update: &Update) -> Option<Offer> {
        self.modules.extend(&update.new_modules);
        self.step.add_block(&update.tracked, self.setup.lines_hz.len(), &self.steps);
        if update.ends_step {
            self.earlier.add(&self.step);
            self.steps.push_front(std::mem::take(&mut self.step));
            self.steps.truncate(WINDOW_STEPS);
        }
        self.following.measurements.add_block(&update.followed, self.following.lines_hz.len(), []);
        if update.takes_offer {
            let next = FollowedLines {
                lines_hz: std::mem::take(&mut self.offered_hz),
                measurements: Measurements::default(),
            };
            self.followed = std::mem::replace(&mut self.following, next);
        }
        self.survey.add(&update.binned);
        let offer = update.spectrum_at_ns.map(|time_ns| {
            self.hot_channels.clone_from(&update.hot_channels);
            self.take_spectrum(time_ns);
            self.offered_hz = self.lines_to_follow();
            let tracker = || Tracker::new(&self.offered_hz, self.setup.row_per(), Isa::best());
            (!self.offered_hz.is_empty()).then(tracker)
        });
        if let Some(Control::RunStart(_)) = update.control {
            self.start_run();
        }
        offer
    }

    /// Empties the sliding window and the FFT search.
    fn start_run(&mut self) {
        self.earlier = if self.is_per_run { Measurements::default() } else { self.total() };
        if self.is_per_run {
            self.found = FoundLines::default();
            self.best_limit = None;
        }
        self.found.end_all();
        self.hot_channels.clear();
        self.step = Measurements::default();
        self.steps.clear();
        self.survey.clear();
        self.spectrum = PowerSpectrum::default();
        self.waterfall = Waterfall::default();
        self.following = FollowedLines::default();
        self.followed = FollowedLines::default();
    }

    /// Computes the power spectrum of the FFT search, and logs any new spectral lines in it.
    fn take_spectrum(&mut self, time_ns: i64) {
        let tracked_hz = &self.setup.lines_hz;
        if !self.setup.is_searching {
            let spectrum = self.survey.has_gaps().then(|| self.survey.spectrum(&[], tracked_hz));
            return self.step.add_spectrum(&spectrum.unwrap_or_default().sidebands);
        }
        let known_hz = Vec::from_iter(self.found.present().map(|line| line.latest_hz));
        self.spectrum = self.survey.spectrum(&known_hz, tracked_hz);
        self.step.add_spectrum(&self.spectrum.sidebands);
        let limits = self.best_limit.into_iter().chain(self.spectrum.limit);
        self.best_limit = limits.min_by(|a, b| a.depth.total_cmp(&b.depth));
        self.waterfall.push(time_ns, &self.spectrum);
        for Detection { hz, depth, .. } in self.found.update(&self.spectrum, time_ns) {
            if !self.is_tracked(hz) {
                self.context
                    .log(Level::Info, format!("found a line at {hz:.1} Hz, {:.2}% deep", 100.0 * depth));
            }
        }
    }

    /// Whether the survey cannot tell two frequencies apart.
    pub fn is_same_line(&self, a_hz: f64, b_hz: f64) -> bool {
        let finest_hz = 1e9 / self.setup.survey_span_ns() as f64;
        (a_hz - b_hz).abs() < PEAK_STEPS as f64 * self.spectrum.resolution_hz.max(finest_hz)
    }

    /// Whether a line is one of the configured ones.
    pub fn is_tracked(&self, hz: f64) -> bool {
        self.setup.lines_hz.iter().any(|&tracked_hz| self.is_same_line(hz, tracked_hz))
    }

    /// The frequencies of the strongest lines that the survey shows and that are not configured.
    fn lines_to_follow(&self) -> Vec<f64> {
        let mut lines = Vec::from_iter(self.found.present().filter(|line| !self.is_tracked(line.hz)));
        lines.sort_by(|a, b| b.strongest.power.total_cmp(&a.strongest.power));
        lines.iter().take(MAX_FOLLOWED_LINES).map(|line| line.latest_hz).collect()
    }
}

/// The verdict of a search that had this limit, or nothing to search.
pub fn verdict_of_search(has_lines: bool, limit: Option<Limit>) -> Verdict {
    Verdict::new(has_lines, limit.map_or(f64::INFINITY, |limit| limit.depth))
}
