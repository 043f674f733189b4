//! When each frame was due and when it left, for `readout bench`.

use std::time::Instant;

/// The times of frames that were sent at the true rate. A frame is due as it ends, as a VTP's is.
#[derive(Clone, Debug, Default)]
pub struct SendTimes {
    /// When the first was due.
    pub first_due: Option<Instant>,
    /// For each frame, how long after it was due the emulator began to write it.
    pub late_ns: Vec<u64>,
}

impl SendTimes {
    /// One that keeps the first `frames`. Its memory is touched now, so that no frame waits for a page.
    pub(crate) fn new(frames: usize) -> Self {
        let mut late_ns = std::hint::black_box(vec![u64::MAX; frames]);
        late_ns.clear();
        Self { first_due: None, late_ns }
    }

    /// Notes that a frame is leaving.
    pub(crate) fn note(&mut self, due: Instant) {
        if self.late_ns.len() < self.late_ns.capacity() {
            self.first_due.get_or_insert(due);
            self.late_ns.push(due.elapsed().as_nanos() as u64);
        }
    }
}
