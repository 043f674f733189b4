//! Reassembles one sender's records from UDP segments, which may be repeated, out of order or missing.
//!
//! A link's segments are copied straight to the memory in which the caller keeps records. Only a few records
//! of bounded size get such space. For all others, and for a sender that is not known to be a link, memory is
//! allocated for the bytes that have arrived, never for the length that a header claims.

mod outage_check;
mod partial_record;

use std::time::Duration;

pub use self::outage_check::Arrived;
use self::outage_check::{Position, RECORD_IDS, RecordHead, spans_outage};
use self::partial_record::{PartialRecord, RecordSize, StoredSegment};
pub use self::partial_record::{RecordBuffer, RecordMemory};
use crate::MAX_RECORD_BYTES;
use crate::datagram_headers::{Segment, SegmentPosition};

/// An unfinished record is discarded once this many newer ones have begun. That is well before the VTP's
/// 8-bit record id wraps.
const WINDOW: usize = 64;

/// The most segments in a record. It is enough for the largest record at an MTU of 576.
const MAX_SEGMENTS: usize = 8192;

/// The most bytes that one sender's unfinished records may hold.
const MAX_HELD_BYTES: usize = 2 * MAX_RECORD_BYTES;
/// The most unfinished records of one sender that have space in the caller's memory.
const MAX_RESERVED_RECORDS: usize = 8;
/// The most space that is reserved for one record. It is three times a record of a link at full rate.
const MAX_RESERVED_BYTES: usize = 256 << 10;

/// Counts of the segments and records that reassembly discarded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Losses {
    /// Segments that had already been received.
    pub repeated_segments: u64,
    /// Records that were discarded with segments missing, or because an outage may lie between them.
    pub incomplete_records: u64,
}

impl std::ops::AddAssign for Losses {
    fn add_assign(&mut self, other: Self) {
        self.repeated_segments += other.repeated_segments;
        self.incomplete_records += other.incomplete_records;
    }
}

/// Receives each finished record, with the caller's memory, and the space in it that holds the record if the
/// record is there.
pub trait Deliver<M: RecordMemory>: FnMut(&mut M, &[u8], Option<&M::Buffer>) {}

impl<M: RecordMemory, F: FnMut(&mut M, &[u8], Option<&M::Buffer>)> Deliver<M> for F {}

/// The unfinished records of one sender.
pub struct Reassembler<M: RecordMemory> {
    /// Segments that arrive within this time of each other cannot be from two records with the same id.
    safe_span: Duration,
    /// The unfinished records, oldest first.
    open: Vec<PartialRecord<M::Buffer>>,
    /// A complete record that waits for the next one to show that it does not span an outage.
    held: Option<PartialRecord<M::Buffer>>,
    /// When the held record was completed.
    held_since: Duration,
    /// Buffers for reuse, with the most recently used last.
    spare: Vec<PartialRecord<M::Buffer>>,
    /// The id and serial number of each recently finished record, indexed by serial number modulo [`WINDOW`].
    finished: Vec<Option<(u64, u64)>>,
    /// The number of records that have begun.
    serial: u64,
    /// The id of the most recently begun record, among those that arrive as numbered VTP packets.
    last_begun_id: u64,
    /// The position of the latest complete record, among those that arrive as numbered VTP packets.
    last_position: Option<Position>,
    scratch: Vec<u8>,
    losses: Losses,
}

impl<M: RecordMemory> Reassembler<M> {
    /// Creates a reassembler for a sender that takes at least `record_time` for each record.
    pub fn new(record_time: Duration) -> Self {
        Self {
            safe_span: record_time.saturating_mul(RECORD_IDS / 2),
            open: Vec::new(),
            held: None,
            held_since: Duration::ZERO,
            spare: Vec::new(),
            finished: Vec::new(),
            serial: 0,
            last_begun_id: 0,
            last_position: None,
            scratch: Vec::new(),
            losses: Losses::default(),
        }
    }

    /// Adds a segment, and calls `deliver` with each record that is now finished. Space in `memory` is used
    /// only if the sender `is_link`.
    #[inline]
    pub fn push(
        &mut self,
        segment: Segment<'_>,
        arrived: Arrived,
        is_link: bool,
        memory: &mut M,
        mut deliver: impl Deliver<M>,
    ) {
        if segment.is_whole() {
            return self.push_whole(segment, memory, deliver);
        }
        let bytes = segment.bytes();
        let (start, extent, size, base) = match segment.position {
            SegmentPosition::Packet { number, count, base } => {
                (number.into(), 1, RecordSize { units: count.into(), in_packets: true }, base.map(u32::from))
            }
            SegmentPosition::Byte { offset, length } => {
                (offset, bytes as u32, RecordSize { units: length, in_packets: false }, Some(0))
            }
        };
        let stored = StoredSegment { start, end: start + extent, offset: 0, bytes };

        let mut index = self.open.iter().rposition(|partial| partial.id == segment.record_id);
        if let Some(found) = index {
            let partial = &self.open[found];
            let earlier_data = partial.same_range(&stored).map(|earlier| partial.data(earlier));
            if earlier_data.is_some_and(|data| segment.pieces().flatten().eq(data)) && partial.size == size {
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
        let index = index.unwrap_or_else(|| {
            let index = self.begin(segment.record_id, size, arrived);
            if is_link && base == Some(start) {
                self.open[index].reserved = self.reserve(segment, memory);
            }
            index
        });

        let partial = &mut self.open[index];
        partial.base = partial.base.or(base);
        partial.add(stored, segment.pieces());
        if partial.is_complete() {
            self.complete(index, arrived, memory, &mut deliver);
        } else if partial.bytes().len() > MAX_RECORD_BYTES || partial.segments.len() >= MAX_SEGMENTS {
            self.abandon(index);
        }
        while self.open.iter().map(|partial| partial.bytes().len()).sum::<usize>() > MAX_HELD_BYTES {
            self.abandon(0);
        }
    }

    /// Delivers a record that has only one segment.
    #[inline]
    fn push_whole(&mut self, segment: Segment<'_>, memory: &mut M, mut deliver: impl Deliver<M>) {
        // Count this record, but do not use its id to judge whether unfinished records are stale, because
        // control events all have id 0.
        self.advance(|_| false);
        if let SegmentPosition::Packet { .. } = segment.position {
            let position = Position::of(segment.data, segment.record_id);
            self.move_to(position);
            self.release_held(position, memory, &mut deliver);
        }
        if segment.more_data.is_empty() {
            return deliver(memory, segment.data, None);
        }
        let mut buffer = memory.reserve(segment.bytes());
        buffer.take_if(|buffer| !segment.pieces().all(|piece| buffer.append(piece)));
        if buffer.is_none() {
            self.scratch.clear();
            segment.pieces().for_each(|piece| self.scratch.extend_from_slice(piece));
        }
        deliver(memory, buffer.as_ref().map_or(&self.scratch, M::Buffer::bytes), buffer.as_ref());
    }

    /// Reserves space for the record that `head` is the beginning of, unless that would exceed a limit.
    fn reserve(&self, head: Segment<'_>, memory: &mut M) -> Option<M::Buffer> {
        let bytes = match head.position {
            SegmentPosition::Packet { .. } => RecordHead::parse(head.data)?.length,
            SegmentPosition::Byte { length, .. } => length as usize,
        };
        let reserved = self.open.iter().filter(|partial| partial.reserved.is_some()).count();
        if bytes <= MAX_RESERVED_BYTES && reserved < MAX_RESERVED_RECORDS {
            memory.reserve(bytes)
        } else {
            None
        }
    }

    /// Delivers, holds or discards the open record at `index`, whose last segment has just `arrived`.
    fn complete(&mut self, index: usize, arrived: Arrived, memory: &mut M, deliver: &mut impl Deliver<M>) {
        let mut record = self.open.remove(index);
        self.finished.resize(WINDOW, None);
        self.finished[record.serial as usize % WINDOW] = Some((record.id, record.serial));
        record.put_in_order(&mut self.scratch);
        if record.size.in_packets {
            let position = Position::of(record.bytes(), record.id);
            record.is_repeat &= !self.move_to(position);
            self.release_held(position, memory, deliver);
            record.pause = arrived.earliest.saturating_sub(record.began.latest);
            if arrived.latest.saturating_sub(record.began.earliest) > self.safe_span {
                // The frame number is in the head. Segments that came before the head could be from an
                // earlier record, and those that came after it from a later one.
                if !record.began_with_head() && spans_outage(record.preceded_by, position, record.pause) {
                    self.discard(record);
                } else {
                    self.held = Some(record);
                    self.held_since = arrived.latest;
                }
                return;
            }
        }
        deliver(memory, record.bytes(), record.reserved.as_ref());
        self.recycle(record);
    }

    /// Notes the position of a record that has just been completed, and returns whether an outage came before
    /// it. The ids from before an outage do not show that a record after it is a repeat.
    #[inline]
    fn move_to(&mut self, position: Option<Position>) -> bool {
        let Some(position) = position else { return false };
        let follows_outage =
            self.last_position.replace(position).is_some_and(|last| last.is_long_before(position));
        if follows_outage {
            self.finished.clear();
            for record in self.open.iter_mut().chain(&mut self.held) {
                record.is_repeat = false;
            }
        }
        follows_outage
    }

    /// Delivers or discards the held record, if there is one. `next` is the position of the record after it.
    #[inline]
    fn release_held(&mut self, next: Option<Position>, memory: &mut M, deliver: &mut impl Deliver<M>) {
        let Some(record) = self.held.take() else { return };
        if spans_outage(Position::of(record.bytes(), record.id), next, record.pause) {
            return self.discard(record);
        }
        deliver(memory, record.bytes(), record.reserved.as_ref());
        self.recycle(record);
    }

    /// Stops waiting for the record after the held one, if the held one was complete by `time`.
    pub fn stop_waiting(&mut self, time: Duration, memory: &mut M, mut deliver: impl Deliver<M>) {
        if self.held_since <= time {
            self.release_held(None, memory, &mut deliver);
        }
    }

    /// Discards every record that has not been delivered, and counts each as a loss.
    pub fn discard_all(&mut self) {
        self.advance(|_| true);
        if let Some(record) = self.held.take() {
            self.discard(record);
        }
    }

    /// Returns the losses since the last call.
    pub fn take_losses(&mut self) -> Losses {
        std::mem::take(&mut self.losses)
    }

    /// Counts a new record, and discards the unfinished ones that are now too old or for which `stale` is
    /// true.
    fn advance(&mut self, stale: impl Fn(&PartialRecord<M::Buffer>) -> bool) {
        self.serial += 1;
        for index in (0..self.open.len()).rev() {
            if self.serial - self.open[index].serial > WINDOW as u64 || stale(&self.open[index]) {
                self.abandon(index);
            }
        }
    }

    /// Starts an unfinished record, and returns its index in `open`.
    fn begin(&mut self, id: u64, size: RecordSize, arrived: Arrived) -> usize {
        // The VTP's 8-bit record id advances even for records that are lost entirely, so an unfinished record
        // is stale if its id is far from the new id. A jump in the id is believed only once two successive
        // ids are close together, because a single distant id may come from a late packet.
        let is_far = |other: u64| usize::from((id.wrapping_sub(other) as i8).unsigned_abs()) > WINDOW;
        let is_confirmed = size.in_packets && !is_far(std::mem::replace(&mut self.last_begun_id, id));
        self.advance(|partial| is_confirmed && is_far(partial.id));
        let mut finished = self.finished.iter().flatten();
        let is_repeat = finished.any(|&(old, serial)| old == id && self.serial - serial <= WINDOW as u64);
        let mut record = self.spare.pop().unwrap_or_else(PartialRecord::new);
        record.id = id;
        record.serial = self.serial;
        record.size = size;
        record.is_repeat = is_repeat;
        record.began = arrived;
        record.preceded_by = self.last_position;
        self.open.push(record);
        self.open.len() - 1
    }

    fn abandon(&mut self, index: usize) {
        let record = self.open.remove(index);
        self.discard(record);
    }

    /// Counts a record as incomplete. If it duplicates a completed record, its segments are counted as
    /// repeated instead.
    fn discard(&mut self, record: PartialRecord<M::Buffer>) {
        if record.is_repeat {
            self.losses.repeated_segments += record.segments.len() as u64;
        } else {
            self.losses.incomplete_records += 1;
        }
        self.recycle(record);
    }

    fn recycle(&mut self, mut record: PartialRecord<M::Buffer>) {
        record.clear();
        // Keep the buffer for reuse only while the total capacity is within a limit. Otherwise occasional
        // large records would eventually make every buffer large.
        let buffers = self.open.iter().chain(&self.spare);
        if buffers.map(PartialRecord::capacity).sum::<usize>() <= 2 * MAX_HELD_BYTES {
            self.spare.push(record);
        }
    }
}

#[cfg(test)]
mod tests;
