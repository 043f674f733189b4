//! The protocol by which a running graph is replaced with its next version.
//!
//! The whole next version is built beside the running one. Each source then sends a `Switch` message into its
//! old rings, and continues in its new ones. An old station that receives the `Switch` has processed all the
//! earlier data. It hands its engine to its *successor*, the new station of the same actor, where the later
//! data is already queued. So every actor changes at the same place in the data, and no thread waits for
//! another.

use std::sync::mpsc::Sender;

use crate::std_or_loom::{AtomicBool, Mutex, Ordering, lock};
use crate::{Report, Stop};

/// Passes one value from a station to its successor, the same actor's station in the next graph version.
pub(crate) struct HandoffSlot<T> {
    is_requested: AtomicBool,
    is_ready: AtomicBool,
    value: Mutex<Option<T>>,
}

impl<T> Default for HandoffSlot<T> {
    fn default() -> Self {
        Self { is_requested: false.into(), is_ready: false.into(), value: Mutex::new(None) }
    }
}

impl<T> HandoffSlot<T> {
    /// Tells the old station that a new one will succeed it. If a `replacement` is given, the new station
    /// will take that in place of the old station's value.
    pub fn request(&self, replacement: Option<T>) {
        *lock(&self.value) = replacement;
        self.is_requested.store(true, Ordering::Release);
    }

    /// Whether a station in the next version of the graph has asked for the value.
    pub fn is_requested(&self) -> bool {
        self.is_requested.load(Ordering::Acquire)
    }

    /// Calls `transfer` with the replacement given to [`Self::request`], if there is one, so that the old
    /// station can move its state into that replacement.
    pub fn with_replacement<R>(&self, transfer: impl FnOnce(&mut T) -> R) -> Option<R> {
        lock(&self.value).as_mut().map(transfer)
    }

    /// Completes the handoff, so that the new station can start. The new station gets `value`, unless a
    /// replacement was given to [`Self::request`].
    pub fn complete(&self, value: Option<T>) {
        let mut slot = lock(&self.value);
        *slot = slot.take().or(value);
        self.is_ready.store(true, Ordering::Release);
    }

    /// Takes the value for the new station. Returns `None` until the old station has completed the handoff.
    pub fn take(&self) -> Option<T> {
        if self.is_ready.load(Ordering::Acquire) { lock(&self.value).take() } else { None }
    }
}

/// The state that all the stations of one version of a graph share. Dropping it sends [`Report::Drained`].
pub(crate) struct GraphVersion {
    pub stop: Stop,
    pub reports: Sender<Report>,
    /// Asks the sources to switch to the next graph version. It is set only while `has_ended` is locked and
    /// false.
    switch: AtomicBool,
    /// Whether a source has closed its rings, so that no `Switch` can be sent through them.
    has_ended: Mutex<bool>,
}

impl GraphVersion {
    pub fn new(stop: Stop, reports: Sender<Report>) -> Self {
        Self { stop, reports, switch: false.into(), has_ended: Mutex::new(false) }
    }

    /// Calls `request_handoffs`, and then requests the sources to switch to the next version. If a source has
    /// already ended, does neither and returns false.
    pub fn try_switch(&self, request_handoffs: impl FnOnce()) -> bool {
        let has_ended = lock(&self.has_ended);
        if *has_ended {
            return false;
        }
        request_handoffs();
        self.switch.store(true, Ordering::Release);
        true
    }

    #[inline]
    pub fn is_switch_requested(&self) -> bool {
        self.switch.load(Ordering::Acquire)
    }

    /// Called by a source that has finished. Returns true if the source may close its rings, which rules out
    /// any later change of the graph. Returns false if a change has already been requested: the source must
    /// then switch, and its station in the new graph closes the rings.
    pub fn try_end(&self) -> bool {
        let mut has_ended = lock(&self.has_ended);
        *has_ended |= !self.is_switch_requested();
        *has_ended
    }
}

impl Drop for GraphVersion {
    fn drop(&mut self) {
        let _ = self.reports.send(Report::Drained);
    }
}
