//! Substitutes for the types whose insides the loom model checker cannot see: the queues of `rtrb` and
//! `crossbeam-queue`, and the eventfd.
//!
//! Each substitute has only the methods that this crate uses. The models check the code that uses these
//! types, and assume that the real types are correct.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use loom::sync::atomic::{AtomicUsize, Ordering};
use loom::sync::{Condvar, Mutex, MutexGuard};
pub use rtrb::PushError;
use rtrb::{PeekError, PopError};

/// Locks one of loom's mutexes.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("loom's mutexes are never poisoned")
}

/// An `UnsafeCell` that tells loom of a read or a write whenever a pointer to its content is taken.
pub struct UnsafeCell<T>(loom::cell::UnsafeCell<T>);

impl<T> UnsafeCell<T> {
    pub fn new(value: T) -> Self {
        Self(loom::cell::UnsafeCell::new(value))
    }

    #[track_caller]
    pub fn for_reading(&self) -> *const T {
        self.0.with(|pointer| pointer)
    }

    #[track_caller]
    pub fn for_writing(&self) -> *mut T {
        self.0.with_mut(|pointer| pointer)
    }
}

/// Replaces `rtrb::RingBuffer`. Like the original, it orders memory only by release stores and acquire loads
/// of two positions. A mutex would give more ordering than that, and hide a missing fence in the waker.
pub struct RingBuffer<T> {
    slots: Vec<UnsafeCell<Option<T>>>,
    pushed: AtomicUsize,
    popped: AtomicUsize,
}

// SAFETY: the two positions give each slot to either the producer or the consumer, and loom checks that.
unsafe impl<T: Send> Sync for RingBuffer<T> {}

impl<T> RingBuffer<T> {
    #[expect(clippy::new_ret_no_self, reason = "this is the signature in rtrb")]
    pub fn new(capacity: usize) -> (Producer<T>, Consumer<T>) {
        let slots = (0..capacity).map(|_| UnsafeCell::new(None)).collect();
        let ring = Arc::new(Self { slots, pushed: AtomicUsize::new(0), popped: AtomicUsize::new(0) });
        (
            Producer { ring: Arc::clone(&ring), pushed: 0 },
            Consumer { ring, popped: 0, known_pushed: 0.into() },
        )
    }

    fn slot(&self, position: usize) -> &UnsafeCell<Option<T>> {
        &self.slots[position % self.slots.len()]
    }
}

/// Replaces `rtrb::Producer`.
pub struct Producer<T> {
    ring: Arc<RingBuffer<T>>,
    pushed: usize,
}

impl<T> Producer<T> {
    pub fn is_full(&self) -> bool {
        let capacity = self.ring.slots.len();
        self.pushed >= capacity && self.pushed - self.ring.popped.load(Ordering::Acquire) == capacity
    }

    pub fn push(&mut self, value: T) -> Result<(), PushError<T>> {
        if self.is_full() {
            return Err(PushError::Full(value));
        }
        // SAFETY: the consumer has finished with this slot, and does not read it until the store below.
        unsafe { *self.ring.slot(self.pushed).for_writing() = Some(value) };
        self.pushed += 1;
        self.ring.pushed.store(self.pushed, Ordering::Release);
        Ok(())
    }
}

/// Replaces `rtrb::Consumer`.
pub struct Consumer<T> {
    ring: Arc<RingBuffer<T>>,
    popped: usize,
    /// A cached copy of the producer's position. As in rtrb, it is reloaded only when the consumer has caught
    /// up with it.
    known_pushed: std::cell::Cell<usize>,
}

impl<T> Consumer<T> {
    pub fn is_empty(&self) -> bool {
        if self.popped == self.known_pushed.get() {
            self.known_pushed.set(self.ring.pushed.load(Ordering::Acquire));
        }
        self.popped == self.known_pushed.get()
    }

    pub fn peek(&self) -> Result<&T, PeekError> {
        if self.is_empty() {
            return Err(PeekError::Empty);
        }
        // SAFETY: the producer has filled this slot, and does not write it again until it is popped.
        let slot = unsafe { &*self.ring.slot(self.popped).for_reading() };
        Ok(slot.as_ref().expect("the slot is filled"))
    }

    pub fn pop(&mut self) -> Result<T, PopError> {
        if self.is_empty() {
            return Err(PopError::Empty);
        }
        // SAFETY: the producer has filled this slot, and does not write it again until the store below.
        let value = unsafe { (*self.ring.slot(self.popped).for_writing()).take() };
        self.popped += 1;
        self.ring.popped.store(self.popped, Ordering::Release);
        Ok(value.expect("the slot is filled"))
    }
}

/// Replaces `crossbeam_queue::ArrayQueue`.
pub struct ArrayQueue<T> {
    values: Mutex<VecDeque<T>>,
    capacity: usize,
}

impl<T> ArrayQueue<T> {
    pub fn new(capacity: usize) -> Self {
        Self { values: Mutex::default(), capacity }
    }

    pub fn push(&self, value: T) -> Result<(), T> {
        let mut values = lock(&self.values);
        if values.len() == self.capacity {
            return Err(value);
        }
        values.push_back(value);
        Ok(())
    }

    pub fn pop(&self) -> Option<T> {
        lock(&self.values).pop_front()
    }
}

/// Replaces `crossbeam_queue::SegQueue`.
pub struct SegQueue<T>(Mutex<VecDeque<T>>);

impl<T> SegQueue<T> {
    pub fn new() -> Self {
        Self(Mutex::default())
    }

    pub fn push(&self, value: T) {
        lock(&self.0).push_back(value);
    }

    pub fn pop(&self) -> Option<T> {
        lock(&self.0).pop_front()
    }

    pub fn is_empty(&self) -> bool {
        lock(&self.0).is_empty()
    }
}

/// Replaces a waker's eventfd and its call to `poll`. The wait has no time limit, so loom reports a lost
/// wake-up as a deadlock.
pub struct Event {
    is_signalled: Mutex<bool>,
    changed: Condvar,
}

impl Event {
    pub fn new() -> io::Result<Self> {
        Ok(Self { is_signalled: Mutex::new(false), changed: Condvar::new() })
    }

    pub fn signal(&self) {
        *lock(&self.is_signalled) = true;
        self.changed.notify_one();
    }

    pub fn wait(&self, _descriptors: &mut [libc::pollfd], _limit: Duration) {
        let mut is_signalled = lock(&self.is_signalled);
        while !*is_signalled {
            is_signalled = self.changed.wait(is_signalled).expect("loom's mutexes are never poisoned");
        }
        *is_signalled = false;
    }
}
