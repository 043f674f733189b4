//! The entries of a run's journal.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use serde::{Deserialize, Serialize};

/// The version of the journal that this program writes.
pub const JOURNAL_VERSION: u32 = 1;

/// What a file of a run is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// Built frames.
    Raw,
    /// Slices that came after their frames were built.
    Late,
    /// Slices that belong in no frame.
    Unbuilt,
    /// A table.
    Table,
    /// Anything else, such as the torn end of an interrupted file.
    Other,
}

impl Role {
    /// The roles of the recorder's files, with the word that their names start with.
    pub const RECORDED: [(Self, &str); 3] =
        [(Self::Raw, "raw"), (Self::Late, "late"), (Self::Unbuilt, "unbuilt")];

    /// The role of the file called `name`, if the recorder wrote it.
    pub fn of_recorder_file(name: &str) -> Option<Self> {
        let (word, part) = name.strip_suffix(".evio")?.split_once('-')?;
        Self::RECORDED
            .into_iter()
            .find(|&(_, own)| own == word && part.parse::<u32>().is_ok())
            .map(|(role, _)| role)
    }
}

/// A file that has been closed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileEntry {
    /// Within the run's directory.
    pub name: String,
    /// What it is for.
    pub role: Role,
    /// Its length.
    pub bytes: u64,
    /// Its CRC-32, as zlib computes it.
    pub crc32: u32,
    /// Its frames, slices or rows.
    pub items: u64,
}

impl FileEntry {
    /// Its items, in words.
    pub fn describe_items(&self) -> String {
        match self.role {
            Role::Raw => format!("{} frames", self.items),
            Role::Late | Role::Unbuilt => format!("{} slices", self.items),
            Role::Table => format!("{} rows", self.items),
            Role::Other => format!("{} bytes", self.bytes),
        }
    }
}

/// The start of a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FrameTime {
    /// Its number.
    pub frame: u64,
    /// On the crate's clock.
    pub time_ns: i64,
    /// On this host's, if the frame came live.
    pub utc: Option<jiff::Timestamp>,
}

/// One line of a journal.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "entry", rename_all = "snake_case")]
#[allow(missing_docs, reason = "the fields are described in docs/runs.md")]
pub enum Entry {
    /// The first line.
    Journal { version: u32 },
    /// A file was closed.
    File(FileEntry),
    /// A file was removed while the run was open.
    Removed(FileEntry),
    /// When a frame began. A later entry for the same frame is more exact.
    Clock(FrameTime),
    /// An actor missed what starts in `from_ns..to_ns`: of one input or, with none, because its engine was
    /// down.
    Missed {
        actor: String,
        input: Option<String>,
        bypassed: bool,
        from_ns: i64,
        to_ns: i64,
        frames: u64,
        hits: u64,
    },
    /// The graph changed just before this frame.
    Change {
        frame: u64,
        time_ns: u64,
        renewed: Vec<String>,
        settings: serde_json::Map<String, serde_json::Value>,
    },
    /// A link was given up, restarted or returned.
    Link { source: String, text: String },
    /// Recording stopped before the run did.
    RecordingStopped { why: String },
    /// An actor's table stopped before the run did, or was never written.
    TableStopped { actor: String, why: String },
    /// A failure stopped the graph, and so the run.
    CutShort { why: String },
    /// An actor failed.
    Failed { actor: String, why: String },
    /// An actor that had failed is running again.
    Restarted { actor: String },
    /// A user's engine started on the run. Each of its files has its SHA-256.
    Engine { actor: String, command: Vec<String>, files: BTreeMap<String, String> },
    /// A line that a later version wrote.
    #[serde(other)]
    Unknown,
}

/// Reads a file for its length and checksum.
pub fn checksum_file(directory: &Path, name: &str, role: Role, items: u64) -> io::Result<FileEntry> {
    let mut reader = BufReader::with_capacity(1 << 20, File::open(directory.join(name))?);
    let mut bytes = 0;
    let mut checksum = crc32fast::Hasher::new();
    while let piece @ [_, ..] = reader.fill_buf()? {
        let length = piece.len();
        checksum.update(piece);
        reader.consume(length);
        bytes += length as u64;
    }
    Ok(FileEntry { name: name.to_owned(), role, bytes, crc32: checksum.finalize(), items })
}
