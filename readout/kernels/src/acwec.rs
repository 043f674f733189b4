//! Adaptive Crawling Window Event Clustering, in both of its definitions. With N = `min_hits` and
//! T = `window_ns`, and every comparison inclusive:
//!
//! - **Window.** Take the earliest unassigned hit and those within T after it. If there are N, they are a
//!   cluster. Otherwise that one hit is noise. Repeat.
//! - **Density.** A hit is a core if N hits, itself included, lie within T of it. Cores within T of each
//!   other are in one cluster. Any other hit joins the earliest cluster that has a core within T.
//!
//! Hits are first merged into a table with one *entry* for each occupied tick. Both definitions then need to
//! know which entries are *crowded*, meaning that N hits lie within the entry's window. Vector code tests
//! many entries at a time, and the *crawl*, which forms the clusters, visits only the crowded ones. A cluster
//! is always a contiguous stretch of time, so its members are exactly the hits from its start to its end.

mod parallel;
mod tick_running_sums;
mod time_order;

use std::collections::VecDeque;
use std::hint::select_unpredictable;
use std::num::NonZeroU64;
use std::ops::Range;

use readout_wire::Words;
use readout_wire::hit_word::{MAX_TICKS, TICK_NS};

pub use self::parallel::{Part, Preparer};
use self::tick_running_sums::TickTable;
use self::time_order::TimeOrderer;
use crate::simd::{CrowdedTest, Isa, LANES, VectorLoop};

/// The largest allowed [`Rules::window_ns`].
pub const MAX_WINDOW_NS: u32 = 10_000_000;
/// The largest allowed [`Rules::max_span_ns`]. It bounds the memory that the hits of an unfinished event use.
pub const MAX_SPAN_NS: u32 = 100_000_000;

const TICK: i64 = TICK_NS as i64;

/// Clusters are formed as soon as this many entries of the tick table are unexamined, while those entries are
/// still in the CPU cache.
const CRAWL_ENTRIES: usize = 1024;
/// Clusters are also formed as soon as the tick table spans this many ticks, so that its relative ticks fit
/// in 32 bits.
const CRAWL_TICKS: i64 = 1 << 27;

/// The definition of a cluster. N is [`Rules::min_hits`] and T is [`Rules::window_ns`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// A cluster is the earliest unassigned hit and the hits within T after it, if they number at least N.
    Window,
    /// One-dimensional DBSCAN. A hit is a *core* if N hits lie within T of it, and a cluster is a chain of
    /// cores together with their neighbouring hits.
    Density,
}

/// The parameters that decide which hits form an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rules {
    /// The definition of a cluster.
    pub mode: Mode,
    /// N, the number of hits that a window must hold. At least 1.
    pub min_hits: u32,
    /// T, the length of the window. At most [`MAX_WINDOW_NS`].
    pub window_ns: u32,
    /// The longest time from an event's first hit to its last. A longer cluster is cut into several events.
    /// At most [`MAX_SPAN_NS`].
    pub max_span_ns: u32,
}

/// A cluster of hits, or one piece of a cluster that was cut for exceeding [`Rules::max_span_ns`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Event {
    /// The time of the first hit.
    pub start_ns: i64,
    /// The time of the last hit.
    pub end_ns: i64,
    /// The sum of the hits' charges.
    pub charge: u64,
    /// The number of hits.
    pub hits: u32,
    /// A combination of the bits [`Event::CUT`] and [`Event::NEAR_GAP`].
    pub flags: u32,
}

impl Event {
    /// The flag for an event that is one piece of a cluster longer than [`Rules::max_span_ns`].
    pub const CUT: u32 = 1;
    /// The flag for an event with a hit within [`Rules::window_ns`] of a gap, which is a stretch of time with
    /// some or all of its data missing.
    pub const NEAR_GAP: u32 = 2;
}

/// A cluster of [`Mode::Density`] that may still grow. It starts at the tick table's entry
/// `Acwec::unassigned`.
#[derive(Clone, Copy, Debug)]
struct OpenCluster {
    last_core: i64,
    flags: u32,
}

/// The state of ACWEC clustering over one sequence of frames. The events do not depend on when
/// [`Acwec::collect`] is called.
#[derive(Debug)]
pub struct Acwec {
    rules: Rules,
    /// `Rules::window_ns` in whole ticks. Likewise, `span` is `Rules::max_span_ns` in whole ticks. Hits are
    /// whole ticks apart, so rounding down changes no result.
    window: i32,
    span: i32,
    isa: Isa,
    orderer: TimeOrderer,
    table: TickTable,
    /// A buffer for the indices of the crowded table entries, which are those with at least `min_hits` hits
    /// in their window.
    crowded: Vec<u32>,
    /// Every hit before this tick has been pushed.
    known_until: i64,
    /// The first entry of `table` that has not yet been tested for having `min_hits` hits in its window.
    unexamined: usize,
    /// The first entry of `table` that is not in an event yet but may still join one.
    unassigned: usize,
    open: Option<OpenCluster>,
    /// Events that have been formed but not yet checked for nearby gaps and collected.
    found: Vec<Event>,
    /// The stretches of time with missing data, in ns.
    gaps: VecDeque<Range<i64>>,
    pushed_hits: u64,
    collected_hits: u64,
    collected_charge: u64,
}

impl Acwec {
    /// Creates a clustering that has seen no frames. Its inner loops will use the instruction set `isa`.
    ///
    /// # Panics
    ///
    /// If a field of `rules` is out of its range.
    pub fn new(rules: Rules, isa: Isa) -> Self {
        assert!(rules.min_hits >= 1 && rules.window_ns <= MAX_WINDOW_NS && rules.max_span_ns <= MAX_SPAN_NS);
        let capacity = 4 * MAX_TICKS as usize;
        Self {
            rules,
            window: (rules.window_ns / TICK_NS) as i32,
            span: (rules.max_span_ns / TICK_NS) as i32,
            isa,
            orderer: TimeOrderer::new(isa),
            table: TickTable::new(capacity),
            crowded: vec![0; capacity],
            known_until: 0,
            unexamined: TickTable::START,
            unassigned: TickTable::START,
            open: None,
            found: Vec::with_capacity(capacity),
            gaps: VecDeque::with_capacity(1024),
            pushed_hits: 0,
            collected_hits: 0,
            collected_charge: 0,
        }
    }

    /// Adds a frame, which must not start before the previous one ended, and returns its number of hits. The
    /// words may be in any order, but each must be a hit within the frame, as [`Isa::count_bad`] checks.
    pub fn push_frame<'a>(
        &mut self,
        time_ns: Range<i64>,
        banks: impl Iterator<Item = Words<'a>> + Clone,
    ) -> usize {
        let start = time_ns.start / TICK;
        let end = time_ns.end / TICK;
        let first = self.begin_frame(start);
        let length = (end - start) as usize;
        let hits = self.orderer.append(&mut self.table, first, length, banks);
        self.known_until = end;
        self.pushed_hits += hits as u64;
        hits
    }

    /// Prepares the tick table for a frame that begins at the tick `start`, and returns that tick as a
    /// relative one.
    #[inline]
    fn begin_frame(&mut self, start: i64) -> i32 {
        self.known_until = start;
        if self.table.end - self.unexamined > CRAWL_ENTRIES || start - self.table.origin > CRAWL_TICKS {
            self.crawl();
        }
        self.table.relative(start)
    }

    /// Records that data is missing from a stretch of time, which must not start before the last frame
    /// pushed.
    pub fn mark_gap(&mut self, time_ns: Range<i64>) {
        match self.gaps.back_mut() {
            _ if time_ns.is_empty() => {}
            Some(last) if last.end >= time_ns.start => last.end = last.end.max(time_ns.end),
            _ => self.gaps.push_back(time_ns),
        }
    }

    /// Declares that no further frame will start before `time_ns`, so that the events before it can be
    /// collected.
    pub fn advance_to(&mut self, time_ns: i64) {
        self.known_until = self.known_until.max(time_ns / TICK);
    }

    /// The parameters with which this clustering was created.
    pub fn rules(&self) -> Rules {
        self.rules
    }

    /// Appends the events that no later frame can change, in time order.
    pub fn collect(&mut self, events: &mut impl Extend<Event>) {
        self.crawl();
        // Hold back an event that ends within one window of `known_until`. Its hits are final, but its
        // `NEAR_GAP` flag is not, because the next frame may be lost.
        let window_ns = i64::from(self.rules.window_ns);
        let ready = self
            .found
            .partition_point(|event| event.end_ns + window_ns < self.known_until.saturating_mul(TICK));
        for event in &mut self.found[..if self.gaps.is_empty() { 0 } else { ready }] {
            while self.gaps.front().is_some_and(|gap| gap.end + window_ns <= event.start_ns) {
                self.gaps.pop_front();
            }
            // Neighbouring hits of an event are at most one window apart. So if the event overlaps a gap that
            // is widened by one window on each side, one of its hits lies inside the widened gap.
            if self.gaps.front().is_some_and(|gap| gap.start - window_ns <= event.end_ns) {
                event.flags |= Event::NEAR_GAP;
            }
        }
        let add =
            |[hits, charge]: [u64; 2], event: &Event| [hits + u64::from(event.hits), charge + event.charge];
        [self.collected_hits, self.collected_charge] =
            self.found[..ready].iter().fold([self.collected_hits, self.collected_charge], add);
        events.extend(self.found[..ready].iter().copied());
        self.found.drain(..ready);
        let collected_until_ns = self.collected_until_ns();
        while self.gaps.front().is_some_and(|gap| gap.end + window_ns <= collected_until_ns) {
            self.gaps.pop_front();
        }
    }

    /// Appends all the remaining events. The next frame may start at any time.
    pub fn finish(&mut self, events: &mut impl Extend<Event>) {
        self.known_until = i64::MAX / (2 * TICK) + CRAWL_TICKS;
        self.collect(events);
        self.known_until = 0;
        self.table.origin = 0;
    }

    /// Every event that starts before this time has been collected.
    pub fn collected_until_ns(&self) -> i64 {
        let next = if self.unassigned < self.table.end {
            self.table.tick(self.unassigned)
        } else {
            self.known_until
        };
        self.found.first().map_or(next * TICK, |event| event.start_ns)
    }

    /// The number of hits in the events that have been collected.
    pub fn clustered_hits(&self) -> u64 {
        self.collected_hits
    }

    /// The charge of those hits.
    pub fn clustered_charge(&self) -> u64 {
        self.collected_charge
    }

    /// The number of hits that are known to be in no event.
    pub fn noise_hits(&self) -> u64 {
        let undecided = self.table.totals(self.unassigned..self.table.end).0;
        let found: u64 = self.found.iter().map(|event| u64::from(event.hits)).sum();
        self.pushed_hits - self.collected_hits - found - u64::from(undecided)
    }

    #[inline]
    fn crowded_test(&self) -> CrowdedTest {
        let behind = if self.rules.mode == Mode::Density { self.window } else { 0 };
        CrowdedTest { behind, ahead: self.window, min_hits: self.rules.min_hits }
    }

    /// Finds the crowded table entries (those with at least `min_hits` hits in their window), and forms
    /// clusters from them. An entry is tested only once all the frames that its window covers have been
    /// pushed.
    fn crawl(&mut self) {
        let horizon = self.known_until - i64::from(self.window);
        let entries = self.unexamined..self.table.find(horizon).max(self.unexamined);
        let test = self.crowded_test();

        let mut crowded = std::mem::take(&mut self.crowded);
        crowded.resize(crowded.len().max(entries.len() + LANES), 0);
        let (ticks, hits_before) = self.table.seal();
        let count = self.isa.find_crowded(test, ticks, hits_before, entries.clone(), &mut crowded);
        self.isa.at_most_avx2().vectorise(Crawl { acwec: self, crowded: &crowded[..count], horizon });
        self.crowded = crowded;

        // Keep the entries up to one window before `horizon`. A core hit that is found later counts them as
        // neighbours, and may take them into its cluster.
        let first_reachable = self.table.find(horizon - i64::from(test.behind));
        if self.open.is_none() {
            self.unassigned = self.unassigned.max(first_reachable);
        }
        self.unexamined = entries.end;
        // Discarding old entries copies the remaining ones to the front of the table, so wait until at least
        // half of the entries can be discarded.
        let keep = self.unassigned.min(first_reachable);
        if keep - TickTable::START >= self.table.end - keep
            || self.known_until - self.table.origin > CRAWL_TICKS
        {
            self.table.discard(keep, self.known_until);
            self.unexamined -= keep - TickTable::START;
            self.unassigned -= keep - TickTable::START;
        }
    }

    /// Forms the clusters of [`Mode::Window`]. Each starts at one of the `crowded` table entries (those with
    /// `min_hits` hits in their window) that is not in the previous cluster.
    #[inline(always)]
    fn crawl_windows(&mut self, crowded: &[u32]) {
        let mut first_free_tick = self.table.ticks[self.unassigned];
        for chunk in crowded.chunks(64) {
            let firsts = select(chunk, &self.table.ticks, |tick| {
                let is_first = tick >= first_free_tick;
                first_free_tick = select_unpredictable(is_first, tick + self.window + 1, first_free_tick);
                is_first
            });
            for first in firsts.map(|index| chunk[index] as usize) {
                self.unassigned = first;
                self.close_cluster(self.window_end(first), 0);
            }
        }
    }

    /// Forms the clusters of [`Mode::Density`] from `cores`, the indices of the table entries that hold core
    /// hits. Any core that is found later will be at or after the tick `horizon`.
    #[inline(always)]
    fn crawl_cores(&mut self, cores: &[u32], horizon: i64) {
        let Some((&first, &last)) = cores.first().zip(cores.last()) else {
            return self.update_open_cluster(horizon);
        };
        self.close_unless_reached_from(self.table.tick(first as usize));
        if self.open.is_none() {
            self.begin_cluster(first as usize);
        }
        let mut flags = self.open.map_or(0, |open| open.flags);
        let mut previous = self.table.ticks[first as usize];
        for (skipped, chunk) in (0..).step_by(64).zip(cores.chunks(64)) {
            let firsts = select(chunk, &self.table.ticks, |tick| {
                tick - std::mem::replace(&mut previous, tick) > self.window
            });
            for index in firsts.map(|index| skipped + index) {
                self.close_cluster(self.window_end(cores[index - 1] as usize), std::mem::take(&mut flags));
                self.begin_cluster(cores[index] as usize);
            }
        }
        self.open = Some(OpenCluster { last_core: self.table.tick(last as usize), flags });
        self.update_open_cluster(horizon);
    }

    /// The index just past the last entry that is within the window after `entry`.
    #[inline(always)]
    fn window_end(&self, entry: usize) -> usize {
        self.table.end_of(entry, self.table.ticks[entry] + self.window)
    }

    /// Begins a cluster at the earliest table entry that is within one window before the entry `core`, and is
    /// not already in an event.
    #[inline(always)]
    fn begin_cluster(&mut self, core: usize) {
        self.unassigned =
            self.table.start_of(core, self.table.ticks[core] - self.window).max(self.unassigned);
    }

    /// Closes the open cluster, unless a core hit at or after the tick `horizon` could extend it.
    fn update_open_cluster(&mut self, horizon: i64) {
        self.close_unless_reached_from(horizon);
        // A cluster might grow for ever, so emit now any pieces of it that have reached `max_span_ns`.
        if let Some(open) = self.open {
            let flags = open.flags | self.cut(self.table.find(open.last_core + 1));
            self.open = Some(OpenCluster { flags, ..open });
        }
    }

    /// Closes the open cluster if a core hit at `tick` would be too far away to extend it.
    fn close_unless_reached_from(&mut self, tick: i64) {
        let window = i64::from(self.window);
        if let Some(open) = self.open.take_if(|open| tick - open.last_core > window) {
            self.close_cluster(self.table.find(open.last_core + window + 1), open.flags);
        }
    }

    /// Ends the cluster that consists of the table entries `self.unassigned..end`.
    #[inline(always)]
    fn close_cluster(&mut self, end: usize, flags: u32) {
        let flags = flags | self.cut(end);
        self.emit(end, flags);
    }

    /// Cuts the current cluster, which extends at least to the table entry before `end`, into pieces no
    /// longer than `max_span_ns`, and emits all but the last piece. Returns [`Event::CUT`] if it was cut, and
    /// otherwise 0.
    #[inline(always)]
    fn cut(&mut self, end: usize) -> u32 {
        let mut flags = 0;
        while self.table.ticks[end - 1] - self.table.ticks[self.unassigned] > self.span {
            flags = self.cut_one();
        }
        flags
    }

    #[cold]
    fn cut_one(&mut self) -> u32 {
        self.emit(
            self.table.end_of(self.unassigned, self.table.ticks[self.unassigned] + self.span),
            Event::CUT,
        );
        Event::CUT
    }

    /// Makes an event of the table entries `self.unassigned..end`.
    #[inline(always)]
    fn emit(&mut self, end: usize, flags: u32) {
        let first = std::mem::replace(&mut self.unassigned, end);
        let (hits, charge) = self.table.totals(first..end);
        let start_ns = self.table.tick(first) * TICK;
        let end_ns = self.table.tick(end - 1) * TICK;
        self.found.push(Event { start_ns, end_ns, charge, hits, flags });
    }
}

/// The loop that forms clusters from the tick table's crowded entries (those with `min_hits` hits in their
/// window). It is compiled for each instruction set, because counting and finding bits is slow with the
/// portable instructions.
struct Crawl<'a> {
    acwec: &'a mut Acwec,
    crowded: &'a [u32],
    horizon: i64,
}

impl VectorLoop for Crawl<'_> {
    #[inline(always)]
    fn run<const WIDTH: usize, const FUSED: bool>(self) {
        match self.acwec.rules.mode {
            Mode::Window => self.acwec.crawl_windows(self.crowded),
            Mode::Density => self.acwec.crawl_cores(self.crowded, self.horizon),
        }
    }
}

/// Returns the positions in `entries` of the entries whose ticks satisfy `is_wanted`. There may be at most 64
/// `entries`. The test's outcome is unpredictable, so all entries are first tested without a branch, and each
/// result is stored as one bit of a word. The work on each selected entry is then independent of the others.
#[inline(always)]
fn select(entries: &[u32], ticks: &[i32], mut is_wanted: impl FnMut(i32) -> bool) -> SetBits {
    let bits = entries
        .iter()
        .enumerate()
        .map(|(index, &entry)| u64::from(is_wanted(ticks[entry as usize])) << index);
    SetBits(bits.fold(0, |all, bit| all | bit))
}

/// An iterator over the positions of the set bits of a word, lowest first.
struct SetBits(u64);

impl Iterator for SetBits {
    type Item = usize;

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        let lowest = NonZeroU64::new(self.0)?.trailing_zeros();
        self.0 &= self.0 - 1;
        Some(lowest as usize)
    }
}

#[cfg(test)]
mod tests;
