//! Counts the hits of frames in the time bins of the survey.

use std::ops::Range;

use readout_wire::Words;
use readout_wire::hit_word::{HitWord, MAX_TICKS, TICK_NS};

use super::fourier_sums::Completeness;
use crate::Isa;
use crate::simd::VectorLoop;

/// In a frame with at most this many bins, it is faster to compare all of a bank's hits with each edge of a
/// bin, in vectors, than to add the hits to their bins one at a time.
const MAX_COMPARED_BINS: usize = 16;
/// The fewest hits for each bin with which a bank is worth comparing in that way.
const MIN_COMPARED_HITS: usize = 8;

/// A frame whose hits have been counted.
#[derive(Clone)]
pub(super) struct BinnedFrame {
    pub time_ns: Range<u64>,
    pub completeness: Completeness,
    pub hot_set: u8,
    /// The numbers of the bins that the frame overlaps. A bin's number is its start divided by its length.
    pub bins: Range<u64>,
}

/// The hits in one bin.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Counts {
    pub all: u32,
    /// Those of them that are from hot channels.
    pub hot: u32,
}

/// The hit counts of some frames, for [`Survey::add`](super::survey::Survey::add).
pub struct BinnedFrames {
    isa: Isa,
    /// The base-2 logarithm of a bin's length in ns.
    shift: u32,
    pub(super) frames: Vec<BinnedFrame>,
    /// The hits in each bin of each frame.
    pub(super) counts: Vec<Counts>,
    /// The index in `counts` of the latest frame's first bin.
    first: usize,
}

impl BinnedFrames {
    /// Creates an empty list that holds `frames` frames without allocating. `bin_ns` is a power of two.
    pub fn with_capacity(frames: usize, bin_ns: u32, isa: Isa) -> Self {
        let counts = Vec::with_capacity(frames * (MAX_TICKS * TICK_NS / bin_ns + 2) as usize);
        Self { isa, shift: bin_ns.ilog2(), frames: Vec::with_capacity(frames), counts, first: 0 }
    }

    /// Removes every frame.
    pub fn clear(&mut self) {
        self.frames.clear();
        self.counts.clear();
        self.first = 0;
    }

    /// Starts a frame, which must be later than all earlier ones. `hot_set` is a number that rises by one
    /// whenever the set of hot channels changes.
    pub fn start_frame(&mut self, time_ns: Range<i64>, completeness: Completeness, hot_set: u8) {
        let time_ns = time_ns.start as u64..time_ns.end as u64;
        let bins = time_ns.start >> self.shift..((time_ns.end - 1) >> self.shift) + 1;
        self.first = self.counts.len();
        self.counts.resize(self.first + (bins.end - bins.start) as usize, Counts::default());
        self.frames.push(BinnedFrame { time_ns, completeness, hot_set, bins });
    }

    /// Adds one module's valid, big-endian hit words to the latest frame. `hot_channels` has a bit for each
    /// of the module's hot channels.
    #[inline]
    pub fn add(&mut self, words: Words<'_>, hot_channels: u16) {
        match &mut self.counts[self.first..] {
            [only] if hot_channels == 0 => only.all += words.len() as u32,
            _ => self.add_by_time(words, hot_channels),
        }
    }

    fn add_by_time(&mut self, words: Words<'_>, hot_channels: u16) {
        let Some(BinnedFrame { time_ns, bins, .. }) = self.frames.last() else { return };
        let counts = &mut self.counts[self.first..];
        let last = counts.len() - 1;
        // How far into its first bin the frame starts.
        let lead_ns = (time_ns.start - (bins.start << self.shift)) as u32;
        if counts.len() > MAX_COMPARED_BINS || words.len() < MIN_COMPARED_HITS * counts.len() {
            for word in words.iter().map(HitWord) {
                let bin = &mut counts[last.min(((lead_ns + word.tick() * TICK_NS) >> self.shift) as usize)];
                bin.all += 1;
                bin.hot += u32::from(hot_channels) >> word.channel() & 1;
            }
            return;
        }
        // This counts the hits at `tick` or later.
        let count_from = |tick: u32| {
            let mut hot = 0;
            if hot_channels != 0 {
                self.isa.vectorise(CountChannels { words: words.raw(), hot_channels, tick, count: &mut hot });
            }
            Counts { all: if tick == 0 { words.len() } else { self.isa.count_bad(words, tick) } as u32, hot }
        };
        let mut uncounted = count_from(0);
        for (index, bin) in counts.iter_mut().enumerate() {
            let end_tick = (((index as u32 + 1) << self.shift) - lead_ns).div_ceil(TICK_NS);
            let later = if index < last { count_from(end_tick) } else { Counts::default() };
            bin.all += uncounted.all - later.all;
            bin.hot += uncounted.hot - later.hot;
            uncounted = later;
        }
    }
}

/// The loop that counts the hits of some channels, at `tick` or later.
struct CountChannels<'a> {
    words: &'a [[u8; 4]],
    hot_channels: u16,
    tick: u32,
    count: &'a mut u32,
}

impl VectorLoop for CountChannels<'_> {
    #[inline(always)]
    fn run<const WIDTH: usize, const FUSED: bool>(self) {
        let mut count = 0_u32;
        for &word in self.words {
            let word = HitWord(u32::from_be_bytes(word));
            let is_hot = u32::from(self.hot_channels) >> word.channel();
            count = count.wrapping_add(is_hot & u32::from(word.tick() >= self.tick));
        }
        *self.count = count;
    }
}

#[cfg(test)]
mod tests {
    use readout_wire::ByteOrder;

    use super::*;

    #[test]
    fn every_hit_is_counted_in_its_bin_wherever_the_frame_starts() {
        let frames = [(0, 65_536), (65_536, 65_536), (7 * 50_000, 50_000), (1_048_570, 32)];
        for isa in Isa::all() {
            for (bin_ns, hits) in
                [(256, 16_384), (4096, 16_384), (16_384, 16_384), (16_384, 3), (1 << 20, 99)]
            {
                for ((start_ns, frame_ns), hot) in frames.into_iter().flat_map(|at| [(at, 0), (at, 0x8006)]) {
                    let word =
                        |hit: u32| HitWord::new(hit * 7919 % (frame_ns / TICK_NS), (hit % 17 % 16) as u8, 1);
                    let bytes = (0..hits).flat_map(|hit| word(hit).0.to_be_bytes());
                    let mut binned = BinnedFrames::with_capacity(1, bin_ns, isa);
                    binned.start_frame(start_ns.into()..(start_ns + frame_ns).into(), Completeness::Whole, 0);
                    binned.add(Words::new(&Vec::from_iter(bytes), ByteOrder::Big), hot);
                    let bin = |ns: u32| ((start_ns + ns) / bin_ns - start_ns / bin_ns) as usize;
                    let mut expected = vec![Counts::default(); bin(frame_ns - 1) + 1];
                    for word in (0..hits).map(word) {
                        let counts = &mut expected[bin(word.tick() * TICK_NS)];
                        counts.all += 1;
                        counts.hot += u32::from(hot != 0 && [1, 2, 15].contains(&word.channel()));
                    }
                    assert_eq!(binned.counts, expected, "{isa:?} {bin_ns} {start_ns}");
                }
            }
        }
    }
}
