//! The kernels that write to places which the data chooses.
//!
//! The writing stays scalar, since the hits of a shower share ticks, and a vector scatter would lose all but one.
//! What costs most in the plain forms is that a load may wait until the place of every store before it is known, as it
//! must on hosts that guard against speculation. With each place loaded just before its store, that makes one long chain.
//! Here the places of a group of hits are all found before any is written to.

use readout_wire::Words;
use readout_wire::hit::{HitWord, MAX_TICKS};

use super::Cells;
use super::plain::{Occupancy, cell_of};

const TICKS: usize = MAX_TICKS as usize;

/// Vectors decode a block of hits, and the ticks of sixteen are then loaded as four words.
#[inline(always)]
pub fn tally(words: Words<'_>, cells: &mut Cells) {
    const BLOCK: usize = 256;
    const GROUP: usize = 16;
    let mut ticks = [[0; 2]; BLOCK];
    let mut sums = [0; BLOCK];
    for block in words.raw().chunks(BLOCK) {
        let decoded = Words::new(block.as_flattened(), words.order()).iter().map(HitWord).map(cell_of);
        for ((tick, sum), own) in ticks.iter_mut().zip(&mut sums).zip(decoded) {
            (*tick, *sum) = ((own.0 as u16).to_le_bytes(), own.1);
        }
        let mut add = |index: usize, tick: u16| {
            let cell = &mut cells.0[usize::from(tick) % TICKS];
            *cell = cell.wrapping_add(sums[index % BLOCK]);
        };
        let (groups, rest) = ticks[..block.len()].as_chunks::<GROUP>();
        for (first, group) in (0..BLOCK).step_by(GROUP).zip(groups) {
            let fours: [u64; GROUP / 4] =
                std::array::from_fn(|four| u64::from_le_bytes(group.as_flattened().as_chunks().0[four]));
            (0..GROUP).for_each(|index| add(first + index, (fours[index / 4] >> (index % 4 * 16)) as u16));
        }
        for (index, &tick) in (groups.len() * GROUP..).zip(rest) {
            add(index, u16::from_le_bytes(tick));
        }
    }
}

/// Kept out of line and away from vectors, with which the compiler would gather the places, and be slower.
#[inline(never)]
#[target_feature(enable = "bmi1,bmi2,popcnt")]
pub fn rank(words: &[[u8; 4]], first_tick: i32, ticks: &mut [i32], sums: &mut [u32]) -> usize {
    let mut occupancy = Occupancy::EMPTY;
    in_groups(words, |tick| tick, |tick, _| occupancy.occupy(tick));
    let count = occupancy.count();
    let ticks = &mut ticks[..TICKS];
    let sums = &mut sums[..TICKS];
    sums[..count].fill(0);
    let write = |place: usize, (tick, sum)| {
        (ticks[place], sums[place]) = (first_tick + tick as i32, sums[place].wrapping_add(sum));
    };
    in_groups(words, |tick| occupancy.place(tick) % TICKS, write);
    count
}

/// Gives `write` each hit's place and cell. Eight places fit in registers.
#[inline(always)]
fn in_groups(words: &[[u8; 4]], place: impl Fn(usize) -> usize, mut write: impl FnMut(usize, (usize, u32))) {
    let cell = |word| cell_of(HitWord(u32::from_be_bytes(word)));
    let (groups, rest) = words.as_chunks::<8>();
    for group in groups {
        let places: [usize; 8] = std::array::from_fn(
            #[inline(always)]
            |index| place(cell(group[index]).0),
        );
        for index in 0..8 {
            write(places[index], cell(group[index]));
        }
    }
    rest.iter().for_each(|&word| write(place(cell(word).0), cell(word)));
}
