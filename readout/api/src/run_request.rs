//! An operator's run control, on its way to a live source.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

/// What an operator can ask.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunRequest {
    /// Close the run, if one is open, and open another at the next frame.
    Start = 1,
    /// Close the run, and take no frames until the next.
    Stop = 2,
}

/// The order that one source has yet to carry out. Clones share it.
#[derive(Clone, Debug, Default)]
pub struct RunRequests(Arc<AtomicU8>);

impl RunRequests {
    /// Gives an order, in place of any that is pending.
    pub fn submit(&self, order: RunRequest) {
        self.0.store(order as u8, Ordering::Release);
    }

    /// Whether the source has yet to finish with it.
    pub fn is_pending(&self) -> bool {
        self.0.load(Ordering::Acquire) != 0
    }

    #[inline]
    pub fn pending(&self) -> Option<RunRequest> {
        let code = self.0.load(Ordering::Acquire);
        [RunRequest::Start, RunRequest::Stop].into_iter().find(|&order| order as u8 == code)
    }

    /// Notes that `order` has been carried out. A newer one stays for the next turn.
    pub fn finish(&self, order: RunRequest) {
        let _ = self.0.compare_exchange(order as u8, 0, Ordering::AcqRel, Ordering::Relaxed);
    }
}
