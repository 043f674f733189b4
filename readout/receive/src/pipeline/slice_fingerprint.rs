//! A cheap hash of a slice, to distinguish a repeat from a different slice of the same frame.

use readout_wire::Words;

/// Hashes a slice's frame number, its length and four of its words, so the cost does not depend on its size.
/// The result is never 0.
#[inline]
pub fn fingerprint(number: u64, words: Words<'_>) -> u64 {
    let samples = (1..=4).map(|quarter| words.get(quarter * (words.len() - 1) / 4).unwrap_or(0));
    let mix =
        |hash: u64, word: u32| (hash ^ u64::from(word)).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29);
    samples.chain([words.len() as u32]).fold(number << 32, mix).wrapping_add(number) | 1
}
