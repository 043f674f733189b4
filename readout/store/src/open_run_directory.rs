//! The directory of an open run: appends to its journal, and names its files.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Seek, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard};

use readout_files::output::refers_to;
use readout_runtime::{Counter, lock};

use crate::{Entry, FileEntry, JOURNAL, Role};

/// An open run's directory. Its journal is locked for as long as this value lives. If the process crashes,
/// the kernel releases the lock.
#[derive(Debug)]
pub struct RunDirectory {
    /// The run's number, unique within the store.
    pub number: u64,
    /// The directory's path.
    pub path: PathBuf,
    /// The bytes that the recorders have written in this run so far.
    pub recorded_bytes: Counter,
    state: Mutex<State>,
    /// Each actor's name and its table as CSV, from [`Self::cache_table`].
    cached_tables: Mutex<Vec<(String, String)>>,
}

#[derive(Debug)]
struct State {
    journal: File,
    /// The entries whose write has failed. They are written again before the next entry.
    unwritten: Vec<Entry>,
    /// Every file name that [`RunDirectory::new_path`] has returned, even if the file has since been removed.
    used_names: BTreeSet<String>,
    /// The files that have been closed, and still existed when last checked.
    closed_files: Vec<FileEntry>,
}

impl RunDirectory {
    /// Opens a run's directory and locks its journal. Returns `None` if some process already holds the lock.
    pub fn lock(path: &Path, number: u64) -> io::Result<Option<Self>> {
        let journal = File::options().read(true).append(true).create(true).open(path.join(JOURNAL))?;
        match journal.try_lock() {
            Ok(()) => {}
            Err(fs::TryLockError::WouldBlock) => return Ok(None),
            Err(fs::TryLockError::Error(error)) => return Err(error),
        }
        let state =
            State { journal, unwritten: Vec::new(), used_names: BTreeSet::new(), closed_files: Vec::new() };
        Ok(Some(Self {
            number,
            path: path.to_owned(),
            recorded_bytes: Counter::default(),
            state: state.into(),
            cached_tables: Mutex::default(),
        }))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// Keeps a copy of an actor's small table in memory, until the run is closed.
    pub fn cache_table(&self, actor: &str, csv: String) {
        lock(&self.cached_tables).push((actor.to_owned(), csv));
    }

    pub(super) fn take_cached_tables(&self) -> Vec<(String, String)> {
        std::mem::take(&mut lock(&self.cached_tables))
    }

    /// Appends an entry to the journal. If the write fails, [`Self::entries`] still returns the entry.
    pub fn append(&self, entry: &Entry) -> io::Result<()> {
        let mut state = self.state();
        if let Entry::File(file) = entry {
            state.closed_files.push(file.clone());
        }
        state.unwritten.push(entry.clone());
        state.write_entries()
    }

    /// Returns every entry of the journal, skipping any line that a crash has left incomplete.
    pub fn entries(&self) -> io::Result<Vec<Entry>> {
        let mut state = self.state();
        // If the write fails again, the unwritten entries are appended to the result from memory.
        let _ = state.write_entries();
        state.journal.rewind()?;
        let mut entries = read_entries(&state.journal)?;
        entries.extend(state.unwritten.iter().cloned());
        Ok(entries)
    }

    /// Returns the path for a new file, using the first of `names` that no file of this run has ever had.
    pub fn new_path(&self, names: impl IntoIterator<Item = String>) -> io::Result<PathBuf> {
        self.recreate_if_removed()?;
        let mut state = self.state();
        let is_new = |name: &String| state.used_names.insert(name.clone()) && !self.path.join(name).exists();
        Ok(self.path.join(names.into_iter().find(is_new).ok_or(io::ErrorKind::AlreadyExists)?))
    }

    /// Returns the path for an actor's table: `ACTOR.EXTENSION` for its first file in the run, then
    /// `ACTOR.2.EXTENSION` and so on.
    pub fn table_path(&self, actor: &str, extension: &str) -> io::Result<PathBuf> {
        let later = (2_u32..).map(|part| format!("{actor}.{part}.{extension}"));
        self.new_path(std::iter::once(format!("{actor}.{extension}")).chain(later))
    }

    /// Appends the journal entry for a table that has been closed and synced.
    pub fn append_table(&self, path: &Path, bytes: u64, crc32: u32, items: u64) -> io::Result<()> {
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        self.append(&Entry::File(FileEntry { name, role: Role::Table, bytes, crc32, items }))
    }

    /// Creates the directory and its journal again, with the entries so far, if someone has removed them.
    pub fn recreate_if_removed(&self) -> io::Result<()> {
        let path = self.path.join(JOURNAL);
        let mut state = self.state();
        if refers_to(&path, &state.journal) {
            return Ok(());
        }
        fs::create_dir_all(&self.path)?;
        let mut journal = File::options().read(true).append(true).create_new(true).open(path)?;
        journal.lock()?;
        state.journal.rewind()?;
        let copied = io::copy(&mut state.journal, &mut journal);
        state.journal = journal;
        copied.map(drop)
    }

    /// Returns the closed files that have disappeared since the last call, and appends a `removed` entry for
    /// each.
    pub fn take_removed(&self) -> Vec<FileEntry> {
        let mut state = self.state();
        let is_removed =
            |file: &mut FileEntry| self.path.join(&file.name).try_exists().is_ok_and(|exists| !exists);
        let removed: Vec<_> = state.closed_files.extract_if(.., is_removed).collect();
        state.unwritten.extend(removed.iter().cloned().map(Entry::Removed));
        // If the write fails, these entries are written again before the next one.
        let _ = state.write_entries();
        removed
    }

    /// Waits until the journal and the names of the run's files are on the disk.
    pub fn sync(&self) -> io::Result<()> {
        File::open(self.path.join(JOURNAL))?.sync_data()?;
        File::open(&self.path)?.sync_all()
    }

    /// If a crash has left the journal's last line incomplete, appends a newline so that the next entry is
    /// readable.
    pub fn end_torn_line(&self) -> io::Result<()> {
        let mut state = self.state();
        let Some(last) = state.journal.metadata()?.len().checked_sub(1) else { return Ok(()) };
        let mut byte = [0];
        state.journal.read_exact_at(&mut byte, last)?;
        if byte == *b"\n" { Ok(()) } else { state.journal.write_all(b"\n") }
    }
}

impl State {
    /// Appends the pending entries to the journal. After a failure it truncates the journal to its earlier
    /// length, so that it ends on a whole line.
    fn write_entries(&mut self) -> io::Result<()> {
        if self.unwritten.is_empty() {
            return Ok(());
        }
        let mut lines = Vec::new();
        for entry in &self.unwritten {
            serde_json::to_writer(&mut lines, entry)?;
            lines.push(b'\n');
        }
        let length = self.journal.metadata()?.len();
        if let Err(error) = self.journal.write_all(&lines) {
            return self.journal.set_len(length).and(Err(error));
        }
        self.unwritten.clear();
        Ok(())
    }
}

/// Parses a journal, skipping any line that is incomplete or invalid.
pub fn read_entries(journal: impl io::Read) -> io::Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for line in BufReader::new(journal).split(b'\n') {
        entries.extend(serde_json::from_slice::<Entry>(&line?));
    }
    Ok(entries)
}
