//! The aggregated frame: one EVIO event that holds the time slices of one frame from every link.
//!
//! ```text
//! length, 0xff601000 | error << 7 | n
//!     6 + n, 0xff312000 | error << 7 | n
//!         0x32010003, frame, time low, time high
//!         0x42010000 | n, n words of ROC << 16 | status
//!     n time slices
//! ```
//!
//! Programs that write this format disagree on `n`, on the ROC list and even on the frame number. A reader
//! therefore takes only the lengths and the error bit from this header, and everything else from the slices.

use crate::Damage;
use crate::endian_words::put;
use crate::time_slice::TimeSlice;

const ERROR_BIT: u32 = 0x80;

/// The fields of an aggregated frame's header that can be trusted, whichever program wrote it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FrameHeader {
    /// The number of words before the first slice.
    pub words: usize,
    /// Whether the program that aggregated the frame marked it as faulty.
    pub error: bool,
}

impl FrameHeader {
    /// Counts how many of an aggregated frame's two identifying tags are in `head`, a bank's first five
    /// words.
    pub(crate) fn matching_tags(head: [u32; 5]) -> u8 {
        u8::from(matches!(head[1] >> 16, 0xff60..=0xff66))
            + u8::from(matches!(head[3] >> 16, 0xff31 | 0xff32))
    }

    /// Validates and reads the first five words of an aggregated frame.
    pub fn parse(head: [u32; 5]) -> Result<Self, Damage> {
        let [length, header, info_length, ..] = head;
        if Self::matching_tags(head) < 2 {
            return Err(Damage::Header);
        }
        if info_length < 4 || u64::from(info_length) + 2 > u64::from(length) {
            return Err(Damage::Length);
        }
        Ok(Self { words: 3 + info_length as usize, error: header & ERROR_BIT != 0 })
    }
}

/// Appends to `out` an aggregated frame of at most 127 slices.
pub fn write<'a>(
    out: &mut Vec<u8>,
    frame: u32,
    timestamp_ns: u64,
    error: bool,
    slices: impl Iterator<Item = TimeSlice<'a>> + Clone,
) {
    write_header(out, frame, timestamp_ns, error, slices.clone());
    for slice in slices {
        slice.write(out, slice.words().order());
    }
}

/// Appends to `out` the part of an aggregated frame that precedes its `slices`.
pub fn write_header<'a>(
    out: &mut Vec<u8>,
    frame: u32,
    timestamp_ns: u64,
    error: bool,
    slices: impl Iterator<Item = TimeSlice<'a>> + Clone,
) {
    let count = slices.clone().count() as u32;
    let slice_words = slices.clone().map(|slice| slice.words().len() as u32).sum::<u32>();
    let num = if error { ERROR_BIT | count } else { count };
    put(out, [8 + count + slice_words, 0xff60_1000 | num, 6 + count, 0xff31_2000 | num]);
    put(out, [0x3201_0003, frame, timestamp_ns as u32, (timestamp_ns >> 32) as u32, 0x4201_0000 | count]);
    put(out, slices.map(|slice| u32::from(slice.link().roc) << 16 | u32::from(slice.status().0)));
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;
    use crate::endian_words::hex;
    use crate::{ByteOrder, Words, time_slice};

    /// The header that CODA's aggregator wrote in front of the real slice in `time_slice::tests::REAL`.
    pub const REAL: &str =
        "00000017 ff601001 00000007 ff312001 32010003 00034490 44900000 00000003 42010001 00020011";

    #[test]
    fn reads_and_writes_a_real_frame() {
        let header = hex(REAL);
        let slice = hex(time_slice::tests::REAL);
        let head = Words::new(&header, ByteOrder::Big).first().unwrap();
        assert_eq!(FrameHeader::parse(head), Ok(FrameHeader { words: 10, error: false }));

        let mut written = Vec::new();
        let slices = TimeSlice::parse(Words::new(&slice, ByteOrder::Big)).into_iter();
        write(&mut written, 214_160, 14_035_189_760, false, slices.collect::<Vec<_>>().into_iter());
        assert_eq!(written, [header, slice].concat());
    }
}
