//! A batch's hits in order, packed into a word each. They are sorted once, for all the engines that ask.

use std::ops::Range;
use std::sync::{Mutex, OnceLock, PoisonError};

use readout_kernels::merge_sort::sort_runs;
use readout_wire::hit::{HitWord, TICK_NS};

use super::{Hit, HitFrame, Hits, PackedAddress};

/// A hit within its frame: the tick, the [`PackedAddress`] and the charge, so that pulses sort as hits do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct SortedHit(u64);

impl SortedHit {
    const INPUT_SHIFT: u32 = 13;
    const TICK_SHIFT: u32 = Self::INPUT_SHIFT + PackedAddress::BITS;

    /// `module` is the input of its channel 0.
    #[inline]
    pub fn new(module: PackedAddress, word: HitWord) -> Self {
        // The channel and the charge lie in the word as they do here.
        let tick = u64::from(word.tick());
        let rest = u64::from(word.with_tick(0).0);
        Self(tick << Self::TICK_SHIFT | u64::from(module.0) << Self::INPUT_SHIFT | rest)
    }

    #[inline]
    pub fn packed_address(self) -> PackedAddress {
        PackedAddress((self.0 >> Self::INPUT_SHIFT) as u32 % (1 << PackedAddress::BITS))
    }

    #[inline]
    pub fn charge(self) -> u16 {
        HitWord(self.0 as u32).charge()
    }

    #[inline]
    pub(super) fn time_ns(self, frame: &HitFrame) -> i64 {
        frame.time_ns.start + (self.0 >> Self::TICK_SHIFT) as i64 * i64::from(TICK_NS)
    }

    #[inline]
    pub(super) fn hit(self, frame: &HitFrame) -> Hit {
        let input = self.packed_address();
        let time_ns = self.time_ns(frame);
        let charge = self.charge();
        let address = input.address();
        let roc = address.roc;
        let slot = address.slot;
        let channel = address.channel;
        Hit { time_ns, roc, port: input.port().number(), slot, channel, charge, frame: frame.number }
    }
}

/// A frame and its pulses, in order.
#[derive(Clone, Copy)]
pub(super) struct Train<'a> {
    pub frame: &'a HitFrame,
    pub pulses: &'a [SortedHit],
}

impl<'a> Train<'a> {
    /// The number of pulses before a time. A right `guess` spares the search.
    #[inline]
    pub fn before(self, time_ns: i64, guess: usize) -> usize {
        let is_before = |pulse: &SortedHit| pulse.time_ns(self.frame) < time_ns;
        match self.pulses.split_at_checked(guess) {
            Some((early, late))
                if early.last().is_none_or(is_before) && !late.first().is_some_and(is_before) =>
            {
                guess
            }
            _ => self.pulses.partition_point(is_before),
        }
    }

    pub fn within(self, time_ns: &Range<i64>) -> &'a [SortedHit] {
        let from = self.before(time_ns.start, 0);
        &self.pulses[from..self.before(time_ns.end, self.pulses.len()).max(from)]
    }
}

#[derive(Default)]
struct Buffers {
    pulses: Vec<SortedHit>,
    /// For each frame, where its pulses are.
    places: Vec<Range<usize>>,
    scratch: Vec<SortedHit>,
}

/// Filled by the first to ask. Its memory is kept for the batch's next use.
#[derive(Default)]
pub(super) struct Sorted {
    filled: OnceLock<Buffers>,
    spare: Mutex<Buffers>,
}

impl Sorted {
    #[inline]
    pub fn clear(&mut self) {
        if let Some(buffers) = self.filled.take() {
            self.spare = Mutex::new(buffers);
        }
    }

    fn fill(&self, hits: &Hits) -> Buffers {
        let mut buffers = std::mem::take(&mut *self.spare.lock().unwrap_or_else(PoisonError::into_inner));
        let Buffers { pulses, places, scratch } = &mut buffers;
        pulses.clear();
        places.clear();
        for frame in &hits.frames {
            let from = pulses.len();
            hits.packed_hits(frame).for_each(|bank| pulses.extend(bank));
            sort_runs(&mut pulses[from..], scratch);
            places.push(from..pulses.len());
        }
        buffers
    }
}

impl Hits {
    /// The pulses of each of a frame's banks, as they came.
    #[inline]
    pub fn packed_hits(&self, frame: &HitFrame) -> impl Iterator<Item = impl Iterator<Item = SortedHit>> {
        self.banks(frame).map(|(bank, words)| {
            let module = PackedAddress::new(bank.roc, bank.port, 0);
            words.raw().iter().map(move |&word| SortedHit::new(module, HitWord(u32::from_be_bytes(word))))
        })
    }

    /// The frames that reach into a stretch of time.
    pub(super) fn trains(&self, Range { start, end }: Range<i64>) -> impl Iterator<Item = Train<'_>> {
        let first = self.frames.partition_point(|frame| frame.time_ns.end <= start);
        let frames =
            (first..).zip(&self.frames[first..]).take_while(move |(_, frame)| frame.time_ns.start < end);
        frames.map(|(index, frame)| {
            let Buffers { pulses, places, .. } = self.sorted.filled.get_or_init(|| self.sorted.fill(self));
            Train { frame, pulses: &pulses[places[index].clone()] }
        })
    }
}
