//! Reads and writes the ROC time slice bank, which holds one frame from one link.
//!
//! ```text
//! length, ROC << 16 | 0x1000 | status
//!     length, 0xff302000 | status                    stream info
//!         0x31010003, frame, time low, time high
//!         0x41050000 | n, n words of port entries
//!     length, port << 16, hit words ...              one payload bank per port
//! ```

use std::fmt;

use crate::endian_words::{put, put_bank, put_words};
use crate::hit_word::Port;
use crate::{ByteOrder, Damage, Words};

const INFO_TAG: u32 = 0xff30;
const TIME_SEGMENT: u32 = 0x3101_0003;
/// The index of the word at which a slice's list of port entries begins.
const FIRST_ENTRY: usize = 9;
/// The bit of a port entry that is set if the port's serial lanes are bonded into one channel.
const BONDED: u16 = 0x80;

/// The most payload banks in a slice. A crate has 16 ports; the limit keeps validation cheap for any input.
const MAX_PAYLOADS: usize = 64;

/// The identity of a link: its crate, and its bit in the crate's link mask.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct LinkId {
    /// The id of the crate's readout controller (ROC).
    pub roc: u16,
    /// The link's bit: 1, 2, 4 or 8. Several bits are set if an aggregator has merged links.
    pub mask: u8,
}

impl fmt::Display for LinkId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ROC {} link mask {}", self.roc, self.mask)
    }
}

/// The stream status byte: error in bit 7, the VTP's number of links in 6-4, the link mask in 3-0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status(pub u8);

impl Status {
    /// The status of link `index`, counted from 0, of a VTP with `links` links.
    pub fn of_link(index: u8, links: u8) -> Self {
        Self(links << 4 | 1 << index)
    }

    /// The number of links that the VTP reports having.
    pub fn links(self) -> u8 {
        self.0 >> 4 & 7
    }

    /// Whether the sender marked the slice as faulty.
    pub fn error(self) -> bool {
        self.0 & 0x80 != 0
    }
}

/// What kind of board a payload bank came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Module {
    /// An FADC250.
    Fadc,
    /// A drift chamber readout board.
    Dcrb,
    /// A board with module id 1, in data that either software or a VTP could have written. It is read as an
    /// FADC250, but may be a drift chamber board. [`TimeSlice::module`] explains the ambiguity.
    PresumedFadc,
    /// A module id other than 0 and 1.
    Unknown,
}

/// The payload bank of one port in a slice.
#[derive(Clone, Copy, Debug)]
pub struct Payload<'a> {
    /// The bank's tag, which should be a [`Port`] number.
    pub tag: u16,
    /// The index of this bank's first hit word among the words of the slice.
    pub first_word: usize,
    /// The bank's hit words, without its length and header.
    pub hits: Words<'a>,
}

/// A validated ROC time slice bank.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimeSlice<'a> {
    words: Words<'a>,
    metadata: SliceMetadata,
}

/// The fields that parsing extracts from a slice. Storing them with a copy of the slice avoids parsing it
/// again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SliceMetadata {
    timestamp_ns: u64,
    header: u32,
    frame: u32,
    first_payload: u32,
    payload_words: u32,
}

impl SliceMetadata {
    /// Views `words` as a slice without validating them. They must have the same values as the words from
    /// which this metadata was parsed.
    #[inline]
    pub fn view(self, words: Words<'_>) -> TimeSlice<'_> {
        TimeSlice { words, metadata: self }
    }
}

impl<'a> TimeSlice<'a> {
    /// Counts how many of a slice's two identifying tags are in `head`, a bank's first five words. A bank
    /// with only one is a damaged slice, and not a bank of another kind.
    pub(crate) fn matching_tags(head: [u32; 5]) -> u8 {
        u8::from(head[3] >> 16 == INFO_TAG) + u8::from(head[4] & 0xff00_ffff == TIME_SEGMENT & 0xff00_ffff)
    }

    /// Validates that `words` is exactly one slice.
    #[inline(always)]
    pub fn parse(words: Words<'a>) -> Result<Self, Damage> {
        let [length, header, info_length, info, segment, frame, low, high] =
            words.first().ok_or(Damage::Header)?;
        if Self::matching_tags([length, header, info_length, info, segment]) < 2 || info_length < 5 {
            return Err(Damage::Header);
        }
        // A filler is an aggregator's stand-in for a missing slice. Its stream info bank may have a wrong
        // length, which is tolerated because that length is not used.
        let is_filler = Status(header as u8).error() && words.len() == FIRST_ENTRY;
        let first_payload = if is_filler { FIRST_ENTRY } else { 3 + info_length as usize };
        let mut next = first_payload;
        let mut banks = 0;
        while let Some(length @ 1..) = words.get(next).filter(|_| banks < MAX_PAYLOADS) {
            next += 1 + length as usize;
            banks += 1;
        }
        if next != words.len() || length as usize + 1 != words.len() {
            return Err(Damage::Length);
        }
        let timestamp_ns = u64::from(high) << 32 | u64::from(low);
        let payload_words = (next - first_payload - 2 * banks) as u32;
        let first_payload = first_payload as u32;
        Ok(SliceMetadata { timestamp_ns, header, frame, first_payload, payload_words }.view(words))
    }

    /// Returns the parsed fields. [`SliceMetadata::view`] uses them to view a copy of this slice without
    /// parsing it again.
    pub fn metadata(&self) -> SliceMetadata {
        self.metadata
    }

    fn first_payload(&self) -> usize {
        self.metadata.first_payload as usize
    }

    /// All the words of the slice, from its length word on.
    pub fn words(&self) -> Words<'a> {
        self.words
    }

    /// Appends the slice to `out` with every word big-endian. `hit_order` is the byte order in which the
    /// slice's hit words are stored.
    pub fn write(&self, out: &mut Vec<u8>, hit_order: ByteOrder) {
        let start = out.len();
        put_words(out, self.words);
        for payload in self.payloads().filter(|_| hit_order != self.words.order()) {
            let hits = &mut out[start + 4 * payload.first_word..][..payload.hits.bytes().len()];
            hits.as_chunks_mut::<4>().0.iter_mut().for_each(|word| word.reverse());
        }
        // Software gives an FADC250 module id 1, but a VTP gives it id 0. Once swapped to big-endian, a port
        // list that software wrote looks like a VTP's, so change its ids from 1 to 0.
        if self.words.order() == ByteOrder::Little {
            let list =
                out.get_mut(start + 4 * FIRST_ENTRY..start + 4 * self.first_payload()).unwrap_or_default();
            for [module, port] in list.as_chunks_mut().0 {
                if *module == 1 && u16::from(*port) & BONDED == 0 {
                    *module = 0;
                }
            }
        }
    }

    /// The link that sent the slice.
    pub fn link(&self) -> LinkId {
        LinkId { roc: (self.metadata.header >> 16) as u16, mask: self.status().0 & 0xf }
    }

    /// The stream status byte in the slice's header.
    pub fn status(&self) -> Status {
        Status(self.metadata.header as u8)
    }

    /// The frame number as sent, which wraps after 78 hours.
    pub fn frame(&self) -> u32 {
        self.metadata.frame
    }

    /// The frame's start, on the crate's clock.
    pub fn timestamp_ns(&self) -> u64 {
        self.metadata.timestamp_ns
    }

    /// The 64-bit frame number, computed from the timestamp. Returns `None` if the timestamp and the 32-bit
    /// frame number disagree for frames of `frame_ns`.
    #[inline]
    pub fn wide_frame(&self, frame_ns: u32) -> Option<u64> {
        // Until the 32-bit frame number has wrapped, no division is needed.
        if u64::from(self.frame()) * u64::from(frame_ns) == self.timestamp_ns() {
            return Some(self.frame().into());
        }
        // Timestamps are limited to 2^62 ns, or 146 years, so that later additions cannot overflow.
        let frame = self.metadata.timestamp_ns / u64::from(frame_ns);
        let agree =
            frame as u32 == self.metadata.frame && frame * u64::from(frame_ns) == self.metadata.timestamp_ns;
        (agree && self.metadata.timestamp_ns < 1 << 62).then_some(frame)
    }

    /// Whether this is the stand-in that an aggregator writes for a slice that never arrived.
    pub fn is_filler(&self) -> bool {
        self.status().error() && self.first_payload() == self.words.len()
    }

    /// The number of words in all payload banks, not counting the banks' lengths and headers.
    pub fn payload_words(&self) -> usize {
        self.metadata.payload_words as usize
    }

    /// Iterates over the payload banks. Take each bank's port from its tag and not from the slice's list of
    /// port entries, because aggregators corrupt that list.
    #[inline]
    pub fn payloads(&self) -> impl Iterator<Item = Payload<'a>> + use<'a> {
        let words = self.words;
        let mut next = self.first_payload();
        std::iter::from_fn(move || {
            let length = words.get(next)?;
            let header = words.get(next + 1)?;
            let first_word = next + 2;
            next += 1 + length as usize;
            Some(Payload { tag: (header >> 16) as u16, first_word, hits: words.range(first_word..next)? })
        })
    }

    /// All the payload banks as one run of words, with their lengths and headers.
    #[inline]
    pub fn payload_banks(&self) -> Words<'a> {
        self.words.range(self.first_payload()..self.words.len()).unwrap_or(self.words)
    }

    /// The 16-bit port entries, including padding. Each word's low half comes first, as a VTP packs them.
    #[inline]
    fn entries(&self) -> impl Iterator<Item = u16> + use<'a> {
        let list = self.words.range(FIRST_ENTRY..self.first_payload().min(FIRST_ENTRY + MAX_PAYLOADS / 2));
        list.into_iter().flat_map(Words::iter).flat_map(|word| [word as u16, (word >> 16) as u16])
    }

    /// Whether every port entry is an FADC250's, as is usual. If so, there is no need to call
    /// [`Self::module`].
    #[inline]
    pub fn is_all_fadc(&self) -> bool {
        let list = self.words.range(FIRST_ENTRY..self.first_payload().min(FIRST_ENTRY + MAX_PAYLOADS / 2));
        list.is_none_or(|list| list.iter().all(|pair| pair & 0x0f00_0f00 == 0))
    }

    /// The kind of board on `port`.
    ///
    /// A VTP writes module id 0 for an FADC250 and 1 for a DCRB, but software that follows the driver's
    /// header file writes 1 for an FADC250. A port list from software is recognised in two ways: no entry has
    /// the `BONDED` bit, and in big-endian data each pair of entries is reversed, because software writes a
    /// plain `u16` array. In little-endian data, software and a VTP give the same order.
    pub fn module(&self, port: Port) -> Module {
        let is_for_port = |entry: u16, tag: u16| entry & 0x1f == tag;
        // An aggregator may have zeroed this port's entry. A crate holds only one kind of board, so in that
        // case take the module id from any non-zero entry.
        let entry = (self.entries().find(|&entry| is_for_port(entry, port.number().into())))
            .or_else(|| self.entries().find(|&entry| entry != 0))
            .unwrap_or(0);
        let has_reversed_pairs = || {
            self.entries()
                .nth(1)
                .zip(self.payloads().next())
                .is_some_and(|(entry, payload)| is_for_port(entry, payload.tag))
        };
        match entry >> 8 & 0xf {
            0 => Module::Fadc,
            1 if entry & BONDED != 0 => Module::Dcrb,
            1 if self.words.order() == ByteOrder::Little => Module::PresumedFadc,
            1 if has_reversed_pairs() => Module::Fadc,
            1 => Module::Dcrb,
            _ => Module::Unknown,
        }
    }
}

/// The header fields of a slice that is to be written.
#[derive(Clone, Copy, Debug)]
pub struct SliceHeader {
    /// The crate's ROC id.
    pub roc: u16,
    /// The stream status, which identifies the link within its crate.
    pub status: Status,
    /// The frame number.
    pub frame: u32,
    /// The frame's start, on the crate's clock.
    pub timestamp_ns: u64,
}

impl SliceHeader {
    /// The header that `slice` has.
    #[inline]
    pub fn of(slice: &TimeSlice<'_>) -> Self {
        Self {
            roc: slice.link().roc,
            status: slice.status(),
            frame: slice.frame(),
            timestamp_ns: slice.timestamp_ns(),
        }
    }

    /// Appends to `out` a slice with this header and one FADC250 payload bank for each item of `payloads`,
    /// which is a port and its hit words.
    pub fn write<'a>(&self, out: &mut Vec<u8>, payloads: impl Iterator<Item = (Port, Words<'a>)> + Clone) {
        let status = u32::from(self.status.0);
        let ports = payloads.clone().count() as u32;
        put_bank(out, u32::from(self.roc) << 16 | 0x1000 | status, |out| {
            put_bank(out, INFO_TAG << 16 | 0x2000 | status, |out| {
                put(
                    out,
                    [TIME_SEGMENT, self.frame, self.timestamp_ns as u32, (self.timestamp_ns >> 32) as u32],
                );
                put(out, [0x4105_0000 | (ports % 2) << 23 | ports.div_ceil(2)]);
                let mut entries =
                    payloads.clone().map(|(port, _)| u32::from(BONDED) | u32::from(port.number()));
                while let Some(low) = entries.next() {
                    put(out, [entries.next().unwrap_or(0) << 16 | low]);
                }
            });
            for (port, hits) in payloads {
                let header = u32::from(port.number()) << 16 | u32::from(hits.is_empty());
                put_bank(out, header, |out| put_words(out, hits));
            }
        });
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;
    use crate::endian_words::hex;

    /// A hex dump of the time slice that a real crate sent for frame 214160.
    pub const REAL: &str = "0000000d 00021011 00000007 ff302011 31010003 00034490 44900000 00000003
                            41850001 0000008f 00000003 000f0000 4d1e0b51 4d2d2cb4";

    fn parse(bytes: &[u8]) -> Result<TimeSlice<'_>, Damage> {
        TimeSlice::parse(Words::new(bytes, ByteOrder::Big))
    }

    #[test]
    fn reads_and_writes_a_real_slice() {
        let bytes = hex(REAL);
        let slice = parse(&bytes).unwrap();
        assert_eq!(slice.link(), LinkId { roc: 2, mask: 1 });
        assert_eq!((slice.wide_frame(65_536), slice.wide_frame(8192)), (Some(214_160), None));
        assert_eq!(slice.payload_words(), 2);
        let payloads: Vec<_> = slice.payloads().map(|p| (p.tag, p.hits.iter().collect::<Vec<_>>())).collect();
        assert_eq!(payloads, [(15, vec![0x4d1e_0b51, 0x4d2d_2cb4])]);

        let mut written = Vec::new();
        SliceHeader { roc: 2, status: Status::of_link(0, 1), frame: 214_160, timestamp_ns: 14_035_189_760 }
            .write(
                &mut written,
                [(Port::new(15).unwrap(), Words::new(&bytes[48..], ByteOrder::Big))].into_iter(),
            );
        assert_eq!(written, bytes);
    }

    #[test]
    fn the_frame_number_is_widened_past_its_wrap() {
        let bytes = hex(&REAL.replace("00034490 44900000 00000003", "00000002 00020000 00010000"));
        assert_eq!(parse(&bytes).unwrap().wide_frame(65_536), Some((1 << 32) + 2));
    }

    #[test]
    fn a_payload_must_end_with_its_slice() {
        for length in ["00000000", "00000002", "00000004", "ffffffff"] {
            let bytes = hex(&REAL.replace("00000003 000f0000", &format!("{length} 000f0000")));
            assert_eq!(parse(&bytes), Err(Damage::Length));
        }
    }

    #[test]
    fn module_one_is_a_dcrb_only_in_a_list_that_a_vtp_wrote() {
        let module =
            |entry| parse(&hex(&REAL.replace("0000008f", entry))).unwrap().module(Port::new(15).unwrap());
        assert_eq!(module("00000000"), Module::Fadc);
        assert_eq!(module("0000018f"), Module::Dcrb);
        assert_eq!(module("0000010f"), Module::Dcrb);
        assert_eq!(module("00000181"), Module::Dcrb);
        assert_eq!(module("010f0000"), Module::Fadc);
        assert_eq!(module("0000028f"), Module::Unknown);
    }
}
