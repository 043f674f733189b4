//! The synchronisation types for the code that is model-checked: the usual ones, or loom's under `cfg(loom)`.
//!
//! `scripts/model-check` sets `cfg(loom)`, and runs the tests in `loom_models`. In a normal build everything
//! here is a re-export or a transparent wrapper, and costs nothing.

#[cfg(loom)]
mod loom_substitutes;

pub(crate) use std::sync::atomic::Ordering;
#[cfg(not(loom))]
pub(crate) use std::sync::{
    Mutex,
    atomic::{AtomicBool, AtomicU64, AtomicUsize, fence},
};

#[cfg(not(loom))]
pub(crate) use crossbeam_queue::{ArrayQueue, SegQueue};
#[cfg(loom)]
pub(crate) use loom::sync::{
    Mutex,
    atomic::{AtomicBool, AtomicU64, AtomicUsize, fence},
};
#[cfg(not(loom))]
pub(crate) use rtrb::{Consumer, Producer, PushError, RingBuffer};

#[cfg(loom)]
pub(crate) use self::loom_substitutes::{
    ArrayQueue, Consumer, Event, Producer, PushError, RingBuffer, SegQueue, UnsafeCell, lock,
};
#[cfg(not(loom))]
pub(crate) use crate::lock;

/// An `UnsafeCell` for data that atomics guard. Callers say whether they read or write, so that the version
/// used under loom can detect data races.
#[cfg(not(loom))]
#[repr(transparent)]
pub(crate) struct UnsafeCell<T>(std::cell::UnsafeCell<T>);

#[cfg(not(loom))]
impl<T> UnsafeCell<T> {
    pub fn new(value: T) -> Self {
        Self(std::cell::UnsafeCell::new(value))
    }

    #[inline]
    pub fn for_reading(&self) -> *const T {
        self.0.get()
    }

    #[inline]
    pub fn for_writing(&self) -> *mut T {
        self.0.get()
    }
}

/// Declares a static [`Mutex`]. Under loom the mutex is created afresh for each execution of a model.
macro_rules! static_mutex {
    ($(#[$attribute:meta])* static $name:ident: $type:ty = $value:expr;) => {
        #[cfg(not(loom))]
        $(#[$attribute])*
        static $name: $type = $value;

        #[cfg(loom)]
        loom::lazy_static! {
            $(#[$attribute])*
            static ref $name: $type = $value;
        }
    };
}
pub(crate) use static_mutex;
