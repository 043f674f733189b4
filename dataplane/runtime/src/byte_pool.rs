//! The pool that stores received records, from their arrival until the last engine has read them.
//!
//! Records are packed into the pages of one large mapping. A page is freed when no record in it is in use.
//! The lowest free page is always taken first. So as long as the engines keep up, a few pages are reused and
//! stay in the CPU cache, and the rest of the mapping is never touched.

use std::io;
use std::ops::{Deref, Range};
use std::ptr::NonNull;
use std::sync::Arc;

use memmap2::MmapRaw;

use crate::std_or_loom::ArrayQueue;
use crate::{Batch, Pool, Shared, map_memory};

pub(crate) const PAGE_BYTES: usize = 256 << 10;

/// The pool's memory. It stays mapped until the pool and every [`Lease`] on its pages have been dropped.
struct Region {
    map: MmapRaw,
    /// The ranges of pages that any thread has released, and that the pool has not yet marked as free.
    freed: ArrayQueue<Range<usize>>,
}

/// Owns consecutive pages of the pool's memory or, if the pool was full, a buffer on the heap. A lease
/// implements [`Batch`] only so that it is reference-counted and reused without allocating.
#[derive(Default)]
struct Lease {
    pages: Option<(Arc<Region>, Range<usize>)>,
    heap: Vec<u8>,
}

impl Batch for Lease {
    fn clear(&mut self) {
        if let Some((region, pages)) = std::mem::take(self).pages {
            // The push cannot fail, because the queue has room for every page.
            let _ = region.freed.push(pages);
        }
    }
}

/// A counted reference to a byte string in a [`BytePool`].
#[derive(Clone)]
pub struct Bytes {
    bytes: NonNull<[u8]>,
    lease: Shared<Lease>,
}

// SAFETY: the bytes are never written again, and the lease, which is `Send + Sync`, keeps them alive.
unsafe impl Send for Bytes {}
// SAFETY: the bytes are never written again, and the lease, which is `Send + Sync`, keeps them alive.
unsafe impl Sync for Bytes {}

impl Deref for Bytes {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: `BytePool::store` wrote these bytes, and the lease keeps them from being reused.
        unsafe { self.bytes.as_ref() }
    }
}

/// Stores byte strings. One thread stores them, and any thread may read and release them.
pub struct BytePool {
    region: Arc<Region>,
    /// Whether each page is free.
    free: Vec<bool>,
    leases: Pool<Lease>,
    /// The unused rest of the most recently leased pages, where the next byte string goes. It is never read.
    unwritten: Option<Bytes>,
}

impl BytePool {
    /// Maps a pool of about `bytes`. When the pool is full it allocates on the heap, so that no data is lost.
    pub fn new(bytes: usize) -> io::Result<Self> {
        let map = MmapRaw::from(map_memory(bytes)?);
        let pages = map.len() / PAGE_BYTES;
        let region = Arc::new(Region { map, freed: ArrayQueue::new(pages) });
        Ok(Self { region, free: vec![true; pages], leases: Pool::new(pages), unwritten: None })
    }

    /// Copies `bytes` into the pool.
    #[inline]
    pub fn store(&mut self, bytes: &[u8]) -> Bytes {
        self.unwritten.take_if(|room| room.bytes.len() < bytes.len());
        let mut room = self.unwritten.take().unwrap_or_else(|| self.lease(bytes.len()));
        let start = room.bytes.cast::<u8>();
        // SAFETY: `room` is at least as long as `bytes`, and no `Bytes` that was handed out overlaps it.
        let rest = unsafe {
            start.copy_from_nonoverlapping(NonNull::from(bytes).cast(), bytes.len());
            start.add(bytes.len())
        };
        room.bytes = NonNull::slice_from_raw_parts(rest, room.bytes.len() - bytes.len());
        let lease = self.unwritten.insert(room).lease.clone();
        Bytes { bytes: NonNull::slice_from_raw_parts(start, bytes.len()), lease }
    }

    /// Leases enough consecutive pages for `bytes`, and returns them as one unwritten byte string.
    fn lease(&mut self, bytes: usize) -> Bytes {
        while let Some(pages) = self.region.freed.pop() {
            self.free[pages].fill(true);
        }
        let count = bytes.div_ceil(PAGE_BYTES).max(1);
        let mut lease = self.leases.draft();
        let start = match self.free.windows(count).position(|pages| pages.iter().all(|&free| free)) {
            Some(first) => {
                self.free[first..first + count].fill(false);
                lease.pages = Some((Arc::clone(&self.region), first..first + count));
                self.region.map.as_mut_ptr().wrapping_add(first * PAGE_BYTES)
            }
            None => {
                lease.heap.reserve_exact(count * PAGE_BYTES);
                lease.heap.as_mut_ptr()
            }
        };
        let start = NonNull::new(start).expect("neither a mapping nor a vector is at address 0");
        Bytes { bytes: NonNull::slice_from_raw_parts(start, count * PAGE_BYTES), lease: lease.share() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn held_bytes_are_never_overwritten_even_past_the_pool_s_size() {
        let mut pool = BytePool::new(1).unwrap();
        let mut held = Vec::new();
        for round in 0..400_usize {
            let content = vec![round as u8; round * round * 37 % 700_000];
            held.push((pool.store(&content), content));
            if round % 10 != 0 {
                held.swap_remove(round * 7 % held.len());
            }
        }
        drop(pool);
        assert!(held.iter().all(|(stored, content)| **stored == **content));
    }

    #[test]
    fn a_stream_that_keeps_up_reuses_one_page() {
        let mut pool = BytePool::new(8 << 20).unwrap();
        let start = pool.store(&[]).as_ptr().addr();
        assert!((0..1000).all(|_| pool.store(&[1; 10_000]).as_ptr().addr() - start < PAGE_BYTES));
    }
}
