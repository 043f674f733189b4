//! The headers that come between events: the EVIO 4 block header, the EVIO 6 file and record headers, and the
//! cMsg handshake and prefix of a TCP link.

use crate::control_event::Control;
use crate::endian_words::put;
use crate::{ByteOrder, Damage, Words};

const MAGIC: u32 = 0xc0da_0100;
const FILE_ID: u32 = u32::from_be_bytes(*b"EVIO");
/// The ASCII text "cMsg is cool", which starts a handshake.
const HANDSHAKE_MAGIC: [u32; 3] = [0x634d_7367, 0x2069_7320, 0x636f_6f6c];
/// Identifies this program in the file headers that it writes.
const WRITER_ID: u32 = u32::from_be_bytes(*b"RDOT");
const WRITER_VERSION: u32 = 1;
const LAST_BLOCK_BIT: u32 = 0x200;
const TRAILER_TYPE: u32 = 3;

/// The size of the cMsg prefix, which may precede each record on a TCP link.
pub const PREFIX_BYTES: usize = 8;
/// The size of an EVIO 4 block header, and also of a handshake.
pub const V4_HEADER_BYTES: usize = 32;
/// The size of an EVIO 6 file header or record header.
pub const V6_HEADER_BYTES: usize = 56;

/// The cMsg handshake that a VTP may send first on a TCP connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Handshake {
    /// The crate's ROC id.
    pub roc: u32,
    /// The number of links that the crate has.
    pub links: u32,
    /// The number of this link within the crate, counted from 1.
    pub link: u32,
}

impl Handshake {
    /// Reads the handshake at the start of `bytes`, in either byte order, if there is one.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        [ByteOrder::Big, ByteOrder::Little].into_iter().find_map(|order| {
            let [magic @ .., _version, roc, _buffer, links, link] = Words::new(bytes, order).first::<8>()?;
            (magic == HANDSHAKE_MAGIC).then_some(Self { roc, links, link })
        })
    }

    /// Appends the handshake's eight words to `out`.
    pub fn write(self, out: &mut Vec<u8>) {
        put(out, HANDSHAKE_MAGIC);
        put(out, [6, self.roc, crate::MAX_RECORD_BYTES as u32, self.links, self.link]);
    }
}

/// The compression method of an EVIO 6 record's body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    /// One raw LZ4 block.
    Lz4,
    /// One gzip stream.
    Gzip,
}

/// The method and the sizes of an EVIO 6 record's compressed body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CompressedBody {
    /// The compression method.
    pub compression: Compression,
    /// The bytes of padding after the compressed data.
    pub padding_bytes: usize,
    /// The size of the index and user header, which precede the first event, once decompressed.
    pub preamble_bytes: usize,
    /// The total size of the events, once decompressed.
    pub event_bytes: usize,
}

/// The header of an EVIO 4 block, an EVIO 6 record or an EVIO 6 file. A file header is treated as a block
/// with no events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Block {
    /// The byte order of every word in the block.
    pub order: ByteOrder,
    /// The EVIO version: 4 or 6.
    pub version: u8,
    /// The sender's ROC id, if the block is a link's record.
    pub roc: Option<u16>,
    /// The size in bytes of what precedes the events or the compressed body: header, index and user header.
    pub head: usize,
    /// The size of the whole block, in bytes.
    pub length: usize,
    /// How the body is compressed, or `None` if it is not.
    pub compressed: Option<CompressedBody>,
}

impl Block {
    /// Reads the header at the start of `bytes`, if there is a whole and valid one.
    pub fn at_start_of(bytes: &[u8]) -> Option<Self> {
        Self::parse(Self::recognise(bytes)?)?.ok()
    }

    /// If `bytes` start with an EVIO header that has a valid magic number, version and header length, returns
    /// them as words in that header's byte order.
    #[inline]
    pub(crate) fn recognise(bytes: &[u8]) -> Option<Words<'_>> {
        let magic = *bytes.get(28..)?.first_chunk()?;
        let order =
            [ByteOrder::Big, ByteOrder::Little].into_iter().find(|order| order.read(magic) == MAGIC)?;
        let words = Words::new(bytes, order);
        matches!((words.get(5)? as u8, words.get(2)?), (4, 8) | (6, 14)).then_some(words)
    }

    /// Reads a header that [`Self::recognise`] has accepted. Returns `None` if more bytes are needed.
    pub(crate) fn parse(words: Words<'_>) -> Option<Result<Self, Damage>> {
        let [length, _, header_words, events, word4, flags, user_bytes] = words.first()?;
        let mut block = Self {
            order: words.order(),
            version: flags as u8,
            roc: None,
            head: 4 * header_words as usize,
            length: 4 * length as usize,
            compressed: None,
        };
        if block.version == 4 {
            block.roc = Some(word4 as u16);
        } else {
            let [.., event_bytes, compression_word] = words.first::<10>()?;
            let preamble = word4 as usize + (user_bytes as usize).next_multiple_of(4);
            let compression = match compression_word >> 28 {
                _ if length == FILE_ID => None,
                0 => None,
                1 | 2 => Some(Compression::Lz4),
                3 => Some(Compression::Gzip),
                _ => return Some(Err(Damage::Compression)),
            };
            let padding_bytes = (flags >> 24 & 3) as usize;
            block.compressed = compression.map(|compression| CompressedBody {
                compression,
                padding_bytes,
                preamble_bytes: preamble,
                event_bytes: event_bytes as usize,
            });
            if compression.is_none() {
                block.head += preamble;
            } else if block.head + 4 * (compression_word & 0x0fff_ffff) as usize != block.length {
                return Some(Err(Damage::Compression));
            }
            if length == FILE_ID {
                block.length = block.head;
            } else if flags >> 28 == TRAILER_TYPE && events == 0 {
                // Some EVIO writers include a trailer's index in the trailer's length, and others do not.
                block.head = block.head.max(block.length);
                block.length = block.head;
            } else if word4 != 0 && u64::from(word4) != 4 * u64::from(events) {
                return Some(Err(Damage::Length));
            }
        }
        Some(if block.head <= block.length { Ok(block) } else { Err(Damage::Length) })
    }
}

/// Appends the cMsg prefix that precedes a record of `record_bytes` bytes on a TCP link.
pub fn write_prefix(out: &mut Vec<u8>, record_bytes: usize, is_end: bool) {
    put(out, [if is_end { 3 } else { 1 }, record_bytes as u32]);
}

/// Appends the header of a link's data record. The record holds one slice, which is `slice_bytes` long.
pub fn write_data_header(out: &mut Vec<u8>, roc: u16, counter: u32, slice_bytes: usize) {
    put(out, [8 + slice_bytes as u32 / 4, counter, 8, 1, roc.into(), LAST_BLOCK_BIT | 4, 0, MAGIC]);
}

/// Appends the record in which a link sends a run control event.
pub fn write_control_record(out: &mut Vec<u8>, roc: u16, control: Control) {
    put(out, [13, u32::MAX, 8, 1, roc.into(), 0x1604, 0, MAGIC]);
    control.write(out);
}

/// Appends the header of a block in an EVIO 4 file. A block with no events is flagged as the file's last.
pub fn write_v4_header(out: &mut Vec<u8>, number: u32, event_lengths: &[u32]) {
    let bytes = event_lengths.iter().sum::<u32>();
    let events = event_lengths.len() as u32;
    let flags = if events == 0 { LAST_BLOCK_BIT | 4 } else { 4 };
    put(out, [8 + bytes / 4, number, 8, events, 0, flags, 0, MAGIC]);
}

/// Appends an EVIO 6 file header. The record count and the trailer's offset are left unknown, so the header
/// stays correct however the file ends. The header's two user words hold `WRITER_ID` and `WRITER_VERSION`,
/// which identify this program and the version of its file layout.
pub fn write_file_header(out: &mut Vec<u8>, split: u32) {
    put(out, [FILE_ID, split, 14, 0, 0, 0x1000_0006, 0, MAGIC, 0, 0, 0, 0, WRITER_ID, WRITER_VERSION]);
}

/// Appends the index of event lengths with which the body of an EVIO 6 record starts.
pub fn write_index(out: &mut Vec<u8>, event_lengths: &[u32]) {
    put(out, event_lengths.iter().copied());
}

/// Appends the header of an EVIO 6 record. For an LZ4 body, `lz4_bytes` is its compressed size, and the
/// caller must pad the body to a whole word.
pub fn write_v6_header(out: &mut Vec<u8>, number: u32, event_lengths: &[u32], lz4_bytes: Option<u32>) {
    let bytes = event_lengths.iter().sum::<u32>();
    let events = event_lengths.len() as u32;
    let (words, pad, compression_word) = match lz4_bytes {
        Some(lz4) => (lz4.div_ceil(4), lz4.next_multiple_of(4) - lz4, 1 << 28 | lz4.div_ceil(4)),
        None => (events + bytes / 4, 0, 0),
    };
    put(out, [14 + words, number, 14, events, 4 * events, pad << 24 | 6, 0, MAGIC]);
    put(out, [bytes, compression_word, 0, 0, 0, 0]);
}

/// Appends the trailer that ends an EVIO 6 file, with no index of records.
pub fn write_trailer(out: &mut Vec<u8>, number: u32) {
    put(out, [14, number, 14, 0, 0, TRAILER_TYPE << 28 | LAST_BLOCK_BIT | 6, 0, MAGIC, 0, 0, 0, 0, 0, 0]);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::endian_words::hex;

    fn sizes(dump: &str) -> (usize, usize) {
        let block = Block::parse(Block::recognise(&hex(dump)).unwrap()).unwrap().unwrap();
        (block.head, block.length)
    }

    #[test]
    fn real_version_6_headers() {
        assert_eq!(sizes("4556494f 0 e e4 0 10000406 0 c0da0100 0 0 0 6b05f144 0 0"), (56, 56));
        let record = "14 1 e 1 4 6 0 c0da0100 14 0 0 0 0 0 14";
        assert_eq!(sizes(record), (60, 80));
        let mut written = Vec::new();
        write_v6_header(&mut written, 1, &[20], None);
        write_index(&mut written, &[20]);
        assert_eq!(written, hex(record));
    }

    #[test]
    fn dictionaries_and_trailer_indexes_hold_no_events() {
        assert_eq!(sizes("4556494f 0 e 1 0 10000506 73 c0da0100 0 0 0 2a4 0 0"), (56 + 116, 56 + 116));
        assert_eq!(sizes("10 2 e 0 8 30000206 0 c0da0100 0 0 0 0 0 0"), (64, 64));
    }

    #[test]
    fn link_records_are_written_as_a_vtp_sends_them() {
        let mut written = Vec::new();
        Handshake { roc: 2, links: 1, link: 1 }.write(&mut written);
        write_prefix(&mut written, 88, false);
        write_data_header(&mut written, 2, 3, 56);
        assert_eq!(
            written,
            hex("634d7367 20697320 636f6f6c 6 2 400800 1 1  1 58  16 3 8 1 2 204 0 c0da0100")
        );
    }
}
