//! The AVX2 and AVX-512 forms of the inner loops. Each instruction set supplies a few primitives, and the
//! loops are written once in terms of them.

/// Defines the vectorised inner loops. It must be expanded in a module that defines the vector primitives,
/// such as `load` and `splat`.
macro_rules! kernels {
    ($features:literal) => {
        use std::ops::Range;

        use readout_wire::hit_word::{CHANNEL_SHIFT, MAX_CHARGE, TICK_SHIFT};
        use readout_wire::{ByteOrder, Words};

        use crate::simd::{
            CELL_COUNT_SHIFT, Cells, CrowdedTest, MAX_DEPTH, Shift, SortBuffer, TableEnd,
            scatter_hits_by_tick,
        };

        crate::simd::sorting_network::sorting_network!($features);

        /// Calls `visit` with each vector of `words` as they are stored, and a bit for each lane that has
        /// one.
        #[inline]
        #[target_feature(enable = $features)]
        fn for_each_vector(words: &[[u8; 4]], mut visit: impl FnMut(Vector, Mask)) {
            let (whole, rest) = words.as_chunks::<WIDTH>();
            for words in whole {
                visit(load(words), Mask::MAX);
            }
            visit(load_some(rest), ((1_u32 << rest.len()) - 1) as Mask);
        }

        #[target_feature(enable = $features)]
        pub fn count_bad(words: Words<'_>, frame_ticks: u32) -> usize {
            let mut count = 0;
            for_each_vector(words.raw(), |raw, lanes| {
                let word = if words.order() == ByteOrder::Big { swap_bytes(raw) } else { raw };
                let tick = shift_right::<{ TICK_SHIFT as _ }>(word);
                count += (not_less(tick, splat(frame_ticks as i32)) & lanes).count_ones() as usize;
            });
            count
        }

        #[target_feature(enable = $features)]
        pub fn shift_hits(words: &[[u8; 4]], shift: &Shift<'_>, out: &mut [[u8; 4]]) -> [usize; 2] {
            let Shift { by_channel, base, frame_ticks, known } = shift;
            let mut kept = 0;
            let mut outside = 0;
            for_each_vector(words, |raw, lanes| {
                let word = swap_bytes(raw);
                let moved =
                    add(look_up(by_channel, shift_right::<{ CHANNEL_SHIFT as _ }>(word)), splat(*base));
                let tick = add(shift_right::<{ TICK_SHIFT as _ }>(word), moved);
                let is_kept = !not_less(tick, splat(*frame_ticks as i32)) & lanes;
                let is_outside =
                    not_less(sub(tick, splat(known.start)), splat(known.end - known.start)) & lanes;
                let word = add(word, shift_left::<{ TICK_SHIFT as _ }>(moved));
                store(&mut out[kept..], compress(is_kept, swap_bytes(word)));
                kept += is_kept.count_ones() as usize;
                outside += is_outside.count_ones() as usize;
            });
            [kept, outside]
        }

        #[target_feature(enable = $features)]
        pub fn add_to_cells(words: Words<'_>, cells: &mut Cells) {
            scatter_hits_by_tick::add_to_cells(words, cells)
        }

        /// Packs the non-zero lanes of each vector to the left and stores the whole vector. The next store
        /// overwrites the unused lanes on the right.
        #[target_feature(enable = $features)]
        pub fn sweep(cells: &mut [u32], first_tick: i32, ticks: &mut [i32], sums: &mut [u32]) -> usize {
            let mut count = 0;
            let mut tick = add(splat(first_tick), iota());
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

        /// Each vector's prefix sum is computed independently, so that only one addition depends on the
        /// previous vector.
        #[target_feature(enable = $features)]
        pub fn accumulate(sums: &[u32], hits_before: &mut [u32], charge_before: &mut [u64]) {
            let mut hits = splat(hits_before[0] as i32);
            let mut charge = charge_before[0];
            let totals = hits_before[1..]
                .as_chunks_mut::<WIDTH>()
                .0
                .iter_mut()
                .zip(charge_before[1..].as_chunks_mut().0);
            for (sums, (hits_out, charge_out)) in sums.as_chunks::<WIDTH>().0.iter().zip(totals) {
                let more_hits = running_sum(shift_right::<{ CELL_COUNT_SHIFT as _ }>(load(sums)));
                let more_charge = running_sum(and(load(sums), splat((1 << CELL_COUNT_SHIFT) - 1)));
                store(hits_out, add(hits, more_hits));
                store_widened(charge_out, charge, more_charge);
                hits = add(hits, splat_last(more_hits));
                charge = charge.wrapping_add(first(splat_last(more_charge)).into());
            }
        }

        /// The vectorised `Isa::find_crowded`. The portable version advances two pointers, and mispredicts a
        /// branch at every entry. Here each lane handles one entry: it tests the 1st, 2nd, ... neighbour in
        /// turn, and keeps the running hit count of the last one within the window.
        #[target_feature(enable = $features)]
        pub fn find_crowded(
            test: CrowdedTest,
            ticks: &[i32],
            before: &[u32],
            entries: Range<usize>,
            crowded: &mut [u32],
        ) -> usize {
            // With constant lengths, the compiler checks bounds once for each vector and not for each load.
            const AT: usize = MAX_DEPTH;
            const VIEW: usize = AT + MAX_DEPTH + WIDTH;
            let mut count = 0;
            let [behind, ahead] = [test.behind, test.ahead].map(|ticks| test.depth(ticks).min(MAX_DEPTH));
            for entry in entries.clone().step_by(WIDTH) {
                let ticks = &ticks[entry - AT..][..VIEW];
                let before = &before[entry - AT..][..VIEW];
                let tick = load(&ticks[AT..]);
                let earliest = sub(tick, splat(test.behind));
                let latest = add(tick, splat(test.ahead));
                let mut low = load(&before[AT..]);
                let mut high = load(&before[AT + 1..]);
                for near in (1..behind).map(|step| AT - step) {
                    low = pick_unless_greater(earliest, load(&ticks[near..]), load(&before[near..]), low);
                }
                for near in (1..ahead).map(|step| AT + step) {
                    high = pick_unless_greater(load(&ticks[near..]), latest, load(&before[near + 1..]), high);
                }
                let is_crowded = not_less(sub(high, low), splat(test.min_hits as i32));
                store(&mut crowded[count..], compress(is_crowded, add(splat(entry as i32), iota())));
                count += is_crowded.count_ones() as usize;
            }
            crowded[..count].partition_point(|&entry| (entry as usize) < entries.end)
        }
    };
}

/// Four or eight bytes that may hold any bits, so that they can be loaded or stored as a vector lane.
trait Lane: Copy {}
impl Lane for u64 {}
impl Lane for u32 {}
impl Lane for i32 {}
impl Lane for [u8; 4] {}

/// The bytes of four words, in the order that reverses each word.
const SWAPPED_BYTES: [i32; 4] = [0x0001_0203, 0x0405_0607, 0x0809_0a0b, 0x0c0d_0e0f];

/// Defines each primitive with the module's target features, and then the kernels that use them.
macro_rules! primitives {
    ($features:literal; $($function:item)*) => {
        $(#[inline] #[target_feature(enable = $features)] $function)*
        kernels!($features);
    };
}

pub mod avx512 {
    use std::arch::x86_64::{__m512i as Vector, *};

    use super::{Lane, SWAPPED_BYTES};

    const WIDTH: usize = 16;
    /// A bit for each lane.
    type Mask = u16;

    primitives! { "avx512f,avx512bw,bmi2,popcnt";
        fn load<T: Lane>(from: &[T]) -> Vector {
            // SAFETY: the slicing checks that there is a vector's worth to read.
            unsafe { _mm512_loadu_si512(from[..WIDTH].as_ptr().cast()) }
        }
        fn store<T: Lane>(to: &mut [T], value: Vector) {
            // SAFETY: the slicing checks that there is room, and a `Lane` may hold any bits.
            unsafe { _mm512_storeu_si512(to[..64 / size_of::<T>()].as_mut_ptr().cast(), value) }
        }
        // Loads up to a vector of words. The other lanes are 0.
        fn load_some(from: &[[u8; 4]]) -> Vector {
            let lanes = ((1_u32 << from.len().min(WIDTH)) - 1) as Mask;
            // SAFETY: only the lanes that `from` has are read.
            unsafe { _mm512_maskz_loadu_epi32(lanes, from.as_ptr().cast()) }
        }
        fn swap_bytes(a: Vector) -> Vector {
            let [first, second, third, fourth] = SWAPPED_BYTES;
            _mm512_shuffle_epi8(a, _mm512_setr4_epi32(first, second, third, fourth))
        }
        // Only the lowest four bits of each index count.
        fn look_up(table: &[i32; 16], index: Vector) -> Vector {
            _mm512_permutexvar_epi32(index, load(table))
        }
        fn min(a: Vector, b: Vector) -> Vector { _mm512_min_epu32(a, b) }
        fn max(a: Vector, b: Vector) -> Vector { _mm512_max_epu32(a, b) }
        fn flip_lanes(a: Vector, flipped: usize) -> Vector {
            _mm512_permutexvar_epi32(_mm512_xor_si512(iota(), splat(flipped as i32)), a)
        }
        fn pick_by_index_bit(bit: i32, set: Vector, clear: Vector) -> Vector {
            _mm512_mask_blend_epi32(_mm512_test_epi32_mask(iota(), splat(bit)), clear, set)
        }
        // Gives each lane the value of the next, and the last lane that of the first of `next`.
        fn following(a: Vector, next: Vector) -> Vector { _mm512_alignr_epi32::<1>(next, a) }
        fn shift_left<const BITS: u32>(a: Vector) -> Vector { _mm512_slli_epi32::<BITS>(a) }
        fn splat(value: i32) -> Vector { _mm512_set1_epi32(value) }
        fn iota() -> Vector { _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15) }
        fn add(a: Vector, b: Vector) -> Vector { _mm512_add_epi32(a, b) }
        fn sub(a: Vector, b: Vector) -> Vector { _mm512_sub_epi32(a, b) }

        fn and(a: Vector, b: Vector) -> Vector { _mm512_and_si512(a, b) }
        fn shift_right<const BITS: u32>(a: Vector) -> Vector { _mm512_srli_epi32::<BITS>(a) }
        fn first(a: Vector) -> u32 { _mm512_cvtsi512_si32(a) as u32 }
        fn splat_last(a: Vector) -> Vector { _mm512_permutexvar_epi32(splat(15), a) }
        fn running_sum(a: Vector) -> Vector {
            let a = add(a, _mm512_alignr_epi32::<15>(a, splat(0)));
            let a = add(a, _mm512_alignr_epi32::<14>(a, splat(0)));
            let a = add(a, _mm512_alignr_epi32::<12>(a, splat(0)));
            add(a, _mm512_alignr_epi32::<8>(a, splat(0)))
        }
        fn store_widened(to: &mut [u64; WIDTH], base: u64, a: Vector) {
            let halves = [_mm512_castsi512_si256(a), _mm512_extracti64x4_epi64::<1>(a)];
            for (to, half) in to.chunks_mut(WIDTH / 2).zip(halves) {
                store(to, _mm512_add_epi64(_mm512_set1_epi64(base as i64), _mm512_cvtepu32_epi64(half)));
            }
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

    use super::{Lane, SWAPPED_BYTES};

    const WIDTH: usize = 8;
    /// A bit for each lane.
    type Mask = u8;

    /// For each mask, the indices of its set bits. A permute with them stands in for the compress instruction
    /// that AVX2 lacks.
    static PACK_LEFT: [[u32; WIDTH]; 256] = {
        let mut table = [[0; WIDTH]; 256];
        let mut mask = 0;
        while mask < 256 {
            let mut rest = mask as u32;
            let mut lane = 0;
            while rest != 0 {
                table[mask][lane] = rest.trailing_zeros();
                rest &= rest - 1;
                lane += 1;
            }
            mask += 1;
        }
        table
    };

    primitives! { "avx2,bmi2,popcnt";
        fn load<T: Lane>(from: &[T]) -> Vector {
            // SAFETY: the slicing checks that there is a vector's worth to read.
            unsafe { _mm256_loadu_si256(from[..WIDTH].as_ptr().cast()) }
        }
        fn store<T: Lane>(to: &mut [T], value: Vector) {
            // SAFETY: the slicing checks that there is room, and a `Lane` may hold any bits.
            unsafe { _mm256_storeu_si256(to[..32 / size_of::<T>()].as_mut_ptr().cast(), value) }
        }
        fn load_some(from: &[[u8; 4]]) -> Vector {
            let lanes = _mm256_cmpgt_epi32(splat(from.len().min(WIDTH) as i32), iota());
            // SAFETY: only the lanes that `from` has are read.
            unsafe { _mm256_maskload_epi32(from.as_ptr().cast(), lanes) }
        }
        fn swap_bytes(a: Vector) -> Vector {
            let [first, second, third, fourth] = SWAPPED_BYTES;
            _mm256_shuffle_epi8(a, _mm256_broadcastsi128_si256(_mm_setr_epi32(first, second, third, fourth)))
        }
        fn look_up(table: &[i32; 16], index: Vector) -> Vector {
            let low = _mm256_permutevar8x32_epi32(load(table), index);
            let high = _mm256_permutevar8x32_epi32(load(&table[WIDTH..]), index);
            _mm256_blendv_epi8(low, high, _mm256_cmpgt_epi32(and(index, splat(8)), splat(0)))
        }
        fn min(a: Vector, b: Vector) -> Vector { _mm256_min_epu32(a, b) }
        fn max(a: Vector, b: Vector) -> Vector { _mm256_max_epu32(a, b) }
        fn flip_lanes(a: Vector, flipped: usize) -> Vector {
            _mm256_permutevar8x32_epi32(a, _mm256_xor_si256(iota(), splat(flipped as i32)))
        }
        fn pick_by_index_bit(bit: i32, set: Vector, clear: Vector) -> Vector {
            _mm256_blendv_epi8(clear, set, _mm256_cmpgt_epi32(and(iota(), splat(bit)), splat(0)))
        }
        fn following(a: Vector, next: Vector) -> Vector {
            _mm256_permutevar8x32_epi32(_mm256_blend_epi32::<1>(a, next), add(iota(), splat(1)))
        }
        fn shift_left<const BITS: i32>(a: Vector) -> Vector { _mm256_slli_epi32::<BITS>(a) }
        fn splat(value: i32) -> Vector { _mm256_set1_epi32(value) }
        fn iota() -> Vector { _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7) }
        fn add(a: Vector, b: Vector) -> Vector { _mm256_add_epi32(a, b) }
        fn sub(a: Vector, b: Vector) -> Vector { _mm256_sub_epi32(a, b) }

        fn and(a: Vector, b: Vector) -> Vector { _mm256_and_si256(a, b) }
        fn shift_right<const BITS: i32>(a: Vector) -> Vector { _mm256_srli_epi32::<BITS>(a) }
        fn first(a: Vector) -> u32 { _mm256_cvtsi256_si32(a) as u32 }
        fn splat_last(a: Vector) -> Vector { _mm256_permutevar8x32_epi32(a, splat(7)) }
        fn running_sum(a: Vector) -> Vector {
            let a = add(a, _mm256_slli_si256::<4>(a));
            let a = add(a, _mm256_slli_si256::<8>(a));
            // The byte shifts work within each 128-bit half, so the low half's sum must still be added to the
            // high half.
            add(a, _mm256_shuffle_epi32::<0xff>(_mm256_permute2x128_si256::<0x08>(a, a)))
        }
        fn store_widened(to: &mut [u64; WIDTH], base: u64, a: Vector) {
            let halves = [_mm256_castsi256_si128(a), _mm256_extracti128_si256::<1>(a)];
            for (to, half) in to.chunks_mut(WIDTH / 2).zip(halves) {
                store(to, _mm256_add_epi64(_mm256_set1_epi64x(base as i64), _mm256_cvtepu32_epi64(half)));
            }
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
