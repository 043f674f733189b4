//! Reassembles one sender's records from UDP segments, which may be repeated, out of order or missing.
//!
//! Memory is allocated for the bytes that have arrived, never for the length that a header claims.

use crate::MAX_RECORD_BYTES;
use crate::datagram_headers::{Segment, SegmentPosition};

/// An unfinished record is discarded once this many newer ones have begun. That is well before the VTP's
/// 8-bit record id wraps.
const WINDOW: usize = 64;

/// The most segments in a record. It is enough for the largest record at an MTU of 576.
const MAX_SEGMENTS: usize = 8192;

/// The most bytes that one sender's unfinished records may hold.
const MAX_HELD_BYTES: usize = 2 * MAX_RECORD_BYTES;

/// Counts of the segments and records that reassembly discarded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Losses {
    /// Segments that had already been received.
    pub repeated_segments: u64,
    /// Records that were discarded with segments missing.
    pub incomplete_records: u64,
}

impl std::ops::AddAssign for Losses {
    fn add_assign(&mut self, other: Self) {
        self.repeated_segments += other.repeated_segments;
        self.incomplete_records += other.incomplete_records;
    }
}

/// A segment that has arrived. `start..end` is its range in the record, counted in the unit of its
/// [`SegmentPosition`]: packets or bytes.
#[derive(Clone, Copy, Debug)]
struct StoredSegment {
    start: u32,
    end: u32,
    /// The offset of the segment's data in [`PartialRecord::bytes`].
    offset: usize,
    bytes: usize,
}

/// The size of a record, in the unit that its segments' headers use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct RecordSize {
    units: u32,
    /// Whether the unit is a packet, and not a byte.
    in_packets: bool,
}

/// A record that is being reassembled.
#[derive(Debug, Default)]
struct PartialRecord {
    id: u64,
    /// The value of [`Reassembler::serial`] when the record began.
    serial: u64,
    size: RecordSize,
    /// The number, 0 or 1, from which the record's packets or bytes are counted. `None` until a packet
    /// flagged as first or last arrives.
    base: Option<u32>,
    /// True if a record with the same id was completed recently, so that this record's segments are probably
    /// duplicates.
    is_repeat: bool,
    /// The segments that have arrived, sorted by `start`.
    segments: Vec<StoredSegment>,
    /// The sum of the segments' lengths, in packets or bytes. Overlapping parts are counted more than once.
    extent: u64,
    /// The segments' data in order of arrival. If none came out of order, this is the record itself.
    bytes: Vec<u8>,
}

impl PartialRecord {
    fn data(&self, stored: &StoredSegment) -> &[u8] {
        &self.bytes[stored.offset..stored.offset + stored.bytes]
    }

    /// The stored segment, if any, that has the same range as `new`.
    fn same_range(&self, new: &StoredSegment) -> Option<&StoredSegment> {
        let found =
            self.segments.binary_search_by_key(&(new.start, new.end), |stored| (stored.start, stored.end));
        found.ok().map(|index| &self.segments[index])
    }

    fn add(&mut self, stored: StoredSegment, data: &[u8]) {
        let index = self.segments.partition_point(|old| (old.start, old.end) < (stored.start, stored.end));
        self.segments.insert(index, StoredSegment { offset: self.bytes.len(), ..stored });
        self.bytes.extend_from_slice(data);
        self.extent += u64::from(stored.end - stored.start);
    }

    fn is_complete(&self) -> bool {
        let Some(base) = self.base.filter(|_| self.extent >= self.size.units.into()) else { return false };
        let covered = (self.segments.iter())
            .try_fold(base, |covered, stored| (stored.start <= covered).then_some(covered.max(stored.end)));
        covered == Some(base + self.size.units)
    }

    /// Returns the finished record. It is copied into `scratch` only if its segments overlap or came out of
    /// order.
    fn record<'a>(&'a self, scratch: &'a mut Vec<u8>) -> &'a [u8] {
        if self.extent == u64::from(self.size.units) && self.segments.is_sorted_by_key(|stored| stored.offset)
        {
            return &self.bytes;
        }
        scratch.clear();
        for stored in &self.segments {
            let overlap = if self.size.in_packets { 0 } else { scratch.len() - stored.start as usize };
            scratch.extend_from_slice(self.data(stored).get(overlap..).unwrap_or_default());
        }
        scratch
    }
}

/// The unfinished records of one sender.
#[derive(Debug, Default)]
pub struct Reassembler {
    /// The unfinished records, oldest first.
    open: Vec<PartialRecord>,
    /// Buffers for reuse, with the most recently used last.
    spare: Vec<PartialRecord>,
    /// The id and serial number of each recently finished record, indexed by serial number modulo [`WINDOW`].
    finished: Vec<Option<(u64, u64)>>,
    /// The number of records that have begun.
    serial: u64,
    /// The id of the most recently begun record, among those that arrive as numbered VTP packets.
    last_begun_id: u64,
    scratch: Vec<u8>,
    losses: Losses,
}

impl Reassembler {
    /// Adds a segment. If it completes a record, `deliver` is called with the record.
    #[inline]
    pub fn push(&mut self, segment: Segment<'_>, deliver: impl FnOnce(&[u8])) {
        if segment.is_whole() {
            // Count this one-segment record, but do not use its id to judge whether unfinished records are
            // stale, because control events all have id 0.
            self.advance(|_| false);
            return deliver(segment.data);
        }
        let (start, extent, size, base) = match segment.position {
            SegmentPosition::Packet { number, count, base } => {
                (number.into(), 1, RecordSize { units: count.into(), in_packets: true }, base.map(u32::from))
            }
            SegmentPosition::Byte { offset, length } => {
                (offset, segment.data.len() as u32, RecordSize { units: length, in_packets: false }, Some(0))
            }
        };
        let stored = StoredSegment { start, end: start + extent, offset: 0, bytes: segment.data.len() };

        let mut index = self.open.iter().rposition(|partial| partial.id == segment.record_id);
        if let Some(found) = index {
            let partial = &self.open[found];
            let earlier_data = partial.same_range(&stored).map(|earlier| partial.data(earlier));
            if earlier_data == Some(segment.data) && partial.size == size {
                self.losses.repeated_segments += 1;
                return;
            }
            // A segment with a known record id but different content starts a new record, because the id must
            // have wrapped during an outage.
            if earlier_data.is_some() || partial.size != size {
                self.abandon(found);
                index = None;
            }
        }
        let index = index.unwrap_or_else(|| self.begin(segment.record_id, size));
        let partial = &mut self.open[index];
        partial.base = partial.base.or(base);
        partial.add(stored, segment.data);

        if partial.is_complete() {
            deliver(partial.record(&mut self.scratch));
            self.finished.resize(WINDOW, None);
            self.finished[partial.serial as usize % WINDOW] = Some((partial.id, partial.serial));
            self.recycle(index);
        } else if partial.bytes.len() > MAX_RECORD_BYTES || partial.segments.len() >= MAX_SEGMENTS {
            self.abandon(index);
        }
        while self.open.iter().map(|partial| partial.bytes.len()).sum::<usize>() > MAX_HELD_BYTES {
            self.abandon(0);
        }
    }

    /// Discards every unfinished record, and counts each as a loss.
    pub fn flush(&mut self) {
        self.advance(|_| true);
    }

    /// Returns the losses since the last call.
    pub fn take_losses(&mut self) -> Losses {
        std::mem::take(&mut self.losses)
    }

    /// Counts a new record, and discards the unfinished ones that are now too old or for which `stale` is
    /// true.
    fn advance(&mut self, stale: impl Fn(&PartialRecord) -> bool) {
        self.serial += 1;
        for index in (0..self.open.len()).rev() {
            if self.serial - self.open[index].serial > WINDOW as u64 || stale(&self.open[index]) {
                self.abandon(index);
            }
        }
    }

    /// Starts an unfinished record, and returns its index in `open`.
    fn begin(&mut self, id: u64, size: RecordSize) -> usize {
        // The VTP's 8-bit record id advances even for records that are lost entirely, so an unfinished record
        // is stale if its id is far from the new id. A jump in the id is believed only once two successive
        // ids are close together, because a single distant id may come from a late packet.
        let is_far = |other: u64| usize::from((id.wrapping_sub(other) as i8).unsigned_abs()) > WINDOW;
        let is_confirmed = size.in_packets && !is_far(std::mem::replace(&mut self.last_begun_id, id));
        self.advance(|partial| is_confirmed && is_far(partial.id));
        let is_repeat = self
            .finished
            .iter()
            .flatten()
            .any(|&(old, serial)| old == id && self.serial - serial <= WINDOW as u64);
        // A new buffer has room for a record of a link at full rate, so the usual variation in record size
        // causes no reallocation.
        let new = || PartialRecord {
            segments: Vec::with_capacity(64),
            bytes: Vec::with_capacity(96 << 10),
            ..PartialRecord::default()
        };
        let spare = self.spare.pop().unwrap_or_else(new);
        self.open.push(PartialRecord {
            id,
            serial: self.serial,
            size,
            base: None,
            is_repeat,
            extent: 0,
            ..spare
        });
        self.open.len() - 1
    }

    /// Discards an unfinished record and counts it as incomplete. If it duplicates a completed record, its
    /// segments are counted as repeated instead.
    fn abandon(&mut self, index: usize) {
        match &self.open[index] {
            PartialRecord { is_repeat: true, segments, .. } => {
                self.losses.repeated_segments += segments.len() as u64
            }
            _ => self.losses.incomplete_records += 1,
        }
        self.recycle(index);
    }

    fn recycle(&mut self, index: usize) {
        let mut partial = self.open.remove(index);
        partial.segments.clear();
        partial.bytes.clear();
        // Keep the buffer for reuse only while the total capacity is within a limit. Otherwise occasional
        // large records would eventually make every buffer large.
        let buffers = self.open.iter().chain(&self.spare);
        if buffers.map(|other| other.bytes.capacity()).sum::<usize>() <= 2 * MAX_HELD_BYTES {
            self.spare.push(partial);
        }
    }
}

#[cfg(test)]
mod tests;
