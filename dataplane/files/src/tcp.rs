//! One direction of a captured TCP connection, put back in order.

use std::collections::BTreeMap;

/// A hole is given up once this much lies beyond it: more than any VTP has in flight.
const MAX_AHEAD_BYTES: usize = 8 << 20;

/// What keeping a segment costs beyond its bytes.
const SEGMENT_OVERHEAD: usize = 64;

/// The stream, piece by piece.
pub enum Piece<'a> {
    Bytes(&'a [u8]),
    /// The capture missed some bytes here.
    Hole,
}

pub struct Flow {
    /// The sequence number of the next byte, widened so that it never wraps.
    next: u64,
    /// Segments that came early, by widened sequence number.
    ahead: BTreeMap<u64, Vec<u8>>,
    ahead_bytes: usize,
}

impl Flow {
    pub fn new(first_sequence: u32) -> Self {
        Self { next: 1 << 32 | u64::from(first_sequence), ahead: BTreeMap::new(), ahead_bytes: 0 }
    }

    /// The bytes that are waiting for a hole to be filled.
    pub fn held(&self) -> usize {
        self.ahead_bytes
    }

    pub fn push(&mut self, sequence: u32, bytes: &[u8], deliver: &mut impl FnMut(Piece<'_>)) {
        let start = self.next.wrapping_add_signed((sequence.wrapping_sub(self.next as u32) as i32).into());
        if start <= self.next {
            self.accept(start, bytes, deliver);
        } else if self.ahead.get(&start).map_or(0, Vec::len) < bytes.len() {
            self.ahead_bytes += SEGMENT_OVERHEAD + bytes.len();
            self.ahead_bytes -=
                self.ahead.insert(start, bytes.to_vec()).map_or(0, |old| SEGMENT_OVERHEAD + old.len());
        }
        self.drain(MAX_AHEAD_BYTES, deliver);
    }

    /// Gives up on every hole.
    pub fn flush(&mut self, deliver: &mut impl FnMut(Piece<'_>)) {
        self.drain(0, deliver);
    }

    fn drain(&mut self, keep_bytes: usize, deliver: &mut impl FnMut(Piece<'_>)) {
        while let Some(first) = self.ahead.first_entry() {
            if *first.key() > self.next {
                if self.ahead_bytes <= keep_bytes {
                    return;
                }
                deliver(Piece::Hole);
                self.next = *first.key();
            }
            let (start, bytes) = first.remove_entry();
            self.ahead_bytes -= SEGMENT_OVERHEAD + bytes.len();
            self.accept(start, &bytes, deliver);
        }
    }

    /// Delivers whatever part of a segment is new.
    fn accept(&mut self, start: u64, bytes: &[u8], deliver: &mut impl FnMut(Piece<'_>)) {
        if let Some(new @ [_, ..]) = bytes.get((self.next - start) as usize..) {
            self.next += new.len() as u64;
            deliver(Piece::Bytes(new));
        }
    }
}
