//! What engines show to the page. Only cold threads show anything, so a reader can delay no hot one.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use serde_json::Value;

/// Something that an engine keeps up to date for people to look at.
pub trait Monitor: Send {
    /// Its content. `part` chooses what is given in detail, such as a channel.
    fn to_json(&self, part: Option<&str>) -> Value;

    /// Its content as CSV, if it has such a form.
    fn table(&self) -> Option<String> {
        None
    }

    /// From now on it shows only what is new. What it saves in the run is not affected.
    fn clear(&mut self) {}
}

/// An exhibit, shared between its engine and the gallery.
pub struct SharedMonitor<E: ?Sized>(Arc<Mutex<E>>);

impl<E: ?Sized> SharedMonitor<E> {
    /// Waits for the other side to finish with it.
    pub fn lock(&self) -> MutexGuard<'_, E> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

type Hung = (Arc<str>, Weak<Mutex<dyn Monitor>>);

/// The exhibits of one graph, by actor. Clones share them.
#[derive(Clone, Default)]
pub struct Monitors(Arc<Mutex<Vec<Hung>>>);

impl Monitors {
    /// Shows an exhibit for as long as the result is kept.
    pub fn register<E: Monitor + 'static>(&self, actor: &Arc<str>, monitor: E) -> SharedMonitor<E> {
        let own = Arc::new(Mutex::new(monitor));
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        all.retain(|(_, other)| other.strong_count() > 0);
        all.push((Arc::clone(actor), Arc::downgrade(&own) as _));
        SharedMonitor(own)
    }

    /// The exhibit of an actor's newest engine.
    pub fn find(&self, actor: &str) -> Option<SharedMonitor<dyn Monitor>> {
        let all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        all.iter()
            .rev()
            .filter(|(name, _)| **name == *actor)
            .find_map(|(_, monitor)| monitor.upgrade())
            .map(SharedMonitor)
    }
}
