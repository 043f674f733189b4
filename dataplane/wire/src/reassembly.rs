//! Puts one sender's segments back together, whether they come repeated, out of order or not at all.
//!
//! Memory follows the bytes that have arrived, never the length that a header claims.

use crate::MAX_RECORD_BYTES;
use crate::datagram::{Place, Segment};

/// A record is given up once this many newer ones have begun, well before the VTP's 8-bit id comes round.
const WINDOW: usize = 64;

/// The most segments in a record: the largest record at an MTU of 576.
const MAX_SEGMENTS: usize = 8192;

/// The most bytes that one sender's unfinished records may hold.
const MAX_HELD_BYTES: usize = 2 * MAX_RECORD_BYTES;

/// What became of the segments that made no record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Losses {
    /// Segments that had been seen before.
    pub repeated_segments: u64,
    /// Records given up with segments missing.
    pub incomplete_records: u64,
}

impl std::ops::AddAssign for Losses {
    fn add_assign(&mut self, other: Self) {
        self.repeated_segments += other.repeated_segments;
        self.incomplete_records += other.incomplete_records;
    }
}

/// A segment that has arrived. `start..end` counts packets or bytes, as its [`Place`] does.
#[derive(Clone, Copy, Debug)]
struct Piece {
    start: u32,
    end: u32,
    at: usize,
    bytes: usize,
}

#[derive(Debug, Default)]
struct Partial {
    id: u64,
    serial: u64,
    /// The record's size in packets or bytes, and whether it is in packets.
    size: (u32, bool),
    /// Where the record starts, once a marked packet has told.
    base: Option<u32>,
    /// A record of this id has just been finished, so these are likely repeats of its segments.
    echo: bool,
    /// Sorted by `start`.
    pieces: Vec<Piece>,
    /// The sum of the pieces' extents: no less than they cover.
    extent: u64,
    /// In the order of arrival, which is the record itself if nothing was out of order.
    bytes: Vec<u8>,
}

impl Partial {
    fn data(&self, piece: &Piece) -> &[u8] {
        &self.bytes[piece.at..piece.at + piece.bytes]
    }

    /// The piece that arrived for the same place as `new`.
    fn twin(&self, new: &Piece) -> Option<&Piece> {
        let found = self.pieces.binary_search_by_key(&(new.start, new.end), |piece| (piece.start, piece.end));
        found.ok().map(|index| &self.pieces[index])
    }

    fn add(&mut self, piece: Piece, data: &[u8]) {
        let index = self.pieces.partition_point(|old| (old.start, old.end) < (piece.start, piece.end));
        self.pieces.insert(index, Piece { at: self.bytes.len(), ..piece });
        self.bytes.extend_from_slice(data);
        self.extent += u64::from(piece.end - piece.start);
    }

    fn is_complete(&self) -> bool {
        let Some(base) = self.base.filter(|_| self.extent >= self.size.0.into()) else { return false };
        let covered = (self.pieces.iter())
            .try_fold(base, |covered, piece| (piece.start <= covered).then_some(covered.max(piece.end)));
        covered == Some(base + self.size.0)
    }

    /// The finished record, which is moved through `scratch` only if its pieces came out of order.
    fn record<'a>(&'a self, scratch: &'a mut Vec<u8>) -> &'a [u8] {
        if self.extent == u64::from(self.size.0) && self.pieces.is_sorted_by_key(|piece| piece.at) {
            return &self.bytes;
        }
        scratch.clear();
        for piece in &self.pieces {
            let overlap = if self.size.1 { 0 } else { scratch.len() - piece.start as usize };
            scratch.extend_from_slice(self.data(piece).get(overlap..).unwrap_or_default());
        }
        scratch
    }
}

/// The unfinished records of one sender.
#[derive(Debug, Default)]
pub struct Reassembler {
    /// Oldest first.
    open: Vec<Partial>,
    /// Buffers to use again, the most recently used on top.
    spare: Vec<Partial>,
    /// The id and serial number of each recently finished record, by serial number modulo [`WINDOW`].
    finished: Vec<Option<(u64, u64)>>,
    serial: u64,
    last_begun: u64,
    scratch: Vec<u8>,
    losses: Losses,
}

impl Reassembler {
    /// Takes a segment, and gives `deliver` the record if that completes one.
    #[inline]
    pub fn push(&mut self, segment: Segment<'_>, deliver: impl FnOnce(&[u8])) {
        if segment.is_whole() {
            // Control events all have id 0, so a whole record's id says nothing about the others' age.
            self.advance(|_| false);
            return deliver(segment.data);
        }
        let (start, extent, size, base) = match segment.place {
            Place::Packet { number, count, base } => {
                (number.into(), 1, (count.into(), true), base.map(u32::from))
            }
            Place::Byte { offset, length } => (offset, segment.data.len() as u32, (length, false), Some(0)),
        };
        let piece = Piece { start, end: start + extent, at: 0, bytes: segment.data.len() };

        let mut index = self.open.iter().rposition(|partial| partial.id == segment.record);
        if let Some(found) = index {
            let partial = &self.open[found];
            let twin = partial.twin(&piece).map(|twin| partial.data(twin));
            if twin == Some(segment.data) && partial.size == size {
                self.losses.repeated_segments += 1;
                return;
            }
            // The same id with other content is a new record: the id has come round during an outage.
            if twin.is_some() || partial.size != size {
                self.abandon(found);
                index = None;
            }
        }
        let index = index.unwrap_or_else(|| self.begin(segment.record, size));
        let partial = &mut self.open[index];
        partial.base = partial.base.or(base);
        partial.add(piece, segment.data);

        if partial.is_complete() {
            deliver(partial.record(&mut self.scratch));
            self.finished.resize(WINDOW, None);
            self.finished[partial.serial as usize % WINDOW] = Some((partial.id, partial.serial));
            self.recycle(index);
        } else if partial.bytes.len() > MAX_RECORD_BYTES || partial.pieces.len() >= MAX_SEGMENTS {
            self.abandon(index);
        }
        while self.open.iter().map(|partial| partial.bytes.len()).sum::<usize>() > MAX_HELD_BYTES {
            self.abandon(0);
        }
    }

    /// Gives up every unfinished record.
    pub fn flush(&mut self) {
        self.advance(|_| true);
    }

    /// Returns the losses since the last call.
    pub fn take_losses(&mut self) -> Losses {
        std::mem::take(&mut self.losses)
    }

    /// Counts one more record begun, and gives up those that are now too old or are `stale`.
    fn advance(&mut self, stale: impl Fn(&Partial) -> bool) {
        self.serial += 1;
        for index in (0..self.open.len()).rev() {
            if self.serial - self.open[index].serial > WINDOW as u64 || stale(&self.open[index]) {
                self.abandon(index);
            }
        }
    }

    fn begin(&mut self, id: u64, size: (u32, bool)) -> usize {
        // Lost records age an 8-bit id as much as received ones do. It takes two ids to show a jump, since
        // one may be a straggler.
        let is_far = |other: u64| usize::from((id.wrapping_sub(other) as i8).unsigned_abs()) > WINDOW;
        let is_confirmed = size.1 && !is_far(std::mem::replace(&mut self.last_begun, id));
        self.advance(|partial| is_confirmed && is_far(partial.id));
        let echo =
            self.finished.iter().flatten().any(|&(old, at)| old == id && self.serial - at <= WINDOW as u64);
        // A new buffer holds a record of a full link, so that a link's usual scatter never makes it grow.
        let new = || Partial {
            pieces: Vec::with_capacity(64),
            bytes: Vec::with_capacity(96 << 10),
            ..Partial::default()
        };
        let spare = self.spare.pop().unwrap_or_else(new);
        self.open.push(Partial { id, serial: self.serial, size, base: None, echo, extent: 0, ..spare });
        self.open.len() - 1
    }

    fn abandon(&mut self, index: usize) {
        match &self.open[index] {
            Partial { echo: true, pieces, .. } => self.losses.repeated_segments += pieces.len() as u64,
            _ => self.losses.incomplete_records += 1,
        }
        self.recycle(index);
    }

    fn recycle(&mut self, index: usize) {
        let mut partial = self.open.remove(index);
        partial.pieces.clear();
        partial.bytes.clear();
        // Large records passing through each buffer in turn must not leave them all large.
        let buffers = self.open.iter().chain(&self.spare);
        if buffers.map(|other| other.bytes.capacity()).sum::<usize>() <= 2 * MAX_HELD_BYTES {
            self.spare.push(partial);
        }
    }
}

#[cfg(test)]
mod tests;
