//! The directory that holds all runs: it creates each run's directory, and gives runs their numbers.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use readout_runtime::{RunId, lock};

use crate::{Entry, JOURNAL_VERSION, RunDirectory};

/// The file that holds the last run number, so that a number is not reused after its run has been moved away.
const LAST_NUMBER_FILE: &str = "last-run";

/// The directory that holds the runs, and the numbers of the runs that are open.
#[derive(Debug)]
pub struct Store {
    root: PathBuf,
    on_disk: Mutex<OnDisk>,
    /// The run numbers that do not come from a directory. They have their own lock, so that a slow disk does
    /// not block a caller that needs only them.
    in_memory: Mutex<MemoryNumbers>,
    is_recording: AtomicBool,
    reserve_bytes: AtomicU64,
}

/// The numbers of the open runs' directories, and the highest number that this process has assigned.
#[derive(Debug, Default)]
struct DirectoryNumbers {
    open: BTreeMap<RunId, u64>,
    last: u64,
}

/// The open runs that have directories.
#[derive(Debug, Default)]
struct OnDisk {
    numbers: DirectoryNumbers,
    directories: BTreeMap<RunId, Arc<RunDirectory>>,
    newest: Option<PathBuf>,
}

/// The numbers of the runs that have no directory, or whose tables use a number other than their directory's.
#[derive(Debug, Default)]
struct MemoryNumbers {
    open: BTreeMap<RunId, u64>,
    /// The highest run number so far for each source, by the source's name.
    last: BTreeMap<String, u64>,
}

impl MemoryNumbers {
    fn last(&mut self, source: &str) -> &mut u64 {
        self.last.entry(source.to_owned()).or_default()
    }
}

impl Store {
    /// Creates a store under `root`, without touching the disk.
    pub fn new(root: PathBuf) -> Self {
        Self {
            root,
            on_disk: Mutex::default(),
            in_memory: Mutex::default(),
            is_recording: false.into(),
            reserve_bytes: 0.into(),
        }
    }

    /// The directory that holds the runs' directories.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Returns the path that the directory of run `number` has, if it exists.
    pub fn run_path(&self, number: u64) -> PathBuf {
        self.root.join(format!("run-{number:06}"))
    }

    /// Returns the number and the path of every run's directory, by rising number.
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

    /// Returns a run's directory, and creates it on the first call. The run uses up only one number, however
    /// often the creation fails.
    pub fn directory(&self, run: RunId) -> io::Result<Arc<RunDirectory>> {
        let OnDisk { numbers, directories, newest } = &mut *lock(&self.on_disk);
        if let Some(directory) = directories.get(&run) {
            return Ok(Arc::clone(directory));
        }
        let directory = self.create(run, numbers).map_err(|error| {
            io::Error::new(error.kind(), format!("cannot create a run in {}: {error}", self.root.display()))
        })?;
        *newest = Some(directory.path.clone());
        Ok(Arc::clone(directories.entry(run).or_insert(Arc::new(directory))))
    }

    /// The directory that [`Self::directory`] has created last.
    pub fn newest_directory(&self) -> Option<PathBuf> {
        lock(&self.on_disk).newest.clone()
    }

    /// Makes the tables of `run` use the run number `number`, which is that of the recorded run that `source`
    /// is reading.
    pub fn inherit_number(&self, source: &str, run: RunId, number: u64) {
        lock(&self.in_memory).open.insert(run, number);
        self.continue_numbering(source, number);
    }

    /// From now on, any run of `source` that has no directory gets a number above `number`.
    pub fn continue_numbering(&self, source: &str, number: u64) {
        let mut in_memory = lock(&self.in_memory);
        let last = in_memory.last(source);
        *last = number.max(*last);
    }

    /// Returns the number for the `run` column of a run's tables. An [inherited](Self::inherit_number) number
    /// comes first. Failing that, a run that `has_directory` uses the directory's number, and any other run
    /// takes the next number of its source.
    pub fn number(&self, source: &str, run: RunId, has_directory: bool) -> u64 {
        let mut in_memory = lock(&self.in_memory);
        if let Some(&number) = in_memory.open.get(&run) {
            return number;
        }
        if has_directory {
            drop(in_memory);
            return self.directory_number(run);
        }
        let number = *in_memory.last(source) + 1;
        *in_memory.last(source) = number;
        in_memory.open.insert(run, number);
        number
    }

    /// Returns the number of a run's directory, even if the directory cannot be created.
    pub fn directory_number(&self, run: RunId) -> u64 {
        // A failure is reported by whichever actor tries to write a file in the directory.
        let _ = self.directory(run);
        lock(&self.on_disk).numbers.number(run)
    }

    /// Takes the tables that an open run's actors have [cached](RunDirectory::cache_table), with the actors'
    /// names.
    pub fn take_cached_tables(&self, run: RunId) -> Vec<(String, String)> {
        lock(&self.on_disk).directories.get(&run).map(|run| run.take_cached_tables()).unwrap_or_default()
    }

    /// Forgets a run that has been closed.
    pub fn release(&self, run: RunId) {
        lock(&self.in_memory).open.remove(&run);
        let mut on_disk = lock(&self.on_disk);
        on_disk.numbers.open.remove(&run);
        on_disk.directories.remove(&run);
    }

    /// Notes that a recorder writes raw data to this store. Tables on the same disk must then leave
    /// `reserve_bytes` free.
    pub fn start_recording(&self, reserve_bytes: u64) {
        self.is_recording.store(true, Ordering::Relaxed);
        self.reserve_bytes.store(reserve_bytes, Ordering::Relaxed);
    }

    /// Whether a recorder writes raw data to this store.
    pub fn is_recording(&self) -> bool {
        self.is_recording.load(Ordering::Relaxed)
    }

    /// Returns how many bytes a writer of `file` must leave free. That is 0 unless the file is on the store's
    /// disk.
    pub fn reserved_bytes_for(&self, file: &File) -> u64 {
        let devices = self.root.metadata().and_then(|root| Ok((root.dev(), file.metadata()?.dev())));
        if devices.is_ok_and(|(store_device, file_device)| store_device == file_device) {
            self.reserve_bytes.load(Ordering::Relaxed)
        } else {
            0
        }
    }

    /// Creates the store's directory if necessary, and locks it. Until the returned file is dropped, no other
    /// process can number or recover runs in it.
    pub fn lock(&self) -> io::Result<File> {
        fs::create_dir_all(&self.root)?;
        let file = File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .open(self.root.join(LAST_NUMBER_FILE))?;
        file.lock()?;
        Ok(file)
    }

    fn create(&self, run: RunId, numbers: &mut DirectoryNumbers) -> io::Result<RunDirectory> {
        let last_number_file = self.lock()?;
        let stored = io::read_to_string(&last_number_file)?.trim().parse().unwrap_or(0);
        let highest = self.list()?.last().map_or(0, |(number, _)| *number).max(stored);
        numbers.last = numbers.last.max(highest);
        let number = numbers.number(run);
        last_number_file.write_all_at(format!("{}\n", numbers.last).as_bytes(), 0)?;
        last_number_file.sync_data()?;

        let path = self.run_path(number);
        fs::create_dir(&path)?;
        let start_journal = || {
            let directory = RunDirectory::lock(&path, number)?.ok_or(io::ErrorKind::ResourceBusy)?;
            directory.append(&Entry::Journal { version: JOURNAL_VERSION })?;
            File::open(&self.root)?.sync_all()?;
            Ok(directory)
        };
        // On failure the directory is removed. It holds no data yet, and the next attempt creates it again.
        start_journal().inspect_err(|_| drop(fs::remove_dir_all(&path)))
    }
}

impl DirectoryNumbers {
    /// Returns the run's number, and assigns the next one if it has none yet.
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
