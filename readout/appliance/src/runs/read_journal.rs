//! Reads a run's `journal.jsonl`.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use readout_store::{Entry, JOURNAL, JOURNAL_VERSION, read_entries};

/// Returns the entries of the journal in a run's directory. A line that a crash or a full disk has left
/// incomplete is skipped.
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
