//! The survey: a sliding FFT of the binned hit rate, which finds spectral lines at unknown frequencies.

use std::f64::consts::{LN_2, PI, TAU};
use std::ops::Range;
use std::sync::Arc;

use realfft::{RealFftPlanner, RealToComplex};

use super::binned_frames::{BinnedFrame, BinnedFrames};

/// A peak counts as a spectral line only if it has this many times the power of the noise around it. Noise
/// alone reaches that level once in 10^13 tries.
const THRESHOLD: f64 = 30.0;
/// The width of the band from which the noise level is estimated, in units of the frequency resolution.
const NOISE_STEPS: usize = 512;
/// A peak counts as a spectral line only if it is the highest point within this distance, in units of the
/// frequency resolution.
const SEPARATION_STEPS: usize = 8;

/// One bin of time. Index 0 of each array is for frames with every link's data, and index 1 for frames with
/// some data missing.
#[derive(Clone, Copy, Default)]
struct Bin {
    hits: [u32; 2],
    /// How much of the bin's time is covered by whole frames, and how much by partial frames.
    covered_ns: [u32; 2],
}

/// The hit counts in the most recent bins of time, from which a spectrum can be computed.
pub struct Survey {
    /// The base-2 logarithm of a bin's length in ns.
    shift: u32,
    /// A circular buffer. Each bin is stored at its number modulo the buffer's length.
    buffer: Vec<Bin>,
    /// The numbers of the bins that the buffer holds. A bin's number is its start time divided by its length.
    held: Range<u64>,
    /// The Hann window of the latest spectrum. Once the buffer is full, every spectrum has the same.
    window: Vec<f64>,
    fft: Arc<dyn RealToComplex<f64>>,
}

/// A spectral line that stands out from the noise in one spectrum.
#[derive(Clone, Copy, Debug)]
pub struct Detection {
    /// The spectral line's frequency, interpolated to a fraction of the frequency resolution.
    pub hz: f64,
    /// The line's [power](super::fourier_sums::Line::power), as direct Fourier sums would measure it over the
    /// same time.
    pub power: f64,
    /// An estimate of the line's [modulation depth](super::fourier_sums::Line::depth).
    pub depth: f64,
}

/// The spectrum of one stretch of time.
#[derive(Clone, Debug, Default)]
pub struct PowerSpectrum {
    /// The spacing in frequency of the elements of `powers`. The first is at 0 Hz.
    pub step_hz: f64,
    /// The frequency resolution, which is the reciprocal of the length of time that was transformed.
    pub resolution_hz: f64,
    /// The power at each frequency, scaled to average 1 for hits at random times.
    pub powers: Vec<f32>,
    /// The spectral lines that were found, strongest first.
    pub detections: Vec<Detection>,
}

impl Survey {
    /// Creates an empty sliding FFT over `bins` time bins, each `bin_ns` long. Both must be powers of two.
    pub fn new(bin_ns: u32, bins: usize) -> Self {
        Self {
            shift: bin_ns.ilog2(),
            buffer: vec![Bin::default(); bins],
            held: 0..0,
            window: Vec::new(),
            fft: RealFftPlanner::new().plan_fft_forward(bins),
        }
    }

    /// The length of time that the buffer of bins covers when it is full.
    pub fn span_ns(&self) -> i64 {
        (self.buffer.len() as i64) << self.shift
    }

    /// Discards all bins, so that the next frame may start at any time.
    pub fn clear(&mut self) {
        self.held = 0..0;
    }

    /// Adds frames, which must be later than all earlier ones and have bins of the same length. Time that no
    /// frame covers counts as lost.
    pub fn add(&mut self, binned: &BinnedFrames) {
        let Self { shift, buffer, held, .. } = self;
        let length = buffer.len() as u64;
        let wrap = |number: u64| (number & (length - 1)) as usize;
        let mut counts = binned.counts.iter();
        for BinnedFrame { time_ns, is_whole, bins } in &binned.frames {
            let class = usize::from(!is_whole);
            if held.is_empty() {
                *held = bins.start..bins.start;
            }
            let oldest = bins.end.saturating_sub(length);
            (held.end.max(oldest)..bins.end).for_each(|number| buffer[wrap(number)] = Bin::default());
            *held = held.start.max(oldest)..bins.end;
            for (number, count) in bins.clone().zip(&mut counts) {
                let bin = &mut buffer[wrap(number)];
                bin.hits[class] += count;
                bin.covered_ns[class] +=
                    (time_ns.end.min((number + 1) << *shift) - time_ns.start.max(number << *shift)) as u32;
            }
        }
    }

    /// Computes the spectrum of the stored bins, under a Hann window. Returns `None` with fewer than 256 bins
    /// or no hits.
    pub fn spectrum(&mut self) -> Option<PowerSpectrum> {
        let bins = self.held.clone().map(|number| self.buffer[number as usize & (self.buffer.len() - 1)]);
        let length = Some((self.held.end - self.held.start) as usize).filter(|&length| length >= 256)?;
        if self.window.len() != length {
            let weight = |index: usize| 0.5 - 0.5 * (TAU * index as f64 / length as f64).cos();
            self.window = (0..length).map(weight).collect();
        }
        // From each bin, subtract the mean rate times the part of the bin that has data, so that missing data
        // creates no false spectral lines.
        let rates = [0, 1].map(|class| {
            let (hits, covered_ns) = bins.clone().fold((0.0, 0.0), |(hits, ns), bin| {
                (hits + f64::from(bin.hits[class]), ns + f64::from(bin.covered_ns[class]))
            });
            hits / f64::max(covered_ns, 1.0)
        });
        let mut excess = self.fft.make_input_vec();
        let mut output = self.fft.make_output_vec();
        let [mut hits, mut weighted, mut variance] = [0.0; 3];
        for ((bin, &weight), excess) in bins.zip(&self.window).zip(&mut excess) {
            let count = f64::from(bin.hits[0] + bin.hits[1]);
            *excess = weight
                * (count - rates[0] * f64::from(bin.covered_ns[0]) - rates[1] * f64::from(bin.covered_ns[1]));
            hits += count;
            weighted += weight * count;
            variance += weight * weight * count;
        }
        self.fft.process(&mut excess, &mut output).ok().filter(|()| variance > 0.0)?;
        let powers: Vec<_> = output.iter().map(|sum| (sum.norm_sqr() / variance) as f32).collect();
        let step_hz = 1e9 / self.span_ns() as f64;
        let oversampling = self.buffer.len().div_ceil(length);

        let detection = |peak: usize| {
            // Near its top, a Hann window's peak is close to a Gaussian, so locate it with a parabola through
            // the logarithms of the three nearest powers.
            let [before, top, after] = [peak - 1, peak, peak + 1].map(|index| f64::from(powers[index]).ln());
            let offset = Some(0.5 * (before - after) / (before - 2.0 * top + after))
                .filter(|offset| offset.abs() <= 0.5)
                .unwrap_or(0.0);
            let height = if offset == 0.0 { top } else { top - 0.25 * (before - after) * offset }.exp();
            // Binning averages over part of a cycle, which multiplies the measured modulation depth by
            // sin(x)/x. Correct for that.
            let half_phase = PI * (peak as f64 + offset) / self.buffer.len() as f64;
            let depth = 2.0 * (height * variance).sqrt() / weighted * half_phase / half_phase.sin();
            Detection { hz: (peak as f64 + offset) * step_hz, power: hits * depth * depth / 4.0, depth }
        };
        let mut detections: Vec<_> = peaks(&powers, oversampling).map(detection).collect();
        detections.sort_by(|a, b| b.power.total_cmp(&a.power));
        Some(PowerSpectrum {
            step_hz,
            resolution_hz: step_hz * self.buffer.len() as f64 / length as f64,
            powers,
            detections,
        })
    }
}

/// Returns the indices of the spectral lines in `powers`. Hits come in showers, which raise the noise power
/// above the 1 that independent hits would give, so the noise is estimated from the nearby median.
/// `oversampling` is the number of elements per unit of resolution.
fn peaks(powers: &[f32], oversampling: usize) -> impl Iterator<Item = usize> {
    let width = (NOISE_STEPS * oversampling).min(powers.len());
    let limit = move |block: usize| {
        let mut nearby = powers[(block * width).min(powers.len() - width)..][..width].to_vec();
        (THRESHOLD / LN_2) as f32 * *nearby.select_nth_unstable_by(width / 2, f32::total_cmp).1
    };
    let limits: Vec<_> = (0..powers.len().div_ceil(width)).map(limit).collect();
    let separation = SEPARATION_STEPS * oversampling;
    (3 * oversampling..powers.len() - 1).filter(move |&index| {
        let around = &powers[index.saturating_sub(separation)..powers.len().min(index + separation + 1)];
        powers[index] > limits[index / width].max(THRESHOLD as f32)
            && around.iter().all(|other| *other <= powers[index])
    })
}
