//! Reads a recorded run's directory: its list of files, and the settings with which its frames were built.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufReader};
use std::path::{Path, PathBuf};

use readout_api::frame_building_settings::Framing;
use readout_store::{FileEntry, FrameTime, JOURNAL, MANIFEST, Role, split_recorder_name};
use serde::Deserialize;
use serde_json::Value;

/// The parts of a recorded run's manifest that are needed to read the run.
pub struct RecordedRun {
    pub number: u64,
    pub framing: Framing,
    pub files: Vec<FileEntry>,
    pub is_incomplete: bool,
    pub is_open: bool,
    pub coda_run: Option<u32>,
    pub first_frame: Option<FrameTime>,
    pub last_frame: Option<FrameTime>,
}

impl RecordedRun {
    /// Reads the manifest in `directory`. Returns `None` if there is no valid one, as in a run that was
    /// killed in its first moments.
    pub fn read(directory: &Path) -> Option<Self> {
        let file = File::open(directory.join(MANIFEST)).ok()?;
        let manifest: Value = serde_json::from_reader(BufReader::new(file)).ok()?;
        let source = &manifest["settings"]["actors"][manifest["source"].as_str()?];
        Some(Self {
            number: manifest["run"].as_u64()?,
            framing: Framing::deserialize(source).unwrap_or_default(),
            files: Vec::deserialize(&manifest["files"]).ok()?,
            is_incomplete: manifest["completeness"]["complete"] == false,
            is_open: manifest["state"] == "open",
            coda_run: Deserialize::deserialize(&manifest["coda_run"]).ok(),
            first_frame: Deserialize::deserialize(&manifest["first_frame"]).ok(),
            last_frame: Deserialize::deserialize(&manifest["last_frame"]).ok(),
        })
    }
}

/// If `path` is one of the recorder's files and is still in its run's directory, returns that directory.
pub fn run_directory_of(path: &Path) -> Option<PathBuf> {
    Role::of_recorder_file(path.file_name()?.to_str()?)?;
    let directory = std::path::absolute(path).ok()?.parent()?.canonicalize().ok()?;
    directory.join(JOURNAL).is_file().then_some(directory)
}

/// Lists the recorder's files of one role in a run's directory, in the order in which they were written.
pub fn recorded_files(directory: &Path, role: Role) -> io::Result<Vec<PathBuf>> {
    let mut paths =
        fs::read_dir(directory)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.retain(|path| {
        path.file_name().and_then(|name| Role::of_recorder_file(name.to_str()?)) == Some(role)
    });
    paths.sort();
    Ok(paths)
}

/// Lists the files of each `event-recorder` in a run's directory, by the actor's name.
pub fn triggered_files(directory: &Path) -> io::Result<BTreeMap<String, Vec<PathBuf>>> {
    let mut by_actor = BTreeMap::<_, Vec<_>>::new();
    for path in recorded_files(directory, Role::Triggered)? {
        let actor = path.file_name().and_then(|name| Some(split_recorder_name(name.to_str()?)?.0.to_owned()));
        by_actor.entry(actor.unwrap_or_default()).or_default().push(path);
    }
    Ok(by_actor)
}
