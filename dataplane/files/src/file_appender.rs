//! Appends to a new file through io_uring, so that the next record is prepared while the last is written.
//!
//! There is one write in flight at a time. The file therefore never has a hole, and whenever it is cut
//! short, by a crash or by a full disk, what it holds is a beginning of what was meant.
//!
//! Whole blocks go straight to the disk, since filling the page cache costs more than all the rest of
//! recording. Only the odd end of each piece goes through the cache, and it is sent again with the next.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::time::{Duration, Instant};

use io_uring::types::{Fd, FsyncFlags, SubmitArgs, Timespec};
use io_uring::{IoUring, opcode, squeue};

const WRITE: u64 = 0;
const SYNC: u64 = 1;

/// What direct writes must be aligned to, in memory and in the file.
const BLOCK: usize = 4096;

/// A file that is being written.
pub struct FileAppender {
    file: File,
    /// The same file, bypassing the cache, where its file system allows that.
    direct: Option<File>,
    /// `None` where io_uring is forbidden. Writes then block.
    ring: Option<IoUring>,
    /// The kernel's to read while `writing` is set.
    memory: Vec<u8>,
    /// Where in it the file's last, unfinished block and then the piece lie, and how far they are written.
    staged: Range<usize>,
    cursor: usize,
    writing: bool,
    syncing_since: Option<Instant>,
    /// The bytes and the checksum of the pieces that have been written whole.
    length: u64,
    checksum: crc32fast::Hasher,
}

impl FileAppender {
    /// Creates a file. It fails rather than touch one that exists.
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

    /// Whether `path` still leads to the file.
    pub fn is_at(&self, path: &Path) -> bool {
        crate::output::refers_to(path, &self.file)
    }

    /// Waits up to `limit` for the piece in flight, and says whether it has been written.
    pub fn wait(&mut self, limit: Duration) -> io::Result<bool> {
        self.reap()?;
        let start = Instant::now();
        while let Some(rest) = limit.checked_sub(start.elapsed()).filter(|_| self.writing) {
            self.block(rest)?;
        }
        Ok(!self.writing)
    }

    /// Starts to write `piece`, after the one before it.
    pub fn write(&mut self, piece: &[u8]) -> io::Result<()> {
        self.wait(Duration::MAX)?;
        let odd = self.staged.end - self.odd_bytes()..self.staged.end;
        self.memory.resize(self.memory.len().max(2 * BLOCK + piece.len()), 0);
        let start = self.memory.as_ptr().align_offset(BLOCK);
        self.memory.copy_within(odd.clone(), start);
        (self.staged, self.cursor) = (start..start + odd.len() + piece.len(), start);
        self.memory[start + odd.len()..self.staged.end].copy_from_slice(piece);
        self.write_rest()
    }

    /// The bytes of the file's last, unfinished block.
    fn odd_bytes(&self) -> usize {
        self.length as usize % BLOCK
    }

    /// Starts to move what has been written from the cache to the disk, unless that is under way.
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

    /// How long the sync that is under way has taken so far.
    pub fn syncing_for(&self) -> Option<Duration> {
        self.syncing_since.map(|since| since.elapsed())
    }

    /// The length and CRC-32 of the pieces that have been written whole.
    pub fn written(&self) -> (u64, u32) {
        (self.length, self.checksum.clone().finalize())
    }

    /// Waits for the disk. A piece that could not be written whole is taken off the end again.
    pub fn close(&mut self) -> io::Result<()> {
        let drained = self.drain();
        drained.and(self.file.set_len(self.length)).and(self.file.sync_data())
    }

    fn drain(&mut self) -> io::Result<()> {
        let mut result = Ok(());
        while self.writing || self.syncing_since.is_some() {
            result = result.and(self.block(Duration::MAX));
        }
        result
    }

    fn write_rest(&mut self) -> io::Result<()> {
        while self.cursor < self.staged.end {
            let rest = &self.memory[self.cursor..self.staged.end];
            let done = self.cursor - self.staged.start;
            let offset = self.length - self.odd_bytes() as u64 + done as u64;
            let (file, bytes) = match &self.direct {
                Some(direct) if rest.len() >= BLOCK => (direct, &rest[..rest.len() / BLOCK * BLOCK]),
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
        let piece = &self.memory[self.staged.start + self.odd_bytes()..self.staged.end];
        self.length += piece.len() as u64;
        self.checksum.update(piece);
        Ok(())
    }

    /// Takes the result of one write.
    fn advance(&mut self, result: io::Result<usize>) -> io::Result<()> {
        match result {
            Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
            Ok(bytes) => self.cursor += bytes,
            // The disk wants another alignment. The cache takes any.
            Err(error) if error.kind() == io::ErrorKind::InvalidInput && self.direct.take().is_some() => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn submit(&mut self, request: &squeue::Entry) -> io::Result<()> {
        let Some(ring) = &mut self.ring else { return Ok(()) };
        // SAFETY: the files and the memory are left alone until the request completes, which `drop` awaits.
        unsafe { ring.submission().push(request) }.map_err(io::Error::other)?;
        // Should this fail, the request is still queued, and goes with the next wait.
        let _ = ring.submit();
        Ok(())
    }

    /// Waits up to `limit`, or a minute, for something to complete.
    fn block(&mut self, limit: Duration) -> io::Result<()> {
        if let Some(ring) = &self.ring {
            let limit = Timespec::from(limit.min(Duration::from_secs(60)));
            // The errors are a timeout, a signal and a passing lack of memory. Callers look again.
            let _ = ring.submitter().submit_with_args(1, &SubmitArgs::new().timespec(&limit));
        }
        self.reap()
    }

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
        // Whoever cared about errors has called `close`.
        let _ = self.drain();
    }
}
