//! Finds the slices and control events in a stream of bytes.
//!
//! A TCP link, a reassembled UDP record and an EVIO file all consist of blocks of events, so one scanner
//! reads them all. The scanner works event by event: a block need not fit in memory, and the complete frames
//! of a truncated block are still read. After damage it advances byte by byte to the next header or event
//! that it recognises, so a wrong length loses only the event that carries it.

use crate::aggregated_frame::FrameHeader;
use crate::block_headers::{Block, Handshake, PREFIX_BYTES, V4_HEADER_BYTES, V6_HEADER_BYTES};
use crate::control_event::Control;
use crate::datagram_headers::Segment;
use crate::legacy_vtp_format::{self, LegacyFrame};
use crate::time_slice::TimeSlice;
use crate::{ByteOrder, Damage, MAX_RECORD_BYTES, Words};

/// The number of bytes needed to distinguish every kind of header from the others.
const LOOKAHEAD: usize = PREFIX_BYTES + V4_HEADER_BYTES;

/// A header, an event or a stretch of damage that the scanner has found in a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Token<'a> {
    /// The handshake that opens a TCP link.
    Handshake(Handshake),
    /// The two words that open a link in the legacy VTP format of 2020-22.
    Preamble,
    /// One frame from one link, in the legacy VTP format.
    Legacy(LegacyFrame<'a>),
    /// The header of an EVIO block, record or file.
    Block(Block),
    /// A compressed block and its body. The caller decompresses the body, and scans it with
    /// [`Scanner::inside`].
    Compressed(Block, &'a [u8]),
    /// The start of an aggregated frame. Its slices follow within the same call of [`Scanner::scan`].
    Frame(FrameHeader),
    /// A time slice, which is one frame from one link.
    Slice(TimeSlice<'a>),
    /// A control event, and the ROC whose record held it.
    Control(Control, Option<u16>),
    /// An event that is not streaming data, such as a dictionary or a user event.
    Other,
    /// The start of a stretch of bytes that were skipped.
    Damage(Damage),
}

impl Token<'_> {
    /// Returns the token with no tie to the scanned bytes, or `None` if it refers to them.
    #[inline]
    pub fn without_data(self) -> Option<Token<'static>> {
        Some(match self {
            Self::Legacy(_) | Self::Compressed(..) | Self::Slice(_) => return None,
            Self::Handshake(handshake) => Token::Handshake(handshake),
            Self::Preamble => Token::Preamble,
            Self::Block(block) => Token::Block(block),
            Self::Frame(header) => Token::Frame(header),
            Self::Control(control, roc) => Token::Control(control, roc),
            Self::Other => Token::Other,
            Self::Damage(damage) => Token::Damage(damage),
        })
    }
}

/// The reason that no token could be read at the current offset.
enum Stop {
    /// More bytes are needed.
    NeedMoreBytes,
    Damaged(Damage),
}

impl From<Damage> for Stop {
    fn from(damage: Damage) -> Self {
        Self::Damaged(damage)
    }
}

/// The next token and the number of bytes that it consumes.
type Step<'a> = Result<(Token<'a>, usize), Stop>;

/// The state of a scan. The caller owns the bytes, and keeps those that are not yet consumed.
#[derive(Clone, Debug)]
pub struct Scanner {
    /// The size of the largest block that is accepted, in bytes.
    limit: usize,
    offset: u64,
    order: ByteOrder,
    roc: Option<u16>,
    /// The stream offset at which the current block ends.
    block_end: u64,
    /// The stream offset at which the current aggregated frame ends.
    frame_end: u64,
    /// True from a report of damage until the next block header. `block_end` and `frame_end` are not trusted
    /// in that time.
    resyncing: bool,
    /// True if the input ends in the middle of the latest aggregated frame. That frame's slices are then
    /// skipped too.
    frame_is_truncated: bool,
    /// True if the input ends in the middle of the latest compressed block. Its body may look like events,
    /// because LZ4 stores some bytes as they are, so only a header ends the search.
    compressed_block_is_truncated: bool,
}

impl Scanner {
    /// A scanner for a stream whose blocks have at most `limit` bytes. If `limit` is at most
    /// [`MAX_RECORD_BYTES`], the stream is taken to be a VTP link, and a compressed block is reported as
    /// damage because no VTP sends them.
    pub fn new(limit: usize) -> Self {
        let order = ByteOrder::Big;
        Self {
            limit,
            offset: 0,
            order,
            roc: None,
            block_end: 0,
            frame_end: 0,
            resyncing: false,
            frame_is_truncated: false,
            compressed_block_is_truncated: false,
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

    /// Calls `visit` with each token in `bytes` and its offset in the stream, and returns how many bytes were
    /// consumed. The next call must start with the unconsumed bytes. `last` is true at the end of the stream.
    ///
    /// A scan stops after a [`Token::Compressed`], so that the caller decompresses one block at a time.
    pub fn scan<'a>(&mut self, bytes: &'a [u8], last: bool, mut visit: impl FnMut(u64, Token<'a>)) -> usize {
        let mut rest = bytes;
        while !rest.is_empty() {
            let consumed = match self.step(rest, last) {
                Ok((token @ Token::Compressed(..), consumed)) => {
                    visit(self.offset, token);
                    self.offset += consumed as u64;
                    return bytes.len() - rest.len() + consumed;
                }
                Ok((token, consumed)) => {
                    visit(self.offset, token);
                    consumed
                }
                Err(Stop::NeedMoreBytes) if !last => break,
                Err(stop) => {
                    if !std::mem::replace(&mut self.resyncing, true) {
                        let damage = if let Stop::Damaged(damage) = stop { damage } else { Damage::Cut };
                        visit(self.offset, Token::Damage(damage));
                        // The damage may be only a wrong block length, in which case a valid header or event
                        // starts right here. So retry at the same offset.
                        continue;
                    }
                    1
                }
            };
            rest = &rest[consumed..];
            self.offset += consumed as u64;
        }
        if last && !self.resyncing && self.offset < self.block_end {
            visit(self.offset, Token::Damage(Damage::Cut));
        }
        bytes.len() - rest.len()
    }

    #[inline]
    fn step<'a>(&mut self, bytes: &'a [u8], last: bool) -> Step<'a> {
        if self.resyncing {
            return match self.header(bytes, last) {
                Err(Stop::Damaged(_)) => self.event(bytes, self.limit, last),
                Err(Stop::NeedMoreBytes) if last => self.event(bytes, self.limit, last),
                step => step,
            };
        }
        let end = if self.offset < self.frame_end { self.frame_end } else { self.block_end };
        match end.saturating_sub(self.offset) {
            0 => self.header(bytes, last),
            room => self.event(bytes, room as usize, last),
        }
    }

    /// Reads the header that is expected between blocks, with or without a cMsg prefix.
    fn header<'a>(&mut self, bytes: &'a [u8], last: bool) -> Step<'a> {
        if bytes.len() < LOOKAHEAD && !last {
            return Err(Stop::NeedMoreBytes);
        }
        let block_at = |prefix: usize| Some((prefix, Block::recognise(bytes.get(prefix..)?)?));
        let Some((prefix, words)) = block_at(0).or_else(|| block_at(PREFIX_BYTES)) else {
            return self.non_evio_header(bytes);
        };

        let block = Block::parse(words).ok_or(Stop::NeedMoreBytes)??;
        let decompressed_bytes = block.compressed.map_or(0, |body| body.preamble_bytes + body.event_bytes);
        if block.length.max(decompressed_bytes) > self.limit {
            return Err(Damage::Oversize.into());
        }
        // CODA's software sends a trailer after an EVIO 6 record, and the length in the cMsg prefix then
        // includes both.
        let lengths = [block.length, block.length + if block.version == 6 { V6_HEADER_BYTES } else { 0 }];
        let is_announced = |length: u32| lengths.contains(&(length as usize));
        if prefix > 0 && !Words::new(bytes, block.order).get(1).is_some_and(is_announced) {
            let is_datagram = self.offset == 0 && Segment::parse(&[bytes]).is_ok();
            return Err(if is_datagram { Damage::SavedDatagram } else { Damage::Length }.into());
        }
        if block.compressed.is_some() && self.limit <= MAX_RECORD_BYTES {
            return Err(Damage::Compression.into());
        }
        let consumed = prefix + if block.compressed.is_some() { block.length } else { block.head };
        self.compressed_block_is_truncated |= last && block.compressed.is_some();
        let consumed_bytes = bytes.get(..consumed).ok_or(Stop::NeedMoreBytes)?;
        *self = Self {
            offset: self.offset,
            order: block.order,
            roc: block.roc,
            block_end: self.offset + (prefix + block.length) as u64,
            ..Self::new(self.limit)
        };
        Ok(match block.compressed {
            Some(_) => (Token::Compressed(block, &consumed_bytes[prefix + block.head..]), consumed),
            None => (Token::Block(block), consumed),
        })
    }

    /// Reads a handshake, a legacy preamble or a legacy frame where no EVIO header was found. Anything else
    /// is damage.
    fn non_evio_header<'a>(&mut self, bytes: &'a [u8]) -> Step<'a> {
        if let Some(handshake) = Handshake::parse(bytes) {
            return Ok((Token::Handshake(handshake), V4_HEADER_BYTES));
        }
        if legacy_vtp_format::starts_frame(bytes) {
            let frame = LegacyFrame::parse(bytes).ok_or(Stop::NeedMoreBytes)??;
            self.resyncing = false;
            return Ok((Token::Legacy(frame), frame.length()));
        }
        if self.offset == 0 && legacy_vtp_format::starts_preamble(bytes) {
            return Ok((Token::Preamble, legacy_vtp_format::PREAMBLE_BYTES));
        }
        if bytes.len() < LOOKAHEAD && self.offset > 0 {
            return Err(Stop::NeedMoreBytes);
        }
        let head = Words::new(bytes, self.order).first().unwrap_or_default();
        Err(Stop::Damaged(match bytes {
            _ if FrameHeader::matching_tags(head) == 2 => Damage::Bare,
            [b'L', b'B', 2 | 3, 1, ..] if self.offset == 0 => Damage::SavedDatagram,
            _ => Damage::Noise,
        }))
    }

    /// Reads an EVIO event, or a slice within an aggregated frame. It must fit in `room` bytes.
    #[inline]
    fn event<'a>(&mut self, bytes: &'a [u8], room: usize, last: bool) -> Step<'a> {
        if bytes.len() < room.min(LOOKAHEAD) && !last {
            return Err(Stop::NeedMoreBytes);
        }
        let words = Words::new(bytes, self.order);
        let length = 1 + words.get(0).ok_or(Stop::NeedMoreBytes)? as usize;
        let head = words.first().filter(|_| room >= 20).unwrap_or_default();
        let frame_tags = FrameHeader::matching_tags(head);
        let slice_tags = TimeSlice::matching_tags(head);
        let control = Control::parse(head);
        let is_recognised =
            frame_tags == 2 || (slice_tags == 2 && !self.frame_is_truncated) || control.is_some();
        if self.resyncing && (!is_recognised || self.compressed_block_is_truncated) {
            return Err(Damage::Noise.into());
        }
        if length < 2 || 4 * length > room || (!is_recognised && Block::recognise(bytes).is_some()) {
            return Err(Damage::Length.into());
        }
        if frame_tags == 2 {
            self.frame_is_truncated = last && words.len() < length;
        }
        let bank = words.range(0..length).ok_or(Stop::NeedMoreBytes)?;
        if slice_tags == 2 {
            Ok((Token::Slice(TimeSlice::parse(bank)?), 4 * length))
        } else if frame_tags == 2 {
            let header = FrameHeader::parse(head)?;
            self.frame_end = self.offset + 4 * length as u64;
            Ok((Token::Frame(header), 4 * header.words))
        } else if let Some(control) = control {
            Ok((Token::Control(control, self.roc), 4 * length))
        } else if frame_tags + slice_tags > 0 || self.offset < self.frame_end {
            Err(Damage::Header.into())
        } else {
            Ok((Token::Other, 4 * length))
        }
    }
}

/// A [`Scanner`] with a buffer for the unconsumed bytes, for data that arrives in pieces of any size.
#[derive(Clone, Debug)]
pub struct StreamScanner {
    scanner: Scanner,
    buffer: Vec<u8>,
    /// How many bytes at the start of `buffer` have been consumed.
    scanned: usize,
}

impl StreamScanner {
    /// A scanner for a stream whose blocks have at most `limit` bytes.
    pub fn new(limit: usize) -> Self {
        Self { scanner: Scanner::new(limit), buffer: Vec::with_capacity(1 << 18), scanned: 0 }
    }

    /// Copies `bytes` to the end of the buffer, without scanning them.
    fn append(&mut self, bytes: &[u8]) {
        self.buffer.drain(..std::mem::take(&mut self.scanned));
        self.buffer.extend_from_slice(bytes);
    }

    /// Scans what has been appended, as [`Scanner::scan`] does.
    fn scan(&mut self, last: bool, visit: impl FnMut(u64, Token<'_>)) {
        self.scanned += self.scanner.scan(&self.buffer[self.scanned..], last, visit);
    }

    /// Scans the next `bytes` of a link's stream. If nothing is left over from the previous call, `bytes` are
    /// scanned in place, and only their unconsumed end is copied.
    pub fn feed(&mut self, bytes: &[u8], visit: impl FnMut(u64, Token<'_>)) {
        if self.scanned == self.buffer.len() {
            let consumed = self.scanner.scan(bytes, false, visit);
            self.append(&bytes[consumed..]);
        } else {
            self.append(bytes);
            self.scan(false, visit);
        }
    }

    /// Scans the remaining bytes as the end of the stream, and resets the scanner for a new stream.
    pub fn finish(&mut self, visit: impl FnMut(u64, Token<'_>)) {
        self.scan(true, visit);
        self.scanner = Scanner::new(self.scanner.limit);
    }
}

#[cfg(test)]
mod tests;
