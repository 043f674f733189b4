//! Finds the slices and control events in a stream of bytes.
//!
//! A TCP link, a reassembled UDP record and an EVIO file are all blocks of events, so one scanner reads
//! them all. It works event by event: a block need not fit in memory, and a cut one keeps its whole
//! frames. After damage it steps byte by byte to the next thing that it recognises, so a wrong length
//! costs no more than the event that carries it.

use std::io;
use std::ops::Range;

use crate::aggregate::FrameHeader;
use crate::block::{Block, Handshake, PREFIX_BYTES, V4_HEADER_BYTES, V6_HEADER_BYTES};
use crate::control::Control;
use crate::datagram::Segment;
use crate::legacy::{self, LegacyFrame};
use crate::slice::TimeSlice;
use crate::{ByteOrder, Damage, MAX_RECORD_BYTES, Words};

/// Enough bytes to tell every kind of header from the others.
const LOOKAHEAD: usize = PREFIX_BYTES + V4_HEADER_BYTES;

/// One thing found in a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Token<'a> {
    /// A link's greeting.
    Handshake(Handshake),
    /// A legacy link's greeting.
    Preamble,
    /// One frame from one legacy link.
    Legacy(LegacyFrame<'a>),
    /// The start of a block.
    Block(Block),
    /// A compressed block and its body. Unpack it, and give the events to [`Scanner::inside`].
    Compressed(Block, &'a [u8]),
    /// The start of an aggregated frame. Its slices follow in the same call.
    Frame(FrameHeader),
    /// One frame from one link.
    Slice(TimeSlice<'a>),
    /// A control event, and the ROC whose record held it.
    Control(Control, Option<u16>),
    /// An event that is not streaming data, such as a dictionary or a user event.
    Other,
    /// The start of a stretch of bytes that were skipped.
    Damage(Damage),
}

enum Halt {
    /// More bytes are needed.
    Starved,
    Damaged(Damage),
}

impl From<Damage> for Halt {
    fn from(damage: Damage) -> Self {
        Self::Damaged(damage)
    }
}

/// A token and the bytes that it takes.
type Step<'a> = Result<(Token<'a>, usize), Halt>;

/// The state of a scan. The caller keeps the bytes.
#[derive(Clone, Debug)]
pub struct Scanner {
    limit: usize,
    offset: u64,
    order: ByteOrder,
    roc: Option<u16>,
    block_end: u64,
    frame_end: u64,
    /// Damage has been reported, and no block header has been seen since. Lengths around us mean nothing.
    adrift: bool,
    /// The data ends inside the last frame begun, whose slices are then left out with it.
    frame_is_cut: bool,
}

impl Scanner {
    /// A scanner for a stream whose blocks have at most `limit` bytes. With a link's limit, compressed
    /// blocks are damage: no VTP sends them.
    pub fn new(limit: usize) -> Self {
        let order = ByteOrder::Big;
        Self {
            limit,
            offset: 0,
            order,
            roc: None,
            block_end: 0,
            frame_end: 0,
            adrift: false,
            frame_is_cut: false,
        }
    }

    /// A scanner for the `length` bytes of events that a compressed block held.
    pub fn inside(length: usize, order: ByteOrder) -> Self {
        Self { order, block_end: length as u64, ..Self::new(MAX_RECORD_BYTES) }
    }

    /// The number of bytes consumed so far.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// Gives `visit` each token in `bytes` with its offset in the stream, and returns how many bytes were
    /// consumed. The next call must start with the rest. `last` says that no more will come.
    ///
    /// A scan stops after a [`Token::Compressed`], so that the caller has only one to unpack at a time.
    pub fn scan<'a>(&mut self, bytes: &'a [u8], last: bool, mut visit: impl FnMut(u64, Token<'a>)) -> usize {
        let mut rest = bytes;
        while !rest.is_empty() {
            let taken = match self.step(rest, last) {
                Ok((token @ Token::Compressed(..), taken)) => {
                    visit(self.offset, token);
                    self.offset += taken as u64;
                    return bytes.len() - rest.len() + taken;
                }
                Ok((token, taken)) => {
                    visit(self.offset, token);
                    taken
                }
                Err(Halt::Starved) if !last => break,
                Err(halt) => {
                    if !std::mem::replace(&mut self.adrift, true) {
                        let damage = if let Halt::Damaged(damage) = halt { damage } else { Damage::Cut };
                        visit(self.offset, Token::Damage(damage));
                        // What ends a block too soon or too late may itself be sound: look again.
                        continue;
                    }
                    1
                }
            };
            rest = &rest[taken..];
            self.offset += taken as u64;
        }
        if last && !self.adrift && self.offset < self.block_end {
            visit(self.offset, Token::Damage(Damage::Cut));
        }
        bytes.len() - rest.len()
    }

    #[inline]
    fn step<'a>(&mut self, bytes: &'a [u8], last: bool) -> Step<'a> {
        if self.adrift {
            return match self.header(bytes, last) {
                Err(Halt::Damaged(_)) => self.event(bytes, self.limit, last),
                Err(Halt::Starved) if last => self.event(bytes, self.limit, last),
                step => step,
            };
        }
        let end = if self.offset < self.frame_end { self.frame_end } else { self.block_end };
        match end.saturating_sub(self.offset) {
            0 => self.header(bytes, last),
            room => self.event(bytes, room as usize, last),
        }
    }

    /// Reads what stands between events.
    fn header<'a>(&mut self, bytes: &'a [u8], last: bool) -> Step<'a> {
        if bytes.len() < LOOKAHEAD && !last {
            return Err(Halt::Starved);
        }
        let behind = |prefix: usize| Some((prefix, Block::recognise(bytes.get(prefix..)?)?));
        let Some((prefix, words)) = behind(0).or_else(|| behind(PREFIX_BYTES)) else {
            return self.foreign_header(bytes);
        };

        let block = Block::parse(words).ok_or(Halt::Starved)??;
        let unpacked = block.compressed.map_or(0, |compressed| compressed.preamble + compressed.events);
        if block.length.max(unpacked) > self.limit {
            return Err(Damage::Oversize.into());
        }
        // CODA's software puts a trailer after a version 6 record, under the one prefix.
        let lengths = [block.length, block.length + if block.version == 6 { V6_HEADER_BYTES } else { 0 }];
        let is_announced = |length: u32| lengths.contains(&(length as usize));
        if prefix > 0 && !Words::new(bytes, block.order).get(1).is_some_and(is_announced) {
            let is_datagram = self.offset == 0 && Segment::parse(bytes).is_ok();
            return Err(if is_datagram { Damage::SavedDatagram } else { Damage::Length }.into());
        }
        if block.compressed.is_some() && self.limit <= MAX_RECORD_BYTES {
            return Err(Damage::Compression.into());
        }
        let taken = prefix + if block.compressed.is_some() { block.length } else { block.head };
        let taken_bytes = bytes.get(..taken).ok_or(Halt::Starved)?;
        *self = Self {
            offset: self.offset,
            order: block.order,
            roc: block.roc,
            block_end: self.offset + (prefix + block.length) as u64,
            ..Self::new(self.limit)
        };
        Ok(match block.compressed {
            Some(_) => (Token::Compressed(block, &taken_bytes[prefix + block.head..]), taken),
            None => (Token::Block(block), taken),
        })
    }

    /// Reads what may stand between blocks and is not one.
    fn foreign_header<'a>(&mut self, bytes: &'a [u8]) -> Step<'a> {
        if let Some(handshake) = Handshake::parse(bytes) {
            return Ok((Token::Handshake(handshake), V4_HEADER_BYTES));
        }
        if legacy::starts_frame(bytes) {
            let frame = LegacyFrame::parse(bytes).ok_or(Halt::Starved)??;
            self.adrift = false;
            return Ok((Token::Legacy(frame), frame.length()));
        }
        if self.offset == 0 && legacy::starts_preamble(bytes) {
            return Ok((Token::Preamble, legacy::PREAMBLE_BYTES));
        }
        if bytes.len() < LOOKAHEAD && self.offset > 0 {
            return Err(Halt::Starved);
        }
        let head = Words::new(bytes, self.order).first().unwrap_or_default();
        Err(Halt::Damaged(match bytes {
            _ if FrameHeader::marks(head) == 2 => Damage::Bare,
            [b'L', b'B', 2 | 3, 1, ..] if self.offset == 0 => Damage::SavedDatagram,
            _ => Damage::Noise,
        }))
    }

    /// Reads an event, or a slice within one, that must fit in `room` bytes.
    #[inline]
    fn event<'a>(&mut self, bytes: &'a [u8], room: usize, last: bool) -> Step<'a> {
        if bytes.len() < room.min(LOOKAHEAD) && !last {
            return Err(Halt::Starved);
        }
        let words = Words::new(bytes, self.order);
        let length = 1 + words.get(0).ok_or(Halt::Starved)? as usize;
        let head = words.first().filter(|_| room >= 20).unwrap_or_default();
        let frame_marks = FrameHeader::marks(head);
        let slice_marks = TimeSlice::marks(head);
        let control = Control::parse(head);
        let sound = frame_marks == 2 || (slice_marks == 2 && !self.frame_is_cut) || control.is_some();
        if self.adrift && !sound {
            return Err(Damage::Noise.into());
        }
        if length < 2 || 4 * length > room || (!sound && Block::recognise(bytes).is_some()) {
            return Err(Damage::Length.into());
        }
        if frame_marks == 2 {
            self.frame_is_cut = last && words.len() < length;
        }
        let bank = words.range(0..length).ok_or(Halt::Starved)?;
        if slice_marks == 2 {
            Ok((Token::Slice(TimeSlice::parse(bank)?), 4 * length))
        } else if frame_marks == 2 {
            let header = FrameHeader::parse(head)?;
            self.frame_end = self.offset + 4 * length as u64;
            Ok((Token::Frame(header), 4 * header.words))
        } else if let Some(control) = control {
            Ok((Token::Control(control, self.roc), 4 * length))
        } else if frame_marks + slice_marks > 0 || self.offset < self.frame_end {
            Err(Damage::Header.into())
        } else {
            Ok((Token::Other, 4 * length))
        }
    }
}

/// A [`Scanner`] that keeps the bytes it cannot use yet, for data that comes in pieces of any size.
#[derive(Clone, Debug)]
pub struct StreamScanner {
    scanner: Scanner,
    /// It never shrinks, so that the room for a read need not be cleared each time.
    buffer: Vec<u8>,
    /// What of it is yet to be scanned.
    held: Range<usize>,
}

impl StreamScanner {
    /// A stream whose blocks have at most `limit` bytes.
    pub fn new(limit: usize) -> Self {
        Self { scanner: Scanner::new(limit), buffer: Vec::with_capacity(1 << 18), held: 0..0 }
    }

    /// Room for the next `bytes`, which spares a reader a buffer of its own.
    fn room(&mut self, bytes: usize) -> &mut [u8] {
        if self.held.start > 0 {
            self.buffer.copy_within(self.held.clone(), 0);
            self.held = 0..self.held.len();
        }
        self.buffer.resize(self.buffer.len().max(self.held.end + bytes), 0);
        &mut self.buffer[self.held.end..][..bytes]
    }

    /// Appends what one read of up to `bytes` gives, and returns its length.
    pub fn read_from(&mut self, input: &mut impl io::Read, bytes: usize) -> io::Result<usize> {
        input.read(self.room(bytes)).inspect(|read| self.held.end += read)
    }

    /// Appends `bytes`.
    pub fn append(&mut self, bytes: &[u8]) {
        self.room(bytes.len()).copy_from_slice(bytes);
        self.held.end += bytes.len();
    }

    /// Scans what has been appended, as [`Scanner::scan`] does.
    pub fn scan(&mut self, last: bool, visit: impl FnMut(u64, Token<'_>)) {
        self.held.start += self.scanner.scan(&self.buffer[self.held.clone()], last, visit);
    }

    /// Scans the next piece of a link's stream, where it lies if nothing is left over from the last.
    pub fn feed(&mut self, bytes: &[u8], visit: impl FnMut(u64, Token<'_>)) {
        if self.held.is_empty() {
            let taken = self.scanner.scan(bytes, false, visit);
            self.append(&bytes[taken..]);
        } else {
            self.append(bytes);
            self.scan(false, visit);
        }
    }

    /// Scans what is left of a link's stream, and makes ready for a new one.
    pub fn finish(&mut self, visit: impl FnMut(u64, Token<'_>)) {
        self.scan(true, visit);
        self.scanner = Scanner::new(self.scanner.limit);
    }
}

#[cfg(test)]
mod tests;
