//! Decides whether the segments that complete a record are all from one record.
//!
//! A VTP's record id has 8 bits. So after an outage of a multiple of 256 records, the end of a new record
//! fits the beginning of an old one. There are two kinds of evidence against that:
//!
//! - **The clock.** Segments that provably arrived close together cannot have an outage between them. This
//!   settles nearly every record while the receiver keeps up, and costs no delay.
//! - **The frame numbers.** Across such an outage, frame numbers advance further than record ids, by a
//!   multiple of 256. The record is compared with the one before it, and held until the one after it. This
//!   works on a backlog or a capture, where an outage leaves no gap in time.

use std::time::Duration;

use crate::block_headers::{Block, PREFIX_BYTES};
use crate::control_event::Control;
use crate::time_slice::TimeSlice;
use crate::{ByteOrder, Words};

/// The number of different record ids in the VTP's header.
pub const RECORD_IDS: u32 = 256;
/// If the frame numbers show nothing, a record is discarded if its segments provably came further apart than
/// this.
const MAX_PAUSE: Duration = Duration::from_millis(100);
/// A jump of more frames than this, which is five hours, is a corrupt frame number and not an outage.
const MAX_OUTAGE_FRAMES: u32 = 1 << 28;

/// The bounds on when a datagram reached the host, counted from any fixed moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Arrived {
    /// When the datagram's queue was last found empty.
    pub earliest: Duration,
    /// When the datagram was taken from its queue.
    pub latest: Duration,
}

impl Arrived {
    /// The bounds for a datagram that may have arrived at any time.
    pub const UNKNOWN: Self = Self { earliest: Duration::ZERO, latest: Duration::MAX };
}

/// What the first bytes of a record say about it.
pub struct RecordHead {
    /// The record's length in bytes.
    pub length: usize,
    /// The number of events, each of which is one frame's slice.
    events: u32,
    /// The first five words of the first event, and the word after them.
    first_event: [u32; 6],
}

impl RecordHead {
    /// Reads the head of a record, if `bytes` begin with an uncompressed EVIO block.
    #[inline]
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let block_at = |prefix: usize| Some((prefix, Block::recognise(bytes.get(prefix..)?)?));
        let (prefix, words) = block_at(0).or_else(|| block_at(PREFIX_BYTES))?;
        let block = Block::parse(words)?.ok()?;
        let event = bytes.get(prefix + block.head..)?;
        let first_event = first_words(event, block.order);
        Some(Self { length: prefix + block.length, events: words.get(3)?, first_event })
    }
}

#[inline]
fn first_words(event: &[u8], order: ByteOrder) -> [u32; 6] {
    let words = Words::new(event, order);
    std::array::from_fn(|index| words.get(index).unwrap_or(0))
}

/// A record's place in its sender's stream, by both of the sender's counts.
#[derive(Clone, Copy, Debug)]
pub struct Position {
    /// `None` for an End event, which comes directly after the last record whatever its own id is.
    id: Option<u8>,
    frame: u32,
    frames_per_record: u32,
}

impl Position {
    /// Returns the position of a record, if it holds slices or an End event.
    #[inline]
    pub fn of(record: &[u8], id: u64) -> Option<Self> {
        let RecordHead { events, first_event: [head @ .., frame], .. } = RecordHead::parse(record)?;
        if TimeSlice::matching_tags(head) == 2 {
            return Some(Self { id: Some(id as u8), frame, frames_per_record: events.clamp(1, 1 << 16) });
        }
        let Control::End { frames, .. } = Control::parse(head)? else { return None };
        Some(Self { id: None, frame: frames, frames_per_record: 1 })
    }

    /// Whether the jump to `later` is long enough for record ids to be mistaken for each other. An unfinished
    /// record outlasts at most a quarter of a cycle of ids, so that takes three quarters of one.
    pub fn is_long_before(self, later: Self) -> bool {
        let cycle = RECORD_IDS * self.frames_per_record;
        (cycle / 4 * 3..MAX_OUTAGE_FRAMES).contains(&later.frame.wrapping_sub(self.frame))
    }

    /// How many frames further `later` is than the record ids say. 0 if the stream is continuous.
    fn excess_frames(self, later: Self) -> Option<u32> {
        let id = self.id?;
        let records = later.id.map_or(1, |later| later.wrapping_sub(id) as i8);
        let expected = self.frame.wrapping_add_signed(i32::from(records) * self.frames_per_record as i32);
        Some(later.frame.wrapping_sub(expected))
    }
}

/// Whether a record's segments may have an outage between them, judged by two consecutive positions that it
/// is one of. `pause` is the least time that passed between its first and last segments.
pub fn spans_outage(earlier: Option<Position>, later: Option<Position>, pause: Duration) -> bool {
    let Some((earlier, later)) = earlier.zip(later) else { return pause > MAX_PAUSE };
    let cycle = RECORD_IDS * earlier.frames_per_record;
    match earlier.excess_frames(later) {
        Some(0) => false,
        Some(frames) if earlier.is_long_before(later) && frames.is_multiple_of(cycle) => true,
        _ => pause > MAX_PAUSE,
    }
}
