//! The x86 version of the loop that adds each hit to its tick's sum, and so stores to addresses that depend
//! on the data.
//!
//! The stores stay scalar, because the hits of a shower share ticks, and a vector scatter would lose all but
//! one of the hits at a tick. The main cost in the portable version is that a load may wait until the
//! addresses of all earlier stores are known, as it must on hosts that disable speculative store bypass. If
//! each address is loaded just before its store, that makes one long dependency chain. Here all the addresses
//! for a group of hits are computed before the group's first store.

use readout_wire::Words;
use readout_wire::hit_word::{HitWord, MAX_TICKS};

use super::Cells;
use super::portable::cell_of;

const TICKS: usize = MAX_TICKS as usize;

/// Adds each hit to its tick's packed count and charge in `cells`. A block of hits is decoded with vectors,
/// and then the ticks of 16 hits at a time are loaded as four `u64`.
#[inline(always)]
pub fn add_to_cells(words: Words<'_>, cells: &mut Cells) {
    const BLOCK: usize = 256;
    const GROUP: usize = 16;
    let mut ticks = [[0; 2]; BLOCK];
    let mut sums = [0; BLOCK];
    for block in words.raw().chunks(BLOCK) {
        let decoded = Words::new(block.as_flattened(), words.order()).iter().map(HitWord).map(cell_of);
        for ((tick, sum), cell) in ticks.iter_mut().zip(&mut sums).zip(decoded) {
            *tick = (cell.0 as u16).to_le_bytes();
            *sum = cell.1;
        }
        let mut add = |index: usize, tick: u16| {
            let cell = &mut cells.0[usize::from(tick) % TICKS];
            *cell = cell.wrapping_add(sums[index % BLOCK]);
        };
        let (groups, rest) = ticks[..block.len()].as_chunks::<GROUP>();
        for (first, group) in (0..BLOCK).step_by(GROUP).zip(groups) {
            let fours: [u64; GROUP / 4] =
                std::array::from_fn(|four| u64::from_le_bytes(group.as_flattened().as_chunks().0[four]));
            // With `for_each`, the compiler may leave this loop out of line, which doubles its cost.
            for index in 0..GROUP {
                add(first + index, (fours[index / 4] >> (index % 4 * 16)) as u16);
            }
        }
        for (index, &tick) in (groups.len() * GROUP..).zip(rest) {
            add(index, u16::from_le_bytes(tick));
        }
    }
}
