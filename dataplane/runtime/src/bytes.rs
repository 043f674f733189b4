//! Where records lie from their arrival until the last engine has read them.
//!
//! Records are packed into pages of one large mapping. A page is free again when nothing in it is in use.
//! The lowest free page is always taken first, so a stream that is keeping up stays within a few pages,
//! which stay in the cache, and the rest of the mapping is never touched.

use std::io;
use std::ops::{Deref, Range};
use std::ptr::NonNull;
use std::sync::Arc;

use crossbeam_queue::ArrayQueue;
use memmap2::{Advice, MmapMut, MmapOptions, MmapRaw};

use crate::{Batch, Pool, Shared};

const PAGE_BYTES: usize = 256 << 10;
const HUGEPAGE_BYTES: usize = 2 << 20;

/// Maps zeroed memory: on hugepages if enough are reserved, otherwise on ordinary pages.
pub fn map_memory(bytes: usize) -> io::Result<MmapMut> {
    let mut options = MmapOptions::new();
    options.len(bytes.next_multiple_of(HUGEPAGE_BYTES));
    options.clone().huge(None).map_anon().or_else(|_| {
        let map = options.map_anon()?;
        // Only a hint: transparent hugepages may be switched off.
        let _ = map.advise(Advice::HugePage);
        Ok(map)
    })
}

struct Region {
    map: MmapRaw,
    freed: ArrayQueue<Range<usize>>,
}

/// The right to some pages of the region or, when it is full, to some of the heap.
#[derive(Default)]
struct Lease {
    pages: Option<(Arc<Region>, Range<usize>)>,
    heap: Vec<u8>,
}

impl Batch for Lease {
    fn clear(&mut self) {
        if let Some((region, pages)) = std::mem::take(self).pages {
            // There is a place in the queue for every page.
            let _ = region.freed.push(pages);
        }
    }
}

/// Bytes in a [`BytePool`]. Cloning shares them.
#[derive(Clone)]
pub struct Bytes {
    bytes: NonNull<[u8]>,
    lease: Shared<Lease>,
}

// SAFETY: the bytes are never written again, and the lease, which is `Send + Sync`, keeps them alive.
unsafe impl Send for Bytes {}
// SAFETY: as above.
unsafe impl Sync for Bytes {}

impl Deref for Bytes {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: `BytePool::store` wrote these bytes, and the lease keeps them from being reused.
        unsafe { self.bytes.as_ref() }
    }
}

/// A store of byte strings that one thread fills and any thread releases.
pub struct BytePool {
    region: Arc<Region>,
    free: Vec<bool>,
    leases: Pool<Lease>,
    /// The unwritten rest of the newest lease. It is never read.
    room: Option<Bytes>,
}

impl BytePool {
    /// A pool of about `bytes`. Should it ever be full it uses the heap, so that nothing is lost.
    pub fn new(bytes: usize) -> io::Result<Self> {
        let map = MmapRaw::from(map_memory(bytes)?);
        let pages = map.len() / PAGE_BYTES;
        let region = Arc::new(Region { map, freed: ArrayQueue::new(pages) });
        Ok(Self { region, free: vec![true; pages], leases: Pool::new(pages), room: None })
    }

    /// Copies `bytes` into the pool.
    #[inline]
    pub fn store(&mut self, bytes: &[u8]) -> Bytes {
        self.room.take_if(|room| room.bytes.len() < bytes.len());
        let mut room = self.room.take().unwrap_or_else(|| self.lease(bytes.len()));
        let start = room.bytes.cast::<u8>();
        // SAFETY: `room` is at least as long as `bytes`, and no `Bytes` that was handed out overlaps it.
        let rest = unsafe {
            start.copy_from_nonoverlapping(NonNull::from(bytes).cast(), bytes.len());
            start.add(bytes.len())
        };
        room.bytes = NonNull::slice_from_raw_parts(rest, room.bytes.len() - bytes.len());
        let lease = self.room.insert(room).lease.clone();
        Bytes { bytes: NonNull::slice_from_raw_parts(start, bytes.len()), lease }
    }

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
