//! Records when each frame was due and how late it was sent, for `readout bench`.

use std::time::Instant;

/// The send times of frames that were sent at the true rate. As on a VTP, a frame is due to be sent at the
/// moment that its time interval ends.
#[derive(Clone, Debug, Default)]
pub struct SendTimes {
    /// When the first frame was due.
    pub first_due: Option<Instant>,
    /// For each frame, how long after it was due the emulator began to write it.
    pub late_ns: Vec<u64>,
}

impl SendTimes {
    /// Reserves room for the first `frames` frames. The memory is touched now, so that no frame waits for a
    /// page fault.
    pub(crate) fn new(frames: usize) -> Self {
        let mut late_ns = std::hint::black_box(vec![u64::MAX; frames]);
        late_ns.clear();
        Self { first_due: None, late_ns }
    }

    /// Records that a frame which was due at `due` is being sent now.
    pub(crate) fn note(&mut self, due: Instant) {
        if self.late_ns.len() < self.late_ns.capacity() {
            self.first_due.get_or_insert(due);
            self.late_ns.push(due.elapsed().as_nanos() as u64);
        }
    }
}
