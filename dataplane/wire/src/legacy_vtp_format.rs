//! The legacy TCP stream that VTPs sent in 2020-22. Words are little-endian, and 64-bit fields put the high
//! word first.
//!
//! ```text
//! 0xc0da2019, source id                                       once, as the connection opens
//! source id, 48 + n, n, n, 0xc0da2019, version, flags, u64 counter, u64 seconds, u64 ns
//!     0x80000000, 8 or 16 directory words                     n bytes of payload, perhaps none
//!     1 << 31 | 1 << 15 | ROC << 8 | slot, hit words ...      for each slot with hits
//! ```
//!
//! Each frame is converted to a [time slice](crate::slice) on arrival, so no other code depends on this
//! format.

use crate::hit_word::{Port, Slot};
use crate::time_slice::{SliceHeader, Status};
use crate::{ByteOrder, Damage, MAX_RECORD_BYTES, Words};

/// The size of the preamble, which is sent once as a connection opens.
pub(crate) const PREAMBLE_BYTES: usize = 8;

const MAGIC: u32 = 0xc0da_2019;
const HEADER_BYTES: usize = 52;
const FADC_TYPE: u32 = 1;
const MAX_SLOTS: usize = 16;

pub(crate) fn starts_preamble(bytes: &[u8]) -> bool {
    matches!(Words::new(bytes, ByteOrder::Little).first(), Some([MAGIC, _]))
}

pub(crate) fn starts_frame(bytes: &[u8]) -> bool {
    matches!(Words::new(bytes, ByteOrder::Little).first(), Some([_, _, _, _, MAGIC]))
}

/// A validated frame of the legacy stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LegacyFrame<'a> {
    timestamp_ns: u64,
    payload: Words<'a>,
}

impl<'a> LegacyFrame<'a> {
    /// Reads the frame at the start of `bytes`. Returns `None` if more bytes are needed.
    pub(crate) fn parse(bytes: &'a [u8]) -> Option<Result<Self, Damage>> {
        let [_, total, length, .., seconds_high, seconds, ns_high, ns] =
            Words::new(bytes, ByteOrder::Little).first::<13>()?;
        if length as usize > MAX_RECORD_BYTES {
            return Some(Err(Damage::Oversize));
        }
        if total != length + 48 || length % 4 != 0 {
            return Some(Err(Damage::Length));
        }
        let payload = Words::new(bytes.get(HEADER_BYTES..HEADER_BYTES + length as usize)?, ByteOrder::Little);
        let frame = Self { timestamp_ns: u64::from(seconds) * 1_000_000_000 + u64::from(ns), payload };
        let is_valid_slot =
            |(header, _): (u32, _)| header >> 15 & 0xffff == FADC_TYPE && Self::port(header).is_some();
        Some(if seconds_high != 0 || ns_high != 0 {
            Err(Damage::Timestamp)
        } else if payload.get(0).is_none_or(|first| first >> 31 == 1)
            && frame.slots().all(is_valid_slot)
            && frame.slots().count() <= MAX_SLOTS
        {
            Ok(frame)
        } else {
            Err(Damage::Header)
        })
    }

    pub(crate) fn length(&self) -> usize {
        HEADER_BYTES + self.payload.bytes().len()
    }

    fn port(slot_header: u32) -> Option<Port> {
        Port::of_slot(Slot(slot_header as u8 & 0x1f))
    }

    /// Returns each slot's header word and hit words. The directory at the start of the payload varies in
    /// length, so it is not used: a slot's header is recognised by having bit 31 set.
    fn slots(&self) -> impl Iterator<Item = (u32, Words<'a>)> + Clone + use<'a> {
        let groups = self.payload.raw().chunk_by(|_, next| next[3] & 0x80 == 0);
        let groups = groups.map(|group| {
            (u32::from_le_bytes(group[0]), Words::new(group[1..].as_flattened(), ByteOrder::Little))
        });
        groups.filter(|(header, _)| header >> 15 & 0xffff != 0)
    }

    /// Appends the frame to `out` as a time slice. Only slots with hits carry the ROC id, so an empty frame
    /// gets ROC 0.
    ///
    /// The frame number is computed from the header's timestamp and not from its frame counter. Hit times
    /// count from the timestamp, and some senders' timestamps are one frame ahead of their counters.
    pub fn write_slice(&self, out: &mut Vec<u8>, frame_ns: u32) {
        let first = self.slots().next().map_or(0, |(header, _)| header);
        let header = SliceHeader {
            roc: (first >> 8 & 0x7f) as u16,
            // Slots 3-10 are on the first link and 13-20 on the second.
            status: Status::of_link(u8::from(first & 0x1f > 10), 2),
            frame: (self.timestamp_ns / u64::from(frame_ns)) as u32,
            timestamp_ns: self.timestamp_ns,
        };
        header.write(out, self.slots().filter_map(|(header, hits)| Some((Self::port(header)?, hits))));
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::endian_words::hex;
    use crate::time_slice;

    pub fn example() -> Vec<u8> {
        let words = "0 60 30 30 c0da2019 101 0  0 34490  0 e  0 218f400
                     80000000 30009 c c c c c c c  80008203 4d1e0b51 4d2d2cb4";
        hex(words).chunks(4).flat_map(|word| word.iter().rev().copied()).collect()
    }

    #[test]
    fn a_legacy_frame_becomes_the_slice_that_a_new_vtp_would_send() {
        let bytes = example();
        let mut written = Vec::new();
        LegacyFrame::parse(&bytes).unwrap().unwrap().write_slice(&mut written, 65_536);
        assert_eq!(written, hex(&time_slice::tests::REAL.replace("011 ", "021 ")));
        assert_eq!(LegacyFrame::parse(&bytes[..99]), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn all_hits_are_converted_with_either_directory_length(
            directory in prop_oneof![Just(8), Just(16)],
            slots in prop::collection::btree_map(
                13..=20u32,
                prop::collection::vec(0..1u32 << 31, 0..9),
                0..8,
            ),
        ) {
            let mut payload = [vec![1 << 31], vec![0x0003_0009; directory]].concat();
            slots.iter().for_each(|(slot, hits)| payload.extend([0x8000_8500 | slot].iter().chain(hits)));
            let length = 4 * payload.len() as u32;
            let header = [0, length + 48, length, length, MAGIC, 0, 0, 0, 1, 0, 0, 0, 65_536];
            let bytes = header.iter().chain(&payload).flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>();
            let mut written = Vec::new();
            LegacyFrame::parse(&bytes).unwrap().unwrap().write_slice(&mut written, 65_536);
            let slice = time_slice::TimeSlice::parse(Words::new(&written, ByteOrder::Big)).unwrap();
            let mut found: Vec<(u32, Vec<u32>)> = Vec::new();
            for payload in slice.payloads() {
                let slot = Port::new(payload.tag).unwrap().slot();
                found.push((slot.0.into(), payload.hits.iter().collect()));
            }
            prop_assert_eq!(found, slots.into_iter().collect::<Vec<_>>());
            prop_assert_eq!(slice.wide_frame(65_536), Some(1));
        }
    }

    #[test]
    fn a_slot_that_no_crate_has_is_damage() {
        let mut bytes = example();
        bytes[88] = 11;
        assert_eq!(LegacyFrame::parse(&bytes), Some(Err(Damage::Header)));
    }
}
