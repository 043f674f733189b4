//! Appends records to a new file. Bytes are put straight into aligned buffers, and each full buffer is
//! written while the next ones are filled.
//!
//! On a local disk, whole 4 KiB blocks are written with `O_DIRECT`, because filling the page cache costs more
//! than all the rest of recording. Only a flush writes a partial block. It goes through the cache, and is
//! written again once it is full.
//!
//! Several writes may be in flight, so a crash can leave holes in the file. [`crate::RecordWalk`] finds them.

mod tmpfs_huge_pages;
mod write_queue;

#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::io;
use std::path::Path;
use std::time::Duration;

use memmap2::{Advice, MmapMut};

use self::tmpfs_huge_pages::HUGE_PAGE_BYTES;
use self::write_queue::{BLOCK_BYTES, WriteQueue};
use crate::Destination;

/// A buffer is written to a disk once it holds this much.
const DISK_WRITE_BYTES: usize = 3 << 20;
/// The same for a file system in memory. The kernel copies the buffer, so it is kept within the L2 cache.
const MEMORY_WRITE_BYTES: usize = 128 << 10;
/// The checksum is brought up to date after this many bytes, which are then still in the CPU cache.
const CHECKSUM_BYTES: usize = 16 << 10;

/// The start of a file, up to the end of one of its records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct WholeRecords {
    /// The length.
    pub bytes: u64,
    /// The CRC-32.
    pub crc32: u32,
    /// The sum of the counts that were given to [`FileAppender::end_record`].
    pub items: u64,
}

/// A new file to which records are appended asynchronously. Once a write or a sync has failed, nothing more
/// is written.
pub struct FileAppender {
    queue: WriteQueue,
    /// The buffer that is being filled.
    buffer: MmapMut,
    /// The offset in the file at which `buffer` belongs. It is a multiple of [`BLOCK_BYTES`].
    buffer_offset: u64,
    filled: usize,
    /// `buffer` is written once `filled` reaches this.
    write_bytes: usize,
    /// The checksum of the file up to the index `checksummed` in `buffer`.
    checksum: crc32fast::Hasher,
    checksummed: usize,
    items: u64,
    /// The ends of the records that are not yet known to be written.
    record_ends: VecDeque<WholeRecords>,
    written: WholeRecords,
}

impl FileAppender {
    /// Creates the file. Fails if `path` already exists. Whenever the disk keeps the appender waiting for a
    /// further 250 ms, `on_slow_write` is called with the time waited so far.
    pub fn create(path: &Path, on_slow_write: impl FnMut(Duration) + Send + 'static) -> io::Result<Self> {
        Self::with_queue(WriteQueue::create(path, Box::new(on_slow_write))?)
    }

    fn with_queue(queue: WriteQueue) -> io::Result<Self> {
        let write_bytes = if queue.is_in_memory() { MEMORY_WRITE_BYTES } else { DISK_WRITE_BYTES };
        Ok(Self {
            queue,
            buffer: new_buffer(write_bytes)?,
            buffer_offset: 0,
            filled: 0,
            write_bytes,
            checksum: crc32fast::Hasher::new(),
            checksummed: 0,
            items: 0,
            record_ends: VecDeque::new(),
            written: WholeRecords::default(),
        })
    }

    /// Whether `path` still refers to this file, which someone may have removed or replaced.
    pub fn is_at(&self, path: &Path) -> bool {
        crate::output::refers_to(path, self.queue.file())
    }

    /// The number of bytes that have been appended, whether or not they are written yet.
    pub fn appended_bytes(&self) -> u64 {
        self.buffer_offset + self.filled as u64
    }

    /// The sum of the counts that were given to [`Self::end_record`].
    pub fn appended_items(&self) -> u64 {
        self.items
    }

    /// Notes that the bytes appended so far end a record, which holds `items` frames or slices.
    pub fn end_record(&mut self, items: u64) {
        self.update_checksum();
        self.items += items;
        let crc32 = self.checksum.clone().finalize();
        self.record_ends.push_back(WholeRecords { bytes: self.appended_bytes(), crc32, items: self.items });
    }

    /// The records at the start of the file that are known to be written, with no hole among them.
    pub fn written(&mut self) -> WholeRecords {
        while let Some(end) = self.record_ends.pop_front_if(|end| end.bytes <= self.queue.written_bytes()) {
            self.written = end;
        }
        self.written
    }

    /// Writes everything that has been appended, and waits until that is done.
    pub fn flush(&mut self) -> io::Result<()> {
        if self.filled >= BLOCK_BYTES {
            self.write_buffer(self.filled / BLOCK_BYTES * BLOCK_BYTES)?;
        }
        // The partial block is written on its own. The kernel does not keep a write through the page cache in
        // order with the direct writes that are in flight.
        self.queue.wait_for_writes()?;
        if self.queue.written_bytes() < self.appended_bytes() {
            self.write_buffer(self.filled)?;
        }
        self.queue.wait_for_writes()
    }

    /// Starts an `fdatasync`, unless one is already in progress.
    pub fn start_sync(&mut self) -> io::Result<()> {
        self.queue.start_sync()
    }

    /// How long the sync in progress has taken so far, or `None` if there is none.
    pub fn syncing_for(&mut self) -> Option<Duration> {
        self.queue.syncing_for()
    }

    /// Flushes, cuts the file to its [written](Self::written) records, and waits until all that is on the
    /// disk. The file is cut even if a write has failed. It then has no hole and no preallocated end.
    pub fn truncate_and_sync(&mut self) -> io::Result<()> {
        let flushed = self.flush();
        self.queue.wait_until_idle();
        let bytes = self.written().bytes;
        flushed.and(self.queue.truncate_and_sync(bytes))
    }

    fn update_checksum(&mut self) {
        self.checksum.update(&self.buffer[self.checksummed..self.filled]);
        self.checksummed = self.filled;
    }

    /// Starts to write the buffer's first `bytes`, which include all its whole blocks. Its partial block
    /// moves to the start of the next buffer.
    fn write_buffer(&mut self, bytes: usize) -> io::Result<()> {
        self.update_checksum();
        let whole_bytes = self.filled / BLOCK_BYTES * BLOCK_BYTES;
        let partial_bytes = self.filled - whole_bytes;
        if self.queue.is_blocking() {
            self.queue.write_now(&self.buffer[..bytes], self.buffer_offset)?;
            self.buffer.copy_within(whole_bytes..self.filled, 0);
        } else {
            let mut next =
                self.queue.take_spare_buffer()?.map_or_else(|| new_buffer(self.write_bytes), Ok)?;
            next[..partial_bytes].copy_from_slice(&self.buffer[whole_bytes..self.filled]);
            self.queue.start_write(std::mem::replace(&mut self.buffer, next), bytes, self.buffer_offset);
        }
        self.buffer_offset += whole_bytes as u64;
        self.filled = partial_bytes;
        self.checksummed = partial_bytes;
        Ok(())
    }
}

impl Destination for FileAppender {
    fn append_with(&mut self, max_bytes: usize, fill: impl FnOnce(&mut [u8]) -> usize) -> io::Result<()> {
        if self.filled + max_bytes > self.buffer.len() && self.filled >= BLOCK_BYTES {
            self.write_buffer(self.filled / BLOCK_BYTES * BLOCK_BYTES)?;
        }
        if self.filled + max_bytes > self.buffer.len() {
            let mut larger = new_buffer(self.filled + max_bytes)?;
            larger[..self.filled].copy_from_slice(&self.buffer[..self.filled]);
            self.buffer = larger;
        }
        self.filled += fill(&mut self.buffer[self.filled..][..max_bytes]);
        if self.filled >= self.write_bytes {
            self.write_buffer(self.filled / BLOCK_BYTES * BLOCK_BYTES)?;
        } else if self.filled - self.checksummed >= CHECKSUM_BYTES {
            self.update_checksum();
        }
        Ok(())
    }
}

/// Maps a buffer of more than `bytes`.
fn new_buffer(bytes: usize) -> io::Result<MmapMut> {
    let buffer = MmapMut::map_anon((bytes + 1).next_multiple_of(HUGE_PAGE_BYTES))?;
    // Huge pages make a direct write cheaper to pin and to describe to the device. Small pages work too.
    let _ = buffer.advise(Advice::HugePage);
    Ok(buffer)
}
