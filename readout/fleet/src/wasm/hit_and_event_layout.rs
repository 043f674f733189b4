//! The byte layout in which hits and events are passed to a WebAssembly module. docs/fleet.md describes it.

use readout_data::{Event, Events, Hit, Hits, State};
use readout_plugin::checked_engine_output::OutputBatch;
use readout_runtime::{Data, Result, Shared};

use super::sandbox::Sandbox;

/// A batch type that a WebAssembly module can edit. A module cannot change the times of hits or events, so
/// the places at which the data was divided into packets stay valid.
pub trait Records: Data + OutputBatch {
    /// Runs the module over `input`, and adds the hits or events that it keeps to `output`.
    fn pass(input: &Self, output: &mut Self, sandbox: &mut Sandbox, states: &[State]) -> Result;

    /// Returns the input batch, if it is a batch of hits.
    fn hits(_input: &Shared<Self>) -> Option<&Shared<Hits>> {
        None
    }
}

impl Records for Hits {
    fn pass(input: &Self, output: &mut Self, sandbox: &mut Sandbox, _: &[State]) -> Result {
        let write = |&Hit { time_ns, roc, slot, channel, charge, .. }: &Hit| {
            record::<16>(&[
                &time_ns.to_le_bytes(),
                &roc.to_le_bytes(),
                &[slot, channel],
                &charge.to_le_bytes(),
            ])
        };
        sandbox.pass(input.iter(), write, |mut hit, record| {
            if let charge @ 0.. = i32::from_le_bytes(word(record, 12)) {
                hit.charge = charge.try_into().unwrap_or(u16::MAX);
                output.push(hit);
            }
            Ok(())
        })
    }

    fn hits(input: &Shared<Self>) -> Option<&Shared<Hits>> {
        Some(input)
    }
}

impl Records for Events {
    fn pass(input: &Self, output: &mut Self, sandbox: &mut Sandbox, states: &[State]) -> Result {
        let write = |&Event { start_ns, end_ns, charge, hits, flags, energy_gev, x, y, .. }: &Event<'_>| {
            let long = [start_ns.cast_unsigned(), end_ns.cast_unsigned(), charge].map(u64::to_le_bytes);
            let short = [hits, flags, energy_gev.to_bits(), x.to_bits(), y.to_bits()].map(u32::to_le_bytes);
            record::<48>(&[long.as_flattened(), short.as_flattened()])
        };
        sandbox.pass(input.iter(), write, |mut event, record| {
            event.energy_gev = f32::from_le_bytes(word(record, 32));
            event.x = f32::from_le_bytes(word(record, 36));
            event.y = f32::from_le_bytes(word(record, 40));
            let Ok(verdict) = usize::try_from(i32::from_le_bytes(word(record, 44))) else { return Ok(()) };
            if let Some(index) = verdict.checked_sub(1) {
                let unknown =
                    || format!("the code chose state {verdict}, and `states` lists {}", states.len());
                event.set_state(states.get(index).ok_or_else(unknown)?.as_str());
            }
            output.push(event);
            Ok(())
        })
    }
}

/// Concatenates `fields` into a record, and pads the record with zeros.
fn record<const N: usize>(fields: &[&[u8]]) -> [u8; N] {
    let mut record = [0; N];
    record.iter_mut().zip(fields.iter().copied().flatten()).for_each(|(to, from)| *to = *from);
    record
}

/// The four bytes at `offset`.
fn word(record: &[u8], offset: usize) -> [u8; 4] {
    record.as_chunks().0[offset / 4]
}
