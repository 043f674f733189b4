//! `manifest.json`, and reading the other files of a run's directory.

use std::fs::{self, File};
use std::io::{self, BufReader, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use clap::Args;
use nix::fcntl::{FallocateFlags, fallocate};
use readout_api::counters::{self, CounterName};
use readout_api::framing::Framing;
use readout_data::detector::Channel;
use readout_files::{ReadItem, Reader};
use readout_store::{
    Entry, FileEntry, FrameTime, JOURNAL, JOURNAL_VERSION, MANIFEST, Role, RunDirectory, checksum_file,
    read_entries,
};
use readout_wire::Damage;
use readout_wire::scan::Token;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Completeness;
use crate::config::ConfigTable;

/// Where the next manifest is written. While the run is open it holds the room for that.
const DRAFT: &str = "manifest.new";
/// The room beyond the size of the present manifest, for the totals and the list of files.
const SPARE_BYTES: usize = 256 << 10;
const VERSION: u32 = 1;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RunState {
    #[default]
    Open,
    Closed,
    Interrupted,
}

/// What an operator has said of one run.
#[derive(Args, Clone, Debug, Default, Serialize, Deserialize)]
pub struct RunConditions {
    /// The beam's energy in this run, which `readout linearity` reads
    #[arg(long, value_name = "E")]
    pub beam_gev: Option<f64>,
    /// Where the table stands in this run
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub position: Option<String>,
}

/// docs/runs.md describes each field.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Manifest {
    pub version: u32,
    pub run: u64,
    pub coda_run: Option<u32>,
    pub state: RunState,
    pub started: Option<String>,
    pub ended: Option<String>,
    pub first_frame: Option<FrameTime>,
    pub last_frame: Option<FrameTime>,
    pub program: String,
    pub notes: String,
    #[serde(flatten)]
    pub conditions: RunConditions,
    pub replay_of: Option<PathBuf>,
    pub source: String,
    pub settings: ConfigTable,
    pub completeness: Option<Completeness>,
    pub totals: Option<Value>,
    pub files: Vec<FileEntry>,
}

pub fn timestamp(time: SystemTime) -> Option<String> {
    Some(format!("{:.3}", jiff::Timestamp::try_from(time).ok()?))
}

impl Manifest {
    pub fn new(run: u64) -> Self {
        Self {
            version: VERSION,
            run,
            program: format!("readout {}", env!("CARGO_PKG_VERSION")),
            ..Self::default()
        }
    }

    /// The frames in the raw files that it lists.
    pub fn raw_frames(&self) -> u64 {
        self.files.iter().filter(|file| file.role == Role::Raw).map(|file| file.items).sum()
    }

    /// One of its totals, such as `frames.lost`.
    pub fn count(&self, counter: CounterName<'_>) -> Option<u64> {
        counters::value_in_json(self.totals.as_ref()?, counter)
    }

    /// Each actor's own totals.
    pub fn actors_totals(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.totals.iter().filter_map(|totals| totals["actors"].as_object()).flatten()
    }

    pub fn sum_over_actors(&self, counter: CounterName<'_>) -> u64 {
        self.actors_totals().filter_map(|(_, counts)| counters::value_in_json(counts, counter)).sum()
    }

    /// How the run's source built its frames. The manifest of a run that was killed as it opened has no
    /// settings, and gives the defaults.
    pub fn source_framing(&self) -> Framing {
        stored_actor(&self.settings, &self.source).unwrap_or_default()
    }

    /// The rows of the channel map that `actor` applied at the start of the run, if it applied one.
    pub fn channel_map_of(&self, actor: &str) -> Option<Vec<Channel>> {
        #[derive(Deserialize)]
        struct ChannelMap {
            channels: Vec<Channel>,
        }

        stored_actor::<ChannelMap>(&self.settings, actor).map(|map| map.channels)
    }

    /// When the crate's clock read `time_ns`, by a straight line through the first frame and the last.
    pub fn utc_of(&self, time_ns: i64) -> Option<jiff::Timestamp> {
        let (first, last) = self.first_frame.zip(self.last_frame)?;
        let elapsed = first.utc?.duration_until(last.utc?);
        let share = (time_ns - first.time_ns) as f64 / (last.time_ns - first.time_ns).max(1) as f64;
        let since = jiff::SignedDuration::try_from_secs_f64(share * elapsed.as_secs_f64()).ok()?;
        first.utc?.checked_add(since).ok()
    }

    /// Takes a reading of the crate's clock, and says whether it is of the first frame.
    pub fn note_clock(&mut self, moment: FrameTime) -> bool {
        let is_first = self.first_frame.is_none_or(|first| first.frame == moment.frame);
        if is_first {
            self.first_frame = Some(moment);
        }
        self.last_frame = Some(moment);
        is_first
    }

    /// Whether a run has begun without one. Data does not wait for it, so a crash may come between the two.
    pub fn is_awaited(directory: &Path) -> bool {
        !directory.join(MANIFEST).exists() && directory.join(JOURNAL).exists()
    }

    pub fn read(directory: &Path) -> Result<Self> {
        ensure!(
            !Self::is_awaited(directory),
            "{} has no {MANIFEST} yet; if it was interrupted, the next start there closes it",
            directory.display()
        );
        let path = directory.join(MANIFEST);
        let read = || {
            let value: Value = serde_json::from_reader(BufReader::new(File::open(&path)?))?;
            ensure!(
                value["version"] == VERSION,
                "it has version {}, and this program reads {VERSION}",
                value["version"]
            );
            let mut manifest: Self = serde_json::from_value(value)?;
            let is_plain = |name: &str| Path::new(name).file_name().is_some_and(|last| last == name);
            ensure!(
                manifest.files.iter().all(|file| is_plain(&file.name)),
                "it lists a file outside its directory"
            );
            // Earlier releases did not write it down.
            if manifest.state != RunState::Open && manifest.completeness.is_none() {
                let journal = read_journal(directory).unwrap_or_default();
                manifest.completeness = Some(Completeness::assess(&manifest, &journal, &[]));
            }
            Ok(manifest)
        };
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    /// Replaces the manifest in one step, so that a crash leaves the old one or the new. Room for the next is
    /// taken at once, so that the run can be closed on a disk that has filled meanwhile.
    pub fn write(&self, directory: &RunDirectory) -> io::Result<()> {
        directory.recreate_if_removed()?;
        let text = serde_json::to_string_pretty(self)? + "\n";
        let draft = directory.path.join(DRAFT);
        let open = || File::options().write(true).create(true).truncate(false).open(&draft);
        let mut file = open()?;
        file.write_all(text.as_bytes())?;
        file.set_len(text.len() as u64)?;
        file.sync_data()?;
        fs::rename(&draft, directory.path.join(MANIFEST))?;
        if self.state == RunState::Open {
            // With no room, or a file system that cannot give it ahead, the next write takes its chance.
            let bytes = (text.len() + SPARE_BYTES) as i64;
            let _ = open().map(|file| fallocate(&file, FallocateFlags::empty(), 0, bytes));
        }
        directory.sync()
    }

    /// Lists the files that the journal names and the journal itself, says what is missing, and writes the
    /// manifest. `inherited` is as for [`Completeness::assess`].
    pub fn close(&mut self, directory: &RunDirectory, state: RunState, inherited: &[String]) -> Result<()> {
        directory.recreate_if_removed()?;
        let journal = directory.entries()?;
        self.files.clear();
        for entry in &journal {
            match entry {
                Entry::File(file) => self.files.push(file.clone()),
                Entry::Removed(removed) => self.files.retain(|file| file.name != removed.name),
                Entry::Clock(moment) => drop(self.note_clock(*moment)),
                _ => {}
            }
        }
        self.files.push(checksum_file(&directory.path, JOURNAL, Role::Other, 0)?);
        self.files.sort_by(|a, b| a.name.cmp(&b.name));
        self.state = state;
        self.completeness = Some(Completeness::assess(self, &journal, inherited));
        Ok(self.write(directory)?)
    }
}

/// Reads the settings of `actor` from a graph that a manifest or journal has stored. `T` names the keys that
/// are wanted. Returns `None` if there is no such actor, or its settings do not fit `T`.
pub(super) fn stored_actor<T: DeserializeOwned>(graph: &ConfigTable, actor: &str) -> Option<T> {
    T::deserialize(graph.get("actors")?.get(actor)?).ok()
}

/// A run's journal, less any line that a crash or a full disk has torn.
pub fn read_journal(directory: &Path) -> Result<Vec<Entry>> {
    let path = directory.join(JOURNAL);
    let read = || {
        let entries = read_entries(File::open(&path)?)?;
        if let Some(&Entry::Journal { version }) = entries.first() {
            ensure!(
                version == JOURNAL_VERSION,
                "it has version {version}, and this program reads {JOURNAL_VERSION}"
            );
        }
        Ok(entries)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// What one of a run's files turns out to hold.
pub struct FileScan {
    pub file: FileEntry,
    /// The first damage, in a recording.
    pub damage: Option<(u64, Damage)>,
    /// The end of its last whole record, and the items up to there.
    pub sound: (u64, u64),
}

/// Reads one of a run's files through. Only a recording's items are counted.
pub fn scan_file(directory: &Path, name: &str, role: Role) -> io::Result<FileScan> {
    let mut scan_file =
        FileScan { file: checksum_file(directory, name, role, 0)?, damage: None, sound: (0, 0) };
    if Role::of_recorder_file(name).is_none() {
        return Ok(scan_file);
    }
    let mut is_whole = false;
    let mut visit = |found: ReadItem<'_>| {
        let ReadItem::Token { offset, token, .. } = found else { return };
        match token {
            Token::Block(block) | Token::Compressed(block, _) => {
                let end = offset + block.length as u64;
                is_whole = end <= scan_file.file.bytes && scan_file.damage.is_none();
                scan_file.sound.0 = if is_whole { end } else { scan_file.sound.0 };
            }
            Token::Damage(damage) => scan_file.damage = scan_file.damage.or(Some((offset, damage))),
            Token::Frame(_) | Token::Slice(_) if matches!(token, Token::Frame(_)) == (role == Role::Raw) => {
                scan_file.file.items += 1;
                scan_file.sound.1 += u64::from(is_whole);
            }
            _ => {}
        }
    };
    let mut reader = Reader::open(&directory.join(name))?;
    while reader.read(&mut visit)? {}
    Ok(scan_file)
}
