//! Passes requests to start, stop or roll over a run to a live source, and tells the session how the source's
//! runs have ended. Neither side locks or allocates.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU8, Ordering};

use crossbeam_queue::ArrayQueue;
use readout_runtime::RunId;

/// How many ends of runs can wait for the session, which takes them at each report of an end.
const MAX_ENDS: usize = 64;

/// What an operator can ask a live source to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunRequest {
    /// Close the run, if one is open, and open another at the next frame.
    Start = 1,
    /// Close the run, and ignore frames until the next `Start`.
    Stop = 2,
}

/// A request to close a run and open the next, with no frame between them.
#[derive(Clone, Copy, Debug)]
pub struct Rollover {
    /// The run to close. The request has no effect on any other.
    pub run: RunId,
    /// The next run begins with the first frame that starts at this time on the crate's clock, or later.
    pub from_ns: i64,
}

/// Why a source has ended a run, in the cases that the session cannot tell for itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EndCause {
    /// The source has carried out a [`Rollover`], and opens the next run at once.
    Rollover,
    /// The links have sent an End event.
    EndEvent,
}

/// The requests that one source has yet to carry out. Clones share them.
#[derive(Clone, Debug, Default)]
pub struct RunRequests(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    request: AtomicU8,
    rollover: ArrayQueue<Rollover>,
    ends: ArrayQueue<(RunId, EndCause)>,
    reached_ns: AtomicI64,
}

impl Default for Shared {
    fn default() -> Self {
        Self {
            request: 0.into(),
            rollover: ArrayQueue::new(1),
            ends: ArrayQueue::new(MAX_ENDS),
            reached_ns: 0.into(),
        }
    }
}

impl RunRequests {
    /// Submits a request, which replaces any that is still pending.
    pub fn submit(&self, request: RunRequest) {
        self.0.request.store(request as u8, Ordering::Release);
    }

    /// Whether the source has yet to finish the last request.
    pub fn is_pending(&self) -> bool {
        self.0.request.load(Ordering::Acquire) != 0
    }

    /// Returns the request that the source has yet to carry out.
    #[inline]
    pub fn pending(&self) -> Option<RunRequest> {
        let code = self.0.request.load(Ordering::Acquire);
        [RunRequest::Start, RunRequest::Stop].into_iter().find(|&request| request as u8 == code)
    }

    /// Marks `request` as carried out. If a different request has replaced it meanwhile, that one stays
    /// pending.
    pub fn finish(&self, request: RunRequest) {
        let _ = self.0.request.compare_exchange(request as u8, 0, Ordering::AcqRel, Ordering::Relaxed);
    }

    /// Submits a rollover, which replaces any that the source has not taken.
    pub fn submit_rollover(&self, rollover: Rollover) {
        self.0.rollover.force_push(rollover);
    }

    /// Takes the rollover that was submitted, if there is one.
    #[inline]
    pub fn take_rollover(&self) -> Option<Rollover> {
        // `is_empty` only reads, whereas `pop` has a memory fence even if the queue is empty.
        if self.0.rollover.is_empty() { None } else { self.0.rollover.pop() }
    }

    /// Tells the session why `run` ends. The source calls this before it ends the run.
    pub fn report_end(&self, run: RunId, cause: EndCause) {
        self.0.ends.force_push((run, cause));
    }

    /// Takes the oldest of the ends that the source has reported.
    pub fn take_end(&self) -> Option<(RunId, EndCause)> {
        self.0.ends.pop()
    }

    /// Sets the value of [`Self::reached_ns`].
    #[inline]
    pub fn set_reached_ns(&self, time_ns: i64) {
        self.0.reached_ns.store(time_ns, Ordering::Relaxed);
    }

    /// The end of the last frame that the source has sent in its open run, on the crate's clock. It is 0 if
    /// there is no such frame.
    pub fn reached_ns(&self) -> i64 {
        self.0.reached_ns.load(Ordering::Relaxed)
    }
}
