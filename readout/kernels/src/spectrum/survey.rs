//! The survey: a sliding FFT of the binned hit rate, which finds spectral lines at unknown frequencies.

mod averaged_search;
mod peaks;
mod recent_bins;
mod search;
#[cfg(test)]
mod tests;
mod windowed_rate;

use realfft::RealFftPlanner;

use self::averaged_search::AveragedSearch;
use self::peaks::Peak;
use self::recent_bins::RecentBins;
use self::search::Search;
use self::windowed_rate::{Channels, Window, WindowedRate};
use super::binned_frames::BinnedFrames;

/// Two lines are told apart only if they are this far apart, in units of the frequency resolution.
pub const SEPARATION_STEPS: usize = 8;
/// Half the width of a line's peak, in units of the frequency resolution.
pub const PEAK_STEPS: usize = 2;
/// A sideband is taken to be this many times as deep as the spectrum shows, since it may lie between two of
/// the spectrum's frequencies, and the tracker weights time differently.
const SIDEBAND_MARGIN: f64 = 1.5;

/// The hit counts in the most recent bins of time, from which a spectrum can be computed.
pub struct Survey {
    bins: RecentBins,
    false_alarm_probability: f64,
    /// The Hann window of the latest spectrum. Once the bins fill the span, every spectrum has the same.
    hann: Vec<f64>,
    planner: RealFftPlanner<f64>,
    /// One for each kind of [`Channels`].
    averages: [AveragedSearch; 3],
    /// The number of the first bin that is in no averaged spectrum.
    averaged_until: u64,
}

/// A spectral line that stands out from the noise. Its powers and depths are relative to all the hits, even
/// if it was found with the hot channels left out.
#[derive(Clone, Copy, Debug)]
pub struct Detection {
    /// The spectral line's frequency, interpolated to a fraction of the frequency resolution.
    pub hz: f64,
    /// The line's [power](super::fourier_sums::Line::power), as direct Fourier sums would measure it over the
    /// same time.
    pub power: f64,
    /// An estimate of the line's [modulation depth](super::fourier_sums::Line::depth).
    pub depth: f64,
    /// The noise and the limit at the line's frequency.
    pub limit: Limit,
    /// Whether the line passed the limit for unknown lines, and not only the lower one for known lines.
    pub is_above_limit: bool,
}

/// The noise at some frequency, and how strong a line must be to be found there.
#[derive(Clone, Copy, Debug)]
pub struct Limit {
    /// The mean power of the noise.
    pub floor: f64,
    /// The power of a line that is at the limit.
    pub power: f64,
    /// The modulation depth of such a line.
    pub depth: f64,
}

/// The spectrum of some of the channels. Its powers are scaled to average 1 for hits at random times.
#[derive(Clone, Debug, Default)]
pub struct Trace {
    /// The power at each frequency, without the sidebands that missing data gives to lines.
    pub powers: Vec<f32>,
    /// The mean power of the noise at each frequency.
    pub floors: Vec<f32>,
    /// The limit for unknown lines, as a multiple of the floor.
    pub limit_over_floor: f32,
}

/// How much of the other lines missing data can move to some frequency.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sideband {
    /// The modulation depth that this gives to the rate of all hits.
    pub depth: f64,
    /// The same, but 0 where the survey has found a line in all the hits. The line may be in only some of the
    /// channels, so the others must still allow for `depth`.
    pub depth_unless_found: f64,
    /// The first depth, divided by the depth of the strongest line.
    pub share: f64,
}

/// The spectrum of one stretch of time.
#[derive(Clone, Debug, Default)]
pub struct PowerSpectrum {
    /// The spacing in frequency of the elements of a trace. The first is at 0 Hz.
    pub step_hz: f64,
    /// The frequency resolution, which is about the reciprocal of the length of time that has data.
    pub resolution_hz: f64,
    /// The spectrum of the channels that are not hot.
    pub ordinary: Trace,
    /// The spectrum of the hot channels, if there are any.
    pub hot: Option<Trace>,
    /// The spectral lines that were found, strongest first.
    pub detections: Vec<Detection>,
    /// The limit at a typical frequency. `None` if there was nothing to search.
    pub limit: Option<Limit>,
    /// The sideband at each of the tracked frequencies.
    pub sidebands: Vec<Sideband>,
}

impl Survey {
    /// Creates an empty sliding FFT over `bins` time bins, each `bin_ns` long. Both must be powers of two.
    /// `false_alarm_probability` is the chance that noise gives a line anywhere in one spectrum.
    pub fn new(bin_ns: u32, bins: usize, false_alarm_probability: f64) -> Self {
        Self {
            bins: RecentBins::new(bin_ns, bins),
            false_alarm_probability,
            hann: Vec::new(),
            planner: RealFftPlanner::new(),
            averages: Default::default(),
            averaged_until: 0,
        }
    }

    /// Discards all data, so that the next frame may start at any time.
    pub fn clear(&mut self) {
        self.bins.clear();
        self.averages = Default::default();
        self.averaged_until = 0;
    }

    /// Adds frames, which must be later than all earlier ones and have bins of the same length. Time that no
    /// frame covers counts as lost.
    pub fn add(&mut self, binned: &BinnedFrames) {
        self.bins.add(binned);
    }

    /// Whether any frame in the span is lost, or has other links than the rest.
    pub fn has_gaps(&self) -> bool {
        self.bins.has_gaps()
    }

    /// Computes the spectrum of the span, and searches it. The lines at `known_hz` need only pass a lower
    /// limit. The spectrum is empty with fewer than 256 bins or no hits.
    pub fn spectrum(&mut self, known_hz: &[f64], tracked_hz: &[f64]) -> PowerSpectrum {
        let Some(window) = Window::new(&self.bins, &mut self.hann) else { return PowerSpectrum::default() };
        let size = self.bins.capacity();
        let fft = self.planner.plan_fft_forward(size);
        let step_hz = 1e9 / (size as f64 * f64::from(self.bins.bin_ns()));
        let known = Vec::from_iter(known_hz.iter().map(|hz| hz / step_hz));
        let is_split = window.has_hot_channels;
        // The probability is shared among the frequencies, the kinds of channels, and the searches of this
        // spectrum and of the average.
        let trials = size / 2 * if is_split { 3 } else { 1 } * 2;
        let probability = self.false_alarm_probability / trials as f64;
        let numbers = self.bins.numbers();
        // Spectra that overlap by more than the tails of their windows are not independent.
        let is_averaged = numbers.end - numbers.start == size as u64
            && numbers.start + size as u64 / 16 >= self.averaged_until;
        if is_averaged {
            self.averaged_until = numbers.end;
        }

        let mut detections = Vec::new();
        let [all, ordinary, hot] = [Channels::All, Channels::Ordinary, Channels::Hot].map(|channels| {
            let average = &mut self.averages[channels as usize];
            let is_wanted = is_split || matches!(channels, Channels::All);
            let Some(rate) = is_wanted.then(|| WindowedRate::new(&self.bins, &window, channels)).flatten()
            else {
                *average = AveragedSearch::default();
                return None;
            };
            let search = Search::new(rate, &window, &*fft, probability, &known);
            let faint = is_averaged.then(|| average.add(&search, &window, probability)).flatten();
            let detection = |peak| detection(peak, &search, &window, step_hz);
            detections.extend(search.lines.iter().chain(&faint).map(detection));
            Some(search)
        });
        let Some(all) = all else { return PowerSpectrum::default() };
        let resolution_hz = step_hz * window.resolution;
        PowerSpectrum {
            step_hz,
            resolution_hz,
            detections: best_of_each_line(detections, resolution_hz),
            limit: Some(limit(all.typical_floor, all.trace.limit_over_floor.into(), 0.0, &all, &window)),
            sidebands: tracked_hz.iter().map(|hz| sideband(hz / step_hz, &all, &window)).collect(),
            ordinary: ordinary.unwrap_or(all).trace,
            hot: hot.map(|search| search.trace),
        }
    }
}

/// The limit that is `over_floor` times `floor`, at the index `position` of a search's spectrum.
fn limit(floor: f64, over_floor: f64, position: f64, search: &Search, window: &Window) -> Limit {
    let depth = window.depth(floor * over_floor * search.variance, position);
    Limit { floor: floor * search.variance / window.variance, power: window.power(depth), depth }
}

fn detection(peak: &Peak, search: &Search, window: &Window, step_hz: f64) -> Detection {
    let depth = window.depth(peak.height * search.variance, peak.position);
    Detection {
        hz: peak.position * step_hz,
        power: window.power(depth),
        depth,
        limit: limit(peak.floor, peak.limit_over_floor, peak.position, search, window),
        is_above_limit: peak.is_above_limit,
    }
}

fn sideband(position: f64, search: &Search, window: &Window) -> Sideband {
    let power = search.sideband_power(position, window);
    if power == 0.0 {
        return Sideband::default();
    }
    let depth = SIDEBAND_MARGIN * window.depth(power * search.variance, position);
    Sideband {
        depth,
        depth_unless_found: if search.has_taken(position, PEAK_STEPS, window) { 0.0 } else { depth },
        share: SIDEBAND_MARGIN * (power / search.strongest_power).sqrt(),
    }
}

/// Keeps one detection of each line that several searches have found: the one whose depth is greatest after
/// allowing for its noise. Returns them strongest first.
fn best_of_each_line(mut detections: Vec<Detection>, resolution_hz: f64) -> Vec<Detection> {
    let least_depth = |detection: &Detection| detection.depth - detection.limit.depth / 2.0;
    detections.sort_by(|a, b| {
        b.is_above_limit.cmp(&a.is_above_limit).then(least_depth(b).total_cmp(&least_depth(a)))
    });
    let mut best = Vec::<Detection>::new();
    for detection in detections {
        if best.iter().all(|other| (other.hz - detection.hz).abs() >= SEPARATION_STEPS as f64 * resolution_hz)
        {
            best.push(detection);
        }
    }
    best.sort_by(|a, b| b.power.total_cmp(&a.power));
    best
}
