//! The inner loops, each in a plain form and in vector forms that give the same answers.

mod float;
mod plain;
#[cfg(target_arch = "x86_64")]
mod x86;

use readout_wire::Words;

pub(crate) use self::float::{Float, Loop};

/// The most lanes in a vector. Slices that a vector form reads or writes past their end have this slack.
pub(crate) const LANES: usize = 16;

/// The most neighbours on each side that a vector form of [`Isa::mark_crowded`] looks at.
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

    /// Sets bit `i` of `marks` if entry `first + i` is crowded. `before[j]` is the number of hits in the
    /// entries before `j`. Both slices reach [`MAX_DEPTH`] entries past the marked ones on each side.
    pub(crate) fn mark_crowded(
        self,
        ask: Crowding,
        ticks: &[i32],
        before: &[u32],
        first: usize,
        marks: &mut [u64],
    ) {
        if ask.depth(ask.behind.max(ask.ahead)) > MAX_DEPTH {
            return plain::mark_crowded(ask, ticks, before, first, marks);
        }
        dispatch!(self, mark_crowded(ask, ticks, before, first, marks))
    }
}

/// One cell for each tick of a frame.
pub(crate) type Cells = [u32; readout_wire::hit::MAX_TICKS as usize];
