//! Counts the hits of frames in the time bins of the survey.

use std::ops::Range;

use readout_wire::Words;
use readout_wire::hit_word::{HitWord, MAX_TICKS, TICK_NS};

use crate::Isa;

/// In a frame with at most this many bins, it is faster to compare all of a bank's hits with each edge of a
/// bin, in vectors, than to add the hits to their bins one at a time.
const MAX_COMPARED_BINS: usize = 16;
/// The fewest hits for each bin with which a bank is worth comparing in that way.
const MIN_COMPARED_HITS: usize = 8;

/// A frame whose hits have been counted.
#[derive(Clone)]
pub(super) struct BinnedFrame {
    pub time_ns: Range<u64>,
    pub is_whole: bool,
    /// The numbers of the bins that the frame overlaps. A bin's number is its start divided by its length.
    pub bins: Range<u64>,
}

/// The hit counts of some frames, for [`Survey::add`](super::fft_peak_search::Survey::add).
pub struct BinnedFrames {
    isa: Isa,
    /// The base-2 logarithm of a bin's length in ns.
    shift: u32,
    pub(super) frames: Vec<BinnedFrame>,
    /// The number of hits in each bin of each frame.
    pub(super) counts: Vec<u32>,
}

impl BinnedFrames {
    /// Creates an empty list that holds `frames` frames without allocating. `bin_ns` is a power of two.
    pub fn with_capacity(frames: usize, bin_ns: u32, isa: Isa) -> Self {
        let counts = Vec::with_capacity(frames * (MAX_TICKS * TICK_NS / bin_ns + 2) as usize);
        Self { isa, shift: bin_ns.ilog2(), frames: Vec::with_capacity(frames), counts }
    }

    /// Removes every frame.
    pub fn clear(&mut self) {
        self.frames.clear();
        self.counts.clear();
    }

    /// Starts a frame, which must be later than all earlier ones. `is_whole` says whether it has all its
    /// data.
    pub fn start_frame(&mut self, time_ns: Range<i64>, is_whole: bool) {
        let time_ns = time_ns.start as u64..time_ns.end as u64;
        let bins = time_ns.start >> self.shift..((time_ns.end - 1) >> self.shift) + 1;
        self.counts.resize(self.counts.len() + (bins.end - bins.start) as usize, 0);
        self.frames.push(BinnedFrame { time_ns, is_whole, bins });
    }

    /// Adds valid hit words to the latest frame.
    pub fn add(&mut self, words: Words<'_>) {
        let Some(BinnedFrame { time_ns, bins, .. }) = self.frames.last() else { return };
        let first = self.counts.len() - (bins.end - bins.start) as usize;
        let counts = &mut self.counts[first..];
        let last = counts.len() - 1;
        // How far into its first bin the frame starts.
        let lead_ns = (time_ns.start - (bins.start << self.shift)) as u32;
        if counts.len() > MAX_COMPARED_BINS || words.len() < MIN_COMPARED_HITS * counts.len() {
            for word in words.iter().map(HitWord) {
                counts[last.min(((lead_ns + word.tick() * TICK_NS) >> self.shift) as usize)] += 1;
            }
            return;
        }
        let mut uncounted = words.len();
        for (bins_so_far, count) in (1_u32..).zip(&mut counts[..last]) {
            let end_tick = ((bins_so_far << self.shift) - lead_ns).div_ceil(TICK_NS);
            // This counts the hits at `end_tick` or later.
            let later = self.isa.count_bad(words, end_tick);
            *count += (uncounted - later) as u32;
            uncounted = later;
        }
        counts[last] += uncounted as u32;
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
                for (start_ns, frame_ns) in frames {
                    let ticks = (0..hits).map(|hit| hit * 7919 % (frame_ns / TICK_NS));
                    let bytes = ticks.clone().flat_map(|tick| HitWord::new(tick, 15, 1).0.to_be_bytes());
                    let mut binned = BinnedFrames::with_capacity(1, bin_ns, isa);
                    binned.start_frame(start_ns.into()..(start_ns + frame_ns).into(), true);
                    binned.add(Words::new(&Vec::from_iter(bytes), ByteOrder::Big));
                    let bin = |ns: u32| ((start_ns + ns) / bin_ns - start_ns / bin_ns) as usize;
                    let mut expected = vec![0; bin(frame_ns - 1) + 1];
                    ticks.for_each(|tick| expected[bin(tick * TICK_NS)] += 1);
                    assert_eq!(binned.counts, expected, "{isa:?} {bin_ns} {start_ns}");
                }
            }
        }
    }
}
