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
    /// A table that an actor wrote.
    Table,
    /// Anything else, such as the torn end of an interrupted file.
    Other,
}

impl Role {
    /// The roles of the recorder's files, each with the prefix of their names.
    pub const RECORDED: [(Self, &str); 3] =
        [(Self::Raw, "raw"), (Self::Late, "late"), (Self::Unbuilt, "unbuilt")];

    /// Returns the role of the file called `name`, if that is a name that the recorder gives its files.
    pub fn of_recorder_file(name: &str) -> Option<Self> {
        let (prefix, part) = name.strip_suffix(".evio")?.split_once('-')?;
        Self::RECORDED
            .into_iter()
            .find(|&(_, role_prefix)| role_prefix == prefix && part.parse::<u32>().is_ok())
            .map(|(role, _)| role)
    }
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
    /// Describes how much the file holds, such as `120 frames`.
    pub fn describe_items(&self) -> String {
        match self.role {
            Role::Raw => format!("{} frames", self.items),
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
