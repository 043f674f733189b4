//! Reference-counted batches. One thread fills a batch, any number read it, and it then returns to its pool.

use std::any::{Any, TypeId};
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::Arc;

use crate::Extent;
use crate::std_or_loom::{AtomicBool, AtomicUsize, Ordering, UnsafeCell};

/// The unit of data that passes from one actor to the next. A batch holds whatever data had arrived when it
/// was made: no actor waits for a batch to fill.
pub trait Batch: Any + Send + Sync {
    /// Removes the content, and keeps the allocated capacity.
    fn clear(&mut self);

    /// The number of items in the batch. If a routing `state` is given, only items in that state are counted.
    fn count(&self, _state: Option<&str>) -> u64 {
        0
    }

    /// Updates `extent`, the batch's time span and counts, to match the content. This is called just before
    /// the batch becomes read-only and is shared.
    fn seal(&self, _extent: &mut Extent) {}

    /// Gives consecutive ids, starting at `first`, to the items that have no id, and returns how many it
    /// gave. This is called after the batch has become read-only, but before any other actor has it.
    fn number(&self, _first: u64) -> u64 {
        0
    }
}

/// `()` is the output type of an engine that outputs nothing.
impl Batch for () {
    fn clear(&mut self) {}
}

/// A batch and its metadata, as a pool's [`Slot`] stores them. The batch is boxed so that a slot is `Sized`,
/// and a pointer to a slot is one word.
struct Body {
    extent: Extent,
    /// The batch's [`count`](Batch::count), cached when the batch is shared.
    items: u64,
    batch: Box<dyn Batch>,
}

/// The storage for one batch. A pool owns the slot, and keeps it allocated for as long as it is in use.
pub(crate) struct Slot {
    /// True from when the pool hands the batch out until the holder of the last reference has cleared it.
    in_use: AtomicBool,
    /// The reference count. It is meaningful only while the slot is in use.
    holders: AtomicUsize,
    batch_type: TypeId,
    body: UnsafeCell<Body>,
}

// SAFETY: a `Batch` is `Send + Sync`, and the body is written only by a slot's sole holder.
unsafe impl Sync for Slot {}

impl Slot {
    pub fn of<T: Batch + Default>() -> Arc<Self> {
        let body =
            UnsafeCell::new(Body { extent: Extent::default(), items: 0, batch: Box::new(T::default()) });
        Arc::new(Self { in_use: false.into(), holders: 0.into(), batch_type: TypeId::of::<T>(), body })
    }

    #[inline]
    pub fn is_in_use(&self) -> bool {
        self.in_use.load(Ordering::Acquire)
    }

    /// Marks the slot as in use, and returns the only reference to its batch.
    ///
    /// # Safety
    /// The slot must not be in use, no other thread may claim it at the same time, and it must stay allocated
    /// until it is no longer in use.
    #[inline]
    pub unsafe fn claim(&self) -> AnyDraft {
        self.in_use.store(true, Ordering::Relaxed);
        self.holders.store(1, Ordering::Relaxed);
        AnyDraft(AnyBatch(NonNull::from(self)))
    }
}

/// A counted reference to a batch of any type. The last holder clears the batch, and its pool reuses it.
///
/// An `Arc` cannot do this job: when two threads drop their references at once, neither can learn that it is
/// the last while it still has the allocation.
pub struct AnyBatch(NonNull<Slot>);

// SAFETY: an `AnyBatch` is a shared reference to a `Slot`, which is `Sync`.
unsafe impl Send for AnyBatch {}
// SAFETY: an `AnyBatch` is a shared reference to a `Slot`, which is `Sync`.
unsafe impl Sync for AnyBatch {}

impl AnyBatch {
    #[inline]
    fn slot(&self) -> &Slot {
        // SAFETY: this reference keeps the slot in use, and a pool never frees a slot that is in use.
        unsafe { self.0.as_ref() }
    }

    #[inline]
    fn body(&self) -> &Body {
        // SAFETY: the body is written only through a `&mut` to its sole holder, which `&self` rules out.
        unsafe { &*self.slot().body.for_reading() }
    }

    /// The span of time that the batch covers, and the amount of data in that span.
    #[inline]
    pub fn extent(&self) -> &Extent {
        &self.body().extent
    }

    /// The number of items in the batch. If a routing `state` is given, only items in that state are counted.
    #[inline]
    pub fn count(&self, state: Option<&str>) -> u64 {
        if state.is_some() { self.body().batch.count(state) } else { self.body().items }
    }

    /// Gives consecutive ids, starting at `first`, to the items that have none, and returns how many it gave.
    #[inline]
    pub fn number(&self, first: u64) -> u64 {
        self.body().batch.number(first)
    }

    /// Returns the batch with its type, or `None` if it is not a `T`.
    #[inline]
    pub fn downcast<T: Batch>(&self) -> Option<&Shared<T>> {
        // SAFETY: `Shared<T>` is a transparent wrapper of an `AnyBatch` whose slot holds a `T`.
        (self.slot().batch_type == TypeId::of::<T>()).then(|| unsafe { &*std::ptr::from_ref(self).cast() })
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
        let Slot { in_use, holders, body, .. } = self.slot();
        // If this is the only reference, no other thread can clone it. So a batch with only one holder is
        // released without the cost of the locked instruction in `fetch_sub`.
        if holders.load(Ordering::Acquire) == 1 || holders.fetch_sub(1, Ordering::AcqRel) == 1 {
            // SAFETY: this is the last holder, and the pool does not touch the slot until `in_use` is false.
            let body = unsafe { &mut *body.for_writing() };
            body.batch.clear();
            body.extent.clear();
            in_use.store(false, Ordering::Release);
        }
    }
}

/// A counted reference to a finished, read-only batch of type `T`.
#[repr(transparent)]
pub struct Shared<T>(pub(crate) AnyBatch, PhantomData<T>);

impl<T> Shared<T> {
    /// The span of time that the batch covers, and the amount of data in that span.
    #[inline]
    pub fn extent(&self) -> &Extent {
        self.0.extent()
    }

    /// Whether both references point to the same batch.
    #[inline]
    pub fn ptr_eq(&self, other: &Self) -> bool {
        std::ptr::addr_eq(self.0.0.as_ptr(), other.0.0.as_ptr())
    }
}

impl<T> From<Shared<T>> for AnyBatch {
    #[inline]
    fn from(batch: Shared<T>) -> Self {
        batch.0
    }
}

impl<T> Clone for Shared<T> {
    #[inline]
    fn clone(&self) -> Self {
        Self(self.0.clone(), PhantomData)
    }
}

impl<T> Deref for Shared<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: a `Shared<T>` is made only from a slot that holds a `T`.
        unsafe { &*std::ptr::from_ref(&*self.0.body().batch).cast() }
    }
}

/// A batch of any type that is still being filled. No other reference to the batch exists yet.
pub(crate) struct AnyDraft(AnyBatch);

impl AnyDraft {
    #[inline]
    fn body(&mut self) -> &mut Body {
        // SAFETY: a draft is the only reference to its slot.
        unsafe { &mut *self.0.slot().body.for_writing() }
    }

    #[inline]
    pub fn extent_mut(&mut self) -> &mut Extent {
        &mut self.body().extent
    }

    /// Gives the draft its static type.
    ///
    /// # Panics
    /// If the batch is not a `T`.
    #[inline]
    pub fn typed<T: Batch>(self) -> Draft<T> {
        assert!(self.0.slot().batch_type == TypeId::of::<T>());
        Draft(self, PhantomData)
    }

    pub fn share(mut self) -> AnyBatch {
        self.body().items = self.body().batch.count(None);
        self.0
    }
}

/// A batch that is being filled.
pub struct Draft<T>(AnyDraft, PhantomData<T>);

impl<T: Batch> Draft<T> {
    /// The span of time that the batch covers. For an engine's output, this starts as a copy of the input's.
    #[inline]
    pub fn extent_mut(&mut self) -> &mut Extent {
        self.0.extent_mut()
    }

    #[inline]
    fn parts(&mut self) -> (&mut T, &mut Extent) {
        let Body { extent, batch, .. } = self.0.body();
        // SAFETY: `AnyDraft::typed` checked that the slot holds a `T`.
        (unsafe { &mut *std::ptr::from_mut(&mut **batch).cast() }, extent)
    }

    /// Finishes the batch, which is read-only from then on.
    #[inline]
    pub fn share(mut self) -> Shared<T> {
        let (batch, extent) = self.parts();
        batch.seal(extent);
        self.0.body().items = batch.count(None);
        Shared(self.0.0, PhantomData)
    }
}

impl<T: Batch> Deref for Draft<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: `AnyDraft::typed` checked that the slot holds a `T`.
        unsafe { &*std::ptr::from_ref(&*self.0.0.body().batch).cast() }
    }
}

impl<T: Batch> DerefMut for Draft<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        self.parts().0
    }
}
