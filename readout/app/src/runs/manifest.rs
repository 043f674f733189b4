//! `manifest.json`, and reading the other files of a run's directory.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use readout_engines::store::{Entry, FileEntry, JOURNAL, JOURNAL_VERSION, Role, RunDirectory};
use readout_files::{Found, Reader};
use readout_wire::Damage;
use readout_wire::scan::Token;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::config::Table;

const NAME: &str = "manifest.json";
const VERSION: u32 = 1;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    #[default]
    Open,
    Closed,
    Interrupted,
}

/// What an operator has said of one run.
#[derive(Args, Clone, Debug, Default, Serialize, Deserialize)]
pub struct Conditions {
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
    pub state: State,
    pub started: Option<String>,
    pub ended: Option<String>,
    pub program: String,
    pub notes: String,
    #[serde(flatten)]
    pub conditions: Conditions,
    pub replay_of: Option<PathBuf>,
    pub source: String,
    pub settings: Table,
    pub totals: Option<Value>,
    pub files: Vec<FileEntry>,
}

pub fn timestamp(time: std::time::SystemTime) -> Option<String> {
    Some(format!("{:.0}", jiff::Timestamp::try_from(time).ok()?))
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

    /// Whether a run has begun without one. Data does not wait for it, so a crash may come between the two.
    pub fn is_awaited(directory: &Path) -> bool {
        !directory.join(NAME).exists() && directory.join(JOURNAL).exists()
    }

    pub fn read(directory: &Path) -> Result<Self> {
        ensure!(
            !Self::is_awaited(directory),
            "{} has no {NAME} yet; if it was interrupted, the next start there closes it",
            directory.display()
        );
        let path = directory.join(NAME);
        let read = || {
            let value: Value = serde_json::from_reader(BufReader::new(File::open(&path)?))?;
            ensure!(
                value["version"] == VERSION,
                "it has version {}, and this program reads {VERSION}",
                value["version"]
            );
            let manifest: Self = serde_json::from_value(value)?;
            let is_plain = |name: &str| Path::new(name).file_name().is_some_and(|last| last == name);
            ensure!(
                manifest.files.iter().all(|file| is_plain(&file.name)),
                "it lists a file outside its directory"
            );
            Ok(manifest)
        };
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    /// Replaces the manifest in one step, so that a crash leaves the old one or the new.
    pub fn write(&self, directory: &RunDirectory) -> io::Result<()> {
        let draft = directory.path.join("manifest.new");
        let mut file = File::create(&draft)?;
        file.write_all((serde_json::to_string_pretty(self)? + "\n").as_bytes())?;
        file.sync_data()?;
        fs::rename(draft, directory.path.join(NAME))?;
        directory.sync()
    }

    /// Lists the files that the journal names, and the journal itself, and writes the manifest.
    pub fn close(&mut self, directory: &RunDirectory, state: State) -> Result<()> {
        let files = read_journal(&directory.path)?.into_iter().filter_map(|entry| match entry {
            Entry::File(file) => Some(file),
            _ => None,
        });
        self.files = files.chain([describe(&directory.path, JOURNAL, Role::Other, 0)?]).collect();
        self.files.sort_by(|a, b| a.name.cmp(&b.name));
        self.state = state;
        Ok(self.write(directory)?)
    }
}

/// A run's journal, less any line that a crash or a full disk has torn.
pub fn read_journal(directory: &Path) -> Result<Vec<Entry>> {
    let path = directory.join(JOURNAL);
    let read = || {
        let mut entries = Vec::new();
        for line in BufReader::new(File::open(&path)?).split(b'\n') {
            entries.extend(serde_json::from_slice::<Entry>(&line?));
        }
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

/// The recorder's files of one role that are in a run's directory, in order.
pub fn recorded_files(directory: &Path, role: Role) -> io::Result<Vec<PathBuf>> {
    let mut paths =
        fs::read_dir(directory)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.retain(|path| path.file_name().and_then(|name| Role::of_recording(name.to_str()?)) == Some(role));
    paths.sort();
    Ok(paths)
}

/// Reads a file for its length and checksum.
pub fn describe(directory: &Path, name: &str, role: Role, items: u64) -> io::Result<FileEntry> {
    let mut reader = BufReader::with_capacity(1 << 20, File::open(directory.join(name))?);
    let (mut bytes, mut checksum) = (0, crc32fast::Hasher::new());
    while let piece @ [_, ..] = reader.fill_buf()? {
        let length = piece.len();
        checksum.update(piece);
        reader.consume(length);
        bytes += length as u64;
    }
    Ok(FileEntry { name: name.to_owned(), role, bytes, crc32: checksum.finalize(), items })
}

/// What one of a run's files turns out to hold.
pub struct Survey {
    pub file: FileEntry,
    /// The first damage, in a recording.
    pub damage: Option<(u64, Damage)>,
    /// The end of its last whole record, and the items up to there.
    pub sound: (u64, u64),
}

/// Reads one of a run's files through. Only a recording's items are counted.
pub fn survey(directory: &Path, name: &str, role: Role) -> io::Result<Survey> {
    let mut survey = Survey { file: describe(directory, name, role, 0)?, damage: None, sound: (0, 0) };
    if Role::of_recording(name).is_none() {
        return Ok(survey);
    }
    let mut is_whole = false;
    let mut visit = |found: Found<'_>| {
        let Found::Token { offset, token, .. } = found else { return };
        match token {
            Token::Block(block) | Token::Packed(block, _) => {
                let end = offset + block.length as u64;
                is_whole = end <= survey.file.bytes && survey.damage.is_none();
                survey.sound.0 = if is_whole { end } else { survey.sound.0 };
            }
            Token::Damage(damage) => survey.damage = survey.damage.or(Some((offset, damage))),
            Token::Frame(_) | Token::Slice(_) if matches!(token, Token::Frame(_)) == (role == Role::Raw) => {
                survey.file.items += 1;
                survey.sound.1 += u64::from(is_whole);
            }
            _ => {}
        }
    };
    let mut reader = Reader::open(&directory.join(name))?;
    while reader.read(&mut visit)? {}
    Ok(survey)
}
