//! Whether each thread is making progress. One with no work still goes its round whenever it wakes.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use crate::{Thread, lock};

/// A thread that has not begun a round for this long has stalled.
pub const STALL_TIME: Duration = Duration::from_secs(2);

/// No more than this is counted between two looks, so that a process that was stopped has not hung.
pub(crate) const LONGEST_LOOK: Duration = Duration::from_millis(200);

/// One thread's sign of life.
#[derive(Default)]
pub(crate) struct Heartbeat(AtomicBool);

impl Heartbeat {
    #[inline]
    pub fn beat(&self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

struct Watched {
    thread: Thread,
    heartbeat: Weak<Heartbeat>,
    silence: Duration,
    looked_at: Instant,
}

/// The pulses of a graph's threads. Clones share them, and any thread may look.
#[derive(Clone, Default)]
pub struct Heartbeats(Arc<Mutex<Vec<Watched>>>);

impl Heartbeats {
    /// Watches a thread for as long as the result is held.
    pub(crate) fn add(&self, thread: Thread) -> Arc<Heartbeat> {
        let own = Arc::default();
        let heartbeat = Arc::downgrade(&own);
        let silence = Duration::ZERO;
        let looked_at = Instant::now();
        lock(&self.0).push(Watched { thread, heartbeat, silence, looked_at });
        own
    }

    /// The threads that have stalled. Time passes for them only while someone looks five times a second, as
    /// [`Graph::report`](crate::Graph::report) does.
    pub fn stalled(&self) -> Vec<Thread> {
        let mut all = lock(&self.0);
        let now = Instant::now();
        all.retain_mut(|Watched { heartbeat, silence, looked_at, .. }| {
            let Some(heartbeat) = heartbeat.upgrade() else { return false };
            let passed = (now - std::mem::replace(looked_at, now)).min(LONGEST_LOOK);
            *silence =
                if heartbeat.0.swap(false, Ordering::Relaxed) { Duration::ZERO } else { *silence + passed };
            true
        });
        all.iter()
            .filter(|watched| watched.silence >= STALL_TIME)
            .map(|watched| watched.thread.clone())
            .collect()
    }
}
