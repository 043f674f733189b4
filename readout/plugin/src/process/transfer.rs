//! Batches into a program's columns, and out of them again.

use readout_data::{Event, Events, Hits, Members, State};
use readout_kernels::Isa;
use readout_runtime::{Batch, Result};
use readout_wire::hit::{HitWord, MAX_CHARGE, TICK_NS};

use super::columns::{Columns, EventColumns, Field};
use crate::ports::{Ports, Product};

pub trait Takes: Batch + Ports<Batch = Self> {
    fn put(&self, columns: &mut Columns, members: Option<&mut Members>) -> Result;
}

pub trait Gives<I>: Product {
    fn event_room(_input: &I) -> usize {
        0
    }

    /// Fills this with what the program has made of `input`.
    fn get(&mut self, input: &I, columns: &mut Columns) -> Result;
}

impl Takes for Hits {
    fn put(&self, columns: &mut Columns, _: Option<&mut Members>) -> Result {
        columns.set(Field::Hits, self.len() as i64);
        let isa = columns.isa;
        let out = columns.hits(self.len())?;
        let mut at = 0;
        out.keep.fill(1);
        out.event.fill(-1);
        // One column at a time, so that each loop is vectorised.
        for frame in &self.frames {
            for (bank, words) in self.banks(frame) {
                let rows = at..at + words.len();
                let words = words.raw().iter().map(|&word| HitWord(u32::from_be_bytes(word)));
                let time_ns = |word: HitWord| frame.time_ns.start + i64::from(word.tick() * TICK_NS);
                copy(isa, &mut out.time_ns[rows.clone()], words.clone().map(time_ns));
                copy(isa, &mut out.charge[rows.clone()], words.clone().map(|word| word.charge().into()));
                copy(isa, &mut out.channel[rows.clone()], words.map(|word| word.channel().into()));
                out.roc[rows.clone()].fill(bank.roc.into());
                out.port[rows.clone()].fill(bank.port.number().into());
                out.slot[rows.clone()].fill(bank.port.slot().0.into());
                at = rows.end;
            }
        }
        Ok(())
    }
}

#[inline]
fn copy<T>(isa: Isa, column: &mut [T], values: impl Iterator<Item = T>) {
    isa.vectorise(|| column.iter_mut().zip(values).for_each(|(field, value)| *field = value));
}

impl Takes for Events {
    fn put(&self, columns: &mut Columns, members: Option<&mut Members>) -> Result {
        columns.set(Field::Events, self.len() as i64);
        let out = columns.events(self.len())?;
        out.keep.fill(1);
        for (row, event) in self.iter().enumerate() {
            (out.start_ns[row], out.end_ns[row], out.charge[row]) =
                (event.start_ns, event.end_ns, event.charge as i64);
            (out.hits[row], out.flags[row], out.state[row]) =
                (event.hits as i32, event.flags as i32, event.state.0);
            (out.energy_gev[row], out.x[row], out.y[row]) = (event.energy_gev, event.x, event.y);
            out.multiplicity[row] = event.multiplicity as i32;
        }
        let mut at = 0;
        for (event, (_, hits)) in (0..).zip(members.into_iter().flat_map(|members| members.of(self))) {
            let out = columns.hits(at + hits.len())?;
            for (row, hit) in (at..).zip(hits) {
                (out.time_ns[row], out.charge[row], out.roc[row]) =
                    (hit.time_ns, hit.charge.into(), hit.roc.into());
                (out.port[row], out.slot[row], out.channel[row]) =
                    (hit.port.into(), hit.slot.into(), hit.channel.into());
                (out.event[row], out.keep[row]) = (event, 1);
            }
            at += hits.len();
        }
        columns.set(Field::Hits, at as i64);
        Ok(())
    }
}

impl<I> Gives<I> for () {
    fn get(&mut self, _: &I, _: &mut Columns) -> Result {
        Ok(())
    }
}

/// The hits that were kept, with their new charges.
impl Gives<Hits> for Hits {
    fn get(&mut self, input: &Hits, columns: &mut Columns) -> Result {
        let isa = columns.isa;
        let edited = columns.hits(input.len())?;
        let mut at = 0;
        let kept_bits =
            edited.charge.iter().zip(&*edited.keep).map(|(&charge, &keep)| charge & -i32::from(keep != 0));
        let mut all_bits = 0;
        isa.vectorise(|| all_bits = kept_bits.fold(0, |all, bits| all | bits as u32));
        for (index, frame) in input.frames.iter().enumerate() {
            for (bank, words) in input.banks(frame) {
                let charges = &edited.charge[at..];
                let keeps = &edited.keep[at..][..words.len()];
                self.append(index, bank.roc, bank.port, |own| {
                    let start = own.len();
                    let mut kept = 0;
                    own.resize(start + 4 * words.len(), 0);
                    let (out, _) = own[start..].as_chunks_mut::<4>();
                    let edit = |(&word, &charge): (_, &i32)| {
                        (u32::from_be_bytes(word) & !MAX_CHARGE | charge as u32 & MAX_CHARGE).to_be_bytes()
                    };
                    copy(isa, out, words.raw().iter().zip(charges).map(edit));
                    // Every word is moved, and only one that is kept is not overwritten: no branch to miss.
                    for (row, &keep) in keeps.iter().enumerate() {
                        out[kept] = out[row];
                        kept += usize::from(keep != 0);
                    }
                    own.truncate(start + 4 * kept);
                });
                at += words.len();
            }
        }
        if all_bits > MAX_CHARGE {
            Err("kept a hit whose charge is not from 0 to 8191".into())
        } else {
            Ok(())
        }
    }
}

/// The events that were kept, with their new values.
impl Gives<Events> for Events {
    fn get(&mut self, input: &Events, columns: &mut Columns) -> Result {
        let edited = columns.events(input.len())?;
        input.iter().enumerate().try_for_each(|(row, event)| read_event(&edited, row, event, self))
    }
}

/// The events that the program has added.
impl Gives<Hits> for Events {
    fn event_room(input: &Hits) -> usize {
        Columns::event_room(input.len())
    }

    fn get(&mut self, input: &Hits, columns: &mut Columns) -> Result {
        let rows = usize::try_from(columns.get(Field::Events)).ok().filter(|&rows| rows <= input.len());
        let added = columns.events(rows.ok_or("added more events than it was given hits")?)?;
        (0..added.keep.len()).try_for_each(|row| read_event(&added, row, Event::new(0, 0, 0, 0), self))
    }
}

fn read_event(columns: &EventColumns<'_>, row: usize, mut event: Event<'_>, output: &mut Events) -> Result {
    if columns.keep[row] == 0 {
        return Ok(());
    }
    let negative = |_| "gave an event whose charge, hits or multiplicity is negative";
    (event.start_ns, event.end_ns) = (columns.start_ns[row], columns.end_ns[row]);
    event.charge = columns.charge[row].try_into().map_err(negative)?;
    event.hits = columns.hits[row].try_into().map_err(negative)?;
    event.multiplicity = columns.multiplicity[row].try_into().map_err(negative)?;
    (event.energy_gev, event.x, event.y) = (columns.energy_gev[row], columns.x[row], columns.y[row]);
    (event.flags, event.state) = (columns.flags[row] as u32, State::new(State(columns.state[row]).as_str()));
    output.push(event);
    Ok(())
}
