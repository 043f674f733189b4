//! The binned rate under a Hann window, from which the steady rate and fitted lines are subtracted.
//!
//! Missing data multiplies the rate by a pattern of gaps, which spreads the steady rate and each line over
//! other frequencies. Subtracting them from the bins that have data removes all of that. The bins are in
//! classes, by which links they have, and each class gets its own fit.

use std::f64::consts::{PI, TAU};

use realfft::RealToComplex;
use realfft::num_complex::Complex64;

use super::recent_bins::{Bin, RecentBins};
use crate::spectrum::fourier_sums::{CLASSES, Completeness};

const MIN_BINS: usize = 256;
/// The standard deviation of time under a Hann window, as a fraction of the window's length.
const HANN_DEVIATION: f64 = 0.180_756;
/// The most sets of hot channels that are told apart in one span.
const HOT_SETS: usize = 8;
/// Added to a fit's normal equations, in proportion to the class's weight, in case they are singular.
const RIDGE: f64 = 1e-5;

/// The channels whose hits are searched together.
#[derive(Clone, Copy)]
pub enum Channels {
    All,
    Ordinary,
    Hot,
}

/// The weights of the bins, and what follows from them.
pub struct Window<'a> {
    hann: &'a [f64],
    /// Each bin's weight, times the fraction of it that has data.
    exposures: Vec<f64>,
    /// The length of the transform.
    size: usize,
    hits: f64,
    weighted_hits: f64,
    /// The variance that the Fourier sum of all the hits would have if their times were random.
    pub variance: f64,
    pub has_hot_channels: bool,
    /// The frequency resolution, in elements of the spectrum.
    pub resolution: f64,
    /// The weighted fraction of the time that has data.
    pub coverage: f64,
    /// A bound on the amplitude of a line's sidebands, as a fraction of the line's own.
    pub sideband_bound: f64,
}

impl<'a> Window<'a> {
    /// Returns `None` with too few bins or no hits. `hann` keeps the Hann window from call to call.
    pub fn new(bins: &RecentBins, hann: &'a mut Vec<f64>) -> Option<Self> {
        let length = Some(bins.numbers().count()).filter(|&length| length >= MIN_BINS)?;
        if hann.len() != length {
            *hann = (0..length).map(|index| 0.5 - 0.5 * (TAU * index as f64 / length as f64).cos()).collect();
        }
        let per_ns = 1.0 / f64::from(bins.bin_ns());
        let mut exposures = Vec::with_capacity(length);
        let mut by_class = [0.0; CLASSES];
        let [mut hits, mut weighted_hits, mut variance, mut times, mut squared_times] = [0.0; 5];
        let mut has_hot_channels = false;
        for (index, (bin, weight)) in bins.iter().zip(hann.iter()).enumerate() {
            let exposure = weight * f64::from(bin.covered_ns) * per_ns;
            let count = f64::from(bin.counts.all);
            exposures.push(exposure);
            by_class[bin.completeness.class()] += exposure;
            hits += count;
            weighted_hits += weight * count;
            variance += weight * weight * count;
            times += exposure * index as f64;
            squared_times += exposure * (index as f64).powi(2);
            has_hot_channels |= bin.counts.hot > 0;
        }
        let exposure: f64 = by_class.iter().sum();
        let deviation = (squared_times / exposure - (times / exposure).powi(2)).max(0.0).sqrt();
        let data_bins = (deviation / HANN_DEVIATION).clamp(MIN_BINS as f64, length as f64);
        let full_exposure = length as f64 / 2.0;
        // A line may be in only those links that partial frames lack.
        let main_exposure = Some(by_class[Completeness::Whole.class()])
            .filter(|&whole| whole > 0.0)
            .unwrap_or_else(|| by_class.into_iter().fold(0.0, f64::max));
        (variance > 0.0).then(|| Self {
            hann,
            exposures,
            size: bins.capacity(),
            hits,
            weighted_hits,
            variance,
            has_hot_channels,
            resolution: bins.capacity() as f64 / data_bins,
            coverage: exposure / full_exposure,
            sideband_bound: (full_exposure / main_exposure - 1.0).max(0.0),
        })
    }

    /// The number of elements of the spectrum in `steps` units of the resolution.
    pub fn elements(&self, steps: usize) -> usize {
        (steps as f64 * self.resolution).round() as usize
    }

    /// The modulation depth of a line at the index `position`, if its Fourier sum has this squared magnitude.
    pub fn depth(&self, squared_sum: f64, position: f64) -> f64 {
        // Binning averages over part of a cycle, which multiplies the modulation depth by sin(x)/x.
        let half_phase = PI * position / self.size as f64;
        let binning = if half_phase > 0.0 { half_phase.sin() / half_phase } else { 1.0 };
        2.0 * squared_sum.sqrt() / self.weighted_hits / binning
    }

    /// The power that direct Fourier sums give to a line of this depth.
    pub fn power(&self, depth: f64) -> f64 {
        self.hits * depth * depth / 4.0
    }
}

/// The sums over one class of bins from which a sinusoid is fitted. z is the sinusoid's phasor at a bin.
#[derive(Clone, Copy, Default)]
struct FitSums {
    /// Σ exposure
    exposure: f64,
    /// Σ exposure × z
    first: Complex64,
    /// Σ exposure × z²
    second: Complex64,
    /// Σ excess × z
    excess: Complex64,
}

impl FitSums {
    /// Returns the a and c for which a.re × z.re + a.im × z.im + c is the least-squares fit.
    fn solve(&self) -> (Complex64, f64) {
        let Self { exposure, first, second, excess } = *self;
        if exposure == 0.0 {
            return Default::default();
        }
        let mean = first / exposure;
        let cosines = (exposure + second.re) / 2.0 - first.re * mean.re + RIDGE * exposure;
        let sines = (exposure - second.re) / 2.0 - first.im * mean.im + RIDGE * exposure;
        let products = second.im / 2.0 - first.re * mean.im;
        let amplitude = Complex64::new(
            excess.re * sines - excess.im * products,
            excess.im * cosines - excess.re * products,
        ) / (cosines * sines - products * products);
        (amplitude, -(amplitude.conj() * mean).re)
    }
}

pub struct WindowedRate {
    /// Each bin's weight, times the hits that it has beyond the steady rate and the subtracted lines.
    excess: Vec<f64>,
    classes: Vec<u8>,
    /// The variance that the Fourier sum of these hits would have if their times were random.
    pub variance: f64,
}

impl WindowedRate {
    /// Returns `None` if the channels have no hits.
    pub fn new(bins: &RecentBins, window: &Window, channels: Channels) -> Option<Self> {
        let count_and_class = |bin: &Bin| {
            // The rates of the hot and of the ordinary channels jump when the set of hot channels changes.
            let hot_set = usize::from(bin.hot_set) % HOT_SETS;
            let (count, hot_set) = match channels {
                Channels::All => (bin.counts.all, 0),
                Channels::Ordinary => (bin.counts.all - bin.counts.hot, hot_set),
                Channels::Hot => (bin.counts.hot, hot_set),
            };
            (f64::from(count), hot_set * CLASSES + bin.completeness.class())
        };
        let mut excess = Vec::with_capacity(window.hann.len());
        let mut classes = Vec::with_capacity(window.hann.len());
        let mut totals = [(0.0, 0.0); HOT_SETS * CLASSES];
        let mut variance = 0.0;
        for ((bin, weight), exposure) in bins.iter().zip(window.hann).zip(&window.exposures) {
            let (count, class) = count_and_class(bin);
            excess.push(weight * count);
            classes.push(class as u8);
            totals[class].0 += weight * count;
            totals[class].1 += exposure;
            variance += weight * weight * count;
        }
        let rates = totals.map(|(hits, exposure)| if exposure > 0.0 { hits / exposure } else { 0.0 });
        for ((excess, &class), exposure) in excess.iter_mut().zip(&classes).zip(&window.exposures) {
            *excess -= rates[usize::from(class)] * exposure;
        }
        (variance > 0.0).then_some(Self { excess, classes, variance })
    }

    /// The Fourier sum at each frequency.
    pub fn transform(&self, fft: &dyn RealToComplex<f64>) -> Vec<Complex64> {
        let mut input = fft.make_input_vec();
        let mut output = fft.make_output_vec();
        input[..self.excess.len()].copy_from_slice(&self.excess);
        fft.process(&mut input, &mut output).expect("the FFT made both buffers");
        output
    }

    /// Fits a sinusoid whose frequency is at the index `position`, and subtracts it, unless its power is
    /// below `least_power`. Returns whether it was subtracted.
    pub fn subtract_line(&mut self, window: &Window, position: f64, least_power: f64) -> bool {
        let step = Complex64::cis(TAU * position / window.size as f64);
        let phasors = std::iter::successors(Some(Complex64::ONE), |phasor| Some(phasor * step));
        let bins = self.classes.iter().map(|&class| usize::from(class)).zip(&window.exposures).zip(phasors);
        let mut sums = [FitSums::default(); HOT_SETS * CLASSES];
        for (((class, exposure), phasor), excess) in bins.clone().zip(&self.excess) {
            let sums = &mut sums[class];
            sums.exposure += exposure;
            sums.first += phasor * exposure;
            sums.second += phasor * phasor * exposure;
            sums.excess += phasor * excess;
        }
        if sums.iter().map(|sums| sums.excess).sum::<Complex64>().norm_sqr() < least_power * self.variance {
            return false;
        }
        let fits = sums.map(|sums| sums.solve());
        for (((class, exposure), phasor), excess) in bins.zip(&mut self.excess) {
            let (amplitude, constant) = fits[class];
            *excess -= exposure * ((amplitude.conj() * phasor).re + constant);
        }
        true
    }
}
