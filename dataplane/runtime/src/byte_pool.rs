//! The pool that stores received records, from their arrival until the last engine has read them.
//!
//! Records are packed into the pages of one large mapping. A page is freed when no record in it is in use.
//! The lowest free page is always taken first. So as long as the engines keep up, a few pages are reused and
//! stay in the CPU cache, and the rest of the mapping is never touched.

use std::io;
use std::ops::{Deref, Range};
use std::ptr::NonNull;
use std::sync::Arc;

use memmap2::{Advice, MmapMut, MmapRaw};

use crate::hugepages::map_unreserved_memory;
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
        // SAFETY: these bytes are initialised and never written again, and the lease keeps them in use.
        unsafe { self.bytes.as_ref() }
    }
}

/// Space in a [`BytePool`] that is filled a piece at a time. Filled bytes never change, so parts of them can
/// be [shared](Self::share) while more are added.
pub struct Buffer {
    /// The whole space. Only its `filled` part is ever read through this or a clone of it.
    space: Bytes,
    filled: Range<usize>,
}

impl Buffer {
    /// Creates a pointer to a range of the space.
    #[inline]
    fn part(&self, range: Range<usize>) -> NonNull<[u8]> {
        assert!(range.start <= range.end && range.end <= self.space.bytes.len());
        // SAFETY: the range is within the space.
        let start = unsafe { self.space.bytes.cast::<u8>().add(range.start) };
        NonNull::slice_from_raw_parts(start, range.len())
    }

    /// Returns a range of the space that is not filled, for writing.
    #[inline]
    fn unfilled(&mut self, range: Range<usize>) -> &mut [u8] {
        assert!(range.end <= self.filled.start || range.start >= self.filled.end);
        // SAFETY: the pool's memory is initialised, and only this buffer can reach its unfilled space.
        unsafe { self.part(range).as_mut() }
    }

    /// The bytes that have been filled.
    #[inline]
    pub fn filled(&self) -> &[u8] {
        // SAFETY: filled bytes are never written again, and the lease keeps them in use.
        unsafe { self.part(self.filled.clone()).as_ref() }
    }

    /// How many more bytes can be appended.
    #[inline]
    pub fn room(&self) -> usize {
        self.space.bytes.len() - self.filled.end
    }

    /// Appends `bytes` if there is room for them all, and returns whether there was.
    #[inline]
    pub fn append(&mut self, bytes: &[u8]) -> bool {
        let fits = bytes.len() <= self.room();
        if fits {
            self.unfilled(self.filled.end..self.filled.end + bytes.len()).copy_from_slice(bytes);
            self.filled.end += bytes.len();
        }
        fits
    }

    /// Puts `bytes` before the filled part if the headroom can hold them all, and returns whether it can.
    pub fn prepend(&mut self, bytes: &[u8]) -> bool {
        let Some(start) = self.filled.start.checked_sub(bytes.len()) else { return false };
        self.unfilled(start..self.filled.start).copy_from_slice(bytes);
        self.filled.start = start;
        true
    }

    /// Appends up to `limit` bytes with one call of `read`, which returns how many it wrote.
    pub fn read_with(
        &mut self,
        limit: usize,
        read: impl FnOnce(&mut [u8]) -> io::Result<usize>,
    ) -> io::Result<usize> {
        let limit = limit.min(self.room());
        let count = read(self.unfilled(self.filled.end..self.filled.end + limit))?.min(limit);
        self.filled.end += count;
        Ok(count)
    }

    /// Returns a counted reference to `bytes`, without copying them, if they are in the filled part.
    #[inline]
    pub fn share(&self, bytes: &[u8]) -> Option<Bytes> {
        let start = bytes.as_ptr().addr().checked_sub(self.space.bytes.addr().get())?;
        let range = start..start + bytes.len();
        let is_filled = range.start >= self.filled.start && range.end <= self.filled.end;
        is_filled.then(|| Bytes { bytes: self.part(range), lease: self.space.lease.clone() })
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
        Ok(Self::with_memory(map_memory(bytes)?))
    }

    /// Like [`Self::new`], but leaves the host's reserved hugepages to the pools that receive live data.
    pub fn without_reserved_hugepages(bytes: usize) -> io::Result<Self> {
        Ok(Self::with_memory(map_unreserved_memory(bytes)?))
    }

    fn with_memory(memory: MmapMut) -> Self {
        let pages = memory.len() / PAGE_BYTES;
        let region = Arc::new(Region { map: memory.into(), freed: ArrayQueue::new(pages) });
        Self { region, free: vec![true; pages], leases: Pool::new(pages), unwritten: None }
    }

    /// Has the kernel supply the first `bytes` of the pool now. Otherwise the thread that stores data takes
    /// the page faults when a backlog first builds up, which is when it can least afford them.
    pub fn populate(&self, bytes: usize) {
        // This fails only before Linux 5.14 or when memory is short, and the pages then come on first use.
        let _ = self.region.map.advise_range(Advice::PopulateWrite, 0, bytes.min(self.region.map.len()));
    }

    /// Copies `bytes` into the pool.
    #[inline]
    pub fn store(&mut self, bytes: &[u8]) -> Bytes {
        let mut buffer = self.reserve(0, bytes.len());
        buffer.append(bytes);
        buffer.space
    }

    /// Sets aside an empty buffer, to which `headroom` bytes can be prepended and `room` bytes appended.
    #[inline]
    pub fn reserve(&mut self, headroom: usize, room: usize) -> Buffer {
        let length = headroom + room;
        self.unwritten.take_if(|unwritten| unwritten.bytes.len() < length);
        let mut unwritten = self.unwritten.take().unwrap_or_else(|| self.lease(length));
        let start = unwritten.bytes.cast::<u8>();
        // SAFETY: `unwritten` has at least `length` bytes.
        let rest = unsafe { start.add(length) };
        unwritten.bytes = NonNull::slice_from_raw_parts(rest, unwritten.bytes.len() - length);
        let lease = self.unwritten.insert(unwritten).lease.clone();
        let space = Bytes { bytes: NonNull::slice_from_raw_parts(start, length), lease };
        Buffer { space, filled: headroom..headroom }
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
                lease.heap = vec![0; count * PAGE_BYTES];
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
    fn a_buffer_grows_at_both_ends_and_shares_only_what_is_filled() {
        let mut pool = BytePool::new(1).unwrap();
        let mut buffer = pool.reserve(2, 4);
        let neighbour = pool.store(b"next");
        assert!(buffer.append(b"cd") && !buffer.append(b"efg") && !buffer.prepend(b"xyz"));
        let early = buffer.share(&buffer.filled()[1..]).unwrap();
        assert!(buffer.prepend(b"ab"));
        assert_eq!(buffer.read_with(9, |room| io::Read::read(&mut &b"efg"[..], room)).unwrap(), 2);
        assert_eq!((buffer.filled(), buffer.room()), (&b"abcdef"[..], 0));
        assert!(buffer.share(&neighbour).is_none() && buffer.share(b"abcdef").is_none());
        drop((buffer, pool));
        assert_eq!((&*early, &*neighbour), (&b"d"[..], &b"next"[..]));
    }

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
