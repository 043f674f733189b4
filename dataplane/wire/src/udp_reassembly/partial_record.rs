//! The segments of one record that have arrived so far, and the memory that holds them.

use std::time::Duration;

use super::outage_check::{Arrived, Position};

/// Space that has been set aside for one record, in memory where the record can stay once it is complete.
pub trait RecordBuffer {
    /// Appends `bytes` if there is room for them all, and returns whether there was.
    fn append(&mut self, bytes: &[u8]) -> bool;
    /// The bytes that have been appended.
    fn bytes(&self) -> &[u8];
}

/// The memory in which records are kept after reassembly.
pub trait RecordMemory {
    /// The space for one record.
    type Buffer: RecordBuffer;
    /// Sets aside space for a record, or returns `None` if the reassembler is to use its own.
    fn reserve(&mut self, bytes: usize) -> Option<Self::Buffer>;
}

/// `()` is the memory of a caller that does not keep records.
impl RecordMemory for () {
    type Buffer = Vec<u8>;

    fn reserve(&mut self, _bytes: usize) -> Option<Vec<u8>> {
        None
    }
}

impl RecordBuffer for Vec<u8> {
    fn append(&mut self, bytes: &[u8]) -> bool {
        self.extend_from_slice(bytes);
        true
    }

    fn bytes(&self) -> &[u8] {
        self
    }
}

/// A segment that has arrived. `start..end` is its range in the record, counted in the unit of its
/// [`SegmentPosition`](crate::datagram_headers::SegmentPosition): packets or bytes.
#[derive(Clone, Copy, Debug)]
pub struct StoredSegment {
    pub start: u32,
    pub end: u32,
    /// The offset of the segment's data in [`PartialRecord::bytes`].
    pub offset: usize,
    pub bytes: usize,
}

/// The size of a record, in the unit that its segments' headers use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RecordSize {
    pub units: u32,
    /// Whether the unit is a packet, and not a byte.
    pub in_packets: bool,
}

/// A record that is being reassembled. Its segments' data is stored in order of arrival, so if none came out
/// of order, that is the record itself.
pub struct PartialRecord<B> {
    pub id: u64,
    /// How many of the sender's records had begun when this one did, itself included.
    pub serial: u64,
    pub size: RecordSize,
    /// The number, 0 or 1, from which the record's packets or bytes are counted. `None` until a packet
    /// flagged as first or last arrives.
    pub base: Option<u32>,
    /// True if a record with the same id was completed recently, so that this record's segments are probably
    /// duplicates.
    pub is_repeat: bool,
    /// When the first segment to arrive did so.
    pub began: Arrived,
    /// The position of the sender's latest complete record at that time.
    pub preceded_by: Option<Position>,
    /// Once the record is complete, the least time that can have passed between its segments.
    pub pause: Duration,
    /// The segments that have arrived, sorted by `start`.
    pub segments: Vec<StoredSegment>,
    /// The sum of the segments' lengths, in packets or bytes. Overlapping parts are counted more than once.
    extent: u64,
    /// Holds the data, if the record has space in the caller's memory.
    pub reserved: Option<B>,
    /// Holds the data otherwise.
    own: Vec<u8>,
}

impl<B: RecordBuffer> PartialRecord<B> {
    /// Creates an empty record. Its own buffer has room for a record of a link at full rate, so the usual
    /// variation in record size causes no reallocation.
    pub fn new() -> Self {
        Self {
            id: 0,
            serial: 0,
            size: RecordSize::default(),
            base: None,
            is_repeat: false,
            began: Arrived::default(),
            preceded_by: None,
            pause: Duration::ZERO,
            segments: Vec::with_capacity(64),
            extent: 0,
            reserved: None,
            own: Vec::with_capacity(96 << 10),
        }
    }

    /// Forgets the segments, and gives up any reserved space.
    pub fn clear(&mut self) {
        self.base = None;
        self.segments.clear();
        self.extent = 0;
        self.reserved = None;
        self.own.clear();
    }

    /// The segments' data, in order of arrival.
    pub fn bytes(&self) -> &[u8] {
        self.reserved.as_ref().map_or(&self.own, B::bytes)
    }

    /// The size of the record's own buffer.
    pub fn capacity(&self) -> usize {
        self.own.capacity()
    }

    pub fn data(&self, stored: &StoredSegment) -> &[u8] {
        &self.bytes()[stored.offset..stored.offset + stored.bytes]
    }

    /// The stored segment, if any, that has the same range as `new`.
    pub fn same_range(&self, new: &StoredSegment) -> Option<&StoredSegment> {
        let found =
            self.segments.binary_search_by_key(&(new.start, new.end), |stored| (stored.start, stored.end));
        found.ok().map(|index| &self.segments[index])
    }

    /// Adds a segment, whose data is in `pieces`.
    #[inline]
    pub fn add<'a>(&mut self, stored: StoredSegment, pieces: impl Iterator<Item = &'a [u8]>) {
        let index = self.segments.partition_point(|old| (old.start, old.end) < (stored.start, stored.end));
        self.segments.insert(index, StoredSegment { offset: self.bytes().len(), ..stored });
        self.extent += u64::from(stored.end - stored.start);
        for piece in pieces {
            if self.reserved.as_mut().is_some_and(|reserved| reserved.append(piece)) {
                continue;
            }
            if let Some(too_small) = self.reserved.take() {
                self.own.extend_from_slice(too_small.bytes());
            }
            self.own.extend_from_slice(piece);
        }
    }

    pub fn is_complete(&self) -> bool {
        let Some(base) = self.base.filter(|_| self.extent >= self.size.units.into()) else { return false };
        let covered = (self.segments.iter())
            .try_fold(base, |covered, stored| (stored.start <= covered).then_some(covered.max(stored.end)));
        covered == Some(base + self.size.units)
    }

    /// Whether the first segment to arrive was the beginning of the record.
    pub fn began_with_head(&self) -> bool {
        self.segments.first().is_some_and(|head| head.offset == 0)
    }

    /// Makes [`Self::bytes`] the finished record. That takes a copy, through `scratch`, only if the segments
    /// overlap or came out of order.
    pub fn put_in_order(&mut self, scratch: &mut Vec<u8>) {
        if self.extent == u64::from(self.size.units) && self.segments.is_sorted_by_key(|stored| stored.offset)
        {
            return;
        }
        scratch.clear();
        for stored in &self.segments {
            let overlap = if self.size.in_packets { 0 } else { scratch.len() - stored.start as usize };
            scratch.extend_from_slice(self.data(stored).get(overlap..).unwrap_or_default());
        }
        self.reserved = None;
        std::mem::swap(&mut self.own, scratch);
    }
}
