//! The directory of runs: a numbered directory for each, and its journal.
//!
//! Everything here touches the disk, so only cold threads call it.

mod directory;
mod journal;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

pub use readout_files::output::JOURNAL;
use readout_runtime::{RunId, lock};

pub use self::directory::{RunDirectory, read_entries};
pub use self::journal::{Entry, FileEntry, FrameTime, JOURNAL_VERSION, Role, checksum_file};

/// The manifest's name within a run's directory.
pub const MANIFEST: &str = "manifest.json";

/// Holds the last number given out, so that a run that has been moved away keeps its number to itself.
const LAST_NUMBER: &str = "last-run";

/// Where runs are kept, and what numbers they have.
#[derive(Debug)]
pub struct Store {
    root: PathBuf,
    kept: Mutex<Kept>,
    /// Apart from those, so that no slow disk holds up whoever needs only these.
    unkept: Mutex<Unkept>,
    is_recording: AtomicBool,
    reserve_bytes: AtomicU64,
}

/// The numbers of the open runs' directories, and the highest that this process has given out.
#[derive(Debug, Default)]
struct Numbers {
    open: BTreeMap<RunId, u64>,
    last: u64,
}

#[derive(Debug, Default)]
struct Kept {
    numbers: Numbers,
    directories: BTreeMap<RunId, Arc<RunDirectory>>,
}

/// The numbers of the runs that have no directories, or that go by another number than their directory's.
#[derive(Debug, Default)]
struct Unkept {
    open: BTreeMap<RunId, u64>,
    /// By source.
    last: BTreeMap<String, u64>,
}

impl Unkept {
    fn last(&mut self, source: &str) -> &mut u64 {
        self.last.entry(source.to_owned()).or_default()
    }
}

impl Store {
    /// A store under `root`, which is not touched yet.
    pub fn new(root: PathBuf) -> Self {
        Self {
            root,
            kept: Mutex::default(),
            unkept: Mutex::default(),
            is_recording: false.into(),
            reserve_bytes: 0.into(),
        }
    }

    /// Where it is.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The number and path of every run's directory, in order.
    pub fn list(&self) -> io::Result<Vec<(u64, PathBuf)>> {
        let mut runs = Vec::new();
        for entry in fs::read_dir(&self.root)? {
            let path = entry?.path();
            let number = path.file_name().and_then(|name| name.to_str()?.strip_prefix("run-")?.parse().ok());
            runs.extend(number.filter(|_| path.is_dir()).map(|number| (number, path)));
        }
        runs.sort();
        Ok(runs)
    }

    /// The directory of a run, which whoever asks first creates. However often that fails, the run takes one
    /// number.
    pub fn directory(&self, run: RunId) -> io::Result<Arc<RunDirectory>> {
        let Kept { numbers, directories } = &mut *lock(&self.kept);
        if let Some(directory) = directories.get(&run) {
            return Ok(Arc::clone(directory));
        }
        let directory = self.create(run, numbers).map_err(|error| {
            io::Error::new(error.kind(), format!("cannot create a run in {}: {error}", self.root.display()))
        })?;
        Ok(Arc::clone(directories.entry(run).or_insert(Arc::new(directory))))
    }

    /// Says that a run of `source` is made from another, and is to go by that one's number.
    pub fn inherit_number(&self, source: &str, run: RunId, number: u64) {
        lock(&self.unkept).open.insert(run, number);
        self.continue_numbering(source, number);
    }

    /// Has the runs of `source` count on from `number`, if they are not kept.
    pub fn continue_numbering(&self, source: &str, number: u64) {
        let mut unkept = lock(&self.unkept);
        let last = unkept.last(source);
        *last = number.max(*last);
    }

    /// What a run's rows call it: the number that it is [named after](Self::inherit_number), or else that of its
    /// directory if it `is_kept`, or else its place among the runs of its source.
    pub fn number(&self, source: &str, run: RunId, is_kept: bool) -> u64 {
        let mut unkept = lock(&self.unkept);
        if let Some(&number) = unkept.open.get(&run) {
            return number;
        }
        if is_kept {
            drop(unkept);
            return self.directory_number(run);
        }
        let number = *unkept.last(source) + 1;
        *unkept.last(source) = number;
        unkept.open.insert(run, number);
        number
    }

    /// The number of a run's directory, even if that cannot be made.
    pub fn directory_number(&self, run: RunId) -> u64 {
        // It is for the run's files to tell of a failure.
        let _ = self.directory(run);
        lock(&self.kept).numbers.number(run)
    }

    /// Takes the small tables that an open run's actors have [kept](RunDirectory::cache_table).
    pub fn take_cached_tables(&self, run: RunId) -> Vec<(String, String)> {
        lock(&self.kept).directories.get(&run).map(|run| run.take_cached_tables()).unwrap_or_default()
    }

    /// Lets go of a run that has been closed.
    pub fn release(&self, run: RunId) {
        lock(&self.unkept).open.remove(&run);
        let mut kept = lock(&self.kept);
        kept.numbers.open.remove(&run);
        kept.directories.remove(&run);
    }

    /// Notes that raw data is recorded here, and keeps `reserve_bytes` of the disk free of tables.
    pub fn start_recording(&self, reserve_bytes: u64) {
        self.is_recording.store(true, Ordering::Relaxed);
        self.reserve_bytes.store(reserve_bytes, Ordering::Relaxed);
    }

    /// Whether a recorder writes raw data here.
    pub fn is_recording(&self) -> bool {
        self.is_recording.load(Ordering::Relaxed)
    }

    /// What is reserved on the disk that `file` is on.
    pub fn reserved_bytes_for(&self, file: &File) -> u64 {
        let devices = self.root.metadata().and_then(|root| Ok((root.dev(), file.metadata()?.dev())));
        if devices.is_ok_and(|(ours, its)| ours == its) {
            self.reserve_bytes.load(Ordering::Relaxed)
        } else {
            0
        }
    }

    /// Creates the store if need be, and keeps other processes from numbering or recovering runs in it
    /// while the result is held.
    pub fn lock(&self) -> io::Result<File> {
        fs::create_dir_all(&self.root)?;
        let file = File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .open(self.root.join(LAST_NUMBER))?;
        file.lock()?;
        Ok(file)
    }

    fn create(&self, run: RunId, numbers: &mut Numbers) -> io::Result<RunDirectory> {
        let counter = self.lock()?;
        let counted = io::read_to_string(&counter)?.trim().parse().unwrap_or(0);
        let highest = self.list()?.last().map_or(0, |(number, _)| *number).max(counted);
        numbers.last = numbers.last.max(highest);
        let number = numbers.number(run);
        counter.write_all_at(format!("{}\n", numbers.last).as_bytes(), 0)?;
        counter.sync_data()?;

        let path = self.root.join(format!("run-{number:06}"));
        fs::create_dir(&path)?;
        let begin = || {
            let directory = RunDirectory::lock(&path, number)?.ok_or(io::ErrorKind::ResourceBusy)?;
            directory.append(&Entry::Journal { version: JOURNAL_VERSION })?;
            File::open(&self.root)?.sync_all()?;
            Ok(directory)
        };
        // It holds nothing yet, and the next try makes it again.
        begin().inspect_err(|_| drop(fs::remove_dir_all(&path)))
    }
}

impl Numbers {
    fn number(&mut self, run: RunId) -> u64 {
        *self.open.entry(run).or_insert_with(|| {
            self.last += 1;
            self.last
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_is_not_reused_even_when_its_run_is_gone() {
        let root = tempfile::tempdir().unwrap();
        let store = Store::new(root.path().join("runs"));
        let run = RunId::unique();
        let first = store.directory(run).unwrap();
        assert_eq!((first.number, store.directory(run).unwrap().number), (1, 1));
        assert!(RunDirectory::lock(&first.path, 1).unwrap().is_none());
        fs::remove_dir_all(&first.path).unwrap();
        assert_eq!(Store::new(store.root().to_owned()).directory(RunId::unique()).unwrap().number, 2);
        assert_eq!(store.directory(RunId::unique()).unwrap().number, 3);
        fs::remove_dir_all(store.root()).unwrap();
        assert_eq!(store.directory(RunId::unique()).unwrap().number, 4);
    }

    #[test]
    fn a_run_whose_directory_cannot_be_made_takes_one_number() {
        let root = tempfile::tempdir().unwrap();
        let store = Store::new(root.path().to_owned());
        let run = RunId::unique();
        fs::write(root.path().join("run-000001"), "in the way").unwrap();
        assert!((0..3).all(|_| store.directory(run).is_err()));
        assert_eq!(store.directory_number(run), 1);
        assert_eq!(store.directory(RunId::unique()).unwrap().number, 2);
    }
}
