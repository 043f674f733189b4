//! A table of hits in time order, with one entry for each tick that has any.
//!
//! Hits at the same tick always belong to the same event, so ACWEC needs only each occupied tick's count and
//! charge. Both are stored as running sums, so the totals of any event take two subtractions.

use std::ops::Range;

use crate::simd::{LANES, MAX_DEPTH};

/// The number of padding entries before the first real one, and after the last once [`TickTable::seal`] has
/// been called. Padding entries hold no hits and are far in time from every real entry, so no loop needs to
/// test for the ends of the table.
const MARGIN: usize = MAX_DEPTH + LANES;
const FAR_BEHIND: i32 = -(1 << 30);
const FAR_AHEAD: i32 = 1 << 30;

/// A linear search compares this many entries at a time, so that it has only one branch, which is well
/// predicted.
const STRIDE: usize = 8;

/// The occupied ticks and their running totals, as parallel arrays that are indexed by entry.
#[derive(Debug)]
pub struct TickTable {
    /// The absolute tick from which `ticks` count. It is moved forward as time passes, so that the values in
    /// `ticks` fit in 32 bits.
    pub origin: i64,
    /// The index just past the last entry that is not padding.
    pub end: usize,
    /// Each entry's tick, relative to `origin`.
    pub ticks: Vec<i32>,
    /// For each entry, the number of hits in all earlier entries. The sum wraps.
    pub hits_before: Vec<u32>,
    /// For each entry, the total charge of all earlier entries. The sum wraps.
    pub charge_before: Vec<u64>,
}

impl TickTable {
    /// The index of the first entry that is not padding.
    pub const START: usize = MARGIN;

    pub fn new(capacity: usize) -> Self {
        let size = capacity + 2 * MARGIN + 1;
        let ticks = vec![FAR_BEHIND; size];
        let hits_before = vec![0; size];
        let charge_before = vec![0; size];
        Self { origin: 0, end: Self::START, ticks, hits_before, charge_before }
    }

    /// Makes room for `more` entries.
    #[inline]
    pub fn reserve(&mut self, more: usize) {
        let size = self.end + more + MARGIN + 1;
        if size > self.ticks.len() {
            self.ticks.resize(size, 0);
            self.hits_before.resize(size, 0);
            self.charge_before.resize(size, 0);
        }
    }

    /// Removes every entry, and counts ticks from the absolute tick `origin`.
    pub fn clear(&mut self, origin: i64) {
        self.origin = origin;
        self.end = Self::START;
    }

    /// Appends some `entries` of another table, with `shift` added to their relative ticks.
    pub fn append(&mut self, other: &Self, entries: Range<usize>, shift: i32) {
        self.reserve(entries.len());
        for (to, from) in self.ticks[self.end..].iter_mut().zip(&other.ticks[entries.clone()]) {
            *to = from + shift;
        }
        let totals = entries.start + 1..entries.end + 1;
        let hits = self.hits_before[self.end].wrapping_sub(other.hits_before[entries.start]);
        for (to, from) in self.hits_before[self.end + 1..].iter_mut().zip(&other.hits_before[totals.clone()])
        {
            *to = from.wrapping_add(hits);
        }
        let charge = self.charge_before[self.end].wrapping_sub(other.charge_before[entries.start]);
        for (to, from) in self.charge_before[self.end + 1..].iter_mut().zip(&other.charge_before[totals]) {
            *to = from.wrapping_add(charge);
        }
        self.end += entries.len();
    }

    /// Replaces the table's origin and entries with those of another.
    pub fn copy_from(&mut self, other: &Self) {
        self.clear(other.origin);
        self.append(other, Self::START..other.end, 0);
    }

    /// Converts an absolute tick to a relative one, clamped to lie between the ticks of the padding entries.
    pub fn relative(&self, tick: i64) -> i32 {
        tick.saturating_sub(self.origin).clamp((FAR_BEHIND + 1).into(), (FAR_AHEAD - 1).into()) as i32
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

    /// The number of hits and the total charge of a range of entries.
    #[inline]
    pub fn totals(&self, entries: Range<usize>) -> (u32, u64) {
        let hits = self.hits_before[entries.end].wrapping_sub(self.hits_before[entries.start]);
        (hits, self.charge_before[entries.end].wrapping_sub(self.charge_before[entries.start]))
    }

    /// The first entry after `entry` that is later than the relative `tick`. The table must be
    /// [sealed](Self::seal).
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

    /// The first entry, at or before `entry`, that is no earlier than the relative `tick`.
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

    /// Writes the padding after the last entry, and returns `ticks` and `hits_before` up to the end of that
    /// padding.
    pub fn seal(&mut self) -> (&[i32], &[u32]) {
        let end = self.end + MARGIN;
        let hits = self.hits_before[self.end];
        self.ticks[self.end..end].fill(FAR_AHEAD);
        self.hits_before[self.end..end].fill(hits);
        (&self.ticks[..end], &self.hits_before[..end])
    }

    /// Removes the entries before `keep`. The origin moves to the first remaining entry, or to the tick `now`
    /// if there is none.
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
