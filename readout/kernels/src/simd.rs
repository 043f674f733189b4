//! The inner loops, each in a plain form and in vector forms that give the same answers.

mod float;
mod plain;
#[cfg(target_arch = "x86_64")]
mod scatter;
#[cfg(target_arch = "x86_64")]
mod x86;

use std::ops::Range;

use readout_wire::Words;

pub use self::float::{Float, VectorLoop};

/// The most lanes in a vector. Slices that a vector form reads or writes past their end have this slack.
pub(crate) const LANES: usize = 16;

/// The most neighbours on each side that a vector form of [`Isa::find_crowded`] looks at.
pub(crate) const MAX_DEPTH: usize = 32;

/// A *cell* sums the hits of one tick: their number in the top 9 bits, their charge in the rest.
pub(crate) const CELL_COUNT_SHIFT: u32 = 23;

/// An instruction set that this processor has. Holding one is the proof that makes its code safe to run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Isa(Kind);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Plain,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "x86_64")]
    Avx512,
}

/// Calls the function of this name in the module for `$isa`.
macro_rules! dispatch {
    ($isa:expr, $function:ident($($argument:expr),*)) => {
        match $isa.0 {
            Kind::Plain => plain::$function($($argument),*),
            // SAFETY: `Isa::all` makes this kind only where the processor has the module's features.
            #[cfg(target_arch = "x86_64")]
            Kind::Avx2 => unsafe { x86::avx2::$function($($argument),*) },
            // SAFETY: as above.
            #[cfg(target_arch = "x86_64")]
            Kind::Avx512 => unsafe { x86::avx512::$function($($argument),*) },
        }
    };
}

/// Asks which entries of a timeline have at least `min_hits` hits near them.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Crowding {
    /// How many ticks before an entry count as near.
    pub behind: i32,
    /// How many ticks after it.
    pub ahead: i32,
    pub min_hits: u32,
}

impl Crowding {
    /// How many entries on one side, the entry itself included, settle the question. Each entry has a
    /// tick of its own and at least one hit, so neither more than `ticks + 1` nor `min_hits` can matter.
    fn depth(self, ticks: i32) -> usize {
        (ticks as usize + 1).min(self.min_hits as usize)
    }
}

impl Isa {
    /// Every instruction set that this processor has, the fastest last.
    pub fn all() -> Vec<Self> {
        let mut all = vec![Self(Kind::Plain)];
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("fma")
            && is_x86_feature_detected!("bmi1")
            && is_x86_feature_detected!("bmi2")
            && is_x86_feature_detected!("popcnt")
        {
            all.push(Self(Kind::Avx2));
            if is_x86_feature_detected!("avx512f") && is_x86_feature_detected!("avx512bw") {
                all.push(Self(Kind::Avx512));
            }
        }
        all
    }

    /// The fastest instruction set that this processor has.
    pub fn best() -> Self {
        Self::all().pop().unwrap_or(Self(Kind::Plain))
    }

    /// `avx512`, `avx2` or `portable`.
    pub fn name(self) -> &'static str {
        match self.0 {
            Kind::Plain => "portable",
            #[cfg(target_arch = "x86_64")]
            Kind::Avx2 => "avx2",
            #[cfg(target_arch = "x86_64")]
            Kind::Avx512 => "avx512",
        }
    }

    /// The number of `words` that are not hits in a frame of `frame_ticks`.
    #[inline]
    pub fn count_bad(self, words: Words<'_>, frame_ticks: u32) -> usize {
        if words.len() < LANES {
            return plain::count_bad(words, frame_ticks);
        }
        dispatch!(self, count_bad(words, frame_ticks))
    }

    /// Does the work of [`Self::tally`] and [`Self::sweep`], at a cost that goes by the hits and not the ticks.
    /// The words are big-endian, and each slice has room for the longest frame.
    pub(crate) fn rank(
        self,
        words: &[[u8; 4]],
        first_tick: i32,
        ticks: &mut [i32],
        sums: &mut [u32],
    ) -> usize {
        dispatch!(self, rank(words, first_tick, ticks, sums))
    }

    /// Decodes `words` and adds each hit to its tick's cell.
    pub(crate) fn tally(self, words: Words<'_>, cells: &mut Cells) {
        dispatch!(self, tally(words, cells))
    }

    /// Moves the occupied `cells` to the front of `sums`, with `first_tick` plus their index in `ticks`,
    /// and returns how many there were. `cells` is whole vectors long, and is left empty.
    pub(crate) fn sweep(
        self,
        cells: &mut [u32],
        first_tick: i32,
        ticks: &mut [i32],
        sums: &mut [u32],
    ) -> usize {
        dispatch!(self, sweep(cells, first_tick, ticks, sums))
    }

    /// Goes on with the running sums that start each of the two slices, over `sums`, which is whole vectors long.
    pub(crate) fn accumulate(self, sums: &[u32], hits_before: &mut [u32], charge_before: &mut [u64]) {
        dispatch!(self, accumulate(sums, hits_before, charge_before))
    }

    /// Lists those of `entries` that are crowded, and returns how many they are. `before[j]` is the number of hits in
    /// the entries before `j`. Both slices have a [timeline's](crate::timeline) margins.
    pub(crate) fn find_crowded(
        self,
        ask: Crowding,
        ticks: &[i32],
        before: &[u32],
        entries: Range<usize>,
        crowded: &mut [u32],
    ) -> usize {
        if ask.depth(ask.behind.max(ask.ahead)) > MAX_DEPTH {
            return plain::find_crowded(ask, ticks, before, entries, crowded);
        }
        dispatch!(self, find_crowded(ask, ticks, before, entries, crowded))
    }
}

/// One cell for each tick of a frame, with no vector across two cache lines.
#[derive(Debug)]
#[repr(align(64))]
pub(crate) struct Cells(pub [u32; readout_wire::hit::MAX_TICKS as usize]);
