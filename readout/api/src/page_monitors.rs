//! Monitors: the histograms, spectra and images that engines show on the page.
//!
//! Only cold threads, which may block, update monitors. So a reader that locks a monitor cannot delay live
//! data.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use readout_runtime::lock;
use serde_json::Value;

/// Data that an engine keeps up to date for the page to show.
pub trait Monitor: Send {
    /// Returns the content for the web page. `part` names the piece to give in detail, such as one channel.
    fn to_json(&self, part: Option<&str>) -> Value;

    /// Returns the content as CSV, or `None` if the monitor has no such form.
    fn table(&self) -> Option<String> {
        None
    }

    /// Like [`Self::table`], but for the whole run so far, whether or not the monitor has been cleared.
    fn table_of_run(&self) -> Option<String> {
        self.table()
    }

    /// Makes the monitor show only the data that arrives from now on. What the engine saves in the run's
    /// directory is not affected.
    fn clear(&mut self) {}
}

/// A monitor that is shared between its engine and the threads that read it.
pub struct SharedMonitor<M: ?Sized>(Arc<Mutex<M>>);

impl<M: ?Sized> SharedMonitor<M> {
    /// Locks the monitor, waiting if another thread holds the lock.
    pub fn lock(&self) -> MutexGuard<'_, M> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// An actor's name, and the monitor of one of its instances.
type Registration = (Arc<str>, Weak<Mutex<dyn Monitor>>);

#[derive(Default)]
struct Registry {
    all: Vec<Registration>,
    /// Holds every monitor, once [`Monitors::keep_finished`] has been called.
    kept: Option<Vec<Arc<Mutex<dyn Monitor>>>>,
}

/// The monitors of one graph, by actor. Clones share the list.
#[derive(Clone, Default)]
pub struct Monitors(Arc<Mutex<Registry>>);

impl Monitors {
    /// Registers an actor's monitor. [`Self::find`] can find the monitor until the returned handle is
    /// dropped.
    pub fn register<M: Monitor + 'static>(&self, actor: &Arc<str>, monitor: M) -> SharedMonitor<M> {
        let shared = Arc::new(Mutex::new(monitor));
        let Registry { all, kept } = &mut *lock(&self.0);
        all.retain(|(_, other)| other.strong_count() > 0);
        all.push((Arc::clone(actor), Arc::downgrade(&shared) as _));
        if let Some(kept) = kept {
            kept.push(Arc::clone(&shared) as _);
        }
        SharedMonitor(shared)
    }

    /// Lets [`Self::find`] find monitors even after their engines have finished. A command that reads its
    /// result from a monitor calls this before the graph starts.
    pub fn keep_finished(&self) {
        let Registry { all, kept } = &mut *lock(&self.0);
        *kept = Some(all.iter().filter_map(|(_, monitor)| monitor.upgrade()).collect());
    }

    /// Returns the monitor of an actor's newest instance.
    pub fn find(&self, actor: &str) -> Option<SharedMonitor<dyn Monitor>> {
        lock(&self.0)
            .all
            .iter()
            .rev()
            .filter(|(name, _)| **name == *actor)
            .find_map(|(_, monitor)| monitor.upgrade())
            .map(SharedMonitor)
    }
}
