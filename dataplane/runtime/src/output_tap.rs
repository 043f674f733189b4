//! Taps, through which another thread samples an actor's output, as `ctl tap` does.

use std::sync::atomic::{AtomicUsize, Ordering};

use crossbeam_queue::ArrayQueue;

use crate::AnyBatch;

/// Samples an actor's output. While nobody has the tap open, it costs the actor one atomic load for each
/// batch.
pub struct Tap {
    readers: AtomicUsize,
    samples: ArrayQueue<AnyBatch>,
}

impl Default for Tap {
    fn default() -> Self {
        Self { readers: AtomicUsize::new(0), samples: ArrayQueue::new(64) }
    }
}

impl Tap {
    /// Starts to sample, and continues until the returned value is dropped. If the tap has several readers,
    /// each sample goes to only one of them.
    pub fn open(&self) -> Samples<'_> {
        if self.readers.fetch_add(1, Ordering::Relaxed) == 0 {
            while self.samples.pop().is_some() {}
        }
        Samples(self)
    }

    #[inline]
    pub(crate) fn is_open(&self) -> bool {
        self.readers.load(Ordering::Relaxed) > 0
    }

    /// Keeps `batch` as a sample, if the tap is open and has room, and the batch is not empty.
    #[inline]
    pub(crate) fn offer(&self, batch: &AnyBatch) {
        if self.is_open() && batch.count(None) > 0 {
            let _ = self.samples.push(batch.clone());
        }
    }
}

/// An open tap. While its queue of samples is full, further batches are not sampled.
pub struct Samples<'a>(&'a Tap);

impl Samples<'_> {
    /// Removes and returns the oldest sample.
    pub fn take(&self) -> Option<AnyBatch> {
        self.0.samples.pop()
    }
}

impl Drop for Samples<'_> {
    fn drop(&mut self) {
        if self.0.readers.fetch_sub(1, Ordering::Relaxed) == 1 {
            while self.take().is_some() {}
        }
    }
}
