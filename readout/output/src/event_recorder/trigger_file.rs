//! Writes each recorded trigger's time and lines to a file in the run's directory.

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, SyncSender};
use std::time::{Duration, Instant};

use readout_api::recorded_triggers::{HEADING, RecordedTrigger, file_stem};
use readout_data::{Cell, Column, Events};
use readout_files::output::refers_to;
use readout_store::RunDirectory;

use crate::all_or_nothing_append::Appender;

/// The least time between two syncs of the file, and between two checks that it is still there.
const SYNC_PERIOD: Duration = Duration::from_millis(200);

pub struct TriggerFile {
    directory: Arc<RunDirectory>,
    path: PathBuf,
    out: Appender,
    /// Asks a thread to sync the file, so that the recorder does not wait for the disk.
    sync_requests: SyncSender<()>,
    checked_at: Instant,
    rows: u64,
    /// The last row. Several events may be from one trigger, which still gets only one row.
    last: Option<RecordedTrigger>,
    text: Vec<u8>,
}

impl TriggerFile {
    pub fn create(directory: &Arc<RunDirectory>, actor: &str) -> io::Result<Self> {
        let path = directory.table_path(&file_stem(actor), "csv")?;
        let file = File::options().read(true).write(true).create_new(true).open(&path)?;
        let synced = File::open(&path)?;
        let (sync_requests, requests) = mpsc::sync_channel(1);
        std::thread::Builder::new().name("sync-triggers".to_owned()).spawn(move || {
            // The thread has a descriptor of its own, so a failure here is reported again by the last sync.
            while requests.recv().is_ok() && synced.sync_data().is_ok() {
                std::thread::sleep(SYNC_PERIOD);
            }
        })?;
        let mut out = Appender::to_file(file)?;
        out.start(format!("{HEADING}\n").into())?;
        let directory = Arc::clone(directory);
        Ok(Self {
            directory,
            path,
            out,
            sync_requests,
            checked_at: Instant::now(),
            rows: 0,
            last: None,
            text: Vec::new(),
        })
    }

    /// Whether someone has removed or moved the file. This is checked only now and then.
    pub fn is_removed(&mut self) -> bool {
        if self.checked_at.elapsed() < SYNC_PERIOD {
            return false;
        }
        self.checked_at = Instant::now();
        !refers_to(&self.path, self.out.file())
    }

    pub fn append(&mut self, events: &Events) -> io::Result<()> {
        let Some((_, times_ns)) = events.cells(Column::TRIGGER_NS) else { return Ok(()) };
        let lines = events
            .columns()
            .iter()
            .filter_map(|column| Some((column.line()?, events.cells(&column.name)?.1)));
        let lines = Vec::from_iter(lines);
        let are_derived = events.cells(Column::PARENT).is_some();
        let mut rows = 0;
        self.text.clear();
        for (row, event) in events.iter().enumerate() {
            let last_ns = self.last.as_ref().map(|last| last.trigger_ns);
            let Some(trigger_ns) = times_ns[row].as_integer().filter(|&time_ns| Some(time_ns) != last_ns)
            else {
                continue;
            };
            let trigger = self.last.get_or_insert_default();
            trigger.trigger_ns = trigger_ns;
            trigger.flags = event.flags;
            trigger.hits_and_id = (!are_derived).then_some((event.hits, event.id));
            trigger.lines.clear();
            for (name, _) in lines.iter().filter(|(_, cells)| cells[row] == Cell(1)) {
                trigger.lines.extend([if trigger.lines.is_empty() { "" } else { " " }, name]);
            }
            writeln!(self.text, "{trigger}")?;
            rows += 1;
        }
        if rows > 0 {
            self.out.append(&self.text)?;
            self.rows += rows;
            // If the queue is full, a sync is due already.
            let _ = self.sync_requests.try_send(());
        }
        Ok(())
    }

    /// Syncs the file, and enters it in the run's journal.
    pub fn close(self) -> io::Result<()> {
        let crc32 = self.out.sync()?;
        self.directory.append_table(&self.path, self.out.length(), crc32, self.rows)
    }
}
