//! Appends to a new file through io_uring, so that the next record is prepared while the previous one is
//! being written.
//!
//! Only one write is in flight at a time. The file therefore never has a hole, and if a crash or a full disk
//! cuts it short, it holds a prefix of the intended data.
//!
//! Whole 4 KiB blocks are written with `O_DIRECT`, because filling the page cache costs more than all the
//! rest of recording. Only the partial block at the end of each appended piece of data goes through the
//! cache, and that block is written again with the next piece.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::time::{Duration, Instant};

use io_uring::types::{Fd, FsyncFlags, SubmitArgs, Timespec};
use io_uring::{IoUring, opcode, squeue};

/// The `user_data` of a write request.
const WRITE: u64 = 0;
/// The `user_data` of a sync request.
const SYNC: u64 = 1;

/// The alignment that direct writes need, in memory and in the file.
const BLOCK_BYTES: usize = 4096;

/// A new file to which pieces of data are appended asynchronously.
pub struct FileAppender {
    file: File,
    /// The file opened a second time with `O_DIRECT`, if its file system allows that.
    direct: Option<File>,
    /// `None` if io_uring is unavailable, in which case writes block.
    ring: Option<IoUring>,
    /// The staging buffer. The kernel reads from it while `writing` is set.
    memory: Vec<u8>,
    /// The part of `memory` to be written: the file's last partial block, followed by the data being
    /// appended.
    staged: Range<usize>,
    /// The index in `memory` up to which the staged bytes have been written.
    cursor: usize,
    writing: bool,
    syncing_since: Option<Instant>,
    /// The total length in bytes of the appends that have completed. `checksum` covers the same bytes.
    length: u64,
    checksum: crc32fast::Hasher,
}

impl FileAppender {
    /// Creates the file. Fails if `path` already exists.
    pub fn create(path: &Path) -> io::Result<Self> {
        Ok(Self {
            file: File::create_new(path)?,
            direct: File::options().write(true).custom_flags(libc::O_DIRECT).open(path).ok(),
            ring: IoUring::new(4).ok().filter(|ring| ring.params().is_feature_ext_arg()),
            memory: Vec::new(),
            staged: 0..0,
            cursor: 0,
            writing: false,
            syncing_since: None,
            length: 0,
            checksum: crc32fast::Hasher::new(),
        })
    }

    /// Whether `path` still refers to this file, which someone may have removed or replaced.
    pub fn is_at(&self, path: &Path) -> bool {
        crate::output::refers_to(path, &self.file)
    }

    /// Waits up to `limit` for the data of the latest `write` call to be written, and returns whether it has
    /// been.
    pub fn wait(&mut self, limit: Duration) -> io::Result<bool> {
        self.reap()?;
        let start = Instant::now();
        while let Some(rest) = limit.checked_sub(start.elapsed()).filter(|_| self.writing) {
            self.wait_for_completion(rest)?;
        }
        Ok(!self.writing)
    }

    /// Waits until the previous piece has been written, and then starts to write a copy of `piece`.
    pub fn write(&mut self, piece: &[u8]) -> io::Result<()> {
        self.wait(Duration::MAX)?;
        let tail = self.staged.end - self.tail_bytes()..self.staged.end;
        self.memory.resize(self.memory.len().max(2 * BLOCK_BYTES + piece.len()), 0);
        let start = self.memory.as_ptr().align_offset(BLOCK_BYTES);
        self.memory.copy_within(tail.clone(), start);
        self.staged = start..start + tail.len() + piece.len();
        self.cursor = start;
        self.memory[start + tail.len()..self.staged.end].copy_from_slice(piece);
        self.write_rest()
    }

    /// The number of bytes in the file's last, partial block.
    fn tail_bytes(&self) -> usize {
        self.length as usize % BLOCK_BYTES
    }

    /// Starts an `fdatasync`, unless one is already in progress.
    pub fn sync(&mut self) -> io::Result<()> {
        self.reap()?;
        if self.ring.is_none() {
            return self.file.sync_data();
        }
        if self.syncing_since.is_none() {
            self.submit(
                &opcode::Fsync::new(Fd(self.file.as_raw_fd()))
                    .flags(FsyncFlags::DATASYNC)
                    .build()
                    .user_data(SYNC),
            )?;
            self.syncing_since = Some(Instant::now());
        }
        Ok(())
    }

    /// How long the sync in progress has taken so far, or `None` if there is none.
    pub fn syncing_for(&self) -> Option<Duration> {
        self.syncing_since.map(|since| since.elapsed())
    }

    /// The length and CRC-32 of the data of all the appends that have completed.
    pub fn written(&self) -> (u64, u32) {
        (self.length, self.checksum.clone().finalize())
    }

    /// Waits for all writes, and syncs the file. If an append was written only in part, that part is
    /// truncated away.
    pub fn close(&mut self) -> io::Result<()> {
        let drained = self.drain();
        drained.and(self.file.set_len(self.length)).and(self.file.sync_data())
    }

    fn drain(&mut self) -> io::Result<()> {
        let mut result = Ok(());
        while self.writing || self.syncing_since.is_some() {
            result = result.and(self.wait_for_completion(Duration::MAX));
        }
        result
    }

    /// Submits the next write of the staged bytes. Once all are written, adds the appended data to `length`
    /// and `checksum`.
    fn write_rest(&mut self) -> io::Result<()> {
        while self.cursor < self.staged.end {
            let rest = &self.memory[self.cursor..self.staged.end];
            let done = self.cursor - self.staged.start;
            let offset = self.length - self.tail_bytes() as u64 + done as u64;
            let (file, bytes) = match &self.direct {
                Some(direct) if rest.len() >= BLOCK_BYTES => {
                    (direct, &rest[..rest.len() / BLOCK_BYTES * BLOCK_BYTES])
                }
                _ => (&self.file, rest),
            };
            if self.ring.is_some() {
                let write = opcode::Write::new(Fd(file.as_raw_fd()), bytes.as_ptr(), bytes.len() as u32);
                self.submit(&write.offset(offset).build().user_data(WRITE))?;
                self.writing = true;
                return Ok(());
            }
            self.advance(file.write_at(bytes, offset))?;
        }
        let piece = &self.memory[self.staged.start + self.tail_bytes()..self.staged.end];
        self.length += piece.len() as u64;
        self.checksum.update(piece);
        Ok(())
    }

    /// Handles the result of one write: moves `cursor` past the bytes that were written.
    fn advance(&mut self, result: io::Result<usize>) -> io::Result<()> {
        match result {
            Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
            Ok(bytes) => self.cursor += bytes,
            // The device needs an alignment other than 4 KiB, so stop using `O_DIRECT`. Writes through the
            // page cache accept any alignment.
            Err(error) if error.kind() == io::ErrorKind::InvalidInput && self.direct.take().is_some() => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn submit(&mut self, request: &squeue::Entry) -> io::Result<()> {
        let Some(ring) = &mut self.ring else { return Ok(()) };
        // SAFETY: the files and the staging buffer are left alone until the request completes, and `drop`
        // waits for it to complete.
        unsafe { ring.submission().push(request) }.map_err(io::Error::other)?;
        // If submitting fails, the request stays queued, and the next wait submits it.
        let _ = ring.submit();
        Ok(())
    }

    /// Waits for a request to complete, for `limit` or a minute, whichever is shorter.
    fn wait_for_completion(&mut self, limit: Duration) -> io::Result<()> {
        if let Some(ring) = &self.ring {
            let limit = Timespec::from(limit.min(Duration::from_secs(60)));
            // The possible errors are a timeout, a signal and a temporary lack of memory. Every caller
            // retries.
            let _ = ring.submitter().submit_with_args(1, &SubmitArgs::new().timespec(&limit));
        }
        self.reap()
    }

    /// Handles every completed request, without waiting.
    fn reap(&mut self) -> io::Result<()> {
        while let Some(completion) = self.ring.as_mut().and_then(|ring| ring.completion().next()) {
            let result = usize::try_from(completion.result())
                .map_err(|_| io::Error::from_raw_os_error(-completion.result()));
            if completion.user_data() == WRITE {
                self.writing = false;
                self.advance(result)?;
                self.write_rest()?;
            } else {
                self.syncing_since = None;
                result?;
            }
        }
        Ok(())
    }
}

impl Drop for FileAppender {
    fn drop(&mut self) {
        // A caller that needs to know of errors has already called `close`.
        let _ = self.drain();
    }
}
