//! The x86 versions of the loops that add each hit to its tick's sum, and so store to addresses that depend
//! on the data.
//!
//! The stores stay scalar, because the hits of a shower share ticks, and a vector scatter would lose all but
//! one of the hits at a tick. The main cost in the portable versions is that a load may wait until the
//! addresses of all earlier stores are known, as it must on hosts that disable speculative store bypass. If
//! each address is loaded just before its store, that makes one long dependency chain. Here all the addresses
//! for a group of hits are computed before the group's first store.

use readout_wire::Words;
use readout_wire::hit_word::{HitWord, MAX_TICKS};

use super::Cells;
use super::portable::{Occupancy, cell_of};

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

/// The x86 form of `Isa::rank`. It is not inlined and has no vector features, because the compiler would use
/// vector gathers for the positions, which is slower.
#[inline(never)]
#[target_feature(enable = "bmi1,bmi2,popcnt")]
pub fn rank(words: &[[u8; 4]], first_tick: i32, ticks: &mut [i32], sums: &mut [u32]) -> usize {
    let mut occupancy = Occupancy::EMPTY;
    in_groups(words, |tick| tick, |tick, _| occupancy.occupy(tick));
    let count = occupancy.count();
    let ticks = &mut ticks[..TICKS];
    let sums = &mut sums[..TICKS];
    sums[..count].fill(0);
    let write = |position: usize, (tick, sum)| {
        ticks[position] = first_tick + tick as i32;
        sums[position] = sums[position].wrapping_add(sum);
    };
    in_groups(words, |tick| occupancy.position(tick) % TICKS, write);
    count
}

/// Calls `write` with each hit's position in the output, its tick, and its packed count and charge. Positions
/// are computed eight at a time, which is as many as fit in registers.
#[inline(always)]
fn in_groups(
    words: &[[u8; 4]],
    position: impl Fn(usize) -> usize,
    mut write: impl FnMut(usize, (usize, u32)),
) {
    let cell = |word| cell_of(HitWord(u32::from_be_bytes(word)));
    let (groups, rest) = words.as_chunks::<8>();
    for group in groups {
        let positions: [usize; 8] = std::array::from_fn(
            #[inline(always)]
            |index| position(cell(group[index]).0),
        );
        for index in 0..8 {
            write(positions[index], cell(group[index]));
        }
    }
    rest.iter().for_each(|&word| write(position(cell(word).0), cell(word)));
}
