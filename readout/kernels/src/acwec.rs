//! Adaptive Crawling Window Event Clustering, in both of its definitions. With N = `min_hits` and
//! T = `window_ns`, and every comparison inclusive:
//!
//! - **Window.** Take the earliest unassigned hit and those within T after it. If there are N, they are a
//!   cluster. Otherwise that one hit is noise. Repeat.
//! - **Density.** A hit is a core if N hits, itself included, lie within T of it. Cores within T of each
//!   other are in one cluster. Any other hit joins the earliest cluster that has a core within T.
//!
//! Both ask the same question of every tick, whether its neighbourhood is crowded, and vectors answer it
//! many ticks at a time. The crawl then visits only the crowded ticks. A cluster is always a contiguous
//! stretch of time, so its members are exactly the hits from its start to its end.

use std::collections::VecDeque;
use std::hint::select_unpredictable;
use std::num::NonZeroU64;
use std::ops::Range;

use readout_wire::Words;
use readout_wire::hit::{MAX_TICKS, TICK_NS};

use crate::order::Orderer;
use crate::simd::{Crowding, Isa, LANES, VectorLoop};
use crate::timeline::Timeline;

/// The widest window.
pub const MAX_WINDOW_NS: u32 = 10_000_000;
/// The longest span limit. The hits of an unfinished event are held in memory.
pub const MAX_SPAN_NS: u32 = 100_000_000;

const TICK: i64 = TICK_NS as i64;

/// The timeline is crawled before it outgrows the cache, and before its ticks outgrow a lane.
const CRAWL_ENTRIES: usize = 1024;
const CRAWL_TICKS: i64 = 1 << 27;

/// Which definition to use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "defined in the module's documentation")]
pub enum Mode {
    Window,
    Density,
}

/// What makes an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rules {
    /// The definition.
    pub mode: Mode,
    /// N, at least 1.
    pub min_hits: u32,
    /// T, at most [`MAX_WINDOW_NS`].
    pub window_ns: u32,
    /// An event takes its cluster's hits up to this long after its first. At most [`MAX_SPAN_NS`].
    pub max_span_ns: u32,
}

/// A cluster of hits, or one piece of a cluster that was cut.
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
    /// [`Event::CUT`] and [`Event::NEAR_GAP`].
    pub flags: u32,
}

impl Event {
    /// The cluster outgrew the span limit, and this is one of its pieces.
    pub const CUT: u32 = 1;
    /// A hit lies within the window of a stretch of time whose data is missing in whole or in part.
    pub const NEAR_GAP: u32 = 2;
}

/// A density cluster that may still grow. It starts at the first unassigned entry.
#[derive(Clone, Copy, Debug)]
struct Open {
    last_core: i64,
    flags: u32,
}

/// The clustering of one stream of frames. The events do not depend on when [`Acwec::collect`] is called.
#[derive(Debug)]
pub struct Acwec {
    rules: Rules,
    /// T and the span limit in whole ticks. Hits are whole ticks apart, so nothing is lost.
    window: i32,
    span: i32,
    isa: Isa,
    orderer: Orderer,
    timeline: Timeline,
    /// Room to list the crowded entries.
    crowded: Vec<u32>,
    /// Every hit before this tick has been pushed.
    known: i64,
    /// The first entry whose neighbourhood has not been examined.
    unexamined: usize,
    /// The first entry that is in no event yet, and may still be.
    unassigned: usize,
    open: Option<Open>,
    /// Found, but not yet flagged.
    found: Vec<Event>,
    /// Stretches with missing data, in ns.
    gaps: VecDeque<Range<i64>>,
    pushed_hits: u64,
    collected_hits: u64,
}

impl Acwec {
    /// # Panics
    /// If a rule is out of its range.
    pub fn new(rules: Rules, isa: Isa) -> Self {
        assert!(rules.min_hits >= 1 && rules.window_ns <= MAX_WINDOW_NS && rules.max_span_ns <= MAX_SPAN_NS);
        let capacity = 4 * MAX_TICKS as usize;
        Self {
            rules,
            window: (rules.window_ns / TICK_NS) as i32,
            span: (rules.max_span_ns / TICK_NS) as i32,
            isa,
            orderer: Orderer::new(isa),
            timeline: Timeline::new(capacity),
            crowded: vec![0; capacity],
            known: 0,
            unexamined: Timeline::START,
            unassigned: Timeline::START,
            open: None,
            found: Vec::with_capacity(capacity),
            gaps: VecDeque::with_capacity(1024),
            pushed_hits: 0,
            collected_hits: 0,
        }
    }

    /// Adds a frame that starts after those before it have ended. Its words may be in any order, and each
    /// must be a hit within the frame, as [`Isa::count_bad`] checks. Returns their number.
    pub fn push_frame<'a>(
        &mut self,
        time_ns: Range<i64>,
        banks: impl Iterator<Item = Words<'a>> + Clone,
    ) -> usize {
        let start = time_ns.start / TICK;
        let end = time_ns.end / TICK;
        self.known = start;
        if self.timeline.end - self.unexamined > CRAWL_ENTRIES || start - self.timeline.origin > CRAWL_TICKS {
            self.crawl();
        }
        let first = self.timeline.relative(start);
        let length = (end - start) as usize;
        let hits = self.orderer.append(&mut self.timeline, first, length, banks);
        (self.known, self.pushed_hits) = (end, self.pushed_hits + hits as u64);
        hits
    }

    /// Notes that data is missing from a stretch of time, no earlier than the last frame pushed.
    pub fn mark_gap(&mut self, time_ns: Range<i64>) {
        match self.gaps.back_mut() {
            _ if time_ns.is_empty() => {}
            Some(last) if last.end >= time_ns.start => last.end = last.end.max(time_ns.end),
            _ => self.gaps.push_back(time_ns),
        }
    }

    /// Notes that no frame will start before `time_ns`.
    pub fn advance_to(&mut self, time_ns: i64) {
        self.known = self.known.max(time_ns / TICK);
    }

    /// What makes an event.
    pub fn rules(&self) -> Rules {
        self.rules
    }

    /// Appends the events that no later frame can change, in time order.
    pub fn collect(&mut self, events: &mut impl Extend<Event>) {
        self.crawl();
        // An event just short of the known time is final, but not its flag: the next frame may be lost.
        let window_ns = i64::from(self.rules.window_ns);
        let ready =
            self.found.partition_point(|event| event.end_ns + window_ns < self.known.saturating_mul(TICK));
        for event in &mut self.found[..if self.gaps.is_empty() { 0 } else { ready }] {
            while self.gaps.front().is_some_and(|gap| gap.end + window_ns <= event.start_ns) {
                self.gaps.pop_front();
            }
            // An event's hits are at most T apart, so if it overlaps a gap widened by T, a hit is inside.
            if self.gaps.front().is_some_and(|gap| gap.start - window_ns <= event.end_ns) {
                event.flags |= Event::NEAR_GAP;
            }
        }
        self.collected_hits += self.found[..ready].iter().map(|event| u64::from(event.hits)).sum::<u64>();
        events.extend(self.found.drain(..ready));
        let settled_ns = self.collected_until_ns();
        while self.gaps.front().is_some_and(|gap| gap.end + window_ns <= settled_ns) {
            self.gaps.pop_front();
        }
    }

    /// Appends all the remaining events. The next frame may start at any time.
    pub fn finish(&mut self, events: &mut impl Extend<Event>) {
        self.known = i64::MAX / (2 * TICK) + CRAWL_TICKS;
        self.collect(events);
        (self.known, self.timeline.origin) = (0, 0);
    }

    /// Every event that starts before this time has been collected.
    pub fn collected_until_ns(&self) -> i64 {
        let next = if self.unassigned < self.timeline.end {
            self.timeline.tick(self.unassigned)
        } else {
            self.known
        };
        self.found.first().map_or(next * TICK, |event| event.start_ns)
    }

    /// The hits that are in collected events.
    pub fn clustered_hits(&self) -> u64 {
        self.collected_hits
    }

    /// The hits that are known to be in no event.
    pub fn noise_hits(&self) -> u64 {
        let undecided = self.timeline.totals(self.unassigned..self.timeline.end).0;
        let found: u64 = self.found.iter().map(|event| u64::from(event.hits)).sum();
        self.pushed_hits - self.collected_hits - found - u64::from(undecided)
    }

    /// Examines every entry whose whole neighbourhood is known.
    fn crawl(&mut self) {
        let horizon = self.known - i64::from(self.window);
        let entries = self.unexamined..self.timeline.find(horizon).max(self.unexamined);
        let behind = if self.rules.mode == Mode::Density { self.window } else { 0 };
        let ask = Crowding { behind, ahead: self.window, min_hits: self.rules.min_hits };

        let mut crowded = std::mem::take(&mut self.crowded);
        crowded.resize(crowded.len().max(entries.len() + LANES), 0);
        let (ticks, hits_before) = self.timeline.seal();
        let count = self.isa.find_crowded(ask, ticks, hits_before, entries.clone(), &mut crowded);
        self.isa.vectorise(Visit { acwec: self, crowded: &crowded[..count], horizon });
        self.crowded = crowded;

        // Cores still to come reach back by the window, for their counts and for their members.
        let reach = self.timeline.find(horizon - i64::from(behind));
        if self.open.is_none() {
            self.unassigned = self.unassigned.max(reach);
        }
        self.unexamined = entries.end;
        // Discarding moves what is kept, so it waits until that is the smaller part.
        let keep = self.unassigned.min(reach);
        if keep - Timeline::START >= self.timeline.end - keep
            || self.known - self.timeline.origin > CRAWL_TICKS
        {
            self.timeline.discard(keep, self.known);
            self.unexamined -= keep - Timeline::START;
            self.unassigned -= keep - Timeline::START;
        }
    }

    #[inline(always)]
    fn crawl_windows(&mut self, crowded: &[u32]) {
        let mut free = self.timeline.ticks[self.unassigned];
        for some in crowded.chunks(64) {
            let firsts = pick(some, &self.timeline.ticks, |tick| {
                let is_first = tick >= free;
                free = select_unpredictable(is_first, tick + self.window + 1, free);
                is_first
            });
            for first in firsts.map(|index| some[index] as usize) {
                self.unassigned = first;
                self.close(self.reach(first), 0);
            }
        }
    }

    /// Cores still to come are at or after the tick `horizon`.
    #[inline(always)]
    fn crawl_cores(&mut self, cores: &[u32], horizon: i64) {
        let Some((&first, &last)) = cores.first().zip(cores.last()) else { return self.keep_open(horizon) };
        self.close_unless_reached_from(self.timeline.tick(first as usize));
        if self.open.is_none() {
            self.begin(first as usize);
        }
        let mut flags = self.open.map_or(0, |open| open.flags);
        let mut previous = self.timeline.ticks[first as usize];
        for (skipped, some) in (0..).step_by(64).zip(cores.chunks(64)) {
            let firsts = pick(some, &self.timeline.ticks, |tick| {
                tick - std::mem::replace(&mut previous, tick) > self.window
            });
            for index in firsts.map(|index| skipped + index) {
                self.close(self.reach(cores[index - 1] as usize), std::mem::take(&mut flags));
                self.begin(cores[index] as usize);
            }
        }
        self.open = Some(Open { last_core: self.timeline.tick(last as usize), flags });
        self.keep_open(horizon);
    }

    /// The end of the entries within the window after `entry`.
    #[inline(always)]
    fn reach(&self, entry: usize) -> usize {
        self.timeline.end_of(entry, self.timeline.ticks[entry] + self.window)
    }

    /// Begins a cluster with the unassigned entries within the window before `core`.
    #[inline(always)]
    fn begin(&mut self, core: usize) {
        self.unassigned =
            self.timeline.start_of(core, self.timeline.ticks[core] - self.window).max(self.unassigned);
    }

    /// Closes the open cluster, unless a core from the tick `horizon` on could extend it.
    fn keep_open(&mut self, horizon: i64) {
        self.close_unless_reached_from(horizon);
        // A cluster may never end, so its pieces cannot wait for that.
        if let Some(open) = self.open {
            let flags = open.flags | self.cut(self.timeline.find(open.last_core + 1));
            self.open = Some(Open { flags, ..open });
        }
    }

    /// Closes the open cluster if a core at `tick` would be too far away to extend it.
    fn close_unless_reached_from(&mut self, tick: i64) {
        let window = i64::from(self.window);
        if let Some(open) = self.open.take_if(|open| tick - open.last_core > window) {
            self.close(self.timeline.find(open.last_core + window + 1), open.flags);
        }
    }

    /// Ends the cluster that runs from the first unassigned entry to `end`.
    #[inline(always)]
    fn close(&mut self, end: usize, flags: u32) {
        let flags = flags | self.cut(end);
        self.emit(end, flags);
    }

    /// Emits all but the last piece of a cluster that runs at least to `end`, and returns its new flags.
    #[inline(always)]
    fn cut(&mut self, end: usize) -> u32 {
        let mut flags = 0;
        while self.timeline.ticks[end - 1] - self.timeline.ticks[self.unassigned] > self.span {
            flags = self.cut_one();
        }
        flags
    }

    #[cold]
    fn cut_one(&mut self) -> u32 {
        self.emit(
            self.timeline.end_of(self.unassigned, self.timeline.ticks[self.unassigned] + self.span),
            Event::CUT,
        );
        Event::CUT
    }

    #[inline(always)]
    fn emit(&mut self, end: usize, flags: u32) {
        let first = std::mem::replace(&mut self.unassigned, end);
        let (hits, charge) = self.timeline.totals(first..end);
        let start_ns = self.timeline.tick(first) * TICK;
        let end_ns = self.timeline.tick(end - 1) * TICK;
        self.found.push(Event { start_ns, end_ns, charge, hits, flags });
    }
}

/// The crawl over the crowded entries. It counts and finds bits, for which the portable instructions are slow.
struct Visit<'a> {
    acwec: &'a mut Acwec,
    crowded: &'a [u32],
    horizon: i64,
}

impl VectorLoop for Visit<'_> {
    #[inline(always)]
    fn run<const WIDTH: usize, const FUSED: bool>(self) {
        match self.acwec.rules.mode {
            Mode::Window => self.acwec.crawl_windows(self.crowded),
            Mode::Density => self.acwec.crawl_cores(self.crowded, self.horizon),
        }
    }
}

/// The indices of those of up to 64 `entries` whose ticks are wanted. Which they are cannot be predicted, so all are
/// judged first with no branch, into the bits of a word. The work for each one that is wanted then waits for no other.
#[inline(always)]
fn pick(entries: &[u32], ticks: &[i32], mut is_wanted: impl FnMut(i32) -> bool) -> Bits {
    let judged = entries
        .iter()
        .enumerate()
        .map(|(index, &entry)| u64::from(is_wanted(ticks[entry as usize])) << index);
    Bits(judged.fold(0, |all, bit| all | bit))
}

/// The places of the bits that are set, lowest first.
struct Bits(u64);

impl Iterator for Bits {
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
