//! Detects stalled threads, and tells how busy each thread is. A worker thread sets its heartbeat flag on
//! every pass of its loop, even when it has no work.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use crate::{Thread, lock};

/// A worker thread has stalled if it has not begun a new pass of its loop for this long.
pub const STALL_TIME: Duration = Duration::from_secs(2);

/// The most time that is counted between two checks of a thread. Without this limit, every thread would seem
/// to have hung after the whole process was suspended.
pub(crate) const MAX_CHECK_INTERVAL: Duration = Duration::from_millis(200);

/// What one thread shows of its progress.
#[derive(Default)]
pub(crate) struct Heartbeat {
    /// The thread sets this, and each check clears it.
    has_beaten: AtomicBool,
    busy_ns: AtomicU64,
}

impl Heartbeat {
    /// Shows that the thread is alive. `busy_ns` is the total time for which it has had work.
    #[inline]
    pub fn beat(&self, busy_ns: u64) {
        self.has_beaten.store(true, Ordering::Relaxed);
        self.busy_ns.store(busy_ns, Ordering::Relaxed);
    }
}

struct WatchedThread {
    thread: Thread,
    heartbeat: Weak<Heartbeat>,
    since_last_beat: Duration,
    checked_at: Instant,
}

/// The heartbeats of a graph's threads. Clones of this value share one list, which any thread may check.
#[derive(Clone, Default)]
pub struct Heartbeats(Arc<Mutex<Vec<WatchedThread>>>);

impl Heartbeats {
    /// Watches a thread until the returned heartbeat is dropped.
    pub(crate) fn add(&self, thread: Thread) -> Arc<Heartbeat> {
        let heartbeat = Arc::default();
        lock(&self.0).push(WatchedThread {
            thread,
            heartbeat: Arc::downgrade(&heartbeat),
            since_last_beat: Duration::ZERO,
            checked_at: Instant::now(),
        });
        heartbeat
    }

    /// For each thread of built-in hot engines, the total time for which it has had work. The system's figure
    /// for CPU time cannot show this, because such a thread spins between frames.
    pub fn busy_times(&self) -> Vec<(Thread, Duration)> {
        let busy_time = |watched: &WatchedThread| {
            let busy_ns = watched.heartbeat.upgrade()?.busy_ns.load(Ordering::Relaxed);
            Some((watched.thread.clone(), Duration::from_nanos(busy_ns)))
        };
        lock(&self.0).iter().filter(|watched| watched.thread.is_critical()).filter_map(busy_time).collect()
    }

    /// Checks every thread, and returns those that have stalled. A stall is timed correctly only if this is
    /// called at least five times a second, as [`Graph::next_report`](crate::Graph::next_report) does.
    pub fn stalled(&self) -> Vec<Thread> {
        let mut threads = lock(&self.0);
        let now = Instant::now();
        threads.retain_mut(|watched| {
            let Some(heartbeat) = watched.heartbeat.upgrade() else { return false };
            if heartbeat.has_beaten.swap(false, Ordering::Relaxed) {
                watched.since_last_beat = Duration::ZERO;
            } else {
                watched.since_last_beat += (now - watched.checked_at).min(MAX_CHECK_INTERVAL);
            }
            watched.checked_at = now;
            true
        });
        let stalled = threads.iter().filter(|watched| watched.since_last_beat >= STALL_TIME);
        stalled.map(|watched| watched.thread.clone()).collect()
    }
}
