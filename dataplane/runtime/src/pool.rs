//! Pools of batches.

use std::marker::PhantomData;
use std::sync::{Arc, Mutex};

use crate::batch::{AnyDraft, Slot};
use crate::{Batch, Draft, lock};

/// Batches that were in use when their pool was dropped. Each pool that is dropped frees those that it can.
static ORPHANS: Mutex<Vec<Arc<Slot>>> = Mutex::new(Vec::new());

/// Batches of one type, which need not be known.
pub(crate) struct AnyPool {
    slots: Vec<Arc<Slot>>,
    make: fn() -> Arc<Slot>,
}

impl AnyPool {
    pub fn new(size: usize, make: fn() -> Arc<Slot>) -> Self {
        Self { slots: (0..size).map(|_| make()).collect(), make }
    }

    /// The first free batch, so that a stream which is keeping up uses a few, and they stay in the cache.
    #[inline]
    pub fn draft(&mut self) -> AnyDraft {
        let free = self.slots.iter().position(|slot| !slot.is_in_use()).unwrap_or_else(|| self.grow());
        // SAFETY: it is free, only this pool claims it, and `drop` keeps it for as long as it is in use.
        unsafe { self.slots[free].claim() }
    }

    #[cold]
    fn grow(&mut self) -> usize {
        self.slots.push((self.make)());
        self.slots.len() - 1
    }
}

impl Drop for AnyPool {
    fn drop(&mut self) {
        self.slots.append(&mut lock(&ORPHANS));
        lock(&ORPHANS).extend(self.slots.extract_if(.., |slot| slot.is_in_use()));
    }
}

/// Empty batches of one type.
pub struct Pool<T>(AnyPool, PhantomData<T>);

impl<T: Batch + Default> Pool<T> {
    /// Makes `size` batches. If more are ever in use at once the pool grows rather than fails: it is the
    /// arcs that bound memory.
    pub fn new(size: usize) -> Self {
        Self(AnyPool::new(size, Slot::of::<T>), PhantomData)
    }

    /// An empty batch.
    #[inline]
    pub fn draft(&mut self) -> Draft<T> {
        self.0.draft().typed()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_comes_home_empty_when_its_last_holder_lets_go() {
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
