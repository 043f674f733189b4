//! Hits in time order, with those of one tick merged.
//!
//! Hits at the same time always share a label, so ACWEC needs only each occupied tick's count and charge.
//! Both are kept as running sums, which makes any event's totals two subtractions.

use std::ops::Range;

use crate::simd::{LANES, MAX_DEPTH};

/// Entries that stand before the first real one, and after the last once [`Timeline::seal`] is called, so
/// that no loop needs to test for the ends. They hold no hits and are near no tick.
const MARGIN: usize = MAX_DEPTH + LANES;
const LONG_AGO: i32 = -(1 << 30);
const FAR_AHEAD: i32 = 1 << 30;

/// Counting this many entries at a time leaves a search one branch, which is nearly always right.
const STRIDE: usize = 8;

#[derive(Debug)]
pub struct Timeline {
    /// The absolute tick that `ticks` count from. It moves along so that they fit a vector lane.
    pub origin: i64,
    /// One past the last real entry.
    pub end: usize,
    pub ticks: Vec<i32>,
    /// The hits in all entries before this one, wrapping.
    pub hits_before: Vec<u32>,
    /// Their charge, wrapping.
    pub charge_before: Vec<u64>,
}

impl Timeline {
    /// The index of the first real entry.
    pub const START: usize = MARGIN;

    pub fn new(capacity: usize) -> Self {
        let size = capacity + 2 * MARGIN + 1;
        let ticks = vec![LONG_AGO; size];
        let hits_before = vec![0; size];
        let charge_before = vec![0; size];
        Self { origin: 0, end: Self::START, ticks, hits_before, charge_before }
    }

    /// Makes room for `more` entries.
    pub fn reserve(&mut self, more: usize) {
        let size = self.end + more + MARGIN + 1;
        if size > self.ticks.len() {
            self.ticks.resize(size, 0);
            self.hits_before.resize(size, 0);
            self.charge_before.resize(size, 0);
        }
    }

    /// An absolute tick as an entry would hold it, or as near as the margins allow.
    pub fn relative(&self, tick: i64) -> i32 {
        tick.saturating_sub(self.origin).clamp((LONG_AGO + 1).into(), (FAR_AHEAD - 1).into()) as i32
    }

    /// The index of the first entry at or after the absolute `tick`.
    pub fn find(&self, tick: i64) -> usize {
        let tick = self.relative(tick);
        Self::START + self.ticks[Self::START..self.end].partition_point(|&entry| entry < tick)
    }

    /// The absolute tick of an entry.
    #[inline]
    pub fn tick(&self, entry: usize) -> i64 {
        self.origin + i64::from(self.ticks[entry])
    }

    /// The hits and the charge of a range of entries.
    #[inline]
    pub fn totals(&self, entries: Range<usize>) -> (u32, u64) {
        let hits = self.hits_before[entries.end].wrapping_sub(self.hits_before[entries.start]);
        (hits, self.charge_before[entries.end].wrapping_sub(self.charge_before[entries.start]))
    }

    /// The first entry after `entry` that is later than the relative `tick`. It must be [sealed](Self::seal).
    #[inline]
    pub fn end_of(&self, entry: usize, tick: i32) -> usize {
        let mut end = entry + 1;
        loop {
            let within =
                self.ticks[end..end + STRIDE].iter().map(|&next| u32::from(next <= tick)).sum::<u32>()
                    as usize;
            end += within;
            if within < STRIDE {
                return end;
            }
        }
    }

    /// The first entry up to `entry` that is no earlier than the relative `tick`.
    #[inline]
    pub fn start_of(&self, mut entry: usize, tick: i32) -> usize {
        loop {
            let within =
                self.ticks[entry - STRIDE..entry].iter().map(|&last| u32::from(last >= tick)).sum::<u32>()
                    as usize;
            entry -= within;
            if within < STRIDE {
                return entry;
            }
        }
    }

    /// Writes the margin after the last entry, and returns the ticks and counts up to its end.
    pub fn seal(&mut self) -> (&[i32], &[u32]) {
        let end = self.end + MARGIN;
        let hits = self.hits_before[self.end];
        self.ticks[self.end..end].fill(FAR_AHEAD);
        self.hits_before[self.end..end].fill(hits);
        (&self.ticks[..end], &self.hits_before[..end])
    }

    /// Forgets the entries before `keep`, and counts from the first one left, or else from `now`.
    pub fn discard(&mut self, keep: usize, now: i64) {
        let origin = if keep < self.end { self.tick(keep) } else { now };
        self.ticks.copy_within(keep..self.end, Self::START);
        self.hits_before.copy_within(keep..=self.end, Self::START);
        self.charge_before.copy_within(keep..=self.end, Self::START);
        self.end -= keep - Self::START;
        let shift = (origin - self.origin) as i32;
        self.ticks[Self::START..self.end].iter_mut().for_each(|tick| *tick -= shift);
        self.origin = origin;
    }
}
