//! The state of a `spectrum` engine. It tracks known spectral lines over a sliding window, and runs the
//! *survey*: an FFT search for new lines.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use readout_api::Context;
use readout_console::log::Level;
use readout_kernels::Isa;
use readout_kernels::spectrum::fft_peak_search::{Detection, PowerSpectrum, Survey};
use readout_kernels::spectrum::fourier_sums::{Completeness, Sums, Tracker};
use readout_wire::Words;

use super::Groups;
use super::waterfall::Waterfall;

const SURVEY_BINS: usize = 1 << 17;
/// The search for spectral lines transforms the newest time bins. It takes this many FFTs in the time that
/// those bins cover.
const SPECTRA_PER_SPAN: i64 = 4;
/// The number of equal time steps into which the sliding window is divided.
const WINDOW_STEPS: usize = 8;
/// Of the spectral lines that the FFT search finds, at most this many are tracked channel by channel.
const MAX_FOLLOWED_LINES: usize = 16;
/// Of the spectral lines that the FFT search finds, at most this many are kept for the run's table.
const MAX_FOUND_LINES: usize = 64;
/// The most modules that are measured separately. The hits of any further modules are pooled, and count only
/// in the group `all`.
const MAX_MODULES: usize = 256;

/// A module's ROC id and slot. `None` if the input is events rather than hits, and for the modules beyond
/// [`MAX_MODULES`].
pub type Module = Option<(u16, u8)>;

/// Spectral lines that the FFT search has found, with their tracked sums. They are tracked only for the time
/// that one FFT spans, because their frequencies are not precise enough for longer.
pub struct FollowedLines {
    pub lines_hz: Vec<f64>,
    pub sums: Sums,
}

/// The FFT search for new spectral lines (the survey), and the tracking of the lines that it has found.
struct SurveyState {
    survey: Survey,
    /// When the FFT search must compute its next spectrum. `None` if no frame has arrived since the last
    /// spectrum.
    due_ns: Option<i64>,
    following: Option<(Tracker, FollowedLines)>,
}

/// Tracks the configured spectral lines in the rate of hits or events, and searches that rate for other
/// lines.
pub struct LineAnalysis {
    context: Context,
    pub groups: Groups,
    /// The index by which the trackers of spectral lines identify each module.
    pub modules: BTreeMap<Module, usize>,
    /// The time up to which the input has been either analysed or marked as lost.
    reached_ns: Option<i64>,

    pub lines_hz: Vec<f64>,
    tracker: Tracker,
    step_ns: u64,
    /// The tracked spectral lines' sums over the current step of the sliding window.
    step: Sums,
    /// The tracked spectral lines' sums over each finished step of the sliding window, newest first.
    steps: VecDeque<Sums>,
    /// The tracked spectral lines' sums over all the data before the sliding window's current step.
    earlier: Sums,

    survey_state: Option<SurveyState>,
    /// The latest power spectrum from the FFT search for new lines.
    pub spectrum: PowerSpectrum,
    pub waterfall: Waterfall,
    /// The most recent set of spectral lines that were found by the FFT search and then tracked to
    /// completion.
    pub followed: Option<FollowedLines>,
    /// The strongest detection of each spectral line that the FFT search has found, with the frequency
    /// resolution of that detection in Hz.
    pub found: Vec<(Detection, f64)>,
}

impl LineAnalysis {
    pub(super) fn new(
        lines_hz: &[f64],
        groups: Groups,
        window_s: u32,
        bin_ns: Option<u32>,
        context: &Context,
    ) -> Self {
        Self {
            context: context.clone(),
            groups,
            modules: BTreeMap::new(),
            reached_ns: None,
            lines_hz: lines_hz.to_vec(),
            tracker: Tracker::new(lines_hz, Isa::best()),
            step_ns: u64::from(window_s) * 1_000_000_000 / WINDOW_STEPS as u64,
            step: Sums::default(),
            steps: VecDeque::new(),
            earlier: Sums::default(),
            survey_state: bin_ns.map(|bin_ns| SurveyState {
                survey: Survey::new(bin_ns, SURVEY_BINS),
                due_ns: None,
                following: None,
            }),
            spectrum: PowerSpectrum::default(),
            waterfall: Waterfall::default(),
            followed: None,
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

    /// Empties the sliding window and the FFT search. With `resets_totals`, also discards the totals and the
    /// spectral lines found so far.
    pub fn start_run(&mut self, resets_totals: bool) {
        self.earlier = if resets_totals { Sums::default() } else { self.total() };
        if resets_totals {
            self.found.clear();
        }
        self.step = Sums::default();
        self.reached_ns = None;
        self.followed = None;
        self.spectrum = PowerSpectrum::default();
        self.waterfall = Waterfall::default();
        self.steps.clear();
        if let Some(SurveyState { survey, due_ns, following }) = &mut self.survey_state {
            survey.clear();
            *due_ns = None;
            *following = None;
        }
    }

    pub fn end_run(&mut self) {
        self.update_survey();
    }

    fn trackers(&mut self) -> impl Iterator<Item = (&mut Tracker, &mut Sums)> {
        let following = self.survey_state.as_mut().and_then(|survey_state| survey_state.following.as_mut());
        [(&mut self.tracker, &mut self.step)]
            .into_iter()
            .chain(following.map(|(tracker, followed)| (tracker, &mut followed.sums)))
    }

    /// Marks the time from the end of the last frame to the end of `time_ns` as lost.
    pub fn mark_rest_lost(&mut self, time_ns: &Range<i64>) {
        let lost = self.reached_ns.unwrap_or(time_ns.start)..time_ns.end;
        if !lost.is_empty() {
            self.trackers()
                .for_each(|(tracker, sums)| tracker.end_interval(lost.clone(), Completeness::Lost, sums));
            self.reached_ns = Some(lost.end);
        }
    }

    /// Adds the hit words of one frame. `is_whole` says whether the frame has all its data.
    pub fn add_frame<'a>(
        &mut self,
        time_ns: Range<i64>,
        is_whole: bool,
        banks: impl Iterator<Item = (Module, Words<'a>)> + Clone,
    ) {
        self.mark_rest_lost(&(time_ns.start..time_ns.start));
        for (module, words) in banks.clone() {
            let count = self.modules.len();
            let module = module.filter(|_| count < MAX_MODULES || self.modules.contains_key(&module));
            let index = *self.modules.entry(module).or_insert(count);
            self.trackers().for_each(|(tracker, _)| tracker.add(index, words));
        }
        let completeness = if is_whole { Completeness::Whole } else { Completeness::Partial };
        self.trackers().for_each(|(tracker, sums)| tracker.end_interval(time_ns.clone(), completeness, sums));
        self.reached_ns = Some(time_ns.end);
        if self.step.span_ns() >= self.step_ns {
            self.earlier.add(&self.step);
            self.steps.push_front(std::mem::take(&mut self.step));
            self.steps.truncate(WINDOW_STEPS);
        }
        if let Some(SurveyState { survey, due_ns, .. }) = &mut self.survey_state {
            survey.add(time_ns.clone(), is_whole, banks.map(|(_, words)| words));
            if time_ns.end >= *due_ns.get_or_insert(time_ns.start + survey.span_ns() / SPECTRA_PER_SPAN) {
                self.update_survey();
            }
        }
    }

    /// Computes the power spectrum of the FFT search, if frames have arrived since the last spectrum. Starts
    /// to track any new spectral lines in it, and logs them.
    fn update_survey(&mut self) {
        let Some(SurveyState { survey, due_ns, following }) = &mut self.survey_state else { return };
        let Some(spectrum) = due_ns.take().and_then(|_| survey.spectrum()) else { return };
        let is_near = |a: f64, b: f64, resolution_hz: f64| (a - b).abs() < 2.0 * resolution_hz;
        let is_unknown =
            |hz: &f64| self.lines_hz.iter().all(|&known| !is_near(*hz, known, spectrum.resolution_hz));
        if following.as_ref().is_none_or(|(_, followed)| followed.sums.span_ns() >= survey.span_ns() as u64) {
            let mut lines_hz: Vec<_> = spectrum
                .detections
                .iter()
                .map(|detection| detection.hz)
                .filter(is_unknown)
                .take(MAX_FOLLOWED_LINES)
                .collect();
            lines_hz.sort_by(f64::total_cmp);
            let next = (!lines_hz.is_empty()).then(|| {
                (Tracker::new(&lines_hz, Isa::best()), FollowedLines { lines_hz, sums: Sums::default() })
            });
            self.followed = std::mem::replace(following, next).map(|(_, followed)| followed);
        }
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
        self.waterfall.push(self.reached_ns.unwrap_or(0), &spectrum);
        self.spectrum = spectrum;
    }
}
