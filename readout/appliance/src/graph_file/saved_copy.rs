//! The saved copy of a graph's file. It is the file's text with the live changes, under one heading line that
//! has the checksum of the file that it was made from.

use std::io;
use std::path::{Path, PathBuf};

use crate::config;
use crate::exit_codes::UsageError;

const HEADING: &str = "# readout saved graph, version 1. It is used while the graph's file has the CRC-32 ";

pub struct SavedCopy {
    file_checksum: u32,
    text: String,
}

impl SavedCopy {
    /// Returns the copy's graph, unless the graph's file has been edited since it was made.
    pub fn text_if_made_from(self, file: &str) -> Option<String> {
        (self.file_checksum == crc32fast::hash(file.as_bytes())).then_some(self.text)
    }
}

/// Reads the copy at `path`, if there is one.
pub fn read(path: &Path) -> Result<Option<SavedCopy>, UsageError> {
    if path.try_exists().is_ok_and(|exists| !exists) {
        return Ok(None);
    }
    let whole = config::read_text(path)?;
    let copy = whole.strip_prefix(HEADING).and_then(|rest| {
        let (checksum, text) = rest.split_once('\n')?;
        Some(SavedCopy {
            file_checksum: u32::from_str_radix(checksum.trim(), 16).ok()?,
            text: text.to_owned(),
        })
    });
    let why = "does not begin as a saved graph of version 1 does; remove it to run the graph's own file";
    copy.map(Some).ok_or_else(|| UsageError(format!("{} {why}", path.display())))
}

/// Returns the content of a copy that has the graph `text`, and is made from the text `file`.
pub fn with_heading(text: &str, file: &str) -> String {
    // The file has a heading too if an earlier copy was put in its place.
    let text = text.trim_start_matches('\u{feff}');
    let below_heading = text.strip_prefix(HEADING).and_then(|rest| Some(rest.split_once('\n')?.1));
    format!("{HEADING}{:08x}\n{}", crc32fast::hash(file.as_bytes()), below_heading.unwrap_or(text))
}

/// Gives a copy a name that marks it as outdated, and returns that name.
pub fn retire(path: &Path) -> io::Result<PathBuf> {
    let retired = readout_files::output::free_path(path, "outdated");
    std::fs::rename(path, &retired).map(|()| retired)
}
