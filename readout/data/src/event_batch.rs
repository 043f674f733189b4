//! A batch of events, with references to the hits in which they were found.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use readout_kernels::acwec;
use readout_runtime::{Batch, Data, Result, Shared, SpliceInput};

use crate::{Event, NO_ID, ParentHits, State};

/// An event as it is stored in a batch. Rows are written for every event, so they are kept small.
#[derive(Clone, Copy)]
pub(crate) struct Row {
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
    /// The index in [`Events::parents`] of the hits in which the event was found. An event from
    /// [`Event::new`] has 0, and so uses the first entry.
    pub parent: u32,
    /// The position at which the event was pushed, which orders events that start at the same time. After
    /// [`Events::finish`], for an event with no id, it is instead the offset of its new id from `first_id`.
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

/// A batch of events: those that start within one range of time, in time order.
pub struct Events {
    pub(crate) rows: Vec<Row>,
    /// The hits in which the events were found.
    #[doc(hidden)]
    pub parents: Vec<Shared<ParentHits>>,
    /// Whether the batch has a single entry in `parents`, and holds every event that was found in those hits.
    /// Any hit that is in no event is then noise.
    #[doc(hidden)]
    pub is_unfiltered: bool,
    /// How many of the events were created by the actor that outputs this batch, and so need new ids.
    new_events: u32,
    /// The id of the first newly created event. The other new events take the ids that follow, so numbering a
    /// batch costs nothing per event.
    first_id: AtomicU64,
}

impl Events {
    /// Returns the events.
    #[inline]
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Event<'_>> + DoubleEndedIterator {
        let first_id = self.first_id.load(Ordering::Relaxed);
        self.rows.iter().map(move |row| row.event(first_id, self.parents.get(row.parent as usize)))
    }

    /// The number of events.
    pub fn len(&self) -> usize {
        self.rows.len()
    }

    /// Whether the batch has no events.
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// Adds an event. Events may be added in any order, but each must start within the range of time that the
    /// input batch covers.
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

    /// Adds an event whose hits are in `self.parents[parent]`.
    #[inline]
    #[doc(hidden)]
    pub fn push_row(&mut self, event: Event<'_>, parent: u32) {
        self.rows.push(Row::new(event, parent, self.rows.len() as u32));
    }

    /// Returns each event, with the index in [`Self::parents`] of the hits in which it was found.
    #[doc(hidden)]
    pub fn rows(&self) -> impl Iterator<Item = (Event<'_>, u32)> {
        self.iter().zip(self.rows.iter().map(|row| row.parent))
    }

    fn sort(&mut self) {
        self.rows.sort_unstable_by_key(|row| (row.start_ns, row.order));
    }

    /// If several events share an id, the first that was pushed keeps it, and the others get [`NO_ID`].
    fn clear_repeated_ids(&mut self) {
        if self.rows.iter().map(|row| row.id).filter(|&id| id != NO_ID).is_sorted_by(|a, b| a < b) {
            return;
        }
        self.rows.sort_unstable_by_key(|row| (row.id, row.order));
        for copies in self.rows.chunk_by_mut(|a, b| a.id == b.id) {
            for copy in &mut copies[1..] {
                copy.id = NO_ID;
            }
        }
    }

    /// Validates and sorts the events that a user's engine has pushed, and counts those that need new ids.
    #[doc(hidden)]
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
        self.new_events = 0;
        for row in self.rows.iter_mut().filter(|row| row.id == NO_ID) {
            row.order = self.new_events;
            self.new_events += 1;
        }
        Ok(())
    }
}

/// An adapter through which the ACWEC kernel appends the events that it finds to a batch.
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
        self.0.new_events = self.0.rows.len() as u32;
    }
}

impl Default for Events {
    fn default() -> Self {
        // The capacity is enough for a full batch of five-hit showers. Pages that are never written cost
        // nothing.
        Self {
            rows: Vec::with_capacity(1 << 14),
            parents: Vec::with_capacity(32),
            is_unfiltered: false,
            new_events: 0,
            first_id: NO_ID.into(),
        }
    }
}

impl Batch for Events {
    fn clear(&mut self) {
        self.rows.clear();
        self.parents.clear();
        self.is_unfiltered = false;
        self.new_events = 0;
        *self.first_id.get_mut() = NO_ID;
    }

    /// Numbers the new events, starting at `first`. A relaxed store is enough: other threads get the batch
    /// through a ring, which orders their loads after the store.
    #[inline]
    fn number(&self, first: u64) -> u64 {
        if self.new_events == 0 || self.first_id.load(Ordering::Relaxed) != NO_ID {
            return 0;
        }
        self.first_id.store(first, Ordering::Relaxed);
        self.new_events.into()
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
