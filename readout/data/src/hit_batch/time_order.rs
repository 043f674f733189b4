//! Puts a batch's hits in time order. They are sorted at most once, and all engines share the result.

use std::ops::Range;
use std::sync::{Mutex, OnceLock, PoisonError};

use readout_kernels::Isa;
use readout_kernels::merge_sort::sort_runs;
use readout_wire::hit_word::HitWord;

use super::{HitFrame, Hits};
use crate::{PackedAddress, SortedHit};

/// A frame, and its hits in time order.
#[derive(Clone, Copy)]
pub(crate) struct SortedFrame<'a> {
    pub frame: &'a HitFrame,
    pub hits: &'a [SortedHit],
}

impl<'a> SortedFrame<'a> {
    /// Returns the number of hits before `time_ns`. If `guess` is that number or a little less, no
    /// search is needed.
    #[inline]
    pub fn count_before(self, time_ns: i64, guess: usize) -> usize {
        let is_before = |hit: &SortedHit| hit.time_ns(self.frame.time_ns.start) < time_ns;
        if let Some([last, next @ ..]) =
            self.hits.get(guess.wrapping_sub(1)..).and_then(<[_]>::first_chunk::<5>)
            && is_before(last)
            && !is_before(&next[3])
        {
            return guess + next[..3].iter().filter(|hit| is_before(hit)).count();
        }
        self.hits.partition_point(is_before)
    }

    /// Returns the hits whose times are in `time_ns`.
    pub fn within(self, time_ns: &Range<i64>) -> &'a [SortedHit] {
        let from = self.count_before(time_ns.start, 0);
        &self.hits[from..self.count_before(time_ns.end, self.hits.len()).max(from)]
    }
}

#[derive(Default)]
struct Buffers {
    hits: Vec<SortedHit>,
    /// For each frame, the indices of its hits in `hits`.
    frame_ranges: Vec<Range<usize>>,
    scratch: Vec<SortedHit>,
}

/// A cache of a batch's hits in time order. The first engine that needs that order fills the cache, and its
/// memory is reused when the batch is.
#[derive(Default)]
pub(super) struct SortCache {
    filled: OnceLock<Buffers>,
    spare: Mutex<Buffers>,
}

impl SortCache {
    #[inline]
    pub fn clear(&mut self) {
        if let Some(buffers) = self.filled.take() {
            self.spare = Mutex::new(buffers);
        }
    }

    fn sort(&self, batch: &Hits) -> Buffers {
        let mut buffers = std::mem::take(&mut *self.spare.lock().unwrap_or_else(PoisonError::into_inner));
        let Buffers { hits, frame_ranges, scratch } = &mut buffers;
        hits.clear();
        frame_ranges.clear();
        Isa::best().vectorise_closure(
            #[inline(always)]
            || {
                for frame in &batch.frames {
                    let from = hits.len();
                    for bank in batch.packed_hits(frame) {
                        hits.extend(bank);
                    }
                    sort_runs(&mut hits[from..], scratch);
                    frame_ranges.push(from..hits.len());
                }
            },
        );
        buffers
    }
}

impl Hits {
    /// Returns the packed hits of each of a frame's FADC banks, in order of arrival.
    #[inline]
    fn packed_hits(&self, frame: &HitFrame) -> impl Iterator<Item = impl Iterator<Item = SortedHit>> {
        self.banks(frame).map(|(bank, words)| {
            let module = PackedAddress::new(bank.roc, bank.port, 0);
            words.raw().iter().map(move |&word| SortedHit::new(module, HitWord(u32::from_be_bytes(word))))
        })
    }

    /// Returns the frames that overlap a range of time. The first call sorts the whole batch.
    pub(crate) fn sorted_frames(
        &self,
        Range { start, end }: Range<i64>,
    ) -> impl Iterator<Item = SortedFrame<'_>> {
        let first = self.frames.partition_point(|frame| frame.time_ns.end <= start);
        let frames =
            (first..).zip(&self.frames[first..]).take_while(move |(_, frame)| frame.time_ns.start < end);
        frames.map(|(index, frame)| {
            let Buffers { hits, frame_ranges, .. } =
                self.sort_cache.filled.get_or_init(|| self.sort_cache.sort(self));
            SortedFrame { frame, hits: &hits[frame_ranges[index].clone()] }
        })
    }
}
