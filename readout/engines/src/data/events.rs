//! Events, with the hits that they were found in.

use std::ops::Range;

use readout_kernels::acwec;
use readout_runtime::{Batch, Data, Lane, Result, Shared};

use super::pulses::Train;
use super::{Hit, Hits, State};

/// A group of hits that are close in time.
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
    pub(crate) state: State,
    origin: Option<&'a Shared<Origin>>,
}

impl Event<'_> {
    /// The cluster outgrew the span limit, and this is one of its pieces.
    pub const CUT: u32 = acwec::Event::CUT;
    /// Data is missing from the time beside it.
    pub const NEAR_GAP: u32 = acwec::Event::NEAR_GAP;

    /// An event in the state `none`. Its members are the input's hits from `start_ns` to `end_ns`.
    #[inline]
    pub fn new(start_ns: i64, end_ns: i64, hits: u32, charge: u64) -> Self {
        let (energy_gev, x, y, state) = (f32::NAN, f32::NAN, f32::NAN, State::NONE);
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
            origin: None,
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
pub struct Origin {
    pub(crate) sources: Vec<Shared<Hits>>,
}

impl Origin {
    /// The frames that reach into a stretch of time.
    pub(super) fn trains(&self, time_ns: &Range<i64>) -> impl Iterator<Item = Train<'_>> {
        self.sources.iter().flat_map(|source| source.trains(time_ns.clone()))
    }

    /// Appends those in a stretch of time, in order.
    pub(crate) fn gather(&self, time_ns: &Range<i64>, hits: &mut Vec<Hit>) {
        for train in self.trains(time_ns) {
            hits.extend(train.within(time_ns).iter().map(|pulse| pulse.hit(train.frame)));
        }
    }
}

impl Default for Origin {
    fn default() -> Self {
        Self { sources: Vec::with_capacity(32) }
    }
}

impl Batch for Origin {
    fn clear(&mut self) {
        self.sources.clear();
    }
}

#[derive(Clone, Copy)]
pub(super) struct Row {
    pub event: Event<'static>,
    /// An index of the batch's origins. The first one stands in for none.
    pub origin: u32,
    /// Its place as it was pushed, which breaks ties in time.
    order: u32,
}

/// The events that start within a stretch of time, in order.
pub struct Events {
    pub(super) rows: Vec<Row>,
    pub(crate) origins: Vec<Shared<Origin>>,
    /// Whether these are all the events of one origin, so that its other hits are noise.
    pub(crate) is_whole: bool,
}

impl Events {
    /// The events.
    #[inline]
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Event<'_>> + DoubleEndedIterator {
        self.rows.iter().map(|row| Event { origin: self.origins.get(row.origin as usize), ..row.event })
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
        let origin = event.origin.map_or(0, |origin| {
            self.origins.iter().rposition(|known| known.is(origin)).unwrap_or_else(|| {
                self.origins.push(origin.clone());
                self.origins.len() - 1
            })
        });
        let Event { start_ns, end_ns, charge, hits, flags, energy_gev, x, y, multiplicity, state, .. } =
            event;
        let event = Event {
            start_ns,
            end_ns,
            charge,
            hits,
            flags,
            energy_gev,
            x,
            y,
            multiplicity,
            state,
            origin: None,
        };
        self.push_row(event, origin as u32);
    }

    /// Adds an event with the index of its origin.
    #[inline]
    pub(crate) fn push_row(&mut self, event: Event<'static>, origin: u32) {
        self.rows.push(Row { event, origin, order: self.rows.len() as u32 });
    }

    /// Each event with the index of its origin.
    pub(crate) fn rows(&self) -> impl Iterator<Item = (Event<'static>, u32)> {
        self.rows.iter().map(|row| (row.event, row.origin))
    }

    fn sort(&mut self) {
        self.rows.sort_unstable_by_key(|row| (row.event.start_ns, row.order));
    }

    /// Checks what a user's engine has pushed, and puts it in order.
    pub(crate) fn finish(&mut self, time_ns: &Range<i64>, states: &[State]) -> Result {
        for Row { event, .. } in &self.rows {
            let Event { start_ns, end_ns, state, .. } = event;
            if !time_ns.contains(start_ns) || end_ns < start_ns {
                let why = format!("it must start within its batch, {time_ns:?}, and end no earlier");
                return Err(format!("gave an event from {start_ns} to {end_ns} ns: {why}").into());
            }
            if !states.contains(state) {
                return Err(format!("set the state {state:?}, and those declared are {states:?}").into());
            }
        }
        self.sort();
        Ok(())
    }
}

/// What ACWEC collects its events into.
pub(crate) struct Found<'a>(pub &'a mut Events);

impl Extend<acwec::Event> for Found<'_> {
    #[inline]
    fn extend<I: IntoIterator<Item = acwec::Event>>(&mut self, events: I) {
        let first = self.0.rows.len();
        self.0.rows.extend(events.into_iter().enumerate().map(|(index, found)| {
            let acwec::Event { start_ns, end_ns, charge, hits, flags, .. } = found;
            let event = Event { flags, ..Event::new(start_ns, end_ns, hits, charge) };
            Row { event, origin: 0, order: (first + index) as u32 }
        }));
    }
}

impl Default for Events {
    fn default() -> Self {
        // Enough for a full batch of five-hit showers. Pages that are never written cost nothing.
        Self { rows: Vec::with_capacity(1 << 14), origins: Vec::with_capacity(32), is_whole: false }
    }
}

impl Batch for Events {
    fn clear(&mut self) {
        self.rows.clear();
        self.origins.clear();
        self.is_whole = false;
    }

    fn count(&self, state: Option<&str>) -> u64 {
        let in_state = |state| self.rows.iter().filter(|row| row.event.state == state).count();
        state.map(State::new).map_or(self.len(), in_state) as u64
    }
}

impl Data for Events {
    const NAME: &str = "events";

    fn splice(&mut self, lanes: &[Lane]) {
        for lane in lanes {
            let state = lane.state().map(State::new);
            for (events, wanted) in lane.pieces::<Self>() {
                let events = events.iter().filter(|event| wanted.contains(&event.start_ns));
                events
                    .filter(|event| state.is_none_or(|state| state == event.state))
                    .for_each(|event| self.push(event));
            }
        }
        self.sort();
    }
}
