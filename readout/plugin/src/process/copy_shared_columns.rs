//! Copies input batches into the columns of the memory that is shared with a user's program, and reads the
//! program's output back from those columns.

use readout_data::{Cell, Event, Events, Hit, Hits, Members, State};
use readout_kernels::Isa;
use readout_runtime::{Batch, Result};
use readout_wire::hit_word::{HitWord, MAX_CHARGE, TICK_NS};

use super::shared_memory::{Columns, EventColumns, Field};
use crate::checked_engine_output::OutputBatch;
use crate::engine_input_types::InputPorts;

/// What passes between the appliance and a program about the hits of events.
pub struct MemberHits {
    /// `None` unless the program is given the hits of its input's events.
    lookup: Option<Members>,
    /// Whether a program that takes events may add more.
    adds_events: bool,
    /// If the program may move hits among events, the hits that it has been given.
    given: Vec<Hit>,
    /// The hits that the program has put in events, each with its event's row, sorted.
    assigned: Vec<(usize, Hit)>,
    /// The rows of the events that the program has kept.
    kept: Vec<usize>,
}

impl MemberHits {
    pub fn new(gives_members: bool, adds_events: bool) -> Self {
        let lookup = gives_members.then(Members::default);
        Self { lookup, adds_events, given: Vec::new(), assigned: Vec::new(), kept: Vec::new() }
    }
}

/// A batch type that a program can take.
pub trait ToColumns: Batch + InputPorts<Batch = Self> {
    /// Writes the batch into `columns`.
    fn write_columns(&self, columns: &mut Columns, members: &mut MemberHits) -> Result;
}

/// A batch type that a program can give when its input is `I`.
pub trait FromColumns<I>: OutputBatch {
    /// How many events there may be after the program has added some for this input.
    fn event_room(_input: &I, _members: &MemberHits) -> usize {
        0
    }

    /// Fills this batch with the output that the program has left in `columns` for `input`.
    fn read_columns(&mut self, input: &I, columns: &mut Columns, members: &mut MemberHits) -> Result;
}

impl ToColumns for Hits {
    fn write_columns(&self, columns: &mut Columns, _: &mut MemberHits) -> Result {
        columns.set(Field::Hits, self.len() as i64);
        let isa = columns.isa;
        let out = columns.hits(self.len())?;
        let mut first_row = 0;
        out.keep.fill(1);
        out.event.fill(-1);
        // The columns are filled one at a time, so that each loop is vectorised.
        for frame in &self.frames {
            for (bank, words) in self.banks(frame) {
                let rows = first_row..first_row + words.len();
                let words = words.raw().iter().map(|&word| HitWord(u32::from_be_bytes(word)));
                let time_ns = |word: HitWord| frame.time_ns.start + i64::from(word.tick() * TICK_NS);
                copy(isa, &mut out.time_ns[rows.clone()], words.clone().map(time_ns));
                copy(isa, &mut out.charge[rows.clone()], words.clone().map(|word| word.charge().into()));
                copy(isa, &mut out.channel[rows.clone()], words.map(|word| word.channel().into()));
                out.roc[rows.clone()].fill(bank.roc.into());
                out.port[rows.clone()].fill(bank.port.number().into());
                out.slot[rows.clone()].fill(bank.port.slot().0.into());
                first_row = rows.end;
            }
        }
        Ok(())
    }
}

#[inline]
fn copy<T>(isa: Isa, column: &mut [T], values: impl Iterator<Item = T>) {
    isa.vectorise_closure(|| column.iter_mut().zip(values).for_each(|(field, value)| *field = value));
}

impl ToColumns for Events {
    fn write_columns(&self, columns: &mut Columns, members: &mut MemberHits) -> Result {
        columns.set(Field::Events, self.len() as i64);
        let out = columns.events(self.len())?;
        out.keep.fill(1);
        for (row, event) in self.iter().enumerate() {
            out.start_ns[row] = event.start_ns;
            out.end_ns[row] = event.end_ns;
            out.charge[row] = event.charge as i64;
            out.hits[row] = event.hits as i32;
            out.flags[row] = event.flags as i32;
            out.state[row] = event.state.0;
            out.energy_gev[row] = event.energy_gev;
            out.x[row] = event.x;
            out.y[row] = event.y;
            out.multiplicity[row] = event.multiplicity as i32;
        }
        columns.for_each_added(self.len(), |column, out| match self.cells(&column.name) {
            Some((kind, cells)) => {
                out.iter_mut().zip(cells).for_each(|(out, cell)| *out = cell.convert(kind, column.kind).0);
            }
            None => out.fill(column.kind.missing().0),
        });
        let mut first_row = 0;
        members.given.clear();
        for (event, (_, hits)) in (0..).zip(members.lookup.iter_mut().flat_map(|lookup| lookup.of(self))) {
            if members.adds_events {
                members.given.extend_from_slice(hits);
            }
            let out = columns.hits(first_row + hits.len())?;
            for (row, hit) in (first_row..).zip(hits) {
                out.time_ns[row] = hit.time_ns;
                out.charge[row] = hit.charge.into();
                out.roc[row] = hit.roc.into();
                out.port[row] = hit.port.into();
                out.slot[row] = hit.slot.into();
                out.channel[row] = hit.channel.into();
                out.event[row] = event;
                out.keep[row] = 1;
            }
            first_row += hits.len();
        }
        columns.set(Field::Hits, first_row as i64);
        Ok(())
    }
}

impl<I> FromColumns<I> for () {
    fn read_columns(&mut self, _: &I, _: &mut Columns, _: &mut MemberHits) -> Result {
        Ok(())
    }
}

/// Reads the hits that the program kept, with their new charges.
impl FromColumns<Hits> for Hits {
    fn read_columns(&mut self, input: &Hits, columns: &mut Columns, _: &mut MemberHits) -> Result {
        let isa = columns.isa;
        let edited = columns.hits(input.len())?;
        let mut first_row = 0;
        let kept_bits =
            edited.charge.iter().zip(&*edited.keep).map(|(&charge, &keep)| charge & -i32::from(keep != 0));
        let mut all_bits = 0;
        isa.vectorise_closure(|| all_bits = kept_bits.fold(0, |all, bits| all | bits as u32));
        for (index, frame) in input.frames.iter().enumerate() {
            for (bank, words) in input.banks(frame) {
                let charges = &edited.charge[first_row..];
                let keeps = &edited.keep[first_row..][..words.len()];
                self.append(index, bank.roc, bank.port, |bytes| {
                    let start = bytes.len();
                    let mut kept = 0;
                    bytes.resize(start + 4 * words.len(), 0);
                    let (out, _) = bytes[start..].as_chunks_mut::<4>();
                    let edit = |(&word, &charge): (_, &i32)| {
                        (u32::from_be_bytes(word) & !MAX_CHARGE | charge as u32 & MAX_CHARGE).to_be_bytes()
                    };
                    copy(isa, out, words.raw().iter().zip(charges).map(edit));
                    // Drop the unwanted hits without a branch: every hit word is copied, and an unwanted one
                    // is overwritten by the next.
                    for (row, &keep) in keeps.iter().enumerate() {
                        out[kept] = out[row];
                        kept += usize::from(keep != 0);
                    }
                    bytes.truncate(start + 4 * kept);
                });
                first_row += words.len();
            }
        }
        if all_bits > MAX_CHARGE {
            Err("kept a hit whose charge is not from 0 to 8191".into())
        } else {
            Ok(())
        }
    }
}

/// Reads the events that the program kept, with their new values, and any that it added.
impl FromColumns<Events> for Events {
    fn event_room(input: &Events, members: &MemberHits) -> usize {
        if members.adds_events { Columns::event_room(input.len(), members.given.len()) } else { 0 }
    }

    fn read_columns(&mut self, input: &Events, columns: &mut Columns, members: &mut MemberHits) -> Result {
        let room = <Self as FromColumns<Events>>::event_room(input, members);
        let rows =
            if members.adds_events { count_events(columns, room)?.max(input.len()) } else { input.len() };
        read_assignments(
            columns,
            members.given.iter().copied(),
            members.given.len(),
            rows,
            &mut members.assigned,
        )?;
        let event = |row| if row < input.len() { input.get(row) } else { Event::new(0, 0, 0, 0) };
        read_events(columns, rows, event, members, self)
    }
}

/// Reads the events that the program added.
impl FromColumns<Hits> for Events {
    fn event_room(input: &Hits, _: &MemberHits) -> usize {
        Columns::event_room(0, input.len())
    }

    fn read_columns(&mut self, input: &Hits, columns: &mut Columns, members: &mut MemberHits) -> Result {
        let rows = count_events(columns, input.len())?;
        read_assignments(columns, input.iter(), input.len(), rows, &mut members.assigned)?;
        read_events(columns, rows, |_| Event::new(0, 0, 0, 0), members, self)
    }
}

fn count_events(columns: &mut Columns, room: usize) -> Result<usize> {
    let rows = usize::try_from(columns.get(Field::Events)).ok().filter(|&rows| rows <= room);
    Ok(rows.ok_or("added more events than it was given hits")?)
}

/// Lists those of the program's `count` hits that it has put in one of its `rows` events.
fn read_assignments(
    columns: &mut Columns,
    hits: impl Iterator<Item = Hit>,
    count: usize,
    rows: usize,
    assigned: &mut Vec<(usize, Hit)>,
) -> Result {
    assigned.clear();
    let events = columns.hits(count)?.event;
    // Most programs assign no hit, and this test of the sign bits is much faster than unpacking the hits.
    if events.iter().fold(-1, |all, row| all & row) >= 0 {
        assigned.extend(events.iter().zip(hits).filter_map(|(&row, hit)| Some((row.try_into().ok()?, hit))));
        assigned.sort_unstable_by_key(|(row, _)| *row);
    }
    match assigned.last() {
        Some((row, _)) if *row >= rows => {
            Err(format!("put a hit in event {row}, and there are {rows}").into())
        }
        _ => Ok(()),
    }
}

/// Adds the events that the program kept to `output`. `original` returns what each row was before the call.
fn read_events<'a>(
    columns: &mut Columns,
    rows: usize,
    original: impl Fn(usize) -> Event<'a>,
    members: &mut MemberHits,
    output: &mut Events,
) -> Result {
    let MemberHits { adds_events, assigned, kept, .. } = members;
    let edited = columns.events(rows)?;
    kept.clear();
    kept.extend((0..rows).filter(|&row| edited.keep[row] != 0));
    for &row in &*kept {
        let event = read_event(&edited, row, original(row))?;
        let later = &assigned[assigned.partition_point(|(other, _)| *other < row)..];
        let own = &later[..later.partition_point(|(other, _)| *other == row)];
        if *adds_events || !own.is_empty() {
            output.push_with_hits(event, own.iter().map(|(_, hit)| *hit));
        } else {
            output.push(event);
        }
    }
    columns.for_each_added(rows, |column, cells| {
        output.cells_mut(column).iter_mut().zip(&*kept).for_each(|(cell, &row)| *cell = Cell(cells[row]));
    });
    Ok(())
}

fn read_event<'a>(columns: &EventColumns<'_>, row: usize, mut event: Event<'a>) -> Result<Event<'a>> {
    let negative = |_| "gave an event whose charge, hits or multiplicity is negative";
    event.start_ns = columns.start_ns[row];
    event.end_ns = columns.end_ns[row];
    event.charge = columns.charge[row].try_into().map_err(negative)?;
    event.hits = columns.hits[row].try_into().map_err(negative)?;
    event.multiplicity = columns.multiplicity[row].try_into().map_err(negative)?;
    event.energy_gev = columns.energy_gev[row];
    event.x = columns.x[row];
    event.y = columns.y[row];
    event.flags = columns.flags[row] as u32;
    event.state = State::new(State(columns.state[row]).as_str());
    Ok(event)
}
