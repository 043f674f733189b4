//! The cold part of a `spectrum` engine. It adds up the hot thread's sums, over a sliding window and over the
//! run, and runs the *survey*: an FFT search for new spectral lines.

use std::collections::VecDeque;

use readout_api::Context;
use readout_console::log::Level;
use readout_kernels::Isa;
use readout_kernels::spectrum::fft_peak_search::{Detection, PowerSpectrum, Survey};
use readout_kernels::spectrum::fourier_sums::Sums;
use readout_kernels::spectrum::line_tracker::Tracker;
use readout_runtime::Control;

use super::update::{MAX_FOLLOWED_LINES, Module, Offer, SURVEY_BINS, Setup, Update, WINDOW_STEPS};
use super::waterfall::Waterfall;

/// Of the spectral lines that the FFT search finds, at most this many are kept for the run's table.
const MAX_FOUND_LINES: usize = 64;

/// Spectral lines that the FFT search has found, with their tracked sums.
#[derive(Default)]
pub struct FollowedLines {
    pub lines_hz: Vec<f64>,
    pub sums: Sums,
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
    step: Sums,
    /// The tracked spectral lines' sums over each finished step of the sliding window, newest first.
    steps: VecDeque<Sums>,
    /// The tracked spectral lines' sums over all the data before the sliding window's current step.
    earlier: Sums,

    survey: Option<Survey>,
    /// The latest power spectrum from the FFT search for new lines.
    pub spectrum: PowerSpectrum,
    pub waterfall: Waterfall,
    /// The frequencies of the latest [`Offer`].
    offered_hz: Vec<f64>,
    /// The spectral lines that the hot thread is following.
    following: FollowedLines,
    /// The most recent set of spectral lines that were followed to completion.
    pub followed: FollowedLines,
    /// The strongest detection of each spectral line that the FFT search has found, with the frequency
    /// resolution of that detection in Hz.
    pub found: Vec<(Detection, f64)>,
}

impl LineAnalysis {
    pub fn new(setup: &Setup, is_per_run: bool, context: &Context) -> Self {
        Self {
            context: context.clone(),
            setup: setup.clone(),
            is_per_run,
            modules: Vec::new(),
            step: Sums::default(),
            steps: VecDeque::new(),
            earlier: Sums::default(),
            survey: setup.bin_ns.map(|bin_ns| Survey::new(bin_ns, SURVEY_BINS)),
            spectrum: PowerSpectrum::default(),
            waterfall: Waterfall::default(),
            offered_hz: Vec::new(),
            following: FollowedLines::default(),
            followed: FollowedLines::default(),
            found: Vec::new(),
        }
    }

    /// Returns the sums of the tracked spectral lines over the sliding window.
    pub fn recent(&self) -> Sums {
        let mut sums = self.step.clone();
        self.steps.iter().for_each(|step| sums.add(step));
        sums
    }

    /// Returns the sums of the tracked spectral lines over all the data.
    pub fn total(&self) -> Sums {
        let mut sums = self.step.clone();
        sums.add(&self.earlier);
        sums
    }

    /// Takes in an update from the hot thread. Returns an offer if the update asks for a spectrum.
    pub fn apply(&mut self, update: &Update) -> Option<Offer> {
        self.modules.extend(&update.new_modules);
        self.step.add(&update.tracked);
        if update.ends_step {
            self.earlier.add(&self.step);
            self.steps.push_front(std::mem::take(&mut self.step));
            self.steps.truncate(WINDOW_STEPS);
        }
        self.following.sums.add(&update.followed);
        if update.takes_offer {
            let next =
                FollowedLines { lines_hz: std::mem::take(&mut self.offered_hz), sums: Sums::default() };
            self.followed = std::mem::replace(&mut self.following, next);
        }
        if let Some((survey, binned)) = self.survey.as_mut().zip(update.binned.as_ref()) {
            survey.add(binned);
        }
        let offer = update.spectrum_at_ns.map(|time_ns| {
            self.offered_hz = self.take_spectrum(time_ns);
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
        self.earlier = if self.is_per_run { Sums::default() } else { self.total() };
        if self.is_per_run {
            self.found.clear();
        }
        self.step = Sums::default();
        self.steps.clear();
        self.survey.iter_mut().for_each(Survey::clear);
        self.spectrum = PowerSpectrum::default();
        self.waterfall = Waterfall::default();
        self.following = FollowedLines::default();
        self.followed = FollowedLines::default();
    }

    /// Computes the power spectrum of the FFT search, and logs any new spectral lines in it. Returns the
    /// frequencies of its strongest lines that are not among the configured ones, in rising order.
    fn take_spectrum(&mut self, time_ns: i64) -> Vec<f64> {
        let Some(spectrum) = self.survey.as_mut().and_then(Survey::spectrum) else { return Vec::new() };
        let is_near = |a: f64, b: f64, resolution_hz: f64| (a - b).abs() < 2.0 * resolution_hz;
        let is_unknown =
            |hz: &f64| self.setup.lines_hz.iter().all(|&known| !is_near(*hz, known, spectrum.resolution_hz));
        let detected_hz = spectrum.detections.iter().map(|detection| detection.hz);
        let mut unknown_hz = Vec::from_iter(detected_hz.filter(is_unknown).take(MAX_FOLLOWED_LINES));
        unknown_hz.sort_by(f64::total_cmp);
        for detection @ &Detection { hz, depth, .. } in &spectrum.detections {
            let room = MAX_FOUND_LINES - self.found.len();
            match self.found.iter_mut().find(|(known, known_resolution_hz)| {
                is_near(hz, known.hz, spectrum.resolution_hz.max(*known_resolution_hz))
            }) {
                Some(known) if known.0.power < detection.power => {
                    *known = (*detection, spectrum.resolution_hz)
                }
                None if room > 0 => {
                    self.found.push((*detection, spectrum.resolution_hz));
                    if is_unknown(&hz) {
                        self.context.log(
                            Level::Info,
                            format!("found a line at {hz:.1} Hz, {:.2}% deep", 100.0 * depth),
                        );
                    }
                }
                _ => {}
            }
        }
        self.waterfall.push(time_ns, &spectrum);
        self.spectrum = spectrum;
        unknown_hz
    }
}
