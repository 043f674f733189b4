//! The directory of runs: a numbered directory for each, and its journal.
//!
//! Everything here touches the disk, so only cold threads call it.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use readout_runtime::RunId;
use serde::{Deserialize, Serialize};

/// The journal's name within a run's directory.
pub const JOURNAL: &str = "journal.jsonl";

/// The version of the journal that this program writes.
pub const JOURNAL_VERSION: u32 = 1;

/// Holds the last number given out, so that a run that has been moved away keeps its number to itself.
const LAST_NUMBER: &str = "last-run";

/// What a file of a run is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// Built frames.
    Raw,
    /// Slices that came after their frames were built.
    Late,
    /// Slices that belong in no frame.
    Unbuilt,
    /// A table.
    Table,
    /// Anything else, such as the torn end of an interrupted file.
    Other,
}

impl Role {
    /// The roles of the recorder's files, with the word that their names start with.
    pub const RECORDED: [(Self, &str); 3] =
        [(Self::Raw, "raw"), (Self::Late, "late"), (Self::Unbuilt, "unbuilt")];

    /// The role of the file called `name`, if the recorder wrote it.
    pub fn of_recording(name: &str) -> Option<Self> {
        let (word, part) = name.strip_suffix(".evio")?.split_once('-')?;
        Self::RECORDED
            .into_iter()
            .find(|&(_, own)| own == word && part.parse::<u32>().is_ok())
            .map(|(role, _)| role)
    }
}

/// A file that has been closed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileEntry {
    /// Within the run's directory.
    pub name: String,
    /// What it is for.
    pub role: Role,
    /// Its length.
    pub bytes: u64,
    /// Its CRC-32, as zlib computes it.
    pub crc32: u32,
    /// Its frames, slices or rows.
    pub items: u64,
}

/// One line of a journal.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "entry", rename_all = "snake_case")]
#[allow(missing_docs, reason = "the fields are described in docs/runs.md")]
pub enum Entry {
    /// The first line.
    Journal { version: u32 },
    /// A file was closed.
    File(FileEntry),
    /// An actor missed what starts in `from_ns..to_ns`: of one input or, with none, because its engine was down.
    Missed {
        actor: String,
        input: Option<String>,
        bypassed: bool,
        from_ns: i64,
        to_ns: i64,
        frames: u64,
        hits: u64,
    },
    /// The graph changed just before this frame.
    Change {
        frame: u64,
        time_ns: u64,
        renewed: Vec<String>,
        settings: serde_json::Map<String, serde_json::Value>,
    },
    /// A link was given up, restarted or returned.
    Link { source: String, text: String },
    /// Recording stopped before the run did.
    RecordingStopped { why: String },
    /// An actor failed.
    Failed { actor: String, why: String },
    /// An actor that had failed is running again.
    Restarted { actor: String },
    /// A line that a later version wrote.
    #[serde(other)]
    Unknown,
}

/// A run's directory while the run is open. Its journal is locked meanwhile, and no crash can prolong that.
#[derive(Debug)]
pub struct RunDirectory {
    /// The run's number, unique within the store.
    pub number: u64,
    /// Where it is.
    pub path: PathBuf,
    journal: Mutex<File>,
    keepsakes: Mutex<Vec<(String, String)>>,
}

impl RunDirectory {
    /// Opens a run's directory, unless some process has it open.
    pub fn lock(path: &Path, number: u64) -> io::Result<Option<Self>> {
        let journal = File::options().append(true).create(true).open(path.join(JOURNAL))?;
        match journal.try_lock() {
            Ok(()) => Ok(Some(Self {
                number,
                path: path.to_owned(),
                journal: journal.into(),
                keepsakes: Mutex::default(),
            })),
            Err(fs::TryLockError::WouldBlock) => Ok(None),
            Err(fs::TryLockError::Error(error)) => Err(error),
        }
    }

    /// Holds an actor's small table in memory too, until the run is closed.
    pub(crate) fn keep(&self, actor: &str, csv: String) {
        self.keepsakes.lock().unwrap_or_else(PoisonError::into_inner).push((actor.to_owned(), csv));
    }

    /// Appends to the journal.
    pub fn note(&self, entry: &Entry) -> io::Result<()> {
        let line = serde_json::to_string(entry)? + "\n";
        self.journal.lock().unwrap_or_else(PoisonError::into_inner).write_all(line.as_bytes())
    }

    /// Where an actor's file goes: `ACTOR.ENDING` or, if it has written one already, `ACTOR.2.ENDING` and so on.
    pub fn free_path(&self, actor: &str, ending: &str) -> PathBuf {
        let later = (2_u32..).map(|part| format!("{actor}.{part}.{ending}"));
        let mut paths =
            std::iter::once(format!("{actor}.{ending}")).chain(later).map(|name| self.path.join(name));
        paths.find(|path| !path.exists()).unwrap_or_default()
    }

    /// Syncs a table that has been closed, and enters it in the journal.
    pub fn note_table(&self, path: &Path, bytes: u64, crc32: u32, items: u64) -> io::Result<()> {
        File::open(path)?.sync_data()?;
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        self.note(&Entry::File(FileEntry { name, role: Role::Table, bytes, crc32, items }))
    }

    /// Waits for the journal, and the names of the run's files, to reach the disk.
    pub fn sync(&self) -> io::Result<()> {
        File::open(self.path.join(JOURNAL))?.sync_data()?;
        File::open(&self.path)?.sync_all()
    }
}

/// Where runs are kept.
#[derive(Debug)]
pub struct Store {
    root: PathBuf,
    open: Mutex<BTreeMap<RunId, Arc<RunDirectory>>>,
}

impl Store {
    /// A store under `root`, which is not touched yet.
    pub fn new(root: PathBuf) -> Self {
        Self { root, open: Mutex::default() }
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

    /// The directory of a run, which whoever asks first creates.
    pub fn directory(&self, run: RunId) -> io::Result<Arc<RunDirectory>> {
        let mut open = self.open.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(directory) = open.get(&run) {
            return Ok(Arc::clone(directory));
        }
        let directory = self.create().map_err(|error| {
            io::Error::new(error.kind(), format!("cannot create a run in {}: {error}", self.root.display()))
        })?;
        Ok(Arc::clone(open.entry(run).or_insert(Arc::new(directory))))
    }

    /// Takes the small tables that an open run's actors have [kept](RunDirectory::keep).
    pub fn keepsakes(&self, run: RunId) -> Vec<(String, String)> {
        let open = self.open.lock().unwrap_or_else(PoisonError::into_inner);
        let take = |run: &Arc<RunDirectory>| {
            std::mem::take(&mut *run.keepsakes.lock().unwrap_or_else(PoisonError::into_inner))
        };
        open.get(&run).map(take).unwrap_or_default()
    }

    /// Lets go of a run that has been closed.
    pub fn release(&self, run: RunId) {
        self.open.lock().unwrap_or_else(PoisonError::into_inner).remove(&run);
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

    fn create(&self) -> io::Result<RunDirectory> {
        use std::os::unix::fs::FileExt;
        let counter = self.lock()?;
        let last = io::read_to_string(&counter)?.trim().parse().unwrap_or(0);
        let number = self.list()?.last().map_or(0, |(number, _)| *number).max(last) + 1;
        counter.write_all_at(format!("{number}\n").as_bytes(), 0)?;
        let path = self.root.join(format!("run-{number:06}"));
        fs::create_dir(&path)?;
        let directory = RunDirectory::lock(&path, number)?.ok_or(io::ErrorKind::ResourceBusy)?;
        directory.note(&Entry::Journal { version: JOURNAL_VERSION })?;
        counter.sync_data()?;
        File::open(&self.root)?.sync_all()?;
        Ok(directory)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_is_not_reused_even_when_its_run_is_gone() {
        let root = tempfile::tempdir().unwrap();
        let (store, run) = (Store::new(root.path().join("runs")), RunId::unique());
        let first = store.directory(run).unwrap();
        assert_eq!((first.number, store.directory(run).unwrap().number), (1, 1));
        assert!(RunDirectory::lock(&first.path, 1).unwrap().is_none());
        fs::remove_dir_all(&first.path).unwrap();
        assert_eq!(store.directory(RunId::unique()).unwrap().number, 2);
    }
}
