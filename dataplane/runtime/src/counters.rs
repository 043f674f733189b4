//! Named counts that hot threads add to and any thread reads.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use crate::lock;

/// A count that only rises.
#[derive(Clone, Debug, Default)]
pub struct Counter(Arc<AtomicU64>);

impl Counter {
    /// Adds `amount`.
    #[inline]
    pub fn add(&self, amount: u64) {
        if amount != 0 {
            self.0.fetch_add(amount, Ordering::Relaxed);
        }
    }

    /// The count so far.
    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

/// The values of one actor's counters at some moment.
pub type Counts = BTreeMap<String, u64>;

/// One engine's counters, by dotted name such as `frames.lost`. Clones share them.
#[derive(Clone, Debug, Default)]
pub struct Counters(Arc<Mutex<BTreeMap<String, (Counter, u64)>>>);

impl Counters {
    /// The counter of this name, new if need be. This locks, so ask before the data flows.
    pub fn counter(&self, name: &str) -> Counter {
        lock(&self.0).entry(name.to_owned()).or_default().0.clone()
    }

    /// What each has counted since this was last called.
    pub fn settle(&self) -> Counts {
        let since = |(name, (counter, settled)): (&String, &mut (Counter, u64))| {
            let before = std::mem::replace(settled, counter.get());
            (name.clone(), *settled - before)
        };
        lock(&self.0).iter_mut().map(since).collect()
    }

    pub(crate) fn add_to(&self, counts: &mut Counts) {
        for (name, (counter, _)) in lock(&self.0).iter() {
            *counts.entry(name.clone()).or_default() += counter.get();
        }
    }

    pub(crate) fn is_unshared(&self) -> bool {
        Arc::strong_count(&self.0) == 1
    }
}
