//! A model of one FADC250, with its dead time. It takes pulses in any order, and puts out each frame's hits
//! in time order.

use readout_wire::hit_word::{HitWord, Port, Slot, TICK_NS};
use readout_wire::{ByteOrder, Words};

/// After a hit, its channel ignores pulses for 32 ns.
const DEAD_TICKS: u32 = 32 / TICK_NS;

struct Pulse {
    /// Ticks since the start of the current frame. The pulse may belong to a later frame.
    tick: u32,
    channel: u8,
    charge: u16,
    /// The number of the particle that caused the pulse, or `None` for noise.
    particle: Option<u32>,
}

pub struct Fadc {
    port: Port,
    pulses: Vec<Pulse>,
    /// For each channel, the tick at which its dead time ends.
    live_from: [u32; 16],
    bytes: Vec<u8>,
}

impl Fadc {
    pub fn new(slot: Slot) -> Self {
        let port = Port::of_slot(slot).expect("a payload slot");
        Self { port, pulses: Vec::new(), live_from: [0; 16], bytes: Vec::new() }
    }

    /// Adds a pulse. `time_ns` counts from the start of the next frame to be read out. A pulse at a negative
    /// time is before the run's first frame, and is dropped.
    pub fn pulse(&mut self, time_ns: f64, channel: u8, charge: u16, particle: Option<u32>) {
        if time_ns >= 0.0 {
            self.pulses.push(Pulse { tick: time_ns as u32 / TICK_NS, channel, charge, particle });
        }
    }

    /// Reads out a frame of `ticks` ticks, and calls `visit` with each hit and its particle. Returns the
    /// number of pulses lost to dead time.
    pub fn read_out(&mut self, ticks: u32, mut visit: impl FnMut(HitWord, Option<u32>)) -> u64 {
        self.bytes.clear();
        // The sort is stable, so that pulses with equal ticks have the same order with any compiler.
        self.pulses.sort_by_key(|pulse| pulse.tick);
        let due = self.pulses.partition_point(|pulse| pulse.tick < ticks);
        for Pulse { tick, channel, charge, particle } in self.pulses.drain(..due) {
            let live_from = &mut self.live_from[usize::from(channel)];
            if tick >= *live_from {
                *live_from = tick + DEAD_TICKS;
                let hit = HitWord::new(tick, channel, charge);
                self.bytes.extend_from_slice(&hit.0.to_be_bytes());
                visit(hit, particle);
            }
        }
        self.pulses.iter_mut().for_each(|pulse| pulse.tick -= ticks);
        self.live_from = self.live_from.map(|tick| tick.saturating_sub(ticks));
        (due - self.bytes.len() / 4) as u64
    }

    /// The module's port, and the hit words of the frame that was last read out.
    pub fn payload(&self) -> (Port, Words<'_>) {
        (self.port, Words::new(&self.bytes, ByteOrder::Big))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dead_time_crosses_a_frames_edge_and_is_not_extended() {
        let mut fadc = Fadc::new(Slot(3));
        for (time_ns, channel) in [(1044.0, 0), (1012.0, 0), (1043.9, 0), (1024.0, 1), (-0.5, 2)] {
            fadc.pulse(time_ns, channel, 100, None);
        }
        let mut frame = || {
            let mut hits = Vec::new();
            (fadc.read_out(256, |hit, _| hits.push((hit.tick(), hit.channel()))), hits)
        };
        assert_eq!(frame(), (0, vec![(253, 0)]));
        assert_eq!(frame(), (1, vec![(0, 1), (5, 0)]));
        assert_eq!(frame(), (0, vec![]));
    }
}
