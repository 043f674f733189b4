//! The state on disk of each run's `runs.on_close` command.
//!
//! A run that awaits its command has a file of its name in `on-close/pending/`, beside the runs. When the
//! command has succeeded, the file moves to `on-close/done/`. The file is empty until the command fails, and
//! then holds the reason. Nothing is kept in the run's own directory, which the command may copy or move.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

const PENDING: &str = "on-close/pending";
const DONE: &str = "on-close/done";
/// The version of the format of [`Failure`].
const VERSION: u32 = 1;

/// The contents of a pending run's file, once its command has failed.
#[derive(Serialize, Deserialize)]
struct Failure {
    version: u32,
    why: String,
}

/// How far a run's command has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum OnCloseState {
    /// The command is waiting for its turn, or is running for the first time.
    Pending,
    /// The command has failed, and will be tried again.
    Failed,
    /// The command has succeeded.
    Done,
}

/// A run's place in the queue, which it need not be in.
pub struct QueuedRun {
    pub directory: PathBuf,
    pending: PathBuf,
    done: PathBuf,
}

impl QueuedRun {
    /// Returns the place of the run whose directory is `directory`.
    pub fn of(directory: &Path) -> Self {
        let root = directory.parent().unwrap_or(directory);
        let name = directory.file_name().unwrap_or_default();
        Self {
            directory: directory.to_owned(),
            pending: root.join(PENDING).join(name),
            done: root.join(DONE).join(name),
        }
    }

    /// Returns the runs in the directory `root` that await their command, by rising number.
    pub fn all_pending(root: &Path) -> Vec<(u64, Self)> {
        Self::list(root, PENDING)
    }

    /// Returns the runs in the directory `root` whose command has succeeded, by rising number.
    pub fn all_done(root: &Path) -> Vec<(u64, Self)> {
        Self::list(root, DONE)
    }

    fn list(root: &Path, folder: &str) -> Vec<(u64, Self)> {
        let run = |entry: fs::DirEntry| {
            let name = entry.file_name();
            Some((name.to_str()?.strip_prefix("run-")?.parse().ok()?, Self::of(&root.join(name))))
        };
        let entries = fs::read_dir(root.join(folder)).into_iter().flatten().flatten();
        let mut runs = Vec::from_iter(entries.filter_map(run));
        runs.sort_by_key(|(number, _)| *number);
        runs
    }

    /// Returns `None` if the run has never had a command.
    pub fn state(&self) -> Option<OnCloseState> {
        match self.pending.metadata() {
            Ok(file) if file.len() > 0 => Some(OnCloseState::Failed),
            Ok(_) => Some(OnCloseState::Pending),
            Err(_) => self.done.exists().then_some(OnCloseState::Done),
        }
    }

    /// Returns why the command failed when it was last tried, if it did.
    pub fn failure(&self) -> Option<String> {
        let failure: Failure = serde_json::from_slice(&fs::read(&self.pending).ok()?).ok()?;
        (failure.version == VERSION).then_some(failure.why)
    }

    /// Marks the run as awaiting its command. This takes no space for data, so it works on a full disk.
    pub fn queue(&self) -> io::Result<()> {
        create_parent(&self.pending)?;
        File::options().append(true).create(true).open(&self.pending)?;
        sync_parent(&self.pending)
    }

    /// Marks the run as awaiting its command again, if that has succeeded.
    pub fn queue_again(&self) -> io::Result<()> {
        if !self.done.exists() {
            return Ok(());
        }
        create_parent(&self.pending)?;
        fs::rename(&self.done, &self.pending)?;
        sync_parent(&self.pending)
    }

    /// Locks the pending run, so that no other process runs its command until the result is dropped. Returns
    /// `None` if one is doing so, or has done so.
    pub fn claim(&self) -> Option<File> {
        File::open(&self.pending).ok().filter(|file| file.try_lock().is_ok() && self.pending.exists())
    }

    pub fn mark_failed(&self, why: &str) -> io::Result<()> {
        fs::write(&self.pending, serde_json::to_string(&Failure { version: VERSION, why: why.to_owned() })?)
    }

    pub fn mark_done(&self) -> io::Result<()> {
        create_parent(&self.done)?;
        // The reason for an earlier failure is cleared if the file can be written.
        let _ = File::create(&self.pending);
        fs::rename(&self.pending, &self.done)?;
        sync_parent(&self.done)
    }

    /// Whether the run's directory is certain not to exist.
    pub fn is_gone(&self) -> bool {
        self.directory.symlink_metadata().is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
    }

    /// Takes a run whose directory is gone out of the queue.
    pub fn forget(&self) {
        // At most one of the files exists. A removal that fails is tried again when the run is next listed.
        let _ = fs::remove_file(&self.pending);
        let _ = fs::remove_file(&self.done);
    }
}

fn create_parent(file: &Path) -> io::Result<()> {
    file.parent().map_or(Ok(()), fs::create_dir_all)
}

fn sync_parent(file: &Path) -> io::Result<()> {
    file.parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all())
}
