//! A merge sort for keys that come in a few ascending runs, as the hits of a frame's modules do. Unlike the
//! standard library's merge sort, it uses the caller's scratch buffer and need not allocate.

use std::hint::select_unpredictable;

/// Runs that are shorter than this on average are not worth merging.
const MIN_RUN: usize = 8;

/// Sorts `keys` by merging neighbouring runs until one is left. It sorts any input, in n log n time at worst.
#[inline(always)]
pub fn sort_runs<T: Copy + Ord + Default>(keys: &mut [T], scratch: &mut Vec<T>) {
    let later_runs = keys.iter().zip(keys.iter().skip(1)).filter(|(a, b)| a > b).count();
    if later_runs == 0 {
        return;
    }
    if later_runs * MIN_RUN > keys.len() {
        return keys.sort_unstable();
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

/// Merges each pair of neighbouring runs of `keys` into `out`, and returns the number of runs that result.
#[inline(always)]
fn merge_pairs<T: Copy + Ord>(mut keys: &[T], mut out: &mut [T]) -> usize {
    let mut runs = std::iter::from_fn(
        #[inline(always)]
        || keys.split_off(..run_length(keys)),
    );
    let mut merges = 0;
    while let Some(one) = runs.next() {
        let other = runs.next().unwrap_or_default();
        let (merged, rest) = out.split_at_mut(one.len() + other.len());
        merge(one, other, merged);
        out = rest;
        merges += 1;
    }
    merges
}

/// Returns the length of the first run, or 1 if there are no keys. It tests a vector's worth at a time.
#[inline(always)]
fn run_length<T: Ord>(keys: &[T]) -> usize {
    const STRIDE: usize = 16;
    let mut last = 0;
    while let Some(next) = keys.get(last..=last + STRIDE)
        && (0..STRIDE).fold(true, |rises, index| rises & (next[index] <= next[index + 1]))
    {
        last += STRIDE;
    }
    last + 1 + keys[last..].windows(2).take_while(|pair| pair[0] <= pair[1]).count()
}

/// Merges two sorted runs. Which run has the next key is unpredictable, so the choice is made without a
/// branch. Each choice then has to wait for the previous one, so the loop merges from both ends at once, to
/// overlap the waits, until one run is nearly used up.
fn merge<T: Copy + Ord>(mut one: &[T], mut other: &[T], mut merged: &mut [T]) {
    while let ([a, .., y], [b, .., z], [least, between @ .., greatest]) = (one, other, &mut *merged) {
        *least = select_unpredictable(a <= b, *a, *b);
        *greatest = select_unpredictable(y > z, *y, *z);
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
        #![proptest_config(Config {
            rng_seed: RngSeed::Fixed(9),
            failure_persistence: None,
            ..Config::default()
        })]

        #[test]
        fn the_result_equals_the_standard_sort(
            mut keys in prop::collection::vec(0..50_u64, 0..200),
            run in 1..100_usize,
        ) {
            keys.chunks_mut(run).for_each(<[u64]>::sort);
            let mut sorted = keys.clone();
            sorted.sort_unstable();
            super::sort_runs(&mut keys, &mut Vec::new());
            assert_eq!(keys, sorted);
        }
    }
}
