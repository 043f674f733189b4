//! The storage of counters: named atomic counts that hot threads add to and any thread reads.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use crate::{CounterName, lock};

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

/// One engine's counters, by dotted name such as `frames.lost`. Clones of this value share the same counters.
#[derive(Clone, Debug, Default)]
pub struct Counters(Arc<Mutex<BTreeMap<String, Entry>>>);

#[derive(Debug, Default)]
struct Entry {
    counter: Counter,
    /// The count when [`Counters::take_increments`] was last called.
    taken: u64,
}

impl Counters {
    /// Returns a declared counter, which starts at 0 when it is first asked for. This locks and allocates, so
    /// call it before the data flows.
    pub fn counter(&self, name: CounterName<'_>) -> Counter {
        self.counter_by_text(name.to_string())
    }

    /// Like [`Self::counter`], for a dotted name that is known only at run time.
    pub fn counter_by_text(&self, name: impl Into<String>) -> Counter {
        lock(&self.0).entry(name.into()).or_default().counter.clone()
    }

    /// Returns how much each counter has risen since the previous call.
    pub fn take_increments(&self) -> Counts {
        let mut increments = Counts::new();
        for (name, entry) in lock(&self.0).iter_mut() {
            let count = entry.counter.get();
            increments.insert(name.clone(), count - entry.taken);
            entry.taken = count;
        }
        increments
    }

    /// Adds each counter's value to the entry of the same name in `counts`.
    pub(crate) fn add_to(&self, counts: &mut Counts) {
        for (name, entry) in lock(&self.0).iter() {
            *counts.entry(name.clone()).or_default() += entry.counter.get();
        }
    }

    /// Whether no other clone of these counters exists. If so, the engine and the station that hosted it have
    /// both been dropped.
    pub(crate) fn is_unshared(&self) -> bool {
        Arc::strong_count(&self.0) == 1
    }
}
