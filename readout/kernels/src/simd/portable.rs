//! The portable forms of the inner loops. They run on processors without AVX2, and define the results that
//! the vector forms must give.

use std::ops::Range;

use readout_wire::Words;
use readout_wire::hit_word::{HitWord, MAX_TICKS};

use super::{CELL_COUNT_SHIFT, Cells, CrowdedTest, Shift, SortBuffer, TableEnd};

/// Returns a hit's tick, and the value to add to that tick's packed hit count and charge.
#[inline(always)]
pub fn cell_of(hit: HitWord) -> (usize, u32) {
    ((hit.tick() % MAX_TICKS) as usize, 1 << CELL_COUNT_SHIFT | u32::from(hit.charge()))
}

#[inline(always)]
pub fn count_bad(words: Words<'_>, frame_ticks: u32) -> usize {
    words.iter().map(|word| u32::from(HitWord(word).tick() >= frame_ticks)).sum::<u32>() as usize
}

pub fn shift_hits(words: &[[u8; 4]], shift: &Shift<'_>, out: &mut [[u8; 4]]) -> [usize; 2] {
    let mut kept = 0;
    let mut outside = 0;
    for word in words.iter().map(|&word| HitWord(u32::from_be_bytes(word))) {
        let tick = word.tick() as i32 + shift.base + shift.by_channel[usize::from(word.channel())];
        out[kept] = word.with_tick(tick as u32).0.to_be_bytes();
        kept += usize::from((tick as u32) < shift.frame_ticks);
        outside += usize::from(!shift.known.contains(&tick));
    }
    [kept, outside]
}

/// A bitmap of the ticks that have hits. A tick's rank among them is the number of set bits before its own.
/// The bitmap takes 2 KiB where the per-tick sums of `Cells` take 64 KiB, and using it needs no branch that
/// depends on the data.
struct Occupancy {
    bits: [u64; Self::GROUPS],
    /// For each word of `bits`, the number of set bits in all earlier words.
    before: [u16; Self::GROUPS],
}

impl Occupancy {
    const GROUPS: usize = MAX_TICKS as usize / 64;
    const EMPTY: Self = Self { bits: [0; _], before: [0; _] };

    fn occupy(&mut self, tick: usize) {
        self.bits[tick / 64 % Self::GROUPS] |= 1 << (tick % 64);
    }

    /// Returns the number of occupied ticks, and fills in `before` so that [`Self::position`] can be called.
    fn count(&mut self) -> usize {
        let groups = self.before.iter_mut().zip(&self.bits);
        groups.fold(0, |count, (before, bits)| (*before = count, count + bits.count_ones() as u16).1).into()
    }

    /// The number of occupied ticks before `tick`, which is its index in the output.
    fn position(&self, tick: usize) -> usize {
        let group = tick / 64 % Self::GROUPS;
        usize::from(self.before[group]) + (self.bits[group] & ((1 << (tick % 64)) - 1)).count_ones() as usize
    }
}

pub fn tabulate<'a>(
    banks: impl Iterator<Item = Words<'a>> + Clone,
    _: &mut SortBuffer,
    first_tick: i32,
    TableEnd { ticks, hits_before, charge_before }: TableEnd<'_>,
) -> usize {
    let hits = || banks.clone().flat_map(Words::iter).map(HitWord);
    let mut occupancy = Occupancy::EMPTY;
    hits().for_each(|hit| occupancy.occupy(hit.tick() as usize));
    let count = occupancy.count();
    hits_before[1..=count].fill(0);
    charge_before[1..=count].fill(0);
    hits().for_each(|hit| {
        let position = occupancy.position(hit.tick() as usize);
        ticks[position] = first_tick + hit.tick() as i32;
        hits_before[position + 1] += 1;
        charge_before[position + 1] += u64::from(hit.charge());
    });
    for entry in 1..=count {
        hits_before[entry] = hits_before[entry].wrapping_add(hits_before[entry - 1]);
        charge_before[entry] = charge_before[entry].wrapping_add(charge_before[entry - 1]);
    }
    count
}

#[inline(always)]
pub fn add_to_cells(words: Words<'_>, cells: &mut Cells) {
    for (tick, sum) in words.iter().map(HitWord).map(cell_of) {
        cells.0[tick] = cells.0[tick].wrapping_add(sum);
    }
}

pub fn sweep(cells: &mut [u32], first_tick: i32, ticks: &mut [i32], sums: &mut [u32]) -> usize {
    let mut count = 0;
    for (tick, cell) in (first_tick..).zip(cells) {
        // Always write, and advance only if the tick is occupied, because a branch on that would be
        // unpredictable.
        ticks[count] = tick;
        sums[count] = *cell;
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
        *totals.0 = hits;
        *totals.1 = charge;
    }
}

pub fn find_crowded(
    test: CrowdedTest,
    ticks: &[i32],
    before: &[u32],
    entries: Range<usize>,
    crowded: &mut [u32],
) -> usize {
    let mut low = ticks.partition_point(|&tick| tick < ticks[entries.start] - test.behind);
    let mut high = entries.start;
    let mut count = 0;
    for entry in entries {
        while ticks[low] < ticks[entry] - test.behind {
            low += 1;
        }
        while ticks[high] <= ticks[entry] + test.ahead {
            high += 1;
        }
        crowded[count] = entry as u32;
        count += usize::from(before[high].wrapping_sub(before[low]) >= test.min_hits);
    }
    count
}
