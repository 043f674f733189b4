//! Reads and writes a run's `manifest.json`.

use std::fs::{self, File};
use std::io::{self, BufReader, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use nix::fcntl::{FallocateFlags, fallocate};
use readout_store::{Entry, JOURNAL, MANIFEST, Role, RunDirectory, checksum_file};
use serde_json::Value;

use super::manifest::VERSION;
use super::{Manifest, RunState, assess_losses, read_journal};

/// The file to which the next version of the manifest is written, before it is renamed. While the run is
/// open, this file reserves the disk space for that version.
const NEXT_MANIFEST: &str = "manifest.new";
/// The space that is reserved beyond the size of the present manifest, for the totals and the list of files.
const SPARE_BYTES: usize = 256 << 10;

/// Locks a closed run's directory. Until the result is dropped, no other thread or process amends the run,
/// marks its command as done or removes it.
pub fn lock_closed_manifest(directory: &Path) -> io::Result<File> {
    let file = File::open(directory)?;
    // NFS refuses to lock a directory, since that cannot be opened for writing. The lock is then left out.
    let _ = file.lock();
    Ok(file)
}

impl Manifest {
    /// Whether a run's directory has a journal but no manifest. Recording does not wait for the manifest, so
    /// a crash can leave a run in this state.
    pub(crate) fn is_not_yet_written(directory: &Path) -> bool {
        !directory.join(MANIFEST).exists() && directory.join(JOURNAL).exists()
    }

    /// Reads the manifest in a run's directory.
    pub fn read(directory: &Path) -> Result<Self> {
        ensure!(
            !Self::is_not_yet_written(directory),
            "{} has no {MANIFEST} yet; if it was interrupted, the next start there closes it",
            directory.display()
        );
        let path = directory.join(MANIFEST);
        let read = || {
            let value: Value = serde_json::from_reader(BufReader::new(File::open(&path)?))?;
            Self::from_json(value, || read_journal(directory).unwrap_or_default())
        };
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    /// Checks and converts the contents of a manifest's file. `journal` gives the run's journal, which only a
    /// manifest from an earlier release needs.
    pub fn from_json(value: Value, journal: impl FnOnce() -> Vec<Entry>) -> Result<Self> {
        ensure!(
            value["version"] == VERSION,
            "it has version {}, and this program reads {VERSION}",
            value["version"]
        );
        let mut manifest: Self = serde_json::from_value(value)?;
        let is_bare_name = |name: &str| Path::new(name).file_name().is_some_and(|last| last == name);
        ensure!(
            manifest.files.iter().all(|file| is_bare_name(&file.name)),
            "it lists a file outside its directory"
        );
        // A manifest from an earlier release has no `completeness`, so that is worked out here.
        if manifest.state != RunState::Open && manifest.completeness.is_none() {
            manifest.completeness = Some(assess_losses::assess(&manifest, &journal(), &[]));
        }
        Ok(manifest)
    }

    /// Replaces the manifest in one step, so that a crash leaves either the old version or the new. Disk
    /// space for the next version is reserved at once, so that the run can be closed even if the disk fills
    /// meanwhile.
    pub(crate) fn write(&self, directory: &RunDirectory) -> io::Result<()> {
        directory.recreate_if_removed()?;
        let text = serde_json::to_string_pretty(self)? + "\n";
        let next = directory.path.join(NEXT_MANIFEST);
        let open = || File::options().write(true).create(true).truncate(false).open(&next);
        let mut file = open()?;
        file.write_all(text.as_bytes())?;
        file.set_len(text.len() as u64)?;
        file.sync_data()?;
        fs::rename(&next, directory.path.join(MANIFEST))?;
        if self.state == RunState::Open {
            // Reserving fails on a full disk or on a file system that does not support it. The next write is
            // then tried without a reservation.
            let bytes = (text.len() + SPARE_BYTES) as i64;
            let _ = open().map(|file| fallocate(&file, FallocateFlags::empty(), 0, bytes));
        }
        directory.sync()
    }

    /// Completes the manifest of a run that has ended, and writes it. The manifest lists the files that the
    /// journal names and the journal itself, and states what the run lacks. For a replay, `inherited`
    /// describes the recorded run's losses that the replay cannot detect for itself.
    pub(crate) fn close(
        &mut self,
        directory: &RunDirectory,
        state: RunState,
        inherited: &[String],
    ) -> Result<()> {
        directory.recreate_if_removed()?;
        let journal = directory.entries()?;
        self.files.clear();
        for entry in &journal {
            match entry {
                Entry::File(file) => self.files.push(file.clone()),
                Entry::Removed(removed) => self.files.retain(|file| file.name != removed.name),
                Entry::Clock(reading) => drop(self.add_clock_reading(*reading)),
                _ => {}
            }
        }
        self.files.push(checksum_file(&directory.path, JOURNAL, Role::Other, 0)?);
        self.files.sort_by(|a, b| a.name.cmp(&b.name));
        self.state = state;
        self.completeness = Some(assess_losses::assess(self, &journal, inherited));
        Ok(self.write(directory)?)
    }
}
