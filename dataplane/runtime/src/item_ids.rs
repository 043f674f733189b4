//! Gives ids to the items, such as events, that an actor has created, as they leave the actor.
//!
//! The actor's last station, which comes after its replicas, does the numbering. So the ids follow the order
//! of the stream, and do not depend on batches, threads or replicas.

use std::sync::Arc;

use crate::sync::{AtomicBool, AtomicU64, Ordering};
use crate::{AnyBatch, RunId};

/// How an actor's new items are numbered.
#[derive(Clone, Debug)]
pub struct Numbering {
    /// The id of the first item.
    pub first: u64,
    /// Whether the count starts again with each run.
    pub per_run: bool,
    /// The count so far. Every version of the graph must give the actor the same `Arc`.
    pub count: Arc<ItemCount>,
}

/// How many items an actor has numbered. Only one station writes the count at a time.
#[derive(Debug, Default)]
pub struct ItemCount {
    items: AtomicU64,
    /// The id of the run that was started last.
    run: AtomicU64,
}

/// A flag that is set when a station has numbered its last batch.
pub(crate) type FinishedFlag = Arc<AtomicBool>;

/// Numbers the items that leave one station.
pub(crate) struct Numberer {
    numbering: Numbering,
    /// The flag of this actor's numberer in the previous version of the graph. `None` once it is seen set.
    predecessor: Option<FinishedFlag>,
    finished: FinishedFlag,
}

impl Numberer {
    pub fn new(numbering: Numbering, predecessor: Option<FinishedFlag>, finished: FinishedFlag) -> Self {
        Self { numbering, predecessor, finished }
    }

    /// Checks whether the previous numberer has finished, so that this one may use the count.
    #[inline]
    pub fn is_ready(&mut self) -> bool {
        self.predecessor.take_if(|finished| finished.load(Ordering::Acquire));
        self.predecessor.is_none()
    }

    /// Whether [`is_ready`](Self::is_ready) has yet to see the previous numberer finish.
    #[inline]
    pub fn is_waiting(&self) -> bool {
        self.predecessor.is_some()
    }

    /// Resets a per-run count if `run` is new. A run that continues across a change of the graph is started
    /// twice, and keeps its count.
    pub fn start_run(&self, run: RunId) {
        let count = &self.numbering.count;
        if count.run.swap(run.0, Ordering::Relaxed) != run.0 && self.numbering.per_run {
            count.items.store(0, Ordering::Relaxed);
        }
    }

    #[inline]
    pub fn number(&self, batch: &AnyBatch) {
        let items = &self.numbering.count.items;
        let before = items.load(Ordering::Relaxed);
        items.store(before + batch.number(self.numbering.first + before), Ordering::Relaxed);
    }
}

impl Drop for Numberer {
    fn drop(&mut self) {
        self.finished.store(true, Ordering::Release);
    }
}
