//! How the journal and the manifest describe a run's file: its role, size and checksum.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use serde::{Deserialize, Serialize};

/// What a run's file holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// Built frames.
    Raw,
    /// Slices that came after their frames were built.
    Late,
    /// Slices that belong in no frame.
    Unbuilt,
    /// Built frames that have only the hits of events.
    Triggered,
    /// A table that an actor wrote.
    Table,
    /// Anything else, such as the torn end of an interrupted file.
    Other,
}

impl Role {
    /// The roles of the raw recorder's files, each with the prefix of their names.
    pub const RECORDED: [(Self, &str); 3] =
        [(Self::Raw, "raw"), (Self::Late, "late"), (Self::Unbuilt, "unbuilt")];

    /// Returns the role of the file called `name`, if that is a name that a recorder gives its files.
    pub fn of_recorder_file(name: &str) -> Option<Self> {
        let (prefix, _) = split_recorder_name(name)?;
        let raw = Self::RECORDED.into_iter().find(|&(_, role_prefix)| role_prefix == prefix);
        Some(raw.map_or(Self::Triggered, |(role, _)| role))
    }

    /// Whether such a file holds aggregated frames.
    pub fn holds_frames(self) -> bool {
        matches!(self, Self::Raw | Self::Triggered)
    }
}

/// Splits the name of a recorder's file, such as `raw-000002.evio`, into its start and its number. An
/// `event-recorder` starts its files with its actor's name.
pub fn split_recorder_name(name: &str) -> Option<(&str, u32)> {
    let (prefix, number) = name.strip_suffix(".evio")?.rsplit_once('-')?;
    Some((prefix, number.parse().ok().filter(|_| number.len() >= 6)?))
}

/// A run's file that has been closed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileEntry {
    /// The file's name within the run's directory.
    pub name: String,
    /// What the file holds.
    pub role: Role,
    /// The file's length.
    pub bytes: u64,
    /// The file's CRC-32, as zlib computes it.
    pub crc32: u32,
    /// The number of frames, slices or rows in the file, depending on its role.
    pub items: u64,
}

impl FileEntry {
    /// Whether the file in `directory` still has this length and, if `reads_all`, this checksum.
    pub fn is_unchanged(&self, directory: &Path, reads_all: bool) -> io::Result<bool> {
        if reads_all {
            return Ok(checksum_file(directory, &self.name, self.role, self.items)? == *self);
        }
        Ok(directory.join(&self.name).metadata()?.len() == self.bytes)
    }

    /// Describes how much the file holds, such as `120 frames`.
    pub fn describe_items(&self) -> String {
        match self.role {
            Role::Raw | Role::Triggered => format!("{} frames", self.items),
            Role::Late | Role::Unbuilt => format!("{} slices", self.items),
            Role::Table => format!("{} rows", self.items),
            Role::Other => format!("{} bytes", self.bytes),
        }
    }
}

/// Reads a whole file, and returns its entry with the length and the checksum filled in.
pub fn checksum_file(directory: &Path, name: &str, role: Role, items: u64) -> io::Result<FileEntry> {
    let (bytes, crc32) = length_and_crc32(File::open(directory.join(name))?)?;
    Ok(FileEntry { name: name.to_owned(), role, bytes, crc32, items })
}

/// Reads `input` to its end, and returns the number of bytes and their CRC-32.
pub fn length_and_crc32(input: impl io::Read) -> io::Result<(u64, u32)> {
    let mut reader = BufReader::with_capacity(1 << 20, input);
    let mut bytes = 0;
    let mut checksum = crc32fast::Hasher::new();
    while let piece @ [_, ..] = reader.fill_buf()? {
        let length = piece.len();
        checksum.update(piece);
        reader.consume(length);
        bytes += length as u64;
    }
    Ok((bytes, checksum.finalize()))
}
