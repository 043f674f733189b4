//! Sorting numbers that come in a few ascending runs, as the hits of a frame's modules do. The standard library's
//! sort of that kind allocates.

use std::hint::select_unpredictable;

/// Sorts `keys` by merging neighbouring runs until there is one. Any order is sorted, in n log n at the worst.
pub fn sort_runs<T: Copy + Ord + Default>(keys: &mut [T], scratch: &mut Vec<T>) {
    if keys.is_sorted() {
        return;
    }
    scratch.resize(scratch.len().max(keys.len()), T::default());
    let scratch = &mut scratch[..keys.len()];
    while merge_pairs(keys, scratch) > 1 {
        if merge_pairs(scratch, keys) == 1 {
            return;
        }
    }
    keys.copy_from_slice(scratch);
}

/// Returns how many runs it made.
fn merge_pairs<T: Copy + Ord>(keys: &[T], mut room: &mut [T]) -> usize {
    let mut runs = keys.chunk_by(|a, b| a <= b);
    let mut merges = 0;
    while let Some(one) = runs.next() {
        let other = runs.next().unwrap_or_default();
        let (merged, rest) = room.split_at_mut(one.len() + other.len());
        merge(one, other, merged);
        (room, merges) = (rest, merges + 1);
    }
    merges
}

/// Which run comes next cannot be predicted, so there is no branch on it. Each choice then waits for the one before, so
/// it works from both ends at once, until a run is nearly used up.
fn merge<T: Copy + Ord>(mut one: &[T], mut other: &[T], mut merged: &mut [T]) {
    while let ([a, .., y], [b, .., z], [least, between @ .., greatest]) = (one, other, &mut *merged) {
        (*least, *greatest) = (select_unpredictable(a <= b, *a, *b), select_unpredictable(y > z, *y, *z));
        one = &one[usize::from(a <= b)..one.len() - usize::from(y > z)];
        other = &other[usize::from(a > b)..other.len() - usize::from(y <= z)];
        let length = between.len();
        merged = &mut merged[1..=length];
    }
    let (short, long) = if one.len() < other.len() { (one, other) } else { (other, one) };
    let (before, after) =
        long.split_at(short.first().map_or(0, |key| long.partition_point(|other| other < key)));
    merged.iter_mut().zip(before.iter().chain(short).chain(after)).for_each(|(place, key)| *place = *key);
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(9), failure_persistence: None, ..Config::default() })]

        #[test]
        fn it_sorts_like_any_sort(mut keys in prop::collection::vec(0..50_u64, 0..200), run in 1..100_usize) {
            keys.chunks_mut(run).for_each(<[u64]>::sort);
            let mut sorted = keys.clone();
            sorted.sort_unstable();
            super::sort_runs(&mut keys, &mut Vec::new());
            assert_eq!(keys, sorted);
        }
    }
}
