//! A batch of events. It is a table: the fields that every event has are stored by row, and the columns that
//! engines add are stored by column. Events that have no added columns and own no hits pay for neither.

mod added_columns;
mod event;

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use readout_kernels::acwec;
use readout_runtime::{Batch, Data, Result, Shared, SpliceInput};

use self::added_columns::AddedColumns;
pub use self::event::{Event, NO_ID};
use crate::{Cell, Column, ColumnKind, Hit, Number, ParentHits, State};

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
    /// [`Event::new`] has 0, and so uses the first entry. If [`OWNS_HITS`] is set, the other bits are instead
    /// an index in [`Events::owned_ranges`].
    pub parent: u32,
    /// The position at which the event was pushed, which orders events that start at the same time. After
    /// [`Events::finish`], for an event with no id, it is instead the offset of its new id from `first_id`.
    order: u32,
}

const _: () = assert!(size_of::<Row>() == 80);

/// The bit of [`Row::parent`] that marks an event whose hits are listed, and not given by its range of time.
const OWNS_HITS: u32 = 1 << 31;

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
    fn event<'a>(&self, first_id: u64, source: (&'a Events, usize)) -> Event<'a> {
        let Self { start_ns, end_ns, charge, hits, flags, energy_gev, x, y, multiplicity, state, .. } = *self;
        let id = if self.id == NO_ID { first_id.saturating_add(self.order.into()) } else { self.id };
        let source = Some(source);
        Event { start_ns, end_ns, charge, id, hits, flags, energy_gev, x, y, multiplicity, state, source }
    }
}

/// A batch of events: those that start within one range of time, in time order.
pub struct Events {
    pub(crate) rows: Vec<Row>,
    added: AddedColumns,
    /// The hits of the events that own theirs, event by event.
    owned_hits: Vec<Hit>,
    /// For each of those events, the indices of its hits in `owned_hits`.
    owned_ranges: Vec<Range<usize>>,
    /// The first wrong use of [`Self::set`] or [`Self::push_with_hits`]. It makes [`Self::finish`] fail.
    misuse: Option<String>,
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
        self.rows.iter().enumerate().map(move |(index, row)| row.event(first_id, (self, index)))
    }

    /// Returns the event at the index `row`.
    #[inline]
    #[doc(hidden)]
    pub fn get(&self, row: usize) -> Event<'_> {
        self.rows[row].event(self.first_id.load(Ordering::Relaxed), (self, row))
    }

    /// Returns the events at the indices `rows`.
    #[inline]
    #[doc(hidden)]
    pub fn range(&self, rows: Range<usize>) -> impl Iterator<Item = Event<'_>> {
        let first_id = self.first_id.load(Ordering::Relaxed);
        let first = rows.start;
        self.rows[rows].iter().enumerate().map(move |(index, row)| row.event(first_id, (self, first + index)))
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
        let parent = match event.source {
            None => 0,
            Some((events, row)) => self.adopt_hits(events, row),
        };
        self.push_row(event, parent);
    }

    /// Like [`Self::push`], for an event that owns only some of the hits of its time. They become its members
    /// and give its `hits` and `charge`, and each must lie from its `start_ns` to its `end_ns`.
    pub fn push_with_hits(&mut self, event: Event<'_>, hits: impl IntoIterator<Item = Hit>) {
        let parent = self.own_and_sort(hits);
        let hits = &self.owned_hits[self.owned_ranges[self.owned_ranges.len() - 1].clone()];
        let is_wrong =
            |hit: &&Hit| !(event.start_ns..=event.end_ns).contains(&hit.time_ns) || !hit.is_valid();
        if let Some(hit) = hits.iter().find(is_wrong) {
            self.misuse
                .get_or_insert_with(|| format!("gave {event:?} {hit:?}, which is outside it or invalid"));
        }
        let charge = hits.iter().map(|hit| u64::from(hit.charge)).sum();
        self.push_row(Event { hits: hits.len() as u32, charge, ..event }, parent);
    }

    /// Sets an added column of the event that was pushed last. The column must be one that the engine has
    /// declared, or one that the event came with. A value that is never set is missing.
    pub fn set(&mut self, column: &str, value: impl Into<Number>) {
        let Number(cell, kind) = value.into();
        let why = match (self.added.find(column), self.rows.len().checked_sub(1)) {
            (Some(index), Some(row)) => {
                let stored = cell.convert(kind, self.added.columns[index].kind);
                self.added.cells[index][row] = stored;
                if stored.to_real(self.added.columns[index].kind).is_nan() == cell.to_real(kind).is_nan() {
                    return;
                }
                "to a number that is no integer"
            }
            (None, _) => "without declaring it",
            (_, None) => "before it pushed an event",
        };
        self.misuse.get_or_insert_with(|| format!("set the column `{column}` {why}"));
    }

    /// Makes the hits of another batch's event available in this batch, and returns the [`Row::parent`] that
    /// refers to them.
    #[inline]
    fn adopt_hits(&mut self, events: &Self, row: usize) -> u32 {
        if let Some(hits) = events.owned_hits(row) {
            return self.own(hits.iter().copied());
        }
        let Some(parent) = events.parents.get(events.rows[row].parent as usize) else { return 0 };
        let known = self.parents.iter().rposition(|known| known.ptr_eq(parent));
        known.unwrap_or_else(|| {
            self.parents.push(parent.clone());
            self.parents.len() - 1
        }) as u32
    }

    /// Makes the event at the index `row` own these hits. Its `hits` and `charge` are left as they are.
    #[doc(hidden)]
    pub fn set_owned_hits(&mut self, row: usize, hits: impl IntoIterator<Item = Hit>) {
        self.rows[row].parent = self.own_and_sort(hits);
    }

    /// Stores the hits of one event in time order, and returns the [`Row::parent`] that refers to them.
    #[inline]
    fn own(&mut self, hits: impl IntoIterator<Item = Hit>) -> u32 {
        let first = self.owned_hits.len();
        self.owned_hits.extend(hits);
        self.owned_ranges.push(first..self.owned_hits.len());
        OWNS_HITS | (self.owned_ranges.len() - 1) as u32
    }

    fn own_and_sort(&mut self, hits: impl IntoIterator<Item = Hit>) -> u32 {
        let first = self.owned_hits.len();
        let parent = self.own(hits);
        self.owned_hits[first..].sort_unstable_by_key(Hit::sort_key);
        parent
    }

    /// Adds an event that a built-in engine has made, with valid hits that are already sorted. Its `hits` and
    /// `charge` are left as they are.
    #[inline]
    #[doc(hidden)]
    pub fn push_with_sorted_hits(&mut self, event: Event<'_>, hits: &[Hit]) {
        debug_assert!(hits.is_sorted());
        let parent = self.own(hits.iter().copied());
        self.push_row(event, parent);
    }

    /// Gives each event the added columns of the event of `other` at the next of the indices `rows`. The
    /// batch must have no added columns yet.
    #[doc(hidden)]
    pub fn copy_columns_from(&mut self, other: &Self, rows: impl Iterator<Item = usize> + Clone) {
        assert!(self.columns().is_empty());
        self.added.extend(0, &other.added, rows);
        self.added.pad(self.rows.len());
    }

    /// The hits of the event at the index `row`, if it owns them.
    #[inline]
    #[doc(hidden)]
    pub fn owned_hits(&self, row: usize) -> Option<&[Hit]> {
        let index = self.rows[row].parent.checked_sub(OWNS_HITS)?;
        Some(&self.owned_hits[self.owned_ranges[index as usize].clone()])
    }

    /// Adds an event whose hits are in `self.parents[parent]`.
    #[inline]
    #[doc(hidden)]
    pub fn push_row(&mut self, event: Event<'_>, parent: u32) {
        let rows = self.rows.len();
        self.rows.push(Row::new(event, parent, rows as u32));
        if let Some((events, row)) = event.source {
            self.added.extend(rows, &events.added, std::iter::once(row));
        }
        self.added.pad(rows + 1);
    }

    /// Adds the events of `other` at the indices `wanted`. It is like [`Self::push`], a column at a time.
    #[inline]
    #[doc(hidden)]
    pub fn extend_from(&mut self, other: &Self, wanted: impl Iterator<Item = usize> + Clone) {
        self.added.extend(self.rows.len(), &other.added, wanted.clone());
        // Neighbouring events nearly always have the same parent. This is its index in each of the batches.
        let [mut theirs, mut ours] = [OWNS_HITS; 2];
        for row in wanted {
            if other.rows[row].parent != theirs || theirs >= OWNS_HITS {
                [theirs, ours] = [other.rows[row].parent, self.adopt_hits(other, row)];
            }
            self.rows.push(Row::new(other.get(row), ours, self.rows.len() as u32));
        }
        self.added.pad(self.rows.len());
    }

    /// Returns each event, with the index in [`Self::parents`] of the hits in which it was found. That index
    /// is out of range for an event that owns its hits.
    #[doc(hidden)]
    pub fn rows(&self) -> impl Iterator<Item = (Event<'_>, u32)> {
        self.iter().zip(self.rows.iter().map(|row| row.parent))
    }

    /// The added columns that the batch has. Any other is missing in all of its events.
    #[doc(hidden)]
    pub fn columns(&self) -> &[Column] {
        &self.added.columns
    }

    /// The kind and the cells of an added column.
    #[inline]
    #[doc(hidden)]
    pub fn cells(&self, name: &str) -> Option<(ColumnKind, &[Cell])> {
        let index = self.added.find(name)?;
        Some((self.added.columns[index].kind, &self.added.cells[index]))
    }

    /// Returns the cells of an added column, which is created if the batch lacks it. If the batch has it with
    /// another kind, as it may around a change of the graph, its cells are converted.
    #[inline]
    #[doc(hidden)]
    pub fn cells_mut(&mut self, column: &Column) -> &mut [Cell] {
        let index = self.added.find_or_add(column, 0, self.rows.len());
        let kind = std::mem::replace(&mut self.added.columns[index].kind, column.kind);
        let cells = &mut self.added.cells[index];
        if kind != column.kind {
            cells.iter_mut().for_each(|cell| *cell = cell.convert(kind, column.kind));
        }
        cells
    }

    /// Sets the state of the event at the index `row`.
    #[inline]
    #[doc(hidden)]
    pub fn set_state(&mut self, row: usize, state: State) {
        self.rows[row].state = state;
    }

    /// Gives an event the multiplicity, energy and position of `measured`.
    #[inline]
    #[doc(hidden)]
    pub fn set_measurements(&mut self, row: usize, measured: &Event<'_>) {
        let Event { multiplicity, energy_gev, x, y, .. } = *measured;
        let row = &mut self.rows[row];
        *row = Row { multiplicity, energy_gev, x, y, ..*row };
    }

    /// Returns the indices of the events that an input such as `kinds:beam` takes. `name` is a state or a
    /// trigger line. With `None`, every event is taken.
    #[inline]
    #[doc(hidden)]
    pub fn routed(&self, name: Option<&str>) -> impl Iterator<Item = usize> + Clone + use<'_> {
        let state = name.map(State::new);
        let line = self.columns().iter().position(|column| name.is_some() && column.line() == name);
        let line = line.map(|index| &self.added.cells[index]);
        (0..self.len()).filter(move |&row| match line {
            Some(cells) => cells[row] == Cell(1),
            None => state.is_none_or(|state| state == self.rows[row].state),
        })
    }

    fn sort(&mut self) {
        self.rows.sort_unstable_by_key(|row| (row.start_ns, row.order));
        if !self.columns().is_empty() && !self.rows.is_sorted_by_key(|row| row.order) {
            self.added.reorder(self.rows.iter().map(|row| row.order as usize));
        }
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
        if let Some(misuse) = self.misuse.take() {
            return Err(misuse.into());
        }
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
        self.count_new_events();
        Ok(())
    }

    /// Notes which events need new ids. Call it once, after the last event has been added in time order.
    #[doc(hidden)]
    pub fn count_new_events(&mut self) {
        self.new_events = 0;
        for row in self.rows.iter_mut().filter(|row| row.id == NO_ID) {
            row.order = self.new_events;
            self.new_events += 1;
        }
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
            added: AddedColumns::default(),
            owned_hits: Vec::new(),
            owned_ranges: Vec::new(),
            misuse: None,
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
        self.added.clear();
        self.owned_hits.clear();
        self.owned_ranges.clear();
        self.misuse = None;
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
        if state.is_some() { self.routed(state).count() as u64 } else { self.len() as u64 }
    }
}

impl Data for Events {
    const NAME: &str = "events";

    fn splice(&mut self, inputs: &[SpliceInput]) {
        for input in inputs {
            for (events, wanted) in input.pieces::<Self>() {
                let is_due = |&row: &usize| wanted.contains(&events.rows[row].start_ns);
                self.extend_from(events, events.routed(input.state()).filter(is_due));
            }
        }
        self.sort();
    }
}
