//! Puts a frame's hit words in time order, and appends them to a [`TickTable`].
//!
//! A frame with few hits is [sorted](Isa::tabulate). In any other frame, the hits of each tick are summed in
//! a `u32` called a *cell*, and a [sweep](Isa::sweep) over every cell then packs those that are not empty.

use readout_wire::Words;
use readout_wire::hit_word::{HitWord, MAX_TICKS};

use super::tick_running_sums::TickTable;
use crate::simd::{Cells, Isa, LANES, SortBuffer, TableEnd};

/// If a frame has more ticks per hit than this, sorting is faster than a sweep, as measured on a Zen 5 core.
const SORT_ABOVE: usize = 7;

/// The buffers that are used to put one frame's hits in time order.
#[derive(Debug)]
pub struct TimeOrderer {
    isa: Isa,
    /// The packed hit count and charge of each tick of a frame. All are zero between frames.
    cells: Box<Cells>,
    /// The packed hit count and charge of each tick that has hits, in time order.
    sums: Vec<u32>,
    sort_buffer: Box<SortBuffer>,
    sorted: Vec<HitWord>,
}

impl TimeOrderer {
    pub fn new(isa: Isa) -> Self {
        let ticks = MAX_TICKS as usize;
        Self {
            isa,
            cells: Box::new(Cells([0; _])),
            sums: vec![0; ticks + LANES],
            sort_buffer: Box::new(SortBuffer([0; _])),
            sorted: Vec::with_capacity(ticks),
        }
    }

    /// Appends a frame of `length` ticks that starts at the relative tick `start`, and returns its number
    /// of hits. Every word must be a hit within the frame.
    #[inline]
    pub fn append<'a>(
        &mut self,
        table: &mut TickTable,
        start: i32,
        length: usize,
        banks: impl Iterator<Item = Words<'a>> + Clone,
    ) -> usize {
        let hits: usize = banks.clone().map(Words::len).sum();
        const { assert!(MAX_TICKS as usize / SORT_ABOVE <= SortBuffer::HITS) };
        table.reserve(MAX_TICKS as usize);
        let TickTable { end, ticks, hits_before, charge_before, .. } = table;
        let ticks = &mut ticks[*end..];
        let hits_before = &mut hits_before[*end..];
        let charge_before = &mut charge_before[*end..];
        if hits * SORT_ABOVE < length {
            let table = TableEnd { ticks, hits_before, charge_before };
            *end += self.isa.tabulate(banks, &mut self.sort_buffer, start, table);
            return hits;
        }
        banks.clone().for_each(|bank| self.isa.add_to_cells(bank, &mut self.cells));
        let cells = &mut self.cells.0[..length.next_multiple_of(LANES)];
        let occupied = self.isa.sweep(cells, start, ticks, &mut self.sums);
        self.isa.accumulate(&self.sums[..occupied.next_multiple_of(LANES)], hits_before, charge_before);
        // In a tick's packed sum, the hit count overflows before the charge does. An overflow can only lower
        // the count, so it shows as a total that differs from the frame's number of hits.
        if hits_before[occupied].wrapping_sub(hits_before[0]) as usize == hits {
            *end += occupied;
        } else {
            self.append_after_overflow(table, start, banks);
        }
        hits
    }

    #[cold]
    fn append_after_overflow<'a>(
        &mut self,
        table: &mut TickTable,
        start: i32,
        banks: impl Iterator<Item = Words<'a>>,
    ) {
        self.sorted.clear();
        banks.for_each(|bank| self.sorted.extend(bank.iter().map(HitWord)));
        self.sorted.sort_unstable();
        let TickTable { end, ticks, hits_before, charge_before, .. } = table;
        for alike in self.sorted.chunk_by(|a, b| a.tick() == b.tick()) {
            let charge = alike.iter().map(|hit| u64::from(hit.charge())).sum();
            ticks[*end] = start + alike[0].tick() as i32;
            hits_before[*end + 1] = hits_before[*end].wrapping_add(alike.len() as u32);
            charge_before[*end + 1] = charge_before[*end].wrapping_add(charge);
            *end += 1;
        }
    }
}
