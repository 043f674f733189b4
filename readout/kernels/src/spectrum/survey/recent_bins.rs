//! The hit counts in the newest bins of time.

use std::collections::VecDeque;
use std::ops::Range;

use crate::spectrum::binned_frames::{BinnedFrame, BinnedFrames, Counts};
use crate::spectrum::fourier_sums::Completeness;

/// One bin of time. All the frames that it counts have the same completeness and the same hot channels.
#[derive(Clone, Copy)]
pub struct Bin {
    pub counts: Counts,
    /// How much of the bin's time those frames cover.
    pub covered_ns: u32,
    pub completeness: Completeness,
    /// See [`BinnedFrames::start_frame`].
    pub hot_set: u8,
}

impl Bin {
    const LOST: Self = Self {
        counts: Counts { all: 0, hot: 0 },
        covered_ns: 0,
        completeness: Completeness::Lost,
        hot_set: 0,
    };
}

pub struct RecentBins {
    /// The base-2 logarithm of a bin's length in ns.
    shift: u32,
    capacity: usize,
    bins: VecDeque<Bin>,
    /// The number of the oldest bin. A bin's number is its start time divided by its length.
    first: u64,
    /// The end and the completeness of the latest frame.
    latest: Option<(u64, Completeness)>,
    /// The number of the latest bin in which a gap ended or the completeness changed.
    latest_change: u64,
}

impl RecentBins {
    pub fn new(bin_ns: u32, capacity: usize) -> Self {
        Self {
            shift: bin_ns.ilog2(),
            capacity,
            bins: VecDeque::new(),
            first: 0,
            latest: None,
            latest_change: 0,
        }
    }

    pub fn bin_ns(&self) -> u32 {
        1 << self.shift
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    pub fn numbers(&self) -> Range<u64> {
        self.first..self.first + self.bins.len() as u64
    }

    pub fn iter(&self) -> impl Iterator<Item = &Bin> {
        self.bins.iter()
    }

    pub fn has_gaps(&self) -> bool {
        self.latest_change > self.first
    }

    pub fn clear(&mut self) {
        self.bins.clear();
        self.latest = None;
        self.latest_change = 0;
    }

    pub fn add(&mut self, binned: &BinnedFrames) {
        let mut counts = binned.counts.iter();
        for &BinnedFrame { ref time_ns, ref bins, completeness, hot_set } in &binned.frames {
            if self.latest.replace((time_ns.end, completeness)) != Some((time_ns.start, completeness)) {
                self.latest_change = bins.start;
            }
            self.extend_to(bins);
            for (number, counts) in bins.clone().zip(&mut counts) {
                let Some(index) = number.checked_sub(self.first) else { continue };
                let bin = &mut self.bins[index as usize];
                // A bin counts the first kind of frame that it gets, except that whole frames replace others.
                if bin.completeness != Completeness::Whole
                    && (bin.covered_ns == 0 || completeness == Completeness::Whole)
                {
                    *bin = Bin { completeness, hot_set, ..Bin::LOST };
                }
                if (bin.completeness, bin.hot_set) == (completeness, hot_set) {
                    let start_ns = time_ns.start.max(number << self.shift);
                    bin.covered_ns += (time_ns.end.min((number + 1) << self.shift) - start_ns) as u32;
                    bin.counts.all += counts.all;
                    bin.counts.hot += counts.hot;
                }
            }
        }
    }

    /// Adds empty bins up to the end of `numbers`, and drops those that leave the span.
    fn extend_to(&mut self, numbers: &Range<u64>) {
        let oldest = numbers.end.saturating_sub(self.capacity as u64);
        while self.first < oldest && self.bins.pop_front().is_some() {
            self.first += 1;
        }
        if self.bins.is_empty() {
            self.first = numbers.start.max(oldest);
        }
        while self.numbers().end < numbers.end {
            self.bins.push_back(Bin::LOST);
        }
    }
}
