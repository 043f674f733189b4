//! A buffer of `f32` that starts on a cache line, so that no SIMD load or store straddles two lines.

use std::ops::{Deref, DerefMut, Range};

const CACHE_LINE_BYTES: usize = 64;

pub struct AlignedBuffer {
    /// The allocation, which is one cache line longer than the buffer.
    storage: Vec<f32>,
    /// The aligned part of `storage`.
    used: Range<usize>,
}

impl AlignedBuffer {
    pub fn zeros(len: usize) -> Self {
        let storage = vec![0.0; len + CACHE_LINE_BYTES / size_of::<f32>()];
        let start = storage.as_ptr().addr().wrapping_neg() % CACHE_LINE_BYTES / size_of::<f32>();
        Self { storage, used: start..start + len }
    }
}

impl Deref for AlignedBuffer {
    type Target = [f32];

    #[inline(always)]
    fn deref(&self) -> &[f32] {
        &self.storage[self.used.clone()]
    }
}

impl DerefMut for AlignedBuffer {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [f32] {
        &mut self.storage[self.used.clone()]
    }
}
