//! The record of what has been changed. It is under /run, since the changes too are gone after a reboot.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Change, Host};

const DIRECTORY: &str = "/run/readout-doctor";
const VERSION: u32 = 1;

pub struct Record<'a> {
    host: &'a Host,
    path: PathBuf,
    /// Oldest first.
    changes: Vec<Change>,
    _lock: File,
}

impl<'a> Record<'a> {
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

    pub fn changes(&self) -> &[Change] {
        &self.changes
    }

    /// The record is written first, so that no crash leaves a change that cannot be undone.
    pub fn make(&mut self, change: &Change) -> Result<()> {
        self.changes.push(change.clone());
        let made = self.save().and_then(|()| change.make(self.host));
        if made.is_err() {
            self.changes.pop();
        }
        made.and(self.save())
    }

    /// Undoes one of the changes. If it cannot, that stays in the record.
    pub fn undo(&mut self, index: usize) -> Result<()> {
        self.changes[index].reversed().make(self.host)?;
        self.changes.remove(index);
        self.save()
    }

    fn save(&self) -> Result<()> {
        let draft = self.path.with_extension("new");
        let text = json!({ "version": VERSION, "changes": self.changes });
        fs::write(&draft, format!("{text:#}\n"))
            .and_then(|()| fs::rename(&draft, &self.path))
            .with_context(|| format!("cannot write {}", self.path.display()))
    }
}
