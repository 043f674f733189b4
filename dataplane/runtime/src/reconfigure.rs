//! The protocol by which a running graph is replaced with its next version.
//!
//! The whole next version is wired beside the running one. Each source then sends a `Switch` message into its
//! old rings, and continues in its new ones. An old station that receives the `Switch` has processed all the
//! earlier data. It hands its engine to its *successor*, the new station of the same actor, at which the
//! later data has been queuing. So every actor changes at the same place in the data, and no thread waits for
//! another.

use std::sync::mpsc::Sender;

use crate::sync::{AtomicBool, Mutex, Ordering, lock};
use crate::{Report, Stop};

/// Passes one value from a station to its successor.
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
    /// Marks that the station has a successor. If a `replacement` is given, the successor will take that in
    /// place of the old station's value.
    pub fn request(&self, replacement: Option<T>) {
        *lock(&self.value) = replacement;
        self.is_requested.store(true, Ordering::Release);
    }

    /// Whether the station has a successor.
    pub fn is_requested(&self) -> bool {
        self.is_requested.load(Ordering::Acquire)
    }

    /// Lets the old station transfer its state to the successor's replacement value, if there is one.
    pub fn with_replacement<R>(&self, transfer: impl FnOnce(&mut T) -> R) -> Option<R> {
        lock(&self.value).as_mut().map(transfer)
    }

    /// Lets the successor start. The successor gets `value`, unless it has supplied a replacement.
    pub fn complete(&self, value: Option<T>) {
        let mut slot = lock(&self.value);
        *slot = slot.take().or(value);
        self.is_ready.store(true, Ordering::Release);
    }

    /// Takes the value for the successor. Returns `None` until the old station has completed the handoff.
    pub fn take(&self) -> Option<T> {
        if self.is_ready.load(Ordering::Acquire) { lock(&self.value).take() } else { None }
    }
}

/// The state that all the stations of one version of a graph share. Dropping it sends [`Report::Drained`].
pub(crate) struct GraphVersion {
    pub stop: Stop,
    pub reports: Sender<Report>,
    /// Requests the sources to switch. It is set only while `has_ended` is locked and false.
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

    /// Returns whether a source that has finished may close its rings, which rules out any later switch. If a
    /// switch has already been requested, the source must switch instead, and its successor closes.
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
