//! Batches, which are filled by one thread, read by any number, and then used again.

use std::any::{Any, TypeId};
use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut, Range};
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Instant;

/// What travels along an arc: whatever had arrived, never something waited for.
pub trait Batch: Any + Send + Sync {
    /// Forgets the content and keeps the capacity.
    fn clear(&mut self);

    /// How many items there are, or how many are in `state`.
    fn count(&self, _state: Option<&str>) -> u64 {
        0
    }

    /// Brings `extent` into line with the content, just before the batch is shared.
    fn seal(&self, _extent: &mut Extent) {}

    /// Gives ids from `first` to the items that have none, and says how many those were. The batch has been
    /// shared by then, but no other actor has it yet.
    fn number(&self, _first: u64) -> u64 {
        0
    }
}

/// The output of an engine that has none.
impl Batch for () {
    fn clear(&mut self) {}
}

/// The part of the stream that a batch stands for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Extent {
    /// Within a run, each batch starts where the one before it ended, so the end is a watermark.
    pub time_ns: Range<i64>,
    /// The frames that went into it.
    pub frames: u64,
    /// The hits that did.
    pub hits: u64,
    /// The frames that would have, but were dropped on the way.
    pub dropped_frames: u64,
    /// The hits that were.
    pub dropped_hits: u64,
    /// When the oldest of its data was received, if that came live.
    pub arrived: Option<Instant>,
}

impl Extent {
    /// The extent of a blank batch that takes this one's place.
    pub fn dropped(&self) -> Self {
        Self {
            time_ns: self.time_ns.clone(),
            frames: 0,
            hits: 0,
            dropped_frames: self.dropped_frames + self.frames,
            dropped_hits: self.dropped_hits + self.hits,
            arrived: None,
        }
    }

    /// Adds another's counts to these.
    pub fn add(&mut self, other: &Self) {
        self.frames += other.frames;
        self.hits += other.hits;
        self.dropped_frames += other.dropped_frames;
        self.dropped_hits += other.dropped_hits;
        self.arrived = self.arrived.into_iter().chain(other.arrived).min();
    }
}

/// The batch is boxed so that a slot has a size, and a reference to one is a single word.
struct Body {
    extent: Extent,
    /// Its [`count`](Batch::count), once it has been shared.
    items: u64,
    batch: Box<dyn Batch>,
}

/// A batch's place in its pool, which keeps it alive for as long as it is in use.
pub(crate) struct Slot {
    in_use: AtomicBool,
    holders: AtomicUsize,
    kind: TypeId,
    body: UnsafeCell<Body>,
}

// SAFETY: a `Batch` is `Send + Sync`, and the body is written only by a slot's sole holder.
unsafe impl Sync for Slot {}

impl Slot {
    pub fn of<T: Batch + Default>() -> Arc<Self> {
        let body =
            UnsafeCell::new(Body { extent: Extent::default(), items: 0, batch: Box::new(T::default()) });
        Arc::new(Self { in_use: false.into(), holders: 0.into(), kind: TypeId::of::<T>(), body })
    }

    #[inline]
    pub fn is_in_use(&self) -> bool {
        self.in_use.load(Ordering::Acquire)
    }

    /// # Safety
    /// The slot must not be in use, no other thread may claim it meanwhile, and it must be kept alive until
    /// it is out of use again.
    #[inline]
    pub unsafe fn claim(&self) -> AnyDraft {
        self.in_use.store(true, Ordering::Relaxed);
        self.holders.store(1, Ordering::Relaxed);
        AnyDraft(AnyBatch(NonNull::from(self)))
    }
}

/// A counted reference to a batch of any type. The last holder clears the batch for its pool to use again.
///
/// `Arc` cannot do this: when two threads let go at once, neither learns that it is the last while it
/// still has the allocation.
pub struct AnyBatch(NonNull<Slot>);

// SAFETY: it is a shared reference to a slot, which is `Sync`.
unsafe impl Send for AnyBatch {}
// SAFETY: as above.
unsafe impl Sync for AnyBatch {}

impl AnyBatch {
    #[inline]
    fn slot(&self) -> &Slot {
        // SAFETY: the slot lives as long as it is in use.
        unsafe { self.0.as_ref() }
    }

    #[inline]
    fn body(&self) -> &Body {
        // SAFETY: the body is written only through `&mut` of its sole holder.
        unsafe { &*self.slot().body.get() }
    }

    /// The part of the stream that the batch stands for.
    #[inline]
    pub fn extent(&self) -> &Extent {
        &self.body().extent
    }

    /// See [`Batch::count`].
    #[inline]
    pub fn count(&self, state: Option<&str>) -> u64 {
        if state.is_some() { self.body().batch.count(state) } else { self.body().items }
    }

    /// See [`Batch::number`].
    #[inline]
    pub fn number(&self, first: u64) -> u64 {
        self.body().batch.number(first)
    }

    /// The batch, if it is a `T`.
    #[inline]
    pub fn downcast<T: Batch>(&self) -> Option<&Shared<T>> {
        // SAFETY: `Shared` is a transparent wrapper, for slots that hold a `T`.
        (self.slot().kind == TypeId::of::<T>()).then(|| unsafe { &*std::ptr::from_ref(self).cast() })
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
        // Nobody can join a sole holder, so along a chain no locked instruction is needed.
        if holders.load(Ordering::Acquire) == 1 || holders.fetch_sub(1, Ordering::AcqRel) == 1 {
            // SAFETY: this is the last holder, and the pool stays away until the store below.
            let body = unsafe { &mut *body.get() };
            body.batch.clear();
            body.extent = Extent::default();
            in_use.store(false, Ordering::Release);
        }
    }
}

/// A finished batch. Cloning shares it.
#[repr(transparent)]
pub struct Shared<T>(pub(crate) AnyBatch, PhantomData<T>);

impl<T> Shared<T> {
    /// The part of the stream that the batch stands for.
    #[inline]
    pub fn extent(&self) -> &Extent {
        self.0.extent()
    }

    /// Whether the two are one batch.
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

/// A batch of any type that is being filled. It is its slot's sole holder.
pub(crate) struct AnyDraft(AnyBatch);

impl AnyDraft {
    #[inline]
    fn body(&mut self) -> &mut Body {
        // SAFETY: there is no other holder.
        unsafe { &mut *self.0.slot().body.get() }
    }

    #[inline]
    pub fn extent_mut(&mut self) -> &mut Extent {
        &mut self.body().extent
    }

    /// # Panics
    /// If it is not a `T`.
    #[inline]
    pub fn typed<T: Batch>(self) -> Draft<T> {
        assert!(self.0.slot().kind == TypeId::of::<T>());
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
    /// The part of the stream that the batch stands for. A station presets it to its input's.
    #[inline]
    pub fn extent_mut(&mut self) -> &mut Extent {
        self.0.extent_mut()
    }

    #[inline]
    fn parts(&mut self) -> (&mut T, &mut Extent) {
        let Body { extent, batch, .. } = self.0.body();
        // SAFETY: `typed` saw that the slot holds a `T`.
        (unsafe { &mut *std::ptr::from_mut(&mut **batch).cast() }, extent)
    }

    /// Finishes the batch.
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
        // SAFETY: `typed` saw that the slot holds a `T`.
        unsafe { &*std::ptr::from_ref(&*self.0.0.body().batch).cast() }
    }
}

impl<T: Batch> DerefMut for Draft<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        self.parts().0
    }
}
