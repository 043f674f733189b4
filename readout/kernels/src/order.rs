//! Puts a frame's hit words, in any order, onto the end of a [`Timeline`].
//!
//! A frame with few hits is sorted. One with many is not: its hits are added into one cell per tick, and
//! a sweep over the cells reads them back in time order, at a cost per frame rather than per hit.

use readout_wire::Words;
use readout_wire::hit::{HitWord, MAX_TICKS};

use crate::simd::{CELL_COUNT_SHIFT, Cells, Isa, LANES};
use crate::timeline::Timeline;

#[derive(Debug)]
pub struct Orderer {
    isa: Isa,
    /// Empty between frames.
    cells: Box<Cells>,
    sums: Vec<u32>,
    sorted: Vec<HitWord>,
}

impl Orderer {
    pub fn new(isa: Isa) -> Self {
        let ticks = MAX_TICKS as usize;
        Self { isa, cells: Box::new([0; _]), sums: vec![0; ticks + LANES], sorted: Vec::with_capacity(ticks) }
    }

    /// Appends a frame of `length` ticks that starts at the relative tick `start`, and returns its number
    /// of hits. Every word must be a hit within the frame.
    pub fn append<'a>(
        &mut self,
        timeline: &mut Timeline,
        start: i32,
        length: u32,
        banks: impl Iterator<Item = Words<'a>> + Clone,
    ) -> usize {
        let hits: usize = banks.clone().map(Words::len).sum();
        timeline.reserve(hits.min(length as usize));
        // Where sorting and sweeping were measured to cost the same.
        let ticks_per_hit = if self.isa.name() == "portable" { 16 } else { 128 };
        if hits * ticks_per_hit < length as usize || !self.sweep(timeline, start, length, hits, banks.clone())
        {
            self.sort(timeline, start, banks);
        }
        hits
    }

    fn sort<'a>(&mut self, timeline: &mut Timeline, start: i32, banks: impl Iterator<Item = Words<'a>>) {
        self.sorted.clear();
        banks.for_each(|bank| self.sorted.extend(bank.iter().map(HitWord)));
        self.sorted.sort_unstable();
        let Timeline { end, ticks, hits_before, charge_before, .. } = timeline;
        let (mut hits, mut charge, mut previous) = (hits_before[*end], charge_before[*end], u32::MAX);
        for hit in &self.sorted {
            *end += usize::from(hit.tick() != previous);
            (hits, charge, previous) =
                (hits.wrapping_add(1), charge.wrapping_add(hit.charge().into()), hit.tick());
            (ticks[*end - 1], hits_before[*end], charge_before[*end]) =
                (start + hit.tick() as i32, hits, charge);
        }
    }

    /// Returns false, with nothing appended, if some tick had more hits than a cell can count.
    fn sweep<'a>(
        &mut self,
        timeline: &mut Timeline,
        start: i32,
        length: u32,
        expected_hits: usize,
        banks: impl Iterator<Item = Words<'a>>,
    ) -> bool {
        banks.for_each(|bank| self.isa.tally(bank, &mut self.cells));
        let Timeline { end, ticks, hits_before, charge_before, .. } = timeline;
        let cells = &mut self.cells[..(length as usize).next_multiple_of(LANES)];
        let count = self.isa.sweep(cells, start, &mut ticks[*end..], &mut self.sums);

        let (mut hits, mut charge) = (hits_before[*end], charge_before[*end]);
        let totals = hits_before[*end + 1..].iter_mut().zip(&mut charge_before[*end + 1..]);
        for (&sum, (hits_so_far, charge_so_far)) in self.sums[..count].iter().zip(totals) {
            hits = hits.wrapping_add(sum >> CELL_COUNT_SHIFT);
            charge = charge.wrapping_add((sum % (1 << CELL_COUNT_SHIFT)).into());
            (*hits_so_far, *charge_so_far) = (hits, charge);
        }
        // A cell's count overflows before its charge does, and an overflow can only lose hits.
        let exact = hits.wrapping_sub(hits_before[*end]) as usize == expected_hits;
        *end += if exact { count } else { 0 };
        exact
    }
}
