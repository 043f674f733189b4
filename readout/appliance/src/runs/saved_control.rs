//! The file in which the operator's notes, conditions and stop count outlive the process.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use readout_files::output::write_atomically;
use readout_store::length_and_crc32;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::conditions::RunConditions;

/// The version of the file's format.
const VERSION: u32 = 1;
/// After a longer break, the beam and the detector cannot be assumed to be as they were.
const MAX_AGE: Duration = Duration::from_secs(3600);
/// The file is written at least this often, so that its age is that of the break.
const REFRESH_PERIOD: Duration = Duration::from_secs(60);

/// What an operator has entered, and is still in force.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct SavedControl {
    /// The notes of the graph, or of `--notes`.
    pub configured_notes: String,
    /// The notes that the next run gets.
    pub notes: String,
    /// The series of runs that is in progress.
    pub series: Option<SavedSeries>,
    /// The number of each source's latest run.
    pub last_runs: BTreeMap<String, u64>,
}

/// What one start has asked for, and how far it has got.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct SavedSeries {
    #[serde(flatten)]
    pub conditions: RunConditions,
    /// The number of events at which to stop.
    pub events: Option<u64>,
    /// The number of events counted so far.
    pub reached: u64,
    /// The sources that the series applies to, each with whether it has had a run in the series.
    pub sources: BTreeMap<String, bool>,
}

pub struct ControlFile {
    path: PathBuf,
    /// What the file holds, and when it was written. `None` if that is not known.
    written: Option<(SavedControl, Instant)>,
}

impl ControlFile {
    /// Returns the file that belongs to the graph in `graph_file`. Appliances that keep their runs in one
    /// directory, `root`, therefore do not take up each other's conditions.
    pub fn new(root: &Path, graph_file: &Path) -> io::Result<Self> {
        let (_, checksum) = length_and_crc32(std::path::absolute(graph_file)?.as_os_str().as_bytes())?;
        Ok(Self { path: root.join(format!("control-{checksum:08x}.json")), written: None })
    }

    /// Returns what an earlier process has saved, or an error if that cannot be used.
    pub fn read(&self) -> Result<Option<SavedControl>> {
        let Ok(metadata) = self.path.metadata() else { return Ok(None) };
        let read = || {
            let age = metadata.modified()?.elapsed().unwrap_or_default();
            ensure!(age <= MAX_AGE, "the appliance has been down for over an hour");
            let saved: Value = serde_json::from_slice(&fs::read(&self.path)?)?;
            let version = &saved["version"];
            ensure!(*version == VERSION, "it has version {version}, and this program reads {VERSION}");
            Ok(Some(serde_json::from_value(saved)?))
        };
        read().with_context(|| {
            format!("the notes, conditions and stop count in {} do not carry on", self.path.display())
        })
    }

    /// Brings the file up to date. There is no file while the operator has entered nothing.
    pub fn write(&mut self, control: SavedControl) -> Result<()> {
        let is_current =
            |(old, at): &(SavedControl, Instant)| *old == control && at.elapsed() < REFRESH_PERIOD;
        if self.written.as_ref().is_some_and(is_current) {
            return Ok(());
        }
        let written = if control.series.is_some() || control.notes != control.configured_notes {
            self.replace(&control)
        } else if self.path.exists() {
            fs::remove_file(&self.path)
        } else {
            Ok(())
        };
        written.with_context(|| format!("cannot write {}", self.path.display()))?;
        self.written = Some((control, Instant::now()));
        Ok(())
    }

    fn replace(&self, control: &SavedControl) -> io::Result<()> {
        let mut contents = json!(control);
        contents["version"] = VERSION.into();
        self.path.parent().map_or(Ok(()), fs::create_dir_all)?;
        write_atomically(&self.path, format!("{contents:#}\n").as_bytes())
    }
}
