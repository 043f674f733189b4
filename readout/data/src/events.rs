//! Events, with the hits that they were found in.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use readout_kernels::acwec;
use readout_runtime::{Batch, Data, Result, Shared, SpliceInput};

use super::{Hit, Hits, State};
use crate::sorted_hits::Train;

/// In place of the id of an event that has yet to leave the actor that made it.
pub const NO_ID: u64 = u64::MAX;

/// A group of hits that are close in time.
///
/// It has an id, which tables give as `event`. A copy of an input's event keeps that id, whatever else is
/// changed. One from [`Event::new`] gets a new id, and so does each copy after the first that is pushed.
#[derive(Clone, Copy)]
pub struct Event<'a> {
    /// The time of the first hit, since the start of the run.
    pub start_ns: i64,
    /// The time of the last hit.
    pub end_ns: i64,
    /// The sum of the hits' charges, as they were sent.
    pub charge: u64,
    /// The number of hits.
    pub hits: u32,
    /// [`Event::CUT`] and [`Event::NEAR_GAP`].
    pub flags: u32,
    /// NaN until it has been measured.
    pub energy_gev: f32,
    /// The position across the detector, in the units of its map. NaN until it has been measured.
    pub x: f32,
    /// As for `x`.
    pub y: f32,
    /// The number of different channels that were hit. 0 until it has been measured.
    pub multiplicity: u32,
    pub state: State,
    pub id: u64,
    parent: Option<&'a Shared<ParentHits>>,
}

impl Event<'_> {
    /// The cluster outgrew the span limit, and this is one of its pieces.
    pub const CUT: u32 = acwec::Event::CUT;
    /// Data is missing from the time beside it.
    pub const NEAR_GAP: u32 = acwec::Event::NEAR_GAP;

    /// An event in the state `none`. Its members are the input's hits from `start_ns` to `end_ns`.
    #[inline]
    pub fn new(start_ns: i64, end_ns: i64, hits: u32, charge: u64) -> Self {
        let energy_gev = f32::NAN;
        let x = f32::NAN;
        let y = f32::NAN;
        let state = State::NONE;
        Self {
            start_ns,
            end_ns,
            charge,
            hits,
            flags: 0,
            energy_gev,
            x,
            y,
            multiplicity: 0,
            state,
            id: NO_ID,
            parent: None,
        }
    }

    /// The state, by which a graph routes it. It is `none` until an engine sets it.
    pub fn state(&self) -> &str {
        self.state.as_str()
    }

    /// Sets the state to one that the engine has declared.
    #[inline]
    pub fn set_state(&mut self, state: &str) {
        self.state = State::new(state);
    }
}

impl std::fmt::Debug for Event<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { start_ns, end_ns, hits, charge, state, .. } = self;
        write!(f, "Event({start_ns}..={end_ns} ns, {hits} hits, charge {charge}, {state:?})")
    }
}

/// The hits that some events were found in.
pub struct ParentHits {
    pub batches: Vec<Shared<Hits>>,
}

impl ParentHits {
    /// The frames that reach into a stretch of time.
    pub(super) fn trains(&self, time_ns: &Range<i64>) -> impl Iterator<Item = Train<'_>> {
        self.batches.iter().flat_map(|batch| batch.trains(time_ns.clone()))
    }

    /// Appends those in a stretch of time, in order.
    pub fn gather(&self, time_ns: &Range<i64>, hits: &mut Vec<Hit>) {
        for train in self.trains(time_ns) {
            hits.extend(train.within(time_ns).iter().map(|pulse| pulse.hit(train.frame)));
        }
    }
}

impl Default for ParentHits {
    fn default() -> Self {
        Self { batches: Vec::with_capacity(32) }
    }
}

impl Batch for ParentHits {
    fn clear(&mut self) {
        self.batches.clear();
    }
}

/// An event as a batch keeps it. Finders write one for each event, so it has no field that it does not need.
#[derive(Clone, Copy)]
pub(super) struct Row {
    pub start_ns: i64,
    pub end_ns: i64,
    charge: u64,
    id: u64,
    hits: u32,
    flags: u32,
    energy_gev: f32,
    x: f32,
    y: f32,
    multiplicity: u32,
    state: State,
    /// An index of the batch's origins. The first one stands in for none.
    pub parent: u32,
    /// Its place as it was pushed, which breaks ties in time. In a finished batch, that of an event with no
    /// id is its place among those.
    order: u32,
}

const _: () = assert!(size_of::<Row>() == 80);

impl Row {
    #[inline]
    fn new(event: Event<'_>, parent: u32, order: u32) -> Self {
        let Event {
            start_ns, end_ns, charge, id, hits, flags, energy_gev, x, y, multiplicity, state, ..
        } = event;
        Self {
            start_ns,
            end_ns,
            charge,
            id,
            hits,
            flags,
            energy_gev,
            x,
            y,
            multiplicity,
            state,
            parent,
            order,
        }
    }

    #[inline]
    fn event<'a>(&self, first_id: u64, parent: Option<&'a Shared<ParentHits>>) -> Event<'a> {
        let Self { start_ns, end_ns, charge, hits, flags, energy_gev, x, y, multiplicity, state, .. } = *self;
        let id = if self.id == NO_ID { first_id.saturating_add(self.order.into()) } else { self.id };
        Event { start_ns, end_ns, charge, id, hits, flags, energy_gev, x, y, multiplicity, state, parent }
    }
}

/// The events that start within a stretch of time, in order.
pub struct Events {
    pub(super) rows: Vec<Row>,
    pub parents: Vec<Shared<ParentHits>>,
    /// Whether these are all the events of one origin, so that its other hits are noise.
    pub is_unfiltered: bool,
    /// How many of them were made by the actor that gives this batch.
    new: u32,
    /// The id of the first of those. The rest follow it, so numbering a batch costs nothing for each event.
    first_id: AtomicU64,
}

impl Events {
    /// The events.
    #[inline]
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Event<'_>> + DoubleEndedIterator {
        let first_id = self.first_id.load(Ordering::Relaxed);
        self.rows.iter().map(move |row| row.event(first_id, self.parents.get(row.parent as usize)))
    }

    /// How many there are.
    pub fn len(&self) -> usize {
        self.rows.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// Adds an event, in any order. It must start within the stretch of time that the input stands for.
    #[inline]
    pub fn push(&mut self, event: Event<'_>) {
        let parent = event.parent.map_or(0, |parent| {
            self.parents.iter().rposition(|known| known.ptr_eq(parent)).unwrap_or_else(|| {
                self.parents.push(parent.clone());
                self.parents.len() - 1
            })
        });
        self.push_row(event, parent as u32);
    }

    /// Adds an event with the index of its origin.
    #[inline]
    pub fn push_row(&mut self, event: Event<'_>, parent: u32) {
        self.rows.push(Row::new(event, parent, self.rows.len() as u32));
    }

    /// Each event with the index of its origin.
    pub fn rows(&self) -> impl Iterator<Item = (Event<'_>, u32)> {
        self.iter().zip(self.rows.iter().map(|row| row.parent))
    }

    fn sort(&mut self) {
        self.rows.sort_unstable_by_key(|row| (row.start_ns, row.order));
    }

    /// Takes the id from each copy of an event but the first that was pushed.
    fn clear_repeated_ids(&mut self) {
        if self.rows.iter().map(|row| row.id).filter(|&id| id != NO_ID).is_sorted_by(|a, b| a < b) {
            return;
        }
        self.rows.sort_unstable_by_key(|row| (row.id, row.order));
        for copies in self.rows.chunk_by_mut(|a, b| a.id == b.id) {
            copies[1..].iter_mut().for_each(|copy| copy.id = NO_ID);
        }
    }

    /// Checks what a user's engine has pushed, and puts it in order.
    pub fn finish(&mut self, time_ns: &Range<i64>, states: &[State]) -> Result {
        for Row { start_ns, end_ns, state, .. } in &self.rows {
            if !time_ns.contains(start_ns) || end_ns < start_ns {
                let why = format!("it must start within its batch, {time_ns:?}, and end no earlier");
                return Err(format!("gave an event from {start_ns} to {end_ns} ns: {why}").into());
            }
            if !states.contains(state) {
                return Err(format!("set the state {state:?}, and those declared are {states:?}").into());
            }
        }
        self.clear_repeated_ids();
        self.sort();
        self.new = 0;
        for row in self.rows.iter_mut().filter(|row| row.id == NO_ID) {
            row.order = self.new;
            self.new += 1;
        }
        Ok(())
    }
}

/// What ACWEC collects its events into.
pub struct AcwecSink<'a>(pub &'a mut Events);

impl Extend<acwec::Event> for AcwecSink<'_> {
    #[inline]
    fn extend<I: IntoIterator<Item = acwec::Event>>(&mut self, events: I) {
        let first = self.0.rows.len();
        self.0.rows.extend(events.into_iter().enumerate().map(|(index, found)| {
            let acwec::Event { start_ns, end_ns, charge, hits, flags, .. } = found;
            let event = Event { flags, ..Event::new(start_ns, end_ns, hits, charge) };
            Row::new(event, 0, (first + index) as u32)
        }));
        self.0.new = self.0.rows.len() as u32;
    }
}

impl Default for Events {
    fn default() -> Self {
        // Enough for a full batch of five-hit showers. Pages that are never written cost nothing.
        Self {
            rows: Vec::with_capacity(1 << 14),
            parents: Vec::with_capacity(32),
            is_unfiltered: false,
            new: 0,
            first_id: NO_ID.into(),
        }
    }
}

impl Batch for Events {
    fn clear(&mut self) {
        self.rows.clear();
        self.parents.clear();
        self.is_unfiltered = false;
        self.new = 0;
        *self.first_id.get_mut() = NO_ID;
    }

    /// The rings order this store before any other thread's load.
    #[inline]
    fn number(&self, first: u64) -> u64 {
        if self.new == 0 || self.first_id.load(Ordering::Relaxed) != NO_ID {
            return 0;
        }
        self.first_id.store(first, Ordering::Relaxed);
        self.new.into()
    }

    fn count(&self, state: Option<&str>) -> u64 {
        let in_state = |state| self.rows.iter().filter(|row| row.state == state).count();
        state.map(State::new).map_or(self.len(), in_state) as u64
    }
}

impl Data for Events {
    const NAME: &str = "events";

    fn splice(&mut self, inputs: &[SpliceInput]) {
        for input in inputs {
            let state = input.state().map(State::new);
            for (events, wanted) in input.pieces::<Self>() {
                let events = events.iter().filter(|event| wanted.contains(&event.start_ns));
                events
                    .filter(|event| state.is_none_or(|state| state == event.state))
                    .for_each(|event| self.push(event));
            }
        }
        self.sort();
    }
}
