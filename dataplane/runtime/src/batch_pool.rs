//! Pools of reusable batches, so that a steady flow of data allocates no memory.

use std::marker::PhantomData;
use std::sync::Arc;

use crate::batch::{AnyDraft, Slot};
use crate::std_or_loom::{Mutex, lock, static_mutex};
use crate::{Batch, Draft};

static_mutex! {
    /// The batch slots that were still in use when their pool was dropped. Whenever another pool is dropped,
    /// it frees the slots in this list that are no longer in use.
    static ORPHANS: Mutex<Vec<Arc<Slot>>> = Mutex::new(Vec::new());
}

/// A pool of batches that all have one type. That type is known only at run time.
pub(crate) struct AnyPool {
    slots: Vec<Arc<Slot>>,
    new_slot: fn() -> Arc<Slot>,
}

impl AnyPool {
    pub fn new(size: usize, new_slot: fn() -> Arc<Slot>) -> Self {
        Self { slots: (0..size).map(|_| new_slot()).collect(), new_slot }
    }

    /// Takes the first free batch. So as long as the actors downstream keep up, only a few batches are
    /// reused, and they stay in the CPU cache.
    #[inline]
    pub fn draft(&mut self) -> AnyDraft {
        let free = self.slots.iter().position(|slot| !slot.is_in_use()).unwrap_or_else(|| self.grow());
        // SAFETY: the slot is free, only this pool claims it, and `drop` does not free a slot that is in use.
        unsafe { self.slots[free].claim() }
    }

    /// Adds a slot, and returns its index.
    #[cold]
    fn grow(&mut self) -> usize {
        self.slots.push((self.new_slot)());
        self.slots.len() - 1
    }
}

impl Drop for AnyPool {
    fn drop(&mut self) {
        self.slots.append(&mut lock(&ORPHANS));
        lock(&ORPHANS).extend(self.slots.extract_if(.., |slot| slot.is_in_use()));
    }
}

/// A pool of batches of type `T`.
pub struct Pool<T>(AnyPool, PhantomData<T>);

impl<T: Batch + Default> Pool<T> {
    /// Allocates `size` batches. If more are ever in use at once, the pool grows. Memory is bounded by the
    /// capacity of the rings between actors, not by the pool.
    pub fn new(size: usize) -> Self {
        Self(AnyPool::new(size, Slot::of::<T>), PhantomData)
    }

    /// Takes an empty batch from the pool.
    #[inline]
    pub fn draft(&mut self) -> Draft<T> {
        self.0.draft().typed()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_returns_to_its_pool_empty_when_its_last_holder_drops_it() {
        let mut pool = Pool::<Vec<i64>>::new(2);
        for round in 0..200 {
            let mut draft = pool.draft();
            assert!(draft.is_empty() && (round == 0 || draft.capacity() > 0));
            draft.push(round);
            let batch = draft.share();
            std::thread::scope(|scope| {
                for holder in [batch.clone(), batch] {
                    scope.spawn(move || assert_eq!(*holder, [round]));
                }
            });
        }
    }

    #[test]
    fn a_batch_outlives_its_pool_and_keeps_its_type() {
        let mut draft = Pool::<Vec<i64>>::new(1).draft();
        draft.push(7);
        let batch = draft.share().0;
        drop(Pool::<()>::new(1));
        assert!(batch.downcast::<()>().is_none());
        assert_eq!(**batch.downcast::<Vec<i64>>().unwrap(), [7]);
    }
}
