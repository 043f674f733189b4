//! Appends to a new file through io_uring, so that the next record is prepared while the last is written.
//!
//! There is one write in flight at a time. The file therefore never has a hole, and whenever it is cut
//! short, by a crash or by a full disk, what it holds is a beginning of what was meant.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

use io_uring::types::{Fd, FsyncFlags, SubmitArgs, Timespec};
use io_uring::{IoUring, opcode, squeue};

const WRITE: u64 = 0;
const SYNC: u64 = 1;

/// A file that is being written.
pub struct Spool {
    file: File,
    /// `None` where io_uring is forbidden. Writes then block.
    ring: Option<IoUring>,
    /// The piece being written, which is the kernel's to read while `writing` is set.
    piece: Vec<u8>,
    piece_written: usize,
    writing: bool,
    syncing_since: Option<Instant>,
    /// The bytes and the checksum of the pieces that have been written whole.
    length: u64,
    checksum: crc32fast::Hasher,
}

impl Spool {
    /// Creates a file. It fails rather than touch one that exists.
    pub fn create(path: &Path) -> io::Result<Self> {
        Ok(Self {
            file: File::create_new(path)?,
            ring: IoUring::new(4).ok().filter(|ring| ring.params().is_feature_ext_arg()),
            piece: Vec::new(),
            piece_written: 0,
            writing: false,
            syncing_since: None,
            length: 0,
            checksum: crc32fast::Hasher::new(),
        })
    }

    /// Waits up to `limit` for the piece in flight, and says whether it has been written.
    pub fn wait(&mut self, limit: Duration) -> io::Result<bool> {
        self.reap()?;
        if self.writing {
            self.block(limit)?;
        }
        Ok(!self.writing)
    }

    /// Starts to write `piece`, after the one before it, and leaves an empty buffer in its place.
    pub fn write(&mut self, piece: &mut Vec<u8>) -> io::Result<()> {
        while !self.wait(Duration::MAX)? {}
        self.piece.clear();
        std::mem::swap(&mut self.piece, piece);
        self.piece_written = 0;
        self.write_rest()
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
        let (rest, offset) = (&self.piece[self.piece_written..], self.length + self.piece_written as u64);
        if self.ring.is_some() && !rest.is_empty() {
            let write = opcode::Write::new(Fd(self.file.as_raw_fd()), rest.as_ptr(), rest.len() as u32);
            self.submit(&write.offset(offset).build().user_data(WRITE))?;
            self.writing = true;
        } else {
            self.file.write_all_at(rest, offset)?;
            self.length += self.piece.len() as u64;
            self.checksum.update(&self.piece);
        }
        Ok(())
    }

    fn submit(&mut self, request: &squeue::Entry) -> io::Result<()> {
        let Some(ring) = &mut self.ring else { return Ok(()) };
        // SAFETY: the file and the piece are left alone until the request completes, which `drop` awaits.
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
            let is_write = completion.user_data() == WRITE;
            if is_write {
                self.writing = false;
            } else {
                self.syncing_since = None;
            }
            match completion.result() {
                error @ ..0 => return Err(io::Error::from_raw_os_error(-error)),
                0 if is_write => return Err(io::ErrorKind::WriteZero.into()),
                bytes if is_write => {
                    self.piece_written += bytes as usize;
                    self.write_rest()?;
                }
                _ => {}
            }
        }
        Ok(())
    }
}

impl Drop for Spool {
    fn drop(&mut self) {
        // Whoever cared about errors has called `close`.
        let _ = self.drain();
    }
}
