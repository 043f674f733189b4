//! Lists a run's files: what each holds, and whether it is still as the manifest describes it.

use std::collections::BTreeMap;
use std::io::Read;

use anyhow::{Result, ensure};
use readout_api::is_name;
use readout_store::{FileEntry, Role, length_and_crc32};
use serde::Serialize;
use serde_json::Value;

use super::journal::ActorHistory;
use super::run_files::RunFiles;

/// The checksums of a run's tables are verified, smallest first, until this much has been read. `readout
/// verify` reads every file.
const MAX_CHECKED_BYTES: u64 = 64 << 20;

/// The name of an actor's table: `ACTOR.csv`, `ACTOR.2.parquet` and so on.
pub struct TableName<'a> {
    pub actor: &'a str,
    /// Counts the actor's files from 1.
    pub part: usize,
}

impl<'a> TableName<'a> {
    pub fn parse(name: &'a str) -> Option<Self> {
        let stem = name.strip_suffix(".csv").or(name.strip_suffix(".parquet"))?;
        let (actor, rest) = stem.split_once('.').unwrap_or((stem, "1"));
        let part = rest.strip_prefix("triggers").map_or(rest, |rest| rest.strip_prefix('.').unwrap_or("1"));
        let is_plain = is_name(actor) && rest.split('.').all(is_name);
        Some(Self { actor, part: part.parse().ok().filter(|&part| is_plain && part > 0)? })
    }
}

/// Which view shows a file.
#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum FileKind {
    Histogram,
    Lines,
    /// A table of hits with the ids of their events.
    EventHits,
    /// Any other table.
    Table,
    Other,
}

impl FileKind {
    /// Returns the kind of the file that an actor with these settings writes.
    pub fn written_by(settings: &Value) -> Self {
        match settings["engine"].as_str().unwrap_or("") {
            "histogram" | "hit-histogram" => Self::Histogram,
            "spectrum" | "event-spectrum" => Self::Lines,
            "event-hit-table" => Self::EventHits,
            "event-table" | "hit-table" | "dcrb-table" => Self::Table,
            _ => Self::Other,
        }
    }

    /// Tells a file's kind by its heading or, if that says nothing, by the engine of its actor.
    pub fn of(run: &RunFiles, name: &str, history: &ActorHistory) -> Self {
        let Some(TableName { actor, .. }) = TableName::parse(name) else { return Self::Other };
        let mut start = Vec::new();
        // A file that cannot be read has no heading, and its view gives the reason.
        let _ = run.file(name).map(|file| file.take(32).read_to_end(&mut start));
        if start.starts_with(b"spectrum,low,high,") {
            return Self::Histogram;
        }
        if start.starts_with(b"group,frequency_hz,") {
            return Self::Lines;
        }
        let settings = history.actors().find(|(other, _)| *other == actor);
        let kind = settings.map(|(_, settings)| Self::written_by(settings));
        kind.filter(|&kind| kind != Self::Other).unwrap_or(Self::Table)
    }
}

#[derive(Serialize)]
pub struct ListedFile {
    name: String,
    pub actor: Option<String>,
    part: Option<usize>,
    kind: FileKind,
    /// `None` if there is no such regular file.
    bytes: Option<u64>,
    /// When the file was last written, in seconds since 1970.
    modified_s: Option<i64>,
    /// How many frames, slices or rows the manifest says it holds.
    holds: Option<String>,
    /// What is wrong with the file.
    fault: Option<String>,
}

/// Fails if a file differs from the manifest's entry. `budget` is how many more bytes may be read.
fn compare(run: &RunFiles, entry: &FileEntry, bytes: u64, budget: &mut u64) -> Result<()> {
    ensure!(bytes == entry.bytes, "it has {bytes} bytes, and should have {}", entry.bytes);
    if entry.role == Role::Table && bytes <= *budget {
        *budget -= bytes;
        let found = length_and_crc32(run.file(&entry.name)?.take(bytes))?;
        ensure!(found == (bytes, entry.crc32), "its checksum is wrong");
    }
    Ok(())
}

/// Lists the files that are in the directory or among the manifest's `entries`, by name.
pub fn list(run: &RunFiles, entries: &[FileEntry], history: &ActorHistory) -> Result<Vec<ListedFile>> {
    let mut all = BTreeMap::from_iter(run.names()?.into_iter().map(|name| (name, None)));
    all.extend(entries.iter().map(|entry| (entry.name.clone(), Some(entry))));
    let mut all = Vec::from_iter(all);
    all.sort_by_key(|(_, entry)| entry.map(|entry| entry.bytes));
    let mut budget = MAX_CHECKED_BYTES;
    let describe = |(name, entry): (String, Option<&FileEntry>)| {
        let status = run.status(&name);
        let bytes = status.as_ref().ok().map(|status| status.st_size as u64);
        let modified_s = status.as_ref().ok().map(|status| status.st_mtime);
        let checked = status.and_then(|status| {
            entry.map_or(Ok(()), |entry| compare(run, entry, status.st_size as u64, &mut budget))
        });
        let table = TableName::parse(&name);
        ListedFile {
            actor: table.as_ref().map(|table| table.actor.to_owned()),
            part: table.map(|table| table.part),
            kind: FileKind::of(run, &name, history),
            bytes,
            modified_s,
            holds: entry.filter(|entry| entry.role != Role::Other).map(FileEntry::describe_items),
            fault: checked.err().map(|error| error.root_cause().to_string()),
            name,
        }
    };
    let mut files = Vec::from_iter(all.into_iter().map(describe));
    files.sort_by_cached_key(|file| (file.actor.clone(), file.part, file.name.clone()));
    Ok(files)
}
