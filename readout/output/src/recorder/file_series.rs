//! Writes one numbered series of a run's EVIO files, and starts a new file when the current one is full.

use std::io;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use readout_api::Context;
use readout_console::log::Level;
use readout_console::rate_limit::{Limit, RateLimiter};
use readout_files::{FileAppender, Format, Writer};
use readout_runtime::{Bytes, Counter};
use readout_store::{Entry, FileEntry, Role, RunDirectory};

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

/// Raises the alarm that the disk is slow, at most once a minute.
struct SlowDiskAlarm {
    directory: Arc<RunDirectory>,
    context: Context,
    limiter: Mutex<RateLimiter>,
}

impl SlowDiskAlarm {
    fn raise(&self, time: Duration) {
        if self.limiter.lock().unwrap_or_else(PoisonError::into_inner).admit(1, Instant::now()) {
            let path = self.directory.path.display();
            let text = format!(
                "the disk is slow: {path} has kept us waiting for {time:.1?}, and raw frames may be lost"
            );
            self.context.log(Level::Alarm, text);
        }
    }
}

/// The file of a series that is being written.
struct OpenFile {
    name: String,
    appender: FileAppender,
    /// The length that the file had when its latest sync was started.
    synced_bytes: u64,
}

pub struct FileSeries {
    directory: Arc<RunDirectory>,
    /// What the files hold, and the start of their names.
    role: (Role, String),
    config: SeriesConfig,
    writer: Writer<Bytes>,
    /// The number of frames or slices that are pending in `writer`.
    pending_items: u64,
    /// When the first of the events that are pending in `writer` was added.
    pending_since: Option<Instant>,
    open_file: Option<OpenFile>,
    /// The number of the next file.
    next_number: u32,
    /// Whether a record could not be written. Nothing more may be appended after that.
    has_failed: bool,
    /// The number of frames or slices in the files that have been closed.
    closed_items: u64,
    /// The sum of the counts that [`Self::take_newly_written`] has returned.
    reported_items: u64,
    slow_disk_alarm: Arc<SlowDiskAlarm>,
}

impl FileSeries {
    /// Returns a series that has no file yet. The first file is created when there is data for it.
    pub fn new(directory: &Arc<RunDirectory>, role: (Role, String), config: &SeriesConfig) -> Self {
        Self {
            directory: Arc::clone(directory),
            role,
            config: config.clone(),
            writer: Writer::new(config.format),
            pending_items: 0,
            pending_since: None,
            open_file: None,
            next_number: 0,
            has_failed: false,
            closed_items: 0,
            reported_items: 0,
            slow_disk_alarm: Arc::new(SlowDiskAlarm {
                directory: Arc::clone(directory),
                context: config.context.clone(),
                limiter: Mutex::new(RateLimiter::new(Limit::ONCE_A_MINUTE)),
            }),
        }
    }

    /// Adds one EVIO event: the bytes that `write_head` appends, followed by `parts`. `items` is the number
    /// of frames or slices in the event.
    pub fn add_event<'a>(
        &mut self,
        items: u64,
        write_head: impl FnOnce(&mut Vec<u8>),
        parts: impl IntoIterator<Item = &'a Bytes>,
    ) -> io::Result<()> {
        self.pending_since.get_or_insert_with(Instant::now);
        self.writer.event_in_parts(write_head, parts);
        self.pending_items += items;
        if self.writer.pending() >= Writer::RECORD_BYTES { self.end_record() } else { Ok(()) }
    }

    /// When the first event of the record that is being collected was added, if there is such a record.
    pub fn pending_since(&self) -> Option<Instant> {
        self.pending_since
    }

    /// Returns the number of frames or slices that have been written since the last call.
    pub fn take_newly_written(&mut self) -> u64 {
        let open_items = self.open_file.as_mut().map_or(0, |file| file.appender.written().items);
        let items = self.closed_items + open_items;
        items - std::mem::replace(&mut self.reported_items, items)
    }

    /// Writes every record that has ended, and starts a sync to disk unless the previous sync is still
    /// running. The record that is being collected is ended first if it is at least `max_age` old.
    pub fn flush(&mut self, max_age: Duration) -> io::Result<()> {
        let is_gone = |file: &OpenFile| !file.appender.is_at(&self.directory.path.join(&file.name));
        if self.open_file.as_ref().is_some_and(is_gone) {
            // The file has been removed or moved. The manifest writer reports the loss once the file is
            // closed, and later events go into a new file.
            self.close_file()?;
        }
        if self.pending_since.is_some_and(|since| since.elapsed() >= max_age) {
            self.end_record()?;
        }
        let Some(OpenFile { appender, synced_bytes, .. }) = &mut self.open_file else { return Ok(()) };
        appender.flush()?;
        match appender.syncing_for() {
            Some(time) if time >= SLOW_SYNC => self.slow_disk_alarm.raise(time),
            None if *synced_bytes < appender.appended_bytes() => {
                *synced_bytes = appender.appended_bytes();
                appender.start_sync()?;
            }
            _ => {}
        }
        Ok(())
    }

    /// Writes the pending events, unless an earlier write has failed, and closes the last file. Either way,
    /// the file holds only whole records.
    pub fn finish(&mut self) -> io::Result<()> {
        self.end_record().and(self.close_file())
    }

    /// Appends the pending events as one EVIO record, in a new file if the current one would become too
    /// large.
    pub fn end_record(&mut self) -> io::Result<()> {
        if self.pending_since.take().is_none() || self.has_failed {
            return Ok(());
        }
        self.append_record().inspect_err(|_| self.has_failed = true)
    }

    fn append_record(&mut self) -> io::Result<()> {
        let items = std::mem::take(&mut self.pending_items);
        let is_full = |file: &OpenFile| {
            let bytes = file.appender.appended_bytes() + self.writer.pending() as u64;
            // Control events stay in the file of the frames next to them.
            bytes > self.config.split_bytes && items > 0 && file.appender.appended_items() > 0
        };
        if self.open_file.as_ref().is_some_and(is_full) {
            self.close_file()?;
        }
        let (file, start) = match self.open_file.take() {
            Some(file) => {
                let start = file.appender.appended_bytes();
                (file, start)
            }
            None => (self.create_file()?, 0),
        };
        let appender = &mut self.open_file.insert(file).appender;
        self.writer.end_record(appender)?;
        appender.end_record(items);
        let bytes = appender.appended_bytes() - start;
        self.config.bytes.add(bytes);
        self.directory.recorded_bytes.add(bytes);
        Ok(())
    }

    fn create_file(&mut self) -> io::Result<OpenFile> {
        // Skip the file numbers that are in use, because an earlier recorder may have written files in this
        // run.
        let name_of = |number| format!("{}-{number:06}.evio", self.role.1);
        let numbers = (self.next_number..).inspect(|&number| self.next_number = number);
        let path = self.directory.new_path(numbers.map(name_of))?;
        let alarm = Arc::clone(&self.slow_disk_alarm);
        let mut appender = FileAppender::create(&path, move |time| alarm.raise(time))?;
        self.writer.start_file(&mut appender, self.next_number)?;
        let name = name_of(self.next_number);
        self.next_number += 1;
        Ok(OpenFile { name, appender, synced_bytes: 0 })
    }

    /// Ends the current file with its trailer, unless a write has failed, and enters it in the run's journal.
    fn close_file(&mut self) -> io::Result<()> {
        let Some(OpenFile { name, mut appender, .. }) = self.open_file.take() else { return Ok(()) };
        // Readers take a trailer as proof that the file has no hole, so all else must be on the disk first.
        let mut closed = appender.truncate_and_sync();
        if closed.is_ok() && !self.has_failed {
            closed = self.write_trailer(&mut appender);
        }
        self.has_failed |= closed.is_err();
        let written = appender.written();
        self.closed_items += written.items;
        let role = self.role.0;
        let file = FileEntry { name, role, bytes: written.bytes, crc32: written.crc32, items: written.items };
        closed.and(self.directory.append(&Entry::File(file)))
    }

    fn write_trailer(&mut self, appender: &mut FileAppender) -> io::Result<()> {
        let start = appender.appended_bytes();
        self.writer.end_file(appender)?;
        appender.end_record(0);
        self.config.bytes.add(appender.appended_bytes() - start);
        appender.truncate_and_sync()
    }
}
