//! The vector form of `Isa::tabulate`, which sorts a frame's hit words with a bitonic network.
//!
//! The network has no branch and no address that depends on the data. It is the variant in which every
//! comparison puts the lesser word first, so the vectors that would only pad it to a power of two are left
//! out.

/// Defines the sort. It must be expanded in a module that defines the vector primitives.
macro_rules! sorting_network {
    ($features:literal) => {
        /// Compares each lane with the one whose index differs by `flipped`, and puts the greater in the
        /// later.
        #[inline]
        #[target_feature(enable = $features)]
        fn exchange(vector: Vector, flipped: usize) -> Vector {
            let other = flip_lanes(vector, flipped);
            pick_by_index_bit(1 << flipped.ilog2(), max(vector, other), min(vector, other))
        }

        /// Sorts the lanes of each vector. With `IS_BITONIC`, they must rise and then fall, or the reverse.
        /// Each step waits for the one before, so it is taken for several vectors at once.
        #[inline]
        #[target_feature(enable = $features)]
        fn sort_lanes_of<const N: usize, const IS_BITONIC: bool>(group: &mut [[u32; WIDTH]; N]) {
            let mut vectors: [Vector; N] = std::array::from_fn(|index| load(&group[index]));
            let steps: &[usize] = match (IS_BITONIC, WIDTH) {
                (true, 8) => &[4, 2, 1],
                (true, _) => &[8, 4, 2, 1],
                (false, 8) => &[1, 3, 1, 7, 2, 1],
                (false, _) => &[1, 3, 1, 7, 2, 1, 15, 4, 2, 1],
            };
            for &flipped in steps {
                for vector in &mut vectors {
                    *vector = exchange(*vector, flipped);
                }
            }
            group.iter_mut().zip(vectors).for_each(|(words, vector)| store(words, vector));
        }

        #[inline]
        #[target_feature(enable = $features)]
        fn sort_lanes<const IS_BITONIC: bool>(vectors: &mut [[u32; WIDTH]]) {
            let (groups, rest) = vectors.as_chunks_mut();
            for group in groups {
                sort_lanes_of::<4, IS_BITONIC>(group);
            }
            for vector in rest {
                sort_lanes_of::<1, IS_BITONIC>(std::array::from_mut(vector));
            }
        }

        /// Compares each vector of `low` with its counterpart in `high`, and gives `finish` each result.
        #[inline]
        #[target_feature(enable = $features)]
        fn exchange_vectors<'a>(
            low: impl Iterator<Item = &'a mut [u32; WIDTH]>,
            high: &mut [[u32; WIDTH]],
            prepare: impl Fn(Vector) -> Vector,
            finish: impl Fn(Vector) -> Vector,
        ) {
            for (low, high) in low.zip(high) {
                let (a, b) = (load(low), prepare(load(high)));
                store(low, finish(min(a, b)));
                store(high, finish(prepare(max(a, b))));
            }
        }

        #[inline]
        #[target_feature(enable = $features)]
        fn sort(vectors: &mut [[u32; WIDTH]]) {
            sort_lanes::<false>(vectors);
            let mut sorted = 1;
            while sorted < vectors.len() {
                for block in vectors.chunks_mut(2 * sorted).filter(|block| block.len() > sorted) {
                    let (low, high) = block.split_at_mut(sorted);
                    exchange_vectors(low.iter_mut().rev(), high, |it| flip_lanes(it, WIDTH - 1), |it| it);
                    let mut distance = sorted / 2;
                    while distance > 0 {
                        for part in block.chunks_mut(2 * distance).filter(|part| part.len() > distance) {
                            let (low, high) = part.split_at_mut(distance);
                            exchange_vectors(low.iter_mut(), high, |it| it, |it| it);
                        }
                        distance /= 2;
                    }
                }
                // A last block that had nothing to merge with is in order, and so is bitonic too.
                sort_lanes::<true>(vectors);
                sorted *= 2;
            }
        }

        #[inline]
        #[target_feature(enable = $features)]
        pub fn tabulate<'a>(
            banks: impl Iterator<Item = Words<'a>>,
            scratch: &mut SortBuffer,
            first_tick: i32,
            table: TableEnd<'_>,
        ) -> usize {
            let words = &mut scratch.0;
            let mut hits = 0;
            for bank in banks {
                for chunk in bank.raw().chunks(WIDTH) {
                    let raw = load_some(chunk);
                    store(
                        &mut words[hits..],
                        if bank.order() == ByteOrder::Big { swap_bytes(raw) } else { raw },
                    );
                    hits += chunk.len();
                }
            }
            // No hit has every bit set, so the padding is sorted to the end, and has a tick of its own.
            store(&mut words[hits..], splat(-1));
            let (vectors, _) = words[..hits.next_multiple_of(WIDTH)].as_chunks_mut::<WIDTH>();
            sort(vectors);

            let TableEnd { ticks, hits_before, charge_before } = table;
            let mut hits_so_far = add(splat(hits_before[0].wrapping_add(1) as i32), iota());
            let first_charge = charge_before[0];
            let mut charge = splat(0);
            let mut count = 0;
            for (index, vector) in vectors.iter().enumerate() {
                let next = vectors.get(index + 1).map_or(splat(-1), |next| load(next));
                let vector = load(vector);
                let tick = shift_right::<{ TICK_SHIFT as _ }>(vector);
                let ends_tick =
                    nonzero(sub(tick, shift_right::<{ TICK_SHIFT as _ }>(following(vector, next))));
                charge = add(splat_last(charge), running_sum(and(vector, splat(MAX_CHARGE as i32))));
                store(&mut ticks[count..], compress(ends_tick, add(tick, splat(first_tick))));
                store(&mut hits_before[count + 1..], compress(ends_tick, hits_so_far));
                let charges = charge_before[count + 1..].first_chunk_mut().expect("the table has room");
                store_widened(charges, first_charge, compress(ends_tick, charge));
                hits_so_far = add(hits_so_far, splat(WIDTH as i32));
                count += ends_tick.count_ones() as usize;
            }
            count
        }
    };
}

pub(super) use sorting_network;
