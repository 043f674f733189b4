//! Keeps several writes to one file in flight through io_uring, and tracks how much of the file is written.
//!
//! ext4 and XFS serialise writes that extend a file. So whenever a write would have to wait for an earlier
//! one, the file is first extended with `fallocate`. A stream that the disk keeps up with never causes that.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::time::{Duration, Instant};

use io_uring::types::{Fd, FsyncFlags, SubmitArgs, Timespec};
use io_uring::{IoUring, opcode, squeue};
use memmap2::MmapMut;
use nix::sys::statfs::{
    BTRFS_SUPER_MAGIC, EXT4_SUPER_MAGIC, F2FS_SUPER_MAGIC, FsType, OVERLAYFS_SUPER_MAGIC, TMPFS_MAGIC,
    XFS_SUPER_MAGIC, fstatfs,
};

use super::tmpfs_huge_pages::{self, HUGE_PAGE_BYTES};

/// The alignment that direct writes need, in memory and in the file.
pub const BLOCK_BYTES: usize = 4096;

/// The most writes in flight.
const MAX_WRITES: usize = 4;
/// How far the file is extended beyond the write that needs the space.
const PREALLOCATED_BYTES: u64 = 32 << 20;
/// A file in memory is put on huge pages in steps of this size, after its first step.
const HUGE_PAGES_STEP_BYTES: u64 = 4 * HUGE_PAGE_BYTES as u64;
/// Nothing is preallocated on a disk with less free space than this, so that a run can fill it with data.
const MIN_FREE_BYTES: u64 = 1 << 30;
/// A wait of this length is reported. It is short enough to warn before the recorder's input ring fills.
const SLOW_WRITE: Duration = Duration::from_millis(250);

/// The file systems that get direct writes. A file's last block goes through the page cache and is later
/// written directly, and only a local file system keeps the two in order. NFS and Lustre may not.
const DIRECT_FILE_SYSTEMS: [FsType; 5] =
    [EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC, F2FS_SUPER_MAGIC, OVERLAYFS_SUPER_MAGIC];

/// The `user_data` of a sync. That of a write is its offset in the file.
const SYNC: u64 = u64::MAX;
/// The `user_data` of an `fallocate`.
const PREALLOCATE: u64 = u64::MAX - 1;

/// The write of a buffer's first `bytes` at `offset`.
struct Write {
    /// The kernel reads from this while `is_in_flight` is set.
    buffer: MmapMut,
    bytes: usize,
    offset: u64,
    /// How many of the bytes have been written.
    done: usize,
    is_in_flight: bool,
    /// Whether the latest request for this write used `O_DIRECT`.
    is_direct: bool,
}

/// A new file, and the requests that are in flight for it.
pub struct WriteQueue {
    file: File,
    /// The file opened a second time with `O_DIRECT`, if it is on one of [`DIRECT_FILE_SYSTEMS`].
    direct: Option<File>,
    /// Whether the device has refused a direct write, because it needs an alignment other than 4 KiB.
    is_direct_refused: bool,
    is_in_memory: bool,
    /// `None` if writes block: where io_uring is unavailable, and on a file system in memory, for which
    /// io_uring would only make the same copy on another thread.
    ring: Option<IoUring>,
    /// The writes from the first unfinished one on, in the order of the file.
    writes: VecDeque<Write>,
    spare_buffers: Vec<MmapMut>,
    /// The length of the file's start that is written with no hole.
    written_bytes: u64,
    /// The length of the file once the writes in flight are done, with any preallocated space.
    file_bytes: u64,
    /// The length to which an `fallocate` that is in flight extends the file.
    preallocating_to: Option<u64>,
    can_preallocate: bool,
    syncing_since: Option<Instant>,
    /// The first failure of a write or a sync.
    failure: Option<io::Error>,
    on_slow_write: Box<dyn FnMut(Duration) + Send>,
}

impl WriteQueue {
    pub fn create(path: &Path, on_slow_write: Box<dyn FnMut(Duration) + Send>) -> io::Result<Self> {
        let file = File::create_new(path)?;
        let file_system = fstatfs(&file).map_or(FsType(0), |disk| disk.filesystem_type());
        Self::on_file_system(file, path, file_system, on_slow_write)
    }

    pub(super) fn on_file_system(
        file: File,
        path: &Path,
        file_system: FsType,
        on_slow_write: Box<dyn FnMut(Duration) + Send>,
    ) -> io::Result<Self> {
        let is_in_memory = file_system == TMPFS_MAGIC;
        let open_direct = || File::options().write(true).custom_flags(libc::O_DIRECT).open(path).ok();
        let open_ring = || IoUring::new(2 * MAX_WRITES as u32).ok();
        let ring = (!is_in_memory).then(open_ring).flatten();
        Ok(Self {
            file,
            direct: DIRECT_FILE_SYSTEMS.contains(&file_system).then(open_direct).flatten(),
            is_direct_refused: false,
            is_in_memory,
            ring: ring.filter(|ring| ring.params().is_feature_ext_arg()),
            writes: VecDeque::with_capacity(MAX_WRITES),
            spare_buffers: Vec::with_capacity(MAX_WRITES),
            written_bytes: 0,
            file_bytes: 0,
            preallocating_to: None,
            can_preallocate: true,
            syncing_since: None,
            failure: None,
            on_slow_write,
        })
    }

    /// The same queue, as on a host without io_uring.
    #[cfg(test)]
    pub fn without_ring(mut self) -> Self {
        self.ring = None;
        self
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    pub fn is_in_memory(&self) -> bool {
        self.is_in_memory
    }

    /// Whether [`Self::write_now`] must be used in place of [`Self::start_write`].
    pub fn is_blocking(&self) -> bool {
        self.ring.is_none()
    }

    /// The length of the file's start that is written with no hole.
    pub fn written_bytes(&self) -> u64 {
        self.written_bytes
    }

    /// Writes `bytes` at `offset` with blocking calls.
    pub fn write_now(&mut self, mut bytes: &[u8], mut offset: u64) -> io::Result<()> {
        let start = Instant::now();
        self.preallocate_huge_pages(offset + bytes.len() as u64);
        while !bytes.is_empty() && self.failure.is_none() {
            let direct = self.direct_file_for(bytes.len(), offset);
            let result = direct.unwrap_or(&self.file).write_at(bytes, offset);
            let done = self.bytes_done(result, direct.is_some());
            bytes = &bytes[done..];
            offset += done as u64;
            self.written_bytes = self.written_bytes.max(offset);
        }
        if start.elapsed() >= SLOW_WRITE {
            (self.on_slow_write)(start.elapsed());
        }
        self.check()
    }

    /// Waits until another write may start, and returns the buffer of a finished write if there is one.
    pub fn take_spare_buffer(&mut self) -> io::Result<Option<MmapMut>> {
        self.wait_until(|queue| queue.writes.len() < MAX_WRITES || queue.failure.is_some());
        self.check().map(|()| self.spare_buffers.pop())
    }

    /// Starts to write the first `bytes` of `buffer` at `offset`. A failure is reported by a later call.
    pub fn start_write(&mut self, buffer: MmapMut, bytes: usize, offset: u64) {
        let end = offset + bytes as u64;
        if end > self.file_bytes && !self.writes.is_empty() {
            self.preallocate(end.next_multiple_of(BLOCK_BYTES as u64) + PREALLOCATED_BYTES);
            if end > self.file_bytes {
                self.wait_until(Self::has_no_write_in_flight);
            }
        }
        self.file_bytes = self.file_bytes.max(end);
        self.writes.push_back(Write {
            buffer,
            bytes,
            offset,
            done: 0,
            is_in_flight: false,
            is_direct: false,
        });
        self.continue_write(self.writes.len() - 1);
    }

    /// Waits until every write has finished or failed.
    pub fn wait_for_writes(&mut self) -> io::Result<()> {
        self.wait_until(Self::has_no_write_in_flight);
        self.check()
    }

    /// Waits until no request is in flight. The wait for a sync is not reported as a slow write.
    pub fn wait_until_idle(&mut self) {
        self.wait_until(Self::has_no_write_in_flight);
        while self.syncing_since.is_some() {
            self.wait_for_completion();
        }
    }

    /// Starts an `fdatasync`, unless one is already in progress.
    pub fn start_sync(&mut self) -> io::Result<()> {
        if self.is_blocking() {
            self.failure = self.failure.take().or_else(|| self.file.sync_data().err());
        } else if self.syncing_for().is_none() {
            self.syncing_since = Some(Instant::now());
            self.submit_sync();
        }
        self.check()
    }

    pub fn syncing_for(&mut self) -> Option<Duration> {
        self.handle_completions();
        self.syncing_since.map(|since| since.elapsed())
    }

    /// Cuts the file to `bytes`, and waits until it is on the disk. No request may be in flight.
    pub fn truncate_and_sync(&mut self, bytes: u64) -> io::Result<()> {
        self.file_bytes = bytes;
        // Only a trailer may follow. Zeros after it would hide that the file is finished.
        self.can_preallocate = false;
        let result = self.file.set_len(bytes).and(self.file.sync_data());
        self.failure = self.failure.take().or(result.err());
        self.check()
    }

    fn check(&self) -> io::Result<()> {
        self.failure.as_ref().map_or(Ok(()), |error| Err(io::Error::new(error.kind(), error.to_string())))
    }

    fn has_no_write_in_flight(&self) -> bool {
        self.writes.iter().all(|write| !write.is_in_flight)
    }

    /// The file for direct I/O, if a write of `bytes` at `offset` can use it.
    pub(super) fn direct_file_for(&self, bytes: usize, offset: u64) -> Option<&File> {
        let is_aligned = bytes.is_multiple_of(BLOCK_BYTES) && offset.is_multiple_of(BLOCK_BYTES as u64);
        self.direct.as_ref().filter(|_| is_aligned && !self.is_direct_refused)
    }

    fn has_room_to_preallocate(&self) -> bool {
        fstatfs(&self.file)
            .is_ok_and(|disk| disk.blocks_available() * disk.block_size() as u64 >= MIN_FREE_BYTES)
    }

    /// If the file is in memory, and a write up to `end` reaches a new step of it, puts that step on huge
    /// pages.
    fn preallocate_huge_pages(&mut self, end: u64) {
        let step_start = end - end % HUGE_PAGES_STEP_BYTES;
        let is_new_step = step_start >= self.file_bytes.max(self.written_bytes) && step_start > 0;
        if !(self.is_in_memory && self.can_preallocate && is_new_step) {
            return;
        }
        self.file_bytes = step_start + HUGE_PAGES_STEP_BYTES;
        let start = Instant::now();
        // A tmpfs that uses huge pages by itself gives their size as its block size.
        self.can_preallocate = self.file.metadata().is_ok_and(|file| file.blksize() < HUGE_PAGE_BYTES as u64)
            && self.has_room_to_preallocate()
            && tmpfs_huge_pages::extend(&self.file, step_start..self.file_bytes)
                .map_or_else(|error| error.kind() == io::ErrorKind::WouldBlock, |()| true)
            && start.elapsed() < SLOW_WRITE;
    }

    /// Extends the file to `end` if that is possible and of use, and waits for the result.
    fn preallocate(&mut self, end: u64) {
        if self.can_preallocate && self.direct_file_for(0, 0).is_some() && self.has_room_to_preallocate() {
            let request = opcode::Fallocate::new(Fd(self.file.as_raw_fd()), end - self.file_bytes);
            self.preallocating_to = Some(end);
            self.submit(&request.offset(self.file_bytes).build().user_data(PREALLOCATE));
            self.wait_until(|queue| queue.preallocating_to.is_none());
        }
    }

    /// Submits what remains of a write, unless the file has failed.
    fn continue_write(&mut self, index: usize) {
        let write = &self.writes[index];
        let rest = &write.buffer[write.done..write.bytes];
        if rest.is_empty() || self.failure.is_some() {
            return;
        }
        let offset = write.offset + write.done as u64;
        let direct = self.direct_file_for(rest.len(), offset);
        let file = Fd(direct.unwrap_or(&self.file).as_raw_fd());
        let request = opcode::Write::new(file, rest.as_ptr(), rest.len() as u32).offset(offset);
        let request = request.build().user_data(write.offset);
        self.writes[index].is_direct = direct.is_some();
        self.writes[index].is_in_flight = true;
        self.submit(&request);
    }

    /// Returns how many bytes a request wrote, and notes any failure.
    fn bytes_done(&mut self, result: io::Result<usize>, is_direct: bool) -> usize {
        let error = match result {
            Ok(0) => io::ErrorKind::WriteZero.into(),
            Ok(bytes) => return bytes,
            Err(error) => error,
        };
        if is_direct && error.kind() == io::ErrorKind::InvalidInput {
            self.is_direct_refused = true;
        } else if !should_retry(&error) {
            self.failure.get_or_insert(error);
        }
        0
    }

    fn submit_sync(&mut self) {
        let request = opcode::Fsync::new(Fd(self.file.as_raw_fd())).flags(FsyncFlags::DATASYNC);
        self.submit(&request.build().user_data(SYNC));
    }

    fn submit(&mut self, request: &squeue::Entry) {
        let ring = self.ring.as_mut().expect("a blocking queue submits nothing");
        // SAFETY: the files and a write's buffer are left alone until the request completes, and `drop` waits
        // for it to complete.
        unsafe { ring.submission().push(request) }.expect("room for every write, a sync and an fallocate");
        // If submitting fails, the request stays queued, and the next wait submits it.
        let _ = ring.submit();
    }

    /// Sleeps until `is_ready`, and reports the wait if it is slow.
    fn wait_until(&mut self, is_ready: impl Fn(&Self) -> bool) {
        self.handle_completions();
        let start = Instant::now();
        let mut report_after = SLOW_WRITE;
        while !is_ready(self) {
            self.wait_for_completion();
            if start.elapsed() >= report_after {
                (self.on_slow_write)(start.elapsed());
                report_after += SLOW_WRITE;
            }
        }
    }

    /// Sleeps until a request completes, or for [`SLOW_WRITE`].
    fn wait_for_completion(&mut self) {
        let Some(ring) = &self.ring else { return };
        let limit = Timespec::from(SLOW_WRITE);
        let result = ring.submitter().submit_with_args(1, &SubmitArgs::new().timespec(&limit));
        if result.is_err_and(|error| error.raw_os_error() != Some(libc::ETIME)) {
            // A signal or a temporary lack of memory ended the call. Pause, so that retrying is no busy loop.
            std::thread::sleep(Duration::from_millis(1));
        }
        self.handle_completions();
    }

    /// Handles every completed request, without waiting.
    fn handle_completions(&mut self) {
        while let Some(completion) = self.ring.as_mut().and_then(|ring| ring.completion().next()) {
            let result = usize::try_from(completion.result())
                .map_err(|_| io::Error::from_raw_os_error(-completion.result()));
            match completion.user_data() {
                SYNC if result.as_ref().is_err_and(should_retry) => self.submit_sync(),
                SYNC => {
                    self.syncing_since = None;
                    self.failure = self.failure.take().or(result.err());
                }
                // Without preallocation, writes are made one at a time, and they report a full disk.
                PREALLOCATE => match self.preallocating_to.take() {
                    Some(end) if result.is_ok() => self.file_bytes = end,
                    _ => self.can_preallocate = false,
                },
                offset => self.handle_write_result(offset, result),
            }
        }
    }

    fn handle_write_result(&mut self, offset: u64, result: io::Result<usize>) {
        let index = self.writes.partition_point(|write| write.offset < offset);
        let done = self.bytes_done(result, self.writes[index].is_direct);
        self.writes[index].done += done;
        self.writes[index].is_in_flight = false;
        self.continue_write(index);
        while let Some(first) = self.writes.front() {
            self.written_bytes = self.written_bytes.max(first.offset + first.done as u64);
            let Some(finished) = self.writes.pop_front_if(|first| first.done == first.bytes) else { break };
            self.spare_buffers.push(finished.buffer);
        }
    }
}

/// Whether a request was only interrupted. io_uring cancels requests if the thread that submitted them exits,
/// which happens when a change of the graph moves the recorder to another thread.
fn should_retry(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EINTR | libc::ECANCELED))
}

impl Drop for WriteQueue {
    fn drop(&mut self) {
        self.wait_until_idle();
    }
}
