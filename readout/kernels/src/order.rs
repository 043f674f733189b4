//! Puts a frame's hit words, in any order, onto the end of a [`Timeline`].
//!
//! Only a frame with very few hits is sorted. In any other, the hits of each tick are added into a *cell*, and the
//! occupied cells are brought together in order: by [ranking](Isa::rank) if they are few, and else by
//! [sweeping](Isa::sweep) them all.

use readout_wire::hit::{HitWord, MAX_TICKS};
use readout_wire::{ByteOrder, Words};

use crate::simd::{Cells, Isa, LANES};
use crate::timeline::Timeline;

/// Where sorting and ranking cost about the same on a Zen 4 core, in ticks for each hit; and ranking and sweeping.
const SORT_ABOVE: usize = 768;
const RANK_ABOVE: usize = 12;

#[derive(Debug)]
pub struct Orderer {
    isa: Isa,
    /// One for each tick. Empty between frames.
    cells: Box<Cells>,
    /// The occupied ones.
    sums: Vec<u32>,
    /// A frame's words in one piece, big-endian.
    words: Vec<[u8; 4]>,
    sorted: Vec<HitWord>,
}

impl Orderer {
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
        timeline: &mut Timeline,
        start: i32,
        length: usize,
        banks: impl Iterator<Item = Words<'a>> + Clone,
    ) -> usize {
        let hits: usize = banks.clone().map(Words::len).sum();
        timeline.reserve(MAX_TICKS as usize);
        let ticks = &mut timeline.ticks[timeline.end..];
        let occupied = if hits * SORT_ABOVE < length {
            None
        } else if hits * RANK_ABOVE < length {
            self.gather(banks.clone());
            Some(self.isa.rank(&self.words, start, ticks, &mut self.sums))
        } else {
            banks.clone().for_each(|bank| self.isa.tally(bank, &mut self.cells));
            Some(self.isa.sweep(
                &mut self.cells.0[..length.next_multiple_of(LANES)],
                start,
                ticks,
                &mut self.sums,
            ))
        };
        if !occupied.is_some_and(|occupied| self.accumulate(timeline, occupied, hits)) {
            self.sort(timeline, start, banks);
        }
        hits
    }

    fn gather<'a>(&mut self, banks: impl Iterator<Item = Words<'a>>) {
        self.words.clear();
        banks.for_each(|bank| match bank.order() {
            ByteOrder::Big => self.words.extend_from_slice(bank.raw()),
            ByteOrder::Little => self.words.extend(bank.iter().map(u32::to_be_bytes)),
        });
    }

    /// Makes entries of the `occupied` cells, unless some tick had more hits than a cell can count.
    fn accumulate(&self, timeline: &mut Timeline, occupied: usize, hits: usize) -> bool {
        let Timeline { end, hits_before, charge_before, .. } = timeline;
        let sums = &self.sums[..occupied.next_multiple_of(LANES)];
        self.isa.accumulate(sums, &mut hits_before[*end..], &mut charge_before[*end..]);
        // A cell's count overflows before its charge does, and an overflow can only lose hits.
        let is_exact = hits_before[*end + occupied].wrapping_sub(hits_before[*end]) as usize == hits;
        *end += if is_exact { occupied } else { 0 };
        is_exact
    }

    fn sort<'a>(&mut self, timeline: &mut Timeline, start: i32, banks: impl Iterator<Item = Words<'a>>) {
        self.sorted.clear();
        banks.for_each(|bank| self.sorted.extend(bank.iter().map(HitWord)));
        self.sorted.sort_unstable();
        let Timeline { end, ticks, hits_before, charge_before, .. } = timeline;
        let mut hits = hits_before[*end];
        let mut charge = charge_before[*end];
        let mut previous = u32::MAX;
        for hit in &self.sorted {
            *end += usize::from(hit.tick() != previous);
            (hits, charge, previous) =
                (hits.wrapping_add(1), charge.wrapping_add(hit.charge().into()), hit.tick());
            (ticks[*end - 1], hits_before[*end], charge_before[*end]) =
                (start + hit.tick() as i32, hits, charge);
        }
    }
}
