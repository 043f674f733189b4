//! The thread that keeps the alarms and the history on disk, and reads the disk's free space. The session
//! only sends it messages, so a slow or broken disk delays no alarm.

mod history_file;

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use readout_files::output::write_atomically;
use readout_runtime::lock;
use serde::{Deserialize, Serialize};

use self::history_file::HistoryFile;
use crate::alarms::Alarm;
use crate::history::{History, Row};

/// The name of the files' directory, within the directory of runs.
const DIRECTORY: &str = "monitoring";
const ALARMS_FILE: &str = "alarms.json";
/// The version of the alarms' file.
const VERSION: u32 = 1;

/// How often the free space is read, and the alarms are written if they have changed.
const PERIOD: Duration = Duration::from_millis(500);
/// A process that has just been killed keeps its lock until the kernel has freed its memory. So a directory
/// is taken to be another appliance's only once it has stayed locked for this long.
const LOCK_WAIT: Duration = Duration::from_secs(3);
/// How long the process waits, as it exits, for the last alarms to be written.
const FINISH_WAIT: Duration = Duration::from_secs(2);
/// The most rows that wait for a stalled disk. Later ones are kept only in memory.
const MAX_WAITING_ROWS: usize = 1024;

/// The contents of the alarms' file.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct SavedAlarms {
    version: u32,
    /// True until the process exits in good order.
    running: bool,
    alarms: Vec<Alarm>,
}

/// What an earlier process has left.
#[derive(Default)]
pub struct Earlier {
    pub alarms: Vec<Alarm>,
    pub history: History,
    /// Whether that process ended without closing its files.
    pub has_crashed: bool,
    /// Why a file could not be read. Such a file has been renamed.
    pub errors: Vec<String>,
}

/// What the thread has found out about the disk.
#[derive(Clone, Default)]
pub struct DiskReport {
    pub free_bytes: Option<u64>,
    /// Why the last write failed, if it did.
    pub failure: Option<String>,
}

#[derive(Default)]
struct Shared {
    /// The alarms to write. `None` until the session has taken those of the earlier process, which would
    /// otherwise be overwritten.
    alarms: Mutex<Option<Vec<Alarm>>>,
    report: Mutex<DiskReport>,
}

/// The session's handle to the thread.
pub struct MonitoringFiles {
    shared: Arc<Shared>,
    /// A row to append, or `None` to have the alarms written at once.
    work: SyncSender<Option<Row>>,
    /// Gives one message, and is disconnected when the thread ends.
    earlier: Receiver<Earlier>,
}

impl MonitoringFiles {
    pub fn start(runs: PathBuf) -> io::Result<Self> {
        let shared = Arc::<Shared>::default();
        let (work, queue) = mpsc::sync_channel(MAX_WAITING_ROWS);
        let (earlier_sender, earlier) = mpsc::channel();
        let thread_shared = Arc::clone(&shared);
        let keep_files = move || {
            let mut writer = Writer { runs, directory: None, written: None, history: HistoryFile::default() };
            let _ = earlier_sender.send(writer.read_earlier());
            writer.write_until_disconnected(&queue, &thread_shared);
        };
        thread::Builder::new().name("monitoring".to_owned()).spawn(keep_files)?;
        Ok(Self { shared, work, earlier })
    }

    /// Returns what the earlier process left, once, if it is read within `limit`.
    pub fn take_earlier(&self, limit: Duration) -> Option<Earlier> {
        self.earlier.recv_timeout(limit).ok()
    }

    /// Sets the alarms that are to be written. If `is_urgent`, the write does not wait for the next period.
    pub fn set_alarms(&self, alarms: &[Alarm], is_urgent: bool) {
        *lock(&self.shared.alarms) = Some(alarms.to_vec());
        if is_urgent {
            let _ = self.work.try_send(None);
        }
    }

    pub fn append(&self, row: Row) {
        let _ = self.work.try_send(Some(row));
    }

    pub fn report(&self) -> DiskReport {
        lock(&self.shared.report).clone()
    }

    /// Has the thread note that the process is exiting in good order, and waits a limited time for that.
    pub fn finish(self) {
        drop(self.work);
        while self.earlier.recv_timeout(FINISH_WAIT).is_ok() {}
    }
}

struct Writer {
    runs: PathBuf,
    /// The files' directory, and the lock that keeps other appliances out of it.
    directory: Option<(PathBuf, File)>,
    written: Option<SavedAlarms>,
    history: HistoryFile,
}

impl Writer {
    /// Returns the files' directory. It is made and locked at the first call, and again if it was removed.
    fn directory(&mut self) -> io::Result<PathBuf> {
        if let Some((path, _)) = self.directory.as_ref().filter(|(path, _)| path.exists()) {
            return Ok(path.clone());
        }
        self.written = None;
        self.history = HistoryFile::default();
        for number in 1.. {
            let suffix = if number == 1 { String::new() } else { format!("-{number}") };
            let path = self.runs.join(format!("{DIRECTORY}{suffix}"));
            fs::create_dir_all(&path)?;
            let lock = File::options().create(true).append(true).open(path.join("lock"))?;
            for _ in 0..LOCK_WAIT.div_duration_f32(PERIOD / 10) as u32 {
                match lock.try_lock() {
                    Ok(()) => return Ok(self.directory.insert((path, lock)).0.clone()),
                    Err(fs::TryLockError::WouldBlock) => thread::sleep(PERIOD / 10),
                    Err(fs::TryLockError::Error(error)) => return Err(error),
                }
            }
        }
        unreachable!("there are fewer appliances than numbers")
    }

    fn read_earlier(&mut self) -> Earlier {
        let mut earlier = Earlier::default();
        // A directory that cannot be used is reported by the first write.
        let Ok(directory) = self.directory() else { return earlier };
        let mut read = |name: &str, parse: &mut dyn FnMut(&[u8]) -> Result<()>| {
            let path = directory.join(name);
            let result = match fs::read(&path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
                bytes => bytes.map_err(Into::into).and_then(|bytes| parse(&bytes)),
            };
            if let Err(error) = result {
                let kept = path.with_added_extension("unreadable");
                let _ = fs::rename(&path, &kept);
                earlier
                    .errors
                    .push(format!("cannot read {name}, and kept it as {}: {error}", kept.display()));
            }
        };
        read(ALARMS_FILE, &mut |bytes| {
            let saved: SavedAlarms = serde_json::from_slice(bytes)?;
            ensure!(saved.version == VERSION, "it has version {}, not {VERSION}", saved.version);
            earlier.alarms = saved.alarms;
            earlier.has_crashed = saved.running;
            Ok(())
        });
        for name in history_file::NAMES {
            read(name, &mut |bytes| self.history.read(bytes, &mut earlier.history));
        }
        earlier
    }

    fn write_until_disconnected(&mut self, queue: &Receiver<Option<Row>>, shared: &Shared) {
        let mut history_result = Ok(());
        let mut row = None;
        let mut running = true;
        loop {
            if let Some(row) = row {
                history_result = self.directory().and_then(|directory| self.history.append(&directory, &row));
            }
            let alarms = lock(&shared.alarms).clone();
            let saved = alarms.map(|alarms| SavedAlarms { version: VERSION, running, alarms });
            let failure = saved.and_then(|saved| self.write_alarms(saved).err()).map(|it| it.to_string());
            let failure = failure.or(history_result.as_ref().err().map(io::Error::to_string));
            *lock(&shared.report) = DiskReport { free_bytes: free_bytes(&self.runs), failure };
            if !running {
                return;
            }
            let work = queue.recv_timeout(PERIOD);
            running = work != Err(RecvTimeoutError::Disconnected);
            row = work.ok().flatten();
        }
    }

    /// Replaces the alarms' file in one step, unless it is up to date.
    fn write_alarms(&mut self, saved: SavedAlarms) -> Result<()> {
        let path = self.directory()?.join(ALARMS_FILE);
        if self.written.as_ref() != Some(&saved) {
            write_atomically(&path, &serde_json::to_vec_pretty(&saved).context("cannot format the alarms")?)?;
            self.written = Some(saved);
        }
        Ok(())
    }
}

fn free_bytes(path: &Path) -> Option<u64> {
    nix::sys::statvfs::statvfs(path).ok().map(|disk| disk.blocks_available() * disk.fragment_size())
}
