//! How one version of a graph hands over to the next.
//!
//! The next version is wired whole, beside the running one. Each source then sends a switch down its old
//! arcs and goes on in its new ones. A station that meets the switch has seen all that came before it, and
//! leaves its engine to its heir, which has been waiting with all that came after. So every actor changes at
//! the same place in the data, and no thread waits for another.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::Sender;

use crate::instance::Instance;
use crate::junction::Junction;
use crate::{Report, Stop, lock};

/// Something that passes from a station to its heir.
pub(crate) struct HandoffSlot<T> {
    wanted: AtomicBool,
    ready: AtomicBool,
    pub value: Mutex<Option<T>>,
}

impl<T> Default for HandoffSlot<T> {
    fn default() -> Self {
        Self { wanted: false.into(), ready: false.into(), value: Mutex::new(None) }
    }
}

impl<T> HandoffSlot<T> {
    /// Says that there is an heir, which may bring a value of its own.
    pub fn want(&self, value: Option<T>) {
        *lock(&self.value) = value;
        self.wanted.store(true, Ordering::Release);
    }

    pub fn is_wanted(&self) -> bool {
        self.wanted.load(Ordering::Acquire)
    }

    /// Lets the heir go on, with `value` unless it has brought its own.
    pub fn leave(&self, value: Option<T>) {
        let mut slot = lock(&self.value);
        *slot = slot.take().or(value);
        self.ready.store(true, Ordering::Release);
    }

    pub fn take(&self) -> Option<T> {
        self.ready.load(Ordering::Acquire).then(|| lock(&self.value).take())?
    }
}

/// What one actor leaves.
#[derive(Default)]
pub(crate) struct Handoff {
    pub instance: HandoffSlot<Instance>,
    pub junction: HandoffSlot<Box<Junction>>,
}

/// What all the stations of one version of a graph share. The last to let go says so.
pub(crate) struct Generation {
    pub stop: Stop,
    pub reports: Sender<Report>,
    /// Asks the sources to switch. It is set only while `ended` is held, and false.
    pub switch: AtomicBool,
    /// Whether a source has closed its arcs, so that no switch can follow.
    pub ended: Mutex<bool>,
}

impl Drop for Generation {
    fn drop(&mut self) {
        let _ = self.reports.send(Report::Drained);
    }
}
