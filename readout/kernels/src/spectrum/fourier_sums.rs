//! Fourier sums of hits at chosen frequencies, updated hit by hit.
//!
//! Each chosen frequency f is called a spectral *line*, and has a sum S. A hit at time t adds the phasor
//! exp(-2πift) to S. That phasor is the product of three: the phasor at the frame's start, and two from small
//! tables that are indexed by the high and the low bits of the hit's tick. So there is no binning and no
//! limit on f. A frame's phase is a wrapping product of integers, and sums are only ever added to, so
//! rounding errors do not make them drift.

use std::f64::consts::TAU;
use std::ops::Range;

use readout_wire::Words;
use readout_wire::hit_word::{HitWord, MAX_TICKS, TICK_NS};
use realfft::num_complex::Complex64;

use crate::Isa;
use crate::simd::{Float, VectorLoop};

/// The number of spectral lines that are updated together, as one vector.
const GROUP_LINES: usize = 16;
const CHANNELS: usize = 16;
const LOW_TICKS: usize = 128;

#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct Phasors {
    re: [f32; GROUP_LINES],
    im: [f32; GROUP_LINES],
}

/// The phasor tables and the current frame's sums for one group of up to [`GROUP_LINES`] spectral lines.
struct LineGroup {
    high: [Phasors; MAX_TICKS as usize / LOW_TICKS],
    low: [Phasors; LOW_TICKS],
    /// For each module and channel, the sums over the current frame.
    frame: Vec<[Phasors; CHANNELS]>,
}

/// The loop that adds one module's hit words to the Fourier sums of one group of spectral lines.
struct Update<'a> {
    group: &'a mut LineGroup,
    module: usize,
    words: Words<'a>,
    hits: &'a mut [u32; CHANNELS],
}

impl VectorLoop for Update<'_> {
    #[inline(always)]
    fn run<const WIDTH: usize, const FUSED: bool>(self) {
        let LineGroup { high, low, frame } = self.group;
        let mut hits = *self.hits;
        let sums = &mut frame[self.module];
        for word in self.words.iter() {
            let tick = (HitWord(word).tick() % MAX_TICKS) as usize;
            let channel = usize::from(HitWord(word).channel());
            let a = high[tick / LOW_TICKS];
            let b = low[tick % LOW_TICKS];
            let mut sum = sums[channel];
            for lane in 0..GROUP_LINES {
                sum.re[lane] = sum.re[lane]
                    .add_product::<FUSED>(a.re[lane], b.re[lane])
                    .add_product::<FUSED>(-a.im[lane], b.im[lane]);
                sum.im[lane] = sum.im[lane]
                    .add_product::<FUSED>(a.re[lane], b.im[lane])
                    .add_product::<FUSED>(a.im[lane], b.re[lane]);
            }
            sums[channel] = sum;
            hits[channel] += 1;
        }
        *self.hits = hits;
    }
}

/// Returns exp(-2πift), where `step` is f in cycles per nanosecond, as a fixed-point fraction of 64 bits.
fn phasor(step: u64, time_ns: i64) -> Complex64 {
    Complex64::cis(-TAU * step.wrapping_mul(time_ns as u64) as i64 as f64 / 2f64.powi(64))
}

/// Adds hits to the Fourier [`Sums`] of chosen frequencies, a frame at a time.
pub struct Tracker {
    isa: Isa,
    /// Each spectral line's frequency, in the form that [`phasor`] takes.
    steps: Vec<u64>,
    groups: Vec<LineGroup>,
    /// For each module and channel, the number of hits in the current frame.
    hits: Vec<[u32; CHANNELS]>,
    /// The modules that have hits in the current frame.
    touched: Vec<usize>,
    /// The time at which the previous interval ended, and each spectral line's phasor at that time. The
    /// phasors are reused if the next interval starts then.
    last_end: Option<(i64, Vec<Complex64>)>,
}

impl Tracker {
    /// Creates a tracker of the frequencies `lines_hz`, each above 0 and below 1 GHz.
    pub fn new(lines_hz: &[f64], isa: Isa) -> Self {
        let steps: Vec<_> =
            lines_hz.iter().map(|hz| (hz * 1e-9 * 2f64.powi(64)).round().max(1.0) as u64).collect();
        let group = |steps: &[u64]| {
            let entry = |ticks: usize| {
                let all: [_; GROUP_LINES] = std::array::from_fn(|lane| {
                    phasor(*steps.get(lane).unwrap_or(&0), (ticks * TICK_NS as usize) as i64)
                });
                Phasors { re: all.map(|one| one.re as f32), im: all.map(|one| one.im as f32) }
            };
            LineGroup {
                high: std::array::from_fn(|high| entry(high * LOW_TICKS)),
                low: std::array::from_fn(entry),
                frame: Vec::new(),
            }
        };
        Self {
            isa,
            groups: steps.chunks(GROUP_LINES).map(group).collect(),
            steps,
            hits: Vec::new(),
            touched: Vec::new(),
            last_end: None,
        }
    }

    /// Adds one module's valid hit words to the current frame. The caller numbers the modules, from 0.
    pub fn add(&mut self, module: usize, words: Words<'_>) {
        if self.groups.is_empty() {
            return;
        }
        if self.hits.len() <= module {
            self.hits.resize(module + 1, [0; CHANNELS]);
            self.groups.iter_mut().for_each(|group| group.frame.resize(module + 1, Default::default()));
        }
        let hits = &mut self.hits[module];
        self.touched.extend((*hits == [0; CHANNELS] && !words.is_empty()).then_some(module));
        // The loop for each group of frequencies also counts the hits, which is cheaper than a separate pass.
        // The counts are reset before each loop, so that every hit is counted once.
        let before = *hits;
        for group in &mut self.groups {
            *hits = before;
            self.isa.vectorise(Update { group, module, words, hits });
        }
    }

    /// Adds the current frame, which covers `time_ns`, to `sums`. With [`Completeness::Lost`], `time_ns` may
    /// be any stretch of time for which there is no data.
    pub fn end_interval(&mut self, time_ns: Range<i64>, completeness: Completeness, sums: &mut Sums) {
        let at_start =
            || (time_ns.start, self.steps.iter().map(|&step| phasor(step, time_ns.start)).collect());
        let (_, mut phasors): (_, Vec<_>) =
            self.last_end.take().filter(|(end_ns, _)| *end_ns == time_ns.start).unwrap_or_else(at_start);
        sums.grow(self.steps.len(), CHANNELS * self.hits.len());
        for module in self.touched.drain(..) {
            for (channel, hits) in
                std::mem::take(&mut self.hits[module]).into_iter().enumerate().filter(|(_, hits)| *hits > 0)
            {
                let row = CHANNELS * module + channel;
                sums.hits[row][completeness as usize] += u64::from(hits);
                let totals = sums.phasors[row * sums.lines..][..sums.lines].chunks_mut(GROUP_LINES);
                for ((group, totals), starts) in
                    self.groups.iter_mut().zip(totals).zip(phasors.chunks(GROUP_LINES))
                {
                    let Phasors { re, im } = std::mem::take(&mut group.frame[module][channel]);
                    for ((total, start), (re, im)) in
                        totals.iter_mut().zip(starts).zip(re.into_iter().zip(im))
                    {
                        *total += start * Complex64::new(re.into(), im.into());
                    }
                }
            }
        }
        sums.time_ns[completeness as usize] += time_ns.end.abs_diff(time_ns.start);
        for ((integrals, start), &step) in sums.integrals.iter_mut().zip(&mut phasors).zip(&self.steps) {
            let end = phasor(step, time_ns.end);
            integrals[completeness as usize] +=
                (end - std::mem::replace(start, end)) * Complex64::i() / (TAU * step as f64 / 2f64.powi(64));
        }
        self.last_end = Some((time_ns.end, phasors));
    }
}

/// How much of the data for a stretch of time was received.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Completeness {
    /// Every link's data was received.
    Whole,
    /// Some of the data is missing.
    Partial,
    /// No data was received.
    Lost,
}

/// The Fourier sums that a [`Tracker`] has accumulated. Sums from different times, cores or nodes can be
/// added.
#[derive(Clone, Debug, Default)]
pub struct Sums {
    lines: usize,
    /// The number of hits in each row, for each [`Completeness`]. A row is one channel, and its index is 16 ×
    /// module + channel.
    hits: Vec<[u64; 3]>,
    /// The Fourier sum S for each row (one channel) and each spectral line.
    phasors: Vec<Complex64>,
    /// The total whole, partial and lost time, indexed by [`Completeness`].
    time_ns: [u64; 3],
    /// For each spectral line, the integrals of its phasor over the whole, the partial and the lost time,
    /// indexed by [`Completeness`].
    integrals: Vec<[Complex64; 3]>,
}

/// The measured strength and phase of one spectral line, over a set of channels.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Line {
    /// The number of hits, n.
    pub hits: u64,
    /// |S|²/n, where S is the Fourier sum and n the number of hits. It is 1 on average for hits at random
    /// times.
    pub power: f64,
    /// The modulation depth: twice the magnitude of the Fourier sum, divided by the number of hits. The rate
    /// is proportional to 1 + depth × cos(2πft + phase).
    pub depth: f64,
    /// The phase angle of the Fourier sum, in radians.
    pub phase: f64,
}

impl Sums {
    fn grow(&mut self, lines: usize, rows: usize) {
        if self.hits.len() < rows || self.lines < lines {
            self.lines = self.lines.max(lines);
            self.integrals.resize(self.lines, Default::default());
            self.hits.resize(self.hits.len().max(rows), [0; 3]);
            self.phasors.resize(self.hits.len() * self.lines, Complex64::ZERO);
        }
    }

    /// Adds `other`, which must use the same frequencies and the same numbering of modules.
    pub fn add(&mut self, other: &Self) {
        fn add_to<T: Copy + std::ops::AddAssign>(sums: &mut [T], others: &[T]) {
            sums.iter_mut().zip(others).for_each(|(sum, &other)| *sum += other);
        }
        self.grow(other.lines, other.hits.len());
        add_to(self.hits.as_flattened_mut(), other.hits.as_flattened());
        add_to(&mut self.phasors, &other.phasors);
        add_to(&mut self.time_ns, &other.time_ns);
        add_to(self.integrals.as_flattened_mut(), other.integrals.as_flattened());
    }

    /// The total time that the sums cover, including lost time.
    pub fn span_ns(&self) -> u64 {
        self.time_ns.iter().sum()
    }

    /// The rows that have hits. A row is one channel, and its index is 16 × module + channel.
    pub fn rows(&self) -> impl Iterator<Item = usize> {
        (0..self.hits.len()).filter(|&row| self.hits[row] != [0; 3])
    }

    /// Measures the spectral line with index `line`, over the channels in `rows`. Returns `None` if those
    /// rows have no hits.
    ///
    /// Missing data would create false spectral lines. So the Fourier sums over the whole, the partial and
    /// the lost time are each corrected to the mean hit rate, as if evenly spread hits were added or removed.
    /// If every frame is whole, the correction is zero.
    ///
    /// A steady rate also contributes to the Fourier sum, unless the data is a whole number of cycles long.
    /// If `is_net`, that contribution is subtracted.
    pub fn line(&self, line: usize, rows: &[usize], is_net: bool) -> Option<Line> {
        let counts =
            [0, 1, 2].map(|completeness| rows.iter().map(|&row| self.hits[row][completeness]).sum::<u64>());
        let hits = Some(counts.iter().sum::<u64>()).filter(|&hits| hits > 0)?;
        let mean = if is_net { 0.0 } else { hits as f64 }
            / (self.span_ns() - self.time_ns[Completeness::Lost as usize]) as f64;
        let correction = |completeness: usize| {
            self.integrals[line][completeness]
                * (mean - counts[completeness] as f64 / self.time_ns[completeness].max(1) as f64)
        };
        let sum: Complex64 =
            rows.iter().map(|row| self.phasors[row * self.lines + line]).chain((0..3).map(correction)).sum();
        Some(Line {
            hits,
            power: sum.norm_sqr() / hits as f64,
            depth: 2.0 * sum.norm() / hits as f64,
            phase: sum.arg(),
        })
    }
}

#[cfg(test)]
mod tests {
    use readout_wire::ByteOrder;

    use super::*;

    #[test]
    fn every_instruction_set_gives_the_direct_sum_a_year_into_a_run_and_parts_add() {
        // Each frequency is a whole number of cycles in 2^32 ns, so that the direct sum's phases are exact in
        // integers.
        let cycles: Vec<u64> =
            (0..20).map(|line| 3 + 7u64.pow(line % 11) * u64::from(line + 1) % (1 << 29)).collect();
        let lines_hz: Vec<_> = cycles.iter().map(|&cycles| cycles as f64 * 1e9 / 2f64.powi(32)).collect();
        for (isa, first) in Isa::all().into_iter().flat_map(|isa| [(isa, 0), (isa, 480_000_000_000)]) {
            let mut tracker = Tracker::new(&lines_hz, isa);
            let mut halves = [Sums::default(), Sums::default()];
            let mut times = Vec::new();
            let mut random = 1u32;
            for frame in first..first + 200_i64 {
                let words = (0..frame % 97).map(|_| {
                    random = random.wrapping_mul(747_796_405).wrapping_add(2_891_336_453);
                    HitWord(random >> 1)
                });
                let words: Vec<_> = words.collect();
                times.extend(
                    words
                        .iter()
                        .filter(|word| word.channel() < 8)
                        .map(|word| frame * 65_536 + 4 * i64::from(word.tick())),
                );
                tracker.add(
                    1,
                    Words::new(
                        &Vec::from_iter(words.iter().flat_map(|word| word.0.to_be_bytes())),
                        ByteOrder::Big,
                    ),
                );
                tracker.end_interval(
                    frame * 65_536..(frame + 1) * 65_536,
                    Completeness::Whole,
                    &mut halves[frame as usize / 8 % 2],
                );
            }
            let [mut sums, other] = halves;
            sums.add(&other);
            for (line, cycles) in cycles.iter().enumerate() {
                let direct: Complex64 = times
                    .iter()
                    .map(|&time| {
                        Complex64::cis(
                            -TAU * f64::from(cycles.wrapping_mul(time as u64) as u32) / 2f64.powi(32),
                        )
                    })
                    .sum();
                let found = sums.line(line, &Vec::from_iter(16..24), false).unwrap();
                assert_eq!(found.hits, times.len() as u64);
                // A year into the run, the rounding of the frequency has shifted all phases equally, so that
                // case compares only the power.
                assert!(
                    (found.power * found.hits as f64 / direct.norm_sqr() - 1.0).abs() < 1e-4,
                    "{isa:?} {line}"
                );
                assert!(first > 0 || (found.phase - direct.arg()).abs() < 1e-4, "{isa:?} {line}");
            }
        }
    }
}
