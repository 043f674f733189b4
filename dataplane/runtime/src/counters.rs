//! Named counts that hot threads add to and any thread reads.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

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

/// One actor's counters, by dotted name such as `frames.lost`. Clones share them.
#[derive(Clone, Debug, Default)]
pub struct Counters(Arc<Mutex<BTreeMap<String, Counter>>>);

impl Counters {
    fn lock(&self) -> MutexGuard<'_, BTreeMap<String, Counter>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The counter of this name, new if need be. This locks, so ask before the data flows.
    pub fn counter(&self, name: &str) -> Counter {
        self.lock().entry(name.to_owned()).or_default().clone()
    }

    /// Every count, by name.
    pub fn snapshot(&self) -> Counts {
        self.lock().iter().map(|(name, counter)| (name.clone(), counter.get())).collect()
    }
}
