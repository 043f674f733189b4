//! Chooses an instruction set at run time, and dispatches the inner loops to it. Each loop has a portable
//! form and vector forms that give the same results.

mod autovectorise;
mod portable;
#[cfg(target_arch = "x86_64")]
mod scatter_hits_by_tick;
#[cfg(target_arch = "x86_64")]
mod sorting_network;
#[cfg(test)]
mod tests;
#[cfg(target_arch = "x86_64")]
mod x86;

use std::ops::Range;
use std::sync::LazyLock;

use readout_wire::Words;

pub use self::autovectorise::{Float, VectorLoop};

/// The most lanes in a SIMD vector. A buffer needs this many spare elements if a vectorised loop reads or
/// writes past the end of its data.
pub const LANES: usize = 16;

/// The most neighbouring entries on each side that the vectorised versions of [`Isa::find_crowded`] look at.
pub(crate) const MAX_DEPTH: usize = 32;

/// The lowest bit of the hit count in a *cell*. A cell is a `u32` that sums the hits of one tick, with their
/// number in its high bits and their total charge in its low bits.
pub(crate) const CELL_COUNT_SHIFT: u32 = 23;

/// An instruction set that this processor supports. An `Isa` can be obtained only by detecting the
/// processor's features, so the code that it selects is safe to run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Isa(Kind);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Portable,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "x86_64")]
    Avx512,
}

/// Calls `$function` in the module that implements the instruction set `$isa`.
macro_rules! dispatch {
    ($isa:expr, $function:ident($($argument:expr),*)) => {
        match $isa.0 {
            Kind::Portable => portable::$function($($argument),*),
            // SAFETY: `Isa::all` returns `Avx2` only if the processor has the features that the module uses.
            #[cfg(target_arch = "x86_64")]
            Kind::Avx2 => unsafe { x86::avx2::$function($($argument),*) },
            // SAFETY: `Isa::all` returns `Avx512` only if the processor has the features that the module
            // uses.
            #[cfg(target_arch = "x86_64")]
            Kind::Avx512 => unsafe { x86::avx512::$function($($argument),*) },
        }
    };
}

/// The test for a *crowded* entry of ACWEC's tick table: at least `min_hits` hits lie within a window around
/// it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CrowdedTest {
    /// The window starts this many ticks before the occupied tick that is being tested.
    pub behind: i32,
    /// The window ends this many ticks after the occupied tick that is being tested.
    pub ahead: i32,
    pub min_hits: u32,
}

impl CrowdedTest {
    /// How many table entries on one side of the tested entry, including that entry, can affect the test if
    /// the window extends `ticks` ticks to that side. Each entry has its own tick and at least one hit, so
    /// this is at most `ticks + 1` and at most `min_hits`.
    fn depth(self, ticks: i32) -> usize {
        (ticks as usize + 1).min(self.min_hits as usize)
    }
}

impl Isa {
    /// Every instruction set that this processor has, the fastest last.
    pub fn all() -> Vec<Self> {
        let mut all = vec![Self(Kind::Portable)];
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

    /// The same instruction set, or AVX2 in place of AVX-512. With AVX-512, the compiler counts the true
    /// lanes of a comparison one by one.
    pub fn at_most_avx2(self) -> Self {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Kind::Avx512 => Self(Kind::Avx2),
            _ => self,
        }
    }

    /// The fastest instruction set that this processor has, or the one that `READOUT_ISA` names if the
    /// processor has that.
    #[inline]
    pub fn best() -> Self {
        static BEST: LazyLock<Isa> = LazyLock::new(|| {
            let all = Isa::all();
            let wanted = std::env::var_os("READOUT_ISA").unwrap_or_default();
            *all.iter().find(|isa| wanted == isa.name()).or(all.last()).unwrap_or(&Isa(Kind::Portable))
        });
        *BEST
    }

    /// The instruction set's name: `avx512`, `avx2` or `portable`.
    pub fn name(self) -> &'static str {
        match self.0 {
            Kind::Portable => "portable",
            #[cfg(target_arch = "x86_64")]
            Kind::Avx2 => "avx2",
            #[cfg(target_arch = "x86_64")]
            Kind::Avx512 => "avx512",
        }
    }

    /// Counts the `words` that are not valid hits in a frame of `frame_ticks` ticks.
    #[inline]
    pub fn count_bad(self, words: Words<'_>, frame_ticks: u32) -> usize {
        dispatch!(self, count_bad(words, frame_ticks))
    }

    /// Moves each of the big-endian `words` by its channel's shift, and writes those that land in the frame
    /// to the front of `out`, which must be [`LANES`] longer. Returns how many those are, and how many land
    /// outside `shift.known`.
    #[inline]
    pub fn shift_hits(self, words: &[[u8; 4]], shift: &Shift<'_>, out: &mut [[u8; 4]]) -> [usize; 2] {
        dispatch!(self, shift_hits(words, shift, out))
    }

    /// Appends an entry to a tick table for each tick that has hits, and returns their number. Its time
    /// depends on the hits, of which there may be [`SortBuffer::HITS`], and not on the ticks.
    #[inline]
    pub(crate) fn tabulate<'a>(
        self,
        banks: impl Iterator<Item = Words<'a>> + Clone,
        scratch: &mut SortBuffer,
        first_tick: i32,
        table: TableEnd<'_>,
    ) -> usize {
        dispatch!(self, tabulate(banks, scratch, first_tick, table))
    }

    /// Decodes `words`, and adds each hit to its tick's packed count and charge in `cells`.
    pub(crate) fn add_to_cells(self, words: Words<'_>, cells: &mut Cells) {
        dispatch!(self, add_to_cells(words, cells))
    }

    /// Packs the non-zero `cells` (each one tick's hit count and charge) into the front of `sums`, and
    /// returns how many there are. Each one's tick, which is `first_tick` plus its index, is written to
    /// `ticks`. `cells` must be a whole number of vectors long, and is left zeroed.
    pub(crate) fn sweep(
        self,
        cells: &mut [u32],
        first_tick: i32,
        ticks: &mut [i32],
        sums: &mut [u32],
    ) -> usize {
        dispatch!(self, sweep(cells, first_tick, ticks, sums))
    }

    /// Computes the running totals of the hit counts and charges that are packed in `sums`. The totals start
    /// from the first elements of `hits_before` and `charge_before`, and are written after them. `sums` must
    /// be a whole number of vectors long.
    pub(crate) fn accumulate(self, sums: &[u32], hits_before: &mut [u32], charge_before: &mut [u64]) {
        dispatch!(self, accumulate(sums, hits_before, charge_before))
    }

    /// Writes the indices of the `entries` that pass `test` to `crowded`, and returns their number.
    /// `before[j]` is the number of hits in the entries before `j`. `ticks` and `before` must include the
    /// tick table's padding at both ends.
    pub(crate) fn find_crowded(
        self,
        test: CrowdedTest,
        ticks: &[i32],
        before: &[u32],
        entries: Range<usize>,
        crowded: &mut [u32],
    ) -> usize {
        if test.depth(test.behind.max(test.ahead)) > MAX_DEPTH {
            return portable::find_crowded(test, ticks, before, entries, crowded);
        }
        dispatch!(self, find_crowded(test, ticks, before, entries, crowded))
    }
}

/// The packed hit count and charge of each tick of a frame, aligned so that no vector spans two cache lines.
#[derive(Debug)]
#[repr(align(64))]
pub(crate) struct Cells(pub [u32; readout_wire::hit_word::MAX_TICKS as usize]);

/// Room for the hit words of a frame while they are sorted.
#[derive(Debug)]
#[repr(align(64))]
pub(crate) struct SortBuffer(pub [u32; Self::HITS + 2 * LANES]);

impl SortBuffer {
    pub const HITS: usize = 4096;
}

/// A tick table's arrays from its end on. The running totals start with those of the entries so far. Each
/// array must have room for a vector beyond the new entries.
pub(crate) struct TableEnd<'a> {
    pub ticks: &'a mut [i32],
    pub hits_before: &'a mut [u32],
    pub charge_before: &'a mut [u64],
}

/// How [`Isa::shift_hits`] moves the hits of one module into a frame. All times are in ticks.
pub struct Shift<'a> {
    /// What to add to the hits of each channel.
    pub by_channel: &'a [i32; 16],
    /// What to add to every hit.
    pub base: i32,
    /// The length of the frame.
    pub frame_ticks: u32,
    /// The hits that land outside this range are counted.
    pub known: Range<i32>,
}

impl Shift<'_> {
    /// A shift that moves any hit out of every frame, which drops the hit.
    pub const DROP: i32 = i32::MIN / 2;
}
