//! Reads a file into a byte pool, so that its slices can be passed on from where they were read.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;

use readout_runtime::{Buffer, BytePool};

use super::Input;
use super::read_ahead::ReadAhead;

/// The number of bytes that one call reads or scans. It is small enough that the data stays in the CPU cache
/// until the last engine has processed it.
pub const PIECE_BYTES: usize = 128 << 10;
/// The size of the pool. Only the part that the graph's batches occupy is ever touched.
const POOL_BYTES: usize = 96 << 20;
/// When a buffer is full, its unscanned end is copied to a new one. The new buffer is this many times as
/// large as that end, so that few bytes are copied.
const GROWTH: usize = 8;
/// The limits on the size of a buffer, unless one block of the file needs more.
const BUFFER_BYTES: Range<usize> = 256 << 10..4 << 20;

/// The part of a file that has been read and not yet consumed.
pub struct InputBuffer {
    /// The first bytes of the file, until they are moved into `buffer`.
    head: Vec<u8>,
    rest: Rest,
    /// `None` until the first read, as is `buffer`.
    pool: Option<BytePool>,
    buffer: Option<Buffer>,
    /// The part of `buffer` that the scanner has been given, and has not consumed.
    unscanned: Range<usize>,
    /// The number of the file's bytes that the scanner has been given.
    pub position: u64,
}

/// Where the bytes after the head come from.
enum Rest {
    Read(Input),
    ReadAhead(ReadAhead),
}

impl InputBuffer {
    /// Creates a buffer for `head` followed by `rest`.
    pub fn new(head: Vec<u8>, rest: Input) -> Self {
        Self::with_rest(head, Rest::Read(rest))
    }

    /// Creates a buffer for a file that `head` has been read from. Other threads read the rest.
    pub fn reading_ahead(head: Vec<u8>, file: File, threads: usize) -> io::Result<Self> {
        let rest = ReadAhead::start(file, head.len() as u64, threads)?;
        Ok(Self::with_rest(head, Rest::ReadAhead(rest)))
    }

    fn with_rest(head: Vec<u8>, rest: Rest) -> Self {
        let position = head.len() as u64;
        Self { unscanned: 0..head.len(), head, rest, pool: None, buffer: None, position }
    }

    /// Returns the bytes that have not been consumed, and the buffer that holds them.
    #[inline]
    pub fn unscanned(&self) -> (&[u8], Option<&Buffer>) {
        let all = self.buffer.as_ref().map_or(&self.head[..], Buffer::filled);
        (&all[self.unscanned.clone()], self.buffer.as_ref())
    }

    #[inline]
    pub fn consume(&mut self, bytes: usize) {
        self.unscanned.start += bytes;
    }

    /// Adds the next piece of the file to the unscanned bytes. Returns its length, which is 0 at the end.
    pub fn read(&mut self) -> io::Result<usize> {
        if self.buffer.as_ref().is_none_or(|buffer| buffer.filled().len() == self.unscanned.end) {
            self.fill()?;
        }
        let filled = self.buffer.as_ref().map_or(self.unscanned.end, |buffer| buffer.filled().len());
        let added = PIECE_BYTES.min(filled - self.unscanned.end);
        self.unscanned.end += added;
        self.position += added as u64;
        Ok(added)
    }

    /// Puts more of the file after the unscanned bytes.
    fn fill(&mut self) -> io::Result<()> {
        if let Rest::ReadAhead(read_ahead) = &mut self.rest {
            return read_ahead.next_chunk()?.map_or(Ok(()), |chunk| self.add_chunk(chunk));
        }
        self.make_room(1)?;
        if let (Rest::Read(input), Some(buffer)) = (&mut self.rest, &mut self.buffer) {
            buffer.read_with(PIECE_BYTES, |room| input.read(room))?;
        }
        Ok(())
    }

    /// Continues in `chunk`, if the unscanned bytes fit in front of it. Otherwise copies it after them.
    fn add_chunk(&mut self, mut chunk: Buffer) -> io::Result<()> {
        if chunk.prepend(self.unscanned().0) {
            self.continue_in(chunk);
        } else {
            self.make_room(chunk.filled().len())?;
            if let Some(buffer) = &mut self.buffer {
                buffer.append(chunk.filled());
            }
        }
        Ok(())
    }

    /// Moves the unscanned bytes to a new buffer, unless `bytes` more fit in the present one.
    fn make_room(&mut self, bytes: usize) -> io::Result<()> {
        if self.buffer.as_ref().is_some_and(|buffer| buffer.room() >= bytes) {
            return Ok(());
        }
        let carried = self.unscanned.len();
        let size = (GROWTH * carried).clamp(BUFFER_BYTES.start, BUFFER_BYTES.end).max(2 * carried + bytes);
        let pool = match &mut self.pool {
            Some(pool) => pool,
            none => none.insert(BytePool::without_reserved_hugepages(POOL_BYTES)?),
        };
        let mut buffer = pool.reserve(0, size.next_multiple_of(BUFFER_BYTES.start));
        buffer.append(self.unscanned().0);
        self.continue_in(buffer);
        Ok(())
    }

    /// Replaces the buffer with one that begins with a copy of the unscanned bytes.
    fn continue_in(&mut self, buffer: Buffer) {
        self.unscanned = 0..self.unscanned.len();
        self.buffer = Some(buffer);
        self.head = Vec::new();
    }
}
