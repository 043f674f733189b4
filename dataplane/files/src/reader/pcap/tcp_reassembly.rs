//! Puts the segments of one direction of a captured TCP connection back in order.

use std::collections::BTreeMap;

/// Missing bytes are given up once this many later bytes are waiting for them. No VTP has this much data in
/// flight.
const MAX_AHEAD_BYTES: usize = 8 << 20;

/// The memory that a stored segment uses in addition to its data.
const SEGMENT_OVERHEAD: usize = 64;

/// The next part of the reassembled stream.
pub enum Piece<'a> {
    Bytes(&'a [u8]),
    /// The capture missed some bytes here.
    Gap,
}

/// The reassembly state of one direction of a connection.
pub struct TcpReassembler {
    /// The sequence number of the next byte to deliver, widened to 64 bits so that it never wraps.
    next: u64,
    /// The segments that wait for earlier bytes to arrive, keyed by their 64-bit sequence number.
    ahead: BTreeMap<u64, Vec<u8>>,
    ahead_bytes: usize,
}

impl TcpReassembler {
    pub fn new(first_sequence: u32) -> Self {
        Self { next: 1 << 32 | u64::from(first_sequence), ahead: BTreeMap::new(), ahead_bytes: 0 }
    }

    /// The memory used by the segments that wait for missing bytes.
    pub fn held_bytes(&self) -> usize {
        self.ahead_bytes
    }

    /// Adds a segment, and calls `deliver` with whatever is now in order.
    pub fn push(&mut self, sequence: u32, bytes: &[u8], deliver: &mut impl FnMut(Piece<'_>)) {
        let start = self.next.wrapping_add_signed((sequence.wrapping_sub(self.next as u32) as i32).into());
        if start <= self.next {
            self.deliver_new(start, bytes, deliver);
        } else if self.ahead.get(&start).map_or(0, Vec::len) < bytes.len() {
            self.ahead_bytes += SEGMENT_OVERHEAD + bytes.len();
            self.ahead_bytes -=
                self.ahead.insert(start, bytes.to_vec()).map_or(0, |old| SEGMENT_OVERHEAD + old.len());
        }
        self.drain(MAX_AHEAD_BYTES, deliver);
    }

    /// Delivers every stored segment, skipping the bytes that are missing.
    pub fn flush(&mut self, deliver: &mut impl FnMut(Piece<'_>)) {
        self.drain(0, deliver);
    }

    /// Delivers the stored segments that are in order, and skips missing bytes until at most `keep_bytes` are
    /// stored.
    fn drain(&mut self, keep_bytes: usize, deliver: &mut impl FnMut(Piece<'_>)) {
        while let Some(first) = self.ahead.first_entry() {
            if *first.key() > self.next {
                if self.ahead_bytes <= keep_bytes {
                    return;
                }
                deliver(Piece::Gap);
                self.next = *first.key();
            }
            let (start, bytes) = first.remove_entry();
            self.ahead_bytes -= SEGMENT_OVERHEAD + bytes.len();
            self.deliver_new(start, &bytes, deliver);
        }
    }

    /// Delivers the part of a segment that has not been delivered already.
    fn deliver_new(&mut self, start: u64, bytes: &[u8], deliver: &mut impl FnMut(Piece<'_>)) {
        if let Some(new @ [_, ..]) = bytes.get((self.next - start) as usize..) {
            self.next += new.len() as u64;
            deliver(Piece::Bytes(new));
        }
    }
}
