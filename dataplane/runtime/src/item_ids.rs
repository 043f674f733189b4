//! Gives ids to the items, such as events, that an actor has created, as they leave the actor.
//!
//! The numbering is done at the actor's output, after the batches of its replicas have been put back in
//! order. So the ids follow the order of the data, and do not depend on batches, threads or replicas.

use std::sync::Arc;

use crate::std_or_loom::{AtomicBool, AtomicU64, Ordering};
use crate::{AnyBatch, RunId};

/// How an actor's new items are numbered.
#[derive(Clone, Debug)]
pub struct Numbering {
    /// The id of the first item.
    pub first: u64,
    /// Whether the count starts again with each run.
    pub per_run: bool,
    /// How many items have been numbered. Every version of the graph must give the actor the same `Arc`.
    pub count: Arc<ItemCount>,
}

/// How many items an actor has numbered. Only one station writes the count at a time.
#[derive(Debug, Default)]
pub struct ItemCount {
    items: AtomicU64,
    /// The id of the run that was started last.
    run: AtomicU64,
}

/// A flag that a [`Numberer`] sets when it has given ids to the items of its last batch.
pub(crate) type FinishedFlag = Arc<AtomicBool>;

/// Gives ids to the new items in one actor's output, for one version of the graph.
pub(crate) struct Numberer {
    numbering: Numbering,
    /// The `finished` flag of this actor's numberer in the previous version of the graph. It becomes `None`
    /// once that flag has been seen to be set.
    predecessor: Option<FinishedFlag>,
    finished: FinishedFlag,
}

impl Numberer {
    pub fn new(numbering: Numbering, predecessor: Option<FinishedFlag>, finished: FinishedFlag) -> Self {
        Self { numbering, predecessor, finished }
    }

    /// Checks whether the numberer of the previous graph version has finished, so that this one may continue
    /// the count of items.
    #[inline]
    pub fn is_ready(&mut self) -> bool {
        self.predecessor.take_if(|finished| finished.load(Ordering::Acquire));
        self.predecessor.is_none()
    }

    /// Whether the numberer of the previous graph version had not finished when [`is_ready`](Self::is_ready)
    /// last checked.
    #[inline]
    pub fn is_waiting(&self) -> bool {
        self.predecessor.is_some()
    }

    /// Resets the count of items if ids restart with each run and `run` is new. When the graph changes during
    /// a run, this is called again for the same run, and the count is kept.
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
