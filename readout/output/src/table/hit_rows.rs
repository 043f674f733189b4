//! Turns a batch of hits into rows a bank at a time, since the hits of a bank share most of their fields.

use std::sync::LazyLock;

use readout_data::{Bank, HitFrame, Hits};
use readout_kernels::Isa;
use readout_wire::hit_word::{HitWord, TICK_NS};

/// The fields that the hits of a bank share: the frame, the ROC, the port and the slot.
#[inline(always)]
fn shared_fields(frame: &HitFrame, bank: &Bank) -> [i64; 4] {
    [frame.number as i64, bank.roc.into(), bank.port.number().into(), bank.port.slot().0.into()]
}

/// Appends the hits to the columns of a hit table.
pub fn append_to_columns(hits: &Hits, columns: &mut [Vec<i64>]) {
    let [shared @ .., channels, charges, times_ns] = columns else { return };
    Isa::best().vectorise_closure(
        #[inline(always)]
        || {
            for (bank, words) in hits.words(&hits.fadc) {
                let frame = &hits.frames[bank.frame as usize];
                for (column, value) in shared.iter_mut().zip(shared_fields(frame, bank)) {
                    column.resize(column.len() + words.len(), value);
                }
                let words = || words.raw().iter().map(|&word| HitWord(u32::from_be_bytes(word)));
                let start_ns = frame.time_ns.start;
                channels.extend(words().map(|word| i64::from(word.channel())));
                charges.extend(words().map(|word| i64::from(word.charge())));
                times_ns.extend(words().map(|word| start_ns + i64::from(word.tick() * TICK_NS)));
            }
        },
    );
}

/// The four digits of each number below 10,000, as a little-endian word.
static DIGITS: LazyLock<[u32; 10_000]> = LazyLock::new(|| {
    std::array::from_fn(|number| {
        u32::from_le_bytes([1000, 100, 10, 1].map(|unit| b'0' + (number / unit % 10) as u8))
    })
});

/// A time's last eight digits are looked up. The rest change only ten times a second.
const LOW_PART: u64 = 100_000_000;
/// Room for any row, and for the whole of a [`Piece`] at its end.
const ROW_BYTES: usize = 128;

/// A short text. It is copied whole, which takes no loop, and the next text overwrites its unused end.
#[derive(Clone, Copy, Default)]
struct Piece {
    bytes: [u8; 32],
    length: usize,
}

impl Piece {
    fn push(&mut self, text: &str) {
        self.bytes[self.length..][..text.len()].copy_from_slice(text.as_bytes());
        self.length += text.len();
    }

    fn of(text: &str) -> Self {
        let mut piece = Self::default();
        piece.push(text);
        piece
    }

    /// Copies the text into `row` at `at`, and returns where it ends.
    #[inline(always)]
    fn put(&self, row: &mut [u8; ROW_BYTES], at: usize) -> usize {
        row[at..][..self.bytes.len()].copy_from_slice(&self.bytes);
        at + self.length
    }
}

/// Appends the hits as lines of CSV, each of which ends with `row_end`.
pub fn append_to_csv(hits: &Hits, row_end: &str, text: &mut Vec<u8>) {
    const CHUNK_ROWS: usize = 64;
    let digits = &*DIGITS;
    let row_end = Piece::of(row_end);
    let mut high = (0, Piece::default());
    let mut rows = [0; CHUNK_ROWS * ROW_BYTES];
    for (bank, words) in hits.words(&hits.fadc) {
        let frame = &hits.frames[bank.frame as usize];
        let mut shared = Piece::default();
        for field in shared_fields(frame, bank) {
            shared.push(itoa::Buffer::new().format(field));
            shared.push(",");
        }
        for chunk in words.raw().chunks(CHUNK_ROWS) {
            let mut length = 0;
            for word in chunk.iter().map(|&word| HitWord(u32::from_be_bytes(word))) {
                let row = rows[length..].first_chunk_mut().expect("each row has its room");
                let mut at = shared.put(row, 0);
                for number in [word.channel().into(), usize::from(word.charge())] {
                    let zeros =
                        usize::from(number < 10) + usize::from(number < 100) + usize::from(number < 1000);
                    let field = (u64::from(b',') << 32 | u64::from(digits[number])) >> (8 * zeros);
                    row[at..][..8].copy_from_slice(&field.to_le_bytes());
                    at += 5 - zeros;
                }
                let time_ns = frame.time_ns.start as u64 + u64::from(word.tick() * TICK_NS);
                if time_ns < LOW_PART {
                    at = Piece::of(itoa::Buffer::new().format(time_ns)).put(row, at);
                } else {
                    if time_ns / LOW_PART != high.0 {
                        high =
                            (time_ns / LOW_PART, Piece::of(itoa::Buffer::new().format(time_ns / LOW_PART)));
                    }
                    at = high.1.put(row, at);
                    let low = (time_ns % LOW_PART) as usize;
                    let low = u64::from(digits[low % 10_000]) << 32 | u64::from(digits[low / 10_000]);
                    row[at..][..8].copy_from_slice(&low.to_le_bytes());
                    at += 8;
                }
                length += row_end.put(row, at);
            }
            text.extend_from_slice(&rows[..length]);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use readout_data::Hit;

    use super::super::columns_by_kind::hit_fields;
    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        /// The frames include the first, one in which a time gains a ninth digit, and the last.
        #[test]
        fn rows_have_each_hit_s_fields(
            number in prop_oneof![0_u64..3, 1524_u64..1528, 0_u64..1 << 46, Just((1 << 46) - 1)],
            roc: u16,
            words in prop::collection::vec((0_i64..16_384, 15_u8..17, 0_u8..16, 0_u16..8192, 0..13), 0..200),
        ) {
            let start_ns = number as i64 * 65_536;
            let mut hits = Hits::default();
            let time_ns = start_ns..start_ns + 65_536;
            hits.frames.push(HitFrame {
                number, time_ns, is_intact: true, link_set: 0, masked: 0, fadc: 0..0, dcrb: 0..0,
            });
            for (tick, port, channel, charge, shift) in words {
                let hit = Hit::new(start_ns + 4 * tick, number, roc, port, channel, charge >> shift);
                hits.push(hit.unwrap());
            }
            hits.finish().unwrap();
            let row_end = format!(",{}\n", u64::MAX);
            let line = |hit| hit_fields(hit).map(|field| field.to_string()).join(",") + &row_end;
            let mut text = Vec::new();
            append_to_csv(&hits, &row_end, &mut text);
            prop_assert_eq!(String::from_utf8(text).unwrap(), hits.iter().map(line).collect::<String>());
            let mut columns = vec![Vec::new(); 7];
            append_to_columns(&hits, &mut columns);
            for (index, column) in columns.into_iter().enumerate() {
                prop_assert_eq!(column, Vec::from_iter(hits.iter().map(|hit| hit_fields(hit)[index])));
            }
        }
    }
}
