//! The list of changes that `doctor --fix` has applied, for `doctor --undo`. The list is kept under /run, so
//! that a reboot discards it along with the changes themselves.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::host_access::Host;
use crate::setting_change::Change;

const DIRECTORY: &str = "/run/readout-doctor";
const VERSION: u32 = 1;

/// The changes that have been applied and not undone. While this value exists, it holds a file lock that
/// makes other `doctor` processes wait.
pub struct UndoLog<'a> {
    host: &'a Host,
    path: PathBuf,
    /// The applied changes, oldest first.
    changes: Vec<Change>,
    _lock: File,
}

impl<'a> UndoLog<'a> {
    /// Locks and reads the list, which is empty if nothing has been changed since the host booted.
    pub fn open(host: &'a Host) -> Result<Self> {
        let directory = host.path(DIRECTORY);
        let path = directory.join("changes.json");
        let open = || {
            fs::create_dir_all(&directory)?;
            let lock = File::create(directory.join("lock"))?;
            lock.lock()?;
            let stored: Value = match fs::read(&path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok((lock, Vec::new())),
                read => serde_json::from_slice(&read?)?,
            };
            ensure!(stored["version"] == VERSION, "this program reads version {VERSION}");
            Ok((lock, Vec::deserialize(&stored["changes"])?))
        };
        let (_lock, changes) =
            open().with_context(|| format!("cannot use the record of changes, {}", path.display()))?;
        Ok(Self { host, path, changes, _lock })
    }

    /// The applied changes, oldest first.
    pub fn changes(&self) -> &[Change] {
        &self.changes
    }

    /// Applies a change. The change is saved to the list first, so that no crash leaves a change that cannot
    /// be undone.
    pub fn apply(&mut self, change: &Change) -> Result<()> {
        self.changes.push(change.clone());
        let applied = self.save().and_then(|()| change.apply(self.host));
        if applied.is_err() {
            self.changes.pop();
        }
        applied.and(self.save())
    }

    /// Undoes the change at `index` and removes it from the list. A change that cannot be undone stays
    /// listed.
    pub fn undo(&mut self, index: usize) -> Result<()> {
        self.changes[index].reversed().apply(self.host)?;
        self.changes.remove(index);
        self.save()
    }

    fn save(&self) -> Result<()> {
        let temporary = self.path.with_extension("new");
        let text = json!({ "version": VERSION, "changes": self.changes });
        fs::write(&temporary, format!("{text:#}\n"))
            .and_then(|()| fs::rename(&temporary, &self.path))
            .with_context(|| format!("cannot write {}", self.path.display()))
    }
}
