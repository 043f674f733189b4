//! A run's directory while the run is open.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Seek, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard};

use readout_files::output::refers_to;
use readout_runtime::lock;

use super::{Entry, FileEntry, JOURNAL, Role};

/// Its journal is locked while this is held, and no crash can prolong that.
#[derive(Debug)]
pub struct RunDirectory {
    /// The run's number, unique within the store.
    pub number: u64,
    /// Where it is.
    pub path: PathBuf,
    state: Mutex<State>,
    cached_tables: Mutex<Vec<(String, String)>>,
}

#[derive(Debug)]
struct State {
    journal: File,
    /// The entries that the disk has refused. They go in ahead of the next.
    unwritten: Vec<Entry>,
    /// The names that have been given to files, even to those that have since been removed.
    names: BTreeSet<String>,
    /// The files that have been closed, and were there at the last look.
    closed: Vec<FileEntry>,
}

impl RunDirectory {
    /// Opens a run's directory, unless some process has it open.
    pub fn lock(path: &Path, number: u64) -> io::Result<Option<Self>> {
        let journal = File::options().read(true).append(true).create(true).open(path.join(JOURNAL))?;
        match journal.try_lock() {
            Ok(()) => {}
            Err(fs::TryLockError::WouldBlock) => return Ok(None),
            Err(fs::TryLockError::Error(error)) => return Err(error),
        }
        let state = State { journal, unwritten: Vec::new(), names: BTreeSet::new(), closed: Vec::new() };
        Ok(Some(Self { number, path: path.to_owned(), state: state.into(), cached_tables: Mutex::default() }))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// Holds an actor's small table in memory too, until the run is closed.
    pub fn cache_table(&self, actor: &str, csv: String) {
        lock(&self.cached_tables).push((actor.to_owned(), csv));
    }

    pub(super) fn take_cached_tables(&self) -> Vec<(String, String)> {
        std::mem::take(&mut lock(&self.cached_tables))
    }

    /// Appends to the journal. An entry that cannot be written is still among its [`entries`](Self::entries).
    pub fn append(&self, entry: &Entry) -> io::Result<()> {
        let mut state = self.state();
        if let Entry::File(file) = entry {
            state.closed.push(file.clone());
        }
        state.unwritten.push(entry.clone());
        state.write_entries()
    }

    /// The whole journal, less any line that a crash has torn.
    pub fn entries(&self) -> io::Result<Vec<Entry>> {
        let mut state = self.state();
        // If the disk is still full, they are added below.
        let _ = state.write_entries();
        state.journal.rewind()?;
        let mut entries = read_entries(&state.journal)?;
        entries.extend(state.unwritten.iter().cloned());
        Ok(entries)
    }

    /// The path for a new file: that of the first of `names` that the run has never had.
    pub fn new_path(&self, names: impl IntoIterator<Item = String>) -> io::Result<PathBuf> {
        self.recreate_if_removed()?;
        let mut state = self.state();
        let is_new = |name: &String| state.names.insert(name.clone()) && !self.path.join(name).exists();
        Ok(self.path.join(names.into_iter().find(is_new).ok_or(io::ErrorKind::AlreadyExists)?))
    }

    /// Where an actor's file goes: `ACTOR.ENDING` or, if it has written one already, `ACTOR.2.ENDING` and so
    /// on.
    pub fn table_path(&self, actor: &str, ending: &str) -> io::Result<PathBuf> {
        let later = (2_u32..).map(|part| format!("{actor}.{part}.{ending}"));
        self.new_path(std::iter::once(format!("{actor}.{ending}")).chain(later))
    }

    /// Enters a table that has been closed and synced in the journal.
    pub fn append_table(&self, path: &Path, bytes: u64, crc32: u32, items: u64) -> io::Result<()> {
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        self.append(&Entry::File(FileEntry { name, role: Role::Table, bytes, crc32, items }))
    }

    /// Makes the directory and its journal again, if someone has removed them.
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

    /// The closed files that have gone since the last call. They are entered in the journal as removed.
    pub fn take_removed(&self) -> Vec<FileEntry> {
        let mut state = self.state();
        let is_gone = |file: &mut FileEntry| self.path.join(&file.name).try_exists().is_ok_and(|is| !is);
        let removed: Vec<_> = state.closed.extract_if(.., is_gone).collect();
        state.unwritten.extend(removed.iter().cloned().map(Entry::Removed));
        // They are tried again with the next entry.
        let _ = state.write_entries();
        removed
    }

    /// Waits for the journal, and the names of the run's files, to reach the disk.
    pub fn sync(&self) -> io::Result<()> {
        File::open(self.path.join(JOURNAL))?.sync_data()?;
        File::open(&self.path)?.sync_all()
    }

    /// Ends a last line that a crash has torn, so that the next entry is on a line of its own.
    pub fn end_torn_line(&self) -> io::Result<()> {
        let mut state = self.state();
        let Some(last) = state.journal.metadata()?.len().checked_sub(1) else { return Ok(()) };
        let mut byte = [0];
        state.journal.read_exact_at(&mut byte, last)?;
        if byte == *b"\n" { Ok(()) } else { state.journal.write_all(b"\n") }
    }
}

impl State {
    /// After an error the journal ends on a whole line.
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

/// The entries of a journal, less any line that is torn.
pub fn read_entries(journal: impl io::Read) -> io::Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for line in BufReader::new(journal).split(b'\n') {
        entries.extend(serde_json::from_slice::<Entry>(&line?));
    }
    Ok(entries)
}
