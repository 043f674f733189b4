//! One series of a run's EVIO files, split by size.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use readout_api::Context;
use readout_console::log::Level;
use readout_console::rate_limit::{Limit, RateLimiter};
use readout_files::{FileAppender, Format, Writer};
use readout_runtime::Counter;
use readout_store::{Entry, FileEntry, Role, RunDirectory};

/// A write or a sync that takes this long raises the alarm, before the recorder's arc has filled.
const SLOW: Duration = Duration::from_millis(250);
const SLOW_SYNC: Duration = Duration::from_secs(5);

/// What every series of one recorder shares.
#[derive(Clone)]
pub struct Layout {
    pub format: Format,
    pub split_bytes: u64,
    pub context: Context,
    pub bytes: Counter,
}

struct Part {
    name: String,
    appender: FileAppender,
    bytes: u64,
    /// The items that have been written, and those of the piece in flight.
    items: u64,
    in_flight: u64,
}

pub struct Series {
    directory: Arc<RunDirectory>,
    role: (Role, &'static str),
    layout: Layout,
    writer: Writer,
    /// In the writer.
    items: u64,
    piece: Vec<u8>,
    part: Option<Part>,
    parts: u32,
    unsynced: bool,
    /// A write has failed, and nothing may follow it.
    broken: bool,
    /// The items that have been written since the owner last took this count.
    pub kept: u64,
    slow_alarm_limiter: RateLimiter,
}

impl Series {
    /// A series with no file yet. One is made when there is something to put in it.
    pub fn new(directory: &Arc<RunDirectory>, role: (Role, &'static str), layout: &Layout) -> Self {
        Self {
            directory: Arc::clone(directory),
            role,
            layout: layout.clone(),
            writer: Writer::new(layout.format),
            items: 0,
            piece: Vec::new(),
            part: None,
            parts: 0,
            unsynced: false,
            broken: false,
            kept: 0,
            slow_alarm_limiter: RateLimiter::new(Limit::ONCE_A_MINUTE),
        }
    }

    /// Adds the event that `write` appends, which holds `items` frames or slices.
    pub fn event(&mut self, items: u64, write: impl FnOnce(&mut Vec<u8>)) -> io::Result<()> {
        self.writer.event(write);
        self.items += items;
        if self.writer.pending() >= Writer::RECORD_BYTES { self.write_record() } else { Ok(()) }
    }

    /// Starts everything so far on its way to the disk.
    pub fn flush(&mut self) -> io::Result<()> {
        if self.part.as_ref().is_some_and(|part| !part.appender.is_at(&self.directory.path.join(&part.name)))
        {
            // The run's books tell of the loss, once the file is closed. What follows goes into a new one.
            self.end_part()?;
        }
        self.write_record()?;
        self.settle()?;
        let Some(part) = &mut self.part else { return Ok(()) };
        match part.appender.syncing_for() {
            Some(time) if time >= SLOW_SYNC => self.alarm(time),
            None if std::mem::take(&mut self.unsynced) => part.appender.sync()?,
            _ => {}
        }
        Ok(())
    }

    /// Writes the rest if it can, and closes the last file. Either way that holds only whole records.
    pub fn finish(&mut self) -> io::Result<()> {
        let written = if self.broken { Ok(()) } else { self.write_record().and_then(|()| self.end_part()) };
        written.and(self.close_part())
    }

    fn close_part(&mut self) -> io::Result<()> {
        let Some(Part { name, mut appender, bytes, items, in_flight }) = self.part.take() else {
            return Ok(());
        };
        let closed = appender.close();
        let (written, crc32) = appender.written();
        let last = if written == bytes { in_flight } else { 0 };
        self.kept += last;
        let file = FileEntry { name, role: self.role.0, bytes: written, crc32, items: items + last };
        closed.and(self.directory.append(&Entry::File(file)))
    }

    fn write_record(&mut self) -> io::Result<()> {
        if self.writer.pending() == 0 {
            return Ok(());
        }
        if self
            .part
            .as_ref()
            .is_some_and(|part| part.bytes + self.writer.pending() as u64 > self.layout.split_bytes)
        {
            self.end_part()?;
        }
        if self.part.is_none() {
            // The run may have had another recorder before this one.
            let name_of = |part| format!("{}-{part:06}.evio", self.role.1);
            let numbers = (self.parts..).inspect(|&part| self.parts = part);
            let appender = FileAppender::create(&self.directory.new_path(numbers.map(name_of))?)?;
            let name = name_of(self.parts);
            self.writer.start_file(&mut self.piece, self.parts);
            (self.part, self.parts) =
                (Some(Part { name, appender, bytes: 0, items: 0, in_flight: 0 }), self.parts + 1);
        }
        self.writer.end_record(&mut self.piece);
        let items = std::mem::take(&mut self.items);
        self.write_piece(items)
    }

    fn end_part(&mut self) -> io::Result<()> {
        if self.part.is_some() {
            self.writer.end_file(&mut self.piece);
            self.write_piece(0)?;
        }
        self.close_part()
    }

    fn write_piece(&mut self, items: u64) -> io::Result<()> {
        self.settle()?;
        let Some(part) = &mut self.part else { return Ok(()) };
        self.layout.bytes.add(self.piece.len() as u64);
        (part.bytes, part.in_flight) = (part.bytes + self.piece.len() as u64, items);
        self.unsynced = true;
        let result = part.appender.write(&self.piece);
        self.piece.clear();
        result.inspect_err(|_| self.broken = true)
    }

    /// Waits for the piece in flight.
    fn settle(&mut self) -> io::Result<()> {
        let since = Instant::now();
        while let Some(part) = &mut self.part {
            if part.appender.wait(SLOW).inspect_err(|_| self.broken = true)? {
                part.items += part.in_flight;
                self.kept += std::mem::take(&mut part.in_flight);
                break;
            }
            self.alarm(since.elapsed());
        }
        Ok(())
    }

    fn alarm(&mut self, time: Duration) {
        if self.slow_alarm_limiter.admit(1, Instant::now()) {
            let path = self.directory.path.display();
            let text = format!(
                "the disk is slow: {path} has kept us waiting for {time:.1?}, and raw frames may be lost"
            );
            self.layout.context.log(Level::Alarm, text);
        }
    }
}
