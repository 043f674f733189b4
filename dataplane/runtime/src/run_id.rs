//! What identifies a run within the process, and what engines know about it.

use std::sync::atomic::{AtomicU64, Ordering};

/// Identifies a run within this process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RunId(pub(crate) u64);

impl RunId {
    /// Returns an id that this process has not used before.
    pub fn unique() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

/// What an engine knows about a run.
#[derive(Clone, Copy, Debug)]
pub struct Run {
    /// The run's id within this process.
    pub id: RunId,
    /// The run number that the senders gave, if any.
    pub number: Option<u32>,
    /// The length of each frame.
    pub frame_ns: u32,
    /// Whether the engine has missed the beginning of the run.
    pub under_way: bool,
}
