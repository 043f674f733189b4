//! Passes an operator's request to start or stop a run to a live source.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

/// What an operator can ask a live source to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunRequest {
    /// Close the run, if one is open, and open another at the next frame.
    Start = 1,
    /// Close the run, and ignore frames until the next `Start`.
    Stop = 2,
}

/// The request that one source has yet to carry out, if any. Clones share it.
#[derive(Clone, Debug, Default)]
pub struct RunRequests(Arc<AtomicU8>);

impl RunRequests {
    /// Submits a request, which replaces any that is still pending.
    pub fn submit(&self, request: RunRequest) {
        self.0.store(request as u8, Ordering::Release);
    }

    /// Whether the source has yet to finish the last request.
    pub fn is_pending(&self) -> bool {
        self.0.load(Ordering::Acquire) != 0
    }

    /// Returns the request that the source has yet to carry out.
    #[inline]
    pub fn pending(&self) -> Option<RunRequest> {
        let code = self.0.load(Ordering::Acquire);
        [RunRequest::Start, RunRequest::Stop].into_iter().find(|&request| request as u8 == code)
    }

    /// Marks `request` as carried out. If a different request has replaced it meanwhile, that one stays
    /// pending.
    pub fn finish(&self, request: RunRequest) {
        let _ = self.0.compare_exchange(request as u8, 0, Ordering::AcqRel, Ordering::Relaxed);
    }
}
