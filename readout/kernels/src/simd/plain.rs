//! The plain forms. They run where there are no vectors, and say what the vector forms must do.

use std::ops::Range;

use readout_wire::Words;
use readout_wire::hit::{HitWord, MAX_TICKS};

use super::{CELL_COUNT_SHIFT, Cells, Crowding};

/// A hit's tick, and what it adds to that tick's cell.
#[inline(always)]
pub fn cell_of(hit: HitWord) -> (usize, u32) {
    ((hit.tick() % MAX_TICKS) as usize, 1 << CELL_COUNT_SHIFT | u32::from(hit.charge()))
}

#[inline(always)]
pub fn count_bad(words: Words<'_>, frame_ticks: u32) -> usize {
    words.iter().map(|word| u32::from(HitWord(word).tick() >= frame_ticks)).sum::<u32>() as usize
}

/// A bit for each tick says which are occupied, and the bits before a hit's own count its place. That takes 2 KiB
/// where the cells take 64, and no branch depends on the data.
pub struct Occupancy {
    bits: [u64; Self::GROUPS],
    /// The bits that are set in the groups before each.
    before: [u16; Self::GROUPS],
}

impl Occupancy {
    const GROUPS: usize = MAX_TICKS as usize / 64;
    pub const EMPTY: Self = Self { bits: [0; _], before: [0; _] };

    #[inline(always)]
    pub fn occupy(&mut self, tick: usize) {
        self.bits[tick / 64 % Self::GROUPS] |= 1 << (tick % 64);
    }

    /// Returns the number of ticks that are occupied. From now on they have places.
    #[inline(always)]
    pub fn count(&mut self) -> usize {
        let groups = self.before.iter_mut().zip(&self.bits);
        groups.fold(0, |count, (before, bits)| (*before = count, count + bits.count_ones() as u16).1).into()
    }

    #[inline(always)]
    pub fn place(&self, tick: usize) -> usize {
        let group = tick / 64 % Self::GROUPS;
        usize::from(self.before[group]) + (self.bits[group] & ((1 << (tick % 64)) - 1)).count_ones() as usize
    }
}

pub fn rank(words: &[[u8; 4]], first_tick: i32, ticks: &mut [i32], sums: &mut [u32]) -> usize {
    let cells = || words.iter().map(|&word| cell_of(HitWord(u32::from_be_bytes(word))));
    let mut occupancy = Occupancy::EMPTY;
    cells().for_each(|(tick, _)| occupancy.occupy(tick));
    let count = occupancy.count();
    sums[..count].fill(0);
    for (tick, sum) in cells() {
        let place = occupancy.place(tick);
        (ticks[place], sums[place]) = (first_tick + tick as i32, sums[place].wrapping_add(sum));
    }
    count
}

#[inline(always)]
pub fn tally(words: Words<'_>, cells: &mut Cells) {
    for (tick, sum) in words.iter().map(HitWord).map(cell_of) {
        cells.0[tick] = cells.0[tick].wrapping_add(sum);
    }
}

pub fn sweep(cells: &mut [u32], first_tick: i32, ticks: &mut [i32], sums: &mut [u32]) -> usize {
    let mut count = 0;
    for (tick, cell) in (first_tick..).zip(cells) {
        // Always write and sometimes advance: whether a tick is occupied cannot be predicted.
        (ticks[count], sums[count]) = (tick, *cell);
        count += usize::from(std::mem::take(cell) != 0);
    }
    count
}

pub fn accumulate(sums: &[u32], hits_before: &mut [u32], charge_before: &mut [u64]) {
    let mut hits = hits_before[0];
    let mut charge = charge_before[0];
    for (&sum, totals) in sums.iter().zip(hits_before[1..].iter_mut().zip(&mut charge_before[1..])) {
        hits = hits.wrapping_add(sum >> CELL_COUNT_SHIFT);
        charge = charge.wrapping_add((sum % (1 << CELL_COUNT_SHIFT)).into());
        (*totals.0, *totals.1) = (hits, charge);
    }
}

pub fn find_crowded(
    ask: Crowding,
    ticks: &[i32],
    before: &[u32],
    entries: Range<usize>,
    crowded: &mut [u32],
) -> usize {
    let mut low = ticks.partition_point(|&tick| tick < ticks[entries.start] - ask.behind);
    let mut high = entries.start;
    let mut count = 0;
    for entry in entries {
        while ticks[low] < ticks[entry] - ask.behind {
            low += 1;
        }
        while ticks[high] <= ticks[entry] + ask.ahead {
            high += 1;
        }
        crowded[count] = entry as u32;
        count += usize::from(before[high].wrapping_sub(before[low]) >= ask.min_hits);
    }
    count
}
