//! The headers of the UDP datagrams into which a record is split: the VTP's own, and EJFAT's. All are
//! big-endian.
//!
//! ```text
//! VTP       source << 16 | last << 15 | first << 14 | record id << 4 | version,  packets << 16 | packet
//! EJFAT LB  "LB", version, 1,  entropy,  u64 tick                        removed by a balancer, if any
//! EJFAT RE  version << 28 | data id,  byte offset,  record bytes,  u64 event number
//! ```

use crate::endian_words::put;
use crate::{ByteOrder, Damage, MAX_RECORD_BYTES, Words};

const VTP_BYTES: usize = 8;
const LB_BYTES: usize = 16;
const RE_BYTES: usize = 20;
const LB_MAGIC: u32 = u16::from_be_bytes(*b"LB") as u32;
const FIRST_PACKET_BIT: u32 = 1 << 14;
const LAST_PACKET_BIT: u32 = 1 << 15;

/// Which headers a sender puts on its datagrams.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    /// The VTP's own header.
    Vtp,
    /// EJFAT's reassembly header alone. Datagrams have this form after they have passed a load balancer.
    Ejfat,
    /// EJFAT's load balancer header, followed by its reassembly header. Datagrams have this form when they
    /// leave a VTP.
    EjfatWithBalancer,
}

/// Where a segment belongs in its record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SegmentPosition {
    /// A packet number, from the VTP's header. Hardware counts from 1 and simulators from 0. A packet that is
    /// flagged as first or last reveals which numbering is in use.
    Packet {
        /// The packet's number, as it was sent.
        number: u16,
        /// The number of packets in the record.
        count: u16,
        /// The number of the record's first packet. Known only if this packet is the first or the last.
        base: Option<u16>,
    },
    /// A byte offset, from EJFAT's header.
    Byte {
        /// The offset of the segment's first byte in the record.
        offset: u32,
        /// The length of the whole record, in bytes.
        length: u32,
    },
}

/// The part of a record that one valid datagram carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment<'a> {
    /// The VTP's source id, or EJFAT's data id.
    pub source_id: u16,
    /// The VTP's record id, or EJFAT's event number. It is used only to group the segments of one record.
    pub record_id: u64,
    /// Where `data` belongs in the record.
    pub position: SegmentPosition,
    /// This datagram's part of the record, or its first piece if the datagram is in several buffers.
    pub data: &'a [u8],
    /// The remaining pieces of that part.
    pub more_data: &'a [&'a [u8]],
}

impl<'a> Segment<'a> {
    /// Parses a datagram in any [`Framing`]. The framings cannot be confused: a VTP's header starts with its
    /// ROC id, which is below 128, and EJFAT's headers start with larger values.
    /// The datagram is given as consecutive `pieces`, the first of which must hold its headers.
    #[inline]
    pub fn parse(pieces: &'a [&'a [u8]]) -> Result<Self, Damage> {
        let (&datagram, more) = pieces.split_first().ok_or(Damage::Datagram)?;
        let [first, second] = Words::new(datagram, ByteOrder::Big).first().ok_or(Damage::Datagram)?;
        match first >> 16 {
            LB_MAGIC => Self::parse_ejfat(datagram.get(LB_BYTES..).ok_or(Damage::Datagram)?, more),
            0x1000 | 0x2000 => Self::parse_ejfat(datagram, more),
            _ => Self::parse_vtp([first, second], &datagram[VTP_BYTES..], more),
        }
    }

    #[inline]
    fn parse_vtp(
        [first, second]: [u32; 2],
        data: &'a [u8],
        more_data: &'a [&'a [u8]],
    ) -> Result<Self, Damage> {
        let count = (second >> 16) as u16;
        let number = second as u16;
        let from_last = (u32::from(number) + 1).checked_sub(count.into()).map(|base| base as u16);
        let base = match (first & FIRST_PACKET_BIT != 0, first & LAST_PACKET_BIT != 0) {
            (true, last) if number <= 1 && last == (count == 1) => Some(number),
            (false, true) if count > 1 && from_last.is_some() => from_last,
            (false, false) if (1..count).contains(&number) => None,
            _ => return Err(Damage::Datagram),
        };
        if count == 0 || data.is_empty() || base > Some(1) {
            return Err(Damage::Datagram);
        }
        let source_id = (first >> 16) as u16;
        let record_id = (first >> 4 & 0xff).into();
        let position = SegmentPosition::Packet { number, count, base };
        Ok(Self { source_id, record_id, position, data, more_data })
    }

    #[inline]
    fn parse_ejfat(bytes: &'a [u8], more_data: &'a [&'a [u8]]) -> Result<Self, Damage> {
        let [first, offset, length, high, low] =
            Words::new(bytes, ByteOrder::Big).first().ok_or(Damage::Datagram)?;
        let data = &bytes[RE_BYTES..];
        if !matches!(first >> 16, 0x1000 | 0x2000) || data.is_empty() {
            return Err(Damage::Datagram);
        }
        if length as usize > MAX_RECORD_BYTES {
            return Err(Damage::Oversize);
        }
        let record_id = u64::from(high) << 32 | u64::from(low);
        let position = SegmentPosition::Byte { offset, length };
        let segment = Self { source_id: first as u16, record_id, position, data, more_data };
        if offset as usize + segment.bytes() > length as usize { Err(Damage::Length) } else { Ok(segment) }
    }

    /// The pieces of the segment's data, in order.
    #[inline]
    pub fn pieces(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        std::iter::once(self.data).chain(self.more_data.iter().copied())
    }

    /// The length of the segment's data.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.pieces().map(<[u8]>::len).sum()
    }

    /// Whether this segment is a whole record.
    #[inline]
    pub fn is_whole(&self) -> bool {
        match self.position {
            SegmentPosition::Packet { count, .. } => count == 1,
            SegmentPosition::Byte { length, .. } => length as usize == self.bytes(),
        }
    }
}

impl Framing {
    /// The size of the headers that precede the data in each datagram.
    pub fn header_bytes(self) -> usize {
        match self {
            Self::Vtp => VTP_BYTES,
            Self::Ejfat => RE_BYTES,
            Self::EjfatWithBalancer => LB_BYTES + RE_BYTES,
        }
    }

    /// Splits a record, given as a head and a body, into datagrams without copying it. Each item is one
    /// datagram as three byte slices: its header (stored in `headers`), its part of `head`, and its part of
    /// `body`. Every datagram but the last is `datagram_bytes` long.
    pub fn split_record<'a>(
        self,
        headers: &'a mut Vec<u8>,
        source_id: u16,
        id: u64,
        [mut head, mut body]: [&'a [u8]; 2],
        datagram_bytes: usize,
    ) -> impl Iterator<Item = [&'a [u8]; 3]> {
        let payload_bytes = datagram_bytes - self.header_bytes();
        let length = head.len() + body.len();
        let count = length.div_ceil(payload_bytes) as u32;
        let source_id = u32::from(source_id);
        let high = (id >> 32) as u32;
        let low = id as u32;
        headers.clear();
        for number in 1..=count {
            if self == Self::EjfatWithBalancer {
                put(headers, [LB_MAGIC << 16 | 0x0201, 0, high, low]);
            }
            if self == Self::Vtp {
                let flags = if number == 1 { FIRST_PACKET_BIT } else { 0 }
                    | if number == count { LAST_PACKET_BIT } else { 0 };
                put(headers, [source_id << 16 | flags | (low & 0xff) << 4 | 1, count << 16 | number]);
            } else {
                put(
                    headers,
                    [0x1000_0000 | source_id, (number - 1) * payload_bytes as u32, length as u32, high, low],
                );
            }
        }
        let take =
            |part: &mut &'a [u8], limit: usize| part.split_off(..limit.min(part.len())).unwrap_or_default();
        headers.chunks(self.header_bytes()).map(move |header| {
            let first = take(&mut head, payload_bytes);
            [header, first, take(&mut body, payload_bytes - first.len())]
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::endian_words::hex;

    #[test]
    fn each_framing_reads_and_writes_its_documented_bytes() {
        let record = [7; 88];
        let by_byte = SegmentPosition::Byte { offset: 0, length: 88 };
        for (framing, header, id, position) in [
            (
                Framing::Vtp,
                "0002c031 00010001",
                3,
                SegmentPosition::Packet { number: 1, count: 1, base: Some(1) },
            ),
            (Framing::Ejfat, "10000002 0 58 0 34490", 214_160, by_byte),
            (Framing::EjfatWithBalancer, "4c420201 0 0 34490  10000002 0 58 0 34490", 214_160, by_byte),
        ] {
            let datagram = [&hex(header)[..], &record].concat();
            assert_eq!(
                Segment::parse(&[&datagram]),
                Ok(Segment { source_id: 2, record_id: id, position, data: &record, more_data: &[] })
            );
            let written: Vec<_> = framing
                .split_record(&mut Vec::new(), 2, id, [&record[..8], &record[8..]], 1472)
                .map(|parts| parts.concat())
                .collect();
            assert_eq!(written, [datagram]);
        }
    }

    #[test]
    fn impossible_positions_are_refused() {
        for (dump, damage) in [
            ("0002c031", Damage::Datagram),
            ("0002c031 00000000 1", Damage::Datagram),
            ("00020031 00030007 1", Damage::Datagram),
            ("00028031 00030009 1", Damage::Datagram),
            ("10000002 56 58 0 1 1", Damage::Length),
            ("10000002 ffffffff 58 0 1 1", Damage::Length),
            ("10000002 0 7fffffff 0 1 1", Damage::Oversize),
        ] {
            assert_eq!(Segment::parse(&[&hex(dump)]), Err(damage), "{dump}");
        }
    }
}
