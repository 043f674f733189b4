//! The kernels that write to places which the data chooses, for the compiler to vectorise as far as they can be.
//!
//! The writing itself stays scalar, since the hits of a shower share ticks, and a vector scatter would lose all but one.
//! What costs most in the plain forms is that a load may wait until the place of every store before it is known, as it
//! must on hosts that guard against speculation. With each place loaded just before its store, that makes one long chain.
//! Here the places are worked out a block at a time, and then loaded sixteen at once.

use readout_wire::Words;
use readout_wire::hit::{HitWord, MAX_TICKS};

use super::Cells;
use super::plain::{Occupancy, cell_of};

const BLOCK: usize = 256;
const GROUP: usize = 16;

/// Some hits' places, and what each adds there.
struct Block {
    length: usize,
    places: [[u8; 2]; BLOCK],
    sums: [u32; BLOCK],
}

impl Block {
    /// Visits the blocks of `words`, in which each hit's place is its tick.
    #[inline(always)]
    fn each(words: Words<'_>, mut visit: impl FnMut(&mut Self)) {
        let mut block = Self { length: 0, places: [[0; 2]; _], sums: [0; _] };
        for raw in words.raw().chunks(BLOCK) {
            let cells = Words::new(raw.as_flattened(), words.order()).iter().map(HitWord).map(cell_of);
            for ((place, sum), (tick, own)) in block.places.iter_mut().zip(&mut block.sums).zip(cells) {
                (*place, *sum) = ((tick as u16).to_le_bytes(), own);
            }
            block.length = raw.len();
            visit(&mut block);
        }
    }

    /// Gives `write` each hit's index and place.
    #[inline(always)]
    fn scatter(&self, mut write: impl FnMut(usize, usize)) {
        let (groups, rest) = self.places[..self.length].as_chunks::<GROUP>();
        for (first, group) in (0..BLOCK).step_by(GROUP).zip(groups) {
            let fours: [u64; GROUP / 4] =
                std::array::from_fn(|four| u64::from_le_bytes(group.as_flattened().as_chunks().0[four]));
            (0..GROUP).for_each(|index| {
                write(first + index, usize::from((fours[index / 4] >> (index % 4 * 16)) as u16))
            });
        }
        for (index, &place) in (groups.len() * GROUP..).zip(rest) {
            write(index, u16::from_le_bytes(place).into());
        }
    }
}

#[inline(always)]
pub fn tally(words: Words<'_>, cells: &mut Cells) {
    Block::each(
        words,
        #[inline(always)]
        |block| {
            block.scatter(|index, tick| {
                let cell = &mut cells.0[tick % MAX_TICKS as usize];
                *cell = cell.wrapping_add(block.sums[index % BLOCK]);
            });
        },
    );
}

#[inline(always)]
pub fn rank(words: Words<'_>, first_tick: i32, ticks: &mut [i32], sums: &mut [u32]) -> usize {
    let mut occupancy = Occupancy::EMPTY;
    Block::each(
        words,
        #[inline(always)]
        |block| block.scatter(|_, tick| occupancy.occupy(tick)),
    );
    let count = occupancy.count();
    let (ticks, sums) = (&mut ticks[..count], &mut sums[..count]);
    sums.fill(0);
    Block::each(
        words,
        #[inline(always)]
        |block| {
            let own = block.places.map(u16::from_le_bytes);
            for (place, &tick) in block.places[..block.length].iter_mut().zip(&own) {
                *place = (occupancy.place(tick.into()) as u16).to_le_bytes();
            }
            block.scatter(|index, place| {
                ticks[place] = first_tick + i32::from(own[index % BLOCK]);
                sums[place] = sums[place].wrapping_add(block.sums[index % BLOCK]);
            });
        },
    );
    count
}
