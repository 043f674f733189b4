//! The tracker, which adds frames of hits to the Fourier sums of chosen frequencies.
//!
//! Each chosen frequency f is called a spectral *line*, and has a sum S. A hit at time t adds the phasor
//! exp(-2πift) to S. The hits of a bank are summed in `f32`, with times from the frame's start. That sum is
//! multiplied by the phasor at the frame's start, and added to S in `f64`.

#[cfg(test)]
mod tests;

use std::ops::Range;

use super::bank_sums::{CHANNELS, ChannelSummer, ModuleSummer, Total};
use super::fourier_sums::{Completeness, Sums};
use super::phasors::{Frequencies, GROUP_LINES, Phasors};
use crate::Isa;
use crate::simd::VectorLoop;

/// The phasors at a frame's end are the product of those at its start and those of its length. After this
/// many products they are computed afresh, so that rounding errors cannot add up.
const MAX_PRODUCTS: u32 = 256;

/// What a row of [`Sums`] stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RowPer {
    /// One channel. The row's index is 16 × module + channel.
    Channel,
    /// All the channels of a module, which is about three times as fast. The row's index is the module's.
    Module,
}

impl RowPer {
    /// The number of rows that each module has.
    pub fn rows_per_module(self) -> usize {
        match self {
            Self::Channel => CHANNELS,
            Self::Module => 1,
        }
    }
}

enum Summer {
    Channel(ChannelSummer),
    Module(ModuleSummer),
}

/// The state of up to [`GROUP_LINES`] spectral lines.
struct LineGroup {
    lines: usize,
    frequencies: Frequencies,
    integral_factors: Phasors<f64>,
    summer: Summer,
    /// The phasors at the start and at the end of the current interval.
    start: Phasors<f64>,
    end: Phasors<f64>,
    /// The phasors of the length of the current interval.
    length: Phasors<f64>,
}

/// Adds hits to the Fourier [`Sums`] of chosen frequencies, a frame at a time. It allocates nothing.
pub struct Tracker {
    isa: Isa,
    row_per: RowPer,
    groups: Vec<LineGroup>,
    /// The current interval.
    time_ns: Option<Range<i64>>,
    /// The class of the current interval's [`Completeness`].
    class: usize,
    products: u32,
}

impl Tracker {
    /// Creates a tracker of the frequencies `lines_hz`, each above 0 and below 1 GHz.
    pub fn new(lines_hz: &[f64], row_per: RowPer, isa: Isa) -> Self {
        let group = |lines_hz: &[f64]| {
            let frequencies = Frequencies::new(lines_hz);
            LineGroup {
                lines: lines_hz.len(),
                frequencies,
                integral_factors: frequencies.integral_factors(),
                summer: match row_per {
                    RowPer::Channel => Summer::Channel(ChannelSummer::new(&frequencies)),
                    RowPer::Module => Summer::Module(ModuleSummer::new(&frequencies)),
                },
                start: Phasors::default(),
                end: Phasors::default(),
                length: Phasors::default(),
            }
        };
        let groups = lines_hz.chunks(GROUP_LINES).map(group).collect();
        Self { isa, row_per, groups, time_ns: None, class: Completeness::Lost.class(), products: 0 }
    }

    /// Starts a frame, and adds the time that it covers to `sums`. With [`Completeness::Lost`], `time_ns` may
    /// be any stretch of time for which there is no data.
    pub fn start_interval(&mut self, time_ns: Range<i64>, completeness: Completeness, sums: &mut Sums) {
        let length_ns = time_ns.end - time_ns.start;
        let previous = self.time_ns.replace(time_ns.clone());
        let follows_previous = previous.as_ref().is_some_and(|previous| previous.end == time_ns.start);
        let is_as_long = previous.is_some_and(|previous| previous.end - previous.start == length_ns);
        self.class = completeness.class();
        self.products = (self.products + 1) % MAX_PRODUCTS;
        sums.grow(self.groups.len(), 0);
        sums.time_ns[self.class] += length_ns.unsigned_abs();
        for (group, integrals) in self.groups.iter_mut().zip(&mut sums.integrals) {
            group.start = if follows_previous { group.end } else { group.frequencies.at(time_ns.start) };
            if !is_as_long {
                group.length = group.frequencies.at(length_ns);
            }
            group.end = match self.products {
                0 => group.frequencies.at(time_ns.end),
                _ => group.start.times::<GROUP_LINES, false>(&group.length),
            };
            let mut change = group.end;
            change.subtract::<GROUP_LINES>(&group.start);
            let integrals = &mut integrals[self.class];
            integrals.add_product::<GROUP_LINES, false>(&change, &group.integral_factors);
        }
    }

    /// Adds one module's valid, big-endian hit words in the current frame to `sums`. The caller numbers the
    /// modules from 0, and may give several the same number to sum them together.
    pub fn add(&mut self, module: usize, words: &[[u8; 4]], sums: &mut Sums) {
        if self.groups.is_empty() {
            return;
        }
        let first_row = module * self.row_per.rows_per_module();
        sums.grow(self.groups.len(), first_row + self.row_per.rows_per_module());
        for (index, LineGroup { lines, summer, start, .. }) in self.groups.iter_mut().enumerate() {
            let rows = ModuleRows { sums, first_row, group: index, start, class: self.class };
            match summer {
                Summer::Module(summer) => self.isa.vectorise(AddModule { summer, words, rows }),
                Summer::Channel(summer) if *lines <= GROUP_LINES / 2 => {
                    self.isa.vectorise(AddChannels::<{ GROUP_LINES / 2 }> { summer, words, rows });
                }
                Summer::Channel(summer) => {
                    self.isa.vectorise(AddChannels::<GROUP_LINES> { summer, words, rows });
                }
            }
        }
    }
}

/// The place in [`Sums`] for one module and one group of lines.
struct ModuleRows<'a> {
    sums: &'a mut Sums,
    first_row: usize,
    group: usize,
    /// The phasors at the frame's start.
    start: &'a Phasors<f64>,
    class: usize,
}

impl Total for ModuleRows<'_> {
    #[inline(always)]
    fn add<const LANES: usize, const FUSED: bool>(&mut self, channel: usize, hits: u32, sum: &Phasors<f32>) {
        let row = self.first_row + channel;
        // Every group of lines sees the same hits.
        if self.group == 0 {
            self.sums.hits[row][self.class] += u64::from(hits);
        }
        // If the compiler sees the conversion to `f64`, it gives the loops that make `sum` vectors of half
        // the width.
        let sum = std::hint::black_box(sum);
        let total = &mut self.sums.phasors[row * self.sums.integrals.len() + self.group];
        total.add_product::<LANES, FUSED>(self.start, &sum.widen::<LANES>());
    }
}

/// The loop that adds one bank to its module's sums.
struct AddModule<'a> {
    summer: &'a mut ModuleSummer,
    words: &'a [[u8; 4]],
    rows: ModuleRows<'a>,
}

impl VectorLoop for AddModule<'_> {
    #[inline(always)]
    fn run<const WIDTH: usize, const FUSED: bool>(mut self) {
        self.summer.sum::<FUSED>(self.words, &mut self.rows);
    }
}

/// The loop that adds one bank to its channels' sums, for the first `LANES` lines of a group.
struct AddChannels<'a, const LANES: usize> {
    summer: &'a mut ChannelSummer,
    words: &'a [[u8; 4]],
    rows: ModuleRows<'a>,
}

impl<const LANES: usize> VectorLoop for AddChannels<'_, LANES> {
    #[inline(always)]
    fn run<const WIDTH: usize, const FUSED: bool>(mut self) {
        self.summer.sum::<LANES, FUSED>(self.words, &mut self.rows);
    }
}
