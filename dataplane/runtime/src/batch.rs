//! Batches, which are filled by one thread, read by any number, and then used again.

use std::any::{Any, TypeId};
use std::ops::{Deref, DerefMut, Range};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use crossbeam_queue::ArrayQueue;

/// What travels along an arc: whatever had arrived, never something waited for.
pub trait Batch: Any + Send + Sync {
    /// Forgets the content and keeps the capacity.
    fn clear(&mut self);

    /// Whether there is no content.
    fn is_empty(&self) -> bool;
}

/// The output of an engine that has none.
impl Batch for () {
    fn clear(&mut self) {}

    fn is_empty(&self) -> bool {
        true
    }
}

/// The part of the stream that a batch stands for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Extent {
    /// Within a run, each batch starts where the one before it ended, so the end is a watermark.
    pub time_ns: Range<i64>,
    /// The frames that the source put in it.
    pub frames: u64,
    /// The hits in those frames.
    pub hits: u64,
}

impl Extent {
    /// Extends this over the extent that follows it.
    pub fn absorb(&mut self, next: &Self) {
        self.time_ns.end = next.time_ns.end;
        self.frames += next.frames;
        self.hits += next.hits;
    }
}

type Home = ArrayQueue<Box<Slot<dyn Batch>>>;

struct Slot<T: ?Sized> {
    holders: AtomicUsize,
    home: Weak<Home>,
    kind: TypeId,
    extent: Extent,
    batch: T,
}

/// A counted reference to a batch of any type. The last holder clears the batch and sends it home.
///
/// `Arc` cannot do this: when two threads let go at once, neither learns that it is the last while it
/// still has the allocation.
pub(crate) struct AnyBatch(NonNull<Slot<dyn Batch>>);

// SAFETY: a `Batch` is `Send + Sync`, and is only read while it is shared.
unsafe impl Send for AnyBatch {}
// SAFETY: as above.
unsafe impl Sync for AnyBatch {}

impl AnyBatch {
    fn slot(&self) -> &Slot<dyn Batch> {
        // SAFETY: the slot lives as long as it has a holder.
        unsafe { self.0.as_ref() }
    }

    pub fn extent(&self) -> &Extent {
        &self.slot().extent
    }

    pub fn downcast<T: Batch>(self) -> Option<Shared<T>> {
        (self.slot().kind == TypeId::of::<T>()).then(|| Shared(self, std::marker::PhantomData))
    }
}

impl Clone for AnyBatch {
    #[inline]
    fn clone(&self) -> Self {
        self.slot().holders.fetch_add(1, Ordering::Relaxed);
        Self(self.0)
    }
}

impl Drop for AnyBatch {
    #[inline]
    fn drop(&mut self) {
        if self.slot().holders.fetch_sub(1, Ordering::AcqRel) == 1 {
            // SAFETY: the pointer came from a `Box`, and this was its last holder.
            let mut slot = unsafe { Box::from_raw(self.0.as_ptr()) };
            slot.batch.clear();
            slot.extent = Extent::default();
            if let Some(home) = slot.home.upgrade() {
                // A pool that grew for a burst has no room for the extra batches, which are freed here.
                drop(home.push(slot));
            }
        }
    }
}

/// A finished batch. Cloning shares it.
pub struct Shared<T>(pub(crate) AnyBatch, std::marker::PhantomData<T>);

impl<T> Shared<T> {
    /// The part of the stream that the batch stands for.
    pub fn extent(&self) -> &Extent {
        self.0.extent()
    }
}

impl<T> Clone for Shared<T> {
    #[inline]
    fn clone(&self) -> Self {
        Self(self.0.clone(), self.1)
    }
}

impl<T> Deref for Shared<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: a `Shared<T>` is made only from a slot that holds a `T`.
        unsafe { &self.0.0.cast::<Slot<T>>().as_ref().batch }
    }
}

/// A batch that is being filled.
pub struct Draft<T>(Shared<T>);

impl<T> Draft<T> {
    fn slot(&mut self) -> &mut Slot<T> {
        // SAFETY: a draft is its slot's only holder, and the slot holds a `T`.
        unsafe { self.0.0.0.cast().as_mut() }
    }

    /// The part of the stream that the batch stands for. A station presets it to its input's.
    pub fn extent_mut(&mut self) -> &mut Extent {
        &mut self.slot().extent
    }

    /// Finishes the batch.
    pub fn share(self) -> Shared<T> {
        self.0
    }
}

impl<T> Deref for Draft<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> DerefMut for Draft<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.slot().batch
    }
}

/// Empty batches of one type.
pub struct Pool<T> {
    /// A stack, so that the batch handed out is the one most likely to be in the cache.
    spare: Vec<Box<Slot<dyn Batch>>>,
    home: Arc<Home>,
    kind: std::marker::PhantomData<T>,
}

impl<T: Batch + Default> Pool<T> {
    /// Makes `size` batches. If more are ever in use at once the pool allocates rather than fails: it is
    /// the arcs that bound memory.
    pub fn new(size: usize) -> Self {
        let home = Arc::new(ArrayQueue::new(size));
        let mut pool = Self { spare: Vec::with_capacity(2 * size), home, kind: std::marker::PhantomData };
        (0..size).for_each(|_| pool.spare.push(pool.make()));
        pool
    }

    fn make(&self) -> Box<Slot<dyn Batch>> {
        let (holders, home) = (AtomicUsize::new(0), Arc::downgrade(&self.home));
        Box::new(Slot {
            holders,
            home,
            kind: TypeId::of::<T>(),
            extent: Extent::default(),
            batch: T::default(),
        })
    }

    /// An empty batch.
    pub fn draft(&mut self) -> Draft<T> {
        while let Some(slot) = self.home.pop() {
            self.spare.push(slot);
        }
        let mut slot = self.spare.pop().unwrap_or_else(|| self.make());
        *slot.holders.get_mut() = 1;
        Draft(Shared(AnyBatch(NonNull::from(Box::leak(slot))), std::marker::PhantomData))
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    impl Batch for Vec<u64> {
        fn clear(&mut self) {
            Vec::clear(self);
        }

        fn is_empty(&self) -> bool {
            Vec::is_empty(self)
        }
    }

    #[test]
    fn a_batch_comes_home_empty_when_its_last_holder_lets_go() {
        let mut pool = Pool::<Vec<u64>>::new(2);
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
        let batch = Pool::<Vec<u64>>::new(1).draft().share().0;
        assert!(batch.clone().downcast::<()>().is_none());
        assert!(batch.downcast::<Vec<u64>>().is_some_and(|batch| batch.is_empty()));
    }
}
