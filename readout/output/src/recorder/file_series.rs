//! Writes one numbered series of a run's EVIO files, and starts a new file when the current one is full.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use readout_api::Context;
use readout_console::log::Level;
use readout_console::rate_limit::{Limit, RateLimiter};
use readout_files::{FileAppender, Format, Writer};
use readout_runtime::Counter;
use readout_store::{Entry, FileEntry, Role, RunDirectory};

/// A write that takes this long raises an alarm. The limit is short enough to warn before the recorder's
/// input ring fills.
const SLOW_WRITE: Duration = Duration::from_millis(250);
/// A sync that takes this long raises an alarm.
const SLOW_SYNC: Duration = Duration::from_secs(5);

/// The settings and the counter that all the file series of one recorder share.
#[derive(Clone)]
pub struct SeriesConfig {
    pub format: Format,
    pub split_bytes: u64,
    pub context: Context,
    pub bytes: Counter,
}

/// The file of a series that is being written.
struct OpenFile {
    name: String,
    appender: FileAppender,
    bytes: u64,
    /// The number of frames or slices that have been written to the file.
    items: u64,
    /// The number of frames or slices in the write that is in progress.
    in_flight: u64,
}

pub struct FileSeries {
    directory: Arc<RunDirectory>,
    /// What the files hold, and the start of their names.
    role: (Role, &'static str),
    config: SeriesConfig,
    writer: Writer,
    /// The number of frames or slices that are buffered in `writer`.
    items: u64,
    /// The bytes for the next write.
    write_buffer: Vec<u8>,
    open_file: Option<OpenFile>,
    /// The number of the next file.
    next_number: u32,
    needs_sync: bool,
    /// Whether a write has failed. Nothing more may be appended after that.
    has_failed: bool,
    /// The number of frames or slices that have been written since the recorder last reset this count.
    pub newly_written: u64,
    slow_alarm_limiter: RateLimiter,
}

impl FileSeries {
    /// Returns a series that has no file yet. The first file is created when there is data for it.
    pub fn new(directory: &Arc<RunDirectory>, role: (Role, &'static str), config: &SeriesConfig) -> Self {
        Self {
            directory: Arc::clone(directory),
            role,
            config: config.clone(),
            writer: Writer::new(config.format),
            items: 0,
            write_buffer: Vec::new(),
            open_file: None,
            next_number: 0,
            needs_sync: false,
            has_failed: false,
            newly_written: 0,
            slow_alarm_limiter: RateLimiter::new(Limit::ONCE_A_MINUTE),
        }
    }

    /// Adds one EVIO event to the buffer, by calling `write` to append its bytes. `items` is the number of
    /// frames or slices in the event.
    pub fn add_event(&mut self, items: u64, write: impl FnOnce(&mut Vec<u8>)) -> io::Result<()> {
        self.writer.event(write);
        self.items += items;
        if self.writer.pending() >= Writer::RECORD_BYTES { self.write_record() } else { Ok(()) }
    }

    /// Writes all buffered events, and starts a sync to disk unless the previous sync is still running.
    pub fn flush(&mut self) -> io::Result<()> {
        if self
            .open_file
            .as_ref()
            .is_some_and(|open_file| !open_file.appender.is_at(&self.directory.path.join(&open_file.name)))
        {
            // The file has been removed or moved. The manifest writer reports the loss once the file is
            // closed, and later events go into a new file.
            self.end_file_and_close()?;
        }
        self.write_record()?;
        self.wait_for_write()?;
        let Some(open_file) = &mut self.open_file else { return Ok(()) };
        match open_file.appender.syncing_for() {
            Some(time) if time >= SLOW_SYNC => self.raise_slow_alarm(time),
            None if std::mem::take(&mut self.needs_sync) => open_file.appender.sync()?,
            _ => {}
        }
        Ok(())
    }

    /// Writes the buffered events, unless an earlier write has failed, and closes the last file. Either way,
    /// the file holds only whole records.
    pub fn finish(&mut self) -> io::Result<()> {
        let written = if self.has_failed {
            Ok(())
        } else {
            self.write_record().and_then(|()| self.end_file_and_close())
        };
        written.and(self.close_file())
    }

    /// Closes the current file, and enters it in the run's journal.
    fn close_file(&mut self) -> io::Result<()> {
        let Some(OpenFile { name, mut appender, bytes, items, in_flight }) = self.open_file.take() else {
            return Ok(());
        };
        let closed = appender.close();
        let (written, crc32) = appender.written();
        let last = if written == bytes { in_flight } else { 0 };
        self.newly_written += last;
        let file = FileEntry { name, role: self.role.0, bytes: written, crc32, items: items + last };
        closed.and(self.directory.append(&Entry::File(file)))
    }

    /// Writes the buffered events as one EVIO record, in a new file if the current one would become too
    /// large.
    fn write_record(&mut self) -> io::Result<()> {
        if self.writer.pending() == 0 {
            return Ok(());
        }
        if self
            .open_file
            .as_ref()
            .is_some_and(|open_file| open_file.bytes + self.writer.pending() as u64 > self.config.split_bytes)
        {
            self.end_file_and_close()?;
        }
        if self.open_file.is_none() {
            // Skip the file numbers that are in use, because an earlier recorder may have written files in
            // this run.
            let name_of = |number| format!("{}-{number:06}.evio", self.role.1);
            let numbers = (self.next_number..).inspect(|&number| self.next_number = number);
            let appender = FileAppender::create(&self.directory.new_path(numbers.map(name_of))?)?;
            let name = name_of(self.next_number);
            self.writer.start_file(&mut self.write_buffer, self.next_number);
            self.open_file = Some(OpenFile { name, appender, bytes: 0, items: 0, in_flight: 0 });
            self.next_number += 1;
        }
        self.writer.end_record(&mut self.write_buffer);
        let items = std::mem::take(&mut self.items);
        self.start_write(items)
    }

    /// Writes the current file's trailer, and closes the file.
    fn end_file_and_close(&mut self) -> io::Result<()> {
        if self.open_file.is_some() {
            self.writer.end_file(&mut self.write_buffer);
            self.start_write(0)?;
        }
        self.close_file()
    }

    fn start_write(&mut self, items: u64) -> io::Result<()> {
        self.wait_for_write()?;
        let Some(open_file) = &mut self.open_file else { return Ok(()) };
        self.config.bytes.add(self.write_buffer.len() as u64);
        open_file.bytes += self.write_buffer.len() as u64;
        open_file.in_flight = items;
        self.needs_sync = true;
        let result = open_file.appender.write(&self.write_buffer);
        self.write_buffer.clear();
        result.inspect_err(|_| self.has_failed = true)
    }

    /// Waits for the write that is in progress, and raises an alarm if it is slow.
    fn wait_for_write(&mut self) -> io::Result<()> {
        let since = Instant::now();
        while let Some(open_file) = &mut self.open_file {
            if open_file.appender.wait(SLOW_WRITE).inspect_err(|_| self.has_failed = true)? {
                open_file.items += open_file.in_flight;
                self.newly_written += std::mem::take(&mut open_file.in_flight);
                break;
            }
            self.raise_slow_alarm(since.elapsed());
        }
        Ok(())
    }

    fn raise_slow_alarm(&mut self, time: Duration) {
        if self.slow_alarm_limiter.admit(1, Instant::now()) {
            let path = self.directory.path.display();
            let text = format!(
                "the disk is slow: {path} has kept us waiting for {time:.1?}, and raw frames may be lost"
            );
            self.config.context.log(Level::Alarm, text);
        }
    }
}
