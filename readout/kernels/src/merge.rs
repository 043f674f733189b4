//! Sorting numbers that come in a few ascending runs, as the hits of a frame's modules do. The standard library's
//! sort of that kind allocates.

use std::hint::select_unpredictable;

/// Sorts `keys` by merging neighbouring runs until there is one. Any order is sorted, in n log n at the worst.
pub fn sort_runs(keys: &mut Vec<u64>, scratch: &mut Vec<u64>) {
    scratch.resize(keys.len(), 0);
    let mut is_sorted = keys.is_sorted();
    while !is_sorted {
        let (mut runs, mut room, mut merges) = (keys.chunk_by(|a, b| a <= b), &mut scratch[..], 0);
        while let Some(one) = runs.next() {
            let (other, merged) = (runs.next().unwrap_or_default(), std::mem::take(&mut room));
            let (merged, rest) = merged.split_at_mut(one.len() + other.len());
            merge(one, other, merged);
            (room, merges) = (rest, merges + 1);
        }
        std::mem::swap(keys, scratch);
        is_sorted = merges == 1;
    }
}

/// Which run comes next cannot be predicted, so there is no branch on it.
fn merge(one: &[u64], other: &[u64], merged: &mut [u64]) {
    let (mut first, mut second) = (0, 0);
    while let Some((&a, &b)) = one.get(first).zip(other.get(second)) {
        merged[first + second] = select_unpredictable(a <= b, a, b);
        (first, second) = (first + usize::from(a <= b), second + usize::from(a > b));
    }
    let rest = if first < one.len() { &one[first..] } else { &other[second..] };
    merged[first + second..].copy_from_slice(rest);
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
