//! Gives ids to the items that an actor has made, as they leave it.
//!
//! This is done in the actor's last station, which comes after its replicas. So the ids follow the order of
//! the stream, and do not depend on batches, threads or replicas.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use crate::{AnyBatch, RunId};

/// How an actor's new items are numbered.
#[derive(Clone, Debug)]
pub struct Numbering {
    /// The id of the first item.
    pub first: u64,
    /// Whether the count starts again with each run.
    pub per_run: bool,
    /// Every version of the graph must give the actor the same one.
    pub count: Arc<ItemCount>,
}

/// How many items an actor has numbered. One station writes it at a time.
#[derive(Debug, Default)]
pub struct ItemCount {
    items: AtomicU64,
    /// The run that the last of them was in.
    run: AtomicU64,
}

/// Whether a station has numbered its last batch.
pub(crate) type Finished = Arc<AtomicBool>;

/// One station's use of a [`Numbering`].
pub(crate) struct Numberer {
    numbering: Numbering,
    /// That of the same actor in the graph before, until it is set.
    earlier: Option<Finished>,
    finished: Finished,
}

impl Numberer {
    pub fn new(numbering: Numbering, earlier: Option<Finished>, finished: Finished) -> Self {
        Self { numbering, earlier, finished }
    }

    /// Whether the count is this station's to use.
    #[inline]
    pub fn is_ready(&mut self) -> bool {
        self.earlier.take_if(|earlier| earlier.load(Ordering::Acquire));
        self.earlier.is_none()
    }

    #[inline]
    pub fn is_waiting(&self) -> bool {
        self.earlier.is_some()
    }

    /// A run that goes on across a change of the graph is started twice, and keeps its count.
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
