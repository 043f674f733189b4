//! Searches one spectrum for lines, and tells them from the sidebands that missing data gives them.
//!
//! The search goes in rounds. Each takes the peaks that are too strong to be sidebands of the strongest,
//! subtracts them from the rate, and transforms what is left. With no data missing, one round takes them all.

use std::f64::consts::LN_2;

use realfft::RealToComplex;
use realfft::num_complex::Complex64;

use super::peaks::{MIN_CYCLES, Peak, around, floors, interpolate, is_highest, median, nearby_median};
use super::windowed_rate::{Window, WindowedRate};
use super::{PEAK_STEPS, SEPARATION_STEPS, Trace};
use crate::spectrum::significance::limit_over_floor;

/// A known line is seen again if it has this many times the power of the floor.
const KNOWN_LIMIT_OVER_FLOOR: f64 = 6.0;
/// These bound the time that a search takes. Weaker lines than they allow for are not reported.
const MAX_ROUNDS: usize = 16;
const MAX_FITS: usize = 96;
const MAX_PEAKS: usize = 256;
/// The sidebands of several lines may add up, so their bound is multiplied by this.
const BOUND_MARGIN: f64 = 1.5;
/// However much is missing, a round takes the peaks that have this fraction of the strongest one's power.
const MAX_ROUND_FRACTION: f64 = 0.5;
/// Sidebands that are below this multiple of the floor need not be subtracted.
const HARMLESS_OVER_FLOOR: f64 = 0.5;
/// The median of a few powers is imprecise, so it replaces the floor only if it is this many times as high.
const BROAD_RISE: f64 = 2.0;

/// The peaks that one round subtracted.
struct Round {
    positions: Vec<f64>,
    /// Their Fourier sums, sidebands included.
    sums: Vec<Complex64>,
}

pub struct Search {
    /// The spectrum. Its powers are squared Fourier sums, divided by `variance`.
    pub trace: Trace,
    pub variance: f64,
    pub typical_floor: f64,
    pub lines: Vec<Peak>,
    /// The positions of all the peaks that were taken, including those of broad rises and slow changes.
    pub taken: Vec<f64>,
    /// Whether every peak was taken.
    pub is_complete: bool,
    pub strongest_power: f64,
    rounds: Vec<Round>,
    /// A bound on the power of the sidebands that were too weak to subtract.
    unsubtracted_power: f64,
}

impl Search {
    /// `probability` is that of a false alarm at one frequency, and `known` has the positions of known lines.
    pub fn new(
        mut rate: WindowedRate,
        window: &Window,
        fft: &dyn RealToComplex<f64>,
        probability: f64,
        known: &[f64],
    ) -> Self {
        let original = rate.transform(fft);
        let mut search = Self {
            trace: Trace::default(),
            variance: rate.variance,
            typical_floor: 1.0,
            lines: Vec::new(),
            taken: Vec::new(),
            is_complete: false,
            strongest_power: 0.0,
            rounds: Vec::new(),
            unsubtracted_power: 0.0,
        };
        search.set_spectrum(&original, window, probability);
        let sideband_fraction = (BOUND_MARGIN * window.sideband_bound).powi(2);
        let mut fits = 0;
        let mut last_rest = None;
        for _ in 0..MAX_ROUNDS {
            let mut peaks = search.peaks(window, known);
            let top = peaks.first().map_or(0.0, |peak| peak.height);
            search.strongest_power = search.strongest_power.max(top);
            if top * sideband_fraction < HARMLESS_OVER_FLOOR * search.typical_floor {
                search.is_complete = peaks.len() <= MAX_PEAKS;
                search.unsubtracted_power = top * sideband_fraction;
                peaks.truncate(MAX_PEAKS);
                search.take(peaks, window);
                break;
            }
            peaks.retain(|peak| peak.height >= top * sideband_fraction.min(MAX_ROUND_FRACTION));
            peaks.truncate(MAX_FITS - fits);
            fits += peaks.len();
            // A sideband loses its power when its line is subtracted.
            peaks.retain(|peak| rate.subtract_line(window, peak.position, peak.height / 2.0));
            if peaks.is_empty() {
                break;
            }
            let rest = rate.transform(fft);
            search.set_spectrum(&rest, window, probability);
            let before = last_rest.as_ref().unwrap_or(&original);
            search.rounds.push(Round {
                positions: peaks.iter().map(|peak| peak.position).collect(),
                sums: before.iter().zip(&rest).map(|(before, rest)| before - rest).collect(),
            });
            last_rest = Some(rest);
            search.take(peaks, window);
        }
        for &position in &search.taken {
            for index in around(position.round() as usize, window.elements(PEAK_STEPS), original.len()) {
                search.trace.powers[index] = (original[index].norm_sqr() / search.variance) as f32;
            }
        }
        search
    }

    fn set_spectrum(&mut self, sums: &[Complex64], window: &Window, probability: f64) {
        let powers = Vec::from_iter(sums.iter().map(|sum| (sum.norm_sqr() / self.variance) as f32));
        let (floors, samples) = floors(&powers, window);
        self.typical_floor = median(&Vec::from_iter(floors.iter().copied().step_by(64)));
        self.trace =
            Trace { powers, floors, limit_over_floor: limit_over_floor(probability, samples) as f32 };
    }

    /// The peaks that pass their limits, strongest first.
    fn peaks(&self, window: &Window, known: &[f64]) -> Vec<Peak> {
        let Trace { powers, floors, limit_over_floor } = &self.trace;
        let peak = |index: usize| {
            let over_floor = powers[index] / floors[index];
            let is_above_limit = over_floor > *limit_over_floor;
            let is_known = f64::from(over_floor) > KNOWN_LIMIT_OVER_FLOOR
                && known.iter().any(|known| (known - index as f64).abs() <= window.resolution);
            ((is_above_limit || is_known) && is_highest(powers, index, window)).then(|| {
                let (position, height) = interpolate(powers, index);
                let floor = floors[index].into();
                Peak { position, height, floor, limit_over_floor: (*limit_over_floor).into(), is_above_limit }
            })
        };
        let mut peaks = Vec::from_iter((1..powers.len() - 1).filter_map(peak));
        peaks.sort_by(|a, b| b.height.total_cmp(&a.height));
        peaks
    }

    /// Takes peaks, and counts as lines those that are neither what is left of an earlier one, nor a slow
    /// change of the rate, nor part of a broad rise.
    fn take(&mut self, peaks: Vec<Peak>, window: &Window) {
        for mut peak in peaks {
            let index = peak.position.round() as usize;
            let nearby_floor = nearby_median(&self.trace.powers, index, window) / LN_2;
            if nearby_floor > BROAD_RISE * peak.floor {
                peak.floor = nearby_floor;
                peak.is_above_limit &= peak.height > peak.limit_over_floor * peak.floor;
                if !peak.is_above_limit {
                    self.taken.push(peak.position);
                    continue;
                }
            }
            // Gaps spread a slow change of the rate to higher frequencies.
            if index as f64 * window.coverage.min(1.0) + 0.5 >= window.elements(MIN_CYCLES) as f64
                && !self.has_taken(peak.position, SEPARATION_STEPS, window)
            {
                self.lines.push(peak);
            }
            self.taken.push(peak.position);
        }
    }

    pub fn has_taken(&self, position: f64, steps: usize, window: &Window) -> bool {
        self.taken.iter().any(|taken| (taken - position).abs() < steps as f64 * window.resolution)
    }

    /// The power that missing data moves to `position` from the peaks, but for those of a round that has a
    /// peak there. It is 0 beyond the spectrum's end.
    pub fn sideband_power(&self, position: f64, window: &Window) -> f64 {
        if position >= self.trace.powers.len() as f64 {
            return 0.0;
        }
        let is_far = |other: &f64| (other - position).abs() >= PEAK_STEPS as f64 * window.resolution;
        let others = self.rounds.iter().filter(|round| round.positions.iter().all(is_far));
        let sum_at = |index| others.clone().filter_map(|round| round.sums.get(index)).sum::<Complex64>();
        let nearest = [0, 1].map(|step| sum_at(position as usize + step).norm_sqr() / self.variance);
        let subtracted = nearest[0].max(nearest[1]);
        (subtracted.sqrt() + self.unsubtracted_power.sqrt()).powi(2)
    }
}
