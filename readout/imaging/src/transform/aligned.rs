//! Numbers that start on a cache line, so that no vector of them lies across two.

use std::ops::{Deref, DerefMut, Range};

const LINE_BYTES: usize = 64;

pub struct Aligned {
    store: Vec<f32>,
    used: Range<usize>,
}

impl Aligned {
    pub fn zeros(len: usize) -> Self {
        let store = vec![0.0; len + LINE_BYTES / size_of::<f32>()];
        let start = store.as_ptr().addr().wrapping_neg() % LINE_BYTES / size_of::<f32>();
        Self { store, used: start..start + len }
    }
}

impl Deref for Aligned {
    type Target = [f32];

    #[inline(always)]
    fn deref(&self) -> &[f32] {
        &self.store[self.used.clone()]
    }
}

impl DerefMut for Aligned {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [f32] {
        &mut self.store[self.used.clone()]
    }
}
