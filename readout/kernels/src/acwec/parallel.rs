//! Divides ACWEC among threads at any frame edge, with exactly the result of one thread.
//!
//! A [`Preparer`] works on a batch of frames without seeing its neighbours. It looks for the first
//! *independent tick*: a time that no crowded entry's window crosses, so that the clusters on its two sides
//! do not affect each other. From that tick on, the preparer is in the state that a single thread would be
//! in. So its [`Part`] has three sections:
//!
//! 1. the *head*: the tick table's entries before the independent tick, which are usually very few;
//! 2. the events that were completed after that tick;
//! 3. the state of the clustering at the end of the batch.
//!
//! One [`Acwec`] takes the parts in order. It clusters each head together with what the previous part left
//! unfinished, and then adopts the events and the state. If the data is crowded throughout, the whole batch
//! is head. The hits have then still been put in time order in parallel, which is most of the work.

use std::ops::Range;

use readout_wire::Words;

use super::tick_running_sums::TickTable;
use super::{Acwec, Event, OpenCluster, Rules, TICK};
use crate::simd::{Isa, LANES};

/// The search for an independent tick tests this many entries of the tick table at a time.
const SEARCH_ENTRIES: usize = 64;

/// One frame's share of a [`Part`]'s head.
#[derive(Debug)]
struct HeadFrame {
    time_ns: Range<i64>,
    /// The frame's entries in [`Part::head`], whose ticks count from the start of the frame.
    entries: Range<usize>,
}

/// All that can be worked out from one batch of frames without its neighbours.
#[derive(Debug)]
pub struct Part {
    hits: u64,
    head: TickTable,
    head_frames: Vec<HeadFrame>,
    /// The first independent tick. If there is none, the fields below are not used.
    independent_tick: Option<i64>,
    events: Vec<Event>,
    /// This and the following fields are those of the preparer's [`Acwec`] at the end of the batch.
    table: TickTable,
    known_until: i64,
    unexamined: usize,
    unassigned: usize,
    open: Option<OpenCluster>,
}

impl Default for Part {
    fn default() -> Self {
        Self {
            hits: 0,
            head: TickTable::new(0),
            head_frames: Vec::new(),
            independent_tick: None,
            events: Vec::new(),
            table: TickTable::new(0),
            known_until: 0,
            unexamined: TickTable::START,
            unassigned: TickTable::START,
            open: None,
        }
    }
}

impl Part {
    /// Empties the part, and keeps its memory.
    pub fn clear(&mut self) {
        self.hits = 0;
        self.head.clear(0);
        self.head_frames.clear();
        self.independent_tick = None;
        self.events.clear();
    }
}

/// Turns batches of frames into [`Part`]s. It keeps nothing from one batch to the next.
#[derive(Debug)]
pub struct Preparer(Acwec);

impl Preparer {
    /// Creates a preparer. The [`Acwec`] that takes its parts must have the same `rules`.
    pub fn new(rules: Rules, isa: Isa) -> Self {
        Self(Acwec::new(rules, isa))
    }

    /// Adds a frame to `part`, as [`Acwec::push_frame`] does. A batch must begin with an empty part.
    pub fn push_frame<'a>(
        &mut self,
        part: &mut Part,
        time_ns: Range<i64>,
        banks: impl Iterator<Item = Words<'a>> + Clone,
    ) {
        let acwec = &mut self.0;
        if part.independent_tick.is_some() {
            part.hits += acwec.push_frame(time_ns, banks) as u64;
            return;
        }
        acwec.table.clear(time_ns.start / TICK);
        acwec.unexamined = TickTable::START;
        acwec.unassigned = TickTable::START;
        acwec.open = None;
        part.hits += acwec.push_frame(time_ns.clone(), banks) as u64;
        part.independent_tick = self.find_independent_tick();
        let table = &mut self.0.table;
        let head_end = part.independent_tick.map_or(table.end, |tick| table.find(tick));
        let first = part.head.end;
        part.head.append(table, TickTable::START..head_end, 0);
        part.head_frames.push(HeadFrame { time_ns, entries: first..part.head.end });
        // The head's entries stay in the table. No crowded entry's window reaches them from the other side.
        self.0.unexamined = head_end;
        self.0.unassigned = head_end;
    }

    /// Completes `part`, after the last frame of its batch.
    pub fn finish(&mut self, part: &mut Part) {
        if part.independent_tick.is_none() {
            return;
        }
        let acwec = &mut self.0;
        acwec.crawl();
        part.events.append(&mut acwec.found);
        part.table.copy_from(&acwec.table);
        part.known_until = acwec.known_until;
        part.unexamined = acwec.unexamined;
        part.unassigned = acwec.unassigned;
        part.open = acwec.open;
    }

    /// Returns the first independent tick of the only frame in the table, if the frame alone shows one.
    fn find_independent_tick(&mut self) -> Option<i64> {
        let test = self.0.crowded_test();
        let Acwec { table, isa, known_until, .. } = &mut self.0;
        let behind = i64::from(test.behind);
        let ahead = i64::from(test.ahead);
        // An entry can be tested only if its whole window is in the frame.
        let testable = table.origin + behind..*known_until - ahead;
        let entries = table.find(testable.start)..table.find(testable.end);
        // No crowded entry lies between this tick and the entry that is being looked at.
        let mut uncrowded_from = testable.start;
        let mut crowded = [0; SEARCH_ENTRIES + LANES];
        for first in entries.clone().step_by(SEARCH_ENTRIES) {
            let tested = first..entries.end.min(first + SEARCH_ENTRIES);
            let (ticks, hits_before) = table.seal();
            let count = isa.find_crowded(test, ticks, hits_before, tested.clone(), &mut crowded);
            for &entry in &crowded[..count] {
                let tick = table.tick(entry as usize);
                if tick - uncrowded_from >= ahead + behind {
                    return Some(uncrowded_from + ahead);
                }
                uncrowded_from = tick + 1;
            }
            if table.tick(tested.end - 1) - uncrowded_from >= ahead + behind {
                return Some(uncrowded_from + ahead);
            }
        }
        (testable.end - uncrowded_from >= ahead + behind).then_some(uncrowded_from + ahead)
    }
}

impl Acwec {
    /// Adds a batch of frames that a [`Preparer`] has worked on, with the same effect as adding each frame.
    pub fn push_part(&mut self, part: &Part) {
        self.pushed_hits += part.hits;
        for HeadFrame { time_ns, entries } in &part.head_frames {
            let start = self.begin_frame(time_ns.start / TICK);
            self.table.append(&part.head, entries.clone(), start);
            self.known_until = time_ns.end / TICK;
        }
        let Some(independent_tick) = part.independent_tick else { return };
        // No later hit affects the clusters before the independent tick, so end them as if none followed.
        self.known_until = independent_tick + 2 * i64::from(self.window) + 1;
        self.crawl();
        self.found.extend_from_slice(&part.events);
        self.table.copy_from(&part.table);
        self.known_until = part.known_until;
        self.unexamined = part.unexamined;
        self.unassigned = part.unassigned;
        self.open = part.open;
    }
}
