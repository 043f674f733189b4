//! The frames that wait for ET, and how they are packed into its events.
//!
//! Each ET event holds one big-endian EVIO 6 record with an index, and no file header. ERSAP's reader takes
//! nothing else: no control events, and no slice without a payload bank.

use std::collections::VecDeque;

use readout_data::Frame;
use readout_wire::block_headers::{self, V6_HEADER_BYTES};
use readout_wire::hit_word::Port;
use readout_wire::time_slice::{SliceHeader, TimeSlice};
use readout_wire::{ByteOrder, Words, aggregated_frame};

/// The size of a frame's entry in a record's index.
const INDEX_BYTES: usize = 4;

#[derive(Default)]
pub struct PendingFrames {
    bytes: Vec<u8>,
    /// How many of `bytes` have been taken.
    taken_bytes: usize,
    /// The length of each frame that has not been taken.
    lengths: VecDeque<u32>,
    records: u32,
}

/// The size of the smallest ET event that holds a frame of `bytes`.
pub fn event_bytes_for(bytes: usize) -> usize {
    V6_HEADER_BYTES + INDEX_BYTES + bytes
}

impl PendingFrames {
    pub fn frames(&self) -> usize {
        self.lengths.len()
    }

    pub fn bytes(&self) -> usize {
        self.bytes.len() - self.taken_bytes
    }

    /// Adds a frame. If it does not fit an event of `event_bytes`, the error is the size that it needs.
    pub fn push<'a>(
        &mut self,
        frame: &Frame,
        is_partial: bool,
        slices: impl Iterator<Item = TimeSlice<'a>> + Clone,
        event_bytes: usize,
    ) -> Result<(), usize> {
        let start = self.bytes.len();
        if slices.clone().all(|slice| slice.payloads().next().is_some()) {
            write_frame(&mut self.bytes, frame, is_partial, slices);
        } else {
            let padded = Vec::from_iter(slices.map(with_payload_bank));
            let slices = padded.iter().flat_map(|bytes| TimeSlice::parse(Words::new(bytes, ByteOrder::Big)));
            write_frame(&mut self.bytes, frame, is_partial, slices);
        }
        let length = self.bytes.len() - start;
        if event_bytes_for(length) > event_bytes {
            self.bytes.truncate(start);
            return Err(event_bytes_for(length));
        }
        self.lengths.push_back(length as u32);
        Ok(())
    }

    /// The number of frames in each of the records that they make, for events of `event_bytes`.
    pub fn record_sizes(&self, event_bytes: usize) -> Vec<usize> {
        let mut sizes = Vec::new();
        let mut room = 0;
        for &length in &self.lengths {
            let bytes = INDEX_BYTES + length as usize;
            if bytes > room {
                sizes.push(0);
                room = event_bytes - V6_HEADER_BYTES;
            }
            room -= bytes;
            sizes.last_mut().into_iter().for_each(|frames| *frames += 1);
        }
        sizes
    }

    /// Takes the first `frames` frames, and appends them to `out` as a record.
    pub fn take_record(&mut self, frames: usize, out: &mut Vec<u8>) {
        let lengths = Vec::from_iter(self.lengths.drain(..frames));
        let bytes = lengths.iter().sum::<u32>() as usize;
        self.records = self.records.wrapping_add(1);
        block_headers::write_v6_header(out, self.records, &lengths, None);
        block_headers::write_index(out, &lengths);
        out.extend_from_slice(&self.bytes[self.taken_bytes..][..bytes]);
        self.taken_bytes += bytes;
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.taken_bytes = 0;
        self.lengths.clear();
    }
}

fn write_frame<'a>(
    out: &mut Vec<u8>,
    frame: &Frame,
    is_partial: bool,
    slices: impl Iterator<Item = TimeSlice<'a>> + Clone,
) {
    let start_ns = frame.time_ns.start as u64;
    aggregated_frame::write_header(out, frame.number as u32, start_ns, is_partial, slices.clone());
    slices.for_each(|slice| out.extend_from_slice(slice.words().bytes()));
}

/// Returns a copy of a slice, with an empty payload bank if it has none.
#[cold]
fn with_payload_bank(slice: TimeSlice<'_>) -> Vec<u8> {
    if slice.payloads().next().is_some() {
        return slice.words().bytes().to_vec();
    }
    let mut bytes = Vec::new();
    let empty_bank = Port::new(1).map(|port| (port, Words::new(&[], ByteOrder::Big)));
    SliceHeader::of(&slice).write(&mut bytes, empty_bank.into_iter());
    bytes
}
