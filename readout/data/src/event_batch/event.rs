//! A single event: a group of hits that are close in time.

use readout_kernels::acwec;

use super::Events;
use crate::{ColumnKind, State};

/// The placeholder id of a new event. The event gets a real id when it leaves the actor that made it.
pub const NO_ID: u64 = u64::MAX;

/// A group of hits that are close in time.
///
/// An event has an id, which appears in the `event` column of tables. If an engine copies an event from its
/// input, the copy keeps that id and its added columns, whatever else is changed. An event from
/// [`Event::new`] gets a new id. If several copies of one event are pushed, all but the first get new ids.
#[derive(Clone, Copy)]
pub struct Event<'a> {
    /// The time of the first hit, since the start of the run.
    pub start_ns: i64,
    /// The time of the last hit.
    pub end_ns: i64,
    /// The sum of the hits' charges, before any calibration.
    pub charge: u64,
    /// The number of hits.
    pub hits: u32,
    /// A combination of the bits [`Event::CUT`] and [`Event::NEAR_GAP`].
    pub flags: u32,
    /// The energy. NaN until an engine has measured it.
    pub energy_gev: f32,
    /// The position across the detector, in the units of the channel map. NaN until an engine has measured
    /// it.
    pub x: f32,
    /// The position down the detector, in the units of the channel map. NaN until an engine has measured it.
    pub y: f32,
    /// The number of different channels that were hit. 0 until an engine has measured it.
    pub multiplicity: u32,
    /// The state by which a graph routes the event.
    #[doc(hidden)]
    pub state: State,
    /// The event's id, or [`NO_ID`].
    #[doc(hidden)]
    pub id: u64,
    /// The batch and the row that hold the event's hits and added columns. `None` for an event from
    /// [`Event::new`].
    pub(crate) source: Option<(&'a Events, usize)>,
}

impl Event<'_> {
    /// A flag: the cluster of hits lasted longer than an event may, so it was cut, and this event is one
    /// piece.
    pub const CUT: u32 = acwec::Event::CUT;
    /// A flag: data is missing just before or just after the event.
    pub const NEAR_GAP: u32 = acwec::Event::NEAR_GAP;

    /// Creates an event in the state `none`. Its member hits are the hits in the engine's input from
    /// `start_ns` to `end_ns`.
    #[inline]
    pub fn new(start_ns: i64, end_ns: i64, hits: u32, charge: u64) -> Self {
        Self {
            start_ns,
            end_ns,
            charge,
            hits,
            flags: 0,
            energy_gev: f32::NAN,
            x: f32::NAN,
            y: f32::NAN,
            multiplicity: 0,
            state: State::NONE,
            id: NO_ID,
            source: None,
        }
    }

    /// The value of a column that an earlier engine has added, such as `mass_gev`. `None` if the value is
    /// missing, or if there is no such column.
    pub fn real(&self, column: &str) -> Option<f64> {
        let (events, row) = self.source?;
        let (kind, cells) = events.cells(column)?;
        Some(cells[row].to_real(kind)).filter(|value| !value.is_nan())
    }

    /// Like [`Self::real`], but exact for a column of integers, such as `trigger_ns`. `None` also if the
    /// value is not a whole number.
    pub fn integer(&self, column: &str) -> Option<i64> {
        let (events, row) = self.source?;
        let (kind, cells) = events.cells(column)?;
        cells[row].convert(kind, ColumnKind::Integer).as_integer()
    }

    /// The state by which a graph routes the event. It is `none` until an engine sets it.
    pub fn state(&self) -> &str {
        self.state.as_str()
    }

    /// Sets the state by which a graph routes the event. The engine must have declared that state.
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
