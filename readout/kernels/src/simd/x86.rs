//! The AVX2 and AVX-512 forms. Each instruction set supplies a few primitives, and the kernels are
//! written once over them.

/// Defines the kernels in a module that has the primitives `WIDTH`, `load`, `store`, `splat`, `iota`,
/// `add`, `sub`, `swap_bytes`, `split`, `pick_unless_greater`, `not_less`, `nonzero` and `compress`.
macro_rules! kernels {
    ($features:literal) => {
        use readout_wire::hit::{MAX_CHARGE, MAX_TICKS};
        use readout_wire::{ByteOrder, Words};

        use crate::simd::{CELL_COUNT_SHIFT, Cells, Crowding, plain};

        /// The plain loop, which the compiler vectorises with these features.
        #[target_feature(enable = $features)]
        pub fn count_bad(words: Words<'_>, frame_ticks: u32) -> usize {
            plain::count_bad(words, frame_ticks)
        }

        /// Decodes a block of words at a time. The adding stays scalar, since the hits of a shower share
        /// ticks and a vector scatter would lose all but one of them.
        #[target_feature(enable = $features)]
        pub fn tally(words: Words<'_>, cells: &mut Cells) {
            const BLOCK: usize = 256;
            let (mut ticks, mut sums) = ([0_u32; BLOCK], [0_u32; BLOCK]);
            let whole = words.len() - words.len() % WIDTH;
            for block in words.raw()[..whole].chunks(BLOCK) {
                for at in (0..block.len()).step_by(WIDTH) {
                    let raw = load(&block[at..]);
                    let (tick, sum) =
                        split(if words.order() == ByteOrder::Big { swap_bytes(raw) } else { raw });
                    store(&mut ticks[at..], tick);
                    store(&mut sums[at..], sum);
                }
                for (&tick, &sum) in ticks.iter().zip(&sums).take(block.len()) {
                    let cell = &mut cells[(tick % MAX_TICKS) as usize];
                    *cell = cell.wrapping_add(sum);
                }
            }
            plain::tally(Words::new(words.raw()[whole..].as_flattened(), words.order()), cells);
        }

        /// Packs the occupied lanes of each vector to the left and stores the whole vector. The next
        /// store overwrites the lanes that were not occupied.
        #[target_feature(enable = $features)]
        pub fn sweep(cells: &mut [u32], first_tick: i32, ticks: &mut [i32], sums: &mut [u32]) -> usize {
            let (mut count, mut tick) = (0, add(splat(first_tick), iota()));
            for cells in cells.chunks_exact_mut(WIDTH) {
                let sum = load(cells);
                store(cells, splat(0));
                let occupied = nonzero(sum);
                store(&mut ticks[count..], compress(occupied, tick));
                store(&mut sums[count..], compress(occupied, sum));
                count += occupied.count_ones() as usize;
                tick = add(tick, splat(WIDTH as i32));
            }
            count
        }

        /// The plain form walks two pointers, and mispredicts at every entry. Here each lane looks at its
        /// 1st, 2nd, ... neighbour in turn and keeps the running count at the last one that is near.
        #[target_feature(enable = $features)]
        pub fn mark_crowded(ask: Crowding, ticks: &[i32], before: &[u32], first: usize, marks: &mut [u64]) {
            for (word, marks) in marks.iter_mut().enumerate() {
                *marks = 0;
                for lane in (0..64).step_by(WIDTH) {
                    let at = first + 64 * word + lane;
                    let tick = load(&ticks[at..]);
                    let (earliest, latest) = (sub(tick, splat(ask.behind)), add(tick, splat(ask.ahead)));
                    let (mut low, mut high) = (load(&before[at..]), load(&before[at + 1..]));
                    for near in (1..ask.depth(ask.behind)).map(|step| at - step) {
                        low = pick_unless_greater(earliest, load(&ticks[near..]), load(&before[near..]), low);
                    }
                    for near in (1..ask.depth(ask.ahead)).map(|step| at + step) {
                        high = pick_unless_greater(
                            load(&ticks[near..]),
                            latest,
                            load(&before[near + 1..]),
                            high,
                        );
                    }
                    *marks |= u64::from(not_less(sub(high, low), splat(ask.min_hits as i32))) << lane;
                }
            }
        }
    };
}

/// Four bytes that may hold any bits, so that a vector lane can be read from them or written to them.
trait Lane: Copy {}
impl Lane for u32 {}
impl Lane for i32 {}
impl Lane for [u8; 4] {}

/// The byte shuffle that reverses each word of a 128-bit lane.
const REVERSE: [i32; 4] = [0x0001_0203, 0x0405_0607, 0x0809_0a0b, 0x0c0d_0e0f];

/// Defines each `fn` with the module's features.
macro_rules! primitives {
    ($features:literal; $($function:item)*) => {
        $(#[inline] #[target_feature(enable = $features)] $function)*
        kernels!($features);
    };
}

pub mod avx512 {
    use std::arch::x86_64::{__m512i as Vector, *};

    use super::{Lane, REVERSE};

    const WIDTH: usize = 16;

    primitives! { "avx512f,avx512bw,popcnt";
        fn load<T: Lane>(from: &[T]) -> Vector {
            // SAFETY: the slicing checks that there is a vector's worth to read.
            unsafe { _mm512_loadu_si512(from[..WIDTH].as_ptr().cast()) }
        }
        fn store<T: Lane>(to: &mut [T], value: Vector) {
            // SAFETY: the slicing checks that there is room, and a `Lane` may hold any bits.
            unsafe { _mm512_storeu_si512(to[..WIDTH].as_mut_ptr().cast(), value) }
        }
        fn splat(value: i32) -> Vector { _mm512_set1_epi32(value) }
        fn iota() -> Vector { _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15) }
        fn add(a: Vector, b: Vector) -> Vector { _mm512_add_epi32(a, b) }
        fn sub(a: Vector, b: Vector) -> Vector { _mm512_sub_epi32(a, b) }
        fn swap_bytes(words: Vector) -> Vector {
            _mm512_shuffle_epi8(words, _mm512_setr4_epi32(REVERSE[0], REVERSE[1], REVERSE[2], REVERSE[3]))
        }
        fn split(hits: Vector) -> (Vector, Vector) {
            let charge = _mm512_and_si512(hits, splat(MAX_CHARGE as i32));
            (_mm512_srli_epi32::<17>(hits), add(charge, splat(1 << CELL_COUNT_SHIFT)))
        }
        fn pick_unless_greater(a: Vector, b: Vector, new: Vector, old: Vector) -> Vector {
            _mm512_mask_blend_epi32(_mm512_cmpgt_epi32_mask(a, b), new, old)
        }
        fn not_less(a: Vector, b: Vector) -> u16 { _mm512_cmpge_epu32_mask(a, b) }
        fn nonzero(a: Vector) -> u16 { _mm512_test_epi32_mask(a, a) }
        fn compress(keep: u16, a: Vector) -> Vector { _mm512_maskz_compress_epi32(keep, a) }
    }
}

pub mod avx2 {
    use std::arch::x86_64::{__m256i as Vector, *};

    use super::{Lane, REVERSE};

    const WIDTH: usize = 8;

    /// For each mask, the indexes of its set bits. AVX2 has no compress, but it has a permute.
    static PACK_LEFT: [[u32; WIDTH]; 256] = {
        let (mut table, mut mask) = ([[0; WIDTH]; 256], 0);
        while mask < 256 {
            let (mut rest, mut lane) = (mask as u32, 0);
            while rest != 0 {
                table[mask][lane] = rest.trailing_zeros();
                (rest, lane) = (rest & (rest - 1), lane + 1);
            }
            mask += 1;
        }
        table
    };

    primitives! { "avx2,popcnt";
        fn load<T: Lane>(from: &[T]) -> Vector {
            // SAFETY: the slicing checks that there is a vector's worth to read.
            unsafe { _mm256_loadu_si256(from[..WIDTH].as_ptr().cast()) }
        }
        fn store<T: Lane>(to: &mut [T], value: Vector) {
            // SAFETY: the slicing checks that there is room, and a `Lane` may hold any bits.
            unsafe { _mm256_storeu_si256(to[..WIDTH].as_mut_ptr().cast(), value) }
        }
        fn splat(value: i32) -> Vector { _mm256_set1_epi32(value) }
        fn iota() -> Vector { _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7) }
        fn add(a: Vector, b: Vector) -> Vector { _mm256_add_epi32(a, b) }
        fn sub(a: Vector, b: Vector) -> Vector { _mm256_sub_epi32(a, b) }
        fn swap_bytes(words: Vector) -> Vector {
            let reverse = _mm_setr_epi32(REVERSE[0], REVERSE[1], REVERSE[2], REVERSE[3]);
            _mm256_shuffle_epi8(words, _mm256_broadcastsi128_si256(reverse))
        }
        fn split(hits: Vector) -> (Vector, Vector) {
            let charge = _mm256_and_si256(hits, splat(MAX_CHARGE as i32));
            (_mm256_srli_epi32::<17>(hits), add(charge, splat(1 << CELL_COUNT_SHIFT)))
        }
        fn pick_unless_greater(a: Vector, b: Vector, new: Vector, old: Vector) -> Vector {
            _mm256_blendv_epi8(new, old, _mm256_cmpgt_epi32(a, b))
        }
        fn equal(a: Vector, b: Vector) -> u8 {
            _mm256_movemask_ps(_mm256_castsi256_ps(_mm256_cmpeq_epi32(a, b))) as u8
        }
        fn not_less(a: Vector, b: Vector) -> u8 { equal(_mm256_max_epu32(a, b), a) }
        fn nonzero(a: Vector) -> u8 { !equal(a, splat(0)) }
        fn compress(keep: u8, a: Vector) -> Vector {
            _mm256_permutevar8x32_epi32(a, load(&PACK_LEFT[usize::from(keep)]))
        }
    }
}
