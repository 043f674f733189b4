//! A sliding spectrum of the hit rate, for finding lines that nobody knew of.

use std::f64::consts::{LN_2, PI, TAU};
use std::ops::Range;
use std::sync::Arc;

use readout_wire::Words;
use readout_wire::hit::{HitWord, TICK_NS};
use realfft::{RealFftPlanner, RealToComplex};

/// A line has this many times the power of the noise around it. Noise alone does that once in 10^13 tries.
const THRESHOLD: f64 = 30.0;
/// In steps of the resolution: the noise is judged over this many, and a line is the highest within this many.
const NOISE_STEPS: usize = 512;
const APART_STEPS: usize = 8;

/// For frames that are whole and for those that are not.
#[derive(Clone, Copy, Default)]
struct Bin {
    hits: [u32; 2],
    seen_ns: [u32; 2],
}

/// The newest bins of time.
pub struct Survey {
    shift: u32,
    /// Each is at its number, modulo the length.
    ring: Vec<Bin>,
    /// The numbers of those that it holds.
    held: Range<u64>,
    fft: Arc<dyn RealToComplex<f64>>,
}

/// A line that stands out.
#[derive(Clone, Copy, Debug)]
pub struct Detection {
    /// To a fraction of the resolution.
    pub hz: f64,
    /// As [`Line::power`](crate::lines::Line::power) would be over the same time.
    pub power: f64,
    /// As for [`Line::depth`](crate::lines::Line::depth).
    pub depth: f64,
}

/// The spectrum of one stretch of time.
#[derive(Clone, Debug, Default)]
pub struct PowerSpectrum {
    /// The distance from one of `powers` to the next. The first is at 0 Hz.
    pub step_hz: f64,
    /// One over the stretch's length.
    pub resolution_hz: f64,
    /// Each is 1 on average for hits at random times.
    pub powers: Vec<f32>,
    /// The strongest first.
    pub detections: Vec<Detection>,
}

impl Survey {
    /// Both are powers of two.
    pub fn new(bin_ns: u32, bins: usize) -> Self {
        Self {
            shift: bin_ns.ilog2(),
            ring: vec![Bin::default(); bins],
            held: 0..0,
            fft: RealFftPlanner::new().plan_fft_forward(bins),
        }
    }

    /// The time that it can hold.
    pub fn span_ns(&self) -> i64 {
        (self.ring.len() as i64) << self.shift
    }

    /// Empties it, so that time may start again.
    pub fn clear(&mut self) {
        self.held = 0..0;
    }

    /// Takes a frame that is later than any before. Time that no frame covers is taken as lost.
    pub fn add<'a>(&mut self, time_ns: Range<i64>, is_whole: bool, banks: impl Iterator<Item = Words<'a>>) {
        let Self { shift, ring, held, .. } = self;
        let class = usize::from(!is_whole);
        let start_ns = time_ns.start as u64;
        let end_ns = time_ns.end as u64;
        let length = ring.len() as u64;
        let own = start_ns >> *shift..((end_ns - 1) >> *shift) + 1;
        let place = |number: u64| (number & (length - 1)) as usize;
        if held.is_empty() {
            *held = own.start..own.start;
        }
        let oldest = own.end.saturating_sub(length);
        (held.end.max(oldest)..own.end).for_each(|number| ring[place(number)] = Bin::default());
        *held = held.start.max(oldest)..own.end;
        for number in own {
            ring[place(number)].seen_ns[class] +=
                (end_ns.min((number + 1) << *shift) - start_ns.max(number << *shift)) as u32;
        }
        for words in banks {
            words.iter().for_each(|word| {
                ring[place((start_ns + u64::from(HitWord(word).tick() * TICK_NS)) >> *shift)].hits[class] += 1
            });
        }
    }

    /// The spectrum of what it holds, under a Hann window, if that is enough to have one.
    pub fn spectrum(&self) -> Option<PowerSpectrum> {
        let bins = self.held.clone().map(|number| self.ring[number as usize & (self.ring.len() - 1)]);
        let length = Some((self.held.end - self.held.start) as usize).filter(|&length| length >= 256)?;
        // Each bin is measured against the mean rate for as much of it as was seen, so missing data leaves no mark.
        let rates = [0, 1].map(|class| {
            let (hits, seen_ns) = bins.clone().fold((0.0, 0.0), |(hits, ns), bin| {
                (hits + f64::from(bin.hits[class]), ns + f64::from(bin.seen_ns[class]))
            });
            hits / f64::max(seen_ns, 1.0)
        });
        let mut excess = self.fft.make_input_vec();
        let mut output = self.fft.make_output_vec();
        let [mut hits, mut weighted, mut variance] = [0.0; 3];
        for ((index, bin), excess) in bins.enumerate().zip(&mut excess) {
            let weight = 0.5 - 0.5 * (TAU * index as f64 / length as f64).cos();
            let count = f64::from(bin.hits[0] + bin.hits[1]);
            *excess = weight
                * (count - rates[0] * f64::from(bin.seen_ns[0]) - rates[1] * f64::from(bin.seen_ns[1]));
            [hits, weighted, variance] =
                [hits + count, weighted + weight * count, variance + weight * weight * count];
        }
        self.fft.process(&mut excess, &mut output).ok().filter(|()| variance > 0.0)?;
        let powers: Vec<_> = output.iter().map(|sum| (sum.norm_sqr() / variance) as f32).collect();
        let step_hz = 1e9 / self.span_ns() as f64;
        let stretch = self.ring.len().div_ceil(length);

        let sighting = |peak: usize| {
            // Near its top, a Hann window's peak is close to a Gaussian.
            let [before, top, after] = [peak - 1, peak, peak + 1].map(|index| f64::from(powers[index]).ln());
            let offset = Some(0.5 * (before - after) / (before - 2.0 * top + after))
                .filter(|offset| offset.abs() <= 0.5)
                .unwrap_or(0.0);
            let height = if offset == 0.0 { top } else { top - 0.25 * (before - after) * offset }.exp();
            // A bin averages over part of a cycle.
            let turn = PI * (peak as f64 + offset) / self.ring.len() as f64;
            let depth = 2.0 * (height * variance).sqrt() / weighted * turn / turn.sin();
            Detection { hz: (peak as f64 + offset) * step_hz, power: hits * depth * depth / 4.0, depth }
        };
        let mut detections: Vec<_> = peaks(&powers, stretch).map(sighting).collect();
        detections.sort_by(|a, b| b.power.total_cmp(&a.power));
        Some(PowerSpectrum {
            step_hz,
            resolution_hz: step_hz * self.ring.len() as f64 / length as f64,
            powers,
            detections,
        })
    }
}

/// Hits come in showers, which raise the noise above 1, so it is taken from the median nearby. `stretch` is how
/// many of `powers` make a step of the resolution.
fn peaks(powers: &[f32], stretch: usize) -> impl Iterator<Item = usize> {
    let width = (NOISE_STEPS * stretch).min(powers.len());
    let limit = move |block: usize| {
        let mut nearby = powers[(block * width).min(powers.len() - width)..][..width].to_vec();
        (THRESHOLD / LN_2) as f32 * *nearby.select_nth_unstable_by(width / 2, f32::total_cmp).1
    };
    let limits: Vec<_> = (0..powers.len().div_ceil(width)).map(limit).collect();
    let apart = APART_STEPS * stretch;
    (3 * stretch..powers.len() - 1).filter(move |&index| {
        let around = &powers[index.saturating_sub(apart)..powers.len().min(index + apart + 1)];
        powers[index] > limits[index / width].max(THRESHOLD as f32)
            && around.iter().all(|other| *other <= powers[index])
    })
}
