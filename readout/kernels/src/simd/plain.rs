//! The plain forms. They run where there are no vectors, and say what the vector forms must do.

use readout_wire::Words;
use readout_wire::hit::{HitWord, MAX_TICKS};

use super::{CELL_COUNT_SHIFT, Cells, Crowding};

#[inline(always)]
pub fn count_bad(words: Words<'_>, frame_ticks: u32) -> usize {
    words.iter().map(|word| u32::from(HitWord(word).tick() >= frame_ticks)).sum::<u32>() as usize
}

#[inline(always)]
pub fn tally(words: Words<'_>, cells: &mut Cells) {
    for hit in words.iter().map(HitWord) {
        let cell = &mut cells[(hit.tick() % MAX_TICKS) as usize];
        *cell = cell.wrapping_add(1 << CELL_COUNT_SHIFT | u32::from(hit.charge()));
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

pub fn mark_crowded(ask: Crowding, ticks: &[i32], before: &[u32], first: usize, marks: &mut [u64]) {
    let mut low = ticks.partition_point(|&tick| tick < ticks[first] - ask.behind);
    let mut high = first;
    marks.fill(0);
    for bit in 0..64 * marks.len() {
        let tick = ticks[first + bit];
        while ticks[low] < tick - ask.behind {
            low += 1;
        }
        while high + 1 < ticks.len() && ticks[high] <= tick + ask.ahead {
            high += 1;
        }
        marks[bit / 64] |= u64::from(before[high].wrapping_sub(before[low]) >= ask.min_hits) << (bit % 64);
    }
}
