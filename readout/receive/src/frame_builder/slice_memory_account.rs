//! A slice as the frame builder stores it, and the accounting of the memory that such slices use.

use readout_data::StrayReason;

/// The memory that is counted for each slice in the builder, on top of the slice's own bytes.
const OVERHEAD_BYTES: usize = 128;

/// A slice, with the facts about it that the builder uses.
pub struct NumberedSlice<S> {
    /// The frame that the slice belongs in.
    pub(super) number: u64,
    /// A hash that is equal for repeats of one slice, and is never 0.
    pub(super) fingerprint: u64,
    bytes: usize,
    /// Whether an upstream frame builder marked the slice's frame as incomplete.
    pub(super) is_faulty: bool,
    /// Whether the previous slice on the same link had the previous frame number.
    pub(super) is_in_sequence: bool,
    slice: S,
}

impl<S> NumberedSlice<S> {
    pub fn new(number: u64, fingerprint: u64, bytes: usize, is_faulty: bool, slice: S) -> Self {
        Self { number, fingerprint, bytes, is_faulty, is_in_sequence: false, slice }
    }
}

/// Counts the bytes of the slices in the builder, and collects the slices that belong in no frame.
pub struct SliceAccount<S> {
    /// The slices that have been set aside, for the builder's owner to take.
    pub strays: Vec<(StrayReason, S)>,
    held_bytes: usize,
}

impl<S> Default for SliceAccount<S> {
    fn default() -> Self {
        Self { strays: Vec::with_capacity(4096), held_bytes: 0 }
    }
}

impl<S> SliceAccount<S> {
    pub(super) fn held_bytes(&self) -> usize {
        self.held_bytes
    }

    /// Counts a slice that enters the builder.
    pub(super) fn hold(&mut self, slice: &NumberedSlice<S>) {
        self.held_bytes += slice.bytes + OVERHEAD_BYTES;
    }

    /// Stops counting a slice that leaves the builder, and unwraps it.
    pub(super) fn release(&mut self, slice: NumberedSlice<S>) -> S {
        self.held_bytes -= slice.bytes + OVERHEAD_BYTES;
        slice.slice
    }

    /// Stops counting a slice that belongs in no frame, and moves it to [`Self::strays`].
    pub(super) fn set_aside(&mut self, reason: StrayReason, slice: NumberedSlice<S>) {
        let slice = self.release(slice);
        self.strays.push((reason, slice));
    }
}
