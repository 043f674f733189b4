//! Puts a frame's hit words in time order, and appends them to a [`TickTable`].
//!
//! Only a frame with very few hits is sorted. In any other frame, the hits of each tick are summed in a `u32`
//! called a *cell*, and the non-empty cells are then packed in time order. If there are few, each one's
//! position is found by [ranking](Isa::rank) it in a bitmap. Otherwise a [sweep](Isa::sweep) visits every
//! cell.

use readout_wire::hit_word::{HitWord, MAX_TICKS};
use readout_wire::{ByteOrder, Words};

use super::tick_running_sums::TickTable;
use crate::simd::{Cells, Isa, LANES};

/// If a frame has more ticks per hit than this, sorting its hits is faster than [`Isa::rank`], as measured on
/// a Zen 4 core.
const SORT_ABOVE: usize = 768;
/// If a frame has more ticks per hit than this, [`Isa::rank`] is faster than [`Isa::sweep`], as measured on a
/// Zen 4 core.
const RANK_ABOVE: usize = 12;

/// The buffers that are used to put one frame's hits in time order.
#[derive(Debug)]
pub struct TimeOrderer {
    isa: Isa,
    /// The packed hit count and charge of each tick of a frame. All are zero between frames.
    cells: Box<Cells>,
    /// The packed hit count and charge of each tick that has hits, in time order.
    sums: Vec<u32>,
    /// A copy of all of a frame's words, contiguous and big-endian.
    words: Vec<[u8; 4]>,
    sorted: Vec<HitWord>,
}

impl TimeOrderer {
    pub fn new(isa: Isa) -> Self {
        let ticks = MAX_TICKS as usize;
        Self {
            isa,
            cells: Box::new(Cells([0; _])),
            sums: vec![0; ticks + LANES],
            words: Vec::with_capacity(ticks),
            sorted: Vec::with_capacity(ticks),
        }
    }

    /// Appends a frame of `length` ticks that starts at the relative tick `start`, and returns its number
    /// of hits. Every word must be a hit within the frame.
    pub fn append<'a>(
        &mut self,
        table: &mut TickTable,
        start: i32,
        length: usize,
        banks: impl Iterator<Item = Words<'a>> + Clone,
    ) -> usize {
        let hits: usize = banks.clone().map(Words::len).sum();
        table.reserve(MAX_TICKS as usize);
        let ticks = &mut table.ticks[table.end..];
        let occupied = if hits * SORT_ABOVE < length {
            None
        } else if hits * RANK_ABOVE < length {
            self.gather(banks.clone());
            Some(self.isa.rank(&self.words, start, ticks, &mut self.sums))
        } else {
            banks.clone().for_each(|bank| self.isa.add_to_cells(bank, &mut self.cells));
            Some(self.isa.sweep(
                &mut self.cells.0[..length.next_multiple_of(LANES)],
                start,
                ticks,
                &mut self.sums,
            ))
        };
        if !occupied.is_some_and(|occupied| self.accumulate(table, occupied, hits)) {
            self.sort(table, start, banks);
        }
        hits
    }

    /// Copies the words of all banks into `self.words`.
    fn gather<'a>(&mut self, banks: impl Iterator<Item = Words<'a>>) {
        self.words.clear();
        banks.for_each(|bank| match bank.order() {
            ByteOrder::Big => self.words.extend_from_slice(bank.raw()),
            ByteOrder::Little => self.words.extend(bank.iter().map(u32::to_be_bytes)),
        });
    }

    /// Appends the first `occupied` values of `sums` to the table as entries. Returns false, and appends
    /// nothing, if some tick had so many hits that its packed count overflowed.
    fn accumulate(&self, table: &mut TickTable, occupied: usize, hits: usize) -> bool {
        let TickTable { end, hits_before, charge_before, .. } = table;
        let sums = &self.sums[..occupied.next_multiple_of(LANES)];
        self.isa.accumulate(sums, &mut hits_before[*end..], &mut charge_before[*end..]);
        // In a tick's packed sum, the hit count overflows before the charge does. An overflow can only lower
        // the count, so it shows as a total that differs from the frame's number of hits.
        let is_exact = hits_before[*end + occupied].wrapping_sub(hits_before[*end]) as usize == hits;
        *end += if is_exact { occupied } else { 0 };
        is_exact
    }

    /// Appends a frame by sorting its hits. This is used for very few hits, and after a tick's packed hit
    /// count has overflowed.
    fn sort<'a>(&mut self, table: &mut TickTable, start: i32, banks: impl Iterator<Item = Words<'a>>) {
        self.sorted.clear();
        banks.for_each(|bank| self.sorted.extend(bank.iter().map(HitWord)));
        sort_by_tick(&mut self.sorted);
        let TickTable { end, ticks, hits_before, charge_before, .. } = table;
        let mut hits = hits_before[*end];
        let mut charge = charge_before[*end];
        let mut previous = u32::MAX;
        for hit in &self.sorted {
            *end += usize::from(hit.tick() != previous);
            hits = hits.wrapping_add(1);
            charge = charge.wrapping_add(hit.charge().into());
            previous = hit.tick();
            ticks[*end - 1] = start + hit.tick() as i32;
            hits_before[*end] = hits;
            charge_before[*end] = charge;
        }
    }
}

/// Sorts hits by their ticks. A few hits are sorted by counting, for each hit, the hits that precede it. That
/// has no branch that depends on the data, so it is faster than an insertion sort.
#[inline]
fn sort_by_tick(hits: &mut [HitWord]) {
    const FEW: usize = 24;
    if hits.len() > FEW {
        return hits.sort_unstable();
    }
    let mut unsorted = [HitWord(0); FEW];
    let mut keys = [0; FEW];
    for (index, &hit) in hits.iter().enumerate() {
        unsorted[index] = hit;
        // The index makes the keys of hits with equal ticks differ, so that their positions differ.
        keys[index] = hit.tick() as i32 * FEW as i32 + index as i32;
    }
    let mut positions = [0; FEW];
    for &key in &keys[..hits.len()] {
        for (position, &other) in positions.iter_mut().zip(&keys) {
            *position += u32::from(other > key);
        }
    }
    for (hit, position) in unsorted.into_iter().zip(positions).take(hits.len()) {
        hits[position as usize] = hit;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_number_of_hits_is_sorted_by_tick_and_none_is_lost() {
        for count in 0..40 {
            let hit =
                |index: u32| HitWord::new([MAX_TICKS - 1, 0, 9, index][index as usize % 4], 3, index as u16);
            let mut hits: Vec<_> = (0..count).map(hit).collect();
            let mut expected = hits.clone();
            expected.sort_unstable();
            sort_by_tick(&mut hits);
            assert_eq!(hits, expected);
        }
    }
}
