//! Fourier sums of hits at chosen frequencies, updated hit by hit.
//!
//! A hit at time t adds exp(-2πift) to each line's sum S. That is its frame's phasor times two from small tables,
//! for the high and the low bits of its tick, so there is no binning and no limit on f. A frame's phase is a
//! wrapping product of integers, and sums are only ever added to, so nothing drifts.

use std::f64::consts::TAU;
use std::ops::Range;

use readout_wire::Words;
use readout_wire::hit::{HitWord, MAX_TICKS, TICK_NS};
use realfft::num_complex::Complex64;

use crate::Isa;
use crate::simd::{Float, VectorLoop};

/// The lines that are updated as one vector.
const BANK: usize = 16;
const CHANNELS: usize = 16;
const LOW_TICKS: usize = 128;

#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct Phasors {
    re: [f32; BANK],
    im: [f32; BANK],
}

struct Bank {
    high: [Phasors; MAX_TICKS as usize / LOW_TICKS],
    low: [Phasors; LOW_TICKS],
    /// For each module and channel, the sum over the frame in hand.
    frame: Vec<[Phasors; CHANNELS]>,
}

/// One module's words, on their way into one bank.
struct Update<'a> {
    bank: &'a mut Bank,
    module: usize,
    words: Words<'a>,
    hits: &'a mut [u32; CHANNELS],
}

impl VectorLoop for Update<'_> {
    #[inline(always)]
    fn run<const WIDTH: usize, const FUSED: bool>(self) {
        let Bank { high, low, frame } = self.bank;
        let mut hits = *self.hits;
        let sums = &mut frame[self.module];
        for word in self.words.iter() {
            let tick = (HitWord(word).tick() % MAX_TICKS) as usize;
            let channel = usize::from(HitWord(word).channel());
            let a = high[tick / LOW_TICKS];
            let b = low[tick % LOW_TICKS];
            let mut sum = sums[channel];
            for lane in 0..BANK {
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

/// exp(-2πift), where `step` is f in turns a nanosecond, with 64 bits after the point.
fn phasor(step: u64, time_ns: i64) -> Complex64 {
    Complex64::cis(-TAU * step.wrapping_mul(time_ns as u64) as i64 as f64 / 2f64.powi(64))
}

/// Adds hits to [`Sums`], a frame at a time.
pub struct Tracker {
    isa: Isa,
    steps: Vec<u64>,
    banks: Vec<Bank>,
    /// For each module and channel, the hits of the frame in hand; and the modules that have any.
    hits: Vec<[u32; CHANNELS]>,
    touched: Vec<usize>,
    /// Each line's phasor where the time that has been accounted for ends.
    reached: Option<(i64, Vec<Complex64>)>,
}

impl Tracker {
    /// Frequencies are in Hz, above 0 and below 1 GHz.
    pub fn new(lines_hz: &[f64], isa: Isa) -> Self {
        let steps: Vec<_> =
            lines_hz.iter().map(|hz| (hz * 1e-9 * 2f64.powi(64)).round().max(1.0) as u64).collect();
        let bank = |steps: &[u64]| {
            let entry = |ticks: usize| {
                let all: [_; BANK] = std::array::from_fn(|lane| {
                    phasor(*steps.get(lane).unwrap_or(&0), (ticks * TICK_NS as usize) as i64)
                });
                Phasors { re: all.map(|one| one.re as f32), im: all.map(|one| one.im as f32) }
            };
            Bank {
                high: std::array::from_fn(|high| entry(high * LOW_TICKS)),
                low: std::array::from_fn(entry),
                frame: Vec::new(),
            }
        };
        Self {
            isa,
            banks: steps.chunks(BANK).map(bank).collect(),
            steps,
            hits: Vec::new(),
            touched: Vec::new(),
            reached: None,
        }
    }

    /// Takes sound hit words of the frame in hand. Modules are numbered from 0, as the caller likes.
    pub fn add(&mut self, module: usize, words: Words<'_>) {
        if self.banks.is_empty() {
            return;
        }
        if self.hits.len() <= module {
            self.hits.resize(module + 1, [0; CHANNELS]);
            self.banks.iter_mut().for_each(|bank| bank.frame.resize(module + 1, Default::default()));
        }
        let hits = &mut self.hits[module];
        self.touched.extend((*hits == [0; CHANNELS] && !words.is_empty()).then_some(module));
        // Every bank counts the hits, which costs less than a pass of its own. The last count stands.
        let before = *hits;
        for bank in &mut self.banks {
            *hits = before;
            self.isa.vectorise(Update { bank, module, words, hits });
        }
    }

    /// Ends the frame in hand or, if it is [`Completeness::Lost`], accounts for any stretch of time.
    pub fn end_interval(&mut self, time_ns: Range<i64>, sight: Completeness, sums: &mut Sums) {
        let at_start =
            || (time_ns.start, self.steps.iter().map(|&step| phasor(step, time_ns.start)).collect());
        let (_, mut phasors): (_, Vec<_>) =
            self.reached.take().filter(|(end_ns, _)| *end_ns == time_ns.start).unwrap_or_else(at_start);
        sums.grow(self.steps.len(), CHANNELS * self.hits.len());
        for module in self.touched.drain(..) {
            for (channel, hits) in
                std::mem::take(&mut self.hits[module]).into_iter().enumerate().filter(|(_, hits)| *hits > 0)
            {
                let row = CHANNELS * module + channel;
                sums.hits[row][sight as usize] += u64::from(hits);
                let totals = sums.phasors[row * sums.lines..][..sums.lines].chunks_mut(BANK);
                for ((bank, totals), starts) in self.banks.iter_mut().zip(totals).zip(phasors.chunks(BANK)) {
                    let Phasors { re, im } = std::mem::take(&mut bank.frame[module][channel]);
                    for ((total, start), (re, im)) in
                        totals.iter_mut().zip(starts).zip(re.into_iter().zip(im))
                    {
                        *total += start * Complex64::new(re.into(), im.into());
                    }
                }
            }
        }
        sums.time_ns[sight as usize] += time_ns.end.abs_diff(time_ns.start);
        for ((windows, start), &step) in sums.windows.iter_mut().zip(&mut phasors).zip(&self.steps) {
            let end = phasor(step, time_ns.end);
            windows[sight as usize] +=
                (end - std::mem::replace(start, end)) * Complex64::i() / (TAU * step as f64 / 2f64.powi(64));
        }
        self.reached = Some((time_ns.end, phasors));
    }
}

/// How much of a stretch of time's data there is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Completeness {
    Whole,
    Partial,
    Lost,
}

/// What a tracker has found. Those of different times, cores or nodes add.
#[derive(Clone, Debug, Default)]
pub struct Sums {
    lines: usize,
    /// For each row, which is a module times 16 plus a channel, and each [`Completeness`].
    hits: Vec<[u64; 3]>,
    /// For each row and line.
    phasors: Vec<Complex64>,
    time_ns: [u64; 3],
    /// For each line and sight, the phasor's integral over that time.
    windows: Vec<[Complex64; 3]>,
}

/// One line, in some channels.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Line {
    /// The number of hits, n.
    pub hits: u64,
    /// |S|²/n, which is 1 on average for hits at random times.
    pub power: f64,
    /// 2|S|/n: the rate goes as 1 + depth × cos(2πft + phase).
    pub depth: f64,
    /// In radians.
    pub phase: f64,
}

impl Sums {
    fn grow(&mut self, lines: usize, rows: usize) {
        if self.hits.len() < rows || self.lines < lines {
            self.lines = self.lines.max(lines);
            self.windows.resize(self.lines, Default::default());
            self.hits.resize(self.hits.len().max(rows), [0; 3]);
            self.phasors.resize(self.hits.len() * self.lines, Complex64::ZERO);
        }
    }

    /// Adds others of the same lines and modules.
    pub fn add(&mut self, other: &Self) {
        fn add_to<T: Copy + std::ops::AddAssign>(sums: &mut [T], others: &[T]) {
            sums.iter_mut().zip(others).for_each(|(sum, &other)| *sum += other);
        }
        self.grow(other.lines, other.hits.len());
        add_to(self.hits.as_flattened_mut(), other.hits.as_flattened());
        add_to(&mut self.phasors, &other.phasors);
        add_to(&mut self.time_ns, &other.time_ns);
        add_to(self.windows.as_flattened_mut(), other.windows.as_flattened());
    }

    /// The time that they cover, seen or not.
    pub fn span_ns(&self) -> u64 {
        self.time_ns.iter().sum()
    }

    /// The rows that have hits.
    pub fn rows(&self) -> impl Iterator<Item = usize> {
        (0..self.hits.len()).filter(|&row| self.hits[row] != [0; 3])
    }

    /// A line in some of those rows, if there are any.
    ///
    /// Missing data would make lines of its own. So the time of each sight is levelled up, or down, to the mean
    /// rate, as if by hits with no structure. With every frame whole, that adds nothing.
    ///
    /// A steady rate adds to S too, unless the data is a whole number of cycles long. If `is_net`, that is taken off.
    pub fn line(&self, line: usize, rows: &[usize], is_net: bool) -> Option<Line> {
        let counts = [0, 1, 2].map(|sight| rows.iter().map(|&row| self.hits[row][sight]).sum::<u64>());
        let hits = Some(counts.iter().sum::<u64>()).filter(|&hits| hits > 0)?;
        let mean = if is_net { 0.0 } else { hits as f64 }
            / (self.span_ns() - self.time_ns[Completeness::Lost as usize]) as f64;
        let level = |sight: usize| {
            self.windows[line][sight] * (mean - counts[sight] as f64 / self.time_ns[sight].max(1) as f64)
        };
        let sum: Complex64 =
            rows.iter().map(|row| self.phasors[row * self.lines + line]).chain((0..3).map(level)).sum();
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
        // Each is a whole number of turns in 2^32 ns, so that the direct sum is exact in integers.
        let turns: Vec<u64> =
            (0..20).map(|line| 3 + 7u64.pow(line % 11) * u64::from(line + 1) % (1 << 29)).collect();
        let lines_hz: Vec<_> = turns.iter().map(|&turns| turns as f64 * 1e9 / 2f64.powi(32)).collect();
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
            for (line, turns) in turns.iter().enumerate() {
                let direct: Complex64 = times
                    .iter()
                    .map(|&time| {
                        Complex64::cis(
                            -TAU * f64::from(turns.wrapping_mul(time as u64) as u32) / 2f64.powi(32),
                        )
                    })
                    .sum();
                let found = sums.line(line, &Vec::from_iter(16..24), false).unwrap();
                assert_eq!(found.hits, times.len() as u64);
                // A year on, the last bit of a frequency has moved every phase alike.
                assert!(
                    (found.power * found.hits as f64 / direct.norm_sqr() - 1.0).abs() < 1e-4,
                    "{isa:?} {line}"
                );
                assert!(first > 0 || (found.phase - direct.arg()).abs() < 1e-4, "{isa:?} {line}");
            }
        }
    }
}
